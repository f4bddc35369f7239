//! Runs grouped by scenario, and each scenario's figures next to the first one's.

use indexmap::{IndexMap, IndexSet};

use super::stats::{self, Estimate};
use crate::results::metric::{MEMORY_NOISE_BYTES, Metric, Scope};
use crate::results::{Gauge, Origin, Results, Run, Status};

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
    pub fn complete(&self) -> impl Iterator<Item = &'a Run> {
        self.runs.iter().copied().filter(|run| run.status == Status::Complete)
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
    pub fn values(&self, read: impl Fn(&Run) -> Option<f64>) -> Vec<f64> {
        self.complete().filter_map(read).collect()
    }

    pub fn mean(&self, read: impl Fn(&Run) -> Option<f64>) -> Option<f64> {
        stats::average(&self.values(read))
    }

    pub fn estimate(&self, read: impl Fn(&Run) -> Option<f64>) -> Option<Estimate> {
        stats::mean(&self.values(read))
    }

    /// The runs whose figures a table shows: the complete ones or, marked as such, all that there are.
    pub fn shown(&self) -> impl Iterator<Item = &'a Run> {
        let any_complete = self.complete().next().is_some();
        self.runs.iter().copied().filter(move |run| !any_complete || run.status == Status::Complete)
    }

    /// Absent where it would mislead: on a figure that is not each scenario's own, or to a growth that is only noise.
    pub fn ratio_to(&self, baseline: &ScenarioRuns, metric: &Metric) -> Option<Estimate> {
        let read = |run: &Run| metric.read(run);
        let memory_growth = matches!(metric.gauge, Some((Scope::Growth, gauge)) if gauge.is_memory());
        let comparable = self.complete().chain(baseline.complete()).all(|run| is_own(metric, run));
        if !comparable || (memory_growth && baseline.mean(read)? < MEMORY_NOISE_BYTES) {
            return None;
        }
        stats::ratio(&baseline.values(read), &self.values(read))
    }
}

/// Whether a figure is the scenario's own doing. On a broker that was not started for it only growth is, and not that
/// of RSS or Erlang's total: a used node first fills the memory that earlier work has freed.
pub fn is_own(metric: &Metric, run: &Run) -> bool {
    match metric.gauge.filter(|_| !run.broker.private) {
        None => true,
        Some((Scope::Growth | Scope::PerWaitingMessage, Gauge::MemoryObjectsBytes)) => {
            run.broker.version().erlang_total_is_real()
        }
        Some((Scope::Growth | Scope::PerWaitingMessage, gauge)) => !gauge.is_memory(),
        Some(_) => false,
    }
}

/// The metric that stands for a total on a broker that is not private.
pub fn own_share(metric: &'static Metric, private: bool) -> &'static Metric {
    match metric.gauge.filter(|_| !private) {
        None => metric,
        Some((_, gauge)) => Scope::Growth.of(if gauge.is_memory() { Gauge::MemoryObjectsBytes } else { gauge }),
    }
}

pub struct Comparison<'a> {
    /// In the order of their first runs. The first is the baseline.
    pub scenarios: Vec<ScenarioRuns<'a>>,
}

impl<'a> Comparison<'a> {
    pub fn of(results: &'a Results) -> Self {
        let mut by_name: IndexMap<&str, Vec<&Run>> = IndexMap::new();
        for run in &results.runs {
            by_name.entry(&run.scenario).or_default().push(run);
        }
        let origins: Vec<&Origin> = by_name.values().map(|runs| &runs[0].origin).collect();
        let with_name = origins.len() == 1 || origins.iter().any(|origin| origin.name != origins[0].name);
        let labels: IndexSet<String> = origins.iter().map(|origin| label(origin, with_name)).collect();
        let distinct = labels.len() == by_name.len() && !labels.contains("");
        let scenario = |(index, (name, runs)): (usize, (&'a str, _))| ScenarioRuns {
            name,
            label: if distinct { labels[index].clone() } else { name.to_owned() },
            runs,
        };
        Self { scenarios: by_name.into_iter().enumerate().map(scenario).collect() }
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

    /// Whether totals are the scenarios' own. On someone else's broker only growth is.
    pub fn private(&self) -> bool {
        let measured = self.scenarios.iter().flat_map(ScenarioRuns::shown).filter(|run| !run.checkpoints.is_empty());
        measured.into_iter().all(|run| run.broker.private)
    }

    /// The gauge on which memory can be split by cause.
    pub fn memory_gauge(&self) -> Option<Gauge> {
        self.costs().into_iter().find(|(gauge, _)| gauge.is_memory()).and_then(|(_, metric)| Some(metric.gauge?.1))
    }

    /// The three costs that decide a design, each by the metric that these scenarios can be compared on.
    pub fn costs(&self) -> Vec<(Gauge, &'static Metric)> {
        let steady = self.complete().all(|run| run.steady().is_ok());
        let totals = [
            (if steady { Scope::Steady } else { Scope::Peak }, Gauge::MemoryRssBytes),
            (Scope::Largest, Gauge::ErlangProcesses),
            (Scope::Largest, Gauge::FileDescriptors),
        ];
        let costs = totals.into_iter().map(|(scope, gauge)| (gauge, own_share(scope.of(gauge), self.private())));
        costs.filter(|(_, metric)| self.complete().all(|run| is_own(metric, run))).collect()
    }
}

fn label(origin: &Origin, with_name: bool) -> String {
    let last = |key: &str| key.rsplit('.').next().unwrap_or(key).to_owned();
    let points = origin.sweep.iter().map(|(key, value)| {
        // Several sections of a scenario have a `count`.
        let clear = last(key) != "count" && origin.sweep.keys().filter(|other| last(other) == last(key)).count() == 1;
        format!("{}={value}", if clear { last(key) } else { key.clone() })
    });
    let name = with_name.then(|| origin.name.clone());
    name.into_iter().chain(origin.variant.clone()).chain(points).collect::<Vec<_>>().join(", ")
}

/// The results of several commands as one comparison. Scenarios that share a name get `@SOURCE` after it, because
/// nothing says that they are repeats of one another.
pub fn combine(sources: &[(String, Results)]) -> Results {
    let mut holders: IndexMap<&str, IndexSet<&str>> = IndexMap::new();
    for (source, results) in sources {
        for run in &results.runs {
            holders.entry(&run.scenario).or_default().insert(source);
        }
    }
    let Some((first_source, first)) = sources.first() else { return Results::default() };
    let mut runs = Vec::new();
    for (source, results) in sources {
        for mut run in results.runs.iter().cloned() {
            if holders[run.scenario.as_str()].len() > 1 {
                run.scenario = format!("{}@{source}", run.scenario);
                run.origin.name = format!("{}@{source}", run.origin.name);
            }
            if results.host != first.host {
                let host = &results.host;
                run.notes.push(format!(
                    "measured on another machine than {first_source}: {}, {} cores",
                    host.cpu, host.cores
                ));
            }
            runs.push(run);
        }
    }
    let command = ["queuecost", "report"].into_iter().chain(sources.iter().map(|(source, _)| source.as_str()));
    let command = command.map(str::to_owned).collect();
    Results { runs, command, planned_runs: 0, interrupted: false, gate: None, plan: None, ..first.clone() }
}
