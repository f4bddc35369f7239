//! A table laid out for a page: a ratio shares its figure's cell, and a wide table goes on below.

use askama::Template;
use itertools::Itertools;

use crate::report::table::{Kind, Row, Table};

/// As many as fit across a sheet of paper, besides the labels.
const MOST_COLUMNS: usize = 6;
/// A longer ratio goes under its figure, not beside it.
const SHORT_RATIO: usize = 6;

#[derive(Template)]
#[template(path = "table.html")]
pub struct Sheet {
    table: Table,
    /// The columns of each part.
    parts: Vec<Vec<usize>>,
    stacked: bool,
}

impl Sheet {
    pub fn of(table: Table) -> Self {
        let of_kind = |wanted: fn(Kind) -> bool| table.columns.iter().positions(|it| wanted(it.kind)).collect_vec();
        let labels = of_kind(|kind| kind == Kind::Label);
        let values = of_kind(|kind| matches!(kind, Kind::Figure | Kind::Text));
        let each = values.len().div_ceil(values.len().div_ceil(MOST_COLUMNS).max(1)).max(1);
        let parts = values.chunks(each).map(|part| [&labels, part].concat()).collect();
        let long = |index: &usize| table.rows.iter().any(|row| row.cells[*index].chars().count() > SHORT_RATIO);
        let stacked = values.len() > 4 || of_kind(|kind| kind == Kind::Ratio).iter().any(long);
        Self { table, parts, stacked }
    }

    /// A long sweep's table would push its curves far down the page.
    fn folded(&self) -> bool {
        self.parts.len() > 2
    }

    /// The pieces between which a heading may wrap.
    fn heading(&self, index: &usize) -> impl Iterator<Item = &str> {
        self.table.columns[*index].heading.split_inclusive(['=', '['])
    }

    fn cell<'a>(&self, row: &'a Row, index: &usize) -> &'a str {
        &row.cells[*index]
    }

    fn ratio<'a>(&self, row: &'a Row, index: &usize) -> Option<&'a str> {
        (self.table.columns.get(index + 1)?.kind == Kind::Ratio).then(|| row.cells[index + 1].as_str())
    }

    fn class(&self, index: &usize) -> &str {
        if self.table.columns[*index].kind == Kind::Figure { "figure" } else { "words" }
    }
}
