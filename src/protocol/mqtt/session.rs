//! Who an MQTT client is, and what it subscribes to.

use crate::rabbitmq::mqtt::{self, Options, Version};
use crate::topology::Topology;

#[derive(Debug, Clone)]
pub struct Session {
    pub client_id: String,
    pub options: Options,
    /// Unacknowledged messages that it takes at once. Only version 5 can say so.
    pub prefetch: u16,
    pub filter: String,
}

impl Session {
    /// One that leaves nothing behind, and subscribes to nothing of the broker's.
    pub fn passing(client_id: String) -> Self {
        let options = Options { version: Version::V311, qos: 1, persistent: false, websocket: false };
        Self { client_id, options, prefetch: u16::MAX, filter: "none".to_owned() }
    }

    /// Absent if the group's publishers speak AMQP.
    pub fn of_publisher(topology: &Topology, publisher: usize) -> Option<Self> {
        let options = Options { persistent: false, ..topology.mqtt_publishers? };
        Some(Self { options, ..Self::passing(topology.publisher_id(publisher)) })
    }

    pub fn of_subscriber(topology: &Topology, queue: u32) -> Option<Self> {
        let options = topology.mqtt_consumers?;
        let filter = topology.binding(queue).key.bytes().map(mqtt::in_topic).collect();
        let filter = String::from_utf8(filter).expect("only ASCII was replaced");
        Some(Self { client_id: topology.subscriber_id(queue), options, prefetch: topology.mqtt_prefetch(), filter })
    }
}
