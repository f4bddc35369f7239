//! How each design reaches its clients, in words: what that costs in all, and what an offline client gets.

use itertools::Itertools;

use super::format::{self, count, counted, list};
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::results::{Figure, Metric, Run, Unit};

/// Each design's memory with that of its gateways, the cheapest first. Absent if none has any.
pub fn totals(comparison: &Comparison, designs: &[&ScenarioRuns]) -> Option<String> {
    let memory = comparison.costs().into_iter().next()?;
    let Metric::WithGateways(cost) = memory else { return None };
    let describe = |(total, design): (f64, &&ScenarioRuns)| {
        let gateways = design.mean(&Metric::Figure(Figure::GatewayPeakRss));
        let part = gateways.map(|bytes| format!(" ({} of it in gateways)", format::bytes(bytes))).unwrap_or_default();
        format!("{} for {}{part}", format::value(total, Unit::Bytes), design.label)
    };
    let known = designs.iter().filter_map(|design| Some((design.mean(&memory)?, design)));
    let totals = list(known.sorted_by(|a, b| a.0.total_cmp(&b.0)).map(describe));
    let kind = if cost.parts().0 == Metric::STEADY_MEMORY { "steady" } else { "peak" };
    Some(format!(
        "With the gateways counted, {kind} memory is {totals}. This gateway only passes messages on, so a real one \
         costs more."
    ))
}

/// What became of the messages for offline clients. Designs with the same outcome share a sentence.
pub fn offline(designs: &[&ScenarioRuns]) -> String {
    let outcomes = designs.iter().filter_map(|design| Some((outcome(design.typical())?, design.label.as_str())));
    let outcomes = outcomes.collect_vec();
    let sentence = |outcome: &String| {
        let labels = outcomes.iter().filter(|(other, _)| other == outcome).map(|(_, label)| label);
        format!("In {}, {outcome}.", list(labels))
    };
    outcomes.iter().map(|(outcome, _)| outcome).unique().map(sentence).join(" ")
}

fn outcome(run: &Run) -> Option<String> {
    let sent = *run.figures.get(&Figure::OfflineMessages).filter(|sent| **sent > 0.0)? as u64;
    let [waiting, dropped] = [Figure::OfflineWaiting, Figure::OfflineDropped].map(|it| run.figure_or_0(it) as u64);
    let messages = format!("{} for offline clients", counted(sent, "message"));
    let fate = match (waiting, dropped) {
        _ if waiting == sent => format!("the {messages} waited for them"),
        _ if dropped == sent => format!("the {messages} were dropped"),
        _ => format!("of the {messages}, {} waited and {} were dropped", count(waiting), count(dropped)),
    };
    Some(match run.still_waiting() {
        stuck @ 1.. if run.has_gateway() && waiting > 0 => {
            format!("{fate}, and {} for clients that were online were stuck behind those", count(stuck))
        }
        _ => fate,
    })
}
