//! One connection's consumers: subscribing, working, acknowledging, and the faults that the scenario asks for.

use std::collections::BTreeMap;
use std::ops::Range;

use super::agenda::Agenda;
use super::ledger::Settled;
use super::link::{Closure, Command, Delivery, Event, Link, Publish};
use super::message::{Head, Message};
use super::prefetch::{Batch, Job, PrefetchBuffer};
use super::role::{Context, Next, RETRY_PAUSE_NS, Role, Shared};
use super::storm::Absence;
use super::work::{self, NOISY_CLIENT};
use crate::error::{Error, Result};
use crate::results::{Timing, Worker};
use crate::scenario::{Ack, QueueType};
use crate::topology::Topology;

const SHORT_BATCH_WAIT_NS: u64 = 100_000_000;
const DEAD_LETTER_PREFETCH: u16 = 1000;

/// What one consumer reads.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    /// `reader` counts a queue's consumers from 0.
    Queue {
        queue: u32,
        reader: u32,
    },
    DeadLetters {
        share: u32,
    },
}

impl Source {
    fn name(self, topology: &Topology) -> String {
        match self {
            Self::Queue { queue, .. } => topology.queue_name(queue),
            Self::DeadLetters { share } => topology.dead_letter_queue(share),
        }
    }

    /// Which copy of each message it gets.
    fn copy(self, topology: &Topology) -> u32 {
        let readers = topology.readers_per_queue() as u32;
        match self {
            Self::Queue { queue, reader } if topology.is_fanout() => queue * readers + reader % readers,
            Self::Queue { reader, .. } => reader % readers,
            Self::DeadLetters { .. } => 0,
        }
    }

