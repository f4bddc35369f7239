//! One publisher: sends its clients' messages when they are due, and follows their confirms.

use std::collections::VecDeque;
use std::sync::Arc;

use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection};
use tokio::sync::{mpsc, oneshot};

use super::lane::{Lane, Timer};
use super::ledger::Fate;
use super::message::Message;
use super::pace::Schedule;
use super::setting::{OPEN_CHANNEL, Setting};
use super::work;
use crate::error::{Error, Result};
use crate::results::Timing;
use crate::wire::{Connection, Event, Outbox, Publication};

const CHANNEL: u16 = 1;
/// Enough for one write to be worth its system call, and little enough to stay in the cache.
const BATCH_BYTES: usize = 64 << 10;
const VERY_LATE_NS: u64 = 100_000_000;
/// How long the broker may take and confirm nothing before the publisher gives up on it.
const PATIENCE_NS: u64 = 15_000_000_000;

/// A stretch of sending. Dropping `done` says that it is over.
pub struct Order {
    pub schedule: Schedule,
    pub kind: Kind,
    pub done: oneshot::Sender<()>,
}

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    /// Everything, as fast as the broker takes it.
    Backlog,
    /// As fast as the broker takes it, until the window ends.
    FlatOut,
    /// Each when it is due, or up to this long after the window has ended.
    Paced { catch_up_ns: u64 },
}

struct Sending {
    order: Order,
    next: Option<(u32, Option<u64>)>,
    /// When the broker last stopped holding the publisher back; absent while it does.
    released_ns: Option<u64>,
}

/// The messages that the broker has not answered for.
struct Confirms {
    /// From `first_tag` on. One that was answered out of turn leaves a hole.
    pending: VecDeque<Option<Message>>,
    first_tag: u64,
    open: u32,
    blocked_since_ns: Option<u64>,
    blocked_ns: u64,
    progress_ns: u64,
    refusal: Option<Error>,
}

pub struct Publisher {
    setting: Arc<Setting>,
    lane: Arc<Lane>,
    number: usize,
    publication: Publication,
    confirms: Confirms,
    sending: Option<Sending>,
}

impl Publisher {
    pub fn new(setting: Arc<Setting>, lane: Arc<Lane>, number: usize) -> Self {
        let publication =
            Publication::new(CHANNEL, &setting.topology.exchange(), setting.topology.scenario.messages.persistent);
        let confirms = Confirms {
            pending: VecDeque::new(),
            first_tag: 1,
            open: 0,
            blocked_since_ns: None,
            blocked_ns: 0,
            progress_ns: 0,
            refusal: None,
        };
        Self { setting, lane, number, publication, confirms, sending: None }
    }

    fn window(&self) -> u32 {
        self.setting.topology.scenario.publishers.confirm_window
    }

