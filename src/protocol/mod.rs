//! Turns commands into bytes, and bytes into events. Pure.

pub mod amqp;
mod contract;
pub mod mqtt;
mod output;

pub use contract::Protocol;
pub use output::Output;
