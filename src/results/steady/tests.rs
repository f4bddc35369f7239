//! The estimate, term by term, on runs whose answers follow by arithmetic.

use serde_json::{Value, json};

use super::history::Retention;
use super::*;
use crate::results::{Accounts, Checkpoint, NodeLimits, Row, Shape};

const KIB: f64 = 1024.0;
/// The samples of two full buffers of each default retention, at 8 bytes a word.
const BYTES_PER_WORD: f64 = 366.0 * 8.0;

fn checkpoint(phase: Phase, elapsed_s: f64, rss_mib: f64) -> Checkpoint {
    let (gauges, (spread, nodes, memory_by_category)) =
        ([(Gauge::MemoryRssBytes, rss_mib * MIB)].into(), Default::default());
    Checkpoint { phase, elapsed_s, gauges, spread, moving: false, nodes, memory_by_category }
}

/// 100 queues with a consumer each, and 2 publishers. The node went from 100 MiB to 300.
fn run(rate: f64, age_s: f64, settings: Value) -> Run {
    let shape = Shape { queues: 100, consumers: 100, connections: 102, channels: 102, ..Shape::default() };
    let checkpoints = vec![checkpoint(Phase::Baseline, 0.0, 100.0), checkpoint(Phase::Loaded, 50.0 + age_s, 300.0)];
    let figures = [(Figure::PublishedRate, rate), (Figure::LoadTime, age_s)].into();
    let mut run = Run { shape, checkpoints, figures, settings, ..Run::default() };
    (run.broker.private, run.broker.rabbitmq_version, run.settings["load"]) = (true, "4.2.5".into(), json!({}));
    run
}

/// Its depth at each second of a load of 20 s.
fn with_depth(mut run: Run, depth: impl Fn(f64) -> f64) -> Run {
    let row = |at: f64| {
        let gauges = [(Gauge::QueueDepth, depth(at))].into();
        Row { elapsed_s: 50.0 + at, phase: Phase::Loaded, node: String::new(), gauges, signals: [].into() }
    };
    run.series = Series((0..20).map(f64::from).map(row).collect());
    run
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 1e-6 * expected.abs(), "{found} is not {expected}");
}

/// The words in one sample of every series together, of a run whose load has just begun.
fn words(run: &Run, objects: f64) -> f64 {
    (run.steady().unwrap().history - objects * 9.0 * KIB - 12.0 * MIB) / BYTES_PER_WORD
}

#[test]
fn the_parts_and_the_interval_follow_the_method() {
    let mut halfway = run(1000.0, 600.0, json!({}));
    halfway.broker.nodes = vec![NodeLimits::default(); 2];
    let it = halfway.steady().unwrap();
    assert_near(it.settling, 0.25 * ((20.0 + 2.0 * 6.0) * MIB + 2.0 * 64.0 * KIB));
    // 130 of the 366 samples are there already.
    let tables = (102.0 * 9.0 + 2.0 * 17.0 + 100.0 * (36.0 + 21.0)) * 236.0 * 8.0;
    assert_near(it.history, tables + 0.25 * (304.0 * 9.0 * KIB + 2.0 * 12.0 * MIB));
    let margin = 0.35 * (it.settling + it.history) + 9.0 * MIB;
    assert_near(it.bytes, 300.0 * MIB + it.settling + it.history);
    assert_near(it.high, it.bytes + margin);
    assert_near(it.low, it.bytes - margin);
    assert!(!it.measured());

    let long = run(1000.0, 8000.0, json!({})).steady().unwrap();
    assert!(long.measured() && [long.low, long.bytes, long.high] == [300.0 * MIB; 3]);
}

#[test]
fn on_an_existing_broker_unread_settings_and_spare_memory_widen_the_interval() {
    let mut existing = run(1000.0, 0.0, json!({}));
    existing.checkpoints[0].gauges.insert(Gauge::MemoryErlangBytes, 99.0 * MIB);
    let private = existing.steady().unwrap();
    existing.broker.private = false;
    let it = existing.steady().unwrap();
    assert_near(it.high, private.high + it.history);
    assert_near(it.low, (private.low - it.history - MIB).max(300.0 * MIB));
    existing.broker.statistics = Some(Statistics::default());
    assert_near(existing.steady().unwrap().low, private.low - MIB);
}

