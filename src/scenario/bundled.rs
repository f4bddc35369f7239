//! The scenarios that ship inside the binary.

use crate::error::{Error, Result, nearest};

macro_rules! bundle {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../scenarios/", $name, ".toml")))),*]
    };
}

/// Each one's name and text.
pub const ALL: &[(&str, &str)] = bundle![
    "shards-32",
    "per-client-6000",
    "per-client-6000-pooled",
    "single-queue",
    "backlog-54k",
    "ci-smoke",
    "prefetch",
    "noisy-neighbour",
    "shard-count",
    "routing",
    "retry-dlq",
    "delivery-guarantees",
    "bounded-queues",
    "burst",
    "fanout",
    "queue-types",
    "churn",
    "operations",
    "cluster",
    "mixed",
    "desktops",
    "request-reply",
    "reconnect-storm",
    "morning",
];

/// What `run` compares when it is given nothing.
pub const DEFAULT_COMPARISON: [&str; 3] = ["shards-32", "per-client-6000", "per-client-6000-pooled"];

pub fn text(name: &str) -> Result<&'static str> {
    let names = || ALL.iter().map(|(known, _)| *known);
    let unknown = || {
        let near = nearest(name, names()).map(|known| format!("did you mean `{known}`?"));
        Error::input(format!("`{name}` is neither a file nor a bundled scenario"))
            .help(near.unwrap_or("`queuecost scenarios` lists the bundled ones".into()))
    };
    names().position(|known| known == name).map(|at| ALL[at].1).ok_or_else(unknown)
}
