//! What `run`, `plan`, `search` and `advise` share: their flags, and printing what was measured.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::broker_flags::{BrokerFlags, each_address};
use super::gate_flags::GateFlags;
use super::progress::Progress;
use super::runtime::block_on;
use super::scenario_flags::ScenarioFlags;
use super::signals::interrupts;
use super::terminal;
use super::typed::Typed;
use crate::analysis::Analysis;
use crate::broker::Existing;
use crate::error::{Context, Error, Exit, Result};
use crate::jobs::measure::{Measurement, Outcome};
use crate::results::GateSettings;
use crate::run::shares::Sharing;
use crate::scenario::Span;
use crate::topology::Share;
use crate::{report, secrets};

const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";

#[derive(Clone, clap::Args)]
pub struct MeasureFlags {
    /// The folder for the results [default: a new dated folder under results/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,

    #[command(flatten)]
    pub changes: ScenarioFlags,

    /// Run everything N times, interleaved. With 3 or more, figures carry confidence intervals
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: u32,

    /// Print JSON instead of tables
    #[arg(long)]
    pub json: bool,

    /// Serve live figures for Prometheus while running
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, require_equals = true, default_missing_value = "127.0.0.1:9419")]
    serve_metrics: Option<SocketAddr>,

    /// Fail if a later scenario is worse than the first
    #[arg(long, help_heading = "Gate")]
    gate: bool,

    /// While the gate is undecided, go on repeating for this long in all. With 0s, --repeat alone decides
    #[arg(long, value_name = "DURATION", default_value = "3m", requires = "gate", help_heading = "Gate")]
    gate_time: Span,

    #[command(flatten)]
    gating: GateFlags,

    #[command(flatten)]
    broker: BrokerFlags,

    /// The broker's MQTT listener: mqtt://host:1883, mqtts://, ws://host:15675/ws or wss://. Repeat it for each
    /// node and each transport. The login is that of --url, unless it has its own
    #[arg(long, value_name = "URL", env = "QUEUECOST_MQTT_URL", hide_env_values = true)]
    #[arg(help_heading = "Existing broker")]
    mqtt_url: Vec<String>,

    /// How the name of everything created on the broker begins
    #[arg(long, value_name = "NAME", default_value = "queuecost", value_parser = plain_name::<40>)]
    prefix: String,

    /// Go on into a memory or disk alarm, which blocks every publisher on the cluster
    #[arg(long)]
    allow_alarms: bool,

    /// Split the load between N machines. Each takes its index from JOB_COMPLETION_INDEX
    #[arg(long, value_name = "N", requires = "run_id", value_parser = clap::value_parser!(u32).range(1..=1000), help_heading = "Many machines")]
    pub shares: Option<u32>,

    /// The same on every machine, and new for each run
    #[arg(long, value_name = "ID", requires = "shares", value_parser = plain_name::<100>, help_heading = "Many machines")]
    run_id: Option<String>,

    /// How long a machine waits for the others to start
    #[arg(long, value_name = "DURATION", default_value = "60s", requires = "shares", help_heading = "Many machines")]
    share_timeout: Span,

    /// End the output with run.json on one line, so that it can be taken from a pod's log
    #[arg(long, help_heading = "Many machines")]
    print_run_json: bool,
}

fn plain_name<const LONGEST: usize>(text: &str) -> Result<String, String> {
    let plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
    if plain && !text.starts_with("amq.") && (1..=LONGEST).contains(&text.len()) {
        Ok(text.to_owned())
    } else {
        Err(format!("use 1 to {LONGEST} letters, digits, dots, dashes or underscores"))
    }
}

