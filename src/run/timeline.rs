//! Follows a run through time: its phases, a sample of the broker each second, and its checkpoints.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::ops::Range;
use std::time::{Duration, Instant};

use tokio::time::{MissedTickBehavior, interval};

use super::broker_under_test::BrokerUnderTest;
use super::runner::Runner;
use super::samples::{Sample, Thinned, Traffic, rows};
use super::shares::AllShares;
use crate::client::Counters;
use crate::error::{Error, Result};
use crate::probe::{Wait, own_rss_bytes};
use crate::results::{Checkpoint, Figure, Gauge, Phase, PhaseSpan, Run, Series, Signal};
use crate::topology::Topology;

pub struct Timeline<'a> {
    pub epoch: Instant,
    pub runner: &'a Runner<'a>,
    pub broker: &'a BrokerUnderTest,
    pub groups: &'a [Topology],
    pub shares: &'a AllShares<'a>,
    pub seen: Seen,
}

#[derive(Default)]
pub struct Seen {
    pub load_ended_s: Cell<Option<f64>>,
    phases: RefCell<Vec<PhaseSpan>>,
    samples: RefCell<Thinned<Sample>>,
    /// Other people's messages.
    baseline_depth: Cell<Option<f64>>,
    /// The broker's own figure for the run's vhost, where the harness cannot work the depth out.
    vhost_depth: Cell<Option<f64>>,
    peak_rss_bytes: Cell<u64>,
    /// The most memory and descriptors that the gateways have had.
    gateway_peaks: Cell<Option<[u64; 2]>>,
}

