//! What passed and what did not: the verdict, thresholds and the gate, as tables and as sentences.

use itertools::{Itertools, chain};

use super::format::{self, capitalised, counted};
use super::table::{Kind, Table, Tone};
use crate::analysis::Analysis;
use crate::analysis::comparison::ScenarioRuns;
use crate::analysis::gate::{Gate, Judgement, LOSS, Pair, Verdict};
use crate::analysis::stats::Interval;
use crate::analysis::thresholds::Check;
use crate::analysis::verdict::{self, Failure, Overload, Reason};
use crate::error::Exit;
use crate::results::Unit;

/// A sentence that decides how a command ends.
#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub tone: Tone,
    pub text: String,
}

/// The verdict in one line, with the first reason for it.
pub fn verdict(analysis: &Analysis) -> Finding {
    let [first, others @ ..] = &analysis.failures[..] else { return pass(analysis) };
    let word = match first.exit() {
        Exit::Interrupted => "Interrupted",
        Exit::NotValid => "Not valid",
        Exit::Inconclusive => "Inconclusive",
        _ => "Failed",
    };
    let more = match others.len() {
        0 => String::new(),
        more => format!(" ({} below.)", counted(more as u64, "more reason")),
    };
    Finding { tone: Tone::Bad, text: format!("{word}: {}{more}", describe(first)) }
}

fn pass(analysis: &Analysis) -> Finding {
    if let Some(advice) = &analysis.advice {
        return Finding { tone: Tone::Good, text: super::advice::headline(advice) };
    }
    let (runs, gate) = (&analysis.results.runs, analysis.gate.as_ref().map(Gate::verdict));
    let load = if runs.iter().any(|run| run.search.is_some()) {
        "the search found a value that holds"
    } else if runs.iter().any(|run| !verdict::overloads(run).is_empty()) {
        "the only overload was meant"
    } else {
        "every design carried its load"
    };
    let held = format::list(chain!(
        [load],
        (!analysis.thresholds.is_empty()).then_some("every threshold passed"),
        (gate == Some(Verdict::Passed)).then_some("the gate passed"),
        analysis.plan.is_some().then_some("no known limit is predicted to be reached"),
    ));
    if gate == Some(Verdict::Inconclusive) {
        return Finding { tone: Tone::Doubtful, text: format!("Passed, but the gate is inconclusive: {held}.") };
    }
    Finding { tone: Tone::Good, text: format!("Passed: {held}.") }
}

/// Every failure, and then the doubts of the gate and the plan. Empty for a plain, complete run.
pub fn findings(analysis: &Analysis) -> Vec<Finding> {
    let failures = analysis.failures.iter().map(|failure| Finding { tone: Tone::Bad, text: describe(failure) });
    let cautions = analysis.planned().into_iter().flat_map(super::plan::cautions);
    let cautions = cautions.chain(analysis.advice.iter().flat_map(super::advice::doubts));
    let doubts = cautions.map(|text| Finding { tone: Tone::Doubtful, text });
    chain!(failures, analysis.gate.iter().flat_map(gate_findings), doubts).collect()
}

pub fn describe(failure: &Failure) -> String {
    match failure.reason {
        Reason::NotCarried(_) => format!("{} If that is the point, set load.expect_overload = true.", cause(failure)),
        _ => cause(failure),
    }
}

/// What went wrong, with no advice on it.
pub fn cause(Failure { subject, reason }: &Failure) -> String {
    match reason {
        Reason::Interrupted => "a signal ended the command before its runs were complete.".to_owned(),
        Reason::Unfinished { runs: 0, .. } => "no run was measured.".to_owned(),
        Reason::Unfinished { runs, planned } => format!("only {runs} of the {planned} runs were made."),
        Reason::Incomplete { status, reasons } => {
            let why = reasons.join("; ");
            format!("{subject} is {status} and is left out of comparisons: {}.", why.trim_end_matches('.'))
        }
        Reason::NotCarried(overload) => format!("{subject} did not carry its load: {}.", describe_overload(overload)),
        Reason::TooLarge { at_its_peak, bytes, watermark_bytes } => {
            let when = if *at_its_peak { "at its peak: it reached" } else { "in steady state: it will reach about" };
            let [bytes, watermark] = [bytes, watermark_bytes].map(|bytes| format::bytes(*bytes));
            format!("{subject} does not fit in its node {when} {bytes}, and the watermark is {watermark}.")
        }
        Reason::MayNotFit { bytes, watermark_bytes } => {
            let [bytes, watermark] = [bytes, watermark_bytes].map(|bytes| format::bytes(*bytes));
            format!(
                "{subject} may not fit in its node in steady state: it could reach {bytes}, and the watermark is {watermark}."
            )
        }
        Reason::NeverSteady => format!("{subject} does not level off, so it is not shown to fit in its node."),
        Reason::Lost { messages } => {
            format!("{subject} lost {} that it promised to keep.", counted(*messages, "message"))
        }
        Reason::FallsBehind { per_s } => {
            format!("{subject} falls behind: its backlog grows by {}.", format::rate(*per_s))
        }
        Reason::NothingHeld(search) => format!("{subject} {}.", super::search::outcome(search, None)),
        Reason::Threshold(check) => format!("{subject} missed a threshold: {}.", describe_check(check)),
        Reason::Regressed(judged) => format!("{subject} regressed: {}.", describe_judgement(judged)),
        Reason::GateUndecided => "the gate cannot tell a regression from noise, and --strict is set.".to_owned(),
        Reason::NoPlan { why } => format!("{}.", capitalised(why)),
        Reason::NoSteadyState => format!("{subject} reaches no steady state, so no node is large enough for it."),
        Reason::DoesNotFit { clients, resource } => {
            format!("{subject} does not fit with {}: it reaches the {resource}.", counted(*clients, "client"))
        }
    }
}

