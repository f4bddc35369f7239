//! The clients of every share, taken through each step together.

use std::cell::{Cell, RefCell};

use serde::{Deserialize, Serialize};

use super::shares::Leader;
use super::timeline::Traffic;
use crate::client::{Counters, Profile, Report};
use crate::engine::Generator;
use crate::error::Result;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Step {
    /// Each number is the part of the whole to reach.
    ConnectPublishers(f64),
    ConnectConsumers(f64),
    Fill(f64),
    ClosePublishers,
    Load(Profile),
    Drain,
    ReadDeadLetters,
    /// Closes every connection. The answer to it holds the share's results.
    Close,
}

impl Step {
    pub async fn perform(&self, generator: &Generator) -> Result<()> {
        match self {
            Self::ConnectPublishers(part) => generator.connect_publishers(*part).await?,
            Self::ConnectConsumers(part) => generator.connect_consumers(*part).await?,
            Self::Fill(part) => generator.fill(*part).await,
            Self::ClosePublishers => generator.close_publishers().await,
            Self::Load(profile) => generator.load(profile).await?,
            Self::Drain => generator.drain().await?,
            Self::ReadDeadLetters => generator.read_dead_letters().await?,
            Self::Close => generator.close().await,
        }
        Ok(())
    }
}

/// Another share's answer to a step.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Answer {
    pub counters: Counters,
    pub results: Option<(Report, Traffic)>,
}

pub struct Generators<'a> {
    pub generator: Generator,
    leader: Option<&'a Leader>,
    answers: RefCell<Vec<Answer>>,
    /// While it is set, the counts in the last answers are out of date.
    in_step: Cell<bool>,
}

impl<'a> Generators<'a> {
    pub fn new(generator: Generator, leader: Option<&'a Leader>) -> Self {
        Self { generator, leader, answers: RefCell::default(), in_step: Cell::new(false) }
    }

    pub async fn perform(&self, step: Step) -> Result<()> {
        let Some(leader) = self.leader else {
            return step.perform(&self.generator).await;
        };
        self.in_step.set(true);
        self.answers.replace(leader.perform(&step, step.perform(&self.generator)).await?);
        self.in_step.set(false);
        Ok(())
    }

    /// Every share's counts; absent while other shares are at work.
    pub fn counters(&self) -> Option<Counters> {
        let mut counters = self.generator.counters();
        self.answers.borrow().iter().for_each(|answer| counters.merge(&answer.counters));
        (!self.in_step.get()).then_some(counters)
    }

    /// The merged report and the others' traffic, after `Step::Close`; absent unless every share handed its own in.
    pub fn results(&self) -> Option<(Report, Vec<Traffic>)> {
        let (mut report, mut traffic) = (self.generator.report(), Vec::new());
        for answer in self.answers.borrow().iter() {
            let (theirs, their_traffic) = answer.results.as_ref()?;
            report.merge(theirs);
            traffic.push(their_traffic.clone());
        }
        (traffic.len() as u32 + 1 == self.leader.map_or(1, Leader::count)).then_some((report, traffic))
    }
}
