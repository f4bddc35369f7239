//! Clients behind gateways.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use crate::fixture::{Broker, Running, eventually, signal, small};

const LOAD: &str = "gateway.count=2 load.rate=100 load.warmup=0s load.duration=2s";

fn gateways_of(running: &Running) -> Vec<u32> {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", running.pid())).unwrap();
    children.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

fn is_gone(pid: u32) -> bool {
    !Path::new(&format!("/proc/{pid}/exe")).exists()
}

#[test]
fn a_message_counts_at_its_client_and_the_gateways_cost_is_added() {
    let ended = small("run", &format!("{LOAD} clients.count=200 backlog.messages=300"), "").ends_with(0);
    let summary = ended.summary();
    summary.has(&[("messages.acked", 500), ("messages.duplicated", 0), ("connected.connections", 4)]);
    summary.within("gateway.file_descriptors", 200.0..=250.0);
    summary.within("gateway.peak_rss_bytes", 2e6..=2e8);
    summary.within("gateway.cpu_percent", 0.1..=200.0);
    assert_eq!(summary["total.peak_rss_bytes"], summary["peak.memory_rss_bytes"] + summary["gateway.peak_rss_bytes"]);
    assert!(ended.stdout.contains("With gateways: peak memory"), "{}", ended.stdout);
}

#[test]
fn what_is_held_for_offline_clients_stops_the_others_and_what_is_dropped_does_not() {
    let broker = Broker::borrow();
    let start = |offline| format!("{LOAD} clients.online_share=0.75 consumers.prefetch=3 gateway.offline={offline}");
    let [holding, dropping] = ["hold", "drop"].map(|offline| small("run", &start(offline), &broker.flags()).start());
    dropping.ends_with(0).summary().has(&[("messages.acked", 150), ("offline.dropped", 50), ("messages.dropped", 50)]);
    let held = holding.ends_with(1);
    held.summary().has(&[("offline.waiting", 50), ("messages.lost", 0)]);
    held.summary().within("messages.acked", 0.0..=60.0);
    assert!(held.stdout.replace('\n', " ").contains("were stuck behind those"), "{}", held.stdout);
}

#[test]
fn a_gateway_never_outlives_the_run_nor_the_run_a_gateway() {
    let broker = Broker::borrow_to_change();
    let start = || {
        let mut running = small("run", &format!("{LOAD} load.duration=100s"), &broker.flags()).start();
        running.await_line("loaded");
        (gateways_of(&running), running)
    };
    let (gateways, running) = start();
    signal(gateways[0], Signal::KILL);
    running.ends_with(3).said("gateway");
    assert!(is_gone(gateways[1]));

    let (gateways, running) = start();
    assert_eq!(gateways.len(), 2);
    running.signal(Signal::KILL);
    eventually("the gateways to end", || gateways.iter().copied().all(is_gone).then_some(()));
}
