//! The main table: the figures that matter in these scenarios, each with its ratio to the first scenario's.

use itertools::{Itertools, chain};

use super::format::{self, ABSENT};
use super::table::{Kind, Table, Tone};
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::analysis::stats::{self, CONFIDENCE, RUNS_FOR_INTERVAL};
use crate::results::Percentile::{P50, P99};
use crate::results::{Cost, Figure, Metric, Phase, Run, Status, metric};
use crate::results::{Figure::*, Gauge::*, Scope::*, Timing::*};

/// A row appears once some run has measured it and meets this condition, which keeps the usual table short.
#[derive(Clone, Copy)]
enum When {
    Measured,
    Above(f64),
    Run(fn(&Run) -> bool),
}

impl When {
    fn holds(self, metric: &Metric, run: &Run) -> bool {
        metric.read(run).is_some_and(|value| match self {
            Self::Measured => true,
            Self::Above(least) => value > least,
            Self::Run(holds) => holds(run),
        })
    }
}

const ROWS: &[(&str, Metric, When)] = &[
    ("Memory (RSS), peak", Metric::Gauge(Peak, MemoryRssBytes), When::Measured),
    ("Memory (RSS), steady", Metric::Gauge(Steady, MemoryRssBytes), When::Measured),
    ("Memory (Erlang), total", Metric::Gauge(Largest, MemoryErlangBytes), When::Measured),
    ("Memory (objects), growth", Metric::Gauge(Growth, MemoryObjectsBytes), When::Run(shared)),
    ("Memory (RSS), growth", Metric::Gauge(Growth, MemoryRssBytes), When::Run(shared)),
    ("Erlang processes, total", Metric::Gauge(Largest, ErlangProcesses), When::Measured),
    ("Erlang processes, growth", Metric::Gauge(Growth, ErlangProcesses), When::Run(shared)),
    ("File descriptors, total", Metric::Gauge(Largest, FileDescriptors), When::Measured),
    ("File descriptors, growth", Metric::Gauge(Growth, FileDescriptors), When::Run(shared)),
    ("Bindings", Metric::Figure(Bindings), When::Run(|run| run.shape.bindings > 2 * run.shape.queues)),
    ("Disk used, growth", Metric::Gauge(Growth, DiskUsedBytes), When::Run(queued)),
    ("RSS per waiting message", Metric::Gauge(PerWaitingMessage, MemoryRssBytes), When::Measured),
    ("Disk per waiting message", Metric::Gauge(PerWaitingMessage, DiskUsedBytes), When::Measured),
    ("Broker CPU, of one core", Metric::Figure(BrokerCpu), When::Measured),
    ("Broker CPU per message", Metric::Figure(BrokerCpuPerMessage), When::Measured),
    ("Gateways' memory (RSS)", Metric::Figure(GatewayPeakRss), When::Measured),
    ("Gateways' file descriptors", Metric::Figure(GatewayFileDescriptors), When::Measured),
    ("Gateways' CPU, of one core", Metric::Figure(GatewayCpu), When::Measured),
    ("With gateways: peak memory", Metric::WithGateways(Cost::PeakRssBytes), When::Run(Run::has_gateway)),
    ("With gateways: steady memory", Metric::WithGateways(Cost::SteadyRssBytes), When::Run(Run::has_gateway)),
    ("With gateways: descriptors", Metric::WithGateways(Cost::FileDescriptors), When::Run(Run::has_gateway)),
    ("With gateways: CPU", Metric::WithGateways(Cost::CpuPercent), When::Run(Run::has_gateway)),
    ("Highest rate that held", Metric::MaxRate, When::Measured),
    ("Target rate", Metric::Figure(TargetRate), When::Run(|run| apart_from_acked(run, TargetRate))),
    ("Published", Metric::Figure(PublishedRate), When::Run(|run| apart_from_acked(run, PublishedRate))),
    ("Throughput (acked)", Metric::Figure(AckedRate), When::Measured),
    ("Latency p50", Metric::Timing(Latency, P50), When::Measured),
    ("Latency p99", Metric::Timing(Latency, P99), When::Measured),
    ("Round trip p50", Metric::Timing(RoundTrip, P50), When::Measured),
    ("Round trip p99", Metric::Timing(RoundTrip, P99), When::Measured),
    ("Requests that timed out", Metric::Figure(ReplyTimeouts), When::Measured),
    ("For offline clients: waiting", Metric::Figure(OfflineWaiting), When::Measured),
    ("For offline clients: dropped", Metric::Figure(OfflineDropped), When::Measured),
    ("Other clients' p50", Metric::Timing(OthersLatency, P50), When::Measured),
    ("Other clients' p99", Metric::Timing(OthersLatency, P99), When::Measured),
    ("Prefetch buffer wait p99", Metric::Timing(BufferWait, P99), When::Run(works)),
    ("Completion p50", Metric::Timing(Completion, P50), When::Run(works)),
    ("Completion p99", Metric::Timing(Completion, P99), When::Run(works)),
    ("Smallest worker share", Metric::Figure(WorkerMinShare), When::Run(competing)),
    ("Largest worker share", Metric::Figure(WorkerMaxShare), When::Run(competing)),
    ("Workers idle", Metric::Figure(WorkerIdle), When::Run(works)),
    ("Hottest queue over mean", Metric::Figure(HottestQueue), When::Run(uneven)),
    ("Peak queue depth", Metric::Gauge(Peak, QueueDepth), When::Run(queued)),
    ("Oldest waiting message", Metric::OldestWaiting, When::Above(1.0)),
    ("Time to fill", Metric::Figure(FillTime), When::Measured),
    ("Time to drain", Metric::Figure(DrainTime), When::Run(queued)),
    ("Publishers blocked", Metric::Figure(BlockedTime), When::Above(0.0)),
    ("Consumer crashes", Metric::Figure(Crashes), When::Above(0.0)),
    ("Consumer timeouts", Metric::Figure(Timeouts), When::Above(0.0)),
    ("Reconnects", Metric::Figure(Reconnects), When::Above(0.0)),
    ("Storm: time to reconnect", Metric::Figure(StormReconnect), When::Measured),
    ("Storm: time to recover", Metric::Figure(StormRecovery), When::Measured),
    ("Storm: failed attempts", Metric::Figure(StormFailedConnects), When::Measured),
    ("Time to connect p50", Metric::Timing(Connect, P50), When::Measured),
    ("Time to connect p99", Metric::Timing(Connect, P99), When::Measured),
    ("Gap in service", Metric::Figure(ServiceGap), When::Measured),
    ("Clients that came and went", Metric::Figure(ChurnedClients), When::Measured),
    ("Abandoned queues", Metric::Figure(AbandonedQueues), When::Measured),
    ("Queues left after the load", Metric::Gauge(At(Phase::Drained), Queues), When::Run(Run::has_churn)),
    ("Declare latency p50", Metric::Timing(Declare, P50), When::Measured),
    ("Declare latency p99", Metric::Timing(Declare, P99), When::Measured),
    ("Time to declare", Metric::Figure(DeclareTime), When::Above(2.0)),
    ("Time to restart", Metric::Figure(RestartTime), When::Measured),
    ("Messages before restart", Metric::Figure(MessagesBeforeRestart), When::Measured),
    ("Messages that survived", Metric::Figure(MessagesSurvived), When::Measured),
    ("Prometheus series", Metric::Figure(PrometheusSeries), When::Measured),
    ("Time to scrape", Metric::Figure(ScrapeTime), When::Measured),
    ("Time to list queues", Metric::Figure(ListQueuesTime), When::Measured),
];

