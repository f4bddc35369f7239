//! Two scenarios from an audit: what was found, and the sharded alternative.
//!
//! Only numbers and settings go in. Even the fixed part of a queue's name can be a customer's.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Audit;
use super::findings::SHARDS;
use super::survey::{Consumer, Queue, Survey};
use crate::error::{Context, Error, Result};
use crate::report::format::{self, counted};
use crate::scenario::{Overrides, QueueType, SMALLEST_MESSAGE, Source, expand};

const FILES: [&str; 2] = ["current.toml", "sharded.toml"];
/// What a first run on one machine can take.
const MOST_BACKLOG_BYTES: u64 = 1 << 30;
const MOST_BACKLOG: u64 = 1_000_000;
const LARGEST_MESSAGE_BYTES: u64 = 16 << 20;
const LONGEST_TTL_MS: u64 = 30 * 24 * 3600 * 1000;
const LONGEST_QUEUE: u64 = 1_000_000_000;
/// Within the broker's default limit of 2047 channels.
const MOST_PER_CONNECTION: u64 = 2000;
const OLDEST_BROKER: (u16, u16) = (3, 10);

/// The value that most have, and how many have it.
fn commonest<T: Ord>(values: impl Iterator<Item = T>) -> Option<(T, u64)> {
    values.sorted().dedup_with_count().max().map(|(count, value)| (value, count as u64))
}

fn found(setting: impl Display, basis: &str) -> String {
    format!("{setting:<27} # {basis}\n")
}

fn assumed(setting: impl Display, why: &str) -> String {
    found(setting, &format!("ASSUMED: {why}"))
}

/// The queues that the scenarios stand for: those of the growing families, or else all.
struct Model<'a> {
    survey: &'a Survey,
    queues: Vec<&'a Queue>,
    consumers: Vec<&'a Consumer>,
    grows: bool,
    kind: QueueType,
}

impl<'a> Model<'a> {
    fn of(survey: &'a Survey, audit: &Audit<'a>) -> Option<Self> {
        let grows = audit.has_growing_family();
        let families = || audit.families.iter().filter(|family| family.kind.grows() == grows);
        let places: HashSet<_> = families().flat_map(|family| &family.places).collect();
        let queues: Vec<_> = families().flat_map(|family| family.members.iter().copied()).collect();
        let consumers = survey.consumers.iter().flatten();
        let consumers = consumers.filter(|it| it.queue.is_some_and(|place| places.contains(&place))).collect();
        let kinds = [QueueType::Stream, QueueType::Quorum, QueueType::Classic];
        let kind = kinds.into_iter().max_by_key(|kind| queues.iter().filter(|queue| queue.kind == *kind).count())?;
        (!queues.is_empty()).then_some(Self { survey, queues, consumers, grows, kind })
    }

    fn count(&self) -> u64 {
        self.queues.len() as u64
    }

    fn on(&self, queues: u64) -> String {
        format!("found on {} of {}", format::count(queues), counted(self.count(), "queue"))
    }

    /// A figure summed over the queues, scaled up from those that reported it.
    fn total(&self, figure: impl Fn(&Queue) -> Option<f64>) -> Option<f64> {
        let known: Vec<_> = self.queues.iter().filter_map(|queue| figure(queue)).collect();
        (!known.is_empty()).then(|| known.iter().sum::<f64>() * self.count() as f64 / known.len() as f64)
    }

    /// A figure for each message that was waiting.
    fn per_message(&self, figure: impl Fn(&Queue) -> Option<u64>) -> Option<f64> {
        let pairs = self.queues.iter().filter_map(|queue| Some((figure(queue)?, queue.traffic.as_ref()?.messages)));
        let (sum, messages) = pairs.fold((0, 0), |totals, pair| (totals.0 + pair.0, totals.1 + pair.1));
        (messages > 0).then(|| sum as f64 / messages as f64)
    }

    fn durable(&self) -> (bool, u64) {
        let durable = self.queues.iter().map(|queue| queue.durable || self.kind != QueueType::Classic);
        commonest(durable).unwrap_or((true, 0))
    }

    fn scenario(&self, sharded: bool) -> String {
        let count = self.count();
        let queues = if sharded { SHARDS.min(count) } else { count };
        let description = if sharded { "The same clients and traffic, hashed onto" } else { "As inspected:" };
        let layout = match (sharded, self.grows) {
            (false, true) => "layout = \"per-client\"\n".to_owned(),
            (false, false) => format!("layout = \"sharded\"\n{}", found(format!("count = {queues}"), "found")),
            (true, _) => format!("layout = \"sharded\"\n{}", assumed(format!("count = {queues}"), "a usual number")),
        };
        let clients = if self.grows {
            found(format!("count = {count}"), "found: one for each queue of the growing families")
        } else {
            assumed(format!("count = {}", 100 * count), "no family of queues grows with the clients")
        };
        let sections = [
            ("clients", clients),
            ("queues", layout + &self.settings(queues)),
            ("publishers", assumed("count = 4", "publishers are not traced to queues")),
            ("consumers", self.consumption()),
            ("messages", self.messages()),
            ("backlog", self.backlog()),
            ("load", self.load()),
            ("broker", self.broker()),
        ];
        let sections = sections.iter().filter(|(_, keys)| !keys.is_empty());
        let tables = sections.map(|(name, keys)| format!("\n[{name}]\n{keys}")).join("");
        let heading = "# Written by `queuecost inspect`. Check each line marked ASSUMED, in both files alike.";
        format!("{heading}\ndescription = \"{description} {}\"\n{tables}", counted(queues, "queue"))
    }

