//! Every key of a scenario file. The comments, defaults and ranges here are also the JSON Schema,
//! the limits that the reader enforces, and the table in `docs/scenarios.md`.

use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::quantity::{Rate, Size, Span};
use crate::rabbitmq::{Overflow, QueueType, mqtt};
use crate::results::settings::flatten;

/// The keys that no group can have to itself.
pub const WHOLE_RUN_KEYS: [&str; 7] =
    ["description", "load.warmup", "load.duration", "outage", "operations", "broker", "measure"];

const USUAL_FLAT_OUT_PER_S: f64 = 20_000.0;

/// Declares a table of keys, each with its default beside it.
macro_rules! section {
    ($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty = $default:expr,)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}

macro_rules! choice {
    ($name:ident { $($variant:ident),* }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
        #[serde(rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case")]
        pub enum $name { $($variant),* }
    };
}

choice!(Layout { PerClient, Sharded, Single, Fanout });
choice!(Routing { ProducerHash, ClientBindings, ConsistentHash });
choice!(WorkDistribution { Fixed, Uniform, Exponential, Lognormal });
choice!(Ack { Each, Batch, Auto });
choice!(Arrivals { Even, Poisson });
choice!(Protocol { Amqp, Mqtt });
choice!(Transport { Tcp, Websocket });
choice!(Session { Persistent, Clean });
choice!(Offline { Hold, Drop });
choice!(Via { Direct, QueuePerPublisher, QueuePerRequest });

section! {
    /// One queue design, and the traffic to put through it.
    Keys {
        /// The name in every output. Unset, the file's stem.
        name: String = String::new(),
        /// One line for `queuecost scenarios` and the report.
        description: String = String::new(),
        /// Fixes every random choice.
        seed: u64 = 1,
        clients: Clients = Clients::default(),
        noisy: Option<Noisy> = None,
        queues: Queues = Queues::default(),
        publishers: Publishers = Publishers::default(),
        consumers: Consumers = Consumers::default(),
        mqtt: Mqtt = Mqtt::default(),
        gateway: Option<Gateway> = None,
        reply: Option<Reply> = None,
        messages: Messages = Messages::default(),
        backlog: Option<Backlog> = None,
        load: Option<Load> = None,
        retry: Option<Retry> = None,
        churn: Option<Churn> = None,
        storm: Option<Storm> = None,
        outage: Option<Outage> = None,
        operations: Operations = Operations::default(),
        broker: Broker = Broker::default(),
        measure: Measure = Measure::default(),
        /// Absolute limits on metrics: `"latency.p99_ms" = { max = 50 }`, with `min`, `max` or both.
        thresholds: Map<String, Value> = Map::new(),
    }
}

section! {
    /// The customers, devices or tenants that messages are for.
    Clients {
        /// How many. Their ids are 1 to `count`.
        #[schemars(range(min = 1, max = 10_000_000))]
        count: u32 = 6000,
        /// Zipf exponent of their traffic; 0 is uniform.
        #[schemars(range(min = 0, max = 10))]
        skew: f64 = 0.0,
        /// Instead of `count`: a CSV file of real ids, with an optional weight column. Relative to the scenario file.
        ids: Option<PathBuf> = None,
        /// The share that connect. The others' messages wait or are dropped, as the design dictates.
        #[schemars(range(min = 0, max = 1))]
        online_share: f64 = 1.0,
        /// Each is a machine of its own, so `advise` must leave it a connection. Unset, true if each has one now.
        remote: Option<bool> = None,
    }
}

section! {
    /// Makes the first client a noisy neighbour, and reports the others' latency apart.
    Noisy {
        /// Its share of all messages. Unset, its usual share.
        #[schemars(range(min = 0, max = 0.999))]
        share: Option<f64> = None,
        /// The work that each of its messages takes. Unset, the usual work.
        work: Option<Span> = None,
    }
}

