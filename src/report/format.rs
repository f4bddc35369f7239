//! Numbers as people read them: about three significant figures, in a unit that suits their size.

use std::fmt::Display;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use crate::analysis::stats::{Estimate, Interval};
use crate::numerals::digits;
pub use crate::numerals::{count, counted};
use crate::results::{Count, Gauge, Unit};

/// Stands for a value that was not measured.
pub const ABSENT: &str = "–";

pub fn value(value: f64, unit: Unit) -> String {
    let (scale, suffix) = scale(value, unit);
    scaled(value / scale, unit) + suffix
}

pub fn bytes(bytes: f64) -> String {
    value(bytes, Unit::Bytes)
}

pub fn rate(per_s: f64) -> String {
    value(per_s, Unit::PerSecond)
}

pub fn optional(measured: Option<f64>, unit: Unit) -> String {
    measured.map_or_else(|| ABSENT.to_owned(), |measured| value(measured, unit))
}

/// A change, with its sign unless it rounds to nothing.
pub fn signed(change: f64, unit: Unit) -> String {
    let text = value(change, unit);
    if change > 0.0 && text.contains(|digit| ('1'..='9').contains(&digit)) { format!("+{text}") } else { text }
}

/// `140 ±3.1 MiB`: a mean with half the width of its interval.
pub fn estimate(estimate: Estimate, unit: Unit) -> String {
    let Some(Interval { high, .. }) = estimate.interval else { return value(estimate.value, unit) };
    let (scale, suffix) = scale(estimate.value, unit);
    format!("{} ±{}{suffix}", scaled(estimate.value / scale, unit), digits((high - estimate.value) / scale, 2))
}

/// `7.9×`, or `7.9× (7.5–8.3)`.
pub fn ratio(ratio: Estimate) -> String {
    let range = ratio.interval.map(|Interval { low, high }| format!(" ({}–{})", times(low), times(high)));
    format!("{}×{}", times(ratio.value), range.unwrap_or_default())
}

/// A ratio without its sign. Near 1 the second decimal matters.
pub fn times(ratio: f64) -> String {
    match ratio {
        1e6.. => ">1,000,000".to_owned(),
        1.0..2.0 => digits(ratio, 3),
        _ => digits(ratio, 2),
    }
}

/// A length of time, in minutes or hours once it is long.
pub fn duration(seconds: f64) -> String {
    match seconds {
        7200.0.. => digits(seconds / 3600.0, 2) + " h",
        180.0.. => digits(seconds / 60.0, 2) + " min",
        _ => digits(seconds, 2) + " s",
    }
}

/// `2–20 s`, from `2 s` and `20 s`.
pub fn range(low: &str, high: &str) -> String {
    let unit = high.trim_start_matches(|letter| letter != ' ');
    if low == high { high.to_owned() } else { format!("{}–{high}", low.strip_suffix(unit).unwrap_or(low)) }
}

/// `64 KiB of memory`, `1 file descriptor`. The noun is given in the plural.
pub fn amount(number: f64, unit: Unit, noun: &str) -> String {
    match value(number, unit) {
        figure if unit == Unit::Bytes => format!("{figure} of {noun}"),
        figure if figure == "1" => {
            format!("1 {}", noun.replace("processes", "process").replace("descriptors", "descriptor"))
        }
        figure => format!("{figure} {noun}"),
    }
}

/// `a, b and c`.
pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    match &items.into_iter().collect_vec()[..] {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.iter().join(", ")),
        few => few.iter().join(""),
    }
}

/// What each scenario says, once. A sentence that not all of them say begins with the names of those that do.
pub fn attributed(said: &[(&str, Vec<String>)], join: fn(Vec<&str>) -> String) -> Vec<String> {
    let mut sayers = IndexMap::<&str, IndexSet<&str>>::new();
    for (name, sentences) in said {
        for sentence in sentences {
            sayers.entry(sentence).or_default().insert(name);
        }
    }
    let attribute = |(sentence, names): (&str, IndexSet<&str>)| {
        let of_all = names.len() == said.len();
        if of_all { sentence.to_owned() } else { format!("{}: {sentence}", join(Vec::from_iter(names))) }
    };
    sayers.into_iter().map(attribute).collect()
}

/// A gauge as a table names it.
pub fn gauge_name(gauge: Gauge) -> String {
    match gauge {
        Gauge::MemoryRssBytes => "Memory (RSS)".to_owned(),
        Gauge::MemoryErlangBytes => "Memory (Erlang)".to_owned(),
        _ => capitalised(&gauge.to_string().trim_end_matches("_bytes").replace('_', " ")),
    }
}

pub fn count_name(count: Count) -> String {
    if count == Count::Expected { "copies expected".to_owned() } else { count.to_string().replace('_', "-") }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Users' text on one line, with nothing in it that a terminal would obey.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn scale(value: f64, unit: Unit) -> (f64, &'static str) {
    const KIB: f64 = 1024.0;
    let size = value.abs();
    match unit {
        // Brokers are compared in MiB for as long as that stays short.
        Unit::Bytes if size >= 10.0 * KIB.powi(3) => (KIB.powi(3), " GiB"),
        Unit::Bytes if size >= KIB.powi(2) => (KIB.powi(2), " MiB"),
        Unit::Bytes if size >= KIB => (KIB, " KiB"),
        Unit::Bytes => (1.0, " B"),
        Unit::Count => (1.0, ""),
        Unit::Microseconds => (1.0, " µs"),
        Unit::Milliseconds if size >= 10_000.0 => (1000.0, " s"),
        Unit::Milliseconds => (1.0, " ms"),
        Unit::Seconds => (1.0, " s"),
        Unit::PerSecond => (1.0, "/s"),
        Unit::Percent => (1.0, "%"),
        Unit::Ratio => (1.0, "×"),
    }
}

fn scaled(number: f64, unit: Unit) -> String {
    digits(number, if matches!(unit, Unit::Count | Unit::Percent) { 2 } else { 3 })
}
