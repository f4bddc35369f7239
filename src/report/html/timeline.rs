//! Gauges and rates over time. Runs differ in how long each phase took, so they are overlaid phase by phase.

use std::collections::BTreeMap;

use super::axis::{Axis, Percent};
use super::block::{Block, by_scenario, overlaid};
use super::chart::{Band, Chart, Line, Xy, ys};
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::report::format;
use crate::results::{Gauge, NodeLimits, Phase, Row, Run, Series, Signal, Unit};

/// The least width of a phase, in percent: room for its name.
const NARROWEST: f64 = 8.0;
/// The room that a time needs above a band, in percent.
const TICK_ROOM: f64 = 17.0;
/// A step between samples this many times the usual one is a gap.
const GAP_STEPS: f64 = 4.0;

/// A chart's title, its unit, and its value in the rows of one sample.
type Reading = (&'static str, Unit, fn(&[Row]) -> Option<f64>);

const READINGS: [Reading; 8] = [
    ("Memory (RSS)", Unit::Bytes, |rows| Series::gauge(rows, Gauge::MemoryRssBytes)),
    ("Erlang processes", Unit::Count, |rows| Series::gauge(rows, Gauge::ErlangProcesses)),
    ("File descriptors", Unit::Count, |rows| Series::gauge(rows, Gauge::FileDescriptors)),
    ("Broker CPU, of one core", Unit::Percent, |rows| Series::signal(rows, Signal::BrokerCpuPercent)),
    ("Messages published a second", Unit::PerSecond, |rows| Series::signal(rows, Signal::PublishedPerS)),
    ("Messages acked a second", Unit::PerSecond, |rows| Series::signal(rows, Signal::AckedPerS)),
    ("Queue depth", Unit::Count, |rows| Series::gauge(rows, Gauge::QueueDepth)),
    ("Age of the oldest waiting message", Unit::Seconds, |rows| Series::signal(rows, Signal::OldestWaitingS)),
];
/// Those that belong to a node.
const NODE_READINGS: usize = 4;

/// When each phase of a run began and ended. A run that was cut short has samples in a phase that never ended.
fn spans(run: &Run) -> BTreeMap<Phase, (f64, f64)> {
    let ends = run.phases.iter().flat_map(|span| [(span.phase, span.start_s), (span.phase, span.end_s)]);
    let mut spans = BTreeMap::new();
    for (phase, at) in ends.chain(run.series.0.iter().map(|row| (row.phase, row.elapsed_s))) {
        let (start, end) = spans.entry(phase).or_insert((at, at));
        (*start, *end) = (at.min(*start), at.max(*end));
    }
    spans
}

/// The x axis that some runs share: a band for each phase, wider the longer the slowest run spent in it.
struct Bands(BTreeMap<Phase, Band>);

impl Bands {
    fn over<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Self {
        let mut lengths = BTreeMap::new();
        for (phase, (start, end)) in runs.into_iter().flat_map(spans) {
            let (shortest, longest) = lengths.entry(phase).or_insert((f64::INFINITY, f64::MIN_POSITIVE));
            (*shortest, *longest) = (shortest.min(end - start), longest.max(end - start));
        }
        let total: f64 = lengths.values().map(|(_, longest)| longest).sum();
        let spare = 100.0 - NARROWEST * lengths.len() as f64;
        let mut next = 0.0;
        let band = |(phase, (shortest, longest)): (Phase, (f64, f64))| {
            let (start, width) = (next, NARROWEST + spare * (longest / total));
            next += width;
            // Runs of different lengths share no clock.
            let ticks = if longest < 1.05 * shortest { ticks(start, width, longest) } else { Vec::new() };
            let [shortest, longest] = [shortest, longest].map(|length| format::duration(length.round()));
            let length = format::range(&shortest, &longest);
            (phase, Band { name: phase.to_string(), length, ticks, start: Percent(start), width: Percent(width) })
        };
        Self(lengths.into_iter().map(band).collect())
    }

    /// Each sample of a run with its place on the axis, and `None` wherever the line must break.
    fn place<'a>(&self, run: &'a Run) -> Vec<Option<(f64, &'a [Row])>> {
        let spans = spans(run);
        let samples: Vec<_> = run.series.samples().collect();
        let mut placed = Vec::new();
        let mut previous: Option<&Row> = None;
        for in_phase in samples.chunk_by(|a, b| a[0].phase == b[0].phase) {
            let phase = in_phase[0][0].phase;
            let ((start, end), band) = (spans[&phase], &self.0[&phase]);
            let longest_step = GAP_STEPS * usual_step(in_phase);
            for sample in in_phase {
                let at = sample[0].elapsed_s;
                let skipped = |from: Phase| self.0.keys().any(|between| from < *between && *between < phase);
                let late = |row: &Row| row.phase == phase && at - row.elapsed_s > longest_step;
                placed.extend(previous.is_some_and(|row| late(row) || skipped(row.phase)).then_some(None));
                let share = if end > start { (at - start) / (end - start) } else { 0.5 };
                placed.push(Some((band.start.0 + share * band.width.0, *sample)));
                previous = Some(&sample[0]);
            }
        }
        placed
    }

    fn chart(&self, title: &str, unit: Unit, mut lines: Vec<Line>) -> Option<Chart> {
        for line in &mut lines {
            let peak = line.extent().map(|(_, y)| y).reduce(f64::max);
            line.tooltip += &format!(": peak {}", format::optional(peak, unit));
        }
        let chart = Chart::new(title, "", Axis::unlabelled(), Axis::linear(ys(&lines), unit), lines)?;
        Some(Chart { bands: self.0.values().cloned().collect(), ..chart })
    }
}

