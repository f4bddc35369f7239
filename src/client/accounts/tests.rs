//! The accounts against a simple model of a queue, which knows what really became of each message.

use std::collections::VecDeque;

use proptest::prelude::*;

use super::*;
use crate::client::ledger::{Fate, Ledger};
use crate::client::limits::Limits;
use crate::client::message::Message;
use crate::scenario::tests::scenario;

const CLIENTS: u32 = 3;
const PREFETCH: usize = 2;
const MS: u64 = 1_000_000;

#[derive(Debug, Clone, Copy)]
enum Event {
    Publish(u32),
    Deliver,
    Ack,
    WaitMs(u64),
    Crash,
    /// From outside.
    Purge,
}

#[derive(Debug, Clone, Copy, Default)]
struct Design {
    ttl_ms: Option<u64>,
    max_length: Option<usize>,
    rejects: bool,
    delivery_limit: Option<u64>,
}

/// One quorum queue with one consumer, and the harness's records of them.
struct Model {
    design: Design,
    topology: Topology,
    ledger: Ledger,
    limits: Limits,
    report: Report,
    now_ns: u64,
    /// Each with the times that it has been requeued.
    ready: VecDeque<(Message, u64)>,
    held: VecDeque<(Message, u64)>,
    discarded: Discards,
    rejected: u64,
    purged: u64,
}

impl Model {
    fn after(design: Design, events: impl IntoIterator<Item = Event>) -> Self {
        let keys = [
            design.ttl_ms.map(|ms| format!("message_ttl = '{ms}ms'")),
            design.max_length.map(|length| format!("max_length = {length}")),
            design.max_length.filter(|_| design.rejects).map(|_| "overflow = 'reject-publish'".to_owned()),
            design.delivery_limit.map(|limit| format!("arguments.x-delivery-limit = {limit}")),
        ];
        let keys = keys.into_iter().flatten().collect::<Vec<_>>().join("\n");
        let text = format!(
            "clients.count = {CLIENTS}\nconsumers.prefetch = {PREFETCH}\n[queues]\nlayout = 'single'\ntype = 'quorum'\n{keys}"
        );
        let topology = Topology::new(&scenario(&text), None, 1);
        let mut model = Self {
            design,
            ledger: Ledger::new(CLIENTS, 1),
            limits: Limits::new(&topology),
            topology,
            report: Report::default(),
            now_ns: 0,
            ready: VecDeque::new(),
            held: VecDeque::new(),
            discarded: Discards::default(),
            rejected: 0,
            purged: 0,
        };
        events.into_iter().chain([Event::Ack; PREFETCH]).for_each(|event| model.apply(event));
        model
    }

    fn apply(&mut self, event: Event) {
        let counters = &mut self.report.tally.counters;
        match event {
            Event::Publish(client) => {
                let message = Message { client, sequence: self.ledger.issue(client), planned_ns: self.now_ns };
                self.limits.published(&self.topology, message, self.now_ns);
                counters.published += 1;
                if self.design.rejects && self.design.max_length.is_some_and(|length| self.ready.len() >= length) {
                    self.ledger.note_fate(message, Fate::Rejected);
                    self.rejected += 1;
                } else {
                    self.ready.push_back((message, 0));
                }
            }
            Event::Deliver => {
                if let Some((message, requeues)) = self.ready.pop_front_if(|_| self.held.len() < PREFETCH) {
                    counters.delivered += 1;
                    if requeues == 0 {
                        self.limits.delivered(&self.topology, message, 0, self.now_ns);
                    }
                    self.held.push_back((message, requeues));
                }
            }
            Event::Ack => {
                if let Some((message, _)) = self.held.pop_front() {
                    self.ledger.process(message, 0);
                    counters.acked += 1;
                }
            }
            Event::WaitMs(ms) => self.now_ns += ms * MS,
            Event::Crash => {
                counters.crashes += 1;
                for (message, requeues) in self.held.drain(..).rev() {
                    match self.design.delivery_limit {
                        Some(limit) if requeues + 1 > limit => self.discarded.delivery_limit += 1,
                        _ => self.ready.push_front((message, requeues + 1)),
                    }
                }
            }
            Event::Purge => self.purged += self.ready.drain(..).count() as u64,
        }
        let expired = |(message, _): &mut (Message, u64)| {
            self.design.ttl_ms.is_some_and(|ms| self.now_ns - message.planned_ns >= ms * MS)
        };
        while self.ready.pop_front_if(expired).is_some() {
            self.discarded.expired += 1;
        }
        while !self.design.rejects && self.design.max_length.is_some_and(|length| self.ready.len() > length) {
            self.ready.pop_front();
            self.discarded.overflowed += 1;
        }
    }

    /// Acked, rejected, remaining, dropped and lost.
    fn truth(&self) -> [u64; 5] {
        [self.report.tally.counters.acked, self.rejected, self.ready.len() as u64, self.discarded.total(), self.purged]
    }