#[test]
fn each_kind_of_object_has_its_own_series() {
    // A connection has 9 words. A publishing channel has 17, and a consuming one 21. A queue has 7 for its work, 8 for
    // its disk, 7 for publishes and 14 for deliveries. A series that never changes has none.
    let busy = |settings| run(1000.0, 0.0, settings);
    let (connections, publishers) = (102.0 * 9.0, 2.0 * 17.0);
    assert_near(words(&busy(json!({})), 304.0), connections + publishers + 100.0 * (36.0 + 21.0));
    let transient = busy(json!({ "messages": { "persistent": false } }));
    assert_near(words(&transient, 304.0), connections + publishers + 100.0 * (28.0 + 21.0));

    let mut mqtt = busy(json!({ "consumers": { "protocol": "mqtt" }, "mqtt": { "qos": 0 } }));
    mqtt.shape.channels = 2;
    assert_near(words(&mqtt, 204.0), connections + publishers + 100.0 * 22.0);
    mqtt.shape.exclusive_queues = 100;
    assert_near(words(&mqtt, 104.0), connections + publishers + 100.0 * 7.0);

    (mqtt.settings["publishers"], mqtt.shape.channels) = (json!({ "protocol": "mqtt" }), 0);
    assert_near(words(&mqtt, 102.0), connections);

    let mut replies = busy(json!({ "reply": {} }));
    (replies.shape.queues, replies.shape.exclusive_queues) = (102, 2);
    replies.queue_shares = vec![crate::results::QueueShare { queues: 100, share: 0.01 }];
    assert_near(words(&replies, 306.0), words(&busy(json!({})), 304.0) + 2.0 * (28.0 + 21.0));
}

#[test]
fn a_series_that_changes_now_and_then_keeps_a_sample_for_each_change_and_each_pause() {
    // A message every 20 s for each queue, and for each of its 2 consumers every 40 s.
    let mut sparse = run(5.0, 0.0, json!({ "messages": { "persistent": false } }));
    (sparse.shape.consumers, sparse.shape.channels, sparse.shape.connections) = (200, 200, 0);
    let basic = vec![Retention { age_s: 910.0, step_s: 5.0 }];
    sparse.broker.statistics = Some(Statistics { basic, ..Statistics::default() });
    assert_near(words(&sparse, 300.0), 100.0 * (2.0 * 0.25 * 12.0 + 14.0) + 200.0 * (0.125 * 12.0 + 14.0));
    // A quorum queue's own tick changes its work.
    sparse.settings["queues"] = json!({ "type": "quorum" });
    assert_near(words(&sparse, 300.0), 100.0 * (7.0 + 0.25 * 12.0 + 14.0) + 200.0 * (0.125 * 12.0 + 14.0));
}

#[test]
fn settings_are_read_from_the_config_and_from_the_management_api() {
    let config = json!({
        "collect_statistics_interval": 2000, "management.rates_mode": "detailed",
        "management.sample_retention_policies": { "basic": { "minute": 2, "hour": 30, "day": 900, "90": 3 } },
    });
    let it = run(1.0, 0.0, json!({ "broker": { "config": config } })).statistics();
    let basic: Vec<_> = it.basic.iter().map(|kept| (kept.age_s, kept.step_s)).collect();
    assert_eq!(basic, [(60.0, 2.0), (3600.0, 30.0), (86_400.0, 900.0), (90.0, 3.0)]);
    assert!(
        it.collector && it.detailed.is_empty() && !it.assumed && (it.interval_s, it.rates) == (2.0, Rates::Detailed)
    );
    for off in [
        json!({ "management_agent.disable_metrics_collector": true }),
        json!({ "deprecated_features.permit.management_metrics_collection": false }),
    ] {
        assert_eq!(run(1.0, 0.0, json!({ "broker": { "config": off } })).steady().unwrap().history, 0.0);
    }

    let reported = |basic: &[u32]| {
        Statistics::reported(
            &json!({ "rates_mode": "none", "sample_retention_policies": { "basic": basic, "detailed": [600] } }),
        )
    };
    assert_eq!(reported(&[600, 3600]), Statistics { rates: Rates::None, ..Statistics::default() });
    let guessed = reported(&[0, 12_100]);
    assert_eq!(guessed.basic, [Retention { age_s: 605.0, step_s: 5.0 }, Retention { age_s: 12_100.0, step_s: 100.0 }]);
    assert!(guessed.assumed && !Statistics::reported(&json!({ "disable_stats": true })).collector);
}

#[test]
fn a_quorum_queue_holds_its_messages_until_a_snapshot_or_a_full_log() {
    let log = |version: &str, nodes, rate, depth: f64, size: &str| {
        let settings = json!({ "queues": { "type": "quorum" }, "messages": { "size": size } });
        let mut run = with_depth(run(rate, 20.0, settings), |_| depth);
        (run.broker.rabbitmq_version, run.broker.nodes) = (version.into(), vec![NodeLimits::default(); nodes]);
        run.steady().unwrap().log
    };
    // Each of the 100 queues has had 2 messages. One takes 1000 bytes in memory, and 540 in the file.
    assert_near(log("4.2.5", 1, 10.0, 0.0, "200B"), 100.0 * 14.0 * 1000.0);
    assert_near(log("4.2.5", 5, 10.0, 0.0, "200B"), 3.0 * 100.0 * 14.0 * 1000.0);
    assert_near(log("4.2.5", 1, 10.0, 500.0, "200B"), 100.0 * (2.0 * 4096.0 + 5.0 - 2.0) * 1000.0);
    assert_near(log("3.13.7", 5, 100.0, 0.0, "200B"), (5.0 * 512.0 * MIB / 540.0 - 3.0 * 2000.0) * 1000.0);
}

