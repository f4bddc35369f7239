//! The figures behind the answer: what each part of a design adds to the broker.

use schemars::JsonSchema;
use serde::Serialize;
use strum::{Display, EnumIter, IntoEnumIterator};

use super::comparison::ScenarioRuns;
use crate::results::{Gauge, MEMORY_NOISE_BYTES, Phase, Run};

/// With fewer queues or connections, the node's own wandering would show in the cost of one.
const COUNT_ABOVE_NOISE: u64 = 200;

/// What memory goes to, in the order in which it is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumIter, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Baseline,
    Queues,
    Backlog,
    Connections,
    Traffic,
    Settling,
    History,
    WriteAheadLog,
    /// How far a phase other than the load went above all of these.
    PassingPeak,
}

impl Cause {
    /// The checkpoint that differs from the one before by this cause alone.
    pub fn phase(self) -> Option<Phase> {
        match self {
            Self::Baseline => Some(Phase::Baseline),
            Self::Queues => Some(Phase::Declared),
            Self::Backlog => Some(Phase::Backlog),
            Self::Connections => Some(Phase::Connected),
            Self::Traffic => Some(Phase::Loaded),
            Self::Settling | Self::History | Self::WriteAheadLog | Self::PassingPeak => None,
        }
    }

    /// Where a gauge stands with this cause and all before it. Only RSS is followed beyond the load.
    pub fn level(self, run: &Run, gauge: Gauge) -> Option<f64> {
        let steady = (self >= Self::Traffic && gauge == Gauge::MemoryRssBytes).then(|| run.steady().ok()).flatten();
        match (self, steady) {
            (Self::Traffic, Some(steady)) => run.checkpoint(Phase::Loaded).map(|_| steady.loaded),
            (Self::Settling, Some(steady)) => Some((steady.loaded + steady.settling).round()),
            (Self::History, Some(steady)) => Some((steady.loaded + steady.settling + steady.history).round()),
            (Self::WriteAheadLog, Some(steady)) => Some((steady.loaded + steady.to_come()).round()),
            (Self::PassingPeak, Some(steady)) => Some(steady.bytes.round()),
            _ => run.gauge(self.phase()?, gauge),
        }
    }

    /// What one queue or one connection adds, where that rises above the noise.
    pub fn each(self, scenario: &ScenarioRuns, gauge: Gauge) -> Option<f64> {
        let shape = scenario.typical().shape;
        let count = match self {
            Self::Queues => shape.queues - shape.exclusive_queues,
            Self::Connections => shape.connections,
            _ => return None,
        };
        let (_, added) = split(scenario, gauge).into_iter().find(|(cause, _)| *cause == self)?;
        let noise = if gauge.is_memory() { MEMORY_NOISE_BYTES } else { count as f64 / 10.0 };
        (count >= COUNT_ABOVE_NOISE && added > noise).then(|| added / count as f64)
    }
}

/// The steps from each level to the next, which add up to the last. Memory can fall, so a step can be negative.
pub fn steps(level: impl Fn(Cause) -> Option<f64>) -> Vec<(Cause, f64)> {
    let mut before = 0.0;
    let step = |cause| level(cause).map(|level| (cause, level - std::mem::replace(&mut before, level)));
    Cause::iter().filter_map(step).filter(|(cause, added)| cause.phase().is_some() || added.abs() >= 1.0).collect()
}

/// What each cause added to a gauge, as a mean over the repeats.
pub fn split(scenario: &ScenarioRuns, gauge: Gauge) -> Vec<(Cause, f64)> {
    steps(|cause| scenario.mean_by(|run| cause.level(run, gauge)))
}

/// Whether the run only filled its queues and deleted them full. After a restart or heavy probes, what follows the
/// deletion is no longer its doing alone.
pub fn backlog_only(run: &Run) -> bool {
    let filled = run.checkpoint(Phase::Backlog).is_some() && run.checkpoint(Phase::Loaded).is_none();
    filled && run.shape.consumers == 0 && run.span(Phase::Operations).is_none()
}
