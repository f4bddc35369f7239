//! Limits on a broker's totals, for a CI job.

use serde::Serialize;

use super::survey::{Total, Totals};
use crate::error::Exit;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Within,
    Exceeded,
    NotChecked,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub budget: Total,
    pub max: u64,
    pub found: Option<u64>,
    pub verdict: Verdict,
}

impl Check {
    pub fn of(budget: Total, max: u64, totals: &Totals) -> Self {
        let found = totals.get(budget);
        let verdict = match found {
            Some(found) if found > max => Verdict::Exceeded,
            Some(_) if !totals.lower_bounds.contains(&budget) => Verdict::Within,
            _ => Verdict::NotChecked,
        };
        Self { budget, max, found, verdict }
    }

    pub fn exit(&self) -> Exit {
        match self.verdict {
            Verdict::Within => Exit::Done,
            Verdict::Exceeded => Exit::Failed,
            Verdict::NotChecked => Exit::NotValid,
        }
    }
}