section! {
    /// The queues, and how messages reach them.
    Queues {
        /// A queue for each client, hashed shards, one queue, or a copy of every message in each queue.
        layout: Layout = Layout::Sharded,
        /// For `sharded` and `fanout`; the other layouts ignore it.
        #[schemars(range(min = 1, max = 1_000_000))]
        count: u32 = 32,
        /// For `sharded`: who picks the shard.
        routing: Routing = Routing::ProducerHash,
        /// The queue type.
        #[serde(rename = "type")]
        kind: QueueType = QueueType::Classic,
        /// Whether queues outlive a restart. An existing RabbitMQ 4.3 refuses `false` by default.
        durable: bool = true,
        /// Each consumer declares a queue that only its connection may use, and that ends with it.
        exclusive: bool = false,
        /// Each consumer declares its queue, which ends when its last consumer has left.
        auto_delete: bool = false,
        /// `x-max-priority`, for classic queues.
        #[schemars(range(min = 1, max = 255))]
        max_priority: Option<u8> = None,
        /// `x-message-ttl`.
        message_ttl: Option<Span> = None,
        /// `x-expires`.
        expires: Option<Span> = None,
        /// `x-max-length`.
        #[schemars(range(min = 0, max = 1_000_000_000))]
        max_length: Option<u32> = None,
        /// `x-overflow`: what a full queue does.
        overflow: Option<Overflow> = None,
        /// Sends expired, dropped and failed messages to one dead-letter queue. `[retry]` and failures imply it.
        dead_letter: bool = false,
        /// `x-single-active-consumer`.
        single_active_consumer: bool = false,
        /// Further queue arguments, sent as they are.
        arguments: Map<String, Value> = Map::new(),
        /// The definition of a policy that matches the run's queues: `{ max-length = 1000 }`.
        policy: Map<String, Value> = Map::new(),
        /// Template of a queue's name, with `{client}` or `{shard}`. Unset, one that suits the layout.
        name: Option<String> = None,
        /// The exchange's name.
        exchange: String = "commands".into(),
        /// Template of the routing key, with `{client}` and `{shard}`. Unset, one that suits the layout.
        routing_key: Option<String> = None,
    }
}

section! {
    /// The producers. Every client belongs to one of them.
    Publishers {
        /// How many, and no more than the clients; each has a connection. 0 is for a group that is sent nothing.
        #[schemars(range(min = 0, max = 100_000))]
        count: u32 = 4,
        /// Channels on each connection. A client's messages all take the same one.
        #[schemars(range(min = 1, max = 65_535))]
        channels: u16 = 1,
        /// The one node that they connect to, counted from 1. Unset, they are spread over all.
        #[schemars(range(min = 1, max = 1000))]
        node: Option<u32> = None,
        /// Unconfirmed messages that each may have, over all its channels; 0 turns confirms off.
        #[schemars(range(min = 0, max = 1_000_000))]
        confirm_window: u32 = 200,
        /// AMQP 0-9-1, or MQTT as `[mqtt]` describes it.
        protocol: Protocol = Protocol::Amqp,
        /// A WebSocket is for MQTT only.
        transport: Transport = Transport::Tcp,
    }
}

