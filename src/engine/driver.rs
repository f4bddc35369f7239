//! Drives a client of any role over a connection of any protocol: hands it each order, event and deadline.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::{self, Poll, Waker};

use tokio::sync::{SetOnce, mpsc, oneshot};

use super::connection::Connection;
use super::event_loop::{Local, Task};
use crate::client::{Client, Context, Event, Role, Shared};
use crate::error::Error;
use crate::protocol::Protocol;

/// Two answer an event and write the answer. A client that has more to do after these lets the others go first.
const ROUNDS_AT_ONCE: usize = 4;

/// Dropped when the client is ready, or has ended.
pub type Waiter = oneshot::Sender<()>;

/// A client's side of what ties it to the control thread.
pub struct Control<R: Role> {
    /// Dropping their sender tells the client to leave.
    pub orders: mpsc::UnboundedReceiver<(R::Order, Waiter)>,
    pub waiter: Option<Waiter>,
    pub _until_it_ends: Waiter,
    pub trouble: Arc<SetOnce<Error>>,
}

pub struct Driver<R: Role, P: Protocol> {
    client: Client<R>,
    link: Connection<P>,
    shared: Arc<Shared>,
    control: Control<R>,
    waker: Waker,
    last_ns: u64,
}

impl<R: Role, P: Protocol> Driver<R, P> {
    pub fn new(client: Client<R>, link: Connection<P>, shared: Arc<Shared>, control: Control<R>, waker: Waker) -> Self {
        Self { client, link, shared, control, waker, last_ns: 0 }
    }
}

impl<R: Role, P: Protocol> Task for Driver<R, P> {
    fn run(&mut self, woken: bool, local: &mut Local) -> ControlFlow<(), Option<u64>> {
        let Self { client, link, shared, control, waker, last_ns } = self;
        let context = &mut task::Context::from_waker(waker);
        for _ in 0..ROUNDS_AT_ONCE {
            link.poll_events(context, &mut local.events);
            let order = if woken && !client.is_leaving() { control.orders.poll_recv(context) } else { Poll::Pending };
            let is_due = client.deadline_ns().is_some_and(|deadline_ns| deadline_ns <= local.now_ns);
            if local.events.is_empty() && order.is_pending() && !is_due {
                return ControlFlow::Continue(client.deadline_ns());
            }
            let (now_ns, tally) = (local.read_clock(), &mut *local.counts.tally());
            let waited = link.arrived.take().and_then(|arrived| arrived.elapsed().ok()).unwrap_or_default();
            // The client's time never runs backwards, even if the wall clock is set.
            let arrived_ns = now_ns.saturating_sub(waited.as_nanos() as u64).max(std::mem::replace(last_ns, now_ns));
            let deliveries = local.events.iter().filter(|event| matches!(event, Event::Delivered(..))).count();
            local.batching.note_read(deliveries, now_ns);

            let cx = &mut Context { now_ns: arrived_ns, shared, tally, link };
            local.events.drain(..).for_each(|event| client.hear(event, cx));
            cx.now_ns = now_ns;
            match order {
                Poll::Ready(Some((order, waiter))) => {
                    control.waiter = Some(waiter);
                    client.obey(order, cx);
                }
                Poll::Ready(None) => client.leave(),
                Poll::Pending => {}
            }
            client.advance(cx);
            if let Some(outcome) = client.outcome() {
                let _ = outcome.map_err(|error| control.trouble.set(error));
                return ControlFlow::Break(());
            }
            control.waiter.take_if(|_| client.is_ready());
        }
        waker.wake_by_ref();
        ControlFlow::Continue(client.deadline_ns())
    }
}
