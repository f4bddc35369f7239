//! Every share but the first: does as the leader says with its own clients, and hands in the counts.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::mailbox::{KNOCK_INTERVAL, Letter, Mailbox};
use super::{Meeting, fingerprint};
use crate::engine::Generator;
use crate::error::{Error, Exit, Result};
use crate::run::crew::{Answer, Step};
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
    mailbox: &'a Mailbox,
    existing: &'a Existing,
    meeting: &'a Meeting,
}

/// Takes part until the leader ends the run.
pub async fn follow(
    runner: &Runner<'_>,
    existing: &Existing,
    meeting: &Meeting,
    scenarios: &[Scenario],
) -> Result<Exit> {
    let mailbox = Mailbox::open(existing, meeting).await?;
    let outcome =
        runner.unless_interrupted(Follower { mailbox: &mailbox, existing, meeting }.take_part(runner, scenarios)).await;
    if let Err(error) = &outcome {
        let _ = mailbox.send(LEADER, &Letter::Failed { share: meeting.share.index, cause: error.to_string() }).await;
    }
    mailbox.close().await;
    outcome
}

impl Follower<'_> {
    async fn take_part(&self, runner: &Runner<'_>, scenarios: &[Scenario]) -> Result<Exit> {
        let share = self.meeting.share;
        let (hello, deadline) = (
            Letter::Hello { share: share.index, fingerprint: fingerprint(scenarios, share) },
            Instant::now() + self.meeting.patience,
        );
        while !self.mailbox.send(LEADER, &hello).await? {
            if Instant::now() > deadline {
                return Err(Error::run(format!("share 0 did not start within {} s", self.meeting.patience.as_secs()))
                    .help("start every share, or raise --share-timeout"));
            }
            sleep(HELLO_INTERVAL).await;
        }
        let mut letter = self.next_letter().await?;
        loop {
            letter = match letter {
                Letter::End { complete: true } => return Ok(Exit::Done),
                Letter::End { complete: false } => {
                    return Err(Error::run("the run did not complete").help("the output of share 0 says why"));
                }
                Letter::Begin { scenario: name, vhost, namespace, bounds, elapsed } => {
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

    async fn next_letter(&self) -> Result<Letter> {
        loop {
            if let Ok(letter) = timeout(KNOCK_INTERVAL, self.mailbox.receive()).await {
                return letter;
            }
            if !self.mailbox.send(LEADER, &Letter::Knock).await? {
                // Its last letter may have come just before it left.
                return timeout(HELLO_INTERVAL, self.mailbox.receive()).await.map_err(|_| leader_gone())?;
            }
        }
    }

    /// Only the leader guards the broker, so no step goes on without its knocks.
    async fn leader_falls_silent(&self) -> Error {
        while self.mailbox.silence() < LONGEST_SILENCE {
            sleep(HELLO_INTERVAL).await;
        }
        leader_gone()
    }

    /// Performs one scenario's steps, and gives back the first letter that is not one.
    async fn serve(&self, topology: Topology, vhost: &str, epoch: Instant) -> Result<Letter> {
        let endpoints = self.existing.address.endpoints()?.iter().map(|endpoint| endpoint.in_vhost(vhost)).collect();
        let (interval, rate) = (topology.scenario.measure.interval.0, highest_rate(&topology.scenario));
        let generator = Generator::new(topology, endpoints, self.meeting.share, epoch, rate)?;
        let traffic = RefCell::new(Traffic::default());
        let sample = || traffic.borrow_mut().push(epoch.elapsed().as_secs_f64(), generator.sample());
        let sampling = async {
            loop {
                sample();
                sleep(interval).await;
            }
        };
        let steps = async {
            let mut letter = self.next_letter().await?;
            while let Letter::Perform { number, step } = &letter {
                tokio::select! {
                    biased;
                    // The leader breaks a step off by sending the next.
                    next = self.mailbox.receive() => {
                        letter = next?;
                        continue;
                    }
                    performed = step.perform(&generator) => performed?,
                    gone = self.leader_falls_silent() => return Err(gone),
                }
                let results = matches!(step, Step::Close).then(|| (generator.report(), traffic.borrow().clone()));
                let answer = Answer { counters: generator.counters(), results }.into();
                self.mailbox
                    .send(LEADER, &Letter::Done { share: self.meeting.share.index, number: *number, answer })
                    .await?;
                letter = self.next_letter().await?;
            }
            Ok(letter)
        };
        tokio::select! { letter = steps => letter, error = generator.trouble() => Err(error), never = sampling => never }
    }
}
