//! The comparison itself, on private brokers: its figures against arithmetic and independent readings.

use std::fs;

use queuecost::results::{Signal, Status};
use rustix::process::Signal as Os;

use crate::fixture::{Broker, eventually, queuecost, small};

const LOAD: &str = "load.rate=200 load.warmup=500ms load.duration=1500ms";

#[test]
fn each_layout_creates_what_it_says_and_accounts_for_every_message() {
    let variants = "[[variant]]\nname = 'sharded'\n[[variant]]\nname = 'own'\nqueues.layout = 'per-client'\n\
        [[variant]]\nname = 'pooled'\nqueues.layout = 'per-client'\nconsumers.per_connection = 25";
    let scenario = format!(
        "clients.count = 60\nqueues.count = 3\nmeasure.settle = '200ms'\n[load]\nrate = 200\nwarmup = '1s'\nduration = '1s'\n{variants}"
    );
    let ended = queuecost("run it.toml --out out").file("it.toml", scenario).ends_with(0);
    let summaries = ended.summaries();
    for (summary, (queues, connections)) in summaries.iter().zip([(3, 3), (60, 60), (60, 3)]) {
        summary.has(&[
            ("declared.queues", queues),
            ("declared.connections", 0),
            ("connected.connections", connections + 4),
            ("connected.consumers", queues),
        ]);
        summary.has(&[
            ("connected.channels", queues + 4),
            ("deleted.queues", 0),
            ("deleted.connections", 0),
            ("drained.queue_depth", 0),
        ]);
        summary.has(&[
            ("messages.published", 400),
            ("messages.confirmed", 400),
            ("messages.acked", 400),
            ("messages.lost", 0),
            ("messages.reordered", 0),
        ]);
        // A socket each, whatever the version reports: 4.x itself says 0.
        let sockets = summary["connected.sockets"] - summary["declared.sockets"];
        assert!((sockets - (connections + 4) as f64).abs() <= 1.0, "{sockets}");
    }
    let added = summaries[1]["declared.erlang_processes"] - summaries[1]["baseline.erlang_processes"];
    assert!((added - 2.0 * 60.0).abs() <= 6.0, "a classic queue is 2 processes, and 60 added {added}");

    let run = ended.run();
    assert_eq!(run.histograms[&queuecost::results::Timing::Latency].0.len(), 200, "the warm-up is left out");
    assert!(ended.stdout.contains(&run.broker.rabbitmq_version) && ended.stdout.contains(&run.broker.erlang_version));
    assert!(run.checkpoints.iter().all(|checkpoint| checkpoint.memory_by_category["code"] > 0.0));
    for signal in
        [Signal::PublishedPerS, Signal::DeliveredPerS, Signal::AckedPerS, Signal::BrokerCpuPercent, Signal::UptimeS]
    {
        assert!(run.series.0.iter().any(|row| row.signals.get(&signal) > Some(&0.0)), "{signal}");
    }
    for file in ["comparison.csv", "samples.csv", "report.html"] {
        assert!(fs::read_to_string(ended.out().join(file)).unwrap().contains("pooled"), "{file}");
    }
    assert_eq!(fs::read_dir(ended.folder.path().join("tmp")).unwrap().count(), 0, "the brokers' folders are gone");
}

#[test]
fn the_54k_backlog_is_read_whole_and_then_gone() {
    let summary = queuecost("run backlog-54k --set measure.settle=0s --out out").ends_with(0).summary();
    summary.has(&[
        ("backlog.queue_depth", 54_000),
        ("messages.remaining", 54_000),
        ("messages.lost", 0),
        ("deleted.queue_depth", 0),
        ("backlog.connections", 0),
    ]);
    assert!(summary["backlog.disk_used_bytes"] - summary["declared.disk_used_bytes"] > 0.9 * 54_000.0 * 1024.0);
}

#[test]
fn a_backlog_stays_whole_until_connections_are_read_and_drains_flat_out_load_or_not() {
    let broker = Broker::borrow();
    let quorum = small("run", "backlog.messages=3000 queues.type=quorum", &broker.flags()).ends_with(0).summary();
    quorum.has(&[("connected.queue_depth", 3000), ("messages.acked", 3000), ("drained.queue_depth", 0)]);
    assert!(!quorum.0.contains_key("latency.p99_ms"), "a backlog has no latency");

    let flat_out = small(
        "run",
        "backlog.messages=100 load.rate=max load.warmup=0s load.duration=1s publishers.confirm_window=5",
        &broker.flags(),
    )
    .ends_with(0)
    .summary();
    assert_eq!(flat_out["messages.acked"], flat_out["messages.published"]);
    assert!((flat_out["rate.published_per_s"] + 100.0 - flat_out["messages.published"]).abs() < 1.0);

    let unconfirmed =
        small("run", &format!("{LOAD} publishers.confirm_window=0 messages.size=300KiB load.rate=20"), &broker.flags())
            .ends_with(0)
            .summary();
    unconfirmed.has(&[("messages.confirmed", 0), ("messages.acked", 40)]);
}

