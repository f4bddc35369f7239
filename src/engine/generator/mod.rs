//! One group's publishers and consumers on one share, and the stages that a run takes them through.

mod connect;
mod load;

use std::cell::{Cell, RefCell};
use std::iter::repeat_n;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::SetOnce;
use tokio::time::sleep;

use super::batching::Batching;
use super::listeners::Listeners;
use super::running::{Clients, close};
use super::thread::LoadThread;
use super::timer::Clock;
use crate::client::{self, ClientOrder, Consumers, Counters, Drain, Head, Publisher, Report, Shared, Source, Tally};
use crate::error::{Context, Error, Result};
use crate::scenario::Load;
use crate::topology::{Share, Topology};
use crate::transport::ARRIVALS_ARE_STAMPED;

/// With this in the environment a thread wakes for everything that arrives. The benchmark holds latency against that.
const WAKE_AT_ONCE: &str = "QUEUECOST_WAKE_AT_ONCE";
/// Several times below what a thread can carry. Fewer threads mean fewer wake-ups.
const MESSAGES_PER_THREAD_PER_S: f64 = 10_000.0;
const BYTES_LIKE_ONE_MESSAGE: f64 = 16_384.0;
const POLL: Duration = Duration::from_millis(20);
const DEAD_LETTER_LULL: Duration = Duration::from_millis(300);

pub struct Generator {
    shared: Arc<Shared>,
    listeners: Listeners,
    share: Share,
    clock: Clock,
    threads: Vec<LoadThread>,
    /// How many of them each role has. Consumers take the first, and the others the last, which may be the same.
    threads_per_role: usize,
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
        let paced = unbounded || rate.is_some();
        let batches = ARRIVALS_ARE_STAMPED && std::env::var_os(WAKE_AT_ONCE).is_none();
        let all_threads = threads * share.count as usize;
        let batching = if batches { Batching::new(&topology, paced, all_threads) } else { Batching::default() };
        let rates_per_thread =
            rate.map(|rate| [rate * topology.copies() as f64, rate].map(|all| all / all_threads as f64));
        let apart = rates_per_thread.and_then(|rates| batching.for_publishers_apart(rates));
        let (clock, each_role) = (Clock(epoch), [batching].into_iter().chain(apart));
        let start = |batching| LoadThread::start(clock, batching).cannot("start a load thread");
        Ok(Self {
            listeners,
            share,
            clock,
            threads: each_role.flat_map(|batching| repeat_n(batching, threads)).map(start).collect::<Result<_>>()?,
            threads_per_role: threads,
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
            sleep(POLL).await;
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

    /// Whether this is a message that no consumer has settled.
    pub fn awaits(&self, head: &Head) -> bool {
        self.shared.awaits(head)
    }

    pub fn report(&self) -> Report {
        let mut tally = Tally::default();
        self.threads.iter().for_each(|thread| tally.merge(&thread.tally()));
        self.shared.report(tally, self.clock.now_ns())
    }
}
