//! Clients on a fake clock and a fake connection.

mod consuming;
mod publishing;
mod storms;

use std::sync::Arc;

use super::message::Message;
use super::*;
use crate::error::Error;
use crate::rabbitmq::Server;
use crate::results::Timing;
use crate::scenario::tests::scenario;
use crate::topology::{Share, Topology};

const MS: u64 = 1_000_000;
const RUN: u64 = 7;
const OUTAGE: &str = "[load]\n[outage]\nduration = '10s'";

/// Writes down what it is asked, in a few words each.
#[derive(Default)]
struct Recorder {
    said: Vec<String>,
    /// The last command, in full.
    last: String,
    waiting_bytes: usize,
}

impl Link for Recorder {
    fn connect(&mut self, node: usize) {
        self.said.push(format!("connect {node}"));
    }

    fn send(&mut self, command: Command) {
        self.last = format!("{command:?}");
        self.said.push(match command {
            Command::Open { channel, .. } => format!("open {channel}"),
            Command::Subscribe { queue, .. } => format!("subscribe {queue}"),
            Command::Publish(Publish { exchange, key, reply_to, size, .. }) => {
                self.waiting_bytes += size;
                match (exchange, reply_to) {
                    ("", _) => format!("answer {}", String::from_utf8_lossy(key)),
                    (_, Some(address)) => format!("ask from {address}"),
                    _ => format!("publish {exchange}"),
                }
            }
            Command::Ack { tag, multiple, .. } => format!("ack {}{tag}", if multiple { "up to " } else { "" }),
            Command::Reject { tag, requeue, .. } => format!("{} {tag}", if requeue { "requeue" } else { "discard" }),
            Command::DeclareQueue { .. } => "declare".into(),
            Command::Bind { binding, .. } => format!("bind {}", binding.key),
            Command::DeleteQueue { .. } => "delete".into(),
            Command::OpenReplyQueue { queue, .. } => format!("listen {}", queue.name),
            Command::CloseReplyQueue { queue, .. } => format!("close {queue}"),
            Command::Heartbeat => "heartbeat".into(),
            Command::LogOut => "log out".into(),
        });
    }

    fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    fn hang_up(&mut self) {
        self.said.push("hang up".into());
    }

    fn disconnect(&mut self) {}

    fn address(&self) -> String {
        "broker".into()
    }
}

struct Rig<R> {
    client: Client<R>,
    shared: Shared,
    tally: Tally,
    link: Recorder,
    now_ns: u64,
}

impl<R: Role> Rig<R> {
    /// One client's traffic on one queue, `q`. The client has begun to connect.
    fn new(settings: &str, role: impl FnOnce(&Topology) -> R) -> Self {
        let text = format!("clients.count = 1\nqueues = {{ layout = 'single', name = 'q' }}\n{settings}");
        Self::of(&text, role)
    }

    fn of(text: &str, role: impl FnOnce(&Topology) -> R) -> Self {
        let topology = Topology::new(&scenario(text), None, 1);
        let (client, shared) = (Client::new(role(&topology), 0), Shared::new(topology, RUN));
        shared.set_window(0..1000 * MS);
        let mut rig = Self { client, shared, tally: Tally::default(), link: Recorder::default(), now_ns: 0 };
        assert_eq!(rig.step(|_, _| {}), "connect 0");
        rig
    }

    /// Gives what the client said.
    fn step(&mut self, input: impl FnOnce(&mut Client<R>, &mut Context<Recorder>)) -> String {
        let cx =
            &mut Context { now_ns: self.now_ns, shared: &self.shared, tally: &mut self.tally, link: &mut self.link };
        input(&mut self.client, cx);
        self.client.advance(cx);
        std::mem::take(&mut self.link.said).join(", ")
    }

    fn hear(&mut self, event: Event) -> String {
        self.step(|client, cx| client.hear(event, cx))
    }

