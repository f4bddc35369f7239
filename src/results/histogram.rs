//! Distributions of time, kept as HdrHistograms of microseconds.

use base64::{Engine, prelude::BASE64_STANDARD};
use hdrhistogram::serialization::{self, Serializer as _, V2DeflateSerializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use strum::{Display, EnumIter};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Timing {
    /// From the planned send time until a consumer starts work.
    Latency,
    /// From the planned send time to the end of the work that succeeded.
    Completion,
    /// From the planned send time to the send.
    SendLag,
    /// The part of the latency spent in a consumer's prefetch buffer.
    BufferWait,
    /// The latency of every client but the noisy one.
    OthersLatency,
    /// A churning client's `queue.declare`.
    Declare,
    /// From a request's planned send time until its publisher has the answer, or gives up.
    RoundTrip,
    /// From the planned send time until the broker's confirm.
    Confirm,
    /// From when a connection was due back after a storm until it was subscribed again.
    Connect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Display, EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Percentile {
    P50,
    P99,
    P999,
    Max,
}

impl Percentile {
    pub fn quantile(self) -> f64 {
        match self {
            Self::P50 => 0.5,
            Self::P99 => 0.99,
            Self::P999 => 0.999,
            Self::Max => 1.0,
        }
    }
}

/// Microseconds, to three significant figures.
#[derive(Debug, Clone, PartialEq)]
pub struct Histogram(pub hdrhistogram::Histogram<u64>);

impl Default for Histogram {
    fn default() -> Self {
        Self(hdrhistogram::Histogram::new(3).expect("3 significant figures are supported"))
    }
}

impl Histogram {
    pub fn record_ns(&mut self, nanoseconds: u64) {
        self.0.record((nanoseconds + 500) / 1000).expect("the histogram resizes itself");
    }

    /// Adds messages that never arrived, as slower than all that did and no faster than `least_ns`.
    pub fn record_missing(&mut self, count: u64, least_ns: u64) {
        let slowest = self.0.next_non_equivalent(self.0.max());
        self.0.record_n(slowest.max(least_ns / 1000), count).expect("the histogram resizes itself");
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("the histogram resizes itself");
    }

    pub fn quantile_ms(&self, quantile: f64) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.0.value_at_quantile(quantile) as f64 / 1000.0)
    }
}

impl Serialize for Histogram {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        V2DeflateSerializer::new().serialize(&self.0, &mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Histogram {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        let mut histogram: hdrhistogram::Histogram<u64> =
            serialization::Deserializer::new().deserialize(&mut bytes.as_slice()).map_err(de::Error::custom)?;
        histogram.auto(true);
        Ok(Self(histogram))
    }
}
