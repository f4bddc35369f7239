//! `report`: every output rebuilt from saved runs, with no broker.

use std::path::PathBuf;

use super::terminal;
use crate::error::{Exit, Result};
use crate::jobs;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  queuecost report results/monday
  queuecost report results/classic results/quorum --out results/both
  queuecost report results/monday --json

The exit code is the one that the saved runs earned.")]
pub struct Args {
    /// Folders that `run` wrote. Each is rebuilt, and several are compared with the first
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,

    /// Write the printed report's files here. A single DIR is then left as it is
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

pub fn execute(args: Args) -> Result<Exit> {
    jobs::report::rebuild(&args.folders, args.out.as_deref(), |analysis| terminal::print_report(analysis, args.json))
}
