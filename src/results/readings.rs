//! What a run's checkpoints and samples say of a gauge: its peak, its growth, its room below a limit.

use super::unit::MIB;
use super::{Gauge, NodeLimits, Phase, Run, Series, Signal};

/// The RSS of an idle node moves by about this much.
pub const MEMORY_NOISE_BYTES: f64 = 16.0 * MIB;

impl Run {
    pub fn gauge(&self, phase: Phase, gauge: Gauge) -> Option<f64> {
        self.checkpoint(phase)?.gauges.get(&gauge).copied()
    }

    /// How a gauge moved from one checkpoint to another.
    pub fn change(&self, gauge: Gauge, from: Phase, to: Phase) -> Option<f64> {
        Some(self.gauge(to, gauge)? - self.gauge(from, gauge)?)
    }

    /// From the first heavy probe or restart on, what the broker holds is not the design's doing alone.
    fn undisturbed(&self, phase: Phase) -> bool {
        phase < Phase::Operations || self.span(Phase::Operations).is_none()
    }

    /// The gauge at each checkpoint of the wanted phases.
    fn readings(&self, gauge: Gauge, wanted: impl Fn(Phase) -> bool) -> impl Iterator<Item = f64> {
        let checkpoints = self.checkpoints.iter().filter(move |checkpoint| wanted(checkpoint.phase));
        checkpoints.filter_map(move |checkpoint| checkpoint.gauges.get(&gauge).copied())
    }

    /// The largest checkpoint: the baseline and the growth together.
    pub fn largest(&self, gauge: Gauge) -> Option<f64> {
        self.readings(gauge, |phase| self.undisturbed(phase)).reduce(f64::max)
    }

    /// The largest checkpoint less the baseline.
    pub fn growth(&self, gauge: Gauge) -> Option<f64> {
        let went_on = self.readings(gauge, |phase| phase != Phase::Baseline).next().is_some();
        Some(self.largest(gauge).filter(|_| went_on)? - self.gauge(Phase::Baseline, gauge)?)
    }

    /// The most in any checkpoint or sample after the baseline, which holds what the boot left behind.
    pub fn peak(&self, gauge: Gauge) -> Option<f64> {
        self.peak_in(gauge, |phase| self.counts_towards_peak(phase))
    }

    /// Limits are for each node, so a cluster's sum says nothing about them.
    pub fn peak_on_busiest_node(&self, gauge: Gauge) -> Option<f64> {
        if self.broker.nodes.len() < 2 {
            return self.peak(gauge);
        }
        let samples = self.series.0.iter().filter(|row| self.counts_towards_peak(row.phase)).map(|row| &row.gauges);
        let checkpoints = self.checkpoints.iter().filter(|checkpoint| self.counts_towards_peak(checkpoint.phase));
        let readings = checkpoints.flat_map(|checkpoint| &checkpoint.nodes).map(|node| &node.gauges);
        samples.chain(readings).filter_map(|gauges| gauges.get(&gauge).copied()).reduce(f64::max)
    }

    pub fn counts_towards_peak(&self, phase: Phase) -> bool {
        phase > Phase::Baseline && self.undisturbed(phase)
    }

    pub(super) fn peak_in(&self, gauge: Gauge, wanted: impl Fn(Phase) -> bool) -> Option<f64> {
        let samples = self.series.samples().filter(|sample| wanted(sample[0].phase));
        let sampled = samples.filter_map(|sample| Series::gauge(sample, gauge));
        sampled.chain(self.readings(gauge, &wanted)).reduce(f64::max)
    }

    pub(super) fn oldest_waiting_s(&self) -> Option<f64> {
        self.series.samples().filter_map(|sample| Series::signal(sample, Signal::OldestWaitingS)).reduce(f64::max)
    }

    /// How far the worst node stayed below its limit.
    pub(super) fn headroom(&self, gauge: Gauge) -> Option<f64> {
        let room = |node: &NodeLimits| {
            let rows = self.series.0.iter().filter(|row| row.node == node.name);
            Some(node.limit(gauge)? - rows.filter_map(|row| row.gauges.get(&gauge).copied()).reduce(f64::max)?)
        };
        self.broker.nodes.iter().map(room).collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::min)
    }

    /// What each message of the backlog added to a gauge.
    pub(super) fn per_waiting_message(&self, gauge: Gauge) -> Option<f64> {
        let added = |gauge| self.change(gauge, Phase::Declared, Phase::Backlog);
        let above_noise = |bytes: &f64| *bytes >= if gauge == Gauge::MemoryRssBytes { MEMORY_NOISE_BYTES } else { 0.0 };
        Some(added(gauge).filter(above_noise)? / added(Gauge::QueueDepth)?)
    }
}
