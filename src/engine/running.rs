//! Clients that are running, as the control thread sees them.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::driver::Waiter;
use crate::client::Role;

/// The broker's listen backlog is 128, and a handshake must finish in 10 s.
pub const CONNECTING_AT_ONCE: usize = 64;
const CLOSE_DEADLINE: Duration = Duration::from_secs(7);

/// The client leaves when this is dropped.
pub struct Running<R: Role> {
    pub orders: mpsc::UnboundedSender<(R::Order, Waiter)>,
    pub ended: oneshot::Receiver<()>,
}

impl<R: Role> Running<R> {
    /// What it returns ends once the order has been carried out, or the client has ended.
    pub fn order(&self, order: R::Order) -> oneshot::Receiver<()> {
        let (waiter, done) = oneshot::channel();
        let _ = self.orders.send((order, waiter));
        done
    }
}

pub type Clients<R> = RefCell<Vec<Running<R>>>;

/// Closes connections a few at a time, since closing thousands at once takes the broker's memory up.
pub async fn close<R: Role>(clients: &Clients<R>) {
    let hurry = Cell::new(false);
    let leave = async |Running { orders, ended }: Running<R>| {
        drop(orders);
        let started = Instant::now();
        if hurry.get() {
            return Some(ended);
        }
        let _ = timeout(CLOSE_DEADLINE, ended).await;
        // A broker that is this slow to say goodbye to one would be as slow with each of the rest.
        hurry.set(hurry.get() || started.elapsed() > CLOSE_DEADLINE / 2);
        None
    };
    let rest: Vec<_> = stream::iter(clients.take()).map(leave).buffer_unordered(CONNECTING_AT_ONCE).collect().await;
    let _ = timeout(CLOSE_DEADLINE, join_all(rest.into_iter().flatten())).await;
}
