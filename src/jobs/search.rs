//! Finds the largest value of a key at which a design still passes.

use std::time::Duration;

use super::measure::{Measurement, Method};
use crate::analysis::breaking_point;
use crate::error::{Error, Exit, Result};
use crate::report::{format, verdicts};
use crate::results::{Bottleneck, Figure, Metric, Percentile, RATE_KEY, Run, Search, Status, Timing, Trial};
use crate::run::search::{Purpose, find_largest};
use crate::run::{self, RateGoal, Runner};
use crate::scenario::{self, Assignment, Load, Overrides, Span, Varied, Workload};

/// The wait before each checkpoint while the search narrows. The run that confirms it waits as the scenario says.
const SHORT_SETTLE: Span = Span::seconds(1);

#[derive(Debug, Clone)]
pub struct Goal {
    pub key: String,
    /// The one group in which it is varied. Absent, it is in all, in proportion.
    pub group: Option<String>,
    /// What every group's p99 must keep to, besides passing.
    pub p99: Option<Duration>,
}

pub fn measurement(names: &[String], mut overrides: Overrides, mut goal: Goal) -> Result<Measurement> {
    if goal.p99.is_some_and(|p99| p99.is_zero() || p99 > Duration::from_secs(60)) {
        return Err(Error::input("--p99 must be above 0, and at most 60s"));
    }
    if let Some((group, key)) = goal.key.strip_prefix("group.").and_then(|rest| rest.split_once('.')) {
        (goal.group, goal.key) = (Some(group.to_owned()), key.to_owned());
    }
    if overrides.sweeps.iter().any(|sweep| sweep.key == goal.key) {
        return Err(Error::input(format!("`{}` cannot be both swept and searched for", goal.key)));
    }
    let unloaded = scenario::load(names, &overrides)?.iter().any(|workload| workload.groups[0].load.is_none());
    if unloaded && goal.key == RATE_KEY {
        overrides.sets.push(Assignment::new(RATE_KEY, "max"));
    } else if unloaded && goal.p99.is_some() {
        return Err(Error::input("--p99 is measured under a load, and a scenario has no [load]"));
    }
    let workloads = scenario::load(names, &overrides)?;
    for workload in &workloads {
        Varied::new(workload, &goal.key, goal.group.as_deref())?;
        if goal.key == RATE_KEY && workload.groups.iter().flat_map(|group| &group.load).any(Load::changes_rate) {
            let error = Error::input(format!("{} has `load.steps`, and so no one rate to vary", workload.full_name()));
            return Err(error.help("give it one with --set load.rate=500"));
        }
    }
    Ok(Measurement { workloads, method: Method::Search(goal), ..Measurement::default() })
}

impl Goal {
    /// Present if a few seconds at a rate show all that there is to judge. The trials then share one broker.
    fn on_one_broker(&self, workload: &Workload) -> Option<RateGoal> {
        let (run, chosen) = (&workload.run, workload.chosen(self.group.as_deref()).ok()?);
        let alone = chosen.iter().filter(|chosen| **chosen).count() == 1;
        let steady = workload.groups.iter().zip(chosen).all(|(group, chosen)| {
            let (alone, consumers) = (alone && chosen, &group.consumers);
            let is_read = consumers.per_queue > 0 || !(alone || group.mean_rate() > Some(0.0));
            let eventful = group.clients.offline() > 0 || group.storm.is_some() || group.churn.is_some();
            is_read && consumers.added.is_empty() && (alone || group.mean_rate().is_some()) && !eventful
        });
        let judged_whole = run.outage.is_some() || run.plateau_from.is_some() || run.broker.memory.is_some();
        let quick = self.key == RATE_KEY && steady && !judged_whole && workload.thresholds().is_empty();
        self.p99.filter(|_| quick).map(|p99| RateGoal { p99, group: self.group.clone() })
    }

