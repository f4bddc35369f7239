//! Gives every copy its one outcome. A missing copy is `dropped` only on evidence, and is otherwise `lost`. Pure.

use std::time::Duration;

use super::ledger::Unsettled;
use super::tally::Report;
use crate::rabbitmq::Bounds;
use crate::results::{Accounts, Discards, Removal};
use crate::scenario::{QueueType, Span};
use crate::topology::Topology;

const BY_GATEWAY: &str = "the gateway, because their clients were offline";

/// What the broker said once the clients had left.
#[derive(Debug, Clone, Copy, Default)]
pub struct Evidence {
    pub in_queues: u64,
    pub absent_queues: u32,
    /// Since the queues were declared.
    pub elapsed: Duration,
    /// By the broker's own counters, which include other people's messages.
    pub discarded: Option<Discards>,
    /// Policies could not be read, and nobody else was using the broker: its counters are then all there is to go by.
    pub counters_alone: bool,
}

impl Evidence {
    pub fn queues_expired(&self, topology: &Topology) -> bool {
        let long_enough = topology.bounds.expires_ms.is_some_and(|ms| self.elapsed >= Duration::from_millis(ms));
        self.absent_queues > 0 && long_enough && topology.queues_may_expire()
    }
}

impl Report {
    /// The most times that a message can have gone back into a queue.
    fn requeues(&self, topology: &Topology) -> u64 {
        let (counters, consumers) = (self.tally.counters, &topology.consumers);
        let held = if consumers.prefetch == 0 { counters.published } else { consumers.prefetch.into() };
        let channels_lost =
            (counters.crashes + counters.reconnects) * u64::from(consumers.per_connection) + counters.timeouts;
        channels_lost.saturating_mul(held).saturating_add(counters.failed)
    }

    /// Each limit, with the most copies that it can have removed.
    fn limits(&self, topology: &Topology, evidence: &Evidence) -> Vec<Removal> {
        let (bounds, own) = (topology.bounds, topology.own_bounds());
        let (removable, requeues, counters) = (self.removable, self.requeues(topology), self.tally.counters);
        let counted = |count: fn(Discards) -> u64| evidence.discarded.map_or(u64::MAX, count);
        let span = |ms| Span(Duration::from_millis(ms));
        let mut limits = Vec::new();
        if topology.drops_for_offline() {
            let for_offline = self.unsettled.for_offline;
            let (limit, messages) = match topology.gateway {
                Some(_) if topology.storm.is_some() => (BY_GATEWAY, counters.dropped_by_gateway),
                Some(_) => (BY_GATEWAY, for_offline.min(counters.dropped_by_gateway)),
                None => ("the broker, because an offline client has no queue", for_offline),
            };
            limits.push(Removal { limit: limit.to_owned(), messages, own: true });
        }
        if topology.has_only_mailboxes() {
            // Without the broker's count, a fault that the scenario asked for is the likelier cause.
            let unexplained = evidence.discarded.is_none() && topology.expects_loss();
            let messages = if unexplained { 0 } else { counted(|it| it.overflowed) };
            limits.push(Removal { limit: "the mailbox limit of QoS 0".to_owned(), messages, own: false });
        }
        let mut add = |limit: fn(Bounds) -> Option<u64>, name: &dyn Fn(u64) -> String, messages: u64| {
            let removal = |value| Removal { limit: name(value), messages, own: limit(own) == Some(value) };
            limits.extend(limit(bounds).map(removal));
        };
        let in_expired_queues = if evidence.queues_expired(topology) { u64::MAX } else { 0 };
        add(|it| it.expires_ms, &|ms| format!("a queue expiry of {}", span(ms)), in_expired_queues);
        // What any other limit removes goes to the dead-letter queue, if there is one.
        if topology.queues.dead_letter {
            return limits;
        }

        let times = counters.crashes + counters.reconnects + counters.timeouts;
        let passed_limit =
            bounds.delivery_limit.filter(|limit| times > *limit).map_or(0, |limit| requeues / (limit + 1));
        let passed_limit = passed_limit.min(counted(|it| it.delivery_limit));
        add(|it| it.delivery_limit, &|limit| format!("a delivery limit of {limit}"), passed_limit);

        let expired =
            removable.aged - if requeues == 0 && topology.priorities.len() < 2 { removable.overtaken } else { 0 };
        let past_ttl = expired.min(counted(|it| it.expired));
        add(|it| it.message_ttl_ms, &|ms| format!("a message TTL of {}", span(ms)), past_ttl);
        add(|it| it.max_age_ms, &|ms| format!("a maximum age of {}", span(ms)), expired);

        // What the consumers still held when they left went back too.
        let unfinished =
            counters.delivered.saturating_sub(counters.acked + counters.duplicated + counters.deduplicated);
        let mut overflowed = removable.overflowed.saturating_add(requeues).saturating_add(unfinished);
        overflowed = overflowed.min(counters.published.saturating_sub(topology.capacity()) * topology.copies());
        if !topology.overflows_unseen() {
            overflowed = 0;
        } else if !bounds.rejects_when_full() && topology.queues.kind != QueueType::Stream {
            overflowed = overflowed.min(counted(|it| it.overflowed));
        }
        match bounds.max_length {
            Some(_) => add(|it| it.max_length, &|length| format!("a length limit of {length}"), overflowed),
            None => add(|it| it.max_bytes, &|bytes| format!("a length limit of {bytes} bytes"), overflowed),
        }
        if let Some(discarded) = evidence.discarded.filter(|_| evidence.counters_alone) {
            let explained = limits.iter().map(|limit| limit.messages).fold(0, u64::saturating_add);
            let messages = discarded.total().saturating_sub(explained);
            limits.push(Removal { limit: "a policy that this user cannot read".to_owned(), messages, own: false });
        }
        limits
    }

