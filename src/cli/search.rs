//! `search`: the highest rate that holds a latency target.

use super::measure::{MeasureFlags, measure};
use super::typed::Typed;
use crate::error::{Error, Exit, Result};
use crate::jobs;
use crate::run::SearchGoal;
use crate::scenario::Span;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  queuecost search shards-32 --p99 50ms
  queuecost search shards-32 --p99 100ms --set consumers.work=5ms --sweep queues.count=8,32

The exit code is 1 if no rate holds the target.")]
pub struct Args {
    /// Files or bundled names
    #[arg(value_name = "SCENARIO", required = true)]
    scenarios: Vec<String>,

    /// The latency that 99% of messages must keep to
    #[arg(long, value_name = "DURATION")]
    p99: Span,

    /// Vary only this group's rate [default: all groups, in proportion]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,

    #[command(flatten)]
    flags: MeasureFlags,
}

pub fn execute(args: Args, typed: &Typed) -> Result<Exit> {
    if args.flags.shares > Some(1) {
        return Err(Error::input("a search runs on one machine").help("remove --shares"));
    }
    let goal = SearchGoal { p99: args.p99.0, group: args.group };
    measure(&args.flags, typed, jobs::search::measurement(&args.scenarios, args.flags.changes.overrides(), goal)?)
}
