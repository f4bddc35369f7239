//! Every output that derives from `run.json`: one small file for each format, over tables and sentences built once.

mod advice;
pub mod answer;
mod benchmark;
pub mod csv;
mod deletion;
pub mod delivery;
mod details;
pub mod document;
pub mod format;
pub mod headline;
mod hlog;
mod html;
pub mod json;
mod junit;
pub mod markdown;
mod memory;
mod plan;
mod search;
pub mod table;
pub mod terminal;
pub mod verdicts;

use crate::analysis::Analysis;
use crate::error::Result;
use crate::results::advice::Stage;
use crate::results::{Better, Folder};
use document::Document;

/// Writes every derived file.
pub fn write_all(folder: &Folder, analysis: &Analysis) -> Result<()> {
    let results = analysis.results;
    folder.write("summary.csv", csv::summary(results))?;
    folder.write("comparison.csv", csv::comparison(&analysis.comparison))?;
    folder.write("samples.csv", csv::samples(results))?;
    for (place, scenario) in analysis.comparison.scenarios.iter().enumerate() {
        // The small runs behind advice drop out of the comparison, and would leave their files behind.
        let lasting = scenario.runs.iter().filter(|run| results.advice.is_none() || Stage::Full.has(run));
        if lasting.flat_map(|run| run.histograms.values()).any(|histogram| !histogram.0.is_empty()) {
            folder.write(&hlog::file_name(place, scenario), hlog::render(scenario)?)?;
        }
    }
    if let Some(plan) = analysis.planned() {
        folder.write("plan.csv", plan::csv(plan))?;
    }
    if let Some(advice) = &analysis.advice {
        folder.write("advice.csv", advice::csv(advice))?;
    }
    folder.write("report.html", html::render(analysis)?)?;
    write_exports(folder, analysis)
}

/// Writes the files that a CI job reads.
pub fn write_exports(folder: &Folder, analysis: &Analysis) -> Result<()> {
    folder.write("summary.md", markdown::render(&Document::of(analysis)))?;
    folder.write("summary.json", json::render(analysis))?;
    folder.write("junit.xml", junit::render(analysis)?)?;
    for (name, better) in [("benchmark.json", Better::Lower), ("benchmark-throughput.json", Better::Higher)] {
        match benchmark::render(&analysis.comparison, better) {
            Some(entries) => folder.write(name, entries)?,
            None => folder.remove(name)?,
        }
    }
    Ok(())
}

/// What a command prints: JSON, or the report with colours that `anstream` strips where they are not wanted.
pub fn printed(analysis: &Analysis, as_json: bool) -> String {
    if as_json { json::render(analysis) } else { terminal::render(&Document::of(analysis), terminal::width()) }
}
