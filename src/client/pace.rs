//! When each message is due. Pure: there is no clock in it.

use std::ops::Range;
use std::sync::Arc;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::order::ClientOrder;
use crate::scenario::{Arrivals, Span, Step};

/// Above this rate sends are planned on a tick, so that several share one wake-up and none is late by it.
const TICKS_ABOVE_PER_S: f64 = 1000.0;
const TICK_NS: u64 = 1_000_000;

/// A stretch of time over which the rate is constant or changes evenly.
#[derive(Debug, Clone)]
struct Stretch {
    start_ns: u64,
    length_ns: u64,
    rate: f64,
    rate_change_per_s: f64,
    /// The messages planned before it starts and before it ends, with fractions.
    planned: Range<f64>,
}

impl Stretch {
    /// The time by which `planned` messages of the whole load are due.
    fn time_ns(&self, planned: f64) -> u64 {
        let own = (planned - self.planned.start).max(0.0);
        // The root of rate·t + change·t²/2 = own, in the form that holds for a change of 0 too.
        let divisor = self.rate + (self.rate * self.rate + 2.0 * self.rate_change_per_s * own).max(0.0).sqrt();
        let seconds = if own == 0.0 { 0.0 } else { 2.0 * own / divisor };
        let offset_ns = ((seconds * 1e9).round() as u64).min(self.length_ns - 1);
        let on_ticks = self.rate + self.rate_change_per_s * seconds > TICKS_ABOVE_PER_S;
        self.start_ns + if on_ticks { offset_ns - offset_ns % TICK_NS } else { offset_ns }
    }
}

/// How many whole messages come before this point, forgiving rounding error.
fn whole(planned: f64) -> u64 {
    (planned * (1.0 - 1e-14) - 1e-9).ceil() as u64
}

#[derive(Debug, Clone)]
pub struct Pace {
    stretches: Vec<Stretch>,
    arrivals: Arrivals,
}

impl Pace {
    pub fn new(start_ns: u64, warmup: Span, steps: &[Step], arrivals: Arrivals) -> Self {
        let warmup = Step { rate: steps[0].rate, ramp_to: None, duration: warmup };
        let (mut at_ns, mut planned) = (start_ns, 0.0);
        let stretch = |step: &Step| {
            let stretch = Stretch {
                start_ns: at_ns,
                length_ns: step.duration.as_ns(),
                rate: step.rate,
                rate_change_per_s: (step.ramp_to.unwrap_or(step.rate) - step.rate) / step.duration.as_s(),
                planned: planned..planned + step.messages(),
            };
            (at_ns, planned) = (at_ns + stretch.length_ns, stretch.planned.end);
            stretch
        };
        let steps = [&warmup].into_iter().chain(steps).filter(|step| step.duration > Span::ZERO);
        Self { stretches: steps.map(stretch).collect(), arrivals }
    }

    /// How many messages are due before this time.
    pub fn due_before(&self, time_ns: u64) -> u64 {
        self.stretches.iter().rfind(|stretch| stretch.start_ns < time_ns).map_or(0, |stretch| {
            let seconds = (time_ns - stretch.start_ns) as f64 / 1e9;
            let within = stretch.planned.start + seconds * (stretch.rate + stretch.rate_change_per_s * seconds / 2.0);
            whole(if time_ns - stretch.start_ns >= stretch.length_ns { stretch.planned.end } else { within })
        })
    }
}

/// One publisher's messages, in order.
pub struct Schedule {
    turns: Arc<ClientOrder>,
    /// The run's index of the first message of this load, over all publishers.
    first: u64,
    remaining: Range<u64>,
    pace: Option<Arc<Pace>>,
    stretch: usize,
    /// Under Poisson arrivals, where among the load's planned messages the last one fell.
    position: f64,
    random: Xoshiro256PlusPlus,
}

impl Schedule {
    /// Without a pace, every message is due at once.
    pub fn new(turns: Arc<ClientOrder>, messages: Range<u64>, pace: Option<Arc<Pace>>, seed: u64) -> Self {
        let remaining = if turns.is_empty() { 0..0 } else { turns.before(messages.start)..turns.before(messages.end) };
        let random = Xoshiro256PlusPlus::seed_from_u64(seed);
        Self { turns, first: messages.start, remaining, pace, stretch: 0, position: 0.0, random }
    }

    /// How many of those left are due before this time.
    pub fn left_before(&self, time_ns: u64) -> u64 {
        let due = self.pace.as_ref().map(|pace| self.turns.before(self.first + pace.due_before(time_ns)));
        let end = due.unwrap_or(self.remaining.end);
        end.min(self.remaining.end).saturating_sub(self.remaining.start)
    }
}

impl Iterator for Schedule {
    /// A client, and when its message is due.
    type Item = (u32, Option<u64>);

