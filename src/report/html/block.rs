//! The pieces that a section of the page is made of.

use askama::Template;
use itertools::Itertools;

use super::axis::Percent;
use super::chart::{Chart, LOOKS};
use super::table::Sheet;
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::report::format;
use crate::report::table::Table;
use crate::results::Unit;

#[derive(Template)]
#[template(path = "block.html")]
pub enum Block {
    Heading(String),
    /// How to read what follows.
    Note(String),
    Table(Sheet),
    Charts(Vec<Chart>),
    Bars(Vec<Bars>),
    /// Names and their values.
    Facts(Vec<(String, String)>),
    Command(String),
    /// Closed until its summary is clicked, or the page is printed.
    Folded(String, Vec<Block>),
}

/// Stacked bars on one scale.
pub struct Bars {
    pub title: String,
    pub note: Option<&'static str>,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub name: String,
    pub total: String,
    pub parts: Vec<Part>,
}

pub struct Part {
    pub label: String,
    pub look: usize,
    pub start: Percent,
    pub width: Percent,
}

/// The label, look and size of one part of a bar.
pub type Share = (String, usize, f64);
/// A bar's name and its shares.
pub type Split = (String, Vec<Share>);

impl Bars {
    pub fn new(title: impl Into<String>, note: Option<&'static str>, unit: Unit, splits: Vec<Split>) -> Self {
        let sum = |shares: &[Share]| shares.iter().map(|(.., size)| size).sum::<f64>();
        let longest = splits.iter().map(|(_, shares)| sum(shares)).fold(1.0, f64::max);
        let percent = |size: f64| Percent(size / longest * 100.0);
        let bar = |(name, shares): Split| {
            let total = sum(&shares);
            let mut reached = 0.0;
            let part = |(label, look, size): Share| {
                let start = reached;
                reached = (reached + size.max(0.0)).min(total.max(0.0));
                Part { label, look, start: percent(start), width: percent(reached - start) }
            };
            Bar { name, total: format::value(total, unit), parts: shares.into_iter().map(part).collect() }
        };
        Self { title: title.into(), note, bars: splits.into_iter().map(bar).collect() }
    }
}

pub fn tables(tables: impl IntoIterator<Item = Table>) -> Vec<Block> {
    tables.into_iter().map(|table| Block::Table(Sheet::of(table))).collect()
}

/// Overlays no more items than a reader can tell apart; the further sets are folded away. Empty if nothing is drawn.
pub fn overlaid<T>(
    note: &str,
    items: &[T],
    name: impl Fn(&T) -> &str,
    draw: impl Fn(&[T]) -> Vec<Chart>,
) -> Vec<Block> {
    let drawn = items.chunks(LOOKS).map(|set| (set, draw(set))).filter(|(_, charts)| !charts.is_empty());
    let mut blocks = Vec::new();
    for (set, charts) in drawn {
        if blocks.is_empty() {
            blocks.extend([Block::Note(note.to_owned()), Block::Charts(charts)]);
        } else {
            let summary = format!("The same for {}", set.iter().map(&name).join("; "));
            blocks.push(Block::Folded(summary, vec![Block::Charts(charts)]));
        }
    }
    blocks
}

pub fn by_scenario(note: &str, comparison: &Comparison, draw: impl Fn(&[ScenarioRuns]) -> Vec<Chart>) -> Vec<Block> {
    overlaid(note, &comparison.scenarios, |scenario| &scenario.label, draw)
}
