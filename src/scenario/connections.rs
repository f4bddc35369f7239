//! Refuses the ways of reaching clients that RabbitMQ cannot do, or that would quietly test something else.

use super::fault::{Fault, refuse};
use super::group::{Group, Layout};
use super::keys::{Ack, Routing, Transport};
use super::quantity::{Size, Span};
use crate::rabbitmq::{QueueType, mqtt};

/// A packet holds 256 MiB, with its topic.
const LARGEST_MQTT_MESSAGE: Size = Size(255 << 20);
/// Each has a thread.
const MOST_GATEWAY_CONNECTIONS: u32 = 512;

pub(super) fn validate(group: &Group) -> Result<(), Fault> {
    let checks = [protocols, mqtt_publishers, mqtt_consumers, gateway, temporary, shared_channels, offline, reply];
    checks.iter().try_for_each(|check| check(group))
}

/// Refuses the first of these keys that is set.
fn none_of<const N: usize>(keys: [(&str, bool); N], why: &str) -> Result<(), Fault> {
    keys.into_iter().find(|(_, set)| *set).map_or(Ok(()), |(key, _)| Err(Fault::new(key, why)))
}

fn protocols(group: &Group) -> Result<(), Fault> {
    let websockets = [
        ("publishers.transport", group.publishers.transport == Transport::Websocket && group.mqtt_publishers.is_none()),
        ("consumers.transport", group.consumers.transport == Transport::Websocket && group.mqtt_consumers.is_none()),
    ];
    none_of(websockets, "RabbitMQ has no WebSocket for AMQP 0-9-1; use MQTT, or a [gateway]")?;
    refuse!(group.keys.mqtt.qos == 2, "mqtt.qos", "RabbitMQ does not support QoS 2");
    if !group.uses_mqtt() {
        return Ok(());
    }
    refuse!(group.mqtt_publishers.is_some() && group.publishers.channels > 1, "publishers.channels", "MQTT has none");
    refuse!(group.mqtt_publishers.is_some() && !group.priorities.is_empty(), "messages.priorities", "MQTT has none");
    let hashed = matches!(group.layout, Layout::Sharded(_, Routing::ConsistentHash));
    refuse!(hashed, "queues.routing", "MQTT messages pass through {}, which does not hash", mqtt::EXCHANGE);
    let special = group.queues.key.0.contains(['/', '+']);
    refuse!(special, "queues.routing_key", "cannot hold `/` or `+` with MQTT; a dot becomes the topic's `/`");
    let large = group.largest_message() > LARGEST_MQTT_MESSAGE;
    refuse!(large, "messages.size", "is above the limit of {LARGEST_MQTT_MESSAGE} for MQTT");
    let downgraded = !group.persistent && group.keys.mqtt.qos == 1;
    let why = "RabbitMQ persists what is published at QoS 1, and delivers any other message at QoS 0; set mqtt.qos = 0";
    refuse!(downgraded, "messages.persistent", "{why}");
    Ok(())
}

fn mqtt_publishers(group: &Group) -> Result<(), Fault> {
    let Some(mqtt::Options { version, qos: 1, .. }) = group.mqtt_publishers else { return Ok(()) };
    let (key, window) = ("publishers.confirm_window", group.publishers.confirm_window);
    refuse!(window == 0, key, "the broker confirms every message at QoS 1; set mqtt.qos = 0");
    refuse!(window > u16::MAX.into(), key, "is above the limit of 65535, which is how many packet ids MQTT has");
    let silent = version == mqtt::Version::V311 && group.own_bounds().rejects_when_full();
    refuse!(
        silent,
        "queues.overflow",
        "MQTT 3.1.1 has no way to refuse a message, so its publisher would wait for ever"
    );
    Ok(())
}

