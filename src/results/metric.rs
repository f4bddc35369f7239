//! Every metric, defined once: its name, unit, good direction and how it is read from a run.

use itertools::{Itertools, chain, iproduct};
use serde::{Serialize, Serializer};
use strum::{Display, EnumIter, IntoEnumIterator};

pub use super::figure::Total;
pub use super::unit::Unit;
use super::{Better, Count, Figure, Gauge, Percentile, Phase, Run, Timing};
use crate::error::{Error, Result, nearest};

/// It displays as the name that files and flags know it by.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Display)]
pub enum Metric {
    #[strum(to_string = "{0}.{1}")]
    Gauge(Scope, Gauge),
    #[strum(to_string = "steady.{0}_bytes")]
    Steady(Part),
    #[strum(to_string = "messages.{0}")]
    Messages(Count),
    #[strum(to_string = "{0}.{1}_ms")]
    Timing(Timing, Percentile),
    #[strum(transparent)]
    Figure(Figure),
    #[strum(to_string = "search.max_rate_per_s")]
    MaxRate,
    #[strum(to_string = "search.max_value")]
    MaxValue,
    #[strum(to_string = "peak.oldest_waiting_s")]
    OldestWaiting,
    #[strum(to_string = "headroom.{0}")]
    Headroom(Headroom),
    #[strum(to_string = "total.{0}")]
    WithGateways(Cost),
    #[strum(to_string = "group.{0}.{1}")]
    OfGroup(String, Box<Metric>),
}

/// Which of a gauge's readings a metric is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Display)]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    #[strum(transparent)]
    At(Phase),
    Peak,
    Largest,
    Growth,
    /// Of RSS only.
    Steady,
    PerWaitingMessage,
}

/// An end of steady memory's interval, or a part of what is still to come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Display, EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Part {
    MemoryRssLow,
    MemoryRssHigh,
    History,
    WriteAheadLog,
}

/// A limit that the worst node stayed below.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Display, EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Headroom {
    MemoryBytes,
    FileDescriptors,
    ErlangProcesses,
}

/// A cost of a private broker and of its gateways together. Without gateways it is the broker's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Display, EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Cost {
    PeakRssBytes,
    SteadyRssBytes,
    FileDescriptors,
    CpuPercent,
}

impl Cost {
    /// The broker's part and the gateways'.
    pub fn parts(self) -> (Metric, Figure) {
        match self {
            Self::PeakRssBytes => (Metric::Gauge(Scope::Peak, Gauge::MemoryRssBytes), Figure::GatewayPeakRss),
            Self::SteadyRssBytes => (Metric::STEADY_MEMORY, Figure::GatewayPeakRss),
            Self::FileDescriptors => {
                (Metric::Gauge(Scope::Largest, Gauge::FileDescriptors), Figure::GatewayFileDescriptors)
            }
            Self::CpuPercent => (Metric::Figure(Figure::BrokerCpu), Figure::GatewayCpu),
        }
    }
}

impl Headroom {
    /// The gauge that is held against the limit.
    pub fn gauge(self) -> Gauge {
        match self {
            Self::MemoryBytes => Gauge::MemoryUsedBytes,
            Self::FileDescriptors => Gauge::FileDescriptors,
            Self::ErlangProcesses => Gauge::ErlangProcesses,
        }
    }
}

impl Metric {
    pub const STEADY_MEMORY: Self = Self::Gauge(Scope::Steady, Gauge::MemoryRssBytes);

    pub fn unit(&self) -> Unit {
        match self {
            Self::Gauge(_, gauge) => gauge.unit(),
            Self::Steady(_) => Unit::Bytes,
            Self::Messages(_) | Self::MaxValue => Unit::Count,
            Self::Timing(..) => Unit::Milliseconds,
            Self::Figure(figure) => figure.unit(),
            Self::MaxRate => Unit::PerSecond,
            Self::OldestWaiting => Unit::Seconds,
            Self::Headroom(headroom) => headroom.gauge().unit(),
            Self::WithGateways(cost) => cost.parts().1.unit(),
            Self::OfGroup(_, own) => own.unit(),
        }
    }

    pub fn better(&self) -> Better {
        use Count::{Acked, Confirmed, Deduplicated, Expected, Foreign, Published};
        match self {
            Self::Gauge(_, Gauge::DiskFreeBytes) | Self::MaxRate | Self::MaxValue | Self::Headroom(_) => Better::Higher,
            Self::Messages(Published | Confirmed | Expected | Acked | Deduplicated | Foreign) => Better::Neither,
            Self::Figure(figure) => figure.better(),
            Self::OfGroup(_, own) => own.better(),
            _ => Better::Lower,
        }
    }

    /// Present for a metric that derives from a gauge.
    pub fn gauge(&self) -> Option<(Scope, Gauge)> {
        match *self {
            Self::Gauge(scope, gauge) => Some((scope, gauge)),
            Self::Steady(_) => Self::STEADY_MEMORY.gauge(),
            Self::WithGateways(cost) => cost.parts().0.gauge(),
            _ => None,
        }
    }

