//! The same design with another number of clients, for a plan.

use std::sync::Arc;

use super::{Layout, Rate, Scenario};
use crate::error::Result;

/// The swept key that tells one size of a scenario from another.
pub const SIZE_KEY: &str = "clients.count";

impl Scenario {
    /// Whether a smaller size gets only its part of the traffic. All of it over fewer queues would keep each from
    /// hibernating, and cost up to twice as much for each client.
    pub fn scales_traffic(&self) -> bool {
        self.queues.layout == Layout::PerClient
    }

    /// A model with `clients` clients of this design with `target`. `smallest` is the least size that is modelled.
    pub fn resized(&self, clients: u32, smallest: u32, target: u64) -> Result<Self> {
        let (mut model, part) = (self.clone(), f64::from(clients) / target as f64);
        model.origin.sweep.insert(SIZE_KEY.to_owned(), clients.to_string());
        model.client_list = self.client_list.as_ref().map(|list| Arc::new(list.resampled(clients as usize)));
        model.adjusted(|keys| {
            keys.clients.count = clients;
            keys.publishers.count = match self.publishers.count {
                each if each == self.clients.count => clients,
                many if many > smallest => ((f64::from(many) * part).ceil() as u32).min(clients),
                few => few,
            };
            if !self.scales_traffic() {
                return;
            }
            if let Some(backlog) = &mut keys.backlog {
                backlog.messages = (backlog.messages as f64 * part).ceil() as u64;
            }
            if let Some(load) = &mut keys.load {
                if let Rate::PerSecond(rate) = &mut load.rate {
                    *rate *= part;
                }
                for step in &mut load.steps {
                    (step.rate, step.ramp_to) = (step.rate * part, step.ramp_to.map(|rate| rate * part));
                }
            }
        })
    }
}
