//! What differs between two runs besides their figures: settings and environment.

use indexmap::IndexSet;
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
    let broker = |run: &Run| {
        let broker = &run.broker;
        json!({ "environment": {
            "rabbitmq_version": broker.rabbitmq_version,
            "erlang_version": broker.erlang_version,
            "private_broker": broker.private,
            "nodes": broker.nodes.len(),
            "read_from": broker.sources.join(", "),
        }})
    };
    let mut differences = between(&baseline.settings, &candidate.settings);
    differences.retain(|difference| !matches!(difference.key.as_str(), "name" | "description"));
    differences.extend(between(&broker(baseline), &broker(candidate)));
    differences
}

/// In the machines and the harnesses.
pub fn of_hosts(baseline: &Results, candidate: &Results) -> Vec<Difference> {
    let host = |results: &Results| json!({ "environment": { "host": results.host, "queuecost_version": results.queuecost_version } });
    between(&host(baseline), &host(candidate))
}

fn between(baseline: &Value, candidate: &Value) -> Vec<Difference> {
    let (baseline, candidate) = (flatten(baseline), flatten(candidate));
    let keys: IndexSet<&String> = baseline.keys().chain(candidate.keys()).collect();
    let difference = |key: &String| Difference {
        key: key.clone(),
        baseline: baseline.get(key).cloned(),
        candidate: candidate.get(key).cloned(),
    };
    keys.into_iter().map(difference).filter(|difference| difference.baseline != difference.candidate).collect()
}
