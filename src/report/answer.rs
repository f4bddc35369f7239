//! The answer in words, built from the runs' own figures.

use super::format::{self, amount, list};
use super::headline::{self, COSTS, known, read};
use super::{deletion, memory};
use crate::analysis::answer::{backlog_only, split};
use crate::analysis::comparison::{Comparison, ScenarioRuns, is_own};
use crate::analysis::stats;
use crate::results::metric::{Better, Metric, Scope, Unit};
use crate::results::{Bottleneck, Gauge, Run};

/// Beyond this many scenarios only the extremes get sentences of their own.
const MOST_DESCRIBED: usize = 4;
/// A smaller ratio between two variants is not worth a sentence.
const NOTABLE_RATIO: f64 = 1.25;

/// Plain paragraphs, the most important first. Empty if no run is complete.
pub fn paragraphs(comparison: &Comparison) -> Vec<String> {
    let measured = comparison.scenarios.iter().filter(|scenario| scenario.complete().next().is_some());
    let (searches, measured): (Vec<_>, Vec<_>) = measured.partition(|scenario| scenario.typical().search.is_some());
    let (backlogs, designs): (Vec<_>, Vec<_>) =
        measured.into_iter().partition(|scenario| backlog_only(scenario.typical()));

    let mut paragraphs: Vec<String> = searches.iter().filter_map(|scenario| search(scenario)).collect();
    paragraphs.extend(deletion::paragraphs(&backlogs));
    if let Some((first, later)) = designs.split_first() {
        let layout = |scenario: &&ScenarioRuns| scenario.typical().layout().map(str::to_owned);
        let variants =
            !later.is_empty() && later.iter().all(|it| it.typical().origin.name == first.typical().origin.name);
        let layouts_differ = later.iter().any(|scenario| layout(scenario) != layout(first));
        if later.is_empty() {
            paragraphs.extend(alone(comparison, first));
        }
        if variants {
            paragraphs.extend(contrasts(comparison, &designs));
        }
        let described = if designs.len() > MOST_DESCRIBED { dearest(later) } else { later.to_vec() };
        if !variants || layouts_differ {
            paragraphs.extend(described.iter().filter_map(|scenario| against(comparison, scenario, first)));
        }
        // Variants of one design have much the same costs, and only the dearest of them is split by cause.
        let explained =
            if variants && !layouts_differ { dearest(&designs) } else { [vec![*first], described].concat() };
        if let Some(gauge) = comparison.memory_gauge() {
            paragraphs.extend(explained.iter().filter_map(|scenario| memory::causes(scenario, gauge)));
        }
        let parts: Vec<_> = explained.iter().flat_map(|scenario| split(scenario, Gauge::MemoryRssBytes)).collect();
        let remedies = indexmap::IndexSet::<String>::from_iter(memory::remedies(&parts));
        let unsteady: Vec<_> = designs.iter().filter_map(|scenario| memory::no_steady_figure(scenario)).collect();
        paragraphs.extend(
            [Vec::from_iter(remedies), unsteady].map(|it| it.join(" ")).into_iter().filter(|it| !it.is_empty()),
        );
        paragraphs.extend(layouts_differ.then(|| left_out(&designs)));
    }
    paragraphs
}

fn dearest<'a>(scenarios: &[&'a ScenarioRuns<'a>]) -> Vec<&'a ScenarioRuns<'a>> {
    let growth = |scenario: &ScenarioRuns| scenario.mean(|run| run.growth(Gauge::MemoryRssBytes)).unwrap_or(0.0);
    scenarios.iter().copied().max_by(|a, b| growth(a).total_cmp(&growth(b))).into_iter().collect()
}

fn figure(scenario: &ScenarioRuns, metric: &Metric) -> Option<String> {
    Some(format::value(scenario.mean(|run| metric.read(run))?, metric.unit))
}

