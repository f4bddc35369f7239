//! Whose message each one is: a seeded cycle of clients, divided among the publishers. Pure.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use crate::topology::{Share, Topology};

/// Under skew a client's share is met to within about one turn in this many.
const SKEWED_CYCLE: std::ops::RangeInclusive<usize> = 1 << 18..=1 << 24;
const SKEWED_TURNS_PER_CLIENT: usize = 4;

/// One publisher's turns. Message `i` of the whole run is in slot `i % cycle`.
#[derive(Debug, Clone, Default)]
pub struct ClientOrder {
    cycle: u64,
    /// Slots in rising order, each with its client.
    slots: Vec<(u32, u32)>,
}

impl ClientOrder {
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// How many of its turns come before message `index`.
    pub fn before(&self, index: u64) -> u64 {
        let within = self.slots.partition_point(|(slot, _)| u64::from(*slot) < index % self.cycle);
        index / self.cycle * self.slots.len() as u64 + within as u64
    }

    /// The message index and the client of a turn.
    pub fn nth(&self, turn: u64) -> (u64, u32) {
        let length = self.slots.len() as u64;
        let (slot, client) = self.slots[(turn % length) as usize];
        (turn / length * self.cycle + u64::from(slot), client)
    }
}

/// The client of each slot.
fn cycle(topology: &Topology, order: &[u32]) -> Vec<u32> {
    let Some(weights) = topology.client_weights() else {
        return order.to_vec();
    };
    let mut total = 0.0;
    let add = |client: &u32| {
        total += weights[*client as usize];
        total
    };
    let ends: Vec<f64> = order.iter().map(add).collect();
    let length = (order.len() * SKEWED_TURNS_PER_CLIENT).clamp(*SKEWED_CYCLE.start(), *SKEWED_CYCLE.end());
    // Multiples of the golden ratio cover the line evenly, so a short run gets the right shares too.
    let point = |slot: usize| ((slot as f64 + 0.5) * 0.618_033_988_749_894_9).fract() * total;
    (0..length).map(|slot| order[ends.partition_point(|end| *end <= point(slot)).min(order.len() - 1)]).collect()
}

/// The order of each of a share's publishers. The cycle is the same however the run is split.
pub fn divide(topology: &Topology, share: Share) -> Vec<ClientOrder> {
    if topology.publishers.count == 0 {
        return Vec::new();
    }
    let mut order: Vec<u32> = (0..topology.clients.count).collect();
    order.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(topology.seed));
    let cycle = cycle(topology, &order);

    let queues = share.of(topology.queue_count());
    let publishers = share.of(topology.publishers.count).len();
    let mut owner = vec![u32::MAX; order.len()];
    let held =
        order.into_iter().filter(|client| topology.queue_of(*client).is_none_or(|queue| queues.contains(&queue)));
    for (position, client) in held.enumerate() {
        owner[client as usize] = (position % publishers) as u32;
    }
    let mut turns = vec![ClientOrder { cycle: cycle.len() as u64, slots: Vec::new() }; publishers];
    for (slot, client) in cycle.into_iter().enumerate() {
        if let Some(turns) = turns.get_mut(owner[client as usize] as usize) {
            turns.slots.push((slot as u32, client));
        }
    }
    turns
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::scenario::tests::scenario;

    /// The client of each of the first `messages` messages.
    fn clients(text: &str, shares: u32, messages: u64) -> Vec<(u64, u32)> {
        let topology = Topology::new(&scenario(text), None, shares);
        let publishers = (0..shares).flat_map(|index| divide(&topology, Share { index, count: shares }));
        let mut all: Vec<_> =
            publishers.flat_map(|turns| (0..turns.before(messages)).map(move |turn| turns.nth(turn))).collect();
        all.sort_unstable();
        all
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn shares_together_plan_what_one_machine_does_and_reach_all_clients_equally(count in 8..60u32, publishers in 4..9u32, shares in 1..5u32, rounds in 1..4u64, seed: u32) {
            let text = format!("seed = {seed}\nclients.count = {count}\npublishers.count = {publishers}\nqueues.count = 5");
            let messages = rounds * u64::from(count);
            let whole = clients(&text, 1, messages);
            prop_assert_eq!(&clients(&text, shares, messages), &whole);
            prop_assert!(whole.iter().map(|(index, _)| *index).eq(0..messages));
            for round in whole.chunks(count as usize) {
                prop_assert_eq!(round.iter().map(|(_, client)| client).collect::<std::collections::HashSet<_>>().len(), count as usize);
            }
        }
    }

    #[test]
    fn a_short_run_already_has_the_shares_of_zipf_and_of_the_noisy_client() {
        let count = |text, client| clients(text, 1, 2500).iter().filter(|(_, seen)| *seen == client).count();
        // 1 + 1/2 + 1/3 + 1/4 is 25/12.
        for (client, expected) in [1200, 600, 400, 300].into_iter().enumerate() {
            assert!(count("[clients]\ncount = 4\nskew = 1", client as u32).abs_diff(expected) <= 3);
        }
        assert!(count("clients.count = 100\nnoisy.share = 0.3", 0).abs_diff(750) <= 3);
    }
}
