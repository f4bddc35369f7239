//! The flags that tune the regression gate, shared by `run --gate` and `compare`.

use crate::analysis::gate;
use crate::error::{Error, Result};
use crate::results::GateSettings;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Gate")]
pub struct GateFlags {
    /// Exit with 4 when the gate cannot tell a regression from noise
    #[arg(long)]
    pub strict: bool,

    /// How much worse a metric may get: replaces its default, or gates one more metric (repeatable)
    #[arg(long, value_name = "METRIC=10%")]
    pub tolerance: Vec<String>,
}

impl GateFlags {
    pub fn settings(&self) -> Result<GateSettings> {
        let tolerances = self.tolerance.iter().map(|typed| tolerance(typed).map_err(|it| it.during("--tolerance")));
        Ok(GateSettings { strict: self.strict, part_of_risk: None, tolerances: tolerances.collect::<Result<_>>()? })
    }
}

/// The percent sign is required, because a bare `0.1` or `10` could mean either.
fn tolerance(typed: &str) -> Result<(String, f64)> {
    let malformed =
        || Error::input(format!("`{typed}` is not a metric and a percentage")).help("write it like latency.p99_ms=50%");
    let (name, share) = typed.split_once('=').ok_or_else(malformed)?;
    let metric = gate::gateable(name.trim())?;
    let percent = share.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0).ok_or_else(malformed)?;
    Ok((metric.to_string(), percent / 100.0))
}
