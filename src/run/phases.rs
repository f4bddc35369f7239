//! A run from top to bottom: each phase, and the checkpoint that ends it.

use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::Session;
use super::generators::Step;
use super::guard::Room;
use crate::broker::admin::Admin;
use crate::client::Profile;
use crate::error::{Error, Result};
use crate::numerals::counted;
use crate::probe::Wait;
use crate::results::{Figure, Gauge, Phase, PhaseSpan, Status};

/// For the clients of a broken run to leave, on every share.
const WIND_DOWN_DEADLINE: Duration = Duration::from_secs(60);

impl Session<'_> {
    pub(super) async fn phases(&self) -> Result<()> {
        let wanted = self.scenario.checkpoints();
        if let Some(leader) = self.runner.leader {
            leader.begin(&self.topology, &self.broker.access.amqp[0].uri.vhost, self.epoch).await?;
        }
        self.baseline().await?;
        self.declare().await?;
        if let Some(backlog) = &self.scenario.backlog {
            self.fill(backlog.messages).await?;
        }
        if wanted.contains(&Phase::Connected) {
            self.connect().await?;
        }
        let traffic = async {
            match (self.runner.search, Profile::of(self.scenario)) {
                (Some(target), Some(profile)) => self.search(target, &profile).await?,
                (None, Some(profile)) => self.load(&profile).await?,
                (_, None) => {}
            }
            if wanted.contains(&Phase::Drained) { self.drain().await } else { Ok(()) }
        };
        tokio::select! {
            outcome = Box::pin(traffic) => outcome?,
            stopped = self.watch_room() => return Err(stopped),
        }
        self.time_probes().await?;

        self.account().await?;
        self.restart().await?;
        self.delete().await
    }

    async fn baseline(&self) -> Result<()> {
        self.enter(Phase::Baseline, "reading the broker before anything is created");
        if self.topology.may_discard() || self.broker.in_force.unread {
            self.discarded_before.set(self.broker.probe.discards().await);
        }
        self.settle(Phase::Baseline).await
    }

    async fn declare(&self) -> Result<()> {
        let (topology, queues) = (&self.topology, self.scenario.queue_count());
        self.enter(Phase::Declared, &format!("declaring {}", counted(queues.into(), "queue")));
        self.declared.set(Some(0));
        self.broker.set_policy(topology, true).await?;
        let admin = Admin::open(&self.broker.access.amqp).await?;
        admin.declare_frame(topology).await?;
        let narrow = |batch: std::ops::Range<u64>| batch.start as u32..batch.end as u32;
        let declaring = self
            .in_batches(queues.into(), "queues", Room::queue(self.scenario), async |batch| {
                self.declared.set(Some(batch.end as u32));
                admin.declare_queues(topology, narrow(batch)).await
            })
            .await?;
        let binding = self
            .in_batches(topology.binding_count().into(), "bindings", Room::binding(), async |batch| {
                admin.bind(topology, narrow(batch)).await
            })
            .await?;
        admin.close().await;
        self.record(Figure::DeclareTime, (declaring + binding).as_secs_f64());
        self.record(Figure::Bindings, topology.binding_count().into());
        self.settle(Phase::Declared).await
    }

    /// Takes `total` things through a step that is told which part of them to reach.
    async fn ramp(&self, total: u64, things: &str, cost: Room, step: fn(f64) -> Step) -> Result<Duration> {
        self.in_batches(total, things, cost, async |batch| {
            self.generators.perform(step(batch.end as f64 / total as f64)).await
        })
        .await
    }

    async fn connect_publishers(&self) -> Result<Duration> {
        self.ramp(self.scenario.publishers.count.into(), "publishers", Room::connection(1), Step::ConnectPublishers)
            .await
    }

    async fn fill(&self, messages: u64) -> Result<()> {
        self.enter(Phase::Backlog, &format!("publishing a backlog of {}", counted(messages, "message")));
        self.connect_publishers().await?;
        let filling = self.ramp(messages, "messages of the backlog", Room::message(self.scenario), Step::Fill).await?;
        self.generators.perform(Step::ClosePublishers).await?;
        self.record(Figure::FillTime, filling.as_secs_f64());
        self.settle(Phase::Backlog).await
    }

    async fn connect(&self) -> Result<()> {
        let consumers = &self.scenario.consumers;
        let count = u64::from(self.scenario.queue_count()) * u64::from(consumers.per_queue);
        let (connections, channels) =
            (count.div_ceil(consumers.per_connection.into()), count.min(consumers.per_connection.into()));
        let activity = format!("connecting {} over {}", counted(count, "consumer"), counted(connections, "connection"));
        self.enter(Phase::Connected, &activity);
        let mut connecting = self
            .ramp(connections, "consumer connections", Room::connection(channels as u32), Step::ConnectConsumers)
            .await?;
        if self.scenario.load.is_some() {
            connecting += self.connect_publishers().await?;
        }
        self.record(Figure::ConnectTime, connecting.as_secs_f64());
        self.settle(Phase::Connected).await
    }

    async fn drain(&self) -> Result<()> {
        self.enter(Phase::Drained, "waiting for the last messages");
        // Under load the wait began when the last message was due, some probes ago.
        let from_s = self.timeline.borrow().load_ended_s.unwrap_or(self.elapsed_s());
        self.generators.perform(Step::Drain).await?;
        if let Some(counters) = self.generators.counters().filter(|counters| counters.acked > 0) {
            self.record(Figure::DrainTime, (counters.last_processed_ns as f64 / 1e9 - from_s).max(0.0));
        }
        self.settle(Phase::Drained).await
    }

    async fn delete(&self) -> Result<()> {
        self.enter(Phase::Deleted, &format!("deleting {}", counted(self.scenario.queue_count().into(), "queue")));
        let started = Instant::now();
        self.remove_topology().await?;
        self.record(Figure::DeleteTime, started.elapsed().as_secs_f64());
        self.settle(Phase::Deleted).await
    }

    async fn remove_topology(&self) -> Result<()> {
        let Some(declared) = self.declared.get() else {
            return Ok(());
        };
        let admin = Admin::open(&self.broker.access.amqp).await?;
        admin.delete(&self.topology, declared).await?;
        admin.close().await;
        self.broker.set_policy(&self.topology, false).await?;
        self.declared.set(None);
        Ok(())
    }

    /// Ends a run that broke or was interrupted: keeps what it has, and removes what it made.
    pub(super) async fn wind_down(&self, cause: &Error) -> Result<()> {
        self.run.borrow_mut().degrade(Status::Partial, cause.to_string());
        self.runner.observer.say(&format!("{}; cleaning up", cause.message));
        if self.run.borrow().accounts.is_none() {
            self.generators.generator.cut_short();
            let _ = timeout(WIND_DOWN_DEADLINE, self.generators.perform(Step::Close)).await;
            self.generators.generator.close().await;
            if let Some((report, _)) = self.generators.results() {
                self.keep_accounts(&report, None);
            }
        }
        if self.broker.private().is_some() { Ok(()) } else { self.remove_topology().await }
    }

    pub(super) fn elapsed_s(&self) -> f64 {
        self.epoch.elapsed().as_secs_f64()
    }

    pub(super) fn enter(&self, phase: Phase, activity: &str) {
        let (phases, now_s) = (&mut self.run.borrow_mut().phases, self.elapsed_s());
        if phases.last().is_none_or(|current| current.phase != phase) {
            phases.last_mut().into_iter().for_each(|previous| previous.end_s = now_s);
            phases.push(PhaseSpan { phase, start_s: now_s, end_s: now_s });
        }
        self.runner.observer.phase(phase, activity);
    }

    pub(super) fn record(&self, figure: Figure, value: f64) {
        if value.is_finite() {
            self.run.borrow_mut().figures.insert(figure, value);
        }
    }

    /// Waits the scenario's fixed time, and takes the checkpoint.
    async fn settle(&self, phase: Phase) -> Result<()> {
        let since = Instant::now();
        let own_depth = if matches!(phase, Phase::Declared | Phase::Deleted) {
            Some(0.0)
        } else {
            self.generators.counters().and_then(|counters| self.own_depth(&counters))
        };
        // Until the baseline is read, a broker is expected to be empty.
        let depth = own_depth.map(|own| own + self.baseline_depth().unwrap_or(0.0));
        let cpu_share =
            self.checkpoint(Wait { phase, since, until: since + self.scenario.measure.settle.0, depth }).await?;
        if let (Phase::Declared | Phase::Connected, Some(share)) = (phase, cpu_share) {
            self.record(Figure::BrokerIdleCpu, 100.0 * share);
        }
        Ok(())
    }

    pub(super) fn baseline_depth(&self) -> Option<f64> {
        self.run.borrow().gauge(Phase::Baseline, Gauge::QueueDepth)
    }

    pub(super) async fn checkpoint(&self, wait: Wait) -> Result<Option<f64>> {
        let (mut checkpoint, cpu_share) = self.broker.probe.checkpoint(wait, self.epoch).await;
        let away = wait.phase == Phase::Loaded && self.scenario.outage.is_some();
        if self.broker.private().is_some() && !away && self.broker.probe.cpu().is_none() {
            return Err(Error::run("the broker has died"));
        }
        // The sign of life and the shares' control queues are not the scenario's.
        let (workspace, control_queues) =
            (u32::from(self.broker.private().is_none()), self.runner.leader.map_or(0, |leader| leader.count()));
        for (gauge, own) in [
            (Gauge::Connections, workspace + control_queues),
            (Gauge::Queues, workspace + control_queues),
            (Gauge::Channels, control_queues),
            (Gauge::Consumers, control_queues),
        ] {
            checkpoint.gauges.entry(gauge).and_modify(|count| *count = (*count - f64::from(own)).max(0.0));
        }
        if let [only] = &mut checkpoint.nodes[..] {
            only.gauges.clone_from(&checkpoint.gauges);
        }
        self.sample(Some(&checkpoint));
        let checkpoints = &mut self.run.borrow_mut().checkpoints;
        checkpoints.retain(|earlier| earlier.phase != wait.phase);
        checkpoints.push(checkpoint);
        Ok(cpu_share)
    }
}
