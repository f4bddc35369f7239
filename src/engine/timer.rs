//! Wakes a thread's clients at their deadlines, to the microsecond.

use std::future::poll_fn;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::agenda::Agenda;

const OVERDUE_NS: u64 = 50_000;

/// Nanoseconds since the run began.
#[derive(Debug, Clone, Copy)]
pub struct Clock(pub Instant);

impl Clock {
    pub fn now_ns(self) -> u64 {
        self.0.elapsed().as_nanos() as u64
    }

    pub fn instant(self, time_ns: u64) -> Instant {
        self.0 + Duration::from_nanos(time_ns)
    }
}

/// All of one thread's timers. They fire on one of the operating system's, or at the end of a sleep.
pub struct Timers {
    pub clock: Clock,
    sleepers: Mutex<Agenda<Waker>>,
    system: system::Timer,
    /// The time that the system's timer was last set for.
    set_for_ns: AtomicU64,
    look_again: Notify,
}

impl Timers {
    pub fn new(clock: Clock) -> io::Result<Self> {
        let (sleepers, system) = (Agenda::new().into(), system::Timer::new()?);
        Ok(Self { clock, sleepers, system, set_for_ns: 0.into(), look_again: Notify::new() })
    }

    fn sleepers(&self) -> MutexGuard<'_, Agenda<Waker>> {
        self.sleepers.lock().expect("no holder of the lock panics")
    }

    /// For a thread that is about to wait for its sockets.
    pub fn wake_due_or_set(&self) {
        let now_ns = self.clock.now_ns();
        if self.wake_due(now_ns) {
            // Those tasks may all have ended, and the runtime would then wait with no timer set.
            self.look_again.notify_one();
        } else if let Some(next_ns) = self.sleepers().next_ns()
            && (self.set_for_ns.swap(next_ns, Relaxed) != next_ns || next_ns <= now_ns)
        {
            self.system.set(Duration::from_nanos(next_ns.saturating_sub(now_ns).max(1)));
        }
    }

    /// Blocks the thread until this time, or the next deadline if that is sooner. No socket wakes it.
    pub fn sleep_until(&self, latest_ns: u64) {
        let until_ns = self.sleepers().next_ns().unwrap_or(latest_ns).min(latest_ns);
        std::thread::sleep(Duration::from_nanos(until_ns.saturating_sub(self.clock.now_ns())));
    }

    /// False if nothing was due.
    fn wake_due(&self, now_ns: u64) -> bool {
        let mut sleepers = self.sleepers();
        std::iter::from_fn(|| sleepers.pop_due(now_ns)).map(|(_, waker)| waker.wake()).count() > 0
    }

    pub async fn run(&self) {
        system::sleep_exactly();
        loop {
            tokio::select! {
                biased;
                () = self.look_again.notified() => {}
                fired = self.system.fired() => if fired.is_err() { return },
            }
            self.wake_due(self.clock.now_ns());
        }
    }
}

/// One task's timer.
pub struct Timer<'a> {
    timers: &'a Timers,
    /// The times at which the task will be woken anyway, latest first.
    booked_ns: Vec<u64>,
}

impl<'a> Timer<'a> {
    pub fn new(timers: &'a Timers) -> Self {
        Self { timers, booked_ns: Vec::new() }
    }

    /// Waits until this time, or for ever if there is none.
    pub async fn until(&mut self, time_ns: Option<u64>) {
        poll_fn(|context| {
            let now_ns = self.timers.clock.now_ns();
            if time_ns.is_some_and(|time_ns| time_ns <= now_ns) {
                return Poll::Ready(());
            }
            // A thread that is never idle would otherwise never get to its timers.
            self.timers.wake_due(now_ns.saturating_sub(OVERDUE_NS));
            let Some(time_ns) = time_ns else { return Poll::Pending };
            self.booked_ns.retain(|booked_ns| *booked_ns > now_ns);
            if self.booked_ns.last().is_none_or(|booked_ns| *booked_ns > time_ns) {
                self.booked_ns.push(time_ns);
                self.timers.sleepers().add(time_ns, context.waker().clone());
            }
            Poll::Pending
        })
        .await;
    }
}

/// tokio's timer rounds up to the next millisecond, which would show in every latency.
#[cfg(target_os = "linux")]
mod system {
    use std::io;
    use std::os::fd::OwnedFd;
    use std::time::Duration;

    use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
    use tokio::io::{Interest, unix::AsyncFd};

    /// By default the kernel may make a thread's sleep 50 µs longer.
    pub fn sleep_exactly() {
        let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZero::<u64>::MIN));
    }

    pub struct Timer(AsyncFd<OwnedFd>);

    impl Timer {
        pub fn new() -> io::Result<Self> {
            let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
            let timer = time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
            // SAFETY: an `OwnedFd` stays open and the same for as long as it is owned.
            Ok(Self(unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?))
        }

        pub fn set(&self, delay: Duration) {
            let it_value = delay.try_into().expect("delays are under 30 days");
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once).expect("the timer and delay are valid");
        }

        /// Setting the timer again clears it, so it need not be read.
        pub async fn fired(&self) -> io::Result<()> {
            self.0.readable().await.map(|mut ready| ready.clear_ready())
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;
    use std::time::Duration;

    use tokio::sync::watch;
    use tokio::time::{Instant, sleep_until};

    pub fn sleep_exactly() {}

    pub struct Timer(watch::Sender<Option<Instant>>);

    impl Timer {
        pub fn new() -> io::Result<Self> {
            Ok(Self(watch::Sender::new(None)))
        }

        pub fn set(&self, delay: Duration) {
            self.0.send_replace(Some(Instant::now() + delay));
        }

        pub async fn fired(&self) -> io::Result<()> {
            let mut setting = self.0.subscribe();
            loop {
                let due = *setting.borrow_and_update();
                tokio::select! {
                    () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => break,
                    _ = setting.changed() => {}
                }
            }
            self.0.send_replace(None);
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_deadline_whose_task_has_ended_does_not_leave_the_thread_without_a_timer() {
        let timers = Timers::new(Clock(Instant::now())).unwrap();
        timers.sleepers().add(0, Waker::noop().clone());
        timers.wake_due_or_set();
        assert_eq!(timers.look_again.notified().now_or_never(), Some(()));
    }
}
