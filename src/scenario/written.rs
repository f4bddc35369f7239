//! A workload as a scenario file again, and so the same workload with other keys.

use serde_json::{Map, Value, json};

use super::change::Assignment;
use super::expand::{Overrides, expand};
use super::group::Group;
use super::schema;
use super::source::Source;
use super::workload::{Workload, remove_unset};
use crate::error::{Context, Result};
use crate::secrets;

/// A reader looks for these, so they are written even at their defaults.
const ALWAYS_WRITTEN: [&str; 4] = ["clients.count", "queues.layout", "load.rate", "gateway.offline"];

/// A table that is off when absent stays, even if it is left empty.
fn remove_defaults(table: &mut Map<String, Value>, prefix: &str) {
    table.retain(|name, value| {
        let key = format!("{prefix}{name}");
        let Some(schema) = schema::keys().get(&key) else { return true };
        match value {
            Value::Object(inner) if schema["properties"].is_object() => {
                remove_defaults(inner, &format!("{key}."));
                !inner.is_empty() || schema["default"].is_null()
            }
            _ => *value != schema["default"] || ALWAYS_WRITTEN.contains(&key.as_str()),
        }
    });
}

impl Group {
    fn written(&self, with_secrets: bool) -> Value {
        let mut keys = self.given_keys();
        if let Some(ids) = &self.keys.clients.ids {
            keys["clients"]["ids"] = json!(std::path::absolute(ids).ok());
            keys["clients"]["count"] = Value::Null;
        }
        keys["broker"]["path"] = json!(self.run.broker.path.as_ref().and_then(|path| std::path::absolute(path).ok()));
        if self.name.is_none() && self.keys.load.as_ref().is_some_and(|load| !load.steps.is_empty()) {
            keys["load"]["duration"] = Value::Null;
        }
        remove_unset(&mut keys);
        if !with_secrets {
            secrets::hide(&mut keys);
        }
        remove_defaults(keys.as_object_mut().expect("keys are a table"), "");
        keys
    }
}

impl Workload {
    fn written(&self, with_secrets: bool) -> Result<String> {
        let mut file = self.gathered(|group| group.written(with_secrets));
        file["name"] = json!(self.run.origin.name);
        if let Some(Value::Object(groups)) = file.as_object_mut().and_then(|file| file.shift_remove("group")) {
            let named = |(name, own): (String, Value)| {
                let own = own.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.clone()));
                Value::Object([("name".to_owned(), name.into())].into_iter().chain(own).collect())
            };
            let thresholds: Map<_, _> = self.groups.iter().flat_map(|group| group.keys.thresholds.clone()).collect();
            if !thresholds.is_empty() {
                file["thresholds"] = thresholds.into();
            }
            file["group"] = groups.into_iter().map(named).collect();
        }
        toml::to_string(&file).cannot("write a scenario")
    }

    /// A scenario file that stands for it alone, less its secrets.
    pub fn to_toml(&self) -> Result<String> {
        self.written(false)
    }

    /// As `--set` would leave it.
    pub fn with(&self, sets: Vec<Assignment>) -> Result<Self> {
        let source = Source { path: format!("{}.toml", self.run.origin.name).into(), text: self.written(true)? };
        let mut changed = expand(&source, &Overrides { sets, sweeps: Vec::new() })?.remove(0);
        changed.change_origin(|origin| origin.clone_from(&self.run.origin));
        // Another number of listed clients keeps their spread of weights.
        for (group, before) in changed.groups.iter_mut().zip(&self.groups) {
            if group.clients.list.is_none() && before.clients.list.is_some() {
                group.clients.list.clone_from(&before.clients.list);
                *group = group.with_keys(group.keys.clone())?;
            }
        }
        Ok(changed)
    }
}

impl Group {
    /// Sets a key of this group alone.
    pub fn set(&self, key: &str, value: impl ToString) -> Assignment {
        Assignment::new(&self.name.iter().fold(key.to_owned(), |key, name| format!("group.{name}.{key}")), value)
    }
}

#[cfg(test)]
mod tests {
    use crate::scenario::{Overrides, bundled, load};

    #[test]
    fn every_bundled_workload_reads_back_as_it_was() {
        for (name, _) in bundled::ALL {
            for workload in load(&[(*name).to_owned()], &Overrides::default()).unwrap() {
                let again = workload.with(Vec::new()).unwrap();
                assert_eq!((again.settings(), again.thresholds()), (workload.settings(), workload.thresholds()));
            }
        }
    }
}
