//! `plan`: measure small sizes, and predict a large one.

use std::path::Path;

use super::measure::{MeasureFlags, measure};
use super::terminal;
use super::typed::Typed;
use crate::analysis::Analysis;
use crate::error::{Error, Exit, Result};
use crate::jobs;
use crate::results::{PlanRequest, RUN_FILE};
use crate::scenario::{Size, Span};

/// The flags that still mean something when nothing is measured.
const REFIT_FLAGS: [&str; 6] = ["clients", "group", "memory", "fds", "out", "json"];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  queuecost plan per-client-6000 --clients 20000
  queuecost plan current.toml sharded.toml --clients 20000 --memory 8GiB --fds 65536 --outage 10m
  queuecost plan results/sizes --clients 50000

The exit code is 1 if the clients do not fit.")]
pub struct Args {
    /// Files or bundled names; or the folder of a saved plan or sweep of clients.count, to fit it again
    #[arg(value_name = "SCENARIO", required = true)]
    scenarios: Vec<String>,

    /// The number of clients to predict
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1_000_000_000))]
    clients: u64,

    /// Resize only this group [default: all groups, in proportion]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,

    /// The sizes to measure [default: 500,1000,2000, or less for a small N]
    #[arg(long, value_name = "N1,N2,N3", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    measure: Vec<u32>,

    /// The memory of the node to plan for, such as 8GiB [default: the measured broker's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,

    /// The open-file limit of the node to plan for [default: the measured broker's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    fds: Option<u64>,

    /// Also hold the backlog that builds up while consumers are away this long
    #[arg(long, value_name = "DURATION")]
    outage: Option<Span>,

    #[command(flatten)]
    flags: MeasureFlags,
}

pub fn execute(args: Args, typed: &Typed) -> Result<Exit> {
    if args.memory.is_some_and(|memory| memory < Size(64 << 20)) {
        return Err(Error::input("--memory is below 64MiB").help("write it with its unit, such as 8GiB"));
    }
    let request = PlanRequest {
        clients: args.clients,
        group: args.group,
        node_memory_bytes: args.memory.map(|memory| memory.0),
        node_file_descriptors: args.fds,
        outage_s: args.outage.map(Span::as_s),
        ..PlanRequest::default()
    };
    if let [saved] = &args.scenarios[..]
        && (Path::new(saved).join(RUN_FILE).exists() || saved.ends_with(".json"))
    {
        let unused = typed.refuse(|flag| !REFIT_FLAGS.contains(&flag), "on a saved run, which is only fitted again");
        unused.map_err(|error| error.help("give the scenario instead"))?;
        let (results, folder) = jobs::plan::refit(Path::new(saved), request, args.flags.out.as_deref())?;
        terminal::say(format_args!("results are in {}", folder.path().display()));
        return terminal::print_report(&Analysis::of(&results), args.flags.json);
    }
    let overrides = args.flags.changes.overrides();
    measure(&args.flags, typed, jobs::plan::measurement(&args.scenarios, &overrides, &args.measure, request)?)
}
