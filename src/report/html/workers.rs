//! How the work was shared among the consumers, where there are few enough to list.

use super::axis::Axis;
use super::block::{Block, by_scenario};
use super::chart::{Chart, Line, Mark, ys};
use crate::analysis::comparison::{Comparison, ScenarioRuns};
use crate::report::format;
use crate::results::{Run, Unit, Worker};

pub fn blocks(comparison: &Comparison) -> Vec<Block> {
    let note = "From the first complete run of each scenario. A level line is an even split.";
    by_scenario(note, comparison, |scenarios| {
        let busy = chart("Time spent working", Unit::Seconds, scenarios, |_, worker| worker.busy_s);
        let worked = busy.filter(|chart| ys(&chart.lines).any(|busy_s| busy_s > 0.1));
        chart("Share of the messages", Unit::Percent, scenarios, share).into_iter().chain(worked).collect()
    })
}

fn share(run: &Run, worker: &Worker) -> f64 {
    let all: u64 = run.workers.iter().map(|worker| worker.messages).sum();
    100.0 * worker.messages as f64 / all.max(1) as f64
}

fn chart(title: &str, unit: Unit, scenarios: &[ScenarioRuns], read: fn(&Run, &Worker) -> f64) -> Option<Chart> {
    let line = |(index, scenario): (usize, &ScenarioRuns)| {
        let run = scenario.complete().find(|run| run.workers.len() > 1)?;
        let mark = |(place, worker): (usize, &Worker)| {
            let value = read(run, worker);
            let tooltip = format!("{}, consumer {}: {}", scenario.label, place + 1, format::value(value, unit));
            Mark::new((place as f64, value), tooltip)
        };
        Some(Line::named(&scenario.label, index).through(run.workers.iter().enumerate().map(mark).collect()))
    };
    let lines: Vec<_> = scenarios.iter().enumerate().filter_map(line).collect();
    let consumers = lines.iter().map(|line| line.marks.len()).max()?;
    Chart::new(title, "consumer", Axis::places(1..=consumers, 0.5), Axis::linear(ys(&lines), unit), lines)
}
