//! Turns what was counted into the run's figures, and judges whether they can be trusted.

use itertools::Itertools;
use strum::IntoEnumIterator;

use super::setup::Setup;
use crate::client::{Report, Tally, Window};
use crate::numerals::counted;
use crate::results::metric::Total;
use crate::results::{Figure, Gauge, Phase, Run, Series, Status, Timing};
use crate::scenario::Group;
use crate::topology::Topology;

const MOST_LISTED_WORKERS: usize = 256;
/// A baseline whose memory or process count moves by more than this is not steady.
const STEADY_SHARE: f64 = 0.03;

pub fn conclude(setup: Setup, mut run: Run) -> Run {
    let (reports, others) = setup.shares.results().unzip();
    let (reports, searched) = (reports.unwrap_or_default(), setup.runner.search.is_some());
    setup.timeline.add_to(&mut run, others.as_deref());
    // A limit that a node came to exceed is gone by now; a node that died has none to tell.
    if run.is_complete() {
        run.broker.nodes = setup.broker.probe.limits();
    }
    let node_was_away = setup.run.outage.is_some() || setup.run.operations.restart;
    run.notes.extend(setup.broker.probe.notes(node_was_away || !run.is_complete()));
    if !run.broker.private {
        note_baseline(&mut run);
    }

    let length_s = run.figures.get(&Figure::LoadTime).copied();
    if let Some(length_s) = length_s {
        record_cpu(&mut run, setup.groups, &reports, length_s);
    }
    let span = |phase| run.phases.iter().find(|span| span.phase == phase);
    let waited_s =
        span(Phase::Loaded).zip(span(Phase::Drained)).map_or(0.0, |(loaded, drained)| drained.end_s - loaded.start_s);
    let whole_is_complete = run.is_complete();
    for ((part, group), Report { tally, .. }) in run.groups.iter_mut().zip(setup.groups).zip(reports) {
        if let Some(length_s) = length_s {
            record_window(part, group, tally.window, length_s);
        }
        // A search has many windows, and workers count over all of them.
        let worked_s = length_s.or(part.figures.get(&Figure::DrainTime).copied()).filter(|_| !searched);
        record_workers(part, group, &tally, worked_s);
        record_incidents(part, group, &tally);
        part.histograms = tally.histograms;
        if whole_is_complete && part.is_complete() && !searched {
            note_shortfall(part);
            rank_missing(part, group, tally.window, waited_s);
        }
    }
    fold_groups(run)
}

/// Gives the run its groups' totals. A group without a name is no more than those.
pub fn fold_groups(mut run: Run) -> Run {
    let mut groups = std::mem::take(&mut run.groups);
    for part in &mut groups {
        let whose = if part.scenario.is_empty() { String::new() } else { format!("in group {}, ", part.scenario) };
        run.status = run.status.max(part.status);
        run.reasons.extend(part.reasons.drain(..).map(|reason| format!("{whose}{reason}")));
        run.notes.extend(part.notes.drain(..).map(|note| format!("{whose}{note}")));
        run.removals.extend(part.removals.clone());
        for (timing, histogram) in &part.histograms {
            run.histograms.entry(*timing).or_default().merge(histogram);
        }
    }
    run.generator_fell_short = groups.iter().any(|part| part.generator_fell_short);
    run.accounts = groups.iter().filter_map(|part| part.accounts).sum1();
    run.loss_expected = groups.iter().all(|part| part.loss_expected);
    for figure in Figure::iter() {
        let values = groups.iter().filter_map(|part| part.figures.get(&figure).copied());
        let total = match figure.over_groups() {
            // A group that runs flat out has no target to add.
            Some(Total::Sum) if figure == Figure::TargetRate && values.clone().count() < groups.len() => None,
            Some(Total::Sum) => values.sum1(),
            Some(Total::None) if groups.len() > 1 => None,
            _ => values.reduce(f64::max),
        };
        run.figures.extend(total.map(|total| (figure, total)));
    }
    if let [only] = &groups[..] {
        (run.queue_shares, run.workers) = (only.queue_shares.clone(), only.workers.clone());
    }
    groups.retain(|part| !part.scenario.is_empty());
    Run { groups, ..run }
}

