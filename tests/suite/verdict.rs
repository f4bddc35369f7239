//! One verdict: the exit code, the first line, JUnit, JSON, Markdown and the report all show it.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::time::Instant;

use queuecost::results::{Accounts, GateSettings, Removal, Results, Run, Search, Status, Threshold};
use serde_json::{Value, json};

use crate::fixture::{eventually, small};
use crate::plan_report::two_designs;
use crate::saved_runs::{Workdir, assert_says, per_client, results, shards};

/// Checks every file in the folder against the exit code and the first line.
#[track_caller]
fn assert_one_verdict(folder: &Path, code: i32, first_line: &str) {
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    let summary: Value = serde_json::from_str(&read("summary.json")).unwrap();
    assert_eq!((&summary["exit_code"], &summary["verdict"]), (&json!(code), &json!(first_line)));
    assert_eq!(first_line.starts_with("Passed"), code == 0, "{first_line}");
    let junit = read("junit.xml");
    assert_eq!(junit.contains("<failure") || junit.contains("<error"), code != 0, "{junit}");
    let opening: String = first_line.chars().take_while(|letter| !"[<'".contains(*letter)).take(40).collect();
    assert!(read("summary.md").starts_with(&format!("**{opening}")) && junit.contains(&opening));
    assert!(read("report.html").split("<main>").nth(1).unwrap().split("</p>").next().unwrap().contains(&opening));
}

#[track_caller]
fn assert_verdict(results: &Results, code: i32, words: &str) {
    let workdir = Workdir::with(&[("a", results)]);
    let outcome = workdir.queuecost("report a");
    let first_line = outcome.stdout.lines().next().unwrap();
    assert_says(first_line, words);
    assert_eq!(outcome.code, code, "{first_line}");
    assert_one_verdict(&workdir.path("a"), code, first_line);
}

/// Of its 1000 messages, these were not acked.
fn short_by(missing: u64, account: fn(&mut Accounts) -> &mut u64) -> Run {
    let mut run = shards();
    let accounts = run.accounts.as_mut().unwrap();
    accounts.acked -= missing;
    *account(accounts) += missing;
    run
}

#[test]
fn a_design_fails_once_over_one_percent_is_not_accepted_or_still_waiting() {
    assert_verdict(&results([short_by(10, |it| &mut it.unconfirmed)]), 0, "Passed: every design carried its load.");
    let not_accepted = "Failed: shards did not carry its load: 11 of 1,000 messages were not accepted by the broker.";
    assert_verdict(&results([short_by(11, |it| &mut it.unconfirmed)]), 1, not_accepted);
    assert_verdict(&results([short_by(11, |it| &mut it.rejected)]), 1, not_accepted);
    assert_verdict(&results([short_by(11, |it| &mut it.remaining)]), 1, "were still waiting when the drain ended");
}

#[test]
fn what_the_scenario_asks_for_is_by_design() {
    let mut refusing = short_by(500, |it| &mut it.rejected);
    refusing.settings["queues"]["overflow"] = json!("reject-publish");
    let mut unread = short_by(1000, |it| &mut it.remaining);
    unread.shape.consumers = 0;
    let mut dropping = short_by(500, |it| &mut it.dropped);
    dropping.removals = vec![Removal { limit: "a message TTL of 2s".to_owned(), messages: 500, own: true }];
    let mut overloading = short_by(500, |it| &mut it.unconfirmed);
    overloading.settings["load"] = json!({ "expect_overload": true });
    for run in [refusing, unread, dropping.clone(), overloading] {
        assert_verdict(&results([run]), 0, "Passed");
    }
    dropping.removals[0].own = false;
    assert_verdict(&results([dropping]), 1, "500 of 1,000 messages were dropped by a message TTL of 2s");
}

#[test]
fn a_search_in_which_nothing_holds_and_a_plan_that_does_not_fit_fail_everywhere() {
    let search = Some(Search { key: "load.rate".into(), target_p99_ms: Some(50.0), ..Search::default() });
    assert_verdict(&results([Run { search, ..shards() }]), 1, "Failed: shards held a p99 latency of 50 ms at no rate.");
    assert_verdict(&two_designs(), 1, "Failed: per-client does not fit with 12,000 clients: it reaches the memory");
}

