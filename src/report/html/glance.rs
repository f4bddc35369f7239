//! The three costs that decide a design, as a bar for each scenario.

use super::axis::Percent;
use super::block::{Bar, Bars, Block, Part};
use super::chart::LOOKS;
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::report::details::gauge_name;
use crate::report::format;
use crate::results::metric::{Metric, Scope};

/// One scenario has nothing to stand next to, and many are better read as a sweep's curves.
pub fn block(comparison: &Comparison) -> Option<Block> {
    let sets = comparison.costs().into_iter().filter_map(|(_, metric)| bars(comparison, metric));
    let sets: Vec<_> = sets.filter(|set| set.bars.len() > 1).collect();
    (!sets.is_empty() && comparison.scenarios.len() <= LOOKS).then_some(Block::Bars(sets))
}

fn bars(comparison: &Comparison, metric: &Metric) -> Option<Bars> {
    let (scope, gauge) = metric.gauge?;
    let cost = |scenario: &ScenarioRuns| scenario.mean(|run| metric.read(run));
    let longest = comparison.scenarios.iter().filter_map(cost).fold(1.0, f64::max);
    let bar = |(look, scenario): (usize, &ScenarioRuns)| {
        let cost = cost(scenario)?;
        let total = format::value(cost, gauge.unit());
        let part = Part { label: total.clone(), look, start: Percent(0.0), width: Percent(cost / longest * 100.0) };
        Some(Bar { name: scenario.label.clone(), total, parts: vec![part] })
    };
    let title = if scope == Scope::Largest { gauge_name(gauge) } else { format!("{}, {scope}", gauge_name(gauge)) };
    Some(Bars { title, note: None, bars: comparison.scenarios.iter().enumerate().filter_map(bar).collect() })
}
