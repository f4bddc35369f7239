//! Finding a RabbitMQ to start: the user's own build, one from conda-forge, or the system's.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use itertools::Itertools;
use tokio::process::Command;
use tokio::time::timeout;

use crate::error::{Context, Error, Result};
use crate::rabbitmq::satisfies;

const CONDA_CLIENTS: [&str; 3] = ["micromamba", "mamba", "conda"];
/// Debian and Red Hat keep the real script here; the one on the PATH switches user.
const SYSTEM_PREFIX: &str = "/usr/lib/rabbitmq";
const SCRIPT_PLACES: [&str; 4] =
    ["lib/rabbitmq/sbin/rabbitmq-server", "sbin/rabbitmq-server", "bin/rabbitmq-server", "rabbitmq-server"];
const INSTALL_DEADLINE: Duration = Duration::from_secs(30 * 60);
const LOOKUP_DEADLINE: Duration = Duration::from_secs(5 * 60);
/// Written last, so that an interrupted install is not taken for a whole one.
const FINISHED_MARK: &str = ".installed";

#[derive(Debug, Clone)]
pub struct Installation {
    pub script: PathBuf,
    /// A folder to put first on the PATH, for the Erlang that came with it.
    pub programs: PathBuf,
}

fn on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

fn cache() -> Result<PathBuf> {
    let homeless = || Error::run("there is no cache folder to install RabbitMQ in").help("set HOME");
    Ok(dirs::cache_dir().ok_or_else(homeless)?.join("queuecost"))
}

fn conda_client() -> Option<PathBuf> {
    CONDA_CLIENTS.into_iter().find_map(on_path)
}

fn package(version: Option<&str>) -> String {
    version.map_or("rabbitmq-server".to_owned(), |version| format!("rabbitmq-server={version}"))
}

/// Has a conda client create a folder with RabbitMQ in it, or with `--dry-run` find out whether it could.
async fn create(client: &Path, cache: &Path, version: Option<&str>, flags: &[&str]) -> Result<()> {
    let mut command = Command::new(client);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]).args(flags);
    command.arg("--prefix").arg(Installation::prefix(cache, version)).arg(package(version));
    // The client keeps to our cache, and does not list the folder among the user's own environments.
    let own = cache.join("conda");
    command.env("MAMBA_ROOT_PREFIX", &own).env("CONDA_PKGS_DIRS", own.join("pkgs")).env("XDG_CACHE_HOME", &own);
    command.env("CONDA_REGISTER_ENVS", "false").env("MAMBA_REGISTER_ENVS", "false");
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.cannot(format_args!("run {}", client.display()))?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr).split_whitespace().join(" ");
    Err(Error::run(format!("cannot install {}: {complaint}", package(version)))
        .help("`micromamba search -c conda-forge rabbitmq-server` lists the versions"))
}

impl Installation {
    /// `say` is told of a download, which happens once for each version.
    pub async fn find(version: Option<&str>, path: Option<&Path>, say: &dyn Fn(&str)) -> Result<Self> {
        if let Some(path) = path {
            let missing = || Error::input(format!("`broker.path`: {} holds no sbin/rabbitmq-server", path.display()));
            return Self::at(path).ok_or_else(missing);
        }
        let cache = cache()?;
        if let Some(cached) = Self::cached(&cache, version) {
            return Ok(cached);
        }
        match conda_client() {
            Some(client) => Self::install(&client, &cache, version, say).await,
            None => Self::system(version),
        }
    }

    fn system(version: Option<&str>) -> Result<Self> {
        let help =
            "install micromamba, or your system's rabbitmq-server package; or give an existing broker with --url";
        let system = Self::at(Path::new(SYSTEM_PREFIX))
            .or_else(|| Self::at(&on_path("rabbitmq-server")?.canonicalize().ok()?))
            .ok_or_else(|| Error::run("found no RabbitMQ to start").help(help))?;
        if let Some(wanted) = version.filter(|wanted| !system.is(wanted)) {
            let found = system.version().unwrap_or("of an unknown version".into());
            let error = Error::run(format!("RabbitMQ {wanted} was asked for, and the system's is {found}"));
            return Err(error.help("install micromamba, which fetches other versions"));
        }
        Ok(system)
    }

