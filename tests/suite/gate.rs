//! Thresholds, the regression gate and `compare`.

use queuecost::analysis::Analysis;
use queuecost::analysis::disturbance::is_spoilt;
use queuecost::analysis::gate::{DEFAULTS, Gate, Judgement, Looks, Verdict};
use queuecost::error::Exit;
use queuecost::results::{Figure, GateSettings, Gauge, Results, Run, Status, Threshold};
use rand::{SeedableRng, rngs::StdRng};
use rand_distr::{Distribution, LogNormal};

use crate::saved_runs::{Workdir, assert_says, design, per_client, repeats, results, scale, set_latency, shards};

fn judged(baseline: Vec<Run>, candidate: Vec<Run>, metric: &str, tolerance: Option<f64>) -> Judgement {
    let tolerances = tolerance.map(|tolerance| (metric.to_owned(), tolerance)).into_iter().collect();
    let (baseline, candidate) = (results(baseline), results(candidate));
    let gate = Gate::between(&baseline, &candidate, &GateSettings { tolerances, ..GateSettings::default() }).unwrap();
    gate.pairs[0].judgements.iter().find(|judged| judged.metric.to_string() == metric).unwrap().clone()
}

fn exit(results: &Results) -> Exit {
    Analysis::of(results).exit()
}

fn with_figure(figure: Figure, values: &[f64]) -> Vec<Run> {
    repeats(&shards(), values, |run, value| run.figures.extend([(figure, value)]))
}

fn with_latency(values: &[f64]) -> Vec<Run> {
    repeats(&shards(), values, set_latency)
}

fn cpu_verdict(baseline: &[f64], candidate: &[f64]) -> Verdict {
    let side = |values| with_figure(Figure::BrokerCpuPerMessage, values);
    judged(side(baseline), side(candidate), "broker.cpu_us_per_msg", Some(0.1)).verdict
}

#[test]
fn a_verdict_needs_both_the_tolerance_and_the_interval() {
    let steady = [995.0, 1000.0, 1005.0];
    assert_eq!(cpu_verdict(&steady, &[1045.0, 1050.0, 1055.0]), Verdict::Passed);
    assert_eq!(cpu_verdict(&steady, &[495.0, 500.0, 505.0]), Verdict::Passed);
    assert_eq!(cpu_verdict(&steady, &[1195.0, 1200.0, 1205.0]), Verdict::Regressed);
    assert_eq!(cpu_verdict(&steady, &[800.0, 1200.0, 1800.0]), Verdict::Inconclusive);
    assert_eq!(cpu_verdict(&steady, &[700.0, 1000.0, 1400.0]), Verdict::Inconclusive);
}

#[test]
fn without_variance_or_repeats_the_tolerance_alone_decides() {
    for runs in [1, 3] {
        assert_eq!(cpu_verdict(&vec![1000.0; runs], &[1100.0; 3]), Verdict::Passed);
        assert_eq!(cpu_verdict(&vec![1000.0; runs], &[1101.0; 3]), Verdict::Regressed);
    }
}

#[test]
fn zeros_and_tiny_values_are_held_against_the_floor() {
    assert_eq!(cpu_verdict(&[0.0; 3], &[0.0; 3]), Verdict::Passed);
    assert_eq!(cpu_verdict(&[0.0; 3], &[9.0; 3]), Verdict::Passed);
    assert_eq!(cpu_verdict(&[1.0; 3], &[9.0; 3]), Verdict::Passed);
    assert_eq!(cpu_verdict(&[0.0, 0.0, 1.0], &[50.0, 51.0, 52.0]), Verdict::Regressed);
}

#[test]
fn throughput_regresses_downwards() {
    let rate = |value| with_figure(Figure::AckedRate, &[value; 3]);
    let verdict = |candidate| judged(rate(500.0), rate(candidate), "rate.acked_per_s", None).verdict;
    assert_eq!([5000.0, 400.0, 0.0].map(verdict), [Verdict::Passed, Verdict::Regressed, Verdict::Regressed]);
}

