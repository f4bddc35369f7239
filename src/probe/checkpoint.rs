//! Takes a checkpoint: cheap readings late in a wait, then the heavy probes, and nothing stale.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use itertools::Itertools;
use statrs::statistics::{Data, Median};
use strum::IntoEnumIterator;
use tokio::time::{sleep, sleep_until};

use super::{Probe, Reading, management, prometheus};
use crate::error::Result;
use crate::results::{Checkpoint, Gauge, Gauges, NodeReading, Phase};

const READINGS: u32 = 5;
/// The node caches its memory figure for this long.
const MEMORY_CACHE: Duration = Duration::from_secs(1);
/// RSS that changes by more than both of these over the readings is still moving.
const MOVING_SHARE: f64 = 0.01;
const MOVING_BYTES: f64 = (4 << 20) as f64;
/// Visiting every process of a node with 60,000 queues takes a while.
const HEAVY_DEADLINE: Duration = Duration::from_secs(60);

/// The wait that ends in a checkpoint.
#[derive(Debug, Clone, Copy)]
pub struct Wait {
    pub phase: Phase,
    /// When the state to be read began.
    pub since: Instant,
    pub until: Instant,
    /// The depth that the broker should come to report, if the harness knows it.
    pub depth: Option<f64>,
}

impl Wait {
    /// The readings are spread over the last two fifths of the wait, at most.
    pub const LONGEST_READING: Duration = Duration::from_secs(3);

    /// The load never waits for its checkpoint.
    fn may_extend(&self) -> bool {
        self.phase != Phase::Loaded
    }
}

/// A cluster's figure, only if every node gave one.
fn total<'a>(gauge: Gauge, nodes: impl Iterator<Item = &'a Gauges>) -> Option<f64> {
    gauge.over_nodes(nodes.map(|gauges| gauges.get(&gauge).copied()).collect::<Option<Vec<_>>>()?)
}

/// From the first of the readings to the last.
fn cpu_share(readings: &[(Instant, Vec<Reading>)]) -> Option<f64> {
    let cpu = |nodes: &[Reading]| nodes.iter().map(|node| node.cpu).sum::<Option<Duration>>();
    let [(from, before), .., (to, after)] = readings else { return None };
    Some(cpu(after)?.saturating_sub(cpu(before)?).div_duration_f64(*to - *from))
}

impl Probe {
    /// Also gives the share of a core that the broker used while it was being read.
    pub async fn checkpoint(&self, wait: Wait, epoch: Instant) -> (Checkpoint, Option<f64>) {
        let fresh_from = wait.since + MEMORY_CACHE;
        let span = (wait.until.saturating_duration_since(wait.since) * 2 / 5).min(Wait::LONGEST_READING);
        let mut readings = Vec::new();
        for left in (0..READINGS).rev() {
            sleep_until((wait.until - span * left / (READINGS - 1)).into()).await;
            readings.push((Instant::now(), self.read(Some(fresh_from))));
        }
        let cpu_share = cpu_share(&readings).filter(|_| span >= Duration::from_millis(400));
        let mut readings: Vec<_> = readings.into_iter().map(|(_, nodes)| nodes).collect();
        let lacks_reports = readings.last().is_some_and(|nodes| self.lacks_reports(nodes));
        if wait.may_extend() && lacks_reports && self.await_reports(fresh_from).await {
            readings.push(self.read(Some(fresh_from)));
        }

        let mut checkpoint = summarise(wait.phase, epoch.elapsed().as_secs_f64(), &readings);
        for node in &mut checkpoint.nodes {
            node.gauges.extend(self.local.borrow().census(&node.name));
        }
        let cluster = self.count(wait, &mut checkpoint.nodes).await;
        checkpoint.memory_by_category = self.categories(&mut checkpoint.nodes).await.unwrap_or_default();
        let of_nodes = |gauge| Some((gauge, total(gauge, checkpoint.nodes.iter().map(|node| &node.gauges))?));
        checkpoint.gauges = Gauge::iter().filter_map(of_nodes).collect();
        checkpoint.gauges.extend(cluster);
        (checkpoint, cpu_share)
    }

    /// Whether a figure that only the nodes' own reports can give is still missing.
    fn lacks_reports(&self, nodes: &[Reading]) -> bool {
        let scraped = !self.access.prometheus.is_empty();
        let needed = [Gauge::MemoryUsedBytes, Gauge::DiskFreeBytes];
        let has_all = |node: &Reading| needed.iter().all(|gauge| node.gauges.contains_key(gauge));
        !nodes.iter().all(|node| node.uptime_s.is_some() || (scraped && has_all(node)))
    }

    fn or_note<T>(&self, source: &'static str, answer: Result<T>) -> Option<T> {
        answer.map_err(|error| self.note_failure(source, error)).ok()
    }

    /// Adds each node's counts, and gives those that are known for the cluster only.
    async fn count(&self, wait: Wait, nodes: &mut [NodeReading]) -> Gauges {
        let caught_up = wait.since + self.lag();
        let management = self.access.management.as_ref().map(|http| http.with_deadline(HEAVY_DEADLINE));
        let mut cluster = Gauges::new();
        if let (Some(http), true) = (&management, self.access.prometheus.is_empty()) {
            if wait.may_extend() {
                sleep_until(caught_up.into()).await;
            }
            if Instant::now() >= caught_up {
                cluster = self.or_note(management::NAME, management::totals(http).await).unwrap_or_default();
            }
        } else {
            self.scrape(wait, caught_up, nodes).await;
        }
        if let Some(http) = &management {
            cluster.extend(self.or_note(management::NAME, management::queue_count(http).await).unwrap_or_default());
        }
        cluster
    }

