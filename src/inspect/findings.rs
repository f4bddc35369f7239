//! What is wrong with a surveyed broker, worst first, each with its figures and a remedy.

use std::cmp::Reverse;
use std::collections::HashSet;

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use super::families::{Family, Growth};
use super::survey::{Consumer, Headroom, Queue, Resource, Survey};
use crate::report::format::{self, count, counted};
use crate::results::metric::Unit;
use crate::scenario::QueueType;
use crate::scenario::alternatives::SHARDS;

/// Series in a per-object scrape, counted on RabbitMQ 3.10, 3.13 and 4.2.
const SERIES_PER_NODE: u64 = 650;
const SERIES_PER_QUEUE: u64 = 23;
/// For each connection, channel and consumer.
const SERIES_PER_CLIENT_OBJECT: u64 = 7;
/// Fewer connections than this cost too little to mention.
const LEAST_LONE_CONNECTIONS: u64 = 20;
const FAMILIES_NAMED: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Low,
    Medium,
    High,
    /// A limit is reached, or nearly.
    Critical,
}

impl Severity {
    fn of(amount: u64, medium_from: u64, high_from: u64) -> Self {
        match amount {
            _ if amount >= high_from => Self::High,
            _ if amount >= medium_from => Self::Medium,
            _ => Self::Low,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub kind: &'static str,
    pub summary: String,
    pub figures: Value,
    pub remedy: String,
}

pub fn of(survey: &Survey, families: &[Family]) -> Vec<Finding> {
    let mut findings: Vec<_> = survey.headroom.iter().filter_map(near_limit).collect();
    findings.extend(families.iter().filter_map(|family| growing(survey, family)));
    let others = [
        unbounded_backlog(families),
        no_consumer(families),
        connection_per_consumer(survey, families),
        unlimited_prefetch(survey, families),
        many_series(survey, families),
        unbounded_queues(families),
        silent_discards(families),
        idle(families),
    ];
    findings.extend(others.into_iter().flatten());
    findings.sort_by_key(|finding| Reverse(finding.severity));
    findings
}

/// The queues that a finding is about.
struct Affected<'a> {
    queues: Vec<&'a Queue>,
    /// The greatest backlog first.
    families: Vec<Share<'a>>,
    backlog: u64,
}

/// One family's part in them.
#[derive(Serialize)]
struct Share<'a> {
    pattern: &'a str,
    queues: u64,
    #[serde(skip)]
    backlog: u64,
}

impl<'a> Affected<'a> {
    fn by(families: &'a [Family], test: impl Fn(&Queue) -> bool) -> Option<Self> {
        let (mut queues, mut shares) = (Vec::new(), Vec::new());
        for Family { pattern, members, .. } in families {
            let own: Vec<_> = members.iter().copied().filter(|queue| test(queue)).collect();
            let backlog = own.iter().filter_map(|queue| queue.backlog()).sum();
            shares.extend((!own.is_empty()).then_some(Share { pattern, queues: own.len() as u64, backlog }));
            queues.extend(own);
        }
        shares.sort_by_key(|share| Reverse((share.backlog, share.queues)));
        let backlog = shares.iter().map(|share| share.backlog).sum();
        (!queues.is_empty()).then_some(Self { queues, families: shares, backlog })
    }

    fn count(&self) -> u64 {
        self.queues.len() as u64
    }

    /// A sentence on the queues of these consumers.
    fn read_by(survey: &Survey, families: &'a [Family], consumers: impl Iterator<Item = &'a Consumer>) -> String {
        let read: HashSet<_> = consumers.filter_map(|it| Some(std::ptr::from_ref(&survey.queues[it.queue?]))).collect();
        let affected = Self::by(families, |queue| read.contains(&std::ptr::from_ref(queue)));
        affected.map(|it| format!(" They read {}: {}.", counted(it.count(), "queue"), it.places())).unwrap_or_default()
    }

