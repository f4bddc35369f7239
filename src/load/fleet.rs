//! One share's publishers and consumers, and the stages that a run takes them through.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::churn;
use super::consumer::{Consumers, Seat, Subscribe};
use super::drain::Drain;
use super::lane::{Clock, Lane, Thread};
use super::ledger::Ledger;
use super::limits::Limits;
use super::pace::{Pace, Profile, Schedule};
use super::publisher::{Kind, Order, Publisher};
use super::rota::{self, Turns};
use super::setting::Setting;
use super::tally::{Counters, Report, Tally};
use crate::error::{Error, Result};
use crate::topology::{Share, Topology};
use crate::wire::Endpoint;

/// The broker's listen backlog is 128, and a handshake must finish in 10 s.
const CONNECTING_AT_ONCE: usize = 64;
const READY_DEADLINE: Duration = Duration::from_secs(120);
const CLOSE_DEADLINE: Duration = Duration::from_secs(7);
/// Time to hand every publisher its order before the first message is due.
const LEAD: Duration = Duration::from_millis(20);
const LEAD_PER_PUBLISHER: Duration = Duration::from_micros(10);
/// Several times below what a thread can carry. Fewer threads mean fewer wake-ups.
const MESSAGES_PER_THREAD_PER_S: f64 = 10_000.0;
const BYTES_LIKE_ONE_MESSAGE: f64 = 16_384.0;
const DRAIN_POLL: Duration = Duration::from_millis(20);
const DEAD_LETTER_LULL: Duration = Duration::from_millis(300);

/// A connection's task. It leaves when `orders` is dropped.
struct Client<T> {
    orders: mpsc::UnboundedSender<T>,
    task: JoinHandle<()>,
}

/// Closes connections a few at a time, since closing thousands at once takes the broker's memory up.
async fn close<T>(clients: &RefCell<Vec<Client<T>>>) {
    let hurry = Cell::new(false);
    let leave = async |Client { orders, task }: Client<T>| {
        drop(orders);
        let started = Instant::now();
        if hurry.get() {
            return Some(task);
        }
        let _ = timeout(CLOSE_DEADLINE, task).await;
        // A broker that is this slow to say goodbye to one would be as slow with each of the rest.
        hurry.set(hurry.get() || started.elapsed() > CLOSE_DEADLINE / 2);
        None
    };
    let rest: Vec<_> = stream::iter(clients.take()).map(leave).buffer_unordered(CONNECTING_AT_ONCE).collect().await;
    let _ = timeout(CLOSE_DEADLINE, join_all(rest.into_iter().flatten())).await;
}

pub struct Fleet {
    setting: Arc<Setting>,
    share: Share,
    threads: Vec<Thread>,
    turns: Vec<Arc<Turns>>,
    publishers: RefCell<Vec<Client<Order>>>,
    consumers: RefCell<Vec<Client<Subscribe>>>,
    dead_letter_reader: RefCell<Vec<Client<Subscribe>>>,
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

impl Fleet {
    /// `rate` is the most that will be asked of it; absent, that is as much as it can do.
    pub fn new(
        topology: Topology,
        endpoints: Vec<Endpoint>,
        share: Share,
        epoch: Instant,
        rate: Option<f64>,
    ) -> Result<Self> {
        let scenario = &topology.scenario;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let weight = scenario.copies() as f64 * (1.0 + scenario.mean_message_bytes() / BYTES_LIKE_ONE_MESSAGE)
            / f64::from(share.count);
        let threads =
            rate.map_or(cores, |rate| ((rate * weight / MESSAGES_PER_THREAD_PER_S).ceil() as usize).clamp(1, cores));
        let clock = Clock(epoch);
        Ok(Self {
            share,
            threads: (0..threads).map(|_| Thread::start(clock)).collect::<Result<_>>()?,
            turns: rota::divide(&topology, share).into_iter().map(Arc::new).collect(),
            publishers: RefCell::default(),
            consumers: RefCell::default(),
            dead_letter_reader: RefCell::default(),
            subscribed: Cell::new(scenario.backlog.is_none()),
            next_message: Cell::new(0),
            setting: Arc::new(Setting {
                ledger: Ledger::new(scenario.clients.count, scenario.copies()),
                limits: Limits::new(&topology),
                topology,
                endpoints,
                clock,
                run: rand::random(),
                window_start_ns: 0.into(),
                window_end_ns: 0.into(),
                trouble: watch::Sender::new(None),
            }),
        })
    }

