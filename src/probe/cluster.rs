//! Follows every node's reports, and knows how old each is.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use indexmap::IndexMap;
use itertools::Itertools;
use tokio::time::sleep;

use super::os::{self, LocalNodes};
use super::{NodeStatus, Reading, management, prometheus};
use crate::broker::{Access, HttpError, PrivateBroker};
use crate::error::{Error, Result};
use crate::results::steady::Statistics;
use crate::results::{Discards, Gauge, NodeLimits};

/// The broker refreshes its figures every 5 s, so asking more often than this would show nothing.
const POLL: Duration = Duration::from_secs(1);
/// A report this old stands for a source that has stopped answering.
const REPORT_LIFETIME: Duration = Duration::from_millis(2500);
/// A node has no figures until its first collection.
const FIRST_FIGURES_DEADLINE: Duration = Duration::from_secs(12);
const USUAL_REFRESH: Duration = Duration::from_secs(5);
/// Two refreshes of a broker that reports once a minute.
const SLOWEST_REFRESH: Duration = Duration::from_secs(130);

pub(super) struct Node {
    pub status: NodeStatus,
    asked_at: Instant,
    answered_at: Instant,
    /// For the last two refreshes, a time that each came after; the latest first.
    refreshed_after: [Option<Instant>; 2],
}

pub struct Probe {
    pub(super) access: Access,
    pub(super) nodes: RefCell<IndexMap<String, Node>>,
    pub(super) local: RefCell<LocalNodes>,
    pub(super) reductions: Cell<Option<f64>>,
    /// The first failure of each source.
    failures: RefCell<HashMap<&'static str, Error>>,
}

impl Probe {
    /// Settles on sources that cover every node, and waits for their first figures.
    pub async fn open(mut access: Access, private: Option<&PrivateBroker>, config_has_strategy: bool) -> Result<Self> {
        let mut local = LocalNodes::new()?;
        let mut described = Vec::new();
        match (private, &access.management) {
            (Some(broker), _) => local.adopt(broker),
            (None, Some(http)) => match first_figures(async || management::nodes(http).await).await {
                Ok(nodes) => described = nodes,
                Err(error) if access.prometheus.is_empty() => return Err(error),
                Err(error) => access.notes.push(error.to_string()),
            },
            (None, None) => {}
        }
        if access.prometheus.len() < described.len().max(access.amqp.len()) {
            access.prometheus.clear();
        }
        if access.prometheus.is_empty() && described.is_empty() {
            let help = "enable rabbitmq_management or rabbitmq_prometheus, and give --management-url, or a --prometheus-url for each node";
            return Err(access.unobservable("found no way to read the broker's figures", help));
        }
        local.prove(&described);
        let other_strategy = config_has_strategy || described.iter().any(|node| node.other_memory_strategy);
        let (nodes, reductions, failures) = Default::default();
        let probe = Self { access, nodes, local: local.into(), reductions, failures };
        let asked_at = Instant::now();
        let nodes_are_listed = private.is_some() || !described.is_empty();
        let statuses = if probe.access.prometheus.is_empty() {
            described
        } else {
            first_figures(async || probe.ask().await.into_iter().collect()).await?
        };
        for status in statuses {
            let status = NodeStatus { other_memory_strategy: other_strategy, ..status };
            let node = Node { status, asked_at, answered_at: Instant::now(), refreshed_after: [None; 2] };
            if let Some(twin) = probe.nodes.borrow_mut().insert(node.status.limits.name.clone(), node) {
                return Err(Error::run(format!("two Prometheus addresses lead to {}", twin.status.limits.name))
                    .help("give each node's own address"));
            }
        }
        if !nodes_are_listed {
            probe.require_every_peer().await?;
        }
        Ok(probe)
    }

    /// Queues and their replicas live on nodes that no client connects to, so those are guarded and counted too.
    async fn require_every_peer(&self) -> Result<()> {
        let mut unread = prometheus::peers(&self.access.prometheus[0]).await?;
        unread.retain(|peer| !self.nodes.borrow().contains_key(peer));
        if unread.is_empty() {
            return Ok(());
        }
        Err(Error::run(format!("the broker is a cluster, and there is no way to read {}", unread.join(" or ")))
            .help("give --management-url, or a --prometheus-url for each node"))
    }

