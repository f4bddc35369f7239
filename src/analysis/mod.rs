//! What saved runs mean: comparisons, thresholds, the gate and the verdict. Pure: no clock and no I/O.

pub mod advice;
pub mod answer;
pub mod breaking_point;
pub mod capacity;
pub mod comparison;
pub mod deletion;
pub mod differences;
pub mod disturbance;
pub mod fit;
pub mod gate;
pub mod rounds;
pub mod stats;
pub mod thresholds;
pub mod verdict;

use std::cmp::Reverse;

use crate::error::{Exit, Result};
use crate::results::{GateSettings, Results, Run};
use advice::Advice;
use comparison::{Comparison, ScenarioRuns};
use gate::Gate;
use thresholds::Check;
use verdict::Failure;

/// Everything that the outputs say about some results.
pub struct Analysis<'a> {
    pub results: &'a Results,
    pub comparison: Comparison<'a>,
    pub thresholds: Vec<Check>,
    pub gate: Option<Gate<'a>>,
    /// Present when a plan was asked for: the plan, or why the runs cannot give one.
    pub plan: Option<Result<capacity::Plan>>,
    pub advice: Option<Advice<'a>>,
    /// The verdict, which every output shows. The one that decides the exit code is first; none is a pass.
    pub failures: Vec<Failure>,
}

impl<'a> Analysis<'a> {
    pub fn of(results: &'a Results) -> Self {
        let comparison = Comparison::of(results);
        let gate = results.gate.as_ref().map(|settings| Gate::within(&comparison, settings));
        Self::judged(results, comparison, gate)
    }

    /// The candidate's results, gated against those of an earlier command.
    pub fn against(baseline: &'a Results, candidate: &'a Results, settings: &GateSettings) -> Result<Self> {
        Ok(Self::judged(candidate, Comparison::of(candidate), Some(Gate::between(baseline, candidate, settings)?)))
    }

    /// Several commands' results side by side. A gate or a plan that failed in one of them fails here too.
    pub fn of_combined(combined: &'a Results, sources: &[(String, Results)]) -> Self {
        let mut analysis = Self::of(combined);
        for (_, results) in sources {
            analysis.fail(Analysis::of(results).failures.into_iter().filter(|it| !it.follows_from_a_run()));
        }
        analysis
    }

    fn judged(results: &'a Results, comparison: Comparison<'a>, gate: Option<Gate<'a>>) -> Self {
        let plan = results.plan.is_some().then(|| capacity::plan(results));
        if let Some(question) = &results.advice {
            // An alternative that fails is a finding.
            let advice = Advice::of(question, &results.runs);
            let failures = Vec::from_iter(verdict::of_command(results).or_else(|| verdict::of_advice(&advice)));
            return Self {
                results,
                comparison,
                thresholds: Vec::new(),
                gate: None,
                plan,
                advice: Some(advice),
                failures,
            };
        }
        let thresholds = thresholds::check(&comparison);
        let mut analysis = Self { results, comparison, thresholds, gate, plan, advice: None, failures: Vec::new() };

        let mut failures = Vec::from_iter(verdict::of_command(results));
        for scenario in &analysis.comparison.scenarios {
            failures.extend(scenario.runs.iter().flat_map(|run| verdict::of_run(scenario, run)));
        }
        for scenario in analysis.earlier_baselines() {
            let incomplete = scenario.runs.iter().filter_map(|run| verdict::incomplete(scenario, run));
            failures.extend(incomplete.map(|it| Failure { subject: format!("in the baseline, {}", it.subject), ..it }));
        }
        failures.extend(verdict::of_thresholds(&analysis.thresholds));
        failures.extend(analysis.gate.iter().flat_map(verdict::of_gate));
        failures.extend(analysis.plan.iter().flat_map(verdict::of_plan));
        analysis.fail(failures);
        analysis
    }

    fn fail(&mut self, failures: impl IntoIterator<Item = Failure>) {
        self.failures.extend(failures);
        self.failures.sort_by_key(|failure| Reverse(failure.exit()));
    }

    pub fn exit(&self) -> Exit {
        self.failures.first().map_or(Exit::Done, Failure::exit)
    }

    pub fn planned(&self) -> Option<&capacity::Plan> {
        self.plan.as_ref()?.as_ref().ok()
    }

    /// The gate's baselines that another command measured.
    pub fn earlier_baselines(&self) -> impl Iterator<Item = &ScenarioRuns<'a>> {
        let is_own = |run: &Run| self.results.runs.first().is_some_and(|first| std::ptr::eq(first, run));
        let baselines = self.gate.iter().flat_map(|gate| &gate.pairs).map(|pair| &pair.baseline);
        baselines.filter(move |scenario| !is_own(scenario.runs[0]))
    }
}
