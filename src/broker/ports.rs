//! A block of loopback ports for one private broker, which no other run chooses while it is held.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use rand::seq::SliceRandom;

use crate::error::{Error, Result};

/// Below the range that the kernel hands to outgoing connections, and clear of RabbitMQ's 25672.
const PORTS: Range<u16> = 26_000..32_000;
/// Enough for epmd and the 7 ports of each of 9 nodes.
const BLOCK: u16 = 64;

pub struct Ports {
    first: u16,
    /// The TCP ports lie free while a node boots or restarts. Runs keep off each other's by holding the block's first
    /// number as a UDP port, which the node does not need.
    _claim: UdpSocket,
}

impl Ports {
    pub fn claim() -> Result<Self> {
        let mut blocks: Vec<_> = PORTS.step_by(BLOCK.into()).collect();
        blocks.shuffle(&mut rand::rng());
        let claim = |first| Some(Self { first, _claim: UdpSocket::bind((Ipv4Addr::LOCALHOST, first)).ok()? });
        let ports = blocks.into_iter().filter_map(claim).find(Self::free);
        ports.ok_or_else(|| Error::run("found no free ports on loopback"))
    }

    pub fn all(&self) -> Range<u16> {
        self.first..self.first + BLOCK
    }

    /// No program listens on any of them.
    pub fn free(&self) -> bool {
        self.all().all(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn blocks_held_at_once_share_no_port() {
        // Chosen without a claim, 30 of the 94 blocks would all but surely hold a pair.
        let held: Vec<_> = (0..30).map(|_| Ports::claim().unwrap()).collect();
        assert_eq!(held.iter().flat_map(Ports::all).collect::<HashSet<_>>().len(), 30 * usize::from(BLOCK));
    }
}
