//! The results of one command so far, saved after each run.

use crate::analysis::Analysis;
use crate::error::{Error, Result};
use crate::report;
use crate::results::{Folder, Phase, Results, Run};
use crate::run::{self, Runner};
use crate::scenario::Workload;

pub struct Record {
    pub results: Results,
    pub folder: Folder,
}

impl Record {
    /// Adds a run. Fails if none can follow it.
    pub fn add(&mut self, runner: &Runner, workload: &Workload, repeat: u32, measured: Result<Run>) -> Result<()> {
        let run = match measured {
            Ok(run) => run,
            Err(error) if self.results.runs.is_empty() => return Err(error),
            // Saved as a run with nothing in it, so that the folder cannot pass for the whole comparison.
            Err(error) => run::never_started(workload, repeat, &error),
        };
        let whole = run.is_complete() || run.checkpoint(Phase::Deleted).is_some();
        let interrupted = runner.interrupt.is_cancelled() && !run.is_complete();
        // What broke one run on an existing broker would break the next; a private broker starts afresh.
        let last = interrupted || (!whole && runner.existing.is_some());
        let broke_off = last.then(|| Error::run(format!("{}: {}", run.scenario, run.reasons.join("; "))));
        self.results.interrupted = interrupted;
        self.results.runs.push(run);
        self.save()?;
        broke_off.map_or(Ok(()), Err)
    }

    pub fn save(&self) -> Result<()> {
        self.folder.save(&self.results)?;
        report::write_all(&self.folder, &Analysis::of(&self.results))
    }
}
