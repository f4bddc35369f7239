//! Several families of queues in one run, each with its own accounts, timings and thresholds.

use std::fs;

use queuecost::results::{Accounts, Figure, Run};
use serde_json::Value;

use crate::fixture::{Broker, Invocation, queuecost};
use crate::saved_runs::{Workdir, assert_says, design, results, young};

const FILE: &str = r#"
measure.settle = "0s"
load = { warmup = "0s", duration = "2s" }
publishers.count = 2

[[group]]
name = "desktops"
clients.count = 20
queues = { layout = "per-client", policy.max-length = 1000 }
load.rate = 100
thresholds."latency.p50_ms".max = 5000

[[group]]
name = "invoices"
clients.count = 10
queues = { count = 2, type = "quorum" }
consumers = { work = "20ms", poison_share = 0.5 }
backlog.messages = 10
load.rate = 20
"#;

fn mixed(verb: &str, flags: &str) -> Invocation {
    queuecost(&format!("{verb} mixed.toml --out out {flags}")).file("mixed.toml", FILE)
}

#[test]
fn each_group_has_its_own_figures_in_every_output_on_one_machine_or_two() {
    let broker = Broker::borrow();
    let ended = mixed("run", &format!("{} --set thresholds.group.invoices.completion.p50_ms.max=10", broker.flags()))
        .ends_with(1);
    assert_says(ended.verdict(), "group.invoices.completion.p50_ms");
    let summary = ended.summary();
    summary.has(&[
        ("group.desktops.messages.acked", 200),
        ("group.desktops.rate.target_per_s", 100),
        ("group.invoices.messages.published", 50),
        ("messages.published", 250),
        ("rate.target_per_s", 120),
        ("declared.queues", 20 + 2 + 1),
        ("backlog.queue_depth", 10),
        ("connected.connections", 20 + 2 + 2 * 2),
        ("deleted.queues", 0),
    ]);
    assert_eq!(summary["group.invoices.messages.acked"] + summary["messages.dead_lettered"], 50.0);
    assert!(summary["group.invoices.completion.p50_ms"] >= 20.0);
    let read = |name| fs::read_to_string(ended.out().join(name)).unwrap();
    for page in [ended.stdout.clone(), read("summary.md"), read("report.html")] {
        assert!(page.contains("invoices: Latency p99") && page.contains("desktops: acked"), "{page}");
    }
    assert!(read("junit.xml").contains("threshold group.desktops.latency.p50_ms"));
    assert!(read("latency-1-mixed.hlog").contains("Tag=group.invoices.latency,"));
    let json: Value = serde_json::from_str(&read("summary.json")).unwrap();
    assert_eq!(json["scenarios"][0]["metrics"]["group.desktops.messages.acked"]["value"], 200.0);

    let share = |index| {
        mixed("run", &format!("{} --shares 2 --run-id two", broker.flags())).env("JOB_COMPLETION_INDEX", index).start()
    };
    let (follower, leader) = (share(1), share(0));
    let accounts = |run: Run| Vec::from_iter(run.groups.iter().map(|group| group.accounts.unwrap()));
    assert_eq!(accounts(leader.ends_with(0).run()), accounts(ended.run()));
    follower.ends_with(0);
}

#[test]
#[ignore = "takes long: make test-all"]
fn a_plan_and_a_search_vary_only_the_group_that_is_named() {
    let broker = Broker::borrow();
    let flags = format!("{} --set load.duration=500ms --set group.invoices.consumers.poison_share=0", broker.flags());
    let plan = mixed("plan", &format!("--group desktops --clients 400 --measure 20,60 --json {flags}")).ends_with(0);
    let json: Value = serde_json::from_str(&plan.stdout).unwrap();
    // 13 processes for each client, on top of a node with the other group on it.
    let forecast = &json["plan"]["scenarios"][0]["forecasts"]["connected.erlang_processes"];
    assert!((forecast["per_client"].as_f64().unwrap() - 13.0).abs() < 1.0, "{forecast}");
    assert!(plan.runs().iter().all(|run| run.groups[1].shape.clients == 10));

    // Two consumers at 20 ms a message allow 100 a second. With no threshold to judge, the trials share a broker.
    let flags = format!("{flags} --set group.desktops.thresholds=");
    let search = mixed("search", &format!("--group invoices --p99 400ms {flags}")).ends_with(0).summary();
    search.within("search.max_rate_per_s", 40.0..=105.0);
    search.has(&[("group.desktops.rate.target_per_s", 100)]);
    mixed("search", "--group nobody --p99 1s").ends_with(2).said("its groups are desktops, invoices");
}

fn together(parts: [Run; 2]) -> Run {
    let shape = parts.iter().map(|part| part.shape).sum();
    let accounts = parts.iter().filter_map(|part| part.accounts).reduce(|all, one| all + one);
    let mut whole = Run { scenario: "whole".into(), shape, accounts, groups: parts.to_vec(), ..parts[0].clone() };
    whole.record(Figure::PublishedRate, parts.iter().map(|part| part.figures[&Figure::PublishedRate]).sum());
    whole
}

#[test]
fn a_small_groups_failure_does_not_vanish_in_the_totals() {
    let part = |name, expected, remaining| {
        let accounts =
            Accounts { published: expected, expected, acked: expected - remaining, remaining, ..Default::default() };
        Run { accounts: Some(accounts), ..young(design(name, "sharded", 32, 36), 100.0) }
    };
    let saved = results([together([part("large", 1_000_000, 0), part("small", 100, 50)])]);
    let outcome = Workdir::with(&[("a", &saved)]).queuecost("report a");
    assert_says(&outcome.stdout, "Failed: group small of whole did not carry its load: 50 of 100 messages");
    assert_eq!(outcome.code, 1);
}

#[test]
fn two_groups_keep_as_much_history_as_one_of_their_joint_size() {
    let clients = |count: u64| young(design("part", "per-client", count, count), count as f64);
    let history = |run: Run| run.steady().unwrap().history;
    assert!((history(together([clients(300), clients(700)])) / history(clients(1000)) - 1.0).abs() < 0.01);
}
