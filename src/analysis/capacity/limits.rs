//! Which of a node's limits the clients reach first.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Forecast, noise, steady_noise};
use crate::results::{Gauge, Phase, PlanRequest, Run};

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

/// The share of a node's memory at which the alarm goes off.
pub(super) fn watermark(run: &Run) -> f64 {
    let set = watermark_setting(run, "relative").and_then(|share| share.parse().ok());
    set.unwrap_or(if run.broker.version().major() >= 4 { 0.6 } else { 0.4 })
}

/// Memory is held against its limit only if it levels off, and so has a worst phase.
pub(super) fn hold_against(runs: &[&Run], request: &PlanRequest, worst_phase: Option<Phase>) -> Vec<Limit> {
    let run = runs[0];
    let (major, watermark) = (run.broker.version().major(), watermark(run));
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
            true => Forecast::of(runs, steady_noise(runs), request.clients, |run| {
                run.on_busiest_node(gauge, run.steady_in(worst_phase?)?)
            }),
            false => Forecast::of(runs, noise(gauge), request.clients, |run| run.peak_on_busiest_node(gauge)),
        })?;
        let limit = described.or(measured(resource));
        let reached_at_clients = limit.and_then(|limit| peak.fit.reaches(limit)).map(|clients| clients as u64);
        let earliest_at_clients = limit.and_then(|limit| peak.fit.may_reach(limit)).map(|clients| clients as u64);
        Some(Limit { resource, limit, described: described.is_some(), peak, reached_at_clients, earliest_at_clients })
    };
    let mut limits: Vec<_> = resources.into_iter().filter_map(hold).collect();
    limits.sort_by_key(|limit| limit.reached_at_clients.unwrap_or(u64::MAX));
    limits
}

/// `vm_memory_high_watermark.KIND` of the scenario's own `rabbitmq.conf`.
pub(super) fn watermark_setting(run: &Run, kind: &str) -> Option<String> {
    run.broker_config().swap_remove(&format!("vm_memory_high_watermark.{kind}"))
}
