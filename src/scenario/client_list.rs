//! Real client ids and weights, from a CSV file as a spreadsheet saves it.

use std::collections::HashMap;
use std::path::Path;

use super::source::read_text;
use crate::error::{Error, Result};

const LARGEST_FILE_BYTES: u64 = 256 << 20;
const MOST_CLIENTS: usize = 10_000_000;
/// A heading is looked for in this many rows.
const TOP_ROWS: usize = 20;
const ID_HEADINGS: &str = "id ids clientid customerid tenantid client clients customer tenant cliente cnpj name";
const WEIGHT_HEADINGS: &str = "weight weights peso share rate messages traffic";

#[derive(Debug, Clone, PartialEq)]
pub struct ClientList {
    pub ids: Vec<String>,
    /// One for each id, in any scale.
    pub weights: Option<Vec<f64>>,
}

struct Row {
    line: u64,
    cells: Vec<String>,
}

/// A line number, and what is wrong there.
type LineFault = (u64, String);

impl ClientList {
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path, LARGEST_FILE_BYTES)?)
            .map_err(|(line, message)| Error::input(format!("{}:{line}: {message}", path.display())))
    }

    /// A list of another length with the same spread of weights. Each new client stands for an equal slice of the old
    /// ones in order of weight, and has that slice's traffic. The first stays first, since `[noisy]` is about it.
    pub fn resampled(&self, length: usize) -> Self {
        let weight = |client: usize| self.weights.as_ref().map_or(1.0, |weights| weights[client]);
        let mut order: Vec<usize> = (0..self.ids.len()).collect();
        order[1..].sort_by(|a, b| weight(*b).total_cmp(&weight(*a)));
        let slice = |place: usize| {
            let start = place * order.len() / length;
            &order[start..((place + 1) * order.len() / length).max(start + 1)]
        };
        let id = |place: usize| match &self.ids[slice(place)[0]] {
            id if place > 0 && slice(place)[0] == slice(place - 1)[0] => format!("{id}~{place}"),
            id => id.clone(),
        };
        let mean = |place| slice(place).iter().map(|client| weight(*client)).sum::<f64>() / slice(place).len() as f64;
        Self {
            ids: (0..length).map(id).collect(),
            weights: self.weights.as_ref().map(|_| (0..length).map(mean).collect()),
        }
    }

    fn parse(text: &str) -> Result<Self, LineFault> {
        let delimiter = delimiter(text);
        let top: Vec<_> = rows(text, delimiter).take(TOP_ROWS).collect();
        let columns = Columns::find(&top)?;
        let (mut ids, mut weights, mut lines) = (Vec::new(), Vec::new(), Vec::new());
        for Row { line, cells } in rows(text, delimiter).skip(columns.first_row) {
            if let (found, expected) = (cells.len(), columns.width)
                && found > expected
            {
                return Err((
                    line,
                    format!("has {found} columns where {expected} are expected; put a decimal comma in quotes"),
                ));
            }
            let cell = |column: usize, what| {
                cells.get(column).filter(|cell| !cell.is_empty()).cloned().ok_or((line, format!("has no {what}")))
            };
            let id = cell(columns.id, "id")?;
            if Some(&cells) == columns.first_row.checked_sub(1).map(|heading| &top[heading].cells) {
                continue;
            }
            let is_total = ["total", "totals", "sum", "grandtotal"].contains(&simplify(&id).as_str());
            if is_total || id.contains(char::is_control) {
                return Err((line, format!("{id:?} does not look like a client; remove the row")));
            }
            if ids.len() == MOST_CLIENTS {
                return Err((line, format!("is past the limit of {MOST_CLIENTS} clients")));
            }
            weights.extend(columns.weight.map(|column| cell(column, "weight")).transpose()?);
            ids.push(id);
            lines.push(line);
        }
        let mut seen = HashMap::with_capacity(ids.len());
        for (id, line) in ids.iter().zip(&lines) {
            if let Some(first) = seen.insert(id, line) {
                return Err((*line, format!("repeats the id `{id}` of line {first}")));
            }
        }
        if ids.is_empty() {
            return Err((1, "the file lists no client".into()));
        }
        let weights = columns.weight.map(|_| read_weights(&weights, &lines, delimiter)).transpose()?;
        Ok(Self { ids, weights })
    }
}

