//! A report's content, chosen once for every format that people read.

use std::collections::BTreeMap;

use indexmap::IndexSet;

use super::table::Table;
use super::verdicts::{self, Finding};
use super::{answer, details, format, headline, plan};
use crate::analysis::Analysis;
use crate::analysis::answer::backlog_only;
use crate::results::metric::Unit;
use crate::results::{Gauge, Run};

pub struct Document {
    /// The first line of every output.
    pub verdict: Finding,
    /// The versions, the machine and the runs' status.
    pub environment: Vec<String>,
    pub tables: Vec<Table>,
    pub notes: Vec<String>,
    pub answer: Vec<String>,
    pub findings: Vec<Finding>,
}

impl Document {
    pub fn of(analysis: &Analysis) -> Self {
        let comparison = &analysis.comparison;
        let mut document = Self {
            verdict: verdicts::verdict(analysis),
            environment: environment(analysis),
            tables: Vec::new(),
            notes: verdicts::notes(analysis),
            answer: Vec::new(),
            findings: verdicts::findings(analysis),
        };
        // Held against an earlier command, the gate is the whole question.
        let alone = analysis.earlier_baselines().next().is_none();
        if let Some(plan) = analysis.planned().filter(|_| alone) {
            document.answer = plan::paragraphs(plan);
            document.tables.extend(plan::tables(plan));
        } else if alone {
            document.answer = answer::paragraphs(comparison);
            document.tables.extend(details::trials(comparison));
            document.tables.extend(headline::table(comparison));
            // The backlog's own table has the same readings, but does not mark those that were moving.
            let settled = |run: &Run| run.checkpoints.iter().all(|checkpoint| !checkpoint.moving);
            if !analysis.results.runs.iter().all(|run| backlog_only(run) && settled(run)) {
                document.tables.extend(details::checkpoints(comparison, Gauge::MemoryRssBytes));
            }
            document.tables.extend(details::backlog(comparison));
            document.tables.extend(details::nodes(comparison));
            document.tables.extend(details::accounts(comparison));
        }
        document.tables.extend(verdicts::thresholds(analysis));
        document.tables.extend(analysis.gate.iter().flat_map(verdicts::gate));
        document
    }

    /// The findings that the verdict has not told already.
    pub fn further_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| !self.verdict.text.contains(&finding.text))
    }
}

/// `RabbitMQ 4.2.5 on Erlang 27.3.4`, for each different broker among these runs.
pub fn brokers<'a>(runs: impl IntoIterator<Item = &'a Run>) -> String {
    let or_unknown = |version: &'a str| if version.is_empty() { "(version unknown)" } else { version };
    let broker = |run: &'a Run| {
        format!(
            "RabbitMQ {} on Erlang {}",
            or_unknown(&run.broker.rabbitmq_version),
            or_unknown(&run.broker.erlang_version)
        )
    };
    Vec::from_iter(runs.into_iter().map(broker).collect::<IndexSet<_>>()).join("; ")
}

fn environment(analysis: &Analysis) -> Vec<String> {
    let results = analysis.results;
    let host = &results.host;
    let mut statuses = BTreeMap::new();
    for run in &results.runs {
        *statuses.entry(run.status).or_insert(0) += 1;
    }
    let statuses: Vec<_> =
        statuses.iter().map(|(status, runs)| format::counted(*runs, &format!("{status} run"))).collect();
    let mut lines = vec![
        if statuses.is_empty() {
            "No run was measured.".to_owned()
        } else {
            format!("{} with {}.", format::list(&statuses), brokers(&results.runs))
        },
        format!(
            "queuecost {} on {}, {}, {}, {}.",
            results.queuecost_version,
            host.cpu,
            format::counted(host.cores as u64, "core"),
            format::value(host.memory_bytes as f64, Unit::Bytes),
            host.os,
        ),
    ];
    let earlier = brokers(analysis.earlier_baselines().flat_map(|scenario| scenario.runs.iter().copied()));
    if !earlier.is_empty() {
        lines.push(format!("The baseline ran with {earlier}."));
    }
    lines
}
