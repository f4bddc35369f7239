//! The peak, the steady figure and what deleting gives back, on made-up runs whose answers follow by arithmetic.

use queuecost::results::steady::{Statistics, Steady, Unsteady};
use queuecost::results::{Figure, Gauge, Phase, QueueShare, Row, Run, Series};
use serde_json::{Value, json};

use crate::saved_runs::{MIB, Workdir, assert_says, checkpoint, design, results, young};

const KIB: f64 = 1024.0;

/// 1000 clients with a queue and a connection each, at 331.5 MiB when their load has only just begun.
fn clients(rate: f64, config: Value) -> Run {
    let mut run = young(design("clients", "per-client", 1000, 1000), rate);
    run.settings["broker"] = json!({ "config": config });
    run
}

fn steady(run: &Run) -> Steady {
    run.steady().unwrap()
}

fn printed(run: Run) -> String {
    Workdir::with(&[("a", &results([run]))]).queuecost("report a").stdout
}

fn row(elapsed_s: f64, phase: Phase, gauge: Gauge, value: f64) -> Row {
    Row { elapsed_s, phase, node: String::new(), gauges: [(gauge, value)].into(), signals: [].into() }
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 0.01, "{found} is not {expected}");
}

#[test]
fn the_peak_is_the_most_in_any_sample_after_the_baseline() {
    let mut run = clients(1000.0, json!({}));
    let samples = [(Phase::Baseline, 900.0), (Phase::Connected, 340.0), (Phase::Deleted, 420.0)];
    run.series = Series(
        samples
            .into_iter()
            .zip(1..)
            .map(|((phase, mib), at)| row(at.into(), phase, Gauge::MemoryRssBytes, mib * MIB))
            .collect(),
    );
    assert_says(&printed(run), "Memory (RSS), peak 420 MiB Memory (RSS), steady (estimate)");
}

#[test]
fn busy_objects_keep_two_full_buffers_of_every_series_that_changes() {
    // 366 samples of 8-byte words: 36 words for a queue whose depth stands still, 21 for a channel, 9 for a connection.
    let tables = 1000.0 * 366.0 * 8.0 * (36.0 + 21.0 + 9.0);
    let heaps = 3000.0 * 9.0 * KIB + 12.0 * MIB;
    let estimate = steady(&clients(1000.0, json!({})));
    assert_near(estimate.history, tables + heaps);
    assert!(estimate.low < estimate.bytes && estimate.bytes < estimate.high && !estimate.measured());
    assert_eq!(estimate.bytes, estimate.loaded + estimate.settling + estimate.history);
}

#[test]
fn an_idle_queue_does_not_grow() {
    let (busy, mut mostly_idle) = (clients(1000.0, json!({})), clients(1000.0, json!({})));
    mostly_idle.queue_shares = vec![QueueShare { queues: 100, share: 0.01 }, QueueShare { queues: 900, share: 0.0 }];
    assert_near(steady(&busy).history - steady(&mostly_idle).history, 900.0 * 366.0 * 8.0 * (36.0 + 21.0));
}

#[test]
fn the_history_follows_the_brokers_settings() {
    let history = |config| steady(&clients(1000.0, config)).history;
    let retention = |seconds: u32| {
        let section = json!({ seconds.to_string(): 5 });
        json!({ "management": { "sample_retention_policies": { "global": section, "basic": section, "detailed": section } } })
    };
    assert_eq!(history(json!({ "management_agent.disable_metrics_collector": true })), 0.0);
    let rising = [
        history(json!({ "management.rates_mode": "none" })),
        history(json!({})),
        history(json!({ "management.rates_mode": "detailed" })),
        history(retention(3600)),
    ];
    assert!(rising.is_sorted_by(|a, b| a < b) && history(retention(60)) < rising[1], "{rising:?}");
    assert!(history(json!({ "collect_statistics_interval": 60_000 })) < rising[1]);
}

#[test]
fn an_existing_brokers_settings_are_read_and_widen_the_interval_where_they_cannot_be() {
    let existing = |overview: Option<Value>| {
        let mut run = clients(1000.0, json!({}));
        (run.broker.private, run.broker.statistics) = (false, overview.as_ref().map(Statistics::reported));
        steady(&run)
    };
    let usual =
        json!({ "rates_mode": "basic", "sample_retention_policies": { "basic": [600, 3600], "detailed": [600] } });
    let (read, unread) = (existing(Some(usual)), existing(None));
    assert!(read.bytes == unread.bytes && unread.low < read.low && read.high < unread.high);
    assert_eq!(existing(Some(json!({ "disable_stats": true }))).history, 0.0);
}

