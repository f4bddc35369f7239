//! Finds the highest rate that holds a latency target with no growing backlog.

use std::time::Duration;

use tokio::time::sleep;

use super::load::load;
use crate::client::Counters;
use crate::engine::Generator;
use crate::error::Result;
use crate::results::{Bottleneck, Phase, Search, Timing, Trial};
use crate::run::generators::Step;
use crate::run::runner::SearchGoal;
use crate::run::setup::{Measured, Setup};
use crate::scenario::{self, Group, Load, Span};

const TRIAL: Span = Span::seconds(4);
const TRIAL_WARMUP: Span = Span::seconds(1);
const CONFIRMATION_TIMES_LONGER: u32 = 4;
const LOWEST_PER_S: f64 = 0.5;
const HIGHEST_PER_S: f64 = 1e7;
/// The bracket is narrow enough once its ends are this close.
const RESOLUTION: f64 = 1.04;
/// A trial cannot see a backlog that grows by less than this share, so the answer stays further below.
const GROWTH_SLACK: f64 = 0.005;
const BACK_OFF: f64 = 0.98;
/// After a longer run fails, the next is this much slower, and the one after twice as much again.
const RETREAT: f64 = 0.95;
const MOST_CONFIRMATIONS: i32 = 5;

/// The rates between which the answer lies. Pure.
#[derive(Debug, Default)]
struct Bracket {
    held: Option<f64>,
    failed: Option<f64>,
}

impl Bracket {
    fn note(&mut self, rate: f64, held: bool) {
        *if held { &mut self.held } else { &mut self.failed } = Some(rate);
    }

    /// The next rate to try, unless the bracket is closed or at the end of the scale.
    fn next(&self, first: f64) -> Option<f64> {
        match (self.held, self.failed) {
            (None, None) => Some(first.clamp(LOWEST_PER_S, HIGHEST_PER_S)),
            (Some(held), None) => (held < HIGHEST_PER_S).then(|| (held * 3.0).min(HIGHEST_PER_S)),
            (None, Some(failed)) => (failed > LOWEST_PER_S).then(|| (failed / 4.0).max(LOWEST_PER_S)),
            (Some(held), Some(failed)) => (failed / held > RESOLUTION).then(|| (held * failed).sqrt()),
        }
    }
}

/// What a group's consumers could do if work were all that they did.
fn consumer_capacity_per_s(group: &Group) -> f64 {
    let at_once =
        f64::from(group.queue_count()) * f64::from(group.consumers.per_queue) * f64::from(group.consumers.concurrency);
    at_once / group.consumers.mean_work_s() / group.copies() as f64
}

struct Trials<'a> {
    setup: Setup<'a>,
    goal: &'a SearchGoal,
    asked: &'a [Load],
    /// Each group's part of the rate that is tried. One that has none keeps its own rate.
    parts: Vec<Option<f64>>,
}

/// Notes each trial in `course` as it ends, and returns what the last long one measured.
pub async fn search(
    setup: Setup<'_>,
    goal: &SearchGoal,
    asked: &[Load],
    course: &mut Option<Search>,
) -> Result<Measured> {
    let (target_p99_ms, group) = (goal.p99.as_secs_f64() * 1e3, goal.group.clone());
    let course = course.insert(Search { target_p99_ms, group, trials: Vec::new(), max_rate_per_s: None, limit: None });
    setup.shares.perform(Step::Drain).await?;

    let varied = setup.groups.iter().map(|group| goal.group.is_none() || goal.group == group.name);
    let written: Vec<_> =
        varied.zip(asked).map(|(varied, load)| varied.then(|| load.highest_rate().unwrap_or(1000.0))).collect();
    let total: f64 = written.iter().flatten().sum();
    let parts: Vec<_> =
        written.iter().map(|rate| rate.map(|rate| if total > 0.0 { rate / total } else { 1.0 })).collect();
    let safe = setup
        .groups
        .iter()
        .zip(&parts)
        .filter_map(|(group, part)| Some(consumer_capacity_per_s(group) / 2.0 / (*part)?));
    let (first, length) = (safe.fold(total, f64::min), asked[0].duration.min(TRIAL));
    let (trials, mut bracket, mut measured) =
        (Trials { setup, goal, asked, parts }, Bracket::default(), Measured::default());

    while let Some(rate) = bracket.next(first) {
        bracket.note(rate, trials.holds(rate, length, None, course).await?);
    }
    for attempt in (0..MOST_CONFIRMATIONS).take_while(|_| bracket.held.is_some()) {
        let rate = bracket.held.unwrap_or_default() * BACK_OFF * RETREAT.powi((1 << attempt) - 1);
        if trials.holds(rate, Span(length.0 * CONFIRMATION_TIMES_LONGER), Some(&mut measured), course).await? {
            course.max_rate_per_s = Some(rate);
            break;
        }
    }
    Ok(measured)
}

impl Trials<'_> {
    /// A rate that fails is tried once more, so that one stall does not decide the search.
    async fn holds(
        &self,
        rate: f64,
        duration: Span,
        mut measured: Option<&mut Measured>,
        course: &mut Search,
    ) -> Result<bool> {
        for _ in 0..2 {
            let trial = self.try_rate(rate, duration, measured.as_deref_mut()).await?;
            course.trials.push(trial);
            if trial.failed.is_none() {
                return Ok(true);
            }
        }
        course.limit = course.trials.last().and_then(|trial| trial.failed);
        Ok(false)
    }

    /// The broker is read only for a trial that is `measured`.
    async fn try_rate(&self, rate: f64, duration: Span, measured: Option<&mut Measured>) -> Result<Trial> {
        let (setup, target) = (self.setup, self.goal.p99);
        let profile = |(asked, part): (&Load, &Option<f64>)| {
            let rate = part.map_or(asked.mean_rate().unwrap_or_default(), |part| part * rate);
            Load {
                warmup: asked.warmup.min(TRIAL_WARMUP).max(Span(2 * target)),
                duration,
                steps: Some(vec![scenario::Step { rate, ramp_to: None, duration }]),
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
            rate_per_s: rate,
            duration_s: each[0].duration_s,
            acked_per_s: varied.map(|(trial, _)| trial.acked_per_s).sum(),
            p50_ms: worst(|trial| trial.p50_ms),
            p99_ms: worst(|trial| trial.p99_ms),
            failed,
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
        Trial { rate_per_s: rate, duration_s, acked_per_s, p50_ms: quantile_ms(timing, 0.5), p99_ms, failed }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_bracket_closes_just_under_any_capacity_in_a_few_trials(capacity_exponent in 0.0..6.0f64, first in 0.0..1e6f64) {
            let (capacity, mut bracket, mut trials) = (10f64.powf(capacity_exponent), Bracket::default(), 0);
            while let Some(rate) = bracket.next(first) {
                bracket.note(rate, rate <= capacity);
                trials += 1;
            }
            prop_assert!(trials <= 22 && bracket.held.is_some_and(|held| held <= capacity && held * RESOLUTION >= capacity));
        }
    }

    #[test]
    fn the_bracket_ends_when_nothing_holds() {
        let mut bracket = Bracket::default();
        let tried: Vec<_> =
            std::iter::from_fn(|| bracket.next(8.0).inspect(|rate| bracket.note(*rate, false))).collect();
        assert_eq!(tried, [8.0, 2.0, 0.5]);
    }
}
