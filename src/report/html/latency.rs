//! Latency on a log axis: by percentile, and against the values that a search tried.

use itertools::Itertools;

use super::axis::Axis;
use super::block::{Block, by_scenario};
use super::chart::{Chart, Line, Mark, Rule, xs, ys};
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::report::search;
use crate::report::{format, headline};
use crate::results::{Histogram, Metric, Percentile, Search, Timing, Trial, Unit};

const MS: Unit = Unit::Milliseconds;
/// The axis has a step for each nine.
const PERCENTILES: [&str; 7] = ["p0", "p90", "p99", "p99.9", "p99.99", "p99.999", "p99.9999"];
const TIMINGS: [(Timing, &str); 8] = [
    (Timing::Latency, "Latency: planned send to start of work"),
    (Timing::SendLag, "Of that, before the send"),
    (Timing::BufferWait, "Of that, in a prefetch buffer"),
    (Timing::Completion, "Completion: planned send to end of work"),
    (Timing::OthersLatency, "Latency of all but the noisy client"),
    (Timing::RoundTrip, "Round trip: planned request to answer"),
    (Timing::Connect, "Time to connect again after the storm"),
    (Timing::Declare, "Time to declare a queue"),
];

pub fn by_percentile(comparison: &Comparison) -> Vec<Block> {
    let rows = headline::rows(comparison);
    let has_row = |timing| rows.iter().any(|(_, metric)| *metric == Metric::Timing(timing, Percentile::P99));
    let note = "Each line pools the complete runs of its scenario, and ends at its slowest message. Both axes are \
                logarithmic. The marks are p50, p99 and the end.";
    by_scenario(note, comparison, |scenarios| {
        let timings = TIMINGS.into_iter().filter(|(timing, _)| *timing == Timing::SendLag || has_row(*timing));
        timings.filter_map(|(timing, title)| percentiles(title, scenarios, timing)).collect()
    })
}

fn percentiles(title: &str, scenarios: &[ScenarioRuns], timing: Timing) -> Option<Chart> {
    let lines: Vec<_> =
        scenarios.iter().enumerate().filter_map(|(index, scenario)| curve(index, scenario, timing)).collect();
    let nines = xs(&lines).fold(1.0, f64::max).ceil() as usize;
    Chart::new(title, "percentile", Axis::places(&PERCENTILES[..=nines], 0.0), Axis::logarithmic(ys(&lines), MS), lines)
}

fn curve(index: usize, scenario: &ScenarioRuns, timing: Timing) -> Option<Line> {
    let mut pooled = Histogram::default();
    scenario.complete().filter_map(|run| run.histograms.get(&timing)).for_each(|histogram| pooled.merge(histogram));
    let slowest = pooled.quantile_ms(1.0)?;
    // A thousand messages say nothing beyond p99.9.
    let end = (pooled.0.len() as f64).log10().min((PERCENTILES.len() - 1) as f64);
    let nines = |quantile: f64| (1.0 - quantile).recip().log10().min(end);
    let steps = pooled.0.iter_quantiles(4).map(|step| (nines(step.quantile_iterated_to()), step.value_iterated_to()));
    let points = steps.map(|(x, microseconds)| Some((x, microseconds as f64 / 1000.0)));
    let mark = |percentile: Percentile| {
        let ms = pooled.quantile_ms(percentile.quantile())?;
        let tooltip = format!("{}: {percentile} {}", scenario.label, format::value(ms, MS));
        Some(Mark::new((nines(percentile.quantile()), ms), tooltip))
    };
    Some(Line {
        points: points.chain([Some((end, slowest))]).collect(),
        marks: [Percentile::P50, Percentile::P99, Percentile::Max].into_iter().filter_map(mark).collect(),
        ..Line::named(&scenario.label, index)
    })
}

pub fn against_value(comparison: &Comparison) -> Vec<Block> {
    by_scenario("Each mark is one trial. A hollow one did not hold.", comparison, searches)
}

fn searches(scenarios: &[ScenarioRuns]) -> Vec<Chart> {
    let lines = |read: fn(&Trial) -> Option<f64>, unit| -> Vec<_> {
        let line = |(index, scenario): (usize, &ScenarioRuns)| {
            Some(Line::named(&scenario.label, index).through(trials(scenario.typical().search.as_ref()?, read, unit)))
        };
        scenarios.iter().enumerate().filter_map(line).collect()
    };
    let Some(first) = scenarios.iter().find_map(|scenario| scenario.typical().search.as_ref()) else {
        return Vec::new();
    };
    let chart = |what: &str, y, lines: Vec<Line>| {
        let x = Axis::linear(xs(&lines), search::unit(first));
        Chart::new(format!("{what} against {}", first.key), &first.key, x, y, lines)
    };
    let target = first.target_p99_ms;
    let rules = Vec::from_iter(target.map(|y| Rule { label: format!("target {}", format::value(y, MS)), y }));
    let latency = lines(|trial| trial.p99_ms, MS);
    let latency = chart("Latency p99", Axis::logarithmic(ys(&latency).chain(target), MS), latency);
    let acked = lines(|trial| Some(trial.acked_per_s), Unit::PerSecond);
    let acked = chart("Messages acked a second", Axis::linear(ys(&acked), Unit::PerSecond), acked);
    let memory = lines(|trial| trial.steady_memory_bytes, Unit::Bytes);
    let memory = chart("Steady memory", Axis::linear(ys(&memory), Unit::Bytes), memory);
    memory.into_iter().chain(latency.map(|chart| Chart { rules, ..chart })).chain(acked).collect()
}

fn trials(search: &Search, read: fn(&Trial) -> Option<f64>, unit: Unit) -> Vec<Mark> {
    let mark = |trial: &Trial| {
        let value = read(trial)?;
        let tooltip =
            format!("at {}: {}", format::value(trial.value, search::unit(search)), format::value(value, unit));
        Some(Mark { hollow: trial.failed.is_some(), ..Mark::new((trial.value, value), tooltip) })
    };
    search.trials.iter().filter_map(mark).sorted_by(|a, b| a.at.0.total_cmp(&b.at.0)).collect()
}
