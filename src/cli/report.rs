//! `report`: every output rebuilt from saved runs, with no broker.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::terminal;
use crate::analysis::{Analysis, comparison};
use crate::error::{Context, Error, Exit, Result};
use crate::report;
use crate::results::{self, Folder, RUN_FILE, Results};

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
    // By real path, so that a folder given twice counts once.
    let mut saved: IndexMap<PathBuf, (String, Results)> = IndexMap::new();
    for path in &args.folders {
        let results = results::open(path)?;
        let real = path.canonicalize().cannot(format_args!("find {}", path.display()))?;
        let place = if real.ends_with(RUN_FILE) { real.with_file_name("") } else { real };
        saved.entry(place).or_insert((path.display().to_string().trim_end_matches('/').to_owned(), results));
    }
    let single = saved.len() == 1;
    let in_place = |out: &&PathBuf| single && out.canonicalize().is_ok_and(|out| saved.contains_key(&out));
    let out = args.out.as_ref().filter(|out| !in_place(out)).map(|out| export_folder(out)).transpose()?;
    if !single || out.is_none() {
        // A run.json that was saved under another name has no folder of its own to rebuild.
        for (folder, (_, results)) in saved.iter().filter(|(place, _)| place.is_dir()) {
            report::write_all(&Folder::create(folder)?, &Analysis::of(results))?;
        }
    }

    let saved: Vec<_> = saved.into_values().collect();
    let combined = (!single).then(|| comparison::combine(&saved));
    let shown = combined.as_ref().map_or_else(|| Analysis::of(&saved[0].1), |all| Analysis::of_combined(all, &saved));
    if let Some(out) = &out {
        report::write_all(out, &shown)?;
    }
    terminal::print(report::printed(&shown, args.json))?;
    Ok(shown.exit())
}

/// A folder for files about other runs. One that holds a run of its own would no longer agree with its `run.json`.
pub fn export_folder(path: &Path) -> Result<Folder> {
    if path.join(RUN_FILE).exists() {
        return Err(
            Error::input(format!("{} already holds a run", path.display())).help("choose another folder with --out")
        );
    }
    Folder::create(path)
}
