//! Starts a generator's clients, a few at a time, and lets them subscribe.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::Generator;
use crate::client::{Client, ConsumerOrder, Consumers, Publisher, Role, Source};
use crate::engine::connection::Connection;
use crate::engine::driver::{Control, Driver, Waiter};
use crate::engine::running::{CONNECTING_AT_ONCE, Clients, Running};
use crate::error::{Error, Result};
use crate::protocol::amqp::Amqp;
use crate::protocol::mqtt::{Mqtt, Session};
use crate::topology::Share;
use crate::transport::Endpoint;

const READY_DEADLINE: Duration = Duration::from_secs(120);

/// Where a client connects, and its MQTT session unless it speaks AMQP.
type Route<'a> = (&'a Arc<[Endpoint]>, Option<Session>);

/// The first `part` of `total` things, past the `done` that are there already.
fn further(done: usize, total: usize, part: f64) -> Range<usize> {
    done..((total as f64 * part).ceil() as usize).clamp(done, total.max(done))
}

impl Generator {
    async fn ready(&self, done: oneshot::Receiver<()>) -> Result<()> {
        let _ =
            timeout(READY_DEADLINE, done).await.map_err(|_| Error::run("a client was not ready after 2 minutes"))?;
        self.trouble.get().cloned().map_or(Ok(()), Err)
    }

    /// Starts client `number` on its thread and its node. This is the one place that names a protocol.
    pub(super) fn start<R: Role>(&self, role: R, number: usize, route: Route, waiter: Option<Waiter>) -> Running<R> {
        let ((orders, its_orders), (until_it_ends, ended)) = (mpsc::unbounded_channel(), oneshot::channel());
        let (trouble, shared, client) = (self.trouble.clone(), self.shared.clone(), Client::new(role, number));
        let control = Control { orders: its_orders, waiter, _until_it_ends: until_it_ends, trouble };
        let (endpoints, session) = (route.0.clone(), route.1);
        let first_thread = if R::CONSUMES { 0 } else { self.threads.len() - self.threads_per_role };
        self.threads[first_thread + number % self.threads_per_role].spawn(Box::new(move |waker, registration| {
            match session {
                None => {
                    let link = Connection::<Amqp>::new(endpoints, (), Some(registration));
                    Box::new(Driver::new(client, link, shared, control, waker))
                }
                Some(session) => {
                    let link = Connection::<Mqtt>::new(endpoints, session.into(), Some(registration));
                    Box::new(Driver::new(client, link, shared, control, waker))
                }
            }
        }));
        Running { orders, ended }
    }

    /// Starts one more of these clients, and waits until it is ready.
    pub(super) async fn connect<R: Role>(
        &self,
        clients: &Clients<R>,
        role: R,
        number: usize,
        route: Route<'_>,
    ) -> Result<()> {
        let (waiter, done) = oneshot::channel();
        clients.borrow_mut().push(self.start(role, number, route, Some(waiter)));
        self.ready(done).await
    }

    /// Brings the publishers up to this part of their number.
    pub async fn connect_publishers(&self, part: f64) -> Result<()> {
        let topology = &self.shared.topology;
        let first = self.share.of(topology.publishers.count).start as usize;
        let wanted = further(self.publishers.borrow().len(), self.client_orders.len(), part);
        let connect = |number| {
            let route = (&self.listeners.publishers, Session::of_publisher(topology, number));
            self.connect(&self.publishers, Publisher::new(topology, number), number, route)
        };
        stream::iter(wanted)
            .map(|index| connect(first + index))
            .buffer_unordered(CONNECTING_AT_ONCE)
            .try_collect()
            .await
    }

    /// Brings the first consumers up to this part of their number.
    pub async fn connect_consumers(&self, part: f64) -> Result<()> {
        let done = self.consumers.borrow().len();
        match &self.shared.topology.gateway {
            Some(gateway) => self.connect_to_gateways(gateway.count, done, part).await,
            None => self.connect_readers(0..self.shared.topology.consumers.per_queue, done, part).await,
        }
    }

    /// Each client that is online consumes its own messages, at the gateway that has its queue.
    async fn connect_to_gateways(&self, gateways: u32, done: usize, part: f64) -> Result<()> {
        let topology = &self.shared.topology;
        let connect = |client: u32| {
            let queue = topology.queue_of(client).expect("a gateway's layout has a queue for each client");
            let source = [Source::Queue { queue, reader: 0 }].into_iter();
            let number = client * gateways + Share::holding(queue, topology.queue_count(), gateways);
            let route = (&self.listeners.consumers, Some(Session::passing(client.to_string())));
            self.connect(
                &self.consumers,
                Consumers::new(topology, source, self.subscribed.get()),
                number as usize,
                route,
            )
        };
        let online = (0..topology.clients.count).filter(|client| !topology.clients.is_offline(*client));
        let wanted = online.skip(done).take(further(done, topology.gateway_clients() as usize, part).len());
        stream::iter(wanted).map(connect).buffer_unordered(CONNECTING_AT_ONCE).try_collect().await
    }

    pub(super) async fn connect_readers(&self, readers: Range<u32>, done: usize, part: f64) -> Result<()> {
        let topology = &self.shared.topology;
        let queues: Vec<_> = topology.read_queues(self.share).collect();
        let (first, per_connection) =
            (self.share.of(topology.queue_count()).start as usize, topology.consumers.per_connection as usize);
        let (per_queue, subscribe) = (readers.len(), self.subscribed.get());
        let total = queues.len() * per_queue;
        let connect = |connection: usize| {
            let source = |place: usize| Source::Queue {
                queue: queues[place / per_queue],
                reader: readers.start + (place % per_queue) as u32,
            };
            let sources = (connection * per_connection..total.min((connection + 1) * per_connection)).map(source);
            let consumers = Consumers::new(topology, sources, subscribe);
            let session = Session::of_subscriber(topology, queues[connection * per_connection / per_queue]);
            self.connect(&self.consumers, consumers, first + connection, (&self.listeners.consumers, session))
        };
        let wanted = further(done, total.div_ceil(per_connection), part);
        // Each connection opens all its channels at once.
        let at_once = (CONNECTING_AT_ONCE * 16 / per_connection).clamp(2, CONNECTING_AT_ONCE);
        stream::iter(wanted).map(connect).buffer_unordered(at_once).try_collect().await
    }

    pub fn is_subscribed(&self) -> bool {
        self.subscribed.get()
    }

    /// Lets consumers that connected to a backlog start on it.
    pub async fn subscribe(&self) -> Result<()> {
        if self.subscribed.replace(true) {
            return Ok(());
        }
        let order = |consumers: &Running<Consumers>| consumers.order(ConsumerOrder::Subscribe);
        let answers: Vec<_> = self.consumers.borrow().iter().map(order).collect();
        // One that a storm has dropped subscribes when it is back.
        for answer in answers.into_iter().filter(|_| self.shared.topology.storm.is_none()) {
            self.ready(answer).await?;
        }
        Ok(())
    }
}
