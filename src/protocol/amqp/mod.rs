//! AMQP 0-9-1, on the frames of `amq-protocol`.

mod arguments;
mod decoder;
mod encoder;
mod login;

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection, queue};
use serde_json::Map;

use super::contract::Protocol;
use super::output::Output;
use crate::client::{self, Closure, Command, Event};
use crate::error::{Error, Result};
use crate::topology::{Binding, Queue};
use crate::transport::Endpoint;
pub use arguments::field_table;
use decoder::{Decoder, Incoming, NotAmqp};
use encoder::Encoder;
use login::Login;

const NOT_FOUND: u16 = 404;
const PRECONDITION_FAILED: u16 = 406;
/// How RabbitMQ 4.2 closes a connection when it has routed a message to a queue, and then cannot find that queue.
const QUEUE_DELETED: &str = "RESOURCE_ERROR - failed to deliver message: {not_found,";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Channel {
    Closed,
    Open,
    /// We have asked to close it.
    Closing,
}

pub struct Amqp {
    decoder: Decoder,
    state: State,
}

struct State {
    encoder: Encoder,
    /// Present until it has logged in.
    login: Option<Box<Login>>,
    /// By number. The broker ends the connection over a frame on one that is closed.
    channels: Vec<Channel>,
}

fn closed_by_broker(close: &connection::Close) -> Error {
    let error = Error::run(format!("the broker closed the connection: {}", close.reply_text));
    match close.reply_code {
        403 => error.help("check the user name and password"),
        530 => error.help("check that the vhost exists, that the user may use it, and its limits"),
        _ => error,
    }
}

fn declaration(queue: &Queue) -> AMQPClass {
    AMQPClass::Queue(queue::AMQPMethod::Declare(queue::Declare {
        queue: queue.name.as_str().into(),
        durable: queue.durable,
        exclusive: queue.exclusive,
        auto_delete: queue.auto_delete,
        arguments: field_table(&queue.arguments),
        ..Default::default()
    }))
}

impl State {
    fn channel(&self, number: u16) -> Channel {
        self.channels.get(usize::from(number)).copied().unwrap_or(Channel::Closed)
    }

    fn set(&mut self, number: u16, state: Channel) {
        let at = usize::from(number);
        self.channels.resize(self.channels.len().max(at + 1), Channel::Closed);
        self.channels[at] = state;
    }

    fn hear(&mut self, incoming: Incoming) -> Result<Option<Event>> {
        use connection::AMQPMethod::{Blocked, Close, CloseOk, Unblocked};
        Ok(match incoming {
            Incoming::Delivered(channel, delivery, head) => {
                (self.channel(channel) == Channel::Open).then_some(Event::Delivered(channel, delivery, head))
            }
            Incoming::Returned(head) => Some(Event::Returned(head)),
            Incoming::Method(_, AMQPClass::Connection(Close(close))) => {
                if !close.reply_text.as_str().starts_with(QUEUE_DELETED) {
                    return Err(closed_by_broker(&close));
                }
                Some(Event::SentToDeletedQueue)
            }
            Incoming::Method(_, method) if let Some(login) = &mut self.login => {
                let server = login.hear(method, &mut self.encoder)?;
                self.login.take_if(|_| server.is_some());
                server.map(|server| Event::LoggedIn(server.into()))
            }
            Incoming::Method(_, AMQPClass::Connection(CloseOk(_))) => Some(Event::LoggedOut),
            Incoming::Method(_, AMQPClass::Connection(Blocked(_))) => Some(Event::Blocked(true)),
            Incoming::Method(_, AMQPClass::Connection(Unblocked(_))) => Some(Event::Blocked(false)),
            Incoming::Method(channel, method) => self.hear_channel(channel, method),
        })
    }

