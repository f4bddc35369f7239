//! Storms, slow links and small nodes.

use crate::fixture::{Broker, queuecost, small};

const LOAD: &str = "queues.layout=per-client load.rate=100 load.warmup=0s load.duration=4s";

#[test]
fn a_storm_takes_as_long_as_arithmetic_says_and_loses_nothing_on_any_protocol() {
    let broker = Broker::borrow();
    // The last of 20 is due back 0.95 s after the first, to at least its 20 messages of 50 ms.
    let morning = "backlog.per_client=20 consumers.work=50ms load.rate=20 storm={at='0s',away='2s',return_over='1s'}";
    let ways = ["", "consumers.protocol=mqtt", "gateway.count=1 consumers.per_connection=20"];
    for running in ways.map(|way| small("run", &format!("{LOAD} {morning} {way}"), &broker.mqtt_flags()).start()) {
        let summary = running.ends_with(0).summary();
        summary.has(&[("messages.acked", 480), ("clients.reconnects", 20), ("storm.failed_connects", 0)]);
        let last_back_s = summary["storm.reconnect_s"];
        assert!(last_back_s >= 0.95 && last_back_s <= 0.951 + summary["connect.max_ms"] / 990.0, "{summary:?}");
        summary.within("storm.recovery_s", 0.95 + 1.0..=last_back_s + 4.0);
    }
}

#[test]
fn a_storm_drops_its_share_on_every_machine_and_leaves_other_groups_alone() {
    let broker = Broker::borrow();
    let scenario = "clients.count = 20\nmeasure.settle = '0s'\nqueues.layout = 'per-client'\n\
        load = { rate = 50, warmup = '0s', duration = '4s' }\n\
        [[group]]\nname = 'hit'\nstorm = { at = '1s', away = '2s', share = 0.4 }\n[[group]]\nname = 'spared'";
    let share = |index: u32| {
        let command = format!("run it.toml --out out {} --shares 2 --run-id storm", broker.flags());
        queuecost(&command).file("it.toml", scenario).env("JOB_COMPLETION_INDEX", index).start()
    };
    let [_, leader] = [1, 0].map(share).map(|running| running.ends_with(0));
    let summary = leader.summary();
    summary.has(&[("group.hit.clients.reconnects", 8), ("messages.acked", 400)]);
    assert!(summary["group.hit.latency.max_ms"] > 1500.0 && !summary.0.contains_key("group.spared.storm.recovery_s"));
}

#[test]
fn a_slow_link_carries_no_more_than_its_delay_and_its_bandwidth_allow() {
    let broker = Broker::borrow();
    let links = [
        "backlog.messages=60 consumers.prefetch=1 consumers.round_trip=50ms",
        "backlog.messages=60 messages.size=10KiB consumers.ack=auto consumers.bandwidth=200KiB",
    ];
    for running in links.map(|link| small("run", &format!("queues.layout=single {link}"), &broker.flags()).start()) {
        let summary = running.ends_with(0).summary();
        summary.has(&[("messages.acked", 60)]);
        summary.within("time.drain_s", 3.0..=6.0);
    }
}

#[test]
fn a_design_that_fits_its_node_now_and_will_not_later_fails() {
    // With a day of samples at 1 s, the history of 20 clients is gigabytes.
    let retention = ["global", "basic", "detailed"]
        .map(|it| format!("broker.config.management.sample_retention_policies.{it}.day=1"));
    let ended =
        small("run", &format!("{LOAD} load.duration=1s broker.memory=1GiB {}", retention.join(" ")), "").ends_with(1);
    assert!(ended.verdict().contains("does not fit in its node in steady state"), "{}", ended.stdout);
    let watermark = ended.run().broker.nodes[0].memory_bytes.unwrap() / f64::from(1 << 30);
    assert!([0.4, 0.6].iter().any(|share| (share - watermark).abs() < 0.001), "{watermark}");
}
