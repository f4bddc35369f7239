//! A load thread's life: wait for a deadline, a socket or a request, and run the tasks that these concern.
//!
//! A thread that has slept finds the caches cold, and pays for all the code that it then runs. So this loop stands
//! on mio alone.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use mio::{Events, Poll, Registry, Token};
use slab::Slab;

use super::batching::Batching;
use super::inbox::{Inbox, Request};
use super::timer::{Clock, Timer};
use crate::client::{Event, Tally};
use crate::transport::Registration;

/// Any other token is the number of a task.
const INBOX: Token = Token(usize::MAX);
const TIMER: Token = Token(usize::MAX - 1);
const EVENTS_AT_ONCE: usize = 1024;

pub trait Task: Send {
    /// Does what it can without waiting, and gives its next deadline unless it has ended. `woken` is by its waker.
    fn run(&mut self, woken: bool, local: &mut Local) -> ControlFlow<(), Option<u64>>;
}

/// What the control thread reads of a load thread.
#[derive(Default)]
pub struct Counts {
    tally: Mutex<Tally>,
    pub busy_ns: AtomicU64,
}

impl Counts {
    pub fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("no holder of the lock panics")
    }
}

/// What the tasks of one thread share.
pub struct Local {
    clock: Clock,
    /// When the clock was last read.
    pub now_ns: u64,
    pub counts: Arc<Counts>,
    pub batching: Batching,
    /// Empty between tasks.
    pub events: Vec<Event>,
}

impl Local {
    pub fn new(clock: Clock, counts: Arc<Counts>, batching: Batching) -> Self {
        Self { clock, now_ns: clock.now_ns(), counts, batching, events: Vec::new() }
    }

    pub fn read_clock(&mut self) -> u64 {
        self.now_ns = self.clock.now_ns();
        self.now_ns
    }
}

struct Entry {
    task: Box<dyn Task>,
    registration: Arc<Registration>,
    deadline_ns: Option<u64>,
}

pub struct EventLoop {
    poll: Poll,
    registry: Arc<Registry>,
    timer: Timer,
    pub inbox: Arc<Inbox>,
    tasks: Slab<Entry>,
    /// Each with its task.
    deadlines: BTreeSet<(u64, usize)>,
    local: Local,
}

impl EventLoop {
    pub fn new(local: Local) -> io::Result<Self> {
        let poll = Poll::new()?;
        let registry = Arc::new(poll.registry().try_clone()?);
        let (timer, inbox) = (Timer::new(&registry, TIMER)?, Inbox::new(&registry, INBOX)?);
        Ok(Self { poll, registry, timer, inbox, tasks: Slab::new(), deadlines: BTreeSet::new(), local })
    }

    /// Runs until it is asked to stop.
    pub fn run(mut self) {
        Timer::sleep_exactly();
        let (mut events, mut awake_since_ns) = (Events::with_capacity(EVENTS_AT_ONCE), self.local.read_clock());
        loop {
            let busy_ns = self.local.read_clock() - awake_since_ns;
            self.local.counts.busy_ns.fetch_add(busy_ns, Relaxed);
            self.wait(&mut events);
            awake_since_ns = self.local.read_clock();
            // First, so that a task that is due reads what arrived before its deadline.
            for event in &events {
                self.tasks.get(event.token().0).inspect(|entry| entry.registration.note(event));
            }
            // Deadlines go before all else: a late send counts as latency, whereas an arrival has its stamp already.
            self.run_due();
            for event in &events {
                match event.token() {
                    INBOX if self.answer_requests().is_break() => return,
                    Token(task) => self.run_task(task, false),
                }
                self.run_due();
            }
        }
    }

    fn wait(&mut self, events: &mut Events) {
        let Local { now_ns, counts, batching, .. } = &mut self.local;
        let next_ns = self.deadlines.first().map(|(next_ns, _)| *next_ns);
        let longest_sleep_ns = batching.longest_sleep_ns(&counts.tally().counters, *now_ns);
        let timeout = match (next_ns, longest_sleep_ns) {
            (Some(next_ns), _) if next_ns <= *now_ns => Some(Duration::ZERO),
            (_, Some(longest_ns)) if self.inbox.is_empty() => {
                let sleep_ns = next_ns.map_or(longest_ns, |next_ns| longest_ns.min(next_ns - *now_ns));
                std::thread::sleep(Duration::from_nanos(sleep_ns));
                Some(Duration::ZERO)
            }
            (next_ns, _) => next_ns.and_then(|next_ns| self.timer.timeout(next_ns, *now_ns)),
        };
        if let Err(cause) = self.poll.poll(events, timeout) {
            assert_eq!(cause.kind(), ErrorKind::Interrupted, "cannot wait for sockets");
        }
    }

