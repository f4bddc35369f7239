//! What sets a run's objects apart in a vhost that others use too.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The argument that marks a queue or exchange on a shared vhost as one run's own.
pub const OWNER_ARGUMENT: &str = "x-queuecost-run";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Namespace {
    pub prefix: String,
    pub owner: String,
}

impl Namespace {
    /// The run's mark, and an argument that names an exchange which is never declared. What is sent there is dropped.
    fn arguments(&self, outlet: &str) -> Map<String, Value> {
        let nowhere = format!("{}queuecost.nowhere", self.prefix);
        Map::from_iter([(OWNER_ARGUMENT.into(), self.owner.clone().into()), (outlet.into(), nowhere.into())])
    }

    /// An argument overrides a policy, so no policy of the vhost's owner can dead-letter into the owner's queues.
    pub fn queue_arguments(&self) -> Map<String, Value> {
        self.arguments("x-dead-letter-exchange")
    }

    /// The same for an exchange, and the messages that it cannot route.
    pub fn exchange_arguments(&self) -> Map<String, Value> {
        self.arguments("alternate-exchange")
    }
}
