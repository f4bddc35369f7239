//! `inspect`: a read-only audit of a broker or a definitions file.

use std::path::PathBuf;

use super::runtime::block_on;
use super::subject_flags::SubjectFlags;
use super::terminal;
use super::typed::Typed;
use crate::error::{Exit, Result};
use crate::inspect::{Audit, Mirror, Total, text};
use crate::jobs::inspect::Inspection;
use crate::report;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  queuecost inspect --management-url http://monitor@broker:15672 --out audit
  queuecost inspect --definitions definitions.json --max-queues 500 --max-bindings 2000

Exit codes: 0 done, 1 a budget is exceeded, 2 bad input, 3 the broker could not be read or a budget could not be checked")]
pub struct Args {
    /// Write current.toml, a scenario that mirrors the broker, into this folder; and sharded.toml if it has queues to shard
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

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
    subject: SubjectFlags,
}

pub fn execute(args: Args, typed: &Typed) -> Result<Exit> {
    let budgets = [
        (Total::Queues, args.max_queues),
        (Total::Bindings, args.max_bindings),
        (Total::Consumers, args.max_consumers),
        (Total::Connections, args.max_connections),
        (Total::Backlog, args.max_backlog),
    ];
    let inspection = Inspection {
        subject: args.subject.subject(typed)?,
        budgets: budgets.into_iter().filter_map(|(total, max)| Some((total, max?))).collect(),
        out: args.out,
    };
    let shown = |audit: &Audit| if args.json { audit.json() } else { text::render(audit, report::terminal::width()) };
    let (exit, mirror) = block_on(inspection.run(&|step| terminal::say(step), |audit| terminal::print(shown(audit))))?;
    match (&inspection.out, mirror) {
        (None, _) => {}
        (Some(_), None) => terminal::say("\nThere is no queue, so there is no scenario to write."),
        (Some(folder), Some(mirror)) => {
            let quote =
                |name| shlex::try_quote(&folder.join(name).to_string_lossy()).expect("a path holds no NUL").to_string();
            let [current, sharded] = Mirror::FILES.map(quote);
            terminal::say(format_args!(
                "\nWrote {current}. {}",
                mirror.to_fill_in.unwrap_or("Check its lines marked ASSUMED.")
            ));
            terminal::say(format_args!("To measure the alternatives:\n  queuecost advise {current}"));
            if mirror.sharded.is_some() {
                terminal::say(format_args!("To measure sharding alone:\n  queuecost run {sharded} {current}"));
            }
        }
    }
    Ok(exit)
}
