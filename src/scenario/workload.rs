//! All that one run puts on a broker: one group of queues and clients, or several.

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};

use super::group::{Group, WholeRun};
use super::keys::WHOLE_RUN_KEYS;
use super::validate;
use crate::error::{Error, Result};
use crate::results::{Origin, Threshold};

/// A file without `[[group]]` is one group, which has no name. Every group has a load of the same length, or none has.
#[derive(Debug, Clone)]
pub struct Workload {
    /// The same that each group has.
    pub run: Arc<WholeRun>,
    pub groups: Vec<Group>,
}

impl Workload {
    pub fn full_name(&self) -> String {
        self.run.origin.to_string()
    }

    pub fn change_origin(&mut self, change: impl FnOnce(&mut Origin)) {
        change(&mut Arc::make_mut(&mut self.run).origin);
        self.groups.iter_mut().for_each(|group| group.run = self.run.clone());
    }

    /// For each group, whether it is the one named, or none is named.
    pub fn chosen(&self, name: Option<&str>) -> Result<Vec<bool>> {
        let chosen: Vec<_> = self.groups.iter().map(|group| name.is_none() || group.name.as_deref() == name).collect();
        if chosen.contains(&true) {
            return Ok(chosen);
        }
        let error = Error::input(format!("{} has no group called {}", self.full_name(), name.unwrap_or_default()));
        Err(match self.groups.iter().flat_map(|group| &group.name).join(", ") {
            names if names.is_empty() => error.help("it has no [[group]], so leave out --group"),
            names => error.help(format!("its groups are {names}")),
        })
    }

    /// The most that any MQTT consumer may hold, which the broker must allow.
    pub fn mqtt_prefetch(&self) -> Option<u16> {
        let acknowledging = self.groups.iter().filter(|group| group.mqtt_consumers.is_some_and(|mqtt| mqtt.qos == 1));
        acknowledging.map(Group::mqtt_prefetch).max()
    }

    pub fn thresholds(&self) -> IndexMap<String, Threshold> {
        self.groups.iter().flat_map(|group| validate::thresholds(group).expect("they were validated")).collect()
    }

    /// The resolved keys, as `--set` names them.
    pub fn settings(&self) -> Value {
        self.gathered(Group::settings)
    }

    /// What belongs to the whole run once, and the rest under each group's name.
    pub(super) fn gathered(&self, keys_of: impl Fn(&Group) -> Value) -> Value {
        let first = keys_of(&self.groups[0]);
        if self.groups[0].name.is_none() {
            return first;
        }
        let (mut whole, mut groups) = (json!({ "name": first["name"] }), json!({}));
        for group in &self.groups {
            let mut own = keys_of(group);
            for key in WHOLE_RUN_KEYS.into_iter().chain(["name", "thresholds"]) {
                let (table, leaf) = key.split_once('.').map_or((None, key), |(table, leaf)| (Some(table), leaf));
                let holder = if let Some(table) = table { own.get_mut(table) } else { Some(&mut own) };
                match (holder.and_then(|holder| holder.as_object_mut()?.shift_remove(leaf)), table) {
                    (Some(value), Some(table)) => whole[table][leaf] = value,
                    (Some(value), None) if leaf != "thresholds" => whole[leaf] = value,
                    _ => {}
                }
            }
            groups[group.name.as_deref().unwrap_or_default()] = own;
        }
        whole["group"] = groups;
        whole
    }
}

pub(super) fn remove_unset(value: &mut Value) {
    match value {
        Value::Object(table) => table.retain(|_, value| {
            remove_unset(value);
            !value.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(remove_unset),
        _ => {}
    }
}

impl Group {
    /// The resolved keys, less their secrets.
    pub fn settings(&self) -> Value {
        let mut settings = self.given_keys();
        crate::secrets::hide(&mut settings);
        settings
    }

    /// Without those that are unset, or that another key stands instead of.
    pub(super) fn given_keys(&self) -> Value {
        let mut settings = json!(self.keys);
        if let Some(load) = &self.keys.load {
            if load.rate_per_client.is_some() || !load.steps.is_empty() {
                settings["load"]["rate"] = Value::Null;
            }
            settings["load"]["duration"] = json!(load.messages.is_none().then(|| self.keys.load_duration()));
            settings["load"]["warmup"] = json!(load.messages.is_none().then_some(load.warmup));
        }
        if !self.keys.messages.sizes.is_empty() {
            settings["messages"]["size"] = Value::Null;
        }
        if self.keys.backlog.as_ref().is_some_and(|backlog| backlog.per_client.is_some()) {
            settings["backlog"]["messages"] = Value::Null;
        }
        if !self.uses_mqtt() {
            settings["mqtt"] = Value::Null;
        }
        remove_unset(&mut settings);
        settings
    }
}
