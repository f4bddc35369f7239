//! Things that fall due, earliest first.

use std::collections::BTreeMap;

pub struct Agenda<T> {
    /// By their time, and then by the order in which they were added.
    due: BTreeMap<(u64, u64), T>,
    added: u64,
}

impl<T> Agenda<T> {
    pub fn new() -> Self {
        Self { due: BTreeMap::new(), added: 0 }
    }

    pub fn add(&mut self, due_ns: u64, thing: T) {
        self.added += 1;
        self.due.insert((due_ns, self.added), thing);
    }

    pub fn next_ns(&self) -> Option<u64> {
        self.due.first_key_value().map(|((due_ns, _), _)| *due_ns)
    }

    /// Takes the earliest thing, with its time, if that has come.
    pub fn pop_due(&mut self, now_ns: u64) -> Option<(u64, T)> {
        self.due.first_entry().filter(|first| first.key().0 <= now_ns).map(|first| (first.key().0, first.remove()))
    }
}
