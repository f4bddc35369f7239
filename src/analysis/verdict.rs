//! The one verdict of a command: every reason that its results fail, from `run.json` alone.

use super::advice::Advice;
use super::capacity::{Plan, Resource};
use super::comparison::ScenarioRuns;
use super::gate::{Gate, Judgement, Verdict};
use super::thresholds::Check;
use crate::error::{Exit, Result};
use crate::results::{Figure, Gauge, Phase, Results, Run, Search, Series, Signal, Status};

/// A design may fail to carry this share of the planned messages.
const TOLERATED_SHARE: f64 = 0.01;

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    /// The scenario, repeat or pair that failed. Empty where it is the whole command.
    pub subject: String,
    pub reason: Reason,
}

/// A command is `Unfinished` if it was killed, or broke off, between two runs. `GateUndecided` needs `--strict`.
#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    Interrupted,
    Unfinished {
        runs: usize,
        planned: usize,
    },
    Incomplete {
        status: Status,
        reasons: Vec<String>,
    },
    NotCarried(Overload),
    TooLarge {
        at_its_peak: bool,
        bytes: f64,
        watermark_bytes: f64,
    },
    /// The top of the steady estimate is above the watermark.
    MayNotFit {
        bytes: f64,
        watermark_bytes: f64,
    },
    NeverSteady,
    Lost {
        messages: u64,
    },
    FallsBehind {
        per_s: f64,
    },
    NothingHeld(Box<Search>),
    Threshold(Check),
    Regressed(Judgement),
    GateUndecided,
    NoPlan {
        why: String,
    },
    NoSteadyState,
    DoesNotFit {
        clients: u64,
        resource: Resource,
    },
}

impl Failure {
    fn of_command(reason: Reason) -> Self {
        Self { subject: String::new(), reason }
    }

    pub fn exit(&self) -> Exit {
        match self.reason {
            Reason::Interrupted => Exit::Interrupted,
            Reason::Unfinished { .. } | Reason::Incomplete { .. } | Reason::NoPlan { .. } => Exit::NotValid,
            Reason::GateUndecided => Exit::Inconclusive,
            _ => Exit::Failed,
        }
    }

    /// Whether it is found again when these runs are set beside others.
    pub fn follows_from_a_run(&self) -> bool {
        use Reason::*;
        let of_its_load = matches!(self.reason, NotCarried(_) | TooLarge { .. } | NeverSteady | Lost { .. });
        of_its_load || matches!(self.reason, Incomplete { .. } | NothingHeld(_) | Threshold(_))
    }
}

/// How a design did not carry its load. Counts are of copies.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Overload {
    /// `memory` and `disk`, or `resource` where the broker blocked a publisher between two readings.
    pub alarms: Vec<&'static str>,
    pub planned: u64,
    pub not_accepted: u64,
    pub still_waiting: u64,
    /// Requests that timed out, whatever became of them.
    pub unanswered: u64,
    /// How often the consumer timeout took messages back.
    pub timeouts: u64,
    /// By limits that the scenario did not set, and their names.
    pub dropped: u64,
    pub limits: Vec<String>,
}

/// Each group that did not carry its load, or else the whole run if it raised an alarm. A small group's failure
/// would vanish in the totals.
pub fn overloads(run: &Run) -> Vec<(&Run, Overload)> {
    let alarms = alarms(run);
    let is_short = |(_, it): &(&Run, Overload)| {
        (it.not_accepted + it.still_waiting + it.dropped).max(it.unanswered) as f64
            > TOLERATED_SHARE * it.planned as f64
    };
    let short: Vec<_> = run.parts().iter().map(|part| (part, shortfall(part, &alarms))).filter(is_short).collect();
    if !short.is_empty() || alarms.is_empty() {
        return short;
    }
    // An alarm is meant if any group means to overload.
    let blamed = run.parts().iter().find(|part| part.expects_overload()).unwrap_or(run);
    let shortfalls =
        if run.groups.is_empty() { shortfall(run, &alarms) } else { Overload { alarms, ..Overload::default() } };
    vec![(blamed, shortfalls)]
}

/// What the scenario's own limits refuse or drop is by design.
fn shortfall(run: &Run, alarms: &[&'static str]) -> Overload {
    let accounts = run.accounts.unwrap_or_default();
    let unsent = accounts.unsent * run.copies();
    let unless = |by_design: bool, copies: u64| if by_design { 0 } else { copies };
    let imposed = || run.removals.iter().filter(|removal| !removal.own);
    Overload {
        alarms: alarms.to_vec(),
        planned: accounts.expected + unsent,
        not_accepted: unsent
            + unless(run.loss_expected && !run.has_confirms(), accounts.unconfirmed)
            + unless(run.refuses_when_full(), accounts.rejected)
            // Without an outage they met a queue that had expired, or else the run is not valid.
            + unless(!run.has_outage(), accounts.unroutable),
        still_waiting: unless(run.shape.consumers == 0, run.still_waiting()),
        unanswered: run.figure_or_0(Figure::ReplyTimeouts) as u64,
        timeouts: run.figure_or_0(Figure::Timeouts) as u64,
        dropped: imposed().map(|removal| removal.messages).sum(),
        limits: imposed().map(|removal| removal.limit.clone()).collect(),
    }
}

/// An alarm that was on before the run counts only if it blocked a publisher.
pub(super) fn alarms(run: &Run) -> Vec<&'static str> {
    let blocked = run.figure_or_0(Figure::BlockedTime) > 0.0;
    let raised = |signal| {
        let mut on = run.series.samples().filter(|sample| Series::signal(sample, signal) > Some(0.0)).peekable();
        let inherited = !run.broker.private && on.peek().is_some_and(|sample| sample[0].phase == Phase::Baseline);
        (blocked || !inherited) && on.any(|sample| run.counts_towards_peak(sample[0].phase))
    };
    let known = [("memory", Signal::MemoryAlarm), ("disk", Signal::DiskAlarm)];
    let names: Vec<_> = known.into_iter().filter(|(_, signal)| raised(*signal)).map(|(name, _)| name).collect();
    if names.is_empty() && blocked { vec!["resource"] } else { names }
}