    /// Absent if the run did not measure it.
    pub fn read(&self, run: &Run) -> Option<f64> {
        let value = match *self {
            Self::Gauge(Scope::At(phase), gauge) => run.gauge(phase, gauge)?,
            Self::Gauge(Scope::Peak, gauge) => run.peak(gauge)?,
            Self::Gauge(Scope::Largest, gauge) => run.largest(gauge)?,
            Self::Gauge(Scope::Growth, gauge) => run.growth(gauge)?,
            Self::Gauge(Scope::PerWaitingMessage, gauge) => run.per_waiting_message(gauge)?,
            Self::Gauge(Scope::Steady, Gauge::MemoryRssBytes) => run.steady().ok()?.bytes.round(),
            Self::Gauge(Scope::Steady, _) => return None,
            Self::Steady(Part::MemoryRssLow) => run.steady().ok()?.low.round(),
            Self::Steady(Part::MemoryRssHigh) => run.steady().ok()?.high.round(),
            Self::Steady(Part::History) => run.steady().ok()?.history.round(),
            Self::Steady(Part::WriteAheadLog) => run.steady().ok()?.log.round(),
            Self::Messages(count) => run.accounts?.count(count) as f64,
            Self::Timing(timing, percentile) => run.histograms.get(&timing)?.quantile_ms(percentile.quantile())?,
            Self::Figure(figure) => *run.figures.get(&figure)?,
            Self::MaxRate => run.search.as_ref()?.max_rate_per_s?,
            Self::MaxValue => run.search.as_ref()?.max_value?,
            Self::OldestWaiting => run.oldest_waiting_s()?,
            Self::Headroom(headroom) => run.headroom(headroom.gauge())?,
            Self::WithGateways(cost) => {
                let (broker, gateways) = cost.parts();
                broker.read(run).filter(|_| run.broker.private)? + run.figure_or_0(gateways)
            }
            Self::OfGroup(ref group, ref own) => own.read(run.group(group)?)?,
        };
        value.is_finite().then_some(value)
    }

    /// The same cost with that of any gateways added, if they have one.
    #[must_use]
    pub fn with_gateways(self) -> Self {
        Cost::iter().find(|cost| cost.parts().0 == self).map_or(self, Self::WithGateways)
    }

    /// The same metric of one group, if a group has it to itself.
    pub fn of_group(&self, group: &str) -> Option<Self> {
        let per_group = match self {
            Self::Figure(figure) => figure.over_groups().is_some(),
            _ => matches!(self, Self::Messages(_) | Self::Timing(..)),
        };
        per_group.then(|| Self::OfGroup(group.to_owned(), Box::new(self.clone())))
    }
}

impl Serialize for Metric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Every metric, in the order in which outputs list them.
pub fn all() -> impl Iterator<Item = Metric> {
    let per_waiting_message = [Gauge::MemoryRssBytes, Gauge::MemoryErlangBytes, Gauge::DiskUsedBytes];
    chain!(
        iproduct!(Phase::CHECKPOINTS, Gauge::iter()).map(|(phase, gauge)| Metric::Gauge(Scope::At(phase), gauge)),
        Gauge::iter().filter(|gauge| gauge.sampled()).map(|gauge| Metric::Gauge(Scope::Peak, gauge)),
        Gauge::iter().filter(|gauge| *gauge != Gauge::DiskFreeBytes).map(|gauge| Metric::Gauge(Scope::Largest, gauge)),
        Gauge::iter().map(|gauge| Metric::Gauge(Scope::Growth, gauge)),
        [Metric::STEADY_MEMORY],
        Part::iter().map(Metric::Steady),
        Count::iter().map(Metric::Messages),
        iproduct!(Timing::iter(), Percentile::iter()).map(|(timing, percentile)| Metric::Timing(timing, percentile)),
        Figure::iter().map(Metric::Figure),
        [Metric::MaxRate, Metric::MaxValue, Metric::OldestWaiting],
        per_waiting_message.map(|gauge| Metric::Gauge(Scope::PerWaitingMessage, gauge)),
        Headroom::iter().map(Metric::Headroom),
        Cost::iter().map(Metric::WithGateways),
    )
}

/// The names of these runs' groups.
pub fn groups<'a>(runs: impl IntoIterator<Item = &'a Run>) -> impl Iterator<Item = &'a str> {
    runs.into_iter().flat_map(|run| &run.groups).map(|group| group.scenario.as_str()).unique()
}

/// Every metric, and then those of each group of these runs.
pub fn of<'a>(runs: impl IntoIterator<Item = &'a Run>) -> impl Iterator<Item = Metric> {
    all().chain(groups(runs).flat_map(|group| all().filter_map(move |metric| metric.of_group(group))))
}

/// The metric with this name, or an error that suggests the nearest one.
pub fn named(name: &str) -> Result<Metric> {
    let unknown = |help: String| Error::input(format!("unknown metric `{name}`")).help(help);
    if let Some((group, own)) = name.strip_prefix("group.").and_then(|rest| rest.split_once('.')) {
        return named(own)?.of_group(group).ok_or_else(|| unknown(format!("only a whole run has `{own}`")));
    }
    all().find(|metric| metric.to_string() == name).ok_or_else(|| {
        let names = all().map(|metric| metric.to_string()).collect_vec();
        unknown(match nearest(name, names.iter().map(String::as_str)) {
            Some(known) => format!("did you mean `{known}`?"),
            None => "the `metric` column of any summary.csv lists them".to_owned(),
        })
    })
}
