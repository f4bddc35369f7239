//! Every metric, defined once: its name, unit, good direction and how it is read from a run.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoEnumIterator};

use super::steady::Steady;
use super::{Accounts, Gauge, NodeLimits, Phase, Run, Series, Signal, Timing};
use crate::error::{Error, Result, nearest};

/// The RSS of an idle node moves by about this much.
pub const MEMORY_NOISE_BYTES: f64 = 16.0 * 1024.0 * 1024.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Unit {
    #[strum(to_string = "bytes")]
    Bytes,
    #[strum(to_string = "count")]
    Count,
    #[strum(to_string = "us")]
    Microseconds,
    #[strum(to_string = "ms")]
    Milliseconds,
    #[strum(to_string = "s")]
    Seconds,
    #[strum(to_string = "1/s")]
    PerSecond,
    #[strum(to_string = "percent")]
    Percent,
    #[strum(to_string = "ratio")]
    Ratio,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Better {
    Lower,
    Higher,
    Neither,
}

macro_rules! figures {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $unit:ident, $better:ident;)*) => {
        /// A metric that the runner measures outright and saves under its name.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, EnumIter)]
        pub enum Figure {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)*
        }

        impl Figure {
            fn definition(self) -> (&'static str, Unit, Better) {
                match self {
                    $(Self::$variant => ($name, Unit::$unit, Better::$better),)*
                }
            }
        }
    };
}

figures! {
    TargetRate = "rate.target_per_s", PerSecond, Neither;
    PublishedRate = "rate.published_per_s", PerSecond, Higher;
    AckedRate = "rate.acked_per_s", PerSecond, Higher;
    DeclareTime = "time.declare_s", Seconds, Lower;
    FillTime = "time.fill_s", Seconds, Lower;
    ConnectTime = "time.connect_s", Seconds, Lower;
    /// The length of the measured window.
    LoadTime = "time.load_s", Seconds, Neither;
    /// From the last send, or from the start on a backlog, until the last message was processed.
    DrainTime = "time.drain_s", Seconds, Lower;
    DeleteTime = "time.delete_s", Seconds, Lower;
    RestartTime = "time.restart_s", Seconds, Lower;
    /// The longest that any one publisher was blocked by an alarm.
    BlockedTime = "time.blocked_s", Seconds, Lower;
    /// The longest that a consumer went without a delivery while a node was stopped.
    ServiceGap = "time.service_gap_s", Seconds, Lower;
    BrokerCpuPerMessage = "broker.cpu_us_per_msg", Microseconds, Lower;
    BrokerCpu = "broker.cpu_percent", Percent, Lower;
    BrokerIdleCpu = "broker.idle_cpu_percent", Percent, Lower;
    GeneratorCpuPerMessage = "generator.cpu_us_per_msg", Microseconds, Lower;
    GeneratorPeakRss = "generator.peak_rss_bytes", Bytes, Lower;
    Bindings = "topology.bindings", Count, Lower;
    HottestQueue = "queues.hottest_over_mean", Ratio, Lower;
    WorkerMinShare = "workers.min_share_percent", Percent, Higher;
    WorkerMaxShare = "workers.max_share_percent", Percent, Lower;
    WorkerIdle = "workers.idle_percent", Percent, Neither;
    Crashes = "consumers.crashes", Count, Neither;
    Timeouts = "consumers.timeouts", Count, Neither;
    Reconnects = "clients.reconnects", Count, Lower;
    ChurnedClients = "churn.clients", Count, Neither;
    AbandonedQueues = "churn.abandoned_queues", Count, Neither;
    MessagesBeforeRestart = "restart.messages_before", Count, Neither;
    MessagesSurvived = "restart.messages_survived", Count, Higher;
    PrometheusSeries = "probe.prometheus_series", Count, Lower;
    ScrapeTime = "probe.scrape_s", Seconds, Lower;
    ListQueuesTime = "probe.list_queues_s", Seconds, Lower;
}