impl Timeline<'_> {
    pub fn elapsed_s(&self) -> f64 {
        self.epoch.elapsed().as_secs_f64()
    }

    pub fn enter(&self, phase: Phase, activity: &str) {
        let (mut phases, now_s) = (self.seen.phases.borrow_mut(), self.elapsed_s());
        if phases.last().is_none_or(|current| current.phase != phase) {
            phases.last_mut().into_iter().for_each(|previous| previous.end_s = now_s);
            phases.push(PhaseSpan { phase, start_s: now_s, end_s: now_s });
        }
        self.runner.observer.phase(phase, activity);
    }

    /// Of the memory that the alarm watches.
    pub fn mean_memory(&self, between_s: Range<f64>) -> Option<f64> {
        let samples = self.seen.samples.borrow();
        let within = samples.points.iter().filter(|sample| between_s.contains(&sample.elapsed_s));
        let total = |sample: &Sample| sample.nodes.iter().map(|node| node.gauges.get(&Gauge::MemoryUsedBytes)).sum();
        let totals: Vec<f64> = within.filter_map(total).collect();
        (!totals.is_empty()).then(|| totals.iter().sum::<f64>() / totals.len() as f64)
    }

    /// The messages in the run's queues, where no limit or fault takes any away unseen.
    fn own_depth(&self, counters: Counters) -> Option<f64> {
        (counters.published == 0 || self.groups.iter().all(Topology::depth_is_known)).then_some(counters.waiting as f64)
    }

    fn depth_of_all_shares(&self) -> Option<f64> {
        self.own_depth(self.shares.counters()?.into_iter().sum())
    }

    /// The messages on the whole broker, as the clients know it.
    pub fn live_depth(&self) -> Option<f64> {
        Some(self.depth_of_all_shares()? + self.seen.baseline_depth.get()?)
    }

    /// Waits the scenario's fixed time, and takes the checkpoint.
    pub async fn settle(&self, phase: Phase) -> Result<(Checkpoint, Option<f64>)> {
        let (since, wait) = (Instant::now(), self.groups[0].run.settle.0);
        let own =
            if matches!(phase, Phase::Declared | Phase::Deleted) { Some(0.0) } else { self.depth_of_all_shares() };
        // Until the baseline is read, a broker is expected to be empty.
        let depth = own.map(|own| own + self.seen.baseline_depth.get().unwrap_or(0.0));
        self.checkpoint(Wait { phase, since, until: since + wait, depth }).await
    }

    /// Also gives the share of a core that the broker used meanwhile.
    pub async fn checkpoint(&self, wait: Wait) -> Result<(Checkpoint, Option<f64>)> {
        let (mut checkpoint, cpu_share) = self.broker.probe.checkpoint(wait, self.epoch).await;
        let away = wait.phase == Phase::Loaded && self.groups[0].run.outage.is_some();
        if self.broker.private().is_some() && !away && self.broker.probe.cpu().is_none() {
            return Err(Error::run("the broker has died"));
        }
        // The sign of life and the shares' control queues are not the scenario's.
        let sign_of_life = u32::from(self.broker.private().is_none());
        let control = self.runner.leader.map_or(0, |leader| leader.count());
        let (alive, own) = ([Gauge::Connections, Gauge::Queues], [Gauge::Channels, Gauge::Consumers]);
        for (gauge, own) in [alive.map(|it| (it, sign_of_life + control)), own.map(|it| (it, control))].concat() {
            checkpoint.gauges.entry(gauge).and_modify(|count| *count = (*count - f64::from(own)).max(0.0));
        }
        if let [only] = &mut checkpoint.nodes[..] {
            only.gauges.clone_from(&checkpoint.gauges);
        }
        if wait.phase == Phase::Baseline {
            self.seen.baseline_depth.set(checkpoint.gauges.get(&Gauge::QueueDepth).copied());
        }
        self.sample(Some(&checkpoint));
        Ok((checkpoint, cpu_share))
    }

    fn add_depth(&self, sample: &mut Sample, reported: Option<f64>) {
        let known = matches!(sample.phase, Phase::Backlog | Phase::Connected | Phase::Loaded | Phase::Drained);
        let own = self.own_depth(sample.counters).or(reported).filter(|_| known && !sample.is_checkpoint);
        let depth = own.zip(self.seen.baseline_depth.get()).map(|(own, others)| (Gauge::QueueDepth, own + others));
        sample.nodes[0].gauges.extend(depth);
    }

    pub async fn keep_sampling(&self) -> Infallible {
        let every = |period| {
            let mut ticks = interval(period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        };
        let sampling = async {
            let mut ticks = every(self.groups[0].run.sample_interval.0);
            loop {
                ticks.tick().await;
                self.sample(None);
            }
        };
        let asking_for_depth = async {
            let mut ticks = every(Duration::from_secs(1));
            loop {
                ticks.tick().await;
                let unknown = self.own_depth(self.shares.own.counters().into_iter().sum()).is_none();
                if unknown && self.broker.namespace().is_none() {
                    self.seen.vhost_depth.set(self.broker.probe.vhost_depth().await);
                }
            }
        };
        tokio::select! { never = sampling => never, never = asking_for_depth => never }
    }

    fn sample(&self, checkpoint: Option<&Checkpoint>) {
        let (mut nodes, own, is_checkpoint) = (self.broker.probe.read(None), &self.shares.own, checkpoint.is_some());
        for (index, node) in nodes.iter_mut().enumerate() {
            match checkpoint {
                Some(checkpoint) => node.gauges.clone_from(&checkpoint.nodes[index].gauges),
                None => node.gauges.retain(|gauge, _| gauge.sampled()),
            }
        }
        let counters = if is_checkpoint { own.counters().into_iter().sum() } else { own.sample() };
        let mut samples = self.seen.samples.borrow_mut();
        // Rows are told apart by their time, to the millisecond.
        let elapsed_s = samples.points.last().map_or(0.0, |last| last.elapsed_s + 0.002).max(self.elapsed_s());
        let phase = self.seen.phases.borrow().last().map_or(Phase::Baseline, |span| span.phase);
        let mut sample = Sample { elapsed_s, phase, nodes, counters, is_checkpoint };
        self.add_depth(&mut sample, self.seen.vhost_depth.get());
        self.seen.peak_rss_bytes.update(|peak| peak.max(own_rss_bytes().unwrap_or(0)));
        if let Some(now) = own.gateway_usage() {
            let [rss, fds] = self.seen.gateway_peaks.get().unwrap_or_default();
            self.seen.gateway_peaks.set(Some([rss.max(now.rss_bytes), fds.max(now.file_descriptors)]));
        }
        if !is_checkpoint {
            self.runner.observer.sample(&rows(&sample, samples.points.iter().rfind(|earlier| !earlier.is_checkpoint)));
        }
        samples.push(sample);
    }

    /// `others` is absent if a share handed nothing in. The traffic is then left out, not undercounted.
    pub fn add_to(&self, run: &mut Run, others: Option<&[Traffic]>) {
        let peaks = others.into_iter().flatten().map(|traffic| traffic.peak_rss_bytes);
        run.record(Figure::GeneratorPeakRss, peaks.fold(self.seen.peak_rss_bytes.get(), u64::max) as f64);
        let gateway_peaks = self.seen.gateway_peaks.get().into_iter().flatten();
        for (figure, peak) in [Figure::GatewayPeakRss, Figure::GatewayFileDescriptors].into_iter().zip(gateway_peaks) {
            run.record(figure, peak as f64);
        }
        run.phases = self.seen.phases.take();
        run.phases.last_mut().into_iter().for_each(|last| last.end_s = self.elapsed_s());

        let (mut all, mut previous) = (Vec::new(), None);
        for mut sample in self.seen.samples.take().points {
            if !sample.is_checkpoint && others.is_none_or(|others| !others.is_empty()) {
                sample.counters =
                    others.into_iter().flatten().fold(sample.counters, |all, it| all + it.at(sample.elapsed_s));
                self.add_depth(&mut sample, None);
            }
            all.extend(rows(&sample, previous.as_ref()));
            previous = Some(sample).filter(|sample| !sample.is_checkpoint).or(previous);
        }
        let traffic = [Signal::PublishedPerS, Signal::DeliveredPerS, Signal::AckedPerS, Signal::OldestWaitingS];
        for row in all.iter_mut().filter(|_| others.is_none()) {
            row.gauges.remove(&Gauge::QueueDepth);
            row.signals.retain(|signal, _| !traffic.contains(signal));
        }
        run.series = Series(all);
    }
}
