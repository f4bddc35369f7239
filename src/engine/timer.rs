//! The run's clock, and a timer that ends a wait for sockets to the microsecond.

use std::time::{Duration, Instant};

pub use system::Timer;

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

/// epoll rounds a timeout up to the next millisecond, which would show in every latency.
#[cfg(target_os = "linux")]
mod system {
    use std::io;
    use std::os::fd::{AsRawFd, OwnedFd};
    use std::time::Duration;

    use mio::unix::SourceFd;
    use mio::{Interest, Registry, Token};
    use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

    pub struct Timer {
        timer: OwnedFd,
        set_for_ns: u64,
    }

    impl Timer {
        pub fn new(registry: &Registry, token: Token) -> io::Result<Self> {
            let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
            registry.register(&mut SourceFd(&timer.as_raw_fd()), token, Interest::READABLE)?;
            Ok(Self { timer, set_for_ns: 0 })
        }

        /// By default the kernel may make this thread's sleep 50 µs longer.
        pub fn sleep_exactly() {
            let _ = rustix::thread::set_current_timer_slack(Some(std::num::NonZero::<u64>::MIN));
        }

        /// The timeout with which a poll ends at this later time.
        pub fn timeout(&mut self, until_ns: u64, now_ns: u64) -> Option<Duration> {
            if std::mem::replace(&mut self.set_for_ns, until_ns) != until_ns {
                let it_value = Duration::from_nanos(until_ns - now_ns).try_into().expect("it is under 585 years");
                let once = Itimerspec { it_interval: Timespec::default(), it_value };
                // Setting it clears it, so it is never read.
                time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).expect("the timer is valid");
            }
            None
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;
    use std::time::Duration;

    pub struct Timer;

    impl Timer {
        pub fn new(_: &mio::Registry, _: mio::Token) -> io::Result<Self> {
            Ok(Self)
        }

        pub fn sleep_exactly() {}

        pub fn timeout(&mut self, until_ns: u64, now_ns: u64) -> Option<Duration> {
            Some(Duration::from_nanos(until_ns - now_ns))
        }
    }
}