/// How a whole run's figure follows from its groups'.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Total {
    Sum,
    Most,
    /// It means nothing over unlike queues.
    None,
}

impl Figure {
    /// Absent for a figure that only a whole run has.
    pub fn over_groups(self) -> Option<Total> {
        use Figure::*;
        match self {
            TargetRate | PublishedRate | AckedRate | Crashes | Timeouts | Reconnects | ChurnedClients
            | AbandonedQueues => Some(Total::Sum),
            DrainTime | BlockedTime | ServiceGap => Some(Total::Most),
            HottestQueue | WorkerMinShare | WorkerMaxShare | WorkerIdle => Some(Total::None),
            _ => None,
        }
    }
}

type Reader = Box<dyn Fn(&Run) -> Option<f64> + Send + Sync>;

/// Which of a gauge's readings a metric is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    #[strum(to_string = "{0}")]
    At(Phase),
    Peak,
    Largest,
    Growth,
    Steady,
    PerWaitingMessage,
}

impl Scope {
    pub fn of(self, gauge: Gauge) -> &'static Metric {
        &CATALOG.0[&format!("{self}.{gauge}")]
    }
}

pub struct Metric {
    pub name: String,
    pub unit: Unit,
    pub better: Better,
    /// Present for a metric that derives from a gauge.
    pub gauge: Option<(Scope, Gauge)>,
    per_group: bool,
    read: Reader,
}

impl Metric {
    /// Absent if the run did not measure it.
    pub fn read(&self, run: &Run) -> Option<f64> {
        (self.read)(run).filter(|value| value.is_finite())
    }

    /// The same metric of one group, if a group has it to itself: `group.NAME.METRIC`.
    pub fn of_group(&'static self, group: &str) -> Option<&'static Self> {
        static MADE: LazyLock<Mutex<HashMap<String, &Metric>>> = LazyLock::new(Mutex::default);
        if !self.per_group {
            return None;
        }
        let (group, mut made) = (group.to_owned(), MADE.lock().expect("no holder of the lock panics"));
        Some(made.entry(format!("group.{group}.{}", self.name)).or_insert_with_key(|name| {
            let read = Box::new(move |run: &Run| self.read(run.group(&group)?));
            Box::leak(Box::new(Self { name: name.clone(), per_group: false, read, ..*self }))
        }))
    }
}

/// Every metric, in the order in which outputs list them.
pub fn all() -> impl Iterator<Item = &'static Metric> {
    CATALOG.0.values()
}

/// The names of these runs' groups.
pub fn groups<'a>(runs: impl IntoIterator<Item = &'a Run>) -> IndexSet<&'a str> {
    runs.into_iter().flat_map(|run| &run.groups).map(|group| group.scenario.as_str()).collect()
}

/// Every metric, and then those of each group of these runs.
pub fn of<'a>(runs: impl IntoIterator<Item = &'a Run>) -> impl Iterator<Item = &'static Metric> {
    all().chain(groups(runs).into_iter().flat_map(|group| all().filter_map(move |metric| metric.of_group(group))))
}

/// The metric with this name, or an error that suggests the nearest one.
pub fn named(name: &str) -> Result<&'static Metric> {
    if let Some((group, own)) = name.strip_prefix("group.").and_then(|rest| rest.split_once('.')) {
        let whole = || Error::input(format!("unknown metric `{name}`")).help(format!("only a whole run has `{own}`"));
        return named(own)?.of_group(group).ok_or_else(whole);
    }
    CATALOG.0.get(name).ok_or_else(|| {
        Error::input(format!("unknown metric `{name}`")).help(
            match nearest(name, CATALOG.0.keys().map(String::as_str)) {
                Some(known) => format!("did you mean `{known}`?"),
                None => "the `metric` column of any summary.csv lists them".to_owned(),
            },
        )
    })
}

impl Gauge {
    pub fn unit(self) -> Unit {
        if self.to_string().ends_with("_bytes") { Unit::Bytes } else { Unit::Count }
    }
}