    async fn ask(&self) -> Vec<Result<NodeStatus, HttpError>> {
        match (&self.access.prometheus[..], &self.access.management) {
            ([], Some(http)) => std::iter::once(management::nodes(http).await).flatten_ok().collect(),
            (each, _) => join_all(each.iter().map(prometheus::node)).await,
        }
    }

    pub(super) fn note_failure(&self, source: &'static str, error: Error) {
        self.failures.borrow_mut().entry(source).or_insert(error);
    }

    /// Keeps the nodes' reports up to date, for as long as it is polled.
    pub async fn follow(&self) -> std::convert::Infallible {
        let source = if self.access.prometheus.is_empty() { management::NAME } else { prometheus::NAME };
        let note = |message| self.note_failure(source, Error::run(message));
        loop {
            let asked_at = Instant::now();
            for answer in self.ask().await {
                match answer {
                    Ok(status) if status.uptime_s.is_some() => self.take_in(status, asked_at),
                    Ok(status) => note(format!("{} answered with no figures", status.limits.name)),
                    Err(failure) => self.note_failure(source, failure.error),
                }
            }
            if asked_at.elapsed() > REPORT_LIFETIME {
                note(format!("it took {:.0} s to answer", asked_at.elapsed().as_secs_f64()));
            }
            sleep(POLL.saturating_sub(asked_at.elapsed())).await;
        }
    }

    fn take_in(&self, mut status: NodeStatus, asked_at: Instant) {
        let mut nodes = self.nodes.borrow_mut();
        let Some(node) = nodes.get_mut(&status.limits.name) else { return };
        if status.uptime_s != node.status.uptime_s {
            node.refreshed_after = [Some(node.asked_at), node.refreshed_after[0]];
        } else {
            // The same report again must not undo what a checkpoint has read live since.
            status.gauges = std::mem::take(&mut node.status.gauges);
        }
        // A limit that was once exceeded was never true.
        status.limits.file_descriptors = node.status.limits.file_descriptors.and(status.limits.file_descriptors);
        status.other_memory_strategy = node.status.other_memory_strategy;
        (node.status, node.asked_at, node.answered_at) = (status, asked_at, Instant::now());
    }

    /// The earliest that a node's report can have been measured. The management API copies the
    /// figures on a timer of its own, so there only the refresh before the last proves anything.
    fn as_of(&self, node: &Node) -> Option<Instant> {
        node.refreshed_after[usize::from(self.access.prometheus.is_empty())]
    }

    /// How long a change in a queue can take to show in the broker's totals.
    pub(super) fn lag(&self) -> Duration {
        let nodes = self.nodes.borrow();
        let periods = nodes.values().filter_map(|node| Some(node.refreshed_after[0]? - node.refreshed_after[1]?));
        // Polling blurs the period by a second either way.
        let period = periods.max().filter(|period| *period > USUAL_REFRESH + 2 * POLL).unwrap_or(USUAL_REFRESH);
        period + POLL + if self.access.prometheus.is_empty() { USUAL_REFRESH } else { Duration::ZERO }
    }

    /// The age at which a report shows that its source is stuck, although it answers.
    pub fn stale_after(&self) -> Duration {
        let period_known = self.nodes.borrow().values().all(|node| node.refreshed_after[1].is_some());
        if period_known { 3 * self.lag() } else { SLOWEST_REFRESH }
    }

    /// Each node now. Of its own report, only what was measured after `since` is used.
    pub fn read(&self, since: Option<Instant>) -> Vec<Reading> {
        let (nodes, mut local) = (self.nodes.borrow(), self.local.borrow_mut());
        local.refresh();
        let read = |(name, node): (&String, &Node)| {
            let mut reading = Reading { node: name.clone(), limits: node.status.limits.clone(), ..Reading::default() };
            if node.answered_at.elapsed() < REPORT_LIFETIME && (since.is_none() || self.as_of(node) >= since) {
                reading.gauges = node.status.gauges.clone();
                reading.uptime_s = node.status.uptime_s;
                reading.memory_as_of = self.as_of(node);
            }
            let watches_rss = !node.status.other_memory_strategy;
            if let (Some(used), true) = (reading.gauges.get(&Gauge::MemoryUsedBytes), watches_rss) {
                reading.gauges.insert(Gauge::MemoryRssBytes, *used);
            }
            local.add_to(&mut reading, watches_rss);
            reading
        };
        nodes.iter().map(read).collect()
    }