fn record_cpu(run: &mut Run, groups: &[Topology], reports: &[Report], length_s: f64) {
    let messages = |(group, report): (&Topology, &Report)| match group.consumers_per_queue() {
        0 => report.tally.window.published as f64,
        _ => report.tally.window.acked as f64 / group.copies() as f64,
    };
    let messages: f64 = groups.iter().zip(reports).map(messages).sum();
    // Each group has read the CPU time of the whole process.
    if let Some(first) = reports.first() {
        run.record(Figure::GeneratorCpuPerMessage, first.tally.window.generator_cpu_ns as f64 / 1e3 / messages);
    }
    if let Some(percent) = run.figures.get(&Figure::BrokerCpu).copied() {
        run.record(Figure::BrokerCpuPerMessage, percent / 100.0 * length_s * 1e6 / messages);
    }
    if let Some(bytes) = run.figures.get(&Figure::BrokerWritten).copied() {
        run.record(Figure::BrokerWrittenPerMessage, bytes / messages);
    }
}

fn record_window(part: &mut Run, group: &Group, window: Window, length_s: f64) {
    part.record(Figure::PublishedRate, window.published as f64 / length_s);
    if group.consumers_per_queue() > 0 {
        part.record(Figure::AckedRate, window.acked as f64 / length_s);
        if group.run.outage.is_some() {
            part.record(Figure::ServiceGap, window.longest_gap_ns as f64 / 1e9);
        }
    }
    if let Some(shortfall) = window.generator_shortfall(length_s) {
        part.generator_fell_short = true;
        let remedy = "give it more cores or machines, or lower the rate";
        part.degrade(Status::Invalid, format!("the generator could not keep up: {shortfall}; {remedy}"));
    }
}

fn record_workers(part: &mut Run, group: &Group, Tally { workers, .. }: &Tally, length_s: Option<f64>) {
    let total: f64 = workers.iter().map(|worker| worker.messages as f64).sum();
    let by_queue = workers.iter().map(|worker| (worker.queue, worker.messages as f64)).into_grouping_map().sum();
    if by_queue.len() > 1 {
        let hottest = by_queue.values().copied().fold(0.0, f64::max);
        part.record(Figure::HottestQueue, hottest / (total / by_queue.len() as f64));
    }
    if group.consumers_per_queue() > 1 {
        let shares = || workers.iter().map(|worker| 100.0 * worker.messages as f64 / total);
        part.record(Figure::WorkerMinShare, shares().fold(f64::NAN, f64::min));
        part.record(Figure::WorkerMaxShare, shares().fold(f64::NAN, f64::max));
    }
    if let Some(length_s) = length_s.filter(|_| group.has_work()) {
        let busy_s: f64 = workers.iter().map(|worker| worker.busy_s).sum();
        part.record(Figure::WorkerIdle, (100.0 * (1.0 - busy_s / length_s / workers.len() as f64)).clamp(0.0, 100.0));
    }
    if workers.len() <= MOST_LISTED_WORKERS {
        part.workers.clone_from(workers);
        part.workers.sort_by_key(|worker| worker.queue);
    }
}

