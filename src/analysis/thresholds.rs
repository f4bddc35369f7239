//! Absolute limits on metrics, held against every complete repeat.

use schemars::JsonSchema;
use serde::Serialize;

use super::comparison::{Comparison, ScenarioRuns};
use crate::results::{Metric, Run, Threshold, Unit, metric};

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Check {
    pub scenario: String,
    pub metric: String,
    /// Absent if the metric is unknown.
    #[serde(skip)]
    pub unit: Option<Unit>,
    pub limit: Threshold,
    /// The worst repeat's value. Absent if the metric is unknown or a repeat did not measure it, which never passes.
    pub observed: Option<f64>,
    pub passed: bool,
}

pub fn check(comparison: &Comparison) -> Vec<Check> {
    comparison.scenarios.iter().flat_map(of_scenario).collect()
}

pub(super) fn of_scenario(scenario: &ScenarioRuns) -> Vec<Check> {
    held_against(scenario.typical(), |metric, limit| worst(scenario, metric, limit))
}

/// A run's thresholds, against whatever `observe` gives for each metric.
pub(super) fn held_against(run: &Run, observe: impl Fn(&Metric, Threshold) -> Option<f64>) -> Vec<Check> {
    let check = |(name, &limit): (&String, &Threshold)| {
        let known = metric::named(name).ok();
        let observed = known.as_ref().and_then(|metric| observe(metric, limit));
        let passed = observed.is_some_and(|value| excess(limit, value) <= 0.0);
        let unit = known.as_ref().map(Metric::unit);
        Check { scenario: run.scenario.clone(), metric: name.clone(), unit, limit, observed, passed }
    };
    run.thresholds.iter().map(check).collect()
}

fn worst(scenario: &ScenarioRuns, metric: &Metric, limit: Threshold) -> Option<f64> {
    let values: Vec<f64> = scenario.complete().map(|run| metric.read(run)).collect::<Option<_>>()?;
    values.into_iter().max_by(|a, b| excess(limit, *a).total_cmp(&excess(limit, *b)))
}

/// How far a value lies outside its limits; negative inside them.
fn excess(limit: Threshold, value: f64) -> f64 {
    (limit.min.unwrap_or(f64::NEG_INFINITY) - value).max(value - limit.max.unwrap_or(f64::INFINITY))
}
