//! On somebody else's broker, safety fails closed: no load without a guard, nothing in their objects, no secret out.

use std::fs;

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use queuecost::results::Status;
use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{Borrowed, Broker, Ended, queuecost, small};
use crate::proxy::{Behaviour, HttpProxy};

const LONG: &str = "load.rate=100 load.warmup=0s load.duration=170s";

#[test]
fn the_load_stops_when_the_brokers_figures_fail_come_late_or_stand_still() {
    let broker = Broker::borrow();
    let faults = [
        Behaviour::Answer(500, ""),
        Behaviour::Delay(std::time::Duration::from_secs(10)),
        Behaviour::Rewrite(|page| {
            regex::Regex::new(r"(?m)^(\S*erlang_uptime_seconds\S*) .*").unwrap().replace(&page, "$1 7").into_owned()
        }),
    ];
    // Through Prometheus alone the node is as good as remote: its process is not known.
    let runs = faults.map(|fault| {
        let proxy = HttpProxy::to(&broker.access.prometheus[0].to_string());
        (small("run", LONG, &format!("--url {} --prometheus-url {}", broker.url(), proxy.url)).start(), proxy, fault)
    });
    let failing = runs.map(|(mut running, proxy, fault)| {
        running.await_line("loaded");
        proxy.behave(fault);
        running
    });
    for running in failing {
        let run = running.ends_with(3).run();
        assert!(run.status == Status::Partial && run.reasons[0].contains("no fresh figures"), "{:?}", run.reasons);
    }
    assert_eq!(broker.names(&["queues"]), [""; 0]);
}

/// The owner's queue `theirs`, behind an exchange of that name, and a policy for everything that leads to them.
fn with_owners_policy(definition: serde_json::Value) -> Borrowed {
    let broker = Broker::borrow_to_change();
    broker.with_channel("/", async |channel| {
        let (kind, durable) =
            (lapin::ExchangeKind::Fanout, QueueDeclareOptions { durable: true, ..Default::default() });
        channel.exchange_declare("theirs".into(), kind, ExchangeDeclareOptions::default(), Default::default()).await?;
        channel.queue_declare("theirs".into(), durable, Default::default()).await?;
        channel.queue_bind("theirs".into(), "theirs".into(), "".into(), Default::default(), Default::default()).await
    });
    broker.put(&["policies", "/", "house-rules"], json!({ "pattern": ".*", "definition": definition }));
    broker.add_user("planner", "secret", "monitoring");
    broker.add_user("untagged", "secret", "");
    broker
}

fn their_messages(broker: &Broker) -> u32 {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    broker
        .with_channel("/", async |channel| channel.queue_declare("theirs".into(), passive, Default::default()).await)
        .message_count()
}

fn untagged(broker: &Broker) -> String {
    format!("--url {} --prometheus-url {}", broker.url_as("untagged", "secret"), broker.access.prometheus[0])
}

#[test]
fn no_policy_of_the_owners_takes_a_message_of_ours_to_a_queue_of_theirs() {
    let broker = with_owners_policy(
        json!({ "dead-letter-exchange": "theirs", "dead-letter-routing-key": "theirs", "alternate-exchange": "theirs" }),
    );
    let planner = broker.flags_for(&broker.url_as("planner", "secret"));
    let overfilled = "queues.layout=single consumers.per_queue=0 queues.max_length=100 backlog.messages=1000";
    for (flags, kind, named) in [
        (&planner, "classic", "policy house-rules applies"),
        (&planner, "quorum", "policy house-rules applies"),
        (&untagged(&broker), "classic", "cannot read the vhost's policies"),
    ] {
        let ended = small("run", &format!("{overfilled} queues.type={kind}"), flags).ends_with(0);
        ended.said(named).summary().has(&[("messages.dropped", 900), ("messages.remaining", 100)]);
    }

    let mut running = small("run", "load.rate=100 load.warmup=0s load.duration=2s", &planner).start();
    let prefix = running.await_line("working in vhost /, under the prefix");
    running.await_line("loaded");
    broker.with_channel("/", async |channel| {
        let (queue, exchange) = (format!("{prefix}shard.00"), format!("{prefix}commands"));
        channel.queue_unbind(queue.into(), exchange.into(), "command.00.#".into(), Default::default()).await
    });
    assert!(running.ends_with(3).summary()["messages.unroutable"] > 0.0);

    // The retry queue sends its messages on by the default exchange, where their routing key would name their queue.
    for flags in [&planner, &untagged(&broker)] {
        small("run", "backlog.messages=10 consumers.poison_share=1 retry.delay=10ms", flags)
            .ends_with(3)
            .said("cannot run in this vhost");
    }
    assert_eq!((their_messages(&broker), broker.names(&["queues"])), (0, vec!["theirs".to_owned()]));
}

