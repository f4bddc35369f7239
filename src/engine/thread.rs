//! A thread of the generator, with its own runtime, timers and tally, so that threads share nothing hot.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

use super::batching::Batching;
use super::timer::{Clock, Timers};
use crate::client::Tally;
use crate::error::{Context, Result};

pub struct LoadThread {
    pub runtime: Handle,
    pub timers: Timers,
    tally: Mutex<Tally>,
    batching: Mutex<Batching>,
}

impl LoadThread {
    /// It ends, and every connection on it, at `stop`.
    pub fn start(clock: Clock, batching: Batching, stop: CancellationToken) -> Result<Arc<Self>> {
        let started = Arc::new(OnceLock::<Weak<Self>>::new());
        let idle = started.clone();
        let when_idle = move || idle.get().and_then(Weak::upgrade).into_iter().for_each(|thread| thread.idle());
        let runtime = Builder::new_current_thread().enable_all().on_thread_park(when_idle).build();
        let runtime = runtime.cannot("start a load thread")?;
        let timers = {
            let _inside = runtime.enter();
            Timers::new(clock).cannot("create a timer")?
        };
        let (tally, batching) = (Mutex::default(), batching.into());
        let thread = Arc::new(Self { runtime: runtime.handle().clone(), timers, tally, batching });
        started.get_or_init(|| Arc::downgrade(&thread));
        let own = thread.clone();
        runtime.spawn(async move { own.timers.run().await });
        let builder = std::thread::Builder::new().name("load".into());
        builder.spawn(move || runtime.block_on(stop.cancelled())).cannot("start a load thread")?;
        Ok(thread)
    }

    fn batching(&self) -> MutexGuard<'_, Batching> {
        self.batching.lock().expect("no holder of the lock panics")
    }

    pub fn note_read(&self, deliveries: usize, now_ns: u64) {
        self.batching().note_read(deliveries, now_ns);
    }

    /// No client has anything to do, and the runtime looks at the sockets next. So after a sleep the clients that are
    /// due go first: a late send would count as latency, whereas what waits to be read has its stamp already.
    fn idle(&self) {
        let now_ns = self.timers.clock.now_ns();
        let longest_ns = self.batching().longest_sleep_ns(&self.tally().counters, now_ns);
        if let Some(longest_ns) = longest_ns {
            self.timers.sleep_until(now_ns + longest_ns);
        }
        self.timers.wake_due_or_set();
    }

    /// Only the control thread, now and then, competes for it.
    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("no holder of the lock panics")
    }

    /// Wall time, so it includes time that the thread wanted a core and had none.
    pub fn busy(&self) -> Duration {
        self.runtime.metrics().worker_total_busy_duration(0)
    }
}