fn mqtt_consumers(group: &Group) -> Result<(), Fault> {
    let Some(mqtt) = group.mqtt_consumers else { return Ok(()) };
    let (queues, consumers) = (&group.keys.queues, &group.consumers);
    let arguments = [
        ("queues.type", queues.kind != QueueType::Classic),
        ("queues.durable", !queues.durable),
        ("queues.exclusive", queues.exclusive),
        ("queues.auto_delete", queues.auto_delete),
        ("queues.max_priority", queues.max_priority.is_some()),
        ("queues.single_active_consumer", queues.single_active_consumer),
        ("queues.dead_letter", queues.dead_letter),
        ("queues.arguments", !queues.arguments.is_empty()),
    ];
    none_of(arguments, "the broker declares an MQTT consumer's queue itself, as a plain classic queue")?;
    let limits = [
        ("queues.message_ttl", queues.message_ttl.is_some()),
        ("queues.expires", queues.expires.is_some()),
        ("queues.max_length", queues.max_length.is_some()),
        ("queues.overflow", queues.overflow.is_some()),
    ];
    none_of(limits, "the broker declares an MQTT consumer's queue itself; set limits in `queues.policy`")?;
    let sharing = [
        ("consumers.per_queue", consumers.per_queue > 1),
        ("consumers.added", !consumers.added.is_empty()),
        ("consumers.per_connection", consumers.per_connection > 1),
        ("queues.routing", matches!(group.layout, Layout::Sharded(_, Routing::ClientBindings))),
    ];
    none_of(sharing, "an MQTT consumer has one connection and one subscription, and RabbitMQ cannot share either")?;
    none_of(failures(group), "an MQTT consumer cannot give a message back")?;
    refuse!(group.churn.is_some(), "churn", "churning clients speak AMQP, so put them in a group of their own");
    let other_acks = mqtt.qos == 1 && consumers.ack != Ack::Each;
    refuse!(other_acks, "consumers.ack", "MQTT acknowledges each message at QoS 1, and none at QoS 0");
    if !mqtt.persistent {
        let waiting = [("backlog", group.backlog.is_some()), ("consumers.per_queue", consumers.per_queue == 0)];
        none_of(waiting, "a clean MQTT session has no queue until its consumer connects")?;
    }
    let at_once = mqtt.qos == 0 && group.backlog.is_some();
    refuse!(at_once, "backlog", "at QoS 0 the broker sends all of it as the consumer connects; set mqtt.qos = 1");
    let no_queue = mqtt.has_only_a_mailbox() && !queues.policy.is_empty();
    refuse!(no_queue, "queues.policy", "a clean session at QoS 0 has no real queue for a policy to apply to");
    Ok(())
}

