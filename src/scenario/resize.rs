//! The same design with another number of clients or a larger backlog, for a plan.

use std::sync::Arc;

use super::group::{Group, Layout};
use super::keys::{Backlog, Keys};
use super::quantity::Rate;
use super::validate::validate;
use super::workload::Workload;
use crate::error::{Error, Result};

/// The swept key that tells one size of a scenario from another.
pub const SIZE_KEY: &str = "clients.count";

impl Workload {
    /// A model with `clients` clients of this design with `target`. They are those of one group if it is named, and
    /// are otherwise shared among all in proportion. `smallest` is the least size that is modelled.
    pub fn resized(&self, group: Option<&str>, clients: u32, smallest: u32, target: u64) -> Result<Self> {
        let (mut model, chosen) = (self.clone(), self.chosen(group)?);
        let chosen: Vec<_> =
            model.groups.iter_mut().zip(chosen).filter_map(|(it, wanted)| wanted.then_some(it)).collect();
        let total: f64 = chosen.iter().map(|group| f64::from(group.clients.count)).sum();
        for group in chosen {
            let fewest = if group.noisy.is_some() { 2.0 } else { 1.0 };
            let part_of = |all: f64| (all * f64::from(group.clients.count) / total).round().max(fewest);
            let (clients, smallest) = (part_of(clients.into()) as u32, part_of(smallest.into()) as u32);
            *group = group.resized(clients, smallest, part_of(target as f64))?;
        }
        model.change_origin(|origin| _ = origin.sweep.insert(SIZE_KEY.to_owned(), clients.to_string()));
        Ok(model)
    }

    /// Adds what is published in this many seconds, while the consumers are away, to each group's backlog.
    pub fn with_backlog_of(mut self, seconds: f64) -> Result<Self> {
        for group in &mut self.groups {
            let (name, mut keys) = (group.full_name(), group.keys.clone());
            let no_rate =
                || Error::input(format!("--outage needs a rate to work the backlog out from, and {name} has none"));
            let added = (group.mean_rate().ok_or_else(no_rate)? * seconds).ceil() as u64;
            let messages = group.backlog.unwrap_or(0) + added.max(1);
            keys.backlog = Some(Backlog { messages, per_client: None, ..keys.backlog.unwrap_or_default() });
            *group = group.with_keys(keys)?;
        }
        Ok(self)
    }
}

impl Group {
    /// Whether a smaller size gets only its part of a fixed rate. All of it over fewer queues would keep each from
    /// hibernating, and cost up to twice as much for each client.
    pub fn scales_fixed_rate(&self) -> bool {
        let fixed = self.keys.load.as_ref().is_some_and(|load| load.rate_per_client.is_none());
        self.layout == Layout::PerClient && fixed && self.mean_rate().is_some()
    }

    pub(super) fn with_keys(&self, mut keys: Keys) -> Result<Self> {
        let count = keys.clients.count as usize;
        let list = self.clients.list.as_ref().map(|list| match list.ids.len() == count {
            true => list.clone(),
            false => Arc::new(list.resampled(count)),
        });
        keys.clients.ids.take_if(|_| self.clients.list.as_ref().is_some_and(|list| list.ids.len() != count));
        let group = Self::new(self.name.clone(), self.run.clone(), keys, list);
        validate(&group).map_err(|fault| Error::input(format!("{}: `{}`: {fault}", self.full_name(), fault.key)))?;
        Ok(group)
    }

    fn resized(&self, clients: u32, smallest: u32, target: f64) -> Result<Self> {
        let (mut keys, part) = (self.keys.clone(), f64::from(clients) / target);
        keys.clients.count = clients;
        keys.publishers.count = match self.publishers.count {
            each if each == self.clients.count => clients,
            many if many > smallest => ((f64::from(many) * part).ceil() as u32).min(clients),
            few => few,
        };
        if let Some(gateway) = keys.gateway.as_mut().filter(|_| self.layout == Layout::PerClient) {
            gateway.count = gateway.count.min(clients);
        }
        let part = if self.layout == Layout::PerClient { part } else { 1.0 };
        if let Some(backlog) = &mut keys.backlog {
            backlog.messages = (backlog.messages as f64 * part).ceil() as u64;
        }
        if let Some(load) = &mut keys.load {
            if let Rate::PerSecond(rate) = &mut load.rate {
                *rate *= part;
            }
            load.messages = load.messages.map(|messages| (messages as f64 * part).ceil() as u64);
            for step in &mut load.steps {
                (step.rate, step.ramp_to) = (step.rate * part, step.ramp_to.map(|rate| rate * part));
            }
        }
        self.with_keys(keys)
    }
}
