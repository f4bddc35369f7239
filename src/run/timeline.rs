//! Samples a run as it goes, in bounded memory, and turns the samples into the saved series.

use std::convert::Infallible;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{MissedTickBehavior, interval};

use super::Session;
use crate::client::Counters;
use crate::probe::{Reading, own_rss_bytes};
use crate::results::{Checkpoint, Gauge, Phase, Row, Series, Signal};
use crate::scenario::{Ack, Layout, Overflow, QueueType};

/// Past this many, neighbouring samples are merged, keeping each gauge's worst value.
const MOST_SAMPLES: usize = 2048;

/// Points in time, thinned by merging so that there are never many.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Thinned<T> {
    points: Vec<T>,
    /// How many originals a full point stands for, and the last one so far.
    stride: u32,
    filled: u32,
}

impl<T> Default for Thinned<T> {
    fn default() -> Self {
        Self { points: Vec::new(), stride: 1, filled: 1 }
    }
}

trait Point: Sized {
    /// Takes in the point before this one, unless the two must stay apart.
    fn absorb(&mut self, earlier: &Self) -> bool;
}

impl<T: Point> Thinned<T> {
    fn append(&mut self, mut point: T) {
        if self.filled < self.stride && self.points.last().is_some_and(|last| point.absorb(last)) {
            self.points.pop();
            self.filled += 1;
        } else {
            self.filled = 1;
        }
        self.points.push(point);
    }

    fn push(&mut self, point: T) {
        self.append(point);
        if self.points.len() > MOST_SAMPLES {
            let mut halved = Self { stride: 2, filled: 2, points: Vec::new() };
            self.points.drain(..).for_each(|point| halved.append(point));
            *self = Self { stride: 2 * self.stride, filled: halved.filled * self.stride, points: halved.points };
        }
    }
}

impl Point for (f64, Counters) {
    fn absorb(&mut self, earlier: &Self) -> bool {
        self.1.oldest_ns = self.1.oldest_ns.max(earlier.1.oldest_ns);
        true
    }
}

/// Another share's counts over time, and the most memory that it used.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Traffic {
    counts: Thinned<(f64, Counters)>,
    pub peak_rss_bytes: u64,
}

impl Traffic {
    pub fn push(&mut self, elapsed_s: f64, counters: Counters) {
        self.counts.push((elapsed_s, counters));
        self.peak_rss_bytes = self.peak_rss_bytes.max(own_rss_bytes().unwrap_or(0));
    }

    fn at(&self, elapsed_s: f64) -> Counters {
        let points = &self.counts.points;
        let next = points.partition_point(|(at_s, _)| *at_s < elapsed_s);
        match (next.checked_sub(1).map(|previous| points[previous]), points.get(next)) {
            (Some((from_s, from)), Some((to_s, to))) => from.towards(to, (elapsed_s - from_s) / (to_s - from_s)),
            (previous, _) => Counters { oldest_ns: 0, ..previous.unwrap_or_default().1 },
        }
    }
}

#[derive(Debug, Clone)]
struct Sample {
    elapsed_s: f64,
    phase: Phase,
    nodes: Vec<Reading>,
    counters: Counters,
    /// A checkpoint has every gauge, and comes at no regular time, so it has no rates.
    is_checkpoint: bool,
}

impl Point for Sample {
    fn absorb(&mut self, earlier: &Self) -> bool {
        if self.phase != earlier.phase || self.is_checkpoint || earlier.is_checkpoint {
            return false;
        }
        self.counters.oldest_ns = self.counters.oldest_ns.max(earlier.counters.oldest_ns);
        for (node, before) in self.nodes.iter_mut().zip(&earlier.nodes) {
            for (gauge, value) in &before.gauges {
                let worst = node.gauges.entry(*gauge).or_insert(*value);
                *worst = if *gauge == Gauge::DiskFreeBytes { worst.min(*value) } else { worst.max(*value) };
            }
        }
        true
    }
}

#[derive(Default)]
pub struct Timeline {
    samples: Thinned<Sample>,
    /// The broker's own figure for the run's vhost, where the harness cannot work the depth out.
    vhost_depth: Option<f64>,
    pub load_ended_s: Option<f64>,
    pub peak_rss_bytes: u64,
}

