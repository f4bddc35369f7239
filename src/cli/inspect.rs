//! `inspect`: a read-only audit of a broker or a definitions file.

use std::path::PathBuf;

use super::broker_flags::BrokerFlags;
use super::typed::Typed;
use super::{block_on, terminal};
use crate::error::{Error, Exit, Result};
use crate::inspect::budgets::Budgets;
use crate::inspect::draft::Drafts;
use crate::inspect::{Audit, definitions, live, text};
use crate::report;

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
        let live = |flag: &str| {
            flag.ends_with("url") || flag.starts_with("tls_") || ["sample", "source_address"].contains(&flag)
        };
        typed.refuse(live, "with --definitions")?;
    }
    let drafts = args.out.as_deref().map(Drafts::reserve).transpose()?;
    // A file wins, since a broker's address may come from the environment.
    let survey = match (&args.definitions, args.broker.address()) {
        (Some(path), _) => definitions::survey(path)?,
        (None, Some(address)) => block_on(async {
            live::survey(&live::management(&address).await?, args.sample as usize, &|step| terminal::say(step)).await
        })?,
        (None, None) => {
            return Err(
                Error::input("there is nothing to inspect").help("give --url, --management-url or --definitions")
            );
        }
    };
    let budgets = Budgets {
        queues: args.max_queues,
        bindings: args.max_bindings,
        consumers: args.max_consumers,
        connections: args.max_connections,
        backlog: args.max_backlog,
    };
    let audit = Audit::of(&survey, &budgets);
    terminal::print(if args.json { audit.json() } else { text::render(&audit, report::terminal::width()) })?;
    if let Some(drafts) = drafts {
        drafts.write(&survey, &audit)?;
        let [current, sharded] = drafts.paths.map(|path| {
            let path = path.to_string_lossy();
            shlex::try_quote(&path).expect("a path holds no NUL").into_owned()
        });
        terminal::say("\nWrote two scenarios. Check their lines marked ASSUMED, then measure the saving:");
        terminal::say(format_args!("  queuecost run {sharded} {current}"));
        if !audit.has_growing_family() {
            terminal::warn("no family of queues grows with the clients, so expect little saving");
        }
    }
    Ok(audit.exit())
}