    fn hear_channel(&mut self, channel: u16, method: AMQPClass) -> Option<Event> {
        use basic::AMQPMethod::{Ack, Cancel, ConsumeOk, Nack, QosOk};
        use channel::AMQPMethod::{Close, CloseOk};
        let state = self.channel(channel);
        match method {
            // The broker may say it twice, and takes a second answer for an error.
            _ if state == Channel::Closed => None,
            AMQPClass::Channel(Close(close)) => {
                self.encoder.method(channel, AMQPClass::Channel(CloseOk(channel::CloseOk {})));
                (state == Channel::Open).then(|| {
                    self.set(channel, Channel::Closed);
                    let closure = match close.reply_code {
                        PRECONDITION_FAILED => Closure::Revoked,
                        NOT_FOUND => Closure::NoSuchQueue,
                        _ => Closure::Other,
                    };
                    Event::Closed { channel, closure, reason: close.reply_text.to_string() }
                })
            }
            AMQPClass::Channel(CloseOk(_)) => {
                self.set(channel, Channel::Closed);
                Some(Event::Closed { channel, closure: Closure::Revoked, reason: "the broker cancelled it".into() })
            }
            _ if state == Channel::Closing => None,
            AMQPClass::Basic(Ack(basic::Ack { delivery_tag: tag, multiple })) => {
                Some(Event::Confirmed { channel, tag, multiple, taken: true })
            }
            AMQPClass::Basic(Nack(basic::Nack { delivery_tag: tag, multiple, .. })) => {
                Some(Event::Confirmed { channel, tag, multiple, taken: false })
            }
            AMQPClass::Basic(QosOk(_)) => Some(Event::Opened(channel)),
            AMQPClass::Basic(ConsumeOk(_)) => Some(Event::Subscribed(channel)),
            // Closing the channel gives back what the consumer held.
            AMQPClass::Basic(Cancel(_)) => {
                self.set(channel, Channel::Closing);
                let close = channel::Close { reply_code: 200, ..Default::default() };
                self.encoder.method(channel, AMQPClass::Channel(Close(close)));
                Some(Event::Cancelled(channel))
            }
            AMQPClass::Queue(queue::AMQPMethod::DeclareOk(_)) => Some(Event::QueueDeclared),
            AMQPClass::Queue(queue::AMQPMethod::DeleteOk(_)) => Some(Event::QueueDeleted),
            _ => None,
        }
    }

    fn send(&mut self, command: Command) {
        use Command::*;
        use basic::AMQPMethod::Cancel;
        match command {
            Open { channel, .. } => self.set(channel, Channel::Open),
            Subscribe { channel, .. }
            | Publish(client::Publish { channel, .. })
            | OpenReplyQueue { channel, .. }
            | CloseReplyQueue { channel, .. }
            | Ack { channel, .. }
            | Reject { channel, .. }
            | DeclareQueue { channel, .. }
            | Bind { channel, .. }
            | DeleteQueue { channel, .. }
                if self.channel(channel) != Channel::Open =>
            {
                return;
            }
            _ => {}
        }
        let encoder = &mut self.encoder;
        match command {
            Publish(message) => encoder.publish(&message),
            Ack { channel, tag, multiple } => encoder.ack(channel, tag, multiple),
            // Not a nack: RabbitMQ 4.3 does not count those towards a delivery limit.
            Reject { channel, tag, requeue } => {
                encoder.basic(channel, basic::AMQPMethod::Reject(basic::Reject { delivery_tag: tag, requeue }))
            }
            Open { channel, prefetch: prefetch_count, confirms } => {
                encoder.method(channel, AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {})));
                if confirms {
                    let select = confirm::AMQPMethod::Select(confirm::Select { nowait: false });
                    encoder.method(channel, AMQPClass::Confirm(select));
                }
                encoder.basic(channel, basic::AMQPMethod::Qos(basic::Qos { prefetch_count, global: false }));
            }
            Subscribe { channel, queue, auto_ack: no_ack, from_start, number } => {
                let offset = from_start.then(|| ("x-stream-offset".to_owned(), "first".into()));
                let arguments = field_table(&Map::from_iter(offset));
                let consumer_tag = number.map(|number| number.to_string()).unwrap_or_default().into();
                let consume =
                    basic::Consume { queue: queue.into(), consumer_tag, no_ack, arguments, ..Default::default() };
                encoder.basic(channel, basic::AMQPMethod::Consume(consume));
            }
            DeclareQueue { channel, queue } => encoder.method(channel, declaration(queue)),
            Bind { channel, binding: Binding { queue, exchange, key } } => {
                let [queue, exchange, routing_key] = [queue, exchange, key].map(|name| name.as_str().into());
                let bind = queue::Bind { queue, exchange, routing_key, ..Default::default() };
                encoder.method(channel, AMQPClass::Queue(queue::AMQPMethod::Bind(bind)));
            }
            OpenReplyQueue { channel, queue } => {
                encoder.method(channel, declaration(queue));
                let (queue, consumer_tag) = (queue.name.as_str().into(), queue.name.as_str().into());
                let consume = basic::Consume { queue, consumer_tag, no_ack: true, ..Default::default() };
                encoder.basic(channel, basic::AMQPMethod::Consume(consume));
            }
            CloseReplyQueue { channel, queue } => {
                encoder.basic(channel, Cancel(basic::Cancel { consumer_tag: queue.into(), nowait: false }))
            }
            DeleteQueue { channel, queue } => {
                let delete = queue::Delete { queue: queue.into(), ..Default::default() };
                encoder.method(channel, AMQPClass::Queue(queue::AMQPMethod::Delete(delete)));
            }
            Heartbeat => encoder.frame(&AMQPFrame::Heartbeat),
            LogOut => {
                let close = connection::Close { reply_code: 200, reply_text: "done".into(), class_id: 0, method_id: 0 };
                encoder.method(0, AMQPClass::Connection(connection::AMQPMethod::Close(close)));
            }
        }
    }
}

