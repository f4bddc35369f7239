//! A share's control queue: an exclusive queue, which exists exactly as long as the share does.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use lapin::options::{BasicConsumeOptions, BasicPublishOptions};
use lapin::{Channel, Connection, Consumer};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::broker::Existing;
use crate::broker::admin::{self, reply};
use crate::client::{Counters, Report};
use crate::error::{Context, Error, Result};
use crate::rabbitmq::Bounds;
use crate::run::generators::Step;
use crate::run::samples::Traffic;
use crate::scenario::Workload;
use crate::topology::{Namespace, Share};

/// The broker drops a frozen share's connection, and so its control queue, after two or three of these.
const HEARTBEAT_S: u16 = 10;
/// How often a waiting share makes sure that the one it waits for still lives.
pub const PING_INTERVAL: Duration = Duration::from_secs(1);

/// What the shares of one run have agreed on by their command lines.
#[derive(Debug, Clone)]
pub struct Sharing {
    pub run_id: String,
    pub share: Share,
    /// How long a share waits for the others to start.
    pub patience: Duration,
}

impl Sharing {
    pub(super) fn late(&self, shares: impl std::fmt::Display) -> Error {
        Error::run(format!("share {shares} did not start within {} s", self.patience.as_secs()))
            .help("start every share, or raise --share-timeout")
    }
}

pub fn gone(share: u32) -> Error {
    Error::run(format!("share {share} has died or lost its connection"))
}

/// Differs if two shares would not plan the same messages.
pub fn fingerprint(workloads: &[Workload], share: Share) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(format!("{} {}", env!("CARGO_PKG_VERSION"), share.count).as_bytes());
    for group in workloads.iter().flat_map(|workload| &workload.groups) {
        checksum.update(format!("{:?} {} {:?}", group.name, group.settings(), group.clients.list).as_bytes());
    }
    checksum.finalize()
}

/// Another share's answer to a step, by group.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Answer {
    pub counters: Vec<Counters>,
    pub results: Option<(Vec<Report>, Traffic)>,
}

/// What a share needs in order to take part in one run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Beginning {
    pub scenario: String,
    pub vhost: String,
    pub namespace: Option<Namespace>,
    /// For each group.
    pub bounds: Vec<Bounds>,
    /// The leader's time since the run began, so that every share counts from the same moment.
    pub elapsed: Duration,
}

/// A ping shows that the sender lives, and whether the control queue is there.
#[derive(Debug, Serialize, Deserialize)]
pub enum Control {
    Ping,
    Hello { share: u32, fingerprint: u32 },
    Begin(Beginning),
    Perform { number: u64, step: Step },
    Done { share: u32, number: u64, answer: Box<Answer> },
    Failed { share: u32, cause: String },
    End { complete: bool },
}

pub struct ControlQueue {
    connection: Connection,
    channel: Channel,
    messages: Mutex<Consumer>,
    stem: String,
    heard_at: Cell<Instant>,
}

impl ControlQueue {
    pub async fn open(existing: &Existing, sharing: &Sharing) -> Result<Self> {
        let mut endpoint = existing.address.endpoints()?.remove(0);
        endpoint.uri.query.heartbeat = Some(HEARTBEAT_S);
        let connection = admin::connect(&endpoint).await?;
        let channel = admin::open_channel(&connection).await?;
        let stem = format!("{}.{}.share", existing.prefix, sharing.run_id);
        let own = format!("{stem}.{}", sharing.share.index);
        let namespace = Namespace { prefix: format!("{stem}."), owner: sharing.run_id.clone() };
        let twice = Error::run(format!("share {} of run {} is already running", sharing.share.index, sharing.run_id));
        match admin::declare_exclusive(&channel, &own, Some(&namespace)).await {
            Err(error) if error.message.contains("RESOURCE_LOCKED") => {
                Err(twice.help("give each run its own --run-id"))
            }
            declared => declared,
        }?;
        reply("turn confirms on", channel.confirm_select(Default::default())).await?;
        let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let consuming = channel.basic_consume(own.into(), "".into(), options, Default::default());
        let messages = reply("read the control queue", consuming).await?;
        Ok(Self { connection, channel, messages: messages.into(), stem, heard_at: Instant::now().into() })
    }

    /// False if that share has no control queue.
    pub async fn send(&self, share: u32, message: &Control) -> Result<bool> {
        let body = serde_json::to_vec(message).cannot("encode a message")?;
        let (queue, options) =
            (format!("{}.{share}", self.stem), BasicPublishOptions { mandatory: true, immediate: false });
        let sent = async {
            self.channel.basic_publish("".into(), queue.into(), options, &body, Default::default()).await?.await
        };
        let confirmation = reply(format!("write to share {share}"), sent).await?;
        Ok(confirmation.is_ack() && confirmation.take_message().is_none())
    }

    pub async fn receive(&self) -> Result<Control> {
        loop {
            let delivery = self.messages.lock().await.next().await;
            let delivery = delivery.ok_or_else(|| Error::run("the broker closed this share's control queue"))?;
            self.heard_at.set(Instant::now());
            match serde_json::from_slice(&delivery.cannot("read the control queue")?.data) {
                Ok(Control::Ping) | Err(_) => {}
                Ok(message) => return Ok(message),
            }
        }
    }

    /// Since any message came, even a ping.
    pub fn silence(&self) -> Duration {
        self.heard_at.get().elapsed()
    }

    pub async fn close(&self) {
        admin::close(&self.connection).await;
    }
}
