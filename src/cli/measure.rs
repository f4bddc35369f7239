//! What `run`, `plan` and `search` share: their flags, and running scenarios into a folder of results.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::broker_flags::BrokerFlags;
use super::gate_flags::GateFlags;
use super::progress::Progress;
use super::scenario_flags::ScenarioFlags;
use super::signals::interrupts;
use super::typed::Typed;
use super::{block_on, terminal};
use crate::analysis::Analysis;
use crate::error::{Context, Error, Exit, Result};
use crate::results::{FORMAT_VERSION, Folder, Phase, PlanRequest, Results, Status};
use crate::run::shares::{self, Leader, Sharing};
use crate::run::{self, Existing, Runner};
use crate::scenario::{Scenario, Span};
use crate::topology::Share;
use crate::{probe, report, secrets};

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

    #[command(flatten)]
    gating: GateFlags,

    #[command(flatten)]
    broker: BrokerFlags,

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
    let plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
        && !text.starts_with("amq.");
    if plain && (1..=LONGEST).contains(&text.len()) {
        Ok(text.to_owned())
    } else {
        Err(format!("use 1 to {LONGEST} letters, digits, dots, dashes or underscores"))
    }
}

/// What the verb adds to a plain run.
#[derive(Default)]
pub struct Purpose {
    pub plan: Option<PlanRequest>,
    pub search: Option<Duration>,
}

impl MeasureFlags {
    fn existing(&self, typed: &Typed) -> Result<Option<Existing>> {
        let tls = |flag: &str| flag.starts_with("tls_");
        let Some(address) = self.broker.address() else {
            let for_existing = |flag: &str| tls(flag) || ["prefix", "source_address"].contains(&flag);
            return typed.refuse(for_existing, "on a private broker, which is what runs without --url").map(|()| None);
        };
        if !address.uses_tls() {
            typed.refuse(tls, "unless an address is amqps:// or https://")?;
        }
        if address.endpoints()?.is_empty() {
            return Err(Error::input("an HTTP address was given without the broker's AMQP address").help("add --url"));
        }
        Ok(Some(Existing { address, prefix: self.prefix.clone(), allow_alarms: self.allow_alarms }))
    }

    fn sharing(&self) -> Result<Option<Sharing>> {
        let (Some(count @ 2..), Some(run_id)) = (self.shares, self.run_id.clone()) else {
            return Ok(None);
        };
        let index = std::env::var(INDEX_VARIABLE)
            .ok()
            .and_then(|index| index.trim().parse().ok())
            .filter(|index| *index < count);
        let index = index.ok_or_else(|| {
            Error::input(format!("--shares {count} needs {INDEX_VARIABLE} set to a number from 0 to {}", count - 1))
        })?;
        Ok(Some(Sharing { run_id, share: Share { index, count }, patience: self.share_timeout.0 }))
    }

