//! The one loop: waits for an order, an event or the deadline, and hands it to the client.

use std::sync::Arc;

use tokio::sync::{SetOnce, mpsc, oneshot};

use super::connection::Connection;
use super::thread::LoadThread;
use super::timer::Timer;
use crate::client::{Client, Context, Event, Role, Shared};
use crate::error::Error;
use crate::protocol::Protocol;

/// Dropped when the client is ready, or has ended.
pub type Waiter = oneshot::Sender<()>;

/// Runs a client until it ends. Dropping the sender of `orders` tells it to leave.
pub async fn drive<R: Role, P: Protocol>(
    mut client: Client<R>,
    mut link: Connection<P>,
    shared: Arc<Shared>,
    thread: Arc<LoadThread>,
    mut orders: mpsc::UnboundedReceiver<(R::Order, Waiter)>,
    mut waiter: Option<Waiter>,
    trouble: Arc<SetOnce<Error>>,
) {
    let (mut timer, mut last_ns) = (Timer::new(&thread.timers), 0);
    loop {
        let (order, events) = tokio::select! {
            biased;
            order = orders.recv(), if !client.is_leaving() => (Some(order), Vec::new()),
            events = link.events() => (None, events),
            () = timer.until(client.deadline_ns()) => (None, Vec::new()),
        };
        let (now_ns, tally) = (thread.timers.clock.now_ns(), &mut *thread.tally());
        let waited = link.arrived.take().and_then(|arrived| arrived.elapsed().ok()).unwrap_or_default();
        // The client's time never runs backwards, even if the wall clock is set.
        let arrived_ns = now_ns.saturating_sub(waited.as_nanos() as u64).max(std::mem::replace(&mut last_ns, now_ns));
        thread.note_read(events.iter().filter(|event| matches!(event, Event::Delivered(..))).count(), now_ns);
        let cx = &mut Context { now_ns: arrived_ns, shared: &shared, tally, link: &mut link };
        match order {
            Some(Some((order, its_waiter))) => {
                waiter = Some(its_waiter);
                client.obey(order, cx);
            }
            Some(None) => client.leave(),
            None => events.into_iter().for_each(|event| client.hear(event, cx)),
        }
        cx.now_ns = now_ns;
        client.advance(cx);
        if let Some(outcome) = client.outcome() {
            return drop(outcome.map_err(|error| trouble.set(error)));
        }
        waiter.take_if(|_| client.is_ready());
    }
}
