//! Which of a node's limits the clients reach first, and the node to provision so that they reach none.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Forecast, noise, steady_noise};
use crate::results::{Gauge, MIB, PlanRequest, Run};

/// Memory is provisioned this far above the top of its interval.
const MEMORY_HEADROOM: f64 = 0.25;
const MEMORY_STEP_BYTES: f64 = 512.0 * MIB;
/// Descriptors cost nothing, and after a restart a classic queue with waiting messages holds two, not one.
const DESCRIPTOR_HEADROOM: f64 = 1.0;
const DESCRIPTOR_STEP: f64 = 1024.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema, strum::Display, strum::EnumIter)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    #[strum(to_string = "memory watermark")]
    MemoryWatermark,
    #[strum(to_string = "file descriptor limit")]
    FileDescriptors,
    #[strum(to_string = "socket limit")]
    Sockets,
    #[strum(to_string = "Erlang process limit")]
    ErlangProcesses,
}

impl Resource {
    /// The gauge that is held against it.
    pub fn gauge(self) -> Gauge {
        match self {
            Self::MemoryWatermark => Gauge::MemoryUsedBytes,
            Self::FileDescriptors => Gauge::FileDescriptors,
            Self::Sockets => Gauge::Sockets,
            Self::ErlangProcesses => Gauge::ErlangProcesses,
        }
    }

    /// What it is a limit on.
    pub fn usage(self) -> &'static str {
        match self {
            Self::MemoryWatermark => "memory",
            Self::FileDescriptors => "file descriptors",
            Self::Sockets => "sockets",
            Self::ErlangProcesses => "Erlang processes",
        }
    }

    /// Its gauge, and what to read on a broker that does not report that one.
    fn gauges(self) -> Vec<Gauge> {
        match self {
            Self::MemoryWatermark => vec![self.gauge(), Gauge::MemoryRssBytes],
            Self::Sockets => vec![self.gauge(), Gauge::Connections],
            _ => vec![self.gauge()],
        }
    }
}

/// One limit of one node, against the peak of the busiest node.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Limit {
    pub resource: Resource,
    /// Absent if the broker did not report it.
    pub limit: Option<f64>,
    /// It is that of the node that the user described, not of the measured broker.
    pub described: bool,
    pub peak: Forecast,
    /// Absent if the limit is unknown, or use does not measurably grow with the clients.
    pub reached_at_clients: Option<u64>,
    /// Where the top of the interval reaches it.
    pub earliest_at_clients: Option<u64>,
}

impl Limit {
    pub fn exceeded(&self) -> bool {
        self.limit.is_some_and(|limit| self.peak.prediction.predicted >= limit)
    }

    /// The top of the interval reaches it.
    pub fn within_interval(&self) -> bool {
        self.limit.is_some_and(|limit| self.peak.prediction.high >= limit)
    }
}

/// For each node. Each figure is the top of the peak's interval, plus headroom, rounded up.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Provision {
    pub memory_bytes: Option<f64>,
    pub memory_headroom: f64,
    /// The share of a node's memory at which the alarm goes off.
    pub watermark: f64,
    /// Where that is on a node of `memory_bytes`.
    pub watermark_bytes: Option<f64>,
    pub file_descriptors: Option<f64>,
    pub file_descriptor_headroom: f64,
}

/// Memory is held against its limit only if it is `steady`.
pub(super) fn hold_against(runs: &[&Run], request: &PlanRequest, steady: bool) -> (Vec<Limit>, Provision) {
    let run = runs[0];
    let major = run.broker.version().major();
    let watermark = watermark_setting(run, "relative").and_then(|share| share.parse().ok());
    let watermark = watermark.unwrap_or(if major >= 4 { 0.6 } else { 0.4 });

    let nodes = || runs.iter().flat_map(|run| &run.broker.nodes);
    let measured = |resource: Resource| nodes().filter_map(|node| node.limit(resource.gauge())).reduce(f64::min);
    // An absolute watermark stays where it is on a node of any size.
    let absolute = watermark_setting(run, "absolute").and(measured(Resource::MemoryWatermark));
    let memory = request.node_memory_bytes.map(|bytes| bytes as f64);
    let memory = memory.map(|bytes| absolute.map_or(bytes * watermark, |absolute| absolute.min(bytes)));
    let descriptors = request.node_file_descriptors.map(|count| count as f64);

    let mut resources = vec![(Resource::MemoryWatermark, memory), (Resource::FileDescriptors, descriptors)];
    resources.push((Resource::ErlangProcesses, None));
    if major == 3 {
        // How 3.x derives its socket limit from the descriptor limit.
        let sockets = descriptors.map(|count| ((count - 100.0) * 0.9 - 2.0).floor().max(0.0));
        resources.push((Resource::Sockets, sockets));
    }
    let hold = |(resource, described): (Resource, Option<f64>)| {
        let memory = resource == Resource::MemoryWatermark;
        let peak = resource.gauges().into_iter().find_map(|gauge| match memory {
            true if !steady => None,
            true => Forecast::of(runs, steady_noise(runs), request.clients, |run| run.steady_on_busiest_node(gauge)),
            false => Forecast::of(runs, noise(gauge), request.clients, |run| run.peak_on_busiest_node(gauge)),
        })?;
        let limit = described.or(measured(resource));
        let reached_at_clients = limit.and_then(|limit| peak.fit.reaches(limit)).map(|clients| clients as u64);
        let earliest_at_clients = limit.and_then(|limit| peak.fit.may_reach(limit)).map(|clients| clients as u64);
        Some(Limit { resource, limit, described: described.is_some(), peak, reached_at_clients, earliest_at_clients })
    };
    let mut limits: Vec<_> = resources.into_iter().filter_map(hold).collect();
    limits.sort_by_key(|limit| limit.reached_at_clients.unwrap_or(u64::MAX));

    let provide = |resource, factor: f64, step: f64| {
        let high = limits.iter().find(|limit| limit.resource == resource)?.peak.prediction.high;
        Some((high * factor / step).ceil() * step)
    };
    let memory_bytes = provide(Resource::MemoryWatermark, (1.0 + MEMORY_HEADROOM) / watermark, MEMORY_STEP_BYTES);
    let provision = Provision {
        memory_bytes,
        watermark_bytes: memory_bytes.map(|bytes| (bytes * watermark).round()),
        memory_headroom: MEMORY_HEADROOM,
        watermark,
        file_descriptors: provide(Resource::FileDescriptors, 1.0 + DESCRIPTOR_HEADROOM, DESCRIPTOR_STEP),
        file_descriptor_headroom: DESCRIPTOR_HEADROOM,
    };
    (limits, provision)
}

/// `vm_memory_high_watermark.KIND` of the scenario's own `rabbitmq.conf`.
pub(super) fn watermark_setting(run: &Run, kind: &str) -> Option<String> {
    run.broker_config().swap_remove(&format!("vm_memory_high_watermark.{kind}"))
}
