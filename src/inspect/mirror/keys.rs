//! The keys of one group of a mirror. Only numbers and settings go in: even part of a name can be a customer's.

use std::collections::HashMap;

use itertools::Itertools;

use super::groups::{self, Group};
use super::lines::{Lines, quoted};
use crate::inspect::survey::{Connection, Queue};
use crate::numerals::counted;
use crate::rabbitmq::{Bounds, Overflow, mqtt};
use crate::scenario::alternatives::SHARDS;
use crate::scenario::{QueueType, SMALLEST_MESSAGE};

/// What a first run on one machine can take.
const MOST_BACKLOG_BYTES: u64 = 1 << 30;
const MOST_BACKLOG: u64 = 1_000_000;
const LARGEST_MESSAGE_BYTES: u64 = 16 << 20;
const LONGEST_MS: u64 = 30 * 24 * 3600 * 1000;
const LONGEST_QUEUE: u64 = 1_000_000_000;
/// A queue that expires sooner could be gone before the run's consumers come to it.
const SOONEST_EXPIRY_MS: u64 = 600_000;
/// Within the broker's default limit of 2047.
const MOST_CHANNELS: u64 = 2000;
const USUAL_PUBLISHERS: u64 = 4;
const USUAL_RATE_PER_S: f64 = 500.0;
const CLIENTS_PER_SHARED_QUEUE: u64 = 100;
/// What a delivery takes on the wire beyond its body.
const AMQP_OVERHEAD_BYTES: f64 = 110.0;
const MQTT_OVERHEAD_BYTES: f64 = 24.0;

pub fn commonest<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    values.sorted().dedup_with_count().max().map(|(_, value)| value)
}

fn milliseconds(ms: u64) -> String {
    quoted(format_args!("{ms}ms"))
}

