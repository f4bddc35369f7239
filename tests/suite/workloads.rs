//! Each kind of workload on a real broker, against what arithmetic says it must give.

use crate::fixture::{Broker, Summary, small};

/// `rate` messages a second for `seconds`, with no warm-up.
fn load(rate: u32, seconds: u32) -> String {
    format!("load.rate={rate} load.warmup=0s load.duration={seconds}s")
}

fn run(broker: &Broker, changes: &str) -> Summary {
    small("run", changes, &broker.flags()).ends_with(0).summary()
}

fn run_privately(changes: &str) -> Summary {
    small("run", changes, "").ends_with(0).summary()
}

#[test]
fn prefetch_decides_who_does_the_work_and_where_messages_wait() {
    let broker = Broker::borrow();
    // 40 messages of 50 ms are 2 s of work for one worker, and 0.5 s for four.
    let backlog =
        "queues.layout=single consumers.per_queue=4 consumers.per_connection=4 consumers.work=50ms backlog.messages=40";
    let fair = run(&broker, &format!("{backlog} consumers.prefetch=1"));
    fair.within("workers.max_share_percent", 25.0..=30.0);
    assert!(fair["time.drain_s"] >= 0.5);
    let greedy = run(&broker, &format!("{backlog} consumers.prefetch=0"));
    assert!(
        greedy["time.drain_s"] >= 2.0 * greedy["workers.max_share_percent"] / 100.0
            && greedy["workers.max_share_percent"] > 30.0
    );

    // Message n is due at n/100 s and starts at n/50 s, so the last of 100 waits 0.99 s.
    let overloaded =
        run(&broker, &format!("{} queues.layout=single consumers.work=20ms consumers.prefetch=0", load(100, 1)));
    overloaded.within("latency.max_ms", 990.0..=1300.0);
    overloaded.within("buffer_wait.max_ms", 700.0..=1300.0);
    assert!((overloaded["completion.max_ms"] - overloaded["latency.max_ms"] - 20.0).abs() < 2.0);
}

#[test]
fn every_way_of_acknowledging_empties_the_queues() {
    let broker = Broker::borrow();
    for acks in [
        "consumers.ack=auto",
        "consumers.ack=batch consumers.ack_batch=7 consumers.concurrency=3 consumers.work=2ms consumers.work_distribution=exponential consumers.poison_share=0.1",
    ] {
        let summary = run(&broker, &format!("{} {acks}", load(205, 1)));
        summary.has(&[("drained.queue_depth", 0), ("messages.redelivered", 0)]);
        assert_eq!(summary["messages.acked"] + summary["messages.dead_lettered"], 205.0);
    }
}

#[test]
fn a_noisy_client_delays_its_neighbours_only_on_a_shared_queue() {
    let broker = Broker::borrow();
    // The noisy half of 100 messages takes 40 ms each: 2 s of work arrives in 1 s.
    let noisy = format!("{} noisy.share=0.5 noisy.work=40ms", load(100, 1));
    assert!(run(&broker, &format!("{noisy} queues.layout=single"))["others_latency.max_ms"] > 850.0);
    let apart = run(&broker, &format!("{noisy} queues.layout=per-client"));
    assert!(apart["latency.max_ms"] > 850.0 && apart["others_latency.max_ms"] < apart["latency.max_ms"] / 2.0);
    apart.within("queues.hottest_over_mean", 9.6..=10.4);
}

#[test]
fn real_ids_keep_their_weights_and_cannot_change_the_routing() {
    let broker = Broker::borrow();
    let list = "Clients;\r\n\r\nCNPJ;Peso\r\n00.123.456/0001-90;5,0\r\n#;1,5\r\n*.*;1,5\r\n007;2\r\n";
    let changes = format!(
        "{} clients.ids=ids.csv queues.routing=client-bindings queues.count=64 consumers.per_connection=64 queues.routing_key=comando.cliente.{{client}}.solicitado",
        load(200, 1)
    );
    let summary = small("run", &changes, &broker.flags()).file("ids.csv", list).ends_with(0).summary();
    summary.has(&[("messages.acked", 200), ("messages.duplicated", 0), ("topology.bindings", 4)]);
    summary.within("queues.hottest_over_mean", 31.0..=33.0);
}