pub(super) fn of_command(results: &Results) -> Option<Failure> {
    if results.interrupted {
        return Some(Failure::of_command(Reason::Interrupted));
    }
    let (runs, planned) = (results.runs.len(), results.planned_runs);
    let cut_short = results.runs.iter().any(|run| !run.is_complete());
    (runs < planned.max(1) && !cut_short).then(|| Failure::of_command(Reason::Unfinished { runs, planned }))
}

fn subject(scenario: &ScenarioRuns, run: &Run) -> String {
    let ScenarioRuns { name, runs, .. } = scenario;
    if runs.len() > 1 { format!("{name}, repeat {},", run.repeat) } else { (*name).to_owned() }
}

pub fn incomplete(scenario: &ScenarioRuns, run: &Run) -> Option<Failure> {
    let reason = Reason::Incomplete { status: run.status, reasons: run.reasons.clone() };
    (!run.is_complete()).then(|| Failure { subject: subject(scenario, run), reason })
}

/// Why a design does not fit in the node that it ran on.
pub(super) fn misfit(run: &Run) -> Option<Reason> {
    let watermark_bytes = watermark_to_keep_under(run)?;
    let gauge = Gauge::MemoryUsedBytes;
    match (run.peak_on_busiest_node(gauge)?, run.steady_on_busiest_node(gauge)) {
        (bytes, _) if bytes > watermark_bytes => Some(Reason::TooLarge { at_its_peak: true, bytes, watermark_bytes }),
        (_, Some(bytes)) => {
            (bytes > watermark_bytes).then_some(Reason::TooLarge { at_its_peak: false, bytes, watermark_bytes })
        }
        (_, None) => Some(Reason::NeverSteady),
    }
}

pub(super) fn watermark_to_keep_under(run: &Run) -> Option<f64> {
    let judged = !run.parts().iter().any(Run::expects_overload);
    run.broker.nodes.iter().find_map(|node| node.memory_bytes).filter(|_| judged)
}

/// Why one run fails, whatever its thresholds.
pub fn of_run(scenario: &ScenarioRuns, run: &Run) -> Vec<Failure> {
    let failure = |part: &Run, reason| {
        let subject = subject(scenario, run);
        let subject = if std::ptr::eq(part, run) { subject } else { format!("group {} of {subject}", part.scenario) };
        Failure { subject, reason }
    };
    let mut failures = Vec::from_iter(incomplete(scenario, run));
    for part in run.parts().iter().filter(|part| part.broken_promises() > 0) {
        failures.push(failure(part, Reason::Lost { messages: part.broken_promises() }));
    }
    match &run.search {
        _ if !run.is_complete() => {}
        // A search overloads on purpose.
        Some(search) if search.max_value.is_some() => {}
        Some(search) => failures.push(failure(run, Reason::NothingHeld(search.clone().into()))),
        None => {
            failures.extend(misfit(run).filter(|_| run.has_sized_node()).map(|reason| failure(run, reason)));
            let unmeant = overloads(run).into_iter().filter(|(part, _)| !part.expects_overload());
            failures.extend(unmeant.map(|(part, overload)| failure(part, Reason::NotCarried(overload))));
        }
    }
    failures
}

pub(super) fn of_thresholds(checks: &[Check]) -> impl Iterator<Item = Failure> {
    let failed = checks.iter().filter(|check| !check.passed);
    failed.map(|check| Failure { subject: check.scenario.clone(), reason: Reason::Threshold(check.clone()) })
}

pub(super) fn of_gate(gate: &Gate) -> impl Iterator<Item = Failure> {
    let regressions = gate.pairs.iter().flat_map(|pair| {
        let regressed = pair.judgements.iter().filter(|judged| judged.verdict == Verdict::Regressed);
        regressed.map(|judged| Failure { subject: pair.name(), reason: Reason::Regressed(judged.clone()) })
    });
    let undecided = gate.strict && gate.verdict() == Verdict::Inconclusive;
    regressions.chain(undecided.then(|| Failure::of_command(Reason::GateUndecided)))
}

pub(super) fn of_advice(advice: &Advice) -> Option<Failure> {
    let (_, run) = advice.unmeasured.first().filter(|_| advice.current.is_none())?;
    let cause = run.map_or("its memory does not level off".to_owned(), |run| run.reasons.join("; "));
    Some(Failure::of_command(Reason::NoPlan {
        why: format!("the design as it is has no figure to compare with: {cause}"),
    }))
}

pub(super) fn of_plan(plan: &Result<Plan>) -> Vec<Failure> {
    let refusal = |why: &String| Failure::of_command(Reason::NoPlan { why: why.clone() });
    let plan = match plan {
        Ok(plan) => plan,
        Err(error) => return vec![refusal(&error.message)],
    };
    let sizings = plan.scenarios.iter().filter_map(|sizing| {
        let reason = match sizing.limits.iter().find(|limit| limit.exceeded()) {
            Some(limit) => Reason::DoesNotFit { clients: plan.clients, resource: limit.resource },
            None if sizing.unsteady.is_some() => Reason::NoSteadyState,
            None => return None,
        };
        Some(Failure { subject: sizing.scenario.clone(), reason })
    });
    plan.left_out.iter().map(refusal).chain(sizings).collect()
}

#[cfg(test)]
mod tests;
