//! Keeps a run on somebody else's broker short of an alarm, which would block every publisher there.

use std::ops::Range;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use tokio::time::sleep;

use super::Session;
use super::forecast::{Moment, RoomForecast};
use crate::error::{Error, Result};
use crate::probe::Reading;
use crate::results::Gauge;
use crate::scenario::{QueueType, Scenario};

pub const HELP: &str =
    "run a smaller size and use `plan`; or, if nobody else depends on this broker, pass --allow-alarms";

/// A run stops this far below the memory watermark, and this far above the free-disk limit.
const MEMORY_MARGIN: f64 = 0.15;
const DISK_MARGIN_BYTES: f64 = (256 << 20) as f64;
/// Less room than this is not worth another batch.
const LEAST_ROOM_BYTES: f64 = (4 << 20) as f64;
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// How long a load goes on with no reading of a node: enough for one request to fail and the next to be answered.
const LONGEST_BLIND: Duration = Duration::from_millis(2500);
/// The time that stopping takes.
pub const BRAKING: Duration = Duration::from_secs(1);
/// With this much room it is looked at less often.
const PLENTY_BYTES: f64 = 4e9;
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

    pub fn queue(scenario: &Scenario) -> Self {
        Self {
            memory_bytes: KIB * if scenario.queues.kind == QueueType::Classic { 120.0 } else { 300.0 },
            disk_bytes: 32.0 * KIB,
        }
    }

    pub fn binding() -> Self {
        Self { memory_bytes: 16.0 * KIB, disk_bytes: KIB }
    }

    pub fn connection(channels: u32) -> Self {
        Self { memory_bytes: KIB * (150.0 + 80.0 * f64::from(channels)), disk_bytes: 1.0 }
    }

    pub fn message(scenario: &Scenario) -> Self {
        let (bytes, copies) = (scenario.mean_message_bytes(), scenario.copies() as f64);
        Self { memory_bytes: copies * (3.0 * bytes + 3.0 * KIB), disk_bytes: copies * (2.0 * bytes + KIB) }
    }

    /// How many things of this cost fit in half the room.
    fn fits(self, cost: Self) -> u64 {
        let room = |left: f64| if left < LEAST_ROOM_BYTES { 0.0 } else { left / 2.0 };
        (room(self.memory_bytes) / cost.memory_bytes).min(room(self.disk_bytes) / cost.disk_bytes) as u64
    }

    fn stop(self, progress: &str) -> Error {
        let (alarm, margin) = if self.memory_bytes <= self.disk_bytes {
            ("memory", format!("{:.0}% below the watermark", 100.0 * MEMORY_MARGIN))
        } else {
            ("disk", format!("{} above the limit", ByteSize(DISK_MARGIN_BYTES as u64)))
        };
        Error::run(format!("stopped {progress}, to keep the broker from its {alarm} alarm (the margin is {margin})"))
            .help(HELP)
    }
}

fn blind(progress: &str) -> Error {
    Error::run(format!("stopped {progress}: the broker gives no fresh figures, so there is no telling how near an alarm it is"))
        .help("check that its management API or Prometheus answers in time; or, if nobody else depends on it, pass --allow-alarms")
}

impl Session<'_> {
    fn guarded(&self) -> bool {
        self.runner.existing.is_some_and(|existing| !existing.allow_alarms)
    }

    /// Creates `total` things. Under guard it does so in batches, each sized on a reading taken after the last.
    pub(super) async fn in_batches(
        &self,
        total: u64,
        things: &str,
        cost: Room,
        create: impl AsyncFn(Range<u64>) -> Result<()>,
    ) -> Result<Duration> {
        let (mut done, mut worked, mut stale) = (0, Duration::ZERO, false);
        while done < total {
            let mut batch = total - done;
            if self.guarded() {
                batch =
                    batch.min(self.next_batch(cost, batch, stale, &format!("after {done} of {total} {things}")).await?);
            }
            let started = Instant::now();
            create(done..done + batch).await?;
            (done, worked, stale) = (done + batch, worked + started.elapsed(), true);
        }
        Ok(worked)
    }

    async fn next_batch(&self, cost: Room, left: u64, stale: bool, progress: &str) -> Result<u64> {
        let (probe, now) = (&self.broker.probe, Instant::now());
        let nodes = probe.read(None);
        let room = Room::of(&nodes);
        // Work that is small beside the room need not wait for the broker's next report.
        if !stale && room.is_some_and(|room| room.fits(cost) / 4 >= left) {
            return Ok(left);
        }
        sleep(BRAKING).await;
        let live = nodes.iter().all(|node| node.memory_as_of >= Some(now))
            && room.is_some_and(|room| room.disk_bytes > 4.0 * cost.disk_bytes * left as f64);
        let fresh = live || probe.await_reports(now + BRAKING).await;
        let room = Room::of(&probe.read(None)).filter(|_| fresh).ok_or_else(|| blind(progress))?;
        Some(room.fits(cost)).filter(|batch| *batch > 0).ok_or_else(|| room.stop(progress))
    }

    /// The run's messages that take room on the broker. A log keeps what has been consumed too.
    fn messages_held(&self) -> f64 {
        let counters = self.generators.generator.counters();
        let consumed =
            if self.scenario.queues.kind == QueueType::Classic { counters.acked / self.scenario.copies() } else { 0 };
        counters.published.saturating_sub(counters.refused + consumed) as f64 * f64::from(self.runner.shares())
    }

    /// Ends, with the reason, if traffic is about to use up the room, or if any node's room is no longer known.
    pub(super) async fn watch_room(&self) -> Error {
        if !self.guarded() {
            return std::future::pending().await;
        }
        let (probe, started) = (&self.broker.probe, Instant::now());
        let (mut forecast, mut latest) = (RoomForecast::new(Room::message(self.scenario)), None);
        loop {
            let (nodes, at, held) = (probe.read(None), started.elapsed(), self.messages_held());
            let progress = format!("{:.0} s into the load, with about {held} messages on the broker", at.as_secs_f64());
            let as_of = nodes.iter().map(|node| node.memory_as_of).min().flatten().unwrap_or(started);
            latest = Room::of(&nodes).map(|room| (room, as_of, at)).or(latest);
            let answered_at = latest.map_or(Duration::ZERO, |(.., answered_at)| answered_at);
            let stuck = latest.is_some_and(|(_, as_of, _)| as_of.elapsed() > probe.stale_after());
            if at - answered_at > LONGEST_BLIND || stuck {
                return blind(&progress);
            }
            let left = latest.map(|(room, as_of, _)| {
                forecast.after(Moment { at, held, room }, as_of.saturating_duration_since(started))
            });
            match left {
                Some(left) if left.memory_bytes <= 0.0 || left.disk_bytes <= 0.0 => return left.stop(&progress),
                Some(left) if left.memory_bytes > PLENTY_BYTES => sleep(3 * WATCH_INTERVAL).await,
                _ => sleep(WATCH_INTERVAL).await,
            }
        }
    }
}
