//! The history of samples that the management plugin keeps for each queue, channel and connection.
//!
//! Its size in the plugin's tables follows from RabbitMQ's source. Only the collectors' heaps are fitted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HORIZON_S, Load, MIB, Traffic};
use crate::results::{Figure, Run};

/// The heaps of the plugin's collectors settle this much higher: for each queue, channel and connection, and on any node.
const HEAP_BYTES_PER_OBJECT: f64 = 9.0 * 1024.0;
const HEAP_BYTES: f64 = 12.0 * MIB;
const WORD_BYTES: f64 = 8.0;
/// A list cell and a pair with the time. A sample adds a tuple of its values; a run of equal samples adds nothing.
const ENTRY_WORDS: f64 = 5.0;
/// The samples in the default retention of ten minutes.
const USUAL_SAMPLES: f64 = 121.0;

/// `management.rates_mode`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Rates {
    None,
    Basic,
    Detailed,
}

/// How long samples are kept, and how far apart they are.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Retention {
    pub age_s: f64,
    pub step_s: f64,
}

/// The broker's settings that decide how much history it keeps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Statistics {
    pub collector: bool,
    pub rates: Rates,
    /// How often an object reports, at most.
    pub interval_s: f64,
    pub basic: Vec<Retention>,
    pub detailed: Vec<Retention>,
    /// Some of these could not be read.
    pub assumed: bool,
}

impl Default for Statistics {
    fn default() -> Self {
        let (minutes, hour) = (Retention { age_s: 605.0, step_s: 5.0 }, Retention { age_s: 3600.0, step_s: 60.0 });
        let (basic, detailed) = (vec![minutes, hour], vec![minutes]);
        Self { collector: true, rates: Rates::Basic, interval_s: 5.0, basic, detailed, assumed: false }
    }
}

impl Statistics {
    /// From the management API's overview, which gives each retention's rough age and not its step.
    pub fn reported(overview: &serde_json::Value) -> Self {
        let usual = Self::default();
        let ages = |section: &str| -> Vec<f64> {
            let listed = overview["sample_retention_policies"][section].as_array();
            listed.into_iter().flatten().filter_map(serde_json::Value::as_f64).collect()
        };
        let collector = overview["disable_stats"] != true;
        let rates = overview["rates_mode"].as_str().and_then(|mode| mode.parse().ok()).unwrap_or(usual.rates);
        if ages("basic") == [600.0, 3600.0] && ages("detailed") == [600.0] {
            return Self { collector, rates, ..usual };
        }
        // It reports an age that its own pages do not offer as 0.
        let guess = |age_s: f64| {
            let age_s = if age_s > 0.0 { age_s } else { usual.basic[0].age_s };
            Retention { age_s, step_s: (age_s / USUAL_SAMPLES).max(usual.interval_s) }
        };
        let [basic, detailed] = ["basic", "detailed"].map(|section| ages(section).into_iter().map(guess).collect());
        Self { collector, rates, basic, detailed, assumed: true, interval_s: usual.interval_s }
    }

    fn configured(config: &indexmap::IndexMap<String, String>) -> Self {
        const RETENTION: &str = "management.sample_retention_policies.";
        let usual = Self::default();
        // One such line replaces every section's defaults.
        let replaced = config.keys().any(|key| key.starts_with(RETENTION));
        let section = |name: &str, usual| {
            let retention = |(key, step_s): (&String, &String)| {
                let age_s = match key.strip_prefix(RETENTION)?.strip_prefix(name)?.strip_prefix('.')? {
                    "minute" => 60.0,
                    "hour" => 3600.0,
                    "day" => 86_400.0,
                    seconds => seconds.parse().ok()?,
                };
                Some(Retention { age_s, step_s: step_s.parse().ok()? })
            };
            if replaced { config.iter().filter_map(retention).collect() } else { usual }
        };
        let interval_ms = config.get("collect_statistics_interval").and_then(|text| text.parse::<f64>().ok());
        let is = |key: &str, value: &str| config.get(key).is_some_and(|set| set == value);
        Self {
            collector: !is("management_agent.disable_metrics_collector", "true")
                && !is("deprecated_features.permit.management_metrics_collection", "false"),
            rates: config.get("management.rates_mode").and_then(|mode| mode.parse().ok()).unwrap_or(usual.rates),
            interval_s: interval_ms.map_or(usual.interval_s, |milliseconds| milliseconds / 1000.0),
            basic: section("basic", usual.basic),
            detailed: section("detailed", usual.detailed),
            assumed: false,
        }
    }
}

