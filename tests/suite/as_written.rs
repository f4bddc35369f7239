//! Every run ends, starts from any legal place, and measures what was written or refuses it.

use std::fs;

use queuecost::rabbitmq::Version;
use queuecost::run::check_version;
use queuecost::scenario::{self, Overrides, bundled};

use crate::fixture::{Broker, queuecost, small};
use crate::saved_runs::{Workdir, assert_says, results, shards};

#[test]
fn work_that_outlasts_the_consumer_timeout_ends_the_run_and_is_named() {
    let changes =
        "queues.layout=single backlog.messages=5 consumers.work=60s broker.consumer_timeout=1s queues.dead_letter=true";
    let ended = small("run", changes, "").ends_with(1);
    assert_says(ended.verdict(), "5 of 5 messages were still waiting when the drain ended, after the consumer timeout");
}

#[test]
fn churn_lasts_exactly_as_long_as_the_load() {
    let broker = Broker::borrow();
    let load = "load.rate=10 load.warmup=0s load.duration=1s churn.rate=10";
    small("run", &format!("{load} churn.lifetime=1h"), &broker.flags())
        .ends_with(0)
        .summary()
        .has(&[("churn.clients", 10)]);
    let longer =
        small("run", &format!("{load} churn.lifetime=10ms measure.plateau=3s"), &broker.flags()).ends_with(0).summary();
    longer.has(&[("time.load_s", 3), ("churn.clients", 30), ("deleted.queues", 0)]);
}

#[test]
fn a_private_broker_starts_under_any_temporary_folder_and_keeps_its_data_on_a_disk() {
    let awkward = small("run", "backlog.messages=10", "");
    let odd = awkward.folder.path().join("o'brien's \"$files\" [é*]");
    fs::create_dir(&odd).unwrap();
    let ended = awkward.env("TMPDIR", odd.display()).ends_with(0);
    assert_eq!((ended.summary()["messages.acked"], fs::read_dir(&odd).unwrap().count()), (10.0, 0));

    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let mut running = small("run", "load.duration=100s", "").env("TMPDIR", memory.path().display()).start();
    running.await_line("loaded");
    assert_eq!(fs::read_dir(memory.path()).unwrap().count(), 0);
}

#[test]
fn every_bundled_scenario_can_run_on_4_3_and_one_that_cannot_is_told_why() {
    for (name, _) in bundled::ALL {
        for scenario in scenario::load(&[name.to_string()], &Overrides::default()).unwrap() {
            assert_eq!(check_version(&scenario, Version(4, 3)), Ok(()));
        }
    }
    let sets = vec!["broker.consumer_timeout=1s".parse().unwrap()];
    let classic = scenario::load(&["ci-smoke".into()], &Overrides { sets, sweeps: Vec::new() }).unwrap().remove(0);
    assert_eq!(check_version(&classic, Version(4, 2)), Ok(()));
    assert_says(
        &check_version(&classic, Version(4, 3)).unwrap_err().message,
        "only quorum queues have a consumer timeout",
    );
}

#[test]
fn a_key_that_would_be_cut_or_overridden_is_refused() {
    for (changes, cause) in [
        ("publishers.count=21", "is above the 20 clients"),
        ("queues.policy.max-length=5 queues.policy.delivery-limit=3", "RabbitMQ would skip the whole policy"),
        ("queues.max_length=5 queues.arguments.x-max-length=6", "sets it already"),
        ("queues.message_ttl=1500us", "whole milliseconds"),
        ("load.rate=max load.arrivals=poisson", "no times of arrival"),
        ("measure.plateau=1m", "there is no [load]"),
        ("broker.config.cluster_name=mine", "set by the harness"),
    ] {
        small("run", changes, "").ends_with(2).said(cause);
    }
    let swept = queuecost("plan it.toml --clients 900").file("it.toml", "sweep.clients.count = [5, 6]");
    swept.ends_with(2).said("a plan sets clients.count itself");
    assert_says(&queuecost("check it.toml").file("it.toml", "clients.count = 2").ends_with(0).stdout, "it is valid");
}

