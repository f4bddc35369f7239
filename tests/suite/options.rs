//! The options that PerfTest's users reach for, against what the broker says of them.

use serde_json::Value;

use crate::fixture::{Broker, eventually, small};

const LOAD: &str = "load.rate=100 load.warmup=0s load.duration=3s";

/// The run's objects of one kind, once there are this many.
fn listed(broker: &Broker, vhost: &str, kind: &str, count: usize) -> Vec<Value> {
    eventually(kind, || {
        let all = broker.get(&[kind]).as_array()?.clone();
        let own = all.into_iter().filter(|it| it["vhost"] == vhost && !it["name"].to_string().contains("alive"));
        Some(Vec::from_iter(own)).filter(|own| own.len() == count)
    })
}

#[test]
fn consumers_declare_exclusive_and_auto_delete_queues_themselves() {
    let broker = Broker::borrow();
    let designs = [
        ("queues.layout=fanout queues.count=3 queues.exclusive=true", "exclusive", 3, 900),
        ("queues.auto_delete=true consumers.per_queue=2", "auto_delete", 2, 300),
    ];
    for (design, flag, queues, copies) in designs {
        let mut running = small("run", &format!("{LOAD} {design}"), &broker.flags()).start();
        let vhost = running.vhost();
        running.await_line("loaded");
        assert!(listed(&broker, &vhost, "queues", queues).iter().all(|queue| queue[flag] == true));
        running.ends_with(0).summary().has(&[("messages.acked", copies), ("messages.lost", 0)]);
    }
}

#[test]
fn publishers_and_consumers_have_the_channels_that_they_are_given_and_keep_each_clients_order() {
    let broker = Broker::borrow();
    let design = "queues.layout=per-client publishers.channels=3 consumers.per_connection=10 consumers.per_channel=4";
    let mut running = small("run", &format!("{LOAD} {design} load.duration=12s load.rate=25"), &broker.flags()).start();
    let vhost = running.vhost();
    running.await_line("loaded");
    let confirming =
        || listed(&broker, &vhost, "channels", 2 * 3 + 2 * 3).iter().filter(|it| it["confirm"] == true).count();
    eventually("the channels' statistics", || (confirming() == 6).then_some(()));
    let ended = running.ends_with(0);
    ended.summary().has(&[("messages.confirmed", 300), ("messages.acked", 300), ("messages.reordered", 0)]);
    let run = ended.run();
    assert_eq!((run.shape.channels, run.workers.iter().filter(|worker| worker.messages == 15).count()), (12, 20));
}

#[test]
fn a_higher_priority_overtakes_only_in_a_queue_that_has_priorities() {
    let broker = Broker::borrow();
    let backlog = "backlog.messages=400 messages.priorities=[0,5]";
    let [plain, prioritised] = ["", "queues.max_priority=5"]
        .map(|queues| small("run", &format!("{backlog} {queues}"), &broker.flags()).start())
        .map(|running| running.ends_with(0).summary());
    plain.has(&[("messages.acked", 400), ("messages.reordered", 0)]);
    prioritised.within("messages.reordered", 120.0..=250.0);
}

#[test]
fn a_load_of_so_many_messages_sends_exactly_those_at_a_rate_or_flat_out() {
    let broker = Broker::borrow();
    let runs = ["load.rate=700", "load.rate=max"]
        .map(|rate| small("run", &format!("{rate} load.messages=1001"), &broker.flags()).start());
    for ended in runs.map(|running| running.ends_with(0)) {
        ended.summary().has(&[("messages.published", 1001), ("messages.acked", 1001)]);
        assert_eq!(ended.run().histograms[&queuecost::results::Timing::Latency].0.len(), 1001);
    }
}

#[test]
#[ignore = "starts a cluster"]
fn clients_connect_to_the_node_that_is_chosen() {
    let run = small("run", &format!("{LOAD} broker.nodes=2 publishers.node=1 publishers.count=5 consumers.node=2"), "")
        .ends_with(0)
        .run();
    let loaded = run.checkpoint(queuecost::results::Phase::Loaded).unwrap();
    assert_eq!(
        Vec::from_iter(loaded.nodes.iter().map(|node| node.gauges[&queuecost::results::Gauge::Connections])),
        [5.0, 2.0]
    );
    small("run", &format!("{LOAD} consumers.node=2"), "").ends_with(2).said("the broker has 1 node");
}
