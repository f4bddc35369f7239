//! One publisher: sends its clients' messages when they are due, and follows their confirms.

use std::collections::VecDeque;

use super::ledger::Fate;
use super::link::{Command, Event, Link, Publish};
use super::message::Message;
use super::pace::Schedule;
use super::requests::Requests;
use super::role::{Context, Next, Role};
use super::work;
use crate::error::{Error, Result};
use crate::results::Timing;
use crate::topology::Topology;

/// Flat out, a window of at least this many is filled again only when half of it is free, so that writes are large.
const LEAST_HALVED_WINDOW: u32 = 16;
/// Enough for one write to be worth its system call, and little enough to stay in the cache.
const BATCH_BYTES: usize = 64 << 10;
const VERY_LATE_NS: u64 = 100_000_000;
/// How long the broker may take and confirm nothing before the publisher gives up on it.
const PATIENCE_NS: u64 = 15_000_000_000;

#[derive(Debug, Clone, Copy)]
pub enum Pacing {
    /// Everything, as fast as the broker takes it.
    Counted,
    /// As fast as the broker takes it, until the window ends.
    FlatOut,
    /// Each when it is due, or up to this long after the window has ended.
    Planned { catch_up_ns: u64 },
}

struct Sending {
    schedule: Schedule,
    pacing: Pacing,
    next: Option<(u32, Option<u64>)>,
    /// When the broker last stopped holding the publisher back; absent while it does.
    released_ns: Option<u64>,
}

/// One channel's messages that await a confirm.
#[derive(Default)]
struct Pending {
    /// Those after the first `answered`. One that was answered out of turn leaves a hole.
    messages: VecDeque<Option<Message>>,
    answered: u64,
}

#[derive(Default)]
pub struct Publisher {
    exchange: String,
    key: Vec<u8>,
    /// How many of its channels are ready.
    open: usize,
    sending: Option<Sending>,
    /// For each channel.
    pending: Vec<Pending>,
    unconfirmed: u32,
    requests: Option<Box<Requests>>,
    blocked_since_ns: Option<u64>,
    blocked_ns: u64,
    progress_ns: u64,
}

impl Publisher {
    pub fn new(topology: &Topology, number: usize) -> Self {
        let requests = topology.reply.as_ref().map(|reply| Requests::new(topology, reply, number, 1).into());
        let pending = (0..topology.publishers.channels).map(|_| Pending::default()).collect();
        Self { exchange: topology.destination(), requests, pending, ..Self::default() }
    }

