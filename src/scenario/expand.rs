//! From one file to its scenarios: variants, sweeps and command-line changes, the later winning.

use std::str::FromStr;
use std::sync::Arc;

use indexmap::IndexMap;
use toml::{Table, Value};

use super::{ClientList, Fault, Scenario, Source, reader, validate};
use crate::error::{Error, Result};
use crate::results::Origin;
use crate::secrets;

pub const MOST_POINTS: usize = 1000;

/// Keys that stand instead of one another: setting the first of a pair later unsets the second.
const RIVALS: [(&str, &str); 13] = [
    ("clients.count", "ids"),
    ("clients.ids", "count"),
    ("messages.size", "sizes"),
    ("messages.sizes", "size"),
    ("load.rate", "rate_per_client"),
    ("load.rate", "steps"),
    ("load.rate_per_client", "rate"),
    ("load.rate_per_client", "steps"),
    ("load.steps", "rate"),
    ("load.steps", "rate_per_client"),
    ("load.steps", "duration"),
    ("broker.version", "path"),
    ("broker.path", "version"),
];

/// `KEY=VALUE` on the command line.
#[derive(Debug, Clone)]
pub struct Assignment {
    pub key: String,
    pub value: String,
}

impl Assignment {
    pub fn new(key: &str, value: impl ToString) -> Self {
        Self { key: key.to_owned(), value: value.to_string() }
    }

    /// The values of a sweep. Commas inside quotes, brackets or braces do not separate.
    fn values(&self) -> Vec<&str> {
        let (mut depth, mut quoted) = (0, false);
        let separates = |character| {
            match character {
                '"' => quoted = !quoted,
                '[' | '{' if !quoted => depth += 1,
                ']' | '}' if !quoted => depth -= 1,
                _ => {}
            }
            character == ',' && depth == 0 && !quoted
        };
        self.value.split(separates).map(str::trim).collect()
    }

    fn change(&self, flag: &str, text: &str) -> Change {
        // A fraction stays text, so that version 3.10 is not 3.1. Numeric keys read text too.
        let value = match text.parse::<Value>() {
            Ok(Value::Float(_) | Value::Datetime(_)) | Err(_) => Value::from(text),
            Ok(value) => value,
        };
        let label = secrets::shown(&self.key, text);
        Change { path: split_key(&self.key), value, place: Place::Flag(format!("{flag} {}={label}", self.key)), label }
    }
}

impl FromStr for Assignment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() => Ok(Self::new(key.trim(), value.trim())),
            _ => Err("write KEY=VALUE, such as load.duration=5s".into()),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Overrides {
    pub sets: Vec<Assignment>,
    pub sweeps: Vec<Assignment>,
}

#[derive(Debug, Clone)]
enum Place {
    /// Under this dotted key of the file.
    File(String),
    Flag(String),
}

#[derive(Debug, Clone)]
struct Change {
    path: Vec<String>,
    value: Value,
    label: String,
    place: Place,
}

/// Tables whose own keys may hold dots.
const FREE_FORM: [&str; 4] = ["broker.config.", "queues.arguments.", "queues.policy.", "thresholds."];

fn split_key(key: &str) -> Vec<String> {
    let key = key.replace(['"', '\''], "");
    let free = FREE_FORM.iter().find(|table| key.starts_with(**table));
    key.splitn(free.map_or(usize::MAX, |table| table.split('.').count()), '.').map(str::to_owned).collect()
}

impl Change {
    fn in_file(under: &str, key: &str, value: &Value) -> Self {
        let label = secrets::shown(key, &value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        Self { path: split_key(key), value: value.clone(), label, place: Place::File(format!("{under}.{key}")) }
    }

    fn key(&self) -> String {
        self.path.join(".")
    }

    fn apply(&self, mut table: &mut Table) -> Result<(), Fault> {
        let key = self.key();
        let (name, parents) = self.path.split_last().expect("splitting yields a part");
        for parent in parents {
            let entry = table.entry(parent).or_insert_with(|| Table::new().into());
            table = entry.as_table_mut().ok_or_else(|| Fault::new(&key, format!("`{parent}` holds no keys")))?;
        }
        for (_, rival) in RIVALS.iter().filter(|(winner, _)| *winner == key) {
            table.remove(*rival);
        }
        // Removed first, so that it follows any other spelling of the same free-form key.
        table.remove(name);
        table.insert(name.clone(), self.value.clone());
        Ok(())
    }
}

/// The values of a table by dotted key. An empty table counts as a value: it turns a section on.
fn leaves(table: &Table) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    for (name, value) in table {
        match value {
            Value::Table(inner) if !inner.is_empty() => {
                found.extend(leaves(inner).into_iter().map(|(rest, leaf)| (format!("{name}.{rest}"), leaf)))
            }
            leaf => found.push((name.clone(), leaf)),
        }
    }
    found
}

struct Variant {
    name: Option<String>,
    changes: Vec<Change>,
}

fn variants(source: &Source, listed: Option<Value>) -> Result<Vec<Variant>> {
    let listed = match listed {
        None => return Ok(vec![Variant { name: None, changes: Vec::new() }]),
        Some(Value::Array(listed)) if !listed.is_empty() => listed,
        Some(_) => {
            return Err(source.error_at_key("variant", "each variant is a table of its own").help("write [[variant]]"));
        }
    };
    let read = |(index, variant): (usize, &Value)| {
        let under = format!("variant.{index}");
        let (Some(table), Some(name)) = (variant.as_table(), variant.get("name").and_then(Value::as_str)) else {
            return Err(source.error_at_key(&under, "a variant needs a name in quotes"));
        };
        let changes = leaves(table).into_iter().filter(|(key, _)| key != "name");
        Ok(Variant {
            name: Some(name.to_owned()),
            changes: changes.map(|(key, value)| Change::in_file(&under, &key, value)).collect(),
        })
    };
    listed.iter().enumerate().map(read).collect()
}

