//! What a run tells a gateway: one line of JSON on its standard input for each, which it answers with another.

use serde::{Deserialize, Serialize};

use crate::broker::Address;
use crate::client::Head;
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

/// Each is answered with what has been `Dropped`. Given again, it does nothing.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    Connect,
    Subscribe,
    /// What it holds goes back to the queues.
    Disconnect,
}

/// The messages that a gateway has given up, because their clients were away.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Dropped {
    pub unsent: u64,
    /// Their clients left before they acknowledged them, and may have processed them.
    pub unacknowledged: Vec<Head>,
}
