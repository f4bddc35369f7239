//! A search's trials of a steady rate, one after another on one broker. Each must hold a p99 with no growing backlog.

use std::time::Duration;

use tokio::time::sleep;

use super::load::load;
use crate::client::Counters;
use crate::engine::Generator;
use crate::error::Result;
use crate::results::{Bottleneck, Phase, RATE_KEY, Search, Timing, Trial};
use crate::run::generators::Step;
use crate::run::runner::RateGoal;
use crate::run::search::{Purpose, find_largest};
use crate::run::setup::{Measured, Setup};
use crate::scenario::{self, Group, Load, Scale, Span};

const TRIAL: Span = Span::seconds(4);
const TRIAL_WARMUP: Span = Span::seconds(1);
const CONFIRMATION_TIMES_LONGER: u32 = 4;
/// A trial cannot see a backlog that grows by less than this share.
const GROWTH_SLACK: f64 = 0.005;

/// What a group's consumers could do if work were all that they did.
fn consumer_capacity_per_s(group: &Group) -> f64 {
    let at_once =
        f64::from(group.queue_count()) * f64::from(group.consumers.per_queue) * f64::from(group.consumers.concurrency);
    at_once / group.consumers.mean_work_s() / group.copies() as f64
}

struct Trials<'a> {
    setup: Setup<'a>,
    goal: &'a RateGoal,
    asked: &'a [Load],
    /// Each group's part of the rate that is tried. One that has none keeps its own rate.
    parts: Vec<Option<f64>>,
}

/// Notes each trial in `course` as it ends, and returns what the last long one measured.
pub async fn search(
    setup: Setup<'_>,
    goal: &RateGoal,
    asked: &[Load],
    course: &mut Option<Search>,
) -> Result<Measured> {
    let (target_p99_ms, group) = (Some(goal.p99.as_secs_f64() * 1e3), goal.group.clone());
    let course = course.insert(Search { key: RATE_KEY.to_owned(), target_p99_ms, group, ..Search::default() });
    setup.shares.perform(Step::Drain).await?;

    let varied = setup.groups.iter().map(|group| goal.group.is_none() || goal.group == group.name);
    let written: Vec<_> = varied.zip(asked).map(|(varied, load)| varied.then(|| load.first_rate_to_try())).collect();
    let total: f64 = written.iter().flatten().sum();
    let parts: Vec<_> =
        written.iter().map(|rate| rate.map(|rate| if total > 0.0 { rate / total } else { 1.0 })).collect();
    let safe = setup
        .groups
        .iter()
        .zip(&parts)
        .filter_map(|(group, part)| Some(consumer_capacity_per_s(group) / 2.0 / (*part)?));
    let (first, length) = (safe.fold(total, f64::min), asked[0].duration.min(TRIAL));
    let (trials, mut measured) = (Trials { setup, goal, asked, parts }, Measured::default());
    let attempt = async |rate, purpose| match purpose {
        Purpose::Narrowing => trials.try_rate(rate, length, None).await,
        Purpose::Confirming => {
            trials.try_rate(rate, Span(length.0 * CONFIRMATION_TIMES_LONGER), Some(&mut measured)).await
        }
    };
    find_largest(course, Scale::RATE, first, attempt).await?;
    Ok(measured)
}

