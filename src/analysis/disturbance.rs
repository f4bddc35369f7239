//! Which of the gate's runs say more about a busy machine than about their scenario.

use itertools::Itertools;

use super::comparison::ScenarioRuns;
use super::thresholds::{self, Check};
use super::verdict;
use crate::results::{Figure, Host, Metric, Run, Status, Unit};

/// Of the whole machine.
const UNEVEN_PERCENT: f64 = 15.0;
/// Of one core. What takes a core for 1% of the time can set p99.
const DISTURBING_PERCENT: f64 = 1.0;
/// A neighbour that is always busy gets a few percent less beside a slow run. That must not count against the fast ones.
const USUAL_VARIATION: f64 = 0.1;

/// A scenario's runs, less those during which other programs took more of the machine than they usually did.
/// What a run measured has no say in this, so a regression that comes and goes is not left out with them.
pub fn undisturbed<'a>(scenario: &ScenarioRuns<'a>) -> ScenarioRuns<'a> {
    let taken = scenario.values(&Metric::Figure(Figure::OtherCpu)).into_iter().sorted_by(f64::total_cmp).collect_vec();
    // The lower median, so that a disturbance may last for half of the runs. Two must remain to show the noise.
    let usual = if taken.len() > 2 { taken[(taken.len() - 1) / 2] } else { f64::INFINITY };
    let limit = usual * (1.0 + USUAL_VARIATION) + DISTURBING_PERCENT;
    let runs = scenario.runs.iter().copied().filter(|run| run.figure_or_0(Figure::OtherCpu) <= limit).collect();
    ScenarioRuns { runs, ..scenario.clone() }
}

/// Whether the machine spoilt a round, which is one run of each side, and explains all that went wrong in it.
pub fn is_spoilt(round: &[Run], host: &Host) -> bool {
    let taken = round.iter().filter_map(|run| run.figures.get(&Figure::OtherCpu)).minmax().into_option();
    let uneven = taken.is_some_and(|(least, most)| most - least > UNEVEN_PERCENT * host.cores as f64);
    round.iter().all(may_be_dropped) && (uneven || round.iter().any(was_held_up))
}

fn was_held_up(run: &Run) -> bool {
    run.status == Status::Invalid && run.generator_fell_short
}

/// A busy machine explains a run that is slow, but not a loss, an alarm, or a broken limit on a size or a count.
fn may_be_dropped(run: &Run) -> bool {
    let is_unexplained = |check: &Check| !check.passed && matches!(check.unit, Some(Unit::Bytes | Unit::Count));
    let keeps_limits = || !thresholds::held_against(run, |metric, _| metric.read(run)).iter().any(is_unexplained);
    let is_sound = run.broken_promises() == 0 && verdict::alarms(run).is_empty();
    is_sound && (was_held_up(run) || (run.is_complete() && keeps_limits()))
}
