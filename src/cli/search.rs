//! `search`: the highest rate that holds a latency target.

use super::measure::{MeasureFlags, Purpose, measure};
use super::typed::Typed;
use crate::error::{Error, Exit, Result};
use crate::scenario::{self, Assignment, Span};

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

    #[command(flatten)]
    flags: MeasureFlags,
}

pub fn execute(args: Args, typed: &Typed) -> Result<Exit> {
    if args.p99 == Span::ZERO || args.p99 > Span::seconds(60) {
        return Err(Error::input("--p99 must be above 0, and at most 60s"));
    }
    if args.flags.shares > Some(1) {
        return Err(Error::input("a search runs on one machine").help("remove --shares"));
    }
    let mut overrides = args.flags.changes.overrides();
    if scenario::load(&args.scenarios, &overrides)?.iter().any(|scenario| scenario.load.is_none()) {
        overrides.sets.push(Assignment::new("load.rate", "max"));
    }
    let scenarios = scenario::load(&args.scenarios, &overrides)?;
    for scenario in &scenarios {
        let obstacles = [
            ("consumers.per_queue = 0", scenario.consumers.per_queue == 0),
            ("consumers.added", !scenario.consumers.added.is_empty()),
            ("load.steps", scenario.load.as_ref().is_some_and(|load| !load.steps.is_empty())),
            ("churn", scenario.churn.is_some()),
            ("outage", scenario.outage.is_some()),
            ("measure.plateau", scenario.measure.plateau.is_some()),
        ];
        if let Some((key, _)) = obstacles.into_iter().find(|(_, set)| *set) {
            return Err(Error::input(format!(
                "{}: a search needs a steady load, steady consumers and a steady broker, which `{key}` rules out",
                scenario.full_name()
            )));
        }
    }
    measure(&args.flags, typed, &scenarios, &Purpose { search: Some(args.p99.0), ..Purpose::default() })
}
