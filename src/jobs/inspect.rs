//! Audits a live broker or a definitions file, read-only, and writes a scenario that mirrors it.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::broker::Address;
use crate::error::{Context, Error, Exit, Result};
use crate::inspect::{Audit, Mirror, Survey, Total, definitions, live};

/// What is to be read. A file wins over a broker, whose address may come from the environment.
pub struct Subject {
    pub definitions: Option<PathBuf>,
    pub broker: Option<Address>,
    /// The most queues of a live broker whose backlog and idleness are read.
    pub sample: usize,
}

impl Subject {
    /// `say` is told of slow steps.
    pub async fn survey(&self, for_a_mirror: bool, say: &dyn Fn(&str)) -> Result<Survey> {
        match (&self.definitions, &self.broker) {
            (Some(path), _) => definitions::survey(path),
            (None, Some(address)) => {
                live::survey(&live::management(address).await?, self.sample, for_a_mirror, say).await
            }
            (None, None) => {
                Err(Error::input("there is nothing to inspect").help("give --url, --management-url or --definitions"))
            }
        }
    }
}

pub struct Inspection {
    pub subject: Subject,
    /// The most that each of these totals may be.
    pub budgets: Vec<(Total, u64)>,
    /// The folder for the mirror. Absent, none is written.
    pub out: Option<PathBuf>,
}

impl Inspection {
    /// `read` gets the audit before the mirror is written, which can still fail. A broker with no queue has none.
    pub async fn run(
        &self,
        say: &dyn Fn(&str),
        read: impl FnOnce(&Audit) -> Result<()>,
    ) -> Result<(Exit, Option<Mirror>)> {
        let mut paths = self.out.iter().flat_map(|folder| Mirror::FILES.map(|name| folder.join(name)));
        if let Some(taken) = paths.find(|path| path.symlink_metadata().is_ok()) {
            return Err(
                Error::input(format!("{} already exists", taken.display())).help("choose another folder with --out")
            );
        }
        let survey = self.subject.survey(self.out.is_some(), say).await?;
        let audit = Audit::of(&survey, &self.budgets);
        read(&audit)?;
        let Some(folder) = &self.out else { return Ok((audit.exit(), None)) };
        let mirror = Mirror::of(&survey, &audit)?;
        mirror.iter().try_for_each(|mirror| write(mirror, folder))?;
        Ok((audit.exit(), mirror))
    }
}

fn write(mirror: &Mirror, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).cannot(format_args!("create {}", folder.display()))?;
    mirror.sharded.iter().chain([&mirror.current]).try_for_each(|source| {
        let path = folder.join(&source.path);
        let written = File::create_new(&path).and_then(|mut file| file.write_all(source.text.as_bytes()));
        written.cannot(format_args!("write {}", path.display()))
    })
}
