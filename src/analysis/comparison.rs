//! Runs grouped by scenario, and each scenario's figures next to the first one's.

use indexmap::{IndexMap, IndexSet};
use itertools::{Itertools, chain};

use super::stats::{self, Estimate};
use crate::results::advice::Stage;
use crate::results::{Gauge, Host, MEMORY_NOISE_BYTES, Metric, Origin, Results, Run, Scope, Status};

/// The repeats of one scenario. Only complete runs give it figures.
#[derive(Clone)]
pub struct ScenarioRuns<'a> {
    /// The scenario's full name.
    pub name: &'a str,
    /// The shortest name that tells it from the other scenarios, in parts joined by `, `.
    pub label: String,
    /// Every repeat, whatever its status. Never empty.
    pub runs: Vec<&'a Run>,
}

impl<'a> ScenarioRuns<'a> {
    pub fn of_one(run: &'a Run) -> Self {
        Self { name: &run.scenario, label: run.scenario.clone(), runs: vec![run] }
    }

    pub fn complete(&self) -> impl Iterator<Item = &'a Run> {
        self.runs.iter().copied().filter(|run| run.is_complete())
    }

    /// The run that stands for the scenario's settings, shape and broker.
    pub fn typical(&self) -> &'a Run {
        self.complete().next().unwrap_or(self.runs[0])
    }

    /// Its label, made to read as one name inside a sentence.
    pub fn sentence_name(&self) -> String {
        if self.label.contains(", ") { format!("[{}]", self.label) } else { self.label.clone() }
    }

    /// The worst of its runs'.
    pub fn status(&self) -> Status {
        self.runs.iter().map(|run| run.status).max().unwrap_or_default()
    }

    /// One value for each complete run that measured it.
    pub fn values(&self, metric: &Metric) -> Vec<f64> {
        self.complete().filter_map(|run| metric.read(run)).collect()
    }

    pub fn estimate(&self, metric: &Metric) -> Option<Estimate> {
        stats::mean(&self.values(metric))
    }

    pub fn mean(&self, metric: &Metric) -> Option<f64> {
        self.mean_by(|run| metric.read(run))
    }

    pub fn mean_by(&self, read: impl Fn(&Run) -> Option<f64>) -> Option<f64> {
        stats::average(&self.complete().filter_map(read).collect_vec())
    }

    pub fn any_complete(&self) -> bool {
        self.complete().next().is_some()
    }

    /// The runs whose figures a table shows: the complete ones or, marked as such, all that there are.
    pub fn shown(&self) -> impl Iterator<Item = &'a Run> {
        let any_complete = self.any_complete();
        self.runs.iter().copied().filter(move |run| !any_complete || run.is_complete())
    }

    pub fn shown_estimate(&self, metric: &Metric) -> Option<Estimate> {
        stats::mean(&self.shown().filter_map(|run| metric.read(run)).collect_vec())
    }

    /// Absent where it would mislead: on a figure that is not each scenario's own, or to a growth that is only noise.
    pub fn ratio_to(&self, baseline: &ScenarioRuns, metric: &Metric) -> Option<Estimate> {
        let memory_growth = matches!(metric, Metric::Gauge(Scope::Growth, gauge) if gauge.is_memory());
        let comparable = self.complete().chain(baseline.complete()).all(|run| is_own(metric, run));
        if !comparable || (memory_growth && baseline.mean(metric)? < MEMORY_NOISE_BYTES) {
            return None;
        }
        stats::ratio(&baseline.values(metric), &self.values(metric))
    }
}

/// Whether a figure is the scenario's own doing. On a broker that was not started for it only growth is, and not that
/// of RSS or Erlang's total: a used node first fills the memory that earlier work has freed. Nor is memory that
/// Erlang counts and never touches.
pub fn is_own(metric: &Metric, run: &Run) -> bool {
    match metric.gauge().filter(|_| !run.broker.private) {
        None => !(matches!(metric, Metric::Gauge(_, Gauge::MemoryErlangBytes)) && run.erlang_total_is_inflated()),
        Some((Scope::Growth | Scope::PerWaitingMessage, Gauge::MemoryObjectsBytes)) => run.erlang_total_is_real(),
        Some((Scope::Growth | Scope::PerWaitingMessage, gauge)) => !gauge.is_memory(),
        Some(_) => false,
    }
}

/// The metric that stands for a total on a broker that is not private.
pub fn own_share(metric: Metric, private: bool) -> Metric {
    let Some((_, gauge)) = metric.gauge().filter(|_| !private) else { return metric };
    Metric::Gauge(Scope::Growth, if gauge.is_memory() { Gauge::MemoryObjectsBytes } else { gauge })
}

pub struct Comparison<'a> {
    /// In the order of their first runs. The first is the baseline.
    pub scenarios: Vec<ScenarioRuns<'a>>,
}

