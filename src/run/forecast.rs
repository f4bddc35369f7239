//! Works out how much room a broker has left now, from readings that may be seconds old. Pure.

use std::collections::VecDeque;
use std::time::Duration;

use super::room::Room;

/// The time that stopping takes.
pub const BRAKING: Duration = Duration::from_secs(1);
/// How far back growth is measured: longer than the broker's refresh, so that it always spans one.
const MEMORY_TREND: Duration = Duration::from_secs(6);
/// Free disk space is polled as seldom as every 10 s, and reported later still.
const DISK_TREND: Duration = Duration::from_secs(18);

/// What was known at one moment of the load.
#[derive(Debug, Clone, Copy)]
pub struct Moment {
    pub at: Duration,
    /// The run's messages that take room on the broker.
    pub held: f64,
    pub room: Room,
}

pub struct RoomForecast {
    message: Room,
    history: VecDeque<Moment>,
}

impl RoomForecast {
    pub fn new(message: Room) -> Self {
        Self { message, history: VecDeque::new() }
    }

    /// The room that will be left by the time the load can be stopped. Memory was read no earlier than `as_of`. What
    /// has gone unseen since is the messages that have piled up, or the trend, whichever is more.
    pub fn after(&mut self, now: Moment, as_of: Duration) -> Room {
        self.history.push_back(now);
        let needed_from = as_of.saturating_sub(DISK_TREND);
        while self.history.get(1).is_some_and(|next| next.at <= needed_from) {
            self.history.pop_front();
        }
        let at = |time: Duration| self.history.iter().rfind(|moment| moment.at <= time).unwrap_or(&self.history[0]);
        let left = |room: fn(Room) -> f64, trend: Duration, unseen_for: Duration| {
            let piled_up = now.held - at(now.at.saturating_sub(unseen_for)).held;
            // While the reading stands still, the trend that led up to it goes on.
            let shrunk = room(at(as_of.saturating_sub(trend)).room) - room(now.room);
            let shrinking = if shrunk.is_finite() { shrunk * unseen_for.div_duration_f64(trend) } else { 0.0 };
            room(now.room) - (piled_up * room(self.message)).max(shrinking).max(0.0)
        };
        let unseen_for = now.at.saturating_sub(as_of) + BRAKING;
        Room {
            memory_bytes: left(|room| room.memory_bytes, MEMORY_TREND, unseen_for),
            disk_bytes: left(|room| room.disk_bytes, DISK_TREND, unseen_for.max(DISK_TREND)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLENTY: f64 = 1e12;

    /// The first second at which no room is forecast, with readings that are always new.
    fn stops_at(moment: impl Fn(f64) -> (f64, Room)) -> Option<u64> {
        let mut forecast = RoomForecast::new(Room { memory_bytes: 10.0, disk_bytes: 10.0 });
        (0..200).find(|second| {
            let (at, (held, room)) = (Duration::from_secs(*second), moment(*second as f64));
            let left = forecast.after(Moment { at, held, room }, at);
            left.memory_bytes <= 0.0 || left.disk_bytes <= 0.0
        })
    }

    #[test]
    fn a_disk_that_fills_with_no_backlog_stops_the_load_a_whole_poll_early() {
        let filling = |second: f64| (0.0, Room { memory_bytes: PLENTY, disk_bytes: 1000.0 - 10.0 * second });
        assert_eq!(stops_at(filling), Some(100 - 18));
    }

    #[test]
    fn a_steady_broker_is_left_to_run() {
        assert_eq!(stops_at(|_| (50.0, Room { memory_bytes: 1000.0, disk_bytes: 1000.0 })), None);
    }

    #[test]
    fn all_that_was_sent_since_an_old_reading_counts() {
        let mut forecast = RoomForecast::new(Room { memory_bytes: 10.0, disk_bytes: 0.0 });
        let room = Room { memory_bytes: 1000.0, disk_bytes: PLENTY };
        let left = (0..=60).map(|second| {
            forecast.after(Moment { at: Duration::from_secs(second), held: second as f64, room }, Duration::ZERO)
        });
        assert_eq!(left.collect::<Vec<_>>()[60].memory_bytes, 1000.0 - 60.0 * 10.0);
    }
}