    fn is_queue(self) -> bool {
        matches!(self, Self::Queue { .. })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
enum State {
    #[default]
    Away,
    Open,
    Consuming,
    /// Its queue has expired.
    Retired,
}

/// What is lost with a channel.
#[derive(Default)]
struct Channel {
    buffer: PrefetchBuffer,
    batch: Option<Box<Batch>>,
    hung: bool,
    /// Jobs whose work has begun and not ended.
    in_hand: u64,
    retries_published: u64,
    /// Failed deliveries whose copies have gone to the retry queue, by the copy's tag, with whether it was returned.
    /// Each is acknowledged only once the broker has confirmed its copy.
    retries: BTreeMap<u64, (Job, bool)>,
    /// Where to answer each request, by its tag.
    callers: BTreeMap<u64, Box<str>>,
}

struct Consumer {
    source: Source,
    copy: u32,
    state: State,
    channel: Channel,
    /// Rises when the channel is lost, which voids whatever was planned on it.
    life: u32,
    messages: u64,
    busy_ns: u64,
    /// When it last got a message or finished one.
    last_active_ns: u64,
    /// When an outage took it off its queue.
    away_since_ns: Option<u64>,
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

pub enum ConsumerOrder {
    Subscribe,
    Storm(Absence),
}

pub struct Consumers {
    consumers: Vec<Consumer>,
    /// Each with its consumer's index and life.
    plans: Agenda<(usize, u32, Plan)>,
    wanted: State,
    /// How many are short of that state.
    behind: usize,
    new_since_connecting: u32,
    crashed: bool,
    /// A storm that is about to drop the connection, and one that has.
    coming_storm: Option<Box<Absence>>,
    storm: Option<Box<Absence>>,
}

fn channel_of(index: usize, shared: &Shared) -> u16 {
    (index / shared.topology.consumers.per_channel as usize) as u16 + 1
}

impl Consumers {
    /// Unless they `subscribe` at once, they wait for an order to.
    pub fn new(topology: &Topology, sources: impl Iterator<Item = Source>, subscribe: bool) -> Self {
        let consumer = |source: Source| Consumer {
            source,
            copy: source.copy(topology),
            state: State::Away,
            channel: Channel::default(),
            life: 0,
            messages: 0,
            busy_ns: 0,
            last_active_ns: 0,
            away_since_ns: None,
        };
        let consumers: Vec<_> = sources.map(consumer).collect();
        let wanted = if subscribe { State::Consuming } else { State::Open };
        let (behind, plans) = (consumers.len(), Agenda::new());
        Self {
            consumers,
            plans,
            wanted,
            behind,
            new_since_connecting: 0,
            crashed: false,
            coming_storm: None,
            storm: None,
        }
    }

    /// The indices of the consumers that share a channel.
    fn on(&self, channel: u16, shared: &Shared) -> Range<usize> {
        let (channel, each) = (usize::from(channel), shared.topology.consumers.per_channel as usize);
        (channel - 1) * each..self.consumers.len().min(channel * each)
    }

    fn open(&mut self, index: usize, cx: &mut Context<impl Link>) {
        let (group, consumer) = (&cx.shared.topology, &mut self.consumers[index]);
        let (settings, works) = (&group.consumers, consumer.source.is_queue());
        consumer.channel.buffer = PrefetchBuffer::new(settings.concurrency, settings.keep_order);
        consumer.channel.batch = (works && settings.ack == Ack::Batch).then(Box::default);
        if index.is_multiple_of(settings.per_channel as usize) {
            cx.link.send(Command::Open {
                channel: channel_of(index, cx.shared),
                prefetch: if works { settings.prefetch } else { DEAD_LETTER_PREFETCH },
                confirms: works && group.retry_delay.is_some(),
            });
        }
    }

    fn subscribe_if_wanted(&self, index: usize, cx: &mut Context<impl Link>) {
        let (topology, Consumer { source, state, .. }) = (&cx.shared.topology, &self.consumers[index]);
        if (*state, self.wanted) != (State::Open, State::Consuming) {
            return;
        }
        let (channel, sharing) = (channel_of(index, cx.shared), topology.consumers.per_channel as usize);
        if let (Source::Queue { queue, .. }, true) = (*source, topology.consumers_declare_queues()) {
            cx.link.send(Command::DeclareQueue { channel, queue: &topology.queue(queue) });
            cx.link.send(Command::Bind { channel, binding: &topology.binding(queue) });
        }
        cx.link.send(Command::Subscribe {
            channel,
            queue: &source.name(topology),
            auto_ack: topology.consumers.ack == Ack::Auto && source.is_queue(),
            from_start: topology.queues.kind == QueueType::Stream,
            number: (sharing > 1).then_some((index % sharing) as u16),
        });
    }

    fn enter(&mut self, index: usize, state: State, cx: &mut Context<impl Link>) {
        let in_storm = self.due_back_ns().is_some();
        let consumer = &mut self.consumers[index];
        self.behind = self.behind + usize::from(state < self.wanted) - usize::from(consumer.state < self.wanted);
        let was_consuming = std::mem::replace(&mut consumer.state, state) == State::Consuming;
        if state == State::Away {
            consumer.life += 1;
            cx.tally.counters.in_hand -= std::mem::take(&mut consumer.channel).in_hand;
            if was_consuming && !self.crashed && !in_storm {
                consumer.away_since_ns = Some(cx.now_ns);
            }
        } else if state == State::Consuming {
            consumer.away_since_ns.take().inspect(|since_ns| cx.tally.window.note_gap(*since_ns, cx.now_ns));
        }
        if let Some(storm) = self.storm.as_mut().filter(|_| in_storm && self.behind == 0) {
            storm.end(cx.now_ns, cx.tally);
        }
    }

    fn plan(&mut self, index: usize, due_ns: u64, plan: Plan) {
        self.plans.add(due_ns, (index, self.consumers[index].life, plan));
    }

    /// The broker took a consumer's channel away. It comes back if the scenario explains why.
    fn closed(&mut self, index: usize, closure: Closure, reason: &str, cx: &mut Context<impl Link>) -> Result<()> {
        self.enter(index, State::Away, cx);
        let topology = &cx.shared.topology;
        if topology.run.broker.consumer_timeout.is_some() && closure == Closure::Revoked {
            cx.tally.counters.timeouts += 1;
            self.plan(index, cx.now_ns + topology.consumers.downtime.as_ns(), Plan::Return);
        } else if topology.run.outage.is_some() {
            self.plan(index, cx.now_ns + RETRY_PAUSE_NS, Plan::Return);
        } else if topology.queues_may_expire() && closure == Closure::NoSuchQueue && topology.consumers.per_channel == 1
        {
            self.enter(index, State::Retired, cx);
        } else {
            let queue = self.consumers[index].source.name(topology);
            return Err(Error::run(format!("the consumer of {queue} was stopped: {reason}")));
        }
        Ok(())
    }

    fn receive(&mut self, index: usize, delivery: Delivery, head: &Head, cx: &mut Context<impl Link>) {
        let Context { now_ns, shared, .. } = *cx;
        let (group, consumer) = (&shared.topology, &mut self.consumers[index]);
        let dead = !consumer.source.is_queue();
        let labelled = dead && group.is_fanout();
        let copy = if labelled { delivery.key_number.unwrap_or(u32::MAX) } else { consumer.copy };
        let (counters, tag) = (&mut cx.tally.counters, delivery.tag);
        let message = Message::decode(head, shared.run).filter(|message| shared.ledger.knows(*message, copy));
        let Some(message) = message.filter(|_| !dead) else {
            match message {
                Some(message) => counters.dead_lettered += u64::from(shared.ledger.dead_letter(message, copy)),
                None => counters.foreign += 1,
            }
            if dead || group.consumers.ack != Ack::Auto {
                cx.link.send(Command::Ack { channel: channel_of(index, cx.shared), tag, multiple: false });
            }
            return;
        };
        counters.delivered += 1;
        // A message back from the retry queue is new to the broker, and comes by the default exchange.
        if delivery.redelivered || delivery.by_default_exchange {
            counters.redelivered += 1;
        } else {
            shared.limits.delivered(&shared.topology, message, copy, now_ns);
        }
        // Time in which nothing was due for the consumer, or it had work of its own, is no gap.
        let due_since_ns = std::mem::replace(&mut consumer.last_active_ns, now_ns).max(message.planned_ns);
        if due_since_ns >= shared.window().start && consumer.channel.in_hand == 0 && !delivery.by_default_exchange {
            cx.tally.window.note_gap(due_since_ns, now_ns);
        }
        if let Some(batch) = &mut consumer.channel.batch {
            batch.delivered(tag);
        }
        consumer.channel.callers.extend(delivery.reply_to.map(|caller| (tag, caller)));
        consumer.channel.buffer.add(Job { message, tag, arrived_ns: now_ns });
        self.start_work(index, now_ns, cx);
    }

    /// Starts whatever can be started. `free_ns` is when the consumer came free, which a late timer does not put off.
    fn start_work(&mut self, index: usize, free_ns: u64, cx: &mut Context<impl Link>) {
        while !self.crashed
            && let consumer = &mut self.consumers[index]
            && !consumer.channel.hung
            && let Some(job) = consumer.channel.buffer.take()
        {
            let (group, message, window) = (&cx.shared.topology, job.message, cx.shared.window());
            let failed = cx.shared.ledger.failed_attempts(message, consumer.copy);
            let skipped = failed.is_none() && group.consumers.deduplicate;
            let work_ns = if skipped { 0 } else { work::duration_ns(group, message) };
            let fails = failed.is_some_and(|failed| work::fails(group, message, failed));
            let start_ns = free_ns.max(job.arrived_ns);
            let (waited_ns, tally) = (start_ns.saturating_sub(message.planned_ns), &mut *cx.tally);
            tally.counters.oldest_ns = tally.counters.oldest_ns.max(waited_ns);
            if failed == Some(0) && window.contains(&message.planned_ns) {
                tally.time(Timing::Latency, waited_ns);
                if group.has_work() {
                    tally.time(Timing::BufferWait, start_ns - job.arrived_ns);
                }
                if group.noisy.is_some() && message.client != NOISY_CLIENT {
                    tally.time(Timing::OthersLatency, waited_ns);
                }
            }
            if work_ns == 0 {
                self.finish_work(index, job, fails, start_ns, cx);
                continue;
            }
            // Without a load there is no window, and all work counts.
            let in_window_ns = (start_ns + work_ns).min(window.end).saturating_sub(start_ns.max(window.start));
            consumer.busy_ns += if window.is_empty() { work_ns } else { in_window_ns };
            consumer.channel.in_hand += 1;
            tally.counters.in_hand += 1;
            self.plan(index, start_ns + work_ns, Plan::Finish { job, fails });
        }
    }

    fn carry_out(&mut self, index: usize, plan: Plan, due_ns: u64, cx: &mut Context<impl Link>) {
        let consumer = &mut self.consumers[index];
        match plan {
            Plan::Finish { job, fails } => {
                consumer.last_active_ns = due_ns;
                consumer.channel.in_hand -= 1;
                cx.tally.counters.in_hand -= 1;
                self.finish_work(index, job, fails, due_ns, cx);
                self.start_work(index, due_ns, cx);
            }
            Plan::AckBatch(tag) if consumer.channel.batch.as_ref().is_some_and(|batch| batch.owes(tag)) => {
                self.ack_batch(index, cx)
            }
            Plan::AckBatch(_) => {}
            Plan::Return => self.open(index, cx),
        }
    }

    fn finish_work(&mut self, index: usize, job: Job, fails: bool, end_ns: u64, cx: &mut Context<impl Link>) {
        self.consumers[index].channel.buffer.finish(job);
        let caller = self.consumers[index].channel.callers.remove(&job.tag);
        if fails {
            return self.fail(index, job, end_ns, cx);
        }
        if let Some(caller) = caller {
            cx.link.send(Command::Publish(Publish {
                channel: channel_of(index, cx.shared),
                exchange: "",
                key: caller.as_bytes(),
                persistent: false,
                mandatory: false,
                priority: None,
                reply_to: None,
                head: &job.message.encode(cx.shared.run),
                size: work::size(&cx.shared.topology, job.message),
            }));
        }
        self.succeed(index, job.message, end_ns, cx);
        self.settle(index, job, !self.crashed, end_ns, cx);
    }

    /// Is done with a delivery, and acknowledges it now or with its batch if it needs that.
    fn settle(&mut self, index: usize, job: Job, needs_ack: bool, end_ns: u64, cx: &mut Context<impl Link>) {
        let settings = &cx.shared.topology.consumers;
        let Some(batch) = &mut self.consumers[index].channel.batch else {
            if needs_ack && settings.ack == Ack::Each {
                cx.link.send(Command::Ack { channel: channel_of(index, cx.shared), tag: job.tag, multiple: false });
            }
            return;
        };
        batch.finish(job.tag, needs_ack);
        if batch.owed() >= settings.ack_batch.into() {
            self.ack_batch(index, cx);
        } else if needs_ack && batch.owed() == 1 {
            self.plan(index, end_ns + SHORT_BATCH_WAIT_NS, Plan::AckBatch(job.tag));
        }
    }

    fn ack_batch(&mut self, index: usize, cx: &mut Context<impl Link>) {
        for (tag, multiple) in self.consumers[index].channel.batch.iter_mut().flat_map(|batch| batch.take()) {
            cx.link.send(Command::Ack { channel: channel_of(index, cx.shared), tag, multiple });
        }
    }

    /// Records a success, after which the consumer may hang, or crash before it can acknowledge.
    fn succeed(&mut self, index: usize, message: Message, end_ns: u64, cx: &mut Context<impl Link>) {
        let (consumer, window, tally) = (&mut self.consumers[index], cx.shared.window(), &mut *cx.tally);
        let settings = &cx.shared.topology.consumers;
        let settled = cx.shared.ledger.process(message, consumer.copy);
        if settled == Settled::Already {
            *if settings.deduplicate { &mut tally.counters.deduplicated } else { &mut tally.counters.duplicated } += 1;
            return;
        }
        tally.counters.acked += 1;
        tally.counters.reordered += u64::from(settled == Settled::Reordered);
        tally.counters.last_processed_ns = tally.counters.last_processed_ns.max(end_ns);
        tally.window.acked += u64::from(window.contains(&end_ns));
        if window.contains(&message.planned_ns) {
            tally.time(Timing::Completion, end_ns.saturating_sub(message.planned_ns));
        }
        self.storm.iter().for_each(|storm| storm.note_processed(message, end_ns, tally));
        consumer.messages += 1;
        consumer.channel.hung |= settings.hang_after.is_some_and(|after| consumer.messages == u64::from(after));
        self.new_since_connecting = self.new_since_connecting.wrapping_add(1);
        self.crashed = settings.crash_after == Some(self.new_since_connecting);
        tally.counters.crashes += u64::from(self.crashed);
    }

    /// Retries or dead-letters a message.
    fn fail(&mut self, index: usize, job: Job, end_ns: u64, cx: &mut Context<impl Link>) {
        let (topology, consumer) = (&cx.shared.topology, &mut self.consumers[index]);
        let again = cx.shared.ledger.fail(job.message, consumer.copy) < topology.attempts;
        cx.tally.counters.failed += 1;
        cx.tally.counters.given_up += u64::from(!again);
        if !again || topology.retry_delay.is_none() {
            return self.reject(index, job, again, end_ns, cx);
        }
        cx.link.send(Command::Publish(Publish {
            channel: channel_of(index, cx.shared),
            exchange: &topology.retry_queue(),
            key: consumer.source.name(topology).as_bytes(),
            persistent: topology.persistent,
            mandatory: true,
            priority: work::priority(topology, job.message),
            reply_to: None,
            head: &job.message.encode(cx.shared.run),
            size: work::size(topology, job.message),
        }));
        consumer.channel.retries_published += 1;
        consumer.channel.retries.insert(consumer.channel.retries_published, (job, false));
    }

    fn reject(&mut self, index: usize, job: Job, requeue: bool, end_ns: u64, cx: &mut Context<impl Link>) {
        cx.link.send(Command::Reject { channel: channel_of(index, cx.shared), tag: job.tag, requeue });
        self.settle(index, job, false, end_ns, cx);
    }

    /// A delivery whose copy the retry queue did not take goes back to its own queue instead.
    fn settle_retries(&mut self, index: usize, first: u64, last: u64, taken: bool, cx: &mut Context<impl Link>) {
        let answered: Vec<_> = self.consumers[index].channel.retries.extract_if(first..=last, |_, _| true).collect();
        for (_, (job, returned)) in answered {
            if taken && !returned {
                self.settle(index, job, true, cx.now_ns, cx);
            } else {
                self.reject(index, job, true, cx.now_ns, cx);
            }
        }
    }
}

impl Role for Consumers {
    type Order = ConsumerOrder;
    const NAME: &str = "consumer";
    const CONSUMES: bool = true;

    fn connected(&mut self, cx: &mut Context<impl Link>) {
        (0..self.consumers.len()).for_each(|index| self.open(index, cx));
    }

    fn obey(&mut self, order: ConsumerOrder, cx: &mut Context<impl Link>) {
        if let ConsumerOrder::Storm(absence) = order {
            cx.tally.counters.storm_dropped += 1;
            return self.coming_storm = Some(absence.into());
        }
        self.wanted = State::Consuming;
        self.behind = self.consumers.iter().filter(|consumer| consumer.state < State::Consuming).count();
        (0..self.consumers.len()).for_each(|index| self.subscribe_if_wanted(index, cx));
    }

    fn hear(&mut self, event: Event, cx: &mut Context<impl Link>) -> Result<()> {
        let shared = cx.shared;
        match event {
            _ if self.crashed => {}
            Event::Delivered(channel, delivery, head) => {
                if let Some(index) = self.on(channel, shared).nth(delivery.consumer.into()) {
                    self.receive(index, delivery, &head, cx);
                }
            }
            Event::Opened(channel) => {
                for index in self.on(channel, shared) {
                    self.enter(index, State::Open, cx);
                    self.subscribe_if_wanted(index, cx);
                }
            }
            // The broker answers in the order in which it was asked.
            Event::Subscribed(channel) => {
                if let Some(index) = self.on(channel, shared).find(|it| self.consumers[*it].state < State::Consuming) {
                    self.enter(index, State::Consuming, cx);
                }
            }
            Event::Confirmed { channel, tag, multiple, taken } => {
                self.settle_retries(self.on(channel, shared).start, if multiple { 0 } else { tag }, tag, taken, cx)
            }
            Event::Returned(head) => {
                let message = Message::decode(&head, cx.shared.run);
                let retries = self.consumers.iter_mut().flat_map(|consumer| consumer.channel.retries.values_mut());
                retries.for_each(|(job, returned)| *returned |= Some(job.message) == message);
            }
            Event::Cancelled(channel) => self.on(channel, shared).for_each(|index| self.enter(index, State::Away, cx)),
            Event::Closed { channel, closure, reason } => {
                self.on(channel, shared).try_for_each(|index| self.closed(index, closure, &reason, cx))?
            }
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, leaving: bool, cx: &mut Context<impl Link>) -> Result<Next> {
        while !self.crashed
            && let Some((due_ns, (index, life, plan))) = self.plans.pop_due(cx.now_ns)
        {
            if life == self.consumers[index].life {
                self.carry_out(index, plan, due_ns, cx);
            }
        }
        if let Some(storm) = self.coming_storm.take() {
            return Ok(Next::Away { until_ns: self.storm.insert(storm).return_ns });
        }
        if self.crashed {
            return Ok(Next::Crash { downtime_ns: cx.shared.topology.consumers.downtime.as_ns() });
        }
        if leaving {
            (0..self.consumers.len()).for_each(|index| self.ack_batch(index, cx));
            return Ok(Next::LogOut);
        }
        Ok(Next::Wait(self.plans.next_ns()))
    }

    fn disconnected(&mut self, cx: &mut Context<impl Link>) {
        if let Some(storm) = self.storm.as_mut().filter(|_| !self.crashed) {
            storm.resume(cx.tally);
        }
        (0..self.consumers.len()).for_each(|index| self.enter(index, State::Away, cx));
        if std::mem::take(&mut self.crashed) {
            self.new_since_connecting = 0;
        }
    }

    fn finish(&mut self, cx: &mut Context<impl Link>) {
        self.storm.iter().for_each(|storm| storm.hand_in(cx.tally));
        let at_once = f64::from(cx.shared.topology.consumers.concurrency);
        for Consumer { source, messages, busy_ns, away_since_ns, .. } in &self.consumers {
            away_since_ns.inspect(|since_ns| cx.tally.window.note_gap(*since_ns, cx.shared.window().end));
            if let Source::Queue { queue, .. } = *source {
                cx.tally.workers.push(Worker { queue, messages: *messages, busy_s: *busy_ns as f64 / 1e9 / at_once });
            }
        }
    }

    fn due_back_ns(&self) -> Option<u64> {
        self.storm.as_ref().filter(|storm| !storm.is_over()).map(|storm| storm.return_ns)
    }

    fn is_ready(&self) -> bool {
        self.behind == 0
    }
}
