//! The results as rows of a Markdown table: medians, spread, ratios and targets.

use std::fmt;

use statrs::statistics::{Data, Median, Statistics};

pub const HEADER: &str =
    "| Workload | Measure | queuecost | Peer | Ratio | Target | Result |\n|---|---|---|---|---|---|---|";

#[derive(Clone, Copy)]
pub enum Target {
    /// At most the peer's figure divided by this.
    TimesLess(f64),
    AtLeastThePeer,
    /// The ranges of the two sides' runs overlap.
    Agrees,
    NoLower,
    /// Every run of both tools held this rate. One that fell behind or caught up did other work than the rest.
    Holds(u32),
    /// For a figure that has no peer.
    Under(f64),
}

pub struct Row {
    pub workload: &'static str,
    pub measure: &'static str,
    pub queuecost: Vec<f64>,
    /// Empty where there is nothing to compare with.
    pub peer: Vec<f64>,
    pub target: Option<Target>,
}

fn median(runs: &[f64]) -> f64 {
    Data::new(runs.to_vec()).median()
}

fn reaches(runs: &[f64], others: &[f64]) -> bool {
    Statistics::max(runs) >= Statistics::min(others)
}

fn spread(runs: &[f64]) -> String {
    if runs.is_empty() {
        return String::new();
    }
    let middle = median(runs);
    let places = [100.0, 10.0, 1.0].into_iter().filter(|bound| middle.abs() < *bound).count();
    format!("{middle:.places$} ({:.places$} to {:.places$})", Statistics::min(runs), Statistics::max(runs))
}

impl Row {
    pub fn is_met(&self) -> bool {
        let (ours, theirs) = (median(&self.queuecost), median(&self.peer));
        self.target.is_none_or(|target| match target {
            Target::TimesLess(times) => ours * times <= theirs,
            Target::AtLeastThePeer => ours >= theirs,
            Target::Agrees => reaches(&self.queuecost, &self.peer) && reaches(&self.peer, &self.queuecost),
            Target::NoLower => reaches(&self.queuecost, &self.peer),
            Target::Holds(rate) => {
                self.queuecost.iter().chain(&self.peer).all(|run| (run / f64::from(rate) - 1.0).abs() <= 0.05)
            }
            Target::Under(limit) => ours < limit,
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimesLess(times) => write!(f, "ratio at most 1/{times}"),
            Self::AtLeastThePeer => write!(f, "ratio at least 1"),
            Self::Agrees => write!(f, "ranges overlap"),
            Self::NoLower => write!(f, "not wholly below"),
            Self::Holds(rate) => write!(f, "every run within 5% of {rate}"),
            Self::Under(limit) => write!(f, "under {limit}"),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { workload, measure, queuecost, peer, target } = self;
        let ratio = if peer.is_empty() { String::new() } else { format!("{:.3}", median(queuecost) / median(peer)) };
        let result = if self.is_met() { "met" } else { "**missed**" };
        let (target, result) = target.map(|target| (target.to_string(), result)).unwrap_or_default();
        write!(
            f,
            "| {workload} | {measure} | {} | {} | {ratio} | {target} | {result} |",
            spread(queuecost),
            spread(peer)
        )
    }
}