/// Each cost that these scenarios can be compared on, with its name in a sentence.
fn costs(comparison: &Comparison) -> impl Iterator<Item = (&'static Metric, &'static str)> {
    comparison.costs().into_iter().filter_map(|(gauge, metric)| {
        let noun = match metric.gauge? {
            (Scope::Steady, _) => "steady memory",
            (Scope::Peak, _) => "peak memory",
            (_, Gauge::MemoryObjectsBytes) => "object memory",
            _ => COSTS.into_iter().find(|(cost, _)| *cost == gauge)?.1,
        };
        Some((metric, noun))
    })
}

fn alone(comparison: &Comparison, scenario: &ScenarioRuns) -> Option<String> {
    let used =
        |(metric, noun): (&Metric, &str)| Some(amount(scenario.mean(|run| metric.read(run))?, metric.unit, noun));
    let used: Vec<_> = costs(comparison).filter_map(used).collect();
    let verb = if comparison.private() { "takes the broker to" } else { "grew the broker by" };
    let service = figure(scenario, known("rate.acked_per_s")).zip(figure(scenario, known("latency.p99_ms")));
    let service = service.map(|(rate, p99)| format!(" It processed {rate} with a p99 latency of {p99}."));
    (!used.is_empty())
        .then(|| format!("{} {verb} {}.{}", scenario.sentence_name(), list(&used), service.unwrap_or_default()))
}

fn against(comparison: &Comparison, scenario: &ScenarioRuns, first: &ScenarioRuns) -> Option<String> {
    let compared = |(metric, noun): (&Metric, &str)| {
        let (own, base) = (figure(scenario, metric)?, figure(first, metric)?);
        Some(match scenario.ratio_to(first, metric) {
            Some(ratio) => format!("{} times the {noun} ({own} against {base})", format::times(ratio.value)),
            None => format!("{} (against {base})", amount(scenario.mean(|run| metric.read(run))?, metric.unit, noun)),
        })
    };
    let parts: Vec<_> = costs(comparison).filter_map(compared).collect();
    let (verb, names) =
        (if comparison.private() { "needs" } else { "added" }, [first, scenario].map(ScenarioRuns::sentence_name));
    (!parts.is_empty()).then(|| format!("Next to {}, {} {verb} {}.", names[0], names[1], list(&parts)))
}

fn left_out(scenarios: &[&ScenarioRuns]) -> String {
    let any = |wanted| scenarios.iter().any(|scenario| scenario.typical().layout() == Some(wanted));
    let isolation = "isolation between clients (on a shared queue, one slow or flooding client delays the others)";
    let gateway = "the gateway that a sharded design needs to pass each message on to its client";
    let isolation_measured =
        scenarios.iter().any(|scenario| figure(scenario, known("others_latency.p99_ms")).is_some());
    match (any("sharded") || any("single") && any("per-client"), isolation_measured) {
        (true, true) => format!("These costs leave out {gateway}."),
        (true, false) => format!("These costs leave out {isolation} and {gateway}."),
        (false, _) => {
            "These costs are the broker's alone, and leave out what each layout asks of its clients.".to_owned()
        }
    }
}

