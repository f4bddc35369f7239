//! What each command does, as functions that need no command line.

pub mod advise;
pub mod check;
pub mod clean;
pub mod compare;
pub mod inspect;
pub mod measure;
pub mod plan;
mod record;
pub mod report;
pub mod search;
