//! The course of a search for the largest value of a key.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The key that a search varies unless it is told another.
pub const RATE_KEY: &str = "load.rate";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Search {
    #[serde(default)]
    pub key: String,
    pub target_p99_ms: Option<f64>,
    /// The one group in which it was varied. Absent, it was in all, in proportion.
    pub group: Option<String>,
    pub trials: Vec<Trial>,
    /// The largest value that a further run confirmed; absent if none passed. A time is in ms, and a size in bytes.
    pub max_value: Option<f64>,
    /// The same, if the key is `load.rate`.
    pub max_rate_per_s: Option<f64>,
    /// What gave way above it; absent if nothing did.
    pub limit: Option<Bottleneck>,
}

impl Search {
    /// The smallest value that failed.
    pub fn nearest_failure(&self) -> Option<&Trial> {
        let failed =
            self.trials.iter().rev().filter(|trial| trial.failed.is_some() && Some(trial.value) > self.max_value);
        failed.min_by(|a, b| a.value.total_cmp(&b.value))
    }

    /// The first release could vary only the rate, and saved no key.
    pub(super) fn migrate(&mut self) {
        if self.key.is_empty() {
            (self.key, self.max_value) = (RATE_KEY.to_owned(), self.max_rate_per_s);
            self.trials.iter_mut().for_each(|trial| trial.value = trial.rate_per_s);
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trial {
    #[serde(default)]
    pub value: f64,
    /// The messages a second that were planned.
    pub rate_per_s: f64,
    pub duration_s: f64,
    pub acked_per_s: f64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub steady_memory_bytes: Option<f64>,
    /// What gave way; absent if it passed.
    pub failed: Option<Bottleneck>,
    /// The same as a sentence, where the trial was a whole run.
    pub why: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    #[strum(to_string = "the broker")]
    Broker,
    #[strum(to_string = "the consumers")]
    Consumers,
    #[strum(to_string = "the generator")]
    Generator,
    #[strum(to_string = "the node's memory")]
    Memory,
    #[strum(to_string = "a threshold")]
    Threshold,
    #[strum(to_string = "this machine")]
    Machine,
    /// The value was refused before anything ran.
    #[strum(to_string = "the range of the key")]
    Range,
}

impl Bottleneck {
    /// Whether one stall could have been the cause.
    pub fn may_be_chance(self) -> bool {
        !matches!(self, Self::Memory | Self::Machine | Self::Range)
    }
}
