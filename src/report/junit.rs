//! `junit.xml`: the verdict, and a test case for each run, threshold and gated metric. It fails exactly when the command does.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::document::brokers;
use super::{format, verdicts};
use crate::analysis::Analysis;
use crate::analysis::comparison::ScenarioRuns;
use crate::analysis::gate::{Gate, Verdict};
use crate::analysis::verdict::{self, Reason};
use crate::error::{Context, Exit, Result};

pub fn render(analysis: &Analysis) -> Result<String> {
    let (mut report, mut whole) = (Report::new("queuecost"), TestSuite::new("queuecost"));
    add(&mut whole, "verdict", passed(analysis.exit() == Exit::Done), &verdicts::verdict(analysis).text);
    report.add_test_suite(whole);
    // An alternative that fails is a finding of the advice, and no failure of it.
    for scenario in analysis.comparison.scenarios.iter().filter(|_| analysis.advice.is_none()) {
        let mut suite = runs(scenario.name, scenario);
        for run in scenario.complete().filter(|run| run.accounts.is_some() && !run.expects_overload()) {
            let mut failures = verdict::of_run(scenario, run).into_iter();
            let failure = failures.find(|it| matches!(it.reason, Reason::NotCarried(_) | Reason::NothingHeld(_)));
            let message = failure.as_ref().map(verdicts::describe).unwrap_or_default();
            add(&mut suite, &format!("repeat {} carried its load", run.repeat), passed(failure.is_none()), &message);
        }
        if scenario.runs.iter().any(|run| run.accounts.is_some() && !run.loss_expected) {
            let lost: u64 = scenario.runs.iter().map(|run| run.broken_promises()).sum();
            add(&mut suite, "no message is lost", passed(lost == 0), &format!("{} lost", format::count(lost)));
        }
        for check in analysis.thresholds.iter().filter(|check| check.scenario == scenario.name) {
            let name = format!("threshold {}", check.metric);
            add(&mut suite, &name, passed(check.passed), &verdicts::describe_check(check));
        }
        report.add_test_suite(suite);
    }
    for scenario in analysis.earlier_baselines() {
        report.add_test_suite(runs(&format!("baseline: {}", scenario.name), scenario));
    }
    report.add_test_suites(analysis.gate.iter().flat_map(gate));
    report.to_string().cannot("encode junit.xml")
}

fn runs(name: &str, scenario: &ScenarioRuns) -> TestSuite {
    let mut suite = TestSuite::new(name);
    suite.add_property(("broker", brokers(scenario.runs.iter().copied()).as_str()));
    for run in &scenario.runs {
        let (status, message) = match verdict::incomplete(scenario, run) {
            Some(failure) => (TestCaseStatus::non_success(NonSuccessKind::Error), verdicts::describe(&failure)),
            None => (TestCaseStatus::success(), run.notes.join("\n")),
        };
        add(&mut suite, &format!("repeat {} is complete", run.repeat), status, &message);
    }
    suite
}

fn gate(gate: &Gate) -> Vec<TestSuite> {
    let status = |verdict| match verdict {
        Verdict::Inconclusive if !gate.strict => TestCaseStatus::skipped(),
        _ => passed(verdict == Verdict::Passed),
    };
    let pairs = gate.pairs.iter().map(|pair| {
        let mut suite = TestSuite::new(format!("gate: {}", pair.name()));
        for judged in &pair.judgements {
            let message = format!("{}: {}", judged.verdict, verdicts::describe_judgement(judged));
            add(&mut suite, &judged.metric.to_string(), status(judged.verdict), &message);
        }
        suite
    });
    let mut whole = TestSuite::new("gate");
    add(&mut whole, "verdict", status(gate.verdict()), &gate.verdict().to_string());
    pairs.chain([whole]).collect()
}

fn passed(passed: bool) -> TestCaseStatus {
    if passed { TestCaseStatus::success() } else { TestCaseStatus::non_success(NonSuccessKind::Failure) }
}

fn add(suite: &mut TestSuite, name: &str, mut status: TestCaseStatus, message: &str) {
    status.set_message(message);
    let mut case = TestCase::new(name, status);
    case.set_classname(suite.name.clone());
    if !message.is_empty() {
        case.set_system_out(message);
    }
    suite.add_test_case(case);
}
