//! What gave way in a run that was one trial of a search.

use super::comparison::ScenarioRuns;
use super::thresholds::{self, Check};
use super::verdict::{self, Failure, Reason};
use crate::results::steady::Unsteady;
use crate::results::{Bottleneck, Figure, Gauge, Metric, Percentile, Run, Threshold, Timing};

/// Absent if the run passes, would go on passing for hours, and keeps to the target.
pub fn limit_met(run: &Run, target_p99_ms: Option<f64>) -> Option<(Bottleneck, Failure)> {
    let scenario = ScenarioRuns::of_one(run);
    let own = |reason| Failure { subject: run.scenario.clone(), reason };
    let too_large = verdict::misfit(run).filter(|reason| matches!(reason, Reason::TooLarge { .. }));
    let mut failures = Vec::from_iter(too_large.or_else(|| may_not_fit(run)).map(own));
    failures.extend(verdict::of_run(&scenario, run));
    failures.extend(verdict::of_thresholds(&thresholds::of_scenario(&scenario)));
    failures.extend(target_p99_ms.and_then(|target| misses(run, target)).map(Reason::Threshold).map(own));
    failures.extend(falls_behind(run).map(own));
    failures.into_iter().next().map(|failure| (cause(run, &failure.reason), failure))
}

/// A search ends at the very limit, where an estimate that is a little low would be a false pass.
fn may_not_fit(run: &Run) -> Option<Reason> {
    let (steady, watermark_bytes) = (run.steady().ok()?, verdict::watermark_to_keep_under(run)?);
    let bytes = run.steady_on_busiest_node(Gauge::MemoryUsedBytes)? * steady.high / steady.bytes;
    (bytes > watermark_bytes).then_some(Reason::MayNotFit { bytes, watermark_bytes })
}

fn misses(run: &Run, target_p99_ms: f64) -> Option<Check> {
    run.parts().iter().find_map(|part| {
        let metric =
            Metric::Timing(if part.has_replies() { Timing::RoundTrip } else { Timing::Latency }, Percentile::P99);
        let observed = Some(metric.read(part).filter(|p99_ms| *p99_ms > target_p99_ms)?);
        let (limit, unit) = (Threshold { min: None, max: Some(target_p99_ms) }, Some(metric.unit()));
        Some(Check { scenario: run.scenario.clone(), metric: metric.to_string(), unit, limit, observed, passed: false })
    })
}

/// What waits for clients that are meant to be away is no sign of it.
fn falls_behind(run: &Run) -> Option<Reason> {
    let attended = |part: &Run| part.shape.consumers > 0 && !part.figures.contains_key(&Figure::OfflineMessages);
    let judged = run.parts().iter().all(|part| attended(part) && !part.expects_overload());
    match run.steady() {
        Err(Unsteady::BacklogGrows { per_s }) if judged && !run.has_storm() && !run.has_outage() => {
            Some(Reason::FallsBehind { per_s })
        }
        _ => None,
    }
}

fn cause(run: &Run, reason: &Reason) -> Bottleneck {
    // A private node whose size is not given has all of this machine.
    let memory = if run.broker.private && !run.has_sized_node() { Bottleneck::Machine } else { Bottleneck::Memory };
    let busy_workers =
        run.parts().iter().any(|part| part.figures.get(&Figure::WorkerIdle).is_some_and(|idle| *idle < 20.0));
    match reason {
        Reason::TooLarge { .. } | Reason::MayNotFit { .. } => memory,
        Reason::NotCarried(overload) if overload.alarms.contains(&"disk") && run.broker.private => Bottleneck::Machine,
        Reason::NotCarried(overload) if overload.alarms.contains(&"memory") => memory,
        Reason::Incomplete { .. } if run.generator_fell_short => Bottleneck::Generator,
        _ if busy_workers => Bottleneck::Consumers,
        Reason::Threshold(_) => Bottleneck::Threshold,
        _ => Bottleneck::Broker,
    }
}
