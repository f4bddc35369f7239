//! Measures what a queue topology costs RabbitMQ. `docs/architecture.md` maps the modules.

pub mod analysis;
pub mod broker;
pub mod cli;
pub mod client;
pub mod engine;
pub mod error;
pub mod gateway;
pub mod inspect;
pub mod jobs;
mod numerals;
pub mod probe;
pub mod protocol;
pub mod rabbitmq;
pub mod report;
pub mod results;
pub mod run;
pub mod scenario;
mod secrets;
pub mod topology;
pub mod transport;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
