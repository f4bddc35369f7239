//! The regression gate: whether a candidate is worse than its baseline by more than noise and tolerance.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::comparison::{Comparison, ScenarioRuns, is_own, own_share};
use super::differences::{self, Difference};
use super::stats::{self, Estimate, Interval};
use crate::error::{Error, Result};
use crate::results::metric::{self, Better, Metric, Unit};
use crate::results::{GateSettings, Results, Run};

const MIB: f64 = 1024.0 * 1024.0;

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
pub const DEFAULTS: [(&str, Margins); 6] = [
    ("peak.memory_rss_bytes", Margins { tolerance: 0.15, floor: 16.0 * MIB, weight: 20.0 }),
    ("largest.erlang_processes", Margins { tolerance: 0.05, floor: 10.0, weight: 5.0 }),
    ("largest.file_descriptors", Margins { tolerance: 0.10, floor: 5.0, weight: 5.0 }),
    ("broker.cpu_us_per_msg", Margins { tolerance: 0.60, floor: 10.0, weight: 15.0 }),
    ("rate.acked_per_s", Margins { tolerance: 0.10, floor: 1.0, weight: 5.0 }),
    ("latency.p99_ms", Margins { tolerance: 0.75, floor: 0.25, weight: 50.0 }),
];

/// The chance that noise alone puts any interval of the gate wholly on the worse side. The gated metrics share it
/// (weighted Bonferroni). A false alarm must pass the tolerance too, which makes it far rarer than this.
const NOISE_RISK: f64 = 0.10;

pub const LOSS: &str = "messages.lost";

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
    pub metric: String,
    #[serde(serialize_with = "unit_name")]
    #[schemars(with = "String")]
    pub unit: Unit,
    /// The geometric mean of the runs; the plain mean if either side has a zero; the sum for lost messages.
    pub baseline: Option<f64>,
    pub candidate: Option<f64>,
    /// The candidate less the baseline.
    pub change: Option<Estimate>,
    /// The two-sided level of that interval, after the correction for the number of gated metrics.
    pub confidence: Option<f64>,
    /// The worst change that passes: the tolerance or the floor, whichever is more. Negative where higher is better.
    pub allowed: Option<f64>,
    pub verdict: Verdict,
}

fn unit_name<S: serde::Serializer>(unit: &Unit, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(unit)
}

pub struct Pair<'a> {
    pub baseline: ScenarioRuns<'a>,
    pub candidate: ScenarioRuns<'a>,
    pub differences: Vec<Difference>,
    pub judgements: Vec<Judgement>,
}

