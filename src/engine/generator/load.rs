//! A generator's traffic, and what happens beside it: added consumers, churn and storms.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, sleep_until};

use super::{Generator, POLL};
use crate::client::{Absence, ClientOrder, ConsumerOrder, Pace, Pacing, Publisher, Schedule, Visitor};
use crate::engine::running::{Clients, Running};
use crate::error::Result;
use crate::probe::own_cpu;
use crate::scenario::Load;

/// Time to hand every publisher its order before the first message is due.
const LEAD: Duration = Duration::from_millis(20);
const LEAD_PER_PUBLISHER: Duration = Duration::from_micros(10);

impl Generator {
    async fn send(&self, messages: Range<u64>, pace: Option<Arc<Pace>>, pacing: Pacing) {
        let seed = self.shared.topology.seed ^ u64::from(self.share.index) << 32;
        let order = |((publisher, clients), number): ((&Running<Publisher>, &Arc<ClientOrder>), u64)| {
            let schedule = Schedule::new(clients.clone(), messages.clone(), pace.clone(), seed.wrapping_add(number));
            publisher.order((schedule, pacing))
        };
        let answers: Vec<_> = self.publishers.borrow().iter().zip(&self.client_orders).zip(0..).map(order).collect();
        join_all(answers).await;
    }

    /// Publishes the backlog up to this part of its size.
    pub async fn fill(&self, part: f64) {
        let total = self.shared.topology.backlog.unwrap_or(0);
        let end = (total as f64 * part).ceil() as u64;
        self.send(self.next_message.replace(end)..end, None, Pacing::Counted).await;
    }

    /// The least time from asking for a load until its warm-up can start.
    pub fn lead(&self) -> Duration {
        LEAD + LEAD_PER_PUBLISHER * self.shared.topology.publishers.count
    }

    /// Runs one load. Its measured window and its timings replace those of any load before.
    pub async fn load(&self, load: &Load, lead: Duration) -> Result<()> {
        let start_ns = self.clock.now_ns() + lead.as_nanos() as u64;
        let from_ns = start_ns + load.warmup.as_ns();
        let window = from_ns..if load.is_open_ended() { u64::MAX } else { from_ns + load.duration.as_ns() };
        for mut tally in self.threads.iter().map(|thread| thread.tally()) {
            (tally.window, tally.histograms) = Default::default();
        }
        self.shared.set_window(window.clone());

        let first = self.next_message.get();
        let sending = async {
            let Some(steps) = &load.steps else {
                self.sleep_until(start_ns).await;
                match load.most_messages {
                    Some(messages) => self.send(first..first + messages, None, Pacing::Counted).await,
                    None => self.send(first..u64::MAX >> 8, None, Pacing::FlatOut).await,
                }
                return self.cut_short();
            };
            let pace = Arc::new(Pace::new(start_ns, load.warmup, steps, load.arrivals));
            let messages = first..first + pace.due_before(u64::MAX).min(load.most_messages.unwrap_or(u64::MAX));
            self.next_message.set(messages.end);
            self.send(messages, Some(pace), Pacing::Planned { catch_up_ns: load.catch_up.as_ns() }).await;
        };
        let (churn, adding) = (self.churn(window.start), self.add_consumers(window.start));
        let subscribing = async {
            // A storm that comes as the load starts must find the backlog whole.
            self.sleep_until(if self.shared.topology.storm.is_some() { start_ns } else { 0 }).await;
            self.subscribe().await
        };
        let (storm, own_cost) = (self.storm(window.start), self.watch_own_cost());
        let (.., added, subscribed) = tokio::join!(biased; storm, sending, own_cost, churn, adding, subscribing);
        added.and(subscribed)
    }

    /// Ends the measured window now, and with it the load.
    pub fn cut_short(&self) {
        self.shared.end_window_by(self.clock.now_ns());
    }

    pub fn window_length(&self) -> Duration {
        let window = self.shared.window();
        Duration::from_nanos(window.end.saturating_sub(window.start))
    }

    async fn sleep_until(&self, time_ns: u64) {
        sleep_until(self.clock.instant(time_ns).into()).await;
    }

    async fn window_ends(&self) {
        // The end may be brought forward.
        while let Some(left_ns) = self.shared.window().end.checked_sub(self.clock.now_ns()) {
            sleep(Duration::from_nanos(left_ns).min(Duration::from_millis(250))).await;
        }
    }

    async fn watch_own_cost(&self) {
        self.sleep_until(self.shared.window().start).await;
        let (cpu, busy): (_, Vec<_>) = (own_cpu(), self.threads.iter().map(|thread| thread.busy()).collect());
        self.window_ends().await;
        self.threads[0].tally().window.generator_cpu_ns = (own_cpu() - cpu).as_nanos() as u64;
        for (thread, [own_before, helper_before]) in self.threads.iter().zip(busy) {
            let [own, helper] = thread.busy();
            thread.tally().window.busy_ns = (own - own_before).max(helper - helper_before).as_nanos() as u64;
        }
    }

    async fn add_consumers(&self, from_ns: u64) -> Result<()> {
        let consumers = &self.shared.topology.consumers;
        let (mut additions, mut present) = (consumers.added.clone(), consumers.per_queue);
        additions.sort_by_key(|addition| addition.at);
        for addition in additions {
            self.sleep_until(from_ns + addition.at.as_ns()).await;
            self.connect_readers(present..present + addition.per_queue, 0, 1.0).await?;
            present += addition.per_queue;
        }
        Ok(())
    }

    /// Lasts until every connection that it dropped is back.
    async fn storm(&self, from_ns: u64) {
        let Some(storm) = &self.shared.topology.storm else { return };
        let at_ns = from_ns + storm.at.as_ns();
        self.sleep_until(at_ns).await;
        let connections = self.consumers.borrow().len();
        let mut dropped = 0;
        for (index, absence) in Absence::all(storm, at_ns, connections) {
            self.consumers.borrow()[index].order(ConsumerOrder::Storm(absence));
            dropped += 1;
        }
        while self.counters().storm_returned < dropped {
            sleep(POLL).await;
        }
    }

    async fn churn(&self, from_ns: u64) {
        let Some(churn) = &self.shared.topology.churn else {
            return;
        };
        let (topology, visitors) = (&self.shared.topology, Clients::default());
        let arrive = async {
            for arrival in (self.share.index..topology.churn_count()).step_by(self.share.count as usize) {
                let due_ns = from_ns + (f64::from(arrival) / churn.rate * 1e9) as u64;
                self.sleep_until(due_ns).await;
                if due_ns >= self.shared.window().end {
                    break;
                }
                let mut visitors = visitors.borrow_mut();
                if visitors.len() == visitors.capacity() {
                    visitors.retain(|visitor: &Running<Visitor>| !visitor.orders.is_closed());
                }
                let visitor = Visitor::new(topology, churn, arrival);
                visitors.push(self.start(visitor, arrival as usize, (&self.listeners.amqp, None), None));
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = arrive => {}
            () = self.window_ends() => {}
        }
        let leaving: Vec<_> = visitors.take().into_iter().map(|visitor| visitor.ended).collect();
        join_all(leaving).await;
    }
}