    fn next(&mut self) -> Option<Self::Item> {
        let turn = self.remaining.next()?;
        let (index, client) = self.turns.nth(turn);
        let Some(pace) = &self.pace else {
            return Some((client, None));
        };
        let index = index - self.first;
        while index >= whole(pace.stretches[self.stretch].planned.end) {
            self.stretch += 1;
        }
        let stretch = &pace.stretches[self.stretch];
        self.position = match pace.arrivals {
            Arrivals::Even => index as f64,
            // Given their number, Poisson arrivals are sorted uniform draws: this is the least of those left.
            Arrivals::Poisson => {
                let left = self.turns.before(self.first + whole(stretch.planned.end)) - turn;
                let from = self.position.max(stretch.planned.start);
                from - (stretch.planned.end - from) * (self.random.random::<f64>().ln() / left as f64).exp_m1()
            }
        };
        Some((client, Some(stretch.time_ns(self.position))))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::client::order::divide;
    use crate::scenario::tests::scenario;
    use crate::topology::{Share, Topology};

    const SECOND: u64 = 1_000_000_000;

    /// Every send time of a load, over all publishers.
    fn times(text: &str) -> Vec<u64> {
        let scenario = scenario(text);
        let profile = scenario.load.clone().unwrap();
        let pace = Arc::new(Pace::new(0, profile.warmup, &profile.steps.unwrap(), profile.arrivals));
        let messages = 7..7 + pace.due_before(u64::MAX);
        let mut all = Vec::new();
        for (turns, seed) in
            divide(&Topology::new(&scenario, None, 1), Share { index: 0, count: 1 }).into_iter().zip(0..)
        {
            let own: Vec<_> = Schedule::new(turns.into(), messages.clone(), Some(pace.clone()), seed)
                .map(|(_, due)| due.unwrap())
                .collect();
            assert!(own.is_sorted());
            all.extend(own);
        }
        all.sort_unstable();
        all
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_load_plans_rate_times_time_messages_evenly(rate in 1..300u64, warmup in 0..4u64, duration in 1..5u64, publishers in 1..9u32) {
            let times = times(&format!("clients.count = 13\npublishers.count = {publishers}\n[load]\nrate = {rate}\nwarmup = '{warmup}s'\nduration = '{duration}s'"));
            prop_assert_eq!(times.len() as u64, rate * (warmup + duration));
            prop_assert!(times.iter().zip(0..).all(|(time, index)| time.abs_diff(index * SECOND / rate) <= 1));
        }

        #[test]
        fn each_step_gets_the_area_under_its_rate(rates in prop::collection::vec((0..50u64, 0..50u64), 1..5), arrivals in prop::sample::select(vec!["even", "poisson"])) {
            let steps: Vec<_> = rates.iter().map(|(from, to)| format!("{{ rate = {from}, ramp_to = {to}, duration = '2s' }}")).collect();
            let times = times(&format!("clients.count = 9\n[load]\nwarmup = '0s'\narrivals = '{arrivals}'\nsteps = [{}]", steps.join(",")));
            for (step, (from, to)) in rates.iter().enumerate() {
                prop_assert_eq!(times.iter().filter(|time| **time / (2 * SECOND) == step as u64).count() as u64, from + to);
            }
        }
    }

    #[test]
    fn a_ramp_from_zero_sends_a_quarter_in_its_first_half() {
        let times = times("[load]\nwarmup = '0s'\nsteps = [{ rate = 0, ramp_to = 200, duration = '4s' }]");
        assert_eq!((times.len(), times.partition_point(|time| *time < 2 * SECOND)), (400, 100));
    }

    #[test]
    fn what_is_due_part_way_up_a_ramp_is_the_area_under_it_and_only_its_fast_part_is_on_ticks() {
        let text = "[load]\nwarmup = '0s'\nsteps = [{ rate = 400, ramp_to = 1600, duration = '6s' }]";
        let (load, times) = (scenario(text).load.unwrap(), times(text));
        let pace = Pace::new(0, load.warmup, &load.steps.unwrap(), load.arrivals);
        assert_eq!([0, 3, 5].map(|second| pace.due_before(second * SECOND)), [0, 2100, 4500]);
        let on_ticks = |times: &[u64]| times.iter().filter(|time| *time % TICK_NS == 0).count();
        assert!(on_ticks(&times[..2100]) < 100 && on_ticks(&times[2101..]) == times.len() - 2101);
    }

    #[test]
    fn a_fast_load_is_planned_on_the_millisecond_so_that_no_send_is_rounded_later() {
        let times = times("[load]\nrate = 1070\nwarmup = '1s'\nduration = '1s'");
        assert_eq!((times.len(), times.partition_point(|time| *time < SECOND)), (2140, 1070));
        assert!(
            times
                .iter()
                .zip(0..)
                .all(|(time, index)| time % TICK_NS == 0 && time.abs_diff(index * SECOND / 1070) <= TICK_NS)
        );
    }

    #[test]
    fn poisson_gaps_are_exponential() {
        let times = times("[load]\nrate = 1000\nwarmup = '0s'\nduration = '20s'\narrivals = 'poisson'");
        let longer_than_the_mean = times.windows(2).filter(|pair| pair[1] - pair[0] > SECOND / 1000).count();
        assert!((longer_than_the_mean as f64 / 20_000.0 - (-1.0f64).exp()).abs() < 0.01);
    }
}
