//! Refuses what a broker's version, plugins or settings rule out.

use crate::broker::{Address, greet_mqtt};
use crate::error::{Error, Result};
use crate::rabbitmq::{Version, mqtt};
use crate::scenario::{Group, QueueType, Size, Workload};
use crate::topology::Topology;

/// Refuses what a private broker of this version cannot do.
pub fn check_version(workload: &Workload, version: Version) -> Result<()> {
    workload.groups.iter().try_for_each(|group| check_group(group, version).map_err(|it| it.during(group.full_name())))
}

fn check_group(group: &Group, version: Version) -> Result<()> {
    check_mqtt_version(group, version)?;
    let timed_out = group.queues.kind == QueueType::Quorum || version.times_out_classic_consumers();
    if group.run.broker.consumer_timeout.is_some() && !timed_out {
        return Err(Error::input("from RabbitMQ 4.3 only quorum queues have a consumer timeout")
            .help("set queues.type = \"quorum\", or an earlier broker.version"));
    }
    let configured = group.run.broker.config().get("max_message_size").and_then(|size| size.parse().ok());
    let limit = configured.unwrap_or(Size(if version.major() < 4 { 128 << 20 } else { 16 << 20 }));
    match group.largest_message() {
        size if size <= limit => Ok(()),
        size => Err(Error::input(format!("`messages.size` of {size} is above the broker's limit of {limit}"))
            .help(format!("raise it with broker.config.max_message_size = {}", size.0))),
    }
}

fn check_mqtt_version(group: &Group, version: Version) -> Result<()> {
    if !version.has_mqtt_5() && group.mqtt().any(|mqtt| mqtt.version == mqtt::Version::V5) {
        return Err(Error::input(format!("MQTT 5 needs RabbitMQ 3.13 or later, and this is {version}"))
            .help("set mqtt.version = \"3.1.1\""));
    }
    if !version.has_native_mqtt() && group.mqtt_consumers.is_some_and(|mqtt| mqtt.qos == 0 && mqtt.persistent) {
        return Err(Error::input(format!("RabbitMQ {version} keeps no MQTT session at QoS 0"))
            .help("set mqtt.session = \"clean\""));
    }
    Ok(())
}

/// Refuses what an existing broker cannot be made to do.
pub async fn check_existing(workload: &Workload, address: &Address) -> Result<()> {
    let run = &workload.run;
    let private_only = [
        ("outage", run.outage.is_some()),
        ("operations.restart", run.operations.restart),
        ("broker.consumer_timeout", run.broker.consumer_timeout.is_some()),
        ("broker.config", !run.broker.config.is_empty()),
        ("broker.path", run.broker.path.is_some()),
        ("broker.tls", run.broker.tls),
        ("broker.memory", run.broker.memory.is_some()),
    ];
    if let Some((key, _)) = private_only.into_iter().find(|(_, set)| *set) {
        return Err(Error::input(format!("`{key}` needs a private broker, and --url gives an existing one")));
    }
    for group in workload.groups.iter().filter(|group| group.uses_mqtt()) {
        let vhost = &address.endpoints()?[0].uri.vhost;
        let listeners = group.mqtt().map(|mqtt| address.mqtt_endpoints(mqtt.websocket, vhost));
        let listeners = listeners.collect::<Result<Vec<_>>>()?.concat();
        check_prefetch(group)?;
        check_mqtt_version(group, address.reach().await?.server.series())?;
        greet_mqtt(&listeners).await?;
    }
    Ok(())
}

/// No client can read the broker's `mqtt.prefetch`, and only version 5 can ask for less.
fn check_prefetch(group: &Group) -> Result<()> {
    let Some(mqtt::Options { version, qos: 1, .. }) = group.mqtt_consumers else { return Ok(()) };
    let least = if version == mqtt::Version::V5 { 1 } else { mqtt::PREFETCH };
    if (least..=mqtt::PREFETCH).contains(&group.mqtt_prefetch()) {
        return Ok(());
    }
    Err(Error::input("`consumers.prefetch` would have no effect, because the broker's own mqtt.prefetch decides")
        .help(format!("leave it at {}, or use a private broker", mqtt::PREFETCH)))
}

/// MQTT needs a vhost of the run's own. A login to that vhost also shows that the listener is this broker's.
pub async fn check_mqtt_listeners(groups: &[Topology], address: &Address, vhost: &str) -> Result<()> {
    for (group, mqtt) in groups.iter().flat_map(|group| group.mqtt().map(move |mqtt| (group, mqtt))) {
        if group.namespace.is_some() {
            let why = "the broker names MQTT queues itself, and routes them through an exchange that others use";
            return Err(Error::run(format!("MQTT needs a vhost of the run's own, and none could be created: {why}"))
                .help("use a user with the administrator tag, and give --management-url"));
        }
        greet_mqtt(&address.mqtt_endpoints(mqtt.websocket, vhost)?).await?;
    }
    Ok(())
}
