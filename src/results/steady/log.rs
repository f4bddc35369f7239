//! What quorum queues keep in memory of the node's write-ahead log, until the log is full or a snapshot frees it.

use super::{HORIZON_S, Load, Traffic};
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

/// The messages that each member of a group's queues holds in all, after this long and if the log never filled.
fn held_after(seconds: f64, &Traffic { group, depth_per_queue }: &Traffic, frees_at_snapshots: bool) -> f64 {
    let in_each_queue = match depth_per_queue {
        _ if !frees_at_snapshots => f64::INFINITY,
        ..BUSY_DEPTH => MESSAGES_IF_EMPTY,
        // The messages of one snapshot are freed at the next.
        _ => 2.0 * MESSAGES_IF_BUSY.min(SNAPSHOT_BYTES / group.mean_message_bytes()) + depth_per_queue,
    };
    group.queue_rates().iter().map(|(queues, rate)| queues * (rate * seconds).min(in_each_queue)).sum()
}

pub(super) fn bytes_to_come(run: &Run, load: &Load) -> f64 {
    let (nodes, frees_at_snapshots) = (run.broker.nodes.len().max(1), run.broker.version().frees_log_at_snapshots());
    let quorum = || load.groups.iter().filter(|traffic| traffic.group.queue_type() == "quorum");
    let bytes_after = |seconds: f64| {
        let held = |traffic| held_after(seconds, traffic, frees_at_snapshots);
        let bytes = |overhead: f64| {
            let each = quorum().map(|traffic| held(traffic) * (traffic.group.mean_message_bytes() + overhead));
            nodes.min(MEMBERS) as f64 * each.sum::<f64>()
        };
        bytes(MEMORY_OVERHEAD_BYTES) * (nodes as f64 * run.log_bytes() / bytes(FILE_OVERHEAD_BYTES).max(1.0)).min(1.0)
    };
    (bytes_after(HORIZON_S.max(load.age_s)) - bytes_after(load.age_s)).max(0.0)
}
