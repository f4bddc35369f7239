//! A client's connection from first to last: connecting, heartbeats, coming back after an outage or a crash, and leaving.

use super::link::{Command, Event, Link};
use super::role::{Context, Next, RETRY_PAUSE_NS, Role};
use crate::error::{Error, Result};

const SECOND_NS: u64 = 1_000_000_000;
const CONNECT_DEADLINE_S: u64 = 20;
/// How long a client keeps trying the nodes in turn, beyond an outage's own length.
const RECONNECT_DEADLINE_NS: u64 = 120 * SECOND_NS;
/// After a storm a client waits this long to try again, and twice as long each further time.
const FIRST_BACKOFF_NS: u64 = SECOND_NS;
const LONGEST_BACKOFF_NS: u64 = 16 * SECOND_NS;
const CLOSE_DEADLINE_NS: u64 = 5 * SECOND_NS;
/// Heartbeats are looked at twice in their period; this many halves of silence mean that the broker is gone.
const SILENT_TICKS_ALLOWED: u8 = 4;

pub fn no_handshake(seconds: u64) -> Error {
    Error::run(format!("no handshake within {seconds} s"))
        .help("check the port, and that the broker has file descriptors left")
}

#[derive(Debug, Clone, Copy)]
struct Heartbeat {
    tick_ns: u64,
    next_ns: u64,
    wrote: bool,
    silent_ticks: u8,
}

impl Heartbeat {
    fn advance(&mut self, cx: &mut Context<impl Link>) -> Result<()> {
        if cx.now_ns >= self.next_ns {
            (self.next_ns, self.silent_ticks) = (cx.now_ns + self.tick_ns, self.silent_ticks + 1);
            if self.silent_ticks > SILENT_TICKS_ALLOWED {
                return Err(Error::run("the broker stopped sending heartbeats"));
            }
            // An MQTT broker speaks only when it is spoken to, and does not answer a message at QoS 0.
            if !std::mem::take(&mut self.wrote) || self.silent_ticks >= SILENT_TICKS_ALLOWED - 1 {
                cx.link.send(Command::Heartbeat);
            }
        }
        Ok(())
    }
}

/// Each but the last ends at the client's deadline, if nothing ends it before.
#[derive(Debug)]
enum State {
    New,
    Away,
    Connecting,
    Connected(Option<Heartbeat>),
    Crashing { downtime_ns: u64 },
    LoggingOut,
    Done(Option<Box<Error>>),
}

pub struct Client<R> {
    role: R,
    state: State,
    deadline_ns: Option<u64>,
    /// The node that it prefers, and how many it has tried since it was last connected.
    node: usize,
    tries: usize,
    backoff_ns: u64,
    first_try_ns: u64,
    leaving: bool,
}

impl<R: Role> Client<R> {
    pub fn new(role: R, node: usize) -> Self {
        let (state, backoff_ns) = (State::New, FIRST_BACKOFF_NS);
        Self { role, state, deadline_ns: Some(0), node, tries: 0, backoff_ns, first_try_ns: 0, leaving: false }
    }

    /// When `advance` is next needed, if no event comes before.
    pub fn deadline_ns(&self) -> Option<u64> {
        self.deadline_ns
    }

    pub fn is_ready(&self) -> bool {
        self.role.is_ready()
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving
    }

    /// Present once it has ended.
    pub fn outcome(&self) -> Option<Result<()>> {
        match &self.state {
            State::Done(error) => Some(error.as_deref().cloned().map_or(Ok(()), Err)),
            _ => None,
        }
    }

    pub fn obey(&mut self, order: R::Order, cx: &mut Context<impl Link>) {
        self.role.obey(order, cx);
    }

    pub fn leave(&mut self) {
        self.leaving = true;
    }

    pub fn hear(&mut self, event: Event, cx: &mut Context<impl Link>) {
        match (&mut self.state, event) {
            (State::Connecting, Event::LoggedIn(server)) => {
                let tick_ns = u64::from(server.heartbeat_s) * SECOND_NS / 2;
                let heartbeat = Heartbeat { tick_ns, next_ns: cx.now_ns + tick_ns, wrote: false, silent_ticks: 0 };
                (self.state, self.tries) = (State::Connected((tick_ns > 0).then_some(heartbeat)), 0);
                self.role.connected(cx);
            }
            (State::Connecting, Event::Lost(error)) => self.try_next_node(*error, cx),
            (State::Connected(Some(heartbeat)), Event::Read) => heartbeat.silent_ticks = 0,
            (State::Connected(Some(heartbeat)), Event::Written) => heartbeat.wrote = true,
            (State::Connected(_), Event::Lost(error)) => self.lose(*error, cx),
            (State::Connected(_), Event::SentToDeletedQueue) => {
                self.role.disconnected(cx);
                self.reconnect(0, cx);
            }
            (State::Connected(_), event) => {
                if let Err(error) = self.role.hear(event, cx) {
                    self.recover(error, RETRY_PAUSE_NS, cx);
                }
            }
            (
                State::Crashing { .. } | State::LoggingOut,
                Event::LoggedOut | Event::Lost(_) | Event::SentToDeletedQueue,
            ) => self.deadline_ns = Some(cx.now_ns),
            // Confirms that were on their way still count.
            (State::LoggingOut, event @ (Event::Confirmed { .. } | Event::Returned(_))) => {
                _ = self.role.hear(event, cx)
            }
            _ => {}
        }
    }

