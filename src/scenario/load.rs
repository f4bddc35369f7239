//! The course of a load, however its rate was written.

use serde::{Deserialize, Serialize};

use super::keys::{Arrivals, Keys, Step};
use super::quantity::Span;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub warmup: Span,
    /// The measured window, at its longest.
    pub duration: Span,
    /// Absent when the load runs flat out.
    pub steps: Option<Vec<Step>>,
    /// It ends when this many have been sent.
    pub most_messages: Option<u64>,
    pub arrivals: Arrivals,
    /// How long past the end a late message may still be sent.
    pub catch_up: Span,
}

impl Step {
    /// The area under its rate.
    pub fn messages(&self) -> f64 {
        self.duration.as_s() * (self.rate + self.ramp_to.unwrap_or(self.rate)) / 2.0
    }
}

impl Load {
    pub(super) fn new(keys: &Keys) -> Option<Self> {
        let load = keys.load.as_ref()?;
        let duration = keys.load_duration().max(keys.measure.plateau.unwrap_or_default());
        let steady = keys.rate_per_s().map(|rate| vec![Step { rate, ramp_to: None, duration }]);
        Some(Self {
            warmup: if load.messages.is_some() { Span::ZERO } else { load.warmup },
            duration,
            steps: if load.steps.is_empty() { steady } else { Some(load.steps.clone()) },
            most_messages: load.messages,
            arrivals: load.arrivals,
            catch_up: Span::seconds(10),
        })
    }

    /// Whether it lasts as long as the broker needs for its messages. `duration` is then only a guess.
    pub fn is_open_ended(&self) -> bool {
        self.steps.is_none() && self.most_messages.is_some()
    }

    pub fn highest_rate(&self) -> Option<f64> {
        self.steps.as_ref()?.iter().map(|step| step.rate.max(step.ramp_to.unwrap_or(0.0))).reduce(f64::max)
    }

    /// Where a search of the rate begins. A flat-out load has no rate of its own.
    pub fn first_rate_to_try(&self) -> f64 {
        self.highest_rate().unwrap_or(1000.0)
    }

    pub fn changes_rate(&self) -> bool {
        self.steps.as_ref().is_some_and(|steps| steps.len() > 1 || steps[0].ramp_to.is_some())
    }

    /// Over the measured window.
    pub fn mean_rate(&self) -> Option<f64> {
        Some(self.steps.as_ref()?.iter().map(Step::messages).sum::<f64>() / self.duration.as_s())
    }

    /// Those of the warm-up too.
    pub fn messages(&self) -> Option<f64> {
        if let Some(messages) = self.most_messages {
            return Some(messages as f64);
        }
        Some(self.steps.as_ref()?[0].rate * self.warmup.as_s() + self.mean_rate()? * self.duration.as_s())
    }
}
