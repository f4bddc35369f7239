//! `report.html`: what it holds, and how headless Chromium draws it.

use std::process::Command;

use queuecost::results::{
    Bottleneck, Gauge, NodeLimits, NodeReading, Phase, PhaseSpan, Results, Row, Run, Search, Series, Signal, Status,
    Timing, Trial, Worker,
};
use serde::Deserialize;

use crate::plan_report::two_designs;
use crate::saved_runs::{MIB, Workdir, design, per_client, repeats, results, scale, shards};

/// Gives a run phases of these lengths, samples that climb to each checkpoint, and a spread of latencies.
fn sampled(mut run: Run, lengths_s: [u32; 5], interval_s: usize) -> Run {
    let (mut rows, mut start, mut before) = (Vec::new(), 0, run.checkpoints[0].gauges.clone());
    for (checkpoint, length) in run.checkpoints.iter().zip(lengths_s) {
        let phase = checkpoint.phase;
        run.phases.push(PhaseSpan { phase, start_s: start.into(), end_s: (start + length).into() });
        for second in (0..length).step_by(interval_s) {
            let share = (2.0 * f64::from(second) / f64::from(length)).min(1.0);
            let gauges = before.iter().map(|(gauge, from)| (*gauge, from + (checkpoint.gauges[gauge] - from) * share));
            let rate = if phase == Phase::Loaded { 500.0 } else { 0.0 };
            let signals = [(Signal::PublishedPerS, rate), (Signal::AckedPerS, rate), (Signal::BrokerCpuPercent, 9.0)];
            let (elapsed_s, node) = ((start + second).into(), "rabbit@a".to_owned());
            rows.push(Row { elapsed_s, phase, node, gauges: gauges.collect(), signals: signals.into() });
        }
        (start, before) = (start + length, checkpoint.gauges.clone());
    }
    run.series = Series(rows);
    let categories = [("queue_procs", run.shape.queues as f64 / 32.0), ("quorum_ets", 1.0), ("unheard_of", 60.0)];
    run.checkpoints[3].memory_by_category = categories.map(|(name, mib)| (name.to_owned(), mib * MIB)).into();
    let latency = run.histograms.get_mut(&Timing::Latency).unwrap();
    (1..=1000).for_each(|rank| latency.record_ns((run.shape.queues + 500) * 100_000 / rank));
    run
}

fn two_layouts() -> Vec<Run> {
    vec![sampled(shards(), [8, 9, 9, 32, 9], 1), sampled(per_client(), [8, 18, 19, 32, 20], 1)]
}

fn sweep() -> Vec<Run> {
    let point = |step: u64| {
        let mut run = sampled(design("shards", "sharded", step * 100, step * 100), [8, 9, 9, 32, 9], 1);
        run.origin.sweep.insert("queues.count".to_owned(), (step * 100).to_string());
        run.scenario = run.origin.to_string();
        repeats(&run, &[0.98, 1.0, 1.03], |run, factor| scale(run, Gauge::MemoryRssBytes, factor))
    };
    (1..=21).flat_map(point).collect()
}