section! {
    /// The workers.
    Consumers {
        /// Consumers on each queue; with 0 nobody consumes.
        #[schemars(range(min = 0, max = 100_000))]
        per_queue: u32 = 1,
        /// Consumers that share one connection.
        #[schemars(range(min = 1, max = 65_535))]
        per_connection: u32 = 1,
        /// Those of them that share one channel.
        #[schemars(range(min = 1, max = 10_000))]
        per_channel: u32 = 1,
        /// The one node that they connect to, counted from 1. Unset, they are spread over all.
        #[schemars(range(min = 1, max = 1000))]
        node: Option<u32> = None,
        /// Unacknowledged messages that each may hold; 0 is unlimited, which a quorum queue takes as 2000.
        #[schemars(range(min = 0, max = 65_535))]
        prefetch: u16 = 10,
        /// The mean time that one message takes. It is waited, and uses no CPU.
        work: Span = Span::ZERO,
        /// How work varies: `uniform` runs from 0 to twice the mean, and `lognormal` has a sigma of 1.
        work_distribution: WorkDistribution = WorkDistribution::Fixed,
        /// The share of messages that take `slow_work` instead.
        #[schemars(range(min = 0, max = 1))]
        slow_share: f64 = 0.0,
        /// The time that a slow message takes.
        slow_work: Span = Span::seconds(1),
        /// Messages that each consumer works on at once.
        #[schemars(range(min = 1, max = 65_535))]
        concurrency: u32 = 1,
        /// Never works on two messages of one client at once.
        keep_order: bool = true,
        /// One ack for each message, one for each batch, or none: the broker forgets what it sends.
        ack: Ack = Ack::Each,
        /// Messages in a batch. A short batch is acknowledged after 100 ms.
        #[schemars(range(min = 1, max = 65_535))]
        ack_batch: u16 = 10,
        /// The share of messages that fail on every attempt.
        #[schemars(range(min = 0, max = 1))]
        poison_share: f64 = 0.0,
        /// The share of messages that fail on their first attempt only.
        #[schemars(range(min = 0, max = 1))]
        failure_share: f64 = 0.0,
        /// A connection drops, before the last ack, each time that it has processed this many new messages.
        #[schemars(range(min = 1, max = 1_000_000_000))]
        crash_after: Option<u32> = None,
        /// A consumer hangs once, after this many messages, until the broker's consumer timeout ends it.
        #[schemars(range(min = 1, max = 1_000_000_000))]
        hang_after: Option<u32> = None,
        /// How long a crashed or timed-out consumer stays away.
        downtime: Span = Span::seconds(1),
        /// Skips a message that has been processed before.
        deduplicate: bool = false,
        /// Consumers that join during the load.
        added: Vec<Addition> = Vec::new(),
        /// What each connection reads in a second, at most. It really reads its socket that slowly.
        bandwidth: Option<Size> = None,
        /// The network's delay to the broker or gateway and back.
        round_trip: Span = Span::ZERO,
        /// AMQP 0-9-1, or MQTT as `[mqtt]` describes it.
        protocol: Protocol = Protocol::Amqp,
        /// A WebSocket is for MQTT only.
        transport: Transport = Transport::Tcp,
    }
}

section! {
    Addition {
        /// When, counted from the end of the warm-up.
        at: Span = Span::ZERO,
        /// How many join each queue.
        #[schemars(range(min = 1, max = 100_000))]
        per_queue: u32 = 1,
    }
}

section! {
    /// For the publishers and consumers whose protocol is MQTT.
    Mqtt {
        /// `"5"` needs RabbitMQ 3.13 or later.
        version: mqtt::Version = mqtt::Version::V5,
        /// 0 or 1. At 0 an MQTT publisher has no confirms and no persistence, and an MQTT consumer sends no acks.
        #[schemars(range(min = 0, max = 2))]
        qos: u8 = 1,
        /// Whether a consumer's queue outlives its connection.
        session: Session = Session::Persistent,
    }
}

section! {
    /// Each client holds a WebSocket to a gateway, which consumes the queues.
    Gateway {
        /// Processes. Each has its own part of the queues.
        #[schemars(range(min = 1, max = 64))]
        count: u32 = 2,
        /// A message for a client that is away is held unacknowledged, or dropped.
        offline: Offline = Offline::Hold,
    }
}

section! {
    /// Makes each message a request, which its consumer answers with a message of the same size.
    Reply {
        /// Direct reply-to, or an exclusive queue for each publisher or for each request.
        via: Via = Via::Direct,
        /// How long after its planned time a request is given up.
        timeout: Span = Span::seconds(5),
    }
}

section! {
    /// What is published.
    Messages {
        /// The body's size, from 32 bytes to the broker's limit.
        size: Size = Size(1024),
        /// Instead of `size`: a mix.
        sizes: Vec<WeightedSize> = Vec::new(),
        /// Delivery mode 2, or else 1.
        persistent: bool = true,
        /// Each message has one of these priorities, at random. With none, it has no priority.
        priorities: Vec<u8> = Vec::new(),
    }
}

section! {
    WeightedSize {
        /// One size of the mix.
        size: Size = Size(1024),
        /// How common it is, next to the others.
        #[schemars(range(min = 0.000_001, max = 1_000_000))]
        weight: f64 = 1.0,
    }
}

