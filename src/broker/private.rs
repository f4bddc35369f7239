//! A RabbitMQ node or cluster of the harness's own: a temporary folder, loopback, random credentials.

use std::fs::{self, File};
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use itertools::{Itertools, chain};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::time::sleep;

use super::existing::greet;
use super::listeners::{AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE, Listeners, Offered};
use super::ports::Ports;
use super::watchdog::Watchdog;
use super::{Access, Address, Installation, random_id};
use crate::error::{Context, Error, Result};
use crate::secrets;
use crate::transport::{Certificates, Credentials, TlsFiles};

/// Long enough to recover tens of thousands of queues after a restart.
const BOOT_DEADLINE: Duration = Duration::from_secs(600);
const STOP_DEADLINE: Duration = Duration::from_secs(300);
/// The management API lists a node as running a moment after it listens.
const JOIN_DEADLINE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(50);
const BOOT_ATTEMPTS: u32 = 3;

#[derive(Debug, Clone)]
pub struct PrivateSpec {
    pub nodes: u32,
    /// The text of `rabbitmq.conf`. Listeners, credentials and clustering are set after it.
    pub config: String,
    pub offered: Offered,
    /// Beside those of its listeners.
    pub plugins: Vec<&'static str>,
    pub erlang_flags: String,
}

impl Default for PrivateSpec {
    fn default() -> Self {
        let (config, offered, plugins, erlang_flags) = Default::default();
        Self { nodes: 1, config, offered, plugins, erlang_flags }
    }
}

struct Node {
    name: String,
    folder: PathBuf,
    distribution_port: u16,
    listeners: Listeners,
    process: Option<Child>,
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

pub struct PrivateBroker {
    nodes: Vec<Node>,
    watchdog: Watchdog,
    installation: Installation,
    spec: PrivateSpec,
    epmd_port: u16,
    credentials: Credentials,
    certificates: Option<Certificates>,
    /// Last, so that they are held until the nodes are gone.
    ports: Ports,
}

impl PrivateBroker {
    pub async fn start(installation: &Installation, spec: &PrivateSpec) -> Result<Self> {
        let mut attempt = 1;
        loop {
            let mut broker = Self::prepare(installation, spec)?;
            let Err(error) = broker.boot().await else { return Ok(broker) };
            // Another program can take a port between our choosing it and the node binding it.
            if broker.end().free() || attempt == BOOT_ATTEMPTS {
                return Err(error);
            }
            attempt += 1;
        }
    }

    /// Ends the nodes and epmd, so that whatever still listens on their ports is another program.
    fn end(self) -> Ports {
        self.ports
    }

    fn prepare(installation: &Installation, spec: &PrivateSpec) -> Result<Self> {
        let watchdog = Watchdog::start()?;
        let (ports, id) = (Ports::claim()?, random_id());
        let mut unused = ports.all();
        let mut port = || unused.next().expect("a scenario has at most 9 nodes");
        let node = |number| Node {
            name: format!("node{number}-{}@localhost", &id[..6]),
            folder: watchdog.folder().join(format!("node{number}")),
            distribution_port: port(),
            listeners: Listeners::new(spec.offered, &mut port),
            process: None,
        };
        let user = Some(format!("user-{}", random_id()));
        let password = Some(format!("p{}{}", random_id(), random_id()));
        let credentials = Credentials { user, password };
        let nodes = (1..=spec.nodes).map(node).collect();
        let (installation, spec) = (installation.clone(), spec.clone());
        let certificates = spec.offered.tls.then(Certificates::for_loopback).transpose()?;
        let broker = Self { nodes, epmd_port: port(), credentials, certificates, watchdog, installation, spec, ports };
        broker.write_files().cannot(format_args!("write to {}", broker.watchdog.folder().display()))?;
        Ok(broker)
    }

    fn write_files(&self) -> std::io::Result<()> {
        let cookie = self.watchdog.folder().join(".erlang.cookie");
        let mut cookie = File::options().create_new(true).write(true).mode(0o400).open(cookie)?;
        write!(cookie, "{}{}", random_id(), random_id())?;
        if let Some(Certificates { authority, certificate, key }) = &self.certificates {
            for (file, text) in [(AUTHORITY_FILE, authority), (CERTIFICATE_FILE, certificate), (KEY_FILE, key)] {
                fs::write(self.watchdog.folder().join(file), text)?;
            }
        }
        let plugins = self.spec.offered.plugins().chain(self.spec.plugins.iter().copied()).join(",");
        for (index, node) in self.nodes.iter().enumerate() {
            fs::create_dir_all(node.folder.join("conf.d"))?;
            fs::write(node.folder.join("rabbitmq.conf"), format!("{}\n{}", self.spec.config, self.own_config(index)?))?;
            fs::write(node.folder.join("enabled_plugins"), format!("[{plugins}]."))?;
            fs::write(node.folder.join("env.conf"), "")?;
        }
        Ok(())
    }

