//! `summary.csv`, `comparison.csv` and `samples.csv`.

use itertools::{Itertools, chain};
use strum::IntoEnumIterator;

use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::analysis::stats::{Estimate, RUNS_FOR_INTERVAL};
use crate::results::{Figure, Gauge, Metric, Phase, RATE_KEY, Results, Run, Scope, Signal, Timing, metric};

/// Records as a CSV file. Users' text must have passed through [`text`].
pub fn encode(records: impl IntoIterator<Item = Vec<String>>) -> Vec<u8> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for record in records {
        writer.write_record(record).expect("records are of equal length, and go to memory");
    }
    writer.into_inner().expect("memory needs no flushing")
}

/// Text that a spreadsheet would take for a formula gets an apostrophe before it.
pub fn text(text: &str) -> String {
    let formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if formula { format!("'{text}") } else { text.to_owned() }
}

/// Six decimals at most, with no exponent. Empty if not measured.
pub fn number(value: Option<f64>) -> String {
    let digits = |value: f64| format!("{value:.6}").trim_end_matches('0').trim_end_matches('.').to_owned();
    value.filter(|value| value.is_finite()).map(digits).unwrap_or_default()
}

pub fn header(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| (*name).to_owned()).collect()
}

/// What is known of a run in words. The words go in the `unit` column, so that values stay numbers.
fn facts(run: &Run) -> Vec<(&'static str, String)> {
    let mut facts = vec![("run.status", run.status.to_string())];
    facts.extend(run.reasons.iter().map(|reason| ("run.reason", text(reason))));
    facts.push(("broker.rabbitmq_version", text(&run.broker.rabbitmq_version)));
    facts.push(("broker.erlang_version", text(&run.broker.erlang_version)));
    facts.retain(|(_, words)| !words.is_empty());
    facts
}

/// Whether a metric has a row: it was measured, or its phase ran and the gap should show.
fn listed(metric: &Metric, run: &Run) -> bool {
    use Figure::*;
    let ran = |phase| run.checkpoint(phase).is_some() || run.span(phase).is_some();
    let due = match *metric {
        Metric::Gauge(Scope::At(phase), _) => ran(phase),
        Metric::Gauge(Scope::PerWaitingMessage, _) => false,
        Metric::Gauge(..) | Metric::Steady(_) | Metric::OldestWaiting | Metric::Figure(DeclareTime) => {
            ran(Phase::Declared)
        }
        Metric::Figure(ConnectTime | BrokerIdleCpu) => ran(Phase::Connected),
        Metric::Timing(Timing::Latency | Timing::Completion | Timing::SendLag, _)
        | Metric::Figure(TargetRate | PublishedRate | AckedRate)
        | Metric::Figure(BrokerCpuPerMessage | GeneratorCpuPerMessage | GeneratorPeakRss) => ran(Phase::Loaded),
        Metric::Figure(RestartTime) => ran(Phase::Operations),
        Metric::Figure(DeleteTime) => ran(Phase::Deleted),
        Metric::MaxRate => run.search.as_ref().is_some_and(|search| search.key == RATE_KEY),
        Metric::MaxValue => run.search.is_some(),
        _ => false,
    };
    due || metric.read(run).is_some()
}

pub fn summary(results: &Results) -> Vec<u8> {
    let mut records = vec![header(&["scenario", "repeat", "metric", "unit", "value"])];
    for run in &results.runs {
        let mut push = |metric: &str, unit, value| {
            records.push(vec![text(&run.scenario), run.repeat.to_string(), metric.to_owned(), unit, number(value)]);
        };
        for (name, words) in facts(run) {
            push(name, words, Some(1.0));
        }
        for metric in metric::of([run]).filter(|metric| listed(metric, run)) {
            push(&metric.to_string(), metric.unit().to_string(), metric.read(run));
        }
    }
    encode(records)
}

pub fn comparison(comparison: &Comparison) -> Vec<u8> {
    let scenarios = &comparison.scenarios;
    let intervals = scenarios.iter().any(|scenario| scenario.runs.len() >= RUNS_FOR_INTERVAL);
    let mut names = header(&["metric", "unit"]);
    let mut name = |suffixes: &[&str]| {
        names.extend(scenarios.iter().flat_map(|scenario| suffixes.iter().map(|suffix| text(scenario.name) + suffix)));
    };
    name(&[""]);
    name(&[" ratio"]);
    if intervals {
        name(&[" low", " high", " ratio low", " ratio high"]);
    }

    let width = names.len();
    let mut records = vec![names];
    for fact in comparison.runs().flat_map(facts).unique() {
        let holders = |scenario: &ScenarioRuns| scenario.runs.iter().filter(|run| facts(run).contains(&fact)).count();
        let record = chain([fact.0.to_owned(), fact.1.clone()], scenarios.iter().map(|it| holders(it).to_string()));
        records.push(record.pad_using(width, |_| String::new()).collect());
    }
    for metric in metric::of(comparison.runs()).filter(|metric| comparison.runs().any(|run| listed(metric, run))) {
        let figures = scenarios.iter().map(|scenario| scenario.estimate(&metric)).collect_vec();
        let ratios = scenarios.iter().map(|scenario| comparison.ratio(scenario, &metric)).collect_vec();
        let mut record = vec![metric.to_string(), metric.unit().to_string()];
        record.extend(figures.iter().chain(&ratios).map(|estimate| number(estimate.map(|it| it.value))));
        if intervals {
            let ends = |estimate: Option<Estimate>| {
                let interval = estimate.and_then(|estimate| estimate.interval);
                [number(interval.map(|it| it.low)), number(interval.map(|it| it.high))]
            };
            record.extend(figures.into_iter().interleave(ratios).flat_map(ends));
        }
        records.push(record);
    }
    encode(records)
}

pub fn samples(results: &Results) -> Vec<u8> {
    let mut names = header(&["scenario", "repeat", "elapsed_s", "phase", "node"]);
    names.extend(Gauge::iter().map(|gauge| gauge.to_string()).chain(Signal::iter().map(|signal| signal.to_string())));
    names.extend(header(&["status", "rabbitmq_version", "erlang_version"]));
    let records = results.runs.iter().flat_map(|run| {
        run.series.0.iter().map(move |row| {
            let elapsed = number(Some(row.elapsed_s));
            Vec::from_iter(chain!(
                [text(&run.scenario), run.repeat.to_string(), elapsed, row.phase.to_string(), text(&row.node)],
                Gauge::iter().map(|gauge| number(row.gauges.get(&gauge).copied())),
                Signal::iter().map(|signal| number(row.signals.get(&signal).copied())),
                [run.status.to_string(), text(&run.broker.rabbitmq_version), text(&run.broker.erlang_version)],
            ))
        })
    });
    encode(chain([names], records))
}