#[test]
fn only_competing_consumers_reorder_a_clients_messages() {
    let broker = Broker::borrow();
    let base = format!(
        "{} clients.count=4 consumers.work=10ms consumers.work_distribution=exponential consumers.concurrency=4",
        load(300, 1)
    );
    run(&broker, &base).has(&[("messages.reordered", 0)]);
    run(&broker, &format!("{base} consumers.per_queue=3 queues.single_active_consumer=true"))
        .has(&[("messages.reordered", 0), ("workers.min_share_percent", 0)]);
    assert!(run(&broker, &format!("{base} consumers.per_queue=3"))["messages.reordered"] > 0.0);
    assert!(run(&broker, &format!("{base} consumers.keep_order=false"))["messages.reordered"] > 0.0);
}

#[test]
fn a_consistent_hash_exchange_needs_one_binding_for_each_shard() {
    let summary = run_privately(&format!("{} queues.routing=consistent-hash queues.count=3", load(200, 1)));
    summary.has(&[("topology.bindings", 3), ("messages.acked", 200), ("messages.reordered", 0)]);
}

fn poison_is_tried_exactly_attempts_times(broker: &Broker) {
    for kind in ["classic", "quorum"] {
        // 25 attempts are past the delivery limit that RabbitMQ 4 gives quorum queues.
        for (attempts, delay) in [(25, "0s"), (3, "100ms")] {
            let summary = run(
                broker,
                &format!(
                    "{} queues.type={kind} consumers.poison_share=0.1 retry.attempts={attempts} retry.delay={delay}",
                    load(200, 1)
                ),
            );
            summary.within("messages.dead_lettered", 10.0..=32.0);
            let poison = summary["messages.dead_lettered"] as u64;
            summary.has(&[
                ("messages.failed", attempts * poison),
                ("messages.redelivered", (attempts - 1) * poison),
                ("messages.acked", 200 - poison),
            ]);
        }
    }
}

#[test]
fn poison_ends_in_the_dead_letter_queue_and_passing_failures_do_not() {
    let broker = Broker::borrow();
    poison_is_tried_exactly_attempts_times(&broker);
    run(&broker, &format!("{} consumers.failure_share=1 retry.attempts=2", load(100, 1))).has(&[
        ("messages.failed", 100),
        ("messages.acked", 100),
        ("messages.dead_lettered", 0),
    ]);
}

#[test]
#[ignore = "needs a conda client: make test-all"]
fn poison_is_tried_as_often_on_3_10_and_3_13() {
    ["3.10", "3.13"]
        .into_iter()
        .for_each(|version| poison_is_tried_exactly_attempts_times(&Broker::with(Some(version), "")));
}

#[test]
fn a_crash_loses_under_automatic_acks_and_duplicates_under_manual_ones() {
    let broker = Broker::borrow();
    let crashing = "queues.layout=single backlog.messages=100 consumers.work=10ms consumers.crash_after=30 consumers.downtime=100ms";
    // With prefetch 1 only the message in hand is open at each of the 3 crashes.
    run(&broker, &format!("{crashing} consumers.prefetch=1")).has(&[
        ("consumers.crashes", 3),
        ("messages.acked", 100),
        ("messages.duplicated", 3),
        ("messages.lost", 0),
    ]);
    run(&broker, &format!("{crashing} consumers.prefetch=1 consumers.deduplicate=true")).has(&[
        ("messages.acked", 100),
        ("messages.duplicated", 0),
        ("messages.deduplicated", 3),
    ]);
    // The broker hands over all 100 at once, and the consumer dies after 30.
    run(&broker, &format!("{crashing} consumers.ack=auto")).has(&[("messages.acked", 30), ("messages.lost", 70)]);
}

#[test]
fn a_hung_consumer_loses_its_prefetch_to_the_timeout() {
    let summary = run_privately(
        "queues.layout=single backlog.messages=50 consumers.hang_after=20 consumers.prefetch=5 consumers.downtime=0s broker.consumer_timeout=1s",
    );
    summary.has(&[
        ("consumers.timeouts", 1),
        ("messages.redelivered", 5),
        ("messages.acked", 50),
        ("messages.duplicated", 0),
    ]);
}

