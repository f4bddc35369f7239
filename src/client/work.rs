//! What the scenario makes of each message: its size and priority, how long it takes, and whether it fails. Pure.

use statrs::distribution::{ContinuousCDF, Normal};

use super::message::{Message, Purpose};
use crate::scenario::{Group, WorkDistribution};

/// The client that `[noisy]` is about.
pub const NOISY_CLIENT: u32 = 0;

pub fn size(group: &Group, message: Message) -> usize {
    let mix = &group.sizes;
    if let [only] = &mix[..] {
        return only.size.0 as usize;
    }
    let mut point = message.draw(group.seed, Purpose::Size) * mix.iter().map(|part| part.weight).sum::<f64>();
    let chosen = mix.iter().find(|part| {
        point -= part.weight;
        point < 0.0
    });
    chosen.unwrap_or(&mix[mix.len() - 1]).size.0 as usize
}

pub fn priority(group: &Group, message: Message) -> Option<u8> {
    match &group.priorities[..] {
        [] => None,
        all => Some(all[(message.draw(group.seed, Purpose::Priority) * all.len() as f64) as usize]),
    }
}

fn chance(group: &Group, message: Message, purpose: Purpose, share: f64) -> bool {
    share > 0.0 && message.draw(group.seed, purpose) < share
}

pub fn duration_ns(group: &Group, message: Message) -> u64 {
    let consumers = &group.consumers;
    if let Some(work) = group.noisy.as_ref().and_then(|noisy| noisy.work).filter(|_| message.client == NOISY_CLIENT) {
        return work.as_ns();
    }
    if chance(group, message, Purpose::Slow, consumers.slow_share) {
        return consumers.slow_work.as_ns();
    }
    let draw = || message.draw(group.seed, Purpose::Work);
    let times_the_mean = match consumers.work_distribution {
        WorkDistribution::Fixed => return consumers.work.as_ns(),
        WorkDistribution::Uniform => 2.0 * draw(),
        WorkDistribution::Exponential => -(1.0 - draw()).ln(),
        WorkDistribution::Lognormal => (Normal::standard().inverse_cdf(draw()) - 0.5).exp(),
    };
    (consumers.work.as_ns() as f64 * times_the_mean) as u64
}

pub fn fails(group: &Group, message: Message, failed_before: u16) -> bool {
    let consumers = &group.consumers;
    chance(group, message, Purpose::Poison, consumers.poison_share)
        || (failed_before == 0 && chance(group, message, Purpose::Failure, consumers.failure_share))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::tests::scenario;

    fn mean(of: impl Fn(Message) -> f64) -> f64 {
        (0..100_000).map(|n| of(Message { client: n % 100, sequence: (n / 100).into(), planned_ns: 0 })).sum::<f64>()
            / 100_000.0
    }

    #[test]
    fn every_distribution_keeps_the_mean_and_has_its_textbook_median() {
        for (name, median) in [("uniform", 1.0), ("exponential", 2f64.ln()), ("lognormal", (-0.5f64).exp())] {
            let scenario = scenario(&format!("[consumers]\nwork = '1s'\nwork_distribution = '{name}'"));
            let seconds = |message| duration_ns(&scenario, message) as f64 / 1e9;
            assert!((mean(seconds) - 1.0).abs() < 0.02, "{name}");
            assert!((mean(|message| f64::from(seconds(message) < median)) - 0.5).abs() < 0.01, "{name}");
        }
    }

    #[test]
    fn shares_and_mixes_come_out_as_asked() {
        let scenario = scenario(
            "messages.sizes = [{ size = 100, weight = 3 }, { size = 500 }]\n[consumers]\npoison_share = 0.1\nfailure_share = 0.5",
        );
        assert!((mean(|message| size(&scenario, message) as f64) - 200.0).abs() < 2.0);
        assert!((mean(|message| fails(&scenario, message, 0).into()) - 0.55).abs() < 0.01);
        assert!((mean(|message| fails(&scenario, message, 1).into()) - 0.1).abs() < 0.01);
    }
}
