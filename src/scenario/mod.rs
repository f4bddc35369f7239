//! Scenario files: their keys, and how a file becomes validated scenarios.

pub mod bundled;
mod change;
mod client_list;
mod expand;
mod keys;
mod quantity;
mod reader;
mod resize;
mod resolve;
pub mod schema;
mod source;
mod template;
#[cfg(test)]
pub mod tests;
mod validate;
mod workload;

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

pub use change::Assignment;
pub use client_list::ClientList;
pub use expand::{MOST_POINTS, Overrides, expand};
pub use keys::*;
pub use quantity::{Rate, Size, Span, plain_text};
pub use resize::SIZE_KEY;
pub use source::{Source, read_text};
pub use template::Template;
pub use workload::Workload;

use crate::error::{Error, Result};
use crate::rabbitmq::{Bounds, Version};
use crate::results::{Origin, Phase, Threshold};
use crate::secrets;

/// The harness's own header travels in the body.
pub const SMALLEST_MESSAGE: Size = Size(32);

/// One group's keys, validated together.
#[derive(Debug, Clone)]
pub struct Scenario {
    keys: Keys,
    pub origin: Origin,
    /// Its name, in a file with `[[group]]`.
    pub group: Option<String>,
    pub client_list: Option<Arc<ClientList>>,
}

impl Deref for Scenario {
    type Target = Keys;

    fn deref(&self) -> &Keys {
        &self.keys
    }
}

/// What is wrong with one key.
#[derive(Debug, Clone)]
struct Fault {
    key: String,
    message: String,
    help: Option<String>,
}

impl Fault {
    fn new(key: &str, message: impl Into<String>) -> Self {
        Self { key: key.to_owned(), message: message.into(), help: None }
    }

    fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

/// The workloads that these paths or bundled names stand for.
pub fn load(names: &[String], overrides: &Overrides) -> Result<Vec<Workload>> {
    let mut scenarios = Vec::new();
    for name in names {
        scenarios.extend(expand(&Source::find(name)?, overrides)?);
        if scenarios.len() > MOST_POINTS {
            return Err(Error::input(format!("these files give more than the limit of {MOST_POINTS} scenarios")));
        }
    }
    // Results are keyed by name, so a second scenario of the same name would pass for a repeat.
    let mut taken = HashSet::new();
    for scenario in &mut scenarios {
        for copy in 2.. {
            if taken.insert(scenario.full_name()) {
                break;
            }
            let name = format!("{}-{copy}", scenario.common().name);
            scenario.change_origin(|origin| origin.name.clone_from(&name));
        }
    }
    Ok(scenarios)
}

impl Step {
    /// The area under its rate.
    pub fn messages(&self) -> f64 {
        self.duration.as_s() * (self.rate + self.ramp_to.unwrap_or(self.rate)) / 2.0
    }
}

impl Scenario {
    /// As a message names it.
    pub fn full_name(&self) -> String {
        self.group.as_ref().map_or_else(|| self.origin.to_string(), |group| format!("group {group} of {}", self.origin))
    }

    /// The same scenario, with keys that the harness has worked out.
    pub fn adjusted(mut self, change: impl FnOnce(&mut Keys)) -> Result<Self> {
        change(&mut self.keys);
        validate::validate(&self)
            .map_err(|fault| Error::input(format!("{}: `{}`: {fault}", self.full_name(), fault.key)))?;
        Ok(self)
    }

    /// The resolved keys, less their secrets and those that are unset or that another key stands instead of.
    pub fn settings(&self) -> Value {
        fn prune(value: &mut Value) {
            match value {
                Value::Object(table) => table.retain(|_, value| {
                    prune(value);
                    !value.is_null()
                }),
                Value::Array(items) => items.iter_mut().for_each(prune),
                _ => {}
            }
        }
        let mut settings = json!(self.keys);
        if let Some(load) = &self.load {
            if load.rate_per_client.is_some() || !load.steps.is_empty() {
                settings["load"]["rate"] = Value::Null;
            }
            settings["load"]["duration"] = json!(self.load_duration());
        }
        if !self.messages.sizes.is_empty() {
            settings["messages"]["size"] = Value::Null;
        }
        prune(&mut settings);
        secrets::hide(&mut settings);
        settings
    }

