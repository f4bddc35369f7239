//! The flags that say which broker or export to read, shared by `inspect` and `advise`.

use std::path::PathBuf;

use super::broker_flags::BrokerFlags;
use super::typed::Typed;
use crate::error::Result;
use crate::jobs::inspect::Subject;

#[derive(clap::Args)]
pub struct SubjectFlags {
    /// Read this definitions export instead of a live broker
    #[arg(long, value_name = "FILE")]
    definitions: Option<PathBuf>,

    /// Read the backlog and idleness of at most this many queues, in pages of 500; all are counted and grouped
    #[arg(long, value_name = "QUEUES", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    sample: u32,

    #[command(flatten)]
    broker: BrokerFlags,
}

pub fn is_for_a_live_broker(flag: &str) -> bool {
    flag.starts_with("tls_") || ["url", "management_url", "prometheus_url", "source_address", "sample"].contains(&flag)
}

impl SubjectFlags {
    pub fn subject(self, typed: &Typed) -> Result<Subject> {
        if self.definitions.is_some() {
            typed.refuse(is_for_a_live_broker, "with --definitions")?;
        }
        Ok(Subject { definitions: self.definitions, broker: self.broker.address(), sample: self.sample as usize })
    }
}
