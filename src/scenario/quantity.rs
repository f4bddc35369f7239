//! Quantities as people write them: durations, sizes, rates and plain numbers.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);
const FASTEST_PER_S: f64 = 1e9;

/// A length of time, written with its unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Span(pub Duration);

impl Span {
    pub const ZERO: Self = Self(Duration::ZERO);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn as_s(self) -> f64 {
        self.0.as_secs_f64()
    }

    pub fn as_ms(self) -> u64 {
        self.0.as_millis() as u64
    }

    pub fn as_ns(self) -> u64 {
        self.0.as_nanos() as u64
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // In lower case `1M` is a minute, as was meant, and not a month.
        match humantime::parse_duration(text.trim().to_lowercase().as_str()) {
            Ok(duration) if duration > LONGEST => Err(format!("`{text}` is longer than the limit of 30 days")),
            Ok(duration) => Ok(Self(duration)),
            Err(_) if text.trim().parse::<f64>().is_ok_and(|n| n > 0.0) => {
                Err(format!("`{text}` has no unit: write \"{text}s\" or \"{text}ms\""))
            }
            Err(_) => Err(format!("`{text}` is not a duration such as \"1.5s\", \"250ms\" or \"2m\"")),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// A number of bytes. `KiB` is 1024 and `KB` is 1000.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.trim().to_lowercase().replace('_', "").replace("bytes", "b").parse::<ByteSize>();
        size.map(|size| Self(size.0)).map_err(|_| format!("`{text}` is not a size such as \"256B\" or \"1KiB\""))
    }
}

/// Exact, so that it reads back as the same size.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        match units.into_iter().find(|(bits, _)| self.0 > 0 && self.0.trailing_zeros() >= *bits) {
            Some((bits, unit)) => write!(f, "{}{unit}", self.0 >> bits),
            None => write!(f, "{}B", self.0),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rate {
    PerSecond(f64),
    /// As fast as the broker takes messages.
    Max,
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("max") {
            return Ok(Self::Max);
        }
        let rate = number(text.trim().trim_end_matches("/s")).map_err(|cause| format!("{cause}, or \"max\""))?;
        if !(0.0..=FASTEST_PER_S).contains(&rate) {
            return Err(format!("{text} is outside the limit of 0 to {FASTEST_PER_S} messages a second"));
        }
        Ok(Self::PerSecond(rate))
    }
}

/// A number in quotes. `6,000` is refused, because some readers take it for six.
pub fn number(text: &str) -> Result<f64, String> {
    let plain = text.trim().replace('_', "");
    let (digits, divisor) = plain.strip_suffix('%').map_or((plain.as_str(), 1.0), |digits| (digits.trim_end(), 100.0));
    match digits.parse::<f64>() {
        Ok(value) if value.is_finite() => Ok(value / divisor),
        _ => Err(format!("`{text}` is not a number such as 6000 or 0.5")),
    }
}

macro_rules! written_as_text {
    ($type:ident, $schema:tt, $saved:expr) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let value = Value::deserialize(deserializer)?;
                value.as_str().unwrap_or(&value.to_string()).parse().map_err(de::Error::custom)
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $saved(self).serialize(serializer)
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

written_as_text!(Span, { "type": "string", "format": "duration-with-unit" }, Span::to_string);
written_as_text!(Size, { "type": ["string", "integer"] }, Size::to_string);
written_as_text!(Rate, { "type": ["number", "string"], "minimum": 0, "maximum": FASTEST_PER_S }, |rate: &Rate| match rate {
    Rate::PerSecond(rate) => Value::from(*rate),
    Rate::Max => Value::from("max"),
});
