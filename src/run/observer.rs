//! How a run tells its caller what it is doing.

use crate::results::{Phase, Row};

pub trait Observer {
    /// A run is about to start: the `turn`th of `total`.
    fn begin(&self, scenario: &str, turn: usize, total: usize);
    fn say(&self, line: &str);
    fn phase(&self, phase: Phase, activity: &str);
    /// One row for each node.
    fn sample(&self, rows: &[Row]);
}
