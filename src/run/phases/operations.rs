//! What running the broker is like: timed probes and a restart, both outside the measured window.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::accounts::{count, count_at_least};
use crate::error::{Error, Result};
use crate::results::{Figure, Phase};
use crate::run::setup::{Measured, Setup};

const PROBE_DEADLINE: Duration = Duration::from_secs(300);
const RECOVERY_DEADLINE: Duration = Duration::from_secs(600);

pub async fn time_probes(setup: Setup<'_>) -> Result<Measured> {
    let (access, mut measured) = (&setup.broker.access, Measured::default());
    if !setup.run.operations.probes {
        return Ok(measured);
    }
    setup.timeline.enter(Phase::Operations, "timing a per-object scrape and a listing of the queues");
    if !access.prometheus.is_empty() {
        let (started, mut series) = (Instant::now(), 0);
        for node in &access.prometheus {
            series += node.with_deadline(PROBE_DEADLINE).count_data_lines(&["metrics", "per-object"]).await?;
        }
        measured = measured.with(Figure::ScrapeTime, started.elapsed().as_secs_f64());
        measured = measured.with(Figure::PrometheusSeries, series as f64);
    }
    if let Some(management) = &access.management {
        let (started, path) = (Instant::now(), ["api", "queues", &access.amqp[0].uri.vhost]);
        management.with_deadline(PROBE_DEADLINE).count_data_lines(&path).await?;
        measured = measured.with(Figure::ListQueuesTime, started.elapsed().as_secs_f64());
    }
    Ok(measured)
}

/// Times the outage that a restart is: from asking for the shutdown until every queue answers.
pub async fn restart(setup: Setup<'_>, remaining: u64) -> Result<Measured> {
    let (true, Some(broker)) = (setup.run.operations.restart, setup.broker.private()) else {
        return Ok(Measured::default());
    };
    setup.timeline.enter(Phase::Operations, "restarting the broker");
    let before = count_at_least(setup, remaining).await?;
    let (mut broker, nodes, started) = (broker.lock().await, 0..setup.run.broker.nodes as usize, Instant::now());
    for node in nodes.clone().rev() {
        broker.stop(node, false).await?;
    }
    nodes.clone().try_for_each(|node| broker.launch(node))?;
    setup.broker.probe.adopt(&broker);
    for node in nodes {
        broker.await_listeners(node).await?;
    }
    Ok(Measured::default()
        .with(Figure::RestartTime, (await_queues(setup).await? - started).as_secs_f64())
        .with(Figure::MessagesBeforeRestart, before as f64)
        .with(Figure::MessagesSurvived, count_at_least(setup, before).await? as f64))
}

/// When the round began in which every durable queue answered. The asking itself is not the broker's time.
async fn await_queues(setup: Setup<'_>) -> Result<Instant> {
    let deadline = Instant::now() + RECOVERY_DEADLINE;
    while Instant::now() < deadline {
        let (asked_at, mut all_there) = (Instant::now(), true);
        for group in setup.groups {
            let lasting = group.queues.durable && !group.queues_may_expire();
            let counted =
                count(setup, if lasting { group.declared_queues() } else { 0 }, |queue| group.queue_name(queue));
            all_there = all_there && counted.await.is_ok_and(|count| count.absent == 0);
        }
        if all_there {
            return Ok(asked_at);
        }
        sleep(Duration::from_millis(200)).await;
    }
    Err(Error::run("not every queue was usable 10 minutes after the restart"))
}
