//! A lean gateway: a process that consumes queues, and passes each message to its client over a WebSocket.

mod desktop;
mod orders;
mod processes;
mod router;
mod server;

pub use orders::Dropped;
pub use processes::Gateways;
pub use server::serve;
