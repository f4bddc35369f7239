//! A run on several machines. Share 0 leads; they meet through a control queue each, on the broker.

mod control;
mod follower;
mod leader;

use std::time::Duration;

pub use follower::follow;
pub use leader::Leader;

use crate::scenario::Scenario;
use crate::topology::Share;

/// What the shares of one run have agreed on by their command lines.
#[derive(Debug, Clone)]
pub struct Sharing {
    pub run_id: String,
    pub share: Share,
    /// How long a share waits for the others to start.
    pub patience: Duration,
}

/// Differs if two shares would not plan the same messages.
fn fingerprint(scenarios: &[Scenario], share: Share) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(format!("{} {}", env!("CARGO_PKG_VERSION"), share.count).as_bytes());
    for scenario in scenarios {
        checksum.update(format!("{} {:?}", scenario.settings(), scenario.client_list).as_bytes());
    }
    checksum.finalize()
}
