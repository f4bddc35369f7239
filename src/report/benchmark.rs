//! The custom JSON of github-action-benchmark, which takes one direction of "better" for each file.

use itertools::Itertools;
use serde::Serialize;

use super::document::brokers;
use super::json;
use crate::analysis::comparison::Comparison;
use crate::analysis::gate;
use crate::results::{Better, Figure, Metric, Unit};

#[derive(Serialize)]
struct Entry {
    name: String,
    unit: Unit,
    value: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    range: Option<String>,
    extra: String,
}

/// The metrics that are gated by default, and CPU: a fixed set, so that a chart's history has no holes. Absent if none was
/// measured, since the action refuses an empty list.
pub fn render(comparison: &Comparison, better: Better) -> Option<String> {
    let gated = gate::defaults(&comparison.complete().collect_vec()).into_keys();
    let metrics = gated
        .chain([Metric::Figure(Figure::BrokerCpuPerMessage), Metric::MaxRate])
        .filter(|metric| metric.better() == better)
        .collect_vec();
    let mut entries = Vec::new();
    for scenario in &comparison.scenarios {
        let tally = format!("{} of {} runs complete", scenario.complete().count(), scenario.runs.len());
        let extra = format!("{}\n{tally}", brokers(scenario.complete()));
        for metric in &metrics {
            entries.extend(scenario.estimate(metric).map(|estimate| Entry {
                name: format!("{} {metric}", scenario.name),
                unit: metric.unit(),
                value: estimate.value,
                range: estimate.interval.map(|interval| format!("± {:.3}", interval.high - estimate.value)),
                extra: extra.clone(),
            }));
        }
    }
    (!entries.is_empty()).then(|| json::pretty(&entries))
}
