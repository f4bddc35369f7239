//! The most memory that a node reaches if a run's load goes on for hours. `docs/memory.md` gives the method.
//!
//! It is what the load was measured to take, and what three things that fill slowly have still to add.

mod history;
mod log;

pub use history::{Rates, Statistics};

use super::{Figure, Gauge, MIB, Phase, Run, Series, Timing};

/// A trickle of traffic counts for what it does in this long.
const HORIZON_S: f64 = 24.0 * 3600.0;

/// Process heaps and the allocators' spare room go on growing for about this long under a steady load,
const SETTLED_AFTER_S: f64 = 1200.0;
/// by this share of what the design has added to the empty node, and this much on any node.
const SETTLING_SHARE: f64 = 0.10;
const SETTLING_BYTES: f64 = 6.0 * MIB;
/// Where publishers are many, each has sent only a few messages in a short run, and its heaps have yet to grow.
const SETTLING_BYTES_PER_PUBLISHER: f64 = 64.0 * 1024.0;

/// The interval is this share of what is still to come on either side, and this share of what was measured.
const ESTIMATED_MARGIN: f64 = 0.35;
const MEASURED_MARGIN: f64 = 0.03;

/// A backlog grows if it gains over this share of the messages sent meanwhile, beyond what chance gives.
const GROWING_SHARE: f64 = 0.01;

/// RSS, summed over a cluster's nodes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Steady {
    /// The one that is taken to go on.
    pub phase: Phase,
    /// The most that was measured under the load.
    pub loaded: f64,
    /// What is still to come: from processes settling, the management plugin's history and the write-ahead log.
    pub settling: f64,
    pub history: f64,
    pub log: f64,
    /// Their sum, or the run's peak if another phase went higher.
    pub bytes: f64,
    pub low: f64,
    pub high: f64,
}

/// Why a run has no steady figure.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Unsteady {
    NotMeasured,
    BacklogGrows {
        per_s: f64,
    },
    QueuesPileUp,
    /// The broker blocked the publishers, so its memory is that of a lighter load.
    HeldBack,
}

impl Steady {
    pub fn to_come(&self) -> f64 {
        self.settling + self.history + self.log
    }

    /// The run was long enough to see it.
    pub fn measured(&self) -> bool {
        self.to_come() == 0.0
    }
}

/// What the estimate needs to know of a run's load.
struct Load<'a> {
    /// How long it had gone on when it was last read.
    age_s: f64,
    /// None without traffic.
    busy_nodes: f64,
    groups: Vec<Traffic<'a>>,
}

/// One group's part of it.
struct Traffic<'a> {
    group: &'a Run,
    /// The mean number of its messages in each of its queues.
    depth_per_queue: f64,
}

impl Load<'_> {
    /// The share of the settling that is still to come. Most of it comes early.
    fn unsettled(&self) -> f64 {
        (1.0 - self.age_s / SETTLED_AFTER_S).max(0.0).powi(2)
    }
}

impl Run {
    pub fn steady(&self) -> Result<Steady, Unsteady> {
        let steady = self.steady_without_growth()?;
        self.backlog_growth_per_s().map_or(Ok(steady), |per_s| Err(Unsteady::BacklogGrows { per_s }))
    }

    /// As if the backlog stayed as it was at the end of the load.
    pub fn steady_without_growth(&self) -> Result<Steady, Unsteady> {
        let rss = Gauge::MemoryRssBytes;
        let fullest = self.checkpoints.iter().rfind(|checkpoint| checkpoint.phase <= Phase::Loaded);
        let phase = fullest.map(|checkpoint| checkpoint.phase).filter(|phase| *phase > Phase::Baseline);
        let phase = phase.filter(|phase| *phase == Phase::Loaded || !self.has_load()).ok_or(Unsteady::NotMeasured)?;
        let loaded = if phase == Phase::Loaded { self.peak_in(rss, |it| it == phase) } else { self.gauge(phase, rss) };
        let (loaded, peak) = loaded.zip(self.peak(rss)).ok_or(Unsteady::NotMeasured)?;
        let load = self.steady_load()?;
        let baseline = self.gauge(Phase::Baseline, rss).unwrap_or(loaded);

        let is_busy = |group: &&Run| group.figure_or_0(Figure::PublishedRate) > 0.0;
        let publishers: u64 = self.parts().iter().filter(is_busy).map(Run::publisher_channels).sum();
        let fixed = SETTLING_BYTES * load.busy_nodes + SETTLING_BYTES_PER_PUBLISHER * publishers as f64;
        let settling = load.unsettled() * (SETTLING_SHARE * (loaded - baseline).max(0.0) + fixed);
        let statistics = self.statistics();
        let (history, log) = (history::bytes_to_come(self, &load, &statistics), log::bytes_to_come(self, &load));

        let to_come = settling + history + log;
        let margin = if to_come > 0.0 { ESTIMATED_MARGIN * to_come + MEASURED_MARGIN * loaded } else { 0.0 };
        // Settings that could not be read may mean no history, or much more.
        let unread = if statistics.assumed { history } else { 0.0 };
        // A used node fills the memory that it holds spare before it takes more.
        let spare = self.gauge(Phase::Baseline, Gauge::MemoryErlangBytes).filter(|_| !self.broker.private);
        let spare = spare.map_or(0.0, |in_use| (baseline - in_use).max(0.0));
        let bytes = peak.max(loaded + to_come);
        let low = peak.max(loaded + to_come - margin - unread - spare);
        let high = peak.max(loaded + to_come + margin + unread);
        Ok(Steady { phase, loaded, settling, history, log, bytes, low, high })
    }

