//! Surveys a running broker through its management API, with GET requests only.

use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;
use strum::VariantArray;

use super::clients;
use super::listing::Listing;
use super::routes::{self, Binding, Exchange};
use super::survey::{Headroom, Resource, Subject, Survey, Total, Totals};
use crate::broker::{Address, Http};
use crate::error::{Error, Result};
use crate::probe::{self, NodeStatus};
use crate::rabbitmq::Version;
use crate::report::format::{count, counted, list};
use crate::results::Gauge;
use crate::results::steady::Statistics;

/// A large broker takes seconds over one list.
const LIST_DEADLINE: Duration = Duration::from_secs(120);
const FIRST_CONTACT_DEADLINE: Duration = Duration::from_secs(8);
/// Where queues come and go, a few are always too new to have figures.
const UNREPORTED_ONE_IN: u64 = 100;

/// The management API. With its address given AMQP is left alone, since a monitoring user may have no right to it.
pub async fn management(address: &Address) -> Result<Http> {
    match &address.management_url {
        Some(url) => address.http(url, &address.endpoints()?),
        None if address.urls.is_empty() => {
            Err(Error::input("inspect reads the management API").help("give --url or --management-url"))
        }
        None => Address { prometheus_urls: Vec::new(), ..address.clone() }.reach().await?.require_management().cloned(),
    }
}

/// Reads the figures of at most `most_queues` queues, and for a `mirror` connections too. `say` is told of slow steps.
pub async fn survey(http: &Http, most_queues: usize, mirror: bool, say: &dyn Fn(&str)) -> Result<Survey> {
    let help = "give its address, usually port 15672, with --management-url";
    let stranger = || Error::run(format!("{http} is not RabbitMQ's management API")).help(help);
    let greeting = http.with_deadline(FIRST_CONTACT_DEADLINE).json::<Value>(&["api", "whoami"], &[]).await;
    let greeting = greeting.map_err(|failure| if failure.is_missing() { stranger() } else { failure.error })?;
    let http = &http.with_deadline(LIST_DEADLINE);
    let overview: Value = http.json(&["api", "overview"], &[]).await?;
    let version = overview["rabbitmq_version"].as_str().ok_or_else(stranger)?;
    let monitors = ["monitoring", "administrator"].iter().any(|tag| greeting["tags"].to_string().contains(tag));
    let has_figures = overview["disable_stats"] != true;
    let total = |name: &str| overview["object_totals"][name].as_u64();
    let subject = Subject { source: http.to_string(), live: true, rabbitmq_version: Some(version.into()), nodes: None };
    let totals = Totals { connections: total("connections"), channels: total("channels"), ..Totals::default() };
    let mut survey = Survey { subject, totals, statistics: Some(Statistics::reported(&overview)), ..Survey::default() };

    // Before the lists, which add to the memory that it reads.
    if monitors && let Some(nodes) = seen(&mut survey, "Headroom", probe::management::nodes(http).await) {
        survey.subject.nodes = Some(nodes.len() as u64);
        nodes.iter().for_each(|node| add_headroom(&mut survey, node));
    }
    let has_rates = has_figures && overview["rates_mode"] != "none";
    let listing = Listing::read(http, has_rates, most_queues, say).await?;
    // The API does not page bindings, so as few columns as possible are asked for.
    let columns = if mirror { "source,vhost,destination,routing_key" } else { "source" };
    let bindings = http.json::<Vec<Binding>>(&["api", "bindings"], &[("columns", columns)]).await;
    let bindings = seen(&mut survey, "Bindings", bindings);
    survey.totals.bindings = bindings.as_deref().map(routes::count);
    if monitors && has_figures {
        let listed =
            if mirror { seen(&mut survey, "Connections", clients::connections(http, &listing).await) } else { None };
        let (complete, mut connections) = (listed.is_some(), listed.unwrap_or_else(Default::default));
        survey.consumers = seen(&mut survey, "Consumers", clients::consumers(http, &listing, &mut connections).await);
        survey.connections = complete.then(|| connections.into_values().collect());
    }
    let Listing { read, unreported, down, sampled, .. } = listing;
    survey.queues = listing.into_queues(http, Version::parse(version)).await;
    survey.note_unknown_policies();
    if let Some(bindings) = bindings.filter(|_| mirror) {
        let query = [("columns", "name,vhost,type"), ("disable_stats", "true")];
        let exchanges = seen(&mut survey, "Exchanges", http.json::<Vec<Exchange>>(&["api", "exchanges"], &query).await);
        routes::add_to(&mut survey.queues, &exchanges.unwrap_or_default(), &bindings);
    }
    if sampled {
        count_consumers(&mut survey);
    }

    let listed = survey.queues.len() as u64;
    let hidden = match total("queues") {
        Some(all) if monitors && all > listed && hides_vhosts(http).await => all - listed,
        _ => 0,
    };
    survey.totals.queues = Some(listed + hidden);
    survey.totals.consumers = total("consumers").or(survey.queues.iter().filter_map(|it| it.consumers).sum1());
    survey.totals.backlog = backlog(&survey, &overview, sampled || hidden > 0);
    let mut gap = |partial: &[Total], sentence: String| {
        survey.totals.lower_bounds.extend(partial);
        survey.not_seen.push(sentence);
    };
    if !monitors {
        let cause = "The user lacks the monitoring tag, so other vhosts, other users' connections, prefetch and \
                     headroom are hidden.";
        gap(Total::VARIANTS, cause.into());
    }
    if hidden > 0 {
        let queues = counted(hidden, "queue");
        let cause = format!("The user has no permissions in the vhosts of {queues}");
        let remedy = "Empty ones suffice: rabbitmqctl set_permissions -p VHOST USER '^$' '^$' '^$'";
        gap(&[Total::Bindings], format!("{cause}, so they are counted but not examined. {remedy}"));
    }
    if !has_figures {
        let cause = "The broker's management statistics are off, so there are no figures for messages, consumers or \
                     nodes. Set management_agent.disable_metrics_collector and management.disable_stats to false.";
        gap(&[], cause.into());
    } else if unreported + down > 0 {
        let matters = down > 0 || unreported * UNREPORTED_ONE_IN > read;
        let queues = counted(unreported.max(down), "queue");
        let sentence =
            format!("No figures came for {queues}: a new queue takes about 10 s, and one that is down has none.");
        gap(if matters { &[Total::Backlog, Total::Consumers] } else { &[] }, sentence);
    }
    if has_figures && !has_rates {
        gap(&[], "Idle queues and traffic, because management.rates_mode is none.".into());
    }
    if sampled && has_figures {
        let share = format!("{} of {}", count(read), counted(listed, "queue"));
        let cause = format!("To spare the broker, backlog and idleness were read for {share}.");
        gap(&[], format!("{cause} The totals cover all. Raise --sample to read more."));
    }
    Ok(survey)
}

