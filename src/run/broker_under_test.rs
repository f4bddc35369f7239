//! The broker that a run takes place on, from starting or reaching it to leaving it as it was.

use serde_json::json;
use tokio::sync::Mutex;

use super::abilities;
use super::policies::{self, InForce, OWN_PRIORITY};
use super::preflight::{self, installation};
use super::runner::Runner;
use crate::broker::{Access, Address, Existing, Offered, PrivateBroker, PrivateSpec, Workspace};
use crate::error::{Error, Result};
use crate::probe::Probe;
use crate::rabbitmq::Version;
use crate::results::BrokerInfo;
use crate::results::steady::Statistics;
use crate::scenario::{Layout, Routing, Workload};
use crate::topology::{Namespace, Needs, Topology};
use crate::transport::loopback_sources;

const POLICY_NAME: &str = "queuecost";

pub enum Ownership {
    Private(Box<Mutex<PrivateBroker>>),
    Existing(Box<Workspace>),
}

pub struct BrokerUnderTest {
    pub address: Address,
    pub access: Access,
    pub probe: Probe,
    pub ownership: Ownership,
    pub in_force: InForce,
    statistics: Option<Statistics>,
}

fn private_spec(workload: &Workload, connections: u64, version: Version) -> PrivateSpec {
    let (broker, groups) = (&workload.run.broker, || workload.groups.iter());
    let mut config = broker.config();
    if groups().any(|group| !group.queues.durable) && !version.permits_transient_queues() {
        config.entry("deprecated_features.permit.transient_nonexcl_queues".into()).or_insert("true".into());
    }
    let mut erlang_flags = format!("+Q {}", (4 * connections).max(65_536));
    if let Some(timeout) = broker.consumer_timeout {
        config.insert("consumer_timeout".into(), timeout.as_ms().to_string());
        erlang_flags.push_str(" -rabbit channel_tick_interval 1000");
    }
    config.extend(workload.mqtt_prefetch().map(|prefetch| ("mqtt.prefetch".into(), prefetch.to_string())));
    config.extend(broker.memory.map(|memory| ("total_memory_available_override_value".into(), memory.0.to_string())));
    let config = config.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
    let hashes = groups().any(|group| matches!(group.layout, Layout::Sharded(_, Routing::ConsistentHash)));
    let plugins = Vec::from_iter(hashes.then_some("rabbitmq_consistent_hash_exchange"));
    let mqtt = || groups().flat_map(|group| group.mqtt());
    let offered = Offered { mqtt: mqtt().next().is_some(), websocket: mqtt().any(|it| it.websocket), tls: broker.tls };
    PrivateSpec { nodes: broker.nodes, config, offered, plugins, erlang_flags }
}

impl BrokerUnderTest {
    pub async fn open(runner: &Runner<'_>, workload: &Workload) -> Result<Self> {
        let groups = Topology::of(workload, None, runner.shares());
        match runner.existing {
            None => runner.unless_interrupted(Self::start(runner, workload, &groups)).await,
            Some(existing) => Self::join(runner, existing, workload, &groups).await,
        }
    }

    async fn start(runner: &Runner<'_>, workload: &Workload, groups: &[Topology]) -> Result<Self> {
        let connections = Needs::of(groups).connections();
        let installation = installation(runner, workload).await?;
        let version = Version::parse(&installation.version().unwrap_or_default());
        let broker = PrivateBroker::start(&installation, &private_spec(workload, connections, version)).await?;
        let address = Address { sources: loopback_sources(connections), ..broker.address() };
        let access = address.reach().await?;
        let strategy = workload.run.broker.config().swap_remove("vm_memory_calculation_strategy");
        let probe = Probe::open(access.clone(), Some(&broker), strategy.is_some_and(|it| it != "rss")).await?;
        preflight::check_broker(runner, groups, &access, &probe).await?;
        let in_force = policies::find(groups, &access, true).await?;
        let ownership = Ownership::Private(Mutex::new(broker).into());
        Ok(Self { address, access, probe, ownership, in_force, statistics: None })
    }

