//! A scenario that mirrors a broker, with a group for each family of queues, and its sharded twin.

mod groups;
mod keys;
mod lines;

use std::collections::HashMap;

use itertools::Itertools;

pub use lines::ASSUMED;

use super::Audit;
use super::families::Growth;
use super::survey::Survey;
use crate::error::{Error, Result};
use crate::numerals::counted;
use crate::rabbitmq::{SERIES, Version};
use crate::results::steady::Rates;
use crate::scenario::{Overrides, Source, expand};
use groups::Group;
use lines::{Lines, quoted};

pub struct Mirror {
    pub current: Source,
    /// Absent if there is nothing to shard.
    pub sharded: Option<Source>,
    /// What to fill in, where the source had no traffic to read.
    pub to_fill_in: Option<&'static str>,
}

impl Mirror {
    pub const FILES: [&str; 2] = ["current.toml", "sharded.toml"];

    /// Absent if the broker has no queue.
    pub fn of(survey: &Survey, audit: &Audit) -> Result<Option<Self>> {
        let groups = groups::of(survey, &audit.families);
        if groups.is_empty() {
            return Ok(None);
        }
        let to_fill_in = groups
            .iter()
            .all(|group| group.rate_per_s().is_none())
            .then_some("No traffic could be read. Fill in load.rate, messages.size and consumers.per_connection.");
        let source = |sharded: bool| {
            let source = Source {
                path: Self::FILES[usize::from(sharded)].into(),
                text: text(survey, &groups, sharded, to_fill_in),
            };
            let unfit = |error: Error| Error::run(error.message).during("this broker does not fit in a scenario");
            expand(&source, &Overrides::default()).map_err(unfit).map(|_| source)
        };
        let sharded = groups.iter().any(Group::can_be_sharded).then(|| source(true)).transpose()?;
        Ok(Some(Self { current: source(false)?, sharded, to_fill_in }))
    }
}

fn text(survey: &Survey, groups: &[Group], sharded: bool, to_fill_in: Option<&str>) -> String {
    let mut lines =
        Lines("# Written by `queuecost inspect`. A value with no comment was read from the broker.\n".into());
    lines.0.extend(to_fill_in.map(|advice| format!("# {advice}\n")));
    let inspected = format!("As inspected: {}", counted(survey.queues.len() as u64, "queue"));
    lines.set(
        "description",
        quoted(if sharded { "The same clients and traffic, hashed onto shards" } else { &inspected }),
    );
    broker(survey, &mut lines);
    let mut taken = HashMap::<_, u32>::new();
    let table = |group: &Group| {
        let kind = match group.growth {
            _ if group.mqtt_qos().is_some() => "mqtt".to_owned(),
            Growth::Fixed => group.queues[0].kind.to_string(),
            growth => growth.to_string(),
        };
        let number = *taken.entry(kind.clone()).and_modify(|count| *count += 1).or_insert(1);
        let heading = if groups.len() > 1 { format!("[[group]]\nname = \"{kind}-{number}\"\n") } else { String::new() };
        format!("\n{heading}{}", group.keys(sharded && group.can_be_sharded()))
    };
    lines.0 + &groups.iter().map(table).join("")
}

fn broker(survey: &Survey, lines: &mut Lines) {
    match Version::parse(survey.subject.rabbitmq_version.as_deref().unwrap_or_default()) {
        version if version >= SERIES[0] => lines.set("broker.version", quoted(version)),
        _ => lines.left_out("the newest RabbitMQ that can be had stands for this broker's version"),
    }
    match survey.subject.nodes {
        Some(nodes @ 1..=9) => lines.set("broker.nodes", nodes),
        Some(nodes) => lines.assumed("broker.nodes", 3, &format!("cut down from {nodes}")),
        None => lines.assumed("broker.nodes", 1, "the nodes could not be seen"),
    }
    match keys::commonest(survey.connections.iter().flatten().map(|connection| connection.tls)) {
        Some(tls) => lines.found("broker.tls", tls, "as most connections are"),
        None => lines.assumed("broker.tls", false, "no connection was seen"),
    }
    let Some(statistics) = &survey.statistics else {
        return lines.left_out("the broker keeps statistics as it does by default");
    };
    if !statistics.collector {
        lines.set("broker.config.\"management_agent.disable_metrics_collector\"", true);
    } else if statistics.rates != Rates::Basic {
        lines.set("broker.config.\"management.rates_mode\"", serde_json::json!(statistics.rates));
    }
    if statistics.collector && statistics.assumed {
        lines.left_out("statistics are kept for the default times, although this broker has its own");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::inspect::survey::{Consumer, Options, Prefetch, Queue, Traffic};
    use crate::rabbitmq::{Bounds, Overflow};
    use crate::scenario::QueueType;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, ..crate::seeded() })]

        #[test]
        fn whatever_is_found_both_scenarios_are_valid_and_name_nobody(
            count in 1..80usize,
            kind in select(vec![QueueType::Classic, QueueType::Quorum, QueueType::Stream]),
            (message_ttl_ms, max_length) in any::<(Option<u64>, Option<u64>)>(),
            [durable, rejects_when_full, dead_letters, acknowledges, exclusive, auto_delete] in any::<[bool; 6]>(),
            (start, end) in select(vec![("acme.", ""), ("mqtt-subscription-acme", "qos0"), ("mqtt-subscription-acme", "qos1")]),
            consumers in select(vec![None, Some(0), Some(1), Some(3)]),
            (messages, bytes, prefetch) in (0..1u64 << 30, 0..1u64 << 40, 0..3u64),
        ) {
            let overflow = rejects_when_full.then_some(Overflow::RejectPublish);
            let bounds = Some(Bounds { message_ttl_ms, max_length, overflow, dead_letters, ..Bounds::default() });
            let traffic = Some(Traffic { messages, message_bytes: Some(bytes), ..Traffic::default() });
            let options = Options { exclusive, auto_delete, max_priority: Some(5), single_active_consumer: true };
            let queue = |index| Queue { kind, durable, options, bounds, consumers, traffic: traffic.clone(), ..Queue::named(format!("{start}{}{end}", 700 + index)) };
            let consumer = |index| Consumer { queue: Some(index), connection: Some(0), channel: 1, prefetch: Some(Prefetch { count: prefetch, acknowledges }) };
            let (queues, consumers) = ((0..count).map(queue).collect(), Some((0..count).map(consumer).collect()));
            let survey = Survey { queues, consumers, ..Survey::default() };
            let Mirror { current, sharded, .. } = Mirror::of(&survey, &Audit::of(&survey, &[])).unwrap().unwrap();
            prop_assert_eq!(sharded.is_some(), count > 32 && end.is_empty());
            for (source, queues) in [(current, count)].into_iter().chain(sharded.map(|sharded| (sharded, 32))) {
                let groups = expand(&source, &Overrides::default()).unwrap().remove(0).groups;
                prop_assert_eq!(groups.iter().map(|group| group.queue_count() as usize).sum::<usize>(), queues);
                prop_assert!(!source.text.contains("acme"));
            }
        }
    }
}
