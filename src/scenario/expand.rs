//! From one file to its workloads: variants, sweeps and command-line changes, the later winning.

use std::collections::HashSet;

use indexmap::IndexMap;
use itertools::Itertools;
use toml::{Table, Value};

use super::change::{Assignment, Change, Place, leaves, split_key};
use super::resolve;
use super::source::Source;
use super::workload::Workload;
use crate::error::{Error, Result};

const MOST_POINTS: usize = 1000;

#[derive(Debug, Clone, Default)]
pub struct Overrides {
    pub sets: Vec<Assignment>,
    pub sweeps: Vec<Assignment>,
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
        Ok(Variant { name: Some(name.to_owned()), changes: Change::all_in(&under, table) })
    };
    listed.iter().enumerate().map(read).collect()
}

/// The values of each swept key: the file's, less those that the command line sets, then the command line's.
fn axes(source: &Source, sweep: Option<Value>, overrides: &Overrides) -> Result<Vec<Vec<Change>>> {
    let sweep = sweep.unwrap_or_else(|| Table::new().into());
    let sweep = sweep.as_table().ok_or_else(|| source.error_at_key("sweep", "must be a table of lists"))?;
    let mut axes = IndexMap::new();
    for (key, values) in leaves(sweep) {
        let no_list =
            || source.error_at_key(&format!("sweep.{key}"), &format!("the sweep of `{key}` must be a list of values"));
        let values = values.as_array().filter(|values| !values.is_empty()).ok_or_else(no_list)?;
        axes.insert(split_key(&key), values.iter().map(|value| Change::in_file("sweep", &key, value)).collect());
    }
    for assignment in overrides.sets.iter().chain(&overrides.sweeps) {
        axes.shift_remove(&split_key(&assignment.key));
    }
    for sweep in &overrides.sweeps {
        let values = sweep.values().into_iter().map(|text| sweep.change("--sweep", text));
        axes.insert(split_key(&sweep.key), values.collect());
    }
    Ok(axes.into_values().collect())
}

/// Every workload that a file stands for, each validated.
pub fn expand(source: &Source, overrides: &Overrides) -> Result<Vec<Workload>> {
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
    let mut workloads = Vec::new();
    for variant in &variants {
        for swept in axes.iter().multi_cartesian_product() {
            let (filed, flagged): (Vec<&Change>, Vec<_>) =
                swept.iter().partition(|change| matches!(change.place, Place::File(_)));
            let changes: Vec<_> = variant.changes.iter().chain(filed).chain(&sets).chain(flagged).collect();
            let mut workload = resolve::workload(source, base.clone(), &changes, workloads.last())?;
            workload.change_origin(|origin| {
                origin.variant.clone_from(&variant.name);
                origin.sweep = swept.iter().map(|change| (change.key(), change.label.clone())).collect();
            });
            workloads.push(workload);
        }
    }
    Ok(workloads)
}

/// The workloads that these paths or bundled names stand for.
pub fn load(names: &[String], overrides: &Overrides) -> Result<Vec<Workload>> {
    let mut workloads = Vec::new();
    for name in names {
        workloads.extend(expand(&Source::find(name)?, overrides)?);
        if workloads.len() > MOST_POINTS {
            return Err(Error::input(format!("these files give more than the limit of {MOST_POINTS} scenarios")));
        }
    }
    // Results are keyed by name, so a second scenario of the same name would pass for a repeat.
    let mut taken = HashSet::new();
    for workload in &mut workloads {
        let (name, mut copy) = (workload.run.origin.name.clone(), 1);
        while !taken.insert(workload.full_name()) {
            copy += 1;
            workload.change_origin(|origin| origin.name = format!("{name}-{copy}"));
        }
    }
    Ok(workloads)
}
