//! Latency on a log axis: by percentile, and against the rates that a search tried.

use super::axis::Axis;
use super::block::{Block, overlaid};
use super::chart::{Chart, Line, Mark, Rule, xs, ys};
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::report::{format, headline};
use crate::results::metric::Unit;
use crate::results::{Histogram, Search, Timing, Trial};

const MS: Unit = Unit::Milliseconds;
/// The axis has a step for each nine.
const PERCENTILES: [&str; 7] = ["p0", "p90", "p99", "p99.9", "p99.99", "p99.999", "p99.9999"];
const TIMINGS: [(Timing, &str); 6] = [
    (Timing::Latency, "Latency: planned send to start of work"),
    (Timing::SendLag, "Of that, before the send"),
    (Timing::BufferWait, "Of that, in a prefetch buffer"),
    (Timing::Completion, "Completion: planned send to end of work"),
    (Timing::OthersLatency, "Latency of all but the noisy client"),
    (Timing::Declare, "Time to declare a queue"),
];

pub fn by_percentile(comparison: &Comparison) -> Vec<Block> {
    let rows = headline::rows(comparison);
    let telling = |timing: Timing| {
        timing == Timing::SendLag || rows.iter().any(|(_, metric)| metric.name == format!("{timing}.p99_ms"))
    };
    let note = "Each line pools the complete runs of its scenario, and ends at its slowest message. Both axes are \
                logarithmic. The marks are p50, p99 and the end.";
    overlaid(
        note,
        &comparison.scenarios,
        |scenario| &scenario.label,
        |scenarios| {
            let timings = TIMINGS.into_iter().filter(|(timing, _)| telling(*timing));
            timings.filter_map(|(timing, title)| percentiles(title, scenarios, timing)).collect()
        },
    )
}

fn percentiles(title: &str, scenarios: &[ScenarioRuns], timing: Timing) -> Option<Chart> {
    let lines: Vec<_> =
        scenarios.iter().enumerate().filter_map(|(index, scenario)| curve(index, scenario, timing)).collect();
    let nines = xs(&lines).fold(1.0, f64::max).ceil() as usize;
    let x = Axis::places(PERCENTILES[..=nines].iter().map(|label| (*label).to_owned()).collect(), 0.0);
    Chart::new(title, "percentile", x, Axis::logarithmic(ys(&lines), MS), lines)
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
    let mark = |(name, quantile): (&str, f64)| {
        let ms = pooled.quantile_ms(quantile)?;
        Some(Mark::new((nines(quantile), ms), format!("{}: {name} {}", scenario.label, format::value(ms, MS))))
    };
    Some(Line {
        points: points.chain([Some((end, slowest))]).collect(),
        marks: [("p50", 0.5), ("p99", 0.99), ("max", 1.0)].into_iter().filter_map(mark).collect(),
        ..Line::named(&scenario.label, index)
    })
}

pub fn against_rate(comparison: &Comparison) -> Vec<Block> {
    let note = "Each mark is one trial. A hollow one did not hold.";
    overlaid(
        note,
        &comparison.scenarios,
        |scenario| &scenario.label,
        |scenarios| {
            let searches =
                scenarios.iter().enumerate().filter_map(|(index, it)| Some((index, it, it.typical().search.as_ref()?)));
            let lines = |read: fn(&Trial) -> Option<f64>, unit| -> Vec<_> {
                let line = |(index, scenario, search): (_, &ScenarioRuns, _)| {
                    Line::named(&scenario.label, index).through(trials(search, read, unit))
                };
                searches.clone().map(line).collect()
            };
            let (latency, acked) =
                (lines(|trial| trial.p99_ms, MS), lines(|trial| Some(trial.acked_per_s), Unit::PerSecond));
            let target = searches.clone().next().map(|(.., search)| search.target_p99_ms);
            let rule = target.map(|y| Rule { label: format!("target {}", format::value(y, MS)), y });
            let chart = |title, y, lines: Vec<Line>| {
                Chart::new(title, "messages offered a second", Axis::linear(xs(&lines), Unit::PerSecond), y, lines)
            };
            let latency = chart("Latency p99 against rate", Axis::logarithmic(ys(&latency).chain(target), MS), latency);
            let acked = chart("Messages acked a second against rate", Axis::linear(ys(&acked), Unit::PerSecond), acked);
            latency.map(|chart| Chart { rules: rule.into_iter().collect(), ..chart }).into_iter().chain(acked).collect()
        },
    )
}

fn trials(search: &Search, read: fn(&Trial) -> Option<f64>, unit: Unit) -> Vec<Mark> {
    let mark = |trial: &Trial| {
        let value = read(trial)?;
        let tooltip =
            format!("at {}: {}", format::value(trial.rate_per_s, Unit::PerSecond), format::value(value, unit));
        Some(Mark { hollow: trial.failed.is_some(), ..Mark::new((trial.rate_per_s, value), tooltip) })
    };
    let mut marks: Vec<_> = search.trials.iter().filter_map(mark).collect();
    marks.sort_by(|a, b| a.at.0.total_cmp(&b.at.0));
    marks
}
