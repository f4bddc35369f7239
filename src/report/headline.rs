//! The main table: the figures that matter in these scenarios, each with its ratio to the first scenario's.

use super::format;
use super::table::{Kind, Table, Tone};
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::analysis::stats::{self, CONFIDENCE, RUNS_FOR_INTERVAL};
use crate::results::metric::{self, Metric, Scope, Unit};
use crate::results::steady::Steady;
use crate::results::{Gauge, Phase, Run, Status, Timing};

/// The three costs that decide a design, as a sentence names them.
pub const COSTS: [(Gauge, &str); 3] = [
    (Gauge::MemoryRssBytes, "memory"),
    (Gauge::ErlangProcesses, "Erlang processes"),
    (Gauge::FileDescriptors, "file descriptors"),
];

/// A row appears once some run has measured it and meets this condition, which keeps the usual table short.
#[derive(Clone, Copy)]
enum When {
    Measured,
    Above(f64),
    Run(fn(&Run) -> bool),
}

const ROWS: &[(&str, &str, When)] = &[
    ("Memory (RSS), peak", "peak.memory_rss_bytes", When::Measured),
    ("Memory (RSS), steady", "steady.memory_rss_bytes", When::Measured),
    ("Memory (Erlang), total", "largest.memory_erlang_bytes", When::Measured),
    ("Memory (objects), growth", "growth.memory_objects_bytes", When::Run(shared)),
    ("Memory (RSS), growth", "growth.memory_rss_bytes", When::Run(shared)),
    ("Erlang processes, total", "largest.erlang_processes", When::Measured),
    ("Erlang processes, growth", "growth.erlang_processes", When::Run(shared)),
    ("File descriptors, total", "largest.file_descriptors", When::Measured),
    ("File descriptors, growth", "growth.file_descriptors", When::Run(shared)),
    ("Bindings", "topology.bindings", When::Run(|run| run.shape.bindings > 2 * run.shape.queues)),
    ("Disk used, growth", "growth.disk_used_bytes", When::Run(|run| backlog(run) || queued(run))),
    ("RSS per waiting message", "per_waiting_message.memory_rss_bytes", When::Measured),
    ("Disk per waiting message", "per_waiting_message.disk_used_bytes", When::Measured),
    ("Broker CPU, of one core", "broker.cpu_percent", When::Measured),
    ("Broker CPU per message", "broker.cpu_us_per_msg", When::Measured),
    ("Highest rate that held", "search.max_rate_per_s", When::Measured),
    ("Target rate", "rate.target_per_s", When::Run(|run| apart(run, "rate.target_per_s", "rate.acked_per_s"))),
    ("Published", "rate.published_per_s", When::Run(|run| apart(run, "rate.published_per_s", "rate.acked_per_s"))),
    ("Throughput (acked)", "rate.acked_per_s", When::Measured),
    ("Latency p50", "latency.p50_ms", When::Measured),
    ("Latency p99", "latency.p99_ms", When::Measured),
    ("Other clients' p50", "others_latency.p50_ms", When::Measured),
    ("Other clients' p99", "others_latency.p99_ms", When::Measured),
    ("Prefetch buffer wait p99", "buffer_wait.p99_ms", When::Run(works)),
    ("Completion p50", "completion.p50_ms", When::Run(works)),
    ("Completion p99", "completion.p99_ms", When::Run(works)),
    ("Smallest worker share", "workers.min_share_percent", When::Run(competing)),
    ("Largest worker share", "workers.max_share_percent", When::Run(competing)),
    ("Workers idle", "workers.idle_percent", When::Run(works)),
    ("Hottest queue over mean", "queues.hottest_over_mean", When::Run(uneven)),
    ("Peak queue depth", "peak.queue_depth", When::Run(|run| backlog(run) || queued(run))),
    ("Oldest waiting message", "peak.oldest_waiting_s", When::Above(1.0)),
    ("Time to fill", "time.fill_s", When::Measured),
    ("Time to drain", "time.drain_s", When::Run(|run| backlog(run) || queued(run))),
    ("Publishers blocked", "time.blocked_s", When::Above(0.0)),
    ("Consumer crashes", "consumers.crashes", When::Above(0.0)),
    ("Consumer timeouts", "consumers.timeouts", When::Above(0.0)),
    ("Reconnects", "clients.reconnects", When::Above(0.0)),
    ("Gap in service", "time.service_gap_s", When::Measured),
    ("Clients that came and went", "churn.clients", When::Measured),
    ("Abandoned queues", "churn.abandoned_queues", When::Measured),
    ("Queues left after the load", "drained.queues", When::Run(Run::has_churn)),
    ("Declare latency p50", "declare.p50_ms", When::Measured),
    ("Declare latency p99", "declare.p99_ms", When::Measured),
    ("Time to declare", "time.declare_s", When::Above(2.0)),
    ("Time to restart", "time.restart_s", When::Measured),
    ("Messages before restart", "restart.messages_before", When::Measured),
    ("Messages that survived", "restart.messages_survived", When::Measured),
    ("Prometheus series", "probe.prometheus_series", When::Measured),
    ("Time to scrape", "probe.scrape_s", When::Measured),
    ("Time to list queues", "probe.list_queues_s", When::Measured),
];

