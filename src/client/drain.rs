//! When to stop waiting for the last messages. Pure: it is told the counts and the time.

use std::time::Duration;

use super::tally::Counters;
use crate::topology::Topology;

/// For a crashed consumer to be back and be sent what it had not acknowledged.
const RETURN_MARGIN: Duration = Duration::from_millis(500);

pub struct Drain<'a> {
    topology: &'a Topology,
    longest: Duration,
    /// The counts when a message last came nearer to its end, and when work last went on.
    progressed: Counters,
    working_at: Duration,
    /// The counts when anything last happened, and when.
    latest: (Counters, Duration),
}

/// Neither a redelivery nor doing a message again is progress: either can go on for ever.
fn progress(counters: &Counters) -> u64 {
    counters.acked + counters.dead_lettered + counters.failed
}

impl<'a> Drain<'a> {
    pub fn new(topology: &'a Topology, counters: Counters) -> Self {
        let (longest, start) = (topology.longest_drain(), Duration::ZERO);
        Self { topology, longest, progressed: counters, working_at: start, latest: (counters, start) }
    }

    /// `none_open` asks the ledger, which is slow, whether every awaited copy is settled.
    pub fn is_over(&mut self, counters: Counters, elapsed: Duration, none_open: impl FnOnce() -> bool) -> bool {
        let group = self.topology;
        if counters != self.latest.0 {
            self.latest = (counters, elapsed);
        }
        if progress(&counters) > progress(&self.progressed) {
            (self.progressed, self.working_at) = (counters, elapsed);
        }
        // Work in hand counts too, unless it outlasts the consumer timeout and starts again.
        let consumers = u64::from(group.queue_count()) * group.consumers_per_queue();
        if counters.in_hand > 0 && counters.timeouts <= self.progressed.timeouts + consumers {
            self.working_at = elapsed;
        }
        let accounted =
            counters.acked + counters.dead_lettered + (counters.refused + counters.for_offline) * group.copies();
        // A crash leaves behind messages that are settled, and will be delivered again.
        let quiet = counters.crashes == 0
            || (counters.in_hand == 0 && elapsed - self.latest.1 > group.consumers.downtime.0 + RETURN_MARGIN);
        // One queue of a fanout may reject what the others take, so only the ledger knows for sure.
        (accounted >= counters.published * group.copies() && quiet && none_open())
            || elapsed - self.working_at > self.topology.longest_lull()
            || elapsed > self.longest
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::tests::scenario;

    /// The second at which a drain of 1000 messages ends, given what has been counted by each second.
    fn ends_at(keys: &str, count: impl Fn(u64, &mut Counters)) -> u64 {
        let topology = Topology::new(&scenario(&format!("queues.layout = 'single'\n{keys}")), None, 1);
        let start = Counters { published: 1000, ..Counters::default() };
        let mut drain = Drain::new(&topology, start);
        let over = |second: &u64| {
            let mut counters = start;
            count(*second, &mut counters);
            drain.is_over(counters, Duration::from_secs(*second), || true)
        };
        (0..100_000).find(over).expect("every drain ends")
    }

    #[test]
    fn a_drain_ends_when_every_copy_has_met_an_end_and_any_end_is_progress() {
        let keys = "backlog.messages = 1000\nconsumers.per_queue = 3\nqueues.type = 'stream'";
        let ends = |second: u64, counted: &mut Counters| {
            (counted.refused, counted.for_offline, counted.dead_lettered, counted.acked) = (100, 200, 2090, second);
        };
        assert_eq!(ends_at(keys, ends), 10);
        let progress: [fn(u64, &mut Counters); 3] = [
            |second, counted| counted.dead_lettered = second.min(30),
            |second, counted| counted.failed = second.min(30),
            |second, counted| counted.in_hand = u64::from(second <= 30),
        ];
        assert_eq!(progress.map(|count| ends_at(keys, count)), [30 + 16; 3]);
    }

    #[test]
    fn after_a_crash_it_waits_for_what_will_be_delivered_again() {
        let crashed = |second: u64, counted: &mut Counters| {
            (counted.acked, counted.crashes, counted.duplicated) = (1000, 1, second.min(4));
        };
        assert_eq!(ends_at("consumers.downtime = '2600ms'", crashed), 4 + 4);
        let working = |second, counted: &mut Counters| {
            (counted.acked, counted.crashes, counted.in_hand) = (1000, 1, u64::from(second < 9));
        };
        assert_eq!(ends_at("", working), 9 + 2);
    }

    #[test]
    fn a_ttl_does_not_shorten_the_wait_for_a_broker_that_pauses() {
        let keys = "queues.message_ttl = '1h'\nbacklog.messages = 1000";
        assert_eq!(ends_at(keys, |second, counted| counted.acked = if second < 6 { 100 } else { 1000 }), 6);
        assert_eq!(ends_at(keys, |_, counted| counted.acked = 100), 16);
    }

    #[test]
    fn work_that_the_consumer_timeout_keeps_taking_back_is_no_progress() {
        let keys = "backlog.messages = 1000\nconsumers.work = '60s'\nbroker.consumer_timeout = '1s'";
        let timing_out = |second, counted: &mut Counters| {
            (counted.in_hand, counted.timeouts, counted.duplicated) = (1, second / 3, second);
        };
        // The second timeout comes at 6 s, and then 15 s, the timeout and the downtime pass.
        assert_eq!(ends_at(keys, timing_out), 5 + 17 + 1);
    }

    #[test]
    fn what_a_flat_out_load_piled_up_is_not_waited_for_without_end() {
        let keys = "consumers.work = '1s'\n[load]\nrate = 'max'\nwarmup = '0s'\nduration = '5s'";
        assert_eq!(ends_at(keys, |second, counted| counted.acked = second), 60 + 10 * 5 + 15 + 1);
    }
}
