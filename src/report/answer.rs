//! The answer in words, built from the runs' own figures.

use itertools::{Itertools, chain};

use super::format::{self, amount, list};
use super::{deletion, delivery, headline, memory};
use crate::analysis::answer::{backlog_only, split};
use crate::analysis::comparison::{Comparison, ScenarioRuns, is_own};
use crate::analysis::stats;
use crate::results::{Better, Count, Figure, Gauge, MIB, Metric, Percentile, Run, Scope, Timing, Unit};

/// Beyond this many scenarios only the extremes get sentences of their own.
const MOST_DESCRIBED: usize = 4;
/// A smaller ratio between two variants is not worth a sentence.
const NOTABLE_RATIO: f64 = 1.25;

/// Plain paragraphs, the most important first. Empty if no run is complete.
pub fn paragraphs(comparison: &Comparison) -> Vec<String> {
    let (mut paragraphs, mut backlogs, mut designs) = (Vec::new(), Vec::new(), Vec::new());
    for scenario in comparison.scenarios.iter().filter(|scenario| scenario.any_complete()) {
        match &scenario.typical().search {
            Some(search) => paragraphs.push(super::search::paragraph(scenario, search)),
            None if backlog_only(scenario.typical()) => backlogs.push(scenario),
            None => designs.push(scenario),
        }
    }
    [paragraphs, deletion::paragraphs(&backlogs), on_designs(comparison, &designs)].concat()
}

fn on_designs(comparison: &Comparison, designs: &[&ScenarioRuns]) -> Vec<String> {
    let Some((first, later)) = designs.split_first() else { return Vec::new() };
    let variants = !later.is_empty() && designs.iter().map(|design| &design.typical().origin.name).all_equal();
    let layouts_differ = !designs.iter().map(|design| design.typical().layout()).all_equal();
    let mut paragraphs = Vec::from_iter(delivery::totals(comparison, designs));
    paragraphs.push(delivery::offline(designs));
    if later.is_empty() {
        paragraphs.extend(alone(comparison, first));
    }
    if variants {
        paragraphs.push(contrasts(comparison, designs));
    }
    let described = if designs.len() > MOST_DESCRIBED { dearest(later) } else { later.to_vec() };
    if !variants || layouts_differ {
        paragraphs.extend(described.iter().filter_map(|scenario| against(comparison, scenario, first)));
    }
    // Variants of one design have much the same costs, and only the dearest of them is split by cause.
    let explained = if variants && !layouts_differ { dearest(designs) } else { [vec![*first], described].concat() };
    if let Some(gauge) = comparison.memory_gauge() {
        paragraphs.extend(explained.iter().filter_map(|scenario| memory::causes(scenario, gauge)));
    }
    let parts = explained.iter().flat_map(|scenario| split(scenario, Gauge::MemoryRssBytes));
    paragraphs.push(memory::remedies(parts).unique().join(" "));
    paragraphs.push(designs.iter().filter_map(|scenario| memory::no_steady_figure(scenario)).join(" "));
    paragraphs.extend(layouts_differ.then(|| left_out(designs)));
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs
}

fn dearest<'a>(scenarios: &[&'a ScenarioRuns<'a>]) -> Vec<&'a ScenarioRuns<'a>> {
    let growth = |scenario: &ScenarioRuns| scenario.mean_by(|run| run.growth(Gauge::MemoryRssBytes)).unwrap_or(0.0);
    scenarios.iter().copied().max_by(|a, b| growth(a).total_cmp(&growth(b))).into_iter().collect()
}

fn figure(scenario: &ScenarioRuns, metric: &Metric) -> Option<String> {
    Some(format::value(scenario.mean(metric)?, metric.unit()))
}

/// A cost's name in a sentence.
fn noun(cost: &Metric) -> Option<&'static str> {
    Some(match cost.gauge()? {
        (Scope::Steady, _) => "steady memory",
        (Scope::Peak, _) => "peak memory",
        (_, Gauge::MemoryObjectsBytes) => "object memory",
        (_, gauge) => memory::COSTS.into_iter().find(|(cost, _)| *cost == gauge)?.1,
    })
}

