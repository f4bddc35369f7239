//! Closes in on the largest value that passes, and confirms it. It knows nothing of what a trial is.

use crate::error::Result;
use crate::results::{RATE_KEY, Search, Trial};
use crate::scenario::Scale;

/// The bracket is narrow enough once its ends are this close.
const RESOLUTION: f64 = 1.04;
/// A short trial cannot see a value that is only just too large, so the answer stays this far below.
const BACK_OFF: f64 = 0.98;
/// After a confirmation fails, the next is this much lower, and the one after twice as much again.
const RETREAT: f64 = 0.95;
const MOST_CONFIRMATIONS: i32 = 5;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    Narrowing,
    Confirming,
}

/// The values between which the answer lies.
struct Bracket {
    scale: Scale,
    held: Option<f64>,
    failed: Option<f64>,
}

impl Bracket {
    /// The next value to try, unless the bracket is closed or at the end of the scale.
    fn next(&self, first: f64) -> Option<f64> {
        let next = self.scale.fit(match (self.held, self.failed) {
            (None, None) => first,
            (Some(held), None) => held * 3.0,
            (None, Some(failed)) => failed / 4.0,
            (Some(held), Some(failed)) if failed / held > RESOLUTION => (held * failed).sqrt(),
            (Some(held), Some(_)) => held,
        });
        (![self.held, self.failed].contains(&Some(next))).then_some(next)
    }
}

/// Notes each trial in `course` as it ends.
pub async fn find_largest(
    course: &mut Search,
    scale: Scale,
    first: f64,
    mut attempt: impl AsyncFnMut(f64, Purpose) -> Result<Trial>,
) -> Result<()> {
    // What fails is tried once more, so that one stall does not decide the search.
    let mut holds = async |course: &mut Search, value, purpose| {
        for again in [false, true] {
            let trial = attempt(value, purpose).await?;
            let Some(limit) = course.trials.push_mut(trial).failed else { return Ok(true) };
            if again || !limit.may_be_chance() {
                course.limit = Some(limit);
                break;
            }
        }
        Result::<_>::Ok(false)
    };
    let mut bracket = Bracket { scale, held: None, failed: None };
    while let Some(value) = bracket.next(first) {
        let held = holds(course, value, Purpose::Narrowing).await?;
        *if held { &mut bracket.held } else { &mut bracket.failed } = Some(value);
    }
    let Some(held) = bracket.held else { return Ok(()) };
    let start = if bracket.failed.is_some() { held * BACK_OFF } else { held };
    for attempt in 0..MOST_CONFIRMATIONS {
        let value = scale.fit(start * RETREAT.powi((1 << attempt) - 1));
        if holds(course, value, Purpose::Confirming).await? {
            (course.max_value, course.max_rate_per_s) = (Some(value), (course.key == RATE_KEY).then_some(value));
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;
    use crate::results::Bottleneck;

    fn search(scale: Scale, first: f64, passes: impl Fn(f64, Purpose) -> bool) -> Search {
        let mut course = Search::default();
        let attempt = async |value, purpose| {
            Ok(Trial { value, failed: (!passes(value, purpose)).then_some(Bottleneck::Memory), ..Trial::default() })
        };
        find_largest(&mut course, scale, first, attempt).now_or_never().unwrap().unwrap();
        course
    }

    fn clients() -> Scale {
        Scale::of("clients.count").unwrap()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_ends_just_under_any_capacity_in_a_few_trials(exponent in 0.0..6.0f64, first in 0.0..1e6f64, whole: bool) {
            let (scale, capacity) = (if whole { clients() } else { Scale::RATE }, 10f64.powf(exponent).floor());
            let course = search(scale, first, |value, _| value <= capacity);
            let found = course.max_value.unwrap();
            prop_assert!(course.trials.len() <= 23 && found <= capacity && found * RESOLUTION / BACK_OFF >= capacity);
            prop_assert!(course.nearest_failure().unwrap().value > capacity);
        }
    }

    #[test]
    fn it_ends_at_either_end_of_the_scale() {
        let none = search(Scale::RATE, 8.0, |_, _| false);
        assert_eq!(
            (Vec::from_iter(none.trials.iter().map(|it| it.value)), none.max_value),
            (vec![8.0, 2.0, 0.5], None)
        );
        let all = search(clients(), 8.0, |_, _| true);
        assert_eq!((all.max_value, all.limit), (Some(1e7), None));
    }

    #[test]
    fn only_a_confirmed_value_is_the_answer() {
        let course =
            search(clients(), 500.0, |value, why| value <= if why == Purpose::Confirming { 900.0 } else { 1000.0 });
        assert!((800.0..=900.0).contains(&course.max_value.unwrap()), "{course:?}");
    }
}
