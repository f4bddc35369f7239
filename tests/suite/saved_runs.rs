//! Made-up results with round figures, and the binary run on them.

use std::path::{Path, PathBuf};

use queuecost::results::{
    Accounts, BrokerInfo, Checkpoint, FORMAT_VERSION, Figure, Folder, Gauge, Histogram, Host, Origin, Phase, Results,
    Row, Run, Series, Shape, Signal, Timing,
};
use serde_json::json;
use tempfile::TempDir;

pub const MIB: f64 = 1024.0 * 1024.0;

pub fn checkpoint(phase: Phase, rss_mib: f64, processes: f64, descriptors: f64) -> Checkpoint {
    let gauges = [
        (Gauge::MemoryRssBytes, rss_mib * MIB),
        (Gauge::MemoryErlangBytes, rss_mib * MIB / 2.0),
        (Gauge::MemoryObjectsBytes, rss_mib * MIB / 4.0),
        (Gauge::ErlangProcesses, processes),
        (Gauge::FileDescriptors, descriptors),
    ];
    Checkpoint {
        phase,
        elapsed_s: 0.0,
        gauges: gauges.into(),
        spread: [].into(),
        moving: false,
        nodes: Vec::new(),
        memory_by_category: [].into(),
    }
}

/// A thousand messages that each took this long.
pub fn steady(milliseconds: f64) -> Histogram {
    let mut histogram = Histogram::default();
    histogram.0.record_n((milliseconds * 1000.0).round() as u64, 1000).unwrap();
    histogram
}

/// A node of 128 MiB, 400 processes and 40 descriptors. A queue adds 64 KiB and 2 processes; a connection adds
/// 128 KiB, 9 processes and a descriptor; traffic adds 16 MiB. Its load was long enough to reach its steady memory.
pub fn design(name: &str, layout: &str, queues: u64, connections: u64) -> Run {
    let (q, c) = (queues as f64, connections as f64);
    let (rss, processes) = (128.0 + q / 16.0 + c / 8.0, 400.0 + 2.0 * q + 9.0 * c);
    Run {
        scenario: name.to_owned(),
        repeat: 1,
        origin: Origin { name: name.to_owned(), ..Origin::default() },
        settings: json!({ "name": name, "queues": { "layout": layout, "count": queues } }),
        shape: Shape {
            clients: 6400,
            queues,
            exclusive_queues: 0,
            bindings: queues,
            consumers: queues,
            connections,
            channels: connections,
        },
        broker: BrokerInfo {
            rabbitmq_version: "4.2.5".to_owned(),
            erlang_version: "27.3.4.2".to_owned(),
            private: true,
            ..BrokerInfo::default()
        },
        checkpoints: vec![
            checkpoint(Phase::Baseline, 128.0, 400.0, 40.0),
            checkpoint(Phase::Declared, 128.0 + q / 16.0, 400.0 + 2.0 * q, 40.0),
            checkpoint(Phase::Connected, rss, processes, 40.0 + c),
            checkpoint(Phase::Loaded, rss + 16.0, processes, 40.0 + c),
            checkpoint(Phase::Deleted, rss, 400.0, 40.0),
        ],
        series: Series(vec![Row {
            elapsed_s: 1.5,
            phase: Phase::Loaded,
            node: "rabbit@localhost".to_owned(),
            gauges: [(Gauge::ErlangProcesses, processes)].into(),
            signals: [(Signal::AckedPerS, 500.0)].into(),
        }]),
        accounts: Some(Accounts {
            published: 1000,
            confirmed: 1000,
            expected: 1000,
            acked: 1000,
            ..Accounts::default()
        }),
        histograms: [(Timing::Latency, steady(2.0)), (Timing::Completion, steady(2.0))].into(),
        figures: [
            (Figure::AckedRate, 500.0),
            (Figure::BrokerCpuPerMessage, 300.0),
            (Figure::BrokerReductionsPerMessage, 3000.0),
            (Figure::LoadTime, 8000.0),
        ]
        .into(),
        ..Run::default()
    }
}

/// The same, read as its load began.
pub fn young(mut run: Run, rate: f64) -> Run {
    run.figures.extend([(Figure::LoadTime, 0.0), (Figure::PublishedRate, rate)]);
    run
}

/// 150 MiB, 752 processes and 72 descriptors when loaded.
pub fn shards() -> Run {
    design("shards", "sharded", 32, 32)
}

/// 1344 MiB, 70,800 processes and 6440 descriptors when loaded.
pub fn per_client() -> Run {
    design("per-client", "per-client", 6400, 6400)
}

pub fn scale(run: &mut Run, gauge: Gauge, factor: f64) {
    for checkpoint in &mut run.checkpoints {
        *checkpoint.gauges.get_mut(&gauge).unwrap() *= factor;
    }
}

/// One repeat of the run for each value.
pub fn repeats(run: &Run, values: &[f64], mut apply: impl FnMut(&mut Run, f64)) -> Vec<Run> {
    let repeat = |(repeat, value): (u32, &f64)| {
        let mut run = Run { repeat, ..run.clone() };
        apply(&mut run, *value);
        run
    };
    (1..).zip(values).map(repeat).collect()
}

pub fn set_latency(run: &mut Run, milliseconds: f64) {
    run.histograms.extend([Timing::Latency, Timing::Completion].map(|timing| (timing, steady(milliseconds))));
}

pub fn results(runs: impl IntoIterator<Item = Run>) -> Results {
    Results {
        format_version: FORMAT_VERSION,
        queuecost_version: "0.1.0".to_owned(),
        started_at: "2027-01-01T00:00:00Z".to_owned(),
        host: Host { os: "Linux".to_owned(), cpu: "Test CPU".to_owned(), cores: 2, memory_bytes: 16 << 30 },
        runs: runs.into_iter().collect(),
        ..Results::default()
    }
}

/// A temporary working directory for the binary.
pub struct Workdir(TempDir);

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Workdir {
    pub fn with(folders: &[(&str, &Results)]) -> Self {
        let workdir = Self(tempfile::tempdir().unwrap());
        for (name, results) in folders {
            Folder::create(&workdir.path(name)).unwrap().save(results).unwrap();
        }
        workdir
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn queuecost(&self, arguments: &str) -> Outcome {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_queuecost"));
        command.args(arguments.split(' ')).current_dir(self.0.path()).env("NO_COLOR", "1");
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

/// Asserts that the words appear in this order, however they are wrapped or aligned.
#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    let flowed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(flowed.contains(words), "`{words}` is not in:\n{text}");
}
