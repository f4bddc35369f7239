//! The broker under test: a private one that the harness starts, or an existing one given by URL.

pub mod admin;
mod existing;
mod http;
mod install;
pub mod leftovers;
mod ports;
mod private;
mod scratch;
mod watchdog;
mod workspace;

pub use existing::{Address, Existing};
pub use http::{Http, HttpError};
pub use install::Installation;
pub use private::{PrivateBroker, PrivateSpec};
pub use workspace::Workspace;

use crate::rabbitmq::Server;
use crate::transport::Endpoint;

/// The ways in to a broker.
#[derive(Clone)]
pub struct Access {
    /// One for each node that clients connect to.
    pub amqp: Vec<Endpoint>,
    pub management: Option<Http>,
    /// One for each node, or none.
    pub prometheus: Vec<Http>,
    pub server: Server,
    /// Why a source of figures is not in use.
    pub notes: Vec<String>,
}

/// Lower-case hexadecimal that nobody else will pick.
pub fn random_id() -> String {
    format!("{:012x}", rand::random::<u64>() >> 16)
}