#[test]
fn a_flag_that_would_have_no_effect_is_refused() {
    let workdir = Workdir::with(&[("saved", &results([shards()]))]);
    for (arguments, flag) in [
        ("plan saved --clients 9 --set load.rate=5", "--set has no effect on a saved run"),
        ("plan saved --clients 9 --repeat 3", "--repeat has no effect"),
        ("plan saved --clients 9 --url amqp://127.0.0.1:1", "--url has no effect"),
        ("plan ci-smoke --clients 900 --set clients.count=5", "a plan sets clients.count itself"),
        ("plan mixed --clients 900 --sweep clients.count=5,6", "a plan sets clients.count itself"),
        ("run ci-smoke --prefix mine", "--prefix has no effect on a private broker"),
        ("run ci-smoke --url amqp://127.0.0.1:1 --tls-ca ca.pem", "--tls-ca has no effect unless"),
        ("run ci-smoke --url amqp://127.0.0.1:1 --set broker.config.heartbeat=5", "`broker.config` needs a private"),
        ("run ci-smoke --share-timeout 5s", "--shares"),
        ("search burst --p99 1s", "has `load.steps`"),
        ("inspect --definitions saved/run.json --sample 5", "--sample has no effect with --definitions"),
    ] {
        let outcome = workdir.queuecost(arguments);
        assert_says(&outcome.stderr, flag);
        assert_eq!(outcome.code, 2, "{arguments}");
    }
}

#[test]
fn an_existing_broker_must_be_the_one_that_the_scenario_describes() {
    let broker = Broker::borrow();
    small("run", "broker.version=2.8", &broker.flags()).ends_with(2).said("the broker at --url is RabbitMQ");
    small("run", "broker.nodes=3", &broker.flags()).ends_with(2).said("the broker at --url has 1");
    small("run", &format!("broker.version={}", broker.access.server.version), &broker.flags()).ends_with(0);
}

#[test]
fn a_plan_keeps_the_weights_of_a_client_list() {
    let broker = Broker::borrow();
    // One client in ten has all the traffic, so the hottest queue has ten times the mean at any size.
    let list: String = (0..100).map(|id| format!("c{id},{}\n", u32::from(id % 10 == 0))).collect();
    let changes = "clients.ids=ids.csv queues.layout=per-client load.rate=1000 load.warmup=0s load.duration=1s";
    let plan = small("plan", changes, &format!("--clients 200 --measure 20,40 {}", broker.flags()));
    for summary in plan.file("ids.csv", format!("id,weight\n{list}")).ends_with(0).summaries() {
        summary.within("queues.hottest_over_mean", 9.5..=10.6);
    }
}

#[test]
fn check_counts_the_drain_and_names_a_version_that_cannot_be_had() {
    // 6000 messages of a second each, for 4 consumers.
    let slow = "check single-queue --set consumers.per_queue=4 --set consumers.work=1s --set load.rate=0 --set backlog.messages=6000";
    assert_says(&queuecost(slow).ends_with(0).stdout, "with 24 min to drain");
    queuecost("check ci-smoke --set broker.version=9.9").ends_with(2).said("9.9");
}

#[test]
fn perftests_flags_are_mapped_only_to_keys_that_mean_the_same() {
    let page = include_str!("../../docs/scenarios.md");
    let row = |flag: &str| page.lines().find(|line| line.starts_with(&format!("| `{flag}`"))).unwrap();
    assert_says(row("--pmessages"), "`load.messages`");
    assert_says(page.split_once("These have no equivalent").unwrap().1, "`--variable-size`");
    // PerfTest's own defaults, which ours differ from.
    for (flag, theirs) in
        [("--size", "12"), ("--qos", "unlimited"), ("--confirm", "off"), ("--flag persistent", "transient")]
    {
        assert_says(row(flag), theirs);
    }
}
