//! Bad days: a broken run must end in time, clean up, and never look like a good one.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::thread::sleep;
use std::time::Duration;

use lapin::BasicProperties;
use queuecost::results::{self, Gauge, Phase, Signal as Column, Status};
use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{Broker, Running, eventually, queuecost, signal, small};
use crate::proxy::{Behaviour, HttpProxy};

const STEADY: &str = "load.rate=200 load.warmup=0s load.duration=3s";

#[test]
#[ignore = "takes long: make test-all"]
fn too_few_open_files_are_refused_naming_whose_limit_and_a_low_soft_limit_is_raised() {
    let changes = "clients.count=300 queues.layout=per-client";
    small("run", changes, "")
        .after("ulimit -n 256")
        .ends_with(3)
        .said("needs 364 open files in the harness, and the harness's hard limit is 256");
    small("run", changes, "").after("ulimit -Sn 256").ends_with(0).summary().has(&[("connected.connections", 300)]);

    let broker = Broker::start();
    let limit = rustix::process::Rlimit { current: Some(256), maximum: Some(256) };
    rustix::process::prlimit(
        rustix::process::Pid::from_raw(broker.pid() as i32),
        rustix::process::Resource::Nofile,
        limit,
    )
    .unwrap();
    small("run", changes, &broker.flags()).ends_with(3).said("and the broker's limit is 256");
    // 150 connections would fit, but each queue with a waiting message holds a file too.
    small("run", "clients.count=150 queues.layout=per-client backlog.messages=150", &broker.flags())
        .ends_with(3)
        .said("and the broker's limit is 256");
    assert_eq!(broker.names(&["vhosts"]), ["/"]);
}

#[test]
#[ignore = "needs a conda client: make test-all"]
fn a_broker_that_takes_only_832_sockets_is_refused_more() {
    small("run", "broker.version=3.10.8 clients.count=900 queues.layout=per-client", "")
        .ends_with(3)
        .said("sockets on")
        .said("the broker's limit is 8");
}

#[test]
fn a_killed_broker_leaves_a_full_window_unconfirmed_and_nothing_lost() {
    let broker = Broker::start();
    let mut running =
        small("run", "load.rate=1000 load.warmup=0s load.duration=100s publishers.confirm_window=50", &broker.flags())
            .start();
    running.await_line("loaded");
    sleep(Duration::from_secs(1));
    signal(broker.pid(), Signal::STOP);
    sleep(Duration::from_secs(1));
    signal(broker.pid(), Signal::KILL);
    let ended = running.ends_with(3);
    let (summary, run) = (ended.summary(), ended.run());
    assert_eq!(summary["messages.published"] - summary["messages.confirmed"], 2.0 * 50.0);
    // A few were delivered before their confirm was sent.
    summary.within("messages.unconfirmed", 50.0..=100.0);
    summary.has(&[("messages.lost", 0)]);
    assert!(run.status != Status::Complete && run.series.0.iter().any(|row| row.phase == Phase::Loaded));
}

#[test]
fn paused_broker_shows_in_p99() {
    let broker = Broker::borrow();
    // The two windows hold under 1% of the messages, so p99 is of one that had to wait to be sent. The rate is low
    // enough for the broker to catch up at once, even on a busy machine.
    let changes =
        "load.rate=100 load.warmup=0s load.duration=10s messages.persistent=false publishers.confirm_window=4";
    let mut running = small("run", changes, &broker.flags()).start();
    running.await_line("loaded");
    sleep(Duration::from_secs(3));
    signal(broker.pid(), Signal::STOP);
    sleep(Duration::from_secs(2));
    signal(broker.pid(), Signal::CONT);
    let summary = running.ends_with(0).summary();
    // The worst 1% are the 10 messages due in the first 0.1 s of the pause.
    summary.within("latency.p99_ms", 1850.0..=2400.0);
    summary.has(&[("messages.published", 1000), ("messages.acked", 1000)]);
}

