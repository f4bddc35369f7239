//! `search --vary`.

use queuecost::analysis::breaking_point::limit_met;
use queuecost::results::{self, Bottleneck, NodeLimits, Run, Status};
use serde_json::json;

use crate::fixture::{Broker, queuecost};
use crate::saved_runs::{Workdir, per_client, results, shards, young};

#[test]
fn it_finds_and_confirms_the_largest_backlog_that_a_threshold_allows() {
    let broker = Broker::borrow();
    let scenario = "clients.count = 4\nqueues.count = 1\nmeasure.settle = '0s'\nbacklog.messages = 2\n\
        thresholds.'messages.acked'.max = 4";
    let command = format!("search it.toml --vary backlog.messages --out out {}", broker.flags());
    let ended = queuecost(&command).file("it.toml", scenario).ends_with(0);
    ended.summary().has(&[("search.max_value", 4), ("messages.acked", 4)]);
    assert_eq!(ended.run().search.unwrap().limit, Some(Bottleneck::Threshold));
    let said = ended.stdout.replace('\n', " ");
    assert!(said.contains("passed up to backlog.messages = 4. The limit was a threshold. At 5: "), "{said}");
}

#[test]
fn it_tells_the_nodes_memory_from_this_machines_and_from_the_generator() {
    let limit = |run: &Run| limit_met(run, None).map(|(limit, _)| limit);
    let mut run = young(per_client(), 500.0);
    for checkpoint in &mut run.checkpoints {
        checkpoint.gauges.insert(results::Gauge::MemoryUsedBytes, checkpoint.gauges[&results::Gauge::MemoryRssBytes]);
    }
    assert_eq!(limit(&run), None);
    run.broker.nodes = vec![NodeLimits { memory_bytes: Some(5e8), ..NodeLimits::default() }];
    assert_eq!(limit(&run), Some(Bottleneck::Machine));
    run.settings["broker"] = json!({ "memory": "1GiB" });
    assert_eq!(limit(&run), Some(Bottleneck::Memory));
    let steady = run.steady().unwrap();
    for (watermark, met) in [(steady.bytes.midpoint(steady.high), Some(Bottleneck::Memory)), (steady.high * 1.01, None)]
    {
        run.broker.nodes[0].memory_bytes = Some(watermark);
        assert_eq!(limit(&run), met);
    }
    assert_eq!(
        limit(&Run { status: Status::Invalid, generator_fell_short: true, ..shards() }),
        Some(Bottleneck::Generator)
    );
    assert_eq!(limit_met(&shards(), Some(0.001)).map(|(limit, _)| limit), Some(Bottleneck::Threshold));
}

#[test]
fn a_search_that_the_first_release_saved_opens_as_one_of_the_rate() {
    let mut saved = json!(results([shards()]));
    let trial = json!({"rate_per_s": 80.0, "duration_s": 4.0, "acked_per_s": 80.0, "p50_ms": 1.0, "p99_ms": 2.0, "failed": null});
    saved["runs"][0]["search"] =
        json!({"target_p99_ms": 50.0, "trials": [trial], "max_rate_per_s": 80.0, "limit": "broker"});
    let workdir = Workdir::with(&[]);
    std::fs::write(workdir.path("old.json"), saved.to_string()).unwrap();
    let search = results::open(&workdir.path("old.json")).unwrap().runs.remove(0).search.unwrap();
    assert_eq!((&*search.key, search.max_value, search.trials[0].value), ("load.rate", Some(80.0), 80.0));
}
