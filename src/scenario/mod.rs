//! Scenario files: their keys, and how a file becomes workloads. No other module sees a file's shape.

pub mod alternatives;
pub mod bundled;
mod change;
mod client_list;
mod connections;
mod expand;
mod fault;
mod group;
mod keys;
mod load;
mod quantity;
mod reader;
mod resize;
mod resolve;
pub mod schema;
mod source;
mod template;
#[cfg(test)]
pub mod tests;
mod validate;
mod varied;
mod workload;
mod written;

pub use change::Assignment;
pub use client_list::ClientList;
pub use expand::{Overrides, expand, load};
pub use group::{Group, Layout, WholeRun};
pub use keys::{Ack, Arrivals, Churn, Gateway, Offline, Reply, Routing, Step, Storm, Via, WorkDistribution};
pub use load::Load;
pub use quantity::{Size, Span};
pub use resize::SIZE_KEY;
pub use source::{Source, read_text};
pub use validate::SMALLEST_MESSAGE;
pub use varied::{Scale, Varied};
pub use workload::Workload;

pub use crate::rabbitmq::QueueType;