fn above(run: &Run, metric: Metric, least: f64) -> bool {
    When::Above(least).holds(&metric, run)
}

fn apart_from_acked(run: &Run, rate: Figure) -> bool {
    let acked = run.figures.get(&AckedRate);
    run.figures.get(&rate).is_some_and(|rate| acked.is_none_or(|acked| (rate - acked).abs() > 0.02 * rate))
}

fn shared(run: &Run) -> bool {
    !run.broker.private
}

/// Whether messages waited in a queue, or were turned away from one.
fn queued(run: &Run) -> bool {
    let turned_away = run.accounts.map_or(0, |accounts| accounts.dropped + accounts.rejected + accounts.remaining);
    run.checkpoint(Phase::Backlog).is_some()
        || above(run, Metric::OldestWaiting, 1.0)
        || turned_away as f64 > run.figure_or_0(OfflineMessages)
}

/// Whether consumers spend time on a message.
fn works(run: &Run) -> bool {
    let mean_us = |timing| run.histograms.get(&timing).map(|histogram| histogram.0.mean());
    mean_us(Latency).zip(mean_us(Completion)).is_some_and(|(started, ended)| ended - started > 500.0)
}

fn competing(run: &Run) -> bool {
    run.shape.consumers > run.shape.queues
}

fn uneven(run: &Run) -> bool {
    above(run, Metric::Figure(HottestQueue), 1.5) || Metric::Timing(OthersLatency, P99).read(run).is_some()
}

