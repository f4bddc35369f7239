//! Finds out, without a broker, whether workloads can run and what each will take.

use std::collections::hash_map::{Entry, HashMap};

use crate::broker::Installation;
use crate::error::{Error, Exit, Result};
use crate::rabbitmq::Version;
use crate::report::format::{count, counted, duration};
use crate::run::check_version;
use crate::scenario::Workload;
use crate::topology::{Needs, Topology};

/// What a node holds before any queue exists.
const FRESH_NODE_FDS: u64 = 60;

/// A paragraph on each.
pub async fn check(workloads: &[Workload], shares: u32) -> Result<Vec<String>> {
    check_brokers(workloads).await?;
    workloads.iter().map(|workload| describe(workload, shares)).collect()
}

/// A version or a build that a workload names must be one that can be had, and able to run it.
async fn check_brokers(workloads: &[Workload]) -> Result<()> {
    let mut found = HashMap::new();
    for workload in workloads {
        let broker = &workload.run.broker;
        let named @ (version, path) = (broker.version.as_deref(), broker.path.as_deref());
        if named == (None, None) {
            continue;
        }
        if let Entry::Vacant(place) = found.entry(named) {
            let looked = Installation::look_for(version, path).await;
            place.insert(looked.map_err(|error| Error { exit: Exit::BadInput, ..error.during(workload.full_name()) })?);
        }
        found[&named].iter().try_for_each(|version| check_version(workload, Version::parse(version)))?;
    }
    Ok(())
}

fn describe(workload: &Workload, shares: u32) -> Result<String> {
    let groups = Topology::of(workload, None, shares);
    groups.iter().try_for_each(Topology::check_shares)?;
    let nodes = u64::from(workload.run.broker.nodes);
    let broker_fds =
        |major| count(groups.iter().map(|it| it.broker_fds(major, nodes)).sum::<u64>() + FRESH_NODE_FDS * nodes);
    let (own, on_3, on_4) = (count(Needs::of(&groups).harness_fds(shares)), broker_fds(3), broker_fds(4));
    let on_3 = if on_3 == on_4 { String::new() } else { format!(" ({on_3} on RabbitMQ 3)") };
    let fds = format!("{own} in the harness, {on_4} in the broker{on_3}");
    let lines = groups.iter().flat_map(describe_group).chain([("fds", fds), ("time", time(&groups))]);
    let lines: String = lines.map(|(label, value)| format!("  {label:<12} {value}\n")).collect();
    Ok(format!("{} is valid\n{lines}", workload.full_name()))
}

fn time(groups: &[Topology]) -> String {
    let fixed_s = Needs::duration(groups).as_secs_f64();
    match groups.iter().try_fold(0.0, |longest, group| Some(group.drain_s()?.max(longest))) {
        Some(drain_s @ 1.0..) => {
            format!("about {}, with {} to drain", duration((fixed_s + drain_s).round()), duration(drain_s.round()))
        }
        Some(_) => format!("about {}", duration(fixed_s.round())),
        None => {
            let longest = groups.iter().map(Topology::longest_drain).max().unwrap_or_default();
            format!("about {}, and up to {} to drain", duration(fixed_s.round()), duration(longest.as_secs_f64()))
        }
    }
}

fn describe_group(group: &Topology) -> impl Iterator<Item = (&'static str, String)> {
    let (needs, binding, exchange) = (group.needs(), group.binding(0), group.exchange_type());
    let (shape, list) = (needs.shape, group.clients.list.as_ref());
    let churned =
        if needs.churn_queues > 0 { format!(", and {} by churn", count(needs.churn_queues)) } else { String::new() };
    let weighted = list.map_or("", |list| if list.weights.is_some() { ", listed with weights" } else { ", listed" });
    let busiest = list.and_then(|list| {
        let weights = list.weights.as_ref()?;
        let (id, most) = list.ids.iter().zip(weights).rev().max_by(|a, b| a.1.total_cmp(b.1))?;
        Some(format!("; the busiest is {id}, with {:.2}% of the traffic", 100.0 * most / weights.iter().sum::<f64>()))
    });
    let (channels, consumers) = (counted(shape.channels, "channel"), counted(shape.consumers, "consumer"));
    let kind = if group.has_only_mailboxes() { "mailboxes".to_owned() } else { group.queues.kind.to_string() };
    let gateways = group.gateway.as_ref().map(|gateway| {
        ("gateways", format!("{}, with {}", gateway.count, counted(needs.gateway_clients, "connection")))
    });
    group
        .name
        .clone()
        .map(|name| ("group", name))
        .into_iter()
        .chain([
            ("clients", format!("{}{weighted}{}", count(shape.clients), busiest.unwrap_or_default())),
            ("queues", format!("{} {kind}, such as {}{churned}", count(shape.queues), binding.queue)),
            ("bindings", format!("{} on a {exchange} exchange, such as {:?}", count(shape.bindings), binding.key)),
            ("connections", format!("{}, with {channels} and {consumers}", count(needs.connections()))),
            ("messages", group.messages().map_or("as many as the broker takes".to_owned(), count)),
        ])
        .chain(gateways)
}
