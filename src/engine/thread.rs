//! A thread of the generator, with its own event loop and tally, so that threads share nothing hot.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, MutexGuard};
use std::thread;
use std::time::Duration;

use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use super::batching::Batching;
use super::event_loop::{Counts, EventLoop, Local};
use super::inbox::{Inbox, Request, Start};
use super::timer::Clock;
use crate::client::Tally;

/// The thread ends, and every connection on it, when this is dropped.
pub struct LoadThread {
    inbox: Arc<Inbox>,
    counts: Arc<Counts>,
    /// Runs on a second thread, for the work that needs tokio: dialling, and slow links.
    helper: Handle,
}

impl LoadThread {
    pub fn start(clock: Clock, batching: Batching) -> io::Result<Self> {
        let (runtime, counts) =
            (runtime::Builder::new_current_thread().enable_all().build()?, Arc::<Counts>::default());
        let event_loop = EventLoop::new(Local::new(clock, counts.clone(), batching))?;
        let (inbox, helper) = (event_loop.inbox.clone(), runtime.handle().clone());
        let (its_helper, (running, ended)) = (helper.clone(), oneshot::channel::<()>());
        thread::Builder::new().name("load helper".into()).spawn(move || runtime.block_on(ended))?;
        thread::Builder::new().name("load".into()).spawn(move || {
            let _until_it_ends = (its_helper.enter(), running);
            event_loop.run();
        })?;
        Ok(Self { inbox, counts, helper })
    }

    pub fn spawn(&self, start: Start) {
        self.inbox.send(Request::Start(start));
    }

    /// Only the control thread, now and then, competes for it.
    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.counts.tally()
    }

    /// Its own and its helper's. It is wall time, so it includes time that they wanted a core and had none.
    pub fn busy(&self) -> [Duration; 2] {
        [Duration::from_nanos(self.counts.busy_ns.load(Relaxed)), self.helper.metrics().worker_total_busy_duration(0)]
    }
}

impl Drop for LoadThread {
    fn drop(&mut self) {
        self.inbox.send(Request::Stop);
    }
}
