//! Every share but the first: does as the leader says with its own clients, and hands in the counts.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::control::{Answer, Beginning, Control, ControlQueue, PING_INTERVAL, Sharing, fingerprint, gone};
use crate::broker::Existing;
use crate::error::{Error, Result};
use crate::run::generators::{Generators, Step};
use crate::run::observer::Observer;
use crate::run::runner::Runner;
use crate::run::samples::Traffic;
use crate::scenario::Workload;
use crate::topology::Topology;

const LEADER: u32 = 0;
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const HELLO_INTERVAL: Duration = Duration::from_millis(250);

struct Follower<'a> {
    control: &'a ControlQueue,
    existing: &'a Existing,
    sharing: &'a Sharing,
}

/// Takes part until the leader ends the run.
pub async fn follow(runner: &Runner<'_>, existing: &Existing, sharing: &Sharing, workloads: &[Workload]) -> Result<()> {
    let control = ControlQueue::open(existing, sharing).await?;
    let follower = Follower { control: &control, existing, sharing };
    let outcome = runner.unless_interrupted(follower.take_part(runner.observer, workloads)).await;
    if let Err(error) = &outcome {
        let _ = control.send(LEADER, &Control::Failed { share: sharing.share.index, cause: error.to_string() }).await;
    }
    control.close().await;
    outcome
}

impl Follower<'_> {
    async fn take_part(&self, observer: &dyn Observer, workloads: &[Workload]) -> Result<()> {
        let share = self.sharing.share;
        let hello = Control::Hello { share: share.index, fingerprint: fingerprint(workloads, share) };
        let deadline = Instant::now() + self.sharing.patience;
        while !self.control.send(LEADER, &hello).await? {
            if Instant::now() > deadline {
                return Err(self.sharing.late(LEADER));
            }
            sleep(HELLO_INTERVAL).await;
        }
        let mut message = self.next_message().await?;
        loop {
            message = match message {
                Control::End { complete: true } => return Ok(()),
                Control::End { complete: false } => {
                    return Err(Error::run("the run did not complete").help("the output of share 0 says why"));
                }
                Control::Begin(Beginning { scenario: name, vhost, namespace, bounds, elapsed }) => {
                    let epoch = Instant::now() - elapsed;
                    observer.say(&format!("{name}: share {} of {}", share.index, share.count));
                    let unknown = || Error::run(format!("share 0 runs {name}, and this share does not"));
                    let workload =
                        workloads.iter().find(|workload| workload.full_name() == name).ok_or_else(unknown)?;
                    let mut groups = Topology::of(workload, namespace.as_ref(), share.count);
                    groups.iter_mut().zip(bounds).for_each(|(group, bounds)| group.place(&vhost, bounds));
                    self.serve(&groups, &vhost, epoch).await?
                }
                _ => return Err(Error::run("this share joined after the run had begun")),
            };
        }
    }

    async fn next_message(&self) -> Result<Control> {
        loop {
            if let Ok(message) = timeout(PING_INTERVAL, self.control.receive()).await {
                return message;
            }
            if !self.control.send(LEADER, &Control::Ping).await? {
                // Its last message may have come just before it left.
                return timeout(HELLO_INTERVAL, self.control.receive()).await.map_err(|_| gone(LEADER))?;
            }
        }
    }

    /// Only the leader guards the broker, so no step goes on without its pings.
    async fn leader_falls_silent(&self) -> Error {
        while self.control.silence() < LONGEST_SILENCE {
            sleep(HELLO_INTERVAL).await;
        }
        gone(LEADER)
    }

    /// Performs one scenario's steps, and gives back the first message that is not one.
    async fn serve(&self, groups: &[Topology], vhost: &str, epoch: Instant) -> Result<Control> {
        let (broker, share) = (&self.existing.address, self.sharing.share);
        let generators = Generators::start(groups, broker, vhost, share, epoch, false).await?;
        let traffic = RefCell::new(Traffic::default());
        let sampling = async {
            loop {
                traffic.borrow_mut().push(epoch.elapsed().as_secs_f64(), generators.sample());
                sleep(groups[0].run.sample_interval.0).await;
            }
        };
        let steps = async {
            let mut message = self.next_message().await?;
            while let Control::Perform { number, step } = &message {
                tokio::select! {
                    biased;
                    // The leader breaks a step off by sending the next.
                    next = self.control.receive() => {
                        message = next?;
                        continue;
                    }
                    performed = generators.perform(step) => performed?,
                    error = self.leader_falls_silent() => return Err(error),
                }
                let results = matches!(step, Step::Close).then(|| (generators.reports(), traffic.borrow().clone()));
                let answer = Answer { counters: generators.counters(), results }.into();
                let done = Control::Done { share: self.sharing.share.index, number: *number, answer };
                self.control.send(LEADER, &done).await?;
                message = self.next_message().await?;
            }
            Ok(message)
        };
        tokio::select! { message = steps => message, error = generators.trouble() => Err(error), never = sampling => never }
    }
}
