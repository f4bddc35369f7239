//! After the traffic: asks the broker what it still holds and what it discarded, and settles the accounts.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Session;
use super::generators::Step;
use crate::broker::admin::{Admin, Count};
use crate::client::{Evidence, Report};
use crate::error::{Error, Result};
use crate::results::{Gauge, Phase};

/// A queue's count can trail a requeue by a moment, and a stream's by a tick of 5 s.
const COUNT_PATIENCE: Duration = Duration::from_secs(7);
const COUNT_PAUSE: Duration = Duration::from_millis(500);

impl Session<'_> {
    /// Closes the clients, and gives every message its outcome.
    pub(super) async fn account(&self) -> Result<()> {
        let (mut report, mut evidence) = (self.close_clients().await?, Evidence::default());
        let deadline = Instant::now() + COUNT_PATIENCE;
        let open = report.unsettled != Default::default();
        for attempt in (0..).take_while(|_| open) {
            let late = Instant::now() > deadline && attempt > 0;
            evidence = self.gather_evidence(evidence.in_queues).await?;
            // Only after the count, so that no message falls between the queues and the dead-letter queue.
            let unread = self.read_dead_letters().await?;
            report = self.close_clients().await?;
            // A busy quorum queue answers 0, so a count that leaves a message unexplained is tried again.
            let (accounts, _) = report.accounts(&self.topology, Some(&evidence));
            let unexplained = accounts.lost + accounts.unconfirmed > report.unsettled.unconfirmed;
            if late || !(unread || (unexplained && !self.loss_expected(&report))) {
                break;
            }
            sleep(COUNT_PAUSE).await;
        }
        self.queues_expired.set(evidence.queues_expired(&self.topology));
        self.keep_accounts(&report, Some(&evidence));
        Ok(())
    }

    pub(super) fn keep_accounts(&self, report: &Report, evidence: Option<&Evidence>) {
        let ((accounts, removals), mut run) = (report.accounts(&self.topology, evidence), self.run.borrow_mut());
        (run.accounts, run.removals, run.loss_expected) = (Some(accounts), removals, self.loss_expected(report));
    }

    /// A fault that never struck explains no loss.
    fn loss_expected(&self, report: &Report) -> bool {
        self.scenario.expects_loss() && (self.scenario.outage.is_some() || report.tally.counters.crashes > 0)
    }

    async fn close_clients(&self) -> Result<Report> {
        self.generators.perform(Step::Close).await?;
        self.generators.results().map(|(report, _)| report).ok_or_else(|| Error::run("a share handed in no results"))
    }

    async fn gather_evidence(&self, most_so_far: u64) -> Result<Evidence> {
        let Count { messages, absent } = self.count_messages().await?;
        let discarded = match self.discarded_before.get().filter(|_| self.scenario.outage.is_none()) {
            Some(before) => self.broker.probe.discards().await.and_then(|now| now.since(before)),
            None => None,
        };
        let alone = self.run.borrow().gauge(Phase::Baseline, Gauge::Connections) == Some(0.0);
        Ok(Evidence {
            in_queues: messages.max(most_so_far),
            absent_queues: absent,
            elapsed: self.epoch.elapsed(),
            discarded,
            counters_alone: self.broker.in_force.unread && alone,
        })
    }

    /// Reads the dead-letter queues, and says whether they still hold anything.
    async fn read_dead_letters(&self) -> Result<bool> {
        if !self.scenario.has_dead_letter_queue() {
            return Ok(false);
        }
        self.generators.perform(Step::ReadDeadLetters).await?;
        Ok(self.count(self.runner.shares(), |share| self.topology.dead_letter_queue(share)).await?.messages > 0)
    }

    /// The messages in the run's queues, and those that wait to be retried.
    pub(super) async fn count_messages(&self) -> Result<Count> {
        let (queues, retries) = (self.scenario.queue_count(), self.scenario.retry_delay().is_some());
        let name = |queue| if queue == queues { self.topology.retry_queue() } else { self.topology.queue_name(queue) };
        self.count(queues + u32::from(retries), name).await
    }

    /// The same, counted again for a while if it is below `expected`.
    pub(super) async fn count_at_least(&self, expected: u64) -> Result<u64> {
        let deadline = Instant::now() + COUNT_PATIENCE;
        let mut most = self.count_messages().await?.messages;
        while most < expected && Instant::now() < deadline {
            sleep(COUNT_PAUSE).await;
            most = most.max(self.count_messages().await?.messages);
        }
        Ok(most)
    }

    async fn count(&self, queues: u32, name: impl Fn(u32) -> String) -> Result<Count> {
        let admin = Admin::open(&self.broker.access.amqp).await?;
        let count = admin.count(queues, name).await;
        admin.close().await;
        count
    }
}
