//! Refuses keys that are each fine, but that RabbitMQ or arithmetic refuses together.

use std::time::Duration;

use indexmap::IndexMap;

use super::template::{CLIENT, SHARD};
use super::*;
use crate::rabbitmq::unsupported_key;
use crate::results::metric;

const LARGEST_MESSAGE: Size = Size(512 << 20);
const MOST_QUEUES: u32 = 1_000_000;
const MOST_CONSUMERS: u64 = 1_000_000;
/// Clients times copies: the ledger has an account for each.
const MOST_ACCOUNTS: u64 = 20_000_000;
/// AMQP allows 255 bytes; the rest is room for the prefix on a shared vhost.
const LONGEST_NAME_BYTES: usize = 180;

/// Fails on `key` unless `holds`.
fn require(holds: bool, key: &str, message: impl Into<String>) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault::new(key, message)) }
}

pub(super) fn validate(scenario: &Scenario) -> Result<(), Fault> {
    for check in [sizes, names, queue_type, limits, consumers, timing, broker] {
        check(scenario)?;
    }
    thresholds(scenario).map(drop)
}

fn sizes(scenario: &Scenario) -> Result<(), Fault> {
    let key = if scenario.messages.sizes.is_empty() { "messages.size" } else { "messages.sizes" };
    for WeightedSize { size, .. } in scenario.sizes() {
        require(
            size >= SMALLEST_MESSAGE,
            key,
            format!("{size} is below the limit of {SMALLEST_MESSAGE}, which the harness's own header takes"),
        )?;
        require(
            size <= LARGEST_MESSAGE,
            key,
            format!("{size} is above the limit of {LARGEST_MESSAGE}, the most that RabbitMQ can take"),
        )?;
    }
    let queues = scenario.queue_count();
    require(queues <= MOST_QUEUES, "clients.count", format!("{queues} queues are above the limit of {MOST_QUEUES}"))?;
    let consumers = u64::from(queues) * scenario.consumers_per_queue();
    require(
        consumers <= MOST_CONSUMERS,
        "consumers.per_queue",
        format!("{consumers} consumers are above the limit of {MOST_CONSUMERS}"),
    )?;
    let accounts = u64::from(scenario.clients.count) * scenario.copies();
    require(
        accounts <= MOST_ACCOUNTS,
        "clients.count",
        format!("clients times copies of each message is {accounts}, above the limit of {MOST_ACCOUNTS}"),
    )?;
    let weighted = scenario.client_list.as_ref().is_some_and(|list| list.weights.is_some());
    require(
        !weighted || scenario.clients.skew == 0.0,
        "clients.skew",
        "cannot be set when the client list has weights",
    )?;
    require(
        scenario.publishers.count <= scenario.clients.count,
        "publishers.count",
        format!("is above the {} clients, and each client has only one publisher", scenario.clients.count),
    )?;
    require(scenario.noisy.is_none() || scenario.clients.count > 1, "noisy", "a noisy client needs a neighbour")
}

