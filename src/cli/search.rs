//! `search`: the largest value of a key at which a design still passes.

use super::measure::{MeasureFlags, measure};
use super::typed::Typed;
use crate::error::{Error, Exit, Result};
use crate::jobs::{self, search::Goal};
use crate::results::RATE_KEY;
use crate::scenario::Span;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  queuecost search per-client-6000 --vary clients.count --set broker.memory=1GiB
  queuecost search shards-32 --p99 50ms
  queuecost search shards-32 --p99 100ms --set consumers.work=5ms --sweep queues.count=8,32

The exit code is 1 if no value passes.")]
pub struct Args {
    /// Files or bundled names
    #[arg(value_name = "SCENARIO", required = true)]
    scenarios: Vec<String>,

    /// Any key that holds a number, a size or a time. The search starts from its value in the scenario
    #[arg(long, value_name = "KEY", default_value = RATE_KEY)]
    vary: String,

    /// A latency that 99% of messages must also keep to
    #[arg(long, value_name = "DURATION")]
    p99: Option<Span>,

    /// Vary it only in this group [default: all groups, in proportion]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,

    #[command(flatten)]
    flags: MeasureFlags,
}

pub fn execute(args: Args, typed: &Typed) -> Result<Exit> {
    if args.flags.shares > Some(1) {
        return Err(Error::input("a search runs on one machine").help("remove --shares"));
    }
    let goal = Goal { key: args.vary, p99: args.p99.map(|p99| p99.0), group: args.group };
    measure(&args.flags, typed, jobs::search::measurement(&args.scenarios, args.flags.changes.overrides(), goal)?)
}
