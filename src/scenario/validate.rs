//! Refuses keys that are each fine, but that RabbitMQ or arithmetic refuses together.

use indexmap::IndexMap;

use super::connections;
use super::fault::{Fault, refuse};
use super::group::{Group, Layout};
use super::keys::{Ack, Arrivals, Routing, WeightedSize};
use super::load::Load;
use super::quantity::{self, Size, Span};
use super::template::{CLIENT, SHARD, Template};
use crate::rabbitmq::{Overflow, QueueType, Version, unsupported_key};
use crate::results::settings::flatten;
use crate::results::{Threshold, metric};

/// The harness's own header travels in the body.
pub const SMALLEST_MESSAGE: Size = Size(32);
const LARGEST_MESSAGE: Size = Size(512 << 20);
const MOST_QUEUES: u32 = 1_000_000;
const MOST_WAITING: u64 = 1_000_000_000;
/// A node takes about half of this before it holds anything.
const LEAST_MEMORY: Size = Size(256 << 20);
const LEAST_BANDWIDTH: Size = Size(100);
const LONGEST_LOAD: Span = Span::seconds(30 * 24 * 3600);
const MOST_CONSUMERS: u64 = 1_000_000;
/// Clients times copies: the ledger has an account for each.
const MOST_ACCOUNTS: u64 = 20_000_000;
/// AMQP allows 255 bytes; the rest is room for the prefix on a shared vhost.
const LONGEST_NAME_BYTES: usize = 180;
/// Keys of `rabbitmq.conf` that keep the private broker on loopback, with its own credentials, and alone.
const RESERVED: &str = "listeners. default_user default_pass default_vhost cluster_name cluster_formation. \
    distribution. management.tcp. management.ssl. management.listener. management.path_prefix prometheus.tcp. \
    prometheus.ssl. prometheus.path mqtt.listeners. mqtt.exchange mqtt.ignore_colons web_mqtt.tcp.ip web_mqtt.tcp.port \
    web_mqtt.tcp.listener web_mqtt.ssl. web_mqtt.ws_path";

pub(super) fn validate(group: &Group) -> Result<(), Fault> {
    for check in [sizes, names, routes, connections::validate, queue_type, limits, consumers, timing, broker] {
        check(group)?;
    }
    thresholds(group).map(drop)
}

fn sizes(group: &Group) -> Result<(), Fault> {
    let key = if group.keys.messages.sizes.is_empty() { "messages.size" } else { "messages.sizes" };
    for &WeightedSize { size, .. } in &group.sizes {
        let (least, most) = (SMALLEST_MESSAGE, LARGEST_MESSAGE);
        refuse!(size < least, key, "{size} is below the limit of {least}, which the harness's own header takes");
        refuse!(size > most, key, "{size} is above the limit of {most}, the most that RabbitMQ can take");
    }
    let (clients, queues) = (group.clients.count, group.queue_count());
    refuse!(queues > MOST_QUEUES, "clients.count", "{queues} queues are above the limit of {MOST_QUEUES}");
    let all = u64::from(queues) * group.consumers_per_queue();
    refuse!(all > MOST_CONSUMERS, "consumers.per_queue", "{all} consumers are above the limit of {MOST_CONSUMERS}");
    let accounts = u64::from(clients) * group.copies();
    let what = "clients times copies of each message";
    refuse!(accounts > MOST_ACCOUNTS, "clients.count", "{what} is {accounts}, above the limit of {MOST_ACCOUNTS}");
    refuse!(group.backlog > Some(MOST_WAITING), "backlog", "is above the limit of {MOST_WAITING} messages");
    let weighted = group.clients.list.as_ref().is_some_and(|list| list.weights.is_some());
    refuse!(weighted && group.clients.skew > 0.0, "clients.skew", "cannot be set when the client list has weights");
    let idle = group.publishers.count > clients;
    refuse!(idle, "publishers.count", "is above the {clients} clients, and each client has only one publisher");
    let is_sent = group.backlog.is_some() || group.load.as_ref().is_some_and(|load| load.highest_rate() != Some(0.0));
    refuse!(group.publishers.count == 0 && is_sent, "publishers.count", "is 0, and there are messages to publish");
    refuse!(group.noisy.is_some() && clients == 1, "noisy", "a noisy client needs a neighbour");
    Ok(())
}