/// The value of a metric whose name is written in this crate.
pub fn read(run: &Run, name: &str) -> Option<f64> {
    known(name).read(run)
}

pub fn known(name: &str) -> &'static Metric {
    metric::named(name).expect("the report names only metrics of the catalogue")
}

fn above(run: &Run, name: &str, least: f64) -> bool {
    read(run, name).is_some_and(|value| value > least)
}

fn apart(run: &Run, a: &str, b: &str) -> bool {
    read(run, a).is_some_and(|a| read(run, b).is_none_or(|b| (a - b).abs() > 0.02 * a))
}

fn shared(run: &Run) -> bool {
    !run.broker.private
}

fn backlog(run: &Run) -> bool {
    run.checkpoint(Phase::Backlog).is_some()
}

fn queued(run: &Run) -> bool {
    let turned_away = ["messages.dropped", "messages.rejected", "messages.remaining"];
    above(run, "peak.oldest_waiting_s", 1.0) || turned_away.iter().any(|name| above(run, name, 0.0))
}

/// Whether consumers spend time on a message.
fn works(run: &Run) -> bool {
    let mean_us = |timing| run.histograms.get(&timing).map(|histogram| histogram.0.mean());
    let (started, ended) = (Timing::Latency, Timing::Completion);
    mean_us(started).zip(mean_us(ended)).is_some_and(|(started, ended)| ended - started > 500.0)
}

fn competing(run: &Run) -> bool {
    run.shape.consumers > run.shape.queues
}

fn uneven(run: &Run) -> bool {
    above(run, "queues.hottest_over_mean", 1.5) || read(run, "others_latency.p99_ms").is_some()
}

/// The label and metric of each row that these scenarios call for. The first is the headline.
pub fn rows(comparison: &Comparison) -> Vec<(String, &'static Metric)> {
    let runs = || comparison.scenarios.iter().flat_map(ScenarioRuns::shown);
    let wanted = |run: &Run, name: &str, when: When| match (read(run, name), when) {
        (None, _) => false,
        (Some(_), When::Measured) => true,
        (Some(value), When::Above(least)) => value > least,
        (Some(_), When::Run(holds)) => holds(run),
    };
    let whole = ROWS.iter().filter(|(_, name, when)| runs().any(|run| wanted(run, name, *when)));
    let mut rows: Vec<_> = whole.map(|&(label, name, _)| (label.to_owned(), known(name))).collect();
    for group in metric::groups(runs()) {
        let parts = || runs().filter_map(|run| run.group(group));
        let own = ROWS.iter().filter(|(_, name, when)| parts().any(|part| wanted(part, name, *when)));
        rows.extend(
            own.filter_map(|(label, name, _)| Some((format!("{group}: {label}"), known(name).of_group(group)?))),
        );
    }
    if !comparison.private() {
        let costs = comparison.costs();
        rows.sort_by_key(|(_, metric)| !costs.iter().any(|(_, cost)| cost.name == metric.name));
    }
    rows
}

