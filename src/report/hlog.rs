//! HdrHistogram interval logs: a file for each scenario, an interval for each repeat.

use std::time::Duration;

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use itertools::{Itertools, chain};

use super::document::brokers;
use super::format::one_line;
use crate::analysis::comparison::ScenarioRuns;
use crate::error::{Context, Result};
use crate::results::{Figure, Histogram, Run, Status, Timing};

const NAME_LENGTH: usize = 80;

/// The scenario's place keeps apart names that differ only in what a file name cannot hold.
pub fn file_name(place: usize, scenario: &ScenarioRuns) -> String {
    let mut words = scenario.name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    format!("latency-{}-{:.NAME_LENGTH$}.hlog", place + 1, words.join("-"))
}

/// The standard tools read untagged intervals by default, so those are the latency of complete runs.
pub fn render(scenario: &ScenarioRuns) -> Result<Vec<u8>> {
    let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut builder = IntervalLogWriterBuilder::new();
    builder.add_comment("[Histogram log format version 1.3]").with_max_value_divisor(1e6);
    let brokers = brokers(scenario.runs.iter().copied());
    builder.add_comment(&one_line(&format!(" {}, in nanoseconds; {brokers}", scenario.name)));
    for Run { repeat, status, reasons, .. } in &scenario.runs {
        builder.add_comment(one_line(&format!(" Repeat {repeat} is {status}. {}", reasons.join("; "))).trim_end());
    }
    let mut writer = builder.begin_log_with(&mut log, &mut serializer).cannot("start a histogram log")?;
    let mut start = Duration::ZERO;
    for run in &scenario.runs {
        let length = run.figures.get(&Figure::LoadTime).and_then(|seconds| Duration::try_from_secs_f64(*seconds).ok());
        let length = length.unwrap_or(Duration::from_secs(1));
        let named = run.groups.iter().map(|group| (format!("group.{}.", group.scenario), group));
        let all = chain([(String::new(), *run)], named).flat_map(|(prefix, part)| {
            part.histograms.iter().map(move |(timing, histogram)| (format!("{prefix}{timing}"), histogram))
        });
        for (name, histogram) in all.filter(|(_, histogram)| !histogram.0.is_empty()) {
            let tag = match run.status {
                Status::Complete => Some(name).filter(|name| *name != Timing::Latency.to_string()),
                status => Some(format!("{status}.{name}")),
            };
            let tag = tag.as_deref().and_then(Tag::new);
            writer.write_histogram(&nanoseconds(histogram)?, start, length, tag).cannot("write a histogram log")?;
        }
        start = start.saturating_add(length);
    }
    Ok(log)
}

/// The standard tools take values for nanoseconds, and print them as milliseconds.
fn nanoseconds(microseconds: &Histogram) -> Result<hdrhistogram::Histogram<u64>> {
    let mut scaled = Histogram::default().0;
    for bucket in microseconds.0.iter_recorded() {
        let value = bucket.value_iterated_to().saturating_mul(1000);
        scaled.record_n(value, bucket.count_at_value()).cannot("scale a histogram")?;
    }
    Ok(scaled)
}
