//! A curve for each swept key and each figure that it moves.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::axis::Axis;
use super::block::{Block, overlaid};
use super::chart::{Chart, Line, Mark, ys};
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::report::{format, headline};
use crate::results::{Metric, Unit};
use crate::scenario::SIZE_KEY;

/// A figure whose greatest value is less than this many times its least gets no chart, unless it is the headline.
const MOVED: f64 = 1.05;
/// Values that span this factor go on a log axis.
const WIDE: f64 = 30.0;

/// The scenarios that differ in the swept key alone, by their value of it.
type Curve<'a> = (String, IndexMap<&'a str, &'a ScenarioRuns<'a>>);

/// A plan draws its own sizes.
pub fn blocks(comparison: &Comparison, planned: bool) -> Vec<Block> {
    let note = "A figure that hardly moves has no chart. With 3 repeats or more, whiskers are confidence intervals.";
    let keys = comparison.scenarios.iter().flat_map(|scenario| scenario.typical().origin.sweep.keys()).unique();
    let mut blocks = Vec::new();
    for key in keys.filter(|key| !planned || *key != SIZE_KEY) {
        let mut curves = IndexMap::<String, IndexMap<_, _>>::new();
        for scenario in &comparison.scenarios {
            let origin = &scenario.typical().origin;
            if let Some(value) = origin.sweep.get(key) {
                curves.entry(origin.without(key).to_string()).or_default().insert(value.as_str(), scenario);
            }
        }
        let curves: Vec<Curve> = curves.into_iter().filter(|(_, points)| points.len() > 1).collect();
        let charts = |curves: &[Curve]| {
            let rows = headline::rows(comparison).into_iter().enumerate();
            rows.filter_map(|(index, (title, metric))| chart(key, &title, &metric, curves, index == 0)).collect()
        };
        let drawn = overlaid(note, &curves, |(name, _)| name, charts);
        blocks.extend((!drawn.is_empty()).then(|| Block::Heading(format!("Against {key}"))));
        blocks.extend(drawn);
    }
    blocks
}

fn chart(key: &str, title: &str, metric: &Metric, curves: &[Curve], always: bool) -> Option<Chart> {
    let values: IndexSet<&str> = curves.iter().flat_map(|(_, points)| points.keys().copied()).collect();
    let (x, places) = x_axis(&values);
    let line = |(index, (name, points)): (usize, &Curve)| {
        let mark = |(value, place): (&&str, &f64)| {
            let scenario = points.get(value)?;
            let figure = scenario.estimate(metric)?;
            let tooltip = format!("{}: {}", scenario.label, format::estimate(figure, metric.unit()));
            let interval = figure.interval.map(|interval| (interval.low, interval.high));
            Some(Mark { interval, ..Mark::new((*place, figure.value), tooltip) })
        };
        let marks: Vec<_> = values.iter().zip(&places).map(mark).collect();
        let points = marks.iter().map(|mark| mark.as_ref().map(|mark| mark.at)).collect();
        Line { points, marks: marks.into_iter().flatten().collect(), ..Line::named(name, index) }
    };
    let lines: Vec<_> = curves.iter().enumerate().map(line).collect();
    let (least, greatest) = (ys(&lines).reduce(f64::min)?, ys(&lines).reduce(f64::max)?);
    let y = if metric.unit() == Unit::Milliseconds && least > 0.0 && greatest > WIDE * least {
        Axis::logarithmic(ys(&lines), metric.unit())
    } else {
        let tops = lines.iter().flat_map(|line| &line.marks).filter_map(|mark| Some(mark.interval?.1));
        Axis::linear(ys(&lines).chain(tops), metric.unit())
    };
    Chart::new(title, key, x, y, lines).filter(|_| always || greatest > MOVED * least)
}

/// Rising numbers stand to scale. Anything else is evenly spaced as it was given: `1, 10, 0` may end in "no limit".
fn x_axis(values: &IndexSet<&str>) -> (Axis, Vec<f64>) {
    let number = |value: &&str| value.parse::<f64>().ok().filter(|number| number.is_finite() && *number >= 0.0);
    let numbers: Option<Vec<f64>> = values.iter().map(number).collect();
    // A version reads like a decimal, but 3.13 is no quantity.
    let whole = |numbers: &Vec<f64>| numbers.is_sorted() && numbers.iter().all(|number| number.fract() == 0.0);
    match numbers.filter(whole) {
        Some(numbers) if numbers[0] > 0.0 && numbers[numbers.len() - 1] > WIDE * numbers[0] => {
            (Axis::logarithmic(numbers.iter().copied(), Unit::Count), numbers)
        }
        Some(numbers) => (Axis::linear(numbers.iter().copied(), Unit::Count), numbers),
        None => (Axis::places(values, 0.3), (0..values.len()).map(|place| place as f64).collect()),
    }
}
