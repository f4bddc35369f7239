//! Every share but the first: does as the leader says with its own clients, and hands in the counts.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::control::{Control, ControlQueue, PING_INTERVAL};
use super::{Sharing, fingerprint};
use crate::engine::Generator;
use crate::error::{Error, Exit, Result};
use crate::run::generators::{Answer, Step};
use crate::run::timeline::Traffic;
use crate::run::{Existing, Runner, highest_rate};
use crate::scenario::Scenario;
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
    runner: &Runner<'_>,
    existing: &Existing,
    sharing: &Sharing,
    scenarios: &[Scenario],
) -> Result<Exit> {
    let control = ControlQueue::open(existing, sharing).await?;
    let outcome =
        runner.unless_interrupted(Follower { control: &control, existing, sharing }.take_part(runner, scenarios)).await;
    if let Err(error) = &outcome {
        let _ = control.send(LEADER, &Control::Failed { share: sharing.share.index, cause: error.to_string() }).await;
    }
    control.close().await;
    outcome
}

impl Follower<'_> {
    async fn take_part(&self, runner: &Runner<'_>, scenarios: &[Scenario]) -> Result<Exit> {
        let share = self.sharing.share;
        let (hello, deadline) = (
            Control::Hello { share: share.index, fingerprint: fingerprint(scenarios, share) },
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
                Control::End { complete: true } => return Ok(Exit::Done),
                Control::End { complete: false } => {
                    return Err(Error::run("the run did not complete").help("the output of share 0 says why"));
                }
                Control::Begin { scenario: name, vhost, namespace, bounds, elapsed } => {
                    let epoch = Instant::now() - elapsed;
                    runner.observer.say(&format!("{name}: share {} of {}", share.index, share.count));
                    let scenario = scenarios
                        .iter()
                        .find(|scenario| scenario.full_name() == name)
                        .ok_or_else(|| Error::run(format!("share 0 runs {name}, and this share does not")))?;
                    let mut topology = Topology::new(scenario, namespace, share.count);
                    topology.bounds = bounds;
                    self.serve(topology, &vhost, epoch).await?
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
    async fn serve(&self, topology: Topology, vhost: &str, epoch: Instant) -> Result<Control> {
        let endpoints = self.existing.address.endpoints()?.iter().map(|endpoint| endpoint.in_vhost(vhost)).collect();
        let (interval, rate) = (topology.scenario.measure.interval.0, highest_rate(&topology.scenario));
        let generator = Generator::new(topology, endpoints, self.sharing.share, epoch, rate)?;
        let traffic = RefCell::new(Traffic::default());
        let sample = || traffic.borrow_mut().push(epoch.elapsed().as_secs_f64(), generator.sample());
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
                    performed = step.perform(&generator) => performed?,
                    gone = self.leader_falls_silent() => return Err(gone),
                }
                let results = matches!(step, Step::Close).then(|| (generator.report(), traffic.borrow().clone()));
                let answer = Answer { counters: generator.counters(), results }.into();
                self.control
                    .send(LEADER, &Control::Done { share: self.sharing.share.index, number: *number, answer })
                    .await?;
                message = self.next_message().await?;
            }
            Ok(message)
        };
        tokio::select! { message = steps => message, error = generator.trouble() => Err(error), never = sampling => never }
    }
}