#[test]
fn a_metric_that_one_side_lacks_never_passes() {
    let blind = repeats(&shards(), &[0.0; 3], |run, _| run.histograms.clear());
    assert_eq!(judged(with_latency(&[2.0; 3]), blind, "latency.p99_ms", None).verdict, Verdict::Inconclusive);
    assert_eq!(judged(vec![shards()], vec![shards()], "time.restart_s", Some(0.1)).verdict, Verdict::Inconclusive);
}

#[test]
fn the_metrics_of_every_pair_share_one_risk() {
    let mut results = results(
        [shards(), per_client(), design("third", "single", 1, 2)]
            .iter()
            .flat_map(|run| repeats(run, &[2.0, 2.1, 2.2], set_latency)),
    );
    results.gate = Some(GateSettings::default());
    let gate = Analysis::of(&results).gate.unwrap();
    let levels = gate.pairs.iter().flat_map(|pair| &pair.judgements).filter_map(|judged| judged.confidence);
    let risks: Vec<f64> = levels.map(|level| (1.0 - level) / 2.0).collect();
    assert_eq!(risks.len(), 12);
    assert!((risks.iter().sum::<f64>() - 0.10).abs() < 1e-9);
}

#[test]
fn a_shared_broker_is_gated_on_growth() {
    let shared = |mut run: Run| {
        run.broker.private = false;
        run
    };
    let mut crowded = shared(shards());
    for checkpoint in &mut crowded.checkpoints {
        *checkpoint.gauges.get_mut(&Gauge::ErlangProcesses).unwrap() += 5000.0;
    }
    let (baseline, candidate) = (results([shared(shards())]), results([crowded]));
    assert_eq!(Gate::between(&baseline, &candidate, &GateSettings::default()).unwrap().verdict(), Verdict::Passed);
}

/// How often the gate says "regressed" with three runs a side. The spreads are those of fresh nodes on two cores.
fn alarms_in_1000(worsen: impl Fn(&mut Run), latency_factor: f64) -> usize {
    let mut rng = StdRng::seed_from_u64(7);
    let mut side = |latency_ms: f64| {
        let mut noise = |sigma| LogNormal::new(0.0, sigma).unwrap().sample(&mut rng);
        results(repeats(&shards(), &[latency_ms; 3], |run, latency_ms| {
            scale(run, Gauge::MemoryRssBytes, noise(0.02));
            scale(run, Gauge::ErlangProcesses, noise(0.003));
            scale(run, Gauge::FileDescriptors, noise(0.01));
            run.figures.insert(Figure::BrokerReductionsPerMessage, 3000.0 * noise(0.02));
            run.figures.insert(Figure::AckedRate, 500.0 * noise(0.002));
            set_latency(run, latency_ms * noise(0.17));
        }))
    };
    let alarm = |_: &u32| {
        let (baseline, mut candidate) = (side(0.5), side(0.5 * latency_factor));
        candidate.runs.iter_mut().for_each(&worsen);
        Gate::between(&baseline, &candidate, &GateSettings::default()).unwrap().verdict() == Verdict::Regressed
    };
    (0..1000).filter(alarm).count()
}

#[test]
fn noise_alone_raises_at_most_2_alarms_in_1000() {
    let alarms = alarms_in_1000(|_| {}, 1.0);
    assert!(alarms <= 2, "{alarms}");
}

#[test]
fn real_regressions_are_caught_995_times_in_1000() {
    let caught = [
        alarms_in_1000(|run| scale(run, Gauge::ErlangProcesses, 1.2), 1.0),
        alarms_in_1000(|run| scale(run, Gauge::MemoryRssBytes, 1.3), 1.0),
        alarms_in_1000(|_| {}, 3.0),
    ];
    assert!(caught.iter().all(|caught| *caught >= 995), "{caught:?}");
}

fn limited(mut runs: Vec<Run>, metric: &str, limit: Threshold) -> Results {
    runs.iter_mut().for_each(|run| run.thresholds.extend([(metric.to_owned(), limit)]));
    results(runs)
}

