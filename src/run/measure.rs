//! One run from its broker's start to its end: the phases, what watches over them, and winding down.

use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::broker_under_test::BrokerUnderTest;
use super::conclude::{conclude, fold_groups};
use super::generators::{Generators, Step};
use super::phases::{self, Declared, accounts};
use super::runner::Runner;
use super::setup::Setup;
use super::shares::AllShares;
use super::timeline::{Seen, Timeline};
use crate::error::{Error, Result};
use crate::results::{Run, Status};
use crate::scenario::Workload;
use crate::topology::{Needs, Share, Topology};

/// For the clients of a broken run to leave, on every share.
const WIND_DOWN_DEADLINE: Duration = Duration::from_secs(60);

/// Until it is concluded, a run has a part for each group, even for the one group of a file that names none.
fn blank_run(workload: &Workload, groups: &[Topology], repeat: u32) -> Run {
    let part = |group: &Topology| Run {
        scenario: group.name.clone().unwrap_or_default(),
        repeat,
        settings: group.settings(),
        shape: group.needs().shape,
        queue_shares: group.queue_shares(),
        ..Run::default()
    };
    Run {
        scenario: workload.full_name(),
        repeat,
        origin: workload.run.origin.clone(),
        settings: workload.settings(),
        shape: Needs::of(groups).shape,
        thresholds: workload.thresholds(),
        groups: groups.iter().map(part).collect(),
        ..Run::default()
    }
}

/// The record of a workload that was refused, or whose broker did not start.
pub fn never_started(workload: &Workload, repeat: u32, cause: &Error) -> Run {
    let mut run = blank_run(workload, &Topology::of(workload, None, 1), repeat);
    run.degrade(Status::Partial, format!("it did not start: {cause}"));
    fold_groups(run)
}

/// Fails if nothing could be measured. A run that broke later comes back partial or invalid.
pub async fn measure(runner: &Runner<'_>, workload: &Workload, repeat: u32) -> Result<Run> {
    let broker = BrokerUnderTest::open(runner, workload).await?;
    let (epoch, mut groups) = (Instant::now(), Topology::of(workload, broker.namespace().as_ref(), runner.shares()));
    let (share, vhost) = (Share { index: 0, count: runner.shares() }, &broker.access.amqp[0].uri.vhost);
    groups.iter_mut().zip(&broker.in_force.bounds).for_each(|(group, bounds)| group.place(vhost, *bounds));
    let shares = match Generators::start(&groups, &broker.address, vhost, share, epoch, runner.search.is_some()).await {
        Ok(generators) => AllShares::new(generators, runner.leader),
        Err(error) => return broker.close(Ok(())).await.and(Err(error)),
    };
    let timeline = Timeline { epoch, runner, broker: &broker, groups: &groups, shares: &shares, seen: Seen::default() };
    let setup =
        Setup { runner, run: &workload.run, groups: &groups, broker: &broker, shares: &shares, timeline: &timeline };
    let notes = broker.in_force.notes.iter().cloned().collect();
    let mut run = Run { broker: broker.describe(), notes, ..blank_run(workload, &groups, repeat) };
    let mut declared = Declared::new();

    let watched = async {
        tokio::select! {
            biased;
            error = shares.own.trouble() => Err(error),
            never = broker.probe.follow() => match never {},
            never = timeline.keep_sampling() => match never {},
            outcome = Box::pin(phases::all(setup, &mut run, &mut declared)) => outcome,
        }
    };
    let tidy = match runner.unless_interrupted(watched).await {
        Ok(()) => Ok(()),
        Err(cause) => wind_down(setup, &cause, &mut run, &mut declared).await,
    };
    let mut run = conclude(setup, run);
    let left_behind = broker.close(tidy).await.err();
    run.notes.extend(left_behind.map(|error| format!("{error}; `queuecost clean` removes what is left")));
    Ok(run)
}

/// Ends a run that broke or was interrupted: keeps what it has, and removes what it made.
async fn wind_down(setup: Setup<'_>, cause: &Error, run: &mut Run, declared: &mut Declared) -> Result<()> {
    run.degrade(Status::Partial, cause.to_string());
    setup.runner.observer.say(&format!("{}; cleaning up", cause.message));
    if run.groups[0].accounts.is_none() {
        setup.shares.own.cut_short();
        let _ = timeout(WIND_DOWN_DEADLINE, setup.shares.perform(Step::Close)).await;
        let _ = setup.shares.own.perform(&Step::Close).await;
        let reports = setup.shares.results().map(|(reports, _)| reports).unwrap_or_default();
        for ((part, group), report) in run.groups.iter_mut().zip(setup.groups).zip(&reports) {
            accounts::enter(part, group, report, None);
        }
    }
    if setup.broker.private().is_some() { Ok(()) } else { phases::remove_topology(setup, declared).await }
}
