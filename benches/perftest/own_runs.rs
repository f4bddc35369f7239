//! Ordinary runs, read from their own `summary.csv`: how they keep to a schedule, and one beside a variation of it.

use std::collections::HashMap;
use std::process::Command;

use queuecost::error::{Context, Result};

use crate::table::{Row, Target};
use crate::tools::{Queuecost, output_of};

pub const NAMES: [&str; 6] =
    ["pacing", "waking", "waking-with-work", "waking-persistent", "waking-prefetch-1", "transports"];
const DESIGN: &str = "clients.count=32 load.rate=2000 load.warmup=1s load.duration=5s measure.settle=0s";
/// Makes the generator wake for everything that arrives.
const WAKE_AT_ONCE: &str = "QUEUECOST_WAKE_AT_ONCE";
const PERSISTENT: &str = "messages.persistent=true";
const MQTT: &str = "publishers.protocol=mqtt consumers.protocol=mqtt";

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

/// Gives each side's runs. The sides take turns.
fn in_turn<const N: usize>(
    queuecost: &Queuecost,
    repeat: u32,
    sides: [(&str, Option<&str>); N],
) -> Result<[Vec<Summary>; N]> {
    let mut runs = sides.map(|_| Vec::new());
    for _ in 0..repeat {
        for (runs, (changes, variable)) in runs.iter_mut().zip(sides) {
            runs.push(run(queuecost, changes, variable)?);
        }
    }
    Ok(runs)
}

/// A measure's words, and its metric.
type Measure = (&'static str, &'static str);
const CPU: Measure = ("CPU per message, µs", "generator.cpu_us_per_msg");

fn row(workload: &'static str, (measure, metric): Measure, sides: [&[Summary]; 2], target: Option<Target>) -> Row {
    let [queuecost, peer] = sides.map(|runs| runs.iter().map(|run| run[metric]).collect());
    Row { workload, measure, queuecost, peer, target }
}

pub fn measure(name: &'static str, queuecost: &Queuecost, repeat: u32) -> Result<Vec<Row>> {
    let beside_waking = |changes, measures: &[(Measure, Option<Target>)]| {
        let [ours, awake] = in_turn(queuecost, repeat, [(changes, None), (changes, Some(WAKE_AT_ONCE))])?;
        Ok(measures.iter().map(|(measure, target)| row(name, *measure, [&ours, &awake], *target)).collect())
    };
    let agrees = |words, metric| ((words, metric), Some(Target::Agrees));
    let (p50, p99) = (agrees("Latency p50, ms", "latency.p50_ms"), agrees("Latency p99, ms", "latency.p99_ms"));
    match name {
        "pacing" => pacing(queuecost, repeat),
        "waking" => beside_waking("", &[p50, p99, (CPU, None)]),
        "waking-with-work" => beside_waking("consumers.work=5ms", &[p50, p99, (CPU, None)]),
        "waking-persistent" => {
            beside_waking(PERSISTENT, &[p50, p99, agrees("Confirm p50, ms", "confirm.p50_ms"), (CPU, None)])
        }
        "waking-prefetch-1" => beside_waking(
            "consumers.prefetch=1 load.rate=max",
            &[(("Acks a second", "rate.acked_per_s"), Some(Target::NoLower))],
        ),
        _ => transports(queuecost, repeat),
    }
}

fn pacing(queuecost: &Queuecost, repeat: u32) -> Result<Vec<Row>> {
    let [runs] = in_turn(queuecost, repeat, [("", None)])?;
    let lag = row("pacing", ("Median send lag, ms", "send_lag.p50_ms"), [&runs, &[]], Some(Target::Under(0.3)));
    let off = runs.iter().map(|run| (run["rate.published_per_s"] / run["rate.target_per_s"] - 1.0).abs() * 100.0);
    let (measure, target) = ("Rate off its target, %", Some(Target::Under(0.5)));
    Ok(vec![Row { measure, queuecost: off.collect(), peer: Vec::new(), target, ..lag }, lag])
}

/// Each beside plain AMQP. MQTT at QoS 1 is always persistent, so all are.
fn transports(queuecost: &Queuecost, repeat: u32) -> Result<Vec<Row>> {
    let secure_websocket = format!("{MQTT} consumers.transport=websocket broker.tls=true");
    let gateway = "queues.layout=sharded queues.count=8 gateway.offline=drop";
    let designs = ["", MQTT, "broker.tls=true", &secure_websocket, gateway].map(|it| format!("{PERSISTENT} {it}"));
    let [amqp, mqtt, tls, secure_websocket, gateway] =
        in_turn(queuecost, repeat, designs.each_ref().map(|changes| (changes.as_str(), None)))?;
    Ok(vec![
        row("mqtt", CPU, [&mqtt, &amqp], Some(Target::TimesLess(1.0))),
        row("amqp-tls", CPU, [&tls, &amqp], None),
        row("mqtt-websocket-tls", CPU, [&secure_websocket, &amqp], None),
        row("gateway", CPU, [&gateway, &amqp], None),
    ])
}
