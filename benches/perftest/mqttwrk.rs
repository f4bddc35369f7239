//! `mqttwrk`, the peer for MQTT. Each of its subscribers gets every message, so its workloads have one queue.

use std::path::{Path, PathBuf};
use std::process::Command;

use queuecost::broker::Address;
use queuecost::error::Result;

use crate::tools::{Tool, output_of};
use crate::workload::Workload;

pub const VERSION: &str = "0.2.0";
/// For each publisher. It outlasts a trial.
const MESSAGES: u32 = 1_000_000;

pub struct Mqttwrk(PathBuf);

impl Mqttwrk {
    pub fn fetch() -> Result<Self> {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mqttwrk");
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["install", "mqttwrk", "--version", VERSION, "--root"]).arg(&root);
        output_of(&mut cargo).map_err(|error| error.during(format!("cannot install mqttwrk {VERSION}")))?;
        Ok(Self(root.join("bin/mqttwrk")))
    }
}

impl Tool for Mqttwrk {
    fn command(&self, workload: &Workload, broker: &Address, _: &Path) -> Result<Command> {
        let (_, port) = broker.mqtt_urls[0].rsplit_once(':').expect("a private broker's address has a port");
        let mut command = Command::new(&self.0);
        command.args(["bench", "--server", "127.0.0.1", "--port", port]);
        for (flag, value) in [
            ("--publishers", workload.publishers),
            ("--subscribers", workload.queues),
            ("--count", MESSAGES),
            // For each publisher. 0 is flat out.
            ("--rate", workload.rate.unwrap_or(0) / workload.publishers),
            ("--payload-size", workload.body_bytes),
            ("--max-inflight", workload.confirm_window),
            ("--publish-qos", 1),
            ("--subscribe-qos", 1),
        ] {
            command.arg(flag).arg(value.to_string());
        }
        Ok(command)
    }
}
