//! Memory in words: what each cause added, what is still to come, and why there may be no steady figure.

use itertools::{Itertools, chain};

use super::format::{self, amount, bytes, list};
use crate::analysis::answer::{Cause, split};
use crate::analysis::comparison::ScenarioRuns;
use crate::results::steady::Unsteady;
use crate::results::{Gauge, MEMORY_NOISE_BYTES, Run, Unit};

/// The three costs that decide a design, as a sentence names them.
pub const COSTS: [(Gauge, &str); 3] = [
    (Gauge::MemoryRssBytes, "memory"),
    (Gauge::ErlangProcesses, "Erlang processes"),
    (Gauge::FileDescriptors, "file descriptors"),
];

/// A cause as a table or a chart names it.
pub fn label(cause: Cause) -> &'static str {
    match cause {
        Cause::Baseline => "empty broker",
        Cause::Queues => "queues",
        Cause::Backlog => "backlog",
        Cause::Connections => "connections",
        Cause::Traffic => "traffic",
        Cause::Settling => "heaps settling",
        Cause::History => "statistics history",
        Cause::WriteAheadLog => "write-ahead log",
        Cause::PassingPeak => "a passing peak",
    }
}

/// The settings that remove or shrink what is still to come.
pub fn remedies(parts: impl IntoIterator<Item = (Cause, f64)>) -> impl Iterator<Item = &'static str> {
    parts.into_iter().filter_map(|(cause, added)| match cause {
        _ if added < MEMORY_NOISE_BYTES => None,
        Cause::History => Some(
            "Setting management_agent.disable_metrics_collector = true removes the statistics history; the \
             management UI then shows no rates or charts, and Prometheus still does.",
        ),
        Cause::WriteAheadLog => Some("A lower raft.wal_max_size_bytes shrinks the write-ahead log."),
        _ => None,
    })
}

pub fn unsteady(reason: Unsteady) -> String {
    match reason {
        Unsteady::NotMeasured => "its memory was not read under load".to_owned(),
        Unsteady::BacklogGrows { per_s } => {
            format!("its backlog was still growing by about {} messages a second", format::count(per_s.ceil() as u64))
        }
        Unsteady::QueuesPileUp => "abandoned queues pile up, and none expired during the run".to_owned(),
        Unsteady::HeldBack => "an alarm held its publishers back".to_owned(),
    }
}

pub fn no_steady_figure(scenario: &ScenarioRuns) -> Option<String> {
    let reason = scenario.complete().find_map(|run| run.steady().err())?;
    Some(format!("{} has no steady memory figure: {}.", scenario.sentence_name(), unsteady(reason)))
}

fn subject(cause: Cause, run: &Run) -> String {
    let shape = run.shape;
    let connections = format::counted(shape.connections, "connection");
    match cause {
        Cause::Queues => format::counted(shape.queues - shape.exclusive_queues, "queue"),
        Cause::Connections if shape.exclusive_queues > 0 => {
            format!("{connections} with their {}", format::counted(shape.exclusive_queues, "queue"))
        }
        Cause::Connections if shape.channels > shape.connections => {
            format!("{connections} with {}", format::counted(shape.channels, "channel"))
        }
        Cause::Connections => connections,
        Cause::Backlog | Cause::WriteAheadLog => format!("the {}", label(cause)),
        Cause::History => "statistics".to_owned(),
        _ => label(cause).to_owned(),
    }
}

/// Where the memory went and will go, and what one queue and one connection cost.
pub fn causes(scenario: &ScenarioRuns, gauge: Gauge) -> Option<String> {
    let (run, parts) = (scenario.typical(), split(scenario, gauge));
    let [(Cause::Baseline, baseline), parts @ ..] = &parts[..] else { return None };
    let has_queues = run.shape.queues > run.shape.exclusive_queues;
    let measured =
        || parts.iter().filter(|(cause, _)| cause.phase().is_some() && (has_queues || *cause != Cause::Queues));
    let is_clear = |(_, added): &&(Cause, f64)| added.abs() >= MEMORY_NOISE_BYTES;
    let clause = |&(cause, added): &(Cause, f64)| match cause.phase() {
        // A node gives back what its boot or an earlier phase left behind, whatever this phase does.
        Some(phase) if added < 0.0 => format!("it fell by {} before the {phase} checkpoint", bytes(-added)),
        Some(_) => format!("{} added {}", subject(cause, run), bytes(added)),
        None => format!("{} will add {}", subject(cause, run), bytes(added)),
    };
    let clear = list(measured().filter(is_clear).map(clause));
    let faint = list(measured().filter(|part| !is_clear(part)).map(|(cause, _)| subject(*cause, run)));
    let noise = bytes(MEMORY_NOISE_BYTES);
    let faint =
        (!faint.is_empty()).then(|| format!("{faint} moved it by less than the {noise} that an idle node does"));
    let so_far = chain((!clear.is_empty()).then_some(clear), faint).join("; ");
    if so_far.is_empty() {
        return None;
    }
    let memory = if gauge == Gauge::MemoryRssBytes { "memory" } else { "object memory" };
    let mut text = format!("In {}, {memory} started at {}; {so_far}.", scenario.sentence_name(), bytes(*baseline));

    let to_come = parts.iter().filter(|(cause, _)| cause.phase().is_none() && *cause != Cause::PassingPeak);
    let to_come = list(to_come.filter(|(_, added)| *added >= MEMORY_NOISE_BYTES).map(clause));
    text.extend((!to_come.is_empty()).then(|| format!(" If the load goes on, {to_come}.")));

    let channels = (run.shape.channels as f64 / run.shape.connections.max(1) as f64).max(1.0);
    let connection = match format::value(channels, Unit::Count).as_str() {
        _ if run.shape.exclusive_queues > 0 => "connection with its queue".to_owned(),
        "1" => "connection".to_owned(),
        channels => format!("connection of {channels} channels"),
    };
    for (cause, one) in [(Cause::Queues, "queue"), (Cause::Connections, &connection)] {
        let each = |(cost, noun): (Gauge, &str)| {
            let cost = if cost.is_memory() { gauge } else { cost };
            Some(amount(cause.each(scenario, cost)?, cost.unit(), noun))
        };
        let costs = list(COSTS.into_iter().filter_map(each));
        text.extend((!costs.is_empty()).then(|| format!(" Each {one} cost {costs}.")));
    }
    Some(text)
}