impl Trials<'_> {
    /// The broker is read only for a trial that is `measured`.
    async fn try_rate(&self, rate: f64, duration: Span, measured: Option<&mut Measured>) -> Result<Trial> {
        let (setup, target) = (self.setup, self.goal.p99);
        let profile = |(asked, part): (&Load, &Option<f64>)| {
            let rate = part.map_or(asked.mean_rate().unwrap_or_default(), |part| part * rate);
            Load {
                warmup: asked.warmup.min(TRIAL_WARMUP).max(Span(2 * target)),
                duration,
                steps: Some(vec![scenario::Step { rate, ramp_to: None, duration }]),
                most_messages: None,
                arrivals: asked.arrivals,
                catch_up: Span::seconds(1),
            }
        };
        let profiles: Vec<_> = self.asked.iter().zip(&self.parts).map(profile).collect();
        let mut groups = Vec::new();
        for ((group, generator), profile) in setup.groups.iter().zip(setup.shares.own.each()).zip(&profiles) {
            let (before, rate) = (generator.counters(), profile.mean_rate().unwrap_or_default());
            groups.push(GroupTrial { group, generator, before, rate, target });
        }
        let mut hopeless = None;
        if let Some(measured) = measured {
            *measured = load(setup, &profiles).await?;
        } else {
            setup.timeline.enter(Phase::Loaded, &format!("trying {rate:.1} messages a second"));
            // A rate far too high is cut short, or its backlog would take long to drain.
            let cut_if_hopeless = async {
                while hopeless.is_none() {
                    sleep(Duration::from_millis(100)).await;
                    hopeless = groups.iter().position(GroupTrial::is_hopeless);
                }
                setup.shares.own.cut_short();
                std::future::pending().await
            };
            tokio::select! { loaded = setup.shares.perform(Step::Load(profiles.clone())) => loaded?, () = cut_if_hopeless => {} }
        }
        setup.shares.perform(Step::Drain).await?;

        // Cutting a trial short fails every group, so only the one that caused it is blamed.
        let each: Vec<_> = groups.iter().map(|group| group.judge(duration, hopeless.is_some())).collect();
        let failed = hopeless.map_or(each.iter().find_map(|trial| trial.failed), |index| each[index].failed);
        // An idle group holds any target, but a trial in which nothing arrived shows nothing.
        let failed = failed.or(each.iter().all(|trial| trial.p99_ms.is_none()).then_some(Bottleneck::Broker));
        let varied = each.iter().zip(&self.parts).filter(|(_, part)| part.is_some());
        let worst = |of: fn(&Trial) -> Option<f64>| each.iter().filter_map(of).reduce(f64::max);
        Ok(Trial {
            value: rate,
            rate_per_s: rate,
            duration_s: each[0].duration_s,
            acked_per_s: varied.map(|(trial, _)| trial.acked_per_s).sum(),
            p50_ms: worst(|trial| trial.p50_ms),
            p99_ms: worst(|trial| trial.p99_ms),
            failed,
            ..Trial::default()
        })
    }
}

/// One group's part of a trial.
struct GroupTrial<'a> {
    group: &'a Group,
    generator: &'a Generator,
    before: Counters,
    rate: f64,
    target: Duration,
}

impl GroupTrial<'_> {
    fn is_hopeless(&self) -> bool {
        let (now, before) = (self.generator.counters(), self.before);
        let done = (now.acked + now.given_up - before.acked - before.given_up) as f64 / self.group.copies() as f64;
        (now.published - before.published) as f64 - done > self.rate * (3.0 * self.target.as_secs_f64() + 1.0) + 10.0
    }

    fn judge(&self, planned: Span, cut_short: bool) -> Trial {
        let (&Self { group, rate, .. }, tally) = (self, self.generator.report().tally);
        let quantile_ms = |timing, quantile| tally.histograms.get(&timing)?.quantile_ms(quantile);
        let timing = if group.reply.is_some() { Timing::RoundTrip } else { Timing::Latency };
        let (target_ms, p99_ms) = (self.target.as_secs_f64() * 1e3, quantile_ms(timing, 0.99));
        let succeeding = rate * planned.as_s() * group.copies() as f64 * (1.0 - group.consumers.poison_share);
        // Random arrivals, work and failures make the count at the window's ends wander.
        let wander = 2.0 + if group.is_random() { succeeding.sqrt() } else { 0.0 };
        let kept_up = !cut_short
            && tally.window.acked as f64 >= succeeding * (1.0 - GROWTH_SLACK) - wander
            && tally.counters.unsent == self.before.unsent
            && tally.counters.reply_timeouts == self.before.reply_timeouts;
        let failed = if tally.window.generator_shortfall(planned.as_s()).is_some() {
            Some(Bottleneck::Generator)
        } else if kept_up && p99_ms.map_or(tally.window.planned == 0, |p99_ms| p99_ms <= target_ms) {
            None
        } else if rate > 0.8 * consumer_capacity_per_s(group)
            || quantile_ms(Timing::BufferWait, 0.99) > Some(target_ms / 2.0)
        {
            Some(Bottleneck::Consumers)
        } else {
            Some(Bottleneck::Broker)
        };
        let duration_s = self.generator.window_length().as_secs_f64();
        let acked_per_s = if duration_s > 0.0 { tally.window.acked as f64 / duration_s } else { 0.0 };
        Trial { duration_s, acked_per_s, p50_ms: quantile_ms(timing, 0.5), p99_ms, failed, ..Trial::default() }
    }
}
