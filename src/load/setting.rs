//! What all of a share's clients have in common, and how they connect.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use amq_protocol::protocol::{AMQPClass, channel};
use tokio::sync::watch;

use super::lane::{Clock, Lane};
use super::ledger::Ledger;
use super::limits::Limits;
use crate::error::{Error, Result};
use crate::topology::Topology;
use crate::wire::{Connection, Endpoint};

const CONNECT_DEADLINE: Duration = Duration::from_secs(20);
/// How long a client keeps trying the nodes in turn, beyond the outage's own length.
const RECONNECT_DEADLINE: Duration = Duration::from_secs(120);
pub const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub const OPEN_CHANNEL: AMQPClass = AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {}));

pub struct Setting {
    pub topology: Topology,
    pub endpoints: Vec<Endpoint>,
    pub ledger: Ledger,
    pub limits: Limits,
    pub clock: Clock,
    /// Tells this process's messages from any others.
    pub run: u64,
    pub window_start_ns: AtomicU64,
    pub window_end_ns: AtomicU64,
    /// The first thing to go wrong that the scenario did not ask for.
    pub trouble: watch::Sender<Option<Error>>,
}

impl Setting {
    /// The measured window.
    pub fn window(&self) -> Range<u64> {
        self.window_start_ns.load(Relaxed)..self.window_end_ns.load(Relaxed)
    }

    pub fn raise(&self, error: Error) {
        self.trouble.send_modify(|first| _ = first.get_or_insert(error));
    }

    /// Connects client `number` to its node or, when the scenario stops one, to the next that answers.
    pub async fn connect(&self, number: usize) -> Result<Connection> {
        let patience = self
            .topology
            .scenario
            .outage
            .as_ref()
            .map_or(Duration::ZERO, |outage| outage.duration.0 + RECONNECT_DEADLINE);
        let (deadline, mut node) = (Instant::now() + patience, number);
        loop {
            match Connection::open(&self.endpoints[node % self.endpoints.len()], CONNECT_DEADLINE).await {
                Err(_) if Instant::now() < deadline => tokio::time::sleep(RETRY_PAUSE).await,
                opened => return opened.map(|(connection, _)| connection),
            }
            node += 1;
        }
    }

    /// A lost connection ends the run, unless the scenario stops a node.
    pub fn forgive(&self, lost: Error, who: &str, lane: &Lane) -> Result<()> {
        if self.topology.scenario.outage.is_none() {
            return Err(lost.during(format_args!("a {who} lost its connection")));
        }
        lane.tally().counters.reconnects += 1;
        Ok(())
    }
}
