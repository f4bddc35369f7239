//! Makes sure that a private broker and its folder end with the harness, even after SIGKILL.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::scratch::Scratch;
use crate::error::{Context, Result};

/// Waits for its input to close, which the kernel does however the harness dies. Then it kills
/// the process group that it was told of, and removes the folder once nothing writes to it.
const SCRIPT: &str = r#"
trap '' INT TERM HUP QUIT USR1 USR2 ALRM
read -r group
read -r _
[ -z "$group" ] || kill -s KILL -- "-$group"
for _ in 1 2 3 4 5 6 7 8 9 10; do
    sleep 0.1
    rm -rf -- "$@" && break
done
"#;

/// A temporary folder and a process group, both ended on drop.
pub struct Watchdog {
    shell: Child,
    folder: PathBuf,
    /// Its id is the group's. It is reaped last, so that the id cannot be reused before the kill.
    leader: Option<Child>,
}

impl Watchdog {
    pub fn start() -> Result<Self> {
        let Scratch { path, folders } = Scratch::create()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "queuecost-watchdog"]).args(folders.iter().map(|folder| folder.path()));
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let shell = shell.spawn().cannot("start /bin/sh")?;
        folders.into_iter().for_each(|folder| drop(folder.keep()));
        Ok(Self { shell, folder: path, leader: None })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Starts the first process, which lives as long as the watchdog.
    pub fn lead(&mut self, command: &mut Command) -> std::io::Result<()> {
        let leader = self.leader.insert(command.process_group(0).spawn()?);
        writeln!(self.shell.stdin.as_mut().expect("it is piped"), "{}", leader.id())
    }

    /// Starts a process in the leader's group.
    pub fn spawn(&self, command: &mut Command) -> std::io::Result<Child> {
        command.process_group(self.leader.as_ref().expect("the leader starts first").id() as i32).spawn()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Waiting closes the shell's input first.
        let _ = self.shell.wait();
        if let Some(leader) = &mut self.leader {
            let _ = leader.kill();
            let _ = leader.wait();
        }
    }
}
