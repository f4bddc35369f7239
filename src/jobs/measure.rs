//! Runs workloads into a folder of results. A comparison, a plan, a search and advice are all this job.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use tokio_util::sync::CancellationToken;

use super::advise::advise;
use super::record::Record;
use super::search::Goal;
use crate::analysis::rounds::{Next, Rounds};
use crate::broker::Existing;
use crate::error::{Error, Result};
use crate::probe;
use crate::results::{FORMAT_VERSION, Folder, GateSettings, PlanRequest, Results, Run};
use crate::run::shares::{self, Leader, Sharing};
use crate::run::{self, Observer, Runner};
use crate::scenario::Workload;

/// What is done with each workload.
#[derive(Default)]
pub enum Method {
    #[default]
    Run,
    Search(Goal),
    /// There is one workload, which rests on these assumptions.
    Advise(Vec<String>),
}

#[derive(Default)]
pub struct Measurement {
    pub workloads: Vec<Workload>,
    pub plan: Option<PlanRequest>,
    pub method: Method,
    /// Holds every later workload against the first.
    pub gate: Option<GateSettings>,
    /// Until this long after the start, further rounds are run while the gate is undecided.
    pub gate_time: Duration,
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
fn turns(workloads: usize, repeat: u32) -> impl Iterator<Item = usize> {
    (0..workloads).map(move |turn| if repeat % 2 == 1 { turn } else { workloads - 1 - turn })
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
        let existing = self.existing.as_ref();
        let alone = Runner { existing, leader: None, search: None, observer, interrupt };
        let shares = self.sharing.as_ref().map_or(1, |sharing| sharing.share.count);
        if let Method::Run = self.method {
            run::check_before_starting(&alone, &self.workloads, shares).await?;
        }
        if shares > 1 && existing.is_none() {
            return Err(Error::input("--shares needs a broker that every machine can reach").help("add --url"));
        }
        let shared = existing.zip(self.sharing.as_ref());
        if let Some((existing, sharing)) = shared.filter(|(_, sharing)| sharing.share.index > 0) {
            return shares::follow(&alone, existing, sharing, &self.workloads).await.map(|()| None);
        }
        let results = Results {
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
            advice: None,
        };
        let folder = self.out.as_deref().map_or_else(|| Folder::claim_dated(Path::new("results")), Folder::claim)?;
        let leader = match shared {
            Some((existing, sharing)) => Some(Leader::open(existing, sharing, &self.workloads).await?),
            None => None,
        };
        let mut record = Record { results, folder };
        let runner = &Runner { leader: leader.as_ref(), ..alone };
        let outcome = match &self.method {
            Method::Advise(assumptions) => Box::pin(advise(runner, &mut record, &self.workloads[0], assumptions)).await,
            _ => self.run_rounds(runner, &mut record).await,
        };
        let Record { results, folder } = record;
        if let Some(leader) = &leader {
            leader.end(outcome.is_ok() && results.runs.iter().all(Run::is_complete)).await;
        }
        if results.runs.is_empty() {
            // Only an empty folder can be removed this way.
            let _ = self.out.is_none().then(|| std::fs::remove_dir(folder.path()));
            return outcome.map(|()| None);
        }
        Ok(Some(Outcome { results, folder, broke_off: outcome.err() }))
    }

    async fn run_rounds(&self, runner: &Runner<'_>, record: &mut Record) -> Result<()> {
        let mut rounds = Rounds::new(self.workloads.len(), self.further_repeats + 1, self.gate_time);
        let spoilt = |next| runner.observer.say(&format!("the machine was short of CPU in that round; {next}"));
        loop {
            let started = Instant::now();
            self.run_round(runner, record, rounds.number()).await?;
            match rounds.finish(started.elapsed(), &mut record.results) {
                Next::GoOn => {}
                Next::Stop => break,
                Next::RunAgain => spoilt("running it again"),
                Next::StopWithoutIt => break spoilt("leaving it out"),
            }
        }
        if self.gate.is_some() { record.save() } else { Ok(()) }
    }

    async fn run_round(&self, runner: &Runner<'_>, record: &mut Record, repeat: u32) -> Result<()> {
        for workload in turns(self.workloads.len(), repeat).map(|turn| &self.workloads[turn]) {
            runner.observer.begin(&workload.full_name(), record.results.runs.len() + 1, record.results.planned_runs);
            let measured = match &self.method {
                Method::Search(goal) => Box::pin(goal.search(runner, workload, repeat)).await,
                _ => run::measure(runner, workload, repeat).await,
            };
            record.add(runner, workload, repeat, measured)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_go_there_and_back() {
        assert_eq!((1..=3).flat_map(|repeat| turns(2, repeat)).collect::<Vec<_>>(), [0, 1, 1, 0, 0, 1]);
    }
}
