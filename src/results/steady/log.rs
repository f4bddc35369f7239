//! What quorum queues keep in memory of the node's write-ahead log, until the log is full or a snapshot frees it.

use super::{HORIZON_S, Load};
use crate::results::Run;

/// The default of `raft.wal_max_size_bytes`.
const LOG_BYTES: f64 = 536_870_912.0;
/// What a message and its ack take beyond the body: in the log's file, and in memory.
const FILE_OVERHEAD_BYTES: f64 = 340.0;
const MEMORY_OVERHEAD_BYTES: f64 = 800.0;
/// A queue that runs empty takes a snapshot after 32 commands, and any other after 8192 or 128 MB. Two make a message.
const MESSAGES_IF_EMPTY: f64 = 16.0;
const MESSAGES_IF_BUSY: f64 = 4096.0;
const SNAPSHOT_BYTES: f64 = 128e6;
/// With this many messages in each on average, queues are taken never to run empty.
const BUSY_DEPTH: f64 = 4.0;
/// The members of a quorum queue, by default.
const MEMBERS: usize = 3;

impl Run {
    /// The size at which a node's write-ahead log is written out and begun again.
    pub fn log_bytes(&self) -> f64 {
        self.broker_config().get("raft.wal_max_size_bytes").and_then(|size| size.parse().ok()).unwrap_or(LOG_BYTES)
    }
}

pub(super) fn bytes_to_come(run: &Run, load: &Load) -> f64 {
    if run.queue_type() != "quorum" {
        return 0.0;
    }
    let (body, nodes) = (run.mean_message_bytes(), run.broker.nodes.len().max(1));
    let (members, rates) = (nodes.min(MEMBERS) as f64, run.queue_rates(load));
    let in_each_queue = match load.depth_per_queue {
        _ if !run.broker.version().frees_log_at_snapshots() => f64::INFINITY,
        ..BUSY_DEPTH => MESSAGES_IF_EMPTY,
        // The messages of one snapshot are freed at the next.
        _ => 2.0 * MESSAGES_IF_BUSY.min(SNAPSHOT_BYTES / body) + load.depth_per_queue,
    };
    let held_after = |seconds: f64| {
        let messages: f64 = rates.iter().map(|(queues, rate)| queues * (rate * seconds).min(in_each_queue)).sum();
        (members * messages).min(nodes as f64 * run.log_bytes() / (body + FILE_OVERHEAD_BYTES))
    };
    (held_after(HORIZON_S.max(load.age_s)) - held_after(load.age_s)) * (body + MEMORY_OVERHEAD_BYTES)
}