    fn accounts(&self, discarded: Option<Discards>) -> [u64; 5] {
        let removable = self.limits.removable(&self.ledger, self.now_ns);
        let report = Report { unsettled: self.ledger.unsettled(|_| false), removable, ..self.report.clone() };
        let evidence = Evidence { in_queues: self.ready.len() as u64, discarded, ..Evidence::default() };
        let (accounts, removals) = report.accounts(&self.topology, Some(&evidence));
        assert!(
            accounts.balanced() && removals.iter().map(|removal| removal.messages).sum::<u64>() == accounts.dropped
        );
        [accounts.acked, accounts.rejected, accounts.remaining, accounts.dropped, accounts.lost]
    }
}

fn designs() -> impl Strategy<Value = Design> {
    use prop::option::of;
    (of(1..400u64), of(1..12usize), any::<bool>(), of(0..3u64)).prop_map(
        |(ttl_ms, max_length, rejects, delivery_limit)| Design { ttl_ms, max_length, rejects, delivery_limit },
    )
}

fn events(purges: u32) -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        8 => (0..CLIENTS).prop_map(Event::Publish),
        5 => Just(Event::Deliver),
        4 => Just(Event::Ack),
        3 => (1..60u64).prop_map(Event::WaitMs),
        2 => Just(Event::Crash),
        1 => Just(if purges > 0 { Event::Purge } else { Event::Deliver }),
    ];
    prop::collection::vec(event, 0..120)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn with_the_brokers_counters_every_message_ends_in_the_right_account(design in designs(), events in events(1)) {
        let model = Model::after(design, events);
        prop_assert_eq!(model.accounts(Some(model.discarded)), model.truth());
    }

    #[test]
    fn without_them_what_the_limits_take_is_never_called_lost(design in designs(), events in events(0)) {
        let model = Model::after(design, events);
        prop_assert_eq!(model.accounts(None), model.truth());
    }

    #[test]
    fn a_limit_that_was_never_reached_explains_no_purge_whatever_other_people_discard(events in events(1)) {
        let design = Design { ttl_ms: Some(3_600_000), max_length: Some(1000), rejects: false, delivery_limit: Some(500) };
        let model = Model::after(design, events);
        let others = Discards { expired: 1000, overflowed: 1000, delivery_limit: 1000 };
        prop_assert_eq!([model.accounts(None), model.accounts(Some(others))], [model.truth(); 2]);
    }
}

#[test]
fn messages_purged_while_young_are_lost_although_the_run_outlasts_their_ttl() {
    use Event::*;
    let purged_and_overtaken = [Publish(0), Publish(0), WaitMs(10), Purge, Publish(0), Deliver, Ack];
    let expired = [Publish(0), WaitMs(500), Publish(0), Deliver, Ack];
    let model =
        Model::after(Design { ttl_ms: Some(100), ..Design::default() }, [&purged_and_overtaken[..], &expired].concat());
    assert_eq!(model.accounts(None), [2, 0, 0, 1, 2]);
}

#[test]
fn a_queue_that_never_filled_explains_no_purge_although_more_than_its_limit_went_through_it() {
    use Event::*;
    let events = [&[Publish(0), Deliver, Ack].repeat(20)[..], &[Publish(1), Publish(2), Purge]].concat();
    assert_eq!(
        Model::after(Design { max_length: Some(5), ..Design::default() }, events).accounts(None),
        [20, 0, 0, 0, 2]
    );
}

/// Of 100 messages that were confirmed and never consumed, 30 were for offline clients. Gives the remaining, those of
/// them that are for offline clients, the dropped and the lost.
fn unconsumed(keys: &str, dropped_by_gateway: u64, evidence: Evidence) -> [u64; 4] {
    let topology = Topology::new(&scenario(&format!("queues.layout = 'per-client'\n{keys}")), None, 1);
    let mut report = Report::default();
    (report.tally.counters.published, report.tally.counters.dropped_by_gateway) = (100, dropped_by_gateway);
    (report.unsettled.accepted, report.unsettled.for_offline) = (100, 30);
    let (accounts, _) = report.accounts(&topology, Some(&evidence));
    assert!(accounts.balanced());
    [accounts.remaining, report.waiting_for_offline(&accounts), accounts.dropped, accounts.lost]
}

#[test]
fn offline_clients_and_mailboxes_explain_no_more_than_their_own_messages() {
    let holding = |in_queues| Evidence { in_queues, ..Evidence::default() };
    assert_eq!(unconsumed("", 0, holding(100)), [100, 30, 0, 0]);
    assert_eq!(unconsumed("", 0, holding(80)), [80, 10, 0, 20]);

    let gateway = "consumers.per_connection = 100\ngateway.offline = 'drop'";
    assert_eq!(unconsumed(gateway, 20, holding(0)), [0, 0, 20, 80]);
    assert_eq!(unconsumed(gateway, 50, holding(0)), [0, 0, 30, 70]);

    let clean = "consumers.protocol = 'mqtt'\nmqtt.session = 'clean'";
    assert_eq!(unconsumed(clean, 0, holding(0)), [0, 0, 30, 70]);
    let (mailboxes, discarded) =
        (format!("{clean}\nmqtt.qos = 0"), Some(Discards { overflowed: 5, ..Discards::default() }));
    assert_eq!(unconsumed(&mailboxes, 0, Evidence { discarded, ..holding(0) }), [0, 0, 35, 65]);
    assert_eq!(unconsumed(&mailboxes, 0, holding(0)), [0, 0, 100, 0]);
    assert_eq!(unconsumed(&format!("{mailboxes}\n[load]\n[outage]"), 0, holding(0)), [0, 0, 30, 70]);
}

