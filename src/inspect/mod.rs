//! A read-only audit: a survey of a broker or a definitions file, and what follows from it.

pub mod budgets;
pub mod definitions;
pub mod draft;
mod families;
mod findings;
mod listing;
pub mod live;
mod mask;
mod survey;
pub mod text;

use serde::Serialize;

use budgets::{Budgets, Check};
use families::Family;
use findings::Finding;
use survey::{Headroom, Subject, Survey, Totals};

use crate::error::Exit;

const FORMAT_VERSION: u32 = 1;

/// Also the shape of the JSON output.
#[derive(Debug, Serialize)]
pub struct Audit<'a> {
    format_version: u32,
    subject: &'a Subject,
    totals: &'a Totals,
    estimated_metric_series: u64,
    families: Vec<Family<'a>>,
    headroom: &'a [Headroom],
    findings: Vec<Finding>,
    not_seen: &'a [String],
    budgets: Vec<Check>,
}

impl<'a> Audit<'a> {
    pub fn of(survey: &'a Survey, budgets: &Budgets) -> Self {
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
            budgets: budgets.check(&survey.totals),
        }
    }

    pub fn has_growing_family(&self) -> bool {
        self.families.iter().any(|family| family.kind.grows())
    }

    /// Findings are advice; only budgets fail a job.
    pub fn exit(&self) -> Exit {
        self.budgets.iter().map(Check::exit).max().unwrap_or(Exit::Done)
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("an audit is plain data") + "\n"
    }
}