    /// Of the messages that remain, those that wait for a client that never connects.
    pub fn waiting_for_offline(&self, accounts: &Accounts) -> u64 {
        accounts.remaining.saturating_sub(self.unsettled.awaited()).min(self.unsettled.for_offline)
    }

    /// Where the broker could not be asked, what it accepted is taken to be there, since no loss has been shown.
    pub fn accounts(&self, topology: &Topology, evidence: Option<&Evidence>) -> (Accounts, Vec<Removal>) {
        let (counters, Unsettled { rejected, unroutable, unconfirmed, accepted, .. }) =
            (self.tally.counters, self.unsettled);
        let confirms = topology.publishers.confirm_window > 0;
        let in_queues = evidence.map_or(if confirms { accepted } else { 0 }, |evidence| evidence.in_queues);
        let remaining = in_queues.min(accepted + unconfirmed);
        let gone = accepted.saturating_sub(remaining);

        let mut unexplained = gone;
        let mut removals = evidence.map(|evidence| self.limits(topology, evidence)).unwrap_or_default();
        removals.retain_mut(|removal| {
            removal.messages = removal.messages.min(unexplained);
            unexplained -= removal.messages;
            removal.messages > 0
        });
        let (dropped, lost) = (gone - unexplained, if confirms { unexplained } else { 0 });
        let accounts = Accounts {
            published: counters.published,
            unsent: counters.unsent,
            confirmed: counters.confirmed,
            expected: counters.published * topology.copies(),
            acked: counters.acked,
            dead_lettered: counters.dead_lettered,
            rejected,
            unroutable,
            dropped,
            remaining,
            unconfirmed: accepted + unconfirmed - remaining - dropped - lost,
            lost,
            redelivered: counters.redelivered,
            duplicated: counters.duplicated,
            deduplicated: counters.deduplicated,
            reordered: counters.reordered,
            failed: counters.failed,
            foreign: counters.foreign,
        };
        (accounts, removals)
    }
}

#[cfg(test)]
mod tests;
