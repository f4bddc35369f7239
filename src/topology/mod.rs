//! What one group creates on the broker: names, routes and arguments. Pure.

mod needs;
mod traffic;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use needs::Needs;

use crate::rabbitmq::Bounds;
use crate::scenario::{Consumers, Layout, Overflow, QueueType, Routing, Scenario, Template, Workload};

/// The argument that marks a queue or exchange on a shared vhost as one run's own.
pub const OWNER_ARGUMENT: &str = "x-queuecost-run";

/// What sets a run's objects apart in a vhost that others use too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Namespace {
    pub prefix: String,
    pub owner: String,
}

impl Namespace {
    /// An exchange that is never declared. What is sent to it is dropped, as if there were none.
    fn nowhere(&self) -> Value {
        json!(format!("{}queuecost.nowhere", self.prefix))
    }

    /// Marks a queue as the run's. An argument overrides a policy, so this also keeps any policy of the vhost's owner
    /// from dead-lettering the run's messages into the owner's queues.
    pub fn queue_arguments(&self) -> Map<String, Value> {
        let mark = (OWNER_ARGUMENT.to_owned(), json!(self.owner));
        Map::from_iter([mark, ("x-dead-letter-exchange".to_owned(), self.nowhere())])
    }

    /// The same for an exchange, and the messages that it cannot route.
    pub fn exchange_arguments(&self) -> Map<String, Value> {
        Map::from_iter([
            (OWNER_ARGUMENT.to_owned(), json!(self.owner)),
            ("alternate-exchange".to_owned(), self.nowhere()),
        ])
    }
}

/// One machine's part of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub index: u32,
    pub count: u32,
}

