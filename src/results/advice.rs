//! What `advise` set out to compare. Each of its runs is named after an alternative, and has its stage as its variant.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Run;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub design: String,
    /// Over all groups, at full size.
    pub clients: u64,
    /// The design as it is comes first.
    pub alternatives: Vec<Alternative>,
    /// The values of the design that could not be read from its broker.
    pub assumptions: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Alternative {
    pub name: String,
    /// What to do, in words: one for each change that it is made of.
    pub steps: Vec<String>,
    /// The most that any of them asks for.
    pub effort: Effort,
    pub gives_up: Vec<String>,
    /// Which messages it loses that the design keeps today.
    pub loses: Option<String>,
}

/// What has to change, the least first.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    #[default]
    #[strum(to_string = "nothing")]
    Nothing,
    #[strum(to_string = "a broker setting")]
    BrokerSetting,
    #[strum(to_string = "the broker's version")]
    BrokerVersion,
    #[strum(to_string = "the server code")]
    ServerCode,
    #[strum(to_string = "every client")]
    EveryClient,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// A short run, at a reduced size if the design is large.
    Screening,
    /// A small run in which one client is slow, and some are away.
    BadDay,
    /// As the scenario is written.
    Full,
}

impl Stage {
    pub fn variant(self) -> Option<&'static str> {
        match self {
            Self::Screening => Some("screening"),
            Self::BadDay => Some("bad-day"),
            Self::Full => None,
        }
    }

    pub fn has(self, run: &Run) -> bool {
        run.origin.variant.as_deref() == self.variant()
    }
}
