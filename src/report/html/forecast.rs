//! A plan's charts: each peak against the clients, from the sizes measured to the size asked for.

use itertools::Itertools;
use strum::IntoEnumIterator;

use super::axis::Axis;
use super::block::{Block, overlaid};
use super::chart::{Chart, Line, Mark, Rule, xs, ys};
use crate::analysis::capacity::{Limit, Plan, Resource, Sizing};
use crate::analysis::fit::Point;
use crate::report::{format, plan};
use crate::results::Unit;

/// The interval's edge is curved, and is drawn in this many steps.
const STEPS: u32 = 40;
/// A limit above this many times the highest line would flatten the chart, and is left to the table.
const NEAR: f64 = 3.0;

pub fn blocks(plan: &Plan) -> Vec<Block> {
    let note = "Solid marks are the sizes that were run, on the busiest node. The hollow mark is the prediction, and \
                the shading its interval. A limit is drawn where it is near.";
    let charts = |sizings: &[Sizing]| Resource::iter().filter_map(|it| chart(it, sizings, plan.clients)).collect();
    overlaid(note, &plan.scenarios, |sizing| &sizing.scenario, charts)
}

fn chart(resource: Resource, sizings: &[Sizing], clients: u64) -> Option<Chart> {
    let unit = resource.gauge().unit();
    let held = sizings.iter().enumerate().filter_map(|(index, sizing)| Some((index, sizing, sizing.limit(resource)?)));
    let lines: Vec<_> = held.clone().map(|(index, sizing, limit)| line(index, sizing, limit, clients)).collect();
    let highest = ys(&lines).reduce(f64::max)?;
    let near = held.filter_map(|(.., limit)| limit.limit).filter(|y| *y <= NEAR * highest);
    let limits = near.sorted_by(f64::total_cmp).dedup().collect_vec();
    let (x, y) = (Axis::linear(xs(&lines), Unit::Count), Axis::linear(limits.iter().copied().chain([highest]), unit));
    let rule = |y| Rule { label: format!("{resource} {}", format::value(y, unit)), y };
    let kind = if resource == Resource::MemoryWatermark { "Steady" } else { "Peak" };
    let chart = Chart::new(format!("{kind} {}", resource.usage()), "clients", x, y, lines)?;
    Some(Chart { rules: limits.into_iter().map(rule).collect(), ..chart })
}

fn line(index: usize, sizing: &Sizing, limit: &Limit, clients: u64) -> Line {
    let (fit, unit) = (&limit.peak.fit, limit.resource.gauge().unit());
    let mark = |&Point { clients, value }: &Point, how: &str| {
        let (size, figure) = (format::counted(clients as u64, "client"), format::value(value, unit));
        Mark::new((clients, value), format!("{}, {size}: {figure} {how}", sizing.scenario))
    };
    let prediction = limit.peak.prediction;
    let target = Point { clients: clients as f64, value: prediction.predicted };
    let target = mark(&target, &format!("predicted ({})", plan::interval(prediction, unit)));
    let target = Mark { hollow: true, interval: Some((prediction.low, prediction.high)), ..target };

    let (from, to) = (fit.points()[0].clients.min(target.at.0), clients.max(sizing.largest_measured()) as f64);
    let along = (0..=STEPS).map(|step| from + (to - from) * f64::from(step) / f64::from(STEPS)).map(|x| (x, fit.at(x)));
    Line {
        points: along.clone().map(|(x, at)| Some((x, at.predicted))).collect(),
        area: along.clone().map(|(x, at)| (x, at.high)).chain(along.rev().map(|(x, at)| (x, at.low))).collect(),
        marks: fit.points().iter().map(|point| mark(point, "from a run")).chain([target]).collect(),
        ..Line::named(&sizing.scenario, index)
    }
}
