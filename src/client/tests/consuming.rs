//! What consumers ask for, and what they count.

use super::*;
use crate::results::Worker;

const DEAD_LETTERS: Source = Source::DeadLetters { share: 0 };

fn reader(queue: u32, reader: u32) -> Source {
    Source::Queue { queue, reader }
}

fn closed(closure: Closure) -> Event {
    Event::Closed { channel: 1, closure, reason: "why".into() }
}

impl Rig<Consumers> {
    /// Logged in, and subscribed on a channel for each source.
    fn reading(text: &str, sources: &[Source]) -> Self {
        let mut rig = Self::of(text, |topology| Consumers::new(topology, sources.iter().copied(), true));
        rig.log_in(0);
        for channel in 1..=sources.len() as u16 {
            assert!(!rig.client.is_ready());
            rig.hear(Event::Opened(channel));
            rig.hear(Event::Subscribed(channel));
        }
        assert!(rig.client.is_ready());
        rig
    }

    /// A message that was planned at this millisecond.
    fn give(&mut self, channel: u16, (client, sequence): (u32, u64), planned_ms: u64, delivery: Delivery) -> String {
        let head = Message { client, sequence, planned_ns: planned_ms * MS }.encode(RUN);
        self.hear(Event::Delivered(channel, Delivery { tag: sequence + 1, ..delivery }, head))
    }

    fn give_plain(&mut self, message: (u32, u64), planned_ms: u64) -> String {
        self.give(1, message, planned_ms, Delivery::default())
    }

    fn leave(&mut self) -> String {
        self.step(|client, _| client.leave()) + &self.hear(Event::LoggedOut)
    }
}

#[test]
fn a_channel_is_opened_and_subscribed_as_its_source_needs() {
    for (keys, source, open, subscribe) in [
        ("", reader(0, 0), "10, confirms: false", "auto_ack: false, from_start: false"),
        ("consumers.ack = 'auto'", reader(0, 0), "10, confirms: false", "auto_ack: true, from_start: false"),
        ("queues.type = 'stream'", reader(0, 0), "10, confirms: false", "auto_ack: false, from_start: true"),
        ("retry.delay = '1s'", reader(0, 0), "10, confirms: true", "auto_ack: false"),
        ("retry.delay = '1s'", DEAD_LETTERS, "1000, confirms: false", "commands.dead-letters.0"),
        ("consumers.ack = 'auto'", DEAD_LETTERS, "1000, confirms: false", "auto_ack: false"),
    ] {
        let mut rig = Rig::of(keys, |topology| Consumers::new(topology, [source].into_iter(), false));
        rig.log_in(0);
        assert!(rig.link.last.contains(open) && !rig.client.is_ready(), "{keys}: {}", rig.link.last);
        assert_eq!((rig.hear(Event::Opened(1)), rig.client.is_ready()), (String::new(), true));
        rig.step(|client, cx| client.obey(ConsumerOrder::Subscribe, cx));
        assert!(rig.link.last.contains(subscribe) && !rig.client.is_ready(), "{keys}: {}", rig.link.last);
        rig.hear(Event::Subscribed(1));
        assert_eq!(
            (rig.step(|client, cx| client.obey(ConsumerOrder::Subscribe, cx)), rig.client.is_ready()),
            (String::new(), true)
        );
    }
}

#[test]
fn each_queue_of_a_fanout_and_each_reader_of_a_stream_has_its_own_copy() {
    for (queues, copies) in
        [("layout = 'fanout', type = 'stream'", 9), ("layout = 'fanout'", 3), ("type = 'stream'", 3), ("", 1)]
    {
        let text = format!("consumers.per_queue = 3\nqueues = {{ count = 3, {queues} }}");
        let sources: Vec<_> = itertools::iproduct!(0..3, 0..3).map(|(queue, nth)| reader(queue, nth)).collect();
        let mut rig = Rig::reading(&text, &sources);
        for channel in 1..=9 {
            rig.give(channel, (0, 0), 0, Delivery::default());
            assert!(rig.link.last.contains(&format!("channel: {channel},")));
        }
        let Counters { delivered, acked, duplicated, foreign, .. } = rig.tally.counters;
        assert_eq!((delivered, acked, duplicated, foreign), (9, copies, 9 - copies, 0), "{queues}");
    }
}

#[test]
fn a_dead_letter_counts_once_and_a_strangers_message_is_only_acknowledged() {
    let mut rig = Rig::reading("consumers.ack = 'auto'\nqueues = { layout = 'fanout', count = 2 }", &[DEAD_LETTERS]);
    for key_number in [Some(0), Some(1), Some(1), Some(2), None] {
        assert_eq!(rig.give(1, (0, 0), 0, Delivery { key_number, ..Delivery::default() }), "ack 1");
    }
    let Counters { dead_lettered, foreign, delivered, .. } = rig.tally.counters;
    assert_eq!((dead_lettered, foreign, delivered), (2, 2, 0));
    assert_eq!((rig.leave(), rig.tally.workers.len()), ("log out".to_owned(), 0));

    let mut rig = Rig::reading("", &[DEAD_LETTERS]);
    rig.give_plain((0, 0), 0);
    assert_eq!(rig.tally.counters.dead_lettered, 1);

    for (ack, said) in [("each", "ack 1"), ("auto", "")] {
        let mut rig = Rig::consumer(&format!("consumers.ack = '{ack}'"));
        assert_eq!([(1, 0), (0, 0)].map(|message| rig.give_plain(message, 0)), [said; 2]);
        assert_eq!((rig.tally.counters.foreign, rig.tally.counters.acked), (1, 1));
    }
}

