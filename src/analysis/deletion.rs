//! What deleting full queues gave back, and where the rest stayed.

use super::comparison::ScenarioRuns;
use crate::results::{Gauge, MEMORY_NOISE_BYTES, Phase, Run};

/// Of one gauge: what filling added, and what deleting gave back. Either can be negative.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Course {
    pub added: f64,
    pub returned: f64,
}

impl Course {
    fn of(scenario: &ScenarioRuns, gauge: Gauge) -> Option<Self> {
        Some(Self {
            added: scenario.mean_by(|run| run.change(gauge, Phase::Baseline, Phase::Backlog))?,
            returned: scenario.mean_by(|run| run.change(gauge, Phase::Deleted, Phase::Backlog))?,
        })
    }

    pub fn kept(self) -> f64 {
        self.added - self.returned
    }
}

/// What became of the memory that Erlang had in use for the messages.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    /// They were never in memory.
    NeverHeld,
    Freed,
    /// The tables of the node's write-ahead log still hold them.
    InLog,
    Unexplained,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Deletion {
    pub erlang: Course,
    pub rss: Course,
    pub processes: Course,
    pub disk: Option<Course>,
    pub outcome: Outcome,
}

impl Deletion {
    pub fn of(scenario: &ScenarioRuns) -> Option<Self> {
        let erlang = Course::of(scenario, Gauge::MemoryErlangBytes)?;
        let log_tables = |run: &Run, phase| run.checkpoint(phase)?.memory_by_category.get("quorum_ets").copied();
        let log_kept = |run: &Run| {
            let before = log_tables(run, Phase::Baseline)?;
            Some((log_tables(run, Phase::Deleted)? - before) / (log_tables(run, Phase::Backlog)? - before))
        };
        let outcome = if erlang.added < MEMORY_NOISE_BYTES {
            Outcome::NeverHeld
        } else if erlang.kept() < MEMORY_NOISE_BYTES.max(0.1 * erlang.added) {
            Outcome::Freed
        } else if scenario.typical().parts().iter().any(|part| part.queue_type() == "quorum")
            && scenario.mean_by(log_kept).is_some_and(|share| share > 0.5)
        {
            Outcome::InLog
        } else {
            Outcome::Unexplained
        };
        Some(Self {
            erlang,
            rss: Course::of(scenario, Gauge::MemoryRssBytes)?,
            processes: Course::of(scenario, Gauge::ErlangProcesses)?,
            disk: Course::of(scenario, Gauge::DiskUsedBytes),
            outcome,
        })
    }

    /// RSS that stayed although Erlang no longer uses it, if that is above the noise.
    pub fn spare_bytes(&self) -> Option<f64> {
        Some(self.rss.kept() - self.erlang.kept().max(0.0)).filter(|spare| *spare >= MEMORY_NOISE_BYTES)
    }
}