impl Timeline {
    /// Of the memory that the alarm watches.
    pub fn mean_memory(&self, between_s: Range<f64>) -> Option<f64> {
        let within = self.samples.points.iter().filter(|sample| between_s.contains(&sample.elapsed_s));
        let totals: Vec<f64> = within
            .filter_map(|sample| sample.nodes.iter().map(|node| node.gauges.get(&Gauge::MemoryUsedBytes)).sum())
            .collect();
        (!totals.is_empty()).then(|| totals.iter().sum::<f64>() / totals.len() as f64)
    }
}

/// The rows of one sample. Rates are over the time since the one before.
fn rows(sample: &Sample, previous: Option<&Sample>) -> Vec<Row> {
    let row = |(index, node): (usize, &Reading)| {
        let alarm = |raised: Option<bool>| raised.map(f64::from);
        let mut signals = vec![
            (Signal::UptimeS, node.uptime_s),
            (Signal::MemoryAlarm, alarm(node.memory_alarm())),
            (Signal::DiskAlarm, alarm(node.disk_alarm())),
        ];
        if let Some(previous) = previous.filter(|_| !sample.is_checkpoint) {
            let (length_s, now, before) = (sample.elapsed_s - previous.elapsed_s, &sample.counters, &previous.counters);
            let cpu = node.cpu.zip(previous.nodes[index].cpu).and_then(|(now, before)| now.checked_sub(before));
            signals.push((Signal::BrokerCpuPercent, cpu.map(|cpu| 100.0 * cpu.as_secs_f64() / length_s)));
            let rate = |now: u64, before: u64| Some(now.saturating_sub(before) as f64 / length_s);
            if index == 0 {
                signals.extend([
                    (Signal::PublishedPerS, rate(now.published, before.published)),
                    (Signal::DeliveredPerS, rate(now.delivered, before.delivered)),
                    (Signal::AckedPerS, rate(now.acked, before.acked)),
                    // A message's age is seen only when work on it starts.
                    (Signal::OldestWaitingS, (now.oldest_ns > 0).then(|| now.oldest_ns as f64 / 1e9)),
                ]);
            }
        }
        let rounded = |value: f64| (value * 1000.0).round() / 1000.0;
        let signals = signals.into_iter().filter_map(|(signal, value)| Some((signal, rounded(value?)))).collect();
        Row {
            elapsed_s: rounded(sample.elapsed_s),
            phase: sample.phase,
            node: node.node.clone(),
            gauges: node.gauges.clone(),
            signals,
        }
    };
    sample.nodes.iter().enumerate().map(row).collect()
}

