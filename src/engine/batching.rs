//! When a thread may sleep through what arrives, and read it all at once later. Pure.
//!
//! Waking for each delivery and confirm costs more than all the rest. The kernel stamps each arrival, so a late read
//! changes no latency, as long as a late ack holds nothing up and one read seldom brings several messages.

use crate::client::Counters;
use crate::scenario::{Ack, QueueType};
use crate::topology::Topology;

/// A shorter sleep saves too little, and a longer one makes acks later than a real client's.
const SLEEP_NS: std::ops::RangeInclusive<f64> = 1e6..=2.5e6;
/// Below this, there is seldom more than one thing to wake for.
const LEAST_RATE_PER_S: f64 = 300.0;
const RATE_MEASURED_OVER_NS: u64 = 20_000_000;
/// A smaller prefetch or window is the limit of its design, and a sleep may use up this part of a larger one.
const LEAST_WINDOW: u32 = 8;
const PART_OF_A_WINDOW: f64 = 0.25;
/// One read has one stamp. At a planned rate, a connection gets this many messages in a sleep on average,
const MESSAGES_IN_A_READ: f64 = 1.25;
/// and a read that brings this many shows a queue that is catching up, which keeps the thread awake for a while.
const BURST: usize = 4;
const AWAKE_AFTER_BURST_NS: u64 = 20_000_000;

#[derive(Debug, Clone, Default)]
pub struct Batching {
    /// How many messages a thread may be delivered, and may publish, for each sleep.
    most: [f64; 2],
    paced: bool,
    /// When it last counted those two, and their counts and rates then.
    counted_ns: u64,
    counts: [u64; 2],
    rates_per_ns: [f64; 2],
    awake_until_ns: u64,
}

fn is_small(window: u32) -> bool {
    (1..LEAST_WINDOW).contains(&window)
}

/// Whether a late read of anything would show in something that is measured.
fn needs_prompt_reads(group: &Topology) -> bool {
    let consumers = &group.consumers;
    let reconnects = group.storm.is_some() || group.churn.is_some() || group.run.outage.is_some();
    let slow_link = consumers.bandwidth.is_some() || consumers.round_trip.as_ns() > 0;
    let gives_back = consumers.may_fail() || consumers.crash_after.is_some();
    is_small(group.publishers.confirm_window) || group.reply.is_some() || reconnects || slow_link || gives_back
}

fn needs_prompt_acks(group: &Topology, paced: bool) -> bool {
    let (consumers, queues) = (&group.consumers, &group.queues);
    let acknowledges = consumers.ack != Ack::Auto && consumers.per_queue > 0;
    // A classic queue confirms a persistent message as soon as that is acknowledged.
    let hastens_confirms = queues.kind == QueueType::Classic && queues.durable && group.persistent;
    let times_confirms = paced && group.publishers.confirm_window > 0;
    acknowledges && (is_small(consumers.prefetch.into()) || (hastens_confirms && times_confirms))
}

impl Batching {
    /// For one of this many threads, over all shares. The default never sleeps.
    pub fn new(group: &Topology, paced: bool, threads: usize) -> Self {
        if needs_prompt_reads(group) {
            return Self::default();
        }
        let consumers = &group.consumers;
        let compete = group.queues.kind != QueueType::Stream && !group.queues.single_active_consumer;
        let sharing = if compete { consumers.per_queue.max(1) } else { 1 };
        let of_busiest = group.busiest_queues_share() / group.copies() as f64 / f64::from(sharing);
        let part_of = |window: u32| if window == 0 { f64::INFINITY } else { PART_OF_A_WINDOW * f64::from(window) };
        let by_prefetch = part_of(if consumers.ack == Ack::Auto { 0 } else { consumers.prefetch.into() }) / of_busiest;
        let by_stamps = MESSAGES_IN_A_READ / (of_busiest * f64::from(consumers.per_connection)).min(1.0);
        let delivered = match (needs_prompt_acks(group, paced), paced) {
            (true, _) => 0.0,
            (false, true) => by_prefetch.min(by_stamps),
            (false, false) => by_prefetch,
        };
        // A publisher's confirms come together, unless each waits for the disk.
        let confirms_scatter = paced && group.persistent && group.publishers.confirm_window > 0;
        let each = if confirms_scatter { MESSAGES_IN_A_READ } else { part_of(group.publishers.confirm_window) };
        let published = each * f64::from(group.publishers.count.max(1));
        // Flat out and with no window, only a full socket holds a publisher back, and it must not run empty.
        let published = if paced || published.is_finite() { published } else { 0.0 };
        let most = [delivered, published].map(|all| all / threads as f64);
        Self { most, paced, ..Self::default() }
    }

    /// For threads of the publishers' own, if at these rates only deliveries would keep a shared one awake.
    pub fn for_publishers_apart(&self, rates_per_s: [f64; 2]) -> Option<Self> {
        let apart = Self { most: [f64::INFINITY, self.most[1]], ..self.clone() };
        let [delivered, published] = rates_per_s.map(|rate| rate / 1e9);
        (self.sleep_at([delivered, published]).is_none() && apart.sleep_at([0.0, published]).is_some()).then_some(apart)
    }

