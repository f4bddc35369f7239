//! Request-and-reply work through lapin: declaring, counting and deleting a topology.

use std::cell::Cell;
use std::fmt::Display;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::protocol::AMQPErrorKind;
use lapin::protocol::AMQPSoftError::{self, ACCESSREFUSED, NOTFOUND, RESOURCELOCKED};
use lapin::tcp::AsyncTcpStream;
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind, ExchangeKind};
use serde_json::{Map, Value};
use tokio::time::timeout;

use crate::error::{Context, Result};
use crate::protocol::amqp::field_table;
use crate::topology::{Binding, Namespace, Queue, Topology};
use crate::transport::Endpoint;

/// For any one request.
const REPLY_DEADLINE: Duration = Duration::from_secs(180);
const CONNECT_DEADLINE: Duration = Duration::from_secs(15);
/// A broker that is closing tens of thousands of channels can miss handshakes for minutes.
const BUSY_BROKER_PATIENCE: Duration = Duration::from_secs(180);
const CLOSE_DEADLINE: Duration = Duration::from_secs(5);
/// lapin starts a thread for each connection, so there are few, with several channels each.
pub const LEAST_CONNECTIONS: usize = 2;
pub const CHANNELS_PER_CONNECTION: usize = 8;

/// Waits for the broker's reply to a request.
pub async fn reply<T>(action: impl Display, request: impl Future<Output = lapin::Result<T>>) -> Result<T> {
    reply_within(REPLY_DEADLINE, action, request).await
}

async fn reply_within<T>(
    deadline: Duration,
    action: impl Display,
    request: impl Future<Output = lapin::Result<T>>,
) -> Result<T> {
    let late = |_| format!("no reply in {} s", deadline.as_secs());
    let answer = timeout(deadline, request).await.map_err(late).cannot(&action)?;
    let denied = answer.as_ref().err().and_then(refusal) == Some(ACCESSREFUSED);
    let help = "give the user configure, write and read permission, or choose a --prefix that its permissions cover";
    answer.cannot(action).map_err(|error| if denied { error.help(help) } else { error })
}

fn refusal(error: &lapin::Error) -> Option<AMQPSoftError> {
    let ErrorKind::ProtocolError(error) = error.kind() else { return None };
    let AMQPErrorKind::Soft(refusal) = error.kind() else { return None };
    Some(refusal.clone())
}

pub async fn connect(endpoint: &Endpoint) -> Result<Connection> {
    let (tls, host) = (endpoint.tls.clone(), endpoint.host().to_owned());
    let dial = async move |uri: lapin::uri::AMQPUri, runtime| {
        let address = async_rs::Runtime::to_socket_addrs(&runtime, (host.clone(), uri.authority.port));
        let plain = AsyncTcpStream::connect(&runtime, address).await?;
        Ok(match &tls {
            Some(config) => plain.into_rustls(&config.clone().into(), &host).await?,
            None => plain,
        })
    };
    let properties = ConnectionProperties::default().with_connection_name("queuecost".into());
    let connecting = async {
        Connection::connector(endpoint.uri.clone(), lapin::runtime::default_runtime()?, dial, properties).await
    };
    reply_within(CONNECT_DEADLINE, format!("connect to {endpoint}"), connecting).await
}

pub async fn open_channel(connection: &Connection) -> Result<Channel> {
    reply("open a channel", connection.create_channel()).await
}

pub(super) async fn close_channel(channel: &Channel) -> Result<()> {
    reply("close a channel", channel.close(200, "done".into())).await
}

pub async fn close(connection: &Connection) {
    let _ = timeout(CLOSE_DEADLINE, connection.close(200, "done".into())).await;
}

/// A queue that the broker deletes when this connection ends, so it shows that its owner lives.
pub async fn declare_exclusive(channel: &Channel, name: &str, namespace: Option<&Namespace>) -> Result<()> {
    let options = QueueDeclareOptions { exclusive: true, ..Default::default() };
    let mut arguments = namespace.map(Namespace::queue_arguments).unwrap_or_default();
    arguments.insert("x-queue-type".to_owned(), "classic".into());
    let request = channel.queue_declare(name.into(), options, field_table(&arguments));
    reply(format!("declare {name}"), request).await.map(drop)
}

pub async fn declare_exchange(channel: &Channel, name: &str, kind: &str, arguments: &Map<String, Value>) -> Result<()> {
    let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
    let kind = ExchangeKind::Custom(kind.into());
    let request = channel.exchange_declare(name.into(), kind, options, field_table(arguments));
    let declared = reply(format!("declare exchange {name}"), request).await;
    let help = "enable the rabbitmq_consistent_hash_exchange plugin";
    declared.map_err(|error| if error.message.contains("exchange type") { error.help(help) } else { error })
}

pub async fn delete_exchange(channel: &Channel, name: &str) -> Result<()> {
    reply(format!("delete exchange {name}"), channel.exchange_delete(name.into(), Default::default())).await
}

pub async fn delete_queue(channel: &Channel, name: &str) -> Result<()> {
    reply(format!("delete {name}"), channel.queue_delete(name.into(), Default::default())).await.map(drop)
}

async fn declare_queue(channel: &Channel, queue: &Queue) -> Result<()> {
    let options = QueueDeclareOptions { durable: queue.durable, ..Default::default() };
    let request = channel.queue_declare(queue.name.as_str().into(), options, field_table(&queue.arguments));
    reply(format!("declare {}", queue.name), request).await.map(drop)
}

