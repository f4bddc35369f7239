//! From a file's table and its changes to one validated workload.

use std::sync::Arc;

use indexmap::IndexMap;
use toml::{Table, Value};

use super::change::{Change, Place, RIVALS};
use super::client_list::ClientList;
use super::fault::Fault;
use super::group::{Group, WholeRun};
use super::keys::WHOLE_RUN_KEYS;
use super::source::Source;
use super::workload::Workload;
use super::{reader, validate};
use crate::error::{Error, Result};
use crate::rabbitmq::mqtt;

const MOST_GROUPS: usize = 100;
const LONGEST_GROUP_NAME: usize = 40;

/// Whether a dotted key is this other one, or lies under it.
fn within(inner: &str, outer: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Each `[[group]]` by its name, as changes to the file's own keys.
fn groups(source: &Source, listed: Option<Value>) -> Result<IndexMap<String, Vec<Change>>> {
    let listed = match listed {
        None => Vec::new(),
        Some(Value::Array(listed)) if (1..=MOST_GROUPS).contains(&listed.len()) => listed,
        Some(_) => {
            let message = format!("each group is a table of its own, and there may be {MOST_GROUPS}");
            return Err(source.error_at_key("group", &message).help("write [[group]]"));
        }
    };
    let plain = |name: &&str| {
        let letters = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
        letters && (1..=LONGEST_GROUP_NAME).contains(&name.len()) && *name != "amq"
    };
    let mut groups = IndexMap::new();
    for (index, group) in listed.iter().enumerate() {
        let under = format!("group.{index}");
        let refusal = |message: &str| source.error_at_key(&format!("{under}.name"), message);
        let (Some(table), Some(name)) = (group.as_table(), group.get("name").and_then(Value::as_str).filter(plain))
        else {
            let rule = format!("1 to {LONGEST_GROUP_NAME} letters, digits, dashes or underscores, and not `amq`");
            return Err(refusal(&format!("a group needs a name in quotes: {rule}")));
        };
        if groups.insert(name.to_owned(), Change::all_in(&under, table)).is_some() {
            return Err(refusal(&format!("two groups are called {name}")));
        }
    }
    Ok(groups)
}

/// `last` lends its client lists, so that a sweep reads each once.
pub fn workload(source: &Source, mut table: Table, changes: &[&Change], last: Option<&Workload>) -> Result<Workload> {
    let refusal = |change: &Change, fault| blame(source, &[change], fault);
    let (mut groups, mut defaults) = (groups(source, table.remove("group"))?, Vec::new());
    for change in changes {
        match change.in_group() {
            None => defaults.push(*change),
            Some((name, own)) if let Some(group) = groups.get_mut(name) => group.push(own),
            Some((name, _)) => {
                return Err(refusal(change, Fault::new(&change.key(), format!("no group is called {name}"))));
            }
        }
    }
    let earlier = |index: usize| last.and_then(|last| last.groups.get(index));
    if groups.is_empty() {
        return together(source, vec![group(source, table, &defaults, None, earlier(0))?]);
    }

    for change in defaults.iter().filter(|change| change.path[0] != "thresholds") {
        if groups.values().all(|own| own.iter().any(|own| own.replaces(change))) {
            let fault = Fault::new(&change.key(), "has no effect, since every group sets its own");
            return Err(refusal(change, fault.help(format!("write group.NAME.{}", change.key()))));
        }
    }
    let sets_load = |change: &Change| change.path[0] == "load";
    let all_loaded = table.contains_key("load") || defaults.iter().any(|change| sets_load(change));
    let any_loaded = groups.values().flatten().any(sets_load);
    let mut resolved = Vec::new();
    for (index, (name, mut own)) in groups.into_iter().enumerate() {
        for change in &mut own {
            if change.path[0] == "name" || WHOLE_RUN_KEYS.iter().any(|key| within(&change.key(), key)) {
                let fault = Fault::new(&change.key(), "belongs to the whole run").help("set it outside any group");
                return Err(refusal(change, fault));
            }
            if let [table, metric] = &mut change.path[..]
                && table == "thresholds"
            {
                *metric = format!("group.{name}.{metric}");
            }
        }
        if any_loaded && !all_loaded && !own.iter().any(sets_load) {
            own.push(Change::in_file(&format!("group.{index}"), "load.rate", &0.into()));
        }
        let changes: Vec<_> = defaults.iter().copied().chain(&own).collect();
        resolved.push(group(source, table.clone(), &changes, Some(name), earlier(index))?);
    }
    together(source, resolved)
}

/// Refuses groups that are each fine, but not together.
fn together(source: &Source, groups: Vec<Group>) -> Result<Workload> {
    let workload = Workload { run: groups[0].run.clone(), groups };
    let lengths: Vec<_> = workload.groups.iter().map(|group| group.keys.load_duration()).collect();
    if let Some(index) = lengths.iter().position(|length| *length != lengths[0]) {
        let message = format!("this group's load lasts {}, and the first group's {}", lengths[index], lengths[0]);
        let help = "make each group's steps add up to load.duration";
        return Err(source.error_at_key(&format!("group.{index}"), &message).help(help));
    }
    let prefetch = workload.mqtt_prefetch();
    let is_overruled = |group: &Group| {
        let cannot_ask = group.mqtt_consumers.is_some_and(|mqtt| mqtt.qos == 1 && mqtt.version == mqtt::Version::V311);
        cannot_ask && Some(group.mqtt_prefetch()) != prefetch
    };
    if let Some(index) = workload.groups.iter().position(is_overruled) {
        let message = "under MQTT 3.1.1 the broker has one prefetch for all, and another group asks for more";
        return Err(source.error_at_key(&format!("group.{index}"), message).help("give them the same prefetch"));
    }
    for metric in workload.thresholds().keys() {
        if let Some((group, _)) = metric.strip_prefix("group.").and_then(|rest| rest.split_once('.')) {
            let at_threshold = |error: Error| source.error_at_key(&format!("thresholds.{metric}"), &error.message);
            workload.chosen(Some(group)).map_err(at_threshold)?;
        }
    }
    Ok(workload)
}

fn group(
    source: &Source,
    mut table: Table,
    changes: &[&Change],
    name: Option<String>,
    last: Option<&Group>,
) -> Result<Group> {
    let whose = name.as_ref().map(|name| format!("in group {name}"));
    let blame = |fault| whose.iter().fold(blame(source, changes, fault), Error::during);
    for change in changes {
        change.apply(&mut table).map_err(blame)?;
    }
    for (key, rival) in RIVALS {
        let (section, name) = key.split_once('.').expect("rivals are in sections");
        if table.get(section).is_some_and(|section| section.get(name).is_some() && section.get(rival).is_some()) {
            let fault = Fault::new(&format!("{section}.{rival}"), format!("cannot be set together with `{key}`"));
            return Err(blame(fault.help("keep one of them")));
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
    let client_list = match (&keys.clients.ids, last) {
        (None, _) => None,
        (ids, Some(last)) if last.keys.clients.ids == *ids => last.clients.list.clone(),
        (Some(path), _) => Some(Arc::new(ClientList::open(path)?)),
    };
    if let Some(list) = &client_list {
        keys.clients.count = list.ids.len() as u32;
    }
    if !publishers_given {
        keys.publishers.count = keys.publishers.count.min(keys.clients.count);
    }
    let group = Group::new(name, WholeRun::new(&keys).into(), keys, client_list);
    validate::validate(&group).map_err(blame)?;
    Ok(group)
}

/// Points at whatever last set the faulty key.
fn blame(source: &Source, changes: &[&Change], fault: Fault) -> Error {
    let message = format!("`{}`: {}", fault.key, fault.message);
    let culprit =
        changes.iter().rev().find(|change| within(&fault.key, &change.key()) || within(&change.key(), &fault.key));
    let error = match culprit.map(|change| &change.place) {
        Some(Place::Flag(flag)) => Error::input(format!("{flag}: {message}")),
        Some(Place::File(key)) => source.error_at_key(key, &message),
        None => source.error_at_key(&fault.key, &message),
    };
    Error { help: fault.help, ..error }
}
