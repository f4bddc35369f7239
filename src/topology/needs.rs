//! What a run will ask of the harness and of the broker, worked out before anything is created.

use std::time::Duration;

use super::{Share, Topology};
use crate::error::{Error, Result};
use crate::results::{Phase, Shape};
use crate::scenario::{Load, QueueType, Via};

/// The harness's own files, pipes, probes and administrative connections.
const HARNESS_OVERHEAD_FDS: u64 = 64;

#[derive(Debug, Clone, Copy, PartialEq, derive_more::Add, derive_more::Sum)]
pub struct Needs {
    pub shape: Shape,
    /// Churning clients connected at once, and in all.
    pub churn_connections: u64,
    pub churn_queues: u64,
    /// Connections to gateways, which the broker does not see.
    pub gateway_clients: u64,
}

impl Topology {
    /// How many messages are planned; unknown when the load runs flat out.
    pub fn messages(&self) -> Option<u64> {
        Some(self.load.as_ref().map_or(Some(0.0), Load::messages)?.round() as u64 + self.backlog.unwrap_or(0))
    }

    /// The most copies that its queues can be sent.
    pub fn most_copies(&self) -> u64 {
        self.messages().map_or(u64::MAX, |messages| messages.saturating_mul(self.copies()))
    }

    pub fn needs(&self) -> Needs {
        let (declared, side) = (u64::from(self.declared_queues()), self.side_queues().len() as u64);
        let publishers = if self.load.is_some() || self.backlog.is_some() { self.publishers.count.into() } else { 0 };
        let waves = self.consumers.added.iter().map(|added| added.per_queue).chain([self.consumers.per_queue]);
        let consumers = self.read_queue_count(Share::WHOLE) * self.consumers_per_queue();
        let sessions = if self.has_temporary_queues() { self.read_queue_count(Share::WHOLE) } else { 0 };
        let reply_queues =
            if self.reply.as_ref().is_some_and(|reply| reply.via == Via::QueuePerPublisher) { publishers } else { 0 };
        let channels = |clients: u64, mqtt: Option<_>| if mqtt.is_some() { 0 } else { clients };
        let staying = self.churn.as_ref().map_or(0, |churn| (churn.rate * churn.lifetime.as_s()).ceil() as u64);
        Needs {
            shape: Shape {
                clients: self.clients.count.into(),
                queues: declared + side + sessions + reply_queues,
                exclusive_queues: sessions + reply_queues,
                bindings: u64::from(self.binding_count()) + side + sessions,
                consumers,
                connections: publishers
                    + waves.clone().map(|per_queue| self.reader_connections(per_queue)).sum::<u64>(),
                channels: channels(publishers * u64::from(self.publishers.channels), self.mqtt_publishers)
                    + channels(waves.map(|per_queue| self.reader_channels(per_queue)).sum(), self.mqtt_consumers),
            },
            churn_connections: staying.min(self.churn_count().into()),
            churn_queues: self.churn_count().into(),
            gateway_clients: self.gateway_clients(),
        }
    }

    /// Sockets, and the files that queues hold open, over the whole cluster.
    pub fn broker_fds(&self, major_version: u32, nodes: u64) -> u64 {
        let each = match self.queues.kind {
            _ if self.has_only_mailboxes() => 0,
            QueueType::Classic if self.persistent && self.run.operations.restart => 2,
            QueueType::Classic if major_version < 4 => self.persistent.into(),
            // From 4.0 a classic queue opens its file for any message that has to wait, and for no other.
            QueueType::Classic => (self.backlog.is_some() || self.consumers.per_queue == 0).into(),
            QueueType::Quorum => nodes.min(3),
            QueueType::Stream => 2 * nodes.min(3) + self.consumers_per_queue(),
        };
        let needs = self.needs();
        let unread = u64::from(self.declared_queues()).saturating_sub(self.read_queue_count(Share::WHOLE));
        needs.connections() + (each * needs.shape.queues.min(self.most_copies())).max(unread.min(self.most_copies()))
    }

    /// Refuses a scenario that cannot be split between machines.
    pub fn check_shares(&self) -> Result<()> {
        let (shares, queues, publishers) = (self.shares, self.queue_count(), self.publishers.count);
        let obstacle = match self.queue_of(0) {
            _ if shares == 1 => return Ok(()),
            _ if self.gateway.is_some() => "its gateways listen on this machine's loopback only",
            None => {
                "with fanout or consistent-hash routing a client has no one known queue, so no one machine sees both \
                 ends of its messages"
            }
            _ if queues < shares => &format!("it has only {queues} queues, and each share needs one"),
            _ if (1..shares).contains(&publishers) => {
                &format!("it has only {publishers} publishers, and each share needs one: raise `publishers.count`")
            }
            _ if self.run.plateau_from.is_none() => return Ok(()),
            _ => "`measure.plateau` ends the load at a time that the other shares cannot know",
        };
        Err(Error::input(format!("{} cannot be split into {shares} shares: {obstacle}", self.full_name())))
    }
}

impl Needs {
    /// Of all the groups together.
    pub fn of(groups: &[Topology]) -> Self {
        groups.iter().map(Topology::needs).sum()
    }

    pub fn connections(&self) -> u64 {
        self.shape.connections + self.churn_connections
    }

    pub fn harness_fds(&self, shares: u32) -> u64 {
        self.connections().div_ceil(shares.into()) + self.gateway_clients + HARNESS_OVERHEAD_FDS
    }

    /// Measured on RabbitMQ 4.2: 2 for a classic queue, 7 for a connection and 4 for a channel.
    pub fn erlang_processes(&self) -> u64 {
        let channels = self.shape.channels + self.churn_connections;
        2 * (self.shape.queues + self.churn_queues) + 7 * self.connections() + 4 * channels
    }

    /// Less than any version has been seen to use, so that only a hopeless run is refused.
    pub fn least_memory_bytes(&self) -> u64 {
        ((self.shape.queues - self.shape.exclusive_queues) * 10 + self.connections() * 15) << 10
    }

    /// A rough guess for 2 cores, without the drain: the fixed waits, and 1 ms for each queue, binding and connection.
    pub fn duration(groups: &[Topology]) -> Duration {
        let (run, Shape { queues, bindings, connections, .. }) = (&groups[0].run, Self::of(groups).shape);
        let settles = |phase: &&Phase| **phase != Phase::Loaded && groups.iter().any(|group| group.has_phase(**phase));
        let warmup = groups[0].load.as_ref().map_or(Duration::ZERO, |load| load.warmup.0);
        let outage = run.outage.as_ref().map_or(Duration::ZERO, |outage| warmup + outage.at.0 + outage.duration.0);
        let waits = run.settle.0 * Phase::CHECKPOINTS.iter().filter(settles).count() as u32;
        let boots = f64::from((1 + u32::from(run.operations.restart)) * run.broker.nodes);
        let backlog: u64 = groups.iter().filter_map(|group| group.backlog).sum();
        let work = 3.0 * boots + (queues + bindings + connections) as f64 / 1000.0 + backlog as f64 / 30_000.0;
        waits + groups[0].whole_load().0.max(outage) + Duration::from_secs_f64(work)
    }
}
