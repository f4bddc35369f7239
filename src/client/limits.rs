//! Follows what a TTL or a length limit could really have taken from the queues, so that no other loss is put down
//! to them. Where the clients cannot tell, it errs towards the limit. Pure.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use super::message::Message;
use crate::topology::Topology;

/// A message's age is known to within its lifetime divided by this.
const AGE_STEPS: u64 = 16;

/// The most copies that each limit can have removed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, derive_more::AddAssign)]
pub struct Removable {
    /// Missing, and old enough to have expired.
    pub aged: u64,
    /// Those of them that were still too young when a later message of their client arrived. A queue keeps its order,
    /// so unless messages were requeued they were gone before they could expire.
    pub overtaken: u64,
    pub overflowed: u64,
}

/// When one client's messages were published.
#[derive(Default)]
struct Ages {
    /// Every message below this has outlived the TTL.
    aged_below: u64,
    issued: u64,
    /// The first message of each later step of time, and when it was published.
    steps: VecDeque<(u64, u64)>,
    /// For each copy: the next message that is due, and those that were passed over while young.
    arrivals: HashMap<u32, (u64, RangeSet<u64>)>,
}

impl Ages {
    fn advance(&mut self, now_ns: u64, lifetime_ns: u64) {
        while self.steps.pop_front_if(|(_, at_ns)| now_ns.saturating_sub(*at_ns) >= lifetime_ns).is_some() {
            self.aged_below = self.steps.front().map_or(self.issued, |(first, _)| *first);
        }
    }
}

/// A queue as the clients see it, which is never emptier than it is.
#[derive(Default)]
struct Fill {
    waiting: u64,
    overflowed: u64,
}

pub struct Limits {
    copies: u32,
    lifetime_ns: u64,
    /// By client; empty without a TTL.
    ages: Vec<Mutex<Option<Box<Ages>>>>,
    capacity: u64,
    /// By queue and copy; empty without a length limit. Queues that the clients cannot tell apart count as one.
    fills: Vec<Mutex<Fill>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder of the lock panics")
}

impl Limits {
    pub fn new(topology: &Topology) -> Self {
        let bounds = topology.bounds;
        let clients = if bounds.lifetime_ms().is_some() { topology.clients.count } else { 0 };
        let queues = match topology.queue_of(0) {
            _ if !topology.overflows_unseen() => 0,
            Some(_) => topology.queue_count(),
            None => 1,
        };
        Self {
            copies: topology.copies() as u32,
            lifetime_ns: bounds.lifetime_ms().unwrap_or(0).saturating_mul(1_000_000),
            ages: (0..clients).map(|_| Mutex::default()).collect(),
            capacity: topology.capacity(),
            fills: (0..u64::from(queues) * topology.copies()).map(|_| Mutex::default()).collect(),
        }
    }

    fn fills(&self, topology: &Topology, client: u32) -> &[Mutex<Fill>] {
        if self.fills.is_empty() {
            return &[];
        }
        &self.fills[(topology.queue_of(client).unwrap_or(0) * self.copies) as usize..][..self.copies as usize]
    }

    pub fn published(&self, topology: &Topology, message: Message, now_ns: u64) {
        if let Some(ages) = self.ages.get(message.client as usize) {
            let mut ages = lock(ages);
            let ages = ages.get_or_insert_default();
            if ages.steps.back().is_none_or(|(_, at_ns)| now_ns - at_ns > self.lifetime_ns / AGE_STEPS) {
                ages.steps.push_back((message.sequence, now_ns));
            }
            ages.issued = message.sequence + 1;
            ages.advance(now_ns, self.lifetime_ns);
        }
        for fill in self.fills(topology, message.client) {
            let mut fill = lock(fill);
            if fill.waiting < self.capacity { fill.waiting += 1 } else { fill.overflowed += 1 }
        }
    }

    /// A copy reached a consumer for the first time.
    pub fn delivered(&self, topology: &Topology, message: Message, copy: u32, now_ns: u64) {
        if let Some(ages) = self.ages.get(message.client as usize)
            && let Some(ages) = &mut *lock(ages)
        {
            ages.advance(now_ns, self.lifetime_ns);
            let (next, passed) = ages.arrivals.entry(copy).or_default();
            let young = ages.aged_below.max(*next)..message.sequence;
            if !young.is_empty() {
                passed.insert(young);
            }
            passed.remove(message.sequence..message.sequence + 1);
            *next = (message.sequence + 1).max(*next);
        }
        if let Some(fill) = self.fills(topology, message.client).get(copy as usize) {
            let mut fill = lock(fill);
            fill.waiting = fill.waiting.saturating_sub(1);
        }
    }

    pub fn removable(&self, ledger: &Ledger, now_ns: u64) -> Removable {
        let overflowed = self.fills.iter().map(|fill| lock(fill).overflowed).sum();
        let mut removable = Removable { overflowed, ..Removable::default() };
        if self.ages.is_empty() {
            return removable;
        }
        ledger.each_unsettled(|client, copy, missing, fate| {
            let (Some(ages), None) = (&mut *lock(&self.ages[client as usize]), fate) else { return };
            ages.advance(now_ns, self.lifetime_ns);
            let aged = missing.start..missing.end.min(ages.aged_below).max(missing.start);
            let shared = |other: &Range<u64>| other.end.min(aged.end).saturating_sub(other.start.max(aged.start));
            removable.aged += aged.end - aged.start;
            if let Some((_, passed)) = ages.arrivals.get(&copy) {
                removable.overtaken += passed.overlapping(&aged).map(shared).sum::<u64>();
            }
        });
        removable
    }
}