    fn places(&self) -> String {
        let named = &self.families[..self.families.len().min(FAMILIES_NAMED)];
        let place = |Share { pattern, queues, .. }: &Share| match *queues {
            all if all == self.count() && pattern.contains('{') => format!("all in `{pattern}`"),
            1 if !pattern.contains('{') => format!("`{pattern}`"),
            some => format!("{} in `{pattern}`", count(some)),
        };
        let rest = self.count() - named.iter().map(|share| share.queues).sum::<u64>();
        format::list(named.iter().map(place).chain((rest > 0).then(|| format!("{} more", count(rest)))))
    }

    /// `what` goes after the number of queues.
    fn finding(&self, kind: &'static str, severity: Severity, what: &str, remedy: &str) -> Finding {
        let backlog = self.queues.iter().any(|queue| queue.traffic.is_some()).then_some(self.backlog);
        Finding {
            severity,
            kind,
            summary: format!("{} {what}: {}.", counted(self.count(), "queue"), self.places()),
            figures: json!({"queues": self.count(), "backlog": backlog, "families": self.families}),
            remedy: remedy.to_owned(),
        }
    }
}

fn near_limit(room: &Headroom) -> Option<Finding> {
    let severity = match room.headroom_percent {
        ..10.0 => Severity::Critical,
        ..25.0 => Severity::High,
        ..50.0 => Severity::Medium,
        _ => return None,
    };
    let remedy = match room.resource {
        Resource::MemoryBytes => {
            "At the watermark the node blocks every publisher. Drain backlog, cut queues and connections, or add memory."
        }
        Resource::FileDescriptors | Resource::Sockets => {
            "At the limit the node takes no new connections. Raise its `ulimit -n`, or share connections."
        }
        Resource::ErlangProcesses => {
            "At the limit the node fails. Cut queues, connections and channels, or raise `+P`."
        }
        Resource::DiskFreeBytes => "At the limit the node blocks every publisher. Drain backlog, or add disk.",
    };
    let [value, limit] = [room.value, room.limit].map(|figure| format::value(figure, room.resource.unit()));
    let left = format::value(room.headroom_percent, Unit::Percent);
    let Headroom { node, resource, .. } = room;
    let summary = format!("{node} has {left} headroom in {resource}: {value} against a limit of {limit}.");
    Some(Finding { severity, kind: "low-headroom", summary, figures: json!(room), remedy: remedy.into() })
}

fn growing(survey: &Survey, family: &Family) -> Option<Finding> {
    let shard = format!(
        "Hash each client's id onto a fixed set of queues, such as {SHARDS}, and carry the id in the routing key. \
         One consumer on each keeps every client's order."
    );
    let (kind, grows_with, remedy) = match family.kind {
        Growth::PerClient => ("queue-per-client", "a queue for each client", shard),
        Growth::PerVhost => ("queue-per-client", "the same queues in a vhost for each client", shard),
        Growth::ServerNamed => (
            "server-named-queues",
            "a temporary queue for each connection",
            "For replies, use direct reply-to, which needs no queue. Otherwise declare one for each process.".into(),
        ),
        Growth::Shards | Growth::Fixed => return None,
    };
    let all = survey.totals.queues.unwrap_or(family.queues);
    let (pattern, queues, in_all) = (&family.pattern, count(family.queues), counted(all, "queue"));
    let summary = format!(
        "`{pattern}` × {queues} looks like {grows_with}. The broker has {in_all} in all, and each adds memory, \
         processes and about {SERIES_PER_QUEUE} metric series even when empty."
    );
    let figures = json!({"pattern": pattern, "queues": family.queues, "all_queues": all});
    Some(Finding { severity: Severity::of(family.queues, 0, 1000), kind, summary, figures, remedy })
}

fn is_unbounded(queue: &Queue) -> bool {
    queue.bounds.is_some_and(|bounds| !bounds.is_bounded())
}

fn has_backlog(queue: &Queue) -> bool {
    queue.backlog().is_some_and(|messages| messages > 0)
}

const BOUND_THEM: &str = "Set `max-length` or `message-ttl` in a policy, with a `dead-letter-exchange` for what they \
                          remove; on a stream, `max-age` or `max-length-bytes`. Dead-lettering alone bounds nothing.";

