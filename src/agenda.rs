//! Things that fall due, earliest first.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

struct Entry<T>(u64, T);

impl<T> Ord for Entry<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.cmp(&self.0)
    }
}

impl<T> PartialOrd for Entry<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Entry<T> {}

pub struct Agenda<T>(BinaryHeap<Entry<T>>);

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self(BinaryHeap::new())
    }
}

impl<T> Agenda<T> {
    pub fn add(&mut self, due_ns: u64, thing: T) {
        self.0.push(Entry(due_ns, thing));
    }

    pub fn next_ns(&self) -> Option<u64> {
        self.0.peek().map(|entry| entry.0)
    }

    /// Takes the earliest thing, with its time, if that has come.
    pub fn pop_due(&mut self, now_ns: u64) -> Option<(u64, T)> {
        self.next_ns().filter(|next_ns| *next_ns <= now_ns)?;
        self.0.pop().map(|Entry(due_ns, thing)| (due_ns, thing))
    }
}
