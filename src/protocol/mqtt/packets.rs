//! The packets of both versions, through `mqtt-proto`.

use mqtt_proto::{Pid, QoS, TopicFilter, VarBytes, v3, v5};

use super::framing::{PUBACK, PUBLISH, TYPE, malformed, take_length};
use super::session::Session;
use crate::client::{HEAD_BYTES, Head, Publish};
use crate::error::{Error, Result};
use crate::protocol::output::Output;
use crate::rabbitmq::mqtt::{self, Options, SESSION_EXPIRY_S, Version};
use crate::transport::Endpoint;

pub const KEEP_ALIVE_S: u16 = 60;
/// The flags in a message's first byte.
const SENT_AGAIN: u8 = 0b1000;
const QOS: u8 = 0b0110;

#[derive(Debug, PartialEq)]
pub enum Incoming {
    Accepted,
    Subscribed {
        qos: u8,
    },
    /// At QoS 0 it has no id.
    Message {
        id: Option<u16>,
        again: bool,
        head: Head,
    },
    Answered {
        id: u16,
        taken: bool,
    },
    Pong,
}

fn valid(encoded: Result<VarBytes, mqtt_proto::Error>) -> VarBytes {
    encoded.expect("names were validated")
}

/// For a packet that is the same in both versions.
pub fn plain(packet: &v3::Packet) -> VarBytes {
    valid(packet.encode())
}

pub fn connect(endpoint: &Endpoint, session: &Session) -> VarBytes {
    let (login, Options { version, persistent, .. }) = (&endpoint.uri.authority.userinfo, session.options);
    // RabbitMQ takes the vhost from in front of the user's name.
    let username = Some(format!("{}:{}", endpoint.uri.vhost, login.username).into());
    let (password, client_id) = (Some(login.password.clone().into()), session.client_id.as_str().into());
    if version == Version::V311 {
        let usual = v3::Connect::new(client_id, KEEP_ALIVE_S);
        return plain(&v3::Connect { clean_session: !persistent, username, password, ..usual }.into());
    }
    let mut connect =
        v5::Connect { clean_start: !persistent, username, password, ..v5::Connect::new(client_id, KEEP_ALIVE_S) };
    // Without an expiry even a session that does not start clean ends with its connection.
    connect.properties.session_expiry_interval = persistent.then_some(SESSION_EXPIRY_S);
    connect.properties.receive_max = Some(session.prefetch);
    valid(v5::Packet::from(connect).encode())
}

pub fn subscribe(Session { options, filter, .. }: &Session) -> VarBytes {
    let filter = TopicFilter::try_from(filter.as_str()).expect("names were validated");
    let (id, qos) = (Pid::default(), if options.qos == 0 { QoS::Level0 } else { QoS::Level1 });
    match options.version {
        Version::V311 => plain(&v3::Subscribe::new(id, vec![(filter, qos)]).into()),
        Version::V5 => {
            valid(v5::Packet::from(v5::Subscribe::new(id, vec![(filter, v5::SubscriptionOptions::new(qos))])).encode())
        }
    }
}

pub fn ack(output: &mut Output, id: u16) {
    let [high, low] = id.to_be_bytes();
    output.bytes.extend([PUBACK, 2, high, low]);
}

/// Written in place, since the library would need the whole body in memory. Without an id it goes at QoS 0.
pub fn publish(output: &mut Output, version: Version, id: Option<u16>, &Publish { key, head, size, .. }: &Publish) {
    let no_properties: &[u8] = if version == Version::V5 { &[0] } else { &[] };
    let mut length = 2 + key.len() + if id.is_some() { 2 } else { 0 } + no_properties.len() + size;
    let bytes = &mut output.bytes;
    bytes.push(PUBLISH | u8::from(id.is_some()) << 1);
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    bytes.push(length as u8);
    bytes.extend((key.len() as u16).to_be_bytes());
    bytes.extend(key.iter().copied().map(mqtt::in_topic));
    bytes.extend(id.into_iter().flat_map(u16::to_be_bytes));
    bytes.extend(no_properties.iter().chain(head));
    output.pad(size - HEAD_BYTES);
}