    /// The phases that the scenario asks for; each ends in a checkpoint.
    pub fn checkpoints(&self) -> Vec<Phase> {
        let (backlog, load, consumers) = (self.backlog.is_some(), self.load.is_some(), self.consumers_per_queue() > 0);
        let wanted = |phase: &Phase| match phase {
            Phase::Backlog => backlog,
            Phase::Connected => consumers || load,
            Phase::Loaded => load,
            Phase::Drained => consumers && (backlog || load),
            _ => true,
        };
        Phase::CHECKPOINTS.into_iter().filter(wanted).collect()
    }

    pub fn queue_count(&self) -> u32 {
        match self.queues.layout {
            Layout::PerClient => self.clients.count,
            Layout::Sharded | Layout::Fanout => self.queues.count,
            Layout::Single => 1,
        }
    }

    /// How a sharded layout is routed; the other layouts have no choice.
    pub fn routing(&self) -> Option<Routing> {
        (self.queues.layout == Layout::Sharded).then_some(self.queues.routing)
    }

    pub fn queue_template(&self) -> Template {
        Template::new(self.queues.name.as_deref().unwrap_or(match self.queues.layout {
            Layout::PerClient => "client.{client}",
            Layout::Sharded => "shard.{shard}",
            Layout::Single => "all-clients",
            Layout::Fanout => "subscriber.{shard}",
        }))
    }

    pub fn key_template(&self) -> Template {
        Template::new(self.queues.routing_key.as_deref().unwrap_or(match (self.queues.layout, self.routing()) {
            (_, Some(Routing::ProducerHash)) => "command.{shard}.client.{client}",
            (Layout::Single, _) => "command",
            _ => "command.client.{client}",
        }))
    }

    /// Consumers on each queue once all have joined.
    pub fn consumers_per_queue(&self) -> u64 {
        u64::from(self.consumers.per_queue)
            + self.consumers.added.iter().map(|added| u64::from(added.per_queue)).sum::<u64>()
    }

    /// How many consumers each get their own copy of a queue's messages.
    pub fn readers_per_queue(&self) -> u64 {
        if self.queues.kind == QueueType::Stream { self.consumers_per_queue().max(1) } else { 1 }
    }

    /// The copies that are due for each published message.
    pub fn copies(&self) -> u64 {
        self.readers_per_queue() * if self.queues.layout == Layout::Fanout { self.queues.count.into() } else { 1 }
    }

    pub fn sizes(&self) -> Vec<WeightedSize> {
        match &self.messages.sizes[..] {
            [] => vec![WeightedSize { size: self.messages.size, weight: 1.0 }],
            mix => mix.to_vec(),
        }
    }

    pub fn largest_message(&self) -> Size {
        self.sizes().iter().map(|part| part.size).max().unwrap_or(self.messages.size)
    }

    pub fn mean_message_bytes(&self) -> f64 {
        let sizes = self.sizes();
        sizes.iter().map(|part| part.size.0 as f64 * part.weight).sum::<f64>()
            / sizes.iter().map(|part| part.weight).sum::<f64>()
    }

    /// The measured window's steps; absent without a load, or when it runs flat out.
    pub fn steps(&self) -> Option<Vec<Step>> {
        let load = self.load.as_ref()?;
        let rate = match (load.rate_per_client, load.rate) {
            _ if !load.steps.is_empty() => return Some(load.steps.clone()),
            (Some(each), _) => each * f64::from(self.clients.count),
            (None, Rate::PerSecond(rate)) => rate,
            (None, Rate::Max) => return None,
        };
        Some(vec![Step { rate, ramp_to: None, duration: load.duration }])
    }

    /// Over the measured window.
    pub fn mean_rate(&self) -> Option<f64> {
        Some(self.steps()?.iter().map(Step::messages).sum::<f64>() / self.load_duration().as_s())
    }

    /// The length of the measured window.
    pub fn load_duration(&self) -> Span {
        match &self.load {
            None => Span::ZERO,
            Some(load) if load.steps.is_empty() => load.duration,
            Some(load) => Span(load.steps.iter().map(|step| step.duration.0).sum()),
        }
    }

