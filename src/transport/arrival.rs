//! When the bytes that are read had arrived, by the kernel's own stamp. Only Linux gives one.

use std::cell::Cell;
use std::time::SystemTime;

pub(super) use system::{ask_for_stamps, receive};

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
    use std::io::{self, IoSliceMut};
    use std::os::fd::AsRawFd;
    use std::time::{Duration, UNIX_EPOCH};

    use mio::net::TcpStream;
    use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};

    /// Room for one stamp.
    #[repr(align(8))]
    struct Control([u8; 32]);

    pub fn ask_for_stamps(socket: &TcpStream) -> io::Result<()> {
        Ok(setsockopt(socket, sockopt::ReceiveTimestampns, &true)?)
    }

    pub fn receive(socket: &TcpStream, room: &mut [u8]) -> io::Result<usize> {
        let (mut room, mut control) = ([IoSliceMut::new(room)], Control([0; _]));
        let received = recvmsg::<()>(socket.as_raw_fd(), &mut room, Some(&mut control.0), MsgFlags::empty())?;
        if let Some(ControlMessageOwned::ScmTimestampns(stamp)) = received.cmsgs()?.next() {
            super::LAST_ARRIVAL.set(Some(UNIX_EPOCH + Duration::from(stamp)));
        }
        Ok(received.bytes)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io::{self, Read};

    use mio::net::TcpStream;

    pub fn ask_for_stamps(_: &TcpStream) -> io::Result<()> {
        Ok(())
    }

    pub fn receive(mut socket: &TcpStream, room: &mut [u8]) -> io::Result<usize> {
        socket.read(room)
    }
}