section! {
    /// Messages published before consumers connect.
    Backlog {
        /// How many, over all clients.
        #[schemars(range(min = 1, max = 1_000_000_000))]
        messages: u64 = 54_000,
        /// Instead of `messages`: how many for each client, on average.
        #[schemars(range(min = 1, max = 1_000_000_000))]
        per_client: Option<u64> = None,
        /// As `load.expect_overload`, for a scenario with no load.
        expect_overload: bool = false,
    }
}

section! {
    /// Open-loop traffic.
    Load {
        /// Messages a second over all clients, or `"max"`.
        rate: Rate = Rate::PerSecond(500.0),
        /// Instead of `rate`: messages a second for each client.
        #[schemars(range(min = 0, max = 1_000_000))]
        rate_per_client: Option<f64> = None,
        /// Traffic at the first rate that latency and rates leave out.
        warmup: Span = Span::seconds(12),
        /// The measured window.
        duration: Span = Span::seconds(20),
        /// Instead of `rate` and `duration`: rates that follow one another.
        steps: Vec<Step> = Vec::new(),
        /// Instead of `warmup` and `duration`: exactly this many messages, all measured.
        #[schemars(range(min = 1, max = 1_000_000_000))]
        messages: Option<u64> = None,
        /// Even spacing, or Poisson arrivals with the same total.
        arrivals: Arrivals = Arrivals::Even,
        /// Overload is the point, so a design that does not carry this load still passes.
        expect_overload: bool = false,
    }
}

section! {
    Step {
        /// Messages a second at the start of the step.
        #[schemars(range(min = 0, max = 1_000_000_000))]
        rate: f64 = 0.0,
        /// Makes the step a ramp that ends at this rate.
        #[schemars(range(min = 0, max = 1_000_000_000))]
        ramp_to: Option<f64> = None,
        /// The step's length.
        duration: Span = Span::seconds(10),
    }
}

section! {
    /// What happens to a message that fails. Without this table it is dead-lettered at once.
    Retry {
        /// Deliveries in all, then the dead-letter queue.
        #[schemars(range(min = 1, max = 1000))]
        attempts: u16 = 3,
        /// The wait between attempts, spent in a queue with a TTL. Unset, a failed message is requeued.
        delay: Option<Span> = None,
    }
}

section! {
    /// Further clients that connect during the load, declare a queue of their own, and leave.
    Churn {
        /// Arrivals a second.
        #[schemars(range(min = 0.001, max = 10_000))]
        rate: f64 = 10.0,
        /// How long each stays, unless the load ends first.
        lifetime: Span = Span::seconds(2),
        /// The share that leave without deleting their queue.
        #[schemars(range(min = 0, max = 1))]
        abandon_share: f64 = 1.0,
        /// `x-expires` for their queues alone. Unset, `queues.expires` applies.
        expires: Option<Span> = None,
    }
}

section! {
    /// Consumers' connections drop at once, with no goodbye, and come back.
    Storm {
        /// When, counted from the end of the warm-up.
        at: Span = Span::seconds(5),
        /// The share of the connections that drop.
        #[schemars(range(min = 0.000_001, max = 1))]
        share: f64 = 1.0,
        /// How long until the first comes back.
        away: Span = Span::seconds(10),
        /// The time over which they come back, evenly. With 0, all come at once.
        return_over: Span = Span::ZERO,
    }
}

section! {
    /// Takes a node of the private broker away during the load, and starts it again.
    Outage {
        /// Which node, counted from 1.
        #[schemars(range(min = 1, max = 9))]
        node: u32 = 1,
        /// When, counted from the end of the warm-up.
        at: Span = Span::seconds(5),
        /// How long it stays down.
        duration: Span = Span::seconds(5),
        /// Kills it instead of shutting it down.
        kill: bool = false,
    }
}

section! {
    /// What running the broker is like, timed after the last loaded reading.
    Operations {
        /// Times a per-object Prometheus scrape and a listing of the queues.
        probes: bool = false,
        /// Restarts the private broker, and times how long the queues take to be usable.
        restart: bool = false,
    }
}

