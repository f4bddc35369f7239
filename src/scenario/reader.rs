//! Reads TOML values into typed keys. It forgives what is unambiguous (`"6000"`, `"Quorum"`),
//! holds numbers to their limits, and names the key in every fault.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, IntoDeserializer, Visitor};
use toml::Value;

use super::fault::Fault;
use super::keys::Keys;
use super::{quantity, schema};
use crate::error::nearest;

pub fn read(table: toml::Table) -> Result<Keys, Fault> {
    serde::Deserialize::deserialize(Reader { value: Value::Table(table), key: String::new(), pattern: String::new() })
}

struct Reader {
    value: Value,
    /// `load.steps.2.rate`
    key: String,
    /// `load.steps[].rate`
    pattern: String,
}

fn join(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

impl de::Error for Fault {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Fault::new("", message.to_string())
    }
}

impl Reader {
    fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::new(&self.key, message)
    }

    fn number(&self) -> Result<f64, Fault> {
        let number = match &self.value {
            Value::Integer(number) => *number as f64,
            Value::Float(number) if number.is_finite() => *number,
            Value::String(text) => quantity::number(text).map_err(|cause| self.fault(cause))?,
            other => return Err(self.fault(format!("{other} is not a number"))),
        };
        let limit = |end| schema::keys().get(&self.pattern).and_then(|key| key[end].as_f64());
        let (min, max) = (limit("minimum").unwrap_or(0.0), limit("maximum").unwrap_or(u64::MAX as f64));
        if !(min..=max).contains(&number) {
            return Err(self.fault(format!("{number} is outside the limit of {min} to {max}")));
        }
        Ok(number)
    }

    fn whole_number(&self) -> Result<u64, Fault> {
        let (number, has_point) = (self.number()?, self.value.is_float() || self.value.to_string().contains('.'));
        // `6.000` is six thousand in much of the world, so it must not be read as six.
        if number.fract() != 0.0 || (number < 1000.0 && has_point) {
            return Err(self.fault("must be a whole number, written without a point"));
        }
        Ok(self.value.as_integer().map_or(number as u64, |exact| exact as u64))
    }

    fn unknown_key(&self, name: &str, known: &[&str]) -> Fault {
        let elsewhere = || schema::keys().keys().find(|key| key.rsplit('.').next() == Some(name)).cloned();
        let suggestion = nearest(&name.to_lowercase(), known.iter().copied()).map(str::to_owned).or_else(elsewhere);
        Fault::new(&join(&self.key, name), "unknown key").help(match suggestion {
            Some(key) => format!("did you mean `{key}`?"),
            None => format!("the keys here are {}", known.join(", ")),
        })
    }
}

impl<'de> IntoDeserializer<'de, Fault> for Reader {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! whole_numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            visitor.visit_u64(self.whole_number()?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Reader {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let Self { value, key, pattern } = self;
        // A quantity is parsed after its value has been read, so its fault comes back without a key.
        let mut current = key.clone();
        let mut child = |value, name: &str, pattern| {
            current = join(&key, name);
            Reader { value, key: current.clone(), pattern }
        };
        let read: Result<_, Fault> = match value {
            Value::Table(table) => visitor.visit_map(MapDeserializer::new(table.into_iter().map(|(name, value)| {
                let reader = child(value, &name, join(&pattern, &name));
                (name, reader)
            }))),
            Value::Array(items) => {
                let item = |(index, value): (usize, _)| child(value, &index.to_string(), format!("{pattern}[]"));
                visitor.visit_seq(SeqDeserializer::new(items.into_iter().enumerate().map(item)))
            }
            leaf => leaf.deserialize_any(visitor).map_err(|error| de::Error::custom(error.message())),
        };
        read.map_err(|fault| if fault.key.is_empty() { Fault { key: current, ..fault } } else { fault })
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, fields: &[&str], visitor: V) -> Result<V::Value, Fault> {
        let Value::Table(table) = &self.value else {
            return Err(self.fault(format!("must be a table with the keys {}", fields.join(", "))));
        };
        match table.keys().find(|name| !fields.contains(&name.as_str())) {
            Some(name) => Err(self.unknown_key(name, fields)),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, choices: &[&str], visitor: V) -> Result<V::Value, Fault> {
        let typed = self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned);
        let typed = typed.trim().to_lowercase().replace(['_', ' '], "-");
        if !choices.contains(&typed.as_str()) {
            return Err(self.fault(format!("{} is not one of {}", self.value, choices.join(", "))));
        }
        visitor.visit_enum(typed.into_deserializer())
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.value {
            Value::String(text) => visitor.visit_string(text),
            Value::Integer(number) => visitor.visit_string(number.to_string()),
            _ => Err(self
                .fault("must be text in quotes")
                .help("without quotes TOML reads 3.10 as the number 3.1: write \"3.10\"")),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.value.as_bool().or_else(|| self.value.as_str()?.trim().to_lowercase().parse().ok()) {
            Some(flag) => visitor.visit_bool(flag),
            None => Err(self.fault(format!("{} is neither true nor false", self.value))),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_f64(self.number()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_some(self)
    }

    whole_numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 f32 char str bytes byte_buf unit unit_struct newtype_struct seq tuple tuple_struct map
        identifier ignored_any
    }
}