fn names(group: &Group) -> Result<(), Fault> {
    let (title, queues) = (&group.keys.name, &group.queues);
    refuse!(title.len() > 200 || title.contains(char::is_control), "name", "must be one line of at most 200 bytes");
    let escaped = Template(CLIENT.into());
    let listed = group.clients.list.iter().flat_map(|list| &list.ids).max_by_key(|id| escaped.render(id, "").len());
    let longest_id = listed.cloned().unwrap_or_else(|| group.clients.count.to_string());
    let exchange = Template(queues.exchange.clone());
    for (at, template) in [("name", &queues.name), ("routing_key", &queues.key), ("exchange", &exchange)] {
        let (is_name, at, literal) = (at != "routing_key", format!("queues.{at}"), template.render("", ""));
        refuse!(template.0.is_empty(), at, "cannot be empty");
        refuse!(literal.contains(['{', '}']), at, "only {CLIENT} and {SHARD} can stand in braces");
        let wild = literal.contains(['*', '#']) || literal.contains(char::is_control);
        refuse!(wild, at, "cannot hold a wildcard or a control character");
        let prefix = group.name.as_ref().filter(|_| is_name).map(|name| format!("{name}."));
        let longest = prefix.unwrap_or_default() + &template.render(&longest_id, "000000");
        refuse!(longest.len() > LONGEST_NAME_BYTES, at, "`{longest}` is above the limit of {LONGEST_NAME_BYTES} bytes");
        refuse!(is_name && literal.starts_with("amq."), at, "RabbitMQ keeps names that start with `amq.` for itself");
    }
    let varies = exchange.has_client() || exchange.has_shard();
    refuse!(varies, "queues.exchange", "every layout has one exchange, so its name cannot vary");
    Ok(())
}

fn routes(group: &Group) -> Result<(), Fault> {
    let (name, key, layout) = (&group.queues.name, &group.queues.key, group.keys.queues.layout);
    let (wanted, placeholders) = match group.layout {
        Layout::PerClient => ((true, false), "{client}, and not {shard}"),
        Layout::Sharded(..) | Layout::Fanout(_) => ((false, true), "{shard}, and not {client}"),
        Layout::Single => ((false, false), "neither {client} nor {shard}"),
    };
    let found = (name.has_client(), name.has_shard());
    refuse!(found != wanted, "queues.name", "in the {layout} layout a queue's name must hold {placeholders}");
    let at = "queues.routing_key";
    if let Layout::Sharded(_, Routing::ProducerHash) = group.layout {
        refuse!(!key.has_shard(), at, "under producer-hash the key must hold {SHARD}, which the bindings match");
        let mixed = key.0.split('.').any(|word| word.contains(SHARD) && word.contains(CLIENT));
        refuse!(mixed, at, "a topic binding matches whole words, so put a dot between {SHARD} and {CLIENT}");
    } else {
        refuse!(key.has_shard(), at, "only under producer-hash does the publisher know {SHARD}");
        let picks_queue = matches!(group.layout, Layout::PerClient | Layout::Sharded(..));
        refuse!(picks_queue && !key.has_client(), at, "the key must hold {CLIENT}, which picks the queue");
    }
    Ok(())
}