    /// Waits until every node has reported on a time after `since`. False if its source stops
    /// answering, or refreshes too seldom.
    pub async fn await_reports(&self, since: Instant) -> bool {
        const SILENCE: Duration = Duration::from_secs(12);
        let is_stale = |node: &&Node| self.as_of(node) < Some(since);
        loop {
            let silence = self.nodes.borrow().values().filter(is_stale).map(|node| node.answered_at.elapsed()).max();
            let Some(silence) = silence else { return true };
            if silence > SILENCE || since.elapsed() > SLOWEST_REFRESH {
                return false;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Follows a private broker's processes through a restart.
    pub fn adopt(&self, broker: &PrivateBroker) {
        self.local.borrow_mut().adopt(broker);
    }

    /// The broker's CPU time so far, if every node is on this machine.
    pub fn cpu(&self) -> Option<Duration> {
        self.read(None).iter().map(|reading| reading.cpu).sum()
    }

    pub fn limits(&self) -> Vec<NodeLimits> {
        self.read(None).into_iter().map(|reading| reading.limits).collect()
    }

    pub fn sources(&self) -> Vec<String> {
        let used = [
            (os::NAME, self.cpu().is_some()),
            (prometheus::NAME, !self.access.prometheus.is_empty()),
            (management::NAME, self.access.management.is_some()),
        ];
        used.into_iter().filter(|(_, used)| *used).map(|(name, _)| name.to_owned()).collect()
    }

    /// Why sources are unused or have gaps, each named once.
    pub fn notes(&self, gaps_expected: bool) -> Vec<String> {
        let unused = self.access.notes.iter().map(|note| format!("one source of figures is not used: {note}"));
        let gap = |(source, error): (_, &Error)| format!("figures from {source} have gaps: {}", error.message);
        unused.chain(self.failures.borrow().iter().filter(|_| !gaps_expected).map(gap)).collect()
    }

    /// The messages in a vhost, as of 5 to 11 s ago.
    pub async fn vhost_depth(&self) -> Option<f64> {
        management::vhost_depth(self.access.management.as_ref()?, &self.access.amqp[0].uri.vhost).await
    }

    /// The Erlang port limit of the first node, which only a full scrape tells.
    pub async fn port_limit(&self) -> Option<f64> {
        prometheus::port_limit(self.access.prometheus.first()?).await
    }

    pub async fn statistics(&self) -> Option<Statistics> {
        management::statistics(self.access.management.as_ref()?).await
    }

    /// Summed over the nodes; absent unless each gives its own.
    pub async fn discards(&self) -> Option<Discards> {
        let each = join_all(self.access.prometheus.iter().map(prometheus::discards)).await;
        each.into_iter().reduce(|sum, node| Some(sum? + node?))?
    }

    pub fn enter_vhost(&mut self, vhost: &str) {
        self.access.amqp[0] = self.access.amqp[0].in_vhost(vhost);
    }
}

/// A broker that has just started answers with errors, and then with no figures, for some seconds.
async fn first_figures(ask: impl AsyncFn() -> Result<Vec<NodeStatus>, HttpError>) -> Result<Vec<NodeStatus>> {
    let deadline = Instant::now() + FIRST_FIGURES_DEADLINE;
    loop {
        let statuses = match ask().await {
            Err(failure) if failure.misconfigured || Instant::now() > deadline => return Err(failure.into()),
            answer => answer.unwrap_or_default(),
        };
        if !statuses.is_empty() && statuses.iter().all(|status| status.uptime_s.is_some()) {
            return Ok(statuses);
        }
        if Instant::now() > deadline {
            let help = "set management_agent.disable_metrics_collector = false, or enable rabbitmq_prometheus and give --prometheus-url";
            return Err(Error::run("the broker answers with no figures for its nodes").help(help));
        }
        sleep(Duration::from_millis(200)).await;
    }
}
