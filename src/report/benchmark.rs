//! The custom JSON of github-action-benchmark, which takes one direction of "better" for each file.

use serde::Serialize;

use super::document::brokers;
use super::{headline, json};
use crate::analysis::comparison::Comparison;
use crate::analysis::gate;
use crate::results::metric::Better;

#[derive(Serialize)]
struct Entry {
    name: String,
    unit: String,
    value: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    range: Option<String>,
    extra: String,
}

/// The metrics that are gated by default: a fixed set, so that a chart's history has no holes. Absent if none was
/// measured, since the action refuses an empty list.
pub fn render(comparison: &Comparison, better: Better) -> Option<String> {
    let gated = gate::defaults(comparison.complete().collect::<Vec<_>>().into_iter());
    let metrics = gated.into_iter().map(|(metric, _)| metric).chain([headline::known("search.max_rate_per_s")]);
    let metrics: Vec<_> = metrics.collect();
    let mut entries = Vec::new();
    for scenario in &comparison.scenarios {
        let extra = format!(
            "{}\n{} of {} runs complete",
            brokers(scenario.complete()),
            scenario.complete().count(),
            scenario.runs.len()
        );
        for metric in metrics.iter().filter(|metric| metric.better == better) {
            entries.extend(scenario.estimate(|run| metric.read(run)).map(|estimate| Entry {
                name: format!("{} {}", scenario.name, metric.name),
                unit: metric.unit.to_string(),
                value: estimate.value,
                range: estimate.interval.map(|interval| format!("± {:.3}", interval.high - estimate.value)),
                extra: extra.clone(),
            }));
        }
    }
    (!entries.is_empty()).then(|| json::pretty(&entries))
}