    /// Gives the run that confirmed the answer, or else the last that was tried, with the course of the search.
    pub(super) async fn search(&self, runner: &Runner<'_>, workload: &Workload, repeat: u32) -> Result<Run> {
        let on_one_broker = self.on_one_broker(workload);
        // A design that is too big for this machine as it is written may fit at a smaller value.
        match run::check_before_starting(runner, std::slice::from_ref(workload), 1).await {
            Err(error) if error.exit == Exit::BadInput || on_one_broker.is_some() => return Err(error),
            _ => {}
        }
        if let Some(goal) = on_one_broker {
            return run::measure(&Runner { search: Some(&goal), ..*runner }, workload, repeat).await;
        }
        let varied = Varied::new(workload, &self.key, self.group.as_deref())?;
        let target_p99_ms = self.p99.map(|p99| p99.as_secs_f64() * 1e3);
        let mut course =
            Search { key: self.key.clone(), target_p99_ms, group: self.group.clone(), ..Search::default() };
        let (mut last, mut first_refusal) = (None, None);
        let attempt = async |value, purpose| {
            let doing = if purpose == Purpose::Confirming { "confirming" } else { "trying" };
            runner.observer.say(&format!("{doing} {} = {}", self.key, format::value(value, varied.scale.unit)));
            let trial = match run_trial(runner, varied.at(value), purpose, repeat).await {
                Ok(run) => judged(last.insert(run), target_p99_ms),
                Err((error, limit)) => {
                    first_refusal.get_or_insert(error.clone());
                    refused(&error, limit)
                }
            };
            if runner.interrupt.is_cancelled() {
                return Err(Error::interrupted());
            }
            runner.observer.say(trial.why.as_deref().unwrap_or("passed"));
            Ok(Trial { value, ..trial })
        };
        let outcome = find_largest(&mut course, varied.scale, varied.as_written(), attempt).await;
        let Some(mut run) = last else {
            return Err(outcome.err().or(first_refusal).expect("a search tries at least one value"));
        };
        if let (Err(error), true) = (outcome, run.reasons.is_empty()) {
            run.degrade(Status::Partial, error.to_string());
        }
        Ok(Run { search: Some(course), ..run })
    }
}

/// A run that cannot start gives whose limit that is.
async fn run_trial(
    runner: &Runner<'_>,
    workload: Result<Workload>,
    purpose: Purpose,
    repeat: u32,
) -> Result<Run, (Error, Bottleneck)> {
    let prepare = async {
        let mut workload = workload?;
        if purpose == Purpose::Narrowing && workload.run.settle > SHORT_SETTLE {
            workload = workload.with(vec![Assignment::new("measure.settle", SHORT_SETTLE)])?;
        }
        run::check_before_starting(runner, std::slice::from_ref(&workload), 1).await.map(|()| workload)
    };
    let workload = prepare.await.map_err(|error| (error, Bottleneck::Machine))?;
    let host = if runner.existing.is_some() { Bottleneck::Broker } else { Bottleneck::Machine };
    run::measure(runner, &workload, repeat).await.map_err(|error| (error, host))
}

fn refused(error: &Error, limit: Bottleneck) -> Trial {
    Trial {
        failed: Some(if error.exit == Exit::BadInput { Bottleneck::Range } else { limit }),
        why: Some(format!("{error}.")),
        ..Trial::default()
    }
}

fn judged(run: &Run, target_p99_ms: Option<f64>) -> Trial {
    let (failed, failure) = breaking_point::limit_met(run, target_p99_ms).unzip();
    let latency = |percentile| Metric::Timing(Timing::Latency, percentile).read(run);
    Trial {
        rate_per_s: run.figure_or_0(Figure::TargetRate),
        duration_s: run.figure_or_0(Figure::LoadTime),
        acked_per_s: run.figure_or_0(Figure::AckedRate),
        p50_ms: latency(Percentile::P50),
        p99_ms: latency(Percentile::P99),
        steady_memory_bytes: Metric::STEADY_MEMORY.read(run),
        failed,
        why: failure.as_ref().map(verdicts::cause),
        ..Trial::default()
    }
}
