//! A search in words, and its trials as a table.

use super::format;
use super::table::{Kind, Table, Tone};
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::results::{Bottleneck, Metric, RATE_KEY, Search, Trial, Unit};
use crate::scenario::Scale;

pub fn unit(search: &Search) -> Unit {
    Scale::of(&search.key).map_or(Unit::Count, |scale| scale.unit)
}

/// What follows a scenario's name. `found` is the answer, as it is shown.
pub fn outcome(search: &Search, found: Option<String>) -> String {
    let target = search.target_p99_ms.map(|p99_ms| format::value(p99_ms, Unit::Milliseconds));
    let held = target.map_or("passed".to_owned(), |target| format!("held a p99 latency of {target}"));
    let whose = search.group.as_ref().map(|group| format!(" in group {group}")).unwrap_or_default();
    match (found, search.key.as_str()) {
        (Some(found), RATE_KEY) => format!("{held} up to {found}{whose}"),
        (Some(found), key) => format!("{held} up to {key} = {found}{whose}"),
        (None, RATE_KEY) => format!("{held} at no rate{whose}"),
        (None, key) => format!("{held} at no value of {key}{whose}"),
    }
}

pub fn paragraph(scenario: &ScenarioRuns, search: &Search) -> String {
    let limit = match search.limit {
        Some(Bottleneck::Generator) => "The load generator gave way first, so the broker may manage more.".to_owned(),
        Some(Bottleneck::Machine) => "This machine gave way first, so a larger one may manage more.".to_owned(),
        Some(limit) => format!("The limit was {limit}."),
        None => "Nothing gave way, so the limit lies higher.".to_owned(),
    };
    let next = search.nearest_failure().and_then(|Trial { value, why, .. }| {
        Some(format!(" At {}: {}", format::value(*value, unit(search)), why.as_ref()?))
    });
    let found = scenario.estimate(&Metric::MaxValue).map(|found| format::estimate(found, unit(search)));
    format!("{} {}. {limit}{}", scenario.sentence_name(), outcome(search, found), next.unwrap_or_default())
}

/// The course of each search.
pub fn trials(comparison: &Comparison) -> Vec<Table> {
    let mut tables = Vec::new();
    for scenario in &comparison.scenarios {
        for (run, search) in scenario.runs.iter().filter_map(|run| Some((run, run.search.as_ref()?))) {
            let repeat = if scenario.runs.len() > 1 { format!(", repeat {}", run.repeat) } else { String::new() };
            tables.extend(table(format!("Trials of {}{repeat}", scenario.label), search).filled());
        }
    }
    tables
}

fn table(title: String, search: &Search) -> Table {
    let with_memory = search.trials.iter().any(|trial| trial.steady_memory_bytes.is_some());
    let varied = if search.key == RATE_KEY { "Rate" } else { &search.key };
    let mut table = Table::labelled(title, [])
        .with(
            Kind::Figure,
            [varied, "For", "Acked", "p50", "p99"].into_iter().chain(with_memory.then_some("Steady memory")),
        )
        .with(Kind::Text, ["Result"]);
    for trial in &search.trials {
        let loaded = |value: f64| (trial.duration_s > 0.0).then_some(value);
        let figures = [
            (loaded(trial.duration_s), Unit::Seconds),
            (loaded(trial.acked_per_s), Unit::PerSecond),
            (trial.p50_ms, Unit::Milliseconds),
            (trial.p99_ms, Unit::Milliseconds),
        ];
        let figures = figures.into_iter().chain(with_memory.then_some((trial.steady_memory_bytes, Unit::Bytes)));
        let (tone, result) = match trial.failed {
            None => (Tone::Good, "held".to_owned()),
            Some(Bottleneck::Threshold) => (Tone::Plain, "a threshold was missed".to_owned()),
            Some(Bottleneck::Range) => (Tone::Plain, "refused".to_owned()),
            Some(limit) => (Tone::Plain, format!("{limit} gave way")),
        };
        let cells = figures.map(|(value, unit)| format::optional(value, unit)).chain([result]);
        table.push(tone, format::value(trial.value, unit(search)), cells);
    }
    table
}
