//! Finds each message's client, and decides what becomes of one whose client is away.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use lapin::message::Delivery;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::orders::Dropped;
use crate::client::client_of;
use crate::scenario::Offline;

/// Boxed, because each client's channel keeps room for 32.
pub type Message = Box<Delivery>;

/// A client's messages wait in its inbox, which the router keeps while the client is away.
struct Inbox {
    sender: UnboundedSender<Message>,
    unattended: Option<UnboundedReceiver<Message>>,
}

impl Default for Inbox {
    fn default() -> Self {
        let (sender, receiver) = unbounded_channel();
        Self { sender, unattended: Some(receiver) }
    }
}

pub struct Router {
    offline: Offline,
    inboxes: Mutex<HashMap<u32, Inbox>>,
    dropped: Mutex<Dropped>,
}

/// An ack fails only with its connection, which the queue's consumer reports.
pub async fn acknowledge(message: &Message) {
    let _ = message.ack(Default::default()).await;
}

impl Router {
    pub fn new(offline: Offline) -> Self {
        Self { offline, inboxes: Mutex::default(), dropped: Mutex::default() }
    }

    fn inboxes(&self) -> MutexGuard<'_, HashMap<u32, Inbox>> {
        self.inboxes.lock().expect("no holder of the lock panics")
    }

    pub async fn route(&self, message: Message) {
        let client = message.data.first_chunk().map_or(u32::MAX, client_of);
        let unwanted = match self.inboxes().entry(client).or_default() {
            Inbox { unattended: Some(_), .. } if self.offline == Offline::Drop => Some(message),
            inbox => inbox.sender.send(message).err().map(|unsent| unsent.0),
        };
        if let Some(message) = unwanted {
            self.dropped().unsent += 1;
            acknowledge(&message).await;
        }
    }

    /// Absent if that client is connected already.
    pub fn arrive(&self, client: u32) -> Option<UnboundedReceiver<Message>> {
        self.inboxes().entry(client).or_default().unattended.take()
    }

    /// Takes back what a client had not acknowledged, and what it had not been sent.
    pub async fn leave(&self, client: u32, unacknowledged: Vec<Message>, mut inbox: UnboundedReceiver<Message>) {
        self.inboxes().remove(&client);
        for message in unacknowledged {
            if self.offline == Offline::Drop {
                self.dropped().unacknowledged.extend(message.data.first_chunk());
                acknowledge(&message).await;
            } else {
                self.route(message).await;
            }
        }
        while let Ok(message) = inbox.try_recv() {
            self.route(message).await;
        }
    }

    pub fn dropped(&self) -> MutexGuard<'_, Dropped> {
        self.dropped.lock().expect("no holder of the lock panics")
    }
}