impl Run {
    pub fn statistics(&self) -> Statistics {
        match &self.broker.statistics {
            Some(reported) => reported.clone(),
            None => Statistics { assumed: !self.broker.private, ..Statistics::configured(&self.broker_config()) },
        }
    }
}

/// Series that are alike.
struct Series {
    count: f64,
    /// The numbers in one sample.
    values: u32,
    changes_per_s: f64,
    /// The least rates mode that keeps them.
    kept_from: Rates,
}

/// Every series that grows with the design, as `rabbit_mgmt_metrics_collector` keeps them.
fn series(&Traffic { group: run, depth_per_queue }: &Traffic, statistics: &Statistics) -> Vec<Series> {
    // A connection reports on a timer, and reporting changes its figures. So does a quorum queue's tick.
    let reports_per_s = 1.0 / statistics.interval_s;
    let mut all = Vec::new();
    let mut add =
        |count, values, changes_per_s, kept_from| all.push(Series { count, values, changes_per_s, kept_from });

    add(run.shape.connections as f64, 3, reports_per_s, Rates::None);
    let (publishers, rate) = (run.publisher_channels() as f64, run.figure_or_0(Figure::PublishedRate));
    let published = reports_per_s.min(rate / publishers.max(1.0));
    add(publishers, 1, published, Rates::None);
    add(publishers, 4, published, Rates::Basic);
    add(publishers, 4, published, Rates::Detailed);
    // Rates of messages are counted by channels, which MQTT does not have.
    let reply_queues = if run.has_replies() { run.shape.exclusive_queues } else { 0 };
    let channels_each = run.consumer_channels() as f64 / (run.shape.queues - reply_queues).max(1) as f64;
    let (classic, stream) = (run.queue_type() == "classic", run.queue_type() == "stream");
    let work = run.queue_rates().into_iter().map(|(queues, rate)| (queues, rate, channels_each, run.persistent()));
    let replies = (reply_queues as f64, rate / publishers.max(1.0), 1.0, false);
    for (queues, rate, channels_each, persistent) in work.chain([replies]) {
        let (reported, processes) = (rate.min(reports_per_s), if run.has_only_mailboxes() { 0.0 } else { queues });
        // Work done, messages waiting, disk traffic, publishes and deliveries.
        add(processes, 1, if classic { reported } else { reports_per_s }, Rates::None);
        add(processes, 3, reported * depth_per_queue.min(1.0), Rates::None);
        add(processes, 2, reported * f64::from(classic && persistent), Rates::None);
        let published_to = if run.has_mqtt_publishers() { 0.0 } else { queues };
        add(published_to, 1, reported, Rates::Basic);
        add(published_to, 1, reported, Rates::Detailed);
        // The plugin fails to see that two samples of deliveries are equal, so from the first one on it keeps them all.
        add(queues * (rate * channels_each * HORIZON_S).min(1.0), 8, f64::INFINITY, Rates::Basic);
        let delivered = reports_per_s.min(if stream { rate } else { rate / channels_each.max(1.0) });
        add(queues * channels_each, 1, delivered, Rates::None);
        add(queues * channels_each * (delivered * HORIZON_S).min(1.0), 8, f64::INFINITY, Rates::Basic);
        add(queues * channels_each, 8, delivered, Rates::Detailed);
    }
    all
}

pub(super) fn bytes_to_come(run: &Run, load: &Load, statistics: &Statistics) -> f64 {
    if !statistics.collector {
        return 0.0;
    }
    let words = |series: Series| {
        let kept = if series.kept_from == Rates::Detailed { &statistics.detailed } else { &statistics.basic };
        let to_come = |&Retention { age_s, step_s }: &Retention| {
            // A full buffer replaces a spare one, so a series holds up to twice its retention.
            let samples = (2.0 * ((age_s / step_s).ceil() + 1.0) - load.age_s / step_s).max(0.0);
            let changed = (series.changes_per_s * step_s).min(1.0);
            let pauses = changed.min(1.0 - changed);
            samples * (changed * (ENTRY_WORDS + 1.0 + f64::from(series.values)) + pauses * ENTRY_WORDS)
        };
        series.count * kept.iter().map(to_come).sum::<f64>()
    };
    let all = load.groups.iter().flat_map(|traffic| series(traffic, statistics));
    let tables = all.filter(|series| series.kept_from <= statistics.rates).map(words).sum::<f64>() * WORD_BYTES;
    let mailboxes: u64 =
        run.parts().iter().filter(|part| part.has_only_mailboxes()).map(|part| part.shape.queues).sum();
    let objects = (run.shape.queues - mailboxes + run.shape.channels + run.shape.connections) as f64;
    tables + load.unsettled() * (HEAP_BYTES_PER_OBJECT * objects + HEAP_BYTES * load.busy_nodes)
}