    fn empty_results(&self, scenarios: &[Scenario], purpose: &Purpose) -> Result<Results> {
        let gate = self.gating.settings()?;
        if self.gate && scenarios.len() < 2 {
            return Err(Error::input("--gate needs a second scenario to hold against the first")
                .help("add one, or use `compare` with a saved run"));
        }
        if !self.gate && gate != Default::default() {
            return Err(Error::input("--strict and --tolerance tune the gate").help("add --gate"));
        }
        let arguments = std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
        Ok(Results {
            format_version: FORMAT_VERSION,
            queuecost_version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            command: repeatable(arguments),
            host: probe::host()?,
            runs: Vec::new(),
            planned_runs: scenarios.len() * self.repeat as usize,
            interrupted: false,
            gate: self.gate.then_some(gate),
            plan: purpose.plan.clone(),
        })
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

/// A B B A A B: each scenario's turns are centred on the same time, so that drift favours none.
fn interleaved(scenarios: usize, repeats: u32) -> impl Iterator<Item = (usize, u32)> {
    (1..=repeats).flat_map(move |repeat| {
        (0..scenarios).map(move |turn| (if repeat % 2 == 1 { turn } else { scenarios - 1 - turn }, repeat))
    })
}

/// Runs the scenarios, saving after each, and prints the report.
pub fn measure(flags: &MeasureFlags, typed: &Typed, scenarios: &[Scenario], purpose: &Purpose) -> Result<Exit> {
    let (existing, sharing, mut results) =
        (flags.existing(typed)?, flags.sharing()?, flags.empty_results(scenarios, purpose)?);
    let sweeps_broker = |scenario: &Scenario| scenario.origin.sweep.keys().any(|key| key.starts_with("broker."));
    if existing.is_some() && scenarios.iter().any(sweeps_broker) {
        return Err(Error::input("a sweep of [broker] keys needs private brokers, and --url gives an existing one"));
    }
    let progress = Progress::new(flags.serve_metrics)?;
    block_on(async {
        let interrupt = interrupts()?;
        let alone = Runner {
            existing: existing.as_ref(),
            leader: None,
            search: purpose.search,
            observer: &progress,
            interrupt: &interrupt,
        };
        run::check_before_starting(&alone, scenarios, sharing.as_ref().map_or(1, |sharing| sharing.share.count))
            .await?;
        let shared = match (&sharing, &existing) {
            (Some(sharing), Some(existing)) if sharing.share.index > 0 => {
                return shares::follow(&alone, existing, sharing, scenarios).await;
            }
            (Some(_), None) => {
                return Err(Error::input("--shares needs a broker that every machine can reach").help("add --url"));
            }
            (sharing, existing) => sharing.as_ref().zip(existing.as_ref()),
        };
        let folder = flags.out.as_deref().map_or_else(|| Folder::claim_dated(Path::new("results")), Folder::claim)?;
        let leader = match shared {
            Some((sharing, existing)) => Some(Leader::open(existing, sharing, scenarios).await?),
            None => None,
        };
        let outcome = run_all(
            &Runner { leader: leader.as_ref(), ..alone },
            &progress,
            scenarios,
            flags.repeat,
            &folder,
            &mut results,
        )
        .await;
        progress.finish();
        if let Some(leader) = &leader {
            leader.end(outcome.is_ok() && results.runs.iter().all(|run| run.status == Status::Complete)).await;
        }
        if results.runs.is_empty() {
            // Only an empty folder can be removed this way.
            let _ = flags.out.is_none().then(|| std::fs::remove_dir(folder.path()));
            return outcome.map(|()| Exit::Done);
        }
        terminal::say(format_args!("results are in {}", folder.path().display()));
        let analysis = Analysis::of(&results);
        let (mut exit, printed) = (analysis.exit(), terminal::print(report::printed(&analysis, flags.json)));
        if let Err(error) = outcome.and(printed) {
            terminal::fail(&error);
            exit = exit.max(Exit::NotValid);
        }
        if flags.print_run_json {
            terminal::print(format_args!("{}\n", serde_json::to_string(&results).cannot("encode the results")?))?;
        }
        Ok(exit)
    })
}

async fn run_all(
    runner: &Runner<'_>,
    progress: &Progress,
    scenarios: &[Scenario],
    repeats: u32,
    folder: &Folder,
    results: &mut Results,
) -> Result<()> {
    let save =
        |results: &Results| folder.save(results).and_then(|()| report::write_all(folder, &Analysis::of(results)));
    let total = scenarios.len() * repeats as usize;
    for (turn, (index, repeat)) in interleaved(scenarios.len(), repeats).enumerate() {
        progress.begin(&scenarios[index].full_name(), turn + 1, total);
        let run = match runner.measure(&scenarios[index], repeat).await {
            Ok(run) => run,
            Err(error) if results.runs.is_empty() => return Err(error),
            // Saved as a run with nothing in it, so that the folder cannot pass for the whole comparison.
            Err(error) => run::never_started(&scenarios[index], repeat, &error),
        };
        let broke_off = (run.status != Status::Complete && run.checkpoint(Phase::Deleted).is_none())
            .then(|| Error::run(format!("{}: {}", run.scenario, run.reasons.join("; "))));
        results.interrupted = broke_off.is_some() && runner.interrupt.is_cancelled();
        results.runs.push(run);
        save(results)?;
        // What broke one run on an existing broker would break the next; a private broker starts afresh.
        if let Some(error) = broke_off.filter(|_| runner.existing.is_some() || runner.interrupt.is_cancelled()) {
            return Err(error);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_go_there_and_back() {
        assert_eq!(interleaved(2, 3).collect::<Vec<_>>(), [(0, 1), (1, 1), (1, 2), (0, 2), (0, 3), (1, 3)]);
    }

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