/// Round times into a band, if two or more fit.
fn ticks(start: f64, width: f64, length_s: f64) -> Vec<(Percent, String)> {
    const STEPS_S: [u32; 14] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 7200, 21_600, 43_200];
    let offset = |seconds: f64| width * seconds / length_s;
    let Some(step) = STEPS_S.into_iter().map(f64::from).find(|step| offset(*step) >= TICK_ROOM) else {
        return Vec::new();
    };
    let times = (1..).map(|index| f64::from(index) * step).take_while(|at| offset(*at) < width - TICK_ROOM / 3.0);
    let ticks: Vec<_> = times.map(|at| (Percent(start + offset(at)), format!("+{}", format::duration(at)))).collect();
    if ticks.len() > 1 { ticks } else { Vec::new() }
}

/// The median time from one of these samples to the next.
fn usual_step(samples: &[&[Row]]) -> f64 {
    let mut steps: Vec<_> = samples.windows(2).map(|pair| pair[1][0].elapsed_s - pair[0][0].elapsed_s).collect();
    steps.sort_by(f64::total_cmp);
    steps.get(steps.len() / 2).copied().unwrap_or(f64::INFINITY)
}

/// A checkpoint adds a sample that has no rates, so a sample without the value is a gap only if one was due.
fn trace(placed: &[Option<(f64, &[Row])>], read: impl Fn(&[Row]) -> Option<f64>) -> Vec<Option<Xy>> {
    let samples: Vec<_> = placed.iter().flatten().map(|(_, rows)| *rows).collect();
    let with_value: Vec<_> = samples.iter().copied().filter(|rows| read(rows).is_some()).collect();
    let overdue_s = (1.5 * usual_step(&with_value)).min(GAP_STEPS * usual_step(&samples));
    let (mut points, mut last_s, mut missed) = (Vec::new(), 0.0, false);
    for sample in placed {
        match sample.map(|(x, rows)| (x, rows[0].elapsed_s, read(rows))) {
            None => points.push(None),
            Some((.., None)) => missed = true,
            Some((x, at_s, Some(value))) => {
                points.extend((missed && at_s - last_s > overdue_s).then_some(None));
                points.push(Some((x, value)));
                (last_s, missed) = (at_s, false);
            }
        }
    }
    points
}

pub fn blocks(comparison: &Comparison) -> Vec<Block> {
    let mut note =
        "Each band is one phase, on a scale of its own. Above it is its length, or the time into it.".to_owned();
    if comparison.runs().count() > 1 {
        note += " Every run is stretched to fill each band, so that like phases line up.";
    }
    if comparison.repeated() {
        note += " Faint lines are the other repeats.";
    }
    note += " A break in a line is a time with no reading, or a phase that the scenario does not have.";
    by_scenario(&note, comparison, charts)
}

fn charts(scenarios: &[ScenarioRuns]) -> Vec<Chart> {
    let bands = Bands::over(scenarios.iter().flat_map(|scenario| scenario.runs.iter().copied()));
    let mut lines = READINGS.map(|_| Vec::new());
    for (index, scenario) in scenarios.iter().enumerate() {
        for run in &scenario.runs {
            let status = if run.is_complete() { String::new() } else { format!(" ({})", run.status) };
            let name = format!("{}{status}", scenario.label);
            let placed = bands.place(run);
            for ((.., read), lines) in READINGS.iter().zip(&mut lines) {
                let mut line = Line { points: trace(&placed, read), ..Line::named(&name, index) };
                if !std::ptr::eq(*run, scenario.typical()) {
                    (line.name, line.tooltip) = (None, format!("{name}, repeat {}", run.repeat));
                }
                lines.push(line);
            }
        }
    }
    READINGS.into_iter().zip(lines).filter_map(|((title, unit, _), lines)| bands.chart(title, unit, lines)).collect()
}

