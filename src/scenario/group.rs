//! One family of queues and its clients, as the rest of the harness sees it: each choice made once, and valid.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::client_list::ClientList;
use super::keys::{self, *};
use super::load::Load;
use super::quantity::{Size, Span};
use super::template::Template;
use crate::rabbitmq::{Bounds, QueueType, Version, mqtt};
use crate::results::{Origin, Phase};

/// What belongs to no one group.
#[derive(Debug, Clone)]
pub struct WholeRun {
    pub origin: Origin,
    pub description: String,
    pub outage: Option<Outage>,
    pub operations: Operations,
    pub broker: Broker,
    pub sample_interval: Span,
    pub settle: Span,
    /// From this far into the measured window, the load ends as soon as memory has levelled off.
    pub plateau_from: Option<Span>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    PerClient,
    Single,
    Sharded(u32, Routing),
    Fanout(u32),
}

#[derive(Debug, Clone)]
pub struct Clients {
    pub count: u32,
    pub skew: f64,
    pub online_share: f64,
    pub list: Option<Arc<ClientList>>,
}

#[derive(Debug, Clone)]
pub struct Queues {
    pub kind: QueueType,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Map<String, Value>,
    pub policy: Map<String, Value>,
    pub dead_letter: bool,
    pub single_active_consumer: bool,
    pub exchange: String,
    pub name: Template,
    pub key: Template,
}

#[derive(Debug, Clone)]
pub struct Group {
    /// Absent in a file without `[[group]]`.
    pub name: Option<String>,
    pub run: Arc<WholeRun>,
    pub seed: u64,
    pub clients: Clients,
    pub noisy: Option<Noisy>,
    pub layout: Layout,
    pub queues: Queues,
    pub publishers: Publishers,
    pub consumers: Consumers,
    /// Absent for those that speak AMQP.
    pub mqtt_publishers: Option<mqtt::Options>,
    pub mqtt_consumers: Option<mqtt::Options>,
    pub gateway: Option<Gateway>,
    pub reply: Option<Reply>,
    pub sizes: Vec<WeightedSize>,
    pub persistent: bool,
    pub priorities: Vec<u8>,
    pub backlog: Option<u64>,
    pub load: Option<Load>,
    pub attempts: u16,
    pub retry_delay: Option<Span>,
    pub churn: Option<Churn>,
    pub storm: Option<Storm>,
    /// As it was written.
    pub(super) keys: Keys,
}

impl WholeRun {
    pub(super) fn new(keys: &Keys) -> Self {
        Self {
            origin: Origin { name: keys.name.clone(), ..Origin::default() },
            description: keys.description.clone(),
            outage: keys.outage.clone(),
            operations: keys.operations.clone(),
            broker: keys.broker.clone(),
            sample_interval: keys.measure.interval,
            settle: keys.measure.settle,
            plateau_from: keys.measure.plateau.map(|_| keys.load_duration()),
        }
    }
}

impl Queues {
    fn new(keys: &Keys, layout: Layout, attempts: u16) -> Self {
        let queues = &keys.queues;
        let (name, key) = match layout {
            Layout::PerClient => ("client.{client}", "command.client.{client}"),
            Layout::Single => ("all-clients", "command"),
            Layout::Sharded(_, Routing::ProducerHash) => ("shard.{shard}", "command.{shard}.client.{client}"),
            Layout::Sharded(..) => ("shard.{shard}", "command.client.{client}"),
            Layout::Fanout(_) => ("subscriber.{shard}", "command.client.{client}"),
        };
        let mut arguments = queues.named_arguments();
        arguments.extend(queues.arguments.clone());
        // RabbitMQ 4's default limit would cut the retries short.
        if queues.kind == QueueType::Quorum && Some(attempts.into()) > Version(4, 0).default_delivery_limit() {
            arguments.entry("x-delivery-limit").or_insert(json!(attempts));
        }
        Self {
            kind: queues.kind,
            durable: queues.durable,
            exclusive: queues.exclusive,
            auto_delete: queues.auto_delete,
            arguments,
            policy: queues.policy.clone(),
            dead_letter: queues.dead_letter || keys.retry.is_some() || keys.consumers.may_fail(),
            single_active_consumer: queues.single_active_consumer,
            exchange: queues.exchange.clone(),
            name: Template(queues.name.as_deref().unwrap_or(name).into()),
            key: Template(queues.routing_key.as_deref().unwrap_or(key).into()),
        }
    }
}