/// The label and metric of each row that these scenarios call for. The first is the headline.
pub fn rows(comparison: &Comparison) -> Vec<(String, Metric)> {
    let whole = ROWS.iter().filter(|(_, metric, when)| comparison.shown().any(|run| when.holds(metric, run)));
    let mut rows = whole.map(|(label, metric, _)| ((*label).to_owned(), metric.clone())).collect_vec();
    for group in metric::groups(comparison.shown()) {
        let parts = || comparison.shown().filter_map(|run| run.group(group));
        let own = ROWS.iter().filter(|(_, metric, when)| parts().any(|part| when.holds(metric, part)));
        rows.extend(own.filter_map(|(label, metric, _)| Some((format!("{group}: {label}"), metric.of_group(group)?))));
    }
    if !comparison.private() {
        let costs = comparison.costs();
        rows.sort_by_key(|(_, metric)| !costs.contains(metric));
    }
    rows
}

pub fn table(comparison: &Comparison) -> Option<Table> {
    let scenarios = &comparison.scenarios;
    // With no complete run of the first scenario there is nothing to take a ratio to.
    let ratios = scenarios.len() > 1 && scenarios[0].any_complete();
    let has_ratio = |scenario: &ScenarioRuns| ratios && scenario.name != scenarios[0].name;
    let mut table = Table::labelled(if scenarios.len() > 1 { "Comparison" } else { "Figures" }, [""]);
    for scenario in scenarios {
        table = table.with(Kind::Figure, [&scenario.label]).with(Kind::Ratio, has_ratio(scenario).then_some("ratio"));
    }
    let mut push = |tone, label: &str, metric: Option<&Metric>, figure: &dyn Fn(&ScenarioRuns) -> String| {
        let cells = scenarios.iter().flat_map(|scenario| {
            let ratio = metric.and_then(|metric| comparison.ratio(scenario, metric)).map(format::ratio);
            chain([figure(scenario)], has_ratio(scenario).then(|| ratio.unwrap_or_default()))
        });
        table.push(tone, label, cells);
    };

    if scenarios.iter().any(|scenario| scenario.status() != Status::Complete) {
        push(Tone::Bad, "Status", None, &status);
    }
    let broker = |scenario: &ScenarioRuns| scenario.typical().broker.rabbitmq_version.clone();
    if !scenarios.iter().map(broker).all_equal() {
        push(Tone::Plain, "RabbitMQ", None, &broker);
    }
    push(Tone::Plain, "Queues", None, &|scenario| format::count(scenario.typical().shape.queues));
    push(Tone::Plain, "Connections", None, &|scenario| format::count(scenario.typical().shape.connections));
    let rows = rows(comparison);
    for (index, (label, metric)) in rows.iter().enumerate() {
        let steady = *metric == Metric::STEADY_MEMORY;
        let estimated = steady && scenarios.iter().any(estimated);
        let label = if estimated { format!("{label} (estimate)") } else { label.clone() };
        let tone = if index == 0 || (steady && comparison.private()) { Tone::Headline } else { Tone::Plain };
        let is_fate = matches!(metric, Metric::Figure(OfflineWaiting | OfflineDropped));
        push(tone, &label, (!is_fate).then_some(metric), &|scenario| {
            scenario.shown_estimate(metric).map_or(ABSENT.to_owned(), |figure| format::estimate(figure, metric.unit()))
        });
        if estimated {
            push(Tone::Plain, "Steady, interval", None, &steady_interval);
        }
    }
    add_notes(&mut table, comparison, ratios);
    (!rows.is_empty()).then_some(table)
}

