//! The load phase: traffic, the readings taken under it, and the node that it may lose.

use std::ops::Range;
use std::time::{Duration, Instant};

use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::error::Result;
use crate::probe::{self, Wait};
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
    let length = match (loads[0].most_messages, setup.run.plateau_from) {
        (Some(messages), _) => format!("until {messages} are sent"),
        (_, Some(_)) => format!("until memory levels off, {duration} at most, after a warm-up of {warmup}"),
        _ => format!("for {duration}, after a warm-up of {warmup}"),
    };
    let (probe, published) =
        (&setup.broker.probe, || setup.shares.counters().map(|each| each.iter().map(|it| it.published).sum::<u64>()));
    let (reductions_before, published_before) = (probe.reductions_with_next_scrape().await, published());
    setup.timeline.enter(Phase::Loaded, &format!("{pace} {length}"));
    let began = Instant::now() + setup.shares.own.lead();
    let from = began + warmup.0;
    let sent = CancellationToken::new();
    let sending = async { setup.shares.perform(Step::Load(loads.to_vec())).await.inspect(|()| sent.cancel()) };
    let early_end = async {
        if loads[0].is_open_ended() {
            sent.cancelled().await;
            return Some(Instant::now());
        }
        await_plateau(setup, from, from + duration.0).await
    };
    let observing = observe(setup, began, from..from + duration.0, early_end);
    let (_, mut measured, _) = tokio::try_join!(sending, observing, take_node_away(setup, from))?;
    // A node that was restarted counts afresh.
    if let Some((before, after)) =
        reductions_before.zip(probe.scraped_reductions()).filter(|_| setup.run.outage.is_none())
        && let Some((first, last)) = published_before.zip(published())
        && last > first
    {
        measured = measured.with(Figure::BrokerReductionsPerMessage, (after - before).max(0.0) / (last - first) as f64);
    }
    let target = |(index, load): (usize, &Load)| Some((index, Figure::TargetRate, load.mean_rate()?));
    Ok(Measured { group_figures: loads.iter().enumerate().filter_map(target).collect(), ..measured })
}

/// What the broker, the gateways and the whole machine have used so far.
struct Used {
    broker_cpu: Option<Duration>,
    gateway_cpu: Option<Duration>,
    /// By every program but this one.
    foreign_cpu: Option<Duration>,
    written_bytes: Option<u64>,
}

impl Used {
    fn now(setup: Setup) -> Self {
        // A node that was restarted counts afresh.
        let nodes = setup.run.outage.is_none().then(|| setup.broker.probe.read(None));
        Self {
            broker_cpu: nodes.as_ref().and_then(|nodes| nodes.iter().map(|node| node.cpu).sum()),
            gateway_cpu: setup.shares.own.gateway_usage().map(|usage| usage.cpu),
            foreign_cpu: probe::foreign_cpu(),
            written_bytes: nodes.and_then(|nodes| nodes.iter().map(|node| node.written_bytes).sum()),
        }
    }

    fn since(&self, before: &Self, length: Duration) -> Vec<(Figure, f64)> {
        let percent = |cpu: fn(&Self) -> Option<Duration>| {
            Some(100.0 * cpu(self)?.saturating_sub(cpu(before)?).div_duration_f64(length))
        };
        let (broker, gateways) = (percent(|used| used.broker_cpu), percent(|used| used.gateway_cpu));
        let others =
            percent(|used| used.foreign_cpu).zip(broker).map(|(all, broker)| all - broker - gateways.unwrap_or(0.0));
        let written =
            self.written_bytes.zip(before.written_bytes).map(|(now, before)| now.saturating_sub(before) as f64);
        let figures = [
            (Figure::BrokerCpu, broker),
            (Figure::GatewayCpu, gateways),
            (Figure::OtherCpu, others.map(|percent| percent.max(0.0))),
            (Figure::BrokerWritten, written),
            (Figure::LoadTime, Some(length.as_secs_f64())),
        ];
        figures.into_iter().filter_map(|(figure, value)| Some((figure, value?))).collect()
    }
}

/// The measured window is the one that was planned, unless `early_end` gives it another end.
async fn observe(
    setup: Setup<'_>,
    began: Instant,
    Range { start: from, end }: Range<Instant>,
    early_end: impl Future<Output = Option<Instant>>,
) -> Result<Measured> {
    let (timeline, waits_to_level) = (setup.timeline, setup.run.plateau_from.is_some());
    sleep_until(from.into()).await;
    let before = Used::now(setup);
    let level_at = early_end.await;
    let until = level_at.unwrap_or(end);

    sleep_until((until - Wait::LONGEST_READING).max(from).into()).await;
    let window_closes = async {
        sleep_until(until.into()).await;
        // The generators' window opens a moment after ours, so cutting a whole load would drop its last messages.
        if level_at.is_some() {
            setup.shares.own.cut_short();
        }
        timeline.seen.load_ended_s.set(Some(timeline.elapsed_s()));
        (Used::now(setup), timeline.live_depth())
    };
    let wait = Wait { phase: Phase::Loaded, since: began, until, depth: None };
    let ((after, depth), read) = tokio::join!(window_closes, timeline.checkpoint(wait));
    let (mut loaded, _) = read?;
    // The broker's own figure is seconds old, and the harness's is live.
    loaded.gauges.extend(depth.map(|depth| (Gauge::QueueDepth, depth)));
    loaded.moving = if waits_to_level { level_at.is_none() } else { loaded.moving };

    let figures = after.since(&before, until - from);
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
