//! Dropping a connection, and coming back.

use super::*;

const STORM: &str = "consumers.work = '100ms'\n[load]\n[storm]\naway = '2s'\nreturn_over = '4s'\nshare = 0.4";

/// The second of the 4 connections in 10 that drop at 1 s: it is due back at 4 s.
fn dropped() -> Rig<Consumers> {
    let mut rig = Rig::consumer(STORM);
    let all: Vec<_> = Absence::all(rig.shared.topology.storm.as_ref().unwrap(), 1000 * MS, 10).collect();
    let plan: Vec<_> = all.iter().map(|(index, absence)| (*index, absence.return_ns / MS)).collect();
    assert_eq!(plan, [(0, 3000), (2, 4000), (5, 5000), (7, 6000)]);
    rig.wait_until(1000);
    rig.deliver(0, 1);
    assert_eq!(rig.step(|client, cx| client.obey(ConsumerOrder::Storm(all[1].1), cx)), "");
    assert_eq!(rig.wait_until(4000), "4000: connect 0");
    rig
}

#[test]
fn a_storm_is_timed_from_the_end_of_the_time_away_until_what_piled_up_is_processed() {
    let mut rig = dropped();
    rig.wait_until(4250);
    rig.log_in(0);
    rig.subscribe();
    rig.deliver(0, 1);
    rig.deliver(1, 2);
    let later = Message { client: 0, sequence: 2, planned_ns: 4250 * MS }.encode(RUN);
    rig.hear(Event::Delivered(1, Delivery { tag: 3, ..Delivery::default() }, later));
    assert_eq!(rig.wait_until(5000), "4350: ack 1; 4450: ack 2; 4550: ack 3");
    let Counters { storm_reconnect_ns, storm_recovery_ns, storm_dropped, storm_returned, .. } = rig.tally.counters;
    assert_eq!((storm_reconnect_ns, storm_recovery_ns, storm_dropped, storm_returned), (1250 * MS, 1450 * MS, 1, 1));

    rig.lose();
    assert_eq!((rig.wait_until(6000).as_str(), rig.tally.counters.storm_returned), ("6000: connect 1", 0));
    rig.log_in(0);
    rig.subscribe();
    assert_eq!((rig.tally.counters.storm_reconnect_ns, rig.tally.counters.storm_returned), (3000 * MS, 1));
    rig.step(|client, _| client.leave());
    rig.hear(Event::LoggedOut);
    assert_eq!(rig.timed(Timing::Connect), (1, 2001), "2 s, to three significant figures");
}

#[test]
fn a_connection_that_is_lost_long_after_the_storm_ends_the_run() {
    let mut rig = dropped();
    rig.log_in(0);
    rig.subscribe();
    rig.wait_until(124_000);
    rig.lose();
    assert_eq!(rig.error(), "cannot connect to broker: a consumer lost its connection: gone");
}

#[test]
fn a_client_tries_again_ever_more_slowly_and_gives_up_after_two_minutes() {
    let mut rig = dropped();
    rig.lose();
    assert_eq!(rig.wait_until(5000), "5000: connect 1");
    rig.log_in(0);
    rig.lose();
    assert_eq!(rig.wait_until(100_000), "7000: connect 1; 31000: connect 2; 59000: connect 3; 95000: connect 4");
    rig.wait_until(200_000);
    assert_eq!(
        (rig.error().as_str(), rig.tally.counters.storm_failed_connects),
        ("cannot connect to broker: no handshake within 20 s", 7)
    );
}

#[test]
fn a_consumer_that_the_broker_drops_is_told_when_its_link_was_slow() {
    let mut rig = Rig::consumer("consumers.bandwidth = '1KiB'\n[load]");
    rig.lose();
    assert!(rig.error().contains("read too slowly for the broker's send timeout"));
}