fn names(scenario: &Scenario) -> Result<(), Fault> {
    require(
        scenario.name.len() <= 200 && !scenario.name.contains(char::is_control),
        "name",
        "must be one line of at most 200 bytes",
    )?;
    let (name, key, exchange) =
        (scenario.queue_template(), scenario.key_template(), Template::new(&scenario.queues.exchange));
    let longest_id = match &scenario.client_list {
        Some(list) => {
            list.ids.iter().max_by_key(|id| Template::new(CLIENT).render(id, "").len()).cloned().unwrap_or_default()
        }
        None => scenario.clients.count.to_string(),
    };
    for (at, template) in [("queues.name", &name), ("queues.routing_key", &key), ("queues.exchange", &exchange)] {
        let literal = template.render("", "");
        require(!template.text().is_empty(), at, "cannot be empty")?;
        require(!literal.contains(['{', '}']), at, format!("only {CLIENT} and {SHARD} can stand in braces"))?;
        require(
            !literal.contains(['*', '#']) && !literal.contains(char::is_control),
            at,
            "cannot hold a wildcard or a control character",
        )?;
        let group = scenario.group.as_ref().filter(|_| at != "queues.routing_key");
        let longest =
            group.map(|group| format!("{group}.")).unwrap_or_default() + &template.render(&longest_id, "000000");
        require(
            longest.len() <= LONGEST_NAME_BYTES,
            at,
            format!("`{longest}` is above the limit of {LONGEST_NAME_BYTES} bytes"),
        )?;
        require(
            at == "queues.routing_key" || !literal.starts_with("amq."),
            at,
            "RabbitMQ keeps names that start with `amq.` for itself",
        )?;
    }
    require(
        !exchange.has_client() && !exchange.has_shard(),
        "queues.exchange",
        "every layout has one exchange, so its name cannot vary",
    )?;
    let layout = scenario.queues.layout;
    let wanted = (layout == Layout::PerClient, matches!(layout, Layout::Sharded | Layout::Fanout));
    let placeholder = match wanted {
        (true, _) => "{client}, and not {shard}",
        (_, true) => "{shard}, and not {client}",
        _ => "neither {client} nor {shard}",
    };
    require(
        (name.has_client(), name.has_shard()) == wanted,
        "queues.name",
        format!("in the {layout} layout a queue's name must hold {placeholder}"),
    )?;
    let at = "queues.routing_key";
    match scenario.routing() {
        Some(Routing::ProducerHash) => {
            require(key.has_shard(), at, "under producer-hash the key must hold {shard}, which the bindings match")?;
            let mixed = key.text().split('.').any(|word| word.contains(SHARD) && word.contains(CLIENT));
            require(!mixed, at, "a topic binding matches whole words, so put a dot between {shard} and {client}")
        }
        routing => {
            require(!key.has_shard(), at, "only under producer-hash does the publisher know {shard}")?;
            require(
                key.has_client() || (routing.is_none() && layout != Layout::PerClient),
                at,
                "the key must hold {client}, which picks the queue",
            )
        }
    }
}

fn queue_type(scenario: &Scenario) -> Result<(), Fault> {
    let (queues, consumers, bounds) = (&scenario.queues, &scenario.consumers, scenario.bounds());
    let version = Version::parse(scenario.broker.version.as_deref().unwrap_or_default());
    if let Some(key) = unsupported_key(&queues.policy.clone().into(), queues.kind, version) {
        let message = format!("a {} queue does not have it, so RabbitMQ would skip the whole policy", queues.kind);
        return Err(Fault::new(&format!("queues.policy.{key}"), message));
    }
    require(
        queues.durable || queues.kind == QueueType::Classic,
        "queues.durable",
        format!("RabbitMQ makes {} queues durable only", queues.kind),
    )?;
    if queues.kind == QueueType::Quorum {
        let to_dead_letters = bounds.overflow == Some(Overflow::RejectPublishDlx);
        require(!to_dead_letters, "queues.overflow", "quorum queues do not support reject-publish-dlx")?;
    }
    if queues.kind == QueueType::Stream {
        let unsupported = [
            ("queues.message_ttl", bounds.message_ttl_ms.is_some()),
            ("queues.expires", bounds.expires_ms.is_some()),
            ("queues.max_length", bounds.max_length.is_some()),
            ("queues.overflow", bounds.overflow.is_some()),
            ("queues.single_active_consumer", queues.single_active_consumer),
            ("queues.dead_letter", queues.dead_letter),
            ("retry", scenario.retry.is_some()),
            ("consumers.poison_share", consumers.poison_share > 0.0),
            ("consumers.failure_share", consumers.failure_share > 0.0),
            ("consumers.hang_after", consumers.hang_after.is_some()),
        ];
        for (key, set) in unsupported {
            require(!set, key, "a stream is a log that consumers only read, so RabbitMQ does not support this on one")?;
        }
        require(consumers.prefetch > 0, "consumers.prefetch", "RabbitMQ needs a prefetch above 0 to read a stream")?;
        require(consumers.ack != Ack::Auto, "consumers.ack", "RabbitMQ needs manual acks to read a stream")?;
    }
    Ok(())
}

