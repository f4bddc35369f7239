//! The audit as text for a terminal or a CI log. It ends with the findings and the budgets.

use itertools::Itertools;
use strum::VariantArray;

use super::Audit;
use super::budgets::Verdict;
use super::findings::Severity;
use super::survey::Total;
use crate::report::format::{self, ABSENT, count, counted};
use crate::report::table::{Kind, Table, Tone};
use crate::report::terminal::{paint, prose, table};
use crate::results::metric::Unit;

const FAMILIES_SHOWN: usize = 12;
const FINDINGS_SHOWN: usize = 25;
const INDENT: &str = "   ";

fn optional(number: Option<u64>) -> String {
    number.map_or_else(|| ABSENT.to_owned(), count)
}

pub fn render(audit: &Audit, width: usize) -> String {
    let drawn = |filled: Table| filled.filled().map(|filled| table(&filled, width)).unwrap_or_default();
    let blocks = [
        introduction(audit).iter().map(|line| prose(line, width)).collect(),
        drawn(families(audit)),
        drawn(headroom(audit)),
        findings(audit, width),
        audit.not_seen.iter().map(|gap| prose(&format!("Not seen: {gap}"), width)).collect(),
        drawn(budgets(audit)),
    ];
    blocks.iter().filter(|block| !block.is_empty()).join("\n")
}

fn total(audit: &Audit, total: Total, text: String) -> String {
    if audit.totals.lower_bounds.contains(&total) { format!("at least {text}") } else { text }
}

fn introduction(audit: &Audit) -> [String; 3] {
    let subject = audit.subject;
    let version = subject.rabbitmq_version.as_deref().unwrap_or("(version unknown)");
    let nodes = subject.nodes.map(|nodes| format!(", {}", counted(nodes, "node"))).unwrap_or_default();
    let totals = Total::VARIANTS.iter().filter_map(|&each| {
        let noun = if each == Total::Backlog { "waiting message".to_owned() } else { each.to_string() };
        Some(total(audit, each, counted(audit.totals.get(each)?, noun.trim_end_matches('s'))))
    });
    let series = count(audit.estimated_metric_series);
    [
        format!("{}: RabbitMQ {version}{nodes}.", subject.source),
        format!("It has {}.", format::list(totals)),
        format!("About {series} per-object metric series, estimated from those counts."),
    ]
}

fn families(audit: &Audit) -> Table {
    let mut columns = vec![("Pattern", Kind::Label), ("Kind", Kind::Text), ("Queues", Kind::Figure)];
    if audit.subject.live {
        columns.extend([("Consumers", Kind::Figure), ("Backlog", Kind::Figure)]);
    }
    let mut table = Table::new("Queue families", columns);
    let (shown, rest) = audit.families.split_at(audit.families.len().min(FAMILIES_SHOWN));
    for family in shown {
        let cells =
            [family.kind.to_string(), count(family.queues), optional(family.consumers), optional(family.backlog)];
        let tone = if family.kind.grows() { Tone::Doubtful } else { Tone::Plain };
        table.push(tone, &family.pattern, cells.into_iter().take(table.columns.len() - 1));
    }
    if !rest.is_empty() {
        let queues = counted(rest.iter().map(|family| family.queues).sum(), "queue");
        table.notes.push(format!("And {} more, with {queues}; --json lists all.", count(rest.len() as u64)));
    }
    table
}

fn headroom(audit: &Audit) -> Table {
    let labels = ["Node", "Resource"].map(|heading| (heading, Kind::Label));
    let figures = ["Now", "Limit", "Headroom"].map(|heading| (heading, Kind::Figure));
    let mut table = Table::new("Headroom", labels.into_iter().chain(figures));
    for room in audit.headroom {
        let shown = |value| format::value(value, room.resource.unit());
        // Rounded down, so that headroom is never overstated.
        let left = format::value(room.headroom_percent.floor(), Unit::Percent);
        table.push(Tone::Plain, &room.node, [room.resource.to_string(), shown(room.value), shown(room.limit), left]);
    }
    table
}

fn findings(audit: &Audit, width: usize) -> String {
    if audit.totals.queues == Some(0) && audit.findings.is_empty() {
        return paint(Tone::Good, "No queue was seen, so there is nothing to find.");
    }
    if audit.findings.is_empty() {
        return paint(Tone::Good, "No findings in what could be seen.");
    }
    let mut text = paint(Tone::Headline, "Findings, worst first");
    let indented = |words: &str| textwrap::indent(&prose(words, width - INDENT.len()), INDENT);
    for (finding, number) in audit.findings.iter().take(FINDINGS_SHOWN).zip(1..) {
        let tone = match finding.severity {
            Severity::Critical | Severity::High => Tone::Bad,
            Severity::Medium => Tone::Doubtful,
            Severity::Low => Tone::Plain,
        };
        text += &paint(tone, &format!("{number}. {}: {}", finding.severity, finding.kind));
        text += &indented(&finding.summary);
        text += &indented(&format!("Remedy: {}", finding.remedy));
    }
    if audit.findings.len() > FINDINGS_SHOWN {
        text += &format!("And {} more; --json lists all.\n", audit.findings.len() - FINDINGS_SHOWN);
    }
    text
}

fn budgets(audit: &Audit) -> Table {
    let columns = [("Budget", Kind::Label), ("Found", Kind::Figure), ("Max", Kind::Figure), ("Verdict", Kind::Text)];
    let mut table = Table::new("Budgets", columns);
    for check in &audit.budgets {
        let (tone, verdict) = match check.verdict {
            Verdict::Within => (Tone::Good, "within"),
            Verdict::Exceeded => (Tone::Bad, "exceeded"),
            Verdict::NotChecked => (Tone::Bad, "could not be checked"),
        };
        let found = check.found.map_or(ABSENT.to_owned(), |found| total(audit, check.budget, count(found)));
        table.push(tone, check.budget.to_string(), [found, count(check.max), verdict.to_owned()]);
    }
    table
}
