//! Who reads the queues: the consumers of the clients that are online, or gateways with those clients behind them.

use std::ops::Range;

use super::{Share, Topology};
use crate::scenario::Layout;

impl Topology {
    /// Whether a queue goes unread when its client is offline.
    fn clients_read_their_own(&self) -> bool {
        self.layout == Layout::PerClient && self.gateway.is_none()
    }

    /// A share's queues that have consumers.
    pub fn read_queues(&self, share: Share) -> impl Iterator<Item = u32> {
        share.of(self.queue_count()).filter(|queue| !(self.clients_read_their_own() && self.clients.is_offline(*queue)))
    }

    pub(super) fn read_queue_count(&self, share: Share) -> u64 {
        let Range { start, end } = share.of(self.queue_count());
        let offline = self.clients.offline_among(end) - self.clients.offline_among(start);
        u64::from(end - start - if self.clients_read_their_own() { offline } else { 0 })
    }

    /// How many consumers each share or gateway has, with this many on each queue.
    fn readers(&self, per_queue: u32) -> impl Iterator<Item = u64> {
        let count = self.gateway.as_ref().map_or(self.shares, |gateway| gateway.count);
        (0..count).map(move |index| self.read_queue_count(Share { index, count }) * u64::from(per_queue))
    }

    /// The broker connections that this many consumers on each queue take.
    pub(super) fn reader_connections(&self, per_queue: u32) -> u64 {
        self.readers(per_queue).map(|readers| readers.div_ceil(self.consumers.per_connection.into())).sum()
    }

    pub(super) fn reader_channels(&self, per_queue: u32) -> u64 {
        let [per_connection, per_channel] = [self.consumers.per_connection, self.consumers.per_channel].map(u64::from);
        let on_full_ones = |readers: u64| readers / per_connection * per_connection.div_ceil(per_channel);
        self.readers(per_queue).map(|all| on_full_ones(all) + (all % per_connection).div_ceil(per_channel)).sum()
    }

    /// The clients that hold a connection to a gateway.
    pub fn gateway_clients(&self) -> u64 {
        if self.gateway.is_some() { (self.clients.count - self.clients.offline()).into() } else { 0 }
    }

    /// The harness's consumers before the load, which under a gateway are its clients.
    pub fn first_consumers(&self) -> u64 {
        let on_queues = self.read_queue_count(Share::WHOLE) * u64::from(self.consumers.per_queue);
        if self.gateway.is_some() { self.gateway_clients() } else { on_queues }
    }

    /// The connections that those have.
    pub fn consumer_connections(&self) -> u64 {
        if self.gateway.is_some() { self.gateway_clients() } else { self.reader_connections(self.consumers.per_queue) }
    }
}
