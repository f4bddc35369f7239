//! A table of plain strings, which the terminal, Markdown and HTML each draw and escape in their own way.

use super::format::ABSENT;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Table {
    pub title: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// Sentences that stand under the table.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub heading: String,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Names its row, so it is repeated where a wide table is split.
    Label,
    Text,
    /// Aligned to the right.
    Figure,
    /// Belongs to the figure on its left.
    Ratio,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    /// One for each column.
    pub cells: Vec<String>,
    pub tone: Tone,
}

/// Emphasis only: the words of a row say the same without it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Tone {
    Plain,
    Headline,
    Good,
    Doubtful,
    Bad,
}

impl Table {
    pub fn new<H: Into<String>>(title: impl Into<String>, columns: impl IntoIterator<Item = (H, Kind)>) -> Self {
        let columns = columns.into_iter().map(|(heading, kind)| Column { heading: heading.into(), kind }).collect();
        Self { title: title.into(), columns, ..Self::default() }
    }

    /// A table that has only the columns that name its rows so far.
    pub fn labelled<const N: usize>(title: impl Into<String>, labels: [&str; N]) -> Self {
        Self::new(title, labels.map(|label| (label, Kind::Label)))
    }

    #[must_use]
    pub fn with(mut self, kind: Kind, headings: impl IntoIterator<Item: Into<String>>) -> Self {
        self.columns.extend(headings.into_iter().map(|heading| Column { heading: heading.into(), kind }));
        self
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Adds a row, unless none of its cells was measured. A missing ratio is left blank.
    pub fn push_measured(&mut self, tone: Tone, label: &str, cells: impl IntoIterator<Item = Option<String>>) {
        let cells = Vec::from_iter(cells);
        if cells.iter().any(Option::is_some) {
            let blanks = self.columns[1..].iter().map(|column| if column.kind == Kind::Ratio { "" } else { ABSENT });
            let cells = cells.into_iter().zip(blanks).map(|(cell, blank)| cell.unwrap_or_else(|| blank.to_owned()));
            self.push(tone, label, Vec::from_iter(cells));
        }
    }

    pub fn push(&mut self, tone: Tone, label: impl Into<String>, cells: impl IntoIterator<Item = String>) {
        self.rows.push(Row { cells: [label.into()].into_iter().chain(cells).collect(), tone });
    }

    /// Absent when it has no rows.
    pub fn filled(self) -> Option<Self> {
        (!self.rows.is_empty()).then_some(self)
    }
}
