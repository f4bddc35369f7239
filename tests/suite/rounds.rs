//! Which rounds the gate runs and keeps, on a fake clock.

use std::time::Duration;

use queuecost::analysis::rounds::Next::{self, GoOn, RunAgain, Stop, StopWithoutIt};
use queuecost::analysis::rounds::Rounds;
use queuecost::results::{Figure, GateSettings, Results, Run, Status};

use crate::saved_runs::{design, results, set_latency};

const ROUND: Duration = Duration::from_secs(30);

/// What happens to the candidate's run.
type Event = fn(&mut Run);
const CLEAN: Event = |_| {};
const FAST: Event = |run| set_latency(run, 0.3);
const SLOW: Event = |run| set_latency(run, 4.0);
const SPOILT: Event = |run| run.figures.extend([(Figure::OtherCpu, 80.0)]);
const BROKEN: Event = |run| run.status = Status::Partial;

/// Gives what was decided after each round, and the results that remain.
fn play(asked_for: u32, seconds: u64, events: &[Event]) -> (Vec<Next>, Results) {
    let mut rounds = Rounds::new(2, asked_for, Duration::from_secs(seconds));
    let planned_runs = 2 * asked_for as usize;
    let mut results = Results { gate: Some(GateSettings::default()), planned_runs, ..results([]) };
    let mut decisions = Vec::new();
    for event in events {
        let mut sides = ["old", "new"].map(|name| Run { repeat: rounds.number(), ..design(name, "sharded", 32, 32) });
        for run in &mut sides {
            set_latency(run, 1.0);
            run.figures.extend([(Figure::OtherCpu, 0.0)]);
        }
        event(&mut sides[1]);
        results.runs.extend(sides);
        decisions.push(rounds.finish(ROUND, &mut results));
    }
    assert_eq!(results.planned_runs, results.runs.len(), "{decisions:?}");
    (decisions, results)
}

fn part_of_risk(results: &Results) -> Option<f64> {
    results.gate.as_ref()?.part_of_risk
}

#[test]
fn a_clear_case_takes_three_rounds_or_as_many_as_were_asked_for() {
    assert_eq!(play(1, 600, &[CLEAN; 3]).0, [GoOn, GoOn, Stop]);
    assert_eq!(play(1, 600, &[SLOW; 3]).0, [GoOn, GoOn, Stop]);
    assert_eq!(play(4, 600, &[CLEAN; 4]).0, [GoOn, GoOn, GoOn, Stop]);
}

#[test]
fn without_time_only_the_rounds_that_were_asked_for_are_run_and_all_are_kept() {
    assert_eq!(play(1, 0, &[CLEAN]).0, [Stop]);
    let (decisions, results) = play(4, 0, &[FAST, SLOW, FAST, SPOILT]);
    assert_eq!((decisions, part_of_risk(&results)), (vec![GoOn, GoOn, GoOn, Stop], Some(1.0)));
}

#[test]
fn an_open_case_goes_on_while_a_slightly_longer_round_would_fit() {
    assert_eq!(play(1, 152, &[FAST, SLOW, FAST, SLOW]).0, [GoOn, GoOn, GoOn, Stop]);
    let (decisions, results) = play(1, 153, &[FAST, SLOW, FAST, SLOW, SLOW]);
    assert_eq!(decisions, [GoOn, GoOn, GoOn, GoOn, Stop]);
    // The looks after rounds 3 and 4 spent 1/11 and 1/12 of what was left.
    assert!((part_of_risk(&results).unwrap() - 10.0 / 12.0).abs() < 1e-9);
}

#[test]
fn each_spoilt_round_is_run_again_twice_at_most() {
    let (decisions, results) = play(1, 600, &[SPOILT, SPOILT, SPOILT, SPOILT, CLEAN, CLEAN]);
    assert_eq!(decisions, [RunAgain, RunAgain, GoOn, RunAgain, GoOn, Stop]);
    assert_eq!(results.runs.iter().map(|run| run.repeat).collect::<Vec<_>>(), [1, 1, 2, 2, 3, 3]);
}

#[test]
fn a_spoilt_last_round_is_left_out_only_if_three_remain() {
    let (decisions, results) = play(1, 130, &[FAST, SLOW, SLOW, SPOILT]);
    assert_eq!((decisions, results.runs.len()), (vec![GoOn, GoOn, GoOn, StopWithoutIt], 6));
    let (decisions, results) = play(1, 100, &[FAST, SLOW, SPOILT]);
    assert_eq!((decisions, results.runs.len()), (vec![GoOn, GoOn, Stop], 6));
}

#[test]
fn after_an_incomplete_run_no_round_is_added_or_removed() {
    assert_eq!(play(1, 600, &[BROKEN]).0, [Stop]);
    assert_eq!(play(2, 600, &[BROKEN, SPOILT]).0, [GoOn, Stop]);
}
