//! The generators of every share, taken through each step together. One machine is share 1 of 1.

use std::cell::{Cell, RefCell};

use super::control::Answer;
use super::leader::Leader;
use crate::client::{Counters, Report};
use crate::error::Result;
use crate::run::generators::{Generators, Step};
use crate::run::samples::Traffic;

pub struct AllShares<'a> {
    pub own: Generators,
    leader: Option<&'a Leader>,
    answers: RefCell<Vec<Answer>>,
    /// While it is set, the counts in the last answers are out of date.
    in_step: Cell<bool>,
}

impl<'a> AllShares<'a> {
    pub fn new(own: Generators, leader: Option<&'a Leader>) -> Self {
        Self { own, leader, answers: RefCell::default(), in_step: Cell::new(false) }
    }

    pub async fn perform(&self, step: Step) -> Result<()> {
        let Some(leader) = self.leader else {
            return self.own.perform(&step).await;
        };
        self.in_step.set(true);
        self.answers.replace(leader.perform(&step, self.own.perform(&step)).await?);
        self.in_step.set(false);
        Ok(())
    }

    /// Each group's counts; absent while other shares are at work.
    pub fn counters(&self) -> Option<Vec<Counters>> {
        let mut counters = self.own.counters();
        for answer in self.answers.borrow().iter() {
            counters.iter_mut().zip(&answer.counters).for_each(|(all, theirs)| *all = *all + *theirs);
        }
        (!self.in_step.get()).then_some(counters)
    }

    /// Each group's report and the others' traffic, after `Step::Close`; absent unless every share handed its own in.
    pub fn results(&self) -> Option<(Vec<Report>, Vec<Traffic>)> {
        let (mut reports, mut traffic) = (self.own.reports(), Vec::new());
        for answer in self.answers.borrow().iter() {
            let (theirs, their_traffic) = answer.results.as_ref()?;
            reports.iter_mut().zip(theirs).for_each(|(all, theirs)| all.merge(theirs));
            traffic.push(their_traffic.clone());
        }
        (traffic.len() as u32 + 1 == self.leader.map_or(1, Leader::count)).then_some((reports, traffic))
    }
}