#[test]
fn each_timing_runs_from_the_planned_time_and_covers_only_the_window() {
    let text = "clients.count = 3\nnoisy.work = '30ms'\nconsumers.work = '20ms'\nqueues.layout = 'single'";
    let mut rig = Rig::reading(text, &[reader(0, 0)]);
    rig.shared.set_window(10 * MS..100 * MS);
    rig.wait_until(15);
    // They are worked on from 15, 35, 65 and 85 ms.
    for (message, planned_ms) in [((1, 1), 5), ((0, 0), 10), ((1, 0), 12), ((2, 0), 14)] {
        rig.give_plain(message, planned_ms);
    }
    rig.wait_until(200);
    let timings = [Timing::Latency, Timing::OthersLatency, Timing::BufferWait, Timing::Completion];
    assert_eq!(timings.map(|timing| rig.timed(timing)), [(3, 71), (2, 71), (3, 70), (3, 91)]);
    let Counters { oldest_ns, last_processed_ns, reordered, in_hand, .. } = rig.tally.counters;
    assert_eq!((oldest_ns, last_processed_ns, reordered, in_hand), (71 * MS, 105 * MS, 1, 0));
    rig.leave();
    assert_eq!(
        (rig.tally.window.acked, &rig.tally.workers[..]),
        (3, &[Worker { queue: 0, messages: 4, busy_s: 0.085 }][..])
    );

    let mut rig = Rig::reading("clients.count = 3", &[reader(0, 0)]);
    rig.give_plain((1, 0), 0);
    assert_eq!(timings.map(|timing| rig.timed(timing).0), [1, 0, 0, 1]);
}

#[test]
fn concurrent_work_shares_the_busy_time_and_a_duplicate_can_be_skipped() {
    let mut rig = Rig::consumer("[consumers]\nwork = '20ms'\nconcurrency = 4\ndeduplicate = true");
    rig.shared.set_window(0..0);
    rig.deliver(0, 1);
    assert_eq!(rig.wait_until(50), "20: ack 1");
    assert_eq!(rig.deliver(0, 2), "ack 2");
    rig.leave();
    assert_eq!((rig.tally.counters.deduplicated, rig.tally.workers[0].busy_s), (1, 0.005));

    let mut rig = Rig::consumer("consumers.work = '20ms'");
    rig.deliver(0, 1);
    rig.deliver(0, 2);
    assert_eq!(rig.wait_until(50), "20: ack 1; 40: ack 2");
}

#[test]
fn a_gap_is_only_the_time_that_an_idle_consumer_went_without_a_message_that_was_due() {
    let gap_ms = |window_ms: u64, earlier_work: bool, delivery: Delivery| {
        let mut rig = Rig::consumer("consumers.work = '1s'");
        rig.shared.set_window(window_ms * MS..1000 * MS);
        if earlier_work {
            rig.deliver(7, 8);
        }
        rig.wait_until(300);
        rig.give(1, (0, 0), 100, delivery);
        (rig.tally.window.longest_gap_ns / MS, rig.tally.counters.redelivered)
    };
    let usual = Delivery::default;
    assert_eq!(gap_ms(100, false, usual()), (200, 0));
    assert_eq!([gap_ms(101, false, usual()), gap_ms(0, true, usual())], [(0, 0); 2]);
    assert_eq!(gap_ms(0, false, Delivery { by_default_exchange: true, ..usual() }), (0, 1));
    assert_eq!(gap_ms(0, false, Delivery { redelivered: true, ..usual() }), (200, 1));
}

#[test]
fn a_closed_channel_comes_back_in_an_outage_and_stays_away_if_its_queue_has_expired() {
    let mut rig = Rig::consumer(OUTAGE);
    rig.wait_until(100);
    rig.hear(Event::Cancelled(1));
    rig.wait_until(150);
    rig.hear(closed(Closure::Other));
    assert_eq!(rig.wait_until(400), "350: open 1");
    rig.subscribe();
    assert_eq!(rig.tally.window.longest_gap_ns, 300 * MS);

    for (closure, stays) in [(Closure::NoSuchQueue, true), (Closure::Revoked, false)] {
        let mut rig = Rig::reading("queues.expires = '1h'\nbacklog.messages = 1", &[reader(0, 0)]);
        rig.hear(closed(closure));
        assert_eq!((rig.client.outcome().is_none(), rig.client.is_ready()), (stays, stays));
    }
}

