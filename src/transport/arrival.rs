//! When the bytes that are read had arrived, by the kernel's own stamp. Only Linux gives one.

use std::cell::Cell;
use std::time::SystemTime;

pub use system::stamped;

pub const ARRIVALS_ARE_STAMPED: bool = cfg!(target_os = "linux");

thread_local! {
    /// TLS and WebSocket stand between a socket and its reader, and pass nothing on but bytes.
    static LAST_ARRIVAL: Cell<Option<SystemTime>> = const { Cell::new(None) };
}

/// Of the last bytes that this thread has read since it last asked.
pub fn take_arrival() -> Option<SystemTime> {
    LAST_ARRIVAL.take()
}

#[cfg(target_os = "linux")]
mod system {
    use std::io::{self, ErrorKind, IoSliceMut};
    use std::os::fd::AsRawFd;
    use std::pin::Pin;
    use std::task::{Context, Poll, ready};
    use std::time::{Duration, UNIX_EPOCH};

    use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
    use tokio::io::{AsyncRead, Interest, ReadBuf};
    use tokio::net::{TcpStream, tcp::OwnedReadHalf};

    use crate::transport::Socket;

    struct Reader(OwnedReadHalf);

    /// Room for one stamp.
    #[repr(align(8))]
    struct Control([u8; 32]);

    pub fn stamped(socket: TcpStream) -> io::Result<impl Socket> {
        setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
        let (reader, writer) = socket.into_split();
        Ok(tokio::io::join(Reader(reader), writer))
    }

    fn receive(socket: &TcpStream, buffer: &mut ReadBuf) -> io::Result<usize> {
        let (mut room, mut control) = ([IoSliceMut::new(buffer.initialize_unfilled())], Control([0; _]));
        let received = recvmsg::<()>(socket.as_raw_fd(), &mut room, Some(&mut control.0), MsgFlags::empty())?;
        if let Some(ControlMessageOwned::ScmTimestampns(stamp)) = received.cmsgs()?.next() {
            super::LAST_ARRIVAL.set(Some(UNIX_EPOCH + Duration::from(stamp)));
        }
        let bytes = received.bytes;
        buffer.advance(bytes);
        Ok(bytes)
    }

    impl AsyncRead for Reader {
        fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
            let (socket, mut done) = (self.0.as_ref(), false);
            while !done {
                ready!(socket.poll_read_ready(context))?;
                // A read that leaves room has emptied the socket. Telling tokio so saves the read that would find out.
                let outcome = socket.try_io(Interest::READABLE, || {
                    let bytes = receive(socket, buffer)?;
                    done = true;
                    if bytes > 0 && buffer.remaining() > 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(()) }
                });
                outcome.or_else(|cause| if cause.kind() == ErrorKind::WouldBlock { Ok(()) } else { Err(cause) })?;
            }
            Poll::Ready(Ok(()))
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn stamped(socket: tokio::net::TcpStream) -> std::io::Result<impl crate::transport::Socket> {
        Ok(socket)
    }
}
