//! Shows a run as it goes: a live line on a terminal, and plain lines in a log.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;

use super::exporter::Exporter;
use super::terminal;
use crate::error::Result;
use crate::report::format;
use crate::results::metric::Unit;
use crate::results::{Gauge, Phase, Row, Series, Signal};
use crate::run::Observer;

/// In a log, a phase that lasts this long gets a line of figures.
const LOG_INTERVAL: Duration = Duration::from_secs(15);

pub struct Progress {
    line: ProgressBar,
    exporter: Option<Exporter>,
    scenario: RefCell<String>,
    last_said: Cell<Instant>,
}

impl Progress {
    pub fn new(serve_at: Option<SocketAddr>) -> Result<Self> {
        let style = ProgressStyle::with_template("  {spinner} {elapsed:>3}  {wide_msg}");
        let line = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
        let exporter = serve_at.map(Exporter::start).transpose()?;
        Ok(Self { line, exporter, scenario: RefCell::default(), last_said: Instant::now().into() })
    }

    pub fn finish(&self) {
        self.line.finish_and_clear();
    }

    fn write(&self, text: &str) {
        self.last_said.set(Instant::now());
        self.line.suspend(|| terminal::say(text));
    }
}

impl Observer for Progress {
    fn begin(&self, scenario: &str, turn: usize, total: usize) {
        self.scenario.replace(scenario.to_owned());
        self.line.reset_elapsed();
        self.line.set_message("preparing the broker");
        self.write(&format!("[{turn}/{total}] {scenario}"));
    }

    fn say(&self, line: &str) {
        self.write(&format!("  {line}"));
    }

    fn phase(&self, phase: Phase, activity: &str) {
        self.say(&format!("{:<10} {activity}", phase.to_string()));
    }

    fn sample(&self, rows: &[Row]) {
        if let Some(exporter) = &self.exporter {
            exporter.update(&self.scenario.borrow(), rows);
        }
        let gauges = [
            ("RSS", Gauge::MemoryRssBytes),
            ("processes", Gauge::ErlangProcesses),
            ("fds", Gauge::FileDescriptors),
            ("depth", Gauge::QueueDepth),
        ];
        let gauges = gauges.into_iter().filter_map(|(label, gauge)| {
            Some(format!("{label} {}", format::value(Series::gauge(rows, gauge)?, gauge.unit())))
        });
        let rates = [("sent", Signal::PublishedPerS), ("acked", Signal::AckedPerS)];
        let rates = rates.into_iter().filter_map(|(label, signal)| {
            Some(format!("{label} {}/s", format::value(Series::signal(rows, signal)?.round(), Unit::Count)))
        });
        let figures = gauges.chain(rates).join(", ");
        if self.line.is_hidden() && self.last_said.get().elapsed() >= LOG_INTERVAL {
            self.say(&format!("{:<10} {figures}", ""));
        }
        self.line.set_message(figures);
        self.line.tick();
    }
}
