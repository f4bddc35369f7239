//! The work that both tools are given.

use std::time::Duration;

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
    /// Quorum queues with persistent messages, or else classic queues with transient ones.
    pub quorum: bool,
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
    quorum: false,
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

pub const WORKLOADS: [Workload; 10] = [
    STEADY,
    Workload { name: "flat-out", rate: None, ..STEADY },
    WIDE,
    Workload { name: "32-bytes", body_bytes: 32, ..STEADY },
    Workload { name: "1-mib", body_bytes: 1 << 20, rate: Some(100), ..STEADY },
    Workload { name: "quorum", quorum: true, rate: Some(2000), jvm_warm_up: Duration::from_secs(12), ..STEADY },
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
        let Self { queues, publishers, body_bytes, prefetch, confirm_window, quorum, .. } = self;
        let clients = self.senders();
        let layout = if self.is_sharded() { "sharded" } else { "per-client" };
        let kind = if *quorum { "quorum" } else { "classic" };
        let rate = self.rate.map_or("\"max\"".to_owned(), |rate| rate.to_string());
        // PerfTest makes a queue durable only when its messages are persistent.
        format!(
            r#"
clients = {{ count = {clients} }}
queues = {{ layout = "{layout}", count = {queues}, type = "{kind}", durable = {quorum} }}
publishers = {{ count = {publishers}, confirm_window = {confirm_window} }}
consumers = {{ prefetch = {prefetch} }}
messages = {{ size = "{body_bytes}B", persistent = {quorum} }}
load = {{ rate = {rate}, warmup = "0s", duration = "1h" }}
measure = {{ settle = "0s" }}
"#
        )
    }
}
