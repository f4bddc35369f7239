//! Results to stdout; progress and errors to stderr. Styles are dropped off a terminal and under `NO_COLOR`.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};

use crate::analysis::Analysis;
use crate::error::{Context, Error, Exit, Result};
use crate::report;

/// Writes results. A reader that has stopped reading, such as `head`, is no error.
pub fn print(text: impl Display) -> Result<()> {
    let mut stdout = anstream::stdout().lock();
    match write!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.cannot("write to standard output"),
    }
}

/// Prints the report, and gives the exit code that it earns.
pub fn print_report(analysis: &Analysis, json: bool) -> Result<Exit> {
    print(report::printed(analysis, json)).map(|()| analysis.exit())
}

/// Writes a line of progress. Losing stderr must not end a run, so failure is ignored.
pub fn say(line: impl Display) {
    let _ = writeln!(anstream::stderr(), "{line}");
}

pub fn fail(error: &Error) {
    labelled("error", AnsiColor::Red, &error.message);
    if let Some(excerpt) = &error.excerpt {
        say(excerpt);
    }
    if let Some(help) = &error.help {
        labelled("help", AnsiColor::Cyan, help);
    }
}

fn labelled(label: &str, colour: AnsiColor, message: impl Display) {
    let style = Style::new().bold().fg_color(Some(colour.into()));
    say(format_args!("{style}{label}:{style:#} {message}"));
}