    /// Does what is due. To be called after each order or batch of events, and at the deadline.
    pub fn advance(&mut self, cx: &mut Context<impl Link>) {
        let due = self.deadline_ns.is_some_and(|deadline_ns| deadline_ns <= cx.now_ns);
        match self.state {
            State::Connected(_) => self.advance_connected(cx),
            State::Away if self.leaving => self.end(None, cx),
            _ if !due => {}
            State::New | State::Away => {
                if self.tries == 0 {
                    self.first_try_ns = cx.now_ns;
                }
                cx.link.connect(self.node + self.tries);
                self.enter(State::Connecting, cx.now_ns + CONNECT_DEADLINE_S * SECOND_NS);
            }
            State::Connecting => self.try_next_node(no_handshake(CONNECT_DEADLINE_S), cx),
            State::Crashing { downtime_ns } => self.go_away(downtime_ns, cx),
            State::LoggingOut => self.end(None, cx),
            State::Done(_) => {}
        }
    }

    fn advance_connected(&mut self, cx: &mut Context<impl Link>) {
        let State::Connected(heartbeat) = &mut self.state else { return };
        if let Some(Err(error)) = heartbeat.as_mut().map(|heartbeat| heartbeat.advance(cx)) {
            return self.lose(error, cx);
        }
        let tick_ns = heartbeat.map(|heartbeat| heartbeat.next_ns);
        match self.role.advance(self.leaving, cx) {
            Ok(Next::Wait(until_ns)) => self.deadline_ns = until_ns.into_iter().chain(tick_ns).min(),
            Ok(Next::Crash { downtime_ns }) => {
                cx.link.hang_up();
                self.role.disconnected(cx);
                self.enter(State::Crashing { downtime_ns }, cx.now_ns + CLOSE_DEADLINE_NS);
            }
            Ok(Next::Away { until_ns }) => {
                self.role.disconnected(cx);
                self.reconnect(until_ns.saturating_sub(cx.now_ns), cx);
            }
            Ok(Next::LogOut) => {
                cx.link.send(Command::LogOut);
                self.enter(State::LoggingOut, cx.now_ns + CLOSE_DEADLINE_NS);
            }
            Err(error) => self.recover(error, RETRY_PAUSE_NS, cx),
        }
    }

    fn enter(&mut self, state: State, deadline_ns: u64) {
        (self.state, self.deadline_ns) = (state, Some(deadline_ns));
    }

    fn go_away(&mut self, for_ns: u64, cx: &mut Context<impl Link>) {
        cx.link.disconnect();
        self.enter(State::Away, cx.now_ns + if self.leaving { 0 } else { for_ns });
    }

    /// How long to wait after a failed try, if the scenario explains the failure and it is too soon to give up.
    fn pause_before_next_try(&mut self, cx: &mut Context<impl Link>) -> Option<u64> {
        let (due_ns, pause_ns) = match self.role.due_back_ns() {
            Some(due_ns) => {
                cx.tally.counters.storm_failed_connects += 1;
                let doubled_ns = LONGEST_BACKOFF_NS.min(2 * self.backoff_ns);
                (due_ns, std::mem::replace(&mut self.backoff_ns, doubled_ns))
            }
            None => (self.first_try_ns + cx.shared.topology.run.outage.as_ref()?.duration.as_ns(), RETRY_PAUSE_NS),
        };
        (cx.now_ns < due_ns + RECONNECT_DEADLINE_NS).then_some(pause_ns)
    }

    fn try_next_node(&mut self, error: Error, cx: &mut Context<impl Link>) {
        match self.pause_before_next_try(cx) {
            Some(pause_ns) => {
                self.tries += 1;
                self.go_away(pause_ns, cx);
            }
            None => self.end(Some(error.during(format_args!("cannot connect to {}", cx.link.address()))), cx),
        }
    }

    fn lose(&mut self, error: Error, cx: &mut Context<impl Link>) {
        let is_slow = R::CONSUMES && cx.shared.topology.consumers.bandwidth.is_some();
        let why = if is_slow { ", most likely because it read too slowly for the broker's send timeout" } else { "" };
        self.recover(error.during(format_args!("a {} lost its connection{why}", R::NAME)), 0, cx);
    }

    /// A connection that fails ends the run, unless the scenario has a storm or stops a node.
    fn recover(&mut self, error: Error, pause_ns: u64, cx: &mut Context<impl Link>) {
        self.role.disconnected(cx);
        if self.role.due_back_ns().is_some() {
            return self.try_next_node(error, cx);
        }
        if cx.shared.topology.run.outage.is_none() {
            return self.end(Some(error), cx);
        }
        self.reconnect(pause_ns, cx);
    }

    fn reconnect(&mut self, pause_ns: u64, cx: &mut Context<impl Link>) {
        cx.tally.counters.reconnects += 1;
        if R::RETURNS { self.go_away(pause_ns, cx) } else { self.end(None, cx) }
    }

    fn end(&mut self, error: Option<Error>, cx: &mut Context<impl Link>) {
        cx.link.disconnect();
        self.role.finish(cx);
        (self.state, self.deadline_ns) = (State::Done(error.map(Box::new)), None);
    }
}
