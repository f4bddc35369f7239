//! The tables under the main one: checkpoints, a backlog's course, nodes and message accounts.

use itertools::{Itertools, chain};
use strum::IntoEnumIterator;

use super::format::{self, gauge_name};
use super::table::{Kind, Table, Tone};
use crate::analysis::answer::backlog_only;
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::results::{Accounts, Count, Gauge, Metric, Phase, Run, Scope, Unit, metric};

/// A table with a column for each of these scenarios.
fn by_scenario<'a>(title: impl Into<String>, scenarios: impl IntoIterator<Item = &'a ScenarioRuns<'a>>) -> Table {
    let heading = |scenario: &ScenarioRuns| {
        if scenario.any_complete() {
            scenario.label.clone()
        } else {
            format!("{}, {}", scenario.label, scenario.status())
        }
    };
    Table::labelled(title, [""]).with(Kind::Figure, scenarios.into_iter().map(heading))
}

/// One gauge at each checkpoint. A scenario with no complete run shows how far it got.
pub fn checkpoints(comparison: &Comparison, gauge: Gauge) -> Option<Table> {
    let mut table = by_scenario(format!("{} at each checkpoint", gauge_name(gauge)), &comparison.scenarios);
    let mut any_moving = false;
    for phase in Phase::CHECKPOINTS {
        let cells = comparison.scenarios.iter().map(|scenario| {
            let mean = scenario.shown_estimate(&Metric::Gauge(Scope::At(phase), gauge))?;
            let mut checkpoints = scenario.shown().filter_map(|run| run.checkpoint(phase));
            let moving = gauge == Gauge::MemoryRssBytes && checkpoints.any(|checkpoint| checkpoint.moving);
            any_moving |= moving;
            Some(format!("{}{}", if moving { "~" } else { "" }, format::estimate(mean, gauge.unit())))
        });
        table.push_measured(Tone::Plain, &phase.to_string(), cells);
    }
    if any_moving {
        table.note("~ Still moving when it was read.");
    }
    table.filled()
}

/// Before, filled and after deletion, for the scenarios that do nothing else.
pub fn backlog(comparison: &Comparison) -> Option<Table> {
    let scenarios = comparison.scenarios.iter().filter(|scenario| scenario.complete().any(backlog_only));
    let mut table = by_scenario("Filling and deleting", scenarios.clone());
    for gauge in [Gauge::MemoryRssBytes, Gauge::MemoryErlangBytes, Gauge::ErlangProcesses] {
        let mut push = |tone, label, write: fn(f64, Unit) -> String, read: &dyn Fn(&Run) -> Option<f64>| {
            let cells = scenarios.clone().map(|scenario| Some(write(scenario.mean_by(read)?, gauge.unit())));
            table.push_measured(tone, &format!("{}, {label}", gauge_name(gauge)), cells);
        };
        let (before, filled, deleted) = (Phase::Baseline, Phase::Backlog, Phase::Deleted);
        push(Tone::Plain, "before", format::value, &|run| run.gauge(before, gauge));
        push(Tone::Plain, "filled", format::value, &|run| run.gauge(filled, gauge));
        push(Tone::Plain, "deleted", format::value, &|run| run.gauge(deleted, gauge));
        push(Tone::Plain, "change on filling", format::signed, &|run| run.change(gauge, before, filled));
        push(Tone::Headline, "change on deleting", format::signed, &|run| run.change(gauge, filled, deleted));
    }
    table.filled()
}

/// Each node of a cluster at its largest checkpoint. Private nodes get new names in each run, so they go by place.
pub fn nodes(comparison: &Comparison) -> Option<Table> {
    let largest = |run: &Run, place: usize, gauge| {
        let name = &run.broker.nodes.get(place)?.name;
        let readings = run.checkpoints.iter().flat_map(|checkpoint| &checkpoint.nodes);
        readings.filter(|node| node.name == *name).filter_map(|node| node.gauges.get(&gauge).copied()).reduce(f64::max)
    };
    let mut gauges =
        vec![Gauge::MemoryRssBytes, Gauge::ErlangProcesses, Gauge::FileDescriptors, Gauge::Connections, Gauge::Queues];
    gauges.retain(|gauge| comparison.complete().any(|run| largest(run, 0, *gauge).is_some()));
    let mut table = Table::labelled("Each node at its largest checkpoint", ["Scenario", "Node"])
        .with(Kind::Figure, gauges.iter().copied().map(gauge_name));
    for scenario in &comparison.scenarios {
        let Some(run) = scenario.complete().find(|run| run.broker.nodes.len() > 1) else { continue };
        for (place, node) in run.broker.nodes.iter().enumerate() {
            let mean = |gauge| scenario.mean_by(|run| largest(run, place, gauge));
            let cells = gauges.iter().map(|&gauge| format::optional(mean(gauge), gauge.unit()));
            table.push(Tone::Plain, &scenario.label, chain([node.name.clone()], cells));
        }
    }
    table.filled()
}

/// Where messages ended up. Summed over every run, complete or not, so that nothing hides a loss.
pub fn accounts<'a>(comparison: &Comparison<'a>) -> Option<Table> {
    let title = if comparison.repeated() { "Messages, over all repeats" } else { "Messages" };
    let mut table = by_scenario(title, &comparison.scenarios);
    for group in chain([None], metric::groups(comparison.runs()).map(Some)) {
        let part = |run: &'a Run| group.map_or(Some(run), |name| run.group(name));
        let parts = || comparison.runs().filter_map(part);
        for count in Count::iter().filter(|count| parts().filter_map(|part| part.accounts).any(|it| tells(it, *count)))
        {
            let total = |scenario: &ScenarioRuns<'a>| {
                let counts = scenario.runs.iter().filter_map(|run| Metric::Messages(count).read(part(run)?));
                format::optional(counts.sum1(), Unit::Count)
            };
            let broken = count == Count::Lost && parts().any(|part| part.broken_promises() > 0);
            let label = group.map(|group| format!("{group}: ")).unwrap_or_default() + &format::count_name(count);
            table.push(if broken { Tone::Bad } else { Tone::Plain }, label, comparison.scenarios.iter().map(total));
        }
    }
    table.filled()
}

/// Whether a count is worth a row.
fn tells(accounts: Accounts, count: Count) -> bool {
    match count {
        Count::Published | Count::Acked | Count::Lost => accounts != Accounts::default(),
        Count::Confirmed | Count::Expected => accounts.count(count) != accounts.published,
        _ => accounts.count(count) > 0,
    }
}