    async fn connect(&self) -> Result<Connection> {
        let mut link = self.setting.connect(self.number).await?;
        link.request(CHANNEL, OPEN_CHANNEL).await?;
        if self.window() > 0 {
            link.request(CHANNEL, AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select { nowait: false })))
                .await?;
        }
        Ok(link)
    }

    /// Follows orders until their sender is dropped.
    pub async fn run(mut self, connected: oneshot::Sender<()>, mut orders: mpsc::UnboundedReceiver<Order>) {
        if let Err(error) = self.serve(connected, &mut orders).await {
            self.setting.raise(error);
        }
        self.stop_sending(self.setting.clock.now_ns());
        self.give_up_on_confirms();
    }

    async fn serve(
        &mut self,
        connected: oneshot::Sender<()>,
        orders: &mut mpsc::UnboundedReceiver<Order>,
    ) -> Result<()> {
        let mut timer = Timer::new(self.lane.clone());
        let mut link = self.connect().await?;
        let _ = connected.send(());
        loop {
            let wake_ns = self.send_what_is_due(&mut link.outbox);
            tokio::select! {
                biased;
                order = orders.recv() => {
                    let Some(mut order) = order else { break };
                    self.confirms.progress_ns = self.setting.clock.now_ns();
                    self.sending = Some(Sending { next: order.schedule.next(), order, released_ns: Some(0) });
                }
                exchanged = link.exchange(|event, _| self.hear(event)) => {
                    if let Err(lost) = self.confirms.refusal.take().map_or(exchanged, Err) {
                        self.give_up_on_confirms();
                        self.setting.forgive(lost, "publisher", &self.lane)?;
                        link = self.connect().await?;
                        self.note_held();
                    }
                }
                () = timer.until(wake_ns) => {}
            }
        }
        self.stop_sending(self.setting.clock.now_ns());
        link.close(|event| self.hear(event)).await;
        Ok(())
    }

    fn note_held(&mut self) {
        if let Some(sending) = &mut self.sending {
            sending.released_ns = None;
        }
    }

    /// Fills the outbox, and says when to look again if nothing else happens.
    fn send_what_is_due(&mut self, outbox: &mut Outbox) -> Option<u64> {
        let (setting, limit) = (&*self.setting, self.window());
        let sending = self.sending.as_mut()?;
        let (now_ns, window) = (setting.clock.now_ns(), setting.window());
        let (end_ns, give_up_ns) = match sending.order.kind {
            Kind::Backlog => (u64::MAX, self.confirms.progress_ns + PATIENCE_NS),
            Kind::FlatOut => (window.end, window.end),
            Kind::Paced { catch_up_ns } => (window.end, window.end + catch_up_ns),
        };
        // A full socket shows as bytes left over from the last round.
        if outbox.waiting_bytes() > 0 {
            sending.released_ns = None;
        }
        let mut tally = self.lane.tally();
        while let Some((client, due_ns)) = sending.next {
            let planned_ns = due_ns.unwrap_or(now_ns);
            if planned_ns >= end_ns || now_ns >= give_up_ns {
                break;
            }
            if planned_ns > now_ns {
                return Some(planned_ns);
            }
            if limit > 0 && self.confirms.open >= limit {
                sending.released_ns = None;
                return Some(give_up_ns);
            }
            if outbox.waiting_bytes() >= BATCH_BYTES {
                return Some(give_up_ns);
            }
            let message = Message { client, sequence: setting.ledger.issue(client), planned_ns };
            setting.limits.published(&setting.topology, message, now_ns);
            let size = work::size(&setting.topology.scenario, message);
            outbox.publish(
                &self.publication,
                |key| setting.topology.write_key(client, key),
                &message.encode(setting.run),
                size,
            );
            if limit > 0 {
                self.confirms.pending.push_back(Some(message));
                self.confirms.open += 1;
                tally.counters.in_flight += 1;
            }
            tally.counters.published += 1;
            tally.window.published += u64::from(window.contains(&now_ns));
            tally.window.planned += u64::from(window.contains(&planned_ns));
            let free_ns = planned_ns.max(*sending.released_ns.get_or_insert(now_ns));
            if due_ns.is_some() && window.contains(&planned_ns) {
                tally.time(Timing::SendLag, now_ns - planned_ns);
                tally.window.due += 1;
                tally.window.late_by_generator += u64::from(now_ns - free_ns > VERY_LATE_NS);
            }
            self.confirms.progress_ns = now_ns;
            sending.next = sending.order.schedule.next();
        }
        drop(tally);
        let last_hope_ns = self.confirms.progress_ns + PATIENCE_NS;
        if (self.confirms.open > 0 || outbox.waiting_bytes() > 0) && now_ns < last_hope_ns {
            return Some(last_hope_ns);
        }
        self.stop_sending(end_ns);
        None
    }

    /// Ends the order. What was due before `end_ns` and never went is unsent.
    fn stop_sending(&mut self, end_ns: u64) {
        let Some(Sending { order, next, .. }) = self.sending.take() else {
            return;
        };
        let mut tally = self.lane.tally();
        if let (Some((_, due_ns)), false) = (next, matches!(order.kind, Kind::FlatOut)) {
            let left_before =
                |time_ns| u64::from(due_ns.is_none_or(|due_ns| due_ns < time_ns)) + order.schedule.left_before(time_ns);
            tally.counters.unsent += left_before(end_ns);
            tally.window.planned += left_before(end_ns).saturating_sub(left_before(self.setting.window().start));
        }
        let still_blocked_ns =
            self.confirms.blocked_since_ns.map_or(0, |since_ns| self.setting.clock.now_ns() - since_ns);
        tally.counters.blocked_ns = tally.counters.blocked_ns.max(self.confirms.blocked_ns + still_blocked_ns);
        drop(order.done);
    }

    fn hear(&mut self, event: Event) {
        let (confirms, clock) = (&mut self.confirms, self.setting.clock);
        match event {
            Event::Method(_, AMQPClass::Basic(basic::AMQPMethod::Ack(ack))) => {
                self.answer(ack.delivery_tag, ack.multiple, None)
            }
            Event::Method(_, AMQPClass::Basic(basic::AMQPMethod::Nack(nack))) => {
                self.answer(nack.delivery_tag, nack.multiple, Some(Fate::Rejected))
            }
            Event::Returned(head) => {
                if let Some(message) = Message::decode(&head, self.setting.run) {
                    self.setting.ledger.note_fate(message, Fate::Unroutable);
                    self.lane.tally().counters.refused += 1;
                }
            }
            Event::Method(_, AMQPClass::Connection(connection::AMQPMethod::Blocked(_))) => {
                _ = confirms.blocked_since_ns.get_or_insert(clock.now_ns())
            }
            Event::Method(_, AMQPClass::Connection(connection::AMQPMethod::Unblocked(_))) => {
                confirms.blocked_ns += confirms.blocked_since_ns.take().map_or(0, |since_ns| clock.now_ns() - since_ns);
            }
            Event::Method(_, AMQPClass::Channel(channel::AMQPMethod::Close(close))) => {
                confirms.refusal = Some(Error::run(format!("the broker refused: {}", close.reply_text)));
            }
            _ => {}
        }
    }

    /// Settles one tag, or all up to it. No fate means that they were confirmed.
    fn answer(&mut self, tag: u64, multiple: bool, fate: Option<Fate>) {
        let confirms = &mut self.confirms;
        let end = (tag + 1).saturating_sub(confirms.first_tag).min(confirms.pending.len() as u64) as usize;
        let mut answered = 0;
        for message in
            confirms.pending.range_mut(if multiple { 0 } else { end.saturating_sub(1) }..end).filter_map(Option::take)
        {
            answered += 1;
            if let Some(fate) = fate {
                self.setting.ledger.note_fate(message, fate);
            }
        }
        while confirms.pending.front() == Some(&None) {
            confirms.pending.pop_front();
            confirms.first_tag += 1;
        }
        confirms.open -= answered as u32;
        confirms.progress_ns = self.setting.clock.now_ns();
        let counters = &mut self.lane.tally().counters;
        counters.in_flight -= answered;
        *if fate.is_some() { &mut counters.refused } else { &mut counters.confirmed } += answered;
    }

    fn give_up_on_confirms(&mut self) {
        self.answer(self.confirms.first_tag + self.confirms.pending.len() as u64, true, Some(Fate::Unconfirmed));
        self.confirms.first_tag = 1;
    }
}