impl Pair<'_> {
    pub fn name(&self) -> String {
        if self.baseline.name == self.candidate.name {
            self.candidate.name.to_owned()
        } else {
            format!("{} against {}", self.candidate.label, self.baseline.label)
        }
    }

    pub fn verdict(&self) -> Verdict {
        self.judgements.iter().map(|judgement| judgement.verdict).max().unwrap_or(Verdict::Inconclusive)
    }

    /// Whether a change was judged on its tolerance alone, for want of repeats.
    pub fn noise_unknown(&self) -> bool {
        let mut changes =
            self.judgements.iter().filter(|judged| judged.metric != LOSS).flat_map(|judged| judged.change);
        changes.any(|change| change.interval.is_none())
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
        Self::over(
            scenarios.iter().skip(1).map(|scenario| (scenarios[0].clone(), scenario.clone())).collect(),
            &[],
            settings,
        )
    }

    /// Scenarios paired by name, or the only one on each side.
    pub fn between(baseline: &'a Results, candidate: &'a Results, settings: &GateSettings) -> Result<Self> {
        let by_name = |results| -> IndexMap<&str, ScenarioRuns> {
            Comparison::of(results).scenarios.into_iter().map(|scenario| (scenario.name, scenario)).collect()
        };
        let (before, after) = (by_name(baseline), by_name(candidate));
        let hosts = differences::of_hosts(baseline, candidate);
        if before.len() == 1 && after.len() == 1 {
            return Ok(Self::over(vec![(before[0].clone(), after[0].clone())], &hosts, settings));
        }
        let only_in =
            |side: &IndexMap<&'a str, ScenarioRuns>, other: &IndexMap<&'a str, ScenarioRuns>| -> Vec<&'a str> {
                side.keys().copied().filter(|name| !other.contains_key(name)).collect()
            };
        let (missing, added) = (only_in(&before, &after), only_in(&after, &before));
        let pairs: Vec<_> = before
            .values()
            .filter_map(|scenario| Some((scenario.clone(), after.get(scenario.name)?.clone())))
            .collect();
        if pairs.is_empty() {
            return Err(Error::input(format!(
                "no scenario is on both sides: the baseline has [{}] and the candidate has [{}]",
                missing.join(", "),
                added.join(", ")
            ))
            .help("run the same scenarios on both sides, or just one on each"));
        }
        Ok(Self { missing, added, ..Self::over(pairs, &hosts, settings) })
    }

    fn over(pairs: Vec<(ScenarioRuns<'a>, ScenarioRuns<'a>)>, hosts: &[Difference], settings: &GateSettings) -> Self {
        let rules: Vec<_> = pairs.iter().map(|(baseline, candidate)| rules(baseline, candidate, settings)).collect();
        let weights: f64 = rules.iter().flatten().map(|rule| rule.margins.weight).sum();
        let pair = |((baseline, candidate), rules): ((ScenarioRuns<'a>, ScenarioRuns<'a>), Vec<Rule>)| {
            let judge = |rule: &Rule| {
                let read = |run: &Run| rule.metric.read(run);
                let confidence = 1.0 - 2.0 * NOISE_RISK * rule.margins.weight / weights;
                rule.judge(&baseline.values(read), &candidate.values(read), confidence)
            };
            let judgements = rules.iter().map(judge).chain(loss(&baseline, &candidate)).collect();
            let differences = [&differences::of_runs(baseline.typical(), candidate.typical()), hosts].concat();
            Pair { baseline, candidate, differences, judgements }
        };
        let pairs = pairs.into_iter().zip(rules).map(pair).collect();
        Self { strict: settings.strict, pairs, missing: Vec::new(), added: Vec::new() }
    }

    pub fn verdict(&self) -> Verdict {
        let missing = (!self.missing.is_empty()).then_some(Verdict::Inconclusive);
        self.pairs.iter().map(Pair::verdict).chain(missing).max().unwrap_or(Verdict::Inconclusive)
    }
}

/// The metrics that are gated by default on these runs, with their margins.
pub fn defaults<'a>(runs: impl Iterator<Item = &'a Run> + Clone) -> Vec<(&'static Metric, Margins)> {
    let private = runs.clone().all(|run| run.broker.private || run.checkpoints.is_empty());
    let metrics =
        DEFAULTS.iter().filter_map(|(name, margins)| Some((own_share(metric::named(name).ok()?, private), *margins)));
    let mut metrics: Vec<_> = metrics.collect();
    metrics.retain(|(metric, _)| {
        let mut measured = runs.clone().filter(|run| metric.read(run).is_some()).peekable();
        measured.peek().is_some() && measured.all(|run| is_own(metric, run))
    });
    metrics
}

/// The metric, if a tolerance can be set on it.
pub fn gateable(name: &str) -> Result<&'static Metric> {
    let metric = metric::named(name)?;
    let refusal = |why| Err(Error::input(format!("`{name}` {why}")).help("limit it under [thresholds] instead"));
    match metric.better {
        _ if name == LOSS => refusal("takes no tolerance: any loss fails the gate"),
        Better::Neither => refusal("takes no tolerance: neither more nor less of it is worse"),
        Better::Lower | Better::Higher => Ok(metric),
    }
}

struct Rule {
    metric: &'static Metric,
    margins: Margins,
}