    fn log_in(&mut self, heartbeat_s: u16) -> String {
        self.hear(Event::LoggedIn(Server { heartbeat_s, ..Server::default() }.into()))
    }

    fn lose(&mut self) -> String {
        self.hear(Event::Lost(Error::run("gone").into()))
    }

    /// Goes from deadline to deadline up to this time. Gives what was said, and at which millisecond.
    fn wait_until(&mut self, ms: u64) -> String {
        let mut said = Vec::new();
        while let Some(deadline_ns) = self.client.deadline_ns().filter(|deadline_ns| *deadline_ns <= ms * MS) {
            self.now_ns = deadline_ns.max(self.now_ns);
            self.link.waiting_bytes = 0;
            let words = self.step(|_, _| {});
            said.extend((!words.is_empty()).then(|| format!("{}: {words}", self.now_ns / MS)));
        }
        self.now_ns = ms * MS;
        said.join("; ")
    }

    /// How many times were recorded, and the longest in milliseconds.
    fn timed(&self, timing: Timing) -> (u64, u64) {
        let times = self.tally.histograms.get(&timing);
        times.map_or((0, 0), |times| (times.0.len(), times.quantile_ms(1.0).unwrap().round() as u64))
    }

    fn error(&self) -> String {
        self.client.outcome().unwrap().unwrap_err().message
    }
}

impl Rig<Consumers> {
    fn consumer(settings: &str) -> Self {
        let source = [Source::Queue { queue: 0, reader: 0 }];
        let mut rig = Self::new(settings, |topology| Consumers::new(topology, source.into_iter(), true));
        assert_eq!(rig.log_in(0), "open 1");
        rig.subscribe();
        rig
    }

    fn subscribe(&mut self) {
        assert_eq!(self.hear(Event::Opened(1)), "subscribe q");
        assert!(!self.client.is_ready());
        self.hear(Event::Subscribed(1));
        assert!(self.client.is_ready());
    }

    fn deliver(&mut self, sequence: u64, tag: u64) -> String {
        let delivery = Delivery { tag, ..Delivery::default() };
        self.hear(Event::Delivered(1, delivery, head(sequence)))
    }
}

fn head(sequence: u64) -> Head {
    Message { client: 0, sequence, planned_ns: 0 }.encode(RUN)
}

fn confirm(tag: u64, taken: bool) -> Event {
    Event::Confirmed { channel: 1, tag, multiple: true, taken }
}

impl Rig<Publisher> {
    /// Ten messages, one every 100 ms from now on. The first has gone.
    fn publisher(settings: &str) -> Self {
        let (rig, said) = Self::sending(settings);
        assert_eq!(said, "publish commands");
        rig
    }

    fn sending(settings: &str) -> (Self, String) {
        let mut rig = Self::new(settings, |topology| Publisher::new(topology, 0));
        rig.log_in(0);
        if !rig.hear(Event::Opened(1)).is_empty() {
            assert!(!rig.client.is_ready());
            rig.hear(Event::Subscribed(1));
        }
        let load = scenario("load = { rate = 10, warmup = '0s', duration = '1s' }").load.unwrap();
        let pace = Pace::new(0, load.warmup, &load.steps.unwrap(), load.arrivals);
        let order = divide(&rig.shared.topology, Share { index: 0, count: 1 }).remove(0);
        let schedule = Schedule::new(Arc::new(order), 0..10, Some(pace.into()), 1);
        let said = rig.step(|client, cx| client.obey((schedule, Pacing::Planned { catch_up_ns: 500 * MS }), cx));
        (rig, said)
    }
}

#[test]
fn an_idle_client_sends_heartbeats_and_gives_up_on_a_silent_broker() {
    let mut rig = Rig::new("", |topology| Publisher::new(topology, 0));
    rig.log_in(10);
    assert_eq!(rig.wait_until(6000), "5000: heartbeat");
    rig.hear(Event::Written);
    rig.hear(Event::Read);
    assert_eq!(rig.wait_until(29_999), "15000: heartbeat; 20000: heartbeat; 25000: heartbeat");
    assert!(rig.client.outcome().is_none());
    rig.wait_until(30_000);
    assert_eq!(rig.error(), "a publisher lost its connection: the broker stopped sending heartbeats");
}

