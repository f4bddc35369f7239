//! Rebuilds every output from saved runs, with no broker.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use crate::analysis::{Analysis, comparison};
use crate::error::{Context, Error, Result};
use crate::report;
use crate::results::{self, Folder, RUN_FILE, Results};

/// Rebuilds each folder, unless there is one and it goes to `out`. Several are compared with the first.
pub fn rebuild<T>(folders: &[PathBuf], out: Option<&Path>, read: impl FnOnce(&Analysis) -> Result<T>) -> Result<T> {
    // By real path, so that a folder given twice counts once.
    let mut saved: IndexMap<PathBuf, (String, Results)> = IndexMap::new();
    for path in folders {
        let results = results::open(path)?;
        let real = path.canonicalize().cannot(format_args!("find {}", path.display()))?;
        let place = if real.ends_with(RUN_FILE) { real.with_file_name("") } else { real };
        saved.entry(place).or_insert((path.display().to_string().trim_end_matches('/').to_owned(), results));
    }
    let single = saved.len() == 1;
    let in_place = |out: &&Path| single && out.canonicalize().is_ok_and(|out| saved.contains_key(&out));
    let out = out.filter(|out| !in_place(out)).map(export_folder).transpose()?;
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
    read(&shown)
}

/// A folder for files about other runs. One that holds a run of its own would no longer agree with its `run.json`.
pub fn export_folder(path: &Path) -> Result<Folder> {
    if path.join(RUN_FILE).exists() {
        let error = Error::input(format!("{} already holds a run", path.display()));
        return Err(error.help("choose another folder with --out"));
    }
    Folder::create(path)
}