fn unbounded_backlog(families: &[Family]) -> Option<Finding> {
    let affected = Affected::by(families, |queue| is_unbounded(queue) && has_backlog(queue))?;
    let bare = affected.queues.iter().filter(|queue| queue.bounds.is_some_and(|it| !it.dead_letters)).count() as u64;
    let lacking = match bare {
        0 => "no TTL or length limit".to_owned(),
        _ if bare == affected.count() => "no TTL, length limit or dead-lettering".to_owned(),
        _ => format!("no TTL or length limit ({} with no dead-lettering either)", count(bare)),
    };
    let what = format!("with a backlog of {} and {lacking}", counted(affected.backlog, "message"));
    Some(affected.finding("unbounded-backlog", Severity::of(affected.backlog, 100, 10_000), &what, BOUND_THEM))
}

fn unbounded_queues(families: &[Family]) -> Option<Finding> {
    let affected = Affected::by(families, |queue| is_unbounded(queue) && !has_backlog(queue))?;
    let what = "with no TTL or length limit, so nothing would stop a backlog";
    Some(affected.finding("unbounded-queues", Severity::of(affected.count(), 1000, u64::MAX), what, BOUND_THEM))
}

fn silent_discards(families: &[Family]) -> Option<Finding> {
    let discards = |queue: &Queue| queue.bounds.is_some_and(|bounds| bounds.discards() && !bounds.dead_letters);
    Some(Affected::by(families, |queue| queue.kind != QueueType::Stream && discards(queue))?.finding(
        "no-dead-lettering",
        Severity::Low,
        "with a TTL or length limit but no dead-lettering, so what it removes leaves no trace",
        "If those messages matter, add a `dead-letter-exchange`, or `overflow: reject-publish` to a length limit.",
    ))
}

fn no_consumer(families: &[Family]) -> Option<Finding> {
    // A stream's readers may use its own protocol, and need not be there all the time.
    let affected = Affected::by(families, |queue| queue.kind != QueueType::Stream && queue.consumers == Some(0))?;
    let holding = match affected.backlog {
        0 => String::new(),
        backlog => format!(", holding {}", counted(backlog, "message")),
    };
    Some(affected.finding(
        "no-consumer",
        Severity::of(affected.backlog, 100, 10_000).max(Severity::of(affected.count(), 100, u64::MAX)),
        &format!("with no consumer{holding}"),
        "Restore the consumers, or delete the queues; an `expires` policy removes abandoned ones, with their messages. \
         Dead-letter and delay queues have no consumer by design.",
    ))
}

fn idle(families: &[Family]) -> Option<Finding> {
    let affected = Affected::by(families, |queue| {
        queue.traffic.as_ref().is_some_and(|traffic| traffic.messages == 0 && traffic.published_per_s == Some(0.0))
    })?;
    let longest = affected.queues.iter().filter_map(|queue| queue.traffic.as_ref()?.idle_since.as_ref()).min();
    let since = longest.map(|time| format!(", one of them since {time}")).unwrap_or_default();
    let what = format!("idle at this moment, empty and with nothing arriving{since}");
    let remedy =
        "An idle queue still costs memory and processes. Delete those that stay idle, or let clients share queues.";
    Some(affected.finding("idle", Severity::of(affected.count(), 1000, u64::MAX), &what, remedy))
}

fn unlimited_prefetch(survey: &Survey, families: &[Family]) -> Option<Finding> {
    let consumers = survey.consumers.as_ref()?;
    let prefetches = || consumers.iter().filter_map(|consumer| consumer.prefetch);
    let automatic = prefetches().filter(|prefetch| !prefetch.acknowledges).count() as u64;
    let unset = prefetches().filter(|prefetch| prefetch.acknowledges && prefetch.count == 0).count() as u64;
    let causes = [(unset, "with prefetch 0"), (automatic, "with automatic acks")];
    let causes = causes.into_iter().filter(|(number, _)| *number > 0);
    let causes = causes.map(|(number, why)| format!("{} {why}", count(number))).join(" and ");
    let share = format!("{} of {}", count(unset + automatic), counted(consumers.len() as u64, "consumer"));
    let unlimited = consumers.iter().filter(|it| it.prefetch.is_some_and(|it| !it.acknowledges || it.count == 0));
    let queues = Affected::read_by(survey, families, unlimited);
    (!causes.is_empty()).then(|| Finding {
        severity: Severity::Medium,
        kind: "unlimited-prefetch",
        summary: format!("Unlimited prefetch on {share}: {causes}.{queues} A slow one is sent the whole backlog."),
        figures: json!({"consumers": unset + automatic, "prefetch_zero": unset, "automatic_acks": automatic}),
        remedy: "Acknowledge manually, and call `basic.qos` with a prefetch of 10 to 100 before consuming.".into(),
    })
}

