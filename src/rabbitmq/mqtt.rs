//! How RabbitMQ treats an MQTT client.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The exchange that every MQTT message passes through, in the client's vhost.
pub const EXCHANGE: &str = "amq.topic";
/// Opens the name of every queue that the broker makes for a subscriber.
pub const QUEUE_PREFIX: &str = "mqtt-subscription-";
/// The longest that the broker keeps a session by default.
pub const SESSION_EXPIRY_S: u32 = 86_400;
/// The default of `mqtt.prefetch`.
pub const PREFETCH: u16 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Version {
    #[serde(rename = "5")]
    V5,
    #[serde(rename = "3.1.1")]
    V311,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Options {
    pub version: Version,
    /// 0 or 1.
    pub qos: u8,
    /// The session, and so its queue, outlives the connection.
    pub persistent: bool,
    pub websocket: bool,
}

impl Options {
    pub fn queue_name(self, client_id: &str) -> String {
        format!("{QUEUE_PREFIX}{client_id}qos{}", self.qos)
    }

    /// Such a subscriber has no queue process. Messages wait in its connection's mailbox, and are dropped past a limit.
    pub fn has_only_a_mailbox(self) -> bool {
        self.qos == 0 && !self.persistent
    }
}

/// A routing key's or a binding's character, as a topic or a filter has it.
pub fn in_topic(byte: u8) -> u8 {
    match byte {
        b'.' => b'/',
        b'*' => b'+',
        other => other,
    }
}
