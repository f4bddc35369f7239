//! Request and reply.

use crate::fixture::{Broker, small};

/// A queue for each request costs the broker some 5 ms, so a busy machine carries few of them.
const LOAD: &str = "load.rate=20 load.warmup=0s load.duration=2s consumers.concurrency=10 consumers.work=20ms";

#[test]
fn every_request_is_answered_each_way_and_no_reply_queue_is_left() {
    let broker = Broker::borrow();
    broker.add_user("caller", "secret", "monitoring");
    // In the default vhost, where a queue that was left behind would be found.
    let flags = broker.flags_for(&broker.url_as("caller", "secret"));
    let ways = ["direct", "queue-per-publisher", "queue-per-request"];
    for running in ways.map(|via| small("run", &format!("{LOAD} reply.via={via}"), &flags).start()) {
        let summary = running.ends_with(0).summary();
        summary.has(&[("reply.answered", 40), ("reply.timeouts", 0), ("messages.acked", 40)]);
        assert!(summary["round_trip.p50_ms"] > summary["latency.p50_ms"] + 19.0);
    }
}

#[test]
fn answers_that_come_too_late_fail_the_run() {
    let broker = Broker::borrow();
    let changes = format!("{LOAD} reply.via=queue-per-request reply.timeout=10ms");
    let ended = small("run", &changes, &broker.flags()).ends_with(1);
    ended.summary().has(&[("reply.answered", 0), ("reply.timeouts", 40), ("round_trip.max_ms", 10)]);
    assert!(ended.verdict().contains("40 of 40 messages were not answered in time"), "{}", ended.stdout);
}