fn queue_type(group: &Group) -> Result<(), Fault> {
    let (queues, consumers, bounds, kind) =
        (&group.keys.queues, &group.consumers, group.own_bounds(), group.queues.kind);
    let version = Version::parse(group.run.broker.version.as_deref().unwrap_or_default());
    if let Some(key) = unsupported_key(&queues.policy.clone().into(), kind, version) {
        let message = format!("a {kind} queue does not have it, so RabbitMQ would skip the whole policy");
        return Err(Fault::new(&format!("queues.policy.{key}"), message));
    }
    refuse!(
        !queues.durable && kind != QueueType::Classic,
        "queues.durable",
        "RabbitMQ makes {kind} queues durable only"
    );
    let prioritised = queues.max_priority.is_some() && kind != QueueType::Classic;
    refuse!(prioritised, "queues.max_priority", "only a classic queue is told how many priorities it has");
    let unsupported = kind == QueueType::Quorum && bounds.overflow == Some(Overflow::RejectPublishDlx);
    refuse!(unsupported, "queues.overflow", "quorum queues do not support reject-publish-dlx");
    if kind == QueueType::Stream {
        for (key, set) in [
            ("queues.message_ttl", bounds.message_ttl_ms.is_some()),
            ("queues.expires", bounds.expires_ms.is_some()),
            ("queues.max_length", bounds.max_length.is_some()),
            ("queues.overflow", bounds.overflow.is_some()),
            ("queues.single_active_consumer", queues.single_active_consumer),
            ("queues.dead_letter", queues.dead_letter),
            ("retry", group.keys.retry.is_some()),
            ("consumers.poison_share", consumers.poison_share > 0.0),
            ("consumers.failure_share", consumers.failure_share > 0.0),
            ("consumers.hang_after", consumers.hang_after.is_some()),
        ] {
            refuse!(set, key, "a stream is a log that consumers only read, so RabbitMQ does not support this on one");
        }
        refuse!(consumers.prefetch == 0, "consumers.prefetch", "RabbitMQ needs a prefetch above 0 to read a stream");
        refuse!(consumers.ack == Ack::Auto, "consumers.ack", "RabbitMQ needs manual acks to read a stream");
    }
    Ok(())
}

fn limits(group: &Group) -> Result<(), Fault> {
    let queues = &group.keys.queues;
    let unbounded = !group.own_bounds().has_length_limit();
    refuse!(unbounded && queues.overflow.is_some(), "queues.overflow", "has no effect without `queues.max_length`");
    for (key, span, least_ms) in [
        ("queues.expires", queues.expires, 1),
        ("churn.expires", group.churn.as_ref().and_then(|churn| churn.expires), 1),
        ("queues.message_ttl", queues.message_ttl, 0),
        ("retry.delay", group.retry_delay, 0),
        ("broker.consumer_timeout", group.run.broker.consumer_timeout, 1),
    ] {
        refuse!(span.is_some_and(|span| span.as_ms() < least_ms), key, "RabbitMQ needs at least 1ms");
        refuse!(span.is_some_and(|span| span.as_ns() % 1_000_000 > 0), key, "RabbitMQ takes only whole milliseconds");
    }
    // The queues stand unused from their declaration until their consumers subscribe.
    let unused = Span(group.run.settle.0 * if group.backlog.is_some() { 3 } else { 1 });
    let too_soon = group.consumers.per_queue > 0 && queues.expires.is_some_and(|expires| expires <= unused);
    refuse!(too_soon, "queues.expires", "would delete the queues in the {unused} before their consumers subscribe");
    for (table, settings) in [("arguments", &queues.arguments), ("policy", &queues.policy)] {
        for (name, value) in settings {
            let key = format!("queues.{table}.{name}");
            refuse!(name.len() > 255, key, "the name is above the limit of 255 bytes");
            refuse!(value.is_object() || value.is_array(), key, "must be text, a number, true or false");
            refuse!(name.ends_with("queue-type"), key, "set `queues.type` instead");
            refuse!(queues.named_arguments().contains_key(name), key, "another key of [queues] sets it already");
            refuse!(name.starts_with("federation-"), key, "would create queues on another broker");
            let dead_letters = name.contains("dead-letter-exchange") || name.contains("dead-letter-routing-key");
            refuse!(dead_letters, key, "set `queues.dead_letter` instead, so that the messages can be counted");
        }
    }
    Ok(())
}

