//! One share's generators, one for each group, and the steps that a run takes them through.

use std::time::{Duration, Instant};

use futures_util::future::{select_all, try_join_all};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::client::{Counters, Report};
use crate::engine::Generator;
use crate::error::{Error, Result};
use crate::scenario::Load;
use crate::topology::{Share, Topology};
use crate::transport::Endpoint;

/// A step that names a group is for that one alone, and says which part of its whole to reach.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Step {
    ConnectPublishers(usize, f64),
    ConnectConsumers(usize, f64),
    Fill(usize, f64),
    ClosePublishers,
    /// One for each group.
    Load(Vec<Load>),
    Drain,
    ReadDeadLetters,
    /// Closes every connection. The answer to it holds the share's results.
    Close,
}

pub struct Generators(Vec<Generator>);

impl Generators {
    pub fn new(
        groups: &[Topology],
        endpoints: &[Endpoint],
        share: Share,
        epoch: Instant,
        search: bool,
    ) -> Result<Self> {
        groups
            .iter()
            .map(|group| Generator::new(group.clone(), endpoints, share, epoch, search))
            .try_collect()
            .map(Self)
    }

    pub async fn perform(&self, step: &Step) -> Result<()> {
        let perform = async |(index, generator): (usize, &Generator)| {
            match step {
                Step::ConnectPublishers(group, part) if *group == index => generator.connect_publishers(*part).await?,
                Step::ConnectConsumers(group, part) if *group == index => generator.connect_consumers(*part).await?,
                Step::Fill(group, part) if *group == index => generator.fill(*part).await,
                Step::ConnectPublishers(..) | Step::ConnectConsumers(..) | Step::Fill(..) => {}
                Step::ClosePublishers => generator.close_publishers().await,
                Step::Load(loads) => generator.load(&loads[index], self.lead()).await?,
                Step::Drain => generator.drain().await?,
                Step::ReadDeadLetters => generator.read_dead_letters().await?,
                Step::Close => generator.close().await,
            }
            Ok(())
        };
        try_join_all(self.0.iter().enumerate().map(perform)).await.map(drop)
    }

    pub fn each(&self) -> &[Generator] {
        &self.0
    }

    /// The time from asking for a load until its warm-up starts.
    pub fn lead(&self) -> Duration {
        self.0.iter().map(Generator::lead).max().unwrap_or_default()
    }

    /// Waits for the first thing to go wrong that the scenario did not ask for.
    pub async fn trouble(&self) -> Error {
        select_all(self.0.iter().map(|generator| Box::pin(generator.trouble()))).await.0
    }

    pub fn cut_short(&self) {
        self.0.iter().for_each(Generator::cut_short);
    }

    pub fn counters(&self) -> Vec<Counters> {
        self.0.iter().map(Generator::counters).collect()
    }

    /// Over all groups, starting `oldest_ns` afresh.
    pub fn sample(&self) -> Counters {
        self.0.iter().map(Generator::sample).sum()
    }

    pub fn reports(&self) -> Vec<Report> {
        self.0.iter().map(Generator::report).collect()
    }
}
