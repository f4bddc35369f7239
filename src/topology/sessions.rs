//! A group's names under MQTT, where the broker names each queue after its consumer's client id.

use serde_json::{Map, json};

use super::{Queue, Topology};
use crate::rabbitmq::{QueueType, mqtt};

impl Topology {
    pub fn publisher_id(&self, publisher: usize) -> String {
        format!("{}-{}publisher-{publisher}", self.client_id_prefix, self.prefix)
    }

    pub fn subscriber_id(&self, queue: u32) -> String {
        format!("{}.{}", self.client_id_prefix, self.chosen_queue_name(queue))
    }

    /// Whether an MQTT consumer subscribes before any message comes. The broker would replace a binding of ours then.
    pub fn is_bound_by_subscriber(&self, queue: u32) -> bool {
        let is_read = self.consumers.per_queue > 0 && !self.clients.is_offline(queue);
        self.mqtt_consumers.is_some() && self.backlog.is_none() && is_read
    }

    /// What the names of the group's queues start with.
    pub(super) fn session_queue_prefix(&self) -> String {
        format!("{}{}.{}", mqtt::QUEUE_PREFIX, self.client_id_prefix, self.prefix)
    }

    /// The queue of a session that began before the run. The broker takes it for that when its client connects.
    pub(super) fn session_queue(&self, queue: u32) -> Queue {
        let arguments = [
            ("x-queue-type".to_owned(), json!(QueueType::Classic)),
            ("x-expires".to_owned(), json!(u64::from(mqtt::SESSION_EXPIRY_S) * 1000)),
        ];
        Queue { name: self.queue_name(queue), durable: true, arguments: Map::from_iter(arguments), ..Queue::default() }
    }
}
