//! What a client can ask of its connection, and what it hears back, in the words of no one protocol.

use super::message::Head;
use crate::error::Error;
use crate::rabbitmq::Server;
use crate::topology::{Binding, Queue};

/// A message of `size` bytes: the head, then zeros.
#[derive(Debug, Clone, Copy)]
pub struct Publish<'a> {
    pub channel: u16,
    pub exchange: &'a str,
    pub key: &'a [u8],
    pub persistent: bool,
    /// It is to be `Returned` if no queue takes it.
    pub mandatory: bool,
    pub priority: Option<u8>,
    pub reply_to: Option<&'a str>,
    pub head: &'a Head,
    pub size: usize,
}

#[derive(Debug, Clone, Copy)]
pub enum Command<'a> {
    /// Answered by `Opened`. A prefetch of 0 is unlimited.
    Open {
        channel: u16,
        prefetch: u16,
        confirms: bool,
    },
    /// Answered by `Subscribed`. `from_start` is for a stream. `number` tells the consumers of one channel apart.
    Subscribe {
        channel: u16,
        queue: &'a str,
        auto_ack: bool,
        from_start: bool,
        number: Option<u16>,
    },
    Publish(Publish<'a>),
    Ack {
        channel: u16,
        tag: u64,
        multiple: bool,
    },
    Reject {
        channel: u16,
        tag: u64,
        requeue: bool,
    },
    DeclareQueue {
        channel: u16,
        queue: &'a Queue,
    },
    Bind {
        channel: u16,
        binding: &'a Binding,
    },
    DeleteQueue {
        channel: u16,
        queue: &'a str,
    },
    /// Declares a queue that lasts as long as this subscription to it, which has no acks. Answered by `Subscribed`.
    OpenReplyQueue {
        channel: u16,
        queue: &'a Queue,
    },
    CloseReplyQueue {
        channel: u16,
        queue: &'a str,
    },
    Heartbeat,
    LogOut,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Delivery {
    pub tag: u64,
    /// The number that its consumer subscribed with, or else 0.
    pub consumer: u16,
    pub redelivered: bool,
    pub by_default_exchange: bool,
    /// The routing key, if it is a number.
    pub key_number: Option<u32>,
    pub reply_to: Option<Box<str>>,
}

/// Why the broker closed a channel.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Closure {
    /// It took the messages back, as the consumer timeout does.
    Revoked,
    NoSuchQueue,
    Other,
}

/// A number alone is a channel's.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    LoggedIn(Box<Server>),
    LoggedOut,
    /// The connection is gone, or could not be made.
    Lost(Box<Error>),
    /// The broker has closed the connection, because a queue was deleted as a message from here was entering it.
    SentToDeletedQueue,
    /// Some bytes came, whether or not they made an event.
    Read,
    /// Some bytes went.
    Written,
    Opened(u16),
    Subscribed(u16),
    QueueDeclared,
    QueueDeleted,
    Delivered(u16, Delivery, Head),
    Returned(Head),
    /// The broker took, or refused, the publish with this tag, or all up to it.
    Confirmed {
        channel: u16,
        tag: u64,
        multiple: bool,
        taken: bool,
    },
    /// An alarm has begun or ended.
    Blocked(bool),
    /// The broker has stopped this channel's consumer. `Closed` follows.
    Cancelled(u16),
    Closed {
        channel: u16,
        closure: Closure,
        reason: String,
    },
}

/// One connection, or the lack of one.
pub trait Link {
    /// Drops any connection, and makes one to this node, counted round the nodes. `LoggedIn` or `Lost` follows.
    fn connect(&mut self, node: usize);
    fn send(&mut self, command: Command);
    /// What has been sent and is not yet written.
    fn waiting_bytes(&self) -> usize;
    /// Writes what is waiting and then ends as a crashed process does, with no goodbye. `Lost` follows.
    fn hang_up(&mut self);
    fn disconnect(&mut self);
    /// Where it last connected to.
    fn address(&self) -> String;
}
