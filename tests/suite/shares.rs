//! A run on several machines never undercounts quietly.

use queuecost::results::{Phase, Row, Signal as Column, Status};
use rustix::process::Signal;

use crate::fixture::{Broker, Running, small};

const CHANGES: &str = "queues.count=5 publishers.count=3 load.rate=150 load.warmup=0s load.duration=3s";

fn share(broker: &Broker, run_id: &str, index: u32, more: &str) -> Running {
    let flags = format!("{} --shares 3 --run-id {run_id} {more}", broker.flags());
    small("run", CHANGES, &flags).env("JOB_COMPLETION_INDEX", index).start()
}

fn assert_partial_without_counts(leader: Running, reason: &str) {
    let run = leader.ends_with(3).run();
    assert!(run.status == Status::Partial && run.reasons[0].contains(reason), "{:?}", run.reasons);
    assert!(run.accounts.is_none() && run.histograms.is_empty());
}

#[test]
fn backlogs_dead_letters_and_histograms_merge_and_the_control_queues_are_left_out() {
    let broker = Broker::borrow();
    let more = "--set backlog.messages=100 --set consumers.poison_share=0.2 --set clients.skew=1 --sweep seed=1,2";
    let [second, third, leader] = [1, 2, 0].map(|index| share(&broker, "merged", index, more));
    let together = leader.ends_with(0);
    assert!(
        [second, third]
            .map(|follower| follower.ends_with(0))
            .iter()
            .all(|ended| ended.stdout.is_empty() && !ended.out().exists())
    );
    let alone = small("run", CHANGES, &format!("{} {more}", broker.flags())).ends_with(0);
    for ((shared, whole), (run, whole_run)) in
        together.summaries().iter().zip(alone.summaries()).zip(together.runs().iter().zip(alone.runs()))
    {
        assert_eq!((run.accounts, &run.workers), (whole_run.accounts, &whole_run.workers));
        assert_eq!(run.histograms[&queuecost::results::Timing::Latency].0.len(), 450);
        for metric in [
            "backlog.queue_depth",
            "connected.connections",
            "connected.channels",
            "drained.consumers",
            "baseline.queues",
        ] {
            assert_eq!(shared[metric], whole[metric], "{metric}");
        }
    }
}

#[test]
fn a_share_that_is_late_dies_restarts_or_differs_makes_the_run_partial() {
    let broker = Broker::borrow_to_change();
    let [leader, on_time] = [0, 1].map(|index| share(&broker, "late", index, "--share-timeout 2s"));
    assert_partial_without_counts(leader, "share 2 did not start within 2 s");
    on_time.ends_with(3);

    let [leader, _second, _third] =
        [(0, ""), (1, ""), (2, "--set seed=2")].map(|(index, more)| share(&broker, "differs", index, more));
    assert_partial_without_counts(leader, "share 2 has other scenarios");

    for (run_id, reason) in [("dies", "share 2 has died"), ("restarts", "share 2 was restarted")] {
        let [mut leader, survivor, victim] = [0, 1, 2].map(|index| share(&broker, run_id, index, ""));
        leader.await_line("loaded");
        victim.signal(Signal::KILL);
        victim.wait();
        let again = (run_id == "restarts").then(|| share(&broker, run_id, 2, ""));
        assert_partial_without_counts(leader, reason);
        again.into_iter().chain([survivor]).for_each(|follower| drop(follower.ends_with(3)));
    }
    assert_eq!(broker.names(&["vhosts"]), ["/"]);

    // The load would outlast this test's patience, so only stopping it passes.
    for (run_id, signal) in [("killed", Signal::KILL), ("frozen", Signal::STOP)] {
        let [mut leader, second, third] =
            [0, 1, 2].map(|index| share(&broker, run_id, index, "--sweep load.duration=1h"));
        leader.await_line("loaded");
        leader.signal(signal);
        [second, third].into_iter().for_each(|follower| _ = follower.ends_with(3).said("share 0 has died"));
    }
}

#[test]
fn a_share_that_starts_late_is_on_the_same_time_axis() {
    let broker = Broker::borrow();
    let mut leader = share(&broker, "tardy", 0, "");
    leader.vhost();
    std::thread::sleep(std::time::Duration::from_secs(4));
    let _followers = [1, 2].map(|index| share(&broker, "tardy", index, ""));
    let run = leader.ends_with(0).run();
    let published = |row: &Row| row.signals.get(&Column::PublishedPerS).copied().unwrap_or(0.0);
    let load_s = run.phases.iter().find(|span| span.phase == Phase::Loaded).unwrap().start_s;
    // A share's counts are a second apart, and are taken to rise evenly in between.
    assert!(run.series.0.iter().filter(|row| row.elapsed_s < load_s - 1.1).all(|row| published(row) == 0.0));
    assert!(run.series.0.iter().any(|row| row.phase == Phase::Loaded && published(row) > 120.0));
}

#[test]
fn a_scenario_that_cannot_be_split_is_refused() {
    for (changes, reason) in [
        ("queues.count=2", "only 2 queues"),
        ("queues.count=3 queues.layout=fanout", "fanout"),
        ("queues.count=3 queues.routing=consistent-hash", "consistent-hash"),
    ] {
        small("run", changes, "--shares 3 --run-id it")
            .env("JOB_COMPLETION_INDEX", 1)
            .ends_with(2)
            .said("cannot be split into 3 shares")
            .said(reason);
    }
}