    fn sleep_at(&self, rates_per_ns: [f64; 2]) -> Option<u64> {
        let busy = rates_per_ns.iter().any(|rate| rate * 1e9 >= LEAST_RATE_PER_S);
        let limits = self.most.iter().zip(rates_per_ns).map(|(most, rate)| most / rate.max(f64::MIN_POSITIVE));
        let longest_ns = limits.fold(*SLEEP_NS.end(), f64::min);
        (busy && SLEEP_NS.contains(&longest_ns)).then_some(longest_ns as u64)
    }

    pub fn note_read(&mut self, deliveries: usize, now_ns: u64) {
        if self.paced && deliveries >= BURST {
            self.awake_until_ns = now_ns + AWAKE_AFTER_BURST_NS;
        }
    }

    /// How long the thread may sleep now. Absent, it is to wake for whatever arrives.
    pub fn longest_sleep_ns(&mut self, counters: &Counters, now_ns: u64) -> Option<u64> {
        if let elapsed_ns @ RATE_MEASURED_OVER_NS.. = now_ns - self.counted_ns {
            let counts = [counters.delivered, counters.published];
            self.rates_per_ns = [0, 1].map(|kind| (counts[kind] - self.counts[kind]) as f64 / elapsed_ns as f64);
            (self.counted_ns, self.counts) = (now_ns, counts);
        }
        self.sleep_at(self.rates_per_ns).filter(|_| now_ns >= self.awake_until_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::{Assignment, Overrides, load};

    const SECOND_NS: u64 = 1_000_000_000;

    fn batching(changes: &str, paced: bool) -> Batching {
        let changes = format!("clients.count=12 queues.layout=per-client messages.persistent=false {changes}");
        let sets = changes.split_whitespace().map(|change| change.parse::<Assignment>().unwrap()).collect();
        let workload = load(&["shards-32".to_owned()], &Overrides { sets, sweeps: Vec::new() }).unwrap().remove(0);
        Batching::new(&Topology::new(&workload.groups[0], None, 1), paced, 1)
    }

    fn sleep_at(rate: u64, batching: &mut Batching) -> Option<u64> {
        batching.longest_sleep_ns(&Counters { published: rate, delivered: rate, ..Counters::default() }, SECOND_NS)
    }

    #[test]
    fn a_thread_sleeps_only_between_a_trickle_and_a_rate_that_would_blur_the_stamps() {
        let sleeps = [100, 600, 12_000, 20_000].map(|rate| sleep_at(rate, &mut batching("", true)));
        assert_eq!(sleeps.map(|ns| ns.map(|ns| (ns + 500) / 1000)), [None, Some(2500), Some(1250), None]);
    }

    #[test]
    fn flat_out_a_sleep_uses_a_quarter_of_the_prefetch_at_most() {
        let sleep = |changes| sleep_at(20_000, &mut batching(changes, false)).map(|ns| (ns + 500) / 1000);
        assert_eq!(
            [sleep(""), sleep("queues.layout=single"), sleep("publishers.confirm_window=0")],
            [Some(1500), None, None]
        );
    }

    #[test]
    fn a_design_that_is_timed_by_its_answers_never_sleeps() {
        for changes in ["publishers.confirm_window=4", "reply={}", "churn={}"] {
            assert_eq!(sleep_at(600, &mut batching(changes, true)), None, "{changes}");
        }
        assert_eq!(sleep_at(600, &mut batching("consumers.prefetch=1", false)), None);
    }

    #[test]
    fn publishers_get_their_own_threads_where_only_deliveries_would_keep_them_awake() {
        let separate = |changes, rate| batching(changes, true).for_publishers_apart([rate; 2]).is_some();
        for changes in ["consumers.prefetch=1", "messages.persistent=true", "queues.layout=single"] {
            assert_eq!(sleep_at(2000, &mut batching(changes, true)), None, "{changes}");
            assert_eq!([100.0, 2000.0].map(|rate| separate(changes, rate)), [false, true], "{changes}");
        }
        assert_eq!(["", "reply={}"].map(|changes| separate(changes, 2000.0)), [false, false]);
    }

    #[test]
    fn a_sleep_seldom_brings_a_publisher_two_confirms_that_waited_for_the_disk() {
        let quorum = "queues.type=quorum messages.persistent=true publishers.count=2";
        let sleeps = [2000, 3000].map(|rate| sleep_at(rate, &mut batching(quorum, true)));
        assert_eq!(sleeps.map(|ns| ns.map(|ns| (ns + 500) / 1000)), [Some(1250), None]);
    }

    #[test]
    fn a_thread_that_must_ack_at_once_stays_awake_through_a_lull_in_deliveries() {
        let counters = Counters { published: 600, ..Counters::default() };
        assert_eq!(batching("consumers.prefetch=1", true).longest_sleep_ns(&counters, SECOND_NS), None);
    }

    #[test]
    fn a_queue_that_is_catching_up_keeps_the_thread_awake() {
        let (mut calm, mut behind) = (batching("", true), batching("", true));
        calm.note_read(BURST - 1, SECOND_NS - 1);
        behind.note_read(BURST, SECOND_NS - 1);
        assert_eq!((sleep_at(600, &mut calm), sleep_at(600, &mut behind)), (Some(2_500_000), None));
    }
}