impl Run {
    pub fn gauge(&self, phase: Phase, gauge: Gauge) -> Option<f64> {
        self.checkpoint(phase)?.gauges.get(&gauge).copied()
    }

    /// From the first heavy probe or restart on, what the broker holds is not the design's doing alone.
    fn undisturbed(&self, phase: Phase) -> bool {
        phase < Phase::Operations || self.phases.iter().all(|span| span.phase != Phase::Operations)
    }

    /// The largest checkpoint: the baseline and the growth together.
    pub fn largest(&self, gauge: Gauge) -> Option<f64> {
        self.checkpoints
            .iter()
            .filter(|checkpoint| self.undisturbed(checkpoint.phase))
            .filter_map(|checkpoint| checkpoint.gauges.get(&gauge).copied())
            .reduce(f64::max)
    }

    /// The largest checkpoint less the baseline.
    pub fn growth(&self, gauge: Gauge) -> Option<f64> {
        let went_on = self
            .checkpoints
            .iter()
            .any(|checkpoint| checkpoint.phase != Phase::Baseline && checkpoint.gauges.contains_key(&gauge));
        Some(self.largest(gauge).filter(|_| went_on)? - self.gauge(Phase::Baseline, gauge)?)
    }

    /// The most in any checkpoint or sample after the baseline, which holds what the boot left behind.
    pub fn peak(&self, gauge: Gauge) -> Option<f64> {
        self.peak_in(gauge, |phase| self.counts_towards_peak(phase))
    }

    pub fn counts_towards_peak(&self, phase: Phase) -> bool {
        phase > Phase::Baseline && self.undisturbed(phase)
    }

    pub(super) fn peak_in(&self, gauge: Gauge, wanted: impl Fn(Phase) -> bool) -> Option<f64> {
        let samples = self.series.samples().filter(|sample| wanted(sample[0].phase));
        let checkpoints = self.checkpoints.iter().filter(|checkpoint| wanted(checkpoint.phase));
        let readings = checkpoints.filter_map(|checkpoint| checkpoint.gauges.get(&gauge).copied());
        samples.filter_map(|sample| Series::gauge(sample, gauge)).chain(readings).reduce(f64::max)
    }

    /// How far the worst node stayed below its limit.
    fn headroom(&self, gauge: Gauge, limit: fn(&NodeLimits) -> Option<f64>) -> Option<f64> {
        let room = |node: &NodeLimits| {
            let rows = self.series.0.iter().filter(|row| row.node == node.name);
            Some(limit(node)? - rows.filter_map(|row| row.gauges.get(&gauge).copied()).reduce(f64::max)?)
        };
        self.broker.nodes.iter().map(room).collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::min)
    }

    /// What each message of the backlog added to a gauge.
    fn per_waiting_message(&self, gauge: Gauge) -> Option<f64> {
        let added = |gauge| Some(self.gauge(Phase::Backlog, gauge)? - self.gauge(Phase::Declared, gauge)?);
        let above_noise = |bytes: &f64| *bytes >= if gauge == Gauge::MemoryRssBytes { MEMORY_NOISE_BYTES } else { 0.0 };
        Some(added(gauge).filter(above_noise)? / added(Gauge::QueueDepth)?)
    }
}

#[derive(Default)]
struct Catalog(IndexMap<String, Metric>);

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let mut catalog = Catalog::default();
    catalog.add_gauges();
    catalog.add_steady();
    catalog.add_accounts();
    catalog.add_timings();
    for figure in Figure::iter() {
        let (name, unit, better) = figure.definition();
        catalog.add(name, unit, better, move |run| run.figures.get(&figure).copied()).per_group =
            figure.over_groups().is_some();
    }
    catalog.add_derived();
    catalog
});

impl Catalog {
    fn add(
        &mut self,
        name: impl Into<String>,
        unit: Unit,
        better: Better,
        read: impl Fn(&Run) -> Option<f64> + Send + Sync + 'static,
    ) -> &mut Metric {
        let name = name.into();
        self.0.entry(name.clone()).or_insert(Metric {
            name,
            unit,
            better,
            gauge: None,
            per_group: false,
            read: Box::new(read),
        })
    }

