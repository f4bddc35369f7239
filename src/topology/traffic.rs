//! How a scenario's traffic falls on its clients and queues, and how long the consumers need for it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Topology;
use crate::results::QueueShare;
use crate::scenario::{Ack, QueueType, Size, Span};

/// A drain may take this many times what one consumer on the busiest queue would need, and this long besides.
const DRAIN_MARGIN: f64 = 10.0;
const DRAIN_GRACE_S: f64 = 60.0;
/// Slower than any broker delivers.
const SLOWEST_DELIVERY_S: f64 = 0.002;
/// How long nothing may happen in a drain, beyond the waits that the scenario asks for.
const PATIENCE: Duration = Duration::from_secs(15);

impl Topology {
    /// Each client's part of the traffic, in any scale, unless all are equal.
    pub fn client_weights(&self) -> Option<Vec<f64>> {
        let listed = self.clients.list.as_ref().and_then(|list| list.weights.clone());
        let noisy_share = self.noisy.as_ref().and_then(|noisy| noisy.share);
        if listed.is_none() && noisy_share.is_none() && self.clients.skew == 0.0 {
            return None;
        }
        let zipf = || (1..=self.clients.count).map(|rank| f64::from(rank).powf(-self.clients.skew)).collect();
        let mut weights = listed.unwrap_or_else(zipf);
        let others: f64 = weights[1..].iter().sum();
        if let (Some(share), true) = (noisy_share, others > 0.0) {
            weights[0] = others * share / (1.0 - share);
        }
        Some(weights)
    }

    /// Of the one that `[noisy]` is about.
    pub fn first_clients_share(&self) -> f64 {
        let share = self.client_weights().map(|weights| weights[0] / weights.iter().sum::<f64>());
        share.unwrap_or(1.0 / f64::from(self.clients.count))
    }

    /// The share of all published messages that each queue is sent.
    fn shares_by_queue(&self) -> Vec<f64> {
        let (queues, clients) = (self.queue_count() as usize, self.clients.count);
        if self.is_fanout() {
            return vec![1.0; queues];
        }
        let (weights, mut shares) = (self.client_weights(), vec![0.0; queues]);
        let total = weights.as_ref().map_or(clients.into(), |weights| weights.iter().sum::<f64>());
        for client in 0..clients {
            // The broker's own hash spreads clients as ours does, although to other queues.
            let queue = self.queue_of(client).unwrap_or_else(|| self.with_id(client, |id| self.shard_of(id)));
            shares[queue as usize] += weights.as_ref().map_or(1.0, |weights| weights[client as usize]) / total;
        }
        shares
    }

    pub fn busiest_queues_share(&self) -> f64 {
        self.shares_by_queue().into_iter().fold(0.0, f64::max)
    }

    /// The share of each queue, with queues that are within a factor of two of one another taken together.
    pub fn queue_shares(&self) -> Vec<QueueShare> {
        let mut alike = BTreeMap::<i32, (u64, f64)>::new();
        for share in self.shares_by_queue() {
            let (queues, sum) = alike.entry(share.log2().floor() as i32).or_default();
            (*queues, *sum) = (*queues + 1, *sum + share);
        }
        alike.into_values().map(|(queues, sum)| QueueShare { queues, share: sum / queues as f64 }).collect()
    }

    /// What a slow link adds to each message of one consumer.
    fn network_s(&self) -> f64 {
        let consumers = &self.consumers;
        let sharing = f64::from(consumers.per_connection.min(self.queue_count()));
        let reading_s = consumers.bandwidth.map_or(0.0, |Size(each)| sharing * self.mean_message_bytes() / each as f64);
        let waits = consumers.prefetch > 0 && consumers.ack != Ack::Auto;
        reading_s.max(if waits { consumers.round_trip.as_s() / f64::from(consumers.prefetch) } else { 0.0 })
    }

    /// The time that the busiest queue's messages take one after another, and the waits that no consumer can share.
    fn work_s(&self, messages: u64) -> (f64, f64) {
        let consumers = &self.consumers;
        let attempts = 1.0 + consumers.failure_share + consumers.poison_share * f64::from(self.attempts - 1);
        let downtime_s = consumers.crash_after.map_or(0.0, |after| consumers.downtime.as_s() / f64::from(after));
        let each_s = (consumers.mean_work_s() + self.network_s()) * attempts + downtime_s;
        let busiest = if each_s > 0.0 { self.busiest_queues_share() } else { 0.0 };
        let noisy_work = self.noisy.as_ref().and_then(|noisy| noisy.work);
        let noisy_s = noisy_work.map_or(0.0, |work| messages as f64 * self.first_clients_share() * work.as_s());
        let retries = if consumers.may_fail() { self.attempts - 1 } else { 0 };
        let hang = consumers.hang_after.and(self.run.broker.consumer_timeout).map(|it| it.0 + consumers.downtime.0);
        let waits = self.retry_delay.unwrap_or_default().0 * retries.into() + hang.unwrap_or_default();
        (messages as f64 * busiest * each_s, noisy_s + waits.as_secs_f64())
    }