    async fn join(runner: &Runner<'_>, existing: &Existing, workload: &Workload, groups: &[Topology]) -> Result<Self> {
        let look = async {
            let access = existing.address.reach().await?;
            let probe = Probe::open(access.clone(), None, false).await?;
            preflight::check_broker(runner, groups, &access, &probe).await?;
            let statistics = probe.statistics().await;
            Ok((access, probe, statistics))
        };
        let (mut access, mut probe, statistics) = runner.unless_interrupted(look).await?;
        // Not to be interrupted: it would leave a vhost behind.
        let workspace = Workspace::take(&access, &existing.prefix).await?;
        let vhost = &workspace.claim.vhost;
        access.amqp = access.amqp.iter().map(|endpoint| endpoint.in_vhost(vhost)).collect();
        probe.enter_vhost(vhost);
        let vet = async {
            preflight::check_vhost(groups, &access).await?;
            let mut groups = Topology::of(workload, workspace.namespace().as_ref(), runner.shares());
            groups.iter_mut().for_each(|group| group.place(vhost, group.bounds));
            abilities::check_mqtt_listeners(&groups, &existing.address, vhost).await?;
            policies::find(&groups, &access, false).await
        };
        let in_force = match runner.unless_interrupted(vet).await {
            Ok(in_force) => in_force,
            Err(error) => return workspace.release().await.and(Err(error)),
        };
        runner.observer.say(&match &workspace.claim.prefix {
            Some(prefix) => format!("working in vhost {vhost}, under the prefix {prefix}"),
            None => format!("working in the new vhost {vhost}"),
        });
        in_force.notes.iter().for_each(|note| runner.observer.say(note));
        let (address, ownership) = (existing.address.clone(), Ownership::Existing(workspace.into()));
        Ok(Self { address, access, probe, ownership, in_force, statistics })
    }

    /// Present when the vhost is not the run's own.
    pub fn namespace(&self) -> Option<Namespace> {
        if let Ownership::Existing(workspace) = &self.ownership { workspace.namespace() } else { None }
    }

    pub fn private(&self) -> Option<&Mutex<PrivateBroker>> {
        if let Ownership::Private(broker) = &self.ownership { Some(broker) } else { None }
    }

    pub fn describe(&self) -> BrokerInfo {
        BrokerInfo {
            rabbitmq_version: self.access.server.version.clone(),
            erlang_version: self.access.server.erlang_version.clone(),
            private: self.private().is_some(),
            sources: self.probe.sources(),
            nodes: self.probe.limits(),
            statistics: self.statistics.clone(),
        }
    }

    /// Puts the scenario's policy in place, or takes it away.
    pub async fn set_policy(&self, topology: &Topology, present: bool) -> Result<()> {
        let definition = &topology.queues.policy;
        if definition.is_empty() {
            return Ok(());
        }
        let stem = match &self.ownership {
            Ownership::Private(_) => POLICY_NAME.to_owned(),
            Ownership::Existing(workspace) => workspace.claim.policy(),
        };
        let name = topology.name.iter().fold(stem, |stem, group| format!("{stem}.{group}"));
        let management = self.access.require_management()?;
        let path = ["api", "policies", &self.access.amqp[0].uri.vhost, &name];
        let policy = json!({ "pattern": topology.policy_pattern(), "apply-to": "queues", "priority": OWN_PRIORITY, "definition": definition });
        match if present { management.put(&path, &policy).await } else { management.delete(&path).await } {
            Err(failure) if failure.is_denied() && !present => Ok(()),
            Err(failure) if failure.is_denied() => {
                Err(Error::run("this user may not set `queues.policy`").help("give it the policymaker tag"))
            }
            outcome => outcome.map_err(|failure| failure.error.during("`queues.policy`")),
        }
    }

    /// Where the run's objects could not be deleted its marks stay too, so that `clean` finds them.
    pub async fn close(self, tidy: Result<()>) -> Result<()> {
        match self.ownership {
            Ownership::Private(_) => Ok(()),
            Ownership::Existing(workspace) => tidy.and(Ok(workspace))?.release().await,
        }
    }
}