    fn own_config(&self, index: usize) -> std::io::Result<String> {
        let Credentials { user, password } = self.credentials.clone();
        let mut lines = self.nodes[index].listeners.config(self.watchdog.folder());
        lines.extend([
            "distribution.listener.interface = 127.0.0.1".to_owned(),
            format!("default_user = {}\ndefault_pass = {}", user.unwrap_or_default(), password.unwrap_or_default()),
            format!("cluster_name = {}", self.nodes[0].name),
        ]);
        if !self.spec.config.contains("total_memory_available_override_value") {
            // Each node would take its watermark from the whole host, whatever shares or confines it.
            let mut system = sysinfo::System::new().map_err(std::io::Error::other)?;
            system.refresh_memory();
            let memory = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
            lines.push(format!("total_memory_available_override_value = {}", memory / self.nodes.len() as u64));
        }
        if self.nodes.len() > 1 {
            lines.push("cluster_formation.peer_discovery_backend = classic_config".to_owned());
            // A node that is told of peers yet to start retries for a minute or more before it goes on without them.
            for (peer, number) in self.nodes[..=index].iter().zip(1..) {
                lines.push(format!("cluster_formation.classic_config.nodes.{number} = {}", peer.name));
            }
        }
        Ok(lines.join("\n") + "\n")
    }

