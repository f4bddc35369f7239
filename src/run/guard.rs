//! Keeps a run on somebody else's broker short of an alarm, which would block every publisher there.

use std::ops::Range;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::forecast::{BRAKING, Moment, RoomForecast};
use super::room::Room;
use super::setup::Setup;
use crate::error::{Error, Result};
use crate::probe::Probe;
use crate::scenario::QueueType;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// How long a load goes on with no reading of a node: enough for one request to fail and the next to be answered.
const LONGEST_BLIND: Duration = Duration::from_millis(2500);
/// With this much room it is looked at less often.
const PLENTY_BYTES: f64 = 4e9;

fn blind(progress: &str) -> Error {
    Error::run(format!("stopped {progress}: the broker gives no fresh figures, so there is no telling how near an alarm it is"))
        .help("check that its management API or Prometheus answers in time; or, if nobody else depends on it, pass --allow-alarms")
}

fn guarded(setup: Setup) -> bool {
    setup.runner.existing.is_some_and(|existing| !existing.allow_alarms)
}

/// Creates `total` things. Under guard it does so in batches, each sized on a reading taken after the last.
pub async fn in_batches(
    setup: Setup<'_>,
    total: u64,
    things: &str,
    cost: Room,
    mut create: impl AsyncFnMut(Range<u64>) -> Result<()>,
) -> Result<Duration> {
    let (mut done, mut worked, mut stale) = (0, Duration::ZERO, false);
    while done < total {
        let mut batch = total - done;
        if guarded(setup) {
            let progress = format!("after {done} of {total} {things}");
            batch = batch.min(next_batch(&setup.broker.probe, cost, batch, stale, &progress).await?);
        }
        let started = Instant::now();
        create(done..done + batch).await?;
        (done, worked, stale) = (done + batch, worked + started.elapsed(), true);
    }
    Ok(worked)
}

async fn next_batch(probe: &Probe, cost: Room, left: u64, stale: bool, progress: &str) -> Result<u64> {
    let now = Instant::now();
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

/// The run's messages that take room on the broker, each as its part of one that costs `dearest`. A log keeps what has
/// been consumed too.
fn messages_held(setup: Setup, dearest: Room) -> f64 {
    let held = setup.groups.iter().zip(setup.shares.own.counters()).map(|(group, counters)| {
        let consumed = if group.queues.kind == QueueType::Classic { counters.acked / group.copies() } else { 0 };
        let cost = Room::message(group);
        let part = (cost.memory_bytes / dearest.memory_bytes).max(cost.disk_bytes / dearest.disk_bytes);
        counters.published.saturating_sub(counters.refused + consumed) as f64 * part
    });
    held.sum::<f64>() * f64::from(setup.runner.shares())
}

/// Ends, with the reason, if traffic is about to use up the room, or if any node's room is no longer known.
pub async fn watch_room(setup: Setup<'_>) -> Error {
    if !guarded(setup) {
        return std::future::pending().await;
    }
    let (probe, started) = (&setup.broker.probe, Instant::now());
    let dearest =
        setup.groups.iter().map(|group| Room::message(group)).max_by(|a, b| a.memory_bytes.total_cmp(&b.memory_bytes));
    let dearest = dearest.expect("a workload has a group");
    let (mut forecast, mut latest) = (RoomForecast::new(dearest), None);
    loop {
        let (nodes, at, held) = (probe.read(None), started.elapsed(), messages_held(setup, dearest));
        let progress = format!("{:.0} s into the load, with about {held:.0} messages on the broker", at.as_secs_f64());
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