/// For each scenario that ran on a cluster, its nodes apart.
pub fn nodes(comparison: &Comparison) -> Vec<Block> {
    let clusters = comparison.scenarios.iter().filter(|scenario| scenario.typical().broker.nodes.len() > 1);
    let blocks = clusters.flat_map(|scenario| {
        let run = scenario.typical();
        let note = format!("The nodes of {}, in repeat {}.", scenario.label, run.repeat);
        overlaid(&note, &run.broker.nodes, |node| &node.name, |nodes| node_charts(run, nodes))
    });
    blocks.collect()
}

fn node_charts(run: &Run, nodes: &[NodeLimits]) -> Vec<Chart> {
    let bands = Bands::over([run]);
    let placed = bands.place(run);
    let chart = |&(title, unit, read): &Reading| {
        let lines = nodes.iter().enumerate().map(|(index, node)| {
            let own = |rows: &[Row]| read(std::slice::from_ref(rows.iter().find(|row| row.node == node.name)?));
            Line { points: trace(&placed, own), ..Line::named(&node.name, index) }
        });
        bands.chart(&format!("{title} by node"), unit, lines.collect())
    };
    READINGS[..NODE_READINGS].iter().filter_map(chart).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::PhaseSpan;

    fn run(phases: &[(Phase, f64, f64)], samples: &[f64]) -> Run {
        let phases: Vec<_> =
            phases.iter().map(|&(phase, start_s, end_s)| PhaseSpan { phase, start_s, end_s }).collect();
        let row = |&elapsed_s: &f64| {
            let phase = phases.iter().rfind(|span| span.start_s <= elapsed_s).unwrap().phase;
            Row { elapsed_s, phase, node: String::new(), gauges: [].into(), signals: [].into() }
        };
        Run { series: Series(samples.iter().map(row).collect()), phases, ..Run::default() }
    }

    fn places(bands: &Bands, run: &Run) -> Vec<Option<f64>> {
        bands.place(run).into_iter().map(|sample| sample.map(|(x, _)| x)).collect()
    }

    #[test]
    fn the_middle_of_a_phase_is_the_middle_of_its_band_however_long_it_took() {
        let quick = run(&[(Phase::Declared, 0.0, 2.0), (Phase::Loaded, 2.0, 22.0)], &[1.0, 12.0]);
        let slow = run(&[(Phase::Declared, 0.0, 20.0), (Phase::Loaded, 20.0, 40.0)], &[10.0, 30.0]);
        let bands = Bands::over([&quick, &slow]);
        assert_eq!(places(&bands, &quick), [Some(25.0), Some(75.0)]);
        assert_eq!(places(&bands, &slow), [Some(25.0), Some(75.0)]);
        assert_eq!(bands.0[&Phase::Declared].length, "2–20 s");
    }

    #[test]
    fn a_missed_reading_is_a_gap_and_a_checkpoint_between_readings_is_not() {
        let run = run(&[(Phase::Loaded, 0.0, 6.0)], &[0.0, 1.0, 1.4, 2.0, 3.0, 4.0, 5.0]);
        let read = |rows: &[Row]| (![1.4, 4.0].contains(&rows[0].elapsed_s)).then_some(1.0);
        let drawn: Vec<_> = trace(&Bands::over([&run]).place(&run), read).iter().map(Option::is_some).collect();
        assert_eq!(drawn, [true, true, true, true, false, true]);
    }

    #[test]
    fn a_line_breaks_over_missing_samples_and_over_a_phase_that_its_run_did_not_have() {
        let other = run(&[(Phase::Backlog, 0.0, 5.0)], &[]);
        let gappy = run(&[(Phase::Declared, 0.0, 2.0), (Phase::Loaded, 2.0, 22.0)], &[1.0, 2.0, 3.0, 4.0, 20.0]);
        let drawn: Vec<_> = places(&Bands::over([&other, &gappy]), &gappy).iter().map(Option::is_some).collect();
        assert_eq!(drawn, [true, false, true, true, true, false, true]);
    }
}
