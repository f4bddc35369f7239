//! Whether a round of the gate, which is one run of each side, says more about the machine than about the sides.

use itertools::Itertools;

use super::thresholds::{self, Check};
use super::verdict;
use crate::results::{Figure, Host, Run, Status, Unit};

/// Of the whole machine.
const UNEVEN_PERCENT: f64 = 15.0;
/// Of one core. A virtual machine stands still while its time is stolen, and 1% of the time can set p99.
const UNEVEN_STEAL_PERCENT: f64 = 1.0;

/// Whether the machine spoilt a round, and nothing that it cannot explain would be dropped with it.
pub fn is_spoilt(round: &[Run], host: &Host) -> bool {
    let range = |figure| round.iter().filter_map(|run| run.figures.get(&figure)).minmax().into_option();
    let taken = range(Figure::OtherCpu).is_some_and(|(least, most)| most - least > UNEVEN_PERCENT * host.cores as f64);
    // Where time is always being stolen, the next round would be no better.
    let stolen = range(Figure::StolenCpu).is_some_and(|(least, most)| most - least > least.max(UNEVEN_STEAL_PERCENT));
    round.iter().all(may_be_dropped) && (taken || stolen || round.iter().any(was_held_up))
}

fn was_held_up(run: &Run) -> bool {
    run.status == Status::Invalid && run.generator_fell_short
}

/// A busy machine explains a run that is slow, but not a loss, an alarm, or a broken limit on a size or a count.
fn may_be_dropped(run: &Run) -> bool {
    let is_unexplained = |check: &Check| !check.passed && matches!(check.unit, Some(Unit::Bytes | Unit::Count));
    let keeps_limits = || !thresholds::held_against(run, |metric, _| metric.read(run)).iter().any(is_unexplained);
    let is_sound = run.broken_promises() == 0 && verdict::alarms(run).is_empty();
    is_sound && (was_held_up(run) || (run.status == Status::Complete && keeps_limits()))
}
