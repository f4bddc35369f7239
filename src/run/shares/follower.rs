//! Every share but the first: does as the leader says with its own clients, and hands in the counts.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::control::{Answer, Control, ControlQueue, PING_INTERVAL, Sharing, fingerprint};
use crate::broker::Existing;
use crate::error::{Error, Result};
use crate::run::generators::{Generators, Step};
use crate::run::observer::Observer;
use crate::run::samples::Traffic;
use crate::scenario::Workload;
use crate::topology::Topology;

const LEADER: u32 = 0;
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const HELLO_INTERVAL: Duration = Duration::from_millis(250);

fn leader_gone() -> Error {
    Error::run("share 0 has died or lost its connection")
}

struct Follower<'a> {
    control: &'a ControlQueue,
    existing: &'a Existing,
    sharing: &'a Sharing,
}

/// Takes part until the leader ends the run.
pub async fn follow(
    existing: &Existing,
    sharing: &Sharing,
    workloads: &[Workload],
    observer: &dyn Observer,
    interrupt: &CancellationToken,
) -> Result<()> {
    let control = ControlQueue::open(existing, sharing).await?;
    let follower = Follower { control: &control, existing, sharing };
    let outcome = interrupt.run_until_cancelled(follower.take_part(observer, workloads)).await;
    let outcome = outcome.unwrap_or_else(|| Err(Error::interrupted()));
    if let Err(error) = &outcome {
        let _ = control.send(LEADER, &Control::Failed { share: sharing.share.index, cause: error.to_string() }).await;
    }
    control.close().await;
    outcome
}

impl Follower<'_> {
    async fn take_part(&self, observer: &dyn Observer, workloads: &[Workload]) -> Result<()> {
        let share = self.sharing.share;
        let (hello, deadline) = (
            Control::Hello { share: share.index, fingerprint: fingerprint(workloads, share) },
            Instant::now() + self.sharing.patience,
        );
        while !self.control.send(LEADER, &hello).await? {
            if Instant::now() > deadline {
                return Err(Error::run(format!("share 0 did not start within {} s", self.sharing.patience.as_secs()))
                    .help("start every share, or raise --share-timeout"));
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
                Control::Begin { scenario: name, vhost, namespace, bounds, elapsed } => {
                    let epoch = Instant::now() - elapsed;
                    observer.say(&format!("{name}: share {} of {}", share.index, share.count));
                    let workload = workloads
                        .iter()
                        .find(|workload| workload.full_name() == name)
                        .ok_or_else(|| Error::run(format!("share 0 runs {name}, and this share does not")))?;
                    let mut groups = Topology::of(workload, namespace.as_ref(), share.count);
                    groups.iter_mut().zip(bounds).for_each(|(group, bounds)| group.bounds = bounds);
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
                return timeout(HELLO_INTERVAL, self.control.receive()).await.map_err(|_| leader_gone())?;
            }
        }
    }

    /// Only the leader guards the broker, so no step goes on without its pings.
    async fn leader_falls_silent(&self) -> Error {
        while self.control.silence() < LONGEST_SILENCE {
            sleep(HELLO_INTERVAL).await;
        }
        leader_gone()
    }

    /// Performs one scenario's steps, and gives back the first message that is not one.
    async fn serve(&self, groups: &[Topology], vhost: &str, epoch: Instant) -> Result<Control> {
        let endpoints: Vec<_> =
            self.existing.address.endpoints()?.iter().map(|endpoint| endpoint.in_vhost(vhost)).collect();
        let interval = groups[0].scenario.measure.interval.0;
        let generators = Generators::new(groups, &endpoints, self.sharing.share, epoch, false)?;
        let traffic = RefCell::new(Traffic::default());
        let sample = || traffic.borrow_mut().push(epoch.elapsed().as_secs_f64(), generators.sample());
        let sampling = async {
            loop {
                sample();
                sleep(interval).await;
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
                    gone = self.leader_falls_silent() => return Err(gone),
                }
                let results = matches!(step, Step::Close).then(|| (generators.reports(), traffic.borrow().clone()));
                let answer = Answer { counters: generators.counters(), results }.into();
                self.control
                    .send(LEADER, &Control::Done { share: self.sharing.share.index, number: *number, answer })
                    .await?;
                message = self.next_message().await?;
            }
            Ok(message)
        };
        tokio::select! { message = steps => message, error = generators.trouble() => Err(error), never = sampling => never }
    }
}
