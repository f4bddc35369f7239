//! A run from top to bottom. Each phase is given the setup, and returns what it measured.

pub mod accounts;
mod load;
mod operations;
mod rates;

use std::ops::Range;
use std::time::{Duration, Instant};

use super::generators::Step;
use super::guard::{in_batches, watch_room};
use super::room::Room;
use super::setup::{Measured, Setup};
use crate::broker::admin::Admin;
use crate::error::Result;
use crate::numerals::counted;
use crate::results::{Figure, Phase, Run};
use crate::topology::Topology;

/// For each group that has begun to be declared, how many of its queues may exist.
pub type Declared = Vec<u32>;

/// Goes through the phases that any group asks for. What they measured is in `run` however this ends.
pub async fn all(setup: Setup<'_>, run: &mut Run, declared: &mut Declared) -> Result<()> {
    let wanted = |phase| setup.groups.iter().any(|group| group.has_phase(phase));
    if let Some(leader) = setup.runner.leader {
        leader.begin(setup.groups, &setup.broker.access.amqp[0].uri.vhost, setup.timeline.epoch.into()).await?;
    }
    setup.timeline.enter(Phase::Baseline, "reading the broker before anything is created");
    let discarded_before = accounts::discards_so_far(setup).await;
    settle(setup, Phase::Baseline).await?.add_to(run);
    declare(setup, declared).await?.add_to(run);
    if wanted(Phase::Backlog) {
        fill(setup).await?.add_to(run);
    }
    if wanted(Phase::Connected) {
        connect(setup).await?.add_to(run);
    }
    let traffic = async {
        match (setup.runner.search, setup.groups.iter().map(|group| group.load.clone()).collect::<Option<Vec<_>>>()) {
            (Some(goal), Some(loads)) => rates::search(setup, goal, &loads, &mut run.search).await?.add_to(run),
            (None, Some(loads)) => load::load(setup, &loads).await?.add_to(run),
            (_, None) => {}
        }
        if wanted(Phase::Drained) {
            drain(setup).await?.add_to(run);
        }
        Result::<()>::Ok(())
    };
    tokio::select! {
        outcome = Box::pin(traffic) => outcome?,
        stopped = watch_room(setup) => return Err(stopped),
    }
    operations::time_probes(setup).await?.add_to(run);

    let found = accounts::gather(setup, run.checkpoint(Phase::Baseline), discarded_before).await?;
    for ((part, group), (report, evidence)) in run.groups.iter_mut().zip(setup.groups).zip(&found) {
        accounts::enter(part, group, report, Some(evidence));
    }
    let remaining = run.groups.iter().filter_map(|part| part.accounts).map(|accounts| accounts.remaining).sum();
    operations::restart(setup, remaining).await?.add_to(run);
    delete(setup, declared).await?.add_to(run);
    Ok(())
}

/// Waits the scenario's fixed time, and takes the checkpoint.
async fn settle(setup: Setup<'_>, phase: Phase) -> Result<Measured> {
    let (checkpoint, cpu_share) = setup.timeline.settle(phase).await?;
    let idle = cpu_share.filter(|_| matches!(phase, Phase::Declared | Phase::Connected));
    let figures = Vec::from_iter(idle.map(|share| (Figure::BrokerIdleCpu, 100.0 * share)));
    Ok(Measured { checkpoint: Some(checkpoint), figures, ..Measured::default() })
}

fn queues(setup: Setup) -> String {
    counted(setup.groups.iter().map(|group| u64::from(group.declared_queues())).sum(), "queue")
}

async fn declare(setup: Setup<'_>, declared: &mut Declared) -> Result<Measured> {
    setup.timeline.enter(Phase::Declared, &format!("declaring {}", queues(setup)));
    let (admin, mut worked) = (Admin::open(&setup.broker.access.amqp).await?, Duration::ZERO);
    let narrow = |batch: Range<u64>| batch.start as u32..batch.end as u32;
    for (index, group) in setup.groups.iter().enumerate() {
        declared.push(0);
        setup.broker.set_policy(group, true).await?;
        admin.declare_frame(group).await?;
        let declare_queues = async |batch: Range<u64>| {
            declared[index] = batch.end as u32;
            admin.declare_queues(group, narrow(batch)).await
        };
        let (queues, bindings) = (group.declared_queues().into(), group.binding_count().into());
        worked += in_batches(setup, queues, "queues", Room::queue(group), declare_queues).await?;
        let bind = async |batch| admin.bind(group, narrow(batch)).await;
        worked += in_batches(setup, bindings, "bindings", Room::binding(), bind).await?;
    }
    admin.close().await;
    let bindings = |group: &Topology| group.needs().shape.bindings as f64 - group.side_queues().len() as f64;
    let bindings = setup.groups.iter().map(bindings).sum();
    let measured = settle(setup, Phase::Declared).await?;
    Ok(measured.with(Figure::DeclareTime, worked.as_secs_f64()).with(Figure::Bindings, bindings))
}

