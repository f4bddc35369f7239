//! Where each alternative to a design stands, and which to recommend.

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::capacity::{self, CPU_NOISE};
use super::comparison::ScenarioRuns;
use super::fit::{Fit, Point};
use super::thresholds;
use super::verdict::{self, Failure, Reason};
use crate::results::advice::{Alternative, Effort, Question, Stage};
use crate::results::{Cost, Figure, Gauge, MIB, Metric, Percentile, Run, Scope, Timing};

/// What alternatives are ranked by.
pub const MEMORY: Metric = Metric::WithGateways(Cost::SteadyRssBytes);
pub const COSTS: [Metric; 6] = [
    MEMORY,
    Metric::Figure(Figure::GatewayPeakRss),
    Metric::Gauge(Scope::Largest, Gauge::ErlangProcesses),
    Metric::WithGateways(Cost::FileDescriptors),
    Metric::WithGateways(Cost::CpuPercent),
    Metric::Timing(Timing::Latency, Percentile::P99),
];
/// A smaller saving changes no purchase.
const LEAST_SAVING: f64 = 0.10;
const LEAST_SAVING_BYTES: f64 = 64.0 * MIB;
/// Standard deviations by which two figures must differ.
const COVERAGE: f64 = 2.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    #[strum(to_string = "full run")]
    FullRun,
    #[strum(to_string = "short run")]
    ShortRun,
    #[strum(to_string = "predicted")]
    Predicted,
}

/// What became of the others while one client was slow and some were away.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
pub struct BadDay {
    pub others_p99_ms: Option<f64>,
    pub messages_for_absent: f64,
    pub dropped_for_absent: f64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Standing<'a> {
    /// 0 for the design as it is. Alternatives within the noise of one another share a rank.
    pub rank: usize,
    #[serde(flatten)]
    pub alternative: &'a Alternative,
    pub basis: Basis,
    #[schemars(with = "IndexMap<String, f64>")]
    pub costs: IndexMap<Metric, f64>,
    /// The share of the design's memory that it saves.
    pub saving: f64,
    /// That is beyond the noise, and enough to matter.
    pub worthwhile: bool,
    pub bad_day: Option<BadDay>,
    /// Its backlog keeps growing, which its memory leaves out.
    pub backlog_grows: bool,
    #[serde(skip)]
    pub failures: Vec<Failure>,
    #[serde(skip)]
    deviation: f64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Advice<'a> {
    #[serde(skip)]
    pub question: &'a Question,
    /// Absent if the design as it is could not be measured.
    pub current: Option<Standing<'a>>,
    /// The best first. Those that are ruled out come after all others.
    pub alternatives: Vec<Standing<'a>>,
    /// Absent, the advice is to leave the design as it is.
    pub recommended: Option<&'a str>,
    /// Each alternative that has no figures, and why if a run of it failed.
    #[serde(skip)]
    pub unmeasured: Vec<(&'a str, Option<&'a Run>)>,
}

/// A growing backlog is the same in every alternative that keeps it, and would leave them all without a figure.
fn read(metric: &Metric, run: &Run) -> Option<f64> {
    match *metric {
        MEMORY => Some(run.steady_without_growth().ok()?.bytes.round() + run.figure_or_0(Figure::GatewayPeakRss)),
        _ => metric.read(run),
    }
}

/// The runs of one alternative.
struct Runs<'a> {
    all: Vec<&'a Run>,
    clients: u64,
}

impl<'a> Runs<'a> {
    fn complete(&self, stage: Stage) -> impl Iterator<Item = &'a Run> {
        self.all.iter().copied().filter(move |run| stage.has(run) && run.is_complete())
    }

    /// The line through the screening runs, if they are at full size or at two sizes.
    fn fit(&self, metric: &Metric) -> Option<Fit> {
        let point = |run: &Run| Some(Point { clients: run.shape.clients as f64, value: read(metric, run)? });
        let noise = metric.gauge().map_or(CPU_NOISE, |(_, gauge)| capacity::noise(gauge));
        let fit = Fit::through(self.complete(Stage::Screening).filter_map(point).collect(), noise)?;
        (fit.sizes() > 1 || fit.points()[0].clients == self.clients as f64).then_some(fit)
    }

    /// At full size, as far as screening shows. Times and counts of messages follow no line.
    fn screened(&self, metric: &Metric) -> Option<f64> {
        let own = if let Metric::OfGroup(_, own) = metric { own } else { metric };
        match own {
            Metric::Timing(..) | Metric::Messages(_) => read(metric, self.complete(Stage::Screening).last()?),
            _ => Some(self.fit(metric)?.at(self.clients as f64).predicted),
        }
    }

    fn bad_day(&self) -> Option<BadDay> {
        self.complete(Stage::BadDay).next().map(|run| BadDay {
            others_p99_ms: Metric::Timing(Timing::OthersLatency, Percentile::P99).read(run),
            messages_for_absent: run.figure_or_0(Figure::OfflineMessages),
            dropped_for_absent: run.figure_or_0(Figure::OfflineDropped),
        })
    }

    /// Screening is short, and so reads low. Its memory is multiplied by `correction`.
    fn standing(&self, alternative: &'a Alternative, correction: f64) -> Option<Standing<'a>> {
        let (full, screening) = (self.complete(Stage::Full).next(), self.complete(Stage::Screening).last());
        let shown = full.or(screening)?;
        let figure = |metric: &Metric| match full {
            Some(run) => read(metric, run),
            None => Some(self.screened(metric)? * if *metric == MEMORY { correction } else { 1.0 }),
        };
        let memory = figure(&MEMORY)?;
        let basis = match full {
            Some(_) => Basis::FullRun,
            None if shown.shape.clients == self.clients => Basis::ShortRun,
            None => Basis::Predicted,
        };
        let predicted = self.fit(&MEMORY).filter(|_| basis == Basis::Predicted).map(|fit| fit.at(self.clients as f64));
        let between_runs = capacity::noise(Gauge::MemoryRssBytes).deviation(memory);

        // A generator that fell behind says nothing against the design.
        let telling = self.all.iter().filter(|run| !run.generator_fell_short && !run.checkpoints.is_empty());
        let mut failures = telling.flat_map(|run| verdict::of_run(&ScenarioRuns::of_one(run), run)).collect_vec();
        failures.retain(
            |failure| !matches!(&failure.reason, Reason::Incomplete { reasons, .. } if reasons == &["interrupted"]),
        );
        failures.extend(verdict::of_thresholds(&thresholds::held_against(shown, |metric, _| figure(metric))));
        Some(Standing {
            rank: 0,
            alternative,
            basis,
            costs: COSTS.into_iter().filter_map(|metric| figure(&metric).map(|value| (metric, value))).collect(),
            saving: 0.0,
            worthwhile: false,
            bad_day: self.bad_day(),
            backlog_grows: full.is_some_and(|run| run.steady().is_err()),
            failures,
            deviation: predicted.map_or(between_runs, |it| (it.high - it.low) / 2.0 / COVERAGE),
        })
    }
}

