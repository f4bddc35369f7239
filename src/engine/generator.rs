//! One group's publishers and consumers on one share, and the stages that a run takes them through.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{SetOnce, mpsc, oneshot};
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connection::Connection;
use super::driver::{Waiter, drive};
use super::listeners::Listeners;
use super::running::{CONNECTING_AT_ONCE, Clients, Running, close};
use super::thread::LoadThread;
use super::timer::Clock;
use crate::client::{self, Client, ClientOrder, Consumers, Counters, Drain, Pace, Pacing, Publisher, Report, Role};
use crate::client::{Absence, ConsumerOrder, Schedule, Shared, Source, Tally, Visitor};
use crate::error::{Error, Result};
use crate::protocol::amqp::Amqp;
use crate::protocol::mqtt::{Mqtt, Session};
use crate::scenario::Load;
use crate::topology::{Share, Topology};
use crate::transport::Endpoint;

const READY_DEADLINE: Duration = Duration::from_secs(120);
/// Time to hand every publisher its order before the first message is due.
const LEAD: Duration = Duration::from_millis(20);
const LEAD_PER_PUBLISHER: Duration = Duration::from_micros(10);
/// Several times below what a thread can carry. Fewer threads mean fewer wake-ups.
const MESSAGES_PER_THREAD_PER_S: f64 = 10_000.0;
const BYTES_LIKE_ONE_MESSAGE: f64 = 16_384.0;
const DRAIN_POLL: Duration = Duration::from_millis(20);
const DEAD_LETTER_LULL: Duration = Duration::from_millis(300);

/// Where a client connects, and its MQTT session unless it speaks AMQP.
type Route<'a> = (&'a Arc<[Endpoint]>, Option<Session>);

pub struct Generator {
    shared: Arc<Shared>,
    listeners: Listeners,
    share: Share,
    clock: Clock,
    threads: Vec<Arc<LoadThread>>,
    _stop_threads: DropGuard,
    /// The first thing to go wrong that the scenario did not ask for.
    trouble: Arc<SetOnce<Error>>,
    /// One for each publisher.
    client_orders: Vec<Arc<ClientOrder>>,
    publishers: Clients<Publisher>,
    consumers: Clients<Consumers>,
    dead_letter_reader: Clients<Consumers>,
    /// Consumers of a backlog connect first and subscribe later, so that it is whole while connections are read.
    subscribed: Cell<bool>,
    /// The run's index of the next message to plan.
    next_message: Cell<u64>,
}

fn process_cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// The first `part` of `total` things, past the `done` that are there already.
fn further(done: usize, total: usize, part: f64) -> Range<usize> {
    done..((total as f64 * part).ceil() as usize).clamp(done, total.max(done))
}

