//! Each rule of the verdict at its edge.

use serde_json::json;

use super::*;
use crate::analysis::Analysis;
use crate::results::{Accounts, Checkpoint, MIB, NodeLimits, Removal, Row, Search, Shape};

/// 500 messages in two copies each, all acked.
fn carried() -> Run {
    let accounts = Accounts { published: 500, expected: 1000, acked: 1000, ..Accounts::default() };
    let mut run = Run { scenario: "it".into(), repeat: 1, accounts: Some(accounts), ..Run::default() };
    (run.settings, run.shape, run.broker.private) = (json!({}), Shape { consumers: 1, ..run.shape }, true);
    run
}

fn with(change: impl FnOnce(&mut Accounts)) -> Run {
    let mut run = carried();
    change(run.accounts.as_mut().unwrap());
    run
}

fn failures(runs: impl IntoIterator<Item = Run>) -> Vec<Failure> {
    Analysis::of(&Results { runs: runs.into_iter().collect(), ..Results::default() }).failures
}

fn overload(run: Run) -> Option<Overload> {
    match &failures([run])[..] {
        [] => None,
        [Failure { reason: Reason::NotCarried(overload), .. }] => Some(overload.clone()),
        others => panic!("{others:?}"),
    }
}

fn with_alarm(mut run: Run, signal: Signal, phases: [(Phase, f64); 2]) -> Run {
    let row = |((phase, on), at): ((Phase, f64), u8)| Row {
        elapsed_s: at.into(),
        phase,
        node: String::new(),
        gauges: [].into(),
        signals: [(signal, on)].into(),
    };
    run.series = Series(phases.into_iter().zip(0..).map(row).collect());
    run
}

#[test]
fn what_was_not_carried_adds_up_and_fails_from_over_one_percent() {
    let short = |remaining| {
        let mut run =
            with(|it| (it.unsent, it.unconfirmed, it.rejected, it.unroutable, it.remaining) = (1, 1, 2, 3, remaining));
        run.settings["outage"] = json!({});
        run.removals = vec![Removal { limit: "theirs".into(), messages: 1, own: false }];
        overload(run)
    };
    assert_eq!(short(1), None);
    let limits = vec!["theirs".to_owned()];
    let expected =
        Overload { planned: 1002, not_accepted: 8, still_waiting: 2, dropped: 1, limits, ..Overload::default() };
    assert_eq!(short(2), Some(expected));
    assert_eq!(overload(with(|it| it.remaining = 10)), None);
}

#[test]
fn a_message_without_a_confirm_is_excused_only_where_none_was_asked_for_and_loss_was_meant() {
    for (loss_expected, window, passes) in [(true, 0, true), (true, 1, false), (false, 0, false)] {
        let settings = json!({ "publishers": { "confirm_window": window } });
        assert_eq!(overload(Run { loss_expected, settings, ..with(|it| it.unconfirmed = 50) }).is_none(), passes);
    }
    assert_eq!(overload(with(|it| it.unroutable = 50)), None);
}

#[test]
fn what_waits_for_offline_clients_is_excused_and_a_request_that_timed_out_is_not() {
    let figure =
        |figure, value, remaining| Run { figures: [(figure, value)].into(), ..with(|it| it.remaining = remaining) };
    assert_eq!(overload(figure(Figure::OfflineWaiting, 490.0, 500)), None);
    assert_eq!(overload(figure(Figure::OfflineWaiting, 489.0, 500)).unwrap().still_waiting, 11);
    assert_eq!(overload(figure(Figure::ReplyTimeouts, 10.0, 10)), None);
    assert_eq!(overload(figure(Figure::ReplyTimeouts, 11.0, 0)).unwrap().unanswered, 11);
}

#[test]
fn an_alarm_fails_unless_it_was_on_before_the_run_and_blocked_nobody() {
    let alarms = |run| overload(run).map(|overload| overload.alarms);
    let (raised, inherited) =
        ([(Phase::Baseline, 0.0), (Phase::Loaded, 1.0)], [(Phase::Baseline, 1.0), (Phase::Loaded, 1.0)]);
    let (mut existing, mut blocked) = (carried(), carried());
    (existing.broker.private, blocked.broker.private) = (false, false);
    blocked.record(Figure::BlockedTime, 1.0);
    assert_eq!(
        alarms(with_alarm(carried(), Signal::MemoryAlarm, [(Phase::Baseline, 1.0), (Phase::Loaded, 0.0)])),
        None
    );
    assert_eq!(alarms(with_alarm(carried(), Signal::MemoryAlarm, inherited)), Some(vec!["memory"]));
    assert_eq!(alarms(with_alarm(existing.clone(), Signal::DiskAlarm, raised)), Some(vec!["disk"]));
    assert_eq!(alarms(with_alarm(existing, Signal::DiskAlarm, inherited)), None);
    assert_eq!(alarms(with_alarm(blocked.clone(), Signal::DiskAlarm, inherited)), Some(vec!["disk"]));
    assert_eq!(alarms(blocked), Some(vec!["resource"]));
}

