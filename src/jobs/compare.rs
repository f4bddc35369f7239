//! Gates a saved run against a baseline.

use std::path::Path;

use super::report::export_folder;
use crate::analysis::Analysis;
use crate::error::Result;
use crate::report;
use crate::results::{self, GateSettings};

/// Writes the verdicts into `out`, if there is one, before they are read.
pub fn compare<T>(
    baseline: &Path,
    candidate: &Path,
    settings: &GateSettings,
    out: Option<&Path>,
    read: impl FnOnce(&Analysis) -> Result<T>,
) -> Result<T> {
    let (baseline, candidate) = (results::open(baseline)?, results::open(candidate)?);
    let analysis = Analysis::against(&baseline, &candidate, settings)?;
    if let Some(out) = out {
        report::write_exports(&export_folder(out)?, &analysis)?;
    }
    read(&analysis)
}