fn describe_overload(overload: &Overload) -> String {
    let Overload { alarms, planned, not_accepted, still_waiting, unanswered, timeouts, dropped, limits } = overload;
    let stopped = match timeouts {
        0 => String::new(),
        _ => format!(", after the consumer timeout had taken work back {}", counted(*timeouts, "time")),
    };
    let alarm = (!alarms.is_empty()).then(|| format!("the broker raised a {} alarm", alarms.join(" and a ")));
    let fates = [
        (not_accepted, "were not accepted by the broker".to_owned()),
        (still_waiting, format!("were still waiting when the drain ended{stopped}")),
        (unanswered, "were not answered in time".to_owned()),
        (dropped, format!("were dropped by {}", format::list(limits))),
    ];
    let planned = counted(*planned, "message");
    let met = fates.into_iter().filter(|(count, _)| **count > 0);
    format::list(chain(alarm, met.map(|(count, fate)| format!("{} of {planned} {fate}", format::count(*count)))))
}

/// The runs' notes. One that every scenario has stands once.
pub fn notes(analysis: &Analysis) -> Vec<String> {
    let notes = |scenario: &ScenarioRuns| scenario.runs.iter().flat_map(|run| run.notes.clone()).collect();
    let said = analysis.comparison.scenarios.iter().map(|scenario| (scenario.label.as_str(), notes(scenario)));
    format::attributed(&said.collect_vec(), |labels| labels.join("; "))
}

/// The thresholds, and for each pair of the gate what differs, if anything does, and then the verdicts.
pub fn tables(analysis: &Analysis) -> Vec<Table> {
    let pairs = analysis.gate.iter().flat_map(|gate| &gate.pairs);
    let tables = chain([thresholds(analysis)], pairs.flat_map(|pair| [differences(pair), judgements(pair)]));
    tables.filter_map(Table::filled).collect()
}

fn thresholds(analysis: &Analysis) -> Table {
    let mut table = Table::labelled("Thresholds", ["Scenario", "Metric"])
        .with(Kind::Figure, ["Limit", "Observed"])
        .with(Kind::Text, ["Result"]);
    for scenario in &analysis.comparison.scenarios {
        for check in analysis.thresholds.iter().filter(|check| check.scenario == scenario.name) {
            let (tone, result) = if check.passed { (Tone::Good, "passed") } else { (Tone::Bad, "failed") };
            table.push(tone, &scenario.label, [check.metric.clone(), limit(check), observed(check), result.to_owned()]);
        }
    }
    if analysis.comparison.repeated() {
        table.note("Every repeat must keep the limit; the worst one is shown.");
    }
    table
}

pub fn describe_check(check: &Check) -> String {
    format!("{} is {}, and must be {}", check.metric, observed(check), limit(check))
}

/// In full where rounding would make a value that misses its limit look equal to it.
fn in_unit(check: &Check, value: f64) -> String {
    let Some(unit) = check.unit else { return value.to_string() };
    let short = |value| format::value(value, unit);
    let blurred = |limit: f64| check.observed.is_some_and(|seen| seen != limit && short(seen) == short(limit));
    let in_full = [check.limit.min, check.limit.max].into_iter().flatten().any(blurred);
    if in_full { format!("{value} {unit}") } else { short(value) }
}

fn limit(check: &Check) -> String {
    let bounds = [("at least", check.limit.min), ("at most", check.limit.max)];
    let bound = |(words, value): (&str, Option<f64>)| Some(format!("{words} {}", in_unit(check, value?)));
    format::list(bounds.into_iter().filter_map(bound))
}

fn observed(check: &Check) -> String {
    match check.observed {
        Some(value) => in_unit(check, value),
        None if check.unit.is_some() => "not measured".to_owned(),
        None => "not a known metric".to_owned(),
    }
}

