//! How messages reach each queue, from the exchanges and bindings as the API and an export both list them.

use std::collections::HashMap;

use itertools::Itertools;
use serde::Deserialize;

use super::survey::Queue;

/// A vhost's own export does not name it.
pub const UNNAMED_VHOST: &str = "/";

#[derive(Deserialize)]
pub struct Exchange {
    name: Option<String>,
    vhost: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[derive(Deserialize)]
pub struct Binding {
    source: String,
    vhost: Option<String>,
    destination: Option<String>,
    routing_key: Option<serde_json::Value>,
}

/// Without the default exchange's, which every queue has.
pub fn count(bindings: &[Binding]) -> u64 {
    bindings.iter().filter(|binding| !binding.source.is_empty()).count() as u64
}

fn place<'a>(vhost: &'a Option<String>, name: &'a str) -> (&'a str, &'a str) {
    (vhost.as_deref().unwrap_or(UNNAMED_VHOST), name)
}

pub fn add_to(queues: &mut [Queue], exchanges: &[Exchange], bindings: &[Binding]) {
    let typed = exchanges.iter().filter_map(|it| Some((place(&it.vhost, it.name.as_ref()?), it.kind.as_deref()?)));
    let kinds: HashMap<_, _> = typed.collect();
    let places: HashMap<_, _> = queues.iter().zip(0..).map(|(it, at)| ((&*it.vhost, &*it.name), at)).collect();
    // Each binding's queue, and what it selects. Under any other type of exchange, equal keys do not mean copies.
    let routes = bindings.iter().filter(|binding| !binding.source.is_empty()).filter_map(|binding| {
        let exchange = place(&binding.vhost, &binding.source);
        let selects = match kinds.get(&exchange).copied().or(binding.source.strip_prefix("amq.")) {
            Some("fanout") => Some((exchange, None)),
            Some("direct" | "topic") => Some((exchange, binding.routing_key.as_ref().and_then(|key| key.as_str()))),
            _ => None,
        };
        Some((*places.get(&place(&binding.vhost, binding.destination.as_ref()?))?, selects))
    });
    let routes: Vec<(usize, _)> = routes.collect();
    let mut bound = HashMap::<_, (usize, u64)>::new();
    for (queue, selects) in &routes {
        bound.entry(selects).or_insert((*queue, 0)).1 += 1;
    }
    for (queue, own) in routes.iter().map(|(queue, selects)| (*queue, selects)).into_group_map() {
        let (first, sharing) = bound[own[0]];
        queues[queue].routes.bindings = own.len() as u64;
        queues[queue].routes.broadcast = (own.len() == 1 && own[0].is_some() && sharing > 1).then_some(first);
    }
}