fn used(scenario: &ScenarioRuns, cost: &Metric) -> Option<String> {
    Some(amount(scenario.mean(cost)?, cost.unit(), noun(cost)?))
}

fn alone(comparison: &Comparison, scenario: &ScenarioRuns) -> Option<String> {
    let costs = list(comparison.costs().iter().filter_map(|cost| used(scenario, cost)));
    let verb = match comparison.private() {
        true if scenario.typical().has_gateway() => "takes the broker and its gateways to",
        true => "takes the broker to",
        false => "grew the broker by",
    };
    let rate = figure(scenario, &Metric::Figure(Figure::AckedRate));
    let service = rate.zip(figure(scenario, &Metric::Timing(Timing::Latency, Percentile::P99)));
    let service = service.map(|(rate, p99)| format!(" It processed {rate} with a p99 latency of {p99}."));
    (!costs.is_empty()).then(|| format!("{} {verb} {costs}.{}", scenario.sentence_name(), service.unwrap_or_default()))
}

fn against(comparison: &Comparison, scenario: &ScenarioRuns, first: &ScenarioRuns) -> Option<String> {
    let compared = |cost: &Metric| {
        let (own, base) = (figure(scenario, cost)?, figure(first, cost)?);
        Some(match scenario.ratio_to(first, cost) {
            Some(ratio) => format!("{} times the {} ({own} against {base})", format::times(ratio.value), noun(cost)?),
            None => format!("{} (against {base})", used(scenario, cost)?),
        })
    };
    let costs = list(comparison.costs().iter().filter_map(compared));
    let verb = if comparison.private() { "needs" } else { "added" };
    let [first, scenario] = [first, scenario].map(ScenarioRuns::sentence_name);
    (!costs.is_empty()).then(|| format!("Next to {first}, {scenario} {verb} {costs}."))
}

fn left_out(scenarios: &[&ScenarioRuns]) -> String {
    let any = |wanted| scenarios.iter().any(|scenario| scenario.typical().layout() == Some(wanted));
    let isolation = "isolation between clients (on a shared queue, one slow or flooding client delays the others)";
    let gateway =
        "the gateway that a sharded design needs to pass each message on to its client, which [gateway] measures";
    let others = Metric::Timing(Timing::OthersLatency, Percentile::P99);
    let isolation_measured = scenarios.iter().any(|scenario| scenario.mean(&others).is_some());
    let shared = |run: &Run| run.layout() == Some("sharded") || run.layout() == Some("single") && any("per-client");
    let runs = || scenarios.iter().map(|scenario| scenario.typical()).filter(|run| shared(run));
    let missing =
        [(isolation, runs().next().is_some() && !isolation_measured), (gateway, runs().any(|run| !run.has_gateway()))];
    match missing.into_iter().filter(|(_, missing)| *missing).map(|(what, _)| what).join(" and ") {
        none if none.is_empty() => "These costs leave out what each layout asks of its clients.".to_owned(),
        left_out => format!("These costs leave out {left_out}."),
    }
}

/// The rows and message counts on which variants lie furthest apart.
fn contrasts(comparison: &Comparison, scenarios: &[&ScenarioRuns]) -> String {
    use Count::*;
    let incident = |count| {
        let metric = Metric::Messages(count);
        let [low, high] = extremes(scenarios, &metric).filter(|[low, high]| high.0 > low.0)?;
        Some(format!("Messages {}: {}.", format::count_name(count), range(&metric, low, high)))
    };
    let incidents = [Lost, Duplicated, Deduplicated, Reordered, DeadLettered, Dropped, Rejected].map(incident);

    // From the last row, so that a p99 wins a tie with its p50.
    let spreads = headline::rows(comparison).into_iter().rev().filter_map(|(label, metric)| {
        let [low, high] = extremes(scenarios, &metric)?;
        let sentence = format!("{label}: {}.", range(&metric, low, high));
        Some((spread(&metric, scenarios, low, high)?, family(&metric), sentence))
    });
    let widest = spreads.sorted_by(|a, b| b.0.total_cmp(&a.0)).unique_by(|(_, family, _)| family.clone()).take(4);

    let sentences = chain(incidents.into_iter().flatten(), widest.map(|(.., sentence)| sentence)).join(" ");
    if sentences.is_empty() {
        let margin = (NOTABLE_RATIO - 1.0) * 100.0;
        return format!("No figure differed clearly, by {margin:.0}% or more, between these scenarios.");
    }
    format!("These figures differed most. {sentences}")
}