impl Standing<'_> {
    pub fn memory(&self) -> f64 {
        self.costs[&MEMORY]
    }

    pub fn is_ruled_out(&self) -> bool {
        !self.failures.is_empty() || self.alternative.loses.is_some()
    }

    pub fn is_clearly_below(&self, other: &Self) -> bool {
        other.memory() - self.memory() > COVERAGE * self.deviation.hypot(other.deviation)
    }
}

impl<'a> Advice<'a> {
    pub fn of(question: &'a Question, runs: &'a [Run]) -> Self {
        let runs_of = |alternative: &Alternative| Runs {
            all: runs.iter().filter(|run| run.origin.name == alternative.name).collect(),
            clients: question.clients,
        };
        let as_it_is = question.alternatives.first().map(|it| (it, runs_of(it)));
        let current = as_it_is.as_ref().and_then(|(it, runs)| runs.standing(it, 1.0));
        let screened = as_it_is.and_then(|(_, runs)| runs.screened(&MEMORY));
        let correction = current.as_ref().zip(screened).map_or(1.0, |(current, screened)| current.memory() / screened);

        let (mut alternatives, mut unmeasured) = (Vec::new(), Vec::new());
        for alternative in question.alternatives.iter().skip(usize::from(current.is_some())) {
            let runs = runs_of(alternative);
            match runs.standing(alternative, correction).zip(current.as_ref()) {
                Some((standing, current)) => {
                    let saved = current.memory() - standing.memory();
                    let saving = saved / current.memory();
                    let worthwhile =
                        standing.is_clearly_below(current) && saving >= LEAST_SAVING && saved >= LEAST_SAVING_BYTES;
                    alternatives.push(Standing { saving, worthwhile, ..standing });
                }
                None => unmeasured.push((&*alternative.name, runs.all.into_iter().find(|run| !run.reasons.is_empty()))),
            }
        }
        rank(&mut alternatives);
        let recommended =
            alternatives.iter().find(|it| it.worthwhile && !it.is_ruled_out()).map(|it| &*it.alternative.name);
        Self { question, current, alternatives, recommended, unmeasured }
    }

    /// The design as it is, and then the alternatives.
    pub fn standings(&self) -> impl Iterator<Item = &Standing<'a>> {
        self.current.iter().chain(&self.alternatives)
    }

    /// Those that could be recommended, the best first.
    pub fn candidates(&self) -> impl Iterator<Item = &Standing<'a>> {
        self.alternatives.iter().filter(|it| it.worthwhile && !it.is_ruled_out())
    }

    /// The best of them that changes no code.
    pub fn best_setting(&self) -> Option<&Standing<'a>> {
        self.candidates().find(|it| it.alternative.effort == Effort::BrokerSetting)
    }
}

/// By memory. Among equals, what was run in full comes first, and then what asks for the least.
fn rank(alternatives: &mut [Standing]) {
    alternatives.sort_by(|a, b| a.is_ruled_out().cmp(&b.is_ruled_out()).then(a.memory().total_cmp(&b.memory())));
    let mut first = 0;
    for place in 0..alternatives.len() {
        let (best, next) = (&alternatives[first], &alternatives[place]);
        if best.is_clearly_below(next) || best.is_ruled_out() != next.is_ruled_out() {
            first = place;
        }
        alternatives[place].rank = first + 1;
    }
    alternatives.sort_by_key(|it| (it.rank, it.basis, it.alternative.effort, it.alternative.steps.len()));
}
