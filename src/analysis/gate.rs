//! The regression gate: whether a candidate is worse than its baseline by more than noise and tolerance.

use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::comparison::{Comparison, ScenarioRuns, is_own, own_share};
use super::differences::{self, Difference};
use super::disturbance::undisturbed;
use super::stats::{self, Estimate, Interval, average};
use crate::error::{Error, Result};
use crate::results::{
    Better, Count, Figure, GateSettings, Gauge, MIB, Metric, Percentile, Results, Run, Scope, Timing, Unit, metric,
};

#[derive(Debug, Clone, Copy)]
pub struct Margins {
    /// The share of the baseline by which a metric may get worse.
    pub tolerance: f64,
    /// A change no larger than this, in the metric's unit, always passes.
    pub floor: f64,
    /// The metric's part of `NOISE_RISK`. Counts hardly vary and need little, which leaves power for latency.
    pub weight: f64,
}

/// What is gated by default.
pub const DEFAULTS: [(Metric, Margins); 7] = [
    (Metric::Gauge(Scope::Peak, Gauge::MemoryRssBytes), Margins { tolerance: 0.08, floor: 16.0 * MIB, weight: 14.0 }),
    (Metric::Gauge(Scope::Largest, Gauge::ErlangProcesses), Margins { tolerance: 0.05, floor: 10.0, weight: 2.0 }),
    (Metric::Gauge(Scope::Largest, Gauge::FileDescriptors), Margins { tolerance: 0.10, floor: 5.0, weight: 2.0 }),
    (Metric::Figure(Figure::BrokerReductionsPerMessage), Margins { tolerance: 0.08, floor: 10.0, weight: 14.0 }),
    (Metric::Figure(Figure::BrokerWrittenPerMessage), Margins { tolerance: 0.25, floor: 128.0, weight: 6.0 }),
    (Metric::Figure(Figure::AckedRate), Margins { tolerance: 0.10, floor: 1.0, weight: 2.0 }),
    (Metric::Timing(Timing::Latency, Percentile::P99), Margins { tolerance: 0.60, floor: 0.25, weight: 60.0 }),
];
/// The floor and weight of a metric that is gated only if the user asks: CPU time, and any that is like no default.
const OF_CPU: (f64, f64) = (10.0, 15.0);
const OF_ANY_OTHER: (f64, f64) = (0.0, 10.0);

/// The chance that noise alone puts any interval of the gate wholly on the worse side. The gated metrics share it
/// (weighted Bonferroni). A false alarm must pass the tolerance too, which makes it far rarer than this.
const NOISE_RISK: f64 = 0.10;

pub const LOSS: Metric = Metric::Messages(Count::Lost);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Passed,
    Inconclusive,
    Regressed,
}

/// One metric of one pair of scenarios. Every figure is in the metric's unit.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Judgement {
    #[schemars(with = "String")]
    pub metric: Metric,
    #[schemars(with = "String")]
    pub unit: Unit,
    /// The geometric mean of the runs; the plain mean if a value is within the floor; the sum for lost messages.
    pub baseline: Option<f64>,
    pub candidate: Option<f64>,
    /// The candidate less the baseline.
    pub change: Option<Estimate>,
    /// The two-sided level of that interval, after the correction for the number of gated metrics and of looks.
    pub confidence: Option<f64>,
    /// The worst change that passes: the tolerance or the floor, whichever is more. Negative where higher is better.
    pub allowed: Option<f64>,
    pub verdict: Verdict,
}

impl Judgement {
    /// Of a metric whose change is not known.
    fn of_levels(metric: Metric, baseline: Option<f64>, candidate: Option<f64>, verdict: Verdict) -> Self {
        let unit = metric.unit();
        Self { metric, unit, baseline, candidate, change: None, confidence: None, allowed: None, verdict }
    }
}

pub struct Pair<'a> {
    pub baseline: ScenarioRuns<'a>,
    pub candidate: ScenarioRuns<'a>,
    pub differences: Vec<Difference>,
    pub judgements: Vec<Judgement>,
}

impl Pair<'_> {
    pub fn name(&self) -> String {
        let Self { baseline: old, candidate: new, .. } = self;
        if old.name == new.name { new.name.to_owned() } else { format!("{} against {}", new.label, old.label) }
    }

    pub fn verdict(&self) -> Verdict {
        self.judgements.iter().map(|judgement| judgement.verdict).max().unwrap_or(Verdict::Inconclusive)
    }

    /// How many complete runs latency is judged without.
    pub fn disturbed_runs(&self) -> usize {
        let disturbed = |side: &ScenarioRuns| side.complete().count() - undisturbed(side).complete().count();
        disturbed(&self.baseline) + disturbed(&self.candidate)
    }

    /// Whether a change was judged on its tolerance alone, for want of repeats.
    pub fn noise_unknown(&self) -> bool {
        self.judgements.iter().filter_map(|judged| judged.change).any(|change| change.interval.is_none())
    }
}

pub struct Gate<'a> {
    pub strict: bool,
    pub pairs: Vec<Pair<'a>>,
    /// Scenarios of the baseline that the candidate did not run. They leave the gate inconclusive.
    pub missing: Vec<&'a str>,
    /// Scenarios of the candidate that have no baseline.
    pub added: Vec<&'a str>,
}