#[test]
fn consumers_that_hang_under_traffic_all_come_back() {
    let summary = run_privately(&format!(
        "{} queues.count=4 clients.count=200 consumers.work=2ms consumers.hang_after=20 broker.consumer_timeout=1s",
        load(400, 4)
    ));
    summary.has(&[("consumers.timeouts", 4), ("messages.redelivered", 4 * 10), ("messages.acked", 1600)]);
}

#[test]
fn limits_on_a_queue_account_for_what_they_take() {
    let broker = Broker::borrow();
    let unread = "queues.layout=single consumers.per_queue=0 backlog.messages=100";
    let limits = [
        ("queues.max_length=30", "messages.dropped"),
        ("queues.policy.max-length=30", "messages.dropped"),
        ("queues.arguments.x-max-length-bytes=30720", "messages.dropped"),
        ("queues.max_length=30 queues.overflow=reject-publish", "messages.rejected"),
        ("queues.max_length=30 queues.dead_letter=true", "messages.dead_lettered"),
    ];
    for (running, outcome) in
        limits.map(|(limit, outcome)| (small("run", &format!("{unread} {limit}"), &broker.flags()).start(), outcome))
    {
        running.ends_with(0).summary().has(&[("messages.remaining", 30), (outcome, 70), ("messages.lost", 0)]);
    }
    run(&broker, &format!("{unread} queues.message_ttl=100ms"))
        .has(&[("messages.dropped", 100), ("backlog.queue_depth", 0)]);
}

#[test]
fn a_burst_piles_up_what_the_consumers_cannot_do_and_added_ones_clear_it() {
    let broker = Broker::borrow();
    // 300 messages in 1 s, for a worker that does 100 a second: 200 wait, and the last for 2 s.
    let burst = "queues.layout=single consumers.work=10ms load.warmup=0s measure.interval=100ms load.steps=[{rate=300,duration='1s'},{rate=0,duration='500ms'}]";
    let alone = run(&broker, burst);
    alone.has(&[("messages.published", 300)]);
    alone.within("peak.queue_depth", 170.0..=230.0);
    alone.within("peak.oldest_waiting_s", 1.9..=2.4);
    alone.within("time.drain_s", 1.45..=1.9);
    let helped = run(&broker, &format!("{burst} load.arrivals=poisson consumers.added=[{{at='500ms',per_queue=9}}]"));
    helped.has(&[("messages.acked", 300), ("drained.consumers", 10)]);
    assert!(helped["latency.max_ms"] < alone["latency.max_ms"] / 2.0);
}

#[test]
fn subscribers_and_readers_of_a_stream_each_get_a_copy() {
    let broker = Broker::borrow();
    let traffic = format!("{} backlog.messages=50", load(100, 1));
    for copies in [
        "queues.layout=fanout queues.count=3",
        "queues.layout=single queues.type=stream consumers.per_queue=2 consumers.added=[{at='500ms'}]",
    ] {
        run(&broker, &format!("{traffic} {copies}")).has(&[
            ("messages.published", 150),
            ("messages.acked", 450),
            ("messages.duplicated", 0),
        ]);
    }
    let poisoned = run(&broker, &format!("{traffic} queues.layout=fanout queues.count=3 consumers.poison_share=1"));
    poisoned.has(&[("messages.dead_lettered", 450), ("messages.lost", 0)]);
}

#[test]
fn abandoned_queues_pile_up_unless_they_expire() {
    let broker = Broker::borrow();
    let churn =
        format!("{} churn.rate=20 churn.lifetime=100ms churn.abandon_share=0.5 measure.settle=600ms", load(10, 1));
    let piled = run(&broker, &churn);
    piled.has(&[
        ("churn.clients", 20),
        ("churn.abandoned_queues", 10),
        ("drained.queues", 2 + 10),
        ("deleted.queues", 0),
    ]);
    assert!(piled["declare.p50_ms"] > 0.0);
    run(&broker, &format!("{churn} churn.expires=100ms")).has(&[("churn.abandoned_queues", 10), ("drained.queues", 2)]);
}

