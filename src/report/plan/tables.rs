//! A plan's tables: the predictions side by side, the limits, and the measurements that they rest on.

use strum::IntoEnumIterator;

use super::{gibibytes, interval, roughly, watched};
use crate::analysis::answer::Cause;
use crate::analysis::capacity::{Forecast, Limit, Plan, Sizing};
use crate::analysis::stats;
use crate::report::details::{capitalised, gauge_name};
use crate::report::format::{self, ABSENT};
use crate::report::memory;
use crate::report::table::{Kind, Table, Tone};
use crate::results::Gauge;
use crate::results::metric::{Scope, Unit};

const COSTS: [(Scope, Gauge); 3] = [
    (Scope::Steady, Gauge::MemoryRssBytes),
    (Scope::Peak, Gauge::ErlangProcesses),
    (Scope::Peak, Gauge::FileDescriptors),
];

pub fn tables(plan: &Plan) -> Vec<Table> {
    [predicted(plan), causes(plan), limits(plan), measured(plan), provision(plan)]
        .into_iter()
        .filter_map(Table::filled)
        .collect()
}

fn side_by_side(title: String, plan: &Plan) -> Table {
    let columns =
        plan.scenarios.iter().flat_map(|sizing| [(sizing.scenario.as_str(), Kind::Figure), ("interval", Kind::Ratio)]);
    Table::new(title, [("", Kind::Label)].into_iter().chain(columns))
}

/// Adds a row, unless no scenario has a figure for it.
fn push(table: &mut Table, plan: &Plan, tone: Tone, label: &str, cells: impl Fn(&Sizing) -> Option<[String; 2]>) {
    let cells: Vec<_> = plan.scenarios.iter().map(cells).collect();
    if cells.iter().any(Option::is_some) {
        table.push(tone, label, cells.into_iter().flat_map(|cells| cells.unwrap_or_else(|| plain(ABSENT.to_owned()))));
    }
}

fn plain(figure: String) -> [String; 2] {
    [figure, String::new()]
}

fn cells(forecast: &Forecast, unit: Unit) -> [String; 2] {
    [format::value(forecast.prediction.predicted, unit), interval(forecast.prediction, unit)]
}

fn predicted(plan: &Plan) -> Table {
    let mut table = side_by_side(format!("Predicted at {}", format::counted(plan.clients, "client")), plan);
    for (scope, gauge) in COSTS {
        let tone = if scope == Scope::Steady { Tone::Headline } else { Tone::Plain };
        push(&mut table, plan, tone, &format!("{}, {scope}", gauge_name(gauge)), |sizing| {
            Some(cells(sizing.forecast(scope.of(gauge))?, gauge.unit()))
        });
    }
    push(&mut table, plan, Tone::Plain, "Memory that one node's alarm watches", |sizing| {
        Some(cells(&watched(sizing)?.peak, Unit::Bytes))
    });
    for (scope, gauge) in COSTS {
        push(&mut table, plan, Tone::Plain, &format!("{} per client", gauge_name(gauge)), |sizing| {
            let each = sizing.forecast(scope.of(gauge))?.per_client;
            Some(plain(if each > 0.0 { format::value(each, gauge.unit()) } else { "none seen".to_owned() }))
        });
    }
    table.notes.push(
        "Steady is the most that the node reaches if the load goes on for hours. An interval covers that estimate, \
         the noise between runs and a gentle curve beyond the sizes measured. CPU and disk are not predicted."
            .to_owned(),
    );
    table.notes.extend(clustered(plan).then(|| "A cluster's use is summed over its nodes.".to_owned()));
    table
}

fn clustered(plan: &Plan) -> bool {
    plan.scenarios.iter().any(|sizing| sizing.nodes > 1)
}

/// A table of one figure for each scenario.
struct Figures<'a> {
    table: Table,
    plan: &'a Plan,
}

impl<'a> Figures<'a> {
    fn new(title: &str, plan: &'a Plan) -> Self {
        let columns = plan.scenarios.iter().map(|sizing| (sizing.scenario.as_str(), Kind::Figure));
        Self { table: Table::new(title, [("", Kind::Label)].into_iter().chain(columns)), plan }
    }

