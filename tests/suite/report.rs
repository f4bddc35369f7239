//! What `report` prints and writes.

use base64::{Engine, prelude::BASE64_STANDARD};
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use queuecost::report::format;
use queuecost::results::metric::Unit;
use queuecost::results::{
    Bottleneck, Figure, GateSettings, Gauge, NodeLimits, NodeReading, Phase, Results, Run, Search, Status, Threshold,
    Timing, Trial,
};
use serde_json::Value;

use crate::saved_runs::{
    MIB, Workdir, assert_says, design, per_client, repeats, results, scale, set_latency, shards, steady,
};

/// The workdir after `report a`, and what that printed.
fn report(runs: impl IntoIterator<Item = Run>) -> (Workdir, String) {
    let workdir = Workdir::with(&[("a", &results(runs))]);
    let outcome = workdir.queuecost("report a");
    assert_eq!(outcome.stderr, "");
    (workdir, outcome.stdout)
}

fn records(workdir: &Workdir, file: &str) -> Vec<Vec<String>> {
    let reader = csv::ReaderBuilder::new().has_headers(false).from_path(workdir.path(file)).unwrap();
    reader.into_deserialize().map(Result::unwrap).collect()
}

#[track_caller]
fn assert_line(workdir: &Workdir, file: &str, line: &str) {
    let text = workdir.read(file);
    assert!(text.lines().any(|each| each == line), "`{line}` is not in:\n{text}");
}

fn swept(mut run: Run, points: &[(&str, &str)]) -> Run {
    let names: Vec<_> = points.iter().map(|(key, value)| format!("{key}={value}")).collect();
    run.scenario = format!("{}[{}]", run.origin.name, names.join(","));
    run.origin.sweep = points.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    run
}

#[test]
fn the_answer_gives_ratios_causes_and_unit_costs() {
    let (_, text) = report([shards(), per_client()]);
    for words in [
        "RabbitMQ 4.2.5 on Erlang 27.3.4.2",
        "Memory (RSS), peak 150 MiB 1,344 MiB 9× Memory (RSS), steady 150 MiB 1,344 MiB 9×",
        "per-client needs 9 times the steady memory (1,344 MiB against 150 MiB), 94 times the Erlang processes",
        "6,400 queues added 400 MiB, 6,400 connections added 800 MiB and traffic added 16 MiB",
        "Each queue cost 64 KiB of memory and 2 Erlang processes.",
        "Each connection cost 128 KiB of memory, 9 Erlang processes and 1 file descriptor.",
        "leave out isolation between clients",
    ] {
        assert_says(&text, words);
    }
    assert_eq!(text.matches("Each queue").count(), 1, "32 queues are too few to price one");
    assert!(!text.contains("Completion") && text.lines().count() < 57, "{text}");
}

#[test]
fn a_fall_in_memory_is_not_credited_to_the_traffic() {
    let mut run = shards();
    let loaded = run.checkpoints.iter_mut().find(|checkpoint| checkpoint.phase == Phase::Loaded).unwrap();
    loaded.gauges.insert(Gauge::MemoryRssBytes, 104.0 * MIB);
    assert_says(&report([run]).1, "memory started at 128 MiB; it fell by 30 MiB before the loaded checkpoint;");
}

#[test]
fn a_used_broker_is_compared_on_its_objects_or_not_on_memory_at_all() {
    let on = |version: &str| {
        let [mut first, mut second] = [per_client(), design("again", "per-client", 6400, 6400)];
        // The second run fills what the first has freed.
        second.checkpoints[0].gauges.insert(Gauge::MemoryRssBytes, 736.0 * MIB);
        for run in [&mut first, &mut second] {
            (run.broker.private, run.broker.rabbitmq_version) = (false, version.to_owned());
        }
        report([first, second])
    };
    let (workdir, text) = on("4.2.5");
    assert_says(&text, "Connections 6,400 6,400 Memory (objects), growth 304 MiB 304 MiB 1×");
    assert_says(&text, "Memory (RSS), growth 1,216 MiB 608 MiB Erlang processes");
    assert_says(&text, "again added 1 times the object memory");
    assert_line(&workdir, "a/comparison.csv", "growth.memory_rss_bytes,bytes,1275068416,637534208,,");
    let (_, text) = on("3.13.7");
    assert_says(&text, "so memory has no ratio");
    assert!(text.lines().filter(|line| line.starts_with("Memory")).all(|line| !line.contains('×')), "{text}");
}

#[test]
fn moving_checkpoints_and_notes_are_shown() {
    let mut run = per_client();
    run.checkpoints[3].moving = true;
    run.notes.push("a memory alarm went off".to_owned());
    let (_, text) = report([shards(), run]);
    assert_says(&text, "loaded 150 MiB ~1,344 MiB");
    assert_says(&text, "Note: per-client: a memory alarm went off");
}

