//! The course of a load, however its rate was written.

use serde::{Deserialize, Serialize};

use super::keys::{Arrivals, Keys, Step};
use super::quantity::{Rate, Span};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub warmup: Span,
    /// The measured window, at its longest.
    pub duration: Span,
    /// Absent when the load runs flat out.
    pub steps: Option<Vec<Step>>,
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
        let steady = |rate| Some(vec![Step { rate, ramp_to: None, duration }]);
        let steps = match (load.rate_per_client, load.rate) {
            _ if !load.steps.is_empty() => Some(load.steps.clone()),
            (Some(each), _) => steady(each * f64::from(keys.clients.count)),
            (None, Rate::PerSecond(rate)) => steady(rate),
            (None, Rate::Max) => None,
        };
        Some(Self { warmup: load.warmup, duration, steps, arrivals: load.arrivals, catch_up: Span::seconds(10) })
    }

    pub fn highest_rate(&self) -> Option<f64> {
        self.steps.as_ref()?.iter().map(|step| step.rate.max(step.ramp_to.unwrap_or(0.0))).reduce(f64::max)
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
        Some(self.steps.as_ref()?[0].rate * self.warmup.as_s() + self.mean_rate()? * self.duration.as_s())
    }
}
