//! The changes that `advise` tries on a design. Each is a few keys, and what is to be said of it.

use itertools::Itertools;

use super::change::Assignment;
use super::group::{Group, Layout};
use super::workload::Workload;
use crate::rabbitmq::{QueueType, Version};
use crate::results::advice::{Alternative, Effort};

/// The number of shards that is advised.
pub const SHARDS: u32 = 32;
const CONSUMERS_PER_CONNECTION: u32 = 1000;
const CONSUMERS_PER_CHANNEL: u32 = 100;
/// With fewer connections than this there is nothing to share.
const LEAST_CONNECTIONS: u64 = 20;
const MOST_CONCURRENCY: u32 = 200;
const COLLECTOR_OFF: &str = "management_agent.disable_metrics_collector";
const RATES: &str = "management.rates_mode";

/// Each key with its new value. An empty value unsets it.
type Keys = Vec<(&'static str, String)>;

macro_rules! keys {
    ($($key:literal = $value:expr),* $(,)?) => { vec![$(($key, $value.to_string())),*] };
}

/// Two remedies for the same part cannot be combined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Statistics,
    Version,
    Connections,
    Backlog,
    QueueType,
    Layout,
    Delivery,
}

pub struct Remedy {
    pub name: &'static str,
    pub part: Part,
    step: &'static str,
    effort: Effort,
    gives_up: &'static str,
    /// The keys for one group, if it applies there. A key of `[broker]` is set for the whole run.
    keys: fn(&Group) -> Option<Keys>,
    loses: fn(&Group) -> Option<&'static str>,
}

/// The cheap ones first.
pub const REMEDIES: [Remedy; 11] = [
    Remedy {
        name: "no-rates",
        part: Part::Statistics,
        step: "set management.rates_mode = none",
        effort: Effort::BrokerSetting,
        gives_up: "message rates in the management UI",
        keys: |group| {
            let unchanged = !collects(group) || group.run.broker.config().get(RATES).is_some_and(|mode| mode == "none");
            (!unchanged).then(|| keys!["broker.config.management.rates_mode" = "none"])
        },
        loses: |_| None,
    },
    Remedy {
        name: "no-statistics",
        part: Part::Statistics,
        step: "set management_agent.disable_metrics_collector = true, and monitor with Prometheus",
        effort: Effort::BrokerSetting,
        gives_up: "the figures and charts of the management UI and API",
        keys: |group| collects(group).then(|| keys!["broker.config.management_agent.disable_metrics_collector" = true]),
        loses: |_| None,
    },
    Remedy {
        name: "shared-connections",
        part: Part::Connections,
        step: "put up to 1000 consumers on each connection",
        effort: Effort::ServerCode,
        gives_up: "consumers that fail apart, since a lost connection takes them all",
        keys: |group| {
            can_share(group, group.consumers.per_connection)
                .then(|| keys!["consumers.per_connection" = CONSUMERS_PER_CONNECTION])
        },
        loses: |_| None,
    },
    Remedy {
        name: "shared-channels",
        part: Part::Connections,
        step: "put up to 1000 consumers on each connection, and 100 on each channel",
        effort: Effort::ServerCode,
        gives_up: "consumers that fail apart, since a lost or slow channel holds them all up",
        keys: |group| {
            let per_connection = group.consumers.per_connection.max(CONSUMERS_PER_CONNECTION);
            let shares =
                can_share(group, group.consumers.per_channel) && group.consumers.per_channel < CONSUMERS_PER_CHANNEL;
            shares.then(|| {
                keys!["consumers.per_connection" = per_connection, "consumers.per_channel" = CONSUMERS_PER_CHANNEL]
            })
        },
        loses: |_| None,
    },
    Remedy {
        name: "ttl",
        part: Part::Backlog,
        step: "give waiting messages a TTL, by policy",
        effort: Effort::BrokerSetting,
        gives_up: "messages that wait longer than the TTL",
        keys: |group| {
            let waits = group.backlog.is_some() || group.consumers.per_queue == 0 || group.clients.offline() > 0;
            let kept = !group.own_bounds().is_bounded() && !group.drops_for_offline() && group.load.is_some();
            // Any TTL that is shorter than the wait leaves no standing backlog, and this one shows within a run.
            (waits && kept && group.queues.kind != QueueType::Stream)
                .then(|| keys!["backlog" = "", "queues.policy.message-ttl" = 2000])
        },
        loses: |_| Some("those that wait longer than the TTL"),
    },
    Remedy {
        name: "classic-queues",
        part: Part::QueueType,
        step: "declare the quorum queues as classic ones",
        effort: Effort::ServerCode,
        gives_up: "replication, and the delivery limit",
        keys: |group| {
            let keys = keys!["queues.type" = "classic", "queues.arguments.x-delivery-limit" = ""];
            (group.queues.kind == QueueType::Quorum).then_some(keys)
        },
        loses: |group| (group.run.broker.nodes > 1).then_some("those on a node that is lost"),
    },
    Remedy {
        name: "newest-rabbitmq",
        part: Part::Version,
        step: "upgrade to the newest RabbitMQ",
        effort: Effort::BrokerVersion,
        gives_up: "what the newer version has removed",
        keys: |group| group.run.broker.version.as_ref().map(|_| keys!["broker.version" = ""]),
        loses: |_| None,
    },
    Remedy {
        name: "shards",
        part: Part::Layout,
        step: "hash the clients onto 32 queues",
        effort: Effort::ServerCode,
        gives_up: "isolation, since a slow client holds up the others on its shard",
        keys: |group| {
            (group.can_be_redesigned() && !group.has_remote_clients())
                .then(|| [sharded(group), workers(group)].concat())
        },
        loses: |_| None,
    },
    Remedy {
        name: "gateway",
        part: Part::Delivery,
        step: "hash the clients onto 32 queues, and connect them by WebSocket to two gateways that consume those",
        effort: Effort::EveryClient,
        gives_up: "simplicity, since you build and run the gateways; and the consumer timeout, since they hold absent \
                   clients' messages unacknowledged",
        keys: |group| {
            // With any limit on the prefetch, what is held for absent clients would stop their shard.
            let offline = if group.drops_for_offline() { "drop" } else { "hold" };
            let gateway = keys!["gateway.offline" = offline, "consumers.prefetch" = 0, "consumers.ack" = "each"];
            is_remote(group).then(|| {
                [sharded(group), gateway, keys!["consumers.protocol" = "", "consumers.transport" = ""]].concat()
            })
        },
        loses: |_| None,
    },
    Remedy {
        name: "mqtt",
        part: Part::Delivery,
        step: "connect the clients by MQTT, at QoS 1",
        effort: Effort::EveryClient,
        gives_up: "AMQP's rejecting, dead-lettering and queue arguments",
        keys: |group| {
            let session = if group.has_temporary_queues() { "clean" } else { "persistent" };
            let mqtt =
                keys!["mqtt.qos" = 1, "mqtt.session" = session, "messages.persistent" = true, "consumers.ack" = "each"];
            (is_remote(group) && group.mqtt_consumers.is_none())
                .then(|| [by_mqtt(group), limits_by_policy(group), mqtt].concat())
        },
        loses: |_| None,
    },
    Remedy {
        name: "mqtt-qos0",
        part: Part::Delivery,
        step: "connect the clients by MQTT, at QoS 0 and with no queue",
        effort: Effort::EveryClient,
        gives_up: "acknowledgements, and messages for absent or slow clients",
        keys: |group| {
            let mqtt = keys!["mqtt.qos" = 0, "mqtt.session" = "clean", "backlog" = "", "queues.policy" = ""];
            (is_remote(group) && !group.has_only_mailboxes()).then(|| [by_mqtt(group), mqtt].concat())
        },
        loses: |group| match (group.drops_for_offline(), group.consumers.ack) {
            (true, super::Ack::Auto) => None,
            (true, _) => Some("those for a client that falls behind"),
            (false, _) => Some("those for absent clients"),
        },
    },
];