#[test]
fn a_design_that_does_not_level_off_has_no_figure() {
    // A quarter of the load is 400 messages, so its backlog may gain 4, and 20 by chance.
    let gaining =
        |gain: f64, settings| with_depth(run(80.0, 20.0, settings), |at| 1000.0 + at * gain / 5.0).steady().err();
    assert_eq!(gaining(23.9, json!({})), None);
    assert_eq!(gaining(25.0, json!({})), Some(Unsteady::BacklogGrows { per_s: 5.0 }));
    assert_eq!(gaining(400.0, json!({ "queues": { "type": "stream" } })), None);

    let with = |figure, queues_left: f64| {
        let mut run = run(80.0, 20.0, json!({}));
        run.record(figure, 5.0);
        for (phase, queues) in [(Phase::Declared, 100.0), (Phase::Drained, 100.0 + queues_left)] {
            let checkpoint = Checkpoint { gauges: [(Gauge::Queues, queues)].into(), ..checkpoint(phase, 0.0, 0.0) };
            run.checkpoints.push(checkpoint);
        }
        run.checkpoints.sort_by_key(|checkpoint| checkpoint.phase);
        run.steady().err()
    };
    assert_eq!(with(Figure::BlockedTime, 0.0), Some(Unsteady::HeldBack));
    assert_eq!([5.0, 4.0].map(|left| with(Figure::AbandonedQueues, left)), [Some(Unsteady::QueuesPileUp), None]);

    let mut unloaded = run(0.0, 0.0, json!({}));
    unloaded.checkpoints[1].phase = Phase::Connected;
    assert_eq!(unloaded.steady(), Err(Unsteady::NotMeasured));
    unloaded.settings = json!({});
    assert_near(unloaded.steady().unwrap().settling, 20.0 * MIB);
    unloaded.checkpoints.pop();
    assert_eq!(unloaded.steady(), Err(Unsteady::NotMeasured));
}

#[test]
fn groups_share_the_depth_by_what_each_keeps_waiting() {
    let mut slow = run(10.0, 0.0, json!({}));
    slow.histograms.entry(Timing::Completion).or_default().record_ns(2_000_000_000);
    slow.accounts = Some(Accounts { remaining: 5, dropped: 3, ..Accounts::default() });
    let whole = Run { groups: vec![slow, run(10.0, 0.0, json!({}))], ..Run::default() };
    let depths: Vec<_> = whole.share_depth(3000.0).iter().map(|group| group.depth_per_queue.round()).collect();
    assert_eq!(depths, [29.0, 1.0]);
}

#[test]
fn the_estimate_is_the_peak_under_load_and_all_three_parts() {
    let settings = json!({ "queues": { "type": "quorum", "layout": "fanout" }, "messages": { "size": "1MB" } });
    let mut run = with_depth(run(0.1, 20.0, settings), |_| 1400.0);
    run.checkpoints[0].gauges.extend([(Gauge::MemoryRssBytes, 900.0 * MIB), (Gauge::QueueDepth, 1000.0)]);
    run.series.0[3].gauges.insert(Gauge::MemoryRssBytes, 320.0 * MIB);
    run.phases = vec![crate::results::PhaseSpan { phase: Phase::Loaded, start_s: 40.0, end_s: 70.0 }];
    run.settings["broker"] = json!({ "config": { "raft.wal_max_size_bytes": 1u64 << 40 } });
    let it = run.steady().unwrap();
    // Each queue has had 3 messages in 30 s, holds 4 of our 400, and takes a snapshot after 128 of this size.
    assert_near(it.log, 100.0 * (2.0 * 128.0 + 4.0 - 3.0) * 1_000_800.0);
    assert_near(it.to_come(), it.settling + it.history + it.log);
    assert_near(it.bytes, 320.0 * MIB + it.to_come());
}

#[test]
fn a_longer_interval_and_a_lower_rate_mean_fewer_changes_and_detailed_rates_more_series() {
    let with = |rate, change: fn(&mut Statistics)| {
        let (mut run, mut statistics) =
            (run(rate, 0.0, json!({ "messages": { "persistent": false } })), Statistics::default());
        (statistics.basic, statistics.detailed) =
            (vec![Retention { age_s: 910.0, step_s: 5.0 }], vec![Retention { age_s: 910.0, step_s: 5.0 }]);
        change(&mut statistics);
        run.broker.statistics = Some(statistics);
        words(&run, 304.0)
    };
    // A series that changes in one step of four has its own words and a pause's 5 in that one.
    let quarter = |words: f64| 0.25 * (words + 5.0);
    let objects = 102.0 * quarter(9.0) + 2.0 * (quarter(7.0) + quarter(10.0)) + 100.0 * (3.0 * quarter(7.0) + 28.0);
    assert_near(with(1000.0, |it| it.interval_s = 20.0), objects);
    let rarely = 2.0 * (quarter(7.0) + quarter(10.0)) + 100.0 * (3.0 * 0.005 * 12.0 + 28.0);
    assert_near(with(0.1, |_| {}), 102.0 * 9.0 + rarely);
    assert_near(
        with(1000.0, |it| it.rates = Rates::Detailed) - with(1000.0, |_| {}),
        2.0 * 10.0 + 100.0 * (7.0 + 14.0),
    );
}