/// A part that fails leaves a gap, and the audit goes on.
fn seen<T>(survey: &mut Survey, what: &str, reply: Result<T, impl Into<Error>>) -> Option<T> {
    reply.map_err(|failure| survey.not_seen.push(format!("{what}: {}.", failure.into()))).ok()
}

fn add_headroom(survey: &mut Survey, NodeStatus { limits, gauges, .. }: &NodeStatus) {
    let mut unknown = Vec::new();
    for (resource, gauge, limit) in [
        (Resource::MemoryBytes, Gauge::MemoryUsedBytes, limits.memory_bytes),
        (Resource::FileDescriptors, Gauge::FileDescriptors, limits.file_descriptors),
        (Resource::Sockets, Gauge::Sockets, limits.sockets),
        (Resource::ErlangProcesses, Gauge::ErlangProcesses, limits.erlang_processes),
        (Resource::DiskFreeBytes, Gauge::DiskFreeBytes, limits.disk_free_bytes),
    ] {
        match gauges.get(&gauge).zip(limit) {
            Some((value, limit)) => survey.headroom.push(Headroom::new(&limits.name, resource, *value, limit)),
            // 4.x has no limit on sockets.
            None if resource == Resource::Sockets => {}
            None => unknown.push(resource.to_string()),
        }
    }
    if !unknown.is_empty() {
        survey.not_seen.push(format!("{} gives no usable figures for headroom in {}.", limits.name, list(&unknown)));
    }
}

/// The list of consumers covers the queues whose pages were not read, too.
fn count_consumers(survey: &mut Survey) {
    let Some(consumers) = &survey.consumers else { return };
    let mut counts = vec![0; survey.queues.len()];
    consumers.iter().filter_map(|consumer| consumer.queue).for_each(|place| counts[place] += 1);
    survey.queues.iter_mut().zip(counts).for_each(|(queue, count)| queue.consumers = Some(count));
}

/// Whether the queue list is short because of permissions, and not because queues were deleted meanwhile.
/// A monitoring user sees every vhost, but the contents only of those it has permissions in.
async fn hides_vhosts(http: &Http) -> bool {
    let matching = async |objects, name| {
        let query = [("page", "1"), ("page_size", "1"), ("columns", "name"), ("disable_stats", "true")];
        let query = [&query[..], &[("name", name), ("use_regex", "true")]].concat();
        http.json::<Value>(&["api", objects], &query).await.ok()?["filtered_count"].as_u64()
    };
    let (vhosts, open) = (matching("vhosts", "").await, matching("exchanges", r"^amq\.direct$").await);
    vhosts.zip(open).is_none_or(|(vhosts, open)| open < vhosts)
}

/// The sum over the queues, or the broker's own total where not every queue was read.
fn backlog(survey: &Survey, overview: &Value, partly_read: bool) -> Option<u64> {
    let summed: Option<u64> = survey.queues.iter().filter_map(|queue| queue.backlog()).sum1();
    if !partly_read {
        return summed.or(survey.queues.is_empty().then_some(0));
    }
    let held: u64 = survey.queues.iter().filter_map(|queue| Some(queue.traffic.as_ref()?.messages)).sum();
    let unread = overview["queue_totals"]["messages"].as_u64()?.saturating_sub(held);
    Some(summed.unwrap_or(0) + unread)
}