/// Read in place, since the library would copy the topic, the properties and the body.
fn message(version: Version, packet: &[u8]) -> Option<Incoming> {
    let (&flags, mut rest) = packet.split_first().filter(|(flags, _)| *flags & QOS != QOS)?;
    take_length(&mut rest)?;
    let (topic_bytes, rest) = rest.split_first_chunk()?;
    let (mut rest, mut id) = (rest.get(usize::from(u16::from_be_bytes(*topic_bytes))..)?, None);
    if flags & QOS != 0 {
        id = Some(u16::from_be_bytes(*rest.split_off(..2)?.first_chunk()?));
    }
    if version == Version::V5 {
        let properties = take_length(&mut rest)?;
        rest = rest.get(properties..)?;
    }
    let head = std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
    (id != Some(0)).then_some(Incoming::Message { id, again: flags & SENT_AGAIN != 0, head })
}

fn refused(what: &str, code: impl std::fmt::Debug) -> Error {
    Error::run(format!("the broker refused the MQTT {what}: {code:?}"))
}

fn refused_login(code: impl std::fmt::Debug) -> Error {
    refused("login", code).help("check the user name and password, and that the broker takes `vhost:user` as a login")
}

/// `bytes` may be only the start of a message.
pub fn decode(version: Version, bytes: &[u8]) -> Result<Incoming> {
    match (bytes, version) {
        ([first, ..], _) if first & TYPE == PUBLISH => {
            message(version, bytes).ok_or_else(|| malformed("a damaged message"))
        }
        // It took the message. In version 5 RabbitMQ adds the code for success, and no properties.
        (&[PUBACK, 2, high, low], _) | (&[PUBACK, 4, high, low, 0, 0], Version::V5)
            if let id @ 1.. = u16::from_be_bytes([high, low]) =>
        {
            Ok(Incoming::Answered { id, taken: true })
        }
        (_, Version::V311) => decode_3(bytes),
        (_, Version::V5) => decode_5(bytes),
    }
}

fn decode_3(bytes: &[u8]) -> Result<Incoming> {
    use v3::Packet::{Connack, Pingresp, Suback};
    let header = v3::Header::decode(bytes).map_err(malformed)?;
    match v3::Packet::decode(bytes).map_err(malformed)? {
        Some(Connack(answer)) if answer.code == v3::ConnectReturnCode::Accepted => Ok(Incoming::Accepted),
        Some(Connack(answer)) => Err(refused_login(answer.code)),
        Some(Suback(answer)) => match answer.topics[..] {
            [v3::SubscribeReturnCode::MaxLevel0] => Ok(Incoming::Subscribed { qos: 0 }),
            [v3::SubscribeReturnCode::MaxLevel1] => Ok(Incoming::Subscribed { qos: 1 }),
            _ => Err(refused("subscription", answer.topics)),
        },
        Some(Pingresp) => Ok(Incoming::Pong),
        _ => Err(malformed(format_args!("a {:?} packet that is cut short or out of place", header.typ))),
    }
}

fn decode_5(bytes: &[u8]) -> Result<Incoming> {
    use v5::Packet::{Connack, Disconnect, Pingresp, Puback, Suback};
    use v5::PubackReasonCode::{NoMatchingSubscribers, Success};
    let header = v5::Header::decode(bytes).map_err(malformed)?;
    match v5::Packet::decode(bytes).map_err(malformed)? {
        Some(Connack(answer)) if answer.reason_code == v5::ConnectReasonCode::Success => Ok(Incoming::Accepted),
        Some(Connack(answer)) => Err(refused_login(answer.reason_code)),
        Some(Suback(answer)) => match answer.topics[..] {
            [v5::SubscribeReasonCode::GrantedQoS0] => Ok(Incoming::Subscribed { qos: 0 }),
            [v5::SubscribeReasonCode::GrantedQoS1] => Ok(Incoming::Subscribed { qos: 1 }),
            _ => Err(refused("subscription", answer.topics)),
        },
        // Version 3.1.1 confirms an unroutable message as it does any other, and the accounts treat both alike.
        Some(Puback(answer)) => {
            let taken = matches!(answer.reason_code, Success | NoMatchingSubscribers);
            Ok(Incoming::Answered { id: answer.pid.value(), taken })
        }
        Some(Pingresp) => Ok(Incoming::Pong),
        Some(Disconnect(notice)) => {
            Err(Error::run(format!("the broker closed the connection: {:?}", notice.reason_code)))
        }
        _ => Err(malformed(format_args!("a {:?} packet that is cut short or out of place", header.typ))),
    }
}
