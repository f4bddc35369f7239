//! What a run tells a gateway: one line of JSON on its standard input for each, which it answers with a number.

use serde::{Deserialize, Serialize};

use crate::broker::Address;
use crate::scenario::Offline;
use crate::transport::Certificates;

/// The first line. It is answered with the port.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub broker: Address,
    pub vhost: String,
    /// The queues of each of its connections.
    pub connections: Vec<Vec<String>>,
    pub prefetch: u16,
    pub offline: Offline,
    /// Random, so that no other program on this machine can pass for a client.
    pub path: String,
    pub certificates: Option<Certificates>,
}

/// Each is answered with how many messages have been dropped. Given again, it does nothing.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    Connect,
    Subscribe,
    /// What it holds goes back to the queues.
    Disconnect,
}