/// The rows and message counts on which variants lie furthest apart.
fn contrasts(comparison: &Comparison, scenarios: &[&ScenarioRuns]) -> Vec<String> {
    let mut spreads: Vec<(f64, &str, String)> = Vec::new();
    // From the last row, so that a p99 wins a tie with its p50.
    for (label, metric) in headline::rows(comparison).into_iter().rev() {
        let Some([(low, lowest), (high, highest)]) = extremes(scenarios, metric) else { continue };
        let read = |run: &Run| metric.read(run);
        let gap = stats::difference(&lowest.values(read), &highest.values(read), stats::CONFIDENCE);
        let noise = gap.and_then(|gap| gap.interval).is_some_and(|gap| gap.low <= 0.0);
        // Ratios of small values are large by chance, so each side is padded.
        let spread = (high + small(metric)) / (low.max(0.0) + small(metric));
        if metric.better != Better::Neither && spread >= NOTABLE_RATIO && !noise {
            // One sentence for each kind of figure: a total and its growth are one kind, and so are a p50 and a p99.
            let family = match metric.gauge {
                _ if !scenarios.iter().flat_map(|scenario| scenario.complete()).all(|run| is_own(metric, run)) => {
                    continue;
                }
                Some((Scope::Largest, Gauge::MemoryErlangBytes)) => continue,
                Some((Scope::PerWaitingMessage, _)) | None => metric.name.rsplit_once('.').unwrap_or_default().0,
                Some(_) => metric.name.rsplit('.').next().unwrap_or_default(),
            };
            spreads.push((spread, family, format!("{label}: {}.", range(metric, (low, lowest), (high, highest)))));
        }
    }
    spreads.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut families = indexmap::IndexSet::new();
    spreads.retain(|(_, family, _)| families.insert(*family));
    let figures: Vec<_> = spreads.into_iter().take(4).map(|(.., sentence)| sentence).collect();

    let incidents = ["lost", "duplicated", "deduplicated", "reordered", "dead_lettered", "dropped", "rejected"];
    let incident = |incident: &&str| {
        let metric = known(&format!("messages.{incident}"));
        let [low, high] = extremes(scenarios, metric).filter(|[low, high]| high.0 > low.0)?;
        Some(format!("Messages {}: {}.", incident.replace('_', "-"), range(metric, low, high)))
    };
    let incidents: Vec<_> = incidents.iter().filter_map(incident).collect();
    if figures.is_empty() && incidents.is_empty() {
        let margin = (NOTABLE_RATIO - 1.0) * 100.0;
        return vec![format!("No figure differed clearly, by {margin:.0}% or more, between these scenarios.")];
    }
    vec![format!("These figures differed most. {}", [incidents, figures].concat().join(" "))]
}

/// A value of this size says little, whatever its ratio to another.
fn small(metric: &Metric) -> f64 {
    match metric.unit {
        Unit::Bytes if metric.name.starts_with("per_waiting_message.") => 256.0,
        Unit::Bytes => 32.0 * 1024.0 * 1024.0,
        Unit::Count | Unit::Microseconds | Unit::PerSecond => 20.0,
        Unit::Milliseconds | Unit::Percent => 5.0,
        Unit::Seconds | Unit::Ratio => 1.0,
    }
}

type Point<'a> = (f64, &'a ScenarioRuns<'a>);

fn extremes<'a>(scenarios: &[&'a ScenarioRuns<'a>], metric: &Metric) -> Option<[Point<'a>; 2]> {
    let points = || scenarios.iter().filter_map(|scenario| Some((scenario.mean(|run| metric.read(run))?, *scenario)));
    let order = |a: &Point, b: &Point| a.0.total_cmp(&b.0);
    Some([points().min_by(order)?, points().max_by(order)?])
}

fn range(metric: &Metric, low: Point, high: Point) -> String {
    let point = |(value, scenario): Point| format!("{} ({})", format::value(value, metric.unit), scenario.label);
    format!("from {} to {}", point(low), point(high))
}

fn search(scenario: &ScenarioRuns) -> Option<String> {
    let search = scenario.typical().search.as_ref()?;
    let target = format::value(search.target_p99_ms, Unit::Milliseconds);
    let limit = match search.limit {
        Some(Bottleneck::Generator) => "The load generator gave way first, so the broker may manage more.".to_owned(),
        Some(limit) => format!("The limit was the {limit}."),
        None => "Nothing gave way, so the limit lies higher.".to_owned(),
    };
    Some(match scenario.estimate(|run| read(run, "search.max_rate_per_s")) {
        Some(rate) => {
            let whose = search.group.as_ref().map(|group| format!(" in group {group}")).unwrap_or_default();
            let rate = format::estimate(rate, Unit::PerSecond) + &whose;
            format!("{} held a p99 latency of {target} up to {rate}. {limit}", scenario.sentence_name())
        }
        None => {
            format!("{} held a p99 latency of {target} at none of the rates tried. {limit}", scenario.sentence_name())
        }
    })
}