#[test]
#[ignore = "takes long: make test-all"]
fn a_restart_keeps_persistent_messages_and_probes_count_series() {
    let base = "queues.layout=per-client consumers.per_queue=0 backlog.messages=100 operations.restart=true operations.probes=true";
    let ended = small("run", base, "--sweep messages.persistent=true,false").ends_with(0);
    let [persistent, transient] = &ended.summaries()[..] else { panic!("two runs") };
    persistent.has(&[("restart.messages_before", 100), ("restart.messages_survived", 100)]);
    transient.has(&[("restart.messages_before", 100), ("restart.messages_survived", 0)]);
    assert!(persistent["time.restart_s"] > 0.0 && persistent["probe.list_queues_s"] > 0.0);
    assert!(persistent["probe.prometheus_series"] > 20.0 * 10.0, "each of 20 queues has over 10 series");
}

#[test]
#[ignore = "takes long: make test-all"]
fn quorum_queues_keep_all_that_was_confirmed_when_a_node_is_killed() {
    let changes = format!(
        "{} broker.nodes=3 queues.type=quorum queues.count=3 publishers.count=3 outage={{node=2,at='1s',duration='1s',kill=true}} load.expect_overload=true",
        load(100, 4)
    );
    let ended = small("run", &changes, "").ends_with(0);
    let (summary, run) = (ended.summary(), ended.run());
    // The node had one of the three publishers and one of the three consumers.
    summary.has(&[("messages.published", 400), ("messages.lost", 0), ("clients.reconnects", 2)]);
    assert!(summary["messages.acked"] >= summary["messages.confirmed"] && summary["time.service_gap_s"] > 0.0);
    let connected = run.checkpoint(queuecost::results::Phase::Connected).unwrap();
    assert_eq!(
        connected.nodes.iter().map(|node| node.gauges[&queuecost::results::Gauge::Connections]).collect::<Vec<_>>(),
        [2.0; 3]
    );
}

#[test]
#[ignore = "takes long: make test-all"]
fn search_lands_just_under_what_the_consumers_can_do() {
    // 4 workers at 20 ms do 200 a second.
    let changes =
        "queues.layout=single consumers.per_queue=4 consumers.work=20ms load.rate=60 load.duration=2s load.warmup=0s";
    let ended = small("search", changes, "--p99 200ms").ends_with(0);
    ended.summary().within("search.max_rate_per_s", 180.0..=200.0);
    assert_eq!(ended.run().search.unwrap().limit, Some(queuecost::results::Bottleneck::Consumers));
}

#[test]
#[ignore = "takes long: make test-all"]
fn plan_predicts_processes_and_fds_and_refits_without_a_broker() {
    let changes = "queues.layout=per-client messages.persistent=false load.rate=300 load.warmup=0s load.duration=1s measure.settle=200ms";
    // A classic queue confirms its second transient message and only then opens a file for it. A third proves it open.
    let ended = small("plan", changes, "--clients 600 --measure 50,100,200 --outage 6s").ends_with(0);
    let predicted = |folder: &std::path::Path, metric: &str| -> f64 {
        let rows = csv::Reader::from_path(folder.join("plan.csv")).unwrap().into_records().map(Result::unwrap);
        rows.filter(|row| &row[2] == metric).map(|row| row[3].parse().unwrap()).next().unwrap()
    };
    // 300 a second for 600 clients is 25, 50 and 100 for the sizes measured, and the outage holds 6 s of that.
    // A classic queue is 2 processes.
    let queues_cost =
        predicted(&ended.out(), "declared.erlang_processes") - predicted(&ended.out(), "baseline.erlang_processes");
    assert!((queues_cost - 1200.0).abs() < 36.0, "{queues_cost}");
    assert_eq!(
        ended.summaries().iter().map(|summary| summary["backlog.queue_depth"]).collect::<Vec<_>>(),
        [150.0, 300.0, 600.0]
    );

    let again = crate::fixture::queuecost(&format!("plan {} --clients 1600 --out out", ended.out().display()))
        .env("PATH", "")
        .ends_with(0);
    let sockets =
        predicted(&again.out(), "connected.file_descriptors") - predicted(&again.out(), "backlog.file_descriptors");
    assert!((sockets - 1602.0).abs() < 30.0, "a socket for each client and publisher, not {sockets}");
}
