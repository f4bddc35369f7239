//! Finds what a broker's owner has set that applies to a run's objects, and allows for it or refuses the run.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexSet;
use serde_json::Value;

use crate::broker::Access;
use crate::error::{Error, Result};
use crate::rabbitmq::{Bounds, Policies, Policy, QueueType, Target};
use crate::secrets;
use crate::topology::{Needs, Topology};

/// Only one policy applies to a queue, so the scenario's must outrank any that the vhost has.
pub const OWN_PRIORITY: i64 = 1_000_000;

/// What is in force on a run's queues.
#[derive(Debug, Clone, Default)]
pub struct InForce {
    /// For each group.
    pub bounds: Vec<Bounds>,
    /// This user may not read the policies.
    pub unread: bool,
    /// A sentence on each policy that applies.
    pub notes: IndexSet<String>,
}

/// The vhost's policies and operator policies. Absent if this user may not read them.
async fn read(access: &Access) -> Result<Option<[Policies; 2]>> {
    let Some(management) = &access.management else {
        return Ok(None);
    };
    let mut sets = [Policies::default(), Policies::default()];
    for (set, path) in sets.iter_mut().zip(["policies", "operator-policies"]) {
        match management.json::<Vec<Value>>(&["api", path, &access.amqp[0].uri.vhost], &[]).await {
            Ok(listed) => *set = Policies::listed(&listed, access.server.series()),
            Err(failure) if failure.is_denied() => return Ok(None),
            Err(failure) => return Err(failure.error.during("cannot read the vhost's policies")),
        }
    }
    Ok(Some(sets))
}

/// A private broker has no policy but the scenario's.
pub async fn find(groups: &[Topology], access: &Access, private: bool) -> Result<InForce> {
    let sets = if private { Some(Default::default()) } else { read(access).await? };
    let mut in_force = InForce { unread: sets.is_none(), ..InForce::default() };
    let (vhost, run_length) = (&access.amqp[0].uri.vhost, groups.iter().map(Topology::longest_drain).max());
    let run_length = Needs::duration(groups).saturating_add(run_length.unwrap_or_default());
    for topology in groups {
        let (mut bounds, notes) = match &sets {
            Some(sets) => Matching { topology, sets, vhost, applied: BTreeMap::new() }.all(run_length)?,
            None => unread(topology)?,
        };
        if topology.queues.kind == QueueType::Quorum {
            let limit = bounds.delivery_limit.or(access.server.series().default_delivery_limit());
            bounds.delivery_limit = limit.filter(|limit| *limit < u64::MAX);
        }
        in_force.bounds.push(bounds);
        in_force.notes.extend(notes);
    }
    Ok(in_force)
}

fn refusal(topology: &Topology, why: &str) -> Error {
    Error::run(format!("{} cannot run in this vhost: {why}", topology.full_name()))
        .help("use a --prefix that no policy matches, or a user with the administrator tag, who gets a new vhost")
}

/// Arguments keep messages from the owner's exchanges, but none can unset a policy's routing key for the retry queue.
fn unread(topology: &Topology) -> Result<(Bounds, Vec<String>)> {
    if topology.retry_delay.is_some() && topology.namespace.is_some() {
        let why = "this user cannot read its policies, and one could send what `retry.delay` holds to another queue";
        return Err(refusal(topology, why).help("give the user the monitoring tag, and add --management-url"));
    }
    let note = "this user cannot read the vhost's policies; none can take a message of the run to another queue, but \
                one may limit its queues";
    Ok((topology.bounds, vec![note.to_owned()]))
}

struct Matching<'a> {
    topology: &'a Topology,
    sets: &'a [Policies; 2],
    vhost: &'a str,
    /// By whether it is an operator policy, and its name.
    applied: BTreeMap<(bool, &'a str), &'a Policy>,
}

impl<'a> Matching<'a> {
    /// The vhost's policy and the operator's. `outranked` is whether the scenario's own policy is for this object.
    fn of(&mut self, name: &str, target: Target, outranked: bool) -> Result<[Option<&'a Policy>; 2]> {
        let mut both = [None; 2];
        for ((set, operator), found) in self.sets.iter().zip([false, true]).zip(&mut both) {
            let refuse = |why: String| refusal(self.topology, &why);
            let unknown = || refuse(format!("there is no telling which policy applies to {name}"));
            let Some(policy) = set.applying(self.vhost, name, target).ok_or_else(unknown)? else { continue };
            if outranked && !operator {
                if policy.priority >= OWN_PRIORITY {
                    return Err(refuse(format!("policy {} would outrank `queues.policy`", policy.name)));
                }
                continue;
            }
            if policy.keys().any(|key| key.starts_with("federation-")) {
                return Err(refuse(format!("policy {} would federate {name} with another broker", policy.name)));
            }
            *found = Some(policy);
            self.applied.insert((operator, &policy.name), policy);
        }
        Ok(both)
    }

    /// The limits on the group's queues, and a sentence on each policy.
    fn all(mut self, run_length: Duration) -> Result<(Bounds, Vec<String>)> {
        let topology = self.topology;
        let (queue, has_own) = (Target::Queue(topology.queues.kind), !topology.queues.policy.is_empty());
        let bounds = |policy: Option<&Policy>| policy.map(|policy| policy.bounds).unwrap_or_default();

        // Where policies differ from one queue to the next, the lowest of each limit is allowed for.
        let mut policies = Bounds::default();
        for name in (0..topology.queue_count()).map(|index| topology.queue_name(index)) {
            let [user, operator] = self.of(&name, queue, has_own)?;
            policies = policies.over(bounds(operator).over(bounds(user)));
        }
        for name in (0..topology.churn_count()).map(|arrival| topology.churn_queue(arrival).name) {
            self.of(&name, queue, has_own)?;
        }
        self.of(&topology.exchange(), Target::Exchange, false)?;
        for side in topology.side_queues() {
            self.of(&side.name, Target::Exchange, false)?;
            for policy in self.of(&side.name, queue, false)?.into_iter().flatten() {
                let reroutes =
                    side.name == topology.retry_queue() && policy.keys().any(|key| key == "dead-letter-routing-key");
                if reroutes || could_bind(policy.bounds, topology, run_length) {
                    let why = format!("policy {} could take messages from {}", policy.name, side.name);
                    return Err(refusal(topology, &why));
                }
            }
        }

        let note = |(&(operator, name), policy): (&(bool, &str), &&Policy)| {
            let whose = if operator { "operator policy" } else { "policy" };
            let definition = secrets::shown("", &policy.definition.to_string());
            format!("the vhost's {whose} {name} applies to the run's objects: {definition}")
        };
        let notes = self.applied.iter().map(note).collect();
        Ok((topology.bounds_under(policies), notes))
    }
}

/// Whether these limits could be reached by a queue that is sent every message and not read until the run's end.
fn could_bind(bounds: Bounds, topology: &Topology, run_length: Duration) -> bool {
    let (copies, passes) = (topology.most_copies(), |ms: u64| Duration::from_millis(ms) < run_length);
    bounds.max_length.is_some_and(|length| length < copies)
        || bounds.max_bytes.is_some_and(|bytes| bytes < copies.saturating_mul(topology.largest_message().0))
        || bounds.message_ttl_ms.is_some_and(passes)
        || bounds.expires_ms.is_some_and(passes)
}
