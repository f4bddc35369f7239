//! The tables under the main one: checkpoints, a backlog's course, nodes, message accounts and search trials.

use indexmap::IndexSet;

use super::format;
use super::table::{Kind, Table, Tone};
use crate::analysis::answer::{backlog_only, change};
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::analysis::stats;
use crate::results::metric::{self, Unit};
use crate::results::{Accounts, Gauge, Phase, Run};

/// A gauge as a table names it.
pub fn gauge_name(gauge: Gauge) -> String {
    match gauge {
        Gauge::MemoryRssBytes => "Memory (RSS)".to_owned(),
        Gauge::MemoryErlangBytes => "Memory (Erlang)".to_owned(),
        Gauge::ErlangProcesses => "Erlang processes".to_owned(),
        _ => capitalised(&gauge.to_string().trim_end_matches("_bytes").replace('_', " ")),
    }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// A table with a column for each of these scenarios.
fn by_scenario<'a>(title: impl Into<String>, scenarios: impl IntoIterator<Item = &'a ScenarioRuns<'a>>) -> Table {
    let heading = |scenario: &ScenarioRuns| match scenario.complete().next() {
        Some(_) => (scenario.label.clone(), Kind::Figure),
        None => (format!("{}, {}", scenario.label, scenario.status()), Kind::Figure),
    };
    Table::new(title, [(String::new(), Kind::Label)].into_iter().chain(scenarios.into_iter().map(heading)))
}

/// One gauge at each checkpoint. A scenario with no complete run shows how far it got.
pub fn checkpoints(comparison: &Comparison, gauge: Gauge) -> Option<Table> {
    let mut table = by_scenario(format!("{} at each checkpoint", gauge_name(gauge)), &comparison.scenarios);
    let mut any_moving = false;
    for phase in Phase::CHECKPOINTS {
        let reading = |scenario: &ScenarioRuns| {
            let runs = || scenario.shown();
            let mean = stats::mean(&runs().filter_map(|run| run.gauge(phase, gauge)).collect::<Vec<_>>())?;
            let moving = runs().filter_map(|run| run.checkpoint(phase)).any(|checkpoint| checkpoint.moving);
            Some((mean, moving && gauge == Gauge::MemoryRssBytes))
        };
        let readings: Vec<_> = comparison.scenarios.iter().map(reading).collect();
        if readings.iter().any(Option::is_some) {
            any_moving |= readings.iter().flatten().any(|(_, moving)| *moving);
            let cell = |reading: Option<(_, bool)>| match reading {
                Some((mean, moving)) => {
                    (if moving { "~" } else { "" }).to_owned() + &format::estimate(mean, gauge.unit())
                }
                None => format::ABSENT.to_owned(),
            };
            table.push(Tone::Plain, phase.to_string(), readings.into_iter().map(cell));
        }
    }
    if any_moving {
        table.notes.push("~ Still moving when it was read.".to_owned());
    }
    table.filled()
}

/// Before, filled and after deletion, for the scenarios that do nothing else.
pub fn backlog(comparison: &Comparison) -> Option<Table> {
    let scenarios: Vec<_> =
        comparison.scenarios.iter().filter(|scenario| scenario.complete().any(backlog_only)).collect();
    let mut table = by_scenario("Filling and deleting", scenarios.iter().copied());
    for gauge in [Gauge::MemoryRssBytes, Gauge::MemoryErlangBytes, Gauge::ErlangProcesses] {
        let mut push = |tone, label, write: fn(f64, Unit) -> String, read: &dyn Fn(&Run) -> Option<f64>| {
            let means: Vec<_> = scenarios.iter().map(|scenario| scenario.mean(read)).collect();
            if means.iter().any(Option::is_some) {
                let cell = |mean: Option<f64>| mean.map_or(format::ABSENT.to_owned(), |mean| write(mean, gauge.unit()));
                table.push(tone, format!("{}, {label}", gauge_name(gauge)), means.into_iter().map(cell));
            }
        };
        for (label, phase) in [("before", Phase::Baseline), ("filled", Phase::Backlog), ("deleted", Phase::Deleted)] {
            push(Tone::Plain, label, format::value, &|run| run.gauge(phase, gauge));
        }
        push(Tone::Plain, "change on filling", format::signed, &|run| {
            change(run, gauge, Phase::Baseline, Phase::Backlog)
        });
        push(Tone::Headline, "change on deleting", format::signed, &|run| {
            change(run, gauge, Phase::Backlog, Phase::Deleted)
        });
    }
    table.filled()
}

