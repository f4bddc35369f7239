//! `report.html`: one offline page, with no script. Its sections are listed here, in the order in which they stand.

mod axis;
mod block;
mod chart;
mod forecast;
mod glance;
mod latency;
mod memory;
mod settings;
mod sweep;
mod table;
mod timeline;
mod workers;

use askama::Template;

use super::document::Document;
use super::table::{Table, Tone};
use super::{details, format, headline, plan, verdicts};
use crate::analysis::Analysis;
use crate::error::{Context, Result};
use crate::results::Gauge;
use block::{Block, tables};

/// A title names no more scenarios than this.
const MOST_NAMED: usize = 3;

#[derive(Template)]
#[template(path = "page.html")]
struct Page {
    title: String,
    started_at: String,
    document: Document,
    sections: Vec<Section>,
}

struct Section {
    title: &'static str,
    blocks: Vec<Block>,
}

impl Section {
    fn id(&self) -> String {
        self.title.to_lowercase().replace(' ', "-")
    }
}

impl Page {
    /// The verdict, and after a failure the other reasons for it.
    fn verdict(&self) -> (&'static str, Vec<&str>) {
        let verdict = &self.document.verdict;
        let class = match verdict.tone {
            Tone::Bad => "alarm",
            Tone::Good => "pass",
            _ => "caution",
        };
        (class, [verdict.text.as_str()].into_iter().chain(self.findings(Tone::Bad)).collect())
    }

    fn findings(&self, tone: Tone) -> Vec<&str> {
        let findings = self.document.further_findings();
        findings.filter(|finding| finding.tone == tone).map(|finding| finding.text.as_str()).collect()
    }

    /// The runs' notes, and every finding that is neither good nor bad.
    fn doubts(&self) -> Vec<&str> {
        let notes = self.document.notes.iter().map(String::as_str);
        [Tone::Doubtful, Tone::Plain].into_iter().flat_map(|tone| self.findings(tone)).chain(notes).collect()
    }
}

pub fn render(analysis: &Analysis) -> Result<String> {
    let started_at = &analysis.results.started_at;
    let page = Page {
        title: title(analysis),
        started_at: started_at
            .parse::<jiff::Timestamp>()
            .map_or_else(|_| started_at.clone(), |moment| moment.strftime("%-d %B %Y, %H:%M UTC").to_string()),
        document: Document::of(analysis),
        sections: sections(analysis),
    };
    page.render().cannot("draw report.html")
}

fn sections(analysis: &Analysis) -> Vec<Section> {
    let comparison = &analysis.comparison;
    let planned = analysis.planned();
    let plan = planned.map(|planned| {
        let mut tables = tables(plan::tables(planned)).into_iter();
        tables.next().into_iter().chain(forecast::blocks(planned)).chain(tables).collect()
    });
    let figures = match (planned, comparison.scenarios.len()) {
        (Some(_), _) => "Sizes measured",
        (None, 2..) => "Comparison",
        (None, _) => "Figures",
    };
    let main_table = headline::table(comparison).map(|table| Table { title: String::new(), ..table });
    let glance = glance::block(comparison).filter(|_| planned.is_none());
    let gate = analysis.gate.iter().flat_map(verdicts::gate);
    let checkpoints = [Gauge::MemoryRssBytes, Gauge::ErlangProcesses, Gauge::FileDescriptors]
        .into_iter()
        .filter_map(|gauge| details::checkpoints(comparison, gauge));
    let sections = [
        ("Plan", plan.unwrap_or_default()),
        (
            figures,
            glance.into_iter().chain(tables(main_table.into_iter().chain(details::backlog(comparison)))).collect(),
        ),
        ("Verdicts", tables(verdicts::thresholds(analysis).into_iter().chain(gate))),
        ("Search", latency::against_rate(comparison).into_iter().chain(tables(details::trials(comparison))).collect()),
        ("Sweeps", sweep::blocks(comparison, planned.is_some())),
        ("Over time", timeline::blocks(comparison)),
        ("Where the memory went", memory::blocks(comparison)),
        ("Latency", latency::by_percentile(comparison)),
        ("Consumers", workers::blocks(comparison)),
        ("Nodes", tables(details::nodes(comparison)).into_iter().chain(timeline::nodes(comparison)).collect()),
        ("Checkpoints", tables(checkpoints)),
        ("Message accounts", tables(details::accounts(comparison))),
        ("Settings", settings::blocks(analysis)),
    ];
    sections
        .into_iter()
        .filter(|(_, blocks)| !blocks.is_empty())
        .map(|(title, blocks)| Section { title, blocks })
        .collect()
}

fn title(analysis: &Analysis) -> String {
    let names: indexmap::IndexSet<_> = analysis.results.runs.iter().map(|run| run.origin.name.clone()).collect();
    let cost = if names.len() == 1 { "costs" } else { "cost" };
    let names = match Vec::from_iter(names) {
        names if (1..=MOST_NAMED).contains(&names.len()) => format::list(&names),
        names => format::counted(names.len() as u64, "scenario"),
    };
    match &analysis.results.plan {
        Some(request) => format!("Capacity plan for {}: {names}", format::counted(request.clients, "client")),
        None => format!("What {names} {cost} RabbitMQ"),
    }
}
