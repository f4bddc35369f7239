//! A run's samples, kept in bounded memory, and the saved rows that they become.

use serde::{Deserialize, Serialize};

use crate::client::Counters;
use crate::probe::{Reading, own_rss_bytes};
use crate::results::{Gauge, Phase, Row, Signal};

/// Past this many, neighbouring samples are merged, keeping each gauge's worst value.
const MOST_SAMPLES: usize = 2048;

/// Points in time, thinned by merging so that there are never many.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Thinned<T> {
    pub points: Vec<T>,
    /// How many originals a full point stands for, and the last one so far.
    stride: u32,
    filled: u32,
}

impl<T> Default for Thinned<T> {
    fn default() -> Self {
        Self { points: Vec::new(), stride: 1, filled: 1 }
    }
}

pub trait Point: Sized {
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

    pub fn push(&mut self, point: T) {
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

    pub fn at(&self, elapsed_s: f64) -> Counters {
        let points = &self.counts.points;
        let next = points.partition_point(|(at_s, _)| *at_s < elapsed_s);
        match (next.checked_sub(1).map(|previous| points[previous]), points.get(next)) {
            (Some((from_s, from)), Some((to_s, to))) => from.towards(to, (elapsed_s - from_s) / (to_s - from_s)),
            (previous, _) => Counters { oldest_ns: 0, ..previous.unwrap_or_default().1 },
        }
    }
}

#[derive(Debug, Clone)]
pub struct Sample {
    pub elapsed_s: f64,
    pub phase: Phase,
    pub nodes: Vec<Reading>,
    pub counters: Counters,
    /// A checkpoint has every gauge, and comes at no regular time, so it has no rates.
    pub is_checkpoint: bool,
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

/// The rows of one sample. Rates are over the time since the one before.
pub fn rows(sample: &Sample, previous: Option<&Sample>) -> Vec<Row> {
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
        let (elapsed_s, phase) = (rounded(sample.elapsed_s), sample.phase);
        Row { elapsed_s, phase, node: node.node.clone(), gauges: node.gauges.clone(), signals }
    };
    sample.nodes.iter().enumerate().map(row).collect()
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