#[test]
fn variants_say_what_differed_most_and_show_the_rows_that_apply() {
    let variant = |prefetch, completion_ms, reordered| {
        let mut run = swept(shards(), &[("consumers.prefetch", prefetch)]);
        run.histograms.insert(Timing::Completion, steady(completion_ms));
        run.figures.insert(Figure::WorkerIdle, 12.0);
        run.accounts.as_mut().unwrap().reordered = reordered;
        run
    };
    let (_, text) = report([variant("1", 20.0, 0), variant("0", 400.0, 77)]);
    assert_says(&text, "Workers idle 12% 12%");
    assert_says(&text, "reordered 0 77");
    assert_says(&text, "Completion p99: from 20 ms (prefetch=1) to 400 ms (prefetch=0)");
    assert!(!text.contains("leave out"));
}

#[test]
fn a_wide_sweep_fits_120_columns_and_loses_no_scenario() {
    let runs = (1..=12).flat_map(|size| {
        let queues = (size * 1000).to_string();
        let points = [("clients.count", &*queues), ("queues.routing", "consistent-hash"), ("broker.version", "3.13")];
        let run = swept(design("a-rather-long-name-for-a-scenario", "per-client", size * 1000, 32), &points);
        repeats(&run, &[0.98, 1.0, 1.02], |run, factor| scale(run, Gauge::MemoryRssBytes, factor))
    });
    let (_, text) = report(runs);
    assert!(text.lines().all(|line| line.chars().count() <= 120), "{text}");
    (1..=12).for_each(|size| assert_says(&text, &format!("clients.count={size}000")));
}

#[test]
fn a_search_ends_with_its_rate_and_limit() {
    let trial = |value, failed| Trial {
        value,
        duration_s: 5.0,
        acked_per_s: 8000.0,
        p50_ms: None,
        p99_ms: Some(9.0),
        failed,
        ..Trial::default()
    };
    let limit = Some(Bottleneck::Generator);
    let trials = vec![trial(8000.0, None), trial(16_000.0, limit)];
    let search = Some(Search {
        key: "load.rate".into(),
        target_p99_ms: Some(50.0),
        trials,
        max_value: Some(8000.0),
        limit,
        ..Search::default()
    });
    let (_, text) = report([Run { search, ..shards() }]);
    assert_says(&text, "16,000/s 5 s 8,000/s – 9 ms the generator gave way");
    assert_says(&text, "held a p99 latency of 50 ms up to 8,000/s. The load generator gave way first");
}

#[test]
fn a_cluster_shows_each_node() {
    let mut run = shards();
    for (name, mib) in [("one", 60.0), ("two", 90.0)] {
        run.broker.nodes.push(NodeLimits { name: name.to_owned(), ..NodeLimits::default() });
        let gauges = [(Gauge::MemoryRssBytes, mib * MIB)].into();
        run.checkpoints[3].nodes.push(NodeReading { name: name.to_owned(), gauges });
    }
    assert_says(&report([run]).1, "shards one 60 MiB shards two 90 MiB");
}

#[test]
fn csv_files_have_the_fixed_columns_and_leave_gaps_empty() {
    let (workdir, _) = report([shards(), per_client()]);
    for line in [
        "scenario,repeat,metric,unit,value",
        "shards,1,broker.rabbitmq_version,4.2.5,1",
        "shards,1,loaded.memory_rss_bytes,bytes,157286400",
        "shards,1,loaded.sockets,count,",
        "shards,1,messages.lost,count,0",
    ] {
        assert_line(&workdir, "a/summary.csv", line);
    }
    assert!(!workdir.read("a/summary.csv").contains("backlog."), "that phase did not run");
    for line in [
        "metric,unit,shards,per-client,shards ratio,per-client ratio",
        "broker.erlang_version,27.3.4.2,1,1,,",
        "growth.file_descriptors,count,32,6400,1,200",
        "messages.lost,count,0,0,,",
    ] {
        assert_line(&workdir, "a/comparison.csv", line);
    }
    let samples = records(&workdir, "a/samples.csv");
    assert_eq!(samples[0][..5], ["scenario", "repeat", "elapsed_s", "phase", "node"]);
    let cell = |column| &samples[1][samples[0].iter().position(|name| name == column).unwrap()];
    let columns = ["elapsed_s", "erlang_processes", "acked_per_s", "sockets", "status", "rabbitmq_version"];
    assert_eq!(columns.map(cell), ["1.5", "752", "500", "", "complete", "4.2.5"]);
}

