//! The three costs that decide a design, as a bar for each scenario.

use super::block::{Bars, Block};
use super::chart::LOOKS;
use crate::analysis::comparison::Comparison;
use crate::report::format::{self, gauge_name};
use crate::results::{Metric, Scope};

/// One scenario has nothing to stand next to, and many are better read as a sweep's curves.
pub fn block(comparison: &Comparison) -> Option<Block> {
    let sets = comparison.costs().into_iter().filter_map(|metric| bars(comparison, &metric));
    let sets: Vec<_> = sets.filter(|set| set.bars.len() > 1).collect();
    (!sets.is_empty() && comparison.scenarios.len() <= LOOKS).then_some(Block::Bars(sets))
}

fn bars(comparison: &Comparison, metric: &Metric) -> Option<Bars> {
    let (scope, gauge) = metric.gauge()?;
    let splits = comparison.scenarios.iter().enumerate().filter_map(|(look, scenario)| {
        let cost = scenario.mean(metric)?;
        Some((scenario.label.clone(), vec![(format::value(cost, gauge.unit()), look, cost)]))
    });
    let title = if scope == Scope::Largest { gauge_name(gauge) } else { format!("{}, {scope}", gauge_name(gauge)) };
    let title = if matches!(metric, Metric::WithGateways(_)) { format!("{title}, with gateways") } else { title };
    Some(Bars::new(title, None, gauge.unit(), splits.collect()))
}