/// Each node of a cluster at its largest checkpoint. Private nodes get new names in each run, so they go by place.
pub fn nodes(comparison: &Comparison) -> Option<Table> {
    let gauges =
        [Gauge::MemoryRssBytes, Gauge::ErlangProcesses, Gauge::FileDescriptors, Gauge::Connections, Gauge::Queues];
    let largest = |run: &Run, place: usize, gauge| {
        let name = &run.broker.nodes.get(place)?.name;
        let readings = run.checkpoints.iter().flat_map(|checkpoint| &checkpoint.nodes);
        readings.filter(|node| node.name == *name).filter_map(|node| node.gauges.get(&gauge).copied()).reduce(f64::max)
    };
    let read = |gauge: &Gauge| comparison.complete().any(|run| largest(run, 0, *gauge).is_some());
    let gauges: Vec<Gauge> = gauges.into_iter().filter(read).collect();
    let labels = ["Scenario", "Node"].map(|heading| (heading.to_owned(), Kind::Label));
    let figures = gauges.iter().map(|gauge| (gauge_name(*gauge), Kind::Figure));
    let mut table = Table::new("Each node at its largest checkpoint", labels.into_iter().chain(figures));
    for scenario in &comparison.scenarios {
        let Some(run) = scenario.complete().find(|run| run.broker.nodes.len() > 1) else { continue };
        for (place, node) in run.broker.nodes.iter().enumerate() {
            let cell = |gauge: &Gauge| format::optional(scenario.mean(|run| largest(run, place, *gauge)), gauge.unit());
            table.push(Tone::Plain, &scenario.label, [node.name.clone()].into_iter().chain(gauges.iter().map(cell)));
        }
    }
    table.filled()
}

/// Where messages ended up. Summed over every run, complete or not, so that nothing hides a loss.
pub fn accounts<'a>(comparison: &Comparison<'a>) -> Option<Table> {
    let runs = || comparison.scenarios.iter().flat_map(|scenario| &scenario.runs);
    let repeated = comparison.scenarios.iter().any(|scenario| scenario.runs.len() > 1);
    let mut table =
        by_scenario(if repeated { "Messages, over all repeats" } else { "Messages" }, &comparison.scenarios);
    for group in [None].into_iter().chain(metric::groups(runs().copied()).into_iter().map(Some)) {
        let part = |run: &&'a Run| group.map_or(Some(*run), |name| run.group(name));
        let mut names = IndexSet::new();
        for accounts in runs().filter_map(|run| part(run)?.accounts).filter(|accounts| *accounts != Accounts::default())
        {
            let telling = |&(name, count): &(&str, u64)| match name {
                "published" | "acked" | "lost" => true,
                "confirmed" | "expected" => count != accounts.published,
                _ => count > 0,
            };
            names.extend(accounts.counts().into_iter().filter(telling).map(|(name, _)| name));
        }
        for (index, (name, _)) in Accounts::default().counts().into_iter().enumerate() {
            let total = |scenario: &ScenarioRuns<'a>| {
                let counts = scenario.runs.iter().filter_map(|run| Some(part(run)?.accounts?.counts()[index].1 as f64));
                format::optional(counts.reduce(|a, b| a + b), Unit::Count)
            };
            if names.contains(name) {
                let broken = name == "lost" && runs().filter_map(part).any(|run| run.broken_promises() > 0);
                let label = if name == "expected" { "copies expected".to_owned() } else { name.replace('_', "-") };
                let label = group.map(|group| format!("{group}: ")).unwrap_or_default() + &label;
                table.push(if broken { Tone::Bad } else { Tone::Plain }, label, comparison.scenarios.iter().map(total));
            }
        }
    }
    table.filled()
}

/// The course of each search.
pub fn trials(comparison: &Comparison) -> Vec<Table> {
    let mut tables = Vec::new();
    for scenario in &comparison.scenarios {
        for (run, search) in scenario.runs.iter().filter_map(|run| Some((run, run.search.as_ref()?))) {
            let figures = ["Rate", "For", "Acked", "p50", "p99"].map(|heading| (heading, Kind::Figure));
            let repeat = if scenario.runs.len() > 1 { format!(", repeat {}", run.repeat) } else { String::new() };
            let title = format!("Trials of {}{repeat}", scenario.label);
            let mut table = Table::new(title, figures.into_iter().chain([("Result", Kind::Text)]));
            for trial in &search.trials {
                let cells = [
                    format::value(trial.duration_s, Unit::Seconds),
                    format::value(trial.acked_per_s, Unit::PerSecond),
                    format::optional(trial.p50_ms, Unit::Milliseconds),
                    format::optional(trial.p99_ms, Unit::Milliseconds),
                    trial.failed.map_or("held".to_owned(), |limit| format!("the {limit} gave way")),
                ];
                let tone = if trial.failed.is_some() { Tone::Plain } else { Tone::Good };
                table.push(tone, format::value(trial.rate_per_s, Unit::PerSecond), cells);
            }
            tables.extend(table.filled());
        }
    }
    tables
}
