//! All that follows from a survey.

use serde::Serialize;

use super::budgets::Check;
use super::families::{self, Family};
use super::findings::{self, Finding};
use super::survey::{Headroom, Subject, Survey, Total, Totals};
use crate::error::Exit;

const FORMAT_VERSION: u32 = 1;

/// Also the shape of the JSON output.
#[derive(Debug, Serialize)]
pub struct Audit<'a> {
    format_version: u32,
    pub subject: &'a Subject,
    pub totals: &'a Totals,
    pub estimated_metric_series: u64,
    pub families: Vec<Family<'a>>,
    pub headroom: &'a [Headroom],
    pub findings: Vec<Finding>,
    pub not_seen: &'a [String],
    pub budgets: Vec<Check>,
}

impl<'a> Audit<'a> {
    pub fn of(survey: &'a Survey, budgets: &[(Total, u64)]) -> Self {
        let families = families::group(&survey.queues);
        Self {
            format_version: FORMAT_VERSION,
            subject: &survey.subject,
            totals: &survey.totals,
            estimated_metric_series: findings::metric_series(survey),
            headroom: &survey.headroom,
            findings: findings::of(survey, &families),
            families,
            not_seen: &survey.not_seen,
            budgets: budgets.iter().map(|&(total, max)| Check::of(total, max, &survey.totals)).collect(),
        }
    }

    /// Findings are advice; only budgets fail a job.
    pub fn exit(&self) -> Exit {
        self.budgets.iter().map(Check::exit).max().unwrap_or(Exit::Done)
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("an audit is plain data") + "\n"
    }
}
