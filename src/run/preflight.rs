//! Holds a run's needs against the harness's limits and the broker's, before anything is created.

use bytesize::ByteSize;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;

use super::abilities::{check_existing, check_version};
use super::room::{self, Room};
use super::runner::Runner;
use crate::broker::{Access, Http, HttpError, Installation, admin};
use crate::error::{Error, Result};
use crate::probe::{Probe, Reading};
use crate::rabbitmq::{Version, satisfies};
use crate::results::Gauge;
use crate::scenario::{WholeRun, Workload};
use crate::topology::{Needs, Topology};

const POOL: &str = "or share connections with consumers.per_connection";
/// What the broker opens and closes in passing.
const SPARE_FDS: f64 = 20.0;
/// An unlimited hard limit cannot be made the soft one, and Erlang sizes a table by it.
const MOST_OPEN_FILES: u64 = 1 << 20;

/// Raises the soft limit on open files, for the harness and the brokers that it starts.
fn raise_open_files(needed: u64) -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS refuses a limit above a system-wide one, so less is tried too.
    for wanted in [MOST_OPEN_FILES, 2 * needed, needed].map(|wanted| wanted.min(maximum.unwrap_or(u64::MAX))) {
        if current.is_some_and(|current| current < wanted)
            && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
        {
            break;
        }
    }
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

#[cfg(target_os = "linux")]
fn ports_per_address() -> Option<u64> {
    let range = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let (low, high) = range.trim().split_once(char::is_whitespace)?;
    Some(high.trim().parse::<u64>().ok()? - low.parse::<u64>().ok()? + 1)
}

/// The range that IANA sets aside, and macOS uses.
#[cfg(not(target_os = "linux"))]
fn ports_per_address() -> Option<u64> {
    Some(16_384)
}

fn lacks(run: &WholeRun, needs: String, help: &str) -> Result<()> {
    Err(Error::run(format!("{} needs {needs}", run.origin)).help(help))
}

pub async fn installation(runner: &Runner<'_>, workload: &Workload) -> Result<Installation> {
    let broker = &workload.run.broker;
    Installation::find(broker.version.as_deref(), broker.path.as_deref(), &|line| runner.observer.say(line)).await
}

/// Checks every scenario, so that the last does not fail after the first has run. Installs brokers too.
pub async fn check_before_starting(runner: &Runner<'_>, workloads: &[Workload], shares: u32) -> Result<()> {
    for workload in workloads {
        let groups = Topology::of(workload, None, shares);
        groups.iter().try_for_each(Topology::check_shares)?;
        let (run, needs) = (&workload.run, Needs::of(&groups));
        let (needed, limit) = (needs.harness_fds(shares), raise_open_files(needs.harness_fds(1)));
        if needed > limit {
            let help = format!("raise `ulimit -Hn` to {needed} or more, {POOL}");
            lacks(run, format!("{needed} open files in the harness, and the harness's hard limit is {limit}"), &help)?;
        }
        let Some(existing) = runner.existing else {
            if let Some(version) = runner.unless_interrupted(installation(runner, workload)).await?.version() {
                check_version(workload, Version::parse(&version))?;
            }
            continue;
        };
        let checked = runner.unless_interrupted(check_existing(workload, &existing.address)).await;
        checked.map_err(|error| error.during(&run.origin))?;
        let routes = (existing.address.sources.len().max(1) * existing.address.urls.len()) as u64;
        if let Some(ports) = ports_per_address().map(|ports| ports * routes).filter(|ports| needed > *ports) {
            let help = format!("add addresses with --source-address, use more machines with --shares, {POOL}");
            lacks(run, format!("{needed} local ports, and this machine has {ports}"), &help)?;
        }
    }
    Ok(())
}

/// An existing broker must be the one that the scenario describes, if it describes one.
fn check_described(run: &WholeRun, version: &str, nodes: usize) -> Result<()> {
    let (key, found) = match &run.broker.version {
        Some(wanted) if !satisfies(version, wanted) => ("version", format!("is RabbitMQ {version}")),
        _ if run.broker.nodes > 1 && run.broker.nodes as usize != nodes => ("nodes", format!("has {nodes}")),
        _ => return Ok(()),
    };
    Err(Error::input(format!("{} sets `broker.{key}`, and the broker at --url {found}", run.origin))
        .help("remove the key, or --url"))
}

