//! The phases of a run, and what the broker held at the end of each.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::unit::Unit;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    Baseline,
    Declared,
    Backlog,
    Connected,
    Loaded,
    Drained,
    /// Heavy probes and the restart. It has no checkpoint, and counts towards no peak.
    Operations,
    Deleted,
}

impl Phase {
    pub const CHECKPOINTS: [Self; 7] =
        [Self::Baseline, Self::Declared, Self::Backlog, Self::Connected, Self::Loaded, Self::Drained, Self::Deleted];
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PhaseSpan {
    pub phase: Phase,
    pub start_s: f64,
    pub end_s: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Gauge {
    MemoryRssBytes,
    MemoryErlangBytes,
    /// What the memory alarm watches: RSS, unless the node has another calculation strategy.
    MemoryUsedBytes,
    ErlangProcesses,
    FileDescriptors,
    Sockets,
    Connections,
    Channels,
    Queues,
    Consumers,
    QueueDepth,
    DiskFreeBytes,
    /// The size of a private node's data folder.
    DiskUsedBytes,
    /// What queues, connections and messages hold. No earlier work leaves any of it behind to be used again.
    MemoryObjectsBytes,
}

impl Gauge {
    /// Cheap at any queue count, so read between checkpoints too.
    pub fn sampled(self) -> bool {
        use Gauge::*;
        [MemoryRssBytes, MemoryUsedBytes, ErlangProcesses, FileDescriptors, QueueDepth, DiskFreeBytes].contains(&self)
    }

    pub fn is_memory(self) -> bool {
        use Gauge::*;
        matches!(self, MemoryRssBytes | MemoryErlangBytes | MemoryUsedBytes | MemoryObjectsBytes)
    }

    pub fn unit(self) -> Unit {
        let is_disk = matches!(self, Self::DiskFreeBytes | Self::DiskUsedBytes);
        if self.is_memory() || is_disk { Unit::Bytes } else { Unit::Count }
    }

    /// A cluster's figure: use is summed, free disk is the worst node's.
    pub fn over_nodes(self, values: impl IntoIterator<Item = f64>) -> Option<f64> {
        values.into_iter().reduce(if self == Self::DiskFreeBytes { f64::min } else { |a, b| a + b })
    }
}

/// A gauge that was not reported is absent, never 0.
pub type Gauges = BTreeMap<Gauge, f64>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub phase: Phase,
    pub elapsed_s: f64,
    /// The whole cluster's.
    pub gauges: Gauges,
    /// Largest less smallest of the readings behind each median.
    pub spread: Gauges,
    /// RSS was still rising or falling while it was read.
    pub moving: bool,
    pub nodes: Vec<NodeReading>,
    /// Bytes by the broker's own category names, summed over nodes.
    pub memory_by_category: BTreeMap<String, f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeReading {
    pub name: String,
    pub gauges: Gauges,
}