#[test]
fn without_an_outage_a_failed_connection_is_an_error() {
    let mut rig = Rig::new("", |topology| Publisher::new(topology, 0));
    rig.wait_until(19_999);
    assert_eq!(rig.client.outcome(), None);
    rig.wait_until(20_000);
    assert_eq!(rig.error(), "cannot connect to broker: no handshake within 20 s");
    let mut rig = Rig::consumer("");
    rig.lose();
    assert_eq!(rig.error(), "a consumer lost its connection: gone");
}

#[test]
fn a_client_that_is_closed_over_a_deleted_queue_connects_again_at_once() {
    let mut rig = Rig::consumer("consumers.work = '100ms'");
    rig.deliver(0, 1);
    assert_eq!(rig.hear(Event::SentToDeletedQueue), "connect 0");
    rig.log_in(0);
    rig.subscribe();
    assert_eq!(rig.wait_until(1000), "", "the old channel's message is not acknowledged on the new one");
    assert_eq!((rig.tally.counters.reconnects, rig.tally.counters.in_hand, rig.client.outcome()), (1, 0, None));
}

#[test]
fn in_an_outage_a_consumer_tries_the_nodes_in_turn_and_its_absence_is_the_gap() {
    let mut rig = Rig::consumer(OUTAGE);
    rig.wait_until(100);
    rig.lose();
    assert_eq!(rig.wait_until(150), "");
    rig.lose();
    assert_eq!(rig.wait_until(400), "350: connect 1");
    assert_eq!(rig.log_in(0), "open 1");
    rig.subscribe();
    assert_eq!((rig.tally.counters.reconnects, rig.tally.window.longest_gap_ns), (1, 300 * MS));
}

#[test]
fn a_consumer_that_never_gets_back_gives_up_and_its_gap_runs_to_the_end() {
    let mut rig = Rig::consumer(OUTAGE);
    rig.wait_until(100);
    rig.lose();
    rig.wait_until(130_000);
    assert!(rig.client.outcome().is_none());
    rig.wait_until(151_000);
    assert!(rig.error().starts_with("cannot connect"));
    assert_eq!(rig.tally.window.longest_gap_ns, 900 * MS);
}

#[test]
fn a_full_confirm_window_holds_the_publisher_and_the_wait_is_in_the_lag() {
    let mut rig = Rig::publisher("publishers.confirm_window = 2");
    assert_eq!(rig.wait_until(450), "100: publish commands");
    rig.link.waiting_bytes = 0;
    assert_eq!(rig.hear(confirm(2, true)), "publish commands, publish commands");
    let lag_ms = rig.tally.histograms[&Timing::SendLag].quantile_ms(1.0).unwrap();
    assert_eq!((lag_ms.round(), rig.tally.window.late_by_generator), (250.0, 0));

    rig.wait_until(20_000);
    let Counters { published, confirmed, unsent, .. } = rig.tally.counters;
    assert_eq!((published, confirmed, unsent, rig.client.is_ready()), (4, 2, 6, true));
}

#[test]
fn a_full_socket_holds_the_publisher_and_an_alarm_is_timed() {
    let mut rig = Rig::publisher("publishers.confirm_window = 0\nmessages.size = '64KiB'");
    rig.now_ns = 250 * MS;
    assert_eq!(rig.hear(Event::Blocked(true)), "");
    (rig.now_ns, rig.link.waiting_bytes) = (280 * MS, 0);
    assert_eq!(rig.hear(Event::Blocked(false)), "publish commands");
    rig.wait_until(20_000);
    assert_eq!(rig.tally.counters.blocked_ns, 30 * MS);
}

