//! Finds the highest rate that holds a latency target with no growing backlog.

use std::time::Duration;

use tokio::time::sleep;

use super::Session;
use super::generators::Step;
use crate::client::Profile;
use crate::error::Result;
use crate::results::{Bottleneck, Phase, Search, Timing, Trial};
use crate::scenario::{self, Span};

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

impl Session<'_> {
    pub(super) async fn search(&self, target: Duration, asked: &Profile) -> Result<()> {
        let search =
            Search { target_p99_ms: target.as_secs_f64() * 1e3, trials: Vec::new(), max_rate_per_s: None, limit: None };
        self.run.borrow_mut().search = Some(search);
        self.generators.perform(Step::Drain).await?;
        let trial = asked.duration.min(TRIAL);
        let profile = |rate, duration| Profile {
            warmup: asked.warmup.min(TRIAL_WARMUP).max(Span(2 * target)),
            duration,
            steps: Some(vec![scenario::Step { rate, ramp_to: None, duration }]),
            arrivals: asked.arrivals,
            catch_up: Span::seconds(1),
        };
        let first = asked.highest_rate().unwrap_or(1000.0).min(self.consumer_capacity_per_s() / 2.0);
        let mut bracket = Bracket::default();
        while let Some(rate) = bracket.next(first) {
            bracket.note(rate, self.holds(&profile(rate, trial), target, false).await?);
        }
        let Some(held) = bracket.held else {
            return Ok(());
        };
        for attempt in 0..MOST_CONFIRMATIONS {
            let rate = held * BACK_OFF * RETREAT.powi((1 << attempt) - 1);
            if self.holds(&profile(rate, Span(trial.0 * CONFIRMATION_TIMES_LONGER)), target, true).await? {
                self.run.borrow_mut().search.iter_mut().for_each(|search| search.max_rate_per_s = Some(rate));
                break;
            }
        }
        Ok(())
    }

    /// What the consumers could do if work were all that they did.
    fn consumer_capacity_per_s(&self) -> f64 {
        let (scenario, consumers) = (self.scenario, &self.scenario.consumers);
        let hands =
            f64::from(scenario.queue_count()) * f64::from(consumers.per_queue) * f64::from(consumers.concurrency);
        hands / scenario.mean_work_s() / scenario.copies() as f64
    }

    /// A rate that fails is tried once more, so that one stall does not decide the search.
    async fn holds(&self, profile: &Profile, target: Duration, measured: bool) -> Result<bool> {
        for _ in 0..2 {
            let trial = self.try_rate(profile, target, measured).await?;
            let mut run = self.run.borrow_mut();
            let search = run.search.as_mut().expect("the search has begun");
            search.trials.push(trial);
            if trial.failed.is_none() {
                return Ok(true);
            }
        }
        self.run
            .borrow_mut()
            .search
            .iter_mut()
            .for_each(|search| search.limit = search.trials.last().and_then(|trial| trial.failed));
        Ok(false)
    }

    async fn try_rate(&self, profile: &Profile, target: Duration, measured: bool) -> Result<Trial> {
        let (generator, rate) = (&self.generators.generator, profile.mean_rate().unwrap_or_default());
        let (copies, before) = (self.scenario.copies() as f64, generator.counters());
        let mut overloaded = false;
        if measured {
            self.load(profile).await?;
        } else {
            self.enter(Phase::Loaded, &format!("trying {rate:.1} messages a second"));
            // A rate far too high is cut short, or its backlog would take long to drain.
            let cut_if_hopeless = async {
                let hopeless = rate * (3.0 * target.as_secs_f64() + 1.0) + 10.0;
                while !overloaded {
                    sleep(Duration::from_millis(100)).await;
                    let now = generator.counters();
                    overloaded = (now.published - before.published) as f64
                        - (now.acked + now.given_up - before.acked - before.given_up) as f64 / copies
                        > hopeless;
                }
                generator.cut_short();
                std::future::pending().await
            };
            tokio::select! { loaded = self.generators.perform(Step::Load(profile.clone())) => loaded?, () = cut_if_hopeless => {} }
        }
        self.generators.perform(Step::Drain).await?;

        let tally = generator.report().tally;
        let quantile_ms = |timing, quantile| tally.histograms.get(&timing)?.quantile_ms(quantile);
        let (duration_s, target_ms, p99_ms) =
            (profile.duration.as_s(), target.as_secs_f64() * 1e3, quantile_ms(Timing::Latency, 0.99));
        let succeeding = rate * duration_s * copies * (1.0 - self.scenario.consumers.poison_share);
        // Random arrivals, work and failures make the count at the window's ends wander.
        let wander = 2.0 + if self.scenario.is_random() { succeeding.sqrt() } else { 0.0 };
        let kept_up = !overloaded
            && tally.window.acked as f64 >= succeeding * (1.0 - GROWTH_SLACK) - wander
            && tally.counters.unsent == before.unsent;
        let failed = if tally.window.generator_shortfall(duration_s).is_some() {
            Some(Bottleneck::Generator)
        } else if kept_up && p99_ms.is_some_and(|p99_ms| p99_ms <= target_ms) {
            None
        } else if rate > 0.8 * self.consumer_capacity_per_s()
            || quantile_ms(Timing::BufferWait, 0.99) > Some(target_ms / 2.0)
        {
            Some(Bottleneck::Consumers)
        } else {
            Some(Bottleneck::Broker)
        };
        let duration_s = generator.window_length().as_secs_f64();
        let acked_per_s = if duration_s > 0.0 { tally.window.acked as f64 / duration_s } else { 0.0 };
        Ok(Trial {
            rate_per_s: rate,
            duration_s,
            acked_per_s,
            p50_ms: quantile_ms(Timing::Latency, 0.5),
            p99_ms,
            failed,
        })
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