    /// About how long the consumers go on after the load. Unknown when the load runs flat out and they have work to do.
    pub fn drain_s(&self) -> Option<f64> {
        let consumers = &self.consumers;
        let (Some(messages), 1..) = (self.messages(), self.consumers_per_queue()) else {
            return (self.consumers_per_queue() == 0 || !(self.has_work() || self.network_s() > 0.0)).then_some(0.0);
        };
        let compete = self.queues.kind != QueueType::Stream && !self.queues.single_active_consumer;
        let limited = consumers.prefetch > 0 && consumers.ack != Ack::Auto;
        let each = if limited { consumers.concurrency.min(consumers.prefetch.into()) } else { consumers.concurrency };
        let at_once = f64::from(each) * if compete { self.consumers_per_queue() as f64 } else { 1.0 };
        let (shared_s, alone_s) = self.work_s(messages);
        let left_s = (shared_s / at_once + alone_s - self.whole_load().as_s()).max(0.0);
        // Limits cap what can be waiting when the load ends. The drain then has to sit out what they took.
        let full_s = self.bounds.max_length.map(|length| length as f64 * consumers.mean_work_s() / at_once);
        let cap_s = self.bounds.lifetime_ms().map(|ms| ms as f64 / 1e3).into_iter().chain(full_s).reduce(f64::min);
        Some(cap_s.filter(|cap_s| *cap_s < left_s).map_or(left_s, |cap_s| cap_s + self.longest_lull().as_secs_f64()))
    }

    /// When a drain is given up although it moves. What a flat-out load piles up is held to the load's own length.
    pub fn longest_drain(&self) -> Duration {
        let needed_s = self.messages().map_or(self.whole_load().as_s(), |messages| {
            let (shared_s, alone_s) = self.work_s(messages);
            shared_s + alone_s + (messages * self.copies()) as f64 * SLOWEST_DELIVERY_S
        });
        let limit = Duration::try_from_secs_f64(DRAIN_GRACE_S + DRAIN_MARGIN * needed_s);
        limit.unwrap_or(Duration::MAX).saturating_add(self.longest_lull())
    }

    /// How long no message may be settled before a drain concludes that none will be.
    pub fn longest_lull(&self) -> Duration {
        let returns = self.consumers.crash_after.is_some() || self.run.broker.consumer_timeout.is_some();
        let downtime = returns.then_some(self.consumers.downtime);
        let one_message = self.consumers.bandwidth.map(|Size(each)| Span::seconds(self.largest_message().0 / each));
        let waits = [self.retry_delay, self.run.broker.consumer_timeout, downtime, one_message];
        PATIENCE + waits.into_iter().flatten().map(|Span(wait)| wait).sum::<Duration>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::tests::scenario;

    fn topology(text: &str) -> Topology {
        Topology::new(&scenario(text), None, 1)
    }

    #[test]
    fn the_drain_is_the_work_that_the_load_leaves_undone() {
        let slow = "queues.layout = 'single'\nbacklog.messages = 6000\n[consumers]\nwork = '1s'\nper_queue = 4\n";
        assert_eq!(topology(slow).drain_s().map(f64::round), Some(1500.0));
        let loaded = format!("{slow}[load]\nrate = 2\nwarmup = '0s'\nduration = '100s'");
        assert_eq!(topology(&loaded).drain_s().map(f64::round), Some(6200.0 / 4.0 - 100.0));
        assert_eq!(topology(&format!("{slow}[load]\nrate = 'max'")).drain_s(), None);
    }

    #[test]
    fn queue_shares_keep_every_queue_and_all_the_traffic() {
        let shares = topology("queues.layout = 'per-client'\n[clients]\ncount = 5000\nskew = 1.2").queue_shares();
        assert!(shares.len() < 20 && shares.iter().map(|alike| alike.queues).sum::<u64>() == 5000);
        assert!((shares.iter().map(|alike| alike.share * alike.queues as f64).sum::<f64>() - 1.0).abs() < 1e-9);
    }
}