section! {
    /// The private broker. With `--url` only `version` and `nodes` may be set, and the broker must match them.
    Broker {
        /// A quoted version such as `"4.2"`, never substituted. Unset, the newest that can be had.
        version: Option<String> = None,
        /// Instead of `version`: the folder of your own RabbitMQ build.
        path: Option<PathBuf> = None,
        /// Nodes in the cluster.
        #[schemars(range(min = 1, max = 9))]
        nodes: u32 = 1,
        /// Each node's RAM or container limit, which sets its watermark. A design that would pass that fails.
        memory: Option<Size> = None,
        /// Every client connects with TLS, and verifies a certificate that is made for the run.
        tls: bool = false,
        /// `consumer_timeout`, with the broker checking it every second rather than every minute.
        consumer_timeout: Option<Span> = None,
        /// `rabbitmq.conf` keys, other than listeners, credentials and clustering.
        config: Map<String, Value> = Map::new(),
    }
}

section! {
    /// How the broker is read.
    Measure {
        /// The time between samples, 100 ms or more.
        interval: Span = Span::seconds(1),
        /// The wait before each checkpoint.
        settle: Span = Span::seconds(8),
        /// Keeps the load going past its duration until memory levels off, but no longer than this in all.
        plateau: Option<Span> = None,
    }
}

impl Keys {
    /// Absent for AMQP.
    pub fn mqtt_options(&self, protocol: Protocol, transport: Transport) -> Option<mqtt::Options> {
        let Mqtt { version, qos, session } = self.mqtt;
        let (persistent, websocket) = (session == Session::Persistent, transport == Transport::Websocket);
        (protocol == Protocol::Mqtt).then_some(mqtt::Options { version, qos, persistent, websocket })
    }

    /// QoS 0 is MQTT's way to say what AMQP says with three other keys.
    pub fn apply_qos(&mut self) {
        if self.mqtt.qos == 0 && self.publishers.protocol == Protocol::Mqtt {
            (self.publishers.confirm_window, self.messages.persistent) = (0, false);
        }
        if self.mqtt.qos == 0 && self.consumers.protocol == Protocol::Mqtt {
            self.consumers.ack = Ack::Auto;
        }
    }

    /// Over all clients, unless the load is in steps. Absent if it runs flat out.
    pub fn rate_per_s(&self) -> Option<f64> {
        match self.load.as_ref()? {
            Load { rate_per_client: Some(each), .. } => Some(each * f64::from(self.clients.count)),
            Load { rate: Rate::PerSecond(rate), .. } => Some(*rate),
            Load { rate: Rate::Max, .. } => None,
        }
    }

    /// The length of the measured window, unless it waits for a plateau. For a number of messages flat out, a guess.
    pub fn load_duration(&self) -> Span {
        match &self.load {
            None => Span::ZERO,
            Some(Load { messages: Some(messages), .. }) => {
                let seconds = *messages as f64 / self.rate_per_s().unwrap_or(USUAL_FLAT_OUT_PER_S);
                Span(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
            }
            Some(load) if load.steps.is_empty() => load.duration,
            Some(load) => Span(load.steps.iter().map(|step| step.duration.0).sum()),
        }
    }
}

impl Queues {
    /// The queue arguments that have keys of their own.
    pub fn named_arguments(&self) -> Map<String, Value> {
        let named = [
            ("x-queue-type", json!(self.kind)),
            ("x-message-ttl", json!(self.message_ttl.map(Span::as_ms))),
            ("x-expires", json!(self.expires.map(Span::as_ms))),
            ("x-max-length", json!(self.max_length)),
            ("x-max-priority", json!(self.max_priority)),
            ("x-overflow", json!(self.overflow)),
            ("x-single-active-consumer", json!(self.single_active_consumer.then_some(true))),
        ];
        named.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

impl Broker {
    /// The lines to add to `rabbitmq.conf`. TOML nests a dotted key that is not quoted.
    pub fn config(&self) -> IndexMap<String, String> {
        flatten(&self.config.clone().into())
    }
}
