//! When a publisher sends and stops, and what it counts.

use super::*;

const UNCONFIRMED: &str = "publishers.confirm_window = 0";

impl Rig<Publisher> {
    /// Told at 50 ms to send this many messages as fast as it can.
    fn unpaced(settings: &str, messages: u64, pacing: Pacing) -> Self {
        let mut rig = Self::new(settings, |topology| Publisher::new(topology, 0));
        rig.log_in(0);
        assert!(rig.link.last.contains(&format!("confirms: {}", settings != UNCONFIRMED)) && !rig.client.is_ready());
        rig.hear(Event::Opened(1));
        rig.wait_until(50);
        let order = divide(&rig.shared.topology, Share::WHOLE).remove(0);
        rig.step(|client, cx| client.obey((Schedule::new(order.into(), 0..messages, None, 1), pacing), cx));
        rig
    }
}

#[test]
fn the_window_counts_what_was_planned_and_what_was_sent_in_it() {
    let mut rig = Rig::publisher(UNCONFIRMED);
    assert!(rig.link.last.contains("mandatory: true"));
    rig.tally = Tally::default();
    rig.shared.set_window(250 * MS..700 * MS);
    // The generator stalls, so those of 100 and 200 ms go in the window, and that of 300 ms goes late.
    rig.now_ns = 500 * MS;
    rig.wait_until(20_000);
    let Window { published, planned, due, late_by_generator, .. } = rig.tally.window;
    assert_eq!((published, planned, due, late_by_generator, rig.timed(Timing::SendLag)), (6, 4, 4, 1, (4, 200)));
    let Counters { published, unsent, in_flight, .. } = rig.tally.counters;
    assert_eq!((published, unsent, in_flight, rig.client.is_ready()), (6, 0, 0, true));
}

#[test]
fn a_message_that_waited_for_the_socket_is_not_the_generators_fault() {
    let mut rig = Rig::publisher("publishers.confirm_window = 0\nmessages.size = '64KiB'");
    rig.now_ns = 90 * MS;
    rig.step(|_, _| {});
    (rig.now_ns, rig.link.waiting_bytes) = (400 * MS, 0);
    assert_eq!((rig.step(|_, _| {}).as_str(), rig.tally.window.late_by_generator), ("publish commands", 0));
}

#[test]
fn a_late_message_is_sent_only_until_the_time_to_catch_up_is_over() {
    for (confirmed_ms, published) in [(1499, 2), (1500, 1)] {
        let mut rig = Rig::publisher("publishers.confirm_window = 1");
        rig.shared.set_window(250 * MS..1000 * MS);
        rig.wait_until(confirmed_ms);
        rig.hear(confirm(1, true));
        rig.wait_until(30_000);
        let Counters { unsent, .. } = rig.tally.counters;
        assert_eq!(
            (rig.tally.counters.published, unsent, rig.tally.window.planned),
            (published, 10 - published, 1 + 7)
        );
    }
}

#[test]
fn a_backlog_is_given_up_15_s_after_the_last_progress_and_a_flat_out_load_owes_nothing() {
    let mut rig = Rig::unpaced("publishers.confirm_window = 2", 10, Pacing::Counted);
    rig.wait_until(10_000);
    assert_eq!(rig.hear(confirm(1, true)), "publish commands");
    rig.wait_until(24_999);
    assert!(!rig.client.is_ready());
    rig.wait_until(25_000);
    assert_eq!((rig.client.is_ready(), rig.tally.counters.unsent, rig.timed(Timing::SendLag).0), (true, 7, 0));

    let mut rig = Rig::unpaced("publishers.confirm_window = 2", 10, Pacing::FlatOut);
    rig.wait_until(1000);
    rig.link.waiting_bytes = 0;
    rig.step(|_, _| {});
    assert!(!rig.client.is_ready());
    assert_eq!((rig.hear(confirm(2, true)), rig.tally.counters.unsent), (String::new(), 0));
    assert!(rig.client.is_ready());
}

#[test]
fn a_publisher_fills_one_write_at_a_time_and_is_done_only_when_that_has_gone() {
    let mut rig = Rig::unpaced(UNCONFIRMED, 100, Pacing::Counted);
    assert_eq!(rig.tally.counters.published, 64);
    for done in [false, true] {
        rig.link.waiting_bytes = 0;
        rig.step(|_, _| {});
        assert_eq!((rig.tally.counters.published, rig.client.is_ready()), (100, done));
    }
}

#[test]
fn each_answer_settles_its_own_message_in_any_order_even_while_logging_out() {
    let mut rig = Rig::unpaced("", 5, Pacing::Counted);
    let only = |tag, taken| Event::Confirmed { channel: 1, tag, multiple: false, taken };
    for event in [only(2, false), only(2, true), only(1, true), Event::Returned(head(2)), only(3, true)] {
        rig.hear(event);
    }
    assert_eq!(rig.step(|client, _| client.leave()), "log out");
    rig.hear(only(5, true));
    rig.hear(Event::LoggedOut);
    let (Counters { confirmed, refused, in_flight, .. }, unsettled) = (rig.tally.counters, rig.shared.unsettled());
    assert_eq!((confirmed, refused, in_flight, rig.timed(Timing::Confirm)), (3, 3, 0, (3, 0)));
    assert_eq!((unsettled.accepted, unsettled.rejected, unsettled.unroutable, unsettled.unconfirmed), (2, 1, 1, 1));
}

#[test]
fn blocked_time_adds_up_and_runs_on_to_the_end() {
    let mut rig = Rig::publisher(UNCONFIRMED);
    for (ms, blocked) in [(10, true), (30, false), (40, true), (45, false), (50, true), (60, true)] {
        rig.wait_until(ms);
        rig.hear(Event::Blocked(blocked));
    }
    rig.wait_until(250);
    rig.step(|client, _| client.leave());
    assert_eq!((rig.tally.counters.blocked_ns, rig.tally.counters.unsent), (225 * MS, 0));
}

#[test]
fn a_closed_channel_ends_the_run_or_in_an_outage_pauses_the_publisher() {
    let closed = || Event::Closed { channel: 1, closure: Closure::Other, reason: "why".into() };
    let mut rig = Rig::publisher("");
    rig.hear(closed());
    assert_eq!(rig.error(), "the broker refused a publisher: why");
    let mut rig = Rig::publisher(OUTAGE);
    rig.hear(closed());
    assert_eq!(rig.wait_until(300), "200: connect 0");
}

#[test]
fn messages_for_an_offline_client_are_counted_apart() {
    let text = "clients = { count = 2, online_share = 0.5 }\npublishers.count = 1\nqueues.layout = 'per-client'\n\
        consumers.protocol = 'mqtt'\nmqtt.session = 'clean'";
    let mut rig = Rig::of(text, |topology| Publisher::new(topology, 0));
    rig.log_in(0);
    rig.hear(Event::Opened(1));
    let order = divide(&rig.shared.topology, Share::WHOLE).remove(0);
    rig.step(|client, cx| client.obey((Schedule::new(order.into(), 0..6, None, 1), Pacing::Counted), cx));
    assert_eq!((rig.tally.counters.for_offline, rig.tally.window.planned, rig.shared.unsettled().awaited()), (3, 3, 3));
    assert!(rig.link.last.contains("mandatory: false"));
}
