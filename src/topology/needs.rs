//! What a run will ask of the harness and of the broker, worked out before anything is created.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Share, Topology};
use crate::error::{Error, Result};
use crate::results::{Phase, Shape};
use crate::scenario::{QueueType, Scenario, Step};

/// The harness's own files, pipes, probes and administrative connections.
const HARNESS_OVERHEAD_FDS: u64 = 64;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Needs {
    pub shape: Shape,
    /// Churning clients connected at once, and in all.
    pub churn_connections: u64,
    pub churn_queues: u64,
    /// How many messages are planned; unknown when the load runs flat out.
    pub messages: Option<u64>,
}

impl Topology {
    pub fn churn_count(&self) -> u32 {
        self.scenario
            .churn
            .as_ref()
            .map_or(0, |churn| (churn.rate * self.scenario.longest_window().as_s()).round() as u32)
    }

    pub fn needs(&self) -> Needs {
        let scenario = &self.scenario;
        let queues = u64::from(scenario.queue_count());
        let side = self.side_queues().len() as u64;
        let publishes = scenario.load.is_some() || scenario.backlog.is_some();
        let publishers = if publishes { scenario.publishers.count.into() } else { 0 };
        let waves = scenario.consumers.added.iter().map(|added| added.per_queue).chain([scenario.consumers.per_queue]);
        let connections = |per_queue: u32| {
            let shares = (0..self.shares)
                .map(|index| Share { index, count: self.shares }.of(scenario.queue_count()).len() as u64);
            shares
                .map(|queues| (queues * u64::from(per_queue)).div_ceil(scenario.consumers.per_connection.into()))
                .sum::<u64>()
        };
        let consumer_connections: u64 = waves.map(connections).sum();
        let consumers = queues * scenario.consumers_per_queue();
        let loaded = match (&scenario.load, scenario.steps()) {
            (None, _) => Some(0.0),
            (Some(load), steps) => steps.map(|steps| {
                let more_s = load.warmup.as_s() + scenario.longest_window().as_s() - scenario.load_duration().as_s();
                steps[0].rate * more_s + steps.iter().map(Step::messages).sum::<f64>()
            }),
        };
        Needs {
            shape: Shape {
                clients: scenario.clients.count.into(),
                queues: queues + side,
                bindings: u64::from(self.binding_count()) + side,
                consumers,
                connections: publishers + consumer_connections,
                channels: publishers + consumers,
            },
            churn_connections: scenario
                .churn
                .as_ref()
                .map_or(0, |churn| ((churn.rate * churn.lifetime.as_s()).ceil() as u64).min(self.churn_count().into())),
            churn_queues: self.churn_count().into(),
            messages: loaded
                .map(|loaded| loaded.round() as u64 + scenario.backlog.as_ref().map_or(0, |backlog| backlog.messages)),
        }
    }

    /// Refuses a scenario that cannot be split between machines.
    pub fn check_shares(&self) -> Result<()> {
        let (scenario, shares) = (&self.scenario, self.shares);
        let obstacle = if shares == 1 {
            return Ok(());
        } else if self.queue_of(0).is_none() {
            "with fanout or consistent-hash routing a client has no one known queue, so no one machine sees both ends of its messages".to_owned()
        } else if scenario.queue_count() < shares {
            format!("it has only {} queues, and each share needs one", scenario.queue_count())
        } else if scenario.publishers.count < shares {
            format!(
                "it has only {} publishers, and each share needs one: raise `publishers.count`",
                scenario.publishers.count
            )
        } else if scenario.measure.plateau.is_some() {
            "`measure.plateau` ends the load at a time that the other shares cannot know".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::input(format!("{} cannot be split into {shares} shares: {obstacle}", scenario.full_name())))
    }
}

impl Needs {
    /// Of all the groups together.
    pub fn of(groups: &[Topology]) -> Self {
        let each = || groups.iter().map(Topology::needs);
        Self {
            shape: each().map(|needs| needs.shape).sum(),
            churn_connections: each().map(|needs| needs.churn_connections).sum(),
            churn_queues: each().map(|needs| needs.churn_queues).sum(),
            messages: each().map(|needs| needs.messages).sum(),
        }
    }

    pub fn connections(&self) -> u64 {
        self.shape.connections + self.churn_connections
    }

    pub fn harness_fds(&self, shares: u32) -> u64 {
        self.connections().div_ceil(shares.into()) + HARNESS_OVERHEAD_FDS
    }

    /// Sockets, and the files that queues hold open, over the whole cluster.
    pub fn broker_fds(groups: &[Topology], major_version: u32, nodes: u64) -> u64 {
        groups.iter().map(|group| group.needs().broker_fds_of(&group.scenario, major_version, nodes)).sum()
    }

    fn broker_fds_of(&self, scenario: &Scenario, major_version: u32, nodes: u64) -> u64 {
        let messages_wait = scenario.backlog.is_some() || scenario.consumers.per_queue == 0;
        let each = match scenario.queues.kind {
            QueueType::Classic if scenario.messages.persistent && scenario.operations.restart => 2,
            QueueType::Classic if major_version < 4 => scenario.messages.persistent.into(),
            // From 4.0 a classic queue opens its file for any message that has to wait, and for no other.
            QueueType::Classic => messages_wait.into(),
            QueueType::Quorum => nodes.min(3),
            QueueType::Stream => 2 * nodes.min(3) + scenario.consumers_per_queue(),
        };
        let reached = self.messages.map_or(u64::MAX, |messages| messages.saturating_mul(scenario.copies()));
        self.connections() + each * self.shape.queues.min(reached)
    }

    /// Measured on RabbitMQ 4.2: 2 for a classic queue, 7 for a connection and 4 for a channel.
    pub fn erlang_processes(&self) -> u64 {
        2 * (self.shape.queues + self.churn_queues)
            + 7 * self.connections()
            + 4 * (self.shape.channels + self.churn_connections)
    }

    /// Less than any version has been seen to use, so that only a hopeless run is refused.
    pub fn least_memory_bytes(&self) -> u64 {
        (self.shape.queues * 10 + self.connections() * 15) << 10
    }

    /// A rough guess for 2 cores, without the drain: the fixed waits, and 1 ms for each queue, binding and connection.
    pub fn duration(groups: &[Topology]) -> Duration {
        let (scenario, Shape { queues, bindings, connections, .. }) = (&groups[0].scenario, Self::of(groups).shape);
        let phases: BTreeSet<_> = groups.iter().flat_map(|group| group.scenario.checkpoints()).collect();
        let settles = phases.into_iter().filter(|phase| *phase != Phase::Loaded).count() as u32;
        let warmup = scenario.load.as_ref().map_or(Duration::ZERO, |load| load.warmup.0);
        let outage = scenario.outage.as_ref().map_or(Duration::ZERO, |outage| warmup + outage.at.0 + outage.duration.0);
        let load = scenario.whole_load().0.max(outage);
        let boots = 1 + u32::from(scenario.operations.restart);
        let objects = queues + bindings + connections;
        let backlog: u64 =
            groups.iter().flat_map(|group| &group.scenario.backlog).map(|backlog| backlog.messages).sum();
        let work = 3.0 * f64::from(boots * scenario.broker.nodes) + objects as f64 / 1000.0 + backlog as f64 / 30_000.0;
        scenario.measure.settle.0 * settles + load + Duration::from_secs_f64(work)
    }
}