/// The defaults that either side measured, and whatever the user asked for.
fn rules(baseline: &ScenarioRuns, candidate: &ScenarioRuns, settings: &GateSettings) -> Vec<Rule> {
    let defaults = defaults(baseline.runs.iter().chain(&candidate.runs).copied());
    let mut margins: IndexMap<_, _> =
        defaults.iter().map(|(metric, margins)| (metric.name.clone(), *margins)).collect();
    for (name, &tolerance) in &settings.tolerances {
        // Margins belong to the quantity, so `steady.memory_rss_bytes` has those of `peak.memory_rss_bytes`.
        let like = DEFAULTS.iter().find(|(default, _)| default.rsplit('.').next() == name.rsplit('.').next());
        let like = margins.get(name).or(like.map(|(_, margins)| margins));
        let (floor, weight) = like.map_or((0.0, 10.0), |like| (like.floor, like.weight));
        margins.insert(name.clone(), Margins { tolerance, floor, weight });
    }
    margins.into_iter().filter_map(|(name, margins)| Some(Rule { metric: gateable(&name).ok()?, margins })).collect()
}

impl Rule {
    fn judge(&self, baseline: &[f64], candidate: &[f64], confidence: f64) -> Judgement {
        let mut judgement = Judgement {
            metric: self.metric.name.clone(),
            unit: self.metric.unit,
            baseline: stats::average(baseline),
            candidate: stats::average(candidate),
            change: None,
            confidence: None,
            allowed: None,
            verdict: Verdict::Inconclusive,
        };
        let Some((base, change)) = change(baseline, candidate, confidence) else { return judgement };
        let worse = if self.metric.better == Better::Higher { -1.0 } else { 1.0 };
        let allowed = (self.margins.tolerance * base.abs()).max(self.margins.floor);
        // Logarithms round, and a change of exactly the tolerance must pass.
        let limit = allowed + base.abs() * 1e-12;
        let Estimate { value, interval } = change.map(|change| change * worse);
        let Interval { low, high } = interval.unwrap_or(Interval { low: value, high: value });
        if high <= limit {
            judgement.verdict = Verdict::Passed;
        } else if value > limit && low > 0.0 {
            judgement.verdict = Verdict::Regressed;
        }
        Judgement {
            baseline: Some(base),
            candidate: Some(base + change.value),
            change: Some(change),
            confidence: interval.map(|_| confidence),
            allowed: Some(allowed * worse),
            ..judgement
        }
    }
}

/// The baseline's level and the change from it. Zero has no logarithm, so then the plain values are compared.
fn change(baseline: &[f64], candidate: &[f64], confidence: f64) -> Option<(f64, Estimate)> {
    if baseline.iter().chain(candidate).any(|value| *value <= 0.0) {
        return stats::average(baseline).zip(stats::difference(baseline, candidate, confidence));
    }
    let unit = *baseline.first()?;
    let logs = |values: &[f64]| values.iter().map(|value| (value / unit).ln()).collect::<Vec<_>>();
    let base = unit * stats::average(&logs(baseline))?.exp();
    let log_ratio = stats::difference(&logs(baseline), &logs(candidate), confidence)?;
    Some((base, log_ratio.map(|log| base * log.exp_m1())))
}

/// One lost message fails, whatever the baseline lost, unless the scenario gives up delivery on purpose.
fn loss(baseline: &ScenarioRuns, candidate: &ScenarioRuns) -> Option<Judgement> {
    let lost = |scenario: &ScenarioRuns| {
        scenario.complete().filter_map(|run| Some(run.accounts?.lost as f64)).reduce(|a, b| a + b)
    };
    let broken = candidate.complete().map(|run| run.broken_promises() as f64).sum();
    let lost_now = lost(candidate).filter(|_| !candidate.typical().loss_expected).and(Some(broken))?;
    Some(Judgement {
        metric: LOSS.to_owned(),
        unit: Unit::Count,
        baseline: lost(baseline),
        candidate: Some(lost_now),
        change: None,
        confidence: None,
        allowed: None,
        verdict: if lost_now > 0.0 { Verdict::Regressed } else { Verdict::Passed },
    })
}