fn differences(pair: &Pair) -> Table {
    let mut table =
        Table::labelled(format!("What differs: {}", pair.name()), [""]).with(Kind::Text, ["Baseline", "Candidate"]);
    for difference in &pair.differences {
        let sides = [&difference.baseline, &difference.candidate];
        table.push(Tone::Plain, &difference.key, sides.map(|side| side.clone().unwrap_or_else(|| "unset".to_owned())));
    }
    table
}

fn judgements(pair: &Pair) -> Table {
    let mut table = Table::labelled(format!("Gate: {}", pair.name()), [""])
        .with(Kind::Figure, ["Baseline", "Candidate", "Change", "Interval", "Allowed"])
        .with(Kind::Text, ["Verdict"]);
    for judged in &pair.judgements {
        let cells = [
            Some(format::optional(judged.baseline, judged.unit)),
            Some(format::optional(judged.candidate, judged.unit)),
            judged.change.map(|change| relative(judged, change.value)),
            interval(judged),
            allowed(judged),
            Some(judged.verdict.to_string()),
        ];
        table.push_measured(tone(judged.verdict), &judged.metric.to_string(), cells);
    }
    let runs = |scenario: &ScenarioRuns| counted(scenario.complete().count() as u64, "run");
    table.note(format!("{} of the baseline and {} of the candidate.", runs(&pair.baseline), runs(&pair.candidate)));
    if let left_out @ 1.. = pair.disturbed_runs() {
        let left_out = counted(left_out as u64, "run");
        table.note(format!("Latency leaves out {left_out} during which other programs took more of the machine."));
    }
    if pair.noise_unknown() {
        table.note("With one run on a side the noise is unknown, so the tolerance alone decides.");
    }
    if pair.judgements.iter().any(|judged| interval(judged).is_some()) {
        table.note("Geometric means, with Welch intervals widened for the number of metrics and of looks.");
    }
    if pair.differences.is_empty() {
        table.note("Settings and environment are the same.");
    }
    table
}

/// A change as a share of the baseline, or in its own unit where the baseline is next to nothing.
fn relative(judged: &Judgement, change: f64) -> String {
    match judged.baseline.filter(|baseline| 10.0 * baseline > judged.allowed.map_or(0.0, f64::abs)) {
        Some(baseline) if change / baseline > 1e4 => "over +1,000,000%".to_owned(),
        Some(baseline) => format::signed((change / baseline * 1000.0).round() / 10.0, Unit::Percent),
        None => format::signed(change, judged.unit),
    }
}

fn interval(judged: &Judgement) -> Option<String> {
    let Interval { low, high } = judged.change?.interval?;
    Some(format!("{} to {}", relative(judged, low), relative(judged, high)))
}

fn allowed(judged: &Judgement) -> Option<String> {
    if judged.metric == LOSS { Some("none".to_owned()) } else { Some(relative(judged, judged.allowed?)) }
}

pub fn describe_judgement(judged: &Judgement) -> String {
    let Judgement { metric, unit, .. } = judged;
    let [baseline, candidate] = [judged.baseline, judged.candidate].map(|level| format::optional(level, *unit));
    let interval = interval(judged).map(|interval| format!(", interval {interval}")).unwrap_or_default();
    match judged.change.map(|change| relative(judged, change.value)).zip(allowed(judged)) {
        _ if *metric == LOSS => format!("{metric} is {candidate}, with none allowed"),
        Some((by, allowed)) => {
            format!("{metric} went from {baseline} to {candidate} ({by}{interval}; {allowed} allowed)")
        }
        None => format!("{metric} has no figure from a complete run on both sides"),
    }
}

fn tone(verdict: Verdict) -> Tone {
    match verdict {
        Verdict::Passed => Tone::Good,
        Verdict::Inconclusive => Tone::Doubtful,
        Verdict::Regressed => Tone::Bad,
    }
}

fn gate_findings(gate: &Gate) -> Vec<Finding> {
    let verdict = gate.verdict();
    let mut findings = Vec::new();
    let mut say = |tone, text| findings.push(Finding { tone, text });
    for name in &gate.added {
        say(Tone::Plain, format!("{name} has no baseline, so it is not gated."));
    }
    for name in &gate.missing {
        say(Tone::Doubtful, format!("{name} is in the baseline but not in the candidate."));
    }
    let mut noisy = false;
    for pair in gate.pairs.iter().filter(|_| verdict == Verdict::Inconclusive) {
        for judged in pair.judgements.iter().filter(|judged| judged.verdict == verdict) {
            noisy |= judged.change.is_some();
            say(tone(verdict), format!("{}: {}.", pair.name(), describe_judgement(judged)));
        }
    }
    let remark = match verdict {
        _ if gate.pairs.is_empty() => " There is no second scenario to hold against the first.",
        Verdict::Inconclusive if noisy => " More repeats or a longer load would narrow the intervals.",
        _ if gate.pairs.iter().any(Pair::noise_unknown) => " Noise is unknown; --repeat 3 on each side measures it.",
        _ => "",
    };
    say(tone(verdict), format!("Gate: {verdict}.{remark}"));
    findings
}