#[test]
fn what_was_in_flight_when_the_connection_went_is_unconfirmed_and_tags_start_again() {
    let mut rig = Rig::publisher(OUTAGE);
    rig.wait_until(150);
    rig.hear(confirm(1, false));
    assert_eq!(rig.lose() + &rig.wait_until(250), "connect 0");
    rig.log_in(0);
    assert_eq!(rig.hear(Event::Opened(1)), "publish commands");
    rig.hear(confirm(1, true));
    let unsettled = rig.shared.unsettled();
    assert_eq!((unsettled.rejected, unsettled.unconfirmed, unsettled.accepted), (1, 1, 1));
    assert_eq!((rig.tally.counters.confirmed, rig.tally.counters.in_flight), (1, 0));
}

#[test]
fn work_is_done_one_message_after_another_and_a_short_batch_is_not_kept_waiting() {
    let mut rig = Rig::consumer("[consumers]\nwork = '10ms'\nack = 'batch'\nack_batch = 2");
    (0..3).for_each(|sequence| assert_eq!(rig.deliver(sequence, sequence + 1), ""));
    assert_eq!(rig.wait_until(500), "20: ack up to 2; 130: ack up to 3");
    assert_eq!(rig.tally.histograms[&Timing::Completion].quantile_ms(1.0).map(f64::round), Some(30.0));
}

#[test]
fn a_failed_message_is_requeued_until_its_last_attempt() {
    let mut rig = Rig::consumer("consumers.poison_share = 1\nretry.attempts = 3");
    assert_eq!([1, 2, 3].map(|tag| rig.deliver(0, tag)), ["requeue 1", "requeue 2", "discard 3"]);
}

#[test]
fn a_delayed_retry_is_acknowledged_only_once_its_copy_is_safe() {
    let mut rig = Rig::consumer("consumers.failure_share = 1\nretry.delay = '1s'");
    let retry = "publish commands.retries";
    assert_eq!((rig.deliver(0, 1), rig.hear(confirm(1, true))), (retry.into(), "ack 1".into()));
    assert_eq!((rig.deliver(1, 2), rig.hear(confirm(2, false))), (retry.into(), "requeue 2".into()));
    rig.deliver(2, 3);
    rig.hear(Event::Returned(head(2)));
    assert_eq!(rig.hear(confirm(3, true)), "requeue 3");
}

#[test]
fn a_crash_comes_before_the_ack_and_the_message_is_then_a_duplicate() {
    let mut rig = Rig::consumer("[consumers]\ncrash_after = 2\ndowntime = '1s'");
    assert_eq!([0, 1, 2].map(|sequence| rig.deliver(sequence, sequence + 1)), ["ack 1", "hang up", ""]);
    rig.lose();
    assert_eq!(rig.wait_until(2000), "1000: connect 0");
    rig.log_in(0);
    rig.subscribe();
    assert_eq!([1, 2].map(|sequence| rig.deliver(sequence, sequence)), ["ack 1", "ack 2"]);
    let Counters { acked, duplicated, crashes, reconnects, .. } = rig.tally.counters;
    assert_eq!((acked, duplicated, crashes, reconnects), (3, 1, 1, 0));
}

#[test]
fn the_consumer_timeout_voids_the_work_in_hand_and_any_other_closure_is_an_error() {
    let closed = |closure| Event::Closed { channel: 1, closure, reason: "why".into() };
    let mut rig = Rig::consumer("consumers.work = '3s'\nbroker.consumer_timeout = '1s'");
    rig.deliver(0, 1);
    rig.wait_until(1000);
    rig.hear(closed(Closure::Revoked));
    assert_eq!(rig.wait_until(10_000), "2000: open 1");
    let Counters { acked, timeouts, in_hand, .. } = rig.tally.counters;
    assert_eq!((acked, timeouts, in_hand), (0, 1, 0));
    rig.hear(closed(Closure::NoSuchQueue));
    assert_eq!(rig.error(), "the consumer of q was stopped: why");
}

