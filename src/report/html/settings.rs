//! The command that repeats the run, and the exact environment and settings: what differs first, then what is shared.

use indexmap::IndexMap;
use itertools::{Itertools, chain};

use super::block::{Block, tables};
use crate::analysis::Analysis;
use crate::analysis::differences::align;
use crate::report::format::{self, ABSENT};
use crate::report::table::{Kind, Table, Tone};
use crate::results::settings::flatten;
use crate::results::{Gauge, Run};

type Facts = IndexMap<String, String>;

pub fn blocks(analysis: &Analysis) -> Vec<Block> {
    let (results, scenarios) = (analysis.results, &analysis.comparison.scenarios);
    let mut blocks = Vec::new();
    if let Ok(command) = shlex::try_join(results.command.iter().map(String::as_str))
        && !command.is_empty()
    {
        blocks.extend([Block::Heading("To repeat this run".to_owned()), Block::Command(command)]);
    }
    let labels = scenarios.iter().map(|scenario| &scenario.label);
    let mut differing = Table::labelled("What differs", [""]).with(Kind::Text, labels);
    let runs = || scenarios.iter().map(|scenario| scenario.typical());
    let shared_settings = shared(runs().map(|run| flatten(&run.settings)).collect(), &mut differing);
    let shared_environment = shared(runs().map(environment).collect(), &mut differing);
    blocks.extend(tables(differing.filled()));

    let host = &results.host;
    let machine = [
        ("queuecost", results.queuecost_version.clone()),
        ("Started", results.started_at.clone()),
        ("Operating system", host.os.clone()),
        ("CPU", host.cpu.clone()),
        ("Cores", host.cores.to_string()),
        ("Memory", format::bytes(host.memory_bytes as f64)),
    ];
    let environment = chain(machine.map(|(key, value)| (key.to_owned(), value)), shared_environment);
    blocks.extend([Block::Heading("Environment".to_owned()), Block::Facts(environment.collect())]);
    if !shared_settings.is_empty() {
        let heading = if scenarios.len() > 1 { "Shared by every scenario" } else { "Scenario" };
        blocks.extend([Block::Heading(heading.to_owned()), Block::Facts(shared_settings)]);
    }
    blocks
}

/// The facts that every scenario has alike. Each of the others becomes a row of `differing`.
fn shared(each: Vec<Facts>, differing: &mut Table) -> Vec<(String, String)> {
    let mut shared = Vec::new();
    for (key, values) in align(&each) {
        let values = values.into_iter().map(|value| value.unwrap_or_else(|| ABSENT.to_owned())).collect_vec();
        if !values.iter().all_equal() {
            differing.push(Tone::Plain, key, values);
        } else if !matches!(values[0].as_str(), "" | "[]") {
            shared.push((key, values[0].clone()));
        }
    }
    shared
}

fn environment(run: &Run) -> Facts {
    let broker = &run.broker;
    let limit = |gauge: Gauge| {
        let each = broker.nodes.iter().filter_map(|node| node.limit(gauge));
        format::list(each.map(|limit| format::value(limit, gauge.unit())).unique())
    };
    let facts = [
        ("RabbitMQ", broker.rabbitmq_version.clone()),
        ("Erlang", broker.erlang_version.clone()),
        ("Broker", if broker.private { "fresh for each run" } else { "already running" }.to_owned()),
        ("Nodes", if broker.nodes.is_empty() { String::new() } else { broker.nodes.len().to_string() }),
        ("Read from", format::list(&broker.sources)),
        ("Memory watermark", limit(Gauge::MemoryUsedBytes)),
        ("File descriptor limit", limit(Gauge::FileDescriptors)),
        ("Socket limit", limit(Gauge::Sockets)),
        ("Erlang process limit", limit(Gauge::ErlangProcesses)),
    ];
    facts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.to_owned(), value)).collect()
}
