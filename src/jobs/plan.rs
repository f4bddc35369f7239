//! Measures small sizes to predict a large one, or fits saved sizes again.

use std::path::Path;

use super::measure::Measurement;
use super::report::export_folder;
use crate::analysis::Analysis;
use crate::error::{Error, Result};
use crate::report;
use crate::results::{self, Folder, PlanRequest, Results};
use crate::scenario::{self, Overrides, SIZE_KEY};

/// By default no more than this is measured, nor more than a third of the size to predict.
const LARGEST_DEFAULT_SIZE: u64 = 2000;

fn sizes(asked: &[u32], target: u64) -> Result<Vec<u32>> {
    let largest = (target / 3).clamp(40, LARGEST_DEFAULT_SIZE) as u32;
    let mut sizes = if asked.is_empty() { vec![largest / 4, largest / 2, largest] } else { asked.to_vec() };
    sizes.sort_unstable();
    sizes.dedup();
    if sizes.len() < 2 {
        Err(Error::input("--measure needs at least two different sizes").help("three show whether they lie on a line"))
    } else {
        Ok(sizes)
    }
}

/// Every scenario at every size, each with its outage's backlog. With no sizes asked for, it picks three.
pub fn measurement(
    names: &[String],
    overrides: &Overrides,
    asked: &[u32],
    mut request: PlanRequest,
) -> Result<Measurement> {
    let (sizes, mut workloads) = (sizes(asked, request.clients)?, Vec::new());
    let refusal = || Error::input(format!("a plan sets {SIZE_KEY} itself")).help("use --clients and --measure");
    if overrides.sets.iter().chain(&overrides.sweeps).any(|change| change.key == SIZE_KEY) {
        return Err(refusal());
    }
    for workload in scenario::load(names, overrides)? {
        if workload.run.origin.sweep.contains_key(SIZE_KEY) {
            return Err(refusal());
        }
        if matches!(&workload.groups[..], [only] if only.scales_fixed_rate()) {
            request.scaled_from.insert(workload.full_name(), request.clients);
        }
        for &clients in &sizes {
            let model = workload.resized(request.group.as_deref(), clients, sizes[0], request.clients)?;
            workloads.push(request.outage_s.into_iter().try_fold(model, scenario::Workload::with_backlog_of)?);
        }
    }
    Ok(Measurement { workloads, plan: Some(request), ..Measurement::default() })
}

/// Answers a new request from saved runs, into a new folder. How they were measured stays as it was.
pub fn refit(saved: &Path, request: PlanRequest, out: Option<&Path>) -> Result<(Results, Folder)> {
    let mut results = results::open(saved)?;
    let group = request.group.clone();
    let PlanRequest { outage_s, scaled_from, group: measured, .. } = results.plan.take().unwrap_or(request.clone());
    if group.is_some() && group != measured {
        return Err(Error::input("--group differs from the one that these runs were measured for"));
    }
    results.plan = Some(PlanRequest { outage_s, scaled_from, group: measured, ..request });
    let analysis = Analysis::of(&results);
    if let Some(Err(error)) = &analysis.plan {
        return Err(error.clone());
    }
    let folder = out.map_or_else(|| Folder::claim_dated(Path::new("results")), export_folder)?;
    folder.save(&results)?;
    report::write_all(&folder, &analysis)?;
    Ok((results, folder))
}
