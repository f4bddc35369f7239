//! What bounds a queue, from its type, its arguments and its policies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum QueueType {
    Classic,
    Quorum,
    Stream,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Overflow {
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub message_ttl_ms: Option<u64>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    /// A stream's.
    pub max_age_ms: Option<u64>,
    pub expires_ms: Option<u64>,
    /// The largest value stands for -1, which lifts the limit.
    pub delivery_limit: Option<u64>,
    pub overflow: Option<Overflow>,
    pub dead_letters: bool,
}

/// Templates quote their numbers.
pub(super) fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
}

/// A table's entries. `rabbitmqctl` 3.10 exports an operator policy's definition as a list of pairs.
pub(super) fn entries(table: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let pairs = table.as_array().into_iter().flatten().filter_map(|pair| Some((pair[0].as_str()?, &pair[1])));
    table.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value)).chain(pairs)
}

/// `7D`, in RabbitMQ's own units.
fn age_ms(value: &Value) -> Option<u64> {
    let units = [('s', 1), ('m', 60), ('h', 3600), ('D', 86_400), ('M', 30 * 86_400), ('Y', 365 * 86_400)];
    let in_unit = |(unit, seconds): (char, u64)| {
        value.as_str()?.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(1000 * seconds)
    };
    units.into_iter().find_map(in_unit)
}

impl Bounds {
    pub fn of_arguments(arguments: &Value) -> Self {
        Self::read(arguments, "x-")
    }

    pub fn of_policy(definition: &Value) -> Self {
        Self::read(definition, "")
    }

    fn read(table: &Value, prefix: &str) -> Self {
        let get = |name| entries(table).find(|(key, _)| key.strip_prefix(prefix) == Some(name)).map(|(_, value)| value);
        let limit = |name| get(name).and_then(number).map(|limit| if limit < 0.0 { u64::MAX } else { limit as u64 });
        Self {
            message_ttl_ms: limit("message-ttl"),
            max_length: limit("max-length"),
            max_bytes: limit("max-length-bytes"),
            max_age_ms: get("max-age").and_then(age_ms),
            expires_ms: limit("expires"),
            delivery_limit: limit("delivery-limit"),
            overflow: get("overflow").and_then(|mode| Overflow::deserialize(mode).ok()),
            dead_letters: get("dead-letter-exchange").is_some_and(|name| !name.is_null()),
        }
    }

    /// The lower of each limit, and this one's overflow before the other's.
    #[must_use]
    pub fn over(self, other: Self) -> Self {
        let lower = |limit: fn(&Self) -> Option<u64>| limit(&self).into_iter().chain(limit(&other)).min();
        Self {
            message_ttl_ms: lower(|it| it.message_ttl_ms),
            max_length: lower(|it| it.max_length),
            max_bytes: lower(|it| it.max_bytes),
            max_age_ms: lower(|it| it.max_age_ms),
            expires_ms: lower(|it| it.expires_ms),
            delivery_limit: lower(|it| it.delivery_limit),
            overflow: self.overflow.or(other.overflow),
            dead_letters: self.dead_letters || other.dead_letters,
        }
    }

    /// What is in force on a queue with these arguments. Only a quorum queue takes a policy's overflow before its own.
    #[must_use]
    pub fn under(self, policies: Self, kind: QueueType) -> Self {
        if kind == QueueType::Quorum { policies.over(self) } else { self.over(policies) }
    }

    pub fn has_length_limit(self) -> bool {
        self.max_length.is_some() || self.max_bytes.is_some()
    }

    /// How long a message may wait.
    pub fn lifetime_ms(self) -> Option<u64> {
        self.message_ttl_ms.or(self.max_age_ms)
    }

    pub fn rejects_when_full(self) -> bool {
        self.has_length_limit() && self.overflow.is_some_and(|mode| mode != Overflow::DropHead)
    }

    pub fn is_bounded(self) -> bool {
        self.lifetime_ms().is_some() || self.has_length_limit()
    }

    /// Whether a TTL or a length limit takes away messages that the queue has accepted.
    pub fn discards(self) -> bool {
        self.lifetime_ms().is_some() || (self.has_length_limit() && !self.rejects_when_full())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn overflow_follows_the_argument_on_a_classic_queue_and_the_policy_on_a_quorum_queue() {
        let arguments = Bounds::of_arguments(&json!({ "x-max-length": 30, "x-overflow": "reject-publish" }));
        let policy = Bounds::of_policy(&json!({ "max-length": 10, "overflow": "drop-head" }));
        let [classic, quorum] = [QueueType::Classic, QueueType::Quorum].map(|kind| arguments.under(policy, kind));
        assert_eq!((classic.rejects_when_full(), quorum.rejects_when_full()), (true, false));
        assert_eq!((classic.max_length, quorum.max_length), (Some(10), Some(10)));
    }

    #[test]
    fn a_lifted_delivery_limit_gives_way_to_any_other_and_a_streams_age_has_its_own_units() {
        let [lifted, five] = [-1, 5].map(|limit| Bounds::of_policy(&json!({ "delivery-limit": limit })));
        assert_eq!(lifted.over(five).delivery_limit, Some(5));
        assert_eq!(Bounds::of_arguments(&json!({ "x-max-age": "2D" })).lifetime_ms(), Some(172_800_000));
    }
}