/// A day on two nodes, a search with its workers, and a run that ended before its first checkpoint.
fn oddities() -> Vec<Run> {
    let mut day = sampled(design("a-day", "sharded", 32, 32), [44, 44, 44, 86_400, 44], 22);
    day.series.0[2000].gauges.insert(Gauge::MemoryRssBytes, 900.0 * MIB);
    day.series.0.drain(3000..3300);
    let second =
        |row: &Row| Row { node: "rabbit@b".to_owned(), gauges: day.checkpoints[0].gauges.clone(), ..row.clone() };
    day.series.0 = day.series.0.iter().flat_map(|row| [row.clone(), second(row)]).collect();
    day.broker.nodes =
        ["rabbit@a", "rabbit@b"].map(|name| NodeLimits { name: name.into(), ..Default::default() }).into();
    day.checkpoints[3].nodes = vec![NodeReading { name: "rabbit@a".into(), gauges: day.checkpoints[3].gauges.clone() }];

    let mut search = sampled(shards(), [8, 9, 9, 60, 9], 1);
    let trial = |(rate_per_s, p99_ms): (f64, f64)| Trial {
        value: rate_per_s,
        duration_s: 5.0,
        acked_per_s: rate_per_s.min(3200.0),
        p50_ms: None,
        p99_ms: Some(p99_ms),
        failed: (p99_ms > 50.0).then_some(Bottleneck::Broker),
        ..Trial::default()
    };
    let trials = [(1000.0, 3.0), (2000.0, 6.0), (4000.0, 900.0), (3000.0, 31.0)].map(trial).into();
    search.search = Some(Search {
        key: "load.rate".into(),
        target_p99_ms: Some(50.0),
        group: None,
        max_value: Some(3000.0),
        trials,
        max_rate_per_s: Some(3000.0),
        limit: Some(Bottleneck::Broker),
    });
    search.workers = [500, 300, 200].map(|messages| Worker { queue: 0, messages, busy_s: 4.0 }).into();

    let mut broken = Run { scenario: "broken".to_owned(), repeat: 1, ..Run::default() };
    broken.origin.name = "broken".to_owned();
    broken.degrade(Status::Invalid, "the broker did not start");
    vec![day, search, broken]
}

/// Results that call for every section at once.
fn everything() -> Results {
    let plan = two_designs();
    let sizes = plan.runs.iter().map(|run| sampled(run.clone(), [8, 9, 9, 150, 9], 5));
    Results { runs: sizes.chain(oddities()).chain(sweep().into_iter().take(21)).collect(), ..plan }
}

fn workdir_with_page(results: &Results) -> Workdir {
    let workdir = Workdir::with(&[("run", results)]);
    assert_eq!(workdir.queuecost("report run").stderr, "");
    workdir
}

fn page(results: &Results) -> String {
    workdir_with_page(results).read("run/report.html")
}

#[track_caller]
fn assert_in_order(page: &str, texts: &[&str]) {
    texts.iter().fold(page, |rest, text| rest.split_once(text).unwrap_or_else(|| panic!("no `{text}` in its place")).1);
}

/// What the browser laid out.
#[derive(Debug, Deserialize)]
struct Drawn {
    requests: usize,
    /// How far the page scrolls sideways.
    overflow_px: f64,
    smallest_text_px: f64,
    /// Of each chart's widest line.
    line_widths_px: Vec<f64>,
}

/// Frames the page at a phone's width, and logs a [`Drawn`] as the only line of the console.
const PROBE: &str = r#"<!DOCTYPE html><iframe src="run/report.html" width="380" onload="
  const all = (selector, within) => [...within.querySelectorAll(selector)].map(it => it.getBoundingClientRect());
  const page = this.contentDocument;
  page.querySelectorAll('details').forEach(it => it.open = true);
  console.log(JSON.stringify({
    requests: this.contentWindow.performance.getEntriesByType('resource').length,
    overflow_px: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    smallest_text_px: Math.min(...all('.plot text', page).map(it => it.height).filter(it => it > 0)),
    line_widths_px: [...page.querySelectorAll('.plot')].map(it => Math.max(...all('.line', it).map(it => it.width))),
  }))"></iframe>"#;

fn in_chromium(results: &Results) -> Drawn {
    let workdir = workdir_with_page(results);
    std::fs::write(workdir.path("probe.html"), PROBE).unwrap();
    let mut chromium = Command::new("chromium");
    chromium
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update"])
        .args(["--allow-file-access-from-files", "--enable-logging=stderr", "--dump-dom"])
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", workdir.path("profile").display()))
        .arg(workdir.path("probe.html"));
    let output = chromium.output().expect("this test needs `chromium` on PATH, such as Debian's package of that name");
    let log = String::from_utf8_lossy(&output.stderr);
    // The page's security policy turns any attempt at a request into a console error.
    let [line] = log.lines().filter(|line| line.contains(":CONSOLE")).collect::<Vec<_>>()[..] else {
        panic!("the console should hold the probe's line and no other:\n{log}")
    };
    serde_json::from_str(&line[line.find('{').expect(line)..=line.rfind('}').expect(line)]).expect(line)
}