#[test]
fn a_quorum_queues_log_fills_on_3_and_is_freed_at_snapshots_on_4_2() {
    let log = |version: &str, config| {
        let mut run = young(design("quorum", "sharded", 8, 8), 100.0);
        (run.settings["queues"]["type"], run.settings["broker"]) = (json!("quorum"), json!({ "config": config }));
        run.settings["messages"] = json!({ "size": "1MiB" });
        run.broker.rabbitmq_version = version.to_owned();
        steady(&run).log
    };
    assert_near(log("3.13.7", json!({})), 512.0 * MIB);
    assert_near(log("3.13.7", json!({ "raft.wal_max_size_bytes": 64 << 20 })), 64.0 * MIB);
    assert_near(log("4.2.5", json!({})), 8.0 * 16.0 * MIB);
}

#[test]
fn a_run_that_was_long_enough_is_no_estimate() {
    let mut run = clients(1000.0, json!({}));
    assert_says(&printed(run.clone()), "If the load goes on, heaps settling will add");
    assert_says(&printed(run.clone()), "Setting management_agent.disable_metrics_collector = true removes");
    run.figures.insert(Figure::LoadTime, 7400.0);
    assert_says(&printed(run), "Memory (RSS), peak 332 MiB Memory (RSS), steady 332 MiB Memory (Erlang)");
}

#[test]
fn a_backlog_that_keeps_growing_has_no_steady_figure_and_one_that_has_met_its_limit_has() {
    let with_depth = |depth: fn(f64) -> f64| {
        let mut run = clients(1000.0, json!({}));
        run.figures.insert(Figure::LoadTime, 20.0);
        run.checkpoints[3].elapsed_s = 20.0;
        run.series =
            Series((0..20).map(f64::from).map(|at| row(at, Phase::Loaded, Gauge::QueueDepth, depth(at))).collect());
        run
    };
    assert!(with_depth(|at| (400.0 * at).min(2000.0)).steady().is_ok());
    assert_eq!(with_depth(|at| 400.0 * at).steady(), Err(Unsteady::BacklogGrows { per_s: 400.0 }));
    assert_says(
        &printed(with_depth(|at| 400.0 * at)),
        "no steady memory figure: its backlog was still growing by about 400",
    );
}

/// RSS, the Erlang total and the log's tables, in MiB: before filling, filled and deleted.
fn deleted(kind: &str, readings: [(f64, f64, f64); 3]) -> Run {
    let mut run = design(kind, "single", 1, 0);
    (run.shape.consumers, run.histograms, run.figures) = (0, [].into(), [].into());
    run.settings["queues"]["type"] = json!(kind);
    let phases = [(Phase::Baseline, 400.0), (Phase::Backlog, 402.0), (Phase::Deleted, 400.0)];
    let reading = |((phase, processes), (rss, erlang, log)): ((Phase, f64), (f64, f64, f64))| {
        let mut checkpoint = checkpoint(phase, rss, processes, 40.0);
        checkpoint.gauges.extend([(Gauge::MemoryErlangBytes, erlang * MIB), (Gauge::QueueDepth, 54_000.0)]);
        checkpoint.memory_by_category.insert("quorum_ets".to_owned(), log * MIB);
        checkpoint
    };
    run.checkpoints = phases.into_iter().zip(readings).map(reading).collect();
    run
}

#[test]
fn deleting_a_full_queue_ends_in_a_verdict_with_its_reason() {
    let freed = printed(deleted("classic", [(150.0, 70.0, 0.0), (550.0, 160.0, 0.0), (380.0, 70.0, 0.0)]));
    assert_says(
        &freed,
        "the Erlang total gave back 90 MiB of the 90 MiB that filling had added; RSS gave back 170 MiB of the 400",
    );
    assert_says(&freed, "Erlang keeps 230 MiB of RSS that it no longer uses");
    assert_says(&freed, "give back much memory? Yes. Many processes? No.");

    let on_disk = printed(deleted("classic", [(150.0, 70.0, 0.0), (160.0, 71.0, 0.0), (164.0, 73.0, 0.0)]));
    assert_says(&on_disk, "RSS moved by +10 MiB on filling and +4 MiB on deleting");
    assert_says(&on_disk, "The messages were on disk");
    assert_says(&on_disk, "give back much memory? No.");

    let kept =
        |log_mib| printed(deleted("quorum", [(150.0, 70.0, 0.0), (265.0, 166.0, 30.0), (254.0, 157.0, log_mib)]));
    assert_says(&kept(30.0), "The other 87 MiB is no leak. It is in the write-ahead log");
    assert_says(&kept(0.0), "The other 87 MiB is still in use");
}
