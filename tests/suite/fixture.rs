//! What tests share: a real broker to point at, and the binary as a user runs it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use queuecost::broker::{Access, Http, Installation, Offered, PrivateBroker, PrivateSpec, admin};
use queuecost::results::{self, Run};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// Only a hang should ever reach it.
const DEADLINE: Duration = Duration::from_secs(180);
/// A small scenario with no waits, which tests change with `--set`.
const SMALL: &str = "clients.count = 20\nqueues.count = 2\npublishers.count = 2\nmeasure.settle = '0s'\n";

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(work)
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A private broker that stands in for somebody else's.
pub struct Broker {
    pub node: PrivateBroker,
    pub access: Access,
}

/// A broker that one test has to itself. A boot takes seconds of CPU, so the next test that borrows one gets it.
pub struct Borrowed {
    broker: Option<Broker>,
    needs_reset: bool,
}

static IDLE: Mutex<Vec<Broker>> = Mutex::new(Vec::new());

impl std::ops::Deref for Borrowed {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        self.broker.as_ref().unwrap()
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            if self.needs_reset {
                self.reset();
            }
            assert_eq!((self.names(&["vhosts"]), self.names(&["queues"])), (vec!["/".to_owned()], Vec::new()));
            IDLE.lock().unwrap().extend(self.broker.take());
        }
    }
}

impl Broker {
    /// The test must leave no vhost or queue behind.
    pub fn borrow() -> Borrowed {
        let idle = IDLE.lock().unwrap().pop();
        Borrowed { broker: Some(idle.unwrap_or_else(Self::start)), needs_reset: false }
    }

    /// The test may leave users, vhosts and anything in a vhost behind.
    pub fn borrow_to_change() -> Borrowed {
        let mut borrowed = Self::borrow();
        borrowed.needs_reset = true;
        borrowed
    }

    fn reset(&self) {
        let administrator = &self.access.amqp[0].uri.authority.userinfo.username;
        for list in ["vhosts", "users"] {
            for name in self.names(&[list]).iter().filter(|name| *name != administrator) {
                block_on(self.management().delete(&["api", list, name])).unwrap();
            }
        }
        // Whoever creates a vhost is given every permission in it.
        self.put(&["vhosts", "/"], json!({}));
    }

    pub fn start() -> Self {
        Self::with(None, "")
    }

    /// It refreshes its figures ten times as often as usual, so that tests need not wait for them.
    pub fn with(version: Option<&str>, config: &str) -> Self {
        let retention = ["global", "basic", "detailed"]
            .map(|kind| format!("management.sample_retention_policies.{kind}.minute = 1\n"))
            .concat();
        let spec = PrivateSpec {
            config: format!("collect_statistics_interval = 500\n{retention}{config}"),
            offered: Offered { mqtt: true, websocket: true, tls: false },
            ..Default::default()
        };
        Self::of(version, &spec)
    }

    pub fn of(version: Option<&str>, spec: &PrivateSpec) -> Self {
        let broker = block_on(async {
            let node =
                PrivateBroker::start(&Installation::find(version, None, &|_| {}).await.unwrap(), spec).await.unwrap();
            Self { access: node.access().await.unwrap(), node }
        });
        // For a moment after the boot, the management API answers 500.
        eventually("the management API", || block_on(queuecost::probe::management::nodes(broker.management())).ok());
        broker
    }

    pub fn pid(&self) -> u32 {
        self.node.nodes().next().unwrap().1.unwrap()
    }

    pub fn management(&self) -> &Http {
        self.access.management.as_ref().unwrap()
    }

    /// With the administrator's credentials.
    pub fn url(&self) -> String {
        let login = &self.access.amqp[0].uri.authority.userinfo;
        self.url_as(&login.username, &login.password)
    }

    pub fn url_as(&self, user: &str, password: &str) -> String {
        format!("amqp://{user}:{password}@{}", self.access.amqp[0])
    }

    /// The flags that lead to it, as the administrator.
    pub fn flags(&self) -> String {
        self.flags_for(&self.url())
    }

    /// The same, and its MQTT listeners.
    pub fn mqtt_flags(&self) -> String {
        format!("{} --mqtt-url {}", self.flags(), self.node.address().mqtt_urls.join(","))
    }

    pub fn flags_for(&self, url: &str) -> String {
        format!("--url {url} --management-url {} --prometheus-url {}", self.management(), self.access.prometheus[0])
    }

