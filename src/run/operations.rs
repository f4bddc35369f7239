//! What running the broker is like: timed probes and a restart, both outside the measured window.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Session;
use crate::broker::admin::Admin;
use crate::error::{Error, Result};
use crate::results::{Figure, Phase};

const PROBE_DEADLINE: Duration = Duration::from_secs(300);
const RECOVERY_DEADLINE: Duration = Duration::from_secs(600);

impl Session<'_> {
    pub(super) async fn time_probes(&self) -> Result<()> {
        if !self.scenario.operations.probes {
            return Ok(());
        }
        self.enter(Phase::Operations, "timing a per-object scrape and a listing of the queues");
        let access = &self.broker.access;
        if !access.prometheus.is_empty() {
            let (started, mut series) = (Instant::now(), 0);
            for node in &access.prometheus {
                series += node.with_deadline(PROBE_DEADLINE).count_data_lines(&["metrics", "per-object"]).await?;
            }
            self.record(Figure::ScrapeTime, started.elapsed().as_secs_f64());
            self.record(Figure::PrometheusSeries, series as f64);
        }
        if let Some(management) = &access.management {
            let started = Instant::now();
            management
                .with_deadline(PROBE_DEADLINE)
                .count_data_lines(&["api", "queues", &access.amqp[0].uri.vhost])
                .await?;
            self.record(Figure::ListQueuesTime, started.elapsed().as_secs_f64());
        }
        Ok(())
    }

    /// Times the outage that a restart is: from asking for the shutdown until every queue answers.
    pub(super) async fn restart(&self) -> Result<()> {
        let (true, Some(broker)) = (self.scenario.operations.restart, self.broker.private()) else {
            return Ok(());
        };
        self.enter(Phase::Operations, "restarting the broker");
        let remaining = self.run.borrow().accounts.map_or(0, |accounts| accounts.remaining);
        let before = self.count_at_least(remaining).await?;
        let (mut broker, nodes, started) =
            (broker.lock().await, 0..self.scenario.broker.nodes as usize, Instant::now());
        for node in nodes.clone().rev() {
            broker.stop(node, false).await?;
        }
        nodes.clone().try_for_each(|node| broker.launch(node))?;
        self.broker.probe.adopt(&broker);
        for node in nodes {
            broker.await_listeners(node).await?;
        }
        let usable_at = self.await_queues().await?;
        self.record(Figure::RestartTime, (usable_at - started).as_secs_f64());
        self.record(Figure::MessagesBeforeRestart, before as f64);
        self.record(Figure::MessagesSurvived, self.count_at_least(before).await? as f64);
        Ok(())
    }

    /// When the round began in which every durable queue answered. The asking itself is not the broker's time.
    async fn await_queues(&self) -> Result<Instant> {
        let queues = if self.scenario.queues.durable && !self.topology.queues_may_expire() {
            self.scenario.queue_count()
        } else {
            0
        };
        let deadline = Instant::now() + RECOVERY_DEADLINE;
        while Instant::now() < deadline {
            let asked_at = Instant::now();
            if let Ok(admin) = Admin::open(&self.broker.access.amqp).await {
                let counted = admin.count(queues, |queue| self.topology.queue_name(queue)).await;
                admin.close().await;
                if counted.is_ok_and(|count| count.absent == 0) {
                    return Ok(asked_at);
                }
            }
            sleep(Duration::from_millis(200)).await;
        }
        Err(Error::run("not every queue was usable 10 minutes after the restart"))
    }
}