pub async fn check_broker(runner: &Runner<'_>, groups: &[Topology], access: &Access, probe: &Probe) -> Result<()> {
    let (run, needs, nodes) = (&groups[0].run, Needs::of(groups), probe.read(None));
    if runner.existing.is_some() {
        check_described(run, &access.server.version, nodes.len())?;
    }
    let limit = u64::from(access.server.channel_max);
    for group in groups {
        let sharing = u64::from(group.consumers.per_connection).min(group.needs().shape.consumers);
        let (per_channel, publishing) = (u64::from(group.consumers.per_channel), group.publishers.channels.into());
        for (channels, help) in [
            (sharing.div_ceil(per_channel), format!("lower consumers.per_connection to {}", limit * per_channel)),
            (publishing, format!("lower publishers.channels to {limit}")),
        ] {
            if channels > limit {
                lacks(run, format!("{channels} channels on a connection, and the broker's limit is {limit}"), &help)?;
            }
        }
    }
    // Connections and queues are spread over the nodes that the clients are given.
    let (spread, connections) = (access.amqp.len() as f64, needs.connections() as f64);
    let fds: u64 =
        groups.iter().map(|group| group.broker_fds(access.server.series().major(), nodes.len() as u64)).sum();
    let port_limit = if runner.existing.is_some() && connections > 1000.0 { probe.port_limit().await } else { None };
    for Reading { node, gauges, limits, .. } in &nodes {
        for (what, gauge, added, limit) in [
            ("open files", Gauge::FileDescriptors, fds as f64 + SPARE_FDS, limits.file_descriptors),
            ("sockets", Gauge::Sockets, connections, limits.sockets),
            ("Erlang ports", Gauge::FileDescriptors, connections, port_limit),
            ("Erlang processes", Gauge::ErlangProcesses, needs.erlang_processes() as f64, limits.erlang_processes),
        ] {
            let needed = (gauges.get(&gauge).copied().unwrap_or(0.0) + added / spread).ceil();
            if let Some(limit) = limit.filter(|limit| needed > *limit) {
                let help = format!("raise the broker's limit to {needed} or more, {POOL}");
                lacks(run, format!("{needed} {what} on {node}, and the broker's limit is {limit}"), &help)?;
            }
        }
    }
    if runner.existing.is_some_and(|existing| !existing.allow_alarms) {
        let unknown = || Error::run("the broker does not give every node's memory and its limit").help(room::HELP);
        let (room, least) = (Room::of(&nodes).ok_or_else(unknown)?, needs.least_memory_bytes() as f64 / spread);
        if room.disk_bytes <= 0.0 {
            lacks(run, "disk space, and the broker is at or near its disk alarm".into(), room::HELP)?;
        } else if room.memory_bytes < least {
            let [least, left] = [least, room.memory_bytes].map(|bytes| ByteSize(bytes as u64));
            let needs =
                format!("at least {least} of memory, and the broker has {left} left below its memory alarm's margin");
            lacks(run, needs, room::HELP)?;
        }
    }
    Ok(())
}

/// How many of the listed objects have this value in this field.
async fn in_use(management: &Http, list: &[&str], field: &str, value: &str) -> Result<u64, HttpError> {
    // Channels are listed only with their statistics.
    let query: &[_] = if list[1] == "channels" { &[("columns", "user,vhost")] } else { &[("disable_stats", "true")] };
    let mut used = 0;
    management.each_item(list, query, |item| used += u64::from(item[field] == value)).await?;
    Ok(used)
}

/// The limits of the vhost and the user, less what is in use. A new vhost may get some by default.
pub async fn check_vhost(groups: &[Topology], access: &Access) -> Result<()> {
    let Some(management) = &access.management else {
        return Ok(());
    };
    let (needs, uri) = (Needs::of(groups), &access.amqp[0].uri);
    let declaring = admin::LEAST_CONNECTIONS.next_multiple_of(access.amqp.len()) as u64;
    let channels =
        (needs.shape.channels + needs.churn_connections).max(declaring * admin::CHANNELS_PER_CONNECTION as u64);
    let wanted: [(_, &[&str], _); 3] = [
        ("max-queues", &["api", "queues", &uri.vhost], needs.shape.queues + needs.churn_queues),
        ("max-connections", &["api", "connections"], needs.connections().max(declaring)),
        ("max-channels", &["api", "channels"], channels),
    ];
    for (whose, name) in [("vhost", &uri.vhost), ("user", &uri.authority.userinfo.username)] {
        let unreadable = |it: HttpError| it.error.during(format_args!("cannot read the limits of {whose} {name}"));
        let limits: Value = match management.json(&["api", &format!("{whose}-limits"), name], &[]).await {
            // A user who may not read a limit meets it as the broker's own refusal instead.
            Err(failure) if failure.is_refusal() => continue,
            limits => limits.map_err(unreadable)?,
        };
        for (key, list, needed) in wanted {
            let Some(limit) = limits[0]["value"][key].as_u64() else { continue };
            let used = in_use(management, list, whose, name).await.map_err(unreadable)?;
            if needed + used > limit {
                let needs = format!(
                    "{needed} more towards {key}, and the limit of {whose} {name} is {limit}, with {used} in use"
                );
                lacks(&groups[0].run, needs, "have the limit raised, or run fewer clients")?;
            }
        }
    }
    Ok(())
}