    /// A program with nothing of the user's environment but the PATH.
    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let usual = ["/usr/bin", "/bin"].map(PathBuf::from);
        let folders = chain!([self.installation.programs.clone()], std::env::split_paths(&inherited), usual);
        let home = self.watchdog.folder();
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::join_paths(folders).unwrap_or(inherited.clone()));
        command.env("HOME", home).env("PWD", home).env("LANG", "C.UTF-8");
        command.env("ERL_EPMD_PORT", self.epmd_port.to_string()).env("ERL_EPMD_ADDRESS", "127.0.0.1");
        command.current_dir(home).stdin(Stdio::null());
        command
    }

    /// One of the installation's scripts, such as `rabbitmqctl`, aimed at a node.
    pub fn script(&self, name: &str, node: usize) -> Command {
        let node = &self.nodes[node];
        let mut command = self.command(self.installation.script.with_file_name(name));
        // Each of these would otherwise be looked for among a system broker's files.
        for (variable, file) in [
            ("CONF_ENV_FILE", "env.conf"),
            ("CONFIG_FILE", "rabbitmq.conf"),
            ("CONFIG_FILES", "conf.d"),
            ("ADVANCED_CONFIG_FILE", "advanced.config"),
            ("ENABLED_PLUGINS_FILE", "enabled_plugins"),
            ("MNESIA_BASE", "data"),
            ("LOG_BASE", "log"),
            ("PID_FILE", "pid"),
        ] {
            command.env(format!("RABBITMQ_{variable}"), node.folder.join(file));
        }
        let loopback = "-kernel inet_dist_use_interface {127,0,0,1}";
        let server_flags = format!("{loopback} -start_epmd false {}", self.spec.erlang_flags);
        command.env("RABBITMQ_NODENAME", &node.name).env("RABBITMQ_DIST_PORT", node.distribution_port.to_string());
        // A tool whose idle schedulers spin takes ten times as long to start on a busy machine.
        let tool_flags = format!("{loopback} +sbwt none +sbwtdcpu none +sbwtdio none");
        command.env("RABBITMQ_CTL_ERL_ARGS", tool_flags).env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", server_flags);
        // Schedulers bound to cores would fight the load generator and the other nodes for them.
        command.env("RABBITMQ_SCHEDULER_BIND_TYPE", "u").env("ERL_CRASH_DUMP_SECONDS", "0");
        command
    }

    async fn boot(&mut self) -> Result<()> {
        let mut epmd = self.command("epmd");
        epmd.args(["-port", &self.epmd_port.to_string(), "-address", "127.0.0.1"]);
        self.watchdog.lead(epmd.stdout(Stdio::null()).stderr(Stdio::null())).cannot("start Erlang's epmd")?;
        // Nodes that start together can each form a cluster of their own.
        for index in 0..self.nodes.len() {
            self.launch(index)?;
            self.await_listeners(index).await?;
        }
        // Only a login shows that what listens is the node.
        greet(&self.address().endpoints()?).await?;
        self.await_cluster().await
    }

    /// Starts a node that is not running, and does not wait for it.
    pub fn launch(&mut self, index: usize) -> Result<()> {
        let log = self.nodes[index].folder.join("console.log");
        let console = || File::options().create(true).append(true).open(&log).cannot("create the node's log");
        let script = &self.installation.script;
        let mut command = self.script(&script.file_name().unwrap_or_default().to_string_lossy(), index);
        // With this the script becomes the Erlang VM instead of its parent, so our child is the node itself.
        command.env("RABBITMQ_ALLOW_INPUT", "true").arg("-noinput").stdout(console()?).stderr(console()?);
        let process = self.watchdog.spawn(&mut command).cannot(format_args!("start {}", script.display()))?;
        self.nodes[index].process = Some(process);
        Ok(())
    }

    /// Waits until a launched node takes connections on all its ports.
    pub async fn await_listeners(&mut self, index: usize) -> Result<()> {
        let deadline = Instant::now() + BOOT_DEADLINE;
        let node = &mut self.nodes[index];
        for port in node.listeners.in_use() {
            while tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.is_err() {
                let ended = node.process.as_mut().is_none_or(|process| !matches!(process.try_wait(), Ok(None)));
                if ended || Instant::now() > deadline {
                    let error = Error::run(complaint(&node.folder, &self.spec.config)).during("RabbitMQ did not start");
                    return Err(error.help("check `broker.config` against this version"));
                }
                sleep(POLL).await;
            }
        }
        Ok(())
    }

    async fn await_cluster(&self) -> Result<()> {
        let all = self.nodes.len();
        if all == 1 {
            return Ok(());
        }
        let (access, deadline) = (self.access().await?, Instant::now() + JOIN_DEADLINE);
        let management = access.require_management()?;
        loop {
            let nodes = management.json::<Vec<Value>>(&["api", "nodes"], &[]).await;
            match nodes.map(|nodes| nodes.iter().filter(|node| node["running"] == true).count()) {
                Ok(running) if running == all => return Ok(()),
                _ if Instant::now() <= deadline => sleep(POLL).await,
                running => return Err(Error::run(format!("only {} of {all} nodes joined the cluster", running?))),
            }
        }
    }

    /// Shuts a node down, or kills it, and waits until it is gone.
    pub async fn stop(&mut self, index: usize, kill: bool) -> Result<()> {
        let Some(process) = &mut self.nodes[index].process else { return Ok(()) };
        let deadline = Instant::now() + STOP_DEADLINE;
        let signal = if kill { Signal::KILL } else { Signal::TERM };
        if let Ok(None) = process.try_wait() {
            kill_process(Pid::from_child(process), signal).cannot("stop the node")?;
        }
        while let Ok(None) = process.try_wait() {
            if Instant::now() > deadline {
                return Err(Error::run("the node did not shut down in 5 minutes"));
            }
            sleep(POLL).await;
        }
        self.nodes[index].process = None;
        Ok(())
    }

    pub fn address(&self) -> Address {
        let Credentials { user, password } = self.credentials.clone();
        let login = format!("{}:{}", user.unwrap_or_default(), password.unwrap_or_default());
        let (http, all) =
            (|port| format!("http://{login}@127.0.0.1:{port}"), || self.nodes.iter().map(|it| &it.listeners));
        let ca = self.certificates.as_ref().map(|_| self.watchdog.folder().join(AUTHORITY_FILE));
        Address {
            urls: all().map(Listeners::amqp_url).collect(),
            mqtt_urls: all().flat_map(Listeners::mqtt_urls).collect(),
            management_url: Some(http(self.nodes[0].listeners.management)),
            prometheus_urls: all().map(|node| http(node.prometheus)).collect(),
            credentials: self.credentials.clone(),
            tls: TlsFiles { ca, identity: None },
            certificates: self.certificates.clone(),
            ..Address::default()
        }
    }

    pub async fn access(&self) -> Result<Access> {
        self.address().reach().await
    }

    /// Each node's name, process id while it runs, and data folder.
    pub fn nodes(&self) -> impl Iterator<Item = (&str, Option<u32>, PathBuf)> {
        let pid = |node: &Node| node.process.as_ref().map(Child::id);
        self.nodes.iter().map(move |node| (node.name.as_str(), pid(node), node.folder.join("data")))
    }
}

/// The lines of a node's console that say why it did not start.
fn complaint(folder: &Path, config: &str) -> String {
    let console = String::from_utf8_lossy(&fs::read(folder.join("console.log")).unwrap_or_default()).into_owned();
    let settings = config.lines().filter_map(|line| line.split_once(" = "));
    let hide = |text: String, (key, value)| text.replace(value, &secrets::shown(key, value));
    let console = settings.fold(anstream::adapter::strip_str(&console).to_string(), hide);
    // A log line opens with its time, level and process.
    let lines = console.lines().map(|line| line.split_once("> ").map_or(line, |(_, text)| text).trim());
    let telling: Vec<_> = lines.filter(|line| line.contains(char::is_alphabetic)).collect();
    let signs = ["error", "fail", "you've tried"];
    let from = telling.iter().position(|line| signs.iter().any(|sign| line.to_lowercase().contains(sign)));
    telling[from.unwrap_or(0)..].iter().take(8).join(" ").chars().take(800).collect()
}
