//! `scenarios`: list the bundled scenarios, or print one to start from.

use super::terminal;
use crate::error::{Exit, Result};
use crate::scenario::{self, Overrides, bundled, schema};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  queuecost scenarios
  queuecost scenarios shards-32 > mine.toml
  queuecost scenarios --schema > scenario.schema.json")]
pub struct Args {
    /// The one to print
    name: Option<String>,

    /// Print the JSON Schema of scenario files, for an editor
    #[arg(long, conflicts_with = "name")]
    schema: bool,
}

pub fn execute(args: Args) -> Result<Exit> {
    let line = |(name, _): &(&str, &str)| {
        let source = scenario::Source::bundled(name)?;
        Ok(format!("{name:<24}{}\n", scenario::expand(&source, &Overrides::default())?[0].run.description))
    };
    terminal::print(match args.name {
        Some(name) => bundled::text(&name)?.to_owned(),
        None if args.schema => format!("{:#}\n", schema::json_schema()),
        None => bundled::ALL.iter().map(line).collect::<Result<_>>()?,
    })?;
    Ok(Exit::Done)
}
