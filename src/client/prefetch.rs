//! One consumer's messages: which to work on next, and which to acknowledge together. Pure.

use std::collections::{BTreeSet, HashMap, VecDeque, hash_map::Entry};

use super::message::Message;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Job {
    pub message: Message,
    pub tag: u64,
    pub arrived_ns: u64,
}

#[derive(Debug, Default)]
pub struct PrefetchBuffer {
    free_slots: u32,
    ready: VecDeque<Job>,
    /// To keep order: each client with a job ready or in hand, and the jobs that wait behind it.
    behind: Option<HashMap<u32, VecDeque<Job>>>,
}

impl PrefetchBuffer {
    pub fn new(concurrency: u32, keep_order: bool) -> Self {
        let behind = (keep_order && concurrency > 1).then(HashMap::new);
        Self { free_slots: concurrency, ready: VecDeque::new(), behind }
    }

    pub fn add(&mut self, job: Job) {
        match self.behind.as_mut().map(|behind| behind.entry(job.message.client)) {
            Some(Entry::Occupied(mut waiting)) => return waiting.get_mut().push_back(job),
            Some(Entry::Vacant(first)) => _ = first.insert(VecDeque::new()),
            None => {}
        }
        self.ready.push_back(job);
    }

    pub fn take(&mut self) -> Option<Job> {
        let job = if self.free_slots > 0 { self.ready.pop_front()? } else { return None };
        self.free_slots -= 1;
        Some(job)
    }

    pub fn finish(&mut self, job: Job) {
        self.free_slots += 1;
        if let Some(Entry::Occupied(mut waiting)) = self.behind.as_mut().map(|behind| behind.entry(job.message.client))
        {
            match waiting.get_mut().pop_front() {
                Some(next) => self.ready.push_back(next),
                None => drop(waiting.remove()),
            }
        }
    }
}

/// Acks that are held back. One ack covers every lower tag, so it cannot pass unfinished work.
#[derive(Debug, Default)]
pub struct Batch {
    unfinished: BTreeSet<u64>,
    finished: BTreeSet<u64>,
}

impl Batch {
    pub fn delivered(&mut self, tag: u64) {
        self.unfinished.insert(tag);
    }

    /// `owed` is false for a message that was rejected, which needs no ack.
    pub fn finish(&mut self, tag: u64, owed: bool) {
        self.unfinished.remove(&tag);
        self.finished.extend(owed.then_some(tag));
    }

    pub fn owes(&self, tag: u64) -> bool {
        self.finished.contains(&tag)
    }

    pub fn owed(&self) -> usize {
        self.finished.len()
    }

    /// The acks that cover all finished work: each a tag, and whether it covers those below it.
    pub fn take(&mut self) -> impl Iterator<Item = (u64, bool)> + use<> {
        let mut covered = std::mem::take(&mut self.finished);
        let beyond = covered.split_off(self.unfinished.first().unwrap_or(&u64::MAX));
        covered.pop_last().map(|tag| (tag, true)).into_iter().chain(beyond.into_iter().map(|tag| (tag, false)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn concurrent_work_keeps_each_clients_order_and_leaves_no_slot_idle(clients in prop::collection::vec(0..5u32, 1..40), concurrency in 1..5u32, picks in prop::collection::vec(any::<prop::sample::Index>(), 40)) {
            let mut buffer = PrefetchBuffer::new(concurrency, true);
            let mut open: Vec<_> = clients.iter().zip(0..).map(|(client, tag)| Job { message: Message { client: *client, sequence: tag, planned_ns: 0 }, tag, arrived_ns: 0 }).collect();
            open.iter().for_each(|job| buffer.add(*job));
            let mut in_hand = Vec::new();
            for pick in &picks[..clients.len()] {
                in_hand.extend(std::iter::from_fn(|| buffer.take()));
                let waiting_clients = open.iter().map(|job| job.message.client).collect::<BTreeSet<_>>().len();
                prop_assert_eq!(in_hand.len(), waiting_clients.min(concurrency as usize));
                let done = in_hand.swap_remove(pick.index(in_hand.len()));
                let first = open.iter().position(|job| job.message.client == done.message.client).unwrap();
                prop_assert_eq!(open.remove(first), done);
                buffer.finish(done);
            }
        }
    }

    #[test]
    fn a_batch_ack_never_covers_unfinished_work_or_names_a_rejected_tag() {
        let mut batch = Batch::default();
        (1..=5).for_each(|tag| batch.delivered(tag));
        [(1, true), (2, true), (3, false), (5, true)].into_iter().for_each(|(tag, owed)| batch.finish(tag, owed));
        assert_eq!(batch.take().collect::<Vec<_>>(), [(2, true), (5, false)]);
    }
}
