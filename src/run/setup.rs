//! What a phase is given, and what it gives back.

use super::broker_under_test::BrokerUnderTest;
use super::runner::Runner;
use super::shares::AllShares;
use super::timeline::Timeline;
use crate::results::{Checkpoint, Figure, Run};
use crate::scenario::WholeRun;
use crate::topology::Topology;

/// It holds no result.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub runner: &'a Runner<'a>,
    pub run: &'a WholeRun,
    pub groups: &'a [Topology],
    pub broker: &'a BrokerUnderTest,
    pub shares: &'a AllShares<'a>,
    pub timeline: &'a Timeline<'a>,
}

#[derive(Default)]
pub struct Measured {
    pub checkpoint: Option<Checkpoint>,
    pub figures: Vec<(Figure, f64)>,
    /// Each with its group's index.
    pub group_figures: Vec<(usize, Figure, f64)>,
}

impl Measured {
    pub fn with(mut self, figure: Figure, value: f64) -> Self {
        self.figures.push((figure, value));
        self
    }

    /// A checkpoint replaces an earlier one of its phase.
    pub fn add_to(self, run: &mut Run) {
        if let Some(checkpoint) = self.checkpoint {
            run.checkpoints.retain(|earlier| earlier.phase != checkpoint.phase);
            run.checkpoints.push(checkpoint);
        }
        self.figures.into_iter().for_each(|(figure, value)| run.record(figure, value));
        self.group_figures.into_iter().for_each(|(group, figure, value)| run.groups[group].record(figure, value));
    }
}