#[test]
fn a_failure_names_its_group_and_its_repeat() {
    let lossy = Run { scenario: "small".into(), ..with(|it| (it.lost, it.remaining) = (1, 11)) };
    let grouped = Run { repeat: 2, groups: vec![carried(), lossy], ..carried() };
    let found = failures([carried(), grouped]);
    assert!(found.iter().all(|it| it.subject == "group small of it, repeat 2," && it.follows_from_a_run()));
    assert!(matches!(found[..], [Failure { reason: Reason::Lost { messages: 1 }, .. }, _]));

    let mut blocked = Run { groups: vec![carried()], figures: [(Figure::BlockedTime, 1.0)].into(), ..carried() };
    assert_eq!(overload(blocked.clone()), Some(Overload { alarms: vec!["resource"], ..Overload::default() }));
    assert_eq!(failures([blocked.clone()])[0].subject, "it");
    blocked.groups[0].settings = json!({ "load": { "expect_overload": true } });
    assert_eq!(overload(blocked), None);
}

#[test]
fn a_design_must_stay_below_a_described_nodes_watermark_at_its_peak_and_in_steady_state() {
    let reasons = |watermark_mib: f64, settings| {
        let checkpoint = |(phase, mib): (Phase, f64)| {
            let gauges = [Gauge::MemoryRssBytes, Gauge::MemoryUsedBytes].map(|gauge| (gauge, mib * MIB)).into();
            let (spread, nodes, memory_by_category) = Default::default();
            Checkpoint { phase, elapsed_s: 0.0, gauges, spread, moving: false, nodes, memory_by_category }
        };
        // Settling adds 10 MiB.
        let checkpoints = [(Phase::Baseline, 100.0), (Phase::Connected, 200.0)].map(checkpoint).into();
        let mut run = Run { checkpoints, settings, ..carried() };
        run.broker.nodes = vec![NodeLimits { memory_bytes: Some(watermark_mib * MIB), ..NodeLimits::default() }];
        failures([run]).into_iter().map(|failure| failure.reason).collect::<Vec<_>>()
    };
    let sized = || json!({ "broker": { "memory": "1GiB" } });
    let too_large = |at_its_peak, mib: f64, most: f64| {
        [Reason::TooLarge { at_its_peak, bytes: mib * MIB, watermark_bytes: most * MIB }]
    };
    assert_eq!(reasons(210.0, sized()), []);
    assert_eq!(reasons(200.0, sized()), too_large(false, 210.0, 200.0));
    assert_eq!(reasons(199.0, sized()), too_large(true, 200.0, 199.0));
    assert_eq!(reasons(199.0, json!({})), []);
    assert_eq!(reasons(900.0, json!({ "broker": { "memory": "1GiB" }, "load": {} })), [Reason::NeverSteady]);
}

#[test]
fn each_ending_has_its_exit_code() {
    let exits = |results: Results| Analysis::of(&results).failures.iter().map(Failure::exit).collect::<Vec<_>>();
    let of = |run| Results { runs: vec![run], planned_runs: 1, ..Results::default() };
    let overloaded = || with(|it| it.remaining = 500);
    let search = |max_value| Some(Search { max_value, ..Search::default() });
    assert_eq!(exits(of(Run { search: search(Some(1.0)), ..overloaded() })), []);
    assert_eq!(exits(of(Run { search: search(None), ..carried() })), [Exit::Failed]);
    assert_eq!(
        exits(Results { planned_runs: 2, ..of(Run { status: Status::Partial, ..overloaded() }) }),
        [Exit::NotValid]
    );
    assert_eq!(exits(Results { planned_runs: 2, ..of(carried()) }), [Exit::NotValid]);
    assert_eq!(exits(Results { interrupted: true, ..of(carried()) }), [Exit::Interrupted]);
    assert!(!failures([])[0].follows_from_a_run());
}
