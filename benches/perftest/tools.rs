//! What the benchmark asks of a tool, and queuecost's answer.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use queuecost::broker::Address;
use queuecost::error::{Context, Error, Result};

use crate::workload::Workload;

pub trait Tool {
    /// `folder` is the tool's to write in.
    fn command(&self, workload: &Workload, broker: &Address, folder: &Path) -> Result<Command>;
    /// From its first message to the start of the window. The broker works harder on a queue's first message.
    fn warm_up(&self, workload: &Workload) -> Duration {
        workload.round().max(Duration::from_secs(2))
    }
}

/// What a command prints, or an error that holds all that it said.
pub fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().cannot(format_args!("run {program}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(Error::run(format!("{program} failed:\n{text}"))) }
}

pub fn url_with_login(broker: &Address) -> String {
    let [user, password] = [&broker.credentials.user, &broker.credentials.password].map(Option::as_deref);
    broker.urls[0].replace("://", &format!("://{}:{}@", user.unwrap_or_default(), password.unwrap_or_default()))
}

pub struct Queuecost(pub PathBuf);

impl Tool for Queuecost {
    fn command(&self, workload: &Workload, broker: &Address, folder: &Path) -> Result<Command> {
        let scenario = folder.join("bench.toml");
        fs::write(&scenario, workload.scenario()).cannot("write the scenario")?;
        let mut command = Command::new(&self.0);
        command.arg("run").arg(scenario).arg("--allow-alarms").arg("--out").arg(folder.join("results"));
        command.env("QUEUECOST_URL", url_with_login(broker));
        command.args(broker.management_url.iter().flat_map(|url| ["--management-url", url]));
        command.args(broker.mqtt_urls.iter().flat_map(|url| ["--mqtt-url", url]));
        command.args(["--prometheus-url", &broker.prometheus_urls[0]]);
        Ok(command)
    }
}
