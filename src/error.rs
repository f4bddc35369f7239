//! The one error type, and the exit codes that errors and verdicts end in.

use std::fmt;

/// How the process ends. Where several apply, the greatest wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done,
    /// The gate could not decide, under `--strict`.
    Inconclusive,
    /// What was measured falls short.
    Failed,
    BadInput,
    /// Could not run, or the run is not valid.
    NotValid,
    Interrupted,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::BadInput => 2,
            Self::NotValid => 3,
            Self::Inconclusive => 4,
            Self::Interrupted => 130,
        }
    }
}

/// What failed, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub exit: Exit,
    pub message: String,
    /// The lines of the user's file that caused it, ready to print.
    pub excerpt: Option<String>,
    pub help: Option<String>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self { exit, message: message.into(), excerpt: None, help: None }
    }

    /// The user's arguments or files are at fault.
    pub fn input(message: impl Into<String>) -> Self {
        Self::new(Exit::BadInput, message)
    }

    /// The input was fine, but the job could not be done.
    pub fn run(message: impl Into<String>) -> Self {
        Self::new(Exit::NotValid, message)
    }

    pub fn interrupted() -> Self {
        Self::new(Exit::Interrupted, "interrupted")
    }

    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Says what was being done when this went wrong.
    #[must_use]
    pub fn during(mut self, activity: impl fmt::Display) -> Self {
        self.message = format!("{activity}: {}", self.message);
        self
    }
}

/// The cause and the fix on one line.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}

impl std::error::Error for Error {}

/// Turns a library's error into one that says what was being done.
pub trait Context<T> {
    fn cannot(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn cannot(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::run(format!("cannot {action}: {cause}")))
    }
}

/// The known name that `typed` is most likely a slip for.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(typed, name), name))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}
