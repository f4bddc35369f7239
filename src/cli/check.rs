//! `check`: validate scenarios without a broker, and say what each will take.

use super::runtime::block_on;
use super::scenario_flags::ScenarioFlags;
use super::terminal;
use crate::error::{Exit, Result};
use crate::{jobs, scenario};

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
    let workloads = scenario::load(&args.scenarios, &args.changes.overrides())?;
    terminal::print(block_on(jobs::check::check(&workloads, args.shares))?.join("\n"))?;
    Ok(Exit::Done)
}
