//! `plan`: measure small sizes, and predict a large one.

use std::path::Path;

use indexmap::IndexMap;

use super::measure::{MeasureFlags, Purpose, measure};
use super::report::export_folder;
use super::terminal;
use super::typed::Typed;
use crate::analysis::{Analysis, capacity};
use crate::client::Profile;
use crate::error::{Error, Exit, Result};
use crate::report;
use crate::results::{self, Folder, PlanRequest, RUN_FILE};
use crate::scenario::{self, Backlog, SIZE_KEY, Scenario, Size, Span};

/// By default no more than this is measured, nor more than a third of the size to predict.
const LARGEST_DEFAULT_SIZE: u64 = 2000;
/// The flags that still mean something when nothing is measured.
const REFIT_FLAGS: [&str; 5] = ["clients", "memory", "fds", "out", "json"];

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
    let mut request = PlanRequest {
        clients: args.clients,
        node_memory_bytes: args.memory.map(|memory| memory.0),
        node_file_descriptors: args.fds,
        outage_s: args.outage.map(Span::as_s),
        scaled_from: IndexMap::new(),
    };
    match &args.scenarios[..] {
        [saved] if Path::new(saved).join(RUN_FILE).exists() || saved.ends_with(".json") => {
            let unused =
                typed.refuse(|flag| !REFIT_FLAGS.contains(&flag), "on a saved run, which is only fitted again");
            unused.map_err(|error| error.help("give the scenario instead"))?;
            refit(&args, Path::new(saved), request)
        }
        _ => {
            let scenarios = sized(&args, &mut request)?;
            measure(&args.flags, typed, &scenarios, &Purpose { plan: Some(request), ..Purpose::default() })
        }
    }
}

fn refit(args: &Args, saved: &Path, request: PlanRequest) -> Result<Exit> {
    let mut results = results::open(saved)?;
    let PlanRequest { outage_s, scaled_from, .. } = results.plan.take().unwrap_or_default();
    results.plan = Some(PlanRequest { outage_s, scaled_from, ..request });
    capacity::plan(&results)?;
    let folder = args.flags.out.as_deref().map_or_else(|| Folder::claim_dated(Path::new("results")), export_folder)?;
    folder.save(&results)?;
    let analysis = Analysis::of(&results);
    report::write_all(&folder, &analysis)?;
    terminal::say(format_args!("results are in {}", folder.path().display()));
    terminal::print(report::printed(&analysis, args.flags.json))?;
    Ok(analysis.exit())
}

fn sizes(args: &Args) -> Result<Vec<u32>> {
    let largest = (args.clients / 3).clamp(40, LARGEST_DEFAULT_SIZE) as u32;
    let mut sizes =
        if args.measure.is_empty() { vec![largest / 4, largest / 2, largest] } else { args.measure.clone() };
    sizes.sort_unstable();
    sizes.dedup();
    if sizes.len() < 2 {
        Err(Error::input("--measure needs at least two different sizes").help("three show whether they lie on a line"))
    } else {
        Ok(sizes)
    }
}

/// Every scenario at every size, each with its outage's backlog.
fn sized(args: &Args, request: &mut PlanRequest) -> Result<Vec<Scenario>> {
    let (overrides, sizes) = (args.flags.changes.overrides(), sizes(args)?);
    if overrides.sets.iter().chain(&overrides.sweeps).any(|change| change.key == SIZE_KEY) {
        return Err(Error::input(format!("a plan sets {SIZE_KEY} itself")).help("use --clients and --measure"));
    }
    let mut models = Vec::new();
    for scenario in scenario::load(&args.scenarios, &overrides)? {
        let fixed =
            scenario.load.as_ref().is_some_and(|load| load.rate_per_client.is_none()) && scenario.steps().is_some();
        request.scaled_from.extend((fixed && scenario.scales_traffic()).then(|| (scenario.full_name(), args.clients)));
        for &clients in &sizes {
            let model = scenario.resized(clients, sizes[0], args.clients)?;
            models.push(match args.outage {
                Some(outage) => with_outage(model, outage)?,
                None => model,
            });
        }
    }
    Ok(models)
}

/// Adds what is published while the consumers are away to any backlog that the scenario has.
fn with_outage(scenario: Scenario, outage: Span) -> Result<Scenario> {
    let rate = Profile::of(&scenario).and_then(|profile| profile.mean_rate()).ok_or_else(|| {
        Error::input(format!(
            "--outage needs a rate to work the backlog out from, and {} has none",
            scenario.origin.name
        ))
    })?;
    scenario.adjusted(|keys| {
        let backlog = keys.backlog.get_or_insert(Backlog { messages: 0, expect_overload: false });
        backlog.messages += ((rate * outage.as_s()).ceil() as u64).max(1);
    })
}
