//! A capacity plan as `plan.csv`, as tables and in words.

mod tables;
mod words;

pub use tables::tables;
pub use words::{cautions, paragraphs};

use super::{csv, format};
use crate::analysis::capacity::{Limit, Plan, Resource, Sizing};
use crate::analysis::fit::Prediction;
use crate::results::Unit;

pub fn csv(plan: &Plan) -> Vec<u8> {
    let mut records = vec![csv::header(&["scenario", "clients", "metric", "predicted", "low", "high"])];
    for sizing in &plan.scenarios {
        let mut push = |metric: &str, figures: [Option<f64>; 3]| {
            let labels = [csv::text(&sizing.scenario), plan.clients.to_string(), metric.to_owned()];
            records.push([labels, figures.map(csv::number)].concat());
        };
        let forecasts = sizing.forecasts.iter().map(|(metric, forecast)| (metric.to_string(), forecast));
        let watched = watched(sizing).map(|limit| ("steady.node_memory_used_bytes".to_owned(), &limit.peak));
        for (metric, forecast) in forecasts.chain(watched) {
            let Prediction { predicted, low, high } = forecast.prediction;
            push(&metric, [predicted, low, high].map(Some));
        }
        for (cause, bytes) in &sizing.memory_by_cause {
            push(&format!("part.{cause}_bytes"), [Some(*bytes), None, None]);
        }
        let provision = &sizing.provision;
        push("provision.memory_bytes", [provision.memory_bytes, None, None]);
        push("provision.watermark_bytes", [provision.watermark_bytes, None, None]);
        push("provision.file_descriptors", [provision.file_descriptors, None, None]);
        push("provision.cores", [provision.cores, None, None]);
        push("provision.disk_bytes", [provision.disk_bytes, None, None]);
    }
    csv::encode(records)
}

/// The memory limit, where what is held against it is not the steady figure: on one node of a cluster, or where the
/// alarm does not watch RSS.
fn watched(sizing: &Sizing) -> Option<&Limit> {
    let steady = sizing.steady()?.prediction;
    sizing.limit(Resource::MemoryWatermark).filter(|limit| limit.peak.prediction != steady)
}

/// `1,020–1,360 MiB`.
pub fn interval(prediction: Prediction, unit: Unit) -> String {
    format::range(&format::value(prediction.low, unit), &format::value(prediction.high, unit))
}

/// A number of clients that comes from a fit: rounded down to three figures, as it is no more exact than that.
fn roughly(clients: u64) -> String {
    let step = 10_u64.pow(clients.max(1).ilog10().saturating_sub(2));
    format::count(clients / step * step)
}

/// Memory as it is bought.
fn gibibytes(bytes: f64) -> String {
    format!("{} GiB", bytes / f64::from(1 << 30))
}