    fn settings(&self, queues: u64) -> String {
        let alike = self.queues.iter().filter(|queue| queue.kind == self.kind).count() as u64;
        let (durable, as_durable) = self.durable();
        let mut keys = found(format!("type = \"{}\"", self.kind), &self.on(alike))
            + &found(format!("durable = {durable}"), &self.on(as_durable));
        if self.kind == QueueType::Stream {
            return keys;
        }
        let bounds = || self.queues.iter().map(|queue| queue.bounds.unwrap_or_default());
        if let Some((Some(ttl), having)) = commonest(bounds().map(|bounds| bounds.message_ttl_ms)) {
            keys += &match ttl {
                ..=LONGEST_TTL_MS => found(format!("message_ttl = \"{ttl}ms\""), &self.on(having)),
                _ => assumed("message_ttl = \"30d\"", "the longest that a scenario takes"),
            };
        }
        let limits = bounds().map(|it| it.max_length.map(|length| (length, it.rejects_when_full())));
        if let Some((Some((length, rejects)), having)) = commonest(limits) {
            let room = length.saturating_mul(self.count().div_ceil(queues)).min(LONGEST_QUEUE);
            let setting = format!("max_length = {room}");
            let basis = self.on(having);
            keys += &if room == length { found(setting, &basis) } else { assumed(setting, "the same room in all") };
            keys.extend(rejects.then(|| found("overflow = \"reject-publish\"", &basis)));
        }
        if let Some((true, having)) = commonest(bounds().map(|bounds| bounds.dead_letters)) {
            keys += &found("dead_letter = true", &self.on(having));
        }
        keys
    }

    fn consumption(&self) -> String {
        let seen = self.consumers.len() as u64;
        let mean = |over: u64| (seen as f64 / over as f64).round() as u64;
        let per_queue = format!("per_queue = {}", mean(self.count()));
        let basis = format!("{} on {}", counted(seen, "consumer"), counted(self.count(), "queue"));
        let per_queue = match self.survey.consumers {
            None => assumed("per_queue = 1", "consumers could not be seen"),
            Some(_) if seen.is_multiple_of(self.count()) => found(per_queue, &format!("found: {basis}")),
            Some(_) => assumed(per_queue, &format!("rounded from {basis}")),
        };
        let per_connection = match self.consumers.iter().filter_map(|it| it.connection).unique().count() as u64 {
            0 => assumed("per_connection = 1", "no consumer's connection was seen"),
            connections => found(
                format!("per_connection = {}", mean(connections).min(MOST_PER_CONNECTION)),
                &format!("found: they have {}", counted(connections, "connection")),
            ),
        };
        let usable = self.consumers.iter().filter_map(|consumer| consumer.prefetch);
        let usable = usable.filter(|it| self.kind != QueueType::Stream || (it.acknowledges && it.count > 0));
        let prefetch = match commonest(usable.map(|it| (it.count, it.acknowledges))) {
            Some(((prefetch, acknowledges), having)) => {
                let basis = format!("found on {} of {}", format::count(having), counted(seen, "consumer"));
                let ack = if acknowledges { String::new() } else { found("ack = \"auto\"", &basis) };
                found(format!("prefetch = {}", prefetch.min(u16::MAX.into())), &basis) + &ack
            }
            None => assumed("prefetch = 10", "no consumer with a prefetch was seen"),
        };
        per_queue + &per_connection + &prefetch + &assumed("work = \"0ms\"", "a broker does not know it")
    }

    fn message_bytes(&self) -> Option<u64> {
        let mean = self.per_message(|queue| queue.traffic.as_ref()?.message_bytes)?;
        Some((mean.round() as u64).clamp(SMALLEST_MESSAGE.0, LARGEST_MESSAGE_BYTES))
    }

    fn messages(&self) -> String {
        let size = match self.message_bytes() {
            Some(bytes) => found(format!("size = \"{bytes}B\""), "found: the mean of the waiting messages"),
            None => assumed("size = \"1KiB\"", "no waiting message was seen"),
        };
        size + &match self.per_message(|queue| queue.traffic.as_ref()?.persistent_messages) {
            Some(share) => found(format!("persistent = {}", share >= 0.5), "found: as most waiting messages are"),
            None => assumed(format!("persistent = {}", self.durable().0), "as durable as the queues"),
        }
    }