fn consumers(group: &Group) -> Result<(), Fault> {
    let (consumers, hangs) = (&group.consumers, group.consumers.hang_after.is_some());
    if consumers.ack == Ack::Auto {
        let why =
            "with automatic acks the broker has forgotten a message that fails, and cannot retry or dead-letter it";
        refuse!(consumers.may_fail() || group.keys.retry.is_some(), "consumers.ack", "{why}");
        refuse!(hangs, "consumers.hang_after", "the consumer timeout does not apply to automatic acks");
    }
    let too_slow = consumers.bandwidth.is_some_and(|bandwidth| bandwidth < LEAST_BANDWIDTH);
    refuse!(too_slow, "consumers.bandwidth", "is below the limit of {LEAST_BANDWIDTH}, and could not log in in time");
    refuse!(consumers.round_trip > Span::seconds(2), "consumers.round_trip", "is above the limit of 2s");
    let (batch, prefetch) = (consumers.ack_batch, consumers.prefetch);
    let too_large = consumers.ack == Ack::Batch && (1..batch).contains(&prefetch);
    refuse!(too_large, "consumers.ack_batch", "a batch of {batch} can never fill at a prefetch of {prefetch}");
    let stuck = hangs && group.run.broker.consumer_timeout.is_none();
    refuse!(
        stuck,
        "consumers.hang_after",
        "needs `broker.consumer_timeout`, or the consumer would hang for 30 minutes"
    );
    Ok(())
}

fn timing(group: &Group) -> Result<(), Fault> {
    let (run, duration) = (&group.run, group.keys.load_duration());
    refuse!(run.sample_interval.as_ms() < 100, "measure.interval", "is below the limit of 100ms");
    for (key, set) in [
        ("churn", group.churn.is_some()),
        ("storm", group.storm.is_some()),
        ("outage", run.outage.is_some()),
        ("consumers.added", !group.consumers.added.is_empty()),
        ("measure.plateau", run.plateau_from.is_some()),
    ] {
        refuse!(set && group.load.is_none(), key, "happens during the load, and there is no [load]");
        let open_ended = group.load.as_ref().is_some_and(Load::is_open_ended);
        refuse!(set && open_ended, key, "needs a load of a known length, so give `load.messages` a rate");
    }
    let Some(load) = &group.keys.load else { return Ok(()) };
    if load.messages.is_some() {
        refuse!(group.name.is_some(), "load.messages", "groups share one length of load, so give `load.duration`");
        refuse!(duration > LONGEST_LOAD, "load.messages", "would take longer than the limit of 30 days at this rate");
        refuse!(run.plateau_from.is_some(), "measure.plateau", "cannot make `load.messages` last longer");
    }
    refuse!(load.duration == Span::ZERO, "load.duration", "must be longer than 0");
    refuse!(load.steps.len() > 10_000, "load.steps", "is above the limit of 10000 steps");
    refuse!(load.steps.iter().any(|step| step.duration == Span::ZERO), "load.steps", "each step must be longer than 0");
    let unpaced = load.arrivals != Arrivals::Even && group.mean_rate().is_none();
    refuse!(unpaced, "load.arrivals", "a load that runs flat out has no times of arrival");
    refuse!(duration > LONGEST_LOAD, "load.steps", "are longer together than the limit of 30 days");
    let unsteady = !load.steps.is_empty() && run.plateau_from.is_some();
    refuse!(unsteady, "measure.plateau", "needs one steady rate, not `load.steps`");
    for (index, added) in group.consumers.added.iter().enumerate() {
        refuse!(added.at >= duration, format!("consumers.added.{index}.at"), "is not within the load's {duration}");
    }
    if let Some(outage) = &run.outage {
        refuse!(outage.at >= duration, "outage.at", "is not within the load's {duration}");
        refuse!(outage.node > run.broker.nodes, "outage.node", "the broker has {} nodes", run.broker.nodes);
    }
    if let Some(storm) = &group.storm {
        let last = Span(storm.at.0 + storm.away.0 + storm.return_over.0);
        refuse!(last > duration, "storm", "the last client comes back after {last}, and the load lasts {duration}");
        refuse!(group.consumers.per_queue == 0, "storm", "drops consumers' connections, and there are none");
    }
    let churned = group.churn_count();
    refuse!(churned > MOST_QUEUES, "churn.rate", "{churned} churning clients are above the limit of {MOST_QUEUES}");
    Ok(())
}