fn collects(group: &Group) -> bool {
    group.run.broker.config().get(COLLECTOR_OFF).is_none_or(|off| off != "true")
}

/// Whether there are many connections or channels, with this many consumers on each, and one program could have them.
fn can_share(group: &Group, sharing: u32) -> bool {
    let consumers = u64::from(group.queue_count()) * group.consumers_per_queue();
    let many = consumers / u64::from(sharing) >= LEAST_CONNECTIONS && sharing < CONSUMERS_PER_CONNECTION;
    many && !group.has_remote_clients() && group.mqtt_consumers.is_none() && group.gateway.is_none()
}

fn is_remote(group: &Group) -> bool {
    group.can_be_redesigned() && group.has_remote_clients() && group.gateway.is_none()
}

fn sharded(group: &Group) -> Keys {
    let mut keys = keys![
        "queues.layout" = "sharded",
        "queues.count" = SHARDS,
        "queues.routing" = "",
        "queues.name" = "",
        "queues.routing_key" = "",
        "queues.exclusive" = "",
        "queues.auto_delete" = "",
    ];
    let in_all = |length| u64::from(length) * u64::from(group.clients.count.div_ceil(SHARDS));
    keys.extend(
        group.keys.queues.max_length.map(|length| ("queues.max_length", in_all(length).min(1_000_000_000).to_string())),
    );
    keys
}

/// A shard's consumer does the work of many clients' own.
fn workers(group: &Group) -> Keys {
    let at_once = (group.clients.count.div_ceil(SHARDS) * group.consumers.concurrency).min(MOST_CONCURRENCY);
    let prefetch = if group.consumers.prefetch == 0 { 0 } else { at_once.max(group.consumers.prefetch.into()) };
    if group.has_work() {
        keys!["consumers.concurrency" = at_once, "consumers.prefetch" = prefetch]
    } else {
        Vec::new()
    }
}

