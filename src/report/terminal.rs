//! The report as text for a terminal or a CI log. It opens with the verdict, and ends with the answer.

use anstyle::{AnsiColor, Style};
use comfy_table::{CellAlignment, presets};
use itertools::Itertools;

use super::document::Document;
use super::format::one_line;
use super::table::{Kind, Row, Table, Tone};

const GAP: usize = 2;
/// Prose is hard to read in longer lines.
const PROSE_WIDTH: usize = 100;
/// A scenario's name goes on several lines rather than widen its column beyond this.
const HEADING_WIDTH: usize = 16;
const TEXT_WIDTH: usize = 42;

/// The terminal's width, or what a CI log shows without scrolling.
pub fn width() -> usize {
    let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
    size.map_or(120, |size| usize::from(size.ws_col).max(60))
}

pub fn render(document: &Document, width: usize) -> String {
    let prose = |text: &str| prose(text, width);
    // On one line however long, so that `head -1` has all of it.
    let mut blocks = vec![paint(document.verdict.tone, &one_line(&document.verdict.text))];
    blocks.push(document.environment.iter().map(|line| prose(line)).collect());
    blocks.extend(document.tables.iter().map(|each| table(each, width)));
    blocks.push(document.notes.iter().map(|note| prose(&format!("Note: {note}"))).collect());
    blocks.extend(document.answer.iter().map(|paragraph| prose(paragraph)));
    blocks.push(document.findings.iter().map(|finding| paint(finding.tone, &prose(&finding.text))).collect());
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n")
}

pub fn prose(text: &str, width: usize) -> String {
    wrap(text, ' ', width.min(PROSE_WIDTH)).join("\n") + "\n"
}

/// A table that is too wide goes on below, with its labels repeated.
pub fn table(table: &Table, width: usize) -> String {
    let parts = split(table, width).iter().map(|columns| draw(table, columns)).join("\n");
    let dim = Style::new().dimmed();
    let notes = wrap(&table.notes.join(" "), ' ', width.min(PROSE_WIDTH));
    let notes = notes.iter().map(|line| format!("{dim}{line}{dim:#}\n")).join("");
    paint(Tone::Headline, &one_line(&table.title)) + &parts + &notes
}

/// The columns of each part.
fn split(table: &Table, width: usize) -> Vec<Vec<usize>> {
    let all: Vec<usize> = (0..table.columns.len()).collect();
    let widths = grid(table, &all).column_max_content_widths();
    let room = |columns: &[usize]| columns.iter().map(|index| usize::from(widths[*index]) + GAP).sum::<usize>();
    let (labels, rest): (Vec<usize>, Vec<usize>) = all.iter().partition(|it| table.columns[**it].kind == Kind::Label);
    let mut parts = vec![labels.clone()];
    for together in rest.chunk_by(|_, next| table.columns[*next].kind == Kind::Ratio) {
        match parts.last_mut() {
            Some(part) if *part == labels || room(part) + room(together) <= width + GAP => part.extend(together),
            _ => parts.push([&labels, together].concat()),
        }
    }
    parts
}

fn draw(table: &Table, columns: &[usize]) -> String {
    let lines: Vec<String> = grid(table, columns).lines().map(|line| line.trim_end().to_owned()).collect();
    let height = |row: &Row| {
        columns.iter().map(|&index| cell(table, index, &row.cells[index]).lines().count()).max().unwrap_or(0).max(1)
    };
    let (heading, mut body) = lines.split_at(lines.len() - table.rows.iter().map(height).sum::<usize>());
    let rule = "─".repeat(lines.iter().map(|line| line.chars().count()).max().unwrap_or(0));
    let mut text = format!("{}\n{rule}\n", heading.join("\n"));
    for row in &table.rows {
        let (own, rest) = body.split_at(height(row));
        text += &paint(row.tone, &own.join("\n"));
        body = rest;
    }
    text
}

fn grid(table: &Table, columns: &[usize]) -> comfy_table::Table {
    let mut grid = comfy_table::Table::new();
    grid.load_style(presets::NOTHING);
    grid.set_header(columns.iter().map(|&index| heading(&table.columns[index].heading)));
    for row in &table.rows {
        grid.add_row(columns.iter().map(|&index| cell(table, index, &row.cells[index])));
    }
    for (column, &index) in grid.column_iter_mut().zip(columns) {
        column.set_padding((0, GAP as u16));
        if matches!(table.columns[index].kind, Kind::Figure | Kind::Ratio) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    grid
}

/// Each part of a scenario's label on a line of its own.
fn heading(label: &str) -> String {
    let long = |part: &str| wrap(part, if part.contains(' ') { ' ' } else { '=' }, 2 * HEADING_WIDTH);
    if label.chars().count() <= HEADING_WIDTH {
        return one_line(label);
    }
    label.split(", ").flat_map(long).join("\n")
}

fn cell(table: &Table, column: usize, text: &str) -> String {
    match table.columns[column].kind {
        Kind::Label | Kind::Text => wrap(text, ' ', TEXT_WIDTH).join("\n"),
        Kind::Figure | Kind::Ratio => one_line(text),
    }
}

/// Breaks lines after `separator`, and inside a word only if it is longer than a line.
fn wrap(text: &str, separator: char, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in one_line(text).split_inclusive(separator) {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.trim_end().chars().count() <= width => line.push_str(word),
            _ if word.trim_end().chars().count() <= width => lines.push(word.to_owned()),
            _ => lines.extend(Vec::from_iter(word.chars()).chunks(width).map(String::from_iter)),
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).filter(|line| !line.is_empty()).collect()
}

pub fn paint(tone: Tone, text: &str) -> String {
    let style = match tone {
        Tone::Plain => Style::new(),
        Tone::Headline => Style::new().bold(),
        Tone::Good => AnsiColor::Green.on_default(),
        Tone::Doubtful => AnsiColor::Yellow.on_default(),
        Tone::Bad => AnsiColor::Red.on_default().bold(),
    };
    text.lines().map(|line| format!("{style}{line}{style:#}\n")).collect()
}
