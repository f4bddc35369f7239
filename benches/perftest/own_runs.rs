//! Ordinary runs, read from their own `summary.csv`: how they keep to a schedule, and one beside a variation of it.

use std::collections::HashMap;
use std::process::Command;

use queuecost::error::{Context, Result};

use crate::table::{Row, Target};
use crate::tools::{Queuecost, output_of};

pub const NAMES: [&str; 5] = ["pacing", "waking", "waking-with-work", "waking-prefetch-1", "mqtt"];
const DESIGN: &str = "clients.count=32 load.rate=2000 load.warmup=1s load.duration=5s measure.settle=0s";
/// Makes the generator wake for everything that arrives.
const WAKE_AT_ONCE: &str = "QUEUECOST_WAKE_AT_ONCE";

type Summary = HashMap<String, f64>;

fn run(queuecost: &Queuecost, changes: &str, variable: Option<&str>) -> Result<Summary> {
    let folder = tempfile::tempdir().cannot("create a temporary folder")?;
    let mut command = Command::new(&queuecost.0);
    command.args(["run", "ci-smoke", "--out"]).arg(folder.path());
    command.args(DESIGN.split(' ').chain(changes.split_whitespace()).flat_map(|setting| ["--set", setting]));
    output_of(command.env_remove("QUEUECOST_URL").envs(variable.map(|name| (name, "1"))))?;
    let rows: Vec<(String, u32, String, String, Option<f64>)> =
        csv::Reader::from_path(folder.path().join("summary.csv"))
            .and_then(|mut reader| reader.deserialize().collect())
            .cannot("read summary.csv")?;
    Ok(rows.into_iter().filter_map(|(_, _, metric, _, value)| Some((metric, value?))).collect())
}

pub fn measure(name: &'static str, queuecost: &Queuecost, repeat: u32) -> Result<Vec<Row>> {
    let awake = |changes| (changes, Some((changes, Some(WAKE_AT_ONCE))));
    let (changes, peer) = match name {
        "waking" => awake(""),
        "waking-with-work" => awake("consumers.work=5ms"),
        "waking-prefetch-1" => awake("consumers.prefetch=1 load.rate=max"),
        "mqtt" => ("messages.persistent=true consumers.protocol=mqtt", Some(("messages.persistent=true", None))),
        _ => ("", None),
    };
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..repeat {
        ours.push(run(queuecost, changes, None)?);
        theirs.extend(peer.map(|(changes, variable)| run(queuecost, changes, variable)).transpose()?);
    }
    let row = |measure, metric: &str, target| {
        let [queuecost, peer] = [&ours, &theirs].map(|runs| runs.iter().map(|run| run[metric]).collect());
        Row { workload: name, measure, queuecost, peer, target }
    };
    let cpu = |target| row("CPU per message, µs", "generator.cpu_us_per_msg", target);
    Ok(match name {
        "pacing" => {
            let off =
                ours.iter().map(|run| (run["rate.published_per_s"] / run["rate.target_per_s"] - 1.0).abs() * 100.0);
            vec![
                Row {
                    queuecost: off.collect(),
                    ..row("Rate off its target, %", "rate.published_per_s", Some(Target::Under(0.5)))
                },
                row("Median send lag, ms", "send_lag.p50_ms", Some(Target::Under(0.3))),
            ]
        }
        "waking-prefetch-1" => vec![row("Acks a second", "rate.acked_per_s", Some(Target::NoLower))],
        "mqtt" => vec![cpu(Some(Target::TimesLess(1.0)))],
        _ => vec![
            row("Latency p50, ms", "latency.p50_ms", Some(Target::Agrees)),
            row("Latency p99, ms", "latency.p99_ms", Some(Target::Agrees)),
            cpu(None),
        ],
    })
}
