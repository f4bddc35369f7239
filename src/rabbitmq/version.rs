//! A RabbitMQ release series, and what changed from one to the next.

/// An unknown version counts as the oldest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

/// Those that a private broker may be, the oldest first.
pub const SERIES: [Version; 8] = [
    Version(3, 10),
    Version(3, 11),
    Version(3, 12),
    Version(3, 13),
    Version(4, 0),
    Version(4, 1),
    Version(4, 2),
    Version(4, 3),
];

impl Version {
    pub fn parse(text: &str) -> Self {
        let mut numbers = text.split('.').map(|number| number.parse().unwrap_or(0));
        Self(numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }

    pub fn major(self) -> u32 {
        self.0
    }

    /// Before 4.1 each connection reserves a buffer of megabytes, which counts in Erlang's total and is never touched.
    pub fn erlang_total_is_real(self) -> bool {
        self >= Self(4, 1)
    }

    /// Before 4.1 whatever a quorum queue is sent stays in memory until the node's write-ahead log is full.
    pub fn frees_log_at_snapshots(self) -> bool {
        self >= Self(4, 1)
    }

    /// The requeues after which a quorum queue drops a message, unless it is told otherwise.
    pub fn default_delivery_limit(self) -> Option<u64> {
        (self >= Self(4, 0)).then_some(20)
    }

    /// Before 3.12 the MQTT plugin is a client of the broker, and keeps no session at QoS 0.
    pub fn has_native_mqtt(self) -> bool {
        self >= Self(3, 12)
    }

    pub fn has_mqtt_5(self) -> bool {
        self >= Self(3, 13)
    }

    pub fn times_out_classic_consumers(self) -> bool {
        self < Self(4, 3)
    }

    pub fn permits_transient_queues(self) -> bool {
        self < Self(4, 3)
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// `4.2` asks for 4.2.5, but `3.1` does not ask for 3.13.
pub fn satisfies(version: &str, wanted: &str) -> bool {
    version.strip_prefix(wanted).is_some_and(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_never_substituted() {
        assert!(satisfies("3.10.8", "3.10") && satisfies("3.10.8", "3") && satisfies("3.10.8", "3.10.8"));
        assert!(!satisfies("3.10.8", "3.1") && !satisfies("4.2.5", "4.2.4") && !satisfies("4.2", "4.2.5"));
    }

    #[test]
    fn series_are_ordered_as_numbers() {
        assert!(Version::parse("3.9.29") < Version::parse("3.13.7") && Version::parse("4.3.0-rc.1") == Version(4, 3));
    }
}
