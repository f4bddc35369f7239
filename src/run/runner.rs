//! How workloads are to be run.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::observer::Observer;
use super::shares::Leader;
use crate::broker::Existing;
use crate::error::{Error, Result};

/// Replaces the load with trials, on the one broker, for the highest rate at which every group holds this p99.
#[derive(Debug, Clone)]
pub struct RateGoal {
    pub p99: Duration,
    /// The one group whose rate is varied. Absent, all are in proportion.
    pub group: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Runner<'a> {
    /// Absent, each run gets a private broker.
    pub existing: Option<&'a Existing>,
    /// The other machines, if there are any.
    pub leader: Option<&'a Leader>,
    pub search: Option<&'a RateGoal>,
    pub observer: &'a dyn Observer,
    pub interrupt: &'a CancellationToken,
}

impl Runner<'_> {
    pub(super) fn shares(&self) -> u32 {
        self.leader.map_or(1, Leader::count)
    }

    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.interrupt.run_until_cancelled(work).await.ok_or_else(Error::interrupted)?
    }
}