impl Share {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// Its part of `total` things.
    pub fn of(self, total: u32) -> Range<u32> {
        let bound = |index: u32| (u64::from(total) * u64::from(index)).div_ceil(self.count.into()) as u32;
        bound(self.index)..bound(self.index + 1)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Queue {
    pub name: String,
    pub durable: bool,
    pub arguments: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Binding {
    pub queue: String,
    pub exchange: String,
    pub key: String,
}

/// A queue that serves the others, behind a fanout exchange of the same name.
#[derive(Debug, Clone, PartialEq)]
pub struct SideQueue(pub Queue);

#[derive(Debug, Clone)]
pub struct Topology {
    pub scenario: Scenario,
    pub namespace: Option<Namespace>,
    /// The limits in force on its queues: the scenario's own, until the broker's are known.
    pub bounds: Bounds,
    /// Opens every name: the namespace's prefix, and then the group's name.
    prefix: String,
    shares: u32,
    name: Template,
    key: Template,
    shard_labels: Vec<String>,
}

impl Topology {
    pub fn new(scenario: &Scenario, namespace: Option<Namespace>, shares: u32) -> Self {
        let shards = if scenario.queues.layout == Layout::PerClient { 0 } else { scenario.queue_count() };
        let width = shards.saturating_sub(1).to_string().len().max(2);
        let group = scenario.group.iter().map(|group| format!("{group}."));
        Self {
            prefix: namespace.iter().map(|namespace| namespace.prefix.clone()).chain(group).collect(),
            name: scenario.queue_template(),
            key: scenario.key_template(),
            shard_labels: (0..shards).map(|shard| format!("{shard:0width$}")).collect(),
            scenario: scenario.clone(),
            namespace,
            bounds: scenario.bounds(),
            shares,
        }
    }

    /// One for each group.
    pub fn of(workload: &Workload, namespace: Option<&Namespace>, shares: u32) -> Vec<Self> {
        workload.groups.iter().map(|group| Self::new(group, namespace.cloned(), shares)).collect()
    }

    fn with_id<T>(&self, client: u32, read: impl FnOnce(&str) -> T) -> T {
        match &self.scenario.client_list {
            Some(list) => read(&list.ids[client as usize]),
            None => read(itoa::Buffer::new().format(client + 1)),
        }
    }

    fn shard_of(&self, id: &str) -> u32 {
        crc32fast::hash(id.as_bytes()) % self.scenario.queues.count
    }

    /// The one queue that a client's messages go to, where the harness can know it.
    pub fn queue_of(&self, client: u32) -> Option<u32> {
        match (self.scenario.queues.layout, self.scenario.routing()) {
            (Layout::PerClient, _) => Some(client),
            (Layout::Single, _) => Some(0),
            (Layout::Fanout, _) | (_, Some(Routing::ConsistentHash)) => None,
            (Layout::Sharded, _) => Some(self.with_id(client, |id| self.shard_of(id))),
        }
    }

    /// Appends a client's routing key, without allocating.
    pub fn write_key(&self, client: u32, out: &mut Vec<u8>) {
        self.with_id(client, |id| {
            let hashed = self.scenario.routing() == Some(Routing::ProducerHash);
            self.key.write(out, id, if hashed { &self.shard_labels[self.shard_of(id) as usize] } else { "" });
        });
    }

    pub fn exchange(&self) -> String {
        format!("{}{}", self.prefix, self.scenario.queues.exchange)
    }

    pub fn exchange_type(&self) -> &'static str {
        match (self.scenario.queues.layout, self.scenario.routing()) {
            (Layout::Fanout, _) => "fanout",
            (_, Some(Routing::ConsistentHash)) => "x-consistent-hash",
            (Layout::Sharded, _) => "topic",
            (Layout::Single, _) if self.key.has_client() => "topic",
            (Layout::Single | Layout::PerClient, _) => "direct",
        }
    }

    pub fn queue_name(&self, queue: u32) -> String {
        let name = match self.shard_labels.get(queue as usize) {
            Some(label) => self.name.render("", label),
            None => self.with_id(queue, |id| self.name.render(id, "")),
        };
        format!("{}{name}", self.prefix)
    }

    pub fn exchange_arguments(&self) -> Map<String, Value> {
        self.namespace.as_ref().map(Namespace::exchange_arguments).unwrap_or_default()
    }

    fn own_queue(&self, name: String, own: Map<String, Value>) -> Queue {
        let mut arguments = self.namespace.as_ref().map(Namespace::queue_arguments).unwrap_or_default();
        if self.namespace.is_some() && self.scenario.queues.kind == QueueType::Quorum {
            // Under the other strategy, which a policy could set, what cannot be dead-lettered stays.
            let asked = self.scenario.queues.policy.get("dead-letter-strategy").cloned();
            arguments.insert("x-dead-letter-strategy".into(), asked.unwrap_or(json!("at-most-once")));
        } else if self.scenario.queues.kind == QueueType::Stream {
            arguments.remove("x-dead-letter-exchange");
        }
        arguments.extend(own);
        Queue { name, durable: self.scenario.queues.durable, arguments }
    }

    /// A queue expires only while it has no consumer.
    pub fn queues_may_expire(&self) -> bool {
        let (scenario, Consumers { per_queue, crash_after, .. }) = (&self.scenario, &self.scenario.consumers);
        let unattended = *per_queue == 0
            || scenario.backlog.is_some()
            || crash_after.is_some()
            || scenario.broker.consumer_timeout.is_some()
            || scenario.outage.is_some();
        unattended && self.bounds.expires_ms.is_some()
    }

    /// The fewest messages that fill a queue.
    pub fn capacity(&self) -> u64 {
        let by_bytes = self.bounds.max_bytes.map(|bytes| bytes / self.scenario.largest_message().0);
        self.bounds.max_length.into_iter().chain(by_bytes).min().unwrap_or(u64::MAX)
    }

    /// Whether a full queue takes messages away, or refuses them without the publisher hearing of it.
    pub fn overflows_unseen(&self) -> bool {
        self.bounds.has_length_limit()
            && !(self.bounds.rejects_when_full() && self.scenario.publishers.confirm_window > 0)
    }

    /// Whether the limits in force could take messages away without the harness seeing it.
    pub fn may_discard(&self) -> bool {
        let (scenario, bounds) = (&self.scenario, self.bounds);
        let requeues = scenario.has_failures()
            || scenario.consumers.crash_after.is_some()
            || scenario.broker.consumer_timeout.is_some();
        bounds.lifetime_ms().is_some()
            || self.overflows_unseen()
            || (requeues && bounds.delivery_limit.is_some())
            || self.queues_may_expire()
    }

    /// Whether the clients can tell how many messages the queues hold.
    pub fn depth_is_known(&self) -> bool {
        let partly_refused = self.scenario.queues.layout == Layout::Fanout && self.bounds.rejects_when_full();
        let refused_ones_stay = self.bounds.overflow == Some(Overflow::RejectPublishDlx);
        !(self.may_discard() || self.scenario.outage.is_some() || partly_refused || refused_ones_stay)
    }

    pub fn queue(&self, queue: u32) -> Queue {
        let scenario = &self.scenario;
        let mut arguments = scenario.arguments();
        if scenario.has_dead_letter_queue() {
            let share = (u64::from(queue) * u64::from(self.shares) / u64::from(scenario.queue_count())) as u32;
            arguments.insert("x-dead-letter-exchange".into(), json!(self.dead_letter_queue(share)));
            if scenario.queues.layout == Layout::Fanout {
                // Tells the reader of the dead-letter queue whose copy this was.
                arguments.insert("x-dead-letter-routing-key".into(), json!(queue.to_string()));
            }
        }
        self.own_queue(self.queue_name(queue), arguments)
    }

    /// Each share has one, since only its ledger knows its messages.
    pub fn dead_letter_queue(&self, share: u32) -> String {
        format!("{}{}.dead-letters.{share}", self.prefix, self.scenario.queues.exchange)
    }

    /// Failed messages wait here under their own queue's name, by which they go back.
    pub fn retry_queue(&self) -> String {
        format!("{}.retries", self.exchange())
    }

    pub fn side_queues(&self) -> Vec<SideQueue> {
        let scenario = &self.scenario;
        let typed = || Map::from_iter([("x-queue-type".to_owned(), json!(scenario.queues.kind))]);
        let dead_letter_queues = if scenario.has_dead_letter_queue() { self.shares } else { 0 };
        let dead_letters = (0..dead_letter_queues).map(|share| self.own_queue(self.dead_letter_queue(share), typed()));
        let retries = scenario.retry_delay().map(|delay| {
            let mut arguments = typed();
            arguments
                .extend([("x-message-ttl".into(), json!(delay.as_ms())), ("x-dead-letter-exchange".into(), json!(""))]);
            self.own_queue(self.retry_queue(), arguments)
        });
        dead_letters.chain(retries).map(SideQueue).collect()
    }

    /// The queue that a churning client declares.
    pub fn churn_queue(&self, arrival: u32) -> Queue {
        let mut arguments = self.scenario.arguments();
        let expires = self.scenario.churn.as_ref().and_then(|churn| churn.expires);
        arguments.extend(expires.map(|expires| ("x-expires".to_owned(), json!(expires.as_ms()))));
        self.own_queue(format!("{}.churn.{arrival}", self.exchange()), arguments)
    }

    /// Matches the queues that the scenario's policy is for: no side queue, and not the run's sign of life.
    pub fn policy_pattern(&self) -> String {
        let exchange = regex::escape(&self.scenario.queues.exchange);
        format!(r"^{}(?!({exchange}\.(dead-letters\.\d+|retries)|queuecost\.alive)$)", regex::escape(&self.prefix))
    }

    pub fn binding_count(&self) -> u32 {
        if self.scenario.routing() == Some(Routing::ClientBindings) {
            self.scenario.clients.count
        } else {
            self.scenario.queue_count()
        }
    }

    pub fn binding(&self, index: u32) -> Binding {
        let client_key = || self.with_id(index, |id| self.key.render(id, ""));
        let (queue, key) = match (self.scenario.queues.layout, self.scenario.routing()) {
            (Layout::PerClient, _) => (index, client_key()),
            (_, Some(Routing::ClientBindings)) => (self.with_id(index, |id| self.shard_of(id)), client_key()),
            // The key of such a binding is the queue's weight on the ring.
            (_, Some(Routing::ConsistentHash)) => (index, "1".to_owned()),
            (Layout::Fanout, _) => (index, String::new()),
            (Layout::Single, _) if !self.key.has_client() => (index, self.key.text().to_owned()),
            (Layout::Single | Layout::Sharded, _) => (index, self.key.pattern(&self.shard_labels[index as usize])),
        };
        Binding { queue: self.queue_name(queue), exchange: self.exchange(), key }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::scenario::tests::scenario;

    fn key(topology: &Topology, client: u32) -> String {
        let mut key = Vec::new();
        topology.write_key(client, &mut key);
        String::from_utf8(key).unwrap()
    }

    /// Topic matching as the AMQP specification describes it.
    fn matches(pattern: &[&str], words: &[&str]) -> bool {
        match (pattern, words) {
            ([], _) => words.is_empty(),
            (["#", rest @ ..], _) => (0..=words.len()).any(|skipped| matches(rest, &words[skipped..])),
            ([first, rest @ ..], [word, others @ ..]) => (*first == "*" || first == word) && matches(rest, others),
            _ => false,
        }
    }

    #[test]
    fn the_shard_is_the_standard_crc32_of_the_id() {
        // The published check value of CRC-32, for the text 123456789.
        let topology = Topology::new(&scenario("queues.count = 1000"), None, 1);
        assert_eq!(topology.shard_of("123456789"), 0xCBF4_3926 % 1000);
        // zlib.crc32(b"1234") % 32 is 3.
        assert_eq!(key(&Topology::new(&scenario(""), None, 1), 1233), "command.03.client.1234");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_key_matches_the_binding_of_its_own_queue_and_no_other(
            ids in prop::collection::hash_set("[a1.*#%/ é]{1,6}", 1..20),
            shards in 1..12u32,
            design in prop::sample::select(vec![
                "layout = 'per-client'", "layout = 'single'\nrouting_key = 'to.{client}'", "routing = 'client-bindings'",
                "routing = 'producer-hash'", "routing_key = 'c.{client}.s{shard}'", "routing_key = '{shard}.{client}.done'",
            ]),
        ) {
            let mut scenario = scenario(&format!("clients.count = {}\n[queues]\ncount = {shards}\n{design}", ids.len()));
            scenario.client_list = Some(crate::scenario::ClientList { ids: ids.into_iter().collect(), weights: None }.into());
            let topology = Topology::new(&scenario, None, 1);
            for client in 0..scenario.clients.count {
                let key = key(&topology, client);
                let words: Vec<_> = key.split('.').collect();
                let bindings = (0..topology.binding_count()).map(|index| topology.binding(index));
                let reached: Vec<_> = bindings.filter(|binding| matches(&binding.key.split('.').collect::<Vec<_>>(), &words)).map(|binding| binding.queue).collect();
                prop_assert_eq!(reached, [topology.queue_name(topology.queue_of(client).unwrap())]);
            }
        }

        #[test]
        fn a_queue_dead_letters_to_the_share_that_holds_it(queues in 1..40u32, count in 1..8u32) {
            let topology = Topology::new(&scenario(&format!("[queues]\ncount = {queues}\ndead_letter = true")), None, count);
            let mut held = Vec::new();
            for index in 0..count {
                for queue in (Share { index, count }).of(queues) {
                    prop_assert_eq!(&topology.queue(queue).arguments["x-dead-letter-exchange"], &json!(topology.dead_letter_queue(index)));
                    held.push(queue);
                }
            }
            prop_assert_eq!(held, (0..queues).collect::<Vec<_>>());
        }
    }
}
