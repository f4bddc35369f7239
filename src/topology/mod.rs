//! What one group creates on the broker: names, routes and arguments. Pure.

mod namespace;
mod needs;
mod readers;
mod sessions;
mod traffic;

use std::fmt::NumBuffer;
use std::ops::{Deref, Range};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use namespace::{Namespace, OWNER_ARGUMENT};
pub use needs::Needs;

use crate::rabbitmq::{Bounds, Overflow, QueueType, mqtt};
use crate::scenario::{Group, Layout, Routing, Workload};

/// One machine's part of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub index: u32,
    pub count: u32,
}

impl Share {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// Which of `count` shares holds this one of `total` things.
    pub fn holding(thing: u32, total: u32, count: u32) -> u32 {
        (u64::from(thing) * u64::from(count) / u64::from(total)) as u32
    }

    /// Its part of `total` things.
    pub fn of(self, total: u32) -> Range<u32> {
        let bound = |index: u32| (u64::from(total) * u64::from(index)).div_ceil(self.count.into()) as u32;
        bound(self.index)..bound(self.index + 1)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Queue {
    pub name: String,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Binding {
    pub queue: String,
    pub exchange: String,
    pub key: String,
}

/// A group, as it stands on one broker.
#[derive(Debug, Clone)]
pub struct Topology {
    group: Group,
    pub namespace: Option<Namespace>,
    /// The limits in force on its queues: the scenario's own, until the broker's are known.
    pub bounds: Bounds,
    /// Opens every name: the namespace's prefix, and then the group's name.
    prefix: String,
    /// A client id evicts any other client that has it, on some versions in any vhost. So ids open with the name of the
    /// run's own vhost, which is random.
    client_id_prefix: String,
    shares: u32,
    shard_labels: Vec<String>,
}

impl Deref for Topology {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.group
    }
}

impl Topology {
    pub fn new(group: &Group, namespace: Option<Namespace>, shares: u32) -> Self {
        let shards = if group.layout == Layout::PerClient { 0 } else { group.queue_count() };
        let width = shards.saturating_sub(1).to_string().len().max(2);
        let name = group.name.iter().map(|name| format!("{name}."));
        Self {
            prefix: namespace.iter().map(|namespace| namespace.prefix.clone()).chain(name).collect(),
            shard_labels: (0..shards).map(|shard| format!("{shard:0width$}")).collect(),
            client_id_prefix: "queuecost".to_owned(),
            group: group.clone(),
            namespace,
            bounds: group.own_bounds(),
            shares,
        }
    }

    /// One for each group.
    pub fn of(workload: &Workload, namespace: Option<&Namespace>, shares: u32) -> Vec<Self> {
        workload.groups.iter().map(|group| Self::new(group, namespace.cloned(), shares)).collect()
    }

    /// Takes in what is known once there is a broker: the vhost, and the limits in force there.
    pub fn place(&mut self, vhost: &str, bounds: Bounds) {
        self.bounds = bounds;
        if vhost != "/" {
            vhost.clone_into(&mut self.client_id_prefix);
        }
    }

    fn with_id<T>(&self, client: u32, read: impl FnOnce(&str) -> T) -> T {
        match &self.clients.list {
            Some(list) => read(&list.ids[client as usize]),
            None => read((client + 1).format_into(&mut NumBuffer::new())),
        }
    }

    fn shard_of(&self, id: &str) -> u32 {
        crc32fast::hash(id.as_bytes()) % self.queue_count()
    }

    /// The one queue that a client's messages go to, where the harness can know it.
    pub fn queue_of(&self, client: u32) -> Option<u32> {
        match self.layout {
            Layout::PerClient => Some(client),
            Layout::Single => Some(0),
            Layout::Fanout(_) | Layout::Sharded(_, Routing::ConsistentHash) => None,
            Layout::Sharded(..) => Some(self.with_id(client, |id| self.shard_of(id))),
        }
    }

    /// Appends a client's routing key, without allocating.
    pub fn write_key(&self, client: u32, out: &mut Vec<u8>) {
        out.extend(self.key_prefix().as_bytes());
        self.with_id(client, |id| {
            let hashed = matches!(self.layout, Layout::Sharded(_, Routing::ProducerHash));
            self.queues.key.write(out, id, if hashed { &self.shard_labels[self.shard_of(id) as usize] } else { "" });
        });
    }

    /// Under MQTT all groups share one exchange, so their keys tell them apart.
    fn key_prefix(&self) -> &str {
        if self.uses_mqtt() { &self.prefix } else { "" }
    }

    /// The group's own exchange, after which its side queues are named too.
    pub fn exchange(&self) -> String {
        format!("{}{}", self.prefix, self.queues.exchange)
    }

    /// The exchange that its messages are published to.
    pub fn destination(&self) -> String {
        if self.uses_mqtt() { mqtt::EXCHANGE.to_owned() } else { self.exchange() }
    }

    pub fn exchange_type(&self) -> &'static str {
        match self.layout {
            _ if self.uses_mqtt() => "topic",
            Layout::Fanout(_) => "fanout",
            Layout::Sharded(_, Routing::ConsistentHash) => "x-consistent-hash",
            Layout::Sharded(..) => "topic",
            Layout::Single if self.queues.key.has_client() => "topic",
            Layout::Single | Layout::PerClient => "direct",
        }
    }

    /// The queues that are there before any consumer connects.
    pub fn declared_queues(&self) -> u32 {
        if self.has_temporary_queues() { 0 } else { self.queue_count() }
    }

    pub fn queue_name(&self, queue: u32) -> String {
        match self.mqtt_consumers {
            Some(mqtt) => mqtt.queue_name(&self.subscriber_id(queue)),
            None => self.chosen_queue_name(queue),
        }
    }

    fn chosen_queue_name(&self, queue: u32) -> String {
        let name = match self.shard_labels.get(queue as usize) {
            Some(label) => self.queues.name.render("", label),
            None => self.with_id(queue, |id| self.queues.name.render(id, "")),
        };
        format!("{}{name}", self.prefix)
    }

    pub fn exchange_arguments(&self) -> Map<String, Value> {
        self.namespace.as_ref().map(Namespace::exchange_arguments).unwrap_or_default()
    }

    fn own_queue(&self, name: String, own: impl IntoIterator<Item = (String, Value)>) -> Queue {
        let mut arguments = self.namespace.as_ref().map(Namespace::queue_arguments).unwrap_or_default();
        if self.namespace.is_some() && self.queues.kind == QueueType::Quorum {
            // Under the other strategy, which a policy could set, what cannot be dead-lettered stays.
            let asked = self.queues.policy.get("dead-letter-strategy").cloned();
            arguments.insert("x-dead-letter-strategy".into(), asked.unwrap_or(json!("at-most-once")));
        } else if self.queues.kind == QueueType::Stream {
            arguments.remove("x-dead-letter-exchange");
        }
        arguments.extend(own);
        Queue { name, durable: self.queues.durable, arguments, ..Queue::default() }
    }

    /// A queue expires only while it has no consumer.
    pub fn queues_may_expire(&self) -> bool {
        let unattended = self.consumers.per_queue == 0 || self.backlog.is_some();
        self.bounds.expires_ms.is_some() && (unattended || self.consumers_drop_out() || self.run.outage.is_some())
    }

    /// The fewest messages that fill a queue.
    pub fn capacity(&self) -> u64 {
        let by_bytes = self.bounds.max_bytes.map(|bytes| bytes / self.largest_message().0);
        self.bounds.max_length.into_iter().chain(by_bytes).min().unwrap_or(u64::MAX)
    }

    /// Whether a full queue takes messages away, or refuses them without the publisher hearing of it.
    pub fn overflows_unseen(&self) -> bool {
        self.bounds.has_length_limit() && !(self.bounds.rejects_when_full() && self.publishers.confirm_window > 0)
    }

    /// Whether the limits in force could take messages away without the harness seeing it.
    pub fn may_discard(&self) -> bool {
        let requeues = self.consumers.may_fail() || self.consumers_drop_out();
        let counted_out = requeues && self.bounds.delivery_limit.is_some();
        let overflows = self.overflows_unseen() || self.has_only_mailboxes();
        self.bounds.lifetime_ms().is_some() || overflows || counted_out || self.queues_may_expire()
    }

    /// Whether the clients can tell how many messages the queues hold.
    pub fn depth_is_known(&self) -> bool {
        let partly_refused = self.is_fanout() && self.bounds.rejects_when_full();
        let refused_ones_stay = self.bounds.overflow == Some(Overflow::RejectPublishDlx);
        let sessions_end = self.drops_for_offline() && self.consumers_drop_out();
        !(self.may_discard() || sessions_end || self.run.outage.is_some() || partly_refused || refused_ones_stay)
    }

    pub fn queue(&self, queue: u32) -> Queue {
        if self.mqtt_consumers.is_some() {
            return self.session_queue(queue);
        }
        let mut arguments = self.queues.arguments.clone();
        if self.queues.dead_letter {
            let share = Share::holding(queue, self.queue_count(), self.shares);
            arguments.insert("x-dead-letter-exchange".into(), json!(self.dead_letter_queue(share)));
            if self.is_fanout() {
                // Tells the reader of the dead-letter queue whose copy this was.
                arguments.insert("x-dead-letter-routing-key".into(), json!(queue.to_string()));
            }
        }
        let (exclusive, auto_delete) = (self.queues.exclusive, self.queues.auto_delete);
        Queue { exclusive, auto_delete, ..self.own_queue(self.queue_name(queue), arguments) }
    }

    /// Each share has one, since only its ledger knows its messages.
    pub fn dead_letter_queue(&self, share: u32) -> String {
        format!("{}.dead-letters.{share}", self.exchange())
    }

    /// Failed messages wait here under their own queue's name, by which they go back.
    pub fn retry_queue(&self) -> String {
        format!("{}.retries", self.exchange())
    }

    /// The queues that serve the others, each behind a fanout exchange of the same name.
    pub fn side_queues(&self) -> Vec<Queue> {
        let typed = || ("x-queue-type".to_owned(), json!(self.queues.kind));
        let dead_letters = 0..if self.queues.dead_letter { self.shares } else { 0 };
        let retries = self.retry_delay.map(|delay| {
            let back = ("x-dead-letter-exchange".into(), json!(""));
            self.own_queue(self.retry_queue(), [typed(), ("x-message-ttl".into(), json!(delay.as_ms())), back])
        });
        dead_letters.map(|share| self.own_queue(self.dead_letter_queue(share), [typed()])).chain(retries).collect()
    }

    /// The queue that a churning client declares.
    pub fn churn_queue(&self, arrival: u32) -> Queue {
        let expires = self.churn.as_ref().and_then(|churn| Some(("x-expires".into(), json!(churn.expires?.as_ms()))));
        let arguments = self.queues.arguments.clone().into_iter().chain(expires);
        self.own_queue(format!("{}.churn.{arrival}", self.exchange()), arguments)
    }

    /// A queue for answers, which a publisher declares for itself alone.
    pub fn reply_queue(&self, label: std::fmt::Arguments) -> Queue {
        let mut arguments = self.namespace.as_ref().map(Namespace::queue_arguments).unwrap_or_default();
        arguments.insert("x-queue-type".into(), json!(QueueType::Classic));
        let name = format!("{}.replies.{label}", self.exchange());
        Queue { name, durable: false, exclusive: true, auto_delete: true, arguments }
    }

    /// Matches the queues that the scenario's policy is for: no side queue, and not the run's sign of life.
    pub fn policy_pattern(&self) -> String {
        if self.mqtt_consumers.is_some() {
            return format!("^{}", regex::escape(&self.session_queue_prefix()));
        }
        let exchange = regex::escape(&self.queues.exchange);
        format!(
            r"^{}(?!({exchange}\.(dead-letters\.\d+|retries|replies\..*)|queuecost\.alive)$)",
            regex::escape(&self.prefix)
        )
    }

    pub fn binding_count(&self) -> u32 {
        if let Layout::Sharded(_, Routing::ClientBindings) = self.layout {
            self.clients.count
        } else {
            self.declared_queues()
        }
    }

    pub fn binding(&self, index: u32) -> Binding {
        let key = &self.queues.key;
        let (queue, key) = match self.layout {
            Layout::PerClient | Layout::Sharded(_, Routing::ClientBindings) => {
                (self.queue_of(index).unwrap_or(index), self.with_id(index, |id| key.render(id, "")))
            }
            // The key of such a binding is the queue's weight on the ring.
            Layout::Sharded(_, Routing::ConsistentHash) => (index, "1".to_owned()),
            Layout::Fanout(_) => (index, if self.uses_mqtt() { "#" } else { "" }.to_owned()),
            Layout::Single if !key.has_client() => (index, key.0.clone()),
            Layout::Single | Layout::Sharded(..) => (index, key.pattern(&self.shard_labels[index as usize])),
        };
        Binding {
            queue: self.queue_name(queue),
            exchange: self.destination(),
            key: format!("{}{key}", self.key_prefix()),
        }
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
            ids in prop::collection::hash_set("[a1.*#%/+ é]{1,6}", 1..20),
            shards in 1..12u32,
            design in prop::sample::select(vec![
                "layout = 'per-client'", "layout = 'single'\nrouting_key = 'to.{client}'", "routing = 'client-bindings'",
                "routing = 'producer-hash'", "routing_key = 'c.{client}.s{shard}'", "routing_key = '{shard}.{client}.done'",
            ]),
        ) {
            let mut scenario = scenario(&format!("clients.count = {}\n[queues]\ncount = {shards}\n{design}", ids.len()));
            scenario.clients.list = Some(crate::scenario::ClientList { ids: ids.into_iter().collect(), weights: None }.into());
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
