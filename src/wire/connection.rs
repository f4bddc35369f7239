//! One AMQP connection: its handshake, heartbeats, reads, writes and close.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use amq_protocol::frame::{AMQPFrame, ProtocolVersion};
use amq_protocol::protocol::{AMQPClass, channel, connection};
use amq_protocol::types::{AMQPValue, FieldTable};
use amq_protocol::uri::SASLMechanism;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

use super::decoder::{Decoder, NotAmqp};
use super::outbox::LARGEST_FRAME_BYTES;
use super::{Endpoint, Event, Outbox, field_table};
use crate::error::{Error, Result};
use crate::rabbitmq::Version;

const CLOSE_DEADLINE: Duration = Duration::from_secs(5);
/// Heartbeats go out at half their period; this many halves of silence mean that the broker is gone.
const SILENT_TICKS_ALLOWED: u8 = 4;

thread_local! {
    /// Reads are decoded at once, so all of a thread's connections can share one buffer.
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]);
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// What a broker says of itself in the handshake.
#[derive(Debug, Clone, Default)]
pub struct Server {
    pub version: String,
    pub erlang_version: String,
    pub cluster_name: String,
    pub channel_max: u16,
}

impl Server {
    pub fn series(&self) -> Version {
        Version::parse(&self.version)
    }
}

pub struct Connection {
    socket: Box<dyn Socket>,
    decoder: Decoder,
    pub outbox: Outbox,
    heartbeat: Option<Interval>,
    wrote_since_tick: bool,
    silent_ticks: u8,
}

fn failure(cause: &io::Error) -> Error {
    let error = Error::run(cause.to_string());
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => error.help(
            "give the broker's certificate authority with --tls-ca, and the host name that its certificate holds",
        ),
        Some(rustls::Error::AlertReceived(_)) => {
            error.help("if the broker wants a client certificate, give --tls-cert and --tls-key")
        }
        Some(_) => error.help("check that this is the broker's TLS port, usually 5671"),
        None if cause.kind() == io::ErrorKind::ConnectionRefused => {
            error.help("check that the broker runs and listens on this port")
        }
        None if cause.kind() == io::ErrorKind::AddrNotAvailable => {
            error.help("give more local addresses with --source-address")
        }
        None => error,
    }
}

fn closed_by_broker(close: &connection::Close) -> Error {
    let error = Error::run(format!("the broker closed the connection: {}", close.reply_text));
    match close.reply_code {
        403 => error.help("check the user name and password"),
        530 => error.help("check that the vhost exists, that the user may use it, and its limits"),
        _ => error,
    }
}

impl Connection {
    pub async fn open(endpoint: &Endpoint, deadline: Duration) -> Result<(Self, Server)> {
        let late = || {
            Error::run(format!("no AMQP handshake within {} s", deadline.as_secs()))
                .help("check the port, and that the broker has file descriptors left")
        };
        // Boxed, so that a task does not keep room for the handshake as long as it lives.
        let opened = Box::pin(timeout(deadline, Self::handshake(endpoint))).await.unwrap_or_else(|_| Err(late()));
        opened.map_err(|error| error.during(format_args!("cannot connect to {endpoint}")))
    }

    async fn dial(endpoint: &Endpoint) -> io::Result<Box<dyn Socket>> {
        let tcp = endpoint.dial().await?;
        let Some(config) = &endpoint.tls else {
            return Ok(Box::new(tcp));
        };
        let name = endpoint.host().to_owned().try_into().map_err(io::Error::other)?;
        Ok(Box::new(tokio_rustls::TlsConnector::from(config.clone()).connect(name, tcp).await?))
    }

