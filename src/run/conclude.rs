//! Turns what was counted into the run's figures, and judges whether they can be trusted.

use std::collections::HashMap;

use super::Session;
use crate::client::{Report, Window};
use crate::results::{Accounts, Figure, Gauge, Phase, Run, Series, Status, Timing, Worker};

const MOST_LISTED_WORKERS: usize = 256;
/// A baseline whose memory or process count moves by more than this is not steady.
const STEADY_SHARE: f64 = 0.03;

impl Session<'_> {
    pub(super) fn conclude(self) -> Run {
        let (report, others) = self.generators.results().unzip();
        let peaks = others.iter().flatten().map(|traffic| traffic.peak_rss_bytes);
        self.record(Figure::GeneratorPeakRss, peaks.fold(self.timeline.borrow().peak_rss_bytes, u64::max) as f64);
        let series = self.series(others.as_deref());
        if let Some(report) = &report {
            self.record_window(report);
            self.record_workers(&report.tally.workers);
            self.record_incidents(report);
        }

        let (mut run, window) = (self.run.take(), report.as_ref().map(|report| report.tally.window));
        run.series = series;
        run.phases.last_mut().into_iter().for_each(|last| last.end_s = self.elapsed_s());
        // A limit that a node came to exceed is gone by now; a node that died has none to tell.
        if run.status == Status::Complete {
            run.broker.nodes = self.broker.probe.limits();
        }
        let gaps_expected =
            self.scenario.outage.is_some() || self.scenario.operations.restart || run.status != Status::Complete;
        run.notes.extend(self.broker.probe.notes(gaps_expected));
        if let Some(report) = report {
            let shortfall = run
                .figures
                .get(&Figure::LoadTime)
                .and_then(|length_s| report.tally.window.generator_shortfall(*length_s));
            if let Some(shortfall) = shortfall {
                run.degrade(Status::Invalid, format!("the generator could not keep up: {shortfall}; give it more cores or machines, or lower the rate"));
            }
            run.histograms = report.tally.histograms;
            run.workers =
                Some(report.tally.workers).filter(|workers| workers.len() <= MOST_LISTED_WORKERS).unwrap_or_default();
            run.workers.sort_by_key(|worker| worker.queue);
        }
        if let Some(accounts) = run.accounts {
            self.judge_accounts(&mut run, accounts);
        }
        if let (Some(window), Status::Complete, None) = (window, run.status, self.runner.search) {
            self.rank_missing(&mut run, window);
        }
        if !run.broker.private {
            note_baseline(&mut run);
        }
        run
    }

    fn record_window(&self, report: &Report) {
        let figure = |figure| self.run.borrow().figures.get(&figure).copied();
        let (window, Some(length_s)) = (report.tally.window, figure(Figure::LoadTime)) else {
            return;
        };
        let consumes = self.scenario.consumers_per_queue() > 0;
        self.record(Figure::PublishedRate, window.published as f64 / length_s);
        if consumes {
            self.record(Figure::AckedRate, window.acked as f64 / length_s);
        }
        let messages =
            if consumes { window.acked as f64 / self.scenario.copies() as f64 } else { window.published as f64 };
        self.record(Figure::GeneratorCpuPerMessage, window.generator_cpu_ns as f64 / 1e3 / messages);
        if let Some(percent) = figure(Figure::BrokerCpu) {
            self.record(Figure::BrokerCpuPerMessage, percent / 100.0 * length_s * 1e6 / messages);
        }
        if self.scenario.outage.is_some() && consumes {
            self.record(Figure::ServiceGap, window.longest_gap_ns as f64 / 1e9);
        }
    }

    fn record_workers(&self, workers: &[Worker]) {
        let total: f64 = workers.iter().map(|worker| worker.messages as f64).sum();
        let mut by_queue = HashMap::<u32, f64>::new();
        workers.iter().for_each(|worker| *by_queue.entry(worker.queue).or_default() += worker.messages as f64);
        if by_queue.len() > 1 {
            self.record(
                Figure::HottestQueue,
                by_queue.values().copied().fold(0.0, f64::max) / (total / by_queue.len() as f64),
            );
        }
        if self.scenario.consumers_per_queue() > 1 {
            let shares = || workers.iter().map(|worker| 100.0 * worker.messages as f64 / total);
            self.record(Figure::WorkerMinShare, shares().fold(f64::NAN, f64::min));
            self.record(Figure::WorkerMaxShare, shares().fold(f64::NAN, f64::max));
        }
        let length_s = [Figure::LoadTime, Figure::DrainTime]
            .iter()
            .find_map(|figure| self.run.borrow().figures.get(figure).copied());
        // A search has many windows, and workers count over all of them.
        if let (Some(length_s), true, None) = (length_s, self.scenario.has_work(), self.runner.search) {
            let busy_s: f64 = workers.iter().map(|worker| worker.busy_s).sum();
            self.record(
                Figure::WorkerIdle,
                (100.0 * (1.0 - busy_s / length_s / workers.len() as f64)).clamp(0.0, 100.0),
            );
        }
    }

    fn record_incidents(&self, report: &Report) {
        let (counters, scenario) = (report.tally.counters, self.scenario);
        for (figure, applies, value) in [
            (Figure::BlockedTime, counters.published > 0, counters.blocked_ns as f64 / 1e9),
            (Figure::Crashes, scenario.consumers.crash_after.is_some(), counters.crashes as f64),
            (Figure::Timeouts, scenario.broker.consumer_timeout.is_some(), counters.timeouts as f64),
            (Figure::Reconnects, scenario.outage.is_some(), counters.reconnects as f64),
            (Figure::ChurnedClients, scenario.churn.is_some(), counters.churned as f64),
            (Figure::AbandonedQueues, scenario.churn.is_some(), counters.abandoned as f64),
        ] {
            if applies {
                self.record(figure, value);
            }
        }
    }

    /// Puts what was planned in the window and never arrived into the latencies, as slower than all that did.
    /// What the scenario's own limits refused or removed was not meant to arrive.
    fn rank_missing(&self, run: &mut Run, window: Window) {
        let (Some(accounts), 1..) = (run.accounts, self.scenario.consumers_per_queue()) else { return };
        let copies = self.scenario.copies();
        let imposed: u64 = run.removals.iter().filter(|removal| !removal.own).map(|removal| removal.messages).sum();
        let refused = if run.refuses_when_full() { 0 } else { accounts.rejected };
        let failed =
            accounts.unsent * copies + accounts.unconfirmed + accounts.unroutable + accounts.remaining + accounts.lost;
        let arrived = |run: &Run, timing| run.histograms.get(&timing).map_or(0, |histogram| histogram.0.len());
        let missing =
            (window.planned * copies).saturating_sub(arrived(run, Timing::Latency)).min(failed + refused + imposed);
        if missing == 0 {
            return;
        }
        let phase = |phase| run.phases.iter().find(|span| span.phase == phase);
        let waited_s = phase(Phase::Loaded)
            .zip(phase(Phase::Drained))
            .map_or(0.0, |(loaded, drained)| drained.end_s - loaded.start_s);
        let others = self.scenario.noisy.as_ref().map(|_| {
            (Timing::OthersLatency, (missing as f64 * (1.0 - self.topology.first_clients_share())).round() as u64)
        });
        for (timing, count) in [(Timing::Latency, missing), (Timing::Completion, missing)].into_iter().chain(others) {
            run.histograms.entry(timing).or_default().record_missing(count, (waited_s * 1e9) as u64);
        }
        run.notes.push(format!(
            "{missing} messages of the measured window never arrived; the latencies count them as taking {waited_s:.0} s, \
             which is as long as the run waited"
        ));
    }

    fn judge_accounts(&self, run: &mut Run, accounts: Accounts) {
        let scenario = self.scenario;
        if !accounts.balanced() {
            run.degrade(
                Status::Invalid,
                "the outcomes do not add up to the messages published, so some were not this run's",
            );
        }
        if accounts.unroutable > 0 {
            let finding = format!("{} messages were returned as unroutable", accounts.unroutable);
            if self.queues_expired.get() || scenario.outage.is_some() {
                run.notes.push(format!("{finding}, while their queue was expired or away"));
            } else {
                run.degrade(Status::Invalid, format!("{finding}: a queue or binding of the run was removed"));
            }
        }
        if accounts.remaining > 0 && scenario.consumers_per_queue() > 0 && run.status == Status::Complete {
            run.notes.push(format!(
                "the drain ended with {} messages left; it ends when none has been settled for {:.0} s, or after {:.0} s",
                accounts.remaining,
                self.topology.longest_lull().as_secs_f64(),
                self.topology.longest_drain().as_secs_f64(),
            ));
        }
        for removal in &run.removals {
            let whose = if removal.own { "" } else { ", which the scenario did not set" };
            run.notes.push(format!("{} messages were dropped by {}{whose}", removal.messages, removal.limit));
        }
        if accounts.foreign > 0 {
            run.notes.push(format!(
                "{} messages from someone else arrived in the run's queues, and were discarded",
                accounts.foreign
            ));
        }
        let (target, achieved) = (run.figures.get(&Figure::TargetRate), run.figures.get(&Figure::PublishedRate));
        if let (Some(target), Some(achieved), Status::Complete) = (target, achieved, run.status)
            && *achieved < 0.95 * target - 1.0
        {
            run.notes.push(format!(
                "the broker held the publishers to {achieved:.0} of the planned {target:.0} messages a second"
            ));
        }
    }
}

fn note_baseline(run: &mut Run) {
    let unsteady = |gauge| {
        let values = || {
            run.series
                .samples()
                .filter(|sample| sample[0].phase == Phase::Baseline)
                .filter_map(|sample| Series::gauge(sample, gauge))
        };
        values()
            .reduce(f64::max)
            .zip(values().reduce(f64::min))
            .is_some_and(|(most, least)| most > least * (1.0 + STEADY_SHARE) + 30.0)
    };
    if unsteady(Gauge::MemoryRssBytes) || unsteady(Gauge::ErlangProcesses) {
        run.notes.push("the baseline was not steady, so growth over it includes whatever else was going on".into());
    }
    if let Some(others) = run.gauge(Phase::Baseline, Gauge::Connections).filter(|others| *others > 0.0) {
        run.notes.push(format!(
            "{others} other connections were open at the baseline; their traffic is in the broker's figures"
        ));
    }
}
