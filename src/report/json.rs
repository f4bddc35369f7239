//! `summary.json` and `--json`: figures and verdicts for programs, described by `docs/schemas/summary.schema.json`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use super::document::Document;
use super::verdicts;
use crate::analysis::Analysis;
use crate::analysis::advice::Advice;
use crate::analysis::capacity::Plan;
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::analysis::differences::Difference;
use crate::analysis::gate::{self, Judgement, Verdict};
use crate::analysis::stats::{Estimate, Interval};
use crate::analysis::thresholds::Check;
use crate::results::{Accounts, BrokerInfo, Host, Metric, Run, Search, Shape, Status, metric};

/// Raised when a field is removed or changes its meaning.
const SCHEMA_VERSION: u32 = 1;

/// The figures and verdicts of one queuecost command.
#[derive(Serialize, JsonSchema)]
struct Summary<'a> {
    schema_version: u32,
    queuecost_version: &'a str,
    /// RFC 3339, in UTC.
    started_at: &'a str,
    host: &'a Host,
    /// 0 passed, 1 failed, 3 not valid, 4 inconclusive under --strict, 130 interrupted.
    exit_code: u8,
    /// The same in one line, with the first reason.
    verdict: String,
    /// Every reason for failing, and then the doubts.
    findings: Vec<String>,
    /// The answer in words, a paragraph each.
    answer: Vec<String>,
    /// Ratios are to the first. From `compare`, these are the candidate's.
    scenarios: Vec<Scenario<'a>>,
    thresholds: &'a [Check],
    gate: Option<Gate<'a>>,
    plan: Option<&'a Plan>,
    advice: Option<&'a Advice<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Scenario<'a> {
    name: &'a str,
    /// The worst of its runs'.
    status: Status,
    shape: Shape,
    runs: Vec<Repeat<'a>>,
    /// By name. Only complete runs count, and a metric that none of them measured is left out.
    #[schemars(with = "IndexMap<String, Figure>")]
    metrics: IndexMap<Metric, Figure>,
}

#[derive(Serialize, JsonSchema)]
struct Repeat<'a> {
    repeat: u32,
    status: Status,
    reasons: &'a [String],
    notes: &'a [String],
    broker: &'a BrokerInfo,
    messages: Option<Accounts>,
    search: Option<&'a Search>,
}

#[derive(Serialize, JsonSchema)]
struct Figure {
    unit: String,
    /// The mean of `values`.
    value: f64,
    /// At 95% confidence, with three values or more.
    interval: Option<Interval>,
    values: Vec<f64>,
    ratio: Option<Estimate>,
}

#[derive(Serialize, JsonSchema)]
struct Gate<'a> {
    verdict: Verdict,
    strict: bool,
    pairs: Vec<Pair<'a>>,
    only_in_baseline: &'a [&'a str],
    only_in_candidate: &'a [&'a str],
}

#[derive(Serialize, JsonSchema)]
struct Pair<'a> {
    baseline: &'a str,
    candidate: &'a str,
    verdict: Verdict,
    /// A side had one run, so the tolerance alone decided.
    noise_unknown: bool,
    /// How many runs latency is judged without, because other programs took more of the machine than usual.
    disturbed_runs: usize,
    baseline_runs: Vec<Repeat<'a>>,
    differences: &'a [Difference],
    metrics: &'a [Judgement],
}

pub fn render(analysis: &Analysis) -> String {
    let (results, comparison) = (analysis.results, &analysis.comparison);
    pretty(&Summary {
        schema_version: SCHEMA_VERSION,
        queuecost_version: &results.queuecost_version,
        started_at: &results.started_at,
        host: &results.host,
        exit_code: analysis.exit().code(),
        verdict: verdicts::verdict(analysis).text,
        findings: verdicts::findings(analysis).into_iter().map(|finding| finding.text).collect(),
        answer: Document::of(analysis).answer,
        advice: analysis.advice.as_ref(),
        plan: analysis.planned(),
        scenarios: comparison.scenarios.iter().map(|scenario| summarise(comparison, scenario)).collect(),
        thresholds: &analysis.thresholds,
        gate: analysis.gate.as_ref().map(|gate| Gate {
            verdict: gate.verdict(),
            strict: gate.strict,
            pairs: gate.pairs.iter().map(pair).collect(),
            only_in_baseline: &gate.missing,
            only_in_candidate: &gate.added,
        }),
    })
}

pub fn schema() -> String {
    let settings = schemars::generate::SchemaSettings::draft2020_12().for_serialize();
    pretty(&settings.into_generator().into_root_schema_for::<Summary>())
}

pub fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("every key is a string") + "\n"
}

fn summarise<'a>(comparison: &Comparison, scenario: &ScenarioRuns<'a>) -> Scenario<'a> {
    let figure = |metric: Metric| {
        let Estimate { value, interval } = scenario.estimate(&metric)?;
        let (values, ratio) = (scenario.values(&metric), comparison.ratio(scenario, &metric));
        Some((metric.clone(), Figure { unit: metric.unit().to_string(), value, interval, values, ratio }))
    };
    Scenario {
        name: scenario.name,
        status: scenario.status(),
        shape: scenario.typical().shape,
        runs: repeats(scenario),
        metrics: metric::of(scenario.runs.iter().copied()).filter_map(figure).collect(),
    }
}

fn repeats<'a>(scenario: &ScenarioRuns<'a>) -> Vec<Repeat<'a>> {
    let repeat = |run: &&'a Run| Repeat {
        repeat: run.repeat,
        status: run.status,
        reasons: &run.reasons,
        notes: &run.notes,
        broker: &run.broker,
        messages: run.accounts,
        search: run.search.as_ref(),
    };
    scenario.runs.iter().map(repeat).collect()
}

fn pair<'a>(pair: &'a gate::Pair) -> Pair<'a> {
    Pair {
        baseline: pair.baseline.name,
        candidate: pair.candidate.name,
        verdict: pair.verdict(),
        noise_unknown: pair.noise_unknown(),
        disturbed_runs: pair.disturbed_runs(),
        baseline_runs: repeats(&pair.baseline),
        differences: &pair.differences,
        metrics: &pair.judgements,
    }
}