/// With the broker's usual 5 s refresh, and no settling time at all.
fn counts_agree_with_a_live_reading(version: Option<&str>) {
    let broker = Broker::of(version, &Default::default());
    let changes = "clients.count=300 queues.layout=per-client messages.persistent=false load.rate=10 load.warmup=0s load.duration=100s";
    let mut running = small("run", changes, &broker.flags()).start();
    running.await_line("loaded");
    let fds = fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap().count() as f64;
    let processes: f64 = broker.control(&["eval", "erlang:system_info(process_count)."]).trim().parse().unwrap();
    running.signal(Os::INT);
    let ended = running.ends_with(130);
    let summary = ended.summary();
    summary.within("connected.erlang_processes", 0.99 * processes..=1.01 * processes);
    summary.within("connected.file_descriptors", 0.99 * fds..=1.01 * fds);
    summary.has(&[("connected.connections", 302), ("declared.queues", 300)]);
    assert!(ended.run().broker.rabbitmq_version.starts_with(version.unwrap_or_default()));
}

#[test]
fn counts_agree_with_a_live_reading_on_the_default_version() {
    counts_agree_with_a_live_reading(None);
}

#[test]
#[ignore = "needs a conda client: make test-all"]
fn counts_agree_with_a_live_reading_on_3_10_and_3_13_and_4_2() {
    ["3.10", "3.13", "4.2"].into_iter().for_each(|version| counts_agree_with_a_live_reading(Some(version)));
}

/// The processes whose command line or working folder lies in this folder.
fn processes_in(folder: &std::path::Path) -> Vec<u32> {
    let inside = |pid: &u32| {
        fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(folder))
            || fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|line| line.contains(folder.to_str().unwrap()))
    };
    fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(inside)
        .collect()
}

#[test]
fn a_private_broker_listens_on_loopback_only_and_dies_with_a_killed_harness() {
    let changes =
        "load.duration=100s broker.tls=true mqtt.version=3.1.1 consumers.protocol=mqtt consumers.transport=websocket";
    let mut running = small("run", changes, "").start();
    running.await_line("loaded");
    let temporary = running.path().join("tmp");
    let links = |pid: u32| {
        fs::read_dir(format!("/proc/{pid}/fd"))
            .into_iter()
            .flatten()
            .filter_map(|fd| fs::read_link(fd.ok()?.path()).ok())
    };
    let sockets: Vec<_> = processes_in(&temporary).into_iter().flat_map(links).collect();
    let tables =
        ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default()).concat();
    let rows = tables.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let listening: Vec<_> = rows
        .filter(|row| row[3] == "0A" && sockets.contains(&format!("socket:[{}]", row[9]).into()))
        .map(|row| row[1])
        .collect();
    let on_loopback =
        |address: &&str| address.starts_with("0100007F:") || address.starts_with("00000000000000000000000001000000:");
    assert!(
        listening.len() >= 8 && listening.iter().all(on_loopback),
        "AMQP, MQTT, two for WebSocket, HTTP, Prometheus, distribution and epmd: {listening:?}"
    );

    running.signal(Os::KILL);
    let _ended = running.wait();
    eventually("the broker and its folder to go", || {
        (processes_in(&temporary).is_empty() && fs::read_dir(&temporary).unwrap().count() == 0).then_some(())
    });
}

#[test]
fn a_broker_that_cannot_start_or_be_found_says_why() {
    small("run", "broker.config.no_such_key=1", "").ends_with(3).said("no_such_key");
    small("run", "broker.path=/nowhere", "").ends_with(2).said("holds no sbin/rabbitmq-server");
    let empty = tempfile::tempdir().unwrap();
    let ended = small("run", "broker.version=9.9", "")
        .env("PATH", empty.path().display())
        .env("XDG_CACHE_HOME", empty.path().display())
        .ends_with(3);
    ended.said("install micromamba");
}

#[test]
fn repeats_interleave_and_a_failed_threshold_exits_1() {
    let broker = Broker::borrow();
    let flags = format!("{} --repeat 2 --sweep queues.count=1,2", broker.flags());
    let ended = small("run", "consumers.per_queue=0 thresholds.declared.queues.max=1", &flags).ends_with(1);
    let order: Vec<_> = ended.runs().iter().map(|run| (run.shape.queues, run.repeat, run.status)).collect();
    assert_eq!(order, [(1, 1), (2, 1), (2, 2), (1, 2)].map(|(queues, repeat)| (queues, repeat, Status::Complete)));
}

#[test]
fn live_figures_are_served_for_prometheus() {
    let mut running =
        small("run", "name=a\"b load.duration=100s measure.interval=100ms", "--serve-metrics=127.0.0.1:0").start();
    let http = queuecost::broker::Http::new(
        &running.await_line("serving metrics at"),
        &Default::default(),
        &Default::default(),
    )
    .unwrap();
    let published = eventually("a rate", || {
        let page = crate::fixture::block_on(http.text(&["metrics"], &[])).unwrap();
        let samples = prometheus_parse::Scrape::parse(page.lines().map(|line| Ok(line.to_owned()))).unwrap().samples;
        samples.into_iter().find(|sample| {
            sample.metric == "queuecost_published_per_s"
                && matches!(sample.value, prometheus_parse::Value::Gauge(rate) if rate > 0.0)
        })
    });
    assert_eq!(published.labels.get("scenario"), Some("a\"b"));
}
