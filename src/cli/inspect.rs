//! `inspect`: a read-only audit of a broker or a definitions file.

use std::path::PathBuf;

use super::broker_flags::BrokerFlags;
use super::runtime::block_on;
use super::terminal;
use super::typed::Typed;
use crate::error::{Exit, Result};
use crate::inspect::{Audit, Total, text};
use crate::jobs::inspect::Inspection;
use crate::report;

/// Besides those for TLS, the flags that only a live broker has a use for.
const LIVE_FLAGS: [&str; 5] = ["url", "management_url", "prometheus_url", "source_address", "sample"];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  queuecost inspect --management-url http://monitor@broker:15672 --out audit
  queuecost inspect --definitions definitions.json --max-queues 500 --max-bindings 2000

Exit codes: 0 done, 1 a budget is exceeded, 2 bad input, 3 the broker could not be read or a budget could not be checked")]
pub struct Args {
    /// Audit this definitions export instead of a live broker
    #[arg(long, value_name = "FILE")]
    definitions: Option<PathBuf>,

    /// Write current.toml and sharded.toml into this folder, to measure the saving
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    /// Read the backlog and idleness of at most this many queues, in pages of 500; all are counted and grouped
    #[arg(long, value_name = "QUEUES", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    sample: u32,

    /// Fail above this many queues
    #[arg(long, value_name = "N", help_heading = "Budgets")]
    max_queues: Option<u64>,

    /// Fail above this many bindings, not counting the default exchange's
    #[arg(long, value_name = "N", help_heading = "Budgets")]
    max_bindings: Option<u64>,

    /// Fail above this many consumers
    #[arg(long, value_name = "N", help_heading = "Budgets")]
    max_consumers: Option<u64>,

    /// Fail above this many connections
    #[arg(long, value_name = "N", help_heading = "Budgets")]
    max_connections: Option<u64>,

    /// Fail above this many ready and unacknowledged messages, over all queues
    #[arg(long, value_name = "N", help_heading = "Budgets")]
    max_backlog: Option<u64>,

    #[command(flatten)]
    broker: BrokerFlags,
}

pub fn execute(args: Args, typed: &Typed) -> Result<Exit> {
    if args.definitions.is_some() {
        let live = |flag: &str| flag.starts_with("tls_") || LIVE_FLAGS.contains(&flag);
        typed.refuse(live, "with --definitions")?;
    }
    let budgets = [
        (Total::Queues, args.max_queues),
        (Total::Bindings, args.max_bindings),
        (Total::Consumers, args.max_consumers),
        (Total::Connections, args.max_connections),
        (Total::Backlog, args.max_backlog),
    ];
    let inspection = Inspection {
        definitions: args.definitions,
        broker: args.broker.address(),
        sample: args.sample as usize,
        budgets: budgets.into_iter().filter_map(|(total, max)| Some((total, max?))).collect(),
        out: args.out,
    };
    let shown = |audit: &Audit| if args.json { audit.json() } else { text::render(audit, report::terminal::width()) };
    let outcome = block_on(inspection.run(&|step| terminal::say(step), |audit| terminal::print(shown(audit))))?;
    if let Some(drafts) = outcome.drafts {
        let quote = |path: PathBuf| shlex::try_quote(&path.to_string_lossy()).expect("a path holds no NUL").to_string();
        let [current, sharded] = drafts.paths.map(quote);
        terminal::say("\nWrote two scenarios. Check their lines marked ASSUMED, then measure the saving:");
        terminal::say(format_args!("  queuecost run {sharded} {current}"));
        if !outcome.has_growing_family {
            terminal::warn("no family of queues grows with the clients, so expect little saving");
        }
    }
    Ok(outcome.exit)
}