#[test]
fn what_the_owners_limits_drop_is_named_and_is_no_pass() {
    let broker = with_owners_policy(json!({ "max-length": 30 }));
    let (unread, planner) = (
        "queues.layout=single consumers.per_queue=0 backlog.messages=100",
        broker.flags_for(&broker.url_as("planner", "secret")),
    );
    let check = |ended: Ended, dropped: u64, limit: &str| {
        ended.summary().has(&[("messages.dropped", dropped), ("messages.lost", 0)]);
        assert!(
            ended.verdict().contains(&format!("{dropped} of 100 messages were dropped by {limit}")),
            "{}",
            ended.stdout
        );
    };
    check(small("run", unread, &planner).ends_with(1), 70, "a length limit of 30");
    check(small("run", unread, &untagged(&broker)).ends_with(1), 70, "a policy that this user cannot read");
    small("run", &format!("{unread} queues.dead_letter=true"), &planner)
        .ends_with(3)
        .said("house-rules could take messages from");

    broker.put(
        &["operator-policies", "/", "cap"],
        json!({ "pattern": ".*", "apply-to": "queues", "definition": { "max-length": 10 } }),
    );
    let capped = small("run", unread, &planner).ends_with(1);
    capped.said("operator policy cap applies");
    check(capped, 90, "a length limit of 10");
}

#[test]
fn needs_are_held_against_what_is_left_of_a_limit() {
    let broker = with_owners_policy(json!({ "max-length": 1000 }));
    let planner = broker.flags_for(&broker.url_as("planner", "secret"));
    // With theirs and the run's sign of life, 20 queues are one too many.
    broker.put(&["vhost-limits", "/", "max-queues"], json!({ "value": 21 }));
    small("run", "queues.layout=per-client", &planner).ends_with(3).said("the limit of vhost / is 21, with 2 in use");

    let mut other = small("run", LONG, &planner).start();
    other.await_line("loaded");
    broker.put(&["user-limits", "planner", "max-connections"], json!({ "value": 8 }));
    let refused = small("run", "backlog.messages=1", &planner).ends_with(3);
    assert!(!refused.said("the limit of user planner is 8, with 6 in use").stderr.contains("declared"));
    other.signal(Signal::INT);
    other.ends_with(130);
}

#[test]
fn a_login_that_cannot_be_given_a_vhost_gets_a_prefix_and_a_fault_is_reported_as_one() {
    let broker = Broker::borrow_to_change();
    let proxy = HttpProxy::to(&broker.management().to_string());
    let flags = format!(
        "--url {} --management-url {} --prometheus-url {}",
        broker.url(),
        proxy.url,
        broker.access.prometheus[0]
    );
    // What the broker answers for a user that is not in its own database.
    proxy.behave(Behaviour::AnswerOnly("PUT /api/permissions", 400));
    small("run", "", &flags).ends_with(0).said("under the prefix");
    proxy.behave(Behaviour::AnswerOnly("PUT /api/vhosts", 503));
    small("run", "", &flags).ends_with(3).said("cannot create a vhost").said("503");
    proxy.behave(Behaviour::AnswerOnly("GET /api/operator-policies", 500));
    small("run", "", &flags).ends_with(3).said("cannot read the vhost's policies");
    assert_eq!(broker.names(&["vhosts"]), ["/"]);
}

#[test]
fn a_secret_in_any_setting_reaches_no_output() {
    let file = "clients.count = 4\nqueues.count = 1\nmeasure.settle = '0s'\n[broker.config]\nssl_options.password = 's3cr3t'\n";
    let ended = queuecost("run it.toml --out out --sweep broker.config.ssl_options.password=s3cr3t-too")
        .file("it.toml", file)
        .ends_with(0);
    let outputs = fs::read_dir(ended.out()).unwrap().flatten().map(|entry| fs::read_to_string(entry.path()).unwrap());
    assert!(outputs.chain([ended.stdout.clone(), ended.stderr.clone()]).all(|text| !text.contains("s3cr3t")));

    for (arguments, broken, code) in [
        ("check it.toml", file.replace("'s3cr3t'", "s3cr3t"), 2),
        ("check it.toml --set broker.config.default_pass=s3cr3t", file.to_owned(), 2),
        ("run it.toml --set broker.config.no_such.password=s3cr3t", file.to_owned(), 3),
    ] {
        let ended = queuecost(arguments).file("it.toml", broken).ends_with(code);
        assert!(!ended.stderr.contains("s3cr3t"), "{}", ended.stderr);
    }
}

#[test]
fn a_signal_that_the_caller_ignores_stays_ignored() {
    let broker = Broker::borrow();
    let mut running =
        small("run", "load.rate=10 load.warmup=0s load.duration=2s", &broker.flags()).after("trap '' HUP").start();
    running.await_line("loaded");
    running.signal(Signal::HUP);
    running.ends_with(0).summary().has(&[("messages.acked", 20)]);
}
