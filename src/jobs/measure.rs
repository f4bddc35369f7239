//! Runs workloads into a folder of results. A comparison, a plan and a search are all this job.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tokio_util::sync::CancellationToken;

use crate::analysis::Analysis;
use crate::broker::Existing;
use crate::error::{Error, Result};
use crate::results::{FORMAT_VERSION, Folder, GateSettings, Phase, PlanRequest, Results, Status};
use crate::run::shares::{self, Leader, Sharing};
use crate::run::{self, Observer, Runner, SearchGoal};
use crate::scenario::Workload;
use crate::{probe, report};

#[derive(Default)]
pub struct Measurement {
    pub workloads: Vec<Workload>,
    pub plan: Option<PlanRequest>,
    pub search: Option<SearchGoal>,
    /// Holds every later workload against the first.
    pub gate: Option<GateSettings>,
    /// How often each is run after its first time.
    pub further_repeats: u32,
    /// Absent, a new dated folder under `results`.
    pub out: Option<PathBuf>,
    /// Absent, each run gets a private broker.
    pub existing: Option<Existing>,
    pub sharing: Option<Sharing>,
    /// Saved with the results, as the way to repeat them.
    pub command: Vec<String>,
}

pub struct Outcome {
    pub results: Results,
    pub folder: Folder,
    /// Why the later runs were not made, or could not be saved.
    pub broke_off: Option<Error>,
}

/// A B B A A B: each workload's turns are centred on the same time, so that drift favours none.
fn interleaved(workloads: usize, repeats: u32) -> impl Iterator<Item = (usize, u32)> {
    (1..=repeats).flat_map(move |repeat| {
        (0..workloads).map(move |turn| (if repeat % 2 == 1 { turn } else { workloads - 1 - turn }, repeat))
    })
}

impl Measurement {
    fn check(&self) -> Result<()> {
        let sweeps_broker =
            |workload: &Workload| workload.run.origin.sweep.keys().any(|key| key.starts_with("broker."));
        if self.gate.is_some() && self.workloads.len() < 2 {
            let error = Error::input("--gate needs a second scenario to hold against the first");
            Err(error.help("add one, or use `compare` with a saved run"))
        } else if self.existing.is_some() && self.workloads.iter().any(sweeps_broker) {
            Err(Error::input("a sweep of [broker] keys needs private brokers, and --url gives an existing one"))
        } else {
            Ok(())
        }
    }

    /// Saves after each run. Every share but the first has no results of its own.
    pub async fn run(&self, observer: &dyn Observer, interrupt: &CancellationToken) -> Result<Option<Outcome>> {
        self.check()?;
        let (existing, search) = (self.existing.as_ref(), self.search.as_ref());
        let alone = Runner { existing, leader: None, search, observer, interrupt };
        let shares = self.sharing.as_ref().map_or(1, |sharing| sharing.share.count);
        run::check_before_starting(&alone, &self.workloads, shares).await?;
        if shares > 1 && existing.is_none() {
            return Err(Error::input("--shares needs a broker that every machine can reach").help("add --url"));
        }
        let shared = existing.zip(self.sharing.as_ref());
        if let Some((existing, sharing)) = shared.filter(|(_, sharing)| sharing.share.index > 0) {
            return shares::follow(&alone, existing, sharing, &self.workloads).await.map(|()| None);
        }
        let mut results = Results {
            format_version: FORMAT_VERSION,
            queuecost_version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            command: self.command.clone(),
            host: probe::host()?,
            runs: Vec::new(),
            planned_runs: self.workloads.len() * (self.further_repeats as usize + 1),
            interrupted: false,
            gate: self.gate.clone(),
            plan: self.plan.clone(),
        };
        let folder = self.out.as_deref().map_or_else(|| Folder::claim_dated(Path::new("results")), Folder::claim)?;
        let leader = match shared {
            Some((existing, sharing)) => Some(Leader::open(existing, sharing, &self.workloads).await?),
            None => None,
        };
        let outcome = self.run_all(&Runner { leader: leader.as_ref(), ..alone }, &folder, &mut results).await;
        if let Some(leader) = &leader {
            leader.end(outcome.is_ok() && results.runs.iter().all(|run| run.status == Status::Complete)).await;
        }
        if results.runs.is_empty() {
            // Only an empty folder can be removed this way.
            let _ = self.out.is_none().then(|| std::fs::remove_dir(folder.path()));
            return outcome.map(|()| None);
        }
        Ok(Some(Outcome { results, folder, broke_off: outcome.err() }))
    }

    async fn run_all(&self, runner: &Runner<'_>, folder: &Folder, results: &mut Results) -> Result<()> {
        for (turn, (index, repeat)) in interleaved(self.workloads.len(), self.further_repeats + 1).enumerate() {
            let workload = &self.workloads[index];
            runner.observer.begin(&workload.full_name(), turn + 1, results.planned_runs);
            let run = match run::measure(runner, workload, repeat).await {
                Ok(run) => run,
                Err(error) if results.runs.is_empty() => return Err(error),
                // Saved as a run with nothing in it, so that the folder cannot pass for the whole comparison.
                Err(error) => run::never_started(workload, repeat, &error),
            };
            let broke_off = (run.status != Status::Complete && run.checkpoint(Phase::Deleted).is_none())
                .then(|| Error::run(format!("{}: {}", run.scenario, run.reasons.join("; "))));
            results.interrupted = broke_off.is_some() && runner.interrupt.is_cancelled();
            results.runs.push(run);
            folder.save(results)?;
            report::write_all(folder, &Analysis::of(results))?;
            // What broke one run on an existing broker would break the next; a private broker starts afresh.
            if let Some(error) = broke_off.filter(|_| runner.existing.is_some() || runner.interrupt.is_cancelled()) {
                return Err(error);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_go_there_and_back() {
        assert_eq!(interleaved(2, 3).collect::<Vec<_>>(), [(0, 1), (1, 1), (1, 2), (0, 2), (0, 3), (1, 3)]);
    }
}