    /// The most RSS in one phase. The phase that goes on for hours has what is still to come.
    pub fn steady_in(&self, phase: Phase) -> Option<f64> {
        let (steady, peak) = (self.steady().ok()?, self.peak_in(Gauge::MemoryRssBytes, |it| it == phase));
        let lasting = if steady.phase == phase { steady.loaded + steady.to_come() } else { 0.0 };
        peak.filter(|_| self.counts_towards_peak(phase)).map(|peak| peak.max(lasting).round())
    }

    /// What the alarm watches grows in step with RSS. On one node that watches RSS, it is that RSS.
    pub fn on_busiest_node(&self, gauge: Gauge, rss_bytes: f64) -> Option<f64> {
        Some((rss_bytes * (self.peak_on_busiest_node(gauge)? / self.peak(Gauge::MemoryRssBytes)?)).round())
    }

    pub fn steady_on_busiest_node(&self, gauge: Gauge) -> Option<f64> {
        self.on_busiest_node(gauge, self.steady().ok()?.bytes)
    }

    /// The broker gives one depth for all groups. Each has a part of it by Little's law, and by what it left behind.
    fn share_depth(&self, depth: f64) -> Vec<Traffic<'_>> {
        let weight = |group: &Run| {
            let wait_s = group.histograms.get(&Timing::Completion).map_or(0.0, |waits| waits.0.mean() / 1e6);
            let left = group.accounts.map_or(0, |accounts| accounts.remaining + accounts.dropped);
            1.0 + group.figure_or_0(Figure::PublishedRate) * wait_s + left as f64
        };
        let total: f64 = self.parts().iter().map(weight).sum();
        let per_queue = |group: &Run| depth * weight(group) / total / group.shape.queues.max(1) as f64;
        self.parts().iter().map(|group| Traffic { group, depth_per_queue: per_queue(group) }).collect()
    }

    /// The median of a quarter of the load, counted from 0. Neither a stall nor a limit that was reached early moves it.
    fn depth_in_quarter(&self, quarter: f64) -> Option<f64> {
        let (end_s, length_s) = (self.checkpoint(Phase::Loaded)?.elapsed_s, self.figure_or_0(Figure::LoadTime));
        let within = end_s - length_s * (1.0 - quarter / 4.0)..end_s - length_s * (0.75 - quarter / 4.0);
        let samples = self.series.samples().filter(|sample| sample[0].phase == Phase::Loaded);
        let samples = samples.filter(|sample| within.contains(&sample[0].elapsed_s));
        let mut depths: Vec<f64> = samples.filter_map(|sample| Series::gauge(sample, Gauge::QueueDepth)).collect();
        depths.sort_by(f64::total_cmp);
        depths.get(depths.len() / 2).copied()
    }

    fn backlog_growth_per_s(&self) -> Option<f64> {
        let quarter_s = self.figure_or_0(Figure::LoadTime) / 4.0;
        let sent = |group: &Run| group.figure_or_0(Figure::PublishedRate) * quarter_s;
        // A stream keeps all that it is sent, on disk.
        let (streams, queues): (Vec<&Run>, Vec<_>) =
            self.parts().iter().partition(|group| group.queue_type() == "stream");
        let in_streams: f64 = streams.into_iter().map(sent).sum();
        let least_sent = queues.into_iter().map(sent).filter(|sent| *sent > 0.0).reduce(f64::min)?;
        let gain = self.depth_in_quarter(3.0)? - self.depth_in_quarter(2.0)? - in_streams;
        (gain > GROWING_SHARE * least_sent + sent(self).sqrt()).then_some(gain / quarter_s)
    }

    fn steady_load(&self) -> Result<Load<'_>, Unsteady> {
        let figure = |figure| self.figure_or_0(figure);
        let length_s = figure(Figure::LoadTime);
        let Some(end_s) = self.checkpoint(Phase::Loaded).map(|loaded| loaded.elapsed_s) else {
            return Ok(Load { age_s: 0.0, busy_nodes: 0.0, groups: self.share_depth(0.0) });
        };
        if figure(Figure::BlockedTime) > 0.0 {
            return Err(Unsteady::HeldBack);
        }
        let left = self.change(Gauge::Queues, Phase::Declared, Phase::Drained);
        let abandoned = figure(Figure::AbandonedQueues);
        if abandoned > 0.0 && left.is_none_or(|left| left >= abandoned) {
            return Err(Unsteady::QueuesPileUp);
        }

        let last = self.depth_in_quarter(3.0);
        let others = self.gauge(Phase::Baseline, Gauge::QueueDepth).unwrap_or(0.0);
        Ok(Load {
            age_s: self.span(Phase::Loaded).map_or(length_s, |span| end_s - span.start_s),
            busy_nodes: if figure(Figure::PublishedRate) > 0.0 { self.broker.nodes.len().max(1) as f64 } else { 0.0 },
            groups: self.share_depth(last.map_or(0.0, |depth| (depth - others).max(0.0))),
        })
    }

    /// Queues that are about equally busy: how many, and the messages a second that each is sent.
    fn queue_rates(&self) -> Vec<(f64, f64)> {
        let (queues, rate) = (self.shape.queues as f64, self.figure_or_0(Figure::PublishedRate));
        if self.queue_shares.is_empty() {
            return vec![(queues, if self.layout() == Some("fanout") { rate } else { rate / queues.max(1.0) })];
        }
        self.queue_shares.iter().map(|like| (like.queues as f64, like.share * rate)).collect()
    }
}

#[cfg(test)]
mod tests;