    pub fn get(&self, path: &[&str]) -> Value {
        block_on(self.management().json(&[&["api"], path].concat(), &[])).unwrap()
    }

    pub fn put(&self, path: &[&str], body: Value) {
        block_on(self.management().put(&[&["api"], path].concat(), &body)).unwrap();
    }

    /// The sorted names in a list of the management API.
    pub fn names(&self, path: &[&str]) -> Vec<String> {
        let mut names: Vec<_> =
            self.get(path).as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap().to_owned()).collect();
        names.sort();
        names
    }

    /// A user with every permission in the default vhost.
    pub fn add_user(&self, name: &str, password: &str, tags: &str) {
        self.put(&["users", name], json!({ "password": password, "tags": tags }));
        self.put(&["permissions", "/", name], json!({ "configure": ".*", "write": ".*", "read": ".*" }));
    }

    /// Does something through lapin.
    pub fn with_channel<T>(&self, vhost: &str, work: impl AsyncFnOnce(&lapin::Channel) -> lapin::Result<T>) -> T {
        block_on(async {
            let connection = admin::connect(&self.access.amqp[0].in_vhost(vhost)).await.unwrap();
            let done = work(&connection.create_channel().await.unwrap()).await.unwrap();
            admin::close(&connection).await;
            done
        })
    }

    /// What `rabbitmqctl` prints.
    pub fn control(&self, arguments: &[&str]) -> String {
        let output = self.node.script("rabbitmqctl", 0).args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

/// One use of the binary, in a folder of its own that is also its temporary folder.
pub struct Invocation {
    pub folder: TempDir,
    pub command: Command,
}

/// The binary with these arguments, split as a shell would.
pub fn queuecost(arguments: &str) -> Invocation {
    // Not the system's temporary folder, which may be in memory.
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::create_dir(folder.path().join("tmp")).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_queuecost"));
    command.args(shlex::split(arguments).unwrap()).current_dir(folder.path()).env("TMPDIR", folder.path().join("tmp"));
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("QUEUECOST_")) {
        command.env_remove(name);
    }
    Invocation { folder, command }
}

/// A verb on the small scenario, with these `KEY=VALUE` changes and further flags.
pub fn small(verb: &str, changes: &str, flags: &str) -> Invocation {
    let mut invocation = queuecost(&format!("{verb} small.toml --out out {flags}")).file("small.toml", SMALL);
    invocation.command.args(changes.split_whitespace().flat_map(|change| ["--set", change]));
    invocation
}

impl Invocation {
    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.folder.path().join(name), contents).unwrap();
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.command.env(name, value.to_string());
        self
    }

    /// Runs the binary from a shell that does `setup` first.
    pub fn after(mut self, setup: &str) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("{setup}; exec \"$0\" \"$@\"")]).arg(self.command.get_program());
        shell
            .args(self.command.get_args())
            .current_dir(self.folder.path())
            .env("TMPDIR", self.folder.path().join("tmp"));
        self.command = shell;
        self
    }

    pub fn start(mut self) -> Running {
        // The tests themselves may run under nohup.
        let heed_hangups = || {
            // SAFETY: it installs no handler.
            unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
            Ok(())
        };
        // SAFETY: `signal` may be called between fork and exec.
        unsafe { self.command.pre_exec(heed_hangups) };
        let log = |name| File::create(self.folder.path().join(name)).unwrap();
        let child = self.command.stdin(Stdio::null()).stdout(log("stdout")).stderr(log("stderr")).spawn().unwrap();
        Running { child, folder: Some(self.folder), again: Some(self.command) }
    }

    pub fn ends_with(self, code: i32) -> Ended {
        self.start().ends_with(code)
    }
}

pub struct Running {
    child: Child,
    folder: Option<TempDir>,
    /// Absent once it has been run again, or the test has followed its progress and so may have stepped in.
    again: Option<Command>,
}

impl Running {
    pub fn path(&self) -> &Path {
        self.folder.as_ref().unwrap().path()
    }

    /// Waits for a line of progress, and gives the rest of it.
    pub fn await_line(&mut self, start: &str) -> String {
        self.again = None;
        eventually(start, || {
            let ended = self.child.try_wait().unwrap().is_some();
            let stderr = self.read("stderr");
            let whole_lines = stderr.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let found = whole_lines
                .filter_map(|line| line.trim().strip_prefix(start))
                .map(|rest| rest.trim().to_owned())
                .next();
            assert!(found.is_some() || !ended, "it ended before `{start}`:\n{stderr}");
            found
        })
    }