fn failures(group: &Group) -> [(&'static str, bool); 4] {
    [
        ("retry", group.keys.retry.is_some()),
        ("consumers.poison_share", group.consumers.poison_share > 0.0),
        ("consumers.failure_share", group.consumers.failure_share > 0.0),
        ("consumers.hang_after", group.consumers.hang_after.is_some()),
    ]
}

fn gateway(group: &Group) -> Result<(), Fault> {
    let Some(gateway) = &group.gateway else { return Ok(()) };
    let (consumers, queues) = (&group.consumers, group.queue_count());
    refuse!(group.mqtt_consumers.is_some(), "consumers.protocol", "a gateway consumes its queues by AMQP");
    let scattered = [
        ("queues.layout", group.is_fanout()),
        ("queues.routing", matches!(group.layout, Layout::Sharded(_, Routing::ConsistentHash))),
        ("consumers.per_queue", consumers.per_queue != 1),
        ("consumers.added", !consumers.added.is_empty()),
    ];
    none_of(scattered, "a client connects to the one gateway that consumes its queue, so that must be known")?;
    refuse!(gateway.count > queues, "gateway.count", "is above the number of queues, {queues}, and each needs one");
    let connections = queues.div_ceil(gateway.count).div_ceil(consumers.per_connection);
    let (key, most) = ("consumers.per_connection", MOST_GATEWAY_CONNECTIONS);
    refuse!(
        connections > most,
        key,
        "leaves a gateway {connections} connections to the broker, and its limit is {most}"
    );
    none_of(failures(group), "a client behind a gateway cannot give a message back")?;
    let unsupported = [
        ("consumers.ack", consumers.ack != Ack::Each),
        ("consumers.crash_after", consumers.crash_after.is_some()),
        ("consumers.per_channel", consumers.per_channel > 1),
        ("consumers.node", consumers.node.is_some()),
        ("queues.type", group.queues.kind == QueueType::Stream),
        ("outage", group.run.outage.is_some()),
        ("broker.consumer_timeout", group.run.broker.consumer_timeout.is_some()),
    ];
    none_of(unsupported, "the gateway stays on its queues, and acknowledges each message when its client has")
}

fn temporary(group: &Group) -> Result<(), Fault> {
    if !group.consumers_declare_queues() {
        return Ok(());
    }
    let key = if group.queues.exclusive { "queues.exclusive" } else { "queues.auto_delete" };
    refuse!(group.queues.kind != QueueType::Classic, key, "RabbitMQ has this for classic queues only");
    let shared = group.queues.exclusive && group.consumers_per_queue() > 1;
    refuse!(shared, "consumers.per_queue", "an exclusive queue has one consumer; the fanout layout gives each its own");
    let unattended = [
        ("backlog", group.backlog.is_some()),
        ("consumers.per_queue", group.consumers.per_queue == 0),
        ("gateway", group.gateway.is_some()),
        ("retry.delay", group.retry_delay.is_some()),
        ("queues.routing", matches!(group.layout, Layout::Sharded(_, Routing::ClientBindings))),
    ];
    none_of(unattended, &format!("with `{key}` a queue and its one binding exist only while its consumer has them"))
}

fn shared_channels(group: &Group) -> Result<(), Fault> {
    let (consumers, key) = (&group.consumers, "consumers.per_channel");
    refuse!(consumers.per_channel > consumers.per_connection, key, "is above `consumers.per_connection`");
    if consumers.per_channel == 1 {
        return Ok(());
    }
    let of_the_channel = [
        ("consumers.ack", consumers.ack == Ack::Batch),
        ("retry.delay", group.retry_delay.is_some()),
        ("broker.consumer_timeout", group.run.broker.consumer_timeout.is_some()),
    ];
    none_of(of_the_channel, &format!("acts on a whole channel, so it needs `{key} = 1`"))
}

fn offline(group: &Group) -> Result<(), Fault> {
    let shared = group.clients.online_share < 1.0 && group.layout != Layout::PerClient && group.gateway.is_none();
    let why = "only a client with a connection of its own can be offline; use the per-client layout, or a [gateway]";
    refuse!(shared, "clients.online_share", "{why}");
    Ok(())
}

fn reply(group: &Group) -> Result<(), Fault> {
    let Some(reply) = &group.reply else { return Ok(()) };
    refuse!(reply.timeout == Span::ZERO, "reply.timeout", "must be longer than 0");
    refuse!(group.load.is_none(), "reply", "happens during the load, and there is no [load]");
    refuse!(group.uses_mqtt() || group.gateway.is_some(), "reply", "needs AMQP on both sides, and no gateway");
    refuse!(
        group.publishers.channels > 1,
        "publishers.channels",
        "a request is answered on its publisher's one channel"
    );
    let unanswered = [
        ("queues.layout", group.is_fanout()),
        ("queues.type", group.queues.kind == QueueType::Stream),
        ("consumers.per_queue", group.consumers_per_queue() == 0),
        ("clients.online_share", group.clients.online_share < 1.0),
        ("backlog", group.backlog.is_some()),
        ("retry.delay", group.retry_delay.is_some()),
    ];
    none_of(unanswered, "with [reply] each request must go straight to one consumer, which answers it")
}