#[test]
fn three_repeats_add_intervals_after_the_fixed_columns() {
    let side = |run| repeats(&run, &[1.0, 1.1, 1.2], set_latency);
    let (workdir, text) = report([side(shards()), side(per_client())].concat());
    // 4.303 × 0.1 / √3 = 0.248 for a mean, and exp(2.776 × 0.1 / 1.1 × √(2/3)) = 1.229 for the ratio.
    assert_says(&text, "Latency p99 1.1 ±0.25 ms 1.1 ±0.25 ms 1× (0.81–1.23)");
    let records = records(&workdir, "a/comparison.csv");
    assert_eq!(
        records[0][10..],
        ["per-client low", "per-client high", "per-client ratio low", "per-client ratio high"]
    );
    let p99 = records.iter().find(|record| record[0] == "latency.p99_ms").unwrap();
    for (cell, expected) in p99[10..].iter().zip([0.852, 1.348, 1.0 / 1.229, 1.229]) {
        assert!((cell.parse::<f64>().unwrap() - expected).abs() < 1e-3, "{p99:?}");
    }
}

#[test]
fn an_incomplete_run_shows_in_every_output_and_in_no_comparison() {
    let mut broken = per_client();
    broken.degrade(Status::Invalid, "a binding went missing");
    let (workdir, text) = report([shards(), broken]);
    assert_eq!(workdir.queuecost("report a").code, 3);
    assert_says(&text, "Status complete invalid");
    assert!(!text.contains('×') && !text.contains("times the"), "{text}");
    let files =
        ["summary.csv", "comparison.csv", "summary.md", "summary.json", "junit.xml", "latency-2-per-client.hlog"];
    for output in files.map(|file| workdir.read(&format!("a/{file}"))).into_iter().chain([text]) {
        for words in ["invalid", "a binding went missing", "4.2.5", "27.3.4.2"] {
            assert_says(&output, words);
        }
    }
    assert_line(&workdir, "a/summary.csv", "per-client,1,loaded.erlang_processes,count,70800");
    assert_line(&workdir, "a/comparison.csv", "loaded.erlang_processes,count,752,,1,");
    assert_says(&workdir.read("a/samples.csv"), ",invalid,");
    assert!(!workdir.read("a/benchmark.json").contains("per-client"));
}

#[test]
fn a_run_that_measured_nothing_is_still_reported() {
    let mut empty = Run { scenario: "first".to_owned(), repeat: 1, ..Run::default() };
    empty.degrade(Status::Partial, "interrupted");
    assert_says(&report([empty.clone()]).1, "first is partial and is left out of comparisons: interrupted.");
    let (workdir, _) = report([empty, shards()]);
    assert_line(&workdir, "a/comparison.csv", "loaded.erlang_processes,count,,752,,");
    assert_says(&report([]).1, "No run was measured.");
}

#[test]
fn names_stay_text_in_every_format() {
    let names = ["=1+1", "</script>", "a|b*c*[d](e)", "\u{1b}[2Jtwo\nlines,\"quoted\"", "../../up"];
    let (workdir, text) = report(names.map(|name| design(name, "single", 1, 2)));
    for file in ["a/summary.csv", "a/comparison.csv", "a/samples.csv"] {
        let cells = records(&workdir, file).concat();
        assert!(cells.iter().all(|cell| !cell.starts_with('=')));
        assert!(["'=1+1", names[3]].iter().all(|name| cells.iter().any(|cell| cell == name)));
    }
    let (markdown, junit) = (workdir.read("a/summary.md"), workdir.read("a/junit.xml"));
    assert_says(&markdown, r"| =1+1 | &lt;/script&gt; | ratio | a\|b\*c\*\[d\](e) |");
    assert_says(&junit, "name=\"&lt;/script&gt;\"");
    assert!([markdown, junit].iter().all(|file| !file.contains("</script>") && !file.contains('\u{1b}')));
    assert_says(&text, "[2Jtwo");
    assert!(workdir.path("a/latency-5-up.hlog").exists());
}

#[test]
fn the_histogram_log_holds_latency_untagged_in_nanoseconds() {
    let (workdir, _) = report(repeats(&shards(), &[2.0, 1500.0], set_latency));
    let log = workdir.read("a/latency-1-shards.hlog");
    let untagged = IntervalLogIterator::new(log.as_bytes()).filter_map(|entry| match entry.unwrap() {
        LogEntry::Interval(interval) if interval.tag().is_none() => {
            BASE64_STANDARD.decode(interval.encoded_histogram()).ok()
        }
        _ => None,
    });
    let histograms: Vec<hdrhistogram::Histogram<u64>> =
        untagged.map(|bytes| Deserializer::new().deserialize(&mut bytes.as_slice()).unwrap()).collect();
    assert_eq!(histograms.len(), 2);
    for (histogram, nanoseconds) in histograms.iter().zip([2e6, 1.5e9]) {
        assert_eq!(histogram.len(), 1000);
        assert!((histogram.max() as f64 / nanoseconds - 1.0).abs() < 0.002);
    }
}