fn by_mqtt(group: &Group) -> Keys {
    let old = group.run.broker.version.as_deref().is_some_and(|version| !Version::parse(version).has_mqtt_5());
    let mut keys = keys!["consumers.protocol" = "mqtt", "consumers.per_connection" = "", "consumers.per_channel" = ""];
    let declared = ["queues.durable", "queues.exclusive", "queues.auto_delete", "queues.expires"];
    let limits = ["queues.message_ttl", "queues.max_length", "queues.overflow"];
    keys.extend(declared.into_iter().chain(limits).map(|key| (key, String::new())));
    keys.extend(old.then(|| ("mqtt.version", "3.1.1".to_owned())));
    keys
}

fn limits_by_policy(group: &Group) -> Keys {
    let queues = &group.keys.queues;
    let limits = [
        ("queues.policy.message-ttl", queues.message_ttl.map(|ttl| ttl.as_ms().to_string())),
        ("queues.policy.max-length", queues.max_length.map(|length| length.to_string())),
        ("queues.policy.overflow", queues.overflow.map(|mode| mode.to_string())),
    ];
    limits.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

impl Group {
    /// Whether it has a queue and a consumer for each of many clients.
    pub fn can_be_redesigned(&self) -> bool {
        self.layout == Layout::PerClient && self.clients.count > SHARDS && self.consumers.per_queue > 0
    }
}

impl Remedy {
    /// The alternative, and its keys, for the groups that can take it. With none, it is why the last could not, if any tried.
    pub fn on(&self, design: &Workload) -> Result<(Alternative, Vec<Assignment>), Option<String>> {
        let (mut sets, mut loses, mut refusal) = (Vec::new(), None, None);
        for (group, keys) in design.groups.iter().filter_map(|group| Some((group, (self.keys)(group)?))) {
            let set = |(key, value): (&str, String)| match key.starts_with("broker.") {
                true => Assignment::new(key, value),
                false => group.set(key, value),
            };
            let own = keys.into_iter().map(set).collect_vec();
            match design.with(own.clone()) {
                Ok(_) => {
                    sets.extend(own);
                    loses = loses.or((self.loses)(group));
                }
                Err(error) => refusal = error.message.find('`').map(|key| error.message[key..].to_owned()),
            }
        }
        let (name, steps, gives_up) = (self.name.into(), vec![self.step.into()], vec![self.gives_up.into()]);
        let alternative = Alternative { name, steps, effort: self.effort, gives_up, loses: loses.map(str::to_owned) };
        if sets.is_empty() { Err(refusal) } else { Ok((alternative, sets)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::{Overrides, bundled, load};

    fn alternatives(name: &str, changes: &str) -> Vec<(Alternative, Workload)> {
        let sets = changes.split_whitespace().map(|change| change.parse().unwrap()).collect();
        let design = load(&[name.to_owned()], &Overrides { sets, sweeps: Vec::new() }).unwrap().remove(0);
        REMEDIES
            .iter()
            .flat_map(|remedy| remedy.on(&design))
            .map(|(it, sets)| (it, design.with(sets).unwrap()))
            .collect()
    }

    fn names(name: &str, changes: &str) -> String {
        alternatives(name, changes).iter().map(|(alternative, _)| &alternative.name).join(" ")
    }

    #[test]
    fn desktops_keep_a_connection_each_and_programs_may_share() {
        assert_eq!(names("per-client-6000", ""), "no-rates no-statistics gateway mqtt mqtt-qos0");
        let shared = "no-rates no-statistics shared-connections shared-channels shards";
        assert_eq!(names("per-client-6000", "clients.remote=false"), shared);
        assert_eq!(names("shards-32", ""), "no-rates no-statistics shared-connections shared-channels");
    }

    #[test]
    fn a_loss_counts_only_if_the_design_keeps_those_messages_today() {
        let losing = |changes| {
            alternatives("per-client-6000", changes)
                .into_iter()
                .filter(|(it, _)| it.loses.is_some())
                .map(|(it, _)| it.name)
                .join(" ")
        };
        assert_eq!(losing("queues.type=quorum broker.nodes=3 backlog.per_client=5"), "ttl classic-queues");
        assert_eq!([losing(""), losing("queues.exclusive=true consumers.ack=auto")], ["mqtt-qos0", ""]);
    }

    #[test]
    fn every_alternative_to_a_bundled_design_is_another_design_with_the_same_clients() {
        for (name, _) in bundled::ALL {
            let design = load(&[(*name).to_owned()], &Overrides::default()).unwrap().remove(0);
            for (alternative, workload) in alternatives(name, "") {
                assert_ne!(workload.settings(), design.settings(), "{name}: {}", alternative.name);
                assert_eq!(workload.groups[0].clients.count, design.groups[0].clients.count);
            }
        }
    }
}
