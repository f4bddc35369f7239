//! A report's content, chosen once for every format that people read.

use itertools::{Itertools, chain};

use super::table::Table;
use super::verdicts::{self, Finding};
use super::{advice, answer, details, format, headline, plan, search};
use crate::analysis::Analysis;
use crate::analysis::answer::backlog_only;
use crate::analysis::comparison::Comparison;
use crate::results::{BrokerInfo, Gauge, Host, Run};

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
        // Held against an earlier command, the gate is the whole question.
        let (answer, mut tables) = match analysis.planned() {
            _ if analysis.earlier_baselines().next().is_some() => (Vec::new(), Vec::new()),
            _ if let Some(it) = &analysis.advice => (advice::paragraphs(it), advice::tables(it)),
            Some(plan) => (plan::paragraphs(plan), plan::tables(plan)),
            None => (answer::paragraphs(comparison), figures(comparison)),
        };
        tables.extend(verdicts::tables(analysis));
        Self {
            verdict: verdicts::verdict(analysis),
            environment: environment(analysis),
            tables,
            notes: verdicts::notes(analysis),
            answer,
            findings: verdicts::findings(analysis),
        }
    }

    /// The findings that the verdict has not told already.
    pub fn further_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| !self.verdict.text.contains(&finding.text))
    }
}

fn figures(comparison: &Comparison) -> Vec<Table> {
    // The backlog's own table has the same readings, but does not mark those that were moving.
    let told_by_backlog = |run: &Run| backlog_only(run) && run.checkpoints.iter().all(|checkpoint| !checkpoint.moving);
    let checkpoints = details::checkpoints(comparison, Gauge::MemoryRssBytes);
    let checkpoints = checkpoints.filter(|_| !comparison.runs().all(told_by_backlog));
    let mut tables = search::trials(comparison);
    tables.extend(chain!(headline::table(comparison), checkpoints, details::backlog(comparison)));
    tables.extend(chain!(details::nodes(comparison), details::accounts(comparison)));
    tables
}

/// `RabbitMQ 4.2.5 on Erlang 27.3.4`, for each different broker among these runs.
pub fn brokers<'a>(runs: impl IntoIterator<Item = &'a Run>) -> String {
    let or_unknown = |version: &'a str| if version.is_empty() { "(version unknown)" } else { version };
    let named = runs.into_iter().map(|run| {
        let BrokerInfo { rabbitmq_version, erlang_version, .. } = &run.broker;
        format!("RabbitMQ {} on Erlang {}", or_unknown(rabbitmq_version), or_unknown(erlang_version))
    });
    named.unique().join("; ")
}

fn environment(analysis: &Analysis) -> Vec<String> {
    let results = analysis.results;
    let statuses = results.runs.iter().map(|run| run.status).sorted().dedup_with_count();
    let runs = format::list(statuses.map(|(runs, status)| format::counted(runs as u64, &format!("{status} run"))));
    let Host { os, cpu, cores, memory_bytes } = &results.host;
    let machine = format!("{cpu}, {}, {}", format::counted(*cores as u64, "core"), format::bytes(*memory_bytes as f64));
    let versions = brokers(&results.runs);
    let mut lines = vec![
        if runs.is_empty() { "No run was measured.".to_owned() } else { format!("{runs} with {versions}.") },
        format!("queuecost {} on {machine}, {os}.", results.queuecost_version),
    ];
    let earlier = brokers(analysis.earlier_baselines().flat_map(|scenario| scenario.runs.iter().copied()));
    if !earlier.is_empty() {
        lines.push(format!("The baseline ran with {earlier}."));
    }
    lines
}
