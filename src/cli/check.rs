//! `check`: validate scenarios without a broker, and say what each will take.

use std::collections::hash_map::{Entry, HashMap};

use super::scenario_flags::ScenarioFlags;
use super::{block_on, terminal};
use crate::broker::Installation;
use crate::error::{Error, Exit, Result};
use crate::rabbitmq::Version;
use crate::report::format::{count, counted, duration};
use crate::run::check_version;
use crate::scenario::{self, Scenario};
use crate::topology::Topology;

/// What a node holds before any queue exists.
const FRESH_NODE_FDS: u64 = 60;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  queuecost check per-client-6000
  queuecost check shards-32 --set clients.count=20000 --sweep queues.layout=sharded,per-client")]
pub struct Args {
    /// Files or bundled names
    #[arg(value_name = "SCENARIO", required = true)]
    scenarios: Vec<String>,

    #[command(flatten)]
    changes: ScenarioFlags,

    /// Check too that each can be split between N machines
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    shares: u32,
}

pub fn execute(args: Args) -> Result<Exit> {
    let scenarios = scenario::load(&args.scenarios, &args.changes.overrides())?;
    block_on(check_brokers(&scenarios))?;
    let described = scenarios.iter().map(|scenario| describe(scenario, args.shares)).collect::<Result<Vec<_>>>()?;
    terminal::print(described.join("\n"))?;
    Ok(Exit::Done)
}

/// A version or a build that a scenario names must be one that can be had, and able to run it.
async fn check_brokers(scenarios: &[Scenario]) -> Result<()> {
    let mut found = HashMap::new();
    for scenario in scenarios.iter().filter(|it| it.broker.version.is_some() || it.broker.path.is_some()) {
        let named @ (version, path) = (scenario.broker.version.as_deref(), scenario.broker.path.as_deref());
        if let Entry::Vacant(place) = found.entry(named) {
            let looked = Installation::look_for(version, path).await;
            place.insert(looked.map_err(|error| Error { exit: Exit::BadInput, ..error.during(scenario.full_name()) })?);
        }
        found[&named].iter().try_for_each(|version| check_version(scenario, Version::parse(version)))?;
    }
    Ok(())
}

fn describe(scenario: &Scenario, shares: u32) -> Result<String> {
    let topology = Topology::new(scenario, None, shares);
    topology.check_shares()?;
    let (needs, binding) = (topology.needs(), topology.binding(0));
    let (shape, nodes) = (needs.shape, u64::from(scenario.broker.nodes));
    let broker_fds = |major| count(needs.broker_fds(scenario, major, nodes) + FRESH_NODE_FDS * nodes);
    let on_3x =
        if broker_fds(3) == broker_fds(4) { String::new() } else { format!(" ({} on RabbitMQ 3)", broker_fds(3)) };
    let churned =
        if needs.churn_queues > 0 { format!(", and {} by churn", count(needs.churn_queues)) } else { String::new() };
    let weighted = scenario
        .client_list
        .as_ref()
        .map_or("", |list| if list.weights.is_some() { ", listed with weights" } else { ", listed" });
    let busiest = scenario.client_list.as_ref().and_then(|list| {
        let weights = list.weights.as_ref()?;
        let (id, most) = list.ids.iter().zip(weights).rev().max_by(|a, b| a.1.total_cmp(b.1))?;
        Some(format!("; the busiest is {id}, with {:.2}% of the traffic", 100.0 * most / weights.iter().sum::<f64>()))
    });
    let fixed_s = needs.duration(scenario).as_secs_f64();
    let time = match topology.drain_s() {
        Some(drain_s @ 1.0..) => {
            format!("about {}, with {} to drain", duration((fixed_s + drain_s).round()), duration(drain_s.round()))
        }
        Some(_) => format!("about {}", duration(fixed_s.round())),
        None => format!(
            "about {}, and up to {} to drain",
            duration(fixed_s.round()),
            duration(topology.longest_drain().as_secs_f64())
        ),
    };
    let lines = [
        ("clients", format!("{}{weighted}{}", count(shape.clients), busiest.unwrap_or_default())),
        ("queues", format!("{} {}, such as {}{churned}", count(shape.queues), scenario.queues.kind, binding.queue)),
        (
            "bindings",
            format!("{} on a {} exchange, such as {:?}", count(shape.bindings), topology.exchange_type(), binding.key),
        ),
        (
            "connections",
            format!(
                "{}, with {} and {}",
                count(needs.connections()),
                counted(shape.channels, "channel"),
                counted(shape.consumers, "consumer")
            ),
        ),
        ("messages", needs.messages.map_or("as many as the broker takes".to_owned(), count)),
        ("fds", format!("{} in the harness, {} in the broker{on_3x}", count(needs.harness_fds(shares)), broker_fds(4))),
        ("time", time),
    ];
    Ok(lines.iter().fold(format!("{} is valid\n", scenario.full_name()), |text, (label, value)| {
        format!("{text}  {label:<12} {value}\n")
    }))
}
