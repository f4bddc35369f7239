//! What a publisher, a consumer and a churning client have in common.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::ledger::{Ledger, Unsettled};
use super::limits::Limits;
use super::link::{Event, Link};
use super::message::{Head, Message};
use super::tally::{Report, Tally};
use crate::error::Result;
use crate::topology::Topology;

/// Between two tries at something that an outage has taken away.
pub const RETRY_PAUSE_NS: u64 = 200_000_000;

/// What all the clients of one process share.
pub struct Shared {
    pub topology: Topology,
    pub ledger: Ledger,
    pub(super) limits: Limits,
    /// Tells this process's messages from any others.
    pub(super) run: u64,
    window_start_ns: AtomicU64,
    window_end_ns: AtomicU64,
}

impl Shared {
    pub fn new(topology: Topology, run: u64) -> Self {
        let (ledger, limits) = (Ledger::new(topology.clients.count, topology.copies()), Limits::new(&topology));
        Self { topology, ledger, limits, run, window_start_ns: 0.into(), window_end_ns: 0.into() }
    }

    /// The measured window.
    pub fn window(&self) -> Range<u64> {
        self.window_start_ns.load(Relaxed)..self.window_end_ns.load(Relaxed)
    }

    pub fn set_window(&self, window: Range<u64>) {
        self.window_start_ns.store(window.start, Relaxed);
        self.window_end_ns.store(window.end, Relaxed);
    }

    pub fn end_window_by(&self, time_ns: u64) {
        self.window_end_ns.fetch_min(time_ns, Relaxed);
    }

    pub fn unsettled(&self) -> Unsettled {
        self.ledger.unsettled(|client| self.topology.clients.is_offline(client))
    }

    /// Whether this is a message whose first copy no consumer has settled.
    pub fn awaits(&self, head: &Head) -> bool {
        let message = Message::decode(head, self.run).filter(|message| self.ledger.knows(*message, 0));
        message.is_some_and(|message| self.ledger.failed_attempts(message, 0).is_some())
    }

    pub fn report(&self, tally: Tally, now_ns: u64) -> Report {
        Report { tally, unsettled: self.unsettled(), removable: self.limits.removable(&self.ledger, now_ns) }
    }
}

/// All that a client is handed with an event.
pub struct Context<'a, L> {
    /// When the event arrived.
    pub now_ns: u64,
    pub shared: &'a Shared,
    pub tally: &'a mut Tally,
    pub link: &'a mut L,
}

/// What a role wants, once it has done all that is due.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Next {
    /// For an event, or until this time at the latest.
    Wait(Option<u64>),
    Crash {
        downtime_ns: u64,
    },
    /// Drops the connection at once, and makes another at this time.
    Away {
        until_ns: u64,
    },
    LogOut,
}

/// What a client does with its connection. It is asked to send only while it has one.
pub trait Role: Send + 'static {
    type Order: Send;
    /// As an error names it.
    const NAME: &str;
    /// Whether it connects again after an outage.
    const RETURNS: bool = true;
    /// Whether it reads queues, so that `consumers.bandwidth` applies to it.
    const CONSUMES: bool = false;

    fn connected(&mut self, cx: &mut Context<impl Link>);
    fn obey(&mut self, order: Self::Order, cx: &mut Context<impl Link>);
    /// An error gives the connection up.
    fn hear(&mut self, event: Event, cx: &mut Context<impl Link>) -> Result<()>;
    /// Does what is due. `leaving` asks it to wind up.
    fn advance(&mut self, leaving: bool, cx: &mut Context<impl Link>) -> Result<Next>;
    fn disconnected(&mut self, _cx: &mut Context<impl Link>) {}
    /// Hands in what it has counted.
    fn finish(&mut self, cx: &mut Context<impl Link>);
    /// When it is due back from a storm, until it is back. Till then a connection that fails is tried again.
    fn due_back_ns(&self) -> Option<u64> {
        None
    }
    /// It has set itself up, and carried out its last order.
    fn is_ready(&self) -> bool;
}