#[test]
fn a_threshold_is_held_against_the_worst_repeat() {
    let exit = |min, max| exit(&limited(with_latency(&[1.0, 2.0, 1.5]), "latency.p99_ms", Threshold { min, max }));
    assert_eq!(exit(Some(1.0), Some(2.0)), Exit::Done);
    assert_eq!(exit(None, Some(1.9)), Exit::Failed);
    assert_eq!(exit(Some(1.1), Some(5.0)), Exit::Failed);
}

#[test]
fn a_misspelt_or_unmeasured_threshold_fails() {
    for (metric, says) in [("latncy.p99_ms", "not a known metric"), ("loaded.sockets", "not measured")] {
        let saved = limited(vec![shards()], metric, Threshold { min: None, max: Some(1e9) });
        let outcome = Workdir::with(&[("a", &saved)]).queuecost("report a");
        assert_eq!(outcome.code, 1);
        assert_says(&outcome.stdout, &format!("{metric} is {says}"));
    }
}

#[test]
fn a_near_miss_is_not_rounded_onto_its_limit() {
    let limit = Threshold { min: Some(500.0), max: None };
    let saved = limited(with_figure(Figure::AckedRate, &[499.9]), "rate.acked_per_s", limit);
    assert_says(
        &Workdir::with(&[("a", &saved)]).queuecost("report a").stdout,
        "is 499.9 1/s, and must be at least 500",
    );
}

#[test]
fn loss_fails_whatever_the_baseline_lost_unless_it_is_expected() {
    let mut lossy = shards();
    lossy.accounts.as_mut().unwrap().lost = 1;
    let expected = Run { loss_expected: true, ..lossy.clone() };
    let workdir = Workdir::with(&[("lossy", &results([lossy])), ("expected", &results([expected]))]);
    let outcome = workdir.queuecost("compare lossy lossy");
    assert_eq!(outcome.code, 1);
    assert_says(&outcome.stdout, "shards lost 1 message that it promised to keep");
    assert_eq!(workdir.queuecost("compare lossy expected").code, 0);
}

#[test]
fn an_invalid_run_lends_no_figure_and_outranks_a_regression() {
    let mut spoilt = with_latency(&[2.0, 2.0, 900.0]);
    spoilt[2].degrade(Status::Invalid, "the generator fell behind");
    assert_eq!(judged(spoilt.clone(), with_latency(&[2.0]), "latency.p99_ms", None).baseline, Some(2.0));

    let workdir = Workdir::with(&[("spoilt", &results(spoilt)), ("slow", &results(with_latency(&[20.0; 3])))]);
    for sides in ["spoilt slow", "slow spoilt"] {
        let outcome = workdir.queuecost(&format!("compare {sides}"));
        assert_eq!(outcome.code, 3);
        assert_says(&outcome.stdout, "repeat 3, is invalid and is left out of comparisons: the generator fell behind");
    }
}

#[test]
fn compare_shows_what_differs_and_exports_its_verdict() {
    let mut upgraded = design("renamed", "sharded", 64, 64);
    upgraded.broker.rabbitmq_version = "4.3.0".to_owned();
    let mut candidate = results([upgraded]);
    candidate.host.cores = 8;
    let workdir = Workdir::with(&[("a", &results([shards()])), ("b", &candidate)]);
    let outcome = workdir.queuecost("compare a b --out gate");
    assert_eq!(outcome.code, 1);
    for words in [
        "queues.count 32 64",
        "environment.rabbitmq_version 4.2.5 4.3.0",
        "environment.host.cores 2 8",
        "largest.erlang_processes 752 1,104 +47% – +5% regressed",
        "the noise is unknown",
    ] {
        assert_says(&outcome.stdout, words);
    }
    assert_says(&workdir.read("gate/summary.md"), "**Gate: regressed.");
    let junit = workdir.read("gate/junit.xml");
    assert_says(&junit, "<failure message=\"regressed: largest.erlang_processes went from 752 to 1,104");

    let lenient = "--tolerance largest.erlang_processes=50% --tolerance largest.file_descriptors=50%";
    assert_eq!(workdir.queuecost(&format!("compare a b {lenient}")).code, 0);
}

