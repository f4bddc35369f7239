//! Share 0: gathers the others, takes them through each step, and notices when one is missing.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use itertools::Itertools;
use tokio::time::{Instant, sleep, timeout_at};

use super::control::{Answer, Beginning, Control, ControlQueue, PING_INTERVAL, Sharing, fingerprint, gone};
use crate::broker::Existing;
use crate::error::{Error, Result};
use crate::run::generators::Step;
use crate::scenario::Workload;
use crate::topology::Topology;

pub struct Leader {
    control: ControlQueue,
    sharing: Sharing,
    fingerprint: u32,
    absent: RefCell<BTreeSet<u32>>,
    /// Tells the answers to a step from late answers to one that was broken off.
    steps: Cell<u64>,
}

impl Leader {
    pub async fn open(existing: &Existing, sharing: &Sharing, workloads: &[Workload]) -> Result<Self> {
        Ok(Self {
            control: ControlQueue::open(existing, sharing).await?,
            sharing: sharing.clone(),
            fingerprint: fingerprint(workloads, sharing.share),
            absent: RefCell::new((1..sharing.share.count).collect()),
            steps: Cell::new(0),
        })
    }

    pub fn count(&self) -> u32 {
        self.sharing.share.count
    }

    async fn gather(&self) -> Result<()> {
        let deadline = Instant::now() + self.sharing.patience;
        while !self.absent.borrow().is_empty() {
            let late = |_| self.sharing.late(self.absent.borrow().iter().join(", "));
            match timeout_at(deadline, self.control.receive()).await.map_err(late)?? {
                Control::Hello { share, fingerprint } if fingerprint != self.fingerprint => {
                    let causes = "other scenarios, another share count or another version of queuecost";
                    return Err(Error::run(format!("share {share} has {causes}")));
                }
                Control::Hello { share, .. } => _ = self.absent.borrow_mut().remove(&share),
                Control::Failed { share, cause } => return Err(Error::run(format!("share {share}: {cause}"))),
                _ => {}
            }
        }
        Ok(())
    }

    /// Writes to every share that is there, and fails if one is not.
    async fn tell_all(&self, message: &Control) -> Result<()> {
        let mut outcome = Ok(());
        for share in 1..self.count() {
            if !self.control.send(share, message).await? {
                outcome = Err(gone(share));
            }
        }
        outcome
    }

    pub(in crate::run) async fn begin(&self, groups: &[Topology], vhost: &str, epoch: Instant) -> Result<()> {
        self.gather().await?;
        let beginning = Beginning {
            scenario: groups[0].run.origin.to_string(),
            vhost: vhost.to_owned(),
            namespace: groups[0].namespace.clone(),
            bounds: groups.iter().map(|group| group.bounds).collect(),
            elapsed: epoch.elapsed(),
        };
        self.tell_all(&Control::Begin(beginning)).await
    }

    /// Has every share perform a step while `own` does. A share that lives ends each step within
    /// that step's own deadlines, so it is enough to keep checking that it lives.
    pub(super) async fn perform(&self, step: &Step, own: impl Future<Output = Result<()>>) -> Result<Vec<Answer>> {
        let number = self.steps.replace(self.steps.get() + 1);
        self.tell_all(&Control::Perform { number, step: step.clone() }).await?;
        let own_done = Cell::new(false);
        let own = async { own.await.inspect(|()| own_done.set(true)) };
        let ping = async {
            loop {
                sleep(PING_INTERVAL).await;
                // A share that is missing may be on its way back, with a better account of what happened to it.
                if let Err(error) = self.tell_all(&Control::Ping).await
                    && own_done.get()
                {
                    return error;
                }
            }
        };
        tokio::select! {
            both = async { tokio::try_join!(own, self.collect(number)) } => Ok(both?.1),
            error = ping => Err(error),
        }
    }

    async fn collect(&self, wanted: u64) -> Result<Vec<Answer>> {
        let mut answers = std::collections::BTreeMap::new();
        while answers.len() as u32 + 1 < self.count() {
            match self.control.receive().await? {
                Control::Done { share, number, answer } if number == wanted => _ = answers.insert(share, *answer),
                Control::Failed { share, cause } => return Err(Error::run(format!("share {share}: {cause}"))),
                Control::Hello { share, .. } => {
                    return Err(Error::run(format!("share {share} was restarted, and has lost its counts")));
                }
                _ => {}
            }
        }
        Ok(answers.into_values().collect())
    }

    pub async fn end(&self, complete: bool) {
        let _ = self.tell_all(&Control::End { complete }).await;
        self.control.close().await;
    }
}
