//! The command line: one thin file for each verb.

mod advise;
mod broker_flags;
mod check;
mod clean;
mod compare;
mod exporter;
mod gate_flags;
mod inspect;
mod manual;
mod measure;
mod plan;
mod progress;
mod report;
mod run;
mod runtime;
mod scenario_flags;
mod scenarios;
mod search;
mod signals;
mod subject_flags;
mod terminal;
mod typed;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::error::Exit;
use typed::Typed;

#[derive(Parser)]
#[command(name = "queuecost", version, about)]
#[command(after_help = "\
Examples:
  queuecost advise --management-url http://monitor@broker:15672
  queuecost run
  queuecost scenarios shards-32 > mine.toml
  queuecost plan mine.toml --clients 20000

Exit codes:
  0    passed
  1    failed: a design did not carry its load, lost messages or does not fit,
       or a threshold, a budget or the gate was missed
  2    bad usage or input
  3    could not run, or the run is not valid
  4    the gate is inconclusive under --strict
  130  interrupted")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure the alternatives to a design or a live broker, and recommend one
    Advise(advise::Args),
    /// Run each scenario, and compare them with the first
    Run(run::Args),
    /// Validate scenarios without a broker, and say what they will take
    Check(check::Args),
    /// List the bundled scenarios, or print one to start from
    Scenarios(scenarios::Args),
    /// Rebuild every output from saved runs, with no broker
    Report(report::Args),
    /// Gate a saved run against a baseline
    Compare(compare::Args),
    /// Measure small sizes, and predict a large one
    Plan(plan::Args),
    /// Find the most clients, the highest rate or the largest of any key that still passes
    Search(search::Args),
    /// Audit a live broker or a definitions file, read-only
    Inspect(inspect::Args),
    /// Remove what a killed run left on an existing broker
    Clean(clean::Args),
    /// Print shell completions
    Completions(manual::CompletionsArgs),
    /// Print the man page
    #[command(after_help = "Examples:\n  queuecost man > ~/.local/share/man/man1/queuecost.1")]
    Man,
    /// Serve as one of a run's gateways
    #[command(hide = true)]
    Gateway,
}

pub fn main() -> Exit {
    let mut command = Cli::command();
    let matches = command.get_matches_mut();
    let (verb, flags) = matches.subcommand().expect("a verb is required");
    let typed = Typed::of(flags, command.find_subcommand(verb).expect("it was matched"));
    let outcome = match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command {
        Command::Advise(args) => advise::execute(args, &typed),
        Command::Run(args) => run::execute(args, &typed),
        Command::Check(args) => check::execute(args),
        Command::Scenarios(args) => scenarios::execute(args),
        Command::Report(args) => report::execute(args),
        Command::Compare(args) => compare::execute(args),
        Command::Plan(args) => plan::execute(args, &typed),
        Command::Search(args) => search::execute(args, &typed),
        Command::Inspect(args) => inspect::execute(args, &typed),
        Command::Clean(args) => clean::execute(args),
        Command::Completions(args) => manual::completions(&args, Cli::command()),
        Command::Gateway => runtime::block_on(crate::gateway::serve()).map(|()| Exit::Done),
        Command::Man => manual::man(Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        terminal::fail(&error);
        error.exit
    })
}
