//! Figures from the management API.

use std::collections::BTreeMap;

use serde_json::Value;

use super::status::{NodeStatus, reported};
use crate::broker::{Http, HttpError};
use crate::error::Result;
use crate::results::steady::Statistics;
use crate::results::{Gauge, Gauges};

pub(super) const NAME: &str = "the management API";

/// The running nodes.
pub async fn nodes(http: &Http) -> Result<Vec<NodeStatus>, HttpError> {
    let nodes: Vec<Value> = http.json(&["api", "nodes"], &[]).await?;
    Ok(nodes.iter().filter(|node| node["running"] != false).map(status).collect())
}

fn status(node: &Value) -> NodeStatus {
    let figure = |name: &str| node[name].as_f64();
    let names = [
        (Gauge::MemoryUsedBytes, "mem_used", "mem_limit"),
        (Gauge::ErlangProcesses, "proc_used", "proc_total"),
        (Gauge::FileDescriptors, "fd_used", "fd_total"),
        (Gauge::Sockets, "sockets_used", "sockets_total"),
        (Gauge::DiskFreeBytes, "disk_free", "disk_free_limit"),
    ];
    NodeStatus {
        uptime_s: figure("mem_used").and(figure("uptime")).map(|milliseconds| milliseconds / 1000.0),
        os_pid: node["os_pid"].as_str().and_then(|pid| pid.parse().ok()),
        data_folder: node["db_dir"].as_str().map(Into::into),
        other_memory_strategy: node["mem_calculation_strategy"].as_str().is_some_and(|strategy| strategy != "rss"),
        ..NodeStatus::read(node["name"].as_str().unwrap_or_default().to_owned(), names, figure)
    }
}

/// A plain, live count.
pub(super) async fn queue_count(http: &Http) -> Result<Gauges> {
    let overview: Value = http.json(&["api", "overview"], &[("disable_stats", "true")]).await?;
    Ok(reported([(Gauge::Queues, overview["object_totals"]["queues"].as_f64())]))
}

/// The cluster's totals, which lag.
pub(super) async fn totals(http: &Http) -> Result<Gauges> {
    let overview: Value = http.json(&["api", "overview"], &[]).await?;
    let objects = |name: &str| overview["object_totals"][name].as_f64();
    // The totals of queues are an empty table until a queue has reported.
    let no_messages_yet = overview["queue_totals"].as_object().is_some_and(|totals| totals.is_empty()).then_some(0.0);
    Ok(reported([
        (Gauge::Connections, objects("connections")),
        (Gauge::Channels, objects("channels")),
        (Gauge::Consumers, objects("consumers")),
        (Gauge::QueueDepth, overview["queue_totals"]["messages"].as_f64().or(no_messages_yet)),
    ]))
}

pub(super) async fn statistics(http: &Http) -> Option<Statistics> {
    Some(Statistics::reported(&http.json(&["api", "overview"], &[]).await.ok()?))
}

pub(super) async fn vhost_depth(http: &Http, vhost: &str) -> Option<f64> {
    http.json::<Value>(&["api", "vhosts", vhost], &[]).await.ok()?["messages"].as_f64()
}

/// A node's Erlang total and its categories. It is live, and visits every process.
pub(super) async fn memory(http: &Http, node: &str) -> Result<(Option<f64>, BTreeMap<String, f64>)> {
    let reply: Value = http.json(&["api", "nodes", node, "memory"], &[]).await?;
    let entries = reply["memory"].as_object().into_iter().flatten();
    let categories = entries.filter_map(|(name, bytes)| Some((name.clone(), bytes.as_f64()?)));
    Ok((reply["memory"]["total"]["erlang"].as_f64(), categories.collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_exceeded_fd_limit_and_the_socket_zeros_of_4x_are_dropped() {
        let status = status(
            &json!({ "fd_used": 4070, "fd_total": 1024, "sockets_used": 0, "sockets_total": 0, "disk_free": "disk_free_monitoring_disabled" }),
        );
        assert_eq!((status.limits.file_descriptors, status.limits.sockets), (None, None));
        assert_eq!(status.gauges, Gauges::from([(Gauge::FileDescriptors, 4070.0)]));
    }
}