impl Session<'_> {
    /// The messages in the run's queues, where no limit or fault takes any away unseen.
    pub(super) fn own_depth(&self, counters: &Counters) -> Option<f64> {
        let scenario = self.scenario;
        let bounds = self.topology.bounds;
        let partly_refused = scenario.queues.layout == Layout::Fanout && bounds.rejects_when_full();
        let refused_ones_stay = bounds.overflow == Some(Overflow::RejectPublishDlx);
        let unknowable =
            self.topology.may_discard() || scenario.outage.is_some() || partly_refused || refused_ones_stay;
        let accepted = counters.published.saturating_sub(counters.in_flight + counters.refused) * scenario.copies();
        let depth = match (scenario.queues.kind, scenario.consumers.ack) {
            (QueueType::Stream, _) => accepted / scenario.readers_per_queue(),
            (_, Ack::Auto) => accepted.saturating_sub(counters.delivered),
            _ => accepted.saturating_sub(counters.acked + counters.dead_lettered),
        };
        (!unknowable || counters.published == 0).then_some(depth as f64)
    }

    fn phase(&self) -> Phase {
        self.run.borrow().phases.last().map_or(Phase::Baseline, |span| span.phase)
    }

    fn add_depth(&self, sample: &mut Sample, reported: Option<f64>) {
        let known = matches!(sample.phase, Phase::Backlog | Phase::Connected | Phase::Loaded | Phase::Drained)
            && !sample.is_checkpoint;
        let own = self.own_depth(&sample.counters).or(reported).filter(|_| known);
        sample.nodes[0]
            .gauges
            .extend(own.zip(self.baseline_depth()).map(|(own, others)| (Gauge::QueueDepth, own + others)));
    }

    pub(super) async fn keep_sampling(&self) -> Infallible {
        let every = |period| {
            let mut ticks = interval(period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        };
        let sampling = async {
            let mut ticks = every(self.scenario.measure.interval.0);
            loop {
                ticks.tick().await;
                self.sample(None);
            }
        };
        let asking_for_depth = async {
            let mut ticks = every(Duration::from_secs(1));
            loop {
                ticks.tick().await;
                if self.broker.namespace().is_none() && self.own_depth(&self.generators.generator.counters()).is_none()
                {
                    let depth = self.broker.probe.vhost_depth().await;
                    self.timeline.borrow_mut().vhost_depth = depth;
                }
            }
        };
        tokio::select! { never = sampling => never, never = asking_for_depth => never }
    }

    pub(super) fn sample(&self, checkpoint: Option<&Checkpoint>) {
        let (mut nodes, generator) = (self.broker.probe.read(None), &self.generators.generator);
        for (index, node) in nodes.iter_mut().enumerate() {
            match checkpoint {
                Some(checkpoint) => node.gauges.clone_from(&checkpoint.nodes[index].gauges),
                None => node.gauges.retain(|gauge, _| gauge.sampled()),
            }
        }
        let counters = if checkpoint.is_some() { generator.counters() } else { generator.sample() };
        let mut timeline = self.timeline.borrow_mut();
        // Rows are told apart by their time, to the millisecond.
        let elapsed_s = timeline.samples.points.last().map_or(0.0, |last| last.elapsed_s + 0.002).max(self.elapsed_s());
        let mut sample =
            Sample { elapsed_s, phase: self.phase(), nodes, counters, is_checkpoint: checkpoint.is_some() };
        self.add_depth(&mut sample, timeline.vhost_depth);
        timeline.peak_rss_bytes = timeline.peak_rss_bytes.max(own_rss_bytes().unwrap_or(0));
        if checkpoint.is_none() {
            self.runner
                .observer
                .sample(&rows(&sample, timeline.samples.points.iter().rfind(|earlier| !earlier.is_checkpoint)));
        }
        timeline.samples.push(sample);
    }

    /// `others` is absent if a share handed nothing in. The traffic is then left out, not undercounted.
    pub(super) fn series(&self, others: Option<&[Traffic]>) -> Series {
        let mut samples = self.timeline.take().samples.points;
        for sample in
            samples.iter_mut().filter(|sample| !sample.is_checkpoint && others.is_none_or(|others| !others.is_empty()))
        {
            others.into_iter().flatten().for_each(|traffic| sample.counters.merge(&traffic.at(sample.elapsed_s)));
            self.add_depth(sample, None);
        }
        let (mut all, mut previous) = (Vec::new(), None);
        for sample in &samples {
            all.extend(rows(sample, previous));
            previous = Some(sample).filter(|sample| !sample.is_checkpoint).or(previous);
        }
        for row in all.iter_mut().filter(|_| others.is_none()) {
            row.gauges.remove(&Gauge::QueueDepth);
            row.signals.retain(|signal, _| {
                !matches!(
                    signal,
                    Signal::PublishedPerS | Signal::DeliveredPerS | Signal::AckedPerS | Signal::OldestWaitingS
                )
            });
        }
        Series(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_samples_stays_bounded_and_even_and_keeps_its_spike() {
        let mut thinned = Thinned::default();
        for second in 0..86_400 {
            let node = Reading {
                gauges: [(Gauge::MemoryRssBytes, if second == 12_345 { 9.0 } else { 1.0 })].into(),
                ..Reading::default()
            };
            thinned.push(Sample {
                elapsed_s: second.into(),
                phase: Phase::Loaded,
                nodes: vec![node],
                counters: Counters::default(),
                is_checkpoint: false,
            });
        }
        let points = &thinned.points;
        assert!((MOST_SAMPLES / 2..=MOST_SAMPLES).contains(&points.len()));
        assert!(points.windows(2).all(|pair| pair[1].elapsed_s - pair[0].elapsed_s <= 64.0));
        let spikes: Vec<_> =
            points.iter().filter(|sample| sample.nodes[0].gauges[&Gauge::MemoryRssBytes] == 9.0).collect();
        assert!(matches!(spikes[..], [spike] if (12_345.0..12_345.0 + 64.0).contains(&spike.elapsed_s)));
    }
}