/// How many times the one extreme is the other, if that is worth a sentence.
fn spread(metric: &Metric, scenarios: &[&ScenarioRuns], (low, lowest): Point, (high, highest): Point) -> Option<f64> {
    // Where there are gateways, the broker's part alone would flatter the design that has them.
    let with_gateways = scenarios.iter().any(|scenario| scenario.typical().has_gateway());
    let telling = metric.better() != Better::Neither
        && !(with_gateways && metric.clone().with_gateways() != *metric)
        && *metric != Metric::Gauge(Scope::Largest, Gauge::MemoryErlangBytes)
        && scenarios.iter().flat_map(|scenario| scenario.complete()).all(|run| is_own(metric, run));
    let gap = stats::difference(&lowest.values(metric), &highest.values(metric), stats::CONFIDENCE);
    let noise = gap.and_then(|gap| gap.interval).is_some_and(|gap| gap.low <= 0.0);
    // Ratios of small values are large by chance, so each side is padded.
    let spread = (high + small(metric)) / (low.max(0.0) + small(metric));
    (telling && !noise && spread >= NOTABLE_RATIO).then_some(spread)
}

/// Each kind of figure gets one sentence: a total and its growth are one kind, and so are a p50 and a p99.
fn family(metric: &Metric) -> String {
    match metric {
        Metric::Gauge(scope @ Scope::PerWaitingMessage, _) => scope.to_string(),
        Metric::Gauge(_, gauge) => gauge.to_string(),
        Metric::WithGateways(cost) => family(&cost.parts().0),
        Metric::Timing(timing, _) => timing.to_string(),
        Metric::Figure(Figure::PublishedRate) => Figure::AckedRate.to_string(),
        Metric::Figure(Figure::BrokerCpu) => Figure::BrokerCpuPerMessage.to_string(),
        Metric::Figure(Figure::WorkerMinShare) => Figure::WorkerMaxShare.to_string(),
        Metric::OfGroup(group, own) => format!("{} of {group}", family(own)),
        _ => metric.to_string(),
    }
}

/// A value of this size says little, whatever its ratio to another.
fn small(metric: &Metric) -> f64 {
    match metric.unit() {
        Unit::Bytes if matches!(metric, Metric::Gauge(Scope::PerWaitingMessage, _)) => 256.0,
        Unit::Bytes => 32.0 * MIB,
        Unit::Count | Unit::Microseconds | Unit::PerSecond => 20.0,
        Unit::Milliseconds | Unit::Percent => 5.0,
        Unit::Seconds | Unit::Ratio => 1.0,
    }
}

type Point<'a> = (f64, &'a ScenarioRuns<'a>);

fn extremes<'a>(scenarios: &[&'a ScenarioRuns<'a>], metric: &Metric) -> Option<[Point<'a>; 2]> {
    let points = || scenarios.iter().filter_map(|scenario| Some((scenario.mean(metric)?, *scenario)));
    let order = |a: &Point, b: &Point| a.0.total_cmp(&b.0);
    Some([points().min_by(order)?, points().max_by(order)?])
}

fn range(metric: &Metric, low: Point, high: Point) -> String {
    let point = |(value, scenario): Point| format!("{} ({})", format::value(value, metric.unit()), scenario.label);
    format!("from {} to {}", point(low), point(high))
}
