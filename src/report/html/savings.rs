//! The picture of the advice: what each alternative saves, beside what it asks for and gives up.

use askama::Template;

use super::axis::Percent;
use crate::analysis::advice::{Advice, Basis, Standing};
use crate::report::advice::{objection, percent, tone};
use crate::report::format::{bytes, capitalised};
use crate::report::table::Tone;

#[derive(Template)]
#[template(path = "savings.html")]
pub struct Savings {
    today: String,
    rows: Vec<Saving>,
}

struct Saving {
    name: String,
    tone: Tone,
    width: Percent,
    figures: String,
    changes: String,
    gives_up: String,
    objection: Option<String>,
}

impl Savings {
    pub fn of(advice: &Advice) -> Option<Self> {
        let row = |standing: &Standing| {
            let predicted = if standing.basis == Basis::Predicted { ", predicted" } else { "" };
            Saving {
                name: standing.alternative.name.clone(),
                tone: tone(advice, standing),
                width: Percent(100.0 * standing.saving.max(0.0)),
                figures: format!("{} saved, {} left{predicted}", percent(standing.saving), bytes(standing.memory())),
                changes: standing.alternative.effort.to_string(),
                gives_up: capitalised(&standing.alternative.gives_up.join("; ")),
                objection: objection(standing),
            }
        };
        let rows: Vec<_> = advice.alternatives.iter().map(row).collect();
        Some(Self { today: bytes(advice.current.as_ref()?.memory()), rows }).filter(|it| !it.rows.is_empty())
    }
}