    /// Sends, and says when to look again if nothing else happens.
    fn send_what_is_due(&mut self, cx: &mut Context<impl Link>) -> Option<u64> {
        let Context { now_ns, shared, .. } = *cx;
        let (group, window) = (&shared.topology, shared.window());
        let (sending, limit) = (self.sending.as_mut()?, group.publishers.confirm_window);
        let (end_ns, give_up_ns) = match sending.pacing {
            Pacing::Counted => (u64::MAX, self.progress_ns + PATIENCE_NS),
            Pacing::FlatOut => (window.end, window.end),
            Pacing::Planned { catch_up_ns } => (window.end, window.end + catch_up_ns),
        };
        let halved = !matches!(sending.pacing, Pacing::Planned { .. }) && limit >= LEAST_HALVED_WINDOW;
        let filling =
            !halved || self.requests.is_some() || self.unconfirmed <= limit / 2 || sending.released_ns.is_some();
        // A full socket shows as bytes left over from the last round.
        if cx.link.waiting_bytes() > 0 {
            sending.released_ns = None;
        }
        while let Some((client, due_ns)) = sending.next {
            let planned_ns = due_ns.unwrap_or(now_ns);
            if planned_ns >= end_ns || now_ns >= give_up_ns {
                break;
            }
            if planned_ns > now_ns {
                return Some(planned_ns);
            }
            let unanswered = self.requests.as_ref().map_or(0, |requests| requests.waiting());
            if self.open < self.pending.len() || !filling || (limit > 0 && self.unconfirmed.max(unanswered) >= limit) {
                sending.released_ns = None;
                return Some(give_up_ns);
            }
            if cx.link.waiting_bytes() >= BATCH_BYTES {
                return Some(give_up_ns);
            }
            let message = Message { client, sequence: shared.ledger.issue(client), planned_ns };
            shared.limits.published(&shared.topology, message, now_ns);
            self.key.clear();
            shared.topology.write_key(client, &mut self.key);
            let reply_to = self.requests.as_mut().map(|requests| requests.begin(message, cx));
            let channel = client as usize % self.pending.len();
            cx.link.send(Command::Publish(Publish {
                channel: channel as u16 + 1,
                exchange: &self.exchange,
                key: &self.key,
                persistent: group.persistent,
                mandatory: !group.has_temporary_queues(),
                priority: work::priority(group, message),
                reply_to,
                head: &message.encode(shared.run),
                size: work::size(group, message),
            }));
            let (tally, offline) = (&mut *cx.tally, group.clients.is_offline(client));
            if limit > 0 {
                self.pending[channel].messages.push_back(Some(message));
                self.unconfirmed += 1;
                tally.counters.in_flight += 1;
            }
            tally.counters.published += 1;
            tally.counters.for_offline += u64::from(offline);
            tally.window.published += u64::from(window.contains(&now_ns));
            tally.window.planned += u64::from(window.contains(&planned_ns) && !offline);
            let free_ns = planned_ns.max(*sending.released_ns.get_or_insert(now_ns));
            if due_ns.is_some() && window.contains(&planned_ns) {
                tally.time(Timing::SendLag, now_ns - planned_ns);
                tally.window.due += 1;
                tally.window.late_by_generator += u64::from(now_ns - free_ns > VERY_LATE_NS);
            }
            self.progress_ns = now_ns;
            sending.next = sending.schedule.next();
        }
        let last_hope_ns = self.progress_ns + PATIENCE_NS;
        if (self.unconfirmed > 0 || cx.link.waiting_bytes() > 0) && now_ns < last_hope_ns {
            return Some(last_hope_ns);
        }
        self.stop_sending(end_ns, cx);
        None
    }

    /// Ends the order. What was due before `end_ns` and never went is unsent.
    fn stop_sending(&mut self, end_ns: u64, cx: &mut Context<impl Link>) {
        let Some(Sending { schedule, pacing, next, .. }) = self.sending.take() else {
            return;
        };
        let tally = &mut *cx.tally;
        if let (Some((_, due_ns)), false) = (next, matches!(pacing, Pacing::FlatOut)) {
            let left_before =
                |time_ns| u64::from(due_ns.is_none_or(|due_ns| due_ns < time_ns)) + schedule.left_before(time_ns);
            tally.counters.unsent += left_before(end_ns);
            tally.window.planned += left_before(end_ns).saturating_sub(left_before(cx.shared.window().start));
        }
        let still_blocked_ns = self.blocked_since_ns.map_or(0, |since_ns| cx.now_ns - since_ns);
        tally.counters.blocked_ns = tally.counters.blocked_ns.max(self.blocked_ns + still_blocked_ns);
    }

    /// Settles one tag, or all up to it. No fate means that they were confirmed.
    fn answer(&mut self, channel: u16, tag: u64, multiple: bool, fate: Option<Fate>, cx: &mut Context<impl Link>) {
        let Pending { messages, answered } = &mut self.pending[usize::from(channel - 1)];
        let end = tag.saturating_sub(*answered).min(messages.len() as u64) as usize;
        let start = if multiple { 0 } else { end.saturating_sub(1) };
        let (mut count, window) = (0, cx.shared.window());
        for message in messages.range_mut(start..end).filter_map(Option::take) {
            count += 1;
            match fate {
                Some(fate) => cx.shared.ledger.note_fate(message, fate),
                None if window.contains(&message.planned_ns) => {
                    cx.tally.time(Timing::Confirm, cx.now_ns.saturating_sub(message.planned_ns))
                }
                None => {}
            }
        }
        while messages.pop_front_if(|message| message.is_none()).is_some() {
            *answered += 1;
        }
        (self.unconfirmed, self.progress_ns) = (self.unconfirmed - count as u32, cx.now_ns);
        let counters = &mut cx.tally.counters;
        counters.in_flight -= count;
        *if fate.is_some() { &mut counters.refused } else { &mut counters.confirmed } += count;
    }

