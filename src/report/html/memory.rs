//! Where the memory went: by what caused it, and by the broker's own categories.

use super::block::{Bars, Block, Share, Split};
use super::chart::LOOKS;
use crate::analysis::answer::{Cause, split};
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::report::{format, memory};
use crate::results::{Checkpoint, Gauge, Phase, Run, Unit};

/// The grey look, for what no design can change.
const GREY: usize = LOOKS - 1;

/// Each family's name and look. Queues, messages and connections look the same as they do by cause.
const FAMILIES: [(&str, usize); 6] = [
    ("runtime and other", GREY),
    ("queues", 0),
    ("binaries", 1),
    ("connections", 2),
    ("statistics and metadata", 4),
    ("allocated but unused", 3),
];

/// Categories differ between versions, so one that is not known counts as other.
fn family(category: &str) -> usize {
    match category {
        _ if category.contains("queue") || matches!(category, "quorum_ets" | "msg_index") => 1,
        "binary" => 2,
        _ if category.starts_with("connection_") => 3,
        "metrics" | "mgmt_db" | "mnesia" | "metadata_store" | "metadata_store_ets" => 4,
        "allocated_unused" | "reserved_unallocated" => 5,
        _ => 0,
    }
}

fn share(name: &str, look: usize, bytes: f64) -> Share {
    (format!("{name} {}", format::bytes(bytes)), look, bytes)
}

pub fn blocks(comparison: &Comparison) -> Vec<Block> {
    let cause = "RSS at the start, what each phase added to it, and what is still to come if the load goes on. A \
                 phase that gave memory back shortens the bar.";
    let category = "The broker's own account, at the fullest checkpoint that has one. It need not add up to RSS, and \
                    on RabbitMQ 3.x can be far above it. Binaries are message bodies and socket buffers.";
    let scenarios = || comparison.scenarios.iter();
    let mut both = vec![
        Bars::new("By cause", Some(cause), Unit::Bytes, scenarios().filter_map(by_cause).collect()),
        Bars::new("By category", Some(category), Unit::Bytes, scenarios().filter_map(by_category).collect()),
    ];
    both.retain(|each| !each.bars.is_empty());
    if both.is_empty() { Vec::new() } else { vec![Block::Bars(both)] }
}

fn by_cause(scenario: &ScenarioRuns) -> Option<Split> {
    let part = |(cause, bytes): (Cause, f64)| {
        let look = match cause {
            Cause::Baseline | Cause::PassingPeak => GREY,
            Cause::Queues => 0,
            Cause::Backlog | Cause::WriteAheadLog => 1,
            Cause::Connections => 2,
            Cause::Traffic | Cause::Settling => 3,
            Cause::History => 4,
        };
        let used = cause == Cause::Baseline && !scenario.typical().broker.private;
        share(if used { "before the run" } else { memory::label(cause) }, look, bytes)
    };
    let shares: Vec<_> = split(scenario, Gauge::MemoryRssBytes).into_iter().map(part).collect();
    (!shares.is_empty()).then(|| (scenario.label.clone(), shares))
}

fn by_category(scenario: &ScenarioRuns) -> Option<Split> {
    let total = |checkpoint: &Checkpoint| checkpoint.memory_by_category.values().sum::<f64>();
    let checkpoints = scenario.typical().checkpoints.iter();
    let told = checkpoints.filter(|checkpoint| total(checkpoint) > 0.0 && checkpoint.phase != Phase::Baseline);
    let phase = told.max_by(|a, b| total(a).total_cmp(&total(b)))?.phase;
    let part = |(index, (name, look)): (usize, (&str, usize))| {
        let bytes = |run: &Run| {
            let categories = run.checkpoint(phase)?.memory_by_category.iter();
            categories.filter(|(category, _)| family(category) == index).map(|(_, bytes)| *bytes).reduce(|a, b| a + b)
        };
        Some(share(name, look, scenario.mean_by(bytes)?))
    };
    let shares: Vec<_> = FAMILIES.into_iter().enumerate().filter_map(part).collect();
    (!shares.is_empty()).then(|| (format!("{}, {phase}", scenario.label), shares))
}