impl MeasureFlags {
    fn existing(&self, typed: &Typed) -> Result<Option<Existing>> {
        let tls = |flag: &str| flag.starts_with("tls_");
        let Some(mut address) = self.broker.address() else {
            let for_existing = |flag: &str| tls(flag) || ["prefix", "source_address", "mqtt_url"].contains(&flag);
            return typed.refuse(for_existing, "on a private broker, which is what runs without --url").map(|()| None);
        };
        address.mqtt_urls = each_address(&self.mqtt_url);
        if !address.uses_tls() {
            typed.refuse(tls, "unless an address uses TLS, as amqps:// and https:// do")?;
        }
        if address.endpoints()?.is_empty() {
            return Err(Error::input("an HTTP address was given without the broker's AMQP address").help("add --url"));
        }
        Ok(Some(Existing { address, prefix: self.prefix.clone(), allow_alarms: self.allow_alarms }))
    }

    fn sharing(&self) -> Result<Option<Sharing>> {
        let (Some(count @ 2..), Some(run_id)) = (self.shares, self.run_id.clone()) else { return Ok(None) };
        let given = std::env::var(INDEX_VARIABLE).unwrap_or_default();
        let index = given.trim().parse().ok().filter(|index| *index < count).ok_or_else(|| {
            Error::input(format!("--shares {count} needs {INDEX_VARIABLE} set to a number from 0 to {}", count - 1))
        })?;
        Ok(Some(Sharing { run_id, share: Share { index, count }, patience: self.share_timeout.0 }))
    }

    fn gate(&self) -> Result<Option<GateSettings>> {
        let gate = self.gating.settings()?;
        if !self.gate && gate != Default::default() {
            return Err(Error::input("--strict and --tolerance tune the gate").help("add --gate"));
        }
        Ok(self.gate.then_some(gate))
    }
}

/// The command line without secrets, and without `--out`, whose folder cannot be used twice.
fn repeatable(mut arguments: impl Iterator<Item = String>) -> Vec<String> {
    let mut kept = vec!["queuecost".to_owned()];
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--out" => _ = arguments.next(),
            _ if argument.starts_with("--out=") => {}
            _ => kept.push(secrets::shown_argument(&argument)),
        }
    }
    kept
}

/// Carries a measurement out as the flags say, and prints the report.
pub fn measure(flags: &MeasureFlags, typed: &Typed, what: Measurement) -> Result<Exit> {
    let measurement = Measurement {
        existing: flags.existing(typed)?,
        sharing: flags.sharing()?,
        gate: flags.gate()?,
        gate_time: if flags.gate { flags.gate_time.0 } else { Duration::ZERO },
        further_repeats: flags.repeat - 1,
        out: flags.out.clone(),
        ..what
    };
    carry_out(
        measurement,
        &Output { json: flags.json, run_json: flags.print_run_json, metrics_at: flags.serve_metrics },
    )
}

#[derive(Default)]
pub struct Output {
    pub json: bool,
    pub run_json: bool,
    pub metrics_at: Option<SocketAddr>,
}

pub fn carry_out(measurement: Measurement, output: &Output) -> Result<Exit> {
    let command = repeatable(std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()));
    let (measurement, progress) = (Measurement { command, ..measurement }, Progress::new(output.metrics_at)?);
    block_on(async {
        let outcome = measurement.run(&progress, &interrupts()?).await;
        progress.finish();
        let Some(Outcome { results, folder, broke_off }) = outcome? else { return Ok(Exit::Done) };
        terminal::say(format_args!("results are in {}", folder.path().display()));
        let analysis = Analysis::of(&results);
        let (mut exit, printed) = (analysis.exit(), terminal::print(report::printed(&analysis, output.json)));
        if let Some(error) = broke_off.or(printed.err()) {
            terminal::fail(&error);
            exit = exit.max(Exit::NotValid);
        }
        if output.run_json {
            terminal::print(format_args!("{}\n", serde_json::to_string(&results).cannot("encode the results")?))?;
        }
        Ok(exit)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_saved_command_holds_no_password_and_no_folder() {
        let typed = [
            "run",
            "--url=amqp://me:p@ss@host",
            "--out",
            "here",
            "--management-url",
            "http://me:secret@host",
            "--out=there",
        ];
        assert_eq!(
            repeatable(typed.map(String::from).into_iter()).join(" "),
            "queuecost run --url=amqp://me@host --management-url http://me@host"
        );
    }
}
