//! The load phase: traffic, the readings taken under it, and the node that it may lose.

use std::time::{Duration, Instant};

use tokio::time::{sleep, sleep_until};

use crate::error::Result;
use crate::probe::Wait;
use crate::results::{Figure, Gauge, Phase};
use crate::run::generators::Step;
use crate::run::setup::{Measured, Setup};
use crate::scenario::{Load, Span};

/// Memory has levelled off when its mean over one stretch is within this share of the one before. The management
/// plugin's sample history alone adds over 1% a stretch for 20 minutes, which is estimated instead of waited for.
const LEVEL_SHARE: f64 = 0.02;
const LEVEL_STRETCH: Duration = Duration::from_secs(30);
/// Memory rises in steps for about two minutes, so a pause before then is no plateau.
const LEAST_STRETCHES: u32 = 4;

/// There is a load for each group, and all have the same warm-up and duration.
pub async fn load(setup: Setup<'_>, loads: &[Load]) -> Result<Measured> {
    let Load { warmup, duration, .. } = loads[0];
    let pace = match loads.iter().map(Load::mean_rate).sum::<Option<f64>>() {
        Some(rate) => format!("{} messages a second", (rate * 10.0).round() / 10.0),
        None => "flat out".to_owned(),
    };
    let length = match setup.run.plateau_from {
        Some(_) => format!("until memory levels off, {duration} at most"),
        None => format!("for {duration}"),
    };
    setup.timeline.enter(Phase::Loaded, &format!("{pace} {length}, after a warm-up of {warmup}"));
    let began = Instant::now() + setup.shares.own.lead();
    let from = began + warmup.0;
    let (sending, observing) =
        (setup.shares.perform(Step::Load(loads.to_vec())), observe(setup, began, from, duration.0));
    let (_, measured, _) = tokio::try_join!(sending, observing, take_node_away(setup, from))?;
    let target = |(index, load): (usize, &Load)| Some((index, Figure::TargetRate, load.mean_rate()?));
    Ok(Measured { group_figures: loads.iter().enumerate().filter_map(target).collect(), ..measured })
}

async fn observe(setup: Setup<'_>, began: Instant, from: Instant, duration: Duration) -> Result<Measured> {
    let (probe, timeline, waits_to_level) = (&setup.broker.probe, setup.timeline, setup.run.plateau_from.is_some());
    sleep_until(from.into()).await;
    let gateway_cpu = || setup.shares.own.gateway_usage().map(|usage| usage.cpu);
    let (cpu_before, gateway_before) = (probe.cpu(), gateway_cpu());
    let level_at = await_plateau(setup, from, from + duration).await;
    let until = level_at.unwrap_or(from + duration);

    sleep_until((until - Wait::LONGEST_READING).max(from).into()).await;
    let window_closes = async {
        sleep_until(until.into()).await;
        // The generators' window opens a moment after ours, so cutting a whole load would drop its last messages.
        if level_at.is_some() {
            setup.shares.own.cut_short();
        }
        timeline.seen.load_ended_s.set(Some(timeline.elapsed_s()));
        (probe.cpu(), gateway_cpu(), timeline.live_depth())
    };
    let wait = Wait { phase: Phase::Loaded, since: began, until, depth: None };
    let ((cpu_after, gateway_after, depth), read) = tokio::join!(window_closes, timeline.checkpoint(wait));
    let (mut loaded, _) = read?;
    // The broker's own figure is seconds old, and the harness's is live.
    loaded.gauges.extend(depth.map(|depth| (Gauge::QueueDepth, depth)));
    loaded.moving = if waits_to_level { level_at.is_none() } else { loaded.moving };

    let length = until - from;
    // A node that was restarted counts its CPU time afresh.
    let cpu = cpu_before.zip(cpu_after).filter(|_| setup.run.outage.is_none());
    let percent = |(before, after): (Duration, Duration)| 100.0 * after.saturating_sub(before).div_duration_f64(length);
    let cpu = [(Figure::BrokerCpu, cpu), (Figure::GatewayCpu, gateway_before.zip(gateway_after))];
    let cpu = cpu.into_iter().filter_map(|(figure, times)| Some((figure, percent(times?))));
    let figures = cpu.chain([(Figure::LoadTime, length.as_secs_f64())]).collect();
    Ok(Measured { checkpoint: Some(loaded), figures, ..Measured::default() })
}

/// When the load can end, memory having levelled off. Absent if that is not asked for, or has not come by `until`.
async fn await_plateau(setup: Setup<'_>, from: Instant, until: Instant) -> Option<Instant> {
    let Span(least) = setup.run.plateau_from?;
    let stretch = LEVEL_STRETCH.min((until - from) / (2 * LEAST_STRETCHES));
    let earliest = from + least.max(LEAST_STRETCHES * stretch);
    sleep_until((earliest - Wait::LONGEST_READING).max(from).into()).await;
    while Instant::now() + Wait::LONGEST_READING < until {
        let (now_s, stretch_s) = (setup.timeline.elapsed_s(), stretch.as_secs_f64());
        let mean = |ago: f64| setup.timeline.mean_memory(now_s - (ago + 1.0) * stretch_s..now_s - ago * stretch_s);
        if mean(1.0).zip(mean(0.0)).is_some_and(|(before, now)| now <= before * (1.0 + LEVEL_SHARE)) {
            return Some(Instant::now() + Wait::LONGEST_READING);
        }
        sleep(Duration::from_secs(1)).await;
    }
    None
}

async fn take_node_away(setup: Setup<'_>, from: Instant) -> Result<()> {
    let (Some(outage), Some(broker)) = (&setup.run.outage, setup.broker.private()) else {
        return Ok(());
    };
    let (mut broker, node, observer) = (broker.lock().await, outage.node as usize - 1, setup.runner.observer);
    sleep_until((from + outage.at.0).into()).await;
    observer.say(&format!("{} node {}", if outage.kill { "killing" } else { "stopping" }, outage.node));
    broker.stop(node, outage.kill).await?;
    setup.broker.probe.adopt(&broker);
    sleep(outage.duration.0).await;
    observer.say(&format!("starting node {} again", outage.node));
    broker.launch(node)?;
    setup.broker.probe.adopt(&broker);
    broker.await_listeners(node).await
}