#[test]
fn a_failed_gate_opens_with_what_failed_although_every_threshold_passed() {
    let mut candidate = per_client();
    candidate.thresholds.insert("latency.p99_ms".to_owned(), Threshold { min: None, max: Some(5.0) });
    let gated = Results { gate: Some(GateSettings::default()), ..results([shards(), candidate]) };
    assert_verdict(&gated, 1, "Failed: per-client against shards regressed: peak.memory_rss_bytes went from 150 MiB");

    let workdir = Workdir::with(&[("gated", &gated), ("plain", &results([shards()]))]);
    let outcome = workdir.queuecost("report plain gated --out both");
    assert_eq!(outcome.code, 1);
    assert_one_verdict(&workdir.path("both"), 1, outcome.stdout.lines().next().unwrap());
}

#[test]
fn a_run_that_broke_off_shows_its_cause_its_remedy_and_its_figures() {
    let mut run = per_client();
    run.degrade(Status::Partial, "the broker has died; give it more memory");
    let broken = results([run]);
    assert_verdict(
        &broken,
        3,
        "Not valid: per-client is partial and is left out of comparisons: the broker has died; give",
    );
    let text = Workdir::with(&[("a", &broken)]).queuecost("report a").stdout;
    assert_says(&text, "Status partial Queues 6,400 Connections 6,400 Memory (RSS), peak 1,344 MiB");
    assert_verdict(&Results { interrupted: true, ..broken }, 130, "Interrupted: a signal ended the command");
}

#[test]
fn a_folder_that_a_killed_command_left_is_no_pass() {
    assert_verdict(
        &Results { planned_runs: 3, ..results([shards()]) },
        3,
        "Not valid: only 1 of the 3 runs were made.",
    );
}

#[test]
fn an_alarm_fails_the_run_and_what_never_arrived_ranks_slowest() {
    let changes = "broker.config.vm_memory_high_watermark.absolute=40MiB load.rate=50 load.warmup=0s load.duration=2s \
        publishers.confirm_window=10";
    let ended = small("run", changes, "").ends_with(1);
    assert_says(ended.verdict(), "Failed: small did not carry its load: the broker raised a memory alarm");
    assert_one_verdict(&ended.out(), 1, ended.verdict());
    let summary = ended.summary();
    summary.has(&[("messages.published", 20), ("messages.unsent", 80), ("messages.lost", 0), ("deleted.queues", 0)]);
    assert!(summary["time.blocked_s"] > 10.0 && summary["latency.p50_ms"] > 10_000.0);
    assert!(!summary.0.contains_key("steady.memory_rss_bytes"));
}

#[test]
#[ignore = "takes long: make test-all"]
fn the_gap_in_service_is_the_outages_whatever_the_traffic_and_runs_to_the_end_if_service_never_returns() {
    let outage = "queues.layout=per-client clients.count=2 load.warmup=0s outage={at='1s',duration='2s',kill=true}";
    let mut sparse = small("run", &format!("{outage} load.rate=0.08 load.duration=30s"), "").start();
    let transient = small("run", &format!("{outage} load.rate=50 load.duration=25s queues.durable=false"), "").start();
    // A client's messages are 25 s apart. The node is down for 2 s and then boots, or the load ends first.
    sparse.await_line("loaded");
    let address = sparse.amqp_address();
    eventually("the node to die", || TcpStream::connect(address).err());
    let died = Instant::now();
    eventually("the node to listen again", || TcpStream::connect(address).ok());
    let down_s = died.elapsed().as_secs_f64().min(29.0);
    sparse.wait().summary().within("time.service_gap_s", down_s - 1.0..=down_s + 3.0);
    let ended = transient.ends_with(1);
    ended.summary().within("time.service_gap_s", 23.5..=24.5);
    assert_says(ended.verdict(), "were not accepted by the broker");
}
