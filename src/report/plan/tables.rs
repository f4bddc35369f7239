//! A plan's tables: the predictions side by side, the limits, and the measurements that they rest on.

use itertools::chain;
use strum::IntoEnumIterator;

use super::{gibibytes, interval, roughly, watched};
use crate::analysis::answer::Cause;
use crate::analysis::capacity::{Forecast, Limit, Plan, Sizing};
use crate::analysis::stats;
use crate::report::format::{self, ABSENT, bytes, capitalised, counted, gauge_name};
use crate::report::memory;
use crate::report::table::{Kind, Table, Tone};
use crate::results::{Figure, Gauge, Metric, Scope, Unit};

const COSTS: [(Scope, Gauge); 3] = [
    (Scope::Steady, Gauge::MemoryRssBytes),
    (Scope::Peak, Gauge::ErlangProcesses),
    (Scope::Peak, Gauge::FileDescriptors),
];

pub fn tables(plan: &Plan) -> Vec<Table> {
    let tables = [predicted(plan), causes(plan), limits(plan), measured(plan), provision(plan)];
    tables.into_iter().filter_map(Table::filled).collect()
}

fn forecast(sizing: &Sizing, scope: Scope, gauge: Gauge) -> Option<&Forecast> {
    sizing.forecasts.get(&Metric::Gauge(scope, gauge))
}

/// A figure and the interval beside it.
fn predicted_cells(forecast: Option<&Forecast>, unit: Unit) -> [Option<String>; 2] {
    let prediction = forecast.map(|forecast| forecast.prediction);
    [prediction.map(|it| format::value(it.predicted, unit)), prediction.map(|it| interval(it, unit))]
}

fn predicted(plan: &Plan) -> Table {
    let mut table = Table::labelled(format!("Predicted at {}", counted(plan.clients, "client")), [""]);
    for sizing in &plan.scenarios {
        table = table.with(Kind::Figure, [&sizing.scenario]).with(Kind::Ratio, ["interval"]);
    }
    let sizings = || plan.scenarios.iter();
    for (scope, gauge) in COSTS {
        let tone = if scope == Scope::Steady { Tone::Headline } else { Tone::Plain };
        let cells = sizings().flat_map(|sizing| predicted_cells(forecast(sizing, scope, gauge), gauge.unit()));
        table.push_measured(tone, &format!("{}, {scope}", gauge_name(gauge)), cells);
    }
    let cells = sizings().flat_map(|sizing| predicted_cells(watched(sizing).map(|limit| &limit.peak), Unit::Bytes));
    table.push_measured(Tone::Plain, "Memory that one node's alarm watches", cells);
    let disk = Metric::Gauge(Scope::Largest, Gauge::DiskUsedBytes);
    for (name, metric) in
        [("CPU under the load, of one core", Metric::Figure(Figure::BrokerCpu)), ("Data on disk", disk)]
    {
        let cells = sizings().flat_map(|sizing| predicted_cells(sizing.forecasts.get(&metric), metric.unit()));
        table.push_measured(Tone::Plain, name, cells);
    }
    let gateways = [("memory (RSS)", Figure::GatewayPeakRss), ("file descriptors", Figure::GatewayFileDescriptors)];
    for (name, metric) in gateways.map(|(name, figure)| (name, Metric::Figure(figure))) {
        let cells = sizings().flat_map(|sizing| predicted_cells(sizing.forecasts.get(&metric), metric.unit()));
        table.push_measured(Tone::Plain, &format!("Gateways' {name}, on top"), cells);
    }
    for (scope, gauge) in COSTS {
        let text = |each: f64| if each > 0.0 { format::value(each, gauge.unit()) } else { "none seen".to_owned() };
        let cells = sizings().flat_map(|sizing| [forecast(sizing, scope, gauge).map(|it| text(it.per_client)), None]);
        table.push_measured(Tone::Plain, &format!("{} per client", gauge_name(gauge)), cells);
    }
    table.note(
        "Steady is the most that the node reaches if the load goes on for hours. An interval covers that estimate, \
         the noise between runs and a gentle curve beyond the sizes measured.",
    );
    table.notes.extend(clustered(plan).then(|| "A cluster's use is summed over its nodes.".to_owned()));
    table
}