    /// Each node's gauges from one full scrape.
    async fn census(&self) -> Vec<Gauges> {
        let sources: Vec<_> = self.access.prometheus.iter().map(|http| http.with_deadline(HEAVY_DEADLINE)).collect();
        let scrapes = join_all(sources.iter().map(prometheus::census)).await.into_iter();
        let scrapes: Vec<_> =
            scrapes.map(|scrape| self.or_note(prometheus::NAME, scrape).unwrap_or_default()).collect();
        self.reductions.set(scrapes.iter().map(|scrape| scrape.reductions).sum1().flatten());
        scrapes.into_iter().map(|scrape| scrape.gauges).collect()
    }

    /// The nodes' reductions at the last checkpoint.
    pub fn scraped_reductions(&self) -> Option<f64> {
        self.reductions.get()
    }

    /// What the next checkpoint would find if the broker did nothing but answer it. Two scrapes show what one takes.
    pub async fn reductions_with_next_scrape(&self) -> Option<f64> {
        self.census().await;
        let first = self.reductions.get()?;
        self.census().await;
        Some(2.0 * self.reductions.get()? - first)
    }

    /// Queues report on a timer, so their depth is fresh once it is as expected, or once the timer has passed.
    async fn scrape(&self, wait: Wait, caught_up: Instant, nodes: &mut [NodeReading]) {
        loop {
            let asked_at = Instant::now();
            let mut scrapes = self.census().await;
            let depth = total(Gauge::QueueDepth, scrapes.iter());
            let fresh = asked_at >= caught_up || depth.is_none() || depth == wait.depth;
            if !fresh && wait.may_extend() {
                let left = caught_up.saturating_duration_since(Instant::now());
                let pause = (asked_at.elapsed() * 20).max(Duration::from_millis(500));
                sleep(if wait.depth.is_some() { pause.min(left) } else { left }).await;
                continue;
            }
            for (node, scrape) in nodes.iter_mut().zip(&mut scrapes) {
                // A deleted queue stays in the plugin's count for up to two minutes.
                scrape.retain(|gauge, _| {
                    (fresh || *gauge != Gauge::QueueDepth) && (wait.phase != Phase::Deleted || *gauge != Gauge::Queues)
                });
                let live = scrape.get_key_value(&Gauge::ErlangProcesses);
                self.nodes.borrow_mut()[&node.name].status.gauges.extend(live);
                node.gauges.append(scrape);
            }
            return;
        }
    }

    async fn categories(&self, nodes: &mut [NodeReading]) -> Option<BTreeMap<String, f64>> {
        let http = self.access.management.as_ref()?.with_deadline(HEAVY_DEADLINE);
        let mut all = BTreeMap::new();
        for node in nodes {
            let (erlang, categories) = self.or_note(management::NAME, management::memory(&http, &node.name).await)?;
            // The first heavy probe leaves garbage behind, so an earlier figure is the better one.
            if let Some(erlang) = erlang {
                node.gauges.entry(Gauge::MemoryErlangBytes).or_insert(erlang);
            }
            let of_objects = categories.iter().filter(|(name, _)| belongs_to_objects(name)).map(|(_, bytes)| *bytes);
            node.gauges.extend(of_objects.sum1().map(|bytes: f64| (Gauge::MemoryObjectsBytes, bytes)));
            categories.into_iter().for_each(|(name, bytes)| *all.entry(name).or_default() += bytes);
        }
        Some(all)
    }
}

/// The other categories are the node's own processes and tables, which stay as large as their busiest moment made them.
fn belongs_to_objects(category: &str) -> bool {
    let starts = ["connection_", "queue_", "quorum_", "stream_queue_", "binary", "msg_index"];
    starts.iter().any(|start| category.starts_with(start))
}

/// Each node's medians, the cluster's spread, and whether RSS was moving.
fn summarise(phase: Phase, elapsed_s: f64, readings: &[Vec<Reading>]) -> Checkpoint {
    let node = |(index, first): (usize, &Reading)| {
        let median = |gauge| {
            let values: Vec<_> = readings.iter().filter_map(|nodes| nodes[index].gauges.get(&gauge).copied()).collect();
            (!values.is_empty()).then(|| (gauge, Data::new(values).median().round()))
        };
        NodeReading { name: first.node.clone(), gauges: Gauge::iter().filter_map(median).collect() }
    };
    let totals = |gauge| readings.iter().filter_map(move |nodes| total(gauge, nodes.iter().map(|node| &node.gauges)));
    let spread = |gauge| totals(gauge).minmax().into_option().map(|(least, most)| (gauge, most - least));
    let ends = totals(Gauge::MemoryRssBytes).next().zip(totals(Gauge::MemoryRssBytes).next_back());
    Checkpoint {
        phase,
        elapsed_s,
        gauges: Gauges::new(),
        spread: Gauge::iter().filter_map(spread).collect(),
        moving: ends.is_some_and(|(first, last)| (last - first).abs() > (first * MOVING_SHARE).max(MOVING_BYTES)),
        nodes: readings[0].iter().enumerate().map(node).collect(),
        memory_by_category: BTreeMap::new(),
    }
}