#[test]
fn a_deleted_binding_shows_as_unroutable_and_a_strangers_message_is_counted_apart() {
    let broker = Broker::borrow();
    let mut running = small("run", STEADY, &broker.flags()).start();
    let vhost = running.vhost();
    running.await_line("loaded");
    broker.with_channel(&vhost, async |channel| {
        for body in [&b""[..], b"short", &[0xFF; 200_000]] {
            channel
                .basic_publish("".into(), "shard.00".into(), Default::default(), body, BasicProperties::default())
                .await?;
        }
        Ok(())
    });
    let summary = running.ends_with(0).summary();
    summary.has(&[("messages.foreign", 3), ("messages.acked", 600), ("messages.lost", 0)]);

    let mut running = small("run", STEADY, &broker.flags()).start();
    let vhost = running.vhost();
    running.await_line("loaded");
    broker.with_channel(&vhost, async |channel| {
        channel.queue_unbind("shard.00".into(), "commands".into(), "command.00.#".into(), Default::default()).await
    });
    let ended = running.ends_with(3);
    let summary = ended.summary();
    assert!(
        summary["messages.unroutable"] > 0.0 && summary["messages.unroutable"] + summary["messages.acked"] == 600.0
    );
    assert_eq!(ended.run().status, Status::Invalid);
}