#[test]
fn a_churning_client_leaves_after_its_lifetime_or_with_the_load() {
    for (abandon_share, last_words) in [(1, "log out"), (0, "delete")] {
        let arrive = || {
            let settings = format!("[load]\n[churn]\nlifetime = '2s'\nabandon_share = {abandon_share}");
            let mut rig = Rig::new(&settings, |topology| Visitor::new(topology, topology.churn.as_ref().unwrap(), 0));
            rig.log_in(0);
            assert_eq!(rig.hear(Event::Opened(1)), "declare");
            rig.wait_until(5);
            rig.hear(Event::QueueDeclared);
            rig.hear(Event::Subscribed(1));
            rig
        };
        assert_eq!(arrive().wait_until(3000), format!("2005: {last_words}"));
        let mut rig = arrive();
        assert_eq!(rig.step(|client, _| client.leave()), last_words);
        rig.hear(Event::QueueDeleted);
        rig.hear(Event::LoggedOut);
        assert_eq!((rig.client.outcome(), rig.tally.counters.churned), (Some(Ok(())), 1));
        assert_eq!(rig.tally.counters.abandoned, abandon_share);
    }
}

#[test]
fn a_client_that_only_writes_asks_a_silent_broker_for_a_sign_of_life() {
    let mut rig = Rig::new("", |topology| Publisher::new(topology, 0));
    rig.log_in(10);
    let said = [5000, 10_000, 15_000].map(|ms| rig.hear(Event::Written) + &rig.wait_until(ms));
    assert_eq!(said, ["", "", "15000: heartbeat"]);
}

#[test]
fn a_request_ends_with_its_answer_or_its_timeout_and_takes_its_queue_with_it() {
    let (mut rig, said) = Rig::sending("[load]\n[reply]\nvia = 'queue-per-request'\ntimeout = '150ms'");
    assert_eq!(said, "listen commands.replies.0.0, ask from commands.replies.0.0");
    let answer = || Event::Delivered(1, Delivery::default(), head(0));
    rig.wait_until(30);
    assert_eq!(rig.hear(answer()), "close commands.replies.0.0");
    assert_eq!(rig.hear(answer()), "");
    assert!(rig.wait_until(250).ends_with("; 250: close commands.replies.0.1"));
    assert_eq!((rig.tally.counters.replies, rig.tally.counters.reply_timeouts), (1, 1));
    let round_trips = [0.5, 1.0].map(|it| rig.tally.histograms[&Timing::RoundTrip].quantile_ms(it).unwrap().round());
    assert_eq!(round_trips, [30.0, 150.0]);
    let planned_at_200 = Message { client: 0, sequence: 2, planned_ns: 200 * MS }.encode(RUN);
    rig.hear(Event::Delivered(1, Delivery::default(), planned_at_200));
    assert_eq!(rig.timed(Timing::RoundTrip), (3, 150));
}

#[test]
fn unanswered_requests_hold_a_publisher_back_and_keep_its_order_open() {
    let (mut rig, said) = Rig::sending("publishers.confirm_window = 1\n[load]\n[reply]\ntimeout = '3s'");
    assert_eq!(said, "ask from amq.rabbitmq.reply-to");
    rig.hear(confirm(1, true));
    assert_eq!(rig.wait_until(2999), "");
    assert!(!rig.client.is_ready());
    rig.wait_until(3000);
    assert!(rig.client.is_ready() && rig.tally.counters.unsent == 9);
}

#[test]
fn a_consumer_answers_a_request_when_its_work_is_done() {
    let mut rig = Rig::consumer("consumers.work = '10ms'");
    let request = Delivery { tag: 1, reply_to: Some("caller".into()), ..Delivery::default() };
    assert_eq!(rig.hear(Event::Delivered(1, request, head(0))), "");
    assert_eq!(rig.wait_until(20), "10: answer caller, ack 1");
}
