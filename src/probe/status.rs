//! One node's figures: as it reports them, and as they are read.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::results::{Gauge, Gauges, NodeLimits};

/// What a node says of itself. It is cheap at any queue count, and up to 11 s old.
#[derive(Debug, Clone, Default)]
pub struct NodeStatus {
    pub limits: NodeLimits,
    pub gauges: Gauges,
    /// Absent until the node has figures; it changes with each refresh.
    pub uptime_s: Option<f64>,
    pub os_pid: Option<u32>,
    pub data_folder: Option<PathBuf>,
    /// Whether the alarm watches something other than RSS.
    pub other_memory_strategy: bool,
}

impl NodeStatus {
    /// Takes each gauge with the names that a source has for its figure and for its limit.
    pub(super) fn read(name: String, names: [(Gauge, &str, &str); 5], figure: impl Fn(&str) -> Option<f64>) -> Self {
        let limits = reported(names.map(|(gauge, _, limit)| (gauge, figure(limit))));
        let limit = |gauge| limits.get(&gauge).copied();
        let limits = NodeLimits {
            name,
            memory_bytes: limit(Gauge::MemoryUsedBytes),
            file_descriptors: limit(Gauge::FileDescriptors),
            sockets: limit(Gauge::Sockets),
            erlang_processes: limit(Gauge::ErlangProcesses),
            disk_free_bytes: limit(Gauge::DiskFreeBytes),
        };
        let gauges = reported(names.map(|(gauge, used, _)| (gauge, figure(used))));
        Self { limits, gauges, ..Self::default() }.without_false_figures()
    }

    /// Drops what is known to be untrue: the zeros that 4.x gives for sockets, a count of 0 open
    /// files, and a limit on them that the node is seen to exceed.
    fn without_false_figures(mut self) -> Self {
        self.limits.sockets.take_if(|limit| *limit == 0.0);
        self.gauges.retain(|gauge, value| match gauge {
            Gauge::Sockets => self.limits.sockets.is_some(),
            Gauge::FileDescriptors => *value > 0.0,
            _ => true,
        });
        let open = self.gauges.get(&Gauge::FileDescriptors).copied().unwrap_or(0.0);
        self.limits.file_descriptors.take_if(|limit| open > *limit);
        self
    }
}

/// A node's figures at one moment, from the best source for each.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    pub node: String,
    pub gauges: Gauges,
    pub limits: NodeLimits,
    pub uptime_s: Option<f64>,
    pub cpu: Option<Duration>,
    /// To disk, so far.
    pub written_bytes: Option<u64>,
    /// The memory figure was measured no earlier than this.
    pub memory_as_of: Option<Instant>,
}

impl Reading {
    pub fn memory_alarm(&self) -> Option<bool> {
        Some(*self.gauges.get(&Gauge::MemoryUsedBytes)? >= self.limits.memory_bytes?)
    }

    pub fn disk_alarm(&self) -> Option<bool> {
        Some(*self.gauges.get(&Gauge::DiskFreeBytes)? < self.limits.disk_free_bytes?)
    }
}

/// Keeps the figures that were reported.
pub(super) fn reported<const N: usize>(figures: [(Gauge, Option<f64>); N]) -> Gauges {
    figures.into_iter().filter_map(|(gauge, value)| Some((gauge, value.filter(|value| value.is_finite())?))).collect()
}
