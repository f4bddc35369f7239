//! RabbitMQ's own rules, as its source states them: what versions do, and which limits apply to a queue. Pure.

mod bounds;
pub mod mqtt;
mod policy;
mod version;

pub use bounds::{Bounds, Overflow, QueueType};
pub use policy::{Policies, Policy, Target, unsupported_key};
pub use version::{SERIES, Version, satisfies};

/// What a broker says of itself in the handshake, and what was agreed there.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Server {
    pub version: String,
    pub erlang_version: String,
    pub cluster_name: String,
    pub channel_max: u16,
    /// 0 for no heartbeats.
    pub heartbeat_s: u16,
}

impl Server {
    pub fn series(&self) -> Version {
        Version::parse(&self.version)
    }
}
