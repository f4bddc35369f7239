//! A client that connects, declares a queue of its own, stays a while and leaves.

use std::convert::Infallible;

use super::link::{Command, Event, Link};
use super::role::{Context, Next, Role};
use crate::error::{Error, Result};
use crate::results::Timing;
use crate::scenario::Churn;
use crate::topology::{Queue, Topology};

const CHANNEL: u16 = 1;
const REPLY_DEADLINE_NS: u64 = 60_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    AwaitingReply,
    Staying,
    Over,
}

pub struct Visitor {
    queue: Queue,
    lifetime_ns: u64,
    abandons: bool,
    stage: Stage,
    /// When that stage began.
    since_ns: u64,
}

impl Visitor {
    pub fn new(topology: &Topology, churn: &Churn, arrival: u32) -> Self {
        // Spread evenly, so that exactly the asked share of the arrivals abandon their queue.
        let abandoned_by = |arrivals: u32| (f64::from(arrivals) * churn.abandon_share + 1e-9).floor();
        Self {
            queue: topology.churn_queue(arrival),
            lifetime_ns: churn.lifetime.as_ns(),
            abandons: abandoned_by(arrival + 1) > abandoned_by(arrival),
            stage: Stage::AwaitingReply,
            since_ns: 0,
        }
    }
}

impl Role for Visitor {
    type Order = Infallible;
    const NAME: &str = "churning client";
    const RETURNS: bool = false;

    fn connected(&mut self, cx: &mut Context<impl Link>) {
        self.since_ns = cx.now_ns;
        cx.link.send(Command::Open { channel: CHANNEL, prefetch: 1, confirms: false });
    }

    fn obey(&mut self, order: Infallible, _: &mut Context<impl Link>) {
        match order {}
    }

    fn hear(&mut self, event: Event, cx: &mut Context<impl Link>) -> Result<()> {
        let (channel, queue) = (CHANNEL, &self.queue);
        match event {
            Event::Opened(_) => cx.link.send(Command::DeclareQueue { channel, queue }),
            Event::QueueDeclared => {
                cx.tally.time(Timing::Declare, cx.now_ns - self.since_ns);
                let queue = &queue.name;
                cx.link.send(Command::Subscribe { channel, queue, auto_ack: false, from_start: false, number: None });
            }
            Event::Subscribed(_) => self.stage = Stage::Staying,
            Event::QueueDeleted => self.stage = Stage::Over,
            Event::Closed { reason, .. } => return Err(Error::run(format!("a churning client was stopped: {reason}"))),
            _ => return Ok(()),
        }
        self.since_ns = cx.now_ns;
        Ok(())
    }

    fn advance(&mut self, leaving: bool, cx: &mut Context<impl Link>) -> Result<Next> {
        if self.stage == Stage::Staying && (leaving || cx.now_ns >= self.since_ns + self.lifetime_ns) {
            (self.stage, self.since_ns) = (if self.abandons { Stage::Over } else { Stage::AwaitingReply }, cx.now_ns);
            if !self.abandons {
                cx.link.send(Command::DeleteQueue { channel: CHANNEL, queue: &self.queue.name });
            }
        }
        match self.stage {
            Stage::AwaitingReply if cx.now_ns >= self.since_ns + REPLY_DEADLINE_NS => {
                Err(Error::run("the broker did not answer a churning client in 60 s"))
            }
            Stage::AwaitingReply => Ok(Next::Wait(Some(self.since_ns + REPLY_DEADLINE_NS))),
            Stage::Staying => Ok(Next::Wait(Some(self.since_ns + self.lifetime_ns))),
            Stage::Over => Ok(Next::LogOut),
        }
    }

    fn finish(&mut self, cx: &mut Context<impl Link>) {
        if self.stage == Stage::Over {
            cx.tally.counters.churned += 1;
            cx.tally.counters.abandoned += u64::from(self.abandons);
        }
    }

    fn is_ready(&self) -> bool {
        true
    }
}
