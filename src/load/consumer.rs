//! One connection's consumers: subscribing, working, acknowledging, and the faults that the scenario asks for.

use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use amq_protocol::protocol::{AMQPClass, basic, channel, confirm};
use serde_json::Map;
use tokio::sync::{mpsc, oneshot};

use super::desk::{Batch, Desk, Job};
use super::lane::{Due, Lane, Timer, pop_due};
use super::ledger::Settled;
use super::message::Message;
use super::setting::{OPEN_CHANNEL, RETRY_PAUSE, Setting};
use super::work::{self, NOISY_CLIENT};
use crate::error::{Error, Result};
use crate::results::{Timing, Worker};
use crate::scenario::{Ack, Layout, QueueType};
use crate::wire::{Delivery, Event, Head, Outbox, Publication, field_table};

const SHORT_BATCH_WAIT_NS: u64 = 100_000_000;
const DEAD_LETTER_PREFETCH: u16 = 1000;
const NOT_FOUND: u16 = 404;
const PRECONDITION_FAILED: u16 = 406;

/// What one channel reads.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Seat {
    /// `reader` counts a queue's consumers from 0.
    Queue {
        queue: u32,
        reader: u32,
    },
    DeadLetters {
        share: u32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum State {
    Away,
    /// Cancelled by the broker, and waiting for its channel to close.
    Closing,
    Open,
    Consuming,
    /// Its queue has expired.
    Retired,
}

struct Consumer {
    seat: Seat,
    copy: u32,
    state: State,
    desk: Desk,
    batch: Option<Box<Batch>>,
    hung: bool,
    /// Rises when the channel is lost, which voids whatever was planned on it.
    life: u32,
    messages: u64,
    busy_ns: u64,
    /// Jobs whose work has begun and not ended.
    in_hand: u64,
    /// When it last got a message or finished one.
    last_active_ns: u64,
    /// When an outage took it off its queue.
    away_since_ns: Option<u64>,
    retries: Retries,
}

/// Failed deliveries whose copies have gone to the retry queue, by the copy's publish number. Each is acknowledged
/// only once the broker has confirmed its copy.
#[derive(Default)]
struct Retries {
    published: u64,
    /// With whether the copy was returned.
    unconfirmed: BTreeMap<u64, (Job, bool)>,
}

enum Plan {
    Finish {
        job: Job,
        fails: bool,
    },
    /// Acknowledges the batch that this tag opened, if it is still open.
    AckBatch(u64),
    Return,
}

/// Asks the consumers to subscribe, and is answered when they all have.
pub type Subscribe = oneshot::Sender<()>;

pub struct Consumers {
    setting: Arc<Setting>,
    lane: Arc<Lane>,
    number: usize,
    consumers: Vec<Consumer>,
    /// Each with its consumer's index and life.
    plans: BinaryHeap<Due<(usize, u32, Plan)>>,
    wanted: State,
    /// Who waits for all to be in the wanted state.
    waiting: Option<oneshot::Sender<()>>,
    behind: usize,
    new_since_connecting: u32,
    crashed: bool,
    fault: Option<Error>,
}

fn channel_of(index: usize) -> u16 {
    index as u16 + 1
}

impl Consumers {
    pub fn new(setting: Arc<Setting>, lane: Arc<Lane>, number: usize, seats: &[Seat], subscribe: bool) -> Self {
        let scenario = &setting.topology.scenario;
        let consumer = |seat: &Seat| {
            let readers = scenario.readers_per_queue() as u32;
            let copy = match *seat {
                Seat::Queue { queue, reader } if scenario.queues.layout == Layout::Fanout => {
                    queue * readers + reader % readers
                }
                Seat::Queue { reader, .. } => reader % readers,
                Seat::DeadLetters { .. } => 0,
            };
            Consumer {
                seat: *seat,
                copy,
                state: State::Away,
                desk: Desk::default(),
                batch: None,
                hung: false,
                life: 0,
                messages: 0,
                busy_ns: 0,
                in_hand: 0,
                last_active_ns: 0,
                away_since_ns: None,
                retries: Retries::default(),
            }
        };
        let consumers: Vec<_> = seats.iter().map(consumer).collect();
        let wanted = if subscribe { State::Consuming } else { State::Open };
        Self {
            behind: consumers.len(),
            setting,
            lane,
            number,
            consumers,
            plans: BinaryHeap::new(),
            wanted,
            waiting: None,
            new_since_connecting: 0,
            crashed: false,
            fault: None,
        }
    }

    /// Consumes until the sender of `orders` is dropped.
    pub async fn run(mut self, ready: oneshot::Sender<()>, mut orders: mpsc::UnboundedReceiver<Subscribe>) {
        self.waiting = Some(ready);
        if let Err(error) = self.serve(&mut orders).await {
            self.setting.raise(error);
        }
        (0..self.consumers.len()).for_each(|index| self.end_gap(index, self.setting.window().end));
        let hands = f64::from(self.setting.topology.scenario.consumers.concurrency);
        self.lane.tally().workers.extend(self.consumers.iter().filter_map(|consumer| match consumer.seat {
            Seat::Queue { queue, .. } => {
                Some(Worker { queue, messages: consumer.messages, busy_s: consumer.busy_ns as f64 / 1e9 / hands })
            }
            Seat::DeadLetters { .. } => None,
        }));
    }

    async fn serve(&mut self, orders: &mut mpsc::UnboundedReceiver<Subscribe>) -> Result<()> {
        let mut timer = Timer::new(self.lane.clone());
        loop {
            let mut link = self.setting.connect(self.number).await?;
            (0..self.consumers.len()).for_each(|index| self.open(index, &mut link.outbox));
            while !self.crashed {
                let wake_ns = self.plans.peek().map(|Due(due_ns, _)| *due_ns);
                tokio::select! {
                    biased;
                    order = orders.recv() => {
                        let Some(subscribed) = order else {
                            (0..self.consumers.len()).for_each(|index| self.ack_batch(index, &mut link.outbox));
                            Box::pin(link.close(drop)).await;
                            return Ok(());
                        };
                        (self.wanted, self.waiting, self.behind) = (State::Consuming, Some(subscribed), self.consumers.len());
                        (0..self.consumers.len()).for_each(|index| self.subscribe(index, &mut link.outbox));
                    }
                    exchanged = link.exchange(|event, outbox| self.hear(event, outbox)) => if let Err(lost) = exchanged {
                        self.setting.forgive(lost, "consumer", &self.lane)?;
                        break;
                    },
                    () = timer.until(wake_ns) => {}
                }
                self.fault.take().map_or(Ok(()), Err)?;
                self.carry_out_plans(&mut link.outbox);
            }
            (0..self.consumers.len()).for_each(|index| self.enter(index, State::Away));
            if std::mem::take(&mut self.crashed) {
                Box::pin(link.abandon()).await;
                let back_ns = self.setting.clock.now_ns() + self.setting.topology.scenario.consumers.downtime.as_ns();
                tokio::select! {
                    () = timer.until(Some(back_ns)) => self.new_since_connecting = 0,
                    None = orders.recv() => return Ok(()),
                }
            }
        }
    }

    fn open(&mut self, index: usize, outbox: &mut Outbox) {
        let settings = &self.setting.topology.scenario.consumers;
        let consumer = &mut self.consumers[index];
        let works = matches!(consumer.seat, Seat::Queue { .. });
        consumer.desk = Desk::new(settings.concurrency, settings.keep_order);
        consumer.batch = (works && settings.ack == Ack::Batch).then(Box::default);
        consumer.hung = false;
        let prefetch_count = if works { settings.prefetch } else { DEAD_LETTER_PREFETCH };
        outbox.method(channel_of(index), OPEN_CHANNEL);
        outbox.basic(channel_of(index), basic::AMQPMethod::Qos(basic::Qos { prefetch_count, global: false }));
        if works && self.setting.topology.scenario.retry_delay().is_some() {
            let select = confirm::AMQPMethod::Select(confirm::Select { nowait: false });
            outbox.method(channel_of(index), AMQPClass::Confirm(select));
        }
        if self.wanted == State::Consuming {
            self.subscribe(index, outbox);
        }
    }

    fn queue_name(&self, index: usize) -> String {
        match self.consumers[index].seat {
            Seat::Queue { queue, .. } => self.setting.topology.queue_name(queue),
            Seat::DeadLetters { share } => self.setting.topology.dead_letter_queue(share),
        }
    }

    fn subscribe(&self, index: usize, outbox: &mut Outbox) {
        let scenario = &self.setting.topology.scenario;
        let from_the_start =
            (scenario.queues.kind == QueueType::Stream).then(|| ("x-stream-offset".to_owned(), "first".into()));
        let consume = basic::Consume {
            queue: self.queue_name(index).into(),
            no_ack: scenario.consumers.ack == Ack::Auto && matches!(self.consumers[index].seat, Seat::Queue { .. }),
            arguments: field_table(&Map::from_iter(from_the_start)),
            ..Default::default()
        };
        outbox.basic(channel_of(index), basic::AMQPMethod::Consume(consume));
    }

    fn enter(&mut self, index: usize, state: State) {
        let consumer = &mut self.consumers[index];
        self.behind = self.behind + usize::from(state < self.wanted) - usize::from(consumer.state < self.wanted);
        let was_consuming = std::mem::replace(&mut consumer.state, state) == State::Consuming;
        if state <= State::Closing {
            consumer.life += 1;
            (consumer.batch, consumer.retries) = Default::default();
            self.lane.tally().counters.in_hand -= std::mem::take(&mut consumer.in_hand);
            if was_consuming && !self.crashed {
                consumer.away_since_ns = Some(self.setting.clock.now_ns());
            }
        } else if state == State::Consuming {
            self.end_gap(index, self.setting.clock.now_ns());
        }
        if let Some(waiting) = self.waiting.take_if(|_| self.behind == 0) {
            let _ = waiting.send(());
        }
    }

    fn end_gap(&mut self, index: usize, now_ns: u64) {
        if let Some(since_ns) = self.consumers[index].away_since_ns.take() {
            let window = &mut self.lane.tally().window;
            window.longest_gap_ns = window.longest_gap_ns.max(now_ns.saturating_sub(since_ns));
        }
    }

    fn plan(&mut self, index: usize, due_ns: u64, plan: Plan) {
        self.plans.push(Due(due_ns, (index, self.consumers[index].life, plan)));
    }

    fn hear(&mut self, event: Event, outbox: &mut Outbox) {
        let number = match event {
            Event::Method(number, _) | Event::Delivered(number, ..) => number,
            Event::Returned(head) => {
                let message = Message::decode(&head, self.setting.run);
                let retries = self.consumers.iter_mut().flat_map(|consumer| consumer.retries.unconfirmed.values_mut());
                return retries.for_each(|(job, returned)| *returned |= Some(job.message) == message);
            }
        };
        let index = usize::from(number).wrapping_sub(1);
        if self.crashed || index >= self.consumers.len() {
            return;
        }
        match event {
            Event::Delivered(_, delivery, head) if self.consumers[index].state == State::Consuming => {
                self.receive(index, delivery, &head, outbox)
            }
            Event::Method(_, AMQPClass::Basic(basic::AMQPMethod::Ack(ack))) => {
                self.settle_retries(index, ack.delivery_tag, ack.multiple, true, outbox)
            }
            Event::Method(_, AMQPClass::Basic(basic::AMQPMethod::Nack(nack))) => {
                self.settle_retries(index, nack.delivery_tag, nack.multiple, false, outbox)
            }
            Event::Method(_, AMQPClass::Basic(basic::AMQPMethod::QosOk(_))) => self.enter(index, State::Open),
            Event::Method(_, AMQPClass::Basic(basic::AMQPMethod::ConsumeOk(_))) => self.enter(index, State::Consuming),
            Event::Method(_, AMQPClass::Basic(basic::AMQPMethod::Cancel(_))) => {
                self.enter(index, State::Closing);
                let close = channel::Close { reply_code: 200, ..Default::default() };
                outbox.method(number, AMQPClass::Channel(channel::AMQPMethod::Close(close)));
            }
            Event::Method(_, AMQPClass::Channel(channel::AMQPMethod::CloseOk(_))) => {
                self.ousted(index, None, "the broker cancelled it")
            }
            // The broker may say it twice, and takes a second answer for an error.
            Event::Method(_, AMQPClass::Channel(channel::AMQPMethod::Close(close)))
                if self.consumers[index].state != State::Away =>
            {
                outbox.method(number, AMQPClass::Channel(channel::AMQPMethod::CloseOk(channel::CloseOk {})));
                if self.consumers[index].state != State::Closing {
                    self.ousted(index, Some(close.reply_code), close.reply_text.as_str());
                }
            }
            _ => {}
        }
    }

    /// The broker took a consumer's channel away. It comes back if the scenario explains why.
    fn ousted(&mut self, index: usize, code: Option<u16>, reason: &str) {
        self.enter(index, State::Away);
        let (scenario, now_ns) = (&self.setting.topology.scenario, self.setting.clock.now_ns());
        if scenario.broker.consumer_timeout.is_some() && code.is_none_or(|code| code == PRECONDITION_FAILED) {
            self.lane.tally().counters.timeouts += 1;
            self.plan(index, now_ns + scenario.consumers.downtime.as_ns(), Plan::Return);
        } else if scenario.outage.is_some() {
            self.plan(index, now_ns + RETRY_PAUSE.as_nanos() as u64, Plan::Return);
        } else if self.setting.topology.queues_may_expire() && code == Some(NOT_FOUND) {
            self.enter(index, State::Retired);
        } else {
            self.fault = Some(Error::run(format!("the consumer of {} was stopped: {reason}", self.queue_name(index))));
        }
    }

    fn receive(&mut self, index: usize, delivery: Delivery, head: &Head, outbox: &mut Outbox) {
        let (setting, consumer, tag) = (&*self.setting, &mut self.consumers[index], delivery.tag);
        let dead = matches!(consumer.seat, Seat::DeadLetters { .. });
        let labelled = dead && setting.topology.scenario.queues.layout == Layout::Fanout;
        let copy = if labelled { delivery.key_number.unwrap_or(u32::MAX) } else { consumer.copy };
        let mut tally = self.lane.tally();
        let Some(message) = Message::decode(head, setting.run).filter(|message| setting.ledger.knows(*message, copy))
        else {
            tally.counters.foreign += 1;
            if dead || setting.topology.scenario.consumers.ack != Ack::Auto {
                outbox.ack(channel_of(index), tag, false);
            }
            return;
        };
        if dead {
            tally.counters.dead_lettered += u64::from(setting.ledger.dead_letter(message, copy));
            return outbox.ack(channel_of(index), tag, false);
        }
        let now_ns = setting.clock.now_ns();
        tally.counters.delivered += 1;
        // A message back from the retry queue is new to the broker, and comes by the default exchange.
        if delivery.redelivered || delivery.by_default_exchange {
            tally.counters.redelivered += 1;
        } else {
            setting.limits.delivered(&setting.topology, message, copy, now_ns);
        }
        // Time in which nothing was due for the consumer, or it had work of its own, is no gap.
        let due_since_ns = std::mem::replace(&mut consumer.last_active_ns, now_ns).max(message.planned_ns);
        if due_since_ns >= setting.window().start && consumer.in_hand == 0 && !delivery.by_default_exchange {
            tally.window.longest_gap_ns = tally.window.longest_gap_ns.max(now_ns.saturating_sub(due_since_ns));
        }
        drop(tally);
        if let Some(batch) = &mut consumer.batch {
            batch.delivered(tag);
        }
        consumer.desk.add(Job { message, tag, arrived_ns: now_ns });
        self.start_work(index, now_ns, outbox);
    }

    /// Starts whatever can be started. `free_ns` is when a hand came free, which is not put off by a late timer.
    fn start_work(&mut self, index: usize, free_ns: u64, outbox: &mut Outbox) {
        while !self.crashed && !self.consumers[index].hung {
            let (setting, consumer) = (&*self.setting, &mut self.consumers[index]);
            let Some(job) = consumer.desk.take() else {
                return;
            };
            let (scenario, message, window) = (&setting.topology.scenario, job.message, setting.window());
            let (start_ns, failed) =
                (free_ns.max(job.arrived_ns), setting.ledger.failed_attempts(message, consumer.copy));
            let work_ns = if failed.is_none() && scenario.consumers.deduplicate {
                0
            } else {
                work::duration_ns(scenario, message)
            };
            let fails = failed.is_some_and(|failed| work::fails(scenario, message, failed));
            let waited_ns = start_ns.saturating_sub(message.planned_ns);
            let mut tally = self.lane.tally();
            tally.counters.oldest_ns = tally.counters.oldest_ns.max(waited_ns);
            if failed == Some(0) && window.contains(&message.planned_ns) {
                tally.time(Timing::Latency, waited_ns);
                if scenario.has_work() {
                    tally.time(Timing::BufferWait, start_ns - job.arrived_ns);
                }
                if scenario.noisy.is_some() && message.client != NOISY_CLIENT {
                    tally.time(Timing::OthersLatency, waited_ns);
                }
            }
            // Without a load there is no window, and all work counts.
            let counted_ns = if window.is_empty() {
                work_ns
            } else {
                (start_ns + work_ns).min(window.end).saturating_sub(start_ns.max(window.start))
            };
            consumer.busy_ns += counted_ns;

            consumer.in_hand += u64::from(work_ns > 0);
            tally.counters.in_hand += u64::from(work_ns > 0);
            drop(tally);
            match work_ns {
                0 => self.finish(index, job, fails, start_ns, outbox),
                _ => self.plan(index, start_ns + work_ns, Plan::Finish { job, fails }),
            }
        }
    }

    fn carry_out_plans(&mut self, outbox: &mut Outbox) {
        let now_ns = self.setting.clock.now_ns();
        while let Some(Due(due_ns, (index, life, plan))) = pop_due(&mut self.plans, now_ns) {
            match plan {
                _ if self.crashed || life != self.consumers[index].life => {}
                Plan::Finish { job, fails } => {
                    let consumer = &mut self.consumers[index];
                    (consumer.in_hand, consumer.last_active_ns) = (consumer.in_hand - 1, due_ns);
                    self.lane.tally().counters.in_hand -= 1;
                    self.finish(index, job, fails, due_ns, outbox);
                    self.start_work(index, due_ns, outbox);
                }
                Plan::AckBatch(tag) if self.consumers[index].batch.as_ref().is_some_and(|batch| batch.owes(tag)) => {
                    self.ack_batch(index, outbox)
                }
                Plan::AckBatch(_) => {}
                Plan::Return => self.open(index, outbox),
            }
        }
    }

    fn finish(&mut self, index: usize, job: Job, fails: bool, end_ns: u64, outbox: &mut Outbox) {
        self.consumers[index].desk.finish(job);
        if fails {
            return self.fail(index, job, end_ns, outbox);
        }
        let survived = self.succeed(index, job.message, end_ns);
        self.settle(index, job, survived, end_ns, outbox);
    }

    /// Is done with a delivery, and acknowledges it now or with its batch if it needs that.
    fn settle(&mut self, index: usize, job: Job, needs_ack: bool, end_ns: u64, outbox: &mut Outbox) {
        let settings = &self.setting.topology.scenario.consumers;
        let Some(batch) = &mut self.consumers[index].batch else {
            if needs_ack && settings.ack == Ack::Each {
                outbox.ack(channel_of(index), job.tag, false);
            }
            return;
        };
        batch.finish(job.tag, needs_ack);
        if batch.owed() >= settings.ack_batch.into() {
            self.ack_batch(index, outbox);
        } else if needs_ack && batch.owed() == 1 {
            self.plan(index, end_ns + SHORT_BATCH_WAIT_NS, Plan::AckBatch(job.tag));
        }
    }

    fn ack_batch(&mut self, index: usize, outbox: &mut Outbox) {
        for (tag, multiple) in self.consumers[index].batch.iter_mut().flat_map(|batch| batch.take()) {
            outbox.ack(channel_of(index), tag, multiple);
        }
    }

    /// Records a success. False if the consumer crashes before it can acknowledge.
    fn succeed(&mut self, index: usize, message: Message, end_ns: u64) -> bool {
        let (consumer, window) = (&mut self.consumers[index], self.setting.window());
        let settings = &self.setting.topology.scenario.consumers;
        let settled = self.setting.ledger.process(message, consumer.copy);
        let mut tally = self.lane.tally();
        if settled == Settled::Already {
            *if settings.deduplicate { &mut tally.counters.deduplicated } else { &mut tally.counters.duplicated } += 1;
            return true;
        }
        tally.counters.acked += 1;
        tally.counters.reordered += u64::from(settled == Settled::Reordered);
        tally.counters.last_processed_ns = tally.counters.last_processed_ns.max(end_ns);
        tally.window.acked += u64::from(window.contains(&end_ns));
        if window.contains(&message.planned_ns) {
            tally.time(Timing::Completion, end_ns.saturating_sub(message.planned_ns));
        }
        consumer.messages += 1;
        consumer.hung |= settings.hang_after.is_some_and(|after| consumer.messages == u64::from(after));
        self.new_since_connecting = self.new_since_connecting.wrapping_add(1);
        self.crashed = settings.crash_after == Some(self.new_since_connecting);
        tally.counters.crashes += u64::from(self.crashed);
        !self.crashed
    }

    /// Retries or dead-letters a message.
    fn fail(&mut self, index: usize, job: Job, end_ns: u64, outbox: &mut Outbox) {
        let setting = &self.setting;
        let scenario = &setting.topology.scenario;
        let again = setting.ledger.fail(job.message, self.consumers[index].copy) < scenario.attempts();
        let mut tally = self.lane.tally();
        tally.counters.failed += 1;
        tally.counters.given_up += u64::from(!again);
        drop(tally);
        if !again || scenario.retry_delay().is_none() {
            return self.reject(index, job, again, end_ns, outbox);
        }
        let publication =
            Publication::new(channel_of(index), &setting.topology.retry_queue(), scenario.messages.persistent);
        let own_queue = |key: &mut Vec<u8>| key.extend(self.queue_name(index).bytes());
        outbox.publish(&publication, own_queue, &job.message.encode(setting.run), work::size(scenario, job.message));
        let retries = &mut self.consumers[index].retries;
        retries.published += 1;
        retries.unconfirmed.insert(retries.published, (job, false));
    }

    fn reject(&mut self, index: usize, job: Job, requeue: bool, end_ns: u64, outbox: &mut Outbox) {
        // Not a nack: RabbitMQ 4.3 does not count those towards a delivery limit.
        outbox.basic(channel_of(index), basic::AMQPMethod::Reject(basic::Reject { delivery_tag: job.tag, requeue }));
        self.settle(index, job, false, end_ns, outbox);
    }

    /// A delivery whose copy the retry queue did not take goes back to its own queue instead.
    fn settle_retries(&mut self, index: usize, tag: u64, multiple: bool, confirmed: bool, outbox: &mut Outbox) {
        let (answered, now_ns) = (if multiple { 0 } else { tag }..=tag, self.setting.clock.now_ns());
        let answered: Vec<_> = self.consumers[index].retries.unconfirmed.extract_if(answered, |_, _| true).collect();
        for (_, (job, returned)) in answered {
            if confirmed && !returned {
                self.settle(index, job, true, now_ns, outbox);
            } else {
                self.reject(index, job, true, now_ns, outbox);
            }
        }
    }
}
