//! Reading the broker: its own reports, how fresh they are, and the operating system's view of it.

mod checkpoint;
mod cluster;
pub mod management;
mod os;
mod prometheus;
mod status;

pub use checkpoint::Wait;
pub use cluster::Probe;
pub use os::{Usage, foreign_cpu, host, own_cpu, own_rss_bytes, usage};
pub use status::{NodeStatus, Reading};
