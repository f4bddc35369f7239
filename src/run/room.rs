//! How much a broker has left before an alarm, and what each thing that a run creates may take of it. Pure.

use bytesize::ByteSize;

use crate::error::Error;
use crate::probe::Reading;
use crate::results::Gauge;
use crate::scenario::{Group, QueueType};

pub const HELP: &str =
    "run a smaller size and use `plan`; or, if nobody else depends on this broker, pass --allow-alarms";

/// A run stops this far below the memory watermark, and this far above the free-disk limit.
const MEMORY_MARGIN: f64 = 0.15;
const DISK_MARGIN_BYTES: f64 = (256 << 20) as f64;
/// Less room than this is not worth another batch.
const LEAST_ROOM_BYTES: f64 = (4 << 20) as f64;
const KIB: f64 = 1024.0;

/// What the worst node has left before the margin, or what one more thing may take of it.
#[derive(Debug, Clone, Copy)]
pub struct Room {
    pub memory_bytes: f64,
    pub disk_bytes: f64,
}

impl Room {
    /// Absent unless every node has given its memory. One that does not watch its disk has no disk alarm.
    pub fn of(nodes: &[Reading]) -> Option<Self> {
        let memory = |node: &Reading| {
            Some(node.limits.memory_bytes? * (1.0 - MEMORY_MARGIN) - node.gauges.get(&Gauge::MemoryUsedBytes)?)
        };
        let disk = |node: &Reading| {
            Some(node.gauges.get(&Gauge::DiskFreeBytes)? - node.limits.disk_free_bytes? - DISK_MARGIN_BYTES)
        };
        Some(Self {
            memory_bytes: nodes.iter().map(memory).collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::min)?,
            disk_bytes: nodes.iter().filter_map(disk).fold(f64::INFINITY, f64::min),
        })
    }

    // Each cost is about twice the most that has been measured.

    pub fn queue(group: &Group) -> Self {
        let kibibytes = if group.queues.kind == QueueType::Classic { 120.0 } else { 300.0 };
        Self { memory_bytes: kibibytes * KIB, disk_bytes: 32.0 * KIB }
    }

    pub fn binding() -> Self {
        Self { memory_bytes: 16.0 * KIB, disk_bytes: KIB }
    }

    pub fn connection(channels: u32) -> Self {
        Self { memory_bytes: KIB * (150.0 + 80.0 * f64::from(channels)), disk_bytes: 1.0 }
    }

    pub fn message(group: &Group) -> Self {
        let (bytes, copies) = (group.mean_message_bytes(), group.copies() as f64);
        Self { memory_bytes: copies * (3.0 * bytes + 3.0 * KIB), disk_bytes: copies * (2.0 * bytes + KIB) }
    }

    /// How many things of this cost fit in half the room.
    pub fn fits(self, cost: Self) -> u64 {
        let room = |left: f64| if left < LEAST_ROOM_BYTES { 0.0 } else { left / 2.0 };
        (room(self.memory_bytes) / cost.memory_bytes).min(room(self.disk_bytes) / cost.disk_bytes) as u64
    }

    pub fn stop(self, progress: &str) -> Error {
        let (alarm, margin) = if self.memory_bytes <= self.disk_bytes {
            ("memory", format!("{:.0}% below the watermark", 100.0 * MEMORY_MARGIN))
        } else {
            ("disk", format!("{} above the limit", ByteSize(DISK_MARGIN_BYTES as u64)))
        };
        Error::run(format!("stopped {progress}, to keep the broker from its {alarm} alarm (the margin is {margin})"))
            .help(HELP)
    }
}
