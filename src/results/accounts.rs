//! Where every message of a run ended up.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Accounts {
    pub published: u64,
    pub unsent: u64,
    pub confirmed: u64,
    /// `published` times the copies that the topology makes of each message.
    pub expected: u64,

    pub acked: u64,
    pub dead_lettered: u64,
    pub rejected: u64,
    pub unroutable: u64,
    pub dropped: u64,
    pub remaining: u64,
    pub unconfirmed: u64,
    pub lost: u64,

    pub redelivered: u64,
    /// Processed again after a success.
    pub duplicated: u64,
    /// Delivered again after a success, and skipped.
    pub deduplicated: u64,
    pub reordered: u64,
    /// Attempts that ended in failure.
    pub failed: u64,
    /// Someone else's messages.
    pub foreign: u64,
}

/// Copies that one limit removed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    /// In words: `a message TTL of 2s`.
    pub limit: String,
    pub messages: u64,
    /// The scenario set it. Any other is the broker's default or its owner's policy.
    pub own: bool,
}

/// The messages that a broker has dead-lettered or discarded, by its own counters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Discards {
    pub expired: u64,
    pub overflowed: u64,
    pub delivery_limit: u64,
}

impl Discards {
    pub fn total(self) -> u64 {
        self.expired + self.overflowed + self.delivery_limit
    }

    /// Absent if a counter fell, as it does when a node restarts.
    pub fn since(self, earlier: Self) -> Option<Self> {
        Some(Self {
            expired: self.expired.checked_sub(earlier.expired)?,
            overflowed: self.overflowed.checked_sub(earlier.overflowed)?,
            delivery_limit: self.delivery_limit.checked_sub(earlier.delivery_limit)?,
        })
    }
}

impl std::ops::Add for Accounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        macro_rules! sums {
            ($($field:ident)*) => { Self { $($field: self.$field + other.$field),* } };
        }
        sums!(published unsent confirmed expected acked dead_lettered rejected unroutable dropped remaining unconfirmed
            lost redelivered duplicated deduplicated reordered failed foreign)
    }
}

impl Accounts {
    /// The ends that a copy can meet; each copy meets exactly one.
    pub fn outcomes(&self) -> [(&'static str, u64); 8] {
        [
            ("acked", self.acked),
            ("dead_lettered", self.dead_lettered),
            ("rejected", self.rejected),
            ("unroutable", self.unroutable),
            ("dropped", self.dropped),
            ("remaining", self.remaining),
            ("unconfirmed", self.unconfirmed),
            ("lost", self.lost),
        ]
    }

    /// Every count, by the name that follows `messages.` in a metric.
    pub fn counts(&self) -> Vec<(&'static str, u64)> {
        let sent = [
            ("published", self.published),
            ("unsent", self.unsent),
            ("confirmed", self.confirmed),
            ("expected", self.expected),
        ];
        let incidents = [
            ("redelivered", self.redelivered),
            ("duplicated", self.duplicated),
            ("deduplicated", self.deduplicated),
            ("reordered", self.reordered),
            ("failed", self.failed),
            ("foreign", self.foreign),
        ];
        [&sent[..], &self.outcomes(), &incidents].concat()
    }

    pub fn balanced(&self) -> bool {
        self.outcomes().iter().map(|(_, count)| count).sum::<u64>() == self.expected
    }
}
