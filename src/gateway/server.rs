//! The gateway's process. It listens on loopback, and ends with its standard input, however the run ends.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use futures_util::StreamExt;
use lapin::{Channel, Connection, Consumer};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::desktop;
use super::orders::{Order, Settings};
use super::router::Router;
use crate::broker::admin::{self, reply};
use crate::error::{Context, Error, Result};
use crate::transport::{Certificates, websocket};

/// Its side of the broker.
#[derive(Default)]
struct Upstream {
    connections: Vec<Connection>,
    /// Each with its queue, until it is consumed.
    channels: Vec<(Channel, String)>,
    /// Each ends only if it fails.
    consumers: JoinSet<Error>,
}

pub async fn serve() -> Result<()> {
    let mut lines = BufReader::new(stdin()).lines();
    let first = lines.next_line().await.cannot("read the gateway's settings")?.unwrap_or_default();
    let settings: Settings = serde_json::from_str(&first)
        .map_err(|_| Error::input("only a run can start a gateway").help("add [gateway] to a scenario"))?;
    let tls = settings.certificates.as_ref().map(Certificates::server_config).transpose()?.map(TlsAcceptor::from);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.cannot("listen on loopback")?;
    println!("{}", listener.local_addr().cannot("listen on loopback")?.port());

    let (router, mut upstream) = (Arc::new(Router::new(settings.offline)), Upstream::default());
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                let (socket, _) = accepted.cannot("accept a client")?;
                tokio::spawn(admit(socket, tls.clone(), settings.path.clone(), router.clone()));
            }
            Some(ended) = upstream.consumers.join_next() => return Err(ended.cannot("consume")?),
            line = lines.next_line() => {
                let Ok(Some(line)) = line else { return Ok(()) };
                match serde_json::from_str(&line).cannot("read an order")? {
                    Order::Connect => upstream.connect(&settings).await?,
                    Order::Subscribe => upstream.subscribe(&router).await?,
                    Order::Disconnect => upstream.disconnect().await,
                }
                println!("{}", serde_json::json!(*router.dropped()));
            }
        }
    }
}

/// A client whose connection fails reports that itself.
async fn admit(socket: TcpStream, tls: Option<TlsAcceptor>, path: String, router: Arc<Router>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    // The handshakes are boxed so that a client does not keep room for them, nor one without TLS for TLS.
    let socket: Box<dyn crate::transport::Socket> = match tls {
        Some(tls) => Box::new(Box::pin(tls.accept(socket)).await?),
        None => Box::new(socket),
    };
    desktop::serve(Box::new(Box::pin(websocket::accept(path, socket)).await?), &router).await
}

impl Upstream {
    async fn connect(&mut self, settings: &Settings) -> Result<()> {
        let nodes = settings.broker.endpoints()?;
        for (queues, node) in settings.connections.iter().zip(nodes.iter().cycle()).skip(self.connections.len()) {
            let connection = admin::connect(&node.in_vhost(&settings.vhost)).await?;
            for queue in queues {
                let channel = admin::open_channel(&connection).await?;
                reply("set the prefetch", channel.basic_qos(settings.prefetch, Default::default())).await?;
                self.channels.push((channel, queue.clone()));
            }
            self.connections.push(connection);
        }
        Ok(())
    }

    async fn subscribe(&mut self, router: &Arc<Router>) -> Result<()> {
        for (channel, queue) in self.channels.drain(..) {
            let request =
                channel.basic_consume(queue.as_str().into(), "".into(), Default::default(), Default::default());
            let consumer = reply(format!("consume {queue}"), request).await?;
            self.consumers.spawn(consume(consumer, channel, queue, router.clone()));
        }
        Ok(())
    }

    async fn disconnect(&mut self) {
        self.consumers.shutdown().await;
        for connection in self.connections.drain(..) {
            admin::close(&connection).await;
        }
    }
}

/// The channel stays open as long as it is held.
async fn consume(mut consumer: Consumer, _channel: Channel, queue: String, router: Arc<Router>) -> Error {
    let cause = loop {
        match consumer.next().await {
            Some(Ok(message)) => router.route(message.into()).await,
            Some(Err(cause)) => break cause.to_string(),
            None => break "the broker cancelled it".to_owned(),
        }
    };
    Error::run(format!("the consumer of {queue} was stopped: {cause}"))
}