#[test]
fn inconclusive_fails_only_under_strict() {
    let (both, noisy) = (results([shards(), per_client()]), results(with_latency(&[1.0, 4.0, 16.0])));
    let workdir = Workdir::with(&[("both", &both), ("one", &results([shards()])), ("noisy", &noisy)]);
    for sides in ["noisy noisy", "both one"] {
        assert_eq!(workdir.queuecost(&format!("compare {sides}")).code, 0);
        assert_eq!(workdir.queuecost(&format!("compare {sides} --strict")).code, 4);
    }
    assert_eq!(workdir.queuecost("compare one both --strict").code, 0);
}

#[test]
fn scenarios_are_paired_by_name_in_any_order() {
    let workdir =
        Workdir::with(&[("a", &results([shards(), per_client()])), ("b", &results([per_client(), shards()]))]);
    assert_eq!(workdir.queuecost("compare a b --strict").code, 0);
}

#[test]
fn a_gated_run_holds_later_scenarios_against_the_first() {
    let gated = |runs: [Run; 2]| Results { gate: Some(GateSettings::default()), ..results(runs) };
    assert_eq!(exit(&results([shards(), per_client()])), Exit::Done);
    assert_eq!(exit(&gated([per_client(), shards()])), Exit::Done);
    let outcome = Workdir::with(&[("a", &gated([shards(), per_client()]))]).queuecost("report a");
    assert_eq!(outcome.code, 1);
    assert_says(&outcome.stdout, "queues.layout sharded per-client");
}

#[test]
fn bad_arguments_to_compare_name_their_fix() {
    let other = results([design("other", "single", 1, 2)]);
    let workdir = Workdir::with(&[("a", &results([shards(), per_client()])), ("other", &other)]);
    for (arguments, says) in [
        ("a missing", "give a folder that `queuecost run` wrote"),
        ("a other", "no scenario is on both sides"),
        ("a a --out other", "already holds a run"),
        ("a a --tolerance latency.p99=5%", "did you mean `latency.p99_ms`?"),
        ("a a --tolerance latency.p99_ms=0.1", "write it like latency.p99_ms=50%"),
        ("a a --tolerance latency.p99_ms=NaN%", "write it like"),
        ("a a --tolerance latency.p99_ms=-5%", "write it like"),
        ("a a --tolerance messages.lost=5%", "any loss fails"),
        ("a a --tolerance rate.target_per_s=5%", "takes no tolerance"),
    ] {
        let outcome = workdir.queuecost(&format!("compare {arguments}"));
        assert_eq!(outcome.code, 2, "{arguments}");
        assert_says(&outcome.stderr, says);
    }
}

#[test]
fn the_manual_lists_the_default_margins() {
    for (name, margins) in DEFAULTS {
        let unit = name.unit();
        let (floor, percent) = (queuecost::report::format::value(margins.floor, unit), margins.tolerance * 100.0);
        let row = format!("| `{name}` | {percent:.0}% | {floor} | {} |", margins.weight);
        assert_says(include_str!("../../docs/ci.md"), &row);
    }
}

#[test]
fn looking_after_every_round_spends_no_more_risk_than_one_look() {
    let risk = |part_of_risk| {
        let runs = [shards(), per_client()].map(|run| repeats(&run, &[2.0, 2.1, 2.2], set_latency));
        let gate = Some(GateSettings { part_of_risk: Some(part_of_risk), ..GateSettings::default() });
        let results = Results { gate, ..results(runs.concat()) };
        let judgements = Analysis::of(&results).gate.unwrap().pairs.remove(0).judgements;
        judgements.iter().filter_map(|judged| judged.confidence).map(|level| (1.0 - level) / 2.0).sum::<f64>()
    };
    for last in [2, 8, 60] {
        let mut looks = Looks::default();
        let spent: f64 = (2..=last).map(|rounds| risk(looks.spend(rounds, rounds == last))).sum();
        assert!((spent - 0.10).abs() < 1e-9, "{spent}");
    }
}