fn broker(group: &Group) -> Result<(), Fault> {
    let broker = &group.run.broker;
    let malformed = broker.version.iter().flat_map(|it| it.split('.')).any(|part| part.parse::<u16>().is_err());
    refuse!(malformed, "broker.version", "must be a version such as \"4.2\" or \"3.13.7\"");
    let too_small = broker.memory.is_some_and(|memory| memory < LEAST_MEMORY);
    refuse!(too_small, "broker.memory", "is below the limit of {LEAST_MEMORY}");
    for (name, value) in broker.config() {
        let key = format!("broker.config.{name}");
        let odd = name.chars().any(|letter| !letter.is_ascii_alphanumeric() && !"._-".contains(letter));
        refuse!(odd, key, "is not a rabbitmq.conf key");
        let broken = value.is_empty() || value.contains(char::is_control) || value.contains('#');
        refuse!(broken, key, "must be one line of text without `#`");
        let reserved = RESERVED.split(' ').any(|start| name.starts_with(start));
        refuse!(reserved, key, "is set by the harness, to keep the broker private");
        refuse!(name == "mqtt.prefetch", key, "`consumers.prefetch` sets it");
        let own_certificate = ["ssl_options.certfile", "ssl_options.keyfile", "ssl_options.verify"].contains(&&*name);
        refuse!(broker.tls && own_certificate, key, "`broker.tls` sets it already");
        let sized_twice = name == "total_memory_available_override_value" && broker.memory.is_some();
        refuse!(sized_twice, key, "`broker.memory` sets it already");
        let twice = name == "consumer_timeout" && broker.consumer_timeout.is_some();
        refuse!(twice, key, "`broker.consumer_timeout` sets it already");
    }
    Ok(())
}

pub(super) fn thresholds(group: &Group) -> Result<IndexMap<String, Threshold>, Fault> {
    let mut thresholds = IndexMap::<String, Threshold>::new();
    for (name, value) in &group.keys.thresholds {
        let empty = value.as_object().is_some_and(|ends| ends.is_empty());
        refuse!(empty, format!("thresholds.{name}"), "needs a `min` or a `max`");
    }
    for (path, text) in flatten(&group.keys.thresholds.clone().into()) {
        let fault = |message: String| Fault::new(&format!("thresholds.{path}"), message);
        let Some((name, end @ ("min" | "max"))) = path.rsplit_once('.') else {
            return Err(fault("needs a `min` or a `max`".into()).help("write \"latency.p99_ms\" = { max = 50 }"));
        };
        let metric = metric::named(name).map_err(|error| Fault { help: error.help, ..fault(error.message) })?;
        let limit = match metric.unit() {
            metric::Unit::Bytes => text.parse().map(|Size(bytes)| bytes as f64),
            _ => quantity::number(text.trim_end_matches('%')),
        };
        let threshold = thresholds.entry(name.to_owned()).or_default();
        *(if end == "min" { &mut threshold.min } else { &mut threshold.max }) = Some(limit.map_err(fault)?);
    }
    Ok(thresholds)
}