#[test]
fn a_crash_is_no_gap_and_comes_again_after_as_many_new_messages() {
    let mut rig = Rig::consumer("[consumers]\ncrash_after = 1\ndowntime = '100ms'");
    for (sequence, back_ms) in [(0, 5100), (1, 10_200)] {
        assert_eq!(rig.give_plain((0, sequence), rig.now_ns / MS), "hang up");
        // The broker never closes its side.
        assert_eq!(rig.wait_until(back_ms), format!("{back_ms}: connect 0"));
        rig.log_in(0);
        rig.subscribe();
    }
    assert_eq!((rig.tally.counters.crashes, rig.tally.window.longest_gap_ns), (2, 0));
}

#[test]
fn what_is_read_along_with_the_message_that_crashes_a_consumer_is_not_delivered() {
    let mut rig = Rig::consumer("consumers.crash_after = 1");
    let delivered = |sequence| Event::Delivered(1, Delivery::default(), head(sequence));
    rig.step(|client, cx| (0..2).for_each(|sequence| client.hear(delivered(sequence), cx)));
    assert_eq!(rig.tally.counters.delivered, 1);
}

#[test]
fn a_consumer_that_has_finished_its_work_is_idle_and_one_that_is_back_has_no_gap_left() {
    let mut rig = Rig::consumer(&format!("consumers.work = '10ms'\n{OUTAGE}"));
    rig.deliver(0, 1);
    rig.wait_until(60);
    rig.deliver(1, 2);
    assert_eq!(rig.tally.window.longest_gap_ns, 50 * MS);
    rig.lose();
    rig.log_in(0);
    rig.hear(Event::Opened(1));
    rig.wait_until(160);
    rig.hear(Event::Subscribed(1));
    rig.leave();
    assert_eq!(rig.tally.window.longest_gap_ns, 100 * MS);
}

#[test]
fn a_consumer_hangs_once_after_its_count() {
    let mut rig = Rig::consumer("consumers.hang_after = 2\nbroker.consumer_timeout = '1s'");
    assert_eq!([0, 1, 2].map(|sequence| rig.deliver(sequence, sequence + 1)), ["ack 1", "ack 2", ""]);
    rig.hear(closed(Closure::Revoked));
    rig.wait_until(1000);
    rig.subscribe();
    assert_eq!([2, 3].map(|sequence| rig.deliver(sequence, sequence)), ["ack 2", "ack 3"]);
}

#[test]
fn a_batch_waits_only_from_its_own_first_message_and_is_sent_on_leaving() {
    let mut rig = Rig::consumer("[consumers]\nack = 'batch'\nack_batch = 2");
    assert_eq!([0, 1].map(|sequence| rig.deliver(sequence, sequence + 1)), ["", "ack up to 2"]);
    rig.wait_until(60);
    rig.deliver(2, 3);
    assert_eq!(rig.wait_until(200), "160: ack up to 3");
    rig.deliver(3, 4);
    assert_eq!(rig.leave(), "ack up to 4, log out");
}

#[test]
fn failures_are_counted_and_only_the_first_attempt_is_a_latency() {
    let mut rig = Rig::consumer("consumers.poison_share = 1\nretry.attempts = 3");
    (1..=3).for_each(|tag| drop(rig.deliver(0, tag)));
    assert_eq!((rig.tally.counters.failed, rig.tally.counters.given_up, rig.timed(Timing::Latency).0), (3, 1, 1));

    let mut rig = Rig::consumer("consumers.failure_share = 1\nretry.delay = '1s'");
    (0..2).for_each(|sequence| drop(rig.deliver(sequence, sequence + 1)));
    rig.hear(Event::Returned(head(1)));
    assert_eq!(rig.hear(confirm(2, true)), "ack 1, requeue 2");
}

#[test]
fn a_client_leaves_at_once_while_it_is_away_and_does_not_wait_for_ever_to_log_out() {
    let mut rig = Rig::consumer(OUTAGE);
    rig.lose();
    rig.lose();
    assert!(!rig.client.is_leaving());
    rig.step(|client, _| client.leave());
    assert!(rig.client.is_leaving() && rig.client.outcome() == Some(Ok(())));

    let mut rig = Rig::consumer("");
    rig.wait_until(100);
    rig.step(|client, _| client.leave());
    rig.wait_until(5099);
    assert_eq!(rig.client.outcome(), None);
    rig.wait_until(5100);
    assert_eq!(rig.client.outcome(), Some(Ok(())));
}

#[test]
fn the_time_to_reconnect_runs_from_each_loss() {
    let mut rig = Rig::consumer(OUTAGE);
    rig.wait_until(500_000);
    rig.lose();
    rig.now_ns += 129_999 * MS;
    rig.lose();
    assert_eq!(rig.wait_until(630_199), "630199: connect 1");
    rig.lose();
    assert!(rig.error().starts_with("cannot connect"));
}
