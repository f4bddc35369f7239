//! Audits a live broker or a definitions file, read-only, and drafts scenarios from what it finds.

use std::path::PathBuf;

use crate::broker::Address;
use crate::error::{Error, Exit, Result};
use crate::inspect::{Audit, Drafts, Total, definitions, live};

pub struct Inspection {
    /// A file wins over a broker, whose address may come from the environment.
    pub definitions: Option<PathBuf>,
    pub broker: Option<Address>,
    /// The most queues of a live broker whose backlog and idleness are read.
    pub sample: usize,
    /// The most that each of these totals may be.
    pub budgets: Vec<(Total, u64)>,
    /// The folder for the two scenarios. Absent, none are written.
    pub out: Option<PathBuf>,
}

pub struct Outcome {
    pub exit: Exit,
    pub drafts: Option<Drafts>,
    /// Without one, sharding saves little.
    pub has_growing_family: bool,
}

impl Inspection {
    /// `say` is told of slow steps. `read` gets the audit before the scenarios are written, which can still fail.
    pub async fn run(&self, say: &dyn Fn(&str), read: impl FnOnce(&Audit) -> Result<()>) -> Result<Outcome> {
        let drafts = self.out.as_deref().map(Drafts::reserve).transpose()?;
        let help = "give --url, --management-url or --definitions";
        let survey = match (&self.definitions, &self.broker) {
            (Some(path), _) => definitions::survey(path)?,
            (None, Some(address)) => live::survey(&live::management(address).await?, self.sample, say).await?,
            (None, None) => return Err(Error::input("there is nothing to inspect").help(help)),
        };
        let audit = Audit::of(&survey, &self.budgets);
        read(&audit)?;
        if let Some(drafts) = &drafts {
            drafts.write(&survey, &audit)?;
        }
        Ok(Outcome { exit: audit.exit(), drafts, has_growing_family: audit.has_growing_family() })
    }
}
