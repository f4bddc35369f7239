//! Where each copy of each message ended up. It keeps ranges, so its memory follows clients and
//! gaps, not message count. Pure.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};

use super::message::Message;

/// What a publisher learned of a message, other than that it was confirmed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Rejected,
    Unroutable,
    Unconfirmed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Settled {
    InOrder,
    /// After a later message of the same client.
    Reordered,
    Already,
}

/// One copy of one client's messages.
#[derive(Default)]
struct Account {
    /// Every message below this is settled.
    floor: u64,
    /// Absent while all goes in order.
    irregular: Option<Box<Irregular>>,
}

#[derive(Default)]
struct Irregular {
    settled: RangeSet<u64>,
    highest_processed: u64,
    failed_attempts: HashMap<u64, u16>,
    /// Kept with the first copy, and true of all.
    fates: RangeMap<u64, Fate>,
}

impl Account {
    fn irregular(&mut self) -> &mut Irregular {
        self.irregular.get_or_insert_default()
    }

    fn holds(&self, sequence: u64) -> bool {
        sequence < self.floor || self.irregular.as_ref().is_some_and(|irregular| irregular.settled.contains(&sequence))
    }

    fn settle(&mut self, sequence: u64, processed: bool) -> Settled {
        if self.holds(sequence) {
            return Settled::Already;
        }
        if sequence == self.floor && self.irregular.is_none() {
            self.floor += 1;
            return Settled::InOrder;
        }
        let irregular = self.irregular.get_or_insert_default();
        let order = if sequence < irregular.highest_processed { Settled::Reordered } else { Settled::InOrder };
        if processed {
            irregular.highest_processed = irregular.highest_processed.max(sequence);
        }
        irregular.failed_attempts.remove(&sequence);
        irregular.settled.insert(sequence..sequence + 1);
        if let Some(run) = irregular.settled.get(&self.floor).cloned() {
            self.floor = run.end;
            irregular.settled.remove(run);
        }
        if irregular.settled.is_empty() && irregular.failed_attempts.is_empty() && irregular.fates.is_empty() {
            self.irregular = None;
        }
        order
    }
}

/// The copies that no consumer has settled, by what their publisher learned.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, derive_more::AddAssign)]
pub struct Unsettled {
    pub rejected: u64,
    pub unroutable: u64,
    pub unconfirmed: u64,
    /// Nothing went wrong that the publisher knows of.
    pub accepted: u64,
    /// Those of the accepted that were for a client that never connects.
    pub for_offline: u64,
}

impl Unsettled {
    /// Those that a consumer may yet get.
    pub fn awaited(self) -> u64 {
        self.accepted - self.for_offline
    }
}

/// Each client has its own lock, so threads meet only when they handle the same client at once.
pub struct Ledger {
    copies: usize,
    published: Vec<AtomicU64>,
    accounts: Vec<Mutex<Account>>,
}

impl Ledger {
    pub fn new(clients: u32, copies: u64) -> Self {
        let published = (0..clients).map(|_| AtomicU64::new(0)).collect();
        let accounts = (0..u64::from(clients) * copies).map(|_| Mutex::default()).collect();
        Self { copies: copies as usize, published, accounts }
    }

