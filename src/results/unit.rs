//! What a metric is measured in, and which way it is good for it to move.

use serde::Serialize;

pub const MIB: f64 = 1024.0 * 1024.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(into = "&'static str")]
#[strum(serialize_all = "snake_case")]
pub enum Unit {
    Bytes,
    Count,
    #[strum(to_string = "us")]
    Microseconds,
    #[strum(to_string = "ms")]
    Milliseconds,
    #[strum(to_string = "s")]
    Seconds,
    #[strum(to_string = "1/s")]
    PerSecond,
    Percent,
    Ratio,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Better {
    Lower,
    Higher,
    Neither,
}