fn clustered(plan: &Plan) -> bool {
    plan.scenarios.iter().any(|sizing| sizing.nodes > 1)
}

fn by_scenario(title: &str, plan: &Plan) -> Table {
    Table::labelled(title, [""]).with(Kind::Figure, plan.scenarios.iter().map(|sizing| &sizing.scenario))
}

fn causes(plan: &Plan) -> Table {
    let mut table = by_scenario("What the steady memory is made of", plan);
    for cause in Cause::iter() {
        let parts = plan.scenarios.iter().map(|sizing| sizing.memory_by_cause.get(&cause).copied().map(bytes));
        table.push_measured(Tone::Plain, &capitalised(memory::label(cause)), parts);
    }
    let totals = plan.scenarios.iter().map(|sizing| Some(bytes(sizing.steady()?.prediction.predicted)));
    table.push_measured(Tone::Headline, "In all", totals);
    table
}

fn provision(plan: &Plan) -> Table {
    let mut table = by_scenario(if clustered(plan) { "To provision, for each node" } else { "To provision" }, plan);
    let nodes = || plan.scenarios.iter().map(|sizing| &sizing.provision);
    table.push_measured(Tone::Headline, "RAM", nodes().map(|node| node.memory_bytes.map(gibibytes)));
    table.push_measured(Tone::Headline, "Memory watermark", nodes().map(|node| node.watermark_bytes.map(bytes)));
    table.push_measured(Tone::Headline, "ulimit -n", nodes().map(|node| Some(node.file_descriptors?.to_string())));
    table.push_measured(Tone::Headline, "Cores", nodes().map(|node| Some(node.cores?.to_string())));
    table.push_measured(Tone::Headline, "Disk", nodes().map(|node| node.disk_bytes.map(gibibytes)));
    table
}

fn limits(plan: &Plan) -> Table {
    let mut table = Table::labelled("Limits of one node", ["Scenario", "Limit"])
        .with(Kind::Figure, ["Set at", "Use", "Clients to reach it", "At the earliest"]);
    let mut any_far = false;
    for sizing in &plan.scenarios {
        for limit in &sizing.limits {
            let mut clients = |clients: u64| {
                any_far |= !sizing.trusts(clients);
                if sizing.trusts(clients) { roughly(clients) } else { format!("~{}", roughly(clients)) }
            };
            let never = if limit.limit.is_some() { "no growth seen" } else { ABSENT };
            let unit = limit.resource.gauge().unit();
            let cells = [
                capitalised(&limit.resource.to_string()),
                limit.limit.map_or("unknown".to_owned(), |limit| format::value(limit, unit)),
                format::value(limit.peak.prediction.predicted, unit),
                limit.reached_at_clients.map_or(never.to_owned(), &mut clients),
                limit.earliest_at_clients.map_or(ABSENT.to_owned(), clients),
            ];
            table.push(tone(limit), &sizing.scenario, cells);
        }
    }
    table.note(format!(
        "Use is the busiest node's at {}: steady for memory, and else the peak. \
         The earliest is where the top of the interval reaches the limit.",
        counted(plan.clients, "client")
    ));
    table.notes.extend(any_far.then(|| "~ Too far beyond the sizes measured to trust.".to_owned()));
    table
}

fn tone(limit: &Limit) -> Tone {
    match (limit.exceeded(), limit.within_interval()) {
        (true, _) => Tone::Bad,
        (_, true) => Tone::Doubtful,
        _ => Tone::Plain,
    }
}

fn measured(plan: &Plan) -> Table {
    let costs = COSTS.map(|(scope, gauge)| format!("{}, {scope}", gauge_name(gauge)));
    let mut table =
        Table::labelled("The sizes that were run", ["Scenario"]).with(Kind::Figure, chain(["Clients".into()], costs));
    for sizing in &plan.scenarios {
        for &clients in &sizing.measured_clients {
            let mean = |scope: Scope, gauge| {
                let points = forecast(sizing, scope, gauge)?.fit.points().iter();
                stats::average(&Vec::from_iter(points.filter(|it| it.clients == clients as f64).map(|it| it.value)))
            };
            let cells = COSTS.map(|(scope, gauge)| format::optional(mean(scope, gauge), gauge.unit()));
            table.push(Tone::Plain, &sizing.scenario, chain([format::count(clients)], cells));
        }
    }
    table
}