    async fn handshake(endpoint: &Endpoint) -> Result<(Self, Server)> {
        use connection::AMQPMethod as Method;

        let socket = Self::dial(endpoint).await.map_err(|cause| failure(&cause))?;
        let mut link = Self {
            socket,
            decoder: Decoder::default(),
            outbox: Outbox::new(),
            heartbeat: None,
            wrote_since_tick: false,
            silent_ticks: 0,
        };
        let wrong_port = "check that this is the AMQP port, usually 5672, or 5671 with amqps://";
        let out_of_turn = || Error::run("the answer is not an AMQP 0-9-1 handshake").help(wrong_port);
        link.outbox.frame(&AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1()));
        let greeting =
            link.reply().await.map_err(|error| Error { help: error.help.or(Some(wrong_port.into())), ..error });
        let AMQPClass::Connection(Method::Start(start)) = greeting? else {
            return Err(out_of_turn());
        };
        let AMQPClass::Connection(Method::Tune(tune)) =
            link.request(0, AMQPClass::Connection(Method::StartOk(introduction(endpoint)))).await?
        else {
            return Err(out_of_turn());
        };
        let frame_max = if tune.frame_max == 0 { u32::MAX } else { tune.frame_max }.min(LARGEST_FRAME_BYTES as u32);
        let heartbeat = endpoint.uri.query.heartbeat.unwrap_or(tune.heartbeat);
        link.outbox.frame_bytes = frame_max as usize;
        link.outbox.method(
            0,
            AMQPClass::Connection(Method::TuneOk(connection::TuneOk {
                channel_max: tune.channel_max,
                frame_max,
                heartbeat,
            })),
        );
        link.request(
            0,
            AMQPClass::Connection(Method::Open(connection::Open { virtual_host: endpoint.uri.vhost.as_str().into() })),
        )
        .await?;
        link.heartbeat = (heartbeat > 0).then(|| {
            let half = Duration::from_secs(heartbeat.into()) / 2;
            let mut ticks = interval_at(Instant::now() + half, half);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks
        });
        let property = |name: &str| {
            start
                .server_properties
                .inner()
                .get(name)
                .and_then(AMQPValue::as_long_string)
                .map(ToString::to_string)
                .unwrap_or_default()
        };
        let server = Server {
            version: property("version"),
            erlang_version: property("platform").trim_start_matches("Erlang/OTP ").to_owned(),
            cluster_name: property("cluster_name"),
            channel_max: if tune.channel_max == 0 { u16::MAX } else { tune.channel_max },
        };
        Ok((link, server))
    }

    /// Sends a method and waits for the answer, on a connection that carries nothing else.
    pub async fn request(&mut self, channel: u16, method: AMQPClass) -> Result<AMQPClass> {
        self.outbox.method(channel, method);
        match self.reply().await? {
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => {
                Err(Error::run(format!("the broker refused: {}", close.reply_text)))
            }
            reply => Ok(reply),
        }
    }

    async fn reply(&mut self) -> Result<AMQPClass> {
        let mut reply = None;
        loop {
            self.exchange(|event, _| {
                if let Event::Method(_, method) = event {
                    reply.get_or_insert(method);
                }
            })
            .await?;
            if let Some(reply) = reply {
                return Ok(reply);
            }
        }
    }

    /// Writes what is waiting and reads what has come. Returns once something was read, or the
    /// outbox has emptied. Safe to cancel.
    pub async fn exchange(&mut self, mut on_event: impl FnMut(Event, &mut Outbox)) -> Result<()> {
        poll_fn(|context| {
            self.poll_heartbeat(context)?;
            let had_output = self.outbox.waiting_bytes() > 0;
            self.wrote_since_tick |= had_output;
            let flushed = self.outbox.poll_flush(context, &mut self.socket);
            // Read even after a failed write: the broker's last words say why.
            let read = self.poll_read(context, &mut on_event)?;
            match flushed {
                _ if read.is_ready() => Poll::Ready(Ok(())),
                Poll::Ready(Err(cause)) => Poll::Ready(Err(failure(&cause))),
                Poll::Ready(Ok(())) if had_output => Poll::Ready(Ok(())),
                _ => Poll::Pending,
            }
        })
        .await
    }

    fn poll_heartbeat(&mut self, context: &mut Context) -> Result<()> {
        while self.heartbeat.as_mut().is_some_and(|ticks| ticks.poll_tick(context).is_ready()) {
            self.silent_ticks += 1;
            if self.silent_ticks > SILENT_TICKS_ALLOWED {
                return Err(Error::run("the broker stopped sending heartbeats"));
            }
            if !std::mem::take(&mut self.wrote_since_tick) {
                self.outbox.frame(&AMQPFrame::Heartbeat);
            }
        }
        Ok(())
    }

    fn poll_read(&mut self, context: &mut Context, on_event: &mut impl FnMut(Event, &mut Outbox)) -> Poll<Result<()>> {
        READ_BUFFER.with_borrow_mut(|buffer| {
            let mut buffer = ReadBuf::new(buffer);
            std::task::ready!(Pin::new(&mut *self.socket).poll_read(context, &mut buffer))
                .map_err(|cause| failure(&cause))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Err(Error::run("the broker dropped the connection")));
            }
            self.silent_ticks = 0;
            let mut outcome = Ok(());
            let decoded = self.decoder.feed(buffer.filled(), &mut |event| match event {
                Event::Method(_, AMQPClass::Connection(connection::AMQPMethod::Close(close))) => {
                    outcome = Err(closed_by_broker(&close))
                }
                event => on_event(event, &mut self.outbox),
            });
            Poll::Ready(outcome.and(decoded.map_err(|NotAmqp| Error::run("the answer is not AMQP 0-9-1"))))
        })
    }

    /// Says goodbye, passing on what still arrives. A broker that does not answer is left anyway.
    pub async fn close(mut self, mut on_event: impl FnMut(Event)) {
        let close = connection::Close { reply_code: 200, reply_text: "done".into(), class_id: 0, method_id: 0 };
        self.outbox.method(0, AMQPClass::Connection(connection::AMQPMethod::Close(close)));
        let mut open = true;
        let farewell = async {
            while open {
                self.exchange(|event, _| match event {
                    Event::Method(_, AMQPClass::Connection(connection::AMQPMethod::CloseOk(_))) => open = false,
                    event => on_event(event),
                })
                .await?;
            }
            Result::<()>::Ok(())
        };
        let _ = timeout(CLOSE_DEADLINE, farewell).await;
    }

    /// Leaves as a crashed process does, with no goodbye. What was written before still arrives.
    pub async fn abandon(mut self) {
        let leave = async {
            poll_fn(|context| self.outbox.poll_flush(context, &mut self.socket)).await?;
            self.socket.shutdown().await?;
            tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await
        };
        let _ = timeout(CLOSE_DEADLINE, leave).await;
    }
}

fn introduction(endpoint: &Endpoint) -> connection::StartOk {
    let capabilities = [
        "publisher_confirms",
        "basic.nack",
        "consumer_cancel_notify",
        "connection.blocked",
        "authentication_failure_close",
    ];
    let mut client_properties = FieldTable::default();
    client_properties.insert("product".into(), AMQPValue::LongString("queuecost".into()));
    let capabilities = capabilities.into_iter().map(|name| (name.to_owned(), true.into())).collect();
    client_properties.insert("capabilities".into(), AMQPValue::FieldTable(field_table(&capabilities)));
    let login = &endpoint.uri.authority.userinfo;
    let (mechanism, response) = match endpoint.uri.query.auth_mechanism {
        Some(SASLMechanism::External) => ("EXTERNAL", String::new()),
        _ => ("PLAIN", format!("\0{}\0{}", login.username, login.password)),
    };
    connection::StartOk {
        client_properties,
        mechanism: mechanism.into(),
        response: response.into(),
        locale: "en_US".into(),
    }
}
