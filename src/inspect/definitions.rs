//! Surveys a definitions export, of a whole broker or of one vhost. Its users and their hashes are never read.

use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;
use serde_json::error::Category;

use super::routes::{self, Binding, Exchange, UNNAMED_VHOST};
use super::survey::{Options, Queue, Subject, Survey, Totals, queue_type};
use crate::error::{Error, Result};
use crate::rabbitmq::{Bounds, Policies, Version};
use crate::scenario::read_text;

/// About two million queues with a binding each.
const LARGEST_FILE_BYTES: u64 = 512 << 20;

#[derive(Deserialize)]
struct Export {
    rabbitmq_version: Option<Value>,
    rabbit_version: Option<Value>,
    queues: Option<Vec<Declared>>,
    bindings: Option<Vec<Binding>>,
    exchanges: Option<Vec<Exchange>>,
    vhosts: Option<Vec<Value>>,
    policies: Option<Vec<Value>>,
    parameters: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Declared {
    name: String,
    vhost: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    durable: Value,
    #[serde(default)]
    auto_delete: Value,
    #[serde(default)]
    arguments: Value,
}

impl Declared {
    /// Its vhost and name.
    fn place(&self) -> (&str, &str) {
        (self.vhost.as_deref().unwrap_or(UNNAMED_VHOST), &self.name)
    }
}

fn parse(path: &Path) -> Result<Export> {
    let refuse = |place: String, cause: &str| {
        Error::input(format!("{}{place}: {cause}", path.display()))
            .help("give the JSON that `rabbitmqctl export_definitions FILE` or the management UI writes")
    };
    let text = read_text(path, LARGEST_FILE_BYTES)?;
    if !text.trim_start().starts_with('{') {
        return Err(refuse(String::new(), "is not a JSON object"));
    }
    let export: Export = serde_json::from_str(&text).map_err(|error| {
        let message = error.to_string();
        // Other messages quote the value, which may be a secret.
        let harmless = error.classify() != Category::Data || message.contains(" field `");
        let cause = message.split(" at line").next().filter(|_| harmless).unwrap_or("a value is of the wrong type");
        refuse(format!(":{}:{}", error.line(), error.column()), cause)
    })?;
    if let Export { queues: None, bindings: None, vhosts: None, policies: None, rabbit_version: None, .. } = export {
        return Err(refuse(String::new(), "holds no RabbitMQ definitions"));
    }
    Ok(export)
}

fn vhost_of(entry: &Value) -> &str {
    entry["vhost"].as_str().unwrap_or(UNNAMED_VHOST)
}

/// A vhost's name, and the type of its queues that state none.
fn default_type(vhost: &Value) -> Option<(&str, &str)> {
    let kind = vhost["metadata"]["default_queue_type"].as_str().or(vhost["default_queue_type"].as_str());
    vhost["name"].as_str().zip(kind)
}

pub fn survey(path: &Path) -> Result<Survey> {
    let export = parse(path)?;
    let stated = export.rabbitmq_version.as_ref().or(export.rabbit_version.as_ref()).and_then(Value::as_str);
    let version = Version::parse(stated.unwrap_or_default());
    let policies = Policies::new(export.policies.iter().flatten().map(|policy| (vhost_of(policy), policy)), version);
    let operators = export.parameters.iter().flatten().filter(|parameter| parameter["component"] == "operator_policy");
    let operators = Policies::new(operators.map(|parameter| (vhost_of(parameter), &parameter["value"])), version);
    let default_types: HashMap<_, _> = export.vhosts.iter().flatten().filter_map(default_type).collect();

    let queue = |declared: &Declared| {
        let (vhost, name) = declared.place();
        let stated = declared.arguments["x-queue-type"].as_str().or(declared.kind.as_deref());
        let kind = queue_type(stated.or(default_types.get(vhost).copied()));
        let applied = policies.bounds(&operators, vhost, name, kind);
        let bounds = applied.map(|applied| Bounds::of_arguments(&declared.arguments).under(applied, kind));
        let durable = declared.durable != false && declared.durable != "false";
        let options =
            Options { auto_delete: declared.auto_delete == true, ..Options::of_arguments(&declared.arguments) };
        let (routes, consumers, traffic) = Default::default();
        Queue { vhost: vhost.into(), name: name.into(), kind, durable, options, routes, bounds, consumers, traffic }
    };
    // An import keeps the first of two queues of one name.
    let mut queues: Vec<_> = export.queues.iter().flatten().unique_by(|declared| declared.place()).map(queue).collect();

    let rabbitmq_version = stated.map(str::to_owned);
    let subject = Subject { source: path.display().to_string(), rabbitmq_version, ..Subject::default() };
    let bindings = export.bindings.unwrap_or_default();
    routes::add_to(&mut queues, &export.exchanges.unwrap_or_default(), &bindings);
    let totals =
        Totals { queues: Some(queues.len() as u64), bindings: Some(routes::count(&bindings)), ..Totals::default() };
    let gap = "A definitions file holds no messages, consumers, connections, exclusive queues or node limits. \
               Inspect the live broker for those.";
    let mut survey = Survey { subject, totals, queues, not_seen: vec![gap.into()], ..Survey::default() };
    survey.note_unknown_policies();
    Ok(survey)
}
