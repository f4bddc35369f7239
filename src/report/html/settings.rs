//! The command that repeats the run, and the exact environment and settings: what differs first, then what is shared.

use indexmap::{IndexMap, IndexSet};

use super::block::{Block, tables};
use crate::analysis::Analysis;
use crate::analysis::comparison::ScenarioRuns;
use crate::report::format::{self, ABSENT};
use crate::report::table::{Kind, Table, Tone};
use crate::results::metric::Unit;
use crate::results::settings::flatten;
use crate::results::{NodeLimits, Run};

type Facts = IndexMap<String, String>;

pub fn blocks(analysis: &Analysis) -> Vec<Block> {
    let (results, scenarios) = (analysis.results, &analysis.comparison.scenarios);
    let mut blocks = Vec::new();
    if let Ok(command) = shlex::try_join(results.command.iter().map(String::as_str))
        && !command.is_empty()
    {
        blocks.extend([Block::Heading("To repeat this run".to_owned()), Block::Command(command)]);
    }
    let (environments, shared_environment) = compared(scenarios, environment);
    let (settings, shared_settings) = compared(scenarios, |run| flatten(&run.settings));

    let columns = scenarios.iter().map(|scenario| (scenario.label.as_str(), Kind::Text));
    let mut differing = Table::new("What differs", [("", Kind::Label)].into_iter().chain(columns));
    for (key, values) in settings.into_iter().chain(environments) {
        differing.push(Tone::Plain, key, values);
    }
    blocks.extend(tables(differing.filled()));

    let host = &results.host;
    let machine = [
        ("queuecost", results.queuecost_version.clone()),
        ("Started", results.started_at.clone()),
        ("Operating system", host.os.clone()),
        ("CPU", host.cpu.clone()),
        ("Cores", host.cores.to_string()),
        ("Memory", format::value(host.memory_bytes as f64, Unit::Bytes)),
    ];
    let machine = machine.into_iter().map(|(key, value)| (key.to_owned(), value));
    blocks
        .extend([Block::Heading("Environment".to_owned()), Block::Facts(machine.chain(shared_environment).collect())]);
    if !shared_settings.is_empty() {
        let heading = if scenarios.len() > 1 { "Shared by every scenario" } else { "Scenario" };
        blocks.extend([Block::Heading(heading.to_owned()), Block::Facts(shared_settings.into_iter().collect())]);
    }
    blocks
}

/// The facts that differ, with a value for each scenario, and those that do not.
fn compared(scenarios: &[ScenarioRuns], facts: fn(&Run) -> Facts) -> (IndexMap<String, Vec<String>>, Facts) {
    let each: Vec<_> = scenarios.iter().map(|scenario| facts(scenario.typical())).collect();
    let (mut differing, mut shared) = (IndexMap::new(), Facts::new());
    for key in each.iter().flat_map(Facts::keys).collect::<IndexSet<_>>() {
        let values: Vec<_> =
            each.iter().map(|facts| facts.get(key).map_or(ABSENT, String::as_str).to_owned()).collect();
        if values.iter().any(|value| *value != values[0]) {
            differing.insert(key.clone(), values);
        } else if !matches!(values[0].as_str(), "" | "[]") {
            shared.insert(key.clone(), values[0].clone());
        }
    }
    (differing, shared)
}

fn environment(run: &Run) -> Facts {
    let broker = &run.broker;
    let limit = |of: fn(&NodeLimits) -> Option<f64>, unit| {
        let each: IndexSet<_> = broker.nodes.iter().filter_map(of).map(|limit| format::value(limit, unit)).collect();
        format::list(&Vec::from_iter(each))
    };
    let facts = [
        ("RabbitMQ", broker.rabbitmq_version.clone()),
        ("Erlang", broker.erlang_version.clone()),
        ("Broker", if broker.private { "fresh for each run" } else { "already running" }.to_owned()),
        ("Nodes", if broker.nodes.is_empty() { String::new() } else { broker.nodes.len().to_string() }),
        ("Read from", format::list(&broker.sources)),
        ("Memory watermark", limit(|node| node.memory_bytes, Unit::Bytes)),
        ("File descriptor limit", limit(|node| node.file_descriptors, Unit::Count)),
        ("Socket limit", limit(|node| node.sockets, Unit::Count)),
        ("Erlang process limit", limit(|node| node.erlang_processes, Unit::Count)),
    ];
    facts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.to_owned(), value)).collect()
}
