//! The node to provision, so that the clients reach none of its limits.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::Forecast;
use super::limits::{Limit, Resource, watermark};
use crate::results::{Figure, Gauge, MIB, Metric, Run, Scope};

/// Memory is provisioned this far above the top of its interval.
const MEMORY_HEADROOM: f64 = 0.25;
const MEMORY_STEP_BYTES: f64 = 512.0 * MIB;
/// Descriptors cost nothing, and after a restart a classic queue with waiting messages holds two, not one.
const DESCRIPTOR_HEADROOM: f64 = 1.0;
const DESCRIPTOR_STEP: f64 = 1024.0;
/// Latency rises well before the cores are full.
const CPU_HEADROOM: f64 = 0.25;
/// A store may be half garbage before it is compacted.
const DISK_HEADROOM: f64 = 1.0;
const DISK_STEP_BYTES: f64 = 1024.0 * MIB;
/// The members of a quorum queue, by default.
const COPIES_IN_A_CLUSTER: f64 = 3.0;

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
    /// As fast as those that were measured. Absent unless the broker ran on the same machine, under a load.
    pub cores: Option<f64>,
    pub cpu_headroom: f64,
    /// With as much again as the watermark kept free. Absent on an existing broker, and where data has no bound.
    pub disk_bytes: Option<f64>,
    pub disk_headroom: f64,
}

fn rounded_up(value: f64, step: f64) -> f64 {
    (value / step).ceil().max(1.0) * step
}

impl Provision {
    pub(super) fn of(run: &Run, limits: &[Limit], forecasts: &IndexMap<Metric, Forecast>) -> Self {
        let highest = |resource| Some(limits.iter().find(|limit| limit.resource == resource)?.peak.prediction.high);
        let (watermark, nodes) = (watermark(run), run.broker.nodes.len().max(1) as f64);
        let memory_bytes = highest(Resource::MemoryWatermark)
            .map(|bytes| rounded_up(bytes * (1.0 + MEMORY_HEADROOM) / watermark, MEMORY_STEP_BYTES));
        let watermark_bytes = memory_bytes.map(|bytes| (bytes * watermark).round());

        // One queue's work cannot be spread over a cluster, but its members all have the same.
        let spread =
            nodes.min(run.shape.queues.max(1) as f64 * if has(run, "quorum") { COPIES_IN_A_CLUSTER } else { 1.0 });
        let on_a_node = |metric| Some(forecasts.get(&metric)?.prediction.high / spread);
        let log_bytes = if has(run, "quorum") { run.log_bytes() } else { 0.0 };
        let data = on_a_node(Metric::Gauge(Scope::Largest, Gauge::DiskUsedBytes)).filter(|_| !streams_grow(run));
        let disk = data.zip(watermark_bytes).map(|(data, free)| (data + log_bytes) * (1.0 + DISK_HEADROOM) + free);
        Self {
            memory_bytes,
            memory_headroom: MEMORY_HEADROOM,
            watermark,
            watermark_bytes,
            file_descriptors: highest(Resource::FileDescriptors)
                .map(|count| rounded_up(count * (1.0 + DESCRIPTOR_HEADROOM), DESCRIPTOR_STEP)),
            file_descriptor_headroom: DESCRIPTOR_HEADROOM,
            cores: on_a_node(Metric::Figure(Figure::BrokerCpu))
                .map(|percent| rounded_up(percent / 100.0 * (1.0 + CPU_HEADROOM), 1.0)),
            cpu_headroom: CPU_HEADROOM,
            disk_bytes: disk.map(|bytes| rounded_up(bytes, DISK_STEP_BYTES)),
            disk_headroom: DISK_HEADROOM,
        }
    }
}

fn has(run: &Run, queue_type: &str) -> bool {
    run.parts().iter().any(|part| part.queue_type() == queue_type)
}

/// A stream keeps what it is sent for as long as its retention says, which no short run shows.
pub(super) fn streams_grow(run: &Run) -> bool {
    run.has_load() && has(run, "stream")
}
