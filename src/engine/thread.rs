//! A thread of the generator, with its own runtime, timers and tally, so that threads share nothing hot.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

use super::timer::{Clock, Timers};
use crate::client::Tally;
use crate::error::{Context, Result};

pub struct LoadThread {
    pub runtime: Handle,
    pub timers: Timers,
    tally: Mutex<Tally>,
}

impl LoadThread {
    /// It ends, and every connection on it, at `stop`.
    pub fn start(clock: Clock, stop: CancellationToken) -> Result<Arc<Self>> {
        let runtime = Builder::new_current_thread().enable_all().build().cannot("start a load thread")?;
        let timers = {
            let _inside = runtime.enter();
            Timers::new(clock).cannot("create a timer")?
        };
        let thread = Arc::new(Self { runtime: runtime.handle().clone(), timers, tally: Mutex::default() });
        let own = thread.clone();
        runtime.spawn(async move { own.timers.run().await });
        let builder = std::thread::Builder::new().name("load".into());
        builder.spawn(move || runtime.block_on(stop.cancelled())).cannot("start a load thread")?;
        Ok(thread)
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
