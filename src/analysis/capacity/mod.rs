//! A capacity plan: what each scenario, measured at a few sizes, would cost at the size asked for.

mod cautions;
mod limits;
mod provision;

use std::borrow::Cow;
use std::collections::BTreeSet;

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

pub use cautions::{Caution, TRUSTED_REACH};
pub use limits::{Limit, Resource};
pub use provision::Provision;

use super::answer::{self, Cause};
use super::fit::{Fit, Noise, Point, Prediction};
use crate::error::{Error, Result};
use crate::results::steady::Unsteady;
use crate::results::{Figure, Gauge, MIB, Metric, Phase, PlanRequest, Results, Run, Scope, metric};
use crate::scenario::SIZE_KEY;

/// Just after queues are declared or deleted, much of RSS is memory not yet given back, which follows no line.
const SLACK_DRIFT: f64 = 0.15;
/// What is predicted besides resident memory.
const OTHER_GAUGES: [Gauge; 4] =
    [Gauge::MemoryErlangBytes, Gauge::ErlangProcesses, Gauge::FileDescriptors, Gauge::DiskUsedBytes];

#[derive(Debug, Serialize, JsonSchema)]
pub struct Plan {
    pub clients: u64,
    /// The consumer outage whose backlog the measured runs held.
    pub outage_s: Option<f64>,
    pub scenarios: Vec<Sizing>,
    /// Why a scenario that was run has no plan.
    pub left_out: Vec<String>,
}

/// The plan for one scenario.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Sizing {
    pub scenario: String,
    pub measured_clients: BTreeSet<u64>,
    pub nodes: usize,
    pub traffic: Traffic,
    /// By metric name. A cluster's are summed over its nodes.
    #[schemars(with = "IndexMap<String, Forecast>")]
    pub forecasts: IndexMap<Metric, Forecast>,
    /// The phase that needs the most memory at the size planned for. `steady.memory_rss_bytes` is that phase's.
    pub worst_phase: Option<Phase>,
    /// A storm is part of the loaded phase.
    #[serde(skip)]
    pub has_storm: bool,
    /// What `steady.memory_rss_bytes` is made of, in bytes. The parts add up to it.
    pub memory_by_cause: IndexMap<Cause, f64>,
    /// Why there is no steady figure, and so no memory to provision.
    #[serde(skip)]
    pub unsteady: Option<Unsteady>,
    /// The one that is reached first comes first.
    pub limits: Vec<Limit>,
    pub provision: Provision,
    pub cautions: Vec<Caution>,
}

impl Sizing {
    pub fn steady(&self) -> Option<&Forecast> {
        self.forecasts.get(&Metric::STEADY_MEMORY)
    }

    pub fn limit(&self, resource: Resource) -> Option<&Limit> {
        self.limits.iter().find(|limit| limit.resource == resource)
    }

    pub fn largest_measured(&self) -> u64 {
        self.measured_clients.last().copied().unwrap_or_default()
    }

