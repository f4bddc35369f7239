//! A message goes into an account only on evidence.

use crate::fixture::{Broker, Running, small};

const UNREAD: &str = "queues.layout=single consumers.per_queue=0 backlog.messages=1000";

/// Purges the one queue once its consumer has started on it, and says how many messages that took.
fn purge(broker: &Broker, running: &mut Running) -> u64 {
    let vhost = running.vhost();
    running.await_line("drained");
    broker
        .with_channel(&vhost, async |channel| channel.queue_purge("all-clients".into(), Default::default()).await)
        .into()
}

#[test]
fn a_limit_that_merely_exists_explains_no_purge() {
    let broker = Broker::borrow();
    let waiting = "queues.layout=single backlog.messages=2000 consumers.work=20ms";
    let limits = [
        "queues.message_ttl=1h",
        "queues.max_length=5000",
        "queues.expires=1h",
        "queues.type=quorum queues.arguments.x-delivery-limit=5",
    ];
    std::thread::scope(|scope| {
        for limit in limits {
            let (broker, mut running) = (&broker, small("run", &format!("{waiting} {limit}"), &broker.flags()).start());
            scope.spawn(move || {
                let purged = purge(broker, &mut running);
                assert!(purged > 1000, "{limit}");
                running.ends_with(1).summary().has(&[("messages.lost", purged), ("messages.dropped", 0)]);
            });
        }
    });
    let never_crashes =
        small("run", "backlog.messages=10 consumers.ack=auto consumers.crash_after=1000", &broker.flags());
    assert!(!never_crashes.ends_with(0).run().loss_expected);
}

#[test]
#[ignore = "needs a conda client: make test-all"]
fn the_default_delivery_limit_is_named_for_what_it_drops() {
    // The consumer holds every message, and crashes after each one: the 21st crash passes the limit.
    let changes = "broker.version=4.2 queues.layout=single queues.type=quorum backlog.messages=60 consumers.prefetch=60 \
        consumers.work=20ms consumers.crash_after=1 consumers.downtime=0s";
    let ended = small("run", changes, "").ends_with(1);
    let summary = ended.summary();
    assert!(summary["messages.dropped"] > 0.0 && summary["messages.dropped"] + summary["messages.acked"] == 60.0);
    assert!(ended.verdict().contains("were dropped by a delivery limit of 20"), "{}", ended.stdout);
}

fn full_queues_follow_rabbitmqs_rules(broker: &Broker) {
    let full = format!("{UNREAD} queues.max_length=100");
    let policy_says_drop = "queues.overflow=reject-publish queues.policy.overflow=drop-head";
    let cases = [
        ("queues.overflow=reject-publish-dlx queues.dead_letter=true".to_owned(), "messages.dead_lettered"),
        (format!("{policy_says_drop} queues.type=classic"), "messages.rejected"),
        (format!("{policy_says_drop} queues.type=quorum"), "messages.dropped"),
        ("queues.type=classic".to_owned(), "messages.dropped"),
    ];
    for (changes, outcome) in cases {
        let summary = small("run", &format!("{full} {changes}"), &broker.flags()).ends_with(0).summary();
        summary.has(&[(outcome, 900), ("messages.remaining", 100), ("messages.lost", 0)]);
    }
    for kind in ["classic", "quorum"] {
        let changes = format!("{UNREAD} queues.message_ttl=100ms queues.type={kind} measure.settle=300ms");
        small("run", &changes, &broker.flags()).ends_with(0).summary().has(&[("messages.dropped", 1000)]);
    }
}

#[test]
fn what_a_limit_takes_is_split_the_same_way_each_time_and_by_rabbitmqs_own_precedence() {
    full_queues_follow_rabbitmqs_rules(&Broker::borrow());
}

#[test]
#[ignore = "needs a conda client: make test-all"]
fn the_counters_of_3_10_give_the_same_accounts() {
    full_queues_follow_rabbitmqs_rules(&Broker::with(Some("3.10"), ""));
}

#[test]
fn a_failed_message_is_acknowledged_only_once_its_retry_is_safe() {
    let broker = Broker::borrow();
    let changes =
        "load.rate=100 load.warmup=0s load.duration=1s consumers.failure_share=1 retry.delay=10ms measure.settle=1s";
    let mut running = small("run", changes, &broker.flags()).start();
    let vhost = running.vhost();
    running.await_line("connected");
    broker.with_channel(&vhost, async |channel| {
        let retries = || "commands.retries".into();
        channel.queue_unbind(retries(), retries(), "".into(), Default::default()).await
    });
    running.ends_with(0).summary().has(&[("messages.failed", 100), ("messages.acked", 100), ("messages.lost", 0)]);
}
