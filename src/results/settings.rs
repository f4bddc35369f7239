//! What a saved run's settings say. They are saved as they were written, so only this file knows their shape.

use indexmap::IndexMap;
use serde_json::Value;

use super::{Phase, Run};

impl Run {
    fn text(&self, pointer: &str) -> Option<&str> {
        self.settings.pointer(pointer)?.as_str()
    }

    pub fn layout(&self) -> Option<&str> {
        self.text("/queues/layout")
    }

    pub fn queue_type(&self) -> &str {
        self.text("/queues/type").unwrap_or("classic")
    }

    pub fn persistent(&self) -> bool {
        self.settings["messages"]["persistent"] != false
    }

    pub fn has_load(&self) -> bool {
        self.settings["load"].is_object()
    }

    pub fn has_churn(&self) -> bool {
        self.parts().iter().any(|part| part.settings["churn"].is_object())
    }

    pub fn has_storm(&self) -> bool {
        self.parts().iter().any(|part| part.settings["storm"].is_object())
    }

    pub fn has_outage(&self) -> bool {
        self.settings["outage"].is_object()
    }

    pub fn has_confirms(&self) -> bool {
        self.settings["publishers"]["confirm_window"] != 0
    }

    pub fn has_gateway(&self) -> bool {
        self.parts().iter().any(|part| part.settings["gateway"].is_object())
    }

    /// An MQTT connection reserves a buffer of megabytes, as every connection did before 4.1.
    pub fn erlang_total_is_real(&self) -> bool {
        self.broker.version().erlang_total_is_real()
            && !self.parts().iter().any(|part| part.settings["mqtt"].is_object())
    }

    /// Whether such connections were open at a checkpoint.
    pub fn erlang_total_is_inflated(&self) -> bool {
        !self.erlang_total_is_real() && self.checkpoint(Phase::Connected).is_some()
    }

    /// An MQTT consumer has none.
    pub fn consumer_channels(&self) -> u64 {
        let per_channel = self.settings["consumers"]["per_channel"].as_u64().unwrap_or(1).max(1);
        if self.text("/consumers/protocol") == Some("mqtt") { 0 } else { self.shape.consumers.div_ceil(per_channel) }
    }

    pub fn has_mqtt_publishers(&self) -> bool {
        self.text("/publishers/protocol") == Some("mqtt")
    }

    pub fn publisher_channels(&self) -> u64 {
        self.shape.channels.saturating_sub(self.consumer_channels())
    }

    /// Whether its consumers are MQTT subscribers with no queue process.
    pub fn has_only_mailboxes(&self) -> bool {
        self.consumer_channels() == 0 && self.shape.exclusive_queues > 0 && self.settings["mqtt"]["qos"] == 0
    }

    /// Whether the scenario says how much memory its node has.
    pub fn has_sized_node(&self) -> bool {
        self.settings["broker"]["memory"].is_string()
    }

    pub fn has_replies(&self) -> bool {
        self.settings["reply"].is_object()
    }

    /// The one rate of its load, for all clients or for each.
    pub fn rate_per_s(&self) -> (Option<f64>, Option<f64>) {
        let load = &self.settings["load"];
        (load["rate"].as_f64(), load["rate_per_client"].as_f64())
    }

    pub fn expects_overload(&self) -> bool {
        ["load", "backlog"].iter().any(|table| self.settings[table]["expect_overload"] == true)
    }

    /// Whether the scenario itself tells a full queue to refuse messages.
    pub fn refuses_when_full(&self) -> bool {
        let places = ["/queues/overflow", "/queues/arguments/x-overflow", "/queues/policy/overflow"];
        places.into_iter().filter_map(|pointer| self.text(pointer)).any(|mode| mode.starts_with("reject-publish"))
    }

    pub fn mean_message_bytes(&self) -> f64 {
        let bytes = |part: &Value| Some(part["size"].as_str()?.parse::<bytesize::ByteSize>().ok()?.0 as f64);
        let weight = |part: &Value| part["weight"].as_f64().unwrap_or(1.0);
        let messages = &self.settings["messages"];
        let mix = messages["sizes"].as_array().filter(|mix| !mix.is_empty());
        let mix = mix.map_or(std::slice::from_ref(messages), Vec::as_slice);
        mix.iter().filter_map(|part| Some(bytes(part)? * weight(part))).sum::<f64>()
            / mix.iter().map(weight).sum::<f64>()
    }

    /// The lines that the scenario added to its private broker's `rabbitmq.conf`.
    pub fn broker_config(&self) -> IndexMap<String, String> {
        if self.broker.private { flatten(&self.settings["broker"]["config"]) } else { Default::default() }
    }
}

/// Each setting by its dotted key, as `--set` names it.
pub fn flatten(settings: &Value) -> IndexMap<String, String> {
    fn walk(key: &str, value: &Value, flat: &mut IndexMap<String, String>) {
        match value {
            Value::Null => {}
            Value::Object(fields) => fields.iter().for_each(|(name, value)| {
                walk(&if key.is_empty() { name.clone() } else { format!("{key}.{name}") }, value, flat);
            }),
            _ => flat.extend([(key.to_owned(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))]),
        }
    }
    let mut flat = IndexMap::new();
    walk("", settings, &mut flat);
    flat
}
