//! What was seen of a broker, whether through its API or in its definitions.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::rabbitmq::Bounds;
use crate::report::format::counted;
use crate::results::metric::Unit;
use crate::scenario::QueueType;

#[derive(Debug, Default)]
pub struct Survey {
    pub subject: Subject,
    pub totals: Totals,
    pub queues: Vec<Queue>,
    pub consumers: Option<Vec<Consumer>>,
    pub headroom: Vec<Headroom>,
    /// Sentences on what could not be seen, and why.
    pub not_seen: Vec<String>,
}

impl Survey {
    pub(super) fn note_unknown_policies(&mut self) {
        if let unknown @ 1.. = self.queues.iter().filter(|queue| queue.bounds.is_none()).count() as u64 {
            let why = "the policies could not be read, or matched against them";
            let queues = counted(unknown, "queue");
            self.not_seen.push(format!("The TTL and length limit of {queues} were not judged: {why}."));
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Subject {
    /// The management API's address, or the file's path.
    pub source: String,
    pub live: bool,
    pub rabbitmq_version: Option<String>,
    pub nodes: Option<u64>,
}

#[derive(Debug, Default, Serialize)]
pub struct Totals {
    pub queues: Option<u64>,
    /// Without the default exchange's, which every queue has.
    pub bindings: Option<u64>,
    pub consumers: Option<u64>,
    pub connections: Option<u64>,
    pub channels: Option<u64>,
    /// Ready and unacknowledged messages. What streams retain is not waiting for anyone.
    pub backlog: Option<u64>,
    /// The totals of which only a part could be seen.
    pub lower_bounds: BTreeSet<Total>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Total {
    Queues,
    Bindings,
    Consumers,
    Connections,
    Channels,
    Backlog,
}

impl Totals {
    pub fn get(&self, total: Total) -> Option<u64> {
        match total {
            Total::Queues => self.queues,
            Total::Bindings => self.bindings,
            Total::Consumers => self.consumers,
            Total::Connections => self.connections,
            Total::Channels => self.channels,
            Total::Backlog => self.backlog,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Queue {
    pub vhost: String,
    pub name: String,
    pub kind: QueueType,
    pub durable: bool,
    /// Absent if the policy that applies could not be told.
    pub bounds: Option<Bounds>,
    pub consumers: Option<u64>,
    pub traffic: Option<Traffic>,
}

#[derive(Debug, Clone, Default)]
pub struct Traffic {
    pub messages: u64,
    pub message_bytes: Option<u64>,
    pub persistent_messages: Option<u64>,
    pub published_per_s: Option<f64>,
    /// As the broker writes it. Only a classic queue says.
    pub idle_since: Option<String>,
}

impl Queue {
    pub fn backlog(&self) -> Option<u64> {
        self.traffic.as_ref().map(|traffic| if self.kind == QueueType::Stream { 0 } else { traffic.messages })
    }

    /// A durable classic queue with no limits and no figures.
    #[cfg(test)]
    pub fn named(name: impl Into<String>) -> Self {
        let bounds = Some(Bounds::default());
        let (vhost, name, kind) = ("/".into(), name.into(), QueueType::Classic);
        Self { vhost, name, kind, durable: true, bounds, consumers: None, traffic: None }
    }
}

/// Reads `quorum` as well as the `rabbit_quorum_queue` of some exports.
pub fn queue_type(text: Option<&str>) -> QueueType {
    match text {
        Some(text) if text.contains("quorum") => QueueType::Quorum,
        Some(text) if text.contains("stream") => QueueType::Stream,
        _ => QueueType::Classic,
    }
}

#[derive(Debug, Clone)]
pub struct Consumer {
    /// An index into the survey's queues; absent if the user cannot see that queue.
    pub queue: Option<usize>,
    /// The same number for consumers that share a connection.
    pub connection: Option<usize>,
    /// Absent for a stream or AMQP 1.0 consumer, which grants credit instead.
    pub prefetch: Option<Prefetch>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Prefetch {
    /// 0 is unlimited.
    pub count: u64,
    pub acknowledges: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    #[strum(to_string = "memory")]
    MemoryBytes,
    #[strum(to_string = "file descriptors")]
    FileDescriptors,
    #[strum(to_string = "sockets")]
    Sockets,
    #[strum(to_string = "Erlang processes")]
    ErlangProcesses,
    /// Its figure is what is free, and its limit is a floor.
    #[strum(to_string = "free disk")]
    DiskFreeBytes,
}

impl Resource {
    pub fn unit(self) -> Unit {
        if matches!(self, Self::MemoryBytes | Self::DiskFreeBytes) { Unit::Bytes } else { Unit::Count }
    }
}

/// How near one node is to one limit.
#[derive(Debug, Clone, Serialize)]
pub struct Headroom {
    pub node: String,
    pub resource: Resource,
    pub value: f64,
    pub limit: f64,
    /// 0 at the limit and beyond it.
    pub headroom_percent: f64,
}

impl Headroom {
    pub fn new(node: &str, resource: Resource, value: f64, limit: f64) -> Self {
        let taken = if resource == Resource::DiskFreeBytes { limit / value } else { value / limit };
        Self { node: node.to_owned(), resource, value, limit, headroom_percent: (100.0 * (1.0 - taken)).max(0.0) }
    }
}
