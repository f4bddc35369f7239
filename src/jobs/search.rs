//! Finds the highest rate that holds a latency target.

use std::time::Duration;

use super::measure::Measurement;
use crate::error::{Error, Result};
use crate::run::SearchGoal;
use crate::scenario::{self, Assignment, Load, Overrides, Workload};

pub fn measurement(names: &[String], mut overrides: Overrides, goal: SearchGoal) -> Result<Measurement> {
    if goal.p99.is_zero() || goal.p99 > Duration::from_secs(60) {
        return Err(Error::input("--p99 must be above 0, and at most 60s"));
    }
    if scenario::load(names, &overrides)?.iter().any(|workload| workload.groups[0].load.is_none()) {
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
            ("load.steps", group.load.as_ref().is_some_and(Load::changes_rate)),
            ("load.rate = \"max\"", group.mean_rate().is_none() && !alone),
            ("load.rate = 0", has_no_proportion),
            ("clients.online_share", group.clients.offline() > 0),
            ("storm", group.storm.is_some()),
            ("churn", group.churn.is_some()),
            ("outage", group.run.outage.is_some()),
            ("measure.plateau", group.run.plateau_from.is_some()),
        ];
        if let Some((key, _)) = obstacles.into_iter().find(|(_, set)| *set) {
            let needs = "a search needs a steady load, steady consumers and a steady broker";
            return Err(Error::input(format!("{}: {needs}, which `{key}` rules out", group.full_name())));
        }
    }
    Ok(())
}