    /// The same, if memory never levels off under `measure.plateau`.
    pub fn longest_window(&self) -> Span {
        self.load_duration().max(self.measure.plateau.unwrap_or_default())
    }

    /// From the start of the warm-up to the end of the longest window.
    pub fn whole_load(&self) -> Span {
        Span(self.load.as_ref().map(|load| load.warmup).unwrap_or_default().0 + self.longest_window().0)
    }

    pub fn attempts(&self) -> u16 {
        self.retry.as_ref().map_or(1, |retry| retry.attempts)
    }

    pub fn retry_delay(&self) -> Option<Span> {
        self.retry.as_ref()?.delay.filter(|delay| *delay > Span::ZERO)
    }

    pub fn has_work(&self) -> bool {
        self.consumers.work > Span::ZERO
            || self.consumers.slow_share > 0.0
            || self.noisy.as_ref().is_some_and(|noisy| noisy.work.is_some())
    }

    pub fn mean_work_s(&self) -> f64 {
        let Consumers { work, slow_work, slow_share, .. } = self.consumers;
        work.as_s() * (1.0 - slow_share) + slow_work.as_s() * slow_share
    }

    /// Whether chance decides when messages come, how long they take or whether they fail.
    pub fn is_random(&self) -> bool {
        let poisson = self.load.as_ref().is_some_and(|load| load.arrivals == Arrivals::Poisson);
        poisson
            || self.has_failures()
            || self.consumers.slow_share > 0.0
            || self.consumers.work_distribution != WorkDistribution::Fixed
    }

    pub fn has_failures(&self) -> bool {
        self.consumers.poison_share > 0.0 || self.consumers.failure_share > 0.0
    }

    pub fn has_dead_letter_queue(&self) -> bool {
        self.queues.dead_letter || self.retry.is_some() || self.has_failures()
    }

    /// The queue arguments that have keys of their own.
    fn named_arguments(&self) -> Map<String, Value> {
        let queues = &self.queues;
        let named = [
            ("x-queue-type", json!(queues.kind)),
            ("x-message-ttl", json!(queues.message_ttl.map(Span::as_ms))),
            ("x-expires", json!(queues.expires.map(Span::as_ms))),
            ("x-max-length", json!(queues.max_length)),
            ("x-overflow", json!(queues.overflow)),
            ("x-single-active-consumer", json!(queues.single_active_consumer.then_some(true))),
        ];
        named.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    /// The queue arguments that the keys ask for, free-form ones included.
    pub fn arguments(&self) -> Map<String, Value> {
        let mut arguments = self.named_arguments();
        arguments.extend(self.queues.arguments.clone());
        // RabbitMQ 4's default limit would cut the retries short.
        let default_limit = Version(4, 0).default_delivery_limit();
        if self.queues.kind == QueueType::Quorum && Some(self.attempts().into()) > default_limit {
            arguments.entry("x-delivery-limit").or_insert(json!(self.attempts()));
        }
        arguments
    }

    pub fn argument_bounds(&self) -> Bounds {
        Bounds::of_arguments(&self.arguments().into())
    }

    /// The limits that the scenario itself sets, by a key, an argument or its policy.
    pub fn bounds(&self) -> Bounds {
        self.argument_bounds().under(Bounds::of_policy(&self.queues.policy.clone().into()), self.queues.kind)
    }

    /// Whether the design gives up on delivery when the scenario's own faults strike.
    pub fn expects_loss(&self) -> bool {
        let volatile = self.queues.kind == QueueType::Classic && !(self.messages.persistent && self.queues.durable);
        let forgetful = self.consumers.ack == Ack::Auto;
        (forgetful && self.consumers.crash_after.is_some()) || (self.outage.is_some() && (forgetful || volatile))
    }

    /// The lines to add to `rabbitmq.conf`.
    pub fn broker_config(&self) -> IndexMap<String, String> {
        flatten(&self.broker.config).into_iter().map(|(key, value)| (key, plain_text(value))).collect()
    }

    pub fn limits_on_metrics(&self) -> IndexMap<String, Threshold> {
        validate::thresholds(self).expect("thresholds were validated")
    }
}