impl<'a> Gate<'a> {
    /// Every later scenario against the first.
    pub fn within(comparison: &Comparison<'a>, settings: &GateSettings) -> Self {
        let scenarios = &comparison.scenarios;
        let pairs = scenarios.iter().skip(1).map(|scenario| (&scenarios[0], scenario));
        Self::over(pairs.collect(), &[], settings)
    }

    /// Scenarios paired by name, or the only one on each side.
    pub fn between(baseline: &'a Results, candidate: &'a Results, settings: &GateSettings) -> Result<Self> {
        let (before, after) = (Comparison::of(baseline).scenarios, Comparison::of(candidate).scenarios);
        let hosts = differences::of_hosts(baseline, candidate);
        if let ([before], [after]) = (&before[..], &after[..]) {
            return Ok(Self::over(vec![(before, after)], &hosts, settings));
        }
        let (missing, added) = (only_in(&before, &after), only_in(&after, &before));
        let pairs = before.iter().cartesian_product(&after).filter(|(a, b)| a.name == b.name).collect_vec();
        if pairs.is_empty() {
            let sides = format!("has [{}] and the candidate has [{}]", missing.join(", "), added.join(", "));
            let help = "run the same scenarios on both sides, or just one on each";
            return Err(Error::input(format!("no scenario is on both sides: the baseline {sides}")).help(help));
        }
        Ok(Self { missing, added, ..Self::over(pairs, &hosts, settings) })
    }

    fn over(pairs: Vec<(&ScenarioRuns<'a>, &ScenarioRuns<'a>)>, hosts: &[Difference], settings: &GateSettings) -> Self {
        let rules = pairs.iter().map(|(baseline, candidate)| rules(baseline, candidate, settings)).collect_vec();
        let weights: f64 = rules.iter().flatten().map(|(_, margins)| margins.weight).sum();
        let risk = NOISE_RISK * settings.part_of_risk.unwrap_or(1.0);
        let pairs = pairs.into_iter().zip(rules).map(|((baseline, candidate), rules)| {
            let judged = rules.into_iter().map(|(metric, margins)| {
                let confidence = 1.0 - 2.0 * risk * margins.weight / weights;
                judge(&samples(baseline, &metric), &samples(candidate, &metric), metric, margins, confidence)
            });
            let judgements = judged.chain(loss(baseline, candidate)).collect();
            let differences = [&differences::of_runs(baseline.typical(), candidate.typical()), hosts].concat();
            Pair { baseline: baseline.clone(), candidate: candidate.clone(), differences, judgements }
        });
        Self { strict: settings.strict, pairs: pairs.collect(), missing: Vec::new(), added: Vec::new() }
    }

    /// Whether further runs would add nothing.
    pub fn is_decided(&self) -> bool {
        let judged = || self.pairs.iter().flat_map(|pair| &pair.judgements);
        let open = judged().any(|it| it.verdict == Verdict::Inconclusive && it.change.is_some());
        !self.pairs.iter().any(Pair::noise_unknown) && (self.verdict() == Verdict::Regressed || !open)
    }

    pub fn verdict(&self) -> Verdict {
        let missing = (!self.missing.is_empty()).then_some(Verdict::Inconclusive);
        self.pairs.iter().map(Pair::verdict).chain(missing).max().unwrap_or(Verdict::Inconclusive)
    }
}

/// Shares the gate's risk among the looks at it, so that all their intervals hold together whenever the runs stop.
#[derive(Default)]
pub struct Looks {
    spent: f64,
}

impl Looks {
    /// The part for a look after this many rounds. An early look ends only clear cases, so most is kept for the last.
    pub fn spend(&mut self, rounds: u32, is_last: bool) -> f64 {
        let part = (1.0 - self.spent) / if is_last { 1.0 } else { f64::from(rounds + 8) };
        self.spent += part;
        part
    }
}

fn only_in<'a>(side: &[ScenarioRuns<'a>], other: &[ScenarioRuns]) -> Vec<&'a str> {
    side.iter().map(|scenario| scenario.name).filter(|name| other.iter().all(|other| other.name != *name)).collect()
}

/// The metrics that are gated by default on these runs, with their margins.
pub fn defaults(runs: &[&Run]) -> IndexMap<Metric, Margins> {
    let private = runs.iter().all(|run| run.broker.private || run.checkpoints.is_empty());
    let comparable = |(metric, _): &(Metric, Margins)| {
        let mut measured = runs.iter().filter(|run| metric.read(run).is_some()).peekable();
        measured.peek().is_some() && measured.all(|run| is_own(metric, run))
    };
    DEFAULTS.into_iter().map(|(metric, margins)| (own_share(metric, private), margins)).filter(comparable).collect()
}