fn record_incidents(part: &mut Run, group: &Group, Tally { counters, .. }: &Tally) {
    let all_back = counters.storm_dropped > 0 && counters.storm_returned == counters.storm_dropped;
    let recovered = all_back && part.accounts.is_some() && part.still_waiting() == 0;
    let recovery_ns = counters.storm_recovery_ns.max(counters.storm_reconnect_ns);
    let means_to_reconnect = group.run.outage.is_some() || group.storm.is_some();
    if counters.reconnects > 0 && !means_to_reconnect {
        part.notes.push(format!(
            "RabbitMQ closed {} because a queue was deleted just as a message entered it; each client connected again",
            counted(counters.reconnects, "connection")
        ));
    }
    for (figure, applies, value) in [
        (Figure::StormReconnect, all_back, counters.storm_reconnect_ns as f64 / 1e9),
        (Figure::StormRecovery, recovered, recovery_ns as f64 / 1e9),
        (Figure::StormFailedConnects, counters.storm_dropped > 0, counters.storm_failed_connects as f64),
        (Figure::BlockedTime, counters.published > 0, counters.blocked_ns as f64 / 1e9),
        (Figure::Crashes, group.consumers.crash_after.is_some(), counters.crashes as f64),
        (Figure::Timeouts, group.run.broker.consumer_timeout.is_some(), counters.timeouts as f64),
        (Figure::Reconnects, means_to_reconnect || counters.reconnects > 0, counters.reconnects as f64),
        (Figure::Replies, group.reply.is_some(), counters.replies as f64),
        (Figure::ReplyTimeouts, group.reply.is_some(), counters.reply_timeouts as f64),
        (Figure::ChurnedClients, group.churn.is_some(), counters.churned as f64),
        (Figure::AbandonedQueues, group.churn.is_some(), counters.abandoned as f64),
    ] {
        if applies {
            part.record(figure, value);
        }
    }
}

fn note_shortfall(part: &mut Run) {
    let [target, achieved] = [Figure::TargetRate, Figure::PublishedRate].map(|rate| part.figures.get(&rate).copied());
    if let Some((target, achieved)) = target.zip(achieved).filter(|(target, achieved)| *achieved < 0.95 * target - 1.0)
    {
        let note =
            format!("the broker held the publishers to {achieved:.0} of the planned {target:.0} messages a second");
        part.notes.push(note);
    }
}

/// Puts what was planned in the window and never arrived into the latencies, as slower than all that did.
/// What the scenario's own limits refused or removed was not meant to arrive.
fn rank_missing(part: &mut Run, group: &Topology, window: Window, waited_s: f64) {
    let (Some(accounts), 1..) = (part.accounts, group.consumers_per_queue()) else { return };
    let copies = group.copies();
    let imposed: u64 = part.removals.iter().filter(|removal| !removal.own).map(|removal| removal.messages).sum();
    let refused = if part.refuses_when_full() { 0 } else { accounts.rejected };
    let failed =
        accounts.unsent * copies + accounts.unconfirmed + accounts.unroutable + part.still_waiting() + accounts.lost;
    let arrived = part.histograms.get(&Timing::Latency).map_or(0, |histogram| histogram.0.len());
    let missing = (window.planned * copies).saturating_sub(arrived).min(failed + refused + imposed);
    if missing == 0 {
        return;
    }
    let of_others = (missing as f64 * (1.0 - group.first_clients_share())).round() as u64;
    let others = group.noisy.as_ref().map(|_| (Timing::OthersLatency, of_others));
    for (timing, count) in [(Timing::Latency, missing), (Timing::Completion, missing)].into_iter().chain(others) {
        part.histograms.entry(timing).or_default().record_missing(count, (waited_s * 1e9) as u64);
    }
    part.notes.push(format!(
        "{missing} messages of the measured window never arrived; the latencies count them as taking {waited_s:.0} s, \
         which is as long as the run waited"
    ));
}

fn note_baseline(run: &mut Run) {
    let unsteady = |gauge| {
        let samples = run.series.samples().filter(|sample| sample[0].phase == Phase::Baseline);
        let ends = samples.filter_map(|sample| Series::gauge(sample, gauge)).minmax().into_option();
        ends.is_some_and(|(least, most)| most > least * (1.0 + STEADY_SHARE) + 30.0)
    };
    if unsteady(Gauge::MemoryRssBytes) || unsteady(Gauge::ErlangProcesses) {
        run.notes.push("the baseline was not steady, so growth over it includes whatever else was going on".into());
    }
    if let Some(others) = run.gauge(Phase::Baseline, Gauge::Connections).filter(|others| *others > 0.0) {
        let note =
            format!("{others} other connections were open at the baseline; their traffic is in the broker's figures");
        run.notes.push(note);
    }
}
