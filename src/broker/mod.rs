//! The broker under test: a private one that the harness starts, or an existing one given by URL.

mod access;
pub mod admin;
mod existing;
mod http;
mod id;
mod install;
pub mod leftovers;
mod listeners;
mod ports;
mod private;
mod scratch;
mod watchdog;
mod workspace;

pub use access::Access;
pub use existing::{Address, Existing, greet_mqtt};
pub use http::{Http, HttpError};
pub use id::random_id;
pub use install::Installation;
pub use listeners::Offered;
pub use private::{PrivateBroker, PrivateSpec};
pub use workspace::Workspace;
