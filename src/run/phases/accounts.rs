//! After the traffic: asks the broker what it still holds and what it discarded, and settles the accounts.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::broker::admin::{Admin, Count};
use crate::client::{Evidence, Report};
use crate::error::{Error, Result};
use crate::results::{Checkpoint, Discards, Figure, Gauge, Run, Status};
use crate::run::generators::Step;
use crate::run::setup::Setup;
use crate::topology::Topology;

/// A queue's count can trail a requeue by a moment, and a stream's by a tick of 5 s.
const COUNT_PATIENCE: Duration = Duration::from_secs(7);
const COUNT_PAUSE: Duration = Duration::from_millis(500);

/// The broker's own counters, if they will be needed and can be believed.
pub async fn discards_so_far(setup: Setup<'_>) -> Option<Discards> {
    let needed = setup.groups.iter().any(Topology::may_discard) || setup.broker.in_force.unread;
    if needed && setup.run.outage.is_none() { setup.broker.probe.discards().await } else { None }
}

async fn close_clients(setup: Setup<'_>) -> Result<Vec<Report>> {
    setup.shares.perform(Step::Close).await?;
    setup.shares.results().map(|(reports, _)| reports).ok_or_else(|| Error::run("a share handed in no results"))
}

/// Closes the clients. Gives what each group's clients counted, and what the broker says of its queues.
pub async fn gather(
    setup: Setup<'_>,
    baseline: Option<&Checkpoint>,
    before: Option<Discards>,
) -> Result<Vec<(Report, Evidence)>> {
    let (mut reports, mut evidence) = (close_clients(setup).await?, vec![Evidence::default(); setup.groups.len()]);
    let alone = baseline.and_then(|baseline| baseline.gauges.get(&Gauge::Connections)) == Some(&0.0);
    let counters_alone = setup.broker.in_force.unread && alone && setup.groups.len() == 1;
    let open: Vec<_> = (0..reports.len()).filter(|index| reports[*index].unsettled != Default::default()).collect();
    let deadline = Instant::now() + COUNT_PATIENCE;
    for attempt in (0..).take_while(|_| !open.is_empty()) {
        let late = Instant::now() > deadline && attempt > 0;
        for &index in &open {
            let Count { messages, absent: absent_queues } = count_messages(setup, &setup.groups[index]).await?;
            let (in_queues, elapsed) = (messages.max(evidence[index].in_queues), setup.timeline.epoch.elapsed());
            evidence[index] = Evidence { in_queues, absent_queues, elapsed, discarded: None, counters_alone };
        }
        if let Some(before) = before {
            let discarded = setup.broker.probe.discards().await.and_then(|now| now.since(before));
            evidence.iter_mut().for_each(|evidence| evidence.discarded = discarded);
        }
        // Only after the count, so that no message falls between the queues and the dead-letter queue.
        let unread = read_dead_letters(setup).await?;
        reports = close_clients(setup).await?;
        // A busy quorum queue answers 0, so a count that leaves a message unexplained is tried again.
        let unexplained = |&index: &usize| {
            let (group, report) = (&setup.groups[index], &reports[index]);
            let (accounts, _) = report.accounts(group, Some(&evidence[index]));
            accounts.lost + accounts.unconfirmed > report.unsettled.unconfirmed && !loss_expected(group, report)
        };
        if late || !(unread || open.iter().any(unexplained)) {
            break;
        }
        sleep(COUNT_PAUSE).await;
    }
    Ok(reports.into_iter().zip(evidence).collect())
}

/// A fault that never struck explains no loss.
fn loss_expected(group: &Topology, report: &Report) -> bool {
    let counters = report.tally.counters;
    group.expects_loss() && (group.run.outage.is_some() || counters.crashes + counters.storm_dropped > 0)
}

/// Gives every message of a group its outcome, in that group's part of the run. A run that broke off has no evidence.
pub fn enter(part: &mut Run, group: &Topology, report: &Report, evidence: Option<&Evidence>) {
    let (accounts, removals) = report.accounts(group, evidence);
    if !accounts.balanced() {
        let reason = "the outcomes do not add up to the messages published, so some were not this run's";
        part.degrade(Status::Invalid, reason);
    }
    if accounts.unroutable > 0 {
        let finding = format!("{} messages were returned as unroutable", accounts.unroutable);
        if evidence.is_some_and(|evidence| evidence.queues_expired(group)) || group.run.outage.is_some() {
            part.notes.push(format!("{finding}, while their queue was expired or away"));
        } else {
            part.degrade(Status::Invalid, format!("{finding}: a queue or binding of the run was removed"));
        }
    }
    let for_offline = report.waiting_for_offline(&accounts);
    if group.clients.offline() > 0 && evidence.is_some() {
        part.record(Figure::OfflineMessages, report.tally.counters.for_offline as f64);
        part.record(Figure::OfflineWaiting, for_offline as f64);
        part.record(Figure::OfflineDropped, (report.unsettled.for_offline - for_offline).min(accounts.dropped) as f64);
    }
    if accounts.remaining > for_offline && group.consumers_per_queue() > 0 && evidence.is_some() {
        part.notes.push(format!(
            "the drain ended with {} messages left; it ends when none has been settled for {:.0} s, or after {:.0} s",
            accounts.remaining - for_offline,
            group.longest_lull().as_secs_f64(),
            group.longest_drain().as_secs_f64(),
        ));
    }
    for removal in &removals {
        let whose = if removal.own { "" } else { ", which the scenario did not set" };
        part.notes.push(format!("{} messages were dropped by {}{whose}", removal.messages, removal.limit));
    }
    if let foreign @ 1.. = accounts.foreign {
        part.notes
            .push(format!("{foreign} messages from someone else arrived in the run's queues, and were discarded"));
    }
    (part.accounts, part.removals, part.loss_expected) = (Some(accounts), removals, loss_expected(group, report));
}

/// Reads the dead-letter queues, and says whether they still hold anything.
async fn read_dead_letters(setup: Setup<'_>) -> Result<bool> {
    setup.shares.perform(Step::ReadDeadLetters).await?;
    let mut unread = 0;
    for group in setup.groups.iter().filter(|group| group.queues.dead_letter) {
        unread += count(setup, setup.runner.shares(), |share| group.dead_letter_queue(share)).await?.messages;
    }
    Ok(unread > 0)
}

/// The messages in a group's queues, and those that wait to be retried.
async fn count_messages(setup: Setup<'_>, group: &Topology) -> Result<Count> {
    let (queues, retries) = (group.declared_queues(), group.retry_delay.is_some());
    let name = |queue| if queue == queues { group.retry_queue() } else { group.queue_name(queue) };
    count(setup, queues + u32::from(retries), name).await
}

/// The same over all groups, counted again for a while if it is below `expected`.
pub async fn count_at_least(setup: Setup<'_>, expected: u64) -> Result<u64> {
    let (deadline, mut most) = (Instant::now() + COUNT_PATIENCE, 0);
    loop {
        let mut messages = 0;
        for group in setup.groups {
            messages += count_messages(setup, group).await?.messages;
        }
        most = most.max(messages);
        if most >= expected || Instant::now() > deadline {
            return Ok(most);
        }
        sleep(COUNT_PAUSE).await;
    }
}

pub async fn count(setup: Setup<'_>, queues: u32, name: impl Fn(u32) -> String) -> Result<Count> {
    let admin = Admin::open(&setup.broker.access.amqp).await?;
    let count = admin.count(queues, name).await;
    admin.close().await;
    count
}
