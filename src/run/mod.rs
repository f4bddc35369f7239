//! Runs one workload on one broker, and turns what happened into a saved run.

mod abilities;
mod broker_under_test;
mod conclude;
mod forecast;
mod generators;
mod guard;
mod measure;
mod observer;
mod phases;
mod policies;
mod preflight;
mod room;
mod runner;
mod samples;
pub mod search;
mod setup;
pub mod shares;
mod timeline;

pub use abilities::check_version;
pub use measure::{measure, never_started};
pub use observer::Observer;
pub use preflight::check_before_starting;
pub use runner::{RateGoal, Runner};