    /// Adds a row, unless no scenario has a figure for it.
    fn push(&mut self, tone: Tone, label: &str, cell: impl Fn(&Sizing) -> Option<String>) {
        let cells: Vec<_> = self.plan.scenarios.iter().map(cell).collect();
        if cells.iter().any(Option::is_some) {
            self.table.push(tone, label, cells.into_iter().map(|cell| cell.unwrap_or_else(|| ABSENT.to_owned())));
        }
    }
}

fn causes(plan: &Plan) -> Table {
    let bytes = |value: f64| format::value(value, Unit::Bytes);
    let mut table = Figures::new("What the steady memory is made of", plan);
    for cause in Cause::iter() {
        let part = |sizing: &Sizing| sizing.memory_by_cause.get(&cause).copied().map(bytes);
        table.push(Tone::Plain, &capitalised(memory::label(cause)), part);
    }
    table.push(Tone::Headline, "In all", |sizing| Some(bytes(sizing.steady()?.prediction.predicted)));
    table.table
}

fn provision(plan: &Plan) -> Table {
    let mut table = Figures::new(if clustered(plan) { "To provision, for each node" } else { "To provision" }, plan);
    table.push(Tone::Headline, "RAM", |sizing| sizing.provision.memory_bytes.map(gibibytes));
    table.push(Tone::Headline, "Memory watermark", |sizing| {
        Some(format::value(sizing.provision.watermark_bytes?, Unit::Bytes))
    });
    table.push(Tone::Headline, "ulimit -n", |sizing| sizing.provision.file_descriptors.map(|count| count.to_string()));
    table.table
}

fn limits(plan: &Plan) -> Table {
    let labels = ["Scenario", "Limit"].map(|heading| (heading, Kind::Label));
    let figures = ["Set at", "Use", "Clients to reach it", "At the earliest"].map(|it| (it, Kind::Figure));
    let mut table = Table::new("Limits of one node", labels.into_iter().chain(figures));
    let mut any_far = false;
    for sizing in &plan.scenarios {
        for limit in &sizing.limits {
            let mut clients = |clients: Option<u64>| match clients {
                Some(clients) if sizing.trusts(clients) => roughly(clients),
                Some(clients) => {
                    any_far = true;
                    format!("~{}", roughly(clients))
                }
                None if limit.limit.is_some() => "no growth seen".to_owned(),
                None => ABSENT.to_owned(),
            };
            let unit = limit.resource.gauge().unit();
            let cells = [
                capitalised(&limit.resource.to_string()),
                limit.limit.map_or("unknown".to_owned(), |limit| format::value(limit, unit)),
                format::value(limit.peak.prediction.predicted, unit),
                clients(limit.reached_at_clients),
                limit.earliest_at_clients.map_or(ABSENT.to_owned(), |earliest| clients(Some(earliest))),
            ];
            table.push(tone(limit), &sizing.scenario, cells);
        }
    }
    table.notes.push(format!(
        "Use is the busiest node's at {}: steady for memory, and else the peak. \
         The earliest is where the top of the interval reaches the limit.",
        format::counted(plan.clients, "client")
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
    let labels = [("Scenario".to_owned(), Kind::Label), ("Clients".to_owned(), Kind::Figure)];
    let figures = COSTS.map(|(scope, gauge)| (format!("{}, {scope}", gauge_name(gauge)), Kind::Figure));
    let mut table = Table::new("The sizes that were run", labels.into_iter().chain(figures));
    for sizing in &plan.scenarios {
        for &clients in &sizing.measured_clients {
            let mean = |scope: Scope, gauge| {
                let points = sizing.forecast(scope.of(gauge))?.fit.points().iter();
                stats::average(&Vec::from_iter(points.filter(|it| it.clients == clients as f64).map(|it| it.value)))
            };
            let cells = COSTS.map(|(scope, gauge)| format::optional(mean(scope, gauge), gauge.unit()));
            table.push(Tone::Plain, &sizing.scenario, [format::count(clients)].into_iter().chain(cells));
        }
    }
    table
}
