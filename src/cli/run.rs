//! `run`: measure scenarios, and compare them with the first.

use super::measure::{MeasureFlags, measure};
use super::typed::Typed;
use crate::error::{Exit, Result};
use crate::jobs::measure::Measurement;
use crate::scenario::{self, bundled};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  queuecost run
  queuecost run current.toml sharded.toml --repeat 3
  queuecost run shards-32 --set load.rate=2000 --sweep queues.type=classic,quorum
  queuecost run ci-smoke --sweep broker.version=3.13,4.2 --repeat 3 --gate
  queuecost run shards-32 --url amqp://planner@staging:5672")]
pub struct Args {
    /// Files or bundled names
    #[arg(value_name = "SCENARIO", default_values = bundled::DEFAULT_COMPARISON)]
    scenarios: Vec<String>,

    #[command(flatten)]
    flags: MeasureFlags,
}

pub fn execute(args: Args, typed: &Typed) -> Result<Exit> {
    let workloads = scenario::load(&args.scenarios, &args.flags.changes.overrides())?;
    measure(&args.flags, typed, Measurement { workloads, ..Measurement::default() })
}
