//! `clean`: remove what a killed run left on an existing broker.

use std::io::{IsTerminal, stdin};

use super::broker_flags::BrokerFlags;
use super::runtime::block_on;
use super::terminal;
use crate::broker::leftovers::Leftover;
use crate::error::{Context, Exit, Result};
use crate::jobs::clean::{Outcome, clean};
use crate::report::format::counted;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  queuecost clean --url amqp://planner@staging:5672
  queuecost clean --url amqp://planner@staging:5672 --yes

Only objects that carry a dead run's id are removed. A private broker leaves nothing to clean.")]
pub struct Args {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    broker: BrokerFlags,
}

pub fn execute(args: Args) -> Result<Exit> {
    let confirm = |found: &[Leftover]| {
        found.iter().try_for_each(|leftover| terminal::print(format_args!("{leftover}\n")))?;
        Ok(args.yes || confirmed()?)
    };
    let address = args.broker.address().unwrap_or_default();
    match block_on(clean(&address, &|line| terminal::say(line), confirm))? {
        Outcome::NothingFound => terminal::print("Nothing to clean.\n"),
        Outcome::Declined => terminal::print("Nothing was removed. To remove these, answer yes or pass --yes.\n"),
        Outcome::Removed { runs } => terminal::print(format!("Removed what {} left.\n", counted(runs, "dead run"))),
    }?;
    Ok(Exit::Done)
}

fn confirmed() -> Result<bool> {
    let mut answer = String::new();
    if stdin().is_terminal() {
        terminal::say("Remove these? [y/N]");
        stdin().read_line(&mut answer).cannot("read the answer")?;
    }
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
