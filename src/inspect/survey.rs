//! What was seen of a broker, whether through its API or in its definitions.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use crate::rabbitmq::{Bounds, mqtt};
use crate::report::format::counted;
use crate::results::metric::Unit;
use crate::results::steady::Statistics;
use crate::scenario::QueueType;

#[derive(Debug, Default)]
pub struct Survey {
    pub subject: Subject,
    pub totals: Totals,
    pub queues: Vec<Queue>,
    pub consumers: Option<Vec<Consumer>>,
    /// Read only for a mirror. A consumer's connection is an index into them.
    pub connections: Option<Vec<Connection>>,
    pub statistics: Option<Statistics>,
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
    pub options: Options,
    pub routes: Routes,
    /// Absent if the policy that applies could not be told.
    pub bounds: Option<Bounds>,
    pub consumers: Option<u64>,
    pub traffic: Option<Traffic>,
}

/// What else a queue was declared with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Options {
    pub exclusive: bool,
    pub auto_delete: bool,
    pub max_priority: Option<u8>,
    pub single_active_consumer: bool,
}

impl Options {
    pub fn of_arguments(arguments: &Value) -> Self {
        let max_priority =
            arguments["x-max-priority"].as_u64().filter(|most| *most > 0).map(|most| most.min(255) as u8);
        Self { max_priority, single_active_consumer: arguments["x-single-active-consumer"] == true, ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Routes {
    pub bindings: u64,
    /// The same number for queues that each get a copy of the same messages.
    pub broadcast: Option<usize>,
}

#[derive(Debug, Clone, Default)]
pub struct Connection {
    /// Absent for AMQP.
    pub mqtt: Option<mqtt::Version>,
    pub websocket: bool,
    pub tls: bool,
    pub channels: u64,
    pub confirms: bool,
    pub published_per_s: f64,
    /// What the broker sends it, in bytes and in packets.
    pub sent_bytes_per_s: f64,
    pub sent_packets_per_s: f64,
    /// Under MQTT, as an index into the survey's queues.
    pub subscription: Option<usize>,
}

#[derive(Debug, Clone, Default)]
pub struct Traffic {
    pub messages: u64,
    pub message_bytes: Option<u64>,
    pub persistent_messages: Option<u64>,
    pub published_per_s: Option<f64>,
    pub delivered_per_s: f64,
    /// As the broker writes it. Only a classic queue says.
    pub idle_since: Option<String>,
}

impl Queue {
    pub fn backlog(&self) -> Option<u64> {
        self.traffic.as_ref().map(|traffic| if self.kind == QueueType::Stream { 0 } else { traffic.messages })
    }

    /// Present if the broker made it for an MQTT subscriber.
    pub fn mqtt_qos(&self) -> Option<u8> {
        self.name.starts_with(mqtt::QUEUE_PREFIX).then(|| u8::from(!self.name.ends_with("qos0")))
    }

    /// A durable classic queue with no limits and no figures.
    #[cfg(test)]
    pub fn named(name: impl Into<String>) -> Self {
        let bounds = Some(Bounds::default());
        let (vhost, name, kind) = ("/".into(), name.into(), QueueType::Classic);
        let (options, routes, consumers, traffic) = Default::default();
        Self { vhost, name, kind, durable: true, options, routes, bounds, consumers, traffic }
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
    /// Its channel's number on that connection.
    pub channel: u64,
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
