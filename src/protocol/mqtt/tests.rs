//! Our packets against the library's, and a broker that misbehaves.

use mqtt_proto::{QosPid, TopicName, v3, v5};
use proptest::prelude::*;

use super::*;
use crate::client::{Head, Publish};
use crate::rabbitmq::mqtt::{Options, Version};

const VERSIONS: [Version; 2] = [Version::V311, Version::V5];

fn fresh(version: Version, qos: u8) -> Mqtt {
    let endpoint = Endpoint::parse("amqp://broker", &Default::default(), &Default::default()).unwrap();
    let options = Options { version, qos, persistent: true, websocket: false };
    let mut mqtt = Mqtt::new(&endpoint, &Session { options, ..Session::passing("me".into()) }.into());
    mqtt.output().written_by(1000);
    mqtt
}

fn hear(mqtt: &mut Mqtt, bytes: &[u8]) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    mqtt.decode(bytes, &mut events).map_err(|error| mqtt.explain(error)).map(|()| events)
}

fn logged_in(version: Version, qos: u8) -> Mqtt {
    let mut mqtt = fresh(version, qos);
    let accepted: &[u8] = if version == Version::V5 { &[0x20, 3, 0, 0, 0] } else { &[0x20, 2, 0, 0] };
    assert!(matches!(hear(&mut mqtt, accepted).unwrap()[..], [Event::LoggedIn(_)]));
    mqtt
}

fn granted(version: Version, qos: u8) -> Vec<u8> {
    if version == Version::V5 { vec![0x90, 4, 0, 1, 0, qos] } else { vec![0x90, 3, 0, 1, qos] }
}

/// A message as the library writes it.
fn message(version: Version, id: Option<u16>, topic: &str, body: Vec<u8>) -> Vec<u8> {
    let id = id.map_or(QosPid::Level0, |id| QosPid::Level1(id.try_into().unwrap()));
    let topic = TopicName::try_from(topic).unwrap();
    match version {
        Version::V311 => v3::Packet::from(v3::Publish::new(id, topic, body.into())).encode(),
        Version::V5 => v5::Packet::from(v5::Publish::new(id, topic, body.into())).encode(),
    }
    .unwrap()
    .as_ref()
    .to_vec()
}

fn publish(mqtt: &mut Mqtt, key: &str, head: &Head, size: usize) {
    let (channel, exchange, key, persistent, mandatory, reply_to) = (1, "", key.as_bytes(), true, true, None);
    mqtt.encode(Command::Publish(Publish {
        channel,
        exchange,
        key,
        persistent,
        mandatory,
        priority: None,
        reply_to,
        head,
        size,
    }));
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 60, ..crate::seeded() })]

    #[test]
    fn a_message_is_written_as_the_library_writes_it(
        version in prop::sample::select(&VERSIONS), qos in 0..2u8, key in "[a-z.]{1,180}", head: Head,
        size in prop_oneof![32..200usize, 16_100..16_400usize, 300_000..300_001usize],
    ) {
        let (mut mqtt, mut body) = (logged_in(version, qos), head.to_vec());
        publish(&mut mqtt, &key, &head, size);
        body.resize(size, 0);
        prop_assert!(mqtt.output().written_by(50_000) == message(version, (qos == 1).then_some(1), &key.replace('.', "/"), body));
    }

    #[test]
    fn split_joined_and_truncated_input_gives_exactly_the_whole_messages(
        version in prop::sample::select(&VERSIONS),
        bodies in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..1500), 1..5),
        read_bytes in prop_oneof![1..4usize, 1..3000usize],
        kept in prop::option::of(any::<prop::sample::Index>()),
    ) {
        let (mut bytes, mut expected) = (granted(version, 1), vec![(granted(version, 1).len(), Event::Subscribed(1))]);
        for (body, id) in bodies.into_iter().zip(0..) {
            let head = std::array::from_fn(|at| body.get(at).copied().unwrap_or(0));
            bytes.extend([0xD0, 0].into_iter().chain(message(version, Some(id).filter(|id| *id > 0), "a/b", body)));
            expected.push((bytes.len(), Event::Delivered(1, Delivery { tag: id.into(), ..Delivery::default() }, head)));
        }
        let (mut mqtt, kept) = (logged_in(version, 1), kept.map_or(bytes.len(), |kept| kept.index(bytes.len())));
        let seen: Vec<_> = bytes[..kept].chunks(read_bytes).flat_map(|read| hear(&mut mqtt, read).unwrap()).collect();
        let whole: Vec<_> = expected.into_iter().filter(|(end, _)| *end <= kept).map(|(_, event)| event).collect();
        prop_assert_eq!(seen, whole);
    }
}

