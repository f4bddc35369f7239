//! A publisher's requests: where each is to be answered, and which still wait.

use std::collections::BTreeSet;

use super::link::{Command, Link};
use super::message::{Head, Message};
use super::role::Context;
use crate::results::Timing;
use crate::scenario::{Reply, Via};
use crate::topology::{Queue, Topology};

const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub struct Requests {
    channel: u16,
    via: Via,
    timeout_ns: u64,
    /// The publisher's own queue, or that of its last request.
    queue: Queue,
    /// Each by its planned time, its client and its sequence, so that the first times out first.
    waiting: BTreeSet<(u64, u32, u64)>,
}

fn queue_for(topology: &Topology, client: u32, sequence: u64) -> Queue {
    topology.reply_queue(format_args!("{client}.{sequence}"))
}

impl Requests {
    pub fn new(topology: &Topology, reply: &Reply, publisher: usize, channel: u16) -> Self {
        let queue = topology.reply_queue(format_args!("{publisher}"));
        Self { channel, via: reply.via, timeout_ns: reply.timeout.as_ns(), queue, waiting: BTreeSet::new() }
    }

    /// Begins to listen for answers. If it has to, `Subscribed` follows, and no request may go before that.
    pub fn listen(&self, link: &mut impl Link) -> bool {
        let channel = self.channel;
        link.send(match self.via {
            Via::Direct => {
                Command::Subscribe { channel, queue: DIRECT_REPLY_TO, auto_ack: true, from_start: false, number: None }
            }
            Via::QueuePerPublisher => Command::OpenReplyQueue { channel, queue: &self.queue },
            Via::QueuePerRequest => return false,
        });
        true
    }

    /// Gives the address for the answer to a request that is about to go.
    pub fn begin(&mut self, message: Message, cx: &mut Context<impl Link>) -> &str {
        self.waiting.insert((message.planned_ns, message.client, message.sequence));
        if self.via == Via::QueuePerRequest {
            self.queue = queue_for(&cx.shared.topology, message.client, message.sequence);
            cx.link.send(Command::OpenReplyQueue { channel: self.channel, queue: &self.queue });
        }
        if self.via == Via::Direct { DIRECT_REPLY_TO } else { &self.queue.name }
    }

    /// A second answer, or one that comes too late, counts for nothing.
    pub fn hear(&mut self, head: &Head, cx: &mut Context<impl Link>) {
        self.give_up_overdue(cx);
        let request = Message::decode(head, cx.shared.run).map(|it| (it.planned_ns, it.client, it.sequence));
        if let Some(request) = request.and_then(|request| self.waiting.take(&request)) {
            cx.tally.counters.replies += 1;
            self.end(request, cx.now_ns - request.0, cx);
        }
    }

    /// A request that timed out stands among the round trips at its timeout.
    pub fn give_up_overdue(&mut self, cx: &mut Context<impl Link>) {
        while self.deadline_ns().is_some_and(|deadline_ns| deadline_ns <= cx.now_ns)
            && let Some(request) = self.waiting.pop_first()
        {
            cx.tally.counters.reply_timeouts += 1;
            self.end(request, self.timeout_ns, cx);
        }
    }

    fn end(&self, (planned_ns, client, sequence): (u64, u32, u64), took_ns: u64, cx: &mut Context<impl Link>) {
        if cx.shared.window().contains(&planned_ns) {
            cx.tally.time(Timing::RoundTrip, took_ns);
        }
        if self.via == Via::QueuePerRequest {
            let queue = &queue_for(&cx.shared.topology, client, sequence).name;
            cx.link.send(Command::CloseReplyQueue { channel: self.channel, queue });
        }
    }

    pub fn waiting(&self) -> u32 {
        self.waiting.len() as u32
    }

    /// When the next one times out.
    pub fn deadline_ns(&self) -> Option<u64> {
        self.waiting.first().map(|(planned_ns, ..)| planned_ns + self.timeout_ns)
    }
}