/// The accounts of 1000 messages that were confirmed and are all missing, with no count from the broker.
fn missing(keys: &str, change: impl FnOnce(&mut Report, &mut Evidence)) -> (Accounts, Vec<Removal>) {
    let (topology, mut report, mut evidence) =
        (Topology::new(&scenario(keys), None, 1), Report::default(), Evidence::default());
    (report.tally.counters.published, report.unsettled.accepted) = (1000, 1000 * topology.copies());
    change(&mut report, &mut evidence);
    report.accounts(&topology, Some(&evidence))
}

#[test]
fn expiry_explains_only_a_queue_that_is_gone_and_stood_unused_for_long_enough() {
    for (consumers, absent, elapsed_s, dropped) in [(0, 1, 60, 1000), (0, 0, 60, 0), (0, 1, 59, 0), (1, 1, 60, 0)] {
        let keys = format!("queues.expires = '60s'\nconsumers.per_queue = {consumers}");
        let (accounts, removals) =
            missing(&keys, |_, it| (it.absent_queues, it.elapsed) = (absent, Duration::from_secs(elapsed_s)));
        assert_eq!((accounts.dropped, removals.len() as u64), (dropped, dropped.min(1)));
        assert!(removals.iter().all(|removal| removal.own && removal.limit == "a queue expiry of 1m"), "{removals:?}");
    }
}

#[test]
fn a_limit_explains_no_more_than_the_faults_can_have_brought_to_it() {
    let faults = |report: &mut Report, _: &mut Evidence| {
        let counters = &mut report.tally.counters;
        (counters.crashes, counters.reconnects, counters.timeouts, counters.failed) = (4, 3, 2, 5);
        (counters.delivered, counters.acked, counters.duplicated, counters.deduplicated) = (20, 7, 4, 2);
    };
    let dropped = |keys: &str| missing(&format!("consumers.per_connection = 3\n{keys}"), faults).0.dropped;
    // 23 channels were lost, with 10 messages on each, and 5 messages failed. The consumers left 7 unfinished.
    let limit = |times| format!("queues.type = 'quorum'\nqueues.arguments.x-delivery-limit = {times}");
    assert_eq!([8, 9].map(|times| dropped(&limit(times))), [235 / 9, 0]);
    assert_eq!(dropped("queues.max_length = 10"), 235 + 7);
    assert_eq!(dropped("queues.max_length = 10\nconsumers.prefetch = 0"), 990);
    assert_eq!(dropped("queues = { layout = 'fanout', count = 3, max_length = 990 }"), 30);
}

#[test]
fn without_confirms_a_missing_message_is_not_lost_and_a_silent_refusal_is_not_counted_by_the_broker() {
    let keys = "publishers.confirm_window = 0\nqueues = { max_length = 10, overflow = 'reject-publish' }";
    let (accounts, _) = missing(keys, |report, evidence| {
        (report.removable.overflowed, report.unsettled.unconfirmed, report.tally.counters.published) = (600, 50, 1050);
        (evidence.discarded, evidence.in_queues) = (Some(Discards::default()), 10);
    });
    assert_eq!((accounts.remaining, accounts.dropped, accounts.unconfirmed, accounts.lost), (10, 600, 440, 0));
    let (all_there, _) = missing("queues = { layout = 'fanout', count = 2 }", |report, evidence| {
        (report.unsettled.accepted, report.unsettled.unconfirmed, evidence.in_queues) = (1500, 500, 9000);
    });
    assert!(all_there.balanced() && all_there.remaining == 2000);
}

#[test]
fn a_ttl_explains_only_the_messages_that_were_old_enough() {
    use Event::*;
    let events = [Publish(0), WaitMs(60), Publish(0), WaitMs(60), Publish(0), WaitMs(10), Purge];
    assert_eq!(Model::after(Design { ttl_ms: Some(100), ..Design::default() }, events).accounts(None), [0, 0, 0, 1, 2]);
}

#[test]
fn each_copy_of_each_queue_has_its_own_account_and_overflows_only_past_its_limit() {
    let keys = "clients.count = 2\nconsumers.per_queue = 2\n\
        queues = { layout = 'per-client', type = 'stream', arguments.x-max-length-bytes = 2048 }";
    let topology = Topology::new(&scenario(keys), None, 1);
    let (ledger, limits) = (Ledger::new(2, 2), Limits::new(&topology));
    for client in [0, 0, 1, 1, 1] {
        let message = Message { client, sequence: ledger.issue(client), planned_ns: 0 };
        limits.published(&topology, message, 0);
        ledger.process(message, client);
    }
    assert_eq!((limits.removable(&ledger, 0).overflowed, ledger.unsettled(|_| false).accepted), (2, 5));
    assert_eq!(ledger.unsettled(|client| client == 1).for_offline, 3);
}
