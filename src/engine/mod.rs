//! Gives the clients threads, sockets and timers: one loop for every role and protocol.

mod batching;
mod connection;
mod driver;
mod event_loop;
mod generator;
mod inbox;
mod listeners;
mod running;
mod thread;
mod timer;

pub use connection::{Connection, greet};
pub use generator::Generator;
pub use listeners::Listeners;
