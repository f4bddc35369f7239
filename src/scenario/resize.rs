//! The same design with another number of clients, for a plan.

use std::sync::Arc;

use super::{Layout, Rate, Scenario, Workload};
use crate::error::Result;

/// The swept key that tells one size of a scenario from another.
pub const SIZE_KEY: &str = "clients.count";

impl Workload {
    /// A model with `clients` clients of this design with `target`. They are those of one group if it is named, and
    /// are otherwise shared among all in proportion. `smallest` is the least size that is modelled.
    pub fn resized(&self, group: Option<&str>, clients: u32, smallest: u32, target: u64) -> Result<Self> {
        let chosen = || self.chosen(group).map(|chosen| self.groups.iter().zip(chosen));
        let total: f64 = chosen()?.filter(|(_, chosen)| *chosen).map(|(group, _)| f64::from(group.clients.count)).sum();
        let resized = |(group, chosen): (&Scenario, bool)| {
            let fewest = if group.noisy.is_some() { 2.0 } else { 1.0 };
            let part_of = |all: f64| (all * f64::from(group.clients.count) / total).round().max(fewest);
            match chosen {
                true => group.resized(
                    part_of(clients.into()) as u32,
                    part_of(smallest.into()) as u32,
                    part_of(target as f64),
                ),
                false => Ok(group.clone()),
            }
        };
        let mut model = Self { groups: chosen()?.map(resized).collect::<Result<_>>()? };
        model.change_origin(|origin| _ = origin.sweep.insert(SIZE_KEY.to_owned(), clients.to_string()));
        Ok(model)
    }
}

impl Scenario {
    /// Whether a smaller size gets only its part of the traffic. All of it over fewer queues would keep each from
    /// hibernating, and cost up to twice as much for each client.
    pub fn scales_traffic(&self) -> bool {
        self.queues.layout == Layout::PerClient
    }

    fn resized(&self, clients: u32, smallest: u32, target: f64) -> Result<Self> {
        let (mut model, part) = (self.clone(), f64::from(clients) / target);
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
