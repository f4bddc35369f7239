//! Results on disk: claiming a folder, writing whole files into it, and opening a saved run.

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Deserialize;

use super::{FORMAT_VERSION, Results, Search};
use crate::error::{Context, Error, Result};
use crate::secrets;

pub const RUN_FILE: &str = "run.json";
/// Room that the outputs of a usual run fit in.
const TRIAL_WRITE_BYTES: usize = 1 << 20;

/// A folder that outputs can be written to.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    _lock: Option<File>,
}

impl Folder {
    /// Takes a folder for a new run. Fails now, not after measuring, if it cannot hold one.
    pub fn claim(path: &Path) -> Result<Self> {
        let taken = |by| Error::input(format!("{} {by}", path.display())).help("choose another folder with --out");
        let mut folder = Self::create(path)?;
        let lock = File::open(path).cannot(format_args!("open {}", path.display()))?;
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            return Err(taken("is in use by another run"));
        }
        folder._lock = Some(lock);
        if path.join(RUN_FILE).exists() {
            return Err(taken("already holds a run"));
        }
        tempfile::tempfile_in(path)
            .and_then(|mut file| file.write_all(&vec![0; TRIAL_WRITE_BYTES]))
            .cannot(format_args!("write to {}", path.display()))?;
        Ok(folder)
    }

    /// Takes a new folder under `parent`, named for the present moment.
    pub fn claim_dated(parent: &Path) -> Result<Self> {
        Self::create(parent)?;
        let stamp = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(':', "");
        let (mut path, mut clashes) = (parent.join(&stamp), 1);
        while fs::create_dir(&path).is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
            clashes += 1;
            path = parent.join(format!("{stamp}-{clashes}"));
        }
        Self::claim(&path)
    }

    /// A folder for files that derive from a saved run, which may be written again.
    pub fn create(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).cannot(format_args!("create {}", path.display()))?;
        Ok(Self { path: path.to_owned(), _lock: None })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file whole or not at all.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let target = self.path.join(name);
        let write = || -> std::io::Result<()> {
            let mut file =
                tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(&self.path)?;
            file.write_all(contents.as_ref())?;
            file.as_file().sync_all()?;
            file.persist(&target)?;
            Ok(())
        };
        write().cannot(format_args!("write {}", target.display()))
    }

    /// Removes a derived file that these results do not have, in case earlier ones did.
    pub fn remove(&self, name: &str) -> Result<()> {
        match fs::remove_file(self.path.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.cannot(format_args!("remove {}", self.path.join(name).display())),
        }
    }

    pub fn save(&self, results: &Results) -> Result<()> {
        self.write(RUN_FILE, serde_json::to_vec(results).cannot("encode the results")?)
    }
}

/// Opens a saved run, given its folder or its `run.json`.
pub fn open(path: &Path) -> Result<Results> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u32,
    }

    let file = if path.is_dir() { path.join(RUN_FILE) } else { path.to_owned() };
    let help = "give a folder that `queuecost run` wrote";
    let unreadable = |cause: &dyn Display| Error::input(format!("cannot read {}: {cause}", file.display())).help(help);
    let text = fs::read_to_string(&file).map_err(|cause| unreadable(&cause))?;
    let text = text.trim_start_matches('\u{feff}');
    let Versioned { format_version } = serde_json::from_str(text).map_err(|cause| unreadable(&cause))?;
    if format_version != FORMAT_VERSION {
        let formats = format!("has format {format_version}, and this queuecost reads format {FORMAT_VERSION}");
        return Err(Error::input(format!("{} {formats}", file.display())).help("open it with a newer queuecost"));
    }
    let mut results: Results = serde_json::from_str(text).map_err(|cause| unreadable(&cause))?;
    results.runs.iter_mut().flat_map(|run| &mut run.search).for_each(Search::migrate);
    // The first release saved the secrets in `broker.config`.
    results.runs.iter_mut().for_each(|run| secrets::hide(&mut run.settings));
    results.command.iter_mut().for_each(|argument| *argument = secrets::shown_argument(argument));
    Ok(results)
}
