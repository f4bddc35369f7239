//! Where the memory went: by what caused it, and by the broker's own categories.

use super::axis::Percent;
use super::block::{Bar, Bars, Block, Part};
use super::chart::LOOKS;
use crate::analysis::answer::{Cause, split};
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::report::{format, memory};
use crate::results::metric::Unit;
use crate::results::{Checkpoint, Gauge, Phase, Run};

const RSS: Gauge = Gauge::MemoryRssBytes;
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

/// A name, a look and bytes.
type Share = (String, usize, f64);
/// A bar's name and its shares.
type Split = (String, Vec<Share>);

pub fn blocks(comparison: &Comparison) -> Vec<Block> {
    let cause = "RSS at the start, what each phase added to it, and what is still to come if the load goes on. A \
                 phase that gave memory back shortens the bar.";
    let category = "The broker's own account, at the fullest checkpoint that has one. It need not add up to RSS, and \
                    on RabbitMQ 3.x can be far above it. Binaries are message bodies and socket buffers.";
    let both = [bars("By cause", cause, comparison, by_cause), bars("By category", category, comparison, by_category)];
    let both: Vec<_> = both.into_iter().filter(|each| !each.bars.is_empty()).collect();
    if both.is_empty() { Vec::new() } else { vec![Block::Bars(both)] }
}

fn by_cause(scenario: &ScenarioRuns) -> Option<Split> {
    let share = |(cause, bytes): (Cause, f64)| {
        let look = match cause {
            Cause::Baseline | Cause::PassingPeak => GREY,
            Cause::Queues => 0,
            Cause::Backlog | Cause::WriteAheadLog => 1,
            Cause::Connections => 2,
            Cause::Traffic | Cause::Settling => 3,
            Cause::History => 4,
        };
        let used = cause == Cause::Baseline && !scenario.typical().broker.private;
        (if used { "before the run" } else { memory::label(cause) }.to_owned(), look, bytes)
    };
    let shares: Vec<_> = split(scenario, RSS).into_iter().map(share).collect();
    (!shares.is_empty()).then(|| (scenario.label.clone(), shares))
}

fn by_category(scenario: &ScenarioRuns) -> Option<Split> {
    let total = |checkpoint: &Checkpoint| checkpoint.memory_by_category.values().sum::<f64>();
    let told = scenario
        .typical()
        .checkpoints
        .iter()
        .filter(|checkpoint| total(checkpoint) > 0.0 && checkpoint.phase != Phase::Baseline);
    let phase = told.max_by(|a, b| total(a).total_cmp(&total(b)))?.phase;
    let share = |(index, (name, look)): (usize, (&str, usize))| {
        let bytes = |run: &Run| {
            let categories = run.checkpoint(phase)?.memory_by_category.iter();
            categories.filter(|(category, _)| family(category) == index).map(|(_, bytes)| *bytes).reduce(|a, b| a + b)
        };
        Some((name.to_owned(), look, scenario.mean(bytes)?))
    };
    let shares: Vec<_> = FAMILIES.into_iter().enumerate().filter_map(share).collect();
    (!shares.is_empty()).then(|| (format!("{}, {phase}", scenario.label), shares))
}

fn bars(
    title: &'static str,
    note: &'static str,
    comparison: &Comparison,
    divide: fn(&ScenarioRuns) -> Option<Split>,
) -> Bars {
    let splits: Vec<_> = comparison.scenarios.iter().filter_map(divide).collect();
    let total = |shares: &[Share]| shares.iter().map(|(.., bytes)| bytes).sum::<f64>();
    let longest = splits.iter().map(|(_, shares)| total(shares)).fold(1.0, f64::max);
    let bar = |(name, shares): Split| {
        let mut reached = 0.0;
        let part = |(name, look, bytes): &Share| {
            let start = reached;
            reached = (reached + bytes.max(0.0)).min(total(&shares));
            Part {
                label: format!("{name} {}", format::value(*bytes, Unit::Bytes)),
                look: *look,
                start: Percent(start / longest * 100.0),
                width: Percent((reached - start) / longest * 100.0),
            }
        };
        Bar { name, total: format::value(total(&shares), Unit::Bytes), parts: shares.iter().map(part).collect() }
    };
    Bars { title: title.to_owned(), note: Some(note), bars: splits.into_iter().map(bar).collect() }
}
