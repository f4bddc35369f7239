//! The simulated clients: when they send, what they do with a message, and where each one ended up.

mod accounts;
mod churn;
mod consumer;
mod desk;
mod drain;
mod fleet;
mod lane;
mod ledger;
mod limits;
mod message;
mod pace;
mod publisher;
mod rota;
mod setting;
mod tally;
mod work;

pub use accounts::Evidence;
pub use fleet::Fleet;
pub use pace::Profile;
pub use tally::{Counters, Report, Window};