impl Group<'_> {
    fn kind(&self) -> QueueType {
        if self.mqtt_qos().is_some() { QueueType::Classic } else { self.queues[0].kind }
    }

    fn usual<T: Ord + Default>(&self, of: impl Fn(&Queue) -> T) -> T {
        commonest(self.queues.iter().map(|queue| of(queue))).unwrap_or_default()
    }

    fn limit(&self, of: fn(Bounds) -> Option<u64>) -> Option<u64> {
        self.usual(|queue| queue.bounds.and_then(of))
    }

    fn consumers_per_queue(&self) -> u64 {
        let unread = self.subscribers.is_empty() && self.usual(|queue| queue.consumers) == Some(0);
        let mean = self.total(|queue| Some(queue.consumers? as f64)).map_or(1.0, |all| all / self.copies_apart());
        if unread {
            0
        } else if self.mqtt_qos().is_some() {
            1
        } else {
            mean.round().max(1.0) as u64
        }
    }

    /// The queues over which `total` sums.
    fn copies_apart(&self) -> f64 {
        if self.is_fanout() { 1.0 } else { self.count() as f64 }
    }

    /// Whether its queues go with their consumers.
    fn is_temporary(&self) -> bool {
        let mailboxes = self.mqtt_qos() == Some(0) && !self.usual(|queue| queue.durable && !queue.options.exclusive);
        let temporary = mailboxes || self.usual(|queue| queue.options.exclusive || queue.options.auto_delete);
        temporary && self.kind() == QueueType::Classic && self.consumers_per_queue() > 0
    }

    fn is_durable(&self) -> bool {
        self.usual(|queue| queue.durable) || self.kind() != QueueType::Classic || self.mqtt_qos().is_some()
    }

    pub fn can_be_sharded(&self) -> bool {
        self.is_per_client() && self.count() > SHARDS.into() && self.mqtt_qos().is_none()
    }

    /// Absent if they speak AMQP.
    fn mqtt_publisher(&self) -> Option<&Connection> {
        self.publishers.first().copied().filter(|first| first.mqtt.is_some())
    }

    /// Its keys as it is, or with its queues `sharded`.
    pub fn keys(&self, sharded: bool) -> String {
        let (mut lines, backlog) = (Lines::default(), self.backlog());
        let rate = self.rate_per_s().unwrap_or_else(|| self.usual_rate_per_s());
        let (publishers, channels) = self.publishing(rate > 0.0 || backlog > 0);
        self.layout(&mut lines, publishers, sharded);
        self.settings(&mut lines, if sharded { self.count().div_ceil(SHARDS.into()) } else { 1 });
        self.consumption(&mut lines, sharded);
        self.publication(&mut lines, publishers, channels);
        self.mqtt(&mut lines);
        self.traffic(&mut lines, rate, backlog);
        lines.0
    }

    fn layout(&self, lines: &mut Lines, publishers: u64, sharded: bool) {
        let (count, bindings) = (self.count(), self.queues.iter().map(|queue| queue.routes.bindings).sum::<u64>());
        let by_bindings = bindings >= 2 * count && !self.is_per_client() && !self.is_temporary();
        let layout = match count {
            _ if self.is_fanout() => "fanout",
            _ if self.is_per_client() && !sharded => "per-client",
            1 if !by_bindings => "single",
            _ => "sharded",
        };
        match layout {
            _ if self.is_per_client() => lines.found("clients.count", count, "one for each queue"),
            _ if by_bindings => lines.found("clients.count", bindings.max(publishers), "one for each binding"),
            "fanout" => lines.found("clients.count", publishers.max(1), "one for each publisher"),
            _ => lines.found(
                "clients.count",
                publishers.max(CLIENTS_PER_SHARED_QUEUE * count),
                "only to spread the traffic",
            ),
        }
        if layout == "per-client" && self.consumers_per_queue() > 0 && self.per_connection() == 1 {
            lines.assumed(
                "clients.remote",
                true,
                "each client is a machine of its own; false if one program could serve many",
            );
        }
        lines.set("queues.layout", quoted(layout));
        match layout {
            "sharded" if sharded => lines.assumed("queues.count", SHARDS, "a usual number of shards"),
            "sharded" | "fanout" => lines.set("queues.count", count),
            _ => {}
        }
        if by_bindings {
            lines.set("queues.routing", quoted("client-bindings"));
        } else if bindings >= 2 * count {
            lines.left_out(&format!("one binding for each queue, where the broker has {bindings} in all"));
        }
    }

    /// Each queue stands for `merged` of the broker's.
    fn settings(&self, lines: &mut Lines, merged: u64) {
        let (kind, is_mqtt) = (self.kind(), self.mqtt_qos().is_some());
        if is_mqtt && self.is_temporary() {
            return;
        }
        if !is_mqtt {
            self.declaration(lines);
        }
        // An MQTT consumer's queue takes its limits from a policy.
        let mut limit = |[key, in_policy]: [&str; 2], value: Option<u64>, most, written: fn(u64) -> String| match value
        {
            Some(value) if is_mqtt => {
                lines.at_most(&format!("queues.policy.{in_policy}"), value, most, |it| it.to_string())
            }
            Some(value) => lines.at_most(&format!("queues.{key}"), value, most, written),
            None => {}
        };
        let in_all = |limit: u64| limit.saturating_mul(merged);
        let bytes = self.limit(|it| it.max_bytes).map(in_all);
        limit(["arguments.x-max-length-bytes", "max-length-bytes"], bytes, i64::MAX as u64, |it| it.to_string());
        if kind == QueueType::Stream {
            let age = self.limit(|it| it.max_age_ms).map(|ms| ms / 1000);
            return limit(["arguments.x-max-age", "max-age"], age, u32::MAX.into(), |s| quoted(format_args!("{s}s")));
        }
        let length = self.limit(|it| it.max_length).map(in_all);
        limit(["max_length", "max-length"], length, LONGEST_QUEUE, |it| it.to_string());
        limit(["message_ttl", "message-ttl"], self.limit(|it| it.message_ttl_ms), LONGEST_MS, milliseconds);
        let expires = self.limit(|it| it.expires_ms).filter(|_| !is_mqtt);
        limit(["expires", "expires"], expires.filter(|ms| *ms >= SOONEST_EXPIRY_MS), LONGEST_MS, milliseconds);
        let deliveries =
            self.limit(|it| it.delivery_limit).filter(|limit| kind == QueueType::Quorum && *limit < u64::MAX);
        limit(["arguments.x-delivery-limit", "delivery-limit"], deliveries, u32::MAX.into(), |it| it.to_string());
        if let Some(ms) = expires.filter(|ms| *ms < SOONEST_EXPIRY_MS) {
            lines.left_out(&format!("the queues' expiry of {ms} ms is left out, so that they last through the run"));
        }
        let silent = self.mqtt_publisher().is_some_and(|it| it.mqtt == Some(mqtt::Version::V311));
        if bytes.or(length).is_some()
            && !silent
            && self.usual(|queue| queue.bounds.is_some_and(Bounds::rejects_when_full))
        {
            lines.set(
                if is_mqtt { "queues.policy.overflow" } else { "queues.overflow" },
                quoted(Overflow::RejectPublish),
            );
        }
    }

    fn declaration(&self, lines: &mut Lines) {
        let (kind, classic) = (self.kind(), self.kind() == QueueType::Classic);
        lines.set("queues.type", quoted(kind));
        lines.set("queues.durable", self.is_durable());
        let exclusive = self.usual(|queue| queue.options.exclusive) && self.consumers_per_queue() == 1;
        let flags = [
            ("exclusive", self.is_temporary() && exclusive),
            ("auto_delete", self.is_temporary() && (!exclusive || self.usual(|queue| queue.options.auto_delete))),
            ("single_active_consumer", kind != QueueType::Stream && self.usual(|it| it.options.single_active_consumer)),
            ("dead_letter", self.has_dead_letter_queue),
        ];
        flags.into_iter().filter(|(_, set)| *set).for_each(|(key, set)| lines.set(&format!("queues.{key}"), set));
        if let Some(most) = self.usual(|queue| queue.options.max_priority).filter(|_| classic) {
            lines.set("queues.max_priority", most);
        }
        if !self.has_dead_letter_queue && self.usual(|queue| queue.bounds.is_some_and(|bounds| bounds.dead_letters)) {
            lines.left_out("nothing is dead-lettered; `queues.dead_letter = true` adds a queue for that");
        }
    }

    fn connections(&self) -> impl Iterator<Item = usize> {
        self.consumers.iter().filter_map(|consumer| consumer.connection).unique()
    }

    fn channels(&self) -> u64 {
        self.consumers.iter().filter_map(|it| Some((it.connection?, it.channel))).unique().count() as u64
    }

    /// How many consumers share each of this many things.
    fn sharing(&self, things: u64) -> u64 {
        if things == 0 || self.mqtt_qos().is_some() {
            1
        } else {
            (self.consumers.len() as f64 / things as f64).round() as u64
        }
    }

    fn per_connection(&self) -> u64 {
        self.sharing(self.connections().count() as u64)
            .min(MOST_CHANNELS * self.sharing(self.channels()))
            .min(u16::MAX.into())
    }

    fn consumption(&self, lines: &mut Lines, sharded: bool) {
        let (each, seen) = (self.consumers_per_queue(), self.consumers.len().max(self.subscribers.len()) as u64);
        match self.survey.consumers {
            None => lines.assumed("consumers.per_queue", each, "consumers could not be seen"),
            Some(_) if seen == each * self.count() => lines.set("consumers.per_queue", each),
            Some(_) => lines.assumed(
                "consumers.per_queue",
                each,
                &format!("rounded from {} in all", counted(seen, "consumer")),
            ),
        }
        if each == 0 || self.mqtt_qos().is_some() {
            return;
        }
        match self.per_connection() {
            _ if self.channels() == 0 => {
                lines.assumed("consumers.per_connection", 1, "no consumer's connection was seen")
            }
            sharing => lines.set("consumers.per_connection", sharing),
        }
        if let sharing @ 2.. = self.sharing(self.channels()).min(self.per_connection()).min(MOST_CHANNELS)
            && !sharded
        {
            lines.set("consumers.per_channel", sharing);
        }
        let usable = self.consumers.iter().filter_map(|consumer| consumer.prefetch);
        match commonest(usable.filter(|it| self.kind() != QueueType::Stream || (it.acknowledges && it.count > 0))) {
            Some(prefetch) if !prefetch.acknowledges => lines.set("consumers.ack", quoted("auto")),
            Some(prefetch) => lines.set("consumers.prefetch", prefetch.count.min(u16::MAX.into())),
            None => lines.assumed("consumers.prefetch", 10, "no consumer with a prefetch was seen"),
        }
        lines.assumed("consumers.work", quoted("0ms"), "a broker does not know how long a message takes");
    }

    /// Its publishers, and the channels of each. They stand also for its consumers' channels that consume nothing.
    fn publishing(&self, is_sent: bool) -> (u64, u64) {
        let most = if self.is_per_client() { self.count() } else { 100_000 };
        let Some(connections) = &self.survey.connections else {
            return (if is_sent { USUAL_PUBLISHERS.min(most) } else { 0 }, 1);
        };
        let consuming = self.survey.consumers.iter().flatten().filter_map(|it| Some((it.connection?, it.channel)));
        let consuming = consuming.unique().counts_by(|(connection, _)| connection);
        let spare: u64 =
            self.connections().map(|it| connections[it].channels.saturating_sub(consuming[&it] as u64)).sum();
        let channels = spare + self.publishers.iter().map(|publisher| publisher.channels).sum::<u64>();
        let count = (self.publishers.len() as u64).max(channels.div_ceil(MOST_CHANNELS)).max(is_sent.into()).min(most);
        let each = (channels as f64 / count.max(1) as f64).round() as u64;
        (count, if self.mqtt_publisher().is_some() { 1 } else { each.clamp(1, MOST_CHANNELS) })
    }

    fn publication(&self, lines: &mut Lines, publishers: u64, channels: u64) {
        let why = match self.survey.connections {
            Some(_) => "the connections that consume nothing, shared among the groups by their rates",
            None => "publishers could not be seen",
        };
        lines.assumed("publishers.count", publishers, why);
        if channels > 1 {
            lines.set("publishers.channels", channels);
        }
        let busy = self.publishers.iter().filter(|publisher| publisher.published_per_s > 0.0);
        if commonest(busy.map(|publisher| publisher.confirms)) == Some(false) && self.mqtt_publisher().is_none() {
            lines.found("publishers.confirm_window", 0, "they use no confirms");
        }
    }

    fn mqtt(&self, lines: &mut Lines) {
        let subscriber = self.subscribers.first().copied();
        let sides =
            [("consumers", self.mqtt_qos().map(|_| subscriber)), ("publishers", self.mqtt_publisher().map(Some))];
        for (side, client) in sides.into_iter().filter_map(|(side, client)| Some((side, client?))) {
            lines.set(&format!("{side}.protocol"), quoted("mqtt"));
            if client.is_some_and(|client| client.websocket) {
                lines.set(&format!("{side}.transport"), quoted("websocket"));
            }
        }
        match (self.mqtt_qos(), self.mqtt_publisher()) {
            (None, None) => return,
            (None, Some(_)) => lines.assumed("mqtt.qos", 1, "a broker does not say at which QoS a client publishes"),
            (Some(qos), _) => lines.set("mqtt.qos", qos),
        }
        match subscriber.or(self.mqtt_publisher()).and_then(|client| client.mqtt) {
            Some(version) => lines.set("mqtt.version", serde_json::json!(version)),
            None => lines.assumed("mqtt.version", quoted("3.1.1"), "no MQTT client was connected"),
        }
        if self.mqtt_qos().is_some() {
            lines.set("mqtt.session", quoted(if self.is_temporary() { "clean" } else { "persistent" }));
        }
    }

    /// Its part of a usual rate, for a broker whose own is unknown.
    fn usual_rate_per_s(&self) -> f64 {
        let part = self.count() as f64 / self.survey.queues.len() as f64;
        if self.consumers_per_queue() == 0 {
            0.0
        } else {
            (USUAL_RATE_PER_S * part / if self.is_fanout() { self.count() as f64 } else { 1.0 }).round().max(1.0)
        }
    }

    /// What waits where a scenario can make it wait.
    fn backlog(&self) -> u64 {
        let waiting = self.total(|queue| Some(queue.backlog()? as f64)).unwrap_or(0.0).round();
        // Less than a second's traffic is on its way, not waiting.
        let in_passing = self.consumers_per_queue() > 0 && Some(waiting) < self.rate_per_s();
        if in_passing || self.is_temporary() || self.mqtt_qos() == Some(0) { 0 } else { waiting as u64 }
    }

    /// A figure for each message that was waiting.
    fn per_message(&self, figure: impl Fn(&Queue) -> Option<u64>) -> Option<f64> {
        let pairs = self.queues.iter().filter_map(|queue| Some((figure(queue)?, queue.traffic.as_ref()?.messages)));
        let (sum, messages) = pairs.fold((0, 0), |totals, pair| (totals.0 + pair.0, totals.1 + pair.1));
        (messages > 0).then(|| sum as f64 / messages as f64)
    }

    /// From what the broker sends on its consumers' connections.
    fn delivered_bytes(&self) -> Option<f64> {
        let connections = self.survey.connections.as_ref()?;
        let (bytes, messages, overhead) = if self.mqtt_qos().is_some() {
            (
                self.subscribers.iter().map(|it| it.sent_bytes_per_s).sum::<f64>(),
                self.packets_per_s(),
                MQTT_OVERHEAD_BYTES,
            )
        } else {
            let mut delivered: HashMap<_, _> = self.connections().map(|connection| (connection, 0.0)).collect();
            for consumer in self.survey.consumers.iter().flatten() {
                if let Some((rate, place)) =
                    consumer.connection.and_then(|it| delivered.get_mut(&it)).zip(consumer.queue)
                {
                    let queue = &self.survey.queues[place];
                    *rate += groups::rate_per_s(queue).unwrap_or(0.0) / queue.consumers.unwrap_or(1).max(1) as f64;
                }
            }
            (
                delivered.keys().map(|it| connections[*it].sent_bytes_per_s).sum(),
                delivered.values().sum(),
                AMQP_OVERHEAD_BYTES,
            )
        };
        (messages >= 1.0 && bytes > 0.0).then(|| bytes / messages - overhead)
    }

    fn traffic(&self, lines: &mut Lines, rate: f64, backlog: u64) {
        let (waiting, delivered) =
            (self.per_message(|queue| queue.traffic.as_ref()?.message_bytes), self.delivered_bytes());
        let bytes =
            (waiting.or(delivered).unwrap_or(1024.0).round() as u64).clamp(SMALLEST_MESSAGE.0, LARGEST_MESSAGE_BYTES);
        let (key, size) = ("messages.size", quoted(format_args!("{bytes}B")));
        match (waiting, delivered) {
            _ if rate == 0.0 && backlog == 0 => {}
            (Some(_), _) => lines.found(key, size, "the mean of the waiting messages"),
            (_, Some(_)) => lines.assumed(key, size, "estimated from the bytes that consumers are sent"),
            _ => lines.assumed(key, size, "no message was seen"),
        }
        match self.per_message(|queue| queue.traffic.as_ref()?.persistent_messages) {
            _ if self.mqtt_qos().is_some() || self.mqtt_publisher().is_some() || (rate == 0.0 && backlog == 0) => {}
            Some(share) => lines.found("messages.persistent", share >= 0.5, "as most waiting messages are"),
            None => lines.assumed("messages.persistent", self.is_durable(), "as durable as the queues"),
        }
        let copies = if self.is_fanout() { self.count() } else { 1 };
        let most = (MOST_BACKLOG.min(MOST_BACKLOG_BYTES / bytes) / copies).max(1);
        match backlog {
            0 => {}
            _ if self.queues.iter().all(|queue| queue.traffic.is_some()) => {
                lines.at_most("backlog.messages", backlog, most, |it| it.to_string())
            }
            _ => lines.assumed("backlog.messages", backlog.min(most), "scaled up from the queues that were read"),
        }
        let why = match self.rate_per_s() {
            Some(_) => "the rate when it was inspected; use your peak",
            None => "no rate could be read; use your peak, in messages a second",
        };
        lines.assumed("load.rate", (rate * 100.0).ceil() / 100.0, why);
    }
}
