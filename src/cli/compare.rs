//! `compare`: the regression gate over two saved runs.

use std::path::PathBuf;

use super::gate_flags::GateFlags;
use super::terminal;
use crate::analysis::Analysis;
use crate::error::{Exit, Result};
use crate::jobs;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  queuecost compare results/main results/branch
  queuecost compare baseline candidate --tolerance latency.p99_ms=50% --strict --out gate

Exit codes: 0 passed or inconclusive, 1 regressed, 2 bad input, 3 a run is not complete, 4 inconclusive under --strict")]
pub struct Args {
    /// The saved run to hold the candidate against
    #[arg(value_name = "BASELINE_DIR")]
    baseline: PathBuf,

    /// The saved run to judge
    #[arg(value_name = "CANDIDATE_DIR")]
    candidate: PathBuf,

    /// Write the verdicts into this folder as Markdown, JUnit XML and JSON
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    gate: GateFlags,
}

pub fn execute(args: Args) -> Result<Exit> {
    let print = |analysis: &Analysis| terminal::print_report(analysis, args.json);
    jobs::compare::compare(&args.baseline, &args.candidate, &args.gate.settings()?, args.out.as_deref(), print)
}
