//! Wakes a thread's clients at their deadlines, to the microsecond.

use std::future::poll_fn;
use std::io;
use std::sync::{Mutex, MutexGuard};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::agenda::Agenda;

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

/// All of one thread's timers, on one of the operating system's.
pub struct Timers {
    pub clock: Clock,
    sleepers: Mutex<Agenda<Waker>>,
    system: system::Timer,
}

impl Timers {
    pub fn new(clock: Clock) -> io::Result<Self> {
        Ok(Self { clock, sleepers: Agenda::new().into(), system: system::Timer::new()? })
    }

    fn sleepers(&self) -> MutexGuard<'_, Agenda<Waker>> {
        self.sleepers.lock().expect("no holder of the lock panics")
    }

    fn fire_at(&self, time_ns: u64, now_ns: u64) {
        self.system.set(Duration::from_nanos(time_ns.saturating_sub(now_ns).max(1)));
    }

    pub async fn run(&self) {
        while self.system.fired().await.is_ok() {
            let (mut sleepers, now_ns) = (self.sleepers(), self.clock.now_ns());
            while let Some((_, waker)) = sleepers.pop_due(now_ns) {
                waker.wake();
            }
            sleepers.next_ns().inspect(|next_ns| self.fire_at(*next_ns, self.clock.now_ns()));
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
            let Some(time_ns) = time_ns else {
                return Poll::Pending;
            };
            let now_ns = self.timers.clock.now_ns();
            if time_ns <= now_ns {
                return Poll::Ready(());
            }
            self.booked_ns.retain(|booked_ns| *booked_ns > now_ns);
            if self.booked_ns.last().is_none_or(|booked_ns| *booked_ns > time_ns) {
                self.booked_ns.push(time_ns);
                let mut sleepers = self.timers.sleepers();
                if sleepers.next_ns().is_none_or(|first_ns| time_ns < first_ns) {
                    self.timers.fire_at(time_ns, now_ns);
                }
                sleepers.add(time_ns, context.waker().clone());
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
