//! A numeric key of a workload, and the workload at any value of it.

use super::change::Assignment;
use super::group::Group;
use super::keys::WHOLE_RUN_KEYS;
use super::quantity::{Size, Span};
use super::resize::SIZE_KEY;
use super::schema;
use super::workload::Workload;
use crate::error::{Error, Result, nearest};
use crate::results::{RATE_KEY, Unit};

/// Over several groups these add up. Any other key has the value of the group in which it is largest.
const SUMMED: [&str; 5] = [SIZE_KEY, RATE_KEY, "queues.count", "publishers.count", "backlog.messages"];
const LEAST_FRACTION: f64 = 0.001;

/// The values that a key can take.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scale {
    pub least: f64,
    pub most: f64,
    pub whole: bool,
    pub unit: Unit,
}

impl Scale {
    pub const RATE: Self = Self { least: 0.5, most: 1e7, whole: false, unit: Unit::PerSecond };

    /// Absent if the key is unknown, or holds no number.
    pub fn of(key: &str) -> Option<Self> {
        let schema = schema::keys().get(key).filter(|_| !key.contains("[]"))?;
        let is = |kind: &str| schema["type"].to_string().contains(kind);
        let (least, most) = (schema["minimum"].as_f64().unwrap_or(0.0), schema["maximum"].as_f64().unwrap_or(1e12));
        let scale = |floor: f64, whole, unit| Some(Self { least: least.max(floor), most, whole, unit });
        match key {
            RATE_KEY => Some(Self::RATE),
            _ if schema["format"] == "duration-with-unit" => scale(1.0, true, Unit::Milliseconds),
            _ if is("integer") => scale(1.0, true, if is("string") { Unit::Bytes } else { Unit::Count }),
            _ if is("number") => scale(LEAST_FRACTION, false, Unit::Count),
            _ => None,
        }
    }

    /// The nearest value that it can take, upwards.
    pub fn fit(self, value: f64) -> f64 {
        if self.whole { value.ceil() } else { value }.clamp(self.least, self.most)
    }

    fn text(self, value: f64) -> String {
        if self.unit == Unit::Milliseconds { format!("{value}ms") } else { value.to_string() }
    }
}

pub struct Varied<'a> {
    workload: &'a Workload,
    key: &'a str,
    pub scale: Scale,
    /// The groups in which it varies, each with its value as written.
    groups: Vec<(&'a Group, f64)>,
}

impl Group {
    fn number_at(&self, key: &str, unit: Unit) -> Option<f64> {
        let keys = self.given_keys();
        let value = match key {
            RATE_KEY => return self.load.as_ref().map(|load| load.first_rate_to_try()),
            "backlog.messages" => return self.backlog.map(|messages| messages as f64),
            _ => keys.pointer(&format!("/{}", key.replace('.', "/")))?,
        };
        match unit {
            Unit::Bytes => value.as_str()?.parse().ok().map(|Size(bytes)| bytes as f64),
            Unit::Milliseconds => value.as_str()?.parse().ok().map(|span: Span| span.as_ms() as f64),
            _ => value.as_f64(),
        }
    }
}

impl<'a> Varied<'a> {
    /// The key varies in the group that is named, or else in proportion in all that have it.
    pub fn new(workload: &'a Workload, key: &'a str, group: Option<&str>) -> Result<Self> {
        let scale = Scale::of(key).ok_or_else(|| {
            let numeric = schema::keys().keys().map(String::as_str).filter(|key| Scale::of(key).is_some());
            Error::input(format!("--vary: `{key}` is not a key that holds a number"))
                .help(format!("did you mean `{}`?", nearest(key, numeric).unwrap_or(SIZE_KEY)))
        })?;
        let chosen = workload.groups.iter().zip(workload.chosen(group)?).filter(|(_, chosen)| *chosen);
        let groups: Vec<_> = chosen.filter_map(|(it, _)| Some((it, it.number_at(key, scale.unit)?))).collect();
        let varied = Self { workload, key, scale, groups };
        if varied.groups.is_empty() || (varied.groups.len() > 1 && varied.as_written() == 0.0) {
            let error = Error::input(format!("{} has no `{key}` to start from", workload.full_name()));
            return Err(error.help(format!("give it a first value with --set {key}=VALUE")));
        }
        let counts_queues = |(group, _): &(&Group, f64)| group.queue_count() == group.keys.queues.count;
        if key == "queues.count" && !varied.groups.iter().all(counts_queues) {
            return Err(
                Error::input("only the sharded and fanout layouts have `queues.count`").help("vary clients.count")
            );
        }
        Ok(varied)
    }

    pub fn as_written(&self) -> f64 {
        let values = self.groups.iter().map(|(_, value)| *value);
        if SUMMED.contains(&self.key) { values.sum() } else { values.fold(0.0, f64::max) }
    }

    pub fn at(&self, value: f64) -> Result<Workload> {
        if WHOLE_RUN_KEYS.iter().any(|whole| self.key.starts_with(whole)) {
            return self.workload.with(vec![Assignment::new(self.key, self.scale.text(value))]);
        }
        let mut sets = Vec::new();
        for (group, written) in &self.groups {
            let own = if self.groups.len() == 1 { value } else { value * written / self.as_written() };
            let own = self.scale.text(if self.scale.whole { own.round().max(self.scale.least) } else { own });
            let each_publishes = group.publishers.count == group.clients.count && group.clients.count > 1;
            sets.extend((self.key == SIZE_KEY && each_publishes).then(|| group.set("publishers.count", &own)));
            sets.push(group.set(self.key, own));
        }
        self.workload.with(sets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::{Overrides, load};

    fn mixed() -> Workload {
        load(&["mixed".to_owned()], &Overrides::default()).unwrap().remove(0)
    }

    #[test]
    fn groups_vary_in_proportion_or_alone() {
        let (workload, clients) =
            (mixed(), |it: &Workload| Vec::from_iter(it.groups.iter().map(|it| it.clients.count)));
        let all = Varied::new(&workload, "clients.count", None).unwrap();
        let doubled: Vec<_> = clients(&workload).iter().map(|count| 2 * count).collect();
        assert_eq!(clients(&all.at(2.0 * all.as_written()).unwrap()), doubled);
        let one = Varied::new(&workload, "clients.count", Some("invoices")).unwrap();
        assert_eq!(clients(&one.at(77.0).unwrap()), [clients(&workload)[0], 77]);
    }

    #[test]
    fn sizes_and_times_vary_in_their_units_and_other_keys_are_refused() {
        let workload = mixed();
        let at = |key, value| Varied::new(&workload, key, Some("invoices")).and_then(|it| it.at(value));
        assert_eq!(at("messages.size", 4096.0).unwrap().groups[1].largest_message(), Size(4096));
        assert_eq!(at("consumers.work", 7.0).unwrap().groups[1].consumers.work.as_ms(), 7);
        assert_eq!(at("load.duration", 3000.0).unwrap().groups[0].load.as_ref().unwrap().duration.as_ms(), 3000);
        assert!(at("queues.type", 1.0).unwrap_err().message.contains("not a key that holds a number"));
        assert!(at("backlog.messages", 1.0).unwrap_err().message.contains("to start from"));
    }
}
