//! What differs between two runs besides their figures: settings and environment.

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::results::settings::flatten;
use crate::results::{Results, Run};

/// A key whose value differs. A side that does not have the key is absent.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Difference {
    pub key: String,
    pub baseline: Option<String>,
    pub candidate: Option<String>,
}

/// In the scenarios, and in the brokers that they ran on.
pub fn of_runs(baseline: &Run, candidate: &Run) -> Vec<Difference> {
    let mut differences = between(&baseline.settings, &candidate.settings);
    differences.retain(|difference| !matches!(difference.key.as_str(), "name" | "description"));
    differences.extend(between(&broker(baseline), &broker(candidate)));
    differences
}

fn broker(Run { broker, .. }: &Run) -> Value {
    json!({ "environment": {
        "rabbitmq_version": broker.rabbitmq_version,
        "erlang_version": broker.erlang_version,
        "private_broker": broker.private,
        "nodes": broker.nodes.len(),
        "read_from": broker.sources.join(", "),
    }})
}

/// In the machines and the harnesses.
pub fn of_hosts(baseline: &Results, candidate: &Results) -> Vec<Difference> {
    between(&host(baseline), &host(candidate))
}

fn host(results: &Results) -> Value {
    json!({ "environment": { "host": results.host, "queuecost_version": results.queuecost_version } })
}

fn between(baseline: &Value, candidate: &Value) -> Vec<Difference> {
    let aligned = align(&[flatten(baseline), flatten(candidate)]).into_iter();
    let differing = aligned.filter(|(_, sides)| sides[0] != sides[1]);
    differing.map(|(key, sides)| Difference { key, baseline: sides[0].clone(), candidate: sides[1].clone() }).collect()
}

/// Every key that any side has, with each side's value.
pub fn align(sides: &[IndexMap<String, String>]) -> Vec<(String, Vec<Option<String>>)> {
    let keys = sides.iter().flat_map(IndexMap::keys).unique();
    keys.map(|key| (key.clone(), sides.iter().map(|side| side.get(key).cloned()).collect())).collect()
}