    fn answer_requests(&mut self) -> ControlFlow<()> {
        for request in self.inbox.take() {
            match request {
                Request::Start(start) => {
                    let number = self.tasks.vacant_key();
                    let registration = Registration::new(self.registry.clone(), Token(number));
                    let task = start(self.inbox.waker(number), registration.clone());
                    self.tasks.insert(Entry { task, registration, deadline_ns: None });
                    self.run_task(number, true);
                }
                Request::Wake(task) => self.run_task(task, true),
                Request::Stop => return ControlFlow::Break(()),
            }
            self.run_due();
        }
        ControlFlow::Continue(())
    }

    /// Leaves those that fall due meanwhile, so that the sockets get their turn.
    fn run_due(&mut self) {
        let now_ns = self.local.now_ns;
        while let Some(&(_, task)) = self.deadlines.first().filter(|(due_ns, _)| *due_ns <= now_ns) {
            self.run_task(task, false);
        }
    }

    /// An event or a waker may outlast its task.
    fn run_task(&mut self, number: usize, woken: bool) {
        let Some(entry) = self.tasks.get_mut(number) else { return };
        let next = entry.task.run(woken, &mut self.local);
        let deadline_ns = next.continue_value().flatten();
        if deadline_ns != entry.deadline_ns {
            if let Some(old_ns) = std::mem::replace(&mut entry.deadline_ns, deadline_ns) {
                self.deadlines.remove(&(old_ns, number));
            }
            self.deadlines.extend(deadline_ns.map(|new_ns| (new_ns, number)));
        }
        if next.is_break() {
            self.tasks.remove(number);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::task::Waker;
    use std::time::Instant;

    use super::*;

    const MILLISECOND_NS: u64 = 1_000_000;
    const PATIENCE: Duration = Duration::from_secs(10);

    impl<F: FnMut(bool, u64) -> ControlFlow<(), Option<u64>> + Send> Task for F {
        fn run(&mut self, woken: bool, local: &mut Local) -> ControlFlow<(), Option<u64>> {
            self(woken, local.read_clock())
        }
    }

    fn event_loop() -> EventLoop {
        EventLoop::new(Local::new(Clock(Instant::now()), Arc::default(), Batching::default())).unwrap()
    }

    fn start<T: Task + 'static>(event_loop: &EventLoop, task: impl FnOnce(Waker) -> T + Send + 'static) {
        event_loop.inbox.send(Request::Start(Box::new(|waker, _| Box::new(task(waker)))));
    }

    /// Runs the loop until the tasks have said this many things, and stops it.
    fn first<T>(count: usize, said: &mpsc::Receiver<T>, event_loop: EventLoop) -> Vec<T> {
        let (inbox, thread) = (event_loop.inbox.clone(), std::thread::spawn(|| event_loop.run()));
        let heard = (0..count).map(|_| said.recv_timeout(PATIENCE).unwrap()).collect();
        inbox.send(Request::Stop);
        thread.join().unwrap();
        heard
    }

    #[test]
    fn each_task_runs_once_at_its_last_deadline_and_never_before() {
        let (event_loop, (say, said)) = (event_loop(), mpsc::channel());
        for due_ns in [30, 10, 20].map(|ms| ms * MILLISECOND_NS) {
            let (say, mut deadlines) = (say.clone(), vec![due_ns, u64::MAX]);
            start(&event_loop, move |waker| {
                waker.wake();
                move |woken, now_ns| match deadlines.pop().filter(|_| woken) {
                    Some(deadline_ns) => ControlFlow::Continue(Some(deadline_ns)),
                    None => {
                        say.send((due_ns, now_ns)).unwrap();
                        ControlFlow::Break(())
                    }
                }
            });
        }
        let runs = first(3, &said, event_loop);
        assert!(runs.iter().all(|(due_ns, now_ns)| now_ns >= due_ns) && said.try_recv().is_err(), "{runs:?}");
    }

    #[test]
    fn a_task_that_always_has_more_to_do_starves_no_deadline() {
        let (event_loop, (say, said)) = (event_loop(), mpsc::channel());
        start(&event_loop, |waker| {
            move |_, _| {
                (0..2).for_each(|_| waker.wake_by_ref());
                ControlFlow::Continue(None)
            }
        });
        start(&event_loop, |_| {
            move |_, now_ns| {
                say.send(now_ns).unwrap();
                ControlFlow::Continue(Some(now_ns + MILLISECOND_NS))
            }
        });
        assert!(first(40, &said, event_loop).is_sorted_by(|before, after| after - before >= MILLISECOND_NS));
    }
}