    /// Fails as `find` would, but installs nothing. Gives the version where it is known already.
    pub async fn look_for(version: Option<&str>, path: Option<&Path>) -> Result<Option<String>> {
        match conda_client() {
            Some(client) if path.is_none() && Self::cached(&cache()?, version).is_none() => {
                let late = |_| Error::run(format!("{} did not answer in 5 minutes", client.display()));
                timeout(LOOKUP_DEADLINE, create(&client, &cache()?, version, &["--dry-run"])).await.map_err(late)??;
                Ok(version.map(str::to_owned))
            }
            _ => Ok(Self::find(version, path, &|_| {}).await?.version()),
        }
    }

    fn at(path: &Path) -> Option<Self> {
        let path = std::path::absolute(path).ok()?;
        let places = SCRIPT_PLACES.map(|place| path.join(place));
        let script = std::iter::once(path.clone()).chain(places).find(|script| script.is_file())?;
        Some(Self { script, programs: path.join("bin") })
    }

    /// From the name of the server's own folder among the plugins.
    pub fn version(&self) -> Option<String> {
        let plugins = self.script.canonicalize().ok()?.parent()?.parent()?.join("plugins");
        let mut names = fs::read_dir(plugins).ok()?.flatten().map(|entry| entry.file_name());
        names.find_map(|name| name.to_str()?.strip_prefix("rabbit-").map(str::to_owned))
    }

    fn is(&self, wanted: &str) -> bool {
        self.version().is_some_and(|found| satisfies(&found, wanted))
    }

    fn prefix(cache: &Path, version: Option<&str>) -> PathBuf {
        cache.join(format!("rabbitmq-{}", version.unwrap_or("newest")))
    }

    fn cached(cache: &Path, version: Option<&str>) -> Option<Self> {
        let finished = |prefix: PathBuf| Self::at(&prefix).filter(|_| prefix.join(FINISHED_MARK).exists());
        let newest = || finished(Self::prefix(cache, None)).filter(|it| version.is_some_and(|wanted| it.is(wanted)));
        finished(Self::prefix(cache, version)).or_else(newest)
    }

    async fn install(client: &Path, cache: &Path, version: Option<&str>, say: &dyn Fn(&str)) -> Result<Self> {
        let write_cache = format!("write to {}", cache.display());
        let lock =
            fs::create_dir_all(cache).and_then(|()| File::create(cache.join("install.lock"))).cannot(&write_cache)?;
        let (package, prefix) = (package(version), Self::prefix(cache, version));
        let work = async {
            while let Err(TryLockError::WouldBlock) = lock.try_lock() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            if Self::cached(cache, version).is_some() {
                return Ok(());
            }
            if prefix.exists() {
                fs::remove_dir_all(&prefix).cannot(&write_cache)?;
            }
            create(client, cache, version, &[]).await?;
            fs::write(prefix.join(FINISHED_MARK), "").cannot(&write_cache)
        };
        let progress = async {
            say(&format!("installing {package} from conda-forge into {}, once", prefix.display()));
            for waited in (10..INSTALL_DEADLINE.as_secs()).step_by(10) {
                tokio::time::sleep(Duration::from_secs(10)).await;
                say(&format!("still installing {package} ({waited} s)"));
            }
        };
        tokio::select! {
            done = work => done?,
            () = progress => return Err(Error::run(format!("installing {package} did not finish in 30 minutes"))),
        }
        Self::cached(cache, version)
            .ok_or_else(|| Error::run(format!("{} holds no rabbitmq-server after the install", prefix.display())))
    }
}