fn limits(scenario: &Scenario) -> Result<(), Fault> {
    let queues = &scenario.queues;
    let bounded = scenario.bounds().has_length_limit();
    require(bounded || queues.overflow.is_none(), "queues.overflow", "has no effect without `queues.max_length`")?;
    let churn_expires = scenario.churn.as_ref().and_then(|churn| churn.expires);
    for (key, span, least_ms) in [
        ("queues.expires", queues.expires, 1),
        ("churn.expires", churn_expires, 1),
        ("queues.message_ttl", queues.message_ttl, 0),
        ("retry.delay", scenario.retry_delay(), 0),
        ("broker.consumer_timeout", scenario.broker.consumer_timeout, 1),
    ] {
        require(span.is_none_or(|span| span.as_ms() >= least_ms), key, "RabbitMQ needs at least 1ms")?;
        require(span.is_none_or(|span| span.as_ns() % 1_000_000 == 0), key, "RabbitMQ takes only whole milliseconds")?;
    }
    // The queues stand unused from their declaration until their consumers subscribe.
    let unused = scenario.measure.settle.0 * if scenario.backlog.is_some() { 3 } else { 1 };
    let outlasts_the_wait =
        scenario.consumers.per_queue == 0 || queues.expires.is_none_or(|expires| expires.0 > unused);
    require(
        outlasts_the_wait,
        "queues.expires",
        format!("would delete the queues in the {} before their consumers subscribe", Span(unused)),
    )?;
    for (table, settings) in [("arguments", &queues.arguments), ("policy", &queues.policy)] {
        for (name, value) in settings {
            let key = format!("queues.{table}.{name}");
            require(name.len() <= 255, &key, "the name is above the limit of 255 bytes")?;
            require(!value.is_object() && !value.is_array(), &key, "must be text, a number, true or false")?;
            require(!name.ends_with("queue-type"), &key, "set `queues.type` instead")?;
            require(!scenario.named_arguments().contains_key(name), &key, "another key of [queues] sets it already")?;
            require(!name.starts_with("federation-"), &key, "would create queues on another broker")?;
            require(
                !name.contains("dead-letter-exchange") && !name.contains("dead-letter-routing-key"),
                &key,
                "set `queues.dead_letter` instead, so that the messages can be counted",
            )?;
        }
    }
    Ok(())
}

fn consumers(scenario: &Scenario) -> Result<(), Fault> {
    let consumers = &scenario.consumers;
    if consumers.ack == Ack::Auto {
        let needs_acks = scenario.has_failures() || scenario.retry.is_some();
        require(
            !needs_acks,
            "consumers.ack",
            "with automatic acks the broker has forgotten a message that fails, and cannot retry or dead-letter it",
        )?;
        require(
            consumers.hang_after.is_none(),
            "consumers.hang_after",
            "the consumer timeout does not apply to automatic acks",
        )?;
    }
    let batch_fits =
        consumers.ack != Ack::Batch || consumers.prefetch == 0 || consumers.ack_batch <= consumers.prefetch;
    require(
        batch_fits,
        "consumers.ack_batch",
        format!("a batch of {} can never fill at a prefetch of {}", consumers.ack_batch, consumers.prefetch),
    )?;
    let times_out = consumers.hang_after.is_none() || scenario.broker.consumer_timeout.is_some();
    require(
        times_out,
        "consumers.hang_after",
        "needs `broker.consumer_timeout`, or the consumer would hang for 30 minutes",
    )
}

