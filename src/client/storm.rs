//! One connection's part in a storm: when it is away, and how long it takes to be back and to catch up.

use super::message::Message;
use super::tally::Tally;
use crate::results::Timing;
use crate::scenario::Storm;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Absence {
    /// When the first connection may come back, from which the storm is timed.
    away_until_ns: u64,
    pub return_ns: u64,
    /// When this one was subscribed again.
    back_ns: Option<u64>,
}

impl Absence {
    /// The connections that a storm at this time drops, spread evenly over all, each by its index.
    pub fn all(storm: &Storm, at_ns: u64, connections: usize) -> impl Iterator<Item = (usize, Self)> {
        let dropped = ((connections as f64 * storm.share).round() as usize).max(1).min(connections);
        let (away_until_ns, spread_ns) = (at_ns + storm.away.as_ns(), storm.return_over.as_ns() as f64);
        (0..dropped).map(move |nth| {
            let return_ns = away_until_ns + (spread_ns * nth as f64 / dropped as f64) as u64;
            (nth * connections / dropped, Self { away_until_ns, return_ns, back_ns: None })
        })
    }

    pub fn is_over(&self) -> bool {
        self.back_ns.is_some()
    }

    pub fn end(&mut self, now_ns: u64, tally: &mut Tally) {
        self.back_ns = Some(now_ns);
        tally.counters.storm_returned += 1;
        tally.counters.storm_reconnect_ns = tally.counters.storm_reconnect_ns.max(now_ns - self.away_until_ns);
    }

    /// It has lost the connection that it came back with. An MQTT broker that gets round to an attempt which the
    /// client had given up hands the session to that one.
    pub fn resume(&mut self, tally: &mut Tally) {
        tally.counters.storm_returned -= u64::from(self.back_ns.take().is_some());
    }

    /// Only now is it known which return was the last.
    pub fn hand_in(&self, tally: &mut Tally) {
        self.back_ns.inspect(|back_ns| tally.time(Timing::Connect, back_ns - self.return_ns));
    }

    /// What was due before the connection was back had piled up.
    pub fn note_processed(&self, message: Message, end_ns: u64, tally: &mut Tally) {
        if self.back_ns.is_none_or(|back_ns| message.planned_ns < back_ns) {
            let took_ns = end_ns.saturating_sub(self.away_until_ns);
            tally.counters.storm_recovery_ns = tally.counters.storm_recovery_ns.max(took_ns);
        }
    }
}