    /// Whether this many clients are near enough to what was measured.
    pub fn trusts(&self, clients: u64) -> bool {
        clients <= TRUSTED_REACH * self.largest_measured()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Traffic {
    /// The scenario has no load.
    None,
    /// The same at every size. The rate is absent where it is in steps or flat out.
    Fixed {
        rate_per_s: Option<f64>,
    },
    /// Fixed at the size planned for. Each size measured had its part, so each queue was as busy as it will be.
    Scaled {
        rate_per_s: f64,
        at_clients: u64,
    },
    Grows {
        rate_per_client_per_s: f64,
    },
    /// Each group's is of one of the other kinds. Absent a name, all groups were resized in proportion.
    ByGroup {
        resized: Option<String>,
    },
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Forecast {
    #[serde(flatten)]
    pub prediction: Prediction,
    /// What each further client adds.
    pub per_client: f64,
    /// The measured points do not lie on a line.
    pub bent: bool,
    #[serde(skip)]
    pub fit: Fit,
}

impl Forecast {
    /// Absent unless the gauge was read at two sizes or more.
    fn of(runs: &[&Run], noise: Noise, clients: u64, read: impl Fn(&Run) -> Option<f64>) -> Option<Self> {
        let point = |run: &&Run| Some(Point { clients: run.shape.clients as f64, value: read(run)? });
        let fit = Fit::through(runs.iter().filter_map(point).collect(), noise)?;
        (fit.sizes() > 1).then(|| Self::from(fit, clients))
    }

    /// For what is read before any client exists, and so cannot depend on their number.
    fn level(runs: &[&Run], gauge: Gauge, clients: u64) -> Option<Self> {
        let point = |run: &&Run| Some(Point { clients: clients as f64, value: run.gauge(Phase::Baseline, gauge)? });
        Some(Self::from(Fit::through(runs.iter().filter_map(point).collect(), noise(gauge))?, clients))
    }

    fn from(fit: Fit, clients: u64) -> Self {
        let Prediction { predicted, low, high } = fit.at(clients as f64);
        // Every gauge is a whole number of bytes or things.
        let prediction = Prediction { predicted: predicted.round(), low: low.floor(), high: high.ceil() };
        Self { prediction, per_client: fit.per_client(), bent: fit.bent(), fit }
    }
}

/// How each gauge differs between fresh nodes, and strays from a line. Memory wanders; things are counted.
pub(super) fn noise(gauge: Gauge) -> Noise {
    let (relative, floor, drift) = match gauge {
        Gauge::MemoryRssBytes | Gauge::MemoryUsedBytes => (0.02, 6.0 * MIB, 0.05),
        Gauge::MemoryErlangBytes => (0.04, 3.0 * MIB, 0.05),
        Gauge::DiskUsedBytes => (0.05, MIB, 0.05),
        Gauge::ErlangProcesses => (0.001, 5.0, 0.002),
        _ => (0.001, 2.0, 0.002),
    };
    Noise { relative, floor, drift, bias: 0.0 }
}

/// A gateway has no garbage collector, so its memory wanders far less than a node's.
const GATEWAY_MEMORY_NOISE: Noise = Noise { relative: 0.01, floor: 0.25 * MIB, drift: 0.05, bias: 0.0 };

/// Erlang's schedulers spin while they wait for work, so a message costs less on a busier node.
pub(super) const CPU_NOISE: Noise = Noise { relative: 0.05, floor: 1.0, drift: 0.15, bias: 0.0 };

/// The same for steady memory, with the estimator's own margin.
fn steady_noise(runs: &[&Run]) -> Noise {
    let margins = runs.iter().filter_map(|run| run.steady().ok()).map(|steady| steady.high / steady.bytes - 1.0);
    Noise { bias: margins.fold(0.0, f64::max), ..noise(Gauge::MemoryRssBytes) }
}

/// Predicts `results.plan` from the complete runs. Fails if no scenario has them at two sizes.
pub fn plan(results: &Results) -> Result<Plan> {
    let request = results.plan.as_ref().ok_or_else(|| {
        Error::input("these runs hold no plan").help("name the size to predict with `queuecost plan --clients N`")
    })?;
    let mut runs = Cow::from(&results.runs);
    if let Some(group) = &request.group {
        for run in runs.to_mut() {
            let missing = || Error::input(format!("{} has no group called {group}", run.scenario));
            run.shape.clients = run.group(group).ok_or_else(missing)?.shape.clients;
        }
    }
    let mut by_scenario = IndexMap::<_, Vec<_>>::new();
    for run in runs.iter() {
        by_scenario.entry(run.origin.without(SIZE_KEY).to_string()).or_default().push(run);
    }
    let sized = by_scenario.into_iter().map(|(scenario, runs)| size(scenario, &runs, request));
    let (scenarios, refusals): (Vec<_>, Vec<_>) = sized.partition_result();
    if scenarios.is_empty() {
        return Err(refusals.into_iter().next().unwrap_or_else(|| Error::run("cannot plan: no size was measured")));
    }
    let left_out = refusals.into_iter().map(|refusal| refusal.message).collect();
    Ok(Plan { clients: request.clients, outage_s: request.outage_s, scenarios, left_out })
}

fn size(scenario: String, attempted: &[&Run], request: &PlanRequest) -> Result<Sizing> {
    let (runs, unusable): (Vec<&Run>, Vec<&Run>) = attempted.iter().partition(|run| run.is_complete());
    let measured_clients: BTreeSet<_> = runs.iter().map(|run| run.shape.clients).collect();
    let sizes = measured_clients.len();
    if sizes < 2 {
        let why = format!("a line needs complete runs at 2 sizes or more, and it has them at {sizes}");
        let message = format!("cannot plan {scenario}: {why}");
        return Err(match unusable.first() {
            Some(Run { scenario, status, reasons, .. }) => {
                Error::run(message).help(format!("{scenario} is {status}: {}", reasons.join("; ")))
            }
            None => Error::input(message).help("measure several sizes, such as with --measure 500,1000,2000"),
        });
    }
    let unsteady = runs.iter().find_map(|run| run.steady().err());
    let worst_phase = worst_phase(&runs, request.clients).filter(|_| unsteady.is_none());
    let limits = limits::hold_against(&runs, request, worst_phase);
    let forecasts = forecasts(&runs, request.clients, worst_phase);
    let provision = Provision::of(runs[0], &limits, &forecasts);
    let mut sizing = Sizing {
        traffic: traffic(runs[0], request, &scenario),
        scenario,
        measured_clients,
        nodes: runs[0].broker.nodes.len().max(1),
        memory_by_cause: if unsteady.is_none() { split(&runs, &forecasts, request.clients) } else { IndexMap::new() },
        forecasts,
        worst_phase,
        has_storm: runs[0].has_storm(),
        unsteady,
        limits,
        provision,
        cautions: Vec::new(),
    };
    sizing.cautions = cautions::about(&sizing, &runs, request.clients);
    Ok(sizing)
}

/// Each phase has a line of its own, since the worst of a small size need not be the worst of a large one.
fn worst_phase(runs: &[&Run], clients: u64) -> Option<Phase> {
    let predicted =
        |phase| Some(Forecast::of(runs, steady_noise(runs), clients, |run| run.steady_in(phase))?.prediction.predicted);
    // What a phase after the load holds is mostly what the load left, and the first of two equals is the cause.
    let phases = Phase::CHECKPOINTS.into_iter().rev().filter_map(|phase| Some((phase, predicted(phase)?)));
    phases.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(phase, _)| phase)
}

fn forecasts(runs: &[&Run], clients: u64, worst_phase: Option<Phase>) -> IndexMap<Metric, Forecast> {
    let forecast = |metric: &Metric| {
        let along = |noise| Forecast::of(runs, noise, clients, |run| metric.read(run));
        let (scope, gauge) = match *metric {
            Metric::Gauge(scope, gauge) => (scope, gauge),
            Metric::Figure(Figure::GatewayPeakRss) => return along(GATEWAY_MEMORY_NOISE),
            Metric::Figure(Figure::GatewayFileDescriptors) => return along(noise(Gauge::FileDescriptors)),
            Metric::Figure(Figure::BrokerCpu | Figure::GatewayCpu) => return along(CPU_NOISE),
            _ => return None,
        };
        let resident = matches!(gauge, Gauge::MemoryRssBytes | Gauge::MemoryUsedBytes);
        let noise = match scope {
            _ if !resident && !OTHER_GAUGES.contains(&gauge) => return None,
            Scope::At(Phase::Baseline) => return Forecast::level(runs, gauge, clients),
            Scope::PerWaitingMessage => return None,
            Scope::Steady => return Forecast::of(runs, steady_noise(runs), clients, |run| run.steady_in(worst_phase?)),
            Scope::At(Phase::Declared | Phase::Deleted) if resident => Noise { drift: SLACK_DRIFT, ..noise(gauge) },
            _ => noise(gauge),
        };
        Forecast::of(runs, noise, clients, |run| metric.read(run))
    };
    metric::all().filter_map(|metric| forecast(&metric).map(|forecast| (metric, forecast))).collect()
}

/// Each level is a figure that the plan shows elsewhere, if it shows it at all, so that no two disagree.
fn split(runs: &[&Run], forecasts: &IndexMap<Metric, Forecast>, clients: u64) -> IndexMap<Cause, f64> {
    let rss = Gauge::MemoryRssBytes;
    let shown = |scope: Scope| Some(forecasts.get(&Metric::Gauge(scope, rss))?.prediction.predicted);
    let level = |cause: Cause| match cause.phase() {
        Some(phase) if phase < Phase::Loaded => shown(Scope::At(phase)),
        _ if cause == Cause::PassingPeak => shown(Scope::Steady),
        _ => Some(Forecast::of(runs, noise(rss), clients, |run| cause.level(run, rss))?.prediction.predicted),
    };
    answer::steps(level).into_iter().collect()
}

fn traffic(run: &Run, request: &PlanRequest, scenario: &str) -> Traffic {
    if run.has_load() && !run.groups.is_empty() {
        return Traffic::ByGroup { resized: request.group.clone() };
    }
    let scaled_from = request.scaled_from.get(scenario).copied();
    if let Some((at_clients, rate)) = scaled_from.zip(run.figures.get(&Figure::TargetRate)) {
        return Traffic::Scaled { rate_per_s: rate * at_clients as f64 / run.shape.clients as f64, at_clients };
    }
    match run.rate_per_s() {
        (_, Some(rate_per_client_per_s)) => Traffic::Grows { rate_per_client_per_s },
        _ if !run.has_load() => Traffic::None,
        (rate_per_s, None) => Traffic::Fixed { rate_per_s },
    }
}
