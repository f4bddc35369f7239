//! `summary.md`: the report for a job summary or a pull request. It opens with the verdict and the answer.

use super::document::Document;
use super::format::one_line;
use super::table::{Kind, Table, Tone};

pub fn render(document: &Document) -> String {
    let mut blocks = vec![emphasised(Tone::Headline, &document.verdict.text), "## queuecost".to_owned()];
    blocks.extend(document.further_findings().map(|finding| emphasised(finding.tone, &finding.text)));
    blocks.extend(document.answer.iter().map(|paragraph| escape(paragraph)));
    blocks.extend(document.tables.iter().map(table));
    blocks.extend(document.notes.iter().map(|note| format!("Note: {}", escape(note))));
    blocks.push(escape(&document.environment.join(" ")));
    blocks.join("\n\n") + "\n"
}

pub fn table(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let rule = |kind| if matches!(kind, Kind::Figure | Kind::Ratio) { "--:" } else { ":--" }.to_owned();
    let mut lines = vec![
        format!("### {}\n", escape(&table.title)),
        line(table.columns.iter().map(|column| escape(&column.heading)).collect()),
        line(table.columns.iter().map(|column| rule(column.kind)).collect()),
    ];
    lines.extend(table.rows.iter().map(|row| line(row.cells.iter().map(|cell| emphasised(row.tone, cell)).collect())));
    if !table.notes.is_empty() {
        lines.push(format!("\n{}", escape(&table.notes.join(" "))));
    }
    lines.join("\n")
}

fn emphasised(tone: Tone, text: &str) -> String {
    let text = escape(text);
    if matches!(tone, Tone::Headline | Tone::Bad) && !text.is_empty() { format!("**{text}**") } else { text }
}

/// Keeps text from becoming markup, HTML, mathematics or a table's edge.
fn escape(text: &str) -> String {
    let letters: Vec<char> = one_line(text).trim().chars().collect();
    let mut escaped = String::new();
    for (index, &letter) in letters.iter().enumerate() {
        let word = |neighbour: Option<&char>| neighbour.is_some_and(|letter| letter.is_alphanumeric());
        let before_space = letters.get(index + 1) == Some(&' ');
        let markup = match letter {
            // Inside a word an underscore is plain, which keeps metric names readable in the source.
            '_' => index == 0 || !word(letters.get(index - 1)) || !word(letters.get(index + 1)),
            '-' | '+' => index == 0 && before_space,
            '.' | ')' => before_space && letters[..index].iter().all(char::is_ascii_digit),
            _ => "\\`*[]|#~$".contains(letter),
        };
        match letter {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            _ => escaped.extend(markup.then_some('\\').into_iter().chain([letter])),
        }
    }
    escaped
}