pub fn table(comparison: &Comparison) -> Option<Table> {
    let scenarios = &comparison.scenarios;
    // With no complete run of the first scenario there is nothing to take a ratio to.
    let ratios = scenarios.len() > 1 && scenarios[0].complete().next().is_some();
    let mut columns = vec![("", Kind::Label)];
    for (index, scenario) in scenarios.iter().enumerate() {
        columns.push((&scenario.label, Kind::Figure));
        columns.extend((ratios && index > 0).then_some(("ratio", Kind::Ratio)));
    }
    let mut table = Table::new(if scenarios.len() > 1 { "Comparison" } else { "Figures" }, columns);
    let mut push = |tone, label: &str, cells: &dyn Fn(&ScenarioRuns) -> (String, String)| {
        let both = scenarios.iter().map(cells).enumerate();
        table.push(
            tone,
            label,
            both.flat_map(|(index, (figure, ratio))| {
                [figure].into_iter().chain((ratios && index > 0).then_some(ratio))
            }),
        );
    };

    if scenarios.iter().any(|scenario| scenario.status() != Status::Complete) {
        push(Tone::Bad, "Status", &|scenario| (status(scenario), String::new()));
    }
    let broker = |scenario: &ScenarioRuns| scenario.typical().broker.rabbitmq_version.clone();
    if scenarios.iter().any(|scenario| broker(scenario) != broker(&scenarios[0])) {
        push(Tone::Plain, "RabbitMQ", &|scenario| (broker(scenario), String::new()));
    }
    push(Tone::Plain, "Queues", &|scenario| (format::count(scenario.typical().shape.queues), String::new()));
    push(Tone::Plain, "Connections", &|scenario| (format::count(scenario.typical().shape.connections), String::new()));
    let rows = rows(comparison);
    for (index, (label, metric)) in rows.iter().enumerate() {
        let steady = matches!(metric.gauge, Some((Scope::Steady, _)));
        let estimated = steady && scenarios.iter().any(estimated);
        let label = if estimated { format!("{label} (estimate)") } else { label.clone() };
        let tone = if index == 0 || (steady && comparison.private()) { Tone::Headline } else { Tone::Plain };
        push(tone, &label, &|scenario| {
            let figure = stats::mean(&scenario.shown().filter_map(|run| metric.read(run)).collect::<Vec<_>>());
            let figure =
                figure.map_or_else(|| format::ABSENT.to_owned(), |figure| format::estimate(figure, metric.unit));
            (figure, comparison.ratio(scenario, metric).map(format::ratio).unwrap_or_default())
        });
        if estimated {
            push(Tone::Plain, "Steady, interval", &|scenario| (steady_interval(scenario), String::new()));
        }
    }
    table.notes = notes(comparison, ratios);
    (!rows.is_empty()).then_some(table)
}

fn estimated(scenario: &ScenarioRuns) -> bool {
    scenario.shown().any(|run| run.steady().is_ok_and(|steady| !steady.measured()))
}

fn steady_interval(scenario: &ScenarioRuns) -> String {
    let end = |end: fn(Steady) -> f64| {
        let ends: Vec<_> = scenario.shown().filter_map(|run| run.steady().ok()).map(end).collect();
        Some(format::value(stats::average(&ends)?, Unit::Bytes))
    };
    match end(|steady| steady.low).zip(end(|steady| steady.high)) {
        Some((low, high)) if estimated(scenario) => format::range(&low, &high),
        Some(_) => "measured".to_owned(),
        None => format::ABSENT.to_owned(),
    }
}

fn status(scenario: &ScenarioRuns) -> String {
    match scenario.complete().count() {
        complete if complete == 0 || complete == scenario.runs.len() => scenario.status().to_string(),
        complete => format!("{complete} of {} complete", scenario.runs.len()),
    }
}

fn notes(comparison: &Comparison, ratios: bool) -> Vec<String> {
    let mut notes = vec![
        "The peak is the most that was measured after the baseline, and steady the most that the node reaches if the \
         load goes on for hours. A total is the largest checkpoint."
            .to_owned(),
    ];
    if comparison.scenarios.iter().any(|scenario| scenario.complete().next().is_none()) {
        notes.push("A scenario with no complete run shows what was measured until it ended, with no ratio.".to_owned());
    }
    if ratios {
        notes.push(format!("Each ratio is of its own row, to {}.", comparison.scenarios[0].label));
    }
    if !comparison.private() {
        let memory = match comparison.memory_gauge() {
            Some(_) => "so memory is compared on its objects: what queues, connections and messages hold",
            None => {
                "and only the management API of RabbitMQ 4.1 or later gives a figure free of that, so memory has no ratio"
            }
        };
        notes.push(format!(
            "The broker was not started for this run, so only growth over the baseline is the scenario's own. A used \
             node first fills the RSS that earlier work has freed, {memory}."
        ));
    }
    notes.push(match comparison.scenarios.iter().map(|scenario| scenario.complete().count()).max().unwrap_or(0) {
        runs @ RUNS_FOR_INTERVAL.. => {
            format!("Means of {runs} runs; ± and brackets are {:.0}% confidence intervals.", CONFIDENCE * 100.0)
        }
        0 => return notes,
        1 => format!("Measured once; --repeat {RUNS_FOR_INTERVAL} adds confidence intervals."),
        runs => format!("Means of {runs} runs; --repeat {RUNS_FOR_INTERVAL} adds confidence intervals."),
    });
    notes
}