#[test]
fn a_few_bytes_more_than_next_to_none_pass() {
    let written = |values| with_figure(Figure::BrokerWrittenPerMessage, values);
    let judged = judged(written(&[1.4, 1.4, 1.4]), written(&[1.4, 1.4, 20.0]), "broker.written_bytes_per_msg", None);
    assert_eq!(judged.verdict, Verdict::Passed);
    assert_says(&queuecost::report::verdicts::describe_judgement(&judged), "+128 B allowed");
}

#[test]
fn latency_leaves_out_the_runs_that_other_programs_disturbed_and_never_one_for_being_slow() {
    let quiet = || with_latency(&[1.0, 1.1, 0.9, 1.0]);
    let two_slow = |taken: [f64; 4]| {
        let mut runs = with_latency(&[1.0, 9.0, 8.0, 1.1]);
        runs.iter_mut().zip(taken).for_each(|(run, taken)| run.figures.extend([(Figure::OtherCpu, taken)]));
        runs
    };
    let verdict = |taken| judged(quiet(), two_slow(taken), "latency.p99_ms", None).verdict;
    assert_eq!([[0.3, 17.0, 2.0, 0.5], [100.0, 125.0, 113.0, 99.5]].map(verdict), [Verdict::Passed; 2]);
    assert!(!([[0.3, 0.9, 1.2, 0.5], [9.0, 0.3, 0.5, 0.4]].map(verdict)).contains(&Verdict::Passed));

    // A busy neighbour gets less beside a slow run, which is no reason to leave the fast ones out.
    assert_eq!(verdict([100.4, 98.0, 99.0, 100.2]), Verdict::Inconclusive);

    let mut larger = two_slow([0.3, 17.0, 2.0, 0.5]);
    larger[1..3].iter_mut().for_each(|run| scale(run, Gauge::ErlangProcesses, 2.0));
    assert_ne!(judged(quiet(), larger.clone(), "largest.erlang_processes", None).verdict, Verdict::Passed);
    let folders = Workdir::with(&[("old", &results(quiet())), ("new", &results(larger))]);
    assert_says(&folders.queuecost("compare old new").stdout, "Latency leaves out 2 runs");
    assert_says(&folders.queuecost("compare old new --json").stdout, r#""disturbed_runs": 2"#);
}

#[test]
fn a_round_is_spoilt_by_what_took_much_more_of_the_machine_from_one_side() {
    let spoilt = |taken: [f64; 2]| is_spoilt(&with_figure(Figure::OtherCpu, &taken), &results([]).host);
    assert_eq!([[2.0, 9.0], [95.0, 80.0], [2.0, 80.0]].map(spoilt), [false, false, true]);
}

#[test]
fn a_spoilt_round_is_kept_if_the_machine_does_not_explain_what_failed_in_it() {
    let dropped = |taken: f64, change: &dyn Fn(&mut Run)| {
        let mut round = with_figure(Figure::OtherCpu, &[2.0, taken]);
        change(&mut round[1]);
        is_spoilt(&round, &results([]).host)
    };
    assert!(dropped(2.0, &|run| (run.status, run.generator_fell_short) = (Status::Invalid, true)));
    assert!(!dropped(80.0, &|run| run.status = Status::Invalid));
    assert!(!dropped(80.0, &|run| (run.status, run.generator_fell_short) = (Status::Partial, true)));
    assert!(!dropped(80.0, &|run| run.accounts.as_mut().unwrap().lost = 1));
    assert!(!dropped(80.0, &|run| run.figures.extend([(Figure::BlockedTime, 1.0)])));
    let with_limit = |metric: &str, max| {
        dropped(80.0, &|run| run.thresholds.extend([(metric.to_owned(), Threshold { min: None, max: Some(max) })]))
    };
    assert!(with_limit("latency.p99_ms", 0.0) && with_limit("peak.memory_rss_bytes", 1e12));
    assert!(!with_limit("peak.memory_rss_bytes", 1.0) && !with_limit("largest.erlang_processes", 1.0));
}