/// The values of each swept key: the file's, less those that the command line sets, then the command line's.
fn axes(source: &Source, sweep: Option<Value>, overrides: &Overrides) -> Result<Vec<Vec<Change>>> {
    let sweep = sweep.unwrap_or_else(|| Table::new().into());
    let sweep = sweep.as_table().ok_or_else(|| source.error_at_key("sweep", "must be a table of lists"))?;
    let mut axes = IndexMap::new();
    for (key, values) in leaves(sweep) {
        let Some(values) = values.as_array().filter(|values| !values.is_empty()) else {
            return Err(
                source.error_at_key(&format!("sweep.{key}"), &format!("the sweep of `{key}` must be a list of values"))
            );
        };
        axes.insert(split_key(&key), values.iter().map(|value| Change::in_file("sweep", &key, value)).collect());
    }
    for assignment in overrides.sets.iter().chain(&overrides.sweeps) {
        axes.shift_remove(&split_key(&assignment.key));
    }
    for sweep in &overrides.sweeps {
        axes.insert(
            split_key(&sweep.key),
            sweep.values().into_iter().map(|text| sweep.change("--sweep", text)).collect(),
        );
    }
    Ok(axes.into_values().collect())
}

/// Every scenario that a file stands for, each validated.
pub fn expand(source: &Source, overrides: &Overrides) -> Result<Vec<Scenario>> {
    let mut base = source.table()?;
    let variants = variants(source, base.remove("variant"))?;
    let axes = axes(source, base.remove("sweep"), overrides)?;
    let points = axes.iter().fold(1, |product, axis| axis.len().saturating_mul(product));
    let total = points.saturating_mul(variants.len());
    if total > MOST_POINTS {
        let message = format!("the variants and sweeps give {total} scenarios, and the limit is {MOST_POINTS}");
        return Err(source.error_at_key("sweep", &message).help("sweep fewer keys or values at a time"));
    }
    let sets: Vec<_> = overrides.sets.iter().map(|set| set.change("--set", &set.value)).collect();
    let mut scenarios: Vec<Scenario> = Vec::new();
    for variant in &variants {
        for point in 0..points {
            let mut stride = points;
            let swept: Vec<_> = axes
                .iter()
                .map(|axis| {
                    stride /= axis.len();
                    &axis[point / stride % axis.len()]
                })
                .collect();
            let (filed, flagged): (Vec<&Change>, Vec<_>) =
                swept.iter().partition(|change| matches!(change.place, Place::File(_)));
            let changes: Vec<_> = variant.changes.iter().chain(filed).chain(&sets).chain(flagged).collect();
            let mut scenario = resolve(source, base.clone(), &changes, scenarios.last())?;
            scenario.origin.variant.clone_from(&variant.name);
            scenario.origin.sweep = swept.iter().map(|change| (change.key(), change.label.clone())).collect();
            scenarios.push(scenario);
        }
    }
    Ok(scenarios)
}

fn resolve(source: &Source, mut table: Table, changes: &[&Change], previous: Option<&Scenario>) -> Result<Scenario> {
    let blame = |fault| blame(source, changes, fault);
    for change in changes {
        change.apply(&mut table).map_err(blame)?;
    }
    for (key, rival) in RIVALS {
        let (section, name) = key.split_once('.').expect("rivals are in sections");
        if table.get(section).is_some_and(|section| section.get(name).is_some() && section.get(rival).is_some()) {
            return Err(blame(
                Fault::new(&format!("{section}.{rival}"), format!("cannot be set together with `{key}`"))
                    .help("keep one of them"),
            ));
        }
    }
    let publishers_given = table.get("publishers").is_some_and(|publishers| publishers.get("count").is_some());
    let mut keys = reader::read(table).map_err(blame)?;
    if keys.name.trim().is_empty() {
        keys.name = source.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    }
    for (key, path) in [("clients.ids", &mut keys.clients.ids), ("broker.path", &mut keys.broker.path)] {
        let flagged = changes.iter().any(|change| change.key() == key && matches!(change.place, Place::Flag(_)));
        if let (Some(path), Some(folder), false) = (path, source.path.parent(), flagged) {
            *path = folder.join(&*path);
        }
    }
    let client_list = match (&keys.clients.ids, previous) {
        (None, _) => None,
        (ids, Some(previous)) if previous.clients.ids == *ids => previous.client_list.clone(),
        (Some(path), _) => Some(Arc::new(ClientList::open(path)?)),
    };
    if let Some(list) = &client_list {
        keys.clients.count = list.ids.len() as u32;
    }
    if !publishers_given {
        keys.publishers.count = keys.publishers.count.min(keys.clients.count);
    }
    let origin = Origin { name: keys.name.clone(), ..Origin::default() };
    let scenario = Scenario { keys, origin, client_list };
    validate::validate(&scenario).map_err(blame)?;
    Ok(scenario)
}

/// Points at whatever last set the faulty key.
fn blame(source: &Source, changes: &[&Change], fault: Fault) -> Error {
    let message = format!("`{}`: {}", fault.key, fault.message);
    let within = |inner: &str, outer: &str| {
        inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let culprit =
        changes.iter().rev().find(|change| within(&fault.key, &change.key()) || within(&change.key(), &fault.key));
    let error = match culprit.map(|change| &change.place) {
        Some(Place::Flag(flag)) => Error::input(format!("{flag}: {message}")),
        Some(Place::File(key)) => source.error_at_key(key, &message),
        None => source.error_at_key(&fault.key, &message),
    };
    Error { help: fault.help, ..error }
}
