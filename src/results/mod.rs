//! `run.json`: the one place where measuring and reporting meet.

mod accounts;
pub mod advice;
mod checkpoint;
mod figure;
mod histogram;
pub mod metric;
mod readings;
mod search;
mod series;
pub mod settings;
pub mod steady;
mod store;
mod unit;

use std::collections::BTreeMap;

use derive_more::{Add, Sum};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

pub use accounts::{Accounts, Count, Discards, Removal};
pub use checkpoint::{Checkpoint, Gauge, Gauges, NodeReading, Phase, PhaseSpan};
pub use figure::Figure;
pub use histogram::{Histogram, Percentile, Timing};
pub use metric::{Cost, Metric, Scope};
pub use readings::MEMORY_NOISE_BYTES;
pub use search::{Bottleneck, RATE_KEY, Search, Trial};
pub use series::{Row, Series, Signal};
pub use store::{Folder, RUN_FILE, open};
pub use unit::{Better, MIB, Unit};

use crate::rabbitmq::Version;

/// Raised whenever a saved file would no longer open as it is; `store::open` then migrates.
pub const FORMAT_VERSION: u32 = 1;

/// Everything that one command measured.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Results {
    pub format_version: u32,
    pub queuecost_version: String,
    /// RFC 3339, in UTC.
    pub started_at: String,
    /// The arguments that repeat the run, without passwords.
    pub command: Vec<String>,
    pub host: Host,
    /// In the order in which they ran. The first one's scenario is the baseline.
    pub runs: Vec<Run>,
    /// How many runs the command set out to make; 0 if that is not known.
    #[serde(default)]
    pub planned_runs: usize,
    /// A signal ended the command before its runs were complete.
    #[serde(default)]
    pub interrupted: bool,
    /// Set when every later scenario is to be gated against the first.
    pub gate: Option<GateSettings>,
    /// Set when the runs are the measured sizes of a capacity plan.
    pub plan: Option<PlanRequest>,
    /// Set when the runs are of the alternatives to one design.
    pub advice: Option<advice::Question>,
}

/// The machine that generated the load.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub os: String,
    pub cpu: String,
    pub cores: usize,
    pub memory_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GateSettings {
    /// An inconclusive verdict fails too.
    pub strict: bool,
    /// Where the gate was looked at after each round, the part of its risk that the last look had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of_risk: Option<f64>,
    /// Metric to allowed worsening (0.1 is 10%): replaces a default, or gates one more metric.
    pub tolerances: IndexMap<String, f64>,
}

/// The size to predict, and the node to hold it against.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PlanRequest {
    pub clients: u64,
    /// The one group whose clients those are. The others stay as they were written.
    #[serde(default)]
    pub group: Option<String>,
    pub node_memory_bytes: Option<u64>,
    pub node_file_descriptors: Option<u64>,
    /// The consumer outage whose backlog the measured runs held.
    pub outage_s: Option<f64>,
    /// Scenarios whose fixed traffic belongs to this many clients, each measured size having had its part of it.
    pub scaled_from: IndexMap<String, u64>,
}

/// One scenario, measured once.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Run {
    /// `NAME`, or `NAME[VARIANT,KEY=VALUE]`.
    pub scenario: String,
    /// Counted from 1.
    pub repeat: u32,
    pub origin: Origin,
    /// The resolved scenario, keyed like its file. Untyped, so that it opens whole in any version.
    pub settings: serde_json::Value,
    pub shape: Shape,
    /// How the traffic is spread over the queues. Empty if evenly.
    #[serde(default)]
    pub queue_shares: Vec<QueueShare>,
    pub broker: BrokerInfo,
    pub status: Status,
    /// Why the run is not complete.
    pub reasons: Vec<String>,
    /// One of those reasons is that the load generator could not keep up.
    #[serde(default)]
    pub generator_fell_short: bool,
    /// Findings and cautions that leave the run valid.
    pub notes: Vec<String>,
    pub phases: Vec<PhaseSpan>,
    pub checkpoints: Vec<Checkpoint>,
    pub series: Series,
    /// Absent when the run ended before any client existed.
    pub accounts: Option<Accounts>,
    /// The limits that `accounts.dropped` is put down to.
    #[serde(default)]
    pub removals: Vec<Removal>,
    /// The scenario gives up delivery on purpose, and its fault did strike, so `lost` is a finding.
    pub loss_expected: bool,
    pub histograms: BTreeMap<Timing, Histogram>,
    pub figures: BTreeMap<Figure, f64>,
    /// Each consumer's part of the work, where there are few enough to list.
    pub workers: Vec<Worker>,
    pub thresholds: IndexMap<String, Threshold>,
    pub search: Option<Search>,
    /// Each `[[group]]`'s own part, under its name: a run with no readings of the broker. The fields above are totals.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Run>,
}

impl Run {
    /// Its groups. A run without `[[group]]` is its own.
    pub fn parts(&self) -> &[Self] {
        if self.groups.is_empty() { std::slice::from_ref(self) } else { &self.groups }
    }

    pub fn is_complete(&self) -> bool {
        self.status == Status::Complete
    }