/// Takes `total` things through a step that is told which part of them to reach.
async fn ramp(setup: Setup<'_>, total: u64, things: &str, cost: Room, step: impl Fn(f64) -> Step) -> Result<Duration> {
    let reach = async |batch: Range<u64>| setup.shares.perform(step(batch.end as f64 / total as f64)).await;
    in_batches(setup, total, things, cost, reach).await
}

async fn connect_publishers(setup: Setup<'_>, index: usize) -> Result<Duration> {
    let publishers = &setup.groups[index].publishers;
    let (publishers, cost) = (publishers.count.into(), Room::connection(publishers.channels.into()));
    ramp(setup, publishers, "publishers", cost, |part| Step::ConnectPublishers(index, part)).await
}

async fn fill(setup: Setup<'_>) -> Result<Measured> {
    let backlog = |group: &Topology| group.backlog.unwrap_or(0);
    let messages = counted(setup.groups.iter().map(backlog).sum(), "message");
    setup.timeline.enter(Phase::Backlog, &format!("publishing a backlog of {messages}"));
    let mut worked = Duration::ZERO;
    for (index, group) in setup.groups.iter().enumerate().filter(|(_, group)| group.backlog.is_some()) {
        connect_publishers(setup, index).await?;
        let step = |part| Step::Fill(index, part);
        worked += ramp(setup, backlog(group), "messages of the backlog", Room::message(group), step).await?;
    }
    setup.shares.perform(Step::ClosePublishers).await?;
    Ok(settle(setup, Phase::Backlog).await?.with(Figure::FillTime, worked.as_secs_f64()))
}

async fn connect(setup: Setup<'_>) -> Result<Measured> {
    let consumers = |group: &Topology| group.first_consumers();
    let all_consumers = counted(setup.groups.iter().map(consumers).sum(), "consumer");
    let all_connections = counted(setup.groups.iter().map(Topology::consumer_connections).sum(), "connection");
    setup.timeline.enter(Phase::Connected, &format!("connecting {all_consumers} over {all_connections}"));
    let mut worked = Duration::ZERO;
    for (index, group) in setup.groups.iter().enumerate() {
        let cost = Room::connection(consumers(group).min(group.consumers.per_connection.into()) as u32);
        let step = |part| Step::ConnectConsumers(index, part);
        worked += ramp(setup, group.consumer_connections().max(1), "consumer connections", cost, step).await?;
        if group.load.is_some() {
            worked += connect_publishers(setup, index).await?;
        }
    }
    Ok(settle(setup, Phase::Connected).await?.with(Figure::ConnectTime, worked.as_secs_f64()))
}

async fn drain(setup: Setup<'_>) -> Result<Measured> {
    setup.timeline.enter(Phase::Drained, "waiting for the last messages");
    // Under load the wait began when the last message was due, some probes ago.
    let from_s = setup.timeline.seen.load_ended_s.get().unwrap_or(setup.timeline.elapsed_s());
    setup.shares.perform(Step::Drain).await?;
    let worked = setup.shares.counters().into_iter().flatten().enumerate().filter(|(_, counters)| counters.acked > 0);
    let times = worked.map(|(index, counters)| {
        (index, Figure::DrainTime, (counters.last_processed_ns as f64 / 1e9 - from_s).max(0.0))
    });
    Ok(Measured { group_figures: times.collect(), ..settle(setup, Phase::Drained).await? })
}

async fn delete(setup: Setup<'_>, declared: &mut Declared) -> Result<Measured> {
    setup.timeline.enter(Phase::Deleted, &format!("deleting {}", queues(setup)));
    let started = Instant::now();
    remove_topology(setup, declared).await?;
    let worked = started.elapsed();
    Ok(settle(setup, Phase::Deleted).await?.with(Figure::DeleteTime, worked.as_secs_f64()))
}

pub async fn remove_topology(setup: Setup<'_>, declared: &mut Declared) -> Result<()> {
    if declared.is_empty() {
        return Ok(());
    }
    let admin = Admin::open(&setup.broker.access.amqp).await?;
    while let Some(&queues) = declared.last() {
        let group = &setup.groups[declared.len() - 1];
        admin.delete(group, queues).await?;
        setup.broker.set_policy(group, false).await?;
        declared.pop();
    }
    admin.close().await;
    Ok(())
}