fn timing(scenario: &Scenario) -> Result<(), Fault> {
    require(
        scenario.measure.interval.0 >= Duration::from_millis(100),
        "measure.interval",
        "is below the limit of 100ms",
    )?;
    let Some(load) = &scenario.load else {
        let during_load = [
            ("churn", scenario.churn.is_some()),
            ("outage", scenario.outage.is_some()),
            ("consumers.added", !scenario.consumers.added.is_empty()),
            ("measure.plateau", scenario.measure.plateau.is_some()),
        ];
        return during_load
            .into_iter()
            .try_for_each(|(key, set)| require(!set, key, "happens during the load, and there is no [load]"));
    };
    let duration = scenario.load_duration();
    require(load.duration > Span::ZERO, "load.duration", "must be longer than 0")?;
    let paced = load.arrivals == Arrivals::Even || scenario.steps().is_some();
    require(paced, "load.arrivals", "a load that runs flat out has no times of arrival")?;
    require(load.steps.len() <= 10_000, "load.steps", "is above the limit of 10000 steps")?;
    require(load.steps.iter().all(|step| step.duration > Span::ZERO), "load.steps", "each step must be longer than 0")?;
    require(duration <= Span::seconds(30 * 24 * 3600), "load.steps", "are longer together than the limit of 30 days")?;
    require(
        load.steps.is_empty() || scenario.measure.plateau.is_none(),
        "measure.plateau",
        "needs one steady rate, not `load.steps`",
    )?;
    let late = format!("is not within the load's {duration}");
    for (index, added) in scenario.consumers.added.iter().enumerate() {
        require(added.at < duration, &format!("consumers.added.{index}.at"), &late)?;
    }
    if let Some(outage) = &scenario.outage {
        require(outage.at < duration, "outage.at", &late)?;
        require(
            outage.node <= scenario.broker.nodes,
            "outage.node",
            format!("the broker has {} nodes", scenario.broker.nodes),
        )?;
    }
    let churned = scenario.churn.as_ref().map_or(0.0, |churn| churn.rate * scenario.longest_window().as_s());
    require(
        churned <= MOST_QUEUES.into(),
        "churn.rate",
        format!("{churned} churning clients are above the limit of {MOST_QUEUES}"),
    )
}

fn broker(scenario: &Scenario) -> Result<(), Fault> {
    let numbered = |version: &String| version.split('.').all(|part| part.parse::<u16>().is_ok());
    require(
        scenario.broker.version.as_ref().is_none_or(numbered),
        "broker.version",
        "must be a version such as \"4.2\" or \"3.13.7\"",
    )?;
    // These keep the private broker on loopback, with its own credentials, and alone.
    let reserved = [
        "listeners.",
        "default_user",
        "default_pass",
        "default_vhost",
        "cluster_name",
        "cluster_formation.",
        "distribution.",
        "management.tcp.",
        "management.ssl.",
        "management.listener.",
        "management.path_prefix",
        "prometheus.tcp.",
        "prometheus.ssl.",
        "prometheus.path",
    ];
    for (name, value) in scenario.broker_config() {
        let key = format!("broker.config.{name}");
        require(
            name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter)),
            &key,
            "is not a rabbitmq.conf key",
        )?;
        require(
            !value.is_empty() && !value.contains(char::is_control) && !value.contains('#'),
            &key,
            "must be one line of text without `#`",
        )?;
        require(
            !reserved.iter().any(|start| name.starts_with(start)),
            &key,
            "is set by the harness, to keep the broker private",
        )?;
        let twice = name == "consumer_timeout" && scenario.broker.consumer_timeout.is_some();
        require(!twice, &key, "`broker.consumer_timeout` sets it already")?;
    }
    Ok(())
}

pub(super) fn thresholds(scenario: &Scenario) -> Result<IndexMap<String, Threshold>, Fault> {
    let mut thresholds = IndexMap::<String, Threshold>::new();
    for (name, value) in &scenario.thresholds {
        require(
            value.as_object().is_none_or(|ends| !ends.is_empty()),
            &format!("thresholds.{name}"),
            "needs a `min` or a `max`",
        )?;
    }
    for (path, value) in flatten(&scenario.thresholds) {
        let key = format!("thresholds.{path}");
        let Some((name, end @ ("min" | "max"))) = path.rsplit_once('.') else {
            return Err(Fault::new(&key, "needs a `min` or a `max`").help("write \"latency.p99_ms\" = { max = 50 }"));
        };
        let metric = metric::named(name).map_err(|error| Fault {
            key: key.clone(),
            message: error.message,
            help: error.help,
        })?;
        let text = plain_text(value);
        let limit = match metric.unit {
            metric::Unit::Bytes => text.parse().map(|Size(bytes)| bytes as f64),
            _ => quantity::number(text.trim_end_matches('%')),
        };
        let limit = Some(limit.map_err(|cause| Fault::new(&key, cause))?);
        let threshold = thresholds.entry(name.to_owned()).or_default();
        *(if end == "min" { &mut threshold.min } else { &mut threshold.max }) = limit;
    }
    Ok(thresholds)
}
