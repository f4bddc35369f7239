//! Removes what killed runs left on an existing broker.

use crate::broker::Address;
use crate::broker::leftovers::{self, Leftover};
use crate::error::{Error, Result};
use crate::report::format::counted;

pub enum Outcome {
    NothingFound,
    Declined,
    Removed { runs: u64 },
}

/// Removes nothing unless `confirm` agrees to what was found. `say` is told of live runs, which are left alone.
pub async fn clean(
    address: &Address,
    say: &dyn Fn(&str),
    confirm: impl FnOnce(&[Leftover]) -> Result<bool>,
) -> Result<Outcome> {
    if address.urls.is_empty() {
        let error = Error::input("which broker? A private one leaves nothing behind");
        return Err(error.help("give an existing one with --url"));
    }
    let access = address.reach().await?;
    let (found, alive) = leftovers::find(&access).await?;
    if alive > 0 {
        say(&format!("leaving {} alone", counted(alive as u64, "live run")));
    }
    if found.is_empty() {
        return Ok(Outcome::NothingFound);
    }
    if !confirm(&found)? {
        return Ok(Outcome::Declined);
    }
    for leftover in &found {
        leftover.remove(&access).await?;
    }
    Ok(Outcome::Removed { runs: found.len() as u64 })
}
