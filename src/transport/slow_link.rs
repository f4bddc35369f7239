//! A network with a delay and a limit on what it carries to the client, between a socket and its user.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::io::ReaderStream;

const CHUNK_BYTES: usize = 4096;
/// As a TCP window would, this bounds what is on its way.
const CHUNKS_UNDER_WAY: usize = 1024;
/// A timer may wake this late without costing bandwidth.
const TIMER_SLACK: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct SlowLink {
    pub round_trip: Duration,
    pub bytes_per_s: Option<u64>,
}

impl SlowLink {
    /// Left to grow, the kernel's buffer would take megabytes off the broker that a slow network does not.
    pub const RECEIVE_BUFFER_BYTES: u32 = 32 << 10;

    /// Gives the client's end.
    pub(super) fn over(self, socket: impl AsyncRead + AsyncWrite + Send + 'static) -> DuplexStream {
        let (client, ours) = tokio::io::duplex(4 * CHUNK_BYTES);
        let ((from_client, to_client), (from_server, to_server)) = (tokio::io::split(ours), tokio::io::split(socket));
        tokio::spawn(async move {
            let sending = async {
                let _ = carry(from_client, to_server, self.round_trip / 2, None).await;
                std::future::pending().await
            };
            // Only the server's side ends the link, so that its last words still arrive.
            tokio::select! {
                _ = carry(from_server, to_client, self.round_trip / 2, self.bytes_per_s) => {}
                () = sending => {}
            }
        });
        client
    }
}

async fn carry(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    delay: Duration,
    bytes_per_s: Option<u64>,
) -> io::Result<()> {
    let (sender, mut under_way) = mpsc::channel(CHUNKS_UNDER_WAY);
    let read = async move {
        let (mut chunks, mut busy_until) = (ReaderStream::with_capacity(from, CHUNK_BYTES), Instant::now());
        while let Some(Ok(chunk)) = chunks.next().await {
            if let Some(bytes_per_s) = bytes_per_s {
                let takes = Duration::from_secs_f64(chunk.len() as f64 / bytes_per_s as f64);
                busy_until = busy_until.max(Instant::now() - TIMER_SLACK) + takes;
                pause_until(busy_until).await;
            }
            sender.send((Instant::now() + delay, chunk)).await.map_err(io::Error::other)?;
        }
        Ok(())
    };
    let write = async {
        while let Some((due, chunk)) = under_way.recv().await {
            pause_until(due).await;
            to.write_all(&chunk).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}

/// A sleep that is over already would still wait for the timer's next tick.
async fn pause_until(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}