impl Clients {
    /// How many of the first `clients` never connect. They are spread evenly over all.
    pub fn offline_among(&self, clients: u32) -> u32 {
        (f64::from(clients) * (1.0 - self.online_share) + 1e-6) as u32
    }

    pub fn is_offline(&self, client: u32) -> bool {
        self.online_share < 1.0 && self.offline_among(client + 1) > self.offline_among(client)
    }

    pub fn offline(&self) -> u32 {
        self.offline_among(self.count)
    }
}

impl Consumers {
    pub fn may_fail(&self) -> bool {
        self.poison_share > 0.0 || self.failure_share > 0.0
    }

    pub fn mean_work_s(&self) -> f64 {
        self.work.as_s() * (1.0 - self.slow_share) + self.slow_work.as_s() * self.slow_share
    }
}

impl Group {
    pub(super) fn new(name: Option<String>, run: Arc<WholeRun>, mut keys: Keys, list: Option<Arc<ClientList>>) -> Self {
        keys.apply_qos();
        let keys::Clients { count, skew, online_share, .. } = keys.clients;
        let layout = match keys.queues.layout {
            keys::Layout::PerClient => Layout::PerClient,
            keys::Layout::Single => Layout::Single,
            keys::Layout::Sharded => Layout::Sharded(keys.queues.count, keys.queues.routing),
            keys::Layout::Fanout => Layout::Fanout(keys.queues.count),
        };
        let attempts = keys.retry.as_ref().map_or(1, |retry| retry.attempts);
        let Messages { size, sizes, persistent, priorities } = keys.messages.clone();
        Self {
            name,
            run,
            seed: keys.seed,
            clients: Clients { count, skew, online_share, list },
            noisy: keys.noisy.clone(),
            layout,
            queues: Queues::new(&keys, layout, attempts),
            publishers: keys.publishers.clone(),
            consumers: keys.consumers.clone(),
            mqtt_publishers: keys.mqtt_options(keys.publishers.protocol, keys.publishers.transport),
            mqtt_consumers: keys.mqtt_options(keys.consumers.protocol, keys.consumers.transport),
            gateway: keys.gateway.clone(),
            reply: keys.reply.clone(),
            sizes: if sizes.is_empty() { vec![WeightedSize { size, weight: 1.0 }] } else { sizes },
            persistent,
            priorities,
            backlog: keys.backlog.as_ref().map(|it| it.per_client.map_or(it.messages, |each| each * u64::from(count))),
            load: Load::new(&keys),
            attempts,
            retry_delay: keys.retry.as_ref().and_then(|retry| retry.delay).filter(|delay| *delay > Span::ZERO),
            churn: keys.churn.clone(),
            storm: keys.storm.clone(),
            keys,
        }
    }

    /// As a message names it.
    pub fn full_name(&self) -> String {
        let origin = &self.run.origin;
        self.name.as_ref().map_or_else(|| origin.to_string(), |name| format!("group {name} of {origin}"))
    }

    /// Whether it asks for this phase, and so for the checkpoint at its end.
    pub fn has_phase(&self, phase: Phase) -> bool {
        let (backlog, load, consumers) = (self.backlog.is_some(), self.load.is_some(), self.consumers_per_queue() > 0);
        match phase {
            Phase::Backlog => backlog,
            Phase::Connected => consumers || load,
            Phase::Loaded => load,
            Phase::Drained => consumers && (backlog || load),
            _ => true,
        }
    }

    pub fn queue_count(&self) -> u32 {
        match self.layout {
            Layout::PerClient => self.clients.count,
            Layout::Sharded(count, _) | Layout::Fanout(count) => count,
            Layout::Single => 1,
        }
    }

    pub fn is_fanout(&self) -> bool {
        matches!(self.layout, Layout::Fanout(_))
    }

    /// The options of each side that speaks MQTT.
    pub fn mqtt(&self) -> impl Iterator<Item = mqtt::Options> {
        self.mqtt_publishers.into_iter().chain(self.mqtt_consumers)
    }

    pub fn uses_mqtt(&self) -> bool {
        self.mqtt().next().is_some()
    }

    /// MQTT has no way to say unlimited.
    pub fn mqtt_prefetch(&self) -> u16 {
        if self.consumers.prefetch == 0 { u16::MAX } else { self.consumers.prefetch }
    }

    pub fn consumers_declare_queues(&self) -> bool {
        self.queues.exclusive || self.queues.auto_delete
    }

