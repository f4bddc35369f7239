//! The one loop: waits for an order, an event or the deadline, and hands it to the client.

use std::sync::Arc;

use tokio::sync::{SetOnce, mpsc, oneshot};

use super::connection::Connection;
use super::thread::LoadThread;
use super::timer::Timer;
use crate::client::{Client, Context, Role, Shared};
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
    let mut timer = Timer::new(&thread.timers);
    loop {
        let (order, events) = tokio::select! {
            biased;
            order = orders.recv(), if !client.is_leaving() => (Some(order), Vec::new()),
            events = link.events() => (None, events),
            () = timer.until(client.deadline_ns()) => (None, Vec::new()),
        };
        let (now_ns, tally) = (thread.timers.clock.now_ns(), &mut *thread.tally());
        let cx = &mut Context { now_ns, shared: &shared, tally, link: &mut link };
        match order {
            Some(Some((order, its_waiter))) => {
                waiter = Some(its_waiter);
                client.obey(order, cx);
            }
            Some(None) => client.leave(),
            None => events.into_iter().for_each(|event| client.hear(event, cx)),
        }
        client.advance(cx);
        if let Some(outcome) = client.outcome() {
            return drop(outcome.map_err(|error| trouble.set(error)));
        }
        waiter.take_if(|_| client.is_ready());
    }
}
