//! Figures from one node's Prometheus plugin.

use itertools::Itertools;
use prometheus_parse::{Sample, Scrape, Value};

use super::status::{NodeStatus, reported};
use crate::broker::{Http, HttpError};
use crate::error::Result;
use crate::results::{Discards, Gauge, Gauges};

pub const NAME: &str = "Prometheus";

struct Samples(Vec<Sample>);

impl Samples {
    /// Parses only the series whose names start in one of these ways: a full scrape has thousands.
    fn parse(text: &str, starts: &[&str]) -> Self {
        let wanted = text.lines().filter(|line| starts.iter().any(|start| line.starts_with(start)));
        Self(Scrape::parse(wanted.map(|line| Ok(line.to_owned()))).expect("only reading a line can fail").samples)
    }

    /// Over all labels, and over the names that different versions use.
    fn sum(&self, names: &[&str]) -> Option<f64> {
        let named = self.0.iter().filter(|sample| names.contains(&sample.metric.as_str()));
        named.filter_map(|sample| if let Value::Untyped(value) = sample.value { Some(value) } else { None }).sum1()
    }
}

pub async fn node(http: &Http) -> Result<NodeStatus, HttpError> {
    let text =
        http.text(&["metrics", "detailed"], &[("family", "node_coarse_metrics"), ("family", "node_metrics")]).await?;
    let samples = Samples::parse(&text, &["rabbitmq_"]);
    let figure = |name: &str| samples.sum(&[&format!("rabbitmq_detailed_{name}")]).filter(|value| value.is_finite());
    let names = [
        (Gauge::MemoryUsedBytes, "process_resident_memory_bytes", "resident_memory_limit_bytes"),
        (Gauge::ErlangProcesses, "erlang_processes_used", "erlang_processes_limit"),
        (Gauge::FileDescriptors, "process_open_fds", "process_max_fds"),
        (Gauge::Sockets, "process_open_tcp_sockets", "process_max_tcp_sockets"),
        (Gauge::DiskFreeBytes, "disk_space_available_bytes", "disk_space_available_limit_bytes"),
    ];
    let node = samples.0.iter().find_map(|sample| sample.labels.get("rabbitmq_node"));
    let status = NodeStatus::read(node.map_or_else(|| http.to_string(), str::to_owned), names, figure);
    Ok(NodeStatus { uptime_s: figure("process_resident_memory_bytes").and(figure("erlang_uptime_seconds")), ..status })
}

#[derive(Default)]
pub struct Census {
    pub gauges: Gauges,
    /// Since the node started.
    pub reductions: Option<f64>,
}

/// One full scrape, whose cost grows with the queues. All but the queues' own figures are live.
pub async fn census(http: &Http) -> Result<Census> {
    const REDUCTIONS: &[&str] = &["erlang_vm_statistics_reductions_total"];
    let names: [(Gauge, &[&str]); 7] = [
        (Gauge::ErlangProcesses, &["erlang_vm_processes", "erlang_vm_process_count"]),
        (Gauge::MemoryErlangBytes, &["erlang_vm_memory_bytes", "erlang_vm_memory_bytes_total"]),
        (Gauge::Connections, &["rabbitmq_connections"]),
        (Gauge::Channels, &["rabbitmq_channels"]),
        (Gauge::Consumers, &["rabbitmq_consumers"]),
        (Gauge::Queues, &["rabbitmq_queues"]),
        (Gauge::QueueDepth, &["rabbitmq_queue_messages"]),
    ];
    let samples = scrape(http, &[&names.map(|(_, names)| names).concat(), REDUCTIONS].concat()).await?;
    let mut gauges = reported(names.map(|(gauge, names)| (gauge, samples.sum(names))));
    if gauges.contains_key(&Gauge::Queues) {
        // With no queue there is no series.
        gauges.entry(Gauge::QueueDepth).or_insert(0.0);
    }
    Ok(Census { gauges, reductions: samples.sum(REDUCTIONS) })
}

async fn scrape(http: &Http, starts: &[&str]) -> Result<Samples> {
    Ok(Samples::parse(&http.text(&["metrics"], &[]).await?, starts))
}

pub async fn port_limit(http: &Http) -> Option<f64> {
    const LIMIT: &[&str] = &["erlang_vm_port_limit"];
    scrape(http, LIMIT).await.ok()?.sum(LIMIT)
}

/// These count what a queue discards as well as what it dead-letters.
pub async fn discards(http: &Http) -> Option<Discards> {
    const START: &str = "rabbitmq_global_messages_dead_lettered_";
    let samples = scrape(http, &[START]).await.ok()?;
    let count = |reason: &str| samples.sum(&[&format!("{START}{reason}_total")]).map(|count| count as u64);
    Some(Discards {
        expired: count("expired")?,
        overflowed: count("maxlen")?,
        delivery_limit: count("delivery_limit")?,
    })
}

/// The other nodes of its cluster that it is connected to.
pub async fn peers(http: &Http) -> Result<Vec<String>> {
    let samples = scrape(http, &["erlang_vm_dist_node_state"]).await?;
    let peers = samples.0.iter().filter_map(|sample| sample.labels.get("peer"));
    Ok(peers.filter(|peer| !peer.starts_with("rabbitmqcli")).map(str::to_owned).collect())
}