    /// Whether each queue exists only while a consumer is connected to it.
    pub fn has_temporary_queues(&self) -> bool {
        self.consumers_declare_queues() || self.mqtt_consumers.is_some_and(|mqtt| !mqtt.persistent)
    }

    /// Whether each client is a machine of its own, which needs a connection of its own.
    pub fn has_remote_clients(&self) -> bool {
        let connected = self.layout == Layout::PerClient && self.consumers.per_connection == 1;
        self.keys.clients.remote.unwrap_or(self.gateway.is_some() || (connected && self.consumers.per_queue > 0))
    }

    pub fn has_only_mailboxes(&self) -> bool {
        self.mqtt_consumers.is_some_and(mqtt::Options::has_only_a_mailbox)
    }

    /// Whether nothing keeps a message for a client that is away.
    pub fn drops_for_offline(&self) -> bool {
        self.has_temporary_queues() || self.gateway.as_ref().is_some_and(|gateway| gateway.offline == Offline::Drop)
    }

    /// Consumers on each queue once all have joined.
    pub fn consumers_per_queue(&self) -> u64 {
        let added: u64 = self.consumers.added.iter().map(|added| u64::from(added.per_queue)).sum();
        u64::from(self.consumers.per_queue) + added
    }

    /// How many consumers each get their own copy of a queue's messages.
    pub fn readers_per_queue(&self) -> u64 {
        if self.queues.kind == QueueType::Stream { self.consumers_per_queue().max(1) } else { 1 }
    }

    /// The copies that are due for each published message.
    pub fn copies(&self) -> u64 {
        self.readers_per_queue() * if self.is_fanout() { self.queue_count().into() } else { 1 }
    }

    pub fn largest_message(&self) -> Size {
        self.sizes.iter().map(|part| part.size).fold(Size(0), Size::max)
    }

    pub fn mean_message_bytes(&self) -> f64 {
        let weights: f64 = self.sizes.iter().map(|part| part.weight).sum();
        self.sizes.iter().map(|part| part.size.0 as f64 * part.weight).sum::<f64>() / weights
    }

    /// Absent without a load, or when it runs flat out.
    pub fn mean_rate(&self) -> Option<f64> {
        self.load.as_ref()?.mean_rate()
    }

    /// From the start of the warm-up to the end of the measured window.
    pub fn whole_load(&self) -> Span {
        Span(self.load.as_ref().map(|load| load.warmup.0 + load.duration.0).unwrap_or_default())
    }

    /// The clients that come and go during the load.
    pub fn churn_count(&self) -> u32 {
        let arrivals = |(churn, load): (&Churn, &Load)| (churn.rate * load.duration.as_s()).round() as u32;
        self.churn.as_ref().zip(self.load.as_ref()).map_or(0, arrivals)
    }

    pub fn has_work(&self) -> bool {
        self.consumers.mean_work_s() > 0.0 || self.noisy.as_ref().is_some_and(|noisy| noisy.work.is_some())
    }

    /// Whether chance decides when messages come, how long they take or whether they fail.
    pub fn is_random(&self) -> bool {
        self.load.as_ref().is_some_and(|load| load.arrivals == Arrivals::Poisson)
            || self.consumers.may_fail()
            || self.consumers.slow_share > 0.0
            || self.consumers.work_distribution != WorkDistribution::Fixed
    }

    /// Whether a consumer may be off its queue for a while, and give back what it held.
    pub fn consumers_drop_out(&self) -> bool {
        self.consumers.crash_after.is_some() || self.storm.is_some() || self.run.broker.consumer_timeout.is_some()
    }

    /// The limits on its queues under these policies.
    pub fn bounds_under(&self, policies: Bounds) -> Bounds {
        let policies = policies.over(Bounds::of_policy(&self.queues.policy.clone().into()));
        Bounds::of_arguments(&self.queues.arguments.clone().into()).under(policies, self.queues.kind)
    }

    /// The limits that the scenario itself sets, by a key, an argument or its policy.
    pub fn own_bounds(&self) -> Bounds {
        self.bounds_under(Bounds::default())
    }

    /// Whether the design gives up on delivery when the scenario's own faults strike.
    pub fn expects_loss(&self) -> bool {
        let volatile = self.queues.kind == QueueType::Classic && !(self.persistent && self.queues.durable);
        let forgetful = self.consumers.ack == Ack::Auto || self.has_temporary_queues();
        let drops_out = self.consumers.crash_after.is_some() || self.storm.is_some();
        (forgetful && drops_out) || (self.run.outage.is_some() && (forgetful || volatile))
    }
}
