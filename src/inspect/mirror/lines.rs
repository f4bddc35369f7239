//! The lines of a scenario, each with a comment on where its value comes from.

use std::fmt::Display;

/// Marks a value that could not be read.
pub const ASSUMED: &str = "ASSUMED: ";

#[derive(Default)]
pub struct Lines(pub String);

impl Lines {
    pub fn set(&mut self, key: &str, value: impl Display) {
        self.0 += &format!("{key} = {value}\n");
    }

    pub fn found(&mut self, key: &str, value: impl Display, basis: &str) {
        self.0 += &format!("{:<39} # {basis}\n", format!("{key} = {value}"));
    }

    pub fn assumed(&mut self, key: &str, value: impl Display, why: &str) {
        self.found(key, value, &format!("{ASSUMED}{why}"));
    }

    /// A value that is found if it is within a limit, and is otherwise cut down to that.
    pub fn at_most(&mut self, key: &str, value: u64, most: u64, written: fn(u64) -> String) {
        match value {
            _ if value <= most => self.set(key, written(value)),
            _ => self.assumed(key, written(most), &format!("cut down from {}", written(value))),
        }
    }

    pub fn left_out(&mut self, what: &str) {
        self.0 += &format!("# {ASSUMED}{what}\n");
    }
}

pub fn quoted(text: impl Display) -> String {
    format!("\"{text}\"")
}
