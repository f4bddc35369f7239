//! Finds the highest rate that holds a latency target.

use std::time::Duration;

use super::measure::Measurement;
use crate::error::{Error, Result};
use crate::run::SearchGoal;
use crate::scenario::{self, Assignment, Overrides, Workload};

pub fn measurement(names: &[String], mut overrides: Overrides, goal: SearchGoal) -> Result<Measurement> {
    if goal.p99.is_zero() || goal.p99 > Duration::from_secs(60) {
        return Err(Error::input("--p99 must be above 0, and at most 60s"));
    }
    if scenario::load(names, &overrides)?.iter().any(|workload| workload.common().load.is_none()) {
        overrides.sets.push(Assignment::new("load.rate", "max"));
    }
    let workloads = scenario::load(names, &overrides)?;
    workloads.iter().try_for_each(|workload| check(workload, &goal))?;
    Ok(Measurement { workloads, search: Some(goal), ..Measurement::default() })
}

fn check(workload: &Workload, goal: &SearchGoal) -> Result<()> {
    let chosen = workload.chosen(goal.group.as_deref())?;
    let varied = || workload.groups.iter().zip(&chosen).filter(|(_, chosen)| **chosen).map(|(group, _)| group);
    let has_no_proportion = varied().count() > 1 && varied().all(|group| group.mean_rate() == Some(0.0));
    for (group, chosen) in workload.groups.iter().zip(&chosen) {
        let alone = *chosen && varied().count() == 1;
        let obstacles = [
            ("consumers.per_queue = 0", group.consumers.per_queue == 0 && (alone || group.mean_rate() > Some(0.0))),
            ("consumers.added", !group.consumers.added.is_empty()),
            ("load.steps", group.load.as_ref().is_some_and(|load| !load.steps.is_empty())),
            ("load.rate = \"max\"", group.steps().is_none() && !alone),
            ("load.rate = 0", has_no_proportion),
            ("churn", group.churn.is_some()),
            ("outage", group.outage.is_some()),
            ("measure.plateau", group.measure.plateau.is_some()),
        ];
        if let Some((key, _)) = obstacles.into_iter().find(|(_, set)| *set) {
            return Err(Error::input(format!(
                "{}: a search needs a steady load, steady consumers and a steady broker, which `{key}` rules out",
                group.full_name()
            )));
        }
    }
    Ok(())
}
