//! The work that both tools are given.

use std::time::Duration;

#[derive(Clone, Copy, PartialEq)]
pub enum Design {
    /// With transient messages.
    Classic,
    /// With persistent messages.
    Quorum,
    /// Version 3.1.1 at QoS 1, with clean sessions.
    Mqtt,
}

/// Every queue has one consumer, on a connection of its own, that acks each message.
pub struct Workload {
    pub name: &'static str,
    pub queues: u32,
    /// A connection each.
    pub publishers: u32,
    /// Messages a second; unset is flat out.
    pub rate: Option<u32>,
    pub body_bytes: u32,
    pub prefetch: u32,
    /// For each publishing connection.
    pub confirm_window: u32,
    pub design: Design,
    /// From the first message until PerfTest's CPU per message has stopped falling.
    pub jvm_warm_up: Duration,
    /// So many queues that it matters how long a tool takes to start, and how much memory it needs at the least.
    pub wide: bool,
}

const STEADY: Workload = Workload {
    name: "steady",
    queues: 32,
    publishers: 4,
    rate: Some(5000),
    body_bytes: 256,
    prefetch: 10,
    confirm_window: 200,
    design: Design::Classic,
    jvm_warm_up: Duration::from_secs(10),
    wide: false,
};

pub const WIDE: Workload = Workload {
    name: "6000-queues",
    queues: 6000,
    publishers: 6,
    rate: Some(1000),
    jvm_warm_up: Duration::from_secs(24),
    wide: true,
    ..STEADY
};

const TWELVE: Workload = Workload {
    name: "12-queues",
    queues: 12,
    publishers: 12,
    rate: Some(3600),
    body_bytes: 500,
    prefetch: 40,
    confirm_window: 150,
    ..STEADY
};

const MQTT: Workload = Workload { name: "mqtt-steady", design: Design::Mqtt, queues: 1, rate: Some(4000), ..STEADY };

pub const WORKLOADS: [Workload; 12] = [
    STEADY,
    Workload { name: "flat-out", rate: None, ..STEADY },
    WIDE,
    Workload { name: "32-bytes", body_bytes: 32, ..STEADY },
    Workload { name: "1-mib", body_bytes: 1 << 20, rate: Some(100), ..STEADY },
    Workload {
        name: "quorum",
        design: Design::Quorum,
        rate: Some(2000),
        jvm_warm_up: Duration::from_secs(12),
        ..STEADY
    },
    Workload {
        name: "2000-publishers",
        publishers: 2000,
        rate: Some(2000),
        jvm_warm_up: Duration::from_secs(18),
        ..STEADY
    },
    TWELVE,
    Workload { name: "12-flat-out", rate: None, ..TWELVE },
    Workload {
        name: "200-queues",
        queues: 200,
        publishers: 10,
        rate: Some(2500),
        body_bytes: 2048,
        prefetch: 100,
        ..STEADY
    },
    MQTT,
    Workload { name: "mqtt-flat-out", rate: None, publishers: 1, confirm_window: 100, ..MQTT },
];

impl Workload {
    /// Pairs of a publisher and a queue that it feeds. PerfTest needs a channel or more for each.
    pub fn senders(&self) -> u32 {
        self.queues.max(self.publishers)
    }

    /// The time between two messages of one sender.
    pub fn round(&self) -> Duration {
        self.rate.map_or(Duration::ZERO, |rate| Duration::from_secs(self.senders().into()) / rate)
    }

    /// Several senders on a queue are a sharded layout to queuecost, which has a topic exchange.
    pub fn is_sharded(&self) -> bool {
        self.senders() > self.queues
    }

    /// The scenario file. Its load outlasts the trial, so that no checkpoint falls in the window.
    pub fn scenario(&self) -> String {
        let Self { queues, publishers, body_bytes, prefetch, confirm_window, design, .. } = self;
        let clients = self.senders();
        let layout = if self.is_sharded() { "sharded" } else { "per-client" };
        let (kind, protocol, persistent) = match design {
            Design::Classic => ("classic", "amqp", false),
            Design::Quorum => ("quorum", "amqp", true),
            Design::Mqtt => ("classic", "mqtt", true),
        };
        let mqtt = if *design == Design::Mqtt { r#"mqtt = { version = "3.1.1", session = "clean" }"# } else { "" };
        let rate = self.rate.map_or("\"max\"".to_owned(), |rate| rate.to_string());
        // PerfTest makes a queue durable only when its messages are persistent.
        format!(
            r#"
clients = {{ count = {clients} }}
queues = {{ layout = "{layout}", count = {queues}, type = "{kind}", durable = {persistent} }}
publishers = {{ count = {publishers}, confirm_window = {confirm_window}, protocol = "{protocol}" }}
consumers = {{ prefetch = {prefetch}, protocol = "{protocol}" }}
messages = {{ size = "{body_bytes}B", persistent = {persistent} }}
load = {{ rate = {rate}, warmup = "0s", duration = "1h" }}
measure = {{ settle = "0s" }}
{mqtt}
"#
        )
    }
}