fn estimated(scenario: &ScenarioRuns) -> bool {
    scenario.shown().any(|run| run.steady().is_ok_and(|steady| !steady.measured()))
}

fn steady_interval(scenario: &ScenarioRuns) -> String {
    let steady = scenario.shown().filter_map(|run| run.steady().ok());
    let (lows, highs): (Vec<_>, Vec<_>) = steady.map(|steady| (steady.low, steady.high)).unzip();
    match stats::average(&lows).zip(stats::average(&highs)) {
        Some((low, high)) if estimated(scenario) => format::range(&format::bytes(low), &format::bytes(high)),
        Some(_) => "measured".to_owned(),
        None => ABSENT.to_owned(),
    }
}

fn status(scenario: &ScenarioRuns) -> String {
    match scenario.complete().count() {
        complete if complete == 0 || complete == scenario.runs.len() => scenario.status().to_string(),
        complete => format!("{complete} of {} complete", scenario.runs.len()),
    }
}

fn add_notes(table: &mut Table, comparison: &Comparison, ratios: bool) {
    table.note(
        "The peak is the most that was measured after the baseline, and steady the most that the node reaches if the \
         load goes on for hours. A total is the largest checkpoint.",
    );
    if !comparison.scenarios.iter().all(ScenarioRuns::any_complete) {
        table.note("A scenario with no complete run shows what was measured until it ended, with no ratio.");
    }
    if ratios {
        table.note(format!("Each ratio is of its own row, to {}.", comparison.scenarios[0].label));
    }
    if comparison.shown().any(Run::erlang_total_is_inflated) {
        table.note(
            "Erlang's total counts buffers that are never touched, for MQTT connections and for any before RabbitMQ \
             4.1, so it has no ratio there.",
        );
    }
    if !comparison.private() {
        let memory = match comparison.memory_gauge() {
            Some(_) => "so memory is compared on its objects: what queues, connections and messages hold",
            None => {
                "and only the management API of RabbitMQ 4.1 or later gives a figure free of that, and not for MQTT, \
                 so memory has no ratio"
            }
        };
        table.note(format!(
            "The broker was not started for this run, so only growth over the baseline is the scenario's own. A used \
             node first fills the RSS that earlier work has freed, {memory}."
        ));
    }
    let percent = CONFIDENCE * 100.0;
    table.note(match comparison.scenarios.iter().map(|scenario| scenario.complete().count()).max().unwrap_or(0) {
        0 => return,
        1 => format!("Measured once; --repeat {RUNS_FOR_INTERVAL} adds confidence intervals."),
        runs @ RUNS_FOR_INTERVAL.. => {
            format!("Means of {runs} runs; ± and brackets are {percent:.0}% confidence intervals.")
        }
        runs => format!("Means of {runs} runs; --repeat {RUNS_FOR_INTERVAL} adds confidence intervals."),
    });
}