    /// The vhost that it created.
    pub fn vhost(&mut self) -> String {
        self.await_line("working in the new vhost")
    }

    /// Where its private broker is to listen for AMQP.
    pub fn amqp_address(&self) -> SocketAddr {
        eventually("the node's AMQP port", || {
            let folder = fs::read_dir(self.path().join("tmp")).ok()?.next()?.ok()?.path();
            let config = fs::read_to_string(folder.join("node1/rabbitmq.conf")).ok()?;
            config.lines().find_map(|line| line.strip_prefix("listeners.tcp.default = "))?.parse().ok()
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    fn read(&self, output: &str) -> String {
        fs::read_to_string(self.path().join(output)).unwrap()
    }

    fn runs_begun(&self) -> usize {
        self.read("stderr").lines().filter(|line| line.starts_with('[')).count()
    }

    /// A command of several runs has not hung as long as it goes on to the next.
    pub fn wait(mut self) -> Ended {
        while self.child.try_wait().unwrap().is_none() {
            let begun = self.runs_begun();
            let mut has_moved_on = || self.child.try_wait().unwrap().is_some() || self.runs_begun() > begun;
            eventually("a run to end", || has_moved_on().then_some(()));
        }
        Ended {
            code: self.child.wait().unwrap().code(),
            stdout: self.read("stdout"),
            stderr: self.read("stderr"),
            folder: self.folder.take().unwrap(),
        }
    }

    /// A machine that stalls for a tenth of a second rightly makes a short run invalid. Such a run is made once more.
    pub fn ends_with(mut self, code: i32) -> Ended {
        let (again, ended) = (self.again.take(), self.wait());
        if let Some(command) = again.filter(|_| ended.code != Some(code) && ended.was_held_up()) {
            eprintln!("running it again after: {}", ended.verdict());
            fs::remove_dir_all(ended.out()).unwrap();
            let mut second = Invocation { folder: ended.folder, command }.start();
            second.again = None;
            return second.ends_with(code);
        }
        assert_eq!(ended.code, Some(code), "{}\n{}", ended.stdout, ended.stderr);
        ended
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub folder: TempDir,
}

impl Ended {
    pub fn out(&self) -> PathBuf {
        self.folder.path().join("out")
    }

    pub fn verdict(&self) -> &str {
        self.stdout.lines().next().unwrap_or_default()
    }

    pub fn runs(&self) -> Vec<Run> {
        results::open(&self.out()).unwrap().runs
    }

    fn was_held_up(&self) -> bool {
        let runs = results::open(&self.out()).map(|saved| saved.runs).unwrap_or_default();
        runs.iter().any(|run| run.generator_fell_short) && runs.iter().all(|run| run.broken_promises() == 0)
    }

    pub fn run(&self) -> Run {
        self.runs().remove(0)
    }

    /// Each scenario's rows of `summary.csv`, in order.
    pub fn summaries(&self) -> Vec<Summary> {
        let rows: Vec<_> = csv::Reader::from_path(self.out().join("summary.csv"))
            .unwrap()
            .into_records()
            .map(Result::unwrap)
            .collect();
        let figures = |rows: &[csv::StringRecord]| {
            Summary(rows.iter().filter_map(|row| Some((row[2].to_owned(), row[4].parse().ok()?))).collect())
        };
        rows.chunk_by(|a, b| (&a[0], &a[1]) == (&b[0], &b[1])).map(figures).collect()
    }

    pub fn summary(&self) -> Summary {
        self.summaries().remove(0)
    }

    #[track_caller]
    pub fn said(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "`{words}` is not in:\n{}", self.stderr);
        self
    }
}

/// The metrics that have a value.
#[derive(Debug)]
pub struct Summary(pub HashMap<String, f64>);

impl std::ops::Index<&str> for Summary {
    type Output = f64;

    #[track_caller]
    fn index(&self, metric: &str) -> &f64 {
        self.0.get(metric).unwrap_or_else(|| panic!("{metric} is empty"))
    }
}

impl Summary {
    #[track_caller]
    pub fn has(&self, expected: &[(&str, u64)]) {
        assert_eq!(expected.iter().map(|(metric, _)| (*metric, self[metric] as u64)).collect::<Vec<_>>(), expected);
    }

    #[track_caller]
    pub fn within(&self, metric: &str, range: std::ops::RangeInclusive<f64>) {
        assert!(range.contains(&self[metric]), "{metric} is {}, not within {range:?}", self[metric]);
    }
}