/// The rows that hold something, without the empty cells at their ends.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let reader =
        csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    reader.into_records().map_while(|record| record.ok()).filter_map(|record| {
        // `="00123"` and `'00123` are how a spreadsheet is told to keep leading zeros.
        let clean = |cell: &str| cell.trim().trim_start_matches(['=', '\'']).trim_matches('"').trim().to_owned();
        let mut cells: Vec<_> = record.iter().map(clean).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        let remark = ["# ", "sep=", "```"].iter().any(|start| cells[0].starts_with(start));
        (!remark).then(|| Row { line: record.position().map_or(0, csv::Position::line), cells })
    })
}

/// The separator that most rows hold. A comma comes last, since it is also a decimal mark.
fn delimiter(text: &str) -> u8 {
    let lines: Vec<_> = text.split(['\r', '\n']).filter(|line| !line.trim().is_empty()).take(5 * TOP_ROWS).collect();
    let is_common = |mark: &u8| 2 * lines.iter().filter(|line| line.as_bytes().contains(mark)).count() >= lines.len();
    b"\t;|".iter().copied().find(is_common).unwrap_or(b',')
}

fn simplify(heading: &str) -> String {
    heading.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

struct Columns {
    first_row: usize,
    width: usize,
    id: usize,
    weight: Option<usize>,
}

impl Columns {
    fn find(top: &[Row]) -> Result<Self, LineFault> {
        let column = |row: &Row, names: &str| {
            names.split(' ').find_map(|name| row.cells.iter().position(|cell| simplify(cell) == name))
        };
        let has_digit = |row: &Row| row.cells.iter().any(|cell| cell.contains(|letter: char| letter.is_ascii_digit()));
        let width = top.last().map_or(1, |row| row.cells.len());
        let is_heading = |row: &Row| {
            column(row, ID_HEADINGS).is_some() || (width > 1 && row.cells.len() >= width && !has_digit(row))
        };
        // A title may itself read "Clients", so the heading is the last of a run of candidates.
        if let Some(first) = top.iter().position(is_heading) {
            let at = first + top[first + 1..].iter().take_while(|row| column(row, ID_HEADINGS).is_some()).count();
            let at = at + top[at..].iter().position(|row| is_heading(row) && row.cells.len() >= width).unwrap_or(0);
            let row = &top[at];
            let mut filled = (0..row.cells.len()).filter(|index| !row.cells[*index].is_empty());
            let id = column(row, ID_HEADINGS).or(filled.clone().next()).unwrap_or(0);
            let is_number = |cell: &String| cell.starts_with(|first: char| first.is_ascii_digit());
            let numeric = |index: usize| top[at + 1..].iter().all(|row| row.cells.get(index).is_some_and(is_number));
            let weight = column(row, WEIGHT_HEADINGS);
            if let (None, Some(other)) = (weight, filled.find(|index| *index != id && numeric(*index))) {
                let name = &row.cells[other];
                return Err((
                    row.line,
                    format!("cannot tell whether `{name}` holds weights; head it `weight`, or remove it"),
                ));
            }
            return Ok(Self { first_row: at + 1, width: row.cells.len(), id, weight });
        }
        let titles = top.iter().take_while(|row| row.cells.len() < width).count();
        let is_prose = |row: &Row| row.cells[0].contains(' ') || !has_digit(row);
        match top {
            [first, _, _, ..] if width == 1 && is_prose(first) && !top.iter().skip(2).any(is_prose) => {
                let remedy = "put a line `id` above the first client";
                Err((
                    first.line,
                    format!("cannot tell whether `{}` is a client or a heading; {remedy}", first.cells[0]),
                ))
            }
            [first, ..] if width > 2 => {
                Err((first.line, "cannot tell which column is which; head them `id` and `weight`".into()))
            }
            _ => Ok(Self { first_row: titles, width, id: 0, weight: (width == 2).then_some(1) }),
        }
    }
}

/// The decimal mark that a number shows beyond doubt. `1,234` shows none.
fn decimal_mark(number: &str) -> Option<char> {
    let at = number.rfind(['.', ','])?;
    let (whole, mark, fraction) = (&number[..at], char::from(number.as_bytes()[at]), &number[at + 1..]);
    if whole.contains(mark) {
        return Some(if mark == '.' { ',' } else { '.' });
    }
    let may_group = fraction.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0');
    (!may_group).then_some(mark)
}

fn read_weights(cells: &[String], lines: &[u64], delimiter: u8) -> Result<Vec<f64>, LineFault> {
    let bare = |cell: &String| cell.replace(|letter: char| letter.is_whitespace() || "%_'’".contains(letter), "");
    let shown = cells.iter().find_map(|cell| decimal_mark(&bare(cell)));
    let read = |cell: &String| {
        let number = bare(cell);
        let remedy = "write it without a thousands separator, or with 4 decimals";
        let mark = match shown {
            Some(mark) if decimal_mark(&number).is_none_or(|own| own == mark) => Ok(mark),
            Some(mark) => Err(format!("the weight `{cell}` does not use `{mark}` as its decimal mark, as others do")),
            None if !number.contains(',') && (delimiter == b',' || !number.contains('.')) => Ok('.'),
            None => Err(format!("cannot tell whether the weight `{cell}` has decimals or thousands; {remedy}")),
        };
        let plain = number.replace(if mark? == '.' { ',' } else { '.' }, "").replace(',', ".");
        let weight = plain.parse().ok().filter(|weight: &f64| (0.0..1e300).contains(weight));
        weight.ok_or_else(|| format!("the weight `{cell}` is not a number of 0 or more"))
    };
    let weights = cells.iter().zip(lines).map(|(cell, line)| read(cell).map_err(|cause| (*line, cause)));
    let weights: Vec<_> = weights.collect::<Result<_, _>>()?;
    if weights.iter().all(|weight| *weight == 0.0) {
        return Err((lines[0], "every weight is 0".into()));
    }
    Ok(weights)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spreadsheet_forms_give_the_same_clients_as_the_clean_file() {
        let ids = ["00.123.456/0001-90", "007", "a*b#c"].map(String::from).to_vec();
        let clean = ClientList { ids, weights: Some(vec![1.5, 2.0, 1234.25]) };
        for text in [
            "id,weight\n00.123.456/0001-90,1.5\n007,2\na*b#c,1234.25\n",
            "00.123.456/0001-90,1.5\n007,2\na*b#c,1234.25",
            "Clients;\r\n;\r\nCNPJ;Peso\r\n00.123.456/0001-90;1,5\r\n\r\n007;2\r\na*b#c;1.234,25\r\n;\r\n",
            "Export of 2027\n\nKonto;Weight\n00.123.456/0001-90;1,5\n007;2\na*b#c;1234,25\n",
            "sep=;\nweight;region;client id\n1,5;x;00.123.456/0001-90\n2;y;=\"007\"\n1 234,25;z;a*b#c\n",
            "id\tweight\t\n 00.123.456/0001-90 \t1.5\t\n007\t2\t\na*b#c\t1,234.25\t\n",
            "id,weight\n00.123.456/0001-90,\"1,5\"\n007,2\na*b#c,\"1234,25\"\n",
        ] {
            assert_eq!(ClientList::parse(text), Ok(clean.clone()), "{text}");
        }
    }

    #[test]
    fn a_list_of_another_length_keeps_the_busiest_tenths_share_of_the_traffic() {
        let weights = (0..1000).map(|client| if client % 10 == 0 { 81.0 } else { 1.0 }).collect();
        let list = ClientList { ids: (0..1000).map(|id| format!("c{id}")).collect(), weights: Some(weights) };
        for length in [50, 3000] {
            let ClientList { ids, weights } = list.resampled(length);
            let weights = weights.unwrap();
            assert_eq!(ids.iter().collect::<std::collections::HashSet<_>>().len(), length);
            assert_eq!(weights[..length / 10].iter().sum::<f64>() / weights.iter().sum::<f64>(), 0.9);
        }
    }

    #[test]
    fn ids_alone_need_no_heading() {
        for text in [
            "acme\nglobex\ninitech\n",
            "Our clients\nid\nacme\nglobex\ninitech\n",
            "Clients\nid\nacme\nglobex\ninitech\n",
        ] {
            let list = ClientList::parse(text).unwrap();
            assert_eq!((list.ids.join(" ").as_str(), list.weights), ("acme globex initech", None));
        }
    }

    #[test]
    fn doubtful_files_name_the_line_and_the_cause() {
        for (text, line, cause) in [
            ("id;weight\na;1,234\nb;2\n", 2, "decimals or thousands"),
            ("id,weight\na,1,5\n", 2, "decimal comma"),
            ("id\na\nb\na\n", 4, "of line 2"),
            ("id,weight\na,1\nb,\n", 3, "no weight"),
            ("id,weight\na,-1\n", 2, "0 or more"),
            ("id,weight\na,1\nTotal,1\n", 3, "does not look like a client"),
            ("Konto\n001\n002\n003\n", 1, "client or a heading"),
            ("id,zip\na,12345\n", 1, "holds weights"),
            ("id\n", 1, "no client"),
        ] {
            let (at, message) = ClientList::parse(text).unwrap_err();
            assert!(at == line && message.contains(cause), "{text}: line {at}: {message}");
        }
    }
}
