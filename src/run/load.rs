//! The load phase: traffic, the readings taken under it, and the node that it may lose.

use std::time::{Duration, Instant};

use tokio::time::{sleep, sleep_until};

use super::Session;
use super::generators::Step;
use crate::client::Profile;
use crate::error::Result;
use crate::probe::Wait;
use crate::results::{Figure, Gauge, Phase};
use crate::scenario::Outage;

/// Memory has levelled off when its mean over one stretch is within this share of the one before. The management
/// plugin's sample history alone adds over 1% a stretch for 20 minutes, which a plan works out instead of waiting for.
const LEVEL_SHARE: f64 = 0.02;
const LEVEL_STRETCH: Duration = Duration::from_secs(30);
/// Memory rises in steps for about two minutes, so a pause before then is no plateau.
const LEAST_STRETCHES: u32 = 4;

impl Session<'_> {
    pub(super) async fn load(&self, profile: &Profile) -> Result<()> {
        let pace = profile
            .mean_rate()
            .map_or("flat out".to_owned(), |rate| format!("{} messages a second", (rate * 10.0).round() / 10.0));
        let length = if self.scenario.measure.plateau.is_some() {
            format!("until memory levels off, {} at most", profile.duration)
        } else {
            format!("for {}", profile.duration)
        };
        self.enter(Phase::Loaded, &format!("{pace} {length}, after a warm-up of {}", profile.warmup));
        let began = Instant::now() + self.generators.generator.lead();
        let from = began + profile.warmup.0;
        let outage = async {
            match &self.scenario.outage {
                Some(outage) => self.take_node_away(outage, from).await,
                None => Ok(()),
            }
        };
        tokio::try_join!(
            self.generators.perform(Step::Load(profile.clone())),
            self.observe_load(profile, began, from),
            outage
        )?;
        Ok(())
    }

    async fn observe_load(&self, profile: &Profile, began: Instant, from: Instant) -> Result<()> {
        let probe = &self.broker.probe;
        sleep_until(from.into()).await;
        let cpu_before = probe.cpu();
        let mut until = from + profile.duration.0;
        let level = self.scenario.measure.plateau.is_none() || self.await_plateau(from, &mut until).await;

        sleep_until((until - Wait::LONGEST_READING).max(from).into()).await;
        let window_closes = async {
            sleep_until(until.into()).await;
            // The generator's window opens a moment after ours, so cutting a whole load would drop its last messages.
            if until < from + profile.duration.0 {
                self.generators.generator.cut_short();
            }
            self.timeline.borrow_mut().load_ended_s = Some(self.elapsed_s());
            (probe.cpu(), self.generators.counters().and_then(|counters| self.own_depth(&counters)))
        };
        let ((cpu_after, depth), read) = tokio::join!(
            window_closes,
            self.checkpoint(Wait { phase: Phase::Loaded, since: began, until, depth: None })
        );
        read?;

        let length = until - from;
        self.record(Figure::LoadTime, length.as_secs_f64());
        self.record(Figure::TargetRate, profile.mean_rate().unwrap_or(f64::NAN));
        // A node that was restarted counts its CPU time afresh.
        if let (Some(before), Some(after), None) = (cpu_before, cpu_after, &self.scenario.outage) {
            self.record(Figure::BrokerCpu, 100.0 * after.saturating_sub(before).div_duration_f64(length));
        }
        // The broker's own figure is seconds old, and the harness's is live.
        let depth = depth.zip(self.baseline_depth()).map(|(own, others)| (Gauge::QueueDepth, own + others));
        if let Some(loaded) = self.run.borrow_mut().checkpoints.last_mut() {
            loaded.gauges.extend(depth);
            loaded.moving = !level || (loaded.moving && self.scenario.measure.plateau.is_none());
        }
        Ok(())
    }

    /// Brings `until` forward once memory has levelled off. False if it has not by then.
    async fn await_plateau(&self, from: Instant, until: &mut Instant) -> bool {
        let stretch = LEVEL_STRETCH.min((*until - from) / (2 * LEAST_STRETCHES));
        let earliest = from + self.scenario.load_duration().0.max(LEAST_STRETCHES * stretch);
        sleep_until((earliest - Wait::LONGEST_READING).max(from).into()).await;
        while Instant::now() + Wait::LONGEST_READING < *until {
            let (now_s, stretch_s) = (self.elapsed_s(), stretch.as_secs_f64());
            let mean = |stretches_ago: f64| {
                self.timeline
                    .borrow()
                    .mean_memory(now_s - (stretches_ago + 1.0) * stretch_s..now_s - stretches_ago * stretch_s)
            };
            if mean(1.0).zip(mean(0.0)).is_some_and(|(before, now)| now <= before * (1.0 + LEVEL_SHARE)) {
                *until = Instant::now() + Wait::LONGEST_READING;
                return true;
            }
            sleep(Duration::from_secs(1)).await;
        }
        false
    }

    async fn take_node_away(&self, outage: &Outage, from: Instant) -> Result<()> {
        let mut broker = self.broker.private().expect("an outage is refused on an existing broker").lock().await;
        let (node, observer) = (outage.node as usize - 1, self.runner.observer);
        sleep_until((from + outage.at.0).into()).await;
        observer.say(&format!("{} node {}", if outage.kill { "killing" } else { "stopping" }, outage.node));
        broker.stop(node, outage.kill).await?;
        self.broker.probe.adopt(&broker);
        sleep(outage.duration.0).await;
        observer.say(&format!("starting node {} again", outage.node));
        broker.launch(node)?;
        self.broker.probe.adopt(&broker);
        broker.await_listeners(node).await
    }
}
