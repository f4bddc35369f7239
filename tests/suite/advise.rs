//! `advise`: the ranking, on saved runs, and the whole path from a broker's address.

use queuecost::analysis::Analysis;
use queuecost::results::advice::{Alternative, Effort, Question, Stage};
use queuecost::results::{Gauge, Results, Run, Status, Threshold};
use rustix::process::Signal;

use crate::fixture::{Broker, queuecost, small};
use crate::saved_runs::{Workdir, assert_says, design, results, scale, set_latency};

/// A design of 1344 MiB, and alternatives that each need a part of that.
pub fn advised(alternatives: &[(&str, Effort, f64)]) -> Results {
    let all = [("current", Effort::Nothing, 1.0)].iter().chain(alternatives);
    let run = |(name, _, part): &(&str, Effort, f64)| {
        let mut run = design(name, "per-client", 6400, 6400);
        scale(&mut run, Gauge::MemoryRssBytes, *part);
        run
    };
    let alternative = |(name, effort, _): &(&str, Effort, f64)| Alternative {
        name: (*name).to_owned(),
        steps: vec![format!("do {name}")],
        effort: *effort,
        gives_up: vec!["something".to_owned()],
        loses: None,
    };
    let question = Question {
        design: "mine".into(),
        clients: 6400,
        alternatives: all.clone().map(alternative).collect(),
        ..Question::default()
    };
    Results { advice: Some(question), ..results(all.map(run)) }
}

fn ranking(results: &Results) -> (Vec<String>, Option<String>) {
    let advice = Analysis::of(results).advice.unwrap();
    let ranks = advice.alternatives.iter().map(|it| format!("{} {}", it.rank, it.alternative.name));
    (ranks.collect(), advice.recommended.map(str::to_owned))
}

#[test]
fn within_the_noise_the_smaller_change_is_recommended() {
    let results = advised(&[
        ("setting", Effort::BrokerSetting, 0.6),
        ("rewrite", Effort::EveryClient, 0.2),
        ("code", Effort::ServerCode, 0.205),
    ]);
    let (ranks, recommended) = ranking(&results);
    assert_eq!((ranks.join(", ").as_str(), recommended.as_deref()), ("1 code, 1 rewrite, 3 setting", Some("code")));
    let workdir = Workdir::with(&[("a", &results)]);
    let text = workdir.queuecost("report a").stdout;
    assert!(text.starts_with("Recommended: code, which saves 79% of the memory."), "{text}");
    assert_says(&text, "Do this first, since it changes no code: do setting. That alone saves 40%");
    assert!(workdir.read("a/advice.csv").contains("\n1,code,advice.recommended,count,1\n"));
}

#[test]
fn a_saving_that_changes_no_purchase_leaves_the_design_as_it_is() {
    assert_eq!(ranking(&advised(&[("a", Effort::BrokerSetting, 0.91), ("b", Effort::ServerCode, 1.3)])).1, None);
    assert_eq!(ranking(&advised(&[("a", Effort::BrokerSetting, 0.89)])).1.as_deref(), Some("a"));
}

#[test]
fn what_loses_messages_or_misses_a_threshold_is_listed_last_and_fails_no_command() {
    let mut results = advised(&[
        ("lossy", Effort::ServerCode, 0.1),
        ("slow", Effort::ServerCode, 0.2),
        ("safe", Effort::EveryClient, 0.5),
    ]);
    results.advice.as_mut().unwrap().alternatives[1].loses = Some("those for absent clients".into());
    results.runs[2].thresholds.insert("latency.p99_ms".into(), Threshold { min: None, max: Some(50.0) });
    set_latency(&mut results.runs[2], 80.0);
    assert_eq!(ranking(&results).0, ["1 safe", "2 lossy", "3 slow"]);
    let workdir = Workdir::with(&[("a", &results)]);
    let outcome = workdir.queuecost("report a");
    assert_says(&outcome.stdout, "slow would save 80%. Not recommended: slow missed a threshold");
    assert!(outcome.code == 0 && !workdir.read("a/junit.xml").contains("<failure"));
}

#[test]
fn two_small_sizes_predict_and_one_is_not_enough() {
    let mut results = advised(&[("big", Effort::ServerCode, 0.5), ("cut-short", Effort::ServerCode, 0.1)]);
    let screening = |name: &str, clients: u64| {
        let mut run: Run = design(name, "per-client", clients, 0);
        (run.shape.clients, run.origin.variant) = (clients, Stage::Screening.variant().map(str::to_owned));
        run
    };
    results.runs.splice(1.., [screening("big", 400), screening("big", 1600), screening("cut-short", 400)]);
    let advice = Analysis::of(&results).advice.unwrap();
    assert_eq!((advice.alternatives[0].memory() / f64::from(1 << 20), advice.unmeasured[0].0), (544.0, "cut-short"));
    assert_says(&Workdir::with(&[("a", &results)]).queuecost("report a").stdout, "takes it to a predicted 544 MiB");
}

#[test]
fn without_a_figure_for_the_design_as_it_is_there_is_no_advice() {
    let mut results = advised(&[("a", Effort::ServerCode, 0.1)]);
    results.runs[0].degrade(Status::Partial, "the broker has died");
    let outcome = Workdir::with(&[("a", &results)]).queuecost("report a");
    assert!(
        outcome.code == 3 && outcome.stdout.lines().next().unwrap().contains("the broker has died"),
        "{}",
        outcome.stdout
    );
}

#[test]
fn an_interrupt_keeps_what_was_measured_and_the_alternatives_run_alone() {
    let design = "clients.count=40 queues.layout=per-client load.rate=100 load.warmup=0s load.duration=1s";
    let mut running = small("advise", design, "").start();
    running.await_line("[2/");
    running.signal(Signal::INT);
    let ended = running.ends_with(130);
    assert_says(&ended.stdout, "gateway was not measured");
    assert!(
        std::fs::read_to_string(ended.out().join("advice.csv"))
            .unwrap()
            .contains("\n0,current,total.steady_rss_bytes,")
    );
    let gateway = ended.out().join("alternatives/gateway.toml");
    let broker = Broker::borrow();
    let alone = queuecost(&format!("run {} --out out {}", gateway.display(), broker.flags())).ends_with(0);
    assert_eq!((alone.run().shape.queues, alone.summary()["messages.acked"]), (32, 100.0));
}

#[test]
#[ignore = "makes five runs"]
fn a_definitions_export_gets_advice_that_names_nobody() {
    let queues = (0..40)
        .map(|store| serde_json::json!({"name": format!("acme.{}", 700 + store), "vhost": "/", "durable": true}));
    let export = serde_json::json!({ "queues": Vec::from_iter(queues) }).to_string();
    let short = "--set load.warmup=0s --set load.duration=1s --set measure.settle=0s --set clients.remote=false \
        --set consumers.per_connection=40 --set consumers.per_channel=40 \
        --set broker.config.management_agent.disable_metrics_collector=true";
    let ended =
        queuecost(&format!("advise --definitions d.json --out out {short}")).file("d.json", export).ends_with(0);
    assert!(ended.verdict().starts_with("Leave it as it is"), "{}", ended.stdout);
    assert_says(&ended.stdout, "load.rate no rate could be read");
    let bad_days = ended.runs().into_iter().filter(|run| Stage::BadDay.has(run) && run.status == Status::Complete);
    assert_eq!(Vec::from_iter(bad_days.map(|run| run.origin.name)), ["current", "shards"]);
    assert!(!std::fs::read_to_string(ended.out().join("run.json")).unwrap().contains("acme"));
}
