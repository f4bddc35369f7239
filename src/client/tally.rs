//! What the clients counted, in a form that adds up over threads and over machines. Pure.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ledger::Unsettled;
use super::limits::Removable;
use crate::results::{Histogram, Timing, Worker};
use crate::scenario::{Ack, Group, QueueType};

/// Declares counts that merge field by field, each in its own way.
macro_rules! counts {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $merge:ident,)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, derive_more::Sum)]
        pub struct $name {
            $($(#[$doc])* pub $field: u64,)*
        }

        impl std::ops::Add for $name {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self { $($field: self.$field.$merge(other.$field),)* }
            }
        }
    };
}

counts! {
    /// Over the whole run.
    Counters {
        published: saturating_add,
        /// Those of them that were for a client that never connects.
        for_offline: saturating_add,
        unsent: saturating_add,
        confirmed: saturating_add,
        /// Sent, and neither confirmed nor refused yet.
        in_flight: saturating_add,
        /// Rejected, unroutable, or in flight when their connection ended.
        refused: saturating_add,
        delivered: saturating_add,
        redelivered: saturating_add,
        acked: saturating_add,
        dead_lettered: saturating_add,
        duplicated: saturating_add,
        deduplicated: saturating_add,
        reordered: saturating_add,
        failed: saturating_add,
        /// Failed for the last time, and so on their way to the dead-letter queue.
        given_up: saturating_add,
        foreign: saturating_add,
        /// Being worked on now.
        in_hand: saturating_add,
        /// In the queues now, unless something took them unseen. The generator works it out from the others.
        waiting: saturating_add,
        replies: saturating_add,
        reply_timeouts: saturating_add,
        /// By the gateways' own count, less those that a client had processed.
        dropped_by_gateway: saturating_add,
        crashes: saturating_add,
        timeouts: saturating_add,
        reconnects: saturating_add,
        storm_dropped: saturating_add,
        storm_returned: saturating_add,
        storm_failed_connects: saturating_add,
        /// From the end of a storm's time away until the last connection was back, and had caught up.
        storm_reconnect_ns: max,
        storm_recovery_ns: max,
        churned: saturating_add,
        abandoned: saturating_add,
        blocked_ns: max,
        last_processed_ns: max,
        /// The longest that a message had waited when work on it began, since this was last read.
        oldest_ns: max,
    }
}

counts! {
    /// Within the measured window.
    Window {
        published: saturating_add,
        acked: saturating_add,
        /// Messages that were planned in it, sent or not, less those that were sent to an offline client.
        planned: saturating_add,
        /// Sends that were due in it, and those that the generator itself made very late.
        due: saturating_add,
        late_by_generator: saturating_add,
        /// The longest that a consumer was off its queue, or that a message was kept from one with nothing else to do.
        longest_gap_ns: max,
        /// The busiest thread's time off its wait for events.
        busy_ns: max,
        generator_cpu_ns: saturating_add,
    }
}

impl Counters {
    #[must_use]
    pub fn with_waiting(self, group: &Group) -> Self {
        let dropped = if group.drops_for_offline() { self.for_offline } else { 0 };
        let accepted = self.published.saturating_sub(self.in_flight + self.refused + dropped) * group.copies();
        let waiting = match (group.queues.kind, group.consumers.ack) {
            (QueueType::Stream, _) => accepted / group.readers_per_queue(),
            (_, Ack::Auto) => accepted.saturating_sub(self.delivered),
            _ => accepted.saturating_sub(self.acked + self.dead_lettered),
        };
        Self { waiting, ..self }
    }

    /// The traffic `part` of the way from these counts to later ones.
    pub fn towards(&self, later: &Self, part: f64) -> Self {
        let between = |count: fn(&Self) -> u64| {
            (count(self) as f64 + (count(later) as f64 - count(self) as f64) * part).round() as u64
        };
        Self {
            published: between(|counts| counts.published),
            waiting: between(|counts| counts.waiting),
            delivered: between(|counts| counts.delivered),
            acked: between(|counts| counts.acked),
            ..*later
        }
    }
}

/// Sends that may be late by the generator's own doing, and time that its threads may be busy.
const TOLERATED_LATE_PERCENT: f64 = 1.0;
const TOLERATED_BUSY_PERCENT: f64 = 90.0;

impl Window {
    pub fn note_gap(&mut self, from_ns: u64, until_ns: u64) {
        self.longest_gap_ns = self.longest_gap_ns.max(until_ns.saturating_sub(from_ns));
    }

    /// How the generator fell short, if it did.
    pub fn generator_shortfall(&self, length_s: f64) -> Option<String> {
        let late = 100.0 * self.late_by_generator as f64 / self.due as f64;
        if late > TOLERATED_LATE_PERCENT {
            return Some(format!(
                "it sent {late:.0}% of the messages over 100 ms late while the broker was ready for them"
            ));
        }
        let busy = 100.0 * self.busy_ns as f64 / 1e9 / length_s;
        (busy > TOLERATED_BUSY_PERCENT)
            .then(|| format!("one of its threads was busy {:.0}% of the time", busy.min(100.0)))
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tally {
    pub counters: Counters,
    pub window: Window,
    pub histograms: BTreeMap<Timing, Histogram>,
    /// Handed in as each consumer leaves.
    pub workers: Vec<Worker>,
}

impl Tally {
    pub fn time(&mut self, timing: Timing, nanoseconds: u64) {
        self.histograms.entry(timing).or_default().record_ns(nanoseconds);
    }

    pub fn merge(&mut self, other: &Self) {
        (self.counters, self.window) = (self.counters + other.counters, self.window + other.window);
        self.workers.extend(&other.workers);
        for (timing, histogram) in &other.histograms {
            self.histograms.entry(*timing).or_default().merge(histogram);
        }
    }
}

/// What a share hands in.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Report {
    pub tally: Tally,
    pub unsettled: Unsettled,
    pub removable: Removable,
}

impl Report {
    pub fn merge(&mut self, other: &Self) {
        self.tally.merge(&other.tally);
        self.unsettled += other.unsettled;
        self.removable += other.removable;
    }
}