    fn account(&self, client: u32, copy: u32) -> MutexGuard<'_, Account> {
        self.accounts[client as usize * self.copies + copy as usize].lock().expect("no holder of the lock panics")
    }

    /// The sequence number of a client's next message.
    pub fn issue(&self, client: u32) -> u64 {
        self.published[client as usize].fetch_add(1, Relaxed)
    }

    pub fn knows(&self, message: Message, copy: u32) -> bool {
        (copy as usize) < self.copies && (message.client as usize) < self.published.len()
    }

    pub fn note_fate(&self, message: Message, fate: Fate) {
        let mut account = self.account(message.client, 0);
        let fates = &mut account.irregular().fates;
        if !fates.contains_key(&message.sequence) {
            fates.insert(message.sequence..message.sequence + 1, fate);
        }
    }

    pub fn process(&self, message: Message, copy: u32) -> Settled {
        self.account(message.client, copy).settle(message.sequence, true)
    }

    /// False if the copy was settled before.
    pub fn dead_letter(&self, message: Message, copy: u32) -> bool {
        self.account(message.client, copy).settle(message.sequence, false) != Settled::Already
    }

    /// How many attempts have failed; absent once the copy is settled.
    pub fn failed_attempts(&self, message: Message, copy: u32) -> Option<u16> {
        let account = self.account(message.client, copy);
        let failed = account.irregular.as_ref().and_then(|irregular| irregular.failed_attempts.get(&message.sequence));
        (!account.holds(message.sequence)).then(|| failed.copied().unwrap_or(0))
    }

    /// Counts a failed attempt, and gives the count so far.
    pub fn fail(&self, message: Message, copy: u32) -> u16 {
        let mut account = self.account(message.client, copy);
        let failed = account.irregular().failed_attempts.entry(message.sequence).or_default();
        *failed = failed.saturating_add(1);
        *failed
    }

    /// Visits each range of messages that no consumer has settled, with its client, its copy and its fate.
    pub fn each_unsettled(&self, mut visit: impl FnMut(u32, u32, Range<u64>, Option<Fate>)) {
        for (published, client) in self.published.iter().zip(0..) {
            let fates = self.account(client, 0).irregular.as_ref().map(|it| it.fates.clone()).unwrap_or_default();
            for copy in 0..self.copies as u32 {
                let account = self.account(client, copy);
                let open = account.floor..published.load(Relaxed);
                let gaps = match &account.irregular {
                    _ if open.is_empty() => continue,
                    Some(irregular) => irregular.settled.gaps(&open).collect(),
                    None => vec![open],
                };
                for gap in gaps {
                    fates.gaps(&gap).for_each(|accepted| visit(client, copy, accepted, None));
                    for (run, fate) in fates.overlapping(&gap) {
                        visit(client, copy, run.start.max(gap.start)..run.end.min(gap.end), Some(*fate));
                    }
                }
            }
        }
    }

    pub fn unsettled(&self, is_offline: impl Fn(u32) -> bool) -> Unsettled {
        let mut unsettled = Unsettled::default();
        self.each_unsettled(|client, _, messages, fate| {
            if fate.is_none() && is_offline(client) {
                unsettled.for_offline += messages.end - messages.start;
            }
            *match fate {
                None => &mut unsettled.accepted,
                Some(Fate::Rejected) => &mut unsettled.rejected,
                Some(Fate::Unroutable) => &mut unsettled.unroutable,
                Some(Fate::Unconfirmed) => &mut unsettled.unconfirmed,
            } += messages.end - messages.start;
        });
        unsettled
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    fn message(sequence: u64) -> Message {
        Message { client: 0, sequence, planned_ns: 0 }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_ledger_agrees_with_a_list_of_every_message(
            fates in prop::collection::vec(prop::option::weighted(0.2, prop::sample::select(vec![Fate::Rejected, Fate::Unroutable, Fate::Unconfirmed])), 12),
            deliveries in prop::collection::vec((0..12u64, 0..2u32), 0..60),
        ) {
            let ledger = Ledger::new(1, 2);
            for fate in &fates {
                let sequence = ledger.issue(0);
                fate.inspect(|fate| ledger.note_fate(message(sequence), *fate));
            }
            let mut seen = HashSet::new();
            for (sequence, copy) in deliveries {
                let overtaken = seen.iter().any(|(other, its_copy)| *its_copy == copy && *other > sequence);
                let expected = if !seen.insert((sequence, copy)) { Settled::Already } else if overtaken { Settled::Reordered } else { Settled::InOrder };
                prop_assert_eq!(ledger.process(message(sequence), copy), expected);
            }
            let open = |fate| (0..24).filter(|n| fates[n / 2] == fate && !seen.contains(&(*n as u64 / 2, *n as u32 % 2))).count() as u64;
            let expected = Unsettled { rejected: open(Some(Fate::Rejected)), unroutable: open(Some(Fate::Unroutable)), unconfirmed: open(Some(Fate::Unconfirmed)), accepted: open(None), for_offline: 0 };
            prop_assert_eq!(ledger.unsettled(|_| false), expected);
            prop_assert_eq!(ledger.unsettled(|_| true).awaited(), 0);
        }
    }

    #[test]
    fn memory_is_given_back_once_a_gap_closes() {
        let ledger = Ledger::new(1, 1);
        ledger.fail(message(0), 0);
        (1..1000).chain([0]).for_each(|sequence| _ = ledger.process(message(sequence), 0));
        let account = ledger.account(0, 0);
        assert!(account.floor == 1000 && account.irregular.is_none());
    }
}