#[test]
fn a_message_is_read_past_properties_of_any_length() {
    for length in [0, 100, 300] {
        let id = QosPid::Level1(7.try_into().unwrap());
        let mut message =
            v5::Publish { dup: true, ..v5::Publish::new(id, "a".try_into().unwrap(), vec![9; 40].into()) };
        message.properties.correlation_data = Some(vec![1; length].into());
        let read = packets::decode(Version::V5, v5::Packet::from(message).encode().unwrap().as_ref());
        assert_eq!(read.unwrap(), Incoming::Message { id: Some(7), again: true, head: [9; _] });
    }
}

#[test]
fn any_one_damaged_byte_gives_an_error_or_no_more_messages_than_were_sent() {
    for version in VERSIONS {
        let sent = [granted(version, 1), message(version, Some(7), "a/b", vec![9; 40])].concat();
        for (at, byte) in itertools::iproduct!(0..20, 0..=u8::MAX) {
            let mut damaged = sent.clone();
            damaged[at] = byte;
            let events = hear(&mut logged_in(version, 1), &damaged).unwrap_or_default();
            assert!(events.iter().filter(|event| matches!(event, Event::Delivered(..))).count() <= 1);
        }
    }
}

#[test]
fn a_broker_that_misbehaves_is_named() {
    let said = |mut mqtt: Mqtt, bytes: &[u8]| hear(&mut mqtt, bytes).unwrap_err().to_string();
    for version in VERSIONS {
        assert!(said(fresh(version, 1), b"AMQP\0\0\x09\x01").contains("port of rabbitmq_mqtt"));
        assert!(said(logged_in(version, 1), &[0x40, 0xFF, 0xFF, 0xFF, 0x7F]).contains("packet of 268435460 bytes"));
        assert!(said(logged_in(version, 1), &[0x30, 0xFF, 0xFF, 0xFF, 0xFF, 1]).contains("not valid MQTT"));
        assert!(said(logged_in(version, 1), &[0x40, 2, 0, 0]).contains("not valid MQTT"));
        assert!(said(logged_in(version, 1), &[0x36, 6, 0, 1, b'a', 0, 1, 0]).contains("a damaged message"));
        assert!(said(logged_in(version, 1), &[0x40, 2, 0, 9]).contains("was not sent"));
        assert!(said(logged_in(version, 1), &granted(version, 0)).contains("granted QoS 0"));
        assert!(said(logged_in(version, 1), &granted(version, 0x80)).contains("refused the MQTT subscription"));
        let mut cut = logged_in(version, 1);
        hear(&mut cut, &[0x30, 100, 0]).unwrap();
        assert_eq!(cut.explain(Error::run("gone")).message, "gone, in the middle of a packet");
    }
    assert!(said(fresh(Version::V311, 1), &[0x20, 2, 0, 4]).contains("BadUserNameOrPassword"));
    assert!(said(logged_in(Version::V5, 1), &[0xE0, 1, 0x8E]).contains("SessionTakenOver"));
}

#[test]
fn an_answer_finds_its_message_when_ids_are_used_again() {
    let mut mqtt = logged_in(Version::V5, 1);
    let confirmed = |tag, taken| [Event::Confirmed { channel: 1, tag, multiple: false, taken }];
    (0..2).for_each(|_| publish(&mut mqtt, "a", &Head::default(), 32));
    assert_eq!(hear(&mut mqtt, &[0x40, 2, 0, 2]).unwrap(), confirmed(2, true));
    publish(&mut mqtt, "a", &Head::default(), 32);
    assert_eq!(hear(&mut mqtt, &[0x40, 3, 0, 2, 0x83]).unwrap(), confirmed(3, false));
    assert_eq!(hear(&mut mqtt, &[0x40, 3, 0, 1, 0x10]).unwrap(), confirmed(1, true));
    (0..2).for_each(|_| publish(&mut mqtt, "a", &Head::default(), 32));
    assert_eq!(hear(&mut mqtt, &[0x40, 4, 0, 1, 0, 0]).unwrap(), confirmed(4, true));
    assert_eq!(hear(&mut mqtt, &[0x40, 4, 0, 2, 0x83, 0]).unwrap(), confirmed(5, false));
}

#[test]
fn what_a_resumed_session_sends_waits_for_the_subscription() {
    let mut mqtt = logged_in(Version::V311, 1);
    assert_eq!(hear(&mut mqtt, &message(Version::V311, Some(1), "a", vec![1])).unwrap(), []);
    let events = hear(&mut mqtt, &granted(Version::V311, 1)).unwrap();
    assert!(matches!(events[..], [Event::Subscribed(1), Event::Delivered(..)]));
}