impl Protocol for Amqp {
    type Session = ();

    fn new(endpoint: &Endpoint, (): &()) -> Self {
        let mut encoder = Encoder::default();
        let login = Some(Login::begin(endpoint, &mut encoder).into());
        Self { decoder: Decoder::default(), state: State { encoder, login, channels: Vec::new() } }
    }

    fn encode(&mut self, command: Command) {
        self.state.send(command);
    }

    fn decode(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> Result<()> {
        let mut outcome = Ok(());
        let decoded = self.decoder.feed(bytes, &mut |incoming| match self.state.hear(incoming) {
            Ok(event) => events.extend(event),
            Err(error) => outcome = Err(error),
        });
        outcome.and(decoded.map_err(|NotAmqp| Error::run("the answer is not AMQP 0-9-1")))
    }

    fn output(&mut self) -> &mut Output {
        &mut self.state.encoder.output
    }

    fn waiting_bytes(&self) -> usize {
        self.state.encoder.output.waiting_bytes()
    }

    fn explain(&self, error: Error) -> Error {
        match &self.state.login {
            Some(login) if !login.was_greeted() && error.help.is_none() => error.help(login::WRONG_PORT),
            _ => error,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn closed_with(reply_text: &str) -> Result<Option<Event>> {
        let close = connection::Close { reply_code: 506, reply_text: reply_text.into(), class_id: 60, method_id: 40 };
        let mut state = State { encoder: Encoder::default(), login: None, channels: Vec::new() };
        state.hear(Incoming::Method(0, AMQPClass::Connection(connection::AMQPMethod::Close(close))))
    }

    /// The words are RabbitMQ 4.2.5's. It needs a race to say the first, so no test can make it.
    #[test]
    fn only_a_close_over_a_deleted_queue_is_no_error() {
        let deleted =
            "RESOURCE_ERROR - failed to deliver message: {not_found,\n    {resource,<<\"/\">>,queue,<<\"q\">>}}";
        assert_eq!(closed_with(deleted), Ok(Some(Event::SentToDeletedQueue)));
        let other = "RESOURCE_ERROR - Stream not found for queue 'q' in vhost '/'";
        assert_eq!(closed_with(other).unwrap_err().message, format!("the broker closed the connection: {other}"));
    }
}
