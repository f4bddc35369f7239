//! The JSON Schema of a scenario file, and the list of keys that it holds.

use std::sync::LazyLock;

use indexmap::IndexMap;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::keys::Keys;

/// The schema for editors.
pub fn json_schema() -> Value {
    let generator = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
    let mut schema = generator.into_root_schema_for::<Keys>().to_value();
    schema["title"] = json!("queuecost scenario");
    schema["properties"]["group"] = json!({
        "description": "Families of queues that run side by side. Each has a name, and any keys in which it differs from the file's.",
        "type": "array",
        "items": { "type": "object", "required": ["name"] },
    });
    schema["properties"]["sweep"] = json!({
        "description": "Keys and the values to try for each: `\"consumers.prefetch\" = [1, 10, 0]`. Every combination is run.",
        "type": "object",
    });
    schema["properties"]["variant"] = json!({
        "description": "Named sets of changes that go together. Each variant is run.",
        "type": "array",
        "items": { "type": "object", "required": ["name"] },
    });
    schema
}

/// Every table and key with its schema, by dotted name. `[]` stands for any item of a list.
pub fn keys() -> &'static IndexMap<String, Value> {
    static KEYS: LazyLock<IndexMap<String, Value>> = LazyLock::new(|| {
        let mut keys = IndexMap::new();
        collect("", &json_schema(), &mut keys);
        keys
    });
    &KEYS
}

fn collect(prefix: &str, table: &Value, keys: &mut IndexMap<String, Value>) {
    for (name, schema) in table["properties"].as_object().into_iter().flatten() {
        keys.insert(format!("{prefix}{name}"), schema.clone());
        collect(&format!("{prefix}{name}."), schema, keys);
        collect(&format!("{prefix}{name}[]."), &schema["items"], keys);
    }
}
