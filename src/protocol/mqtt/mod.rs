//! MQTT 3.1.1 and 5. A connection stands for one channel, whose one subscription its `Session` names.

mod framing;
mod packets;
mod session;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use mqtt_proto::v3::Packet;

pub use session::Session;

use super::contract::Protocol;
use super::output::Output;
use crate::client::{Command, Delivery, Event};
use crate::error::{Error, Result};
use crate::rabbitmq::Server;
use crate::transport::Endpoint;
use framing::{Framing, malformed};
use packets::{Incoming, KEEP_ALIVE_S};

const CHANNEL: u16 = 1;
/// Sooner than the keep-alive asks, because RabbitMQ closes a WebSocket that has been silent for just that long.
const PING_S: u16 = KEEP_ALIVE_S - 10;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    LoggingIn,
    /// `Opened` is owed.
    Opening,
    LoggedIn,
    Subscribed,
}

/// The packet ids of the messages that await an answer.
#[derive(Default)]
struct PacketIds {
    /// By id, less 1: the message's place among all that were published, or 0 if the id is free.
    tags: Vec<u64>,
    free: Vec<u16>,
    published: u64,
}

impl PacketIds {
    fn take(&mut self) -> u16 {
        let id = self.free.pop().unwrap_or_else(|| {
            self.tags.push(0);
            self.tags.len() as u16
        });
        self.published += 1;
        self.tags[usize::from(id - 1)] = self.published;
        id
    }

    fn release(&mut self, id: u16) -> Option<u64> {
        let tag = self.tags.get_mut(usize::from(id - 1)).map(std::mem::take).filter(|tag| *tag > 0)?;
        self.free.push(id);
        Some(tag)
    }
}

pub struct Mqtt {
    framing: Framing,
    state: State,
}

struct State {
    session: Arc<Session>,
    stage: Stage,
    output: Output,
    ids: PacketIds,
    /// A session that is resumed delivers at once. What it sends waits here, unacknowledged, until the client subscribes.
    early: Vec<Event>,
}

impl State {
    fn hear(&mut self, incoming: Incoming, events: &mut Vec<Event>) -> Result<()> {
        match (self.stage, incoming) {
            (Stage::LoggingIn, Incoming::Accepted) => {
                self.stage = Stage::LoggedIn;
                let server = Server { heartbeat_s: PING_S, channel_max: 1, ..Server::default() };
                events.push(Event::LoggedIn(server.into()));
            }
            (Stage::LoggingIn, _) | (_, Incoming::Accepted) => return Err(malformed("a packet out of turn")),
            (_, Incoming::Subscribed { qos }) if qos == self.session.options.qos => {
                self.stage = Stage::Subscribed;
                events.push(Event::Subscribed(CHANNEL));
                events.extend(std::mem::take(&mut self.early));
            }
            (_, Incoming::Subscribed { qos }) => {
                return Err(Error::run(format!("the broker granted QoS {qos} instead")));
            }
            (stage, Incoming::Message { id, again, head }) => {
                let delivery = Delivery { tag: id.unwrap_or(0).into(), redelivered: again, ..Delivery::default() };
                let events = if stage == Stage::Subscribed { events } else { &mut self.early };
                events.push(Event::Delivered(CHANNEL, delivery, head));
            }
            (_, Incoming::Answered { id, taken }) => {
                let tag = self.ids.release(id).ok_or_else(|| malformed("an answer to a message that was not sent"))?;
                events.push(Event::Confirmed { channel: CHANNEL, tag, multiple: false, taken });
            }
            (_, Incoming::Pong) => {}
        }
        Ok(())
    }
}

impl Protocol for Mqtt {
    type Session = Arc<Session>;

    fn new(endpoint: &Endpoint, session: &Arc<Session>) -> Self {
        let (mut output, ids, early) = <(Output, _, _)>::default();
        output.bytes.extend(packets::connect(endpoint, session).as_ref());
        let state = State { session: session.clone(), stage: Stage::LoggingIn, output, ids, early };
        Self { framing: Framing::default(), state }
    }

    fn encode(&mut self, command: Command) {
        let State { session, stage, output, ids, .. } = &mut self.state;
        let packet = match command {
            Command::Open { .. } => return *stage = Stage::Opening,
            Command::Publish(message) => {
                let id = (session.options.qos > 0).then(|| ids.take());
                return packets::publish(output, session.options.version, id, &message);
            }
            Command::Subscribe { .. } => packets::subscribe(session),
            Command::Ack { tag: id @ 1.., .. } => return packets::ack(output, id as u16),
            Command::Heartbeat => packets::plain(&Packet::Pingreq),
            Command::LogOut => packets::plain(&Packet::Disconnect),
            // A message that came at QoS 0 needs no ack, and a scenario that needs any other command is refused.
            _ => return,
        };
        output.bytes.extend(packet.as_ref());
    }

    fn take_answers(&mut self, events: &mut Vec<Event>) {
        if self.state.stage == Stage::Opening {
            self.state.stage = Stage::LoggedIn;
            events.push(Event::Opened(CHANNEL));
        }
    }

    fn decode(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> Result<()> {
        let version = self.state.session.options.version;
        self.framing.feed(bytes, |packet| self.state.hear(packets::decode(version, packet)?, events))
    }

    fn output(&mut self) -> &mut Output {
        &mut self.state.output
    }

    fn waiting_bytes(&self) -> usize {
        self.state.output.waiting_bytes()
    }

    fn explain(&self, mut error: Error) -> Error {
        if self.framing.is_mid_packet() {
            error.message.push_str(", in the middle of a packet");
        }
        match self.state.stage {
            Stage::LoggingIn if error.help.is_none() => {
                error.help("check that this is the port of rabbitmq_mqtt, usually 1883, or of rabbitmq_web_mqtt")
            }
            _ => error,
        }
    }
}
