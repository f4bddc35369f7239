//! One client's connection to the gateway. It speaks as little of MQTT 3.1.1 as a subscriber at QoS 1 needs.

use std::collections::VecDeque;
use std::io;

use mqtt_proto::v3::{Connack, ConnectReturnCode, Packet, Publish, Suback, SubscribeReturnCode};
use mqtt_proto::{Pid, QosPid, TopicName};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;

use super::router::{Message, Router, acknowledge};
use crate::transport::Socket;

struct Desktop<S> {
    socket: S,
    input: Vec<u8>,
    last_id: Pid,
    unacknowledged: VecDeque<(Pid, Message)>,
}

/// Serves a client, whose id is its number, until it leaves or its connection fails.
pub async fn serve(socket: impl Socket, router: &Router) -> io::Result<()> {
    let mut desktop = Desktop { socket, input: Vec::new(), last_id: Pid::default(), unacknowledged: VecDeque::new() };
    let Packet::Connect(login) = desktop.read().await? else { return Ok(()) };
    let client = login.client_id.parse().map_err(io::Error::other)?;
    let Some(mut inbox) = router.arrive(client) else { return Ok(()) };
    let outcome = desktop.converse(&mut inbox).await;
    router.leave(client, desktop.unacknowledged.into_iter().map(|(_, message)| message).collect(), inbox).await;
    outcome
}

impl<S: Socket> Desktop<S> {
    /// Safe to cancel.
    async fn read(&mut self) -> io::Result<Packet> {
        loop {
            if let Some(packet) = Packet::decode(&self.input).map_err(io::Error::other)? {
                self.input.drain(..packet.encode_len().map_err(io::Error::other)?);
                return Ok(packet);
            }
            if self.socket.read_buf(&mut self.input).await? == 0 {
                return Ok(Packet::Disconnect);
            }
        }
    }

    async fn write(&mut self, packet: Packet) -> io::Result<()> {
        self.socket.write_all(packet.encode().map_err(io::Error::other)?.as_ref()).await?;
        self.socket.flush().await
    }

    async fn converse(&mut self, inbox: &mut UnboundedReceiver<Message>) -> io::Result<()> {
        self.write(Connack::new(false, ConnectReturnCode::Accepted).into()).await?;
        loop {
            let answer = tokio::select! {
                Some(message) = inbox.recv() => self.forward(message),
                packet = self.read() => match packet? {
                    Packet::Subscribe(request) => Suback::new(request.pid, vec![SubscribeReturnCode::MaxLevel1]).into(),
                    Packet::Pingreq => Packet::Pingresp,
                    Packet::Puback(id) => {
                        self.settle(id).await;
                        continue;
                    }
                    _ => return self.socket.shutdown().await,
                },
            };
            self.write(answer).await?;
        }
    }

    fn forward(&mut self, message: Message) -> Packet {
        self.last_id += 1;
        let topic = TopicName::try_from("message").expect("it has no wildcard");
        let publish = Publish::new(QosPid::Level1(self.last_id), topic, message.data.clone().into());
        let publish = Publish { dup: message.redelivered, ..publish };
        self.unacknowledged.push_back((self.last_id, message));
        publish.into()
    }

    async fn settle(&mut self, id: Pid) {
        let place = self.unacknowledged.iter().position(|(its_id, _)| *its_id == id);
        if let Some((_, message)) = place.and_then(|place| self.unacknowledged.remove(place)) {
            acknowledge(&message).await;
        }
    }
}
