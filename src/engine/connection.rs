//! A client's link to the broker: a socket, and a protocol over it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::timeout;

use crate::client::{Command, Event, Link, no_handshake};
use crate::error::{Error, Result};
use crate::protocol::{Output, Protocol};
use crate::rabbitmq::Server;
use crate::transport::{self, Endpoint, Registration, Socket, failure};

thread_local! {
    /// Reads are decoded at once, so all of a thread's connections can share one buffer.
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 << 10]);
}

enum State<P> {
    Closed,
    Dialling(BoxFuture<'static, io::Result<Box<dyn Socket>>>),
    /// `writing` lasts until the socket's own buffer, which TLS and WebSocket have, is empty too.
    Open {
        socket: Box<dyn Socket>,
        protocol: P,
        writing: bool,
        hanging_up: bool,
    },
}

pub struct Connection<P: Protocol> {
    endpoints: Arc<[Endpoint]>,
    session: P::Session,
    /// Absent, tokio drives its sockets.
    registration: Option<Arc<Registration>>,
    node: usize,
    state: State<P>,
    /// When the bytes behind the last events had arrived, if the kernel said.
    pub arrived: Option<SystemTime>,
}

fn poll_write(output: &mut Output, socket: &mut Box<dyn Socket>, context: &mut Context) -> Poll<io::Result<()>> {
    let mut socket = Pin::new(socket);
    while output.waiting_bytes() > 0 {
        let written = match output.whole() {
            Some(bytes) => ready!(socket.as_mut().poll_write(context, bytes))?,
            None => ready!(socket.as_mut().poll_write_vectored(context, &output.pieces()))?,
        };
        if written == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        output.advance(written);
    }
    socket.poll_flush(context)
}

/// Reads all that has come, or a buffer's worth. False at the end of the stream.
fn read(socket: &mut Box<dyn Socket>, context: &mut Context, buffer: &mut ReadBuf) -> io::Result<bool> {
    while let before = buffer.filled().len()
        && buffer.remaining() > 0
        && Pin::new(&mut *socket).poll_read(context, buffer)?.is_ready()
    {
        if buffer.filled().len() == before {
            return Ok(false);
        }
    }
    Ok(true)
}

impl<P: Protocol> Connection<P> {
    pub fn new(endpoints: Arc<[Endpoint]>, session: P::Session, registration: Option<Arc<Registration>>) -> Self {
        Self { endpoints, session, registration, node: 0, state: State::Closed, arrived: None }
    }

    /// Waits for some events. Safe to cancel.
    pub async fn events(&mut self) -> Vec<Event> {
        poll_fn(|context| {
            let mut events = Vec::new();
            self.poll_events(context, &mut events);
            if events.is_empty() { Poll::Pending } else { Poll::Ready(events) }
        })
        .await
    }

    /// Writes what is waiting, and reads what has come.
    pub fn poll_events(&mut self, context: &mut Context, events: &mut Vec<Event>) {
        if let Err(error) = self.exchange(context, events) {
            let error = match std::mem::replace(&mut self.state, State::Closed) {
                State::Open { protocol, .. } => protocol.explain(error),
                _ => error,
            };
            events.push(Event::Lost(error.into()));
        }
    }

    fn exchange(&mut self, context: &mut Context, events: &mut Vec<Event>) -> Result<()> {
        if let State::Dialling(dialling) = &mut self.state
            && let Poll::Ready(socket) = dialling.as_mut().poll(context)
        {
            let (socket, protocol) = (socket.map_err(failure)?, P::new(&self.endpoints[self.node], &self.session));
            self.state = State::Open { socket, protocol, writing: false, hanging_up: false };
        }
        let State::Open { socket, protocol, writing, hanging_up } = &mut self.state else {
            return Ok(());
        };
        protocol.take_answers(events);
        *writing |= protocol.waiting_bytes() > 0;
        let mut written = poll_write(protocol.output(), socket, context);
        if let Poll::Ready(Ok(())) = written {
            events.extend(std::mem::take(writing).then_some(Event::Written));
            if *hanging_up {
                written = Pin::new(&mut *socket).poll_shutdown(context);
            }
        }
        // Read even after a failed write: the broker's last words say why.
        READ_BUFFER.with_borrow_mut(|buffer| {
            let mut buffer = ReadBuf::new(buffer);
            let open = read(socket, context, &mut buffer);
            self.arrived = transport::take_arrival();
            if !buffer.filled().is_empty() {
                events.push(Event::Read);
                protocol.decode(buffer.filled(), events)?;
            }
            match (open.map_err(failure)?, written) {
                (false, _) => Err(Error::run("the broker dropped the connection")),
                (true, Poll::Ready(Err(cause))) if buffer.filled().is_empty() => Err(failure(cause)),
                (true, _) => Ok(()),
            }
        })
    }
}

impl<P: Protocol> Link for Connection<P> {
    fn connect(&mut self, node: usize) {
        self.node = node % self.endpoints.len();
        let dialling = transport::dial(self.endpoints[self.node].clone(), self.registration.clone());
        self.state = State::Dialling(Box::pin(dialling));
    }

    fn send(&mut self, command: Command) {
        if let State::Open { protocol, .. } = &mut self.state {
            protocol.encode(command);
        }
    }

    fn waiting_bytes(&self) -> usize {
        if let State::Open { protocol, .. } = &self.state { protocol.waiting_bytes() } else { 0 }
    }

    fn hang_up(&mut self) {
        if let State::Open { hanging_up, .. } = &mut self.state {
            *hanging_up = true;
        }
    }

    fn disconnect(&mut self) {
        self.state = State::Closed;
    }

    fn address(&self) -> String {
        self.endpoints[self.node].to_string()
    }
}

/// Logs in and out again, to learn what the broker says of itself.
pub async fn greet<P: Protocol>(endpoint: &Endpoint, session: P::Session, deadline: Duration) -> Result<Server> {
    let (mut connection, mut server) = (Connection::<P>::new([endpoint.clone()].into(), session, None), None);
    connection.connect(0);
    let visit = async {
        loop {
            for event in connection.events().await {
                match event {
                    Event::LoggedIn(found) => {
                        server = Some(*found);
                        connection.send(Command::LogOut);
                    }
                    Event::Lost(error) => return Some(*error),
                    Event::LoggedOut => return None,
                    _ => {}
                }
            }
        }
    };
    let error = timeout(deadline, visit).await.ok().flatten().unwrap_or_else(|| no_handshake(deadline.as_secs()));
    server.ok_or_else(|| error.during(format_args!("cannot connect to {endpoint}")))
}
