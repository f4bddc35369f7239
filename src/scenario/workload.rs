//! All that one run puts on a broker: one group of queues and clients, or several.

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::{Backlog, Scenario};
use crate::error::{Error, Result};
use crate::results::{Origin, Phase, Threshold};

/// The keys that no group can have to itself.
pub(super) const WHOLE_RUN_KEYS: [&str; 7] =
    ["description", "load.warmup", "load.duration", "outage", "operations", "broker", "measure"];

/// A file without `[[group]]` is one group, which has no name. Every group has a load of the same length, or none has.
#[derive(Debug, Clone)]
pub struct Workload {
    pub groups: Vec<Scenario>,
}

impl Workload {
    /// For the keys that belong to the whole run, which every group has alike.
    pub fn common(&self) -> &Scenario {
        &self.groups[0]
    }

    pub fn full_name(&self) -> String {
        self.common().origin.to_string()
    }

    pub(super) fn change_origin(&mut self, change: impl Fn(&mut Origin)) {
        self.groups.iter_mut().for_each(|group| change(&mut group.origin));
    }

    pub fn group_names(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().filter_map(|group| group.group.as_deref())
    }

    /// For each group, whether it is the one named, or none is named.
    pub fn chosen(&self, name: Option<&str>) -> Result<Vec<bool>> {
        let chosen: Vec<_> = self.groups.iter().map(|group| name.is_none() || group.group.as_deref() == name).collect();
        if chosen.contains(&true) {
            return Ok(chosen);
        }
        let error = Error::input(format!("{} has no group called {}", self.full_name(), name.unwrap_or_default()));
        Err(match Vec::from_iter(self.group_names()).join(", ") {
            names if names.is_empty() => error.help("it has no [[group]], so leave out --group"),
            names => error.help(format!("its groups are {names}")),
        })
    }

    /// The phases that any group asks for.
    pub fn checkpoints(&self) -> Vec<Phase> {
        let wanted = |phase: &Phase| self.groups.iter().any(|group| group.checkpoints().contains(phase));
        Phase::CHECKPOINTS.into_iter().filter(wanted).collect()
    }

    pub fn thresholds(&self) -> IndexMap<String, Threshold> {
        self.groups.iter().flat_map(Scenario::limits_on_metrics).collect()
    }

    /// The resolved keys, as `--set` names them.
    pub fn settings(&self) -> Value {
        let first = self.common().settings();
        if self.common().group.is_none() {
            return first;
        }
        let mut whole = json!({ "name": first["name"] });
        let mut groups = Map::new();
        for (name, group) in self.group_names().zip(&self.groups) {
            let mut own = group.settings();
            for key in WHOLE_RUN_KEYS.into_iter().chain(["name", "thresholds"]) {
                let (table, leaf) = key.split_once('.').map_or((None, key), |(table, leaf)| (Some(table), leaf));
                let holder = if let Some(table) = table { own.get_mut(table) } else { Some(&mut own) };
                match (holder.and_then(|holder| holder.as_object_mut()?.shift_remove(leaf)), table) {
                    (Some(value), Some(table)) => whole[table][leaf] = value,
                    (Some(value), None) if leaf != "thresholds" => whole[leaf] = value,
                    _ => {}
                }
            }
            groups.insert(name.to_owned(), own);
        }
        whole["group"] = groups.into();
        whole
    }

    /// Adds what is published in this many seconds, while the consumers are away, to each group's backlog.
    pub fn with_backlog_of(self, seconds: f64) -> Result<Self> {
        let extended = |group: Scenario| {
            let Some(rate) = group.mean_rate() else {
                let name = group.full_name();
                return Err(Error::input(format!(
                    "--outage needs a rate to work the backlog out from, and {name} has none"
                )));
            };
            group.adjusted(|keys| {
                let backlog = keys.backlog.get_or_insert(Backlog { messages: 0, expect_overload: false });
                backlog.messages += ((rate * seconds).ceil() as u64).max(1);
            })
        };
        Ok(Self { groups: self.groups.into_iter().map(extended).collect::<Result<_>>()? })
    }
}