    pub fn group(&self, name: &str) -> Option<&Self> {
        self.groups.iter().find(|group| group.scenario == name)
    }

    pub fn checkpoint(&self, phase: Phase) -> Option<&Checkpoint> {
        self.checkpoints.iter().find(|checkpoint| checkpoint.phase == phase)
    }

    pub fn span(&self, phase: Phase) -> Option<&PhaseSpan> {
        self.phases.iter().find(|span| span.phase == phase)
    }

    /// For a figure whose absence means that none of it happened.
    pub fn figure_or_0(&self, figure: Figure) -> f64 {
        self.figures.get(&figure).copied().unwrap_or(0.0)
    }

    /// The copies that the topology makes of each message.
    pub fn copies(&self) -> u64 {
        self.accounts.and_then(|accounts| accounts.expected.checked_div(accounts.published)).unwrap_or(1)
    }

    /// The messages left in the queues, less those for clients that were meant to be offline.
    pub fn still_waiting(&self) -> u64 {
        let remaining = self.accounts.map_or(0, |accounts| accounts.remaining);
        remaining.saturating_sub(self.figure_or_0(Figure::OfflineWaiting) as u64)
    }

    /// A figure that could not be worked out is left absent.
    pub fn record(&mut self, figure: Figure, value: f64) {
        if value.is_finite() {
            self.figures.insert(figure, value);
        }
    }

    /// Lowers the status, never raises it.
    pub fn degrade(&mut self, status: Status, reason: impl Into<String>) {
        self.status = self.status.max(status);
        self.reasons.push(reason.into());
    }

    /// Messages that went missing although the scenario promised to keep them.
    pub fn broken_promises(&self) -> u64 {
        self.parts().iter().filter(|part| !part.loss_expected).filter_map(|part| Some(part.accounts?.lost)).sum()
    }
}

/// The parts of a scenario's full name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub name: String,
    pub variant: Option<String>,
    /// Swept key to its value at this point, as typed.
    pub sweep: IndexMap<String, String>,
}

impl Origin {
    /// What the points of one sweep have in common.
    #[must_use]
    pub fn without(&self, key: &str) -> Self {
        let mut rest = self.clone();
        rest.sweep.shift_remove(key);
        rest
    }
}

/// `NAME`, or `NAME[VARIANT,KEY=VALUE]`.
impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let points = self.sweep.iter().map(|(key, value)| format!("{key}={value}"));
        let parts: Vec<_> = self.variant.iter().cloned().chain(points).collect();
        if parts.is_empty() { f.write_str(&self.name) } else { write!(f, "{}[{}]", self.name, parts.join(",")) }
    }
}

/// What the scenario asks the broker to hold.
#[derive(Debug, Clone, Copy, Default, PartialEq, Add, Sum, Serialize, Deserialize, JsonSchema)]
pub struct Shape {
    pub clients: u64,
    pub queues: u64,
    /// Those of the queues that come and go with a connection.
    #[serde(default)]
    pub exclusive_queues: u64,
    pub bindings: u64,
    pub consumers: u64,
    /// Publishers' and consumers' together.
    pub connections: u64,
    pub channels: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BrokerInfo {
    pub rabbitmq_version: String,
    pub erlang_version: String,
    /// Started for this run alone. If not, only growth over the baseline is the run's own.
    pub private: bool,
    /// Where figures were read: "operating system", "Prometheus", "management API".
    pub sources: Vec<String>,
    pub nodes: Vec<NodeLimits>,
    /// As an existing broker's management API gave them. A private broker's are in the scenario.
    #[serde(default)]
    pub statistics: Option<steady::Statistics>,
}

impl BrokerInfo {
    pub fn version(&self) -> Version {
        Version::parse(&self.rabbitmq_version)
    }
}

/// Queues that are about equally busy.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct QueueShare {
    pub queues: u64,
    /// The share of all published messages that each is sent.
    pub share: f64,
}

/// A node's limits. One that is unknown, or that the node is seen to exceed, is absent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeLimits {
    pub name: String,
    /// The watermark, which `memory_used_bytes` is held against.
    pub memory_bytes: Option<f64>,
    pub file_descriptors: Option<f64>,
    /// Enforced by RabbitMQ 3.x only.
    pub sockets: Option<f64>,
    pub erlang_processes: Option<f64>,
    pub disk_free_bytes: Option<f64>,
}

impl NodeLimits {
    /// The most that this gauge may reach.
    pub fn limit(&self, gauge: Gauge) -> Option<f64> {
        match gauge {
            Gauge::MemoryUsedBytes => self.memory_bytes,
            Gauge::FileDescriptors => self.file_descriptors,
            Gauge::Sockets => self.sockets,
            Gauge::ErlangProcesses => self.erlang_processes,
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    #[default]
    Complete,
    /// Ended early. What it holds is true, but not the whole.
    Partial,
    /// Its figures would mislead.
    Invalid,
}

/// Absolute limits on a metric, in the metric's own unit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Threshold {
    pub min: Option<f64>,
    pub max: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Worker {
    pub queue: u32,
    pub messages: u64,
    /// Time spent working, over the consumer's concurrency.
    pub busy_s: f64,
}
