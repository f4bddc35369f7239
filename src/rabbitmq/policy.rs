//! Which of a vhost's policies RabbitMQ applies to a queue or an exchange.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::HashMap;

use fancy_regex::Regex;
use itertools::Itertools;
use serde_json::Value;

use super::bounds::{entries, number};
use super::{Bounds, QueueType, Version};

/// Queues times the policies of their vhost. It keeps a policy for each client from taking hours.
const MOST_MATCHES: u64 = 100_000_000;

/// Keys by the queue types that have them. Any other key goes with every type.
const CLASSIC_ONLY: &[&str] = &[
    "max-priority",
    "queue-mode",
    "queue-master-locator",
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
    "ha-promote-on-shutdown",
    "ha-promote-on-failure",
];
const QUORUM_ONLY: &[&str] =
    &["delivery-limit", "dead-letter-strategy", "target-group-size", "max-in-memory-length", "max-in-memory-bytes"];
const STREAM_ONLY: &[&str] = &["max-age", "stream-max-segment-size-bytes", "initial-cluster-size"];
const NOT_ON_STREAMS: &[&str] =
    &["expires", "message-ttl", "dead-letter-exchange", "dead-letter-routing-key", "max-length", "overflow"];

/// A key that this type of queue lacks. RabbitMQ then skips the whole policy, not just that key.
pub fn unsupported_key(definition: &Value, kind: QueueType, version: Version) -> Option<&str> {
    let lacking: &[&[&str]] = match kind {
        QueueType::Classic if version.major() == 3 => &[QUORUM_ONLY, STREAM_ONLY, &["queue-leader-locator"]],
        QueueType::Classic => &[QUORUM_ONLY, STREAM_ONLY],
        QueueType::Quorum => &[CLASSIC_ONLY, STREAM_ONLY],
        QueueType::Stream => &[CLASSIC_ONLY, QUORUM_ONLY, NOT_ON_STREAMS],
    };
    entries(definition).map(|(key, _)| key).find(|key| lacking.iter().any(|keys| keys.contains(key)))
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Target {
    Queue(QueueType),
    Exchange,
}

pub struct Policy {
    pub name: String,
    pub definition: Value,
    pub bounds: Bounds,
    /// Absent if it is not an expression that we can run.
    pattern: Option<Regex>,
    targets: Vec<Target>,
    pub priority: i64,
}

impl Policy {
    fn new(listed: &Value, version: Version) -> Self {
        let definition = &listed["definition"];
        let apply_to = listed["apply-to"].as_str().unwrap_or("all").to_lowercase();
        let kinds: &[_] = match apply_to.as_str() {
            "all" | "queues" => &[QueueType::Classic, QueueType::Quorum, QueueType::Stream],
            "classic_queues" => &[QueueType::Classic],
            "quorum_queues" => &[QueueType::Quorum],
            "streams" => &[QueueType::Stream],
            _ => &[],
        };
        let queues = kinds.iter().copied().filter(|kind| unsupported_key(definition, *kind, version).is_none());
        let exchanges = ["all", "exchanges"].contains(&apply_to.as_str()).then_some(Target::Exchange);
        Self {
            name: listed["name"].as_str().unwrap_or_default().to_owned(),
            definition: definition.clone(),
            bounds: Bounds::of_policy(definition),
            pattern: listed["pattern"].as_str().and_then(|pattern| Regex::new(pattern).ok()),
            targets: queues.map(Target::Queue).chain(exchanges).collect(),
            priority: number(&listed["priority"]).unwrap_or(0.0) as i64,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        entries(&self.definition).map(|(key, _)| key)
    }
}

/// One set of policies, of which at most one applies to an object. Operator policies are a set of their own.
#[derive(Default)]
pub struct Policies {
    by_vhost: HashMap<String, Vec<Policy>>,
    matches: Cell<u64>,
}

impl Policies {
    /// Takes each policy with its vhost.
    pub fn new<'a>(policies: impl IntoIterator<Item = (&'a str, &'a Value)>, version: Version) -> Self {
        let policies = policies.into_iter().map(|(vhost, policy)| (vhost.to_owned(), Policy::new(policy, version)));
        let by_vhost = policies.sorted_by_key(|(_, policy)| Reverse(policy.priority)).into_group_map();
        Self { by_vhost, matches: Cell::new(0) }
    }

    /// As the management API lists them.
    pub fn listed(policies: &[Value], version: Version) -> Self {
        Self::new(policies.iter().map(|policy| (policy["vhost"].as_str().unwrap_or_default(), policy)), version)
    }

    /// The matching policy of highest priority, if there is one. Absent if that cannot be told.
    pub fn applying(&self, vhost: &str, name: &str, target: Target) -> Option<Option<&Policy>> {
        for policy in self.by_vhost.get(vhost).into_iter().flatten() {
            self.matches.update(|matches| matches + 1);
            if self.matches.get() > MOST_MATCHES {
                return None;
            }
            if policy.targets.contains(&target) && policy.pattern.as_ref()?.is_match(name).ok()? {
                return Some(Some(policy));
            }
        }
        Some(None)
    }

    /// What these policies and the operator's set on a queue together. Absent if that cannot be told.
    pub fn bounds(&self, operator: &Self, vhost: &str, name: &str, kind: QueueType) -> Option<Bounds> {
        let of =
            |set: &Self| Some(set.applying(vhost, name, Target::Queue(kind))?.map(|it| it.bounds).unwrap_or_default());
        Some(of(operator)?.over(of(self)?))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn limits(listed: &[Value], vhost: &str, name: &str, kind: QueueType) -> Option<(Option<u64>, Option<u64>)> {
        let policies = Policies::new(listed.iter().map(|policy| ("/", policy)), Version(4, 2));
        policies.bounds(&Policies::default(), vhost, name, kind).map(|it| (it.message_ttl_ms, it.max_length))
    }

    #[test]
    fn only_the_matching_policy_of_highest_priority_applies() {
        let listed = [
            json!({"pattern": "^(?!amq\\.)", "definition": {"message-ttl": 5}, "priority": 1}),
            json!({"pattern": "^orders", "definition": {"ha-mode": "all"}, "priority": "2"}),
            json!({"pattern": "", "apply-to": "quorum_queues", "definition": {"max-length": 7}, "priority": 3}),
            json!({"pattern": "", "apply-to": "exchanges", "definition": {"max-length": 9}, "priority": 4}),
        ];
        assert_eq!(limits(&listed, "/", "mail", QueueType::Classic), Some((Some(5), None)));
        assert_eq!(limits(&listed, "/", "orders", QueueType::Classic), Some((None, None)));
        assert_eq!(limits(&listed, "/", "orders", QueueType::Quorum), Some((None, Some(7))));
        assert_eq!(limits(&listed, "/", "amq.gen-x", QueueType::Classic), Some((None, None)));
        assert_eq!(limits(&listed, "other", "mail", QueueType::Classic), Some((None, None)));
    }

    #[test]
    fn a_policy_with_one_key_that_the_queue_type_lacks_is_skipped_whole() {
        let listed = [
            json!({"pattern": "", "definition": {"max-length": 7, "delivery-limit": 3}, "priority": 2}),
            json!({"pattern": "", "definition": {"message-ttl": 5}, "priority": 1}),
        ];
        assert_eq!(limits(&listed, "/", "mail", QueueType::Quorum), Some((None, Some(7))));
        assert_eq!(limits(&listed, "/", "mail", QueueType::Classic), Some((Some(5), None)));
        assert_eq!(limits(&listed, "/", "mail", QueueType::Stream), Some((None, None)));
    }

    #[test]
    fn a_pattern_that_cannot_be_run_is_unknown_rather_than_no_match() {
        let policy = json!({"pattern": "(", "definition": {"message-ttl": 5}});
        assert_eq!(limits(&[policy], "/", "mail", QueueType::Classic), None);
    }
}
