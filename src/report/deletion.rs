//! The verdict on the claim that deleting a full queue gives back much memory and many processes.

use super::format::{self, bytes, counted, list};
use crate::analysis::comparison::ScenarioRuns;
use crate::analysis::deletion::{Course, Deletion, Outcome};
use crate::results::{Gauge, MEMORY_NOISE_BYTES, Phase, Unit};

/// More processes than a queue's own, and than those that come and go on an idle node.
const MANY_PROCESSES_PER_QUEUE: f64 = 10.0;

/// A paragraph for each scenario, and then the verdict.
pub fn paragraphs(scenarios: &[&ScenarioRuns]) -> Vec<String> {
    let judged: Vec<_> = scenarios.iter().filter_map(|scenario| Some((*scenario, Deletion::of(scenario)?))).collect();
    let mut paragraphs: Vec<_> = judged.iter().map(|(scenario, deletion)| describe(scenario, deletion)).collect();
    paragraphs.extend((!judged.is_empty()).then(|| verdict(&judged)));
    paragraphs
}

fn course(noun: &str, Course { added, returned }: Course) -> String {
    if added < MEMORY_NOISE_BYTES {
        let change = |by| format::signed(by, Unit::Bytes);
        format!("{noun} moved by {} on filling and {} on deleting", change(added), change(-returned))
    } else if returned < 0.0 {
        format!("{noun} rose by {} on filling and {} more on deleting", bytes(added), bytes(-returned))
    } else {
        format!("{noun} gave back {} of the {} that filling had added", bytes(returned), bytes(added))
    }
}

fn describe(scenario: &ScenarioRuns, deletion: &Deletion) -> String {
    let run = scenario.typical();
    let held = run.gauge(Phase::Backlog, Gauge::QueueDepth).map(|depth| depth as u64);
    let held = held.or(run.accounts.map(|accounts| accounts.remaining)).unwrap_or(0);
    let on_disk = deletion.disk.map(|disk| format!(" ({})", bytes(disk.added))).unwrap_or_default();
    let kept = bytes(deletion.erlang.kept());
    let why = match deletion.outcome {
        Outcome::NeverHeld => format!("The messages were on disk{on_disk}, so there was no memory to give back."),
        Outcome::Freed => "The messages were in memory, and Erlang freed them.".to_owned(),
        Outcome::InLog => format!(
            "The other {kept} is no leak. It is in the write-ahead log that the node's quorum queues share, and is \
             freed when that log next fills, at {}.",
            bytes(run.log_bytes())
        ),
        Outcome::Unexplained => format!(
            "The other {kept} is still in use, and the report shows in which category. A longer measure.settle tells \
             a slow release from a leak."
        ),
    };
    let spare = deletion.spare_bytes().map(|spare| {
        format!(" Erlang keeps {} of RSS that it no longer uses, and fills that before it takes more.", bytes(spare))
    });
    format!(
        "In {}, on RabbitMQ {}, after deleting {} with {}: {}; {}; Erlang processes changed by {}. {why}{}",
        scenario.sentence_name(),
        run.broker.rabbitmq_version,
        list(run.parts().iter().map(|part| counted(part.shape.queues, &format!("{} queue", part.queue_type())))),
        counted(held, "message"),
        course("the Erlang total", deletion.erlang),
        course("RSS", deletion.rss),
        format::signed(-deletion.processes.returned, Unit::Count),
        spare.unwrap_or_default(),
    )
}

fn verdict(judged: &[(&ScenarioRuns, Deletion)]) -> String {
    let holds = |test: &dyn Fn(&ScenarioRuns, &Deletion) -> bool| {
        let holders = judged.iter().filter(|(scenario, deletion)| test(scenario, deletion));
        match holders.map(|(scenario, _)| scenario.sentence_name()).collect::<Vec<_>>() {
            names if names.is_empty() => "No.".to_owned(),
            names if names.len() == judged.len() => "Yes.".to_owned(),
            names => format!("Only in {}.", list(&names)),
        }
    };
    let memory = holds(&|_, deletion| deletion.outcome == Outcome::Freed);
    let processes = holds(&|scenario, deletion| {
        deletion.processes.returned > MANY_PROCESSES_PER_QUEUE * scenario.typical().shape.queues as f64
    });
    format!(
        "Does deleting a full queue give back much memory? {memory} Many processes? {processes} A waiting message is \
         no process, so a queue has as many full as empty."
    )
}
