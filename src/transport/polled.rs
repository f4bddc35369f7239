//! A socket that an event loop polls itself. It uses no waker: the loop runs its owner after each of its events.

use std::io::{self, ErrorKind, IoSlice, Write};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::arrival;

/// The place that one client's sockets take in turn, and what the loop has heard of the latest.
pub struct Registration {
    registry: Arc<Registry>,
    token: Token,
    readable: AtomicBool,
    /// The end of the stream waits behind any bytes, and will bring no event of its own.
    ending: AtomicBool,
}

impl Registration {
    pub fn new(registry: Arc<Registry>, token: Token) -> Arc<Self> {
        Arc::new(Self { registry, token, readable: false.into(), ending: false.into() })
    }

    pub fn note(&self, event: &Event) {
        if event.is_read_closed() || event.is_error() {
            self.ending.store(true, Relaxed);
        } else if !event.is_readable() {
            return;
        }
        self.readable.store(true, Relaxed);
    }
}

pub(super) struct PolledSocket {
    socket: TcpStream,
    registration: Arc<Registration>,
}

impl PolledSocket {
    pub fn new(socket: std::net::TcpStream, registration: Arc<Registration>) -> io::Result<Self> {
        let mut socket = TcpStream::from_std(socket);
        arrival::ask_for_stamps(&socket)?;
        registration.ending.store(false, Relaxed);
        registration.registry.register(&mut socket, registration.token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self { socket, registration })
    }
}

fn pending_if_blocked<T>(outcome: io::Result<T>) -> Poll<io::Result<T>> {
    match outcome {
        Err(cause) if cause.kind() == ErrorKind::WouldBlock => Poll::Pending,
        outcome => Poll::Ready(outcome),
    }
}

impl AsyncRead for PolledSocket {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let Registration { readable, ending, .. } = &*self.registration;
        if !readable.load(Relaxed) {
            return Poll::Pending;
        }
        readable.store(false, Relaxed);
        let bytes = ready!(pending_if_blocked(arrival::receive(&self.socket, buffer.initialize_unfilled())))?;
        buffer.advance(bytes);
        // A read that leaves room has emptied the socket, which saves the read that would find that out.
        readable.store(bytes == 0 || buffer.remaining() == 0 || ending.load(Relaxed), Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for PolledSocket {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        pending_if_blocked(self.socket.write(bytes))
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, _: &mut Context, pieces: &[IoSlice]) -> Poll<io::Result<usize>> {
        pending_if_blocked(self.socket.write_vectored(pieces))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.shutdown(Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::task::Waker;
    use std::time::Duration;

    use super::*;

    #[test]
    fn an_end_that_came_with_the_last_bytes_is_read_with_no_further_event() {
        let (mut poll, mut events) = (mio::Poll::new().unwrap(), mio::Events::with_capacity(4));
        let registration = Registration::new(poll.registry().try_clone().unwrap().into(), Token(0));
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap();
        client.set_nonblocking(true).unwrap();
        let mut socket = PolledSocket::new(client, registration.clone()).unwrap();
        let mut read = || {
            let mut room = [0; 16];
            let (context, buffer) = (&mut Context::from_waker(Waker::noop()), &mut ReadBuf::new(&mut room));
            Pin::new(&mut socket)
                .poll_read(context, buffer)
                .map(|outcome| outcome.map(|()| buffer.filled().len()).unwrap())
        };
        server.accept().unwrap().0.write_all(b"bye").unwrap();
        assert_eq!(read(), Poll::Pending);
        while !events.iter().any(Event::is_read_closed) {
            poll.poll(&mut events, Some(Duration::from_secs(10))).unwrap();
            assert!(!events.is_empty());
            events.iter().for_each(|event| registration.note(event));
        }
        assert_eq!([read(), read()], [Poll::Ready(3), Poll::Ready(0)]);
    }
}