    fn unblock(&mut self, now_ns: u64) {
        self.blocked_ns += self.blocked_since_ns.take().map_or(0, |since_ns| now_ns - since_ns);
    }
}

impl Role for Publisher {
    type Order = (Schedule, Pacing);
    const NAME: &str = "publisher";

    fn connected(&mut self, cx: &mut Context<impl Link>) {
        let confirms = cx.shared.topology.publishers.confirm_window > 0;
        for channel in 1..=self.pending.len() as u16 {
            cx.link.send(Command::Open { channel, prefetch: 0, confirms });
        }
    }

    fn obey(&mut self, (mut schedule, pacing): Self::Order, cx: &mut Context<impl Link>) {
        self.progress_ns = cx.now_ns;
        self.sending = Some(Sending { next: schedule.next(), schedule, pacing, released_ns: Some(0) });
    }

    fn hear(&mut self, event: Event, cx: &mut Context<impl Link>) -> Result<()> {
        match event {
            Event::Opened(_) if self.requests.as_ref().is_some_and(|requests| requests.listen(cx.link)) => {}
            Event::Opened(_) | Event::Subscribed(_) => self.open = self.pending.len().min(self.open + 1),
            Event::Delivered(.., head) if let Some(requests) = &mut self.requests => requests.hear(&head, cx),
            Event::Confirmed { channel, tag, multiple, taken } => {
                self.answer(channel, tag, multiple, (!taken).then_some(Fate::Rejected), cx)
            }
            Event::Returned(head) => {
                if let Some(message) = Message::decode(&head, cx.shared.run) {
                    cx.shared.ledger.note_fate(message, Fate::Unroutable);
                    cx.tally.counters.refused += 1;
                }
            }
            Event::Blocked(true) => _ = self.blocked_since_ns.get_or_insert(cx.now_ns),
            Event::Blocked(false) => self.unblock(cx.now_ns),
            Event::Closed { reason, .. } => {
                return Err(Error::run(format!("the broker refused a publisher: {reason}")));
            }
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, leaving: bool, cx: &mut Context<impl Link>) -> Result<Next> {
        if leaving {
            self.stop_sending(cx.now_ns, cx);
            return Ok(Next::LogOut);
        }
        self.requests.iter_mut().for_each(|requests| requests.give_up_overdue(cx));
        let next_ns = self.send_what_is_due(cx);
        let timeout_ns = self.requests.as_ref().and_then(|requests| requests.deadline_ns());
        Ok(Next::Wait(next_ns.into_iter().chain(timeout_ns).min()))
    }

    fn disconnected(&mut self, cx: &mut Context<impl Link>) {
        for channel in 1..=self.pending.len() as u16 {
            self.answer(channel, u64::MAX, true, Some(Fate::Unconfirmed), cx);
        }
        self.pending.fill_with(Pending::default);
        self.unblock(cx.now_ns);
        self.open = 0;
        if let Some(sending) = &mut self.sending {
            sending.released_ns = None;
        }
    }

    fn finish(&mut self, cx: &mut Context<impl Link>) {
        self.stop_sending(cx.now_ns, cx);
        self.disconnected(cx);
    }

    fn is_ready(&self) -> bool {
        let answered = self.requests.as_ref().is_none_or(|requests| requests.waiting() == 0);
        self.open == self.pending.len() && self.sending.is_none() && answered
    }
}
