//! One key being set: by a group, a variant, a sweep or the command line.

use std::str::FromStr;

use toml::{Table, Value};

use super::fault::Fault;
use crate::secrets;

/// Keys that stand instead of one another: setting the first of a pair later unsets the second.
pub const RIVALS: [(&str, &str); 21] = [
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
    ("load.messages", "warmup"),
    ("load.messages", "duration"),
    ("load.messages", "steps"),
    ("load.warmup", "messages"),
    ("load.duration", "messages"),
    ("load.steps", "messages"),
    ("backlog.messages", "per_client"),
    ("backlog.per_client", "messages"),
    ("broker.version", "path"),
    ("broker.path", "version"),
];

/// `KEY=VALUE` on the command line. With no value, it unsets the key.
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
    pub fn values(&self) -> Vec<&str> {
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

    pub fn change(&self, flag: &str, text: &str) -> Change {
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

#[derive(Debug, Clone)]
pub enum Place {
    /// Under this dotted key of the file.
    File(String),
    Flag(String),
}

#[derive(Debug, Clone)]
pub struct Change {
    pub path: Vec<String>,
    value: Value,
    pub label: String,
    pub place: Place,
}

/// Tables whose own keys may hold dots.
const FREE_FORM: [&str; 4] = ["broker.config.", "queues.arguments.", "queues.policy.", "thresholds."];

pub fn split_key(key: &str) -> Vec<String> {
    let key = key.replace(['"', '\''], "");
    let before = if key.starts_with("group.") { 2 } else { 0 };
    let own = key.splitn(before + 1, '.').last().unwrap_or_default();
    let free = FREE_FORM.iter().find(|table| own.starts_with(**table));
    key.splitn(free.map_or(usize::MAX, |table| before + table.split('.').count()), '.').map(str::to_owned).collect()
}

impl Change {
    pub fn in_file(under: &str, key: &str, value: &Value) -> Self {
        let label = secrets::shown(key, &value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        Self { path: split_key(key), value: value.clone(), label, place: Place::File(format!("{under}.{key}")) }
    }

    /// All that a variant or a group sets.
    pub fn all_in(under: &str, table: &Table) -> Vec<Self> {
        let own = leaves(table).into_iter().filter(|(key, _)| key != "name");
        own.map(|(key, value)| Self::in_file(under, &key, value)).collect()
    }

    pub fn key(&self) -> String {
        self.path.join(".")
    }

    /// The group that it reaches into, and the change as that group sees it.
    pub fn in_group(&self) -> Option<(&str, Self)> {
        let [table, group, path @ ..] = &self.path[..] else { return None };
        (table == "group" && !path.is_empty()).then(|| (group.as_str(), Self { path: path.to_vec(), ..self.clone() }))
    }

    /// Whether it leaves nothing of an earlier change.
    pub fn replaces(&self, earlier: &Self) -> bool {
        let is_rival =
            |(winner, rival): &(&str, &str)| *winner == self.key() && earlier.path == [self.path[0].as_str(), *rival];
        self.path == earlier.path || RIVALS.iter().any(is_rival)
    }

    pub fn apply(&self, mut table: &mut Table) -> Result<(), Fault> {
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
        if self.value.as_str() != Some("") {
            table.insert(name.clone(), self.value.clone());
        }
        Ok(())
    }
}

/// The values of a table by dotted key. An empty table counts as a value: it turns a section on.
pub fn leaves(table: &Table) -> Vec<(String, &Value)> {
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
