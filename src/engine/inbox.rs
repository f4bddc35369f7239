//! How other threads reach an event loop.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Wake, Waker};

use mio::{Registry, Token};

use super::event_loop::Task;
use crate::transport::Registration;

/// Makes a task, on its own thread.
pub type Start = Box<dyn FnOnce(Waker, Arc<Registration>) -> Box<dyn Task> + Send>;

pub enum Request {
    Start(Start),
    Wake(usize),
    Stop,
}

pub struct Inbox {
    requests: Mutex<Vec<Request>>,
    poll_waker: mio::Waker,
}

impl Inbox {
    pub fn new(registry: &Registry, token: Token) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { requests: Mutex::default(), poll_waker: mio::Waker::new(registry, token)? }))
    }

    fn requests(&self) -> MutexGuard<'_, Vec<Request>> {
        self.requests.lock().expect("no holder of the lock panics")
    }

    pub fn send(&self, request: Request) {
        let mut requests = self.requests();
        requests.push(request);
        if requests.len() == 1 {
            self.poll_waker.wake().expect("the waker is open");
        }
    }

    pub fn is_empty(&self) -> bool {
        self.requests().is_empty()
    }

    /// All that have come. A task is woken once, however often that was asked.
    pub fn take(&self) -> impl Iterator<Item = Request> + use<> {
        let mut woken = HashSet::new();
        let is_new = move |request: &Request| !matches!(request, Request::Wake(task) if !woken.insert(*task));
        std::mem::take(&mut *self.requests()).into_iter().filter(is_new)
    }

    pub fn waker(self: &Arc<Self>, task: usize) -> Waker {
        Arc::new(TaskWaker { inbox: Arc::downgrade(self), task }).into()
    }
}

struct TaskWaker {
    inbox: Weak<Inbox>,
    task: usize,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.inbox.upgrade().inspect(|inbox| inbox.send(Request::Wake(self.task)));
    }
}