#[test]
fn chromium_draws_every_kind_of_chart_on_a_phone_with_no_error_and_no_request() {
    let everything = everything();
    let charts = page(&everything).matches("<figure").count();
    let drawn = in_chromium(&everything);
    assert_eq!((drawn.requests, drawn.overflow_px), (0, 0.0));
    assert!(drawn.smallest_text_px >= 11.0, "{drawn:?}");
    assert!(charts > 20 && drawn.line_widths_px.len() == charts, "{charts} charts: {drawn:?}");
    assert!(drawn.line_widths_px.iter().all(|width| *width > 50.0), "{drawn:?}");
}

#[test]
fn the_page_opens_with_the_answer_and_ends_with_what_repeats_the_run() {
    let command = ["queuecost", "run", "my design.toml"].map(str::to_owned).into();
    let page = page(&Results { command, ..results(two_layouts()) });
    assert_in_order(
        &page,
        &[
            "callout answer",
            "<h2>Comparison",
            "1,344 MiB",
            "<h2>Over time",
            "per-client: peak 1,344 MiB",
            "By cause",
            "queues 400 MiB",
            "connections 800 MiB",
            "By category",
            "runtime and other 60 MiB",
            "queues 201 MiB",
            "<h2>Latency",
            "<h2>Message accounts",
            "queuecost run &#39;my design.toml&#39;",
            "queues.layout",
            "Test CPU",
        ],
    );
    assert!(!page.contains("<script") && !page.contains("://"));
}

#[test]
fn a_broken_run_is_named_before_the_answer_and_a_day_keeps_its_spike_in_a_small_page() {
    let page = page(&results(oddities()));
    assert_in_order(
        &page,
        &[
            "callout alarm",
            "the broker did not start",
            "callout answer",
            "Latency p99 against load.rate",
            "target 50 ms",
            "a-day: peak 1,028 MiB",
            "consumer 1: 50%",
            "Memory (RSS) by node",
            "rabbit@b: peak 128 MiB",
        ],
    );
    assert!(page.len() < 200_000, "{} bytes", page.len());
}

#[test]
fn a_long_sweep_has_a_curve_with_whiskers_and_loses_no_point() {
    let page = page(&results(sweep()));
    let (curves, over_time) = page.split_once("Against queues.count").unwrap().1.split_once("<h2>Over time").unwrap();
    assert!(curves.contains("class=\"whisker\""));
    for queues in (100..=2100).step_by(100) {
        assert!(over_time.contains(&format!("queues.count={queues}: peak")), "{queues} over time");
        assert!(curves.contains(&format!("<title>queues.count={queues}: ")), "{queues} on the curve");
    }
}

#[test]
fn a_plan_leads_the_page_with_its_chart_and_limit() {
    let order = ["does not fit", "<h2>Plan", "Steady memory", "memory watermark 2,064 MiB", "2,394 MiB predicted"];
    assert_in_order(&page(&two_designs()), &order);
}

#[test]
fn a_page_with_no_run_says_so() {
    assert!(page(&results([])).contains("No run was measured."));
}

#[test]
fn users_text_stays_text_wherever_it_stands() {
    const MARKUP: &str = "</script></title></svg><img src=x>\"'&";
    let mut results = everything();
    results.command = vec![MARKUP.to_owned()];
    results.host.cpu = MARKUP.to_owned();
    for run in &mut results.runs {
        run.origin.name += MARKUP;
        if let Some(value) = run.origin.sweep.shift_remove("queues.count") {
            run.origin.sweep.insert(MARKUP.to_owned(), value + MARKUP);
        }
        run.scenario = run.origin.to_string();
        run.settings[MARKUP] = MARKUP.into();
        run.notes.push(MARKUP.to_owned());
        run.reasons.push(MARKUP.to_owned());
        run.broker.nodes.iter_mut().for_each(|node| node.name += MARKUP);
    }
    let page = page(&results);
    assert!(page.contains("&#60;/script&#62;&#60;/title&#62;&#60;/svg&#62;&#60;img src=x&#62;&#34;&#39;&#38;"));
    assert!(!page.contains("<img") && !page.contains("</script"));
}