    fn lanes(&self) -> impl Iterator<Item = &Arc<Lane>> {
        self.threads.iter().map(|thread| &thread.lane)
    }

    fn lane(&self, number: usize) -> Arc<Lane> {
        self.threads[number % self.threads.len()].lane.clone()
    }

    /// Waits for the first thing to go wrong that the scenario did not ask for.
    pub async fn trouble(&self) -> Error {
        let mut trouble = self.setting.trouble.subscribe();
        let first = trouble.wait_for(Option::is_some).await.expect("the fleet holds the sender");
        first.clone().expect("it was waited for")
    }

    async fn ready(&self, answer: oneshot::Receiver<()>) -> Result<()> {
        match timeout(READY_DEADLINE, answer).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) => Err(self.trouble().await),
            Err(_) => Err(Error::run("a client was not ready after 2 minutes")),
        }
    }

    /// Starts a connection's task on its lane, and waits until it is ready.
    async fn launch<T, F: Future<Output = ()> + Send + 'static>(
        &self,
        clients: &RefCell<Vec<Client<T>>>,
        lane: Arc<Lane>,
        run: impl FnOnce(Arc<Setting>, Arc<Lane>, oneshot::Sender<()>, mpsc::UnboundedReceiver<T>) -> F,
    ) -> Result<()> {
        let ((ready, answer), (orders, inbox)) = (oneshot::channel(), mpsc::unbounded_channel());
        let task = lane.runtime.spawn(run(self.setting.clone(), lane.clone(), ready, inbox));
        clients.borrow_mut().push(Client { orders, task });
        self.ready(answer).await
    }

    /// Brings the publishers up to this part of their number.
    pub async fn connect_publishers(&self, part: f64) -> Result<()> {
        let first = self.share.of(self.setting.topology.scenario.publishers.count).start as usize;
        let wanted = further(self.publishers.borrow().len(), self.turns.len(), part);
        let connect = |number| {
            self.launch(&self.publishers, self.lane(number), move |setting, lane, ready, orders| {
                Publisher::new(setting, lane, number).run(ready, orders)
            })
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
        self.connect_readers(0..self.setting.topology.scenario.consumers.per_queue, done, part).await
    }

    async fn connect_readers(&self, readers: Range<u32>, done: usize, part: f64) -> Result<()> {
        let scenario = &self.setting.topology.scenario;
        let (queues, per_connection) =
            (self.share.of(scenario.queue_count()), scenario.consumers.per_connection as usize);
        let (per_queue, subscribe) = (readers.len(), self.subscribed.get());
        let total = queues.len() * per_queue;
        let connect = |connection: usize| {
            let seat = |place: usize| Seat::Queue {
                queue: queues.start + (place / per_queue) as u32,
                reader: readers.start + (place % per_queue) as u32,
            };
            let seats: Vec<_> =
                (connection * per_connection..total.min((connection + 1) * per_connection)).map(seat).collect();
            let number = queues.start as usize + connection;
            self.launch(&self.consumers, self.lane(number), move |setting, lane, ready, orders| {
                Consumers::new(setting, lane, number, &seats, subscribe).run(ready, orders)
            })
        };
        let wanted = further(done, total.div_ceil(per_connection), part);
        // Each connection opens all its channels at once.
        let at_once = (CONNECTING_AT_ONCE * 16 / per_connection).clamp(2, CONNECTING_AT_ONCE);
        stream::iter(wanted).map(connect).buffer_unordered(at_once).try_collect().await
    }

    /// Lets consumers that connected to a backlog start on it.
    pub async fn subscribe(&self) -> Result<()> {
        if self.subscribed.replace(true) {
            return Ok(());
        }
        let ask = |client: &Client<Subscribe>| {
            let (subscribed, answer) = oneshot::channel();
            let _ = client.orders.send(subscribed);
            answer
        };
        let answers: Vec<_> = self.consumers.borrow().iter().map(ask).collect();
        for answer in answers {
            self.ready(answer).await?;
        }
        Ok(())
    }

    async fn send(&self, messages: Range<u64>, pace: Option<Arc<Pace>>, kind: Kind) {
        let seed = self.setting.topology.scenario.seed ^ u64::from(self.share.index) << 32;
        let order = |((client, turns), number): ((&Client<Order>, &Arc<Turns>), u64)| {
            let (done, answer) = oneshot::channel();
            let _ = client.orders.send(Order {
                schedule: Schedule::new(turns.clone(), messages.clone(), pace.clone(), seed.wrapping_add(number)),
                kind,
                done,
            });
            answer
        };
        let answers: Vec<_> = self.publishers.borrow().iter().zip(&self.turns).zip(0..).map(order).collect();
        join_all(answers).await;
    }

    /// Publishes the backlog up to this part of its size.
    pub async fn fill(&self, part: f64) {
        let total = self.setting.topology.scenario.backlog.as_ref().map_or(0, |backlog| backlog.messages);
        let end = (total as f64 * part).ceil() as u64;
        self.send(self.next_message.replace(end)..end, None, Kind::Backlog).await;
    }

    /// The time from asking for a load until its warm-up starts.
    pub fn lead(&self) -> Duration {
        LEAD + LEAD_PER_PUBLISHER * self.setting.topology.scenario.publishers.count
    }

    /// Runs one load. Its measured window and its timings replace those of any load before.
    pub async fn load(&self, profile: &Profile) -> Result<()> {
        let setting = &self.setting;
        let start_ns = setting.clock.now_ns() + self.lead().as_nanos() as u64;
        let window = start_ns + profile.warmup.as_ns()..start_ns + profile.warmup.as_ns() + profile.duration.as_ns();
        for mut tally in self.lanes().map(|lane| lane.tally()) {
            (tally.window, tally.histograms) = Default::default();
        }
        setting.window_start_ns.store(window.start, Relaxed);
        setting.window_end_ns.store(window.end, Relaxed);

        let first = self.next_message.get();
        let sending = async {
            let Some(steps) = &profile.steps else {
                self.sleep_until(start_ns).await;
                return self.send(first..u64::MAX >> 8, None, Kind::FlatOut).await;
            };
            let pace = Arc::new(Pace::new(start_ns, profile.warmup, steps, profile.arrivals));
            self.next_message.set(first + pace.due_before(u64::MAX));
            self.send(
                first..self.next_message.get(),
                Some(pace),
                Kind::Paced { catch_up_ns: profile.catch_up.as_ns() },
            )
            .await;
        };
        let (.., added, subscribed) = tokio::join!(
            sending,
            self.watch_own_cost(),
            self.churn(window.start),
            self.add_consumers(window.start),
            self.subscribe()
        );
        added.and(subscribed)
    }

    /// Ends the measured window now, and with it the load.
    pub fn cut_short(&self) {
        self.setting.window_end_ns.fetch_min(self.setting.clock.now_ns(), Relaxed);
    }

    pub fn window_length(&self) -> Duration {
        let window = self.setting.window();
        Duration::from_nanos(window.end.saturating_sub(window.start))
    }

    async fn sleep_until(&self, time_ns: u64) {
        sleep_until(self.setting.clock.instant(time_ns).into()).await;
    }

    async fn window_ends(&self) {
        // The end may be brought forward.
        while let Some(left_ns) = self.setting.window().end.checked_sub(self.setting.clock.now_ns()) {
            sleep(Duration::from_nanos(left_ns).min(Duration::from_millis(250))).await;
        }
    }

    async fn watch_own_cost(&self) {
        self.sleep_until(self.setting.window().start).await;
        let (cpu, busy): (_, Vec<_>) = (process_cpu(), self.lanes().map(|lane| lane.busy()).collect());
        self.window_ends().await;
        self.lane(0).tally().window.generator_cpu_ns = (process_cpu() - cpu).as_nanos() as u64;
        for (lane, before) in self.lanes().zip(busy) {
            lane.tally().window.busy_ns = lane.busy().saturating_sub(before).as_nanos() as u64;
        }
    }

    async fn add_consumers(&self, from_ns: u64) -> Result<()> {
        let consumers = &self.setting.topology.scenario.consumers;
        let (mut additions, mut present) = (consumers.added.clone(), consumers.per_queue);
        additions.sort_by_key(|addition| addition.at);
        for addition in additions {
            self.sleep_until(from_ns + addition.at.as_ns()).await;
            self.connect_readers(present..present + addition.per_queue, 0, 1.0).await?;
            present += addition.per_queue;
        }
        Ok(())
    }

    async fn churn(&self, from_ns: u64) {
        let Some(churn) = &self.setting.topology.scenario.churn else {
            return;
        };
        let (mut visits, ended) = (JoinSet::new(), CancellationToken::new());
        let arrivals = async {
            for arrival in (self.share.index..self.setting.topology.churn_count()).step_by(self.share.count as usize) {
                let due_ns = from_ns + (f64::from(arrival) / churn.rate * 1e9) as u64;
                ended.run_until_cancelled(self.sleep_until(due_ns)).await;
                if due_ns >= self.setting.window().end {
                    break;
                }
                let lane = self.lane(arrival as usize);
                let visit = churn::visit(self.setting.clone(), lane.clone(), churn.clone(), arrival, ended.clone());
                visits.spawn_on(visit, &lane.runtime);
                while visits.try_join_next().is_some() {}
            }
        };
        let end = async {
            self.window_ends().await;
            ended.cancel();
        };
        tokio::join!(arrivals, end);
        while visits.join_next().await.is_some() {}
    }

    /// Waits until every message is settled, or the drain has stalled or outlasted all that the scenario explains.
    /// The dead-letter queue is read only now, so that what it held shows in the load's figures.
    pub async fn drain(&self) -> Result<()> {
        self.subscribe().await?;
        self.open_dead_letters().await?;
        let (topology, started) = (&self.setting.topology, Instant::now());
        let mut drain = Drain::new(topology, self.counters());
        while !drain.is_over(self.counters(), started.elapsed(), || self.setting.ledger.unsettled().accepted == 0) {
            sleep(DRAIN_POLL).await;
        }
        close(&self.dead_letter_reader).await;
        Ok(())
    }

    /// Reads the dead-letter queue for as long as messages come from it.
    pub async fn read_dead_letters(&self) -> Result<()> {
        self.open_dead_letters().await?;
        let mut seen = None;
        while seen.replace(self.counters()) != Some(self.counters()) {
            sleep(DEAD_LETTER_LULL).await;
        }
        close(&self.dead_letter_reader).await;
        Ok(())
    }

    async fn open_dead_letters(&self) -> Result<()> {
        if !self.setting.topology.scenario.has_dead_letter_queue() {
            return Ok(());
        }
        let seat = Seat::DeadLetters { share: self.share.index };
        self.launch(&self.dead_letter_reader, self.lane(0), move |setting, lane, ready, orders| {
            Consumers::new(setting, lane, 0, &[seat], true).run(ready, orders)
        })
        .await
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
        self.lanes().fold(Counters::default(), |mut all, lane| {
            all.merge(&lane.tally().counters);
            all
        })
    }

    /// The counters, starting `oldest_ns` afresh.
    pub fn sample(&self) -> Counters {
        let counters = self.counters();
        self.lanes().for_each(|lane| lane.tally().counters.oldest_ns = 0);
        counters
    }

    pub fn report(&self) -> Report {
        let mut tally = Tally::default();
        self.lanes().for_each(|lane| tally.merge(&lane.tally()));
        let Setting { ledger, limits, clock, .. } = &*self.setting;
        Report { tally, unsettled: ledger.unsettled(), removable: limits.removable(ledger, clock.now_ns()) }
    }
}