    fn backlog(&self) -> String {
        let most = MOST_BACKLOG.min(MOST_BACKLOG_BYTES / self.message_bytes().unwrap_or(1024));
        let all_read = self.queues.iter().all(|queue| queue.traffic.is_some());
        match self.total(|queue| Some(queue.backlog()? as f64)).unwrap_or(0.0).round() as u64 {
            0 => String::new(),
            waiting if waiting > most => assumed(format!("messages = {most}"), &format!("cut down from {waiting}")),
            waiting if all_read => found(format!("messages = {waiting}"), "found"),
            waiting => assumed(format!("messages = {waiting}"), "scaled up from the queues that were read"),
        }
    }

    fn load(&self) -> String {
        let rate = self.total(|queue| queue.traffic.as_ref()?.published_per_s).filter(|rate| *rate > 0.0);
        match rate.map(|rate| rate.round().max(1.0)) {
            Some(rate) => assumed(format!("rate = {rate}"), "the rate when inspected; use your peak"),
            None => assumed("rate = 500", "no traffic was seen; use your peak, in messages a second"),
        }
    }

    fn broker(&self) -> String {
        let subject = &self.survey.subject;
        let mut parts = subject.rabbitmq_version.iter().flat_map(|version| version.split('.')).map(str::parse::<u16>);
        let version = match (parts.next(), parts.next()) {
            (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= OLDEST_BROKER => {
                found(format!("version = \"{major}.{minor}\""), "found; without this line, the newest")
            }
            _ => "# ASSUMED: the newest RabbitMQ that can be had\n".into(),
        };
        let nodes = match subject.nodes {
            Some(nodes @ 1..=9) => found(format!("nodes = {nodes}"), "found"),
            Some(nodes) => assumed("nodes = 3", &format!("cut down from {nodes}")),
            None => assumed("nodes = 1", "the nodes could not be seen"),
        };
        version + &nodes
    }
}

/// Where the two scenarios go.
pub struct Drafts {
    folder: PathBuf,
    pub paths: [PathBuf; 2],
}

impl Drafts {
    /// Fails before the broker is asked anything, if a file is in the way.
    pub fn reserve(folder: &Path) -> Result<Self> {
        let paths = FILES.map(|name| folder.join(name));
        if let Some(taken) = paths.iter().find(|path| path.symlink_metadata().is_ok()) {
            let error = Error::input(format!("{} already exists", taken.display()));
            return Err(error.help("choose another folder with --out"));
        }
        Ok(Self { folder: folder.to_owned(), paths })
    }

    pub fn write(&self, survey: &Survey, audit: &Audit) -> Result<()> {
        let model = Model::of(survey, audit)
            .ok_or_else(|| Error::run("no queue was seen, so there is no scenario to write").help("leave out --out"))?;
        let sources = [0, 1].map(|index| Source { path: self.paths[index].clone(), text: model.scenario(index == 1) });
        for source in &sources {
            expand(source, &Overrides::default())
                .map_err(|error| Error::run(error.message).during("this broker does not fit in a scenario"))?;
        }
        std::fs::create_dir_all(&self.folder).cannot(format_args!("create {}", self.folder.display()))?;
        sources.iter().try_for_each(|Source { path, text }| {
            let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
            written.cannot(format_args!("write {}", path.display()))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::inspect::survey::{Prefetch, Traffic};
    use crate::rabbitmq::{Bounds, Overflow};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

        #[test]
        fn whatever_is_found_both_scenarios_are_valid_and_name_nobody(
            count in 1..80usize,
            kind in select(vec![QueueType::Classic, QueueType::Quorum, QueueType::Stream]),
            (message_ttl_ms, max_length) in any::<(Option<u64>, Option<u64>)>(),
            [durable, rejects_when_full, dead_letters, acknowledges] in any::<[bool; 4]>(),
            (messages, bytes, prefetch) in (0..1u64 << 30, 0..1u64 << 40, 0..3u64),
        ) {
            let overflow = rejects_when_full.then_some(Overflow::RejectPublish);
            let bounds = Some(Bounds { message_ttl_ms, max_length, overflow, dead_letters, ..Bounds::default() });
            let traffic = Some(Traffic { messages, message_bytes: Some(bytes), ..Traffic::default() });
            let queue = |index| Queue { kind, durable, bounds, traffic: traffic.clone(), ..Queue::named(format!("acme.{}", 700 + index)) };
            let consumer = |index| Consumer { queue: Some(index), connection: Some(0), prefetch: Some(Prefetch { count: prefetch, acknowledges }) };
            let (queues, consumers) = ((0..count).map(queue).collect(), Some((0..count).map(consumer).collect()));
            let survey = Survey { queues, consumers, ..Survey::default() };
            let model = Model::of(&survey, &Audit::of(&survey, &[])).unwrap();
            for (sharded, queues) in [(false, count), (true, count.min(32))] {
                let source = Source { path: "draft.toml".into(), text: model.scenario(sharded) };
                prop_assert_eq!(expand(&source, &Overrides::default()).unwrap()[0].groups[0].queue_count() as usize, queues);
                prop_assert!(!source.text.contains("acme"));
            }
        }
    }
}
