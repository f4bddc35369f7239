//! `report.html`: one offline page, with no script. Its sections are listed here, in the order in which they stand.

mod axis;
mod block;
mod chart;
mod forecast;
mod glance;
mod latency;
mod memory;
mod savings;
mod settings;
mod sweep;
mod table;
mod timeline;
mod workers;

use askama::Template;
use itertools::{Itertools, chain};

use super::document::Document;
use super::memory::COSTS;
use super::table::{Table, Tone};
use super::{advice, details, format, headline, plan, search, verdicts};
use crate::analysis::Analysis;
use crate::error::{Context, Result};
use block::{Block, tables};
use savings::Savings;

/// A title names no more scenarios than this.
const MOST_NAMED: usize = 3;

#[derive(Template)]
#[template(path = "page.html")]
struct Page {
    title: String,
    started_at: String,
    document: Document,
    savings: Option<Savings>,
    /// Each one's title and blocks.
    sections: Vec<(&'static str, Vec<Block>)>,
}

impl Page {
    fn anchor(&self, title: &str) -> String {
        title.to_lowercase().replace(' ', "-")
    }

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
    let started_at = to_the_minute(&analysis.results.started_at);
    let document = Document::of(analysis);
    let savings = analysis.advice.as_ref().and_then(Savings::of);
    let page = Page { title: title(analysis), started_at, document, savings, sections: sections(analysis) };
    page.render().cannot("draw report.html")
}

/// `2027-01-05 21:00 UTC`, from RFC 3339. Anything else stays as it is.
fn to_the_minute(moment: &str) -> String {
    let minute = |_| format!("{:.16} UTC", moment.replace('T', " "));
    humantime::parse_rfc3339(moment).map_or_else(|_| moment.to_owned(), minute)
}

fn sections(analysis: &Analysis) -> Vec<(&'static str, Vec<Block>)> {
    let comparison = &analysis.comparison;
    let planned = analysis.planned();
    let plan = planned.map(|planned| {
        let mut tables = tables(plan::tables(planned)).into_iter();
        chain!(tables.next(), forecast::blocks(planned), tables).collect()
    });
    let figures = match (planned, comparison.scenarios.len()) {
        (Some(_), _) => "Sizes measured",
        _ if analysis.advice.is_some() => "The runs behind it",
        (None, 2..) => "Comparison",
        (None, _) => "Figures",
    };
    let main_table = headline::table(comparison).map(|table| Table { title: String::new(), ..table });
    let glance = glance::block(comparison).filter(|_| planned.is_none());
    let checkpoints = COSTS.into_iter().filter_map(|(gauge, _)| details::checkpoints(comparison, gauge));
    let sections = [
        ("The alternatives", tables(analysis.advice.iter().flat_map(advice::tables))),
        ("Plan", plan.unwrap_or_default()),
        (figures, chain(glance, tables(chain(main_table, details::backlog(comparison)))).collect()),
        ("Verdicts", tables(verdicts::tables(analysis))),
        ("Search", chain(latency::against_value(comparison), tables(search::trials(comparison))).collect()),
        ("Sweeps", sweep::blocks(comparison, planned.is_some())),
        ("Over time", timeline::blocks(comparison)),
        ("Where the memory went", memory::blocks(comparison)),
        ("Latency", latency::by_percentile(comparison)),
        ("Consumers", workers::blocks(comparison)),
        ("Nodes", chain(tables(details::nodes(comparison)), timeline::nodes(comparison)).collect()),
        ("Checkpoints", tables(checkpoints)),
        ("Message accounts", tables(details::accounts(comparison))),
        ("Settings", settings::blocks(analysis)),
    ];
    sections.into_iter().filter(|(_, blocks)| !blocks.is_empty()).collect()
}

fn title(analysis: &Analysis) -> String {
    let names = analysis.results.runs.iter().map(|run| &run.origin.name).unique().collect_vec();
    let cost = if names.len() == 1 { "costs" } else { "cost" };
    let names = match names.len() {
        1..=MOST_NAMED => format::list(names),
        many => format::counted(many as u64, "scenario"),
    };
    match &analysis.results.plan {
        _ if let Some(question) = &analysis.results.advice => format!("What to do about {}", question.design),
        Some(request) => format!("Capacity plan for {}: {names}", format::counted(request.clients, "client")),
        None => format!("What {names} {cost} RabbitMQ"),
    }
}