impl<'a> Comparison<'a> {
    pub fn of(results: &'a Results) -> Self {
        let mut by_name: IndexMap<&str, Vec<&Run>> = IndexMap::new();
        // Of the many runs behind advice, only those at full size stand beside one another.
        let only_full = results.advice.is_some() && results.runs.iter().any(|run| Stage::Full.has(run));
        for run in results.runs.iter().filter(|run| !only_full || Stage::Full.has(run)) {
            by_name.entry(&run.scenario).or_default().push(run);
        }
        let origins: Vec<&Origin> = by_name.values().map(|runs| &runs[0].origin).collect();
        let with_name = origins.len() == 1 || !origins.iter().map(|origin| &origin.name).all_equal();
        let labels: IndexSet<String> = origins.iter().map(|origin| label(origin, with_name)).collect();
        let distinct = labels.len() == by_name.len() && !labels.contains("");
        let labels = if distinct { labels } else { by_name.keys().map(|name| (*name).to_owned()).collect() };
        let scenarios = by_name.into_iter().zip(labels).map(|((name, runs), label)| ScenarioRuns { name, label, runs });
        Self { scenarios: scenarios.collect() }
    }

    /// A scenario's ratio to the first. The first's own is exactly 1.
    pub fn ratio(&self, scenario: &ScenarioRuns, metric: &Metric) -> Option<Estimate> {
        let baseline = self.scenarios.first()?;
        let ratio = scenario.ratio_to(baseline, metric)?;
        Some(if scenario.name == baseline.name { Estimate { value: 1.0, interval: None } } else { ratio })
    }

    pub fn complete(&self) -> impl Iterator<Item = &'a Run> {
        self.scenarios.iter().flat_map(ScenarioRuns::complete)
    }

    /// Every run, whatever its status.
    pub fn runs(&self) -> impl Iterator<Item = &'a Run> {
        self.scenarios.iter().flat_map(|scenario| scenario.runs.iter().copied())
    }

    pub fn shown(&self) -> impl Iterator<Item = &'a Run> {
        self.scenarios.iter().flat_map(ScenarioRuns::shown)
    }

    pub fn repeated(&self) -> bool {
        self.scenarios.iter().any(|scenario| scenario.runs.len() > 1)
    }

    /// Whether totals are the scenarios' own. On someone else's broker only growth is.
    pub fn private(&self) -> bool {
        self.shown().all(|run| run.broker.private || run.checkpoints.is_empty())
    }

    /// The gauge on which memory can be split by cause.
    pub fn memory_gauge(&self) -> Option<Gauge> {
        self.costs().iter().filter_map(|metric| Some(metric.gauge()?.1)).find(|gauge| gauge.is_memory())
    }

    /// The three costs that decide a design, each by the metric that these scenarios can be compared on.
    pub fn costs(&self) -> Vec<Metric> {
        let steady = self.complete().all(|run| run.steady().is_ok());
        let totals = [
            Metric::Gauge(if steady { Scope::Steady } else { Scope::Peak }, Gauge::MemoryRssBytes),
            Metric::Gauge(Scope::Largest, Gauge::ErlangProcesses),
            Metric::Gauge(Scope::Largest, Gauge::FileDescriptors),
        ];
        let with_gateways = self.private() && self.complete().any(Run::has_gateway);
        let cost = |total: Metric| if with_gateways { total.with_gateways() } else { own_share(total, self.private()) };
        let costs = totals.into_iter().map(cost);
        costs.filter(|metric| self.complete().all(|run| is_own(metric, run))).collect()
    }
}

fn label(origin: &Origin, with_name: bool) -> String {
    let last = |key: &str| key.rsplit('.').next().unwrap_or(key).to_owned();
    let points = origin.sweep.iter().map(|(key, value)| {
        // Several sections of a scenario have a `count`.
        let clear = last(key) != "count" && origin.sweep.keys().filter(|other| last(other) == last(key)).count() == 1;
        format!("{}={value}", if clear { last(key) } else { key.clone() })
    });
    chain!(with_name.then(|| origin.name.clone()), origin.variant.clone(), points).join(", ")
}

/// The results of several commands as one comparison. Scenarios that share a name get `@SOURCE` after it, because
/// nothing says that they are repeats of one another.
pub fn combine(sources: &[(String, Results)]) -> Results {
    let Some((first_source, first)) = sources.first() else { return Results::default() };
    let mut runs = Vec::new();
    for (source, results) in sources {
        let elsewhere = sources.iter().filter(|(other, _)| other != source).flat_map(|(_, other)| &other.runs);
        for mut run in results.runs.iter().cloned() {
            if elsewhere.clone().any(|other| other.scenario == run.scenario) {
                run.scenario = format!("{}@{source}", run.scenario);
                run.origin.name = format!("{}@{source}", run.origin.name);
            }
            if results.host != first.host {
                let Host { cpu, cores, .. } = &results.host;
                run.notes.push(format!("measured on another machine than {first_source}: {cpu}, {cores} cores"));
            }
            runs.push(run);
        }
    }
    let command = ["queuecost", "report"].into_iter().chain(sources.iter().map(|(source, _)| source.as_str()));
    let command = command.map(str::to_owned).collect();
    Results {
        runs,
        command,
        planned_runs: 0,
        interrupted: false,
        gate: None,
        plan: None,
        advice: None,
        ..first.clone()
    }
}