#[test]
#[ignore = "takes long: make test-all"]
fn a_failing_management_api_leaves_gaps_and_does_not_disturb_the_load() {
    let broker = Broker::borrow();
    let faults = [
        Behaviour::Delay(Duration::from_secs(10)),
        Behaviour::Answer(500, "{}"),
        Behaviour::Answer(200, r#"[{"name":"some@node","running":true}]"#),
    ];
    let runs = faults.map(|fault| {
        let proxy = HttpProxy::to(&broker.management().to_string());
        let flags = format!("--url {} --management-url {}", broker.url(), proxy.url);
        (small("run", "load.rate=100 load.warmup=0s load.duration=12s", &flags).start(), proxy, fault)
    });
    std::thread::scope(|scope| {
        for (mut running, proxy, fault) in runs {
            scope.spawn(move || {
                running.await_line("loaded");
                proxy.behave(fault);
                sleep(Duration::from_secs(6));
                proxy.behave(Behaviour::Forward);
                let ended = running.ends_with(0);
                let (run, summary) = (ended.run(), ended.summary());
                summary.has(&[("messages.acked", 1200)]);
                let processes: Vec<_> = run
                    .series
                    .0
                    .iter()
                    .filter(|row| row.phase == Phase::Loaded)
                    .map(|row| row.gauges.get(&Gauge::ErlangProcesses))
                    .collect();
                assert!(processes.contains(&None) && !processes.contains(&Some(&0.0)), "{processes:?}");
                assert_eq!(
                    run.notes.iter().filter(|note| note.contains("the management API have gaps")).count(),
                    1,
                    "{:?}",
                    run.notes
                );
                // The management API alone gives every count, once it has caught up.
                assert!(
                    summary["connected.connections"] >= 4.0
                        && summary["connected.erlang_processes"] > summary["baseline.erlang_processes"]
                );
            });
        }
    });
}

#[test]
fn an_exceeded_fd_limit_gives_no_refusal_and_no_headroom() {
    let broker = Broker::borrow();
    let proxy = HttpProxy::to(&broker.access.prometheus[0].to_string());
    proxy.behave(Behaviour::Rewrite(|page| {
        let fake = |page: &str, name: &str, value: u32| {
            regex::Regex::new(&format!("(?m)^({name}\\S*) \\d+"))
                .unwrap()
                .replace(page, format!("$1 {value}"))
                .into_owned()
        };
        fake(&fake(&page, "rabbitmq_detailed_process_open_fds", 4070), "rabbitmq_detailed_process_max_fds", 1024)
    }));
    let summary =
        small("run", "", &format!("--url {} --prometheus-url {}", broker.url(), proxy.url)).ends_with(0).summary();
    summary.has(&[("connected.file_descriptors", 4070)]);
    assert!(
        !summary.0.contains_key("headroom.file_descriptors") && summary.0.contains_key("headroom.erlang_processes")
    );
}

#[test]
#[ignore = "takes long: make test-all"]
fn two_thousand_publishers_spread_their_sends_over_the_second() {
    let changes = "clients.count=2000 publishers.count=2000 messages.persistent=false load.rate_per_client=1 load.warmup=1s load.duration=5s measure.interval=250ms";
    let ended = small("run", changes, "").ends_with(0);
    ended.summary().within("rate.published_per_s", 1980.0..=2020.0);
    let rates: Vec<_> =
        ended.run().series.0.iter().filter_map(|row| row.signals.get(&Column::PublishedPerS).copied()).collect();
    assert!(
        rates.iter().all(|rate| *rate < 4000.0),
        "sent together, they would be 8000 a second in one sample of four: {rates:?}"
    );
}

/// To the generator, this is a machine with no CPU to spare.
fn hold_up(running: &mut Running) {
    running.await_line("loaded");
    for _ in 0..3 {
        sleep(Duration::from_millis(200));
        running.signal(Signal::STOP);
        sleep(Duration::from_millis(500));
        running.signal(Signal::CONT);
    }
}

#[test]
fn the_gate_replaces_a_round_in_which_the_generator_was_held_up() {
    let broker = Broker::borrow();
    let mut running = small("run small.toml", STEADY, &format!("--gate {}", broker.flags())).start();
    hold_up(&mut running);
    running.await_line("the machine was short of CPU");
    let runs = || results::open(&running.path().join("out")).unwrap().runs;
    assert!(runs()[0].generator_fell_short);
    eventually("the first run to be replaced", || (!runs()[0].generator_fell_short).then_some(()));
    running.signal(Signal::INT);
    let first = running.ends_with(130).run();
    assert_eq!((first.repeat, first.status), (1, Status::Complete));
}

#[test]
fn a_slow_generator_is_invalid_and_a_slow_broker_fails() {
    let broker = Broker::borrow();
    let mut running = small("run", STEADY, &broker.flags()).start();
    hold_up(&mut running);
    let run = running.ends_with(3).run();
    assert!(
        run.status == Status::Invalid && run.reasons[0].starts_with("the generator could not keep up"),
        "{:?}",
        run.reasons
    );

    let ended = small(
        "run",
        "queues.type=quorum publishers.confirm_window=1 load.rate=1000000 load.warmup=0s load.duration=1s",
        &broker.flags(),
    )
    .ends_with(1);
    let summary = ended.summary();
    assert!(summary["messages.unsent"] > 0.0 && summary["messages.unsent"] + summary["messages.published"] == 1e6);
    assert!(ended.verdict().contains("of 1,000,000 messages were not accepted by the broker"), "{}", ended.stdout);
    assert_eq!(
        ended.run().histograms[&queuecost::results::Timing::Latency].0.len(),
        1_000_000,
        "unsent messages rank too"
    );
}

#[test]
fn the_next_scenario_starts_from_its_own_baseline_after_a_slow_teardown() {
    let broker = Broker::borrow();
    let flags = format!("{} --sweep clients.count=3000,10", broker.flags());
    let ended = small("run", "queues.routing=client-bindings consumers.per_queue=0", &flags).ends_with(0);
    let [first, second] = &ended.summaries()[..] else { panic!("two runs") };
    first.has(&[("topology.bindings", 3000)]);
    second.has(&[("baseline.queues", 0), ("declared.queues", 2)]);
    assert_eq!(broker.names(&["vhosts"]), ["/"]);
}

#[test]
fn any_signal_in_any_phase_saves_partial_results_and_cleans_up() {
    let broker = Broker::borrow();
    let changes = "backlog.messages=100 load.rate=100 load.warmup=0s load.duration=1s measure.settle=600ms";
    std::thread::scope(|scope| {
        let signals = [Signal::INT, Signal::TERM, Signal::QUIT, Signal::USR1, Signal::HUP, Signal::ALARM, Signal::XCPU];
        for (phase, which) in Phase::CHECKPOINTS.into_iter().zip(signals) {
            let mut running = small("run", changes, &broker.flags()).start();
            scope.spawn(move || {
                running.await_line(&phase.to_string());
                running.signal(which);
                let run = running.ends_with(130).run();
                assert_eq!((run.status, run.phases.last().unwrap().phase), (Status::Partial, phase));
                assert!(
                    run.checkpoints.iter().all(|checkpoint| checkpoint.phase < phase)
                        && run.accounts.is_some_and(|accounts| accounts.balanced() && accounts.lost == 0)
                );
            });
        }
    });
    assert_eq!(broker.names(&["vhosts"]), ["/"]);
}

#[test]
fn a_wrong_address_or_login_names_the_cause_and_the_fix_and_never_the_password() {
    let broker = Broker::borrow_to_change();
    broker.add_user("untagged", "s3cr@t%", "");
    broker.add_user("unmonitoring", "s3cr@t%", "management");
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (management, user) = (broker.management().to_string(), broker.url_as("untagged", "s3cr@t%"));
    for (url, cause, fix) in [
        (broker.url_as("untagged", "s3cr@t%2"), "ACCESS_REFUSED", "check the user name and password"),
        (format!("{user}/nowhere"), "vhost nowhere not found", "check that the vhost exists"),
        (user.clone(), "401", "has the monitoring tag"),
        (broker.url_as("unmonitoring", "s3cr@t%"), "401", "has the monitoring tag"),
        (format!("amqp://me:s3cr@t%@{closed}"), "refused", "check that the broker runs"),
        (management.replace("http://", "amqp://me:s3cr@t%@"), "cannot connect", "check that this is the AMQP port"),
    ] {
        let ended = small("run", "", &format!("--url {url} --management-url {management}")).ends_with(3);
        assert!(!ended.said(cause).said(fix).stderr.contains("s3cr") && !ended.out().join("run.json").exists());
    }
    let no_figures = HttpProxy::to(&management);
    no_figures.behave(Behaviour::Answer(500, ""));
    small("run", "", &format!("--url {} --management-url {}", broker.url(), no_figures.url))
        .ends_with(3)
        .said("enable rabbitmq_management or rabbitmq_prometheus");

    broker.put(&["users", "untagged"], json!({ "password": "s3cr@t%", "tags": "monitoring" }));
    let ended = small("run", "name==1+1", &broker.flags_for(&user)).ends_with(0);
    for file in fs::read_dir(ended.out())
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
        .chain(["stdout", "stderr"].map(|name| ended.folder.path().join(name)))
    {
        assert!(!fs::read_to_string(&file).unwrap().contains("s3cr"), "{}", file.display());
    }
}

#[test]
fn a_folder_that_cannot_take_the_results_is_found_before_measuring() {
    let unstarted = |ended: &crate::fixture::Ended| assert!(!ended.stderr.contains("baseline"));
    unstarted(small("run", "", "").file("out", "a file").ends_with(3).said("cannot create out"));
    // A limit on file size fails a write as a full disk does.
    let full = small("run", "", "").after("trap '' XFSZ; ulimit -f 16").ends_with(3);
    unstarted(full.said("cannot write to out"));
    assert_eq!(fs::read_dir(full.out()).unwrap().count(), 0);

    let taken = queuecost("run ci-smoke --out .").file("run.json", "kept").ends_with(2);
    unstarted(taken.said("already holds a run"));
    assert_eq!(fs::read_to_string(taken.folder.path().join("run.json")).unwrap(), "kept");
}

#[test]
fn a_disk_that_fills_later_leaves_no_half_written_file() {
    let mut running = small("run", "load.rate=10 load.warmup=0s load.duration=1s", "").after("trap '' XFSZ").start();
    running.await_line("loaded");
    let limit = rustix::process::Rlimit { current: Some(4096), maximum: Some(4096) };
    rustix::process::prlimit(
        rustix::process::Pid::from_raw(running.pid() as i32),
        rustix::process::Resource::Fsize,
        limit,
    )
    .unwrap();
    let ended = running.ends_with(3);
    assert_eq!(fs::read_dir(ended.said("cannot write out/run.json").out()).unwrap().count(), 0);
}

#[test]
fn two_runs_at_once_on_one_machine_do_not_clash() {
    for running in [small("run", STEADY, "").start(), small("run", STEADY, "").start()] {
        running.ends_with(0).summary().has(&[
            ("messages.acked", 600),
            ("messages.foreign", 0),
            ("connected.connections", 4),
        ]);
    }
}

#[test]
fn a_port_that_another_program_takes_during_the_boot_is_given_up() {
    let running = small("run", "", "").start();
    let taken = eventually("the port", || TcpListener::bind(running.amqp_address()).ok());
    // It hangs up on whoever connects, as an Erlang node's distribution port does.
    std::thread::spawn(move || taken.incoming().flatten().for_each(|mut caller| _ = caller.read(&mut [0; 8])));
    running.ends_with(0).summary().has(&[("connected.connections", 2)]);
}

#[test]
fn a_message_above_the_brokers_limit_is_refused_before_it_starts() {
    small("run", "messages.size=200MiB backlog.messages=1", "").ends_with(2).said("is above the broker's limit of");
}

#[test]
fn a_scenario_saved_by_windows_checks_like_the_clean_one() {
    let clean = "name = 'é'\n[clients]\ncount = 70\n[load]\nduration = '1500ms'\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let check = |bytes: &[u8]| queuecost("check it.toml").file("it.toml", bytes).ends_with(0).stdout;
    assert_eq!(check(&utf16), check(clean.as_bytes()));
    assert_eq!(check(format!("\u{feff}{clean}").as_bytes()), check(clean.as_bytes()));
    queuecost("check it.toml")
        .file("it.toml", "[consumers]\nprefech = 10")
        .ends_with(2)
        .said("it.toml:2:")
        .said("prefech = 10")
        .said("did you mean `prefetch`?");
}
