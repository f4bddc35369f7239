//! `advise`: measure the alternatives to a design, and recommend one.

use std::path::PathBuf;

use super::measure::{Output, carry_out};
use super::runtime::block_on;
use super::subject_flags::{SubjectFlags, is_for_a_live_broker};
use super::terminal;
use super::typed::Typed;
use crate::error::{Error, Exit, Result};
use crate::inspect::{Audit, Mirror};
use crate::jobs::{self, measure::Measurement};
use crate::scenario::{Assignment, Overrides, Source};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  queuecost advise --management-url http://monitor@broker:15672 --out advice
  queuecost advise --definitions definitions.json --set load.rate=200
  queuecost advise per-client-6000

Your broker is only read. Every alternative is measured on a private one.")]
pub struct Args {
    /// A file or a bundled name. Without one, a broker or its definitions are mirrored as `inspect` does
    #[arg(conflicts_with = "definitions")]
    scenario: Option<String>,

    /// The folder for the results [default: a new dated folder under results/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Change a key of the design, such as clients.remote=false (repeatable)
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Assignment>,

    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    subject: SubjectFlags,
}

pub fn execute(args: Args, typed: &Typed) -> Result<Exit> {
    let subject = args.subject.subject(typed)?;
    let source = match &args.scenario {
        Some(name) => typed.refuse(is_for_a_live_broker, "with a scenario").and_then(|()| Source::find(name))?,
        None if subject.definitions.is_none() && subject.broker.is_none() => {
            return Err(Error::input("there is nothing to advise on")
                .help("give a scenario, --management-url or --definitions"));
        }
        None => {
            let survey = block_on(subject.survey(true, &|step| terminal::say(step)))?;
            survey.not_seen.iter().for_each(|gap| terminal::say(format_args!("Not seen: {gap}")));
            match Mirror::of(&survey, &Audit::of(&survey, &[]))? {
                Some(mirror) => mirror.current,
                None => return terminal::print("Leave it as it is: no queue was seen.\n").map(|()| Exit::Done),
            }
        }
    };
    let measurement = jobs::advise::measurement(&source, &Overrides { sets: args.set, sweeps: Vec::new() })?;
    carry_out(Measurement { out: args.out, ..measurement }, &Output { json: args.json, ..Output::default() })
}