    fn add_gauge(&mut self, scope: Scope, gauge: Gauge) {
        let better = if gauge == Gauge::DiskFreeBytes { Better::Higher } else { Better::Lower };
        let read = move |run: &Run| match scope {
            Scope::At(phase) => run.gauge(phase, gauge),
            Scope::Peak => run.peak(gauge),
            Scope::Largest => run.largest(gauge),
            Scope::Growth => run.growth(gauge),
            Scope::Steady => Some(run.steady().ok()?.bytes.round()),
            Scope::PerWaitingMessage => run.per_waiting_message(gauge),
        };
        self.add(format!("{scope}.{gauge}"), gauge.unit(), better, read).gauge = Some((scope, gauge));
    }

    fn add_gauges(&mut self) {
        for scope in Phase::CHECKPOINTS.map(Scope::At).into_iter().chain([Scope::Peak, Scope::Largest, Scope::Growth]) {
            let has = |gauge: &Gauge| match scope {
                Scope::Peak => gauge.sampled(),
                Scope::Largest => *gauge != Gauge::DiskFreeBytes,
                _ => true,
            };
            Gauge::iter().filter(has).for_each(|gauge| self.add_gauge(scope, gauge));
        }
    }

    fn add_steady(&mut self) {
        self.add_gauge(Scope::Steady, Gauge::MemoryRssBytes);
        let mut add = |name: &str, part: fn(Steady) -> f64| {
            self.add(name, Unit::Bytes, Better::Lower, move |run| run.steady().ok().map(part).map(f64::round)).gauge =
                Some((Scope::Steady, Gauge::MemoryRssBytes));
        };
        add("steady.memory_rss_low_bytes", |steady| steady.low);
        add("steady.memory_rss_high_bytes", |steady| steady.high);
        add("steady.history_bytes", |steady| steady.history);
        add("steady.write_ahead_log_bytes", |steady| steady.log);
    }

    fn add_accounts(&mut self) {
        for (index, (name, _)) in Accounts::default().counts().into_iter().enumerate() {
            let better = match name {
                "published" | "confirmed" | "expected" | "acked" | "deduplicated" | "foreign" => Better::Neither,
                _ => Better::Lower,
            };
            self.add(format!("messages.{name}"), Unit::Count, better, move |run| {
                Some(run.accounts?.counts()[index].1 as f64)
            })
            .per_group = true;
        }
    }

    fn add_timings(&mut self) {
        for timing in Timing::iter() {
            for (label, quantile) in [("p50", 0.5), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)] {
                self.add(format!("{timing}.{label}_ms"), Unit::Milliseconds, Better::Lower, move |run| {
                    run.histograms.get(&timing)?.quantile_ms(quantile)
                })
                .per_group = true;
            }
        }
    }

    fn add_derived(&mut self) {
        self.add("search.max_rate_per_s", Unit::PerSecond, Better::Higher, |run| run.search.as_ref()?.max_rate_per_s);
        self.add("peak.oldest_waiting_s", Unit::Seconds, Better::Lower, |run| {
            run.series.samples().filter_map(|sample| Series::signal(sample, Signal::OldestWaitingS)).reduce(f64::max)
        });
        for gauge in [Gauge::MemoryRssBytes, Gauge::MemoryErlangBytes, Gauge::DiskUsedBytes] {
            self.add_gauge(Scope::PerWaitingMessage, gauge);
        }
        self.add("headroom.memory_bytes", Unit::Bytes, Better::Higher, |run| {
            run.headroom(Gauge::MemoryUsedBytes, |node| node.memory_bytes)
        });
        self.add("headroom.file_descriptors", Unit::Count, Better::Higher, |run| {
            run.headroom(Gauge::FileDescriptors, |node| node.file_descriptors)
        });
        self.add("headroom.erlang_processes", Unit::Count, Better::Higher, |run| {
            run.headroom(Gauge::ErlangProcesses, |node| node.erlang_processes)
        });
    }
}