fn connection_per_consumer(survey: &Survey, families: &[Family]) -> Option<Finding> {
    let consumers = survey.consumers.as_ref()?;
    let sharing = consumers.iter().filter_map(|consumer| consumer.connection).counts();
    let alone = sharing.values().filter(|consumers| **consumers == 1).count() as u64;
    let share = format!("{} of {}", count(alone), counted(consumers.len() as u64, "consumer"));
    let lone = consumers.iter().filter(|it| it.connection.is_some_and(|it| sharing[&it] == 1));
    let queues = Affected::read_by(survey, families, lone);
    (alone >= LEAST_LONE_CONNECTIONS).then(|| Finding {
        severity: Severity::of(alone, 100, 1000),
        kind: "connection-per-consumer",
        summary: format!(
            "{share} have a connection to themselves.{queues} Each takes a socket, buffers and Erlang processes."
        ),
        figures: json!({"consumers_alone": alone, "consumers": consumers.len(), "connections": sharing.len()}),
        remedy: "Where consumers run in one process, give them one connection and a channel each.".into(),
    })
}

/// An estimate from counts, because the real scrape is the heaviest request that a broker serves.
pub fn metric_series(survey: &Survey) -> u64 {
    let totals = &survey.totals;
    let clients: u64 = [totals.connections, totals.channels, totals.consumers].into_iter().flatten().sum();
    let series = SERIES_PER_NODE * survey.subject.nodes.unwrap_or(1)
        + SERIES_PER_QUEUE * totals.queues.unwrap_or(0)
        + SERIES_PER_CLIENT_OBJECT * clients;
    // Two figures are all that it is good for.
    let step = 10u64.pow(series.max(10).ilog10() - 1);
    (series + step / 2) / step * step
}

fn many_series(survey: &Survey, families: &[Family]) -> Option<Finding> {
    let Family { pattern, queues, .. } = families.iter().max_by_key(|family| family.queues)?;
    let largest = format!("`{pattern}` has {} of them", count(SERIES_PER_QUEUE * queues));
    let series = metric_series(survey);
    (series >= 10_000).then(|| Finding {
        severity: Severity::of(series, 100_000, 1_000_000),
        kind: "metric-series",
        summary: format!("A per-object Prometheus scrape would return about {} series. {largest}.", count(series)),
        figures: json!({"estimated_metric_series": series}),
        remedy: "Scrape the aggregated `/metrics`, and `/metrics/detailed` for only the families that you chart."
            .into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_that_is_nearest_comes_first_and_a_far_one_is_no_finding() {
        let headroom = vec![
            Headroom::new("a", Resource::ErlangProcesses, 49.0, 100.0),
            Headroom::new("a", Resource::FileDescriptors, 600.0, 1000.0),
            Headroom::new("a", Resource::DiskFreeBytes, 125.0, 100.0),
            Headroom::new("b", Resource::MemoryBytes, 110.0, 100.0),
        ];
        let findings = of(&Survey { headroom, ..Survey::default() }, &[]);
        let found: Vec<_> = findings.iter().map(|it| (it.severity, it.summary.as_str())).collect();
        assert_eq!(
            found,
            [
                (Severity::Critical, "b has 0% headroom in memory: 110 B against a limit of 100 B."),
                (Severity::High, "a has 20% headroom in free disk: 125 B against a limit of 100 B."),
                (Severity::Medium, "a has 40% headroom in file descriptors: 600 against a limit of 1,000."),
            ]
        );
    }
}
