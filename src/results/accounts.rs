//! Where every message of a run ended up.

use derive_more::{Add, Sum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! accounts {
    ($($(#[$doc:meta])* $field:ident: $count:ident,)*) => {
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Add, Sum, Serialize, Deserialize, JsonSchema)]
        pub struct Accounts {
            $($(#[$doc])* pub $field: u64,)*
        }

        /// One field of [`Accounts`].
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::Display, strum::EnumIter)]
        #[strum(serialize_all = "snake_case")]
        pub enum Count {
            $($count,)*
        }

        impl Accounts {
            pub fn count(&self, count: Count) -> u64 {
                match count { $(Count::$count => self.$field,)* }
            }
        }
    };
}

accounts! {
    published: Published,
    unsent: Unsent,
    confirmed: Confirmed,
    /// `published` times the copies that the topology makes of each message.
    expected: Expected,

    acked: Acked,
    dead_lettered: DeadLettered,
    rejected: Rejected,
    unroutable: Unroutable,
    dropped: Dropped,
    remaining: Remaining,
    unconfirmed: Unconfirmed,
    lost: Lost,

    redelivered: Redelivered,
    /// Processed again after a success.
    duplicated: Duplicated,
    /// Delivered again after a success, and skipped.
    deduplicated: Deduplicated,
    reordered: Reordered,
    /// Attempts that ended in failure.
    failed: Failed,
    /// Someone else's messages.
    foreign: Foreign,
}

impl Accounts {
    /// Each copy meets exactly one end.
    pub fn balanced(&self) -> bool {
        use Count::*;
        let ends = [Acked, DeadLettered, Rejected, Unroutable, Dropped, Remaining, Unconfirmed, Lost];
        ends.into_iter().map(|end| self.count(end)).sum::<u64>() == self.expected
    }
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
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Add, Sum)]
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