async fn bind(channel: &Channel, binding: &Binding) -> Result<()> {
    let [queue, exchange, key] = [&binding.queue, &binding.exchange, &binding.key].map(|name| name.as_str().into());
    let request = channel.queue_bind(queue, exchange, key, Default::default(), Default::default());
    reply(format!("bind {}", binding.queue), request).await
}

/// The broker closes the channel if the queue is absent or exclusive to another connection, so the channel is renewed.
async fn look_up(connection: &Connection, channel: &mut Channel, name: &str) -> Result<Count> {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    let asking = async {
        match channel.queue_declare(name.into(), passive, Default::default()).await {
            Err(error) if matches!(refusal(&error), Some(NOTFOUND | RESOURCELOCKED)) => Ok(None),
            answer => answer.map(Some),
        }
    };
    if let Some(queue) = reply(format!("look up {name}"), asking).await? {
        return Ok(Count { messages: queue.message_count().into(), absent: 0 });
    }
    *channel = open_channel(connection).await?;
    Ok(Count { messages: 0, absent: 1 })
}

#[derive(Debug, Clone, Copy, Default, derive_more::Add)]
pub struct Count {
    /// Those that are ready.
    pub messages: u64,
    /// Queues that do not exist.
    pub absent: u32,
}

/// A few connections, spread evenly over the nodes, that work through many requests at once.
pub struct Admin {
    connections: Vec<Connection>,
}

impl Admin {
    pub async fn open(endpoints: &[Endpoint]) -> Result<Self> {
        let count = LEAST_CONNECTIONS.next_multiple_of(endpoints.len());
        let deadline = Instant::now() + BUSY_BROKER_PATIENCE;
        let connect_patiently = async |endpoint| loop {
            let asked_at = Instant::now();
            match connect(endpoint).await {
                // A refusal comes at once; only a failure that took long is the broker being busy.
                Err(_) if asked_at.elapsed() > CONNECT_DEADLINE / 2 && Instant::now() < deadline => {}
                outcome => return outcome,
            }
        };
        Ok(Self { connections: try_join_all(endpoints.iter().cycle().take(count).map(connect_patiently)).await? })
    }

    pub async fn close(self) {
        join_all(self.connections.iter().map(close)).await;
    }

    /// Does `work` for each index. Index `i` goes to node `i` modulo the node count, which spreads queue leaders.
    async fn each(
        &self,
        indices: Range<u32>,
        work: impl AsyncFn(&Connection, &mut Channel, u32) -> Result<()>,
    ) -> Result<()> {
        let channels = usize::from(self.connections[0].configuration().channel_max().div_ceil(2));
        let workers = self.connections.len() * channels.min(CHANNELS_PER_CONNECTION);
        let worker = async |first: u32| {
            let connection = &self.connections[first as usize % self.connections.len()];
            let mut channel = open_channel(connection).await?;
            for index in (first..indices.end).step_by(workers) {
                work(connection, &mut channel, index).await?;
            }
            close_channel(&channel).await
        };
        try_join_all(indices.clone().take(workers).map(worker)).await.map(drop)
    }

    /// Declares the exchange and the side queues.
    pub async fn declare_frame(&self, topology: &Topology) -> Result<()> {
        let arguments = topology.exchange_arguments();
        self.each(0..1, async |_, channel, _| {
            if topology.destination() == topology.exchange() {
                declare_exchange(channel, &topology.exchange(), topology.exchange_type(), &arguments).await?;
            }
            for queue in topology.side_queues() {
                declare_exchange(channel, &queue.name, "fanout", &arguments).await?;
                declare_queue(channel, &queue).await?;
                bind(channel, &Binding { queue: queue.name.clone(), exchange: queue.name, key: String::new() }).await?;
            }
            Ok(())
        })
        .await
    }

    pub async fn declare_queues(&self, topology: &Topology, queues: Range<u32>) -> Result<()> {
        self.each(queues, async |_, channel, queue| declare_queue(channel, &topology.queue(queue)).await).await
    }

    pub async fn bind(&self, topology: &Topology, bindings: Range<u32>) -> Result<()> {
        self.each(bindings, async |_, channel, index| match topology.is_bound_by_subscriber(index) {
            true => Ok(()),
            false => bind(channel, &topology.binding(index)).await,
        })
        .await
    }

    pub async fn count(&self, queues: u32, name: impl Fn(u32) -> String) -> Result<Count> {
        let found = Cell::new(Count::default());
        let add = |count: Count| found.update(|so_far| so_far + count);
        self.each(0..queues, async |connection, channel, queue| {
            look_up(connection, channel, &name(queue)).await.map(add)
        })
        .await?;
        Ok(found.get())
    }

    pub async fn delete_queues(&self, queues: u32, name: impl Fn(u32) -> String) -> Result<()> {
        self.each(0..queues, async |_, channel, queue| delete_queue(channel, &name(queue)).await).await
    }

    pub async fn delete_exchanges(&self, names: &[String]) -> Result<()> {
        let indices = 0..names.len() as u32;
        self.each(indices, async |_, channel, index| delete_exchange(channel, &names[index as usize]).await).await
    }

    /// Deletes all that the topology names, of its queues the first `declared`.
    pub async fn delete(&self, topology: &Topology, declared: u32) -> Result<()> {
        let mut side: Vec<_> = topology.side_queues().into_iter().map(|queue| queue.name).collect();
        self.delete_queues(declared, |queue| topology.queue_name(queue)).await?;
        self.delete_queues(topology.churn_count(), |arrival| topology.churn_queue(arrival).name).await?;
        self.delete_queues(side.len() as u32, |index| side[index as usize].clone()).await?;
        side.push(topology.exchange());
        self.delete_exchanges(&side).await
    }
}
