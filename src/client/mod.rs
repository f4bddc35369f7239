//! The simulated clients: when they send, what they do with a message, and where each one ended up.
//!
//! A client knows no protocol, socket or clock. It is handed an event and the time, and gives back commands and its
//! next deadline.

mod accounts;
mod agenda;
mod churn;
mod consumer;
mod drain;
mod ledger;
mod limits;
mod link;
mod message;
mod order;
mod pace;
mod prefetch;
mod publisher;
mod requests;
mod role;
mod session;
mod storm;
mod tally;
#[cfg(test)]
mod tests;
mod work;

pub use accounts::Evidence;
pub use churn::Visitor;
pub use consumer::{ConsumerOrder, Consumers, Source};
pub use drain::Drain;
pub use link::{Closure, Command, Delivery, Event, Link, Publish};
pub use message::{HEAD_BYTES, Head, client_of};
pub use order::{ClientOrder, divide};
pub use pace::{Pace, Schedule};
pub use publisher::{Pacing, Publisher};
pub use role::{Context, Role, Shared};
pub use session::{Client, no_handshake};
pub use storm::Absence;
pub use tally::{Counters, Report, Tally, Window};