#[test]
fn each_benchmark_file_has_one_direction() {
    let (workdir, _) = report([shards()]);
    let entries = |file| -> Vec<(String, f64)> {
        let entries: Vec<Value> = serde_json::from_str(&workdir.read(file)).unwrap();
        entries.iter().map(|it| (it["name"].as_str().unwrap().to_owned(), it["value"].as_f64().unwrap())).collect()
    };
    assert_eq!(entries("a/benchmark-throughput.json"), [("shards rate.acked_per_s".to_owned(), 500.0)]);
    let costs = entries("a/benchmark.json");
    assert!(costs.contains(&("shards latency.p99_ms".to_owned(), 2.0)));
    assert!(costs.iter().all(|(name, _)| !name.contains("rate.")));

    let (workdir, _) = report([Run { figures: [].into(), ..shards() }]);
    assert!(workdir.path("a/benchmark.json").exists() && !workdir.path("a/benchmark-throughput.json").exists());
}

#[test]
fn json_follows_the_published_schema() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/schemas/summary.schema.json");
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(path, queuecost::report::json::schema()).unwrap();
    }
    let published = std::fs::read_to_string(path).unwrap();
    assert!(published == queuecost::report::json::schema(), "run this test with UPDATE_SCHEMAS=1");
    let validator = jsonschema::validator_for(&serde_json::from_str(&published).unwrap()).unwrap();

    let mut runs = [shards(), per_client()].map(|run| repeats(&run, &[1.0, 1.1, 1.2], set_latency)).concat();
    runs[0].thresholds.insert("latency.p99_ms".to_owned(), Threshold { min: None, max: Some(5.0) });
    runs[5].degrade(Status::Partial, "interrupted");
    let workdir = Workdir::with(&[("a", &Results { gate: Some(GateSettings::default()), ..results(runs) })]);
    for arguments in ["report a --json", "compare a a --json"] {
        let outcome = workdir.queuecost(arguments);
        let mut summary: Value = serde_json::from_str(&outcome.stdout).unwrap();
        validator.validate(&summary).unwrap();
        assert_eq!(summary["exit_code"], outcome.code);
        assert_eq!(summary["scenarios"][1]["metrics"]["growth.file_descriptors"]["ratio"]["value"], 200.0);
        summary["gate"]["verdict"] = "fine".into();
        assert!(!validator.is_valid(&summary));
    }
}

#[test]
fn several_folders_are_rebuilt_and_compared_but_not_pooled() {
    let workdir = Workdir::with(&[("a", &results([shards()])), ("b", &results([shards(), per_client()]))]);
    assert_eq!(workdir.queuecost("report a b/run.json ./a --out both").code, 0);
    assert_eq!(records(&workdir, "both/comparison.csv")[0][2..5], ["shards@a", "shards@b/run.json", "per-client"]);
    assert_eq!(records(&workdir, "b/comparison.csv")[0][2..4], ["shards", "per-client"]);
    assert_eq!(workdir.queuecost("report a b --out a").code, 2);
    assert_eq!(workdir.queuecost("report a --out a").code, 0);
}

#[test]
fn out_leaves_a_single_folder_as_it_is() {
    let workdir = Workdir::with(&[("a", &results([shards()]))]);
    assert_eq!(workdir.queuecost("report a --out copy").code, 0);
    assert!(workdir.path("copy/summary.csv").exists() && !workdir.path("a/summary.csv").exists());
}

#[test]
fn renamed_run_files_are_compared_and_nothing_is_written_beside_them() {
    let workdir = Workdir::with(&[("a", &results([shards()])), ("b", &results([per_client()]))]);
    for name in ["a", "b"] {
        std::fs::copy(workdir.path(name).join("run.json"), workdir.path(format!("{name}.json"))).unwrap();
    }
    assert_says(&workdir.queuecost("report a.json b.json").stdout, "per-client needs 9 times the steady memory");
    assert!(!workdir.path("summary.csv").exists());
}

#[test]
fn values_are_rounded_for_reading() {
    for (value, unit, text) in [
        (0.0, Unit::Bytes, "0 B"),
        (1536.0, Unit::Bytes, "1.5 KiB"),
        (-2.5 * MIB, Unit::Bytes, "-2.5 MiB"),
        (23.0 * 1024.0 * MIB, Unit::Bytes, "23 GiB"),
        (1_234_567.0, Unit::Count, "1,234,567"),
        (999.96, Unit::Milliseconds, "1,000 ms"),
        (0.012_34, Unit::Milliseconds, "0.0123 ms"),
        (12_340.0, Unit::Milliseconds, "12.3 s"),
        (-1e-9, Unit::Seconds, "0 s"),
    ] {
        assert_eq!(format::value(value, unit), text);
    }
}