impl Generator {
    /// A backlog and a flat-out load take all the threads that there are, and so does any load that is `unbounded`.
    pub fn new(
        topology: Topology,
        listeners: Listeners,
        share: Share,
        epoch: Instant,
        unbounded: bool,
    ) -> Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let rate = topology.load.as_ref().and_then(Load::highest_rate).filter(|_| !unbounded);
        let weight = topology.copies() as f64 * (1.0 + topology.mean_message_bytes() / BYTES_LIKE_ONE_MESSAGE);
        let threads = rate.map_or(f64::MAX, |rate| rate * weight / f64::from(share.count) / MESSAGES_PER_THREAD_PER_S);
        let threads = (threads.ceil() as usize).clamp(1, cores);
        let (clock, stop) = (Clock(epoch), CancellationToken::new());
        Ok(Self {
            listeners,
            share,
            clock,
            _stop_threads: stop.clone().drop_guard(),
            threads: (0..threads).map(|_| LoadThread::start(clock, stop.clone())).collect::<Result<_>>()?,
            trouble: Arc::default(),
            client_orders: client::divide(&topology, share).into_iter().map(Arc::new).collect(),
            publishers: RefCell::default(),
            consumers: RefCell::default(),
            dead_letter_reader: RefCell::default(),
            subscribed: Cell::new(topology.backlog.is_none()),
            next_message: Cell::new(0),
            shared: Arc::new(Shared::new(topology, rand::random())),
        })
    }

    /// Waits for the first thing to go wrong that the scenario did not ask for.
    pub async fn trouble(&self) -> Error {
        self.trouble.wait().await.clone()
    }

    async fn ready(&self, done: oneshot::Receiver<()>) -> Result<()> {
        let _ =
            timeout(READY_DEADLINE, done).await.map_err(|_| Error::run("a client was not ready after 2 minutes"))?;
        self.trouble.get().cloned().map_or(Ok(()), Err)
    }

    /// Starts client `number` on its thread and its node. This is the one place that names a protocol.
    fn start<R: Role>(&self, role: R, number: usize, route: Route, waiter: Option<Waiter>) -> Running<R> {
        let (client, (orders, inbox)) = (Client::new(role, number), mpsc::unbounded_channel());
        let (shared, trouble) = (self.shared.clone(), self.trouble.clone());
        let thread = &self.threads[number % self.threads.len()];
        let task = match route {
            (endpoints, None) => {
                let link = Connection::<Amqp>::new(endpoints.clone(), ());
                thread.runtime.spawn(drive(client, link, shared, thread.clone(), inbox, waiter, trouble))
            }
            (endpoints, Some(session)) => {
                let link = Connection::<Mqtt>::new(endpoints.clone(), session.into());
                thread.runtime.spawn(drive(client, link, shared, thread.clone(), inbox, waiter, trouble))
            }
        };
        Running { orders, task }
    }

    /// Starts one more of these clients, and waits until it is ready.
    async fn connect<R: Role>(&self, clients: &Clients<R>, role: R, number: usize, route: Route<'_>) -> Result<()> {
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

    async fn connect_readers(&self, readers: Range<u32>, done: usize, part: f64) -> Result<()> {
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

    async fn send(&self, messages: Range<u64>, pace: Option<Arc<Pace>>, pacing: Pacing) {
        let seed = self.shared.topology.seed ^ u64::from(self.share.index) << 32;
        let order = |((publisher, clients), number): ((&Running<Publisher>, &Arc<ClientOrder>), u64)| {
            let schedule = Schedule::new(clients.clone(), messages.clone(), pace.clone(), seed.wrapping_add(number));
            publisher.order((schedule, pacing))
        };
        let answers: Vec<_> = self.publishers.borrow().iter().zip(&self.client_orders).zip(0..).map(order).collect();
        join_all(answers).await;
    }

    /// Publishes the backlog up to this part of its size.
    pub async fn fill(&self, part: f64) {
        let total = self.shared.topology.backlog.unwrap_or(0);
        let end = (total as f64 * part).ceil() as u64;
        self.send(self.next_message.replace(end)..end, None, Pacing::Backlog).await;
    }

    /// The least time from asking for a load until its warm-up can start.
    pub fn lead(&self) -> Duration {
        LEAD + LEAD_PER_PUBLISHER * self.shared.topology.publishers.count
    }

    /// Runs one load. Its measured window and its timings replace those of any load before.
    pub async fn load(&self, load: &Load, lead: Duration) -> Result<()> {
        let start_ns = self.clock.now_ns() + lead.as_nanos() as u64;
        let window = start_ns + load.warmup.as_ns()..start_ns + load.warmup.as_ns() + load.duration.as_ns();
        for mut tally in self.threads.iter().map(|thread| thread.tally()) {
            (tally.window, tally.histograms) = Default::default();
        }
        self.shared.set_window(window.clone());

        let first = self.next_message.get();
        let sending = async {
            let Some(steps) = &load.steps else {
                self.sleep_until(start_ns).await;
                return self.send(first..u64::MAX >> 8, None, Pacing::FlatOut).await;
            };
            let pace = Arc::new(Pace::new(start_ns, load.warmup, steps, load.arrivals));
            let messages = first..first + pace.due_before(u64::MAX);
            self.next_message.set(messages.end);
            self.send(messages, Some(pace), Pacing::Planned { catch_up_ns: load.catch_up.as_ns() }).await;
        };
        let (churn, adding) = (self.churn(window.start), self.add_consumers(window.start));
        let subscribing = async {
            // A storm that comes as the load starts must find the backlog whole.
            self.sleep_until(if self.shared.topology.storm.is_some() { start_ns } else { 0 }).await;
            self.subscribe().await
        };
        let (storm, own_cost) = (self.storm(window.start), self.watch_own_cost());
        let (.., added, subscribed) = tokio::join!(biased; storm, sending, own_cost, churn, adding, subscribing);
        added.and(subscribed)
    }

    /// Ends the measured window now, and with it the load.
    pub fn cut_short(&self) {
        self.shared.end_window_by(self.clock.now_ns());
    }

    pub fn window_length(&self) -> Duration {
        let window = self.shared.window();
        Duration::from_nanos(window.end.saturating_sub(window.start))
    }

    async fn sleep_until(&self, time_ns: u64) {
        sleep_until(self.clock.instant(time_ns).into()).await;
    }

    async fn window_ends(&self) {
        // The end may be brought forward.
        while let Some(left_ns) = self.shared.window().end.checked_sub(self.clock.now_ns()) {
            sleep(Duration::from_nanos(left_ns).min(Duration::from_millis(250))).await;
        }
    }

    async fn watch_own_cost(&self) {
        self.sleep_until(self.shared.window().start).await;
        let (cpu, busy): (_, Vec<_>) = (process_cpu(), self.threads.iter().map(|thread| thread.busy()).collect());
        self.window_ends().await;
        self.threads[0].tally().window.generator_cpu_ns = (process_cpu() - cpu).as_nanos() as u64;
        for (thread, before) in self.threads.iter().zip(busy) {
            thread.tally().window.busy_ns = thread.busy().saturating_sub(before).as_nanos() as u64;
        }
    }

    async fn add_consumers(&self, from_ns: u64) -> Result<()> {
        let consumers = &self.shared.topology.consumers;
        let (mut additions, mut present) = (consumers.added.clone(), consumers.per_queue);
        additions.sort_by_key(|addition| addition.at);
        for addition in additions {
            self.sleep_until(from_ns + addition.at.as_ns()).await;
            self.connect_readers(present..present + addition.per_queue, 0, 1.0).await?;
            present += addition.per_queue;
        }
        Ok(())
    }

    /// Lasts until every connection that it dropped is back.
    async fn storm(&self, from_ns: u64) {
        let Some(storm) = &self.shared.topology.storm else { return };
        let at_ns = from_ns + storm.at.as_ns();
        self.sleep_until(at_ns).await;
        let connections = self.consumers.borrow().len();
        let mut dropped = 0;
        for (index, absence) in Absence::all(storm, at_ns, connections) {
            drop(self.consumers.borrow()[index].order(ConsumerOrder::Storm(absence)));
            dropped += 1;
        }
        while self.counters().storm_returned < dropped {
            sleep(DRAIN_POLL).await;
        }
    }

    async fn churn(&self, from_ns: u64) {
        let Some(churn) = &self.shared.topology.churn else {
            return;
        };
        let (topology, visitors) = (&self.shared.topology, Clients::default());
        let arrive = async {
            for arrival in (self.share.index..topology.churn_count()).step_by(self.share.count as usize) {
                let due_ns = from_ns + (f64::from(arrival) / churn.rate * 1e9) as u64;
                self.sleep_until(due_ns).await;
                if due_ns >= self.shared.window().end {
                    break;
                }
                let mut visitors = visitors.borrow_mut();
                if visitors.len() == visitors.capacity() {
                    visitors.retain(|visitor: &Running<Visitor>| !visitor.task.is_finished());
                }
                let visitor = Visitor::new(topology, churn, arrival);
                visitors.push(self.start(visitor, arrival as usize, (&self.listeners.amqp, None), None));
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = arrive => {}
            () = self.window_ends() => {}
        }
        let leaving: Vec<_> = visitors.take().into_iter().map(|visitor| visitor.task).collect();
        join_all(leaving).await;
    }

    /// Waits until every message is settled, or the drain has stalled or outlasted all that the scenario explains.
    /// The dead-letter queue is read only now, so that what it held shows in the load's figures.
    pub async fn drain(&self) -> Result<()> {
        if self.shared.topology.consumers_per_queue() == 0 {
            return Ok(());
        }
        self.subscribe().await?;
        self.open_dead_letters().await?;
        let (topology, started) = (&self.shared.topology, Instant::now());
        let mut drain = Drain::new(topology, self.counters());
        while !drain.is_over(self.counters(), started.elapsed(), || self.shared.unsettled().awaited() == 0) {
            sleep(DRAIN_POLL).await;
        }
        close(&self.dead_letter_reader).await;
        Ok(())
    }

    /// Reads the dead-letter queue for as long as messages come from it.
    pub async fn read_dead_letters(&self) -> Result<()> {
        self.open_dead_letters().await?;
        let mut seen = self.dead_letter_reader.borrow().is_empty().then(|| self.counters());
        while seen.replace(self.counters()) != Some(self.counters()) {
            sleep(DEAD_LETTER_LULL).await;
        }
        close(&self.dead_letter_reader).await;
        Ok(())
    }

    async fn open_dead_letters(&self) -> Result<()> {
        if !self.shared.topology.queues.dead_letter {
            return Ok(());
        }
        let source = [Source::DeadLetters { share: self.share.index }].into_iter();
        let reader = Consumers::new(&self.shared.topology, source, true);
        self.connect(&self.dead_letter_reader, reader, 0, (&self.listeners.amqp, None)).await
    }

    pub async fn close_publishers(&self) {
        close(&self.publishers).await;
    }

    pub async fn close(&self) {
        // Publishers leave a few at a time, and the rest must not go on sending meanwhile.
        self.cut_short();
        tokio::join!(close(&self.publishers), close(&self.consumers), close(&self.dead_letter_reader));
    }

    pub fn counters(&self) -> Counters {
        self.threads.iter().map(|thread| thread.tally().counters).sum::<Counters>().with_waiting(&self.shared.topology)
    }

    /// The counters, starting `oldest_ns` afresh.
    pub fn sample(&self) -> Counters {
        let counters = self.counters();
        self.threads.iter().for_each(|thread| thread.tally().counters.oldest_ns = 0);
        counters
    }

    pub fn report(&self) -> Report {
        let mut tally = Tally::default();
        self.threads.iter().for_each(|thread| tally.merge(&thread.tally()));
        self.shared.report(tally, self.clock.now_ns())
    }
}