/// The metric, if a tolerance can be set on it.
pub fn gateable(name: &str) -> Result<Metric> {
    let metric = metric::named(name)?;
    let refusal = |why| Err(Error::input(format!("`{name}` {why}")).help("limit it under [thresholds] instead"));
    match metric.better() {
        _ if metric == LOSS => refusal("takes no tolerance: any loss fails the gate"),
        Better::Neither => refusal("takes no tolerance: neither more nor less of it is worse"),
        Better::Lower | Better::Higher => Ok(metric),
    }
}

/// The defaults that either side measured, and whatever the user asked for.
fn rules(baseline: &ScenarioRuns, candidate: &ScenarioRuns, settings: &GateSettings) -> IndexMap<Metric, Margins> {
    let mut rules = defaults(&[&baseline.runs[..], &candidate.runs].concat());
    for (name, &tolerance) in &settings.tolerances {
        let Ok(metric) = gateable(name) else { continue };
        let like = DEFAULTS.into_iter().find(|(default, _)| shares_margins(&metric, default));
        let like = rules.get(&metric).copied().or(like.map(|(_, margins)| margins));
        let is_cpu = matches!(metric, Metric::Figure(Figure::BrokerCpuPerMessage | Figure::GeneratorCpuPerMessage));
        let (floor, weight) = like.map_or(if is_cpu { OF_CPU } else { OF_ANY_OTHER }, |like| (like.floor, like.weight));
        rules.insert(metric, Margins { tolerance, floor, weight });
    }
    rules
}

/// Margins belong to the quantity, so `steady.memory_rss_bytes` has those of `peak.memory_rss_bytes`.
fn shares_margins(metric: &Metric, default: &Metric) -> bool {
    match (metric, default) {
        (Metric::OfGroup(_, own), _) => shares_margins(own, default),
        (Metric::WithGateways(cost), _) => shares_margins(&cost.parts().0, default),
        // A floor of mebibytes would pass any change in the bytes of one message.
        (Metric::Gauge(Scope::PerWaitingMessage, _), _) => false,
        (Metric::Gauge(_, gauge), Metric::Gauge(_, other)) => gauge == other,
        (Metric::Headroom(headroom), Metric::Gauge(_, other)) => headroom.gauge() == *other,
        (Metric::Timing(_, percentile), Metric::Timing(_, other)) => percentile == other,
        _ => metric == default,
    }
}

/// Other programs can multiply a run's latency, and leave its sizes and counts alone.
fn samples(scenario: &ScenarioRuns, metric: &Metric) -> Vec<f64> {
    if metric.unit() == Unit::Milliseconds { undisturbed(scenario).values(metric) } else { scenario.values(metric) }
}

fn judge(baseline: &[f64], candidate: &[f64], metric: Metric, margins: Margins, confidence: f64) -> Judgement {
    let Some((base, change)) = change(baseline, candidate, margins.floor, confidence) else {
        return Judgement::of_levels(metric, average(baseline), average(candidate), Verdict::Inconclusive);
    };
    let worse = if metric.better() == Better::Higher { -1.0 } else { 1.0 };
    let allowed = (margins.tolerance * base.abs()).max(margins.floor);
    // Logarithms round, and a change of exactly the tolerance must pass.
    let limit = allowed + base.abs() * 1e-12;
    let Estimate { value, interval } = change.map(|change| change * worse);
    let verdict = match interval.unwrap_or(Interval { low: value, high: value }) {
        Interval { high, .. } if high <= limit => Verdict::Passed,
        Interval { low, .. } if value > limit && low > 0.0 => Verdict::Regressed,
        _ => Verdict::Inconclusive,
    };
    let levels = Judgement::of_levels(metric, Some(base), Some(base + change.value), verdict);
    let confidence = interval.map(|_| confidence);
    Judgement { change: Some(change), confidence, allowed: Some(allowed * worse), ..levels }
}

/// The baseline's level and the change from it. Near zero a ratio says nothing, so there the plain values are compared.
fn change(baseline: &[f64], candidate: &[f64], floor: f64, confidence: f64) -> Option<(f64, Estimate)> {
    if baseline.iter().chain(candidate).any(|value| *value <= floor) {
        return average(baseline).zip(stats::difference(baseline, candidate, confidence));
    }
    let unit = *baseline.first()?;
    let logs = |values: &[f64]| values.iter().map(|value| (value / unit).ln()).collect::<Vec<_>>();
    let base = unit * average(&logs(baseline))?.exp();
    let log_ratio = stats::difference(&logs(baseline), &logs(candidate), confidence)?;
    Some((base, log_ratio.map(|log| base * log.exp_m1())))
}

/// One lost message fails, whatever the baseline lost, unless the scenario gives up delivery on purpose.
fn loss(baseline: &ScenarioRuns, candidate: &ScenarioRuns) -> Option<Judgement> {
    let lost = |scenario: &ScenarioRuns| scenario.values(&LOSS).into_iter().sum1::<f64>();
    let broken = candidate.complete().map(|run| run.broken_promises() as f64).sum();
    let lost_now = lost(candidate).filter(|_| !candidate.typical().loss_expected).and(Some(broken))?;
    let verdict = if lost_now > 0.0 { Verdict::Regressed } else { Verdict::Passed };
    Some(Judgement::of_levels(LOSS, lost(baseline), Some(lost_now), verdict))
}
