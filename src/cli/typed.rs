//! Refuses a flag that was typed and would have no effect.

use clap::ArgMatches;
use clap::parser::ValueSource;

use crate::error::{Error, Result};

/// The flags on the command line, by their field names. A variable in the environment may be meant for another command.
pub struct Typed(Vec<String>);

impl Typed {
    pub fn of(matches: &ArgMatches, verb: &clap::Command) -> Self {
        let flags = verb.get_arguments().filter(|flag| !flag.is_positional()).map(|flag| flag.get_id().to_string());
        Self(flags.filter(|name| matches.value_source(name) == Some(ValueSource::CommandLine)).collect())
    }

    pub fn refuse(&self, unused: impl Fn(&str) -> bool, why: &str) -> Result<()> {
        match self.0.iter().find(|name| unused(name)) {
            Some(name) => Err(Error::input(format!("--{} has no effect {why}", name.replace('_', "-")))),
            None => Ok(()),
        }
    }
}
