//! Runs one scenario on one broker, and turns what happened into a saved run.

mod accounts;
mod broker_under_test;
mod conclude;
mod forecast;
mod generators;
mod guard;
mod load;
mod operations;
mod phases;
mod policies;
mod preflight;
mod search;
pub mod shares;
mod timeline;

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

pub use preflight::{check_before_starting, check_version};

use crate::broker::Address;
use crate::client::Profile;
use crate::engine::Generator;
use crate::error::{Error, Result};
use crate::results::{Discards, Phase, Row, Run, Status};
use crate::scenario::Scenario;
use crate::topology::{Share, Topology};
use broker_under_test::BrokerUnderTest;
use generators::Generators;
use shares::Leader;
use timeline::Timeline;

/// Follows a run as it goes.
pub trait Observer {
    fn say(&self, line: &str);
    fn phase(&self, phase: Phase, activity: &str);
    /// One row for each node.
    fn sample(&self, rows: &[Row]);
}

/// A broker that somebody else runs, and the terms of using it.
#[derive(Debug, Clone)]
pub struct Existing {
    pub address: Address,
    /// Opens the name of whatever is created there.
    pub prefix: String,
    pub allow_alarms: bool,
}

/// How scenarios are to be run.
pub struct Runner<'a> {
    /// Absent, each run gets a private broker.
    pub existing: Option<&'a Existing>,
    /// The other machines, if there are any.
    pub leader: Option<&'a Leader>,
    /// Replaces the load with a search for the highest rate that holds this p99.
    pub search: Option<Duration>,
    pub observer: &'a dyn Observer,
    pub interrupt: &'a CancellationToken,
}

/// One run in progress.
struct Session<'a> {
    runner: &'a Runner<'a>,
    scenario: &'a Scenario,
    topology: Topology,
    site: &'a BrokerUnderTest,
    generators: Generators<'a>,
    epoch: Instant,
    timeline: RefCell<Timeline>,
    /// How many of the topology's queues may exist.
    declared: Cell<Option<u32>>,
    /// The broker's counters before anything was published.
    discarded_before: Cell<Option<Discards>>,
    queues_expired: Cell<bool>,
    run: RefCell<Run>,
}

impl Runner<'_> {
    /// Fails if nothing could be measured. A run that broke later comes back partial or invalid.
    pub async fn measure(&self, scenario: &Scenario, repeat: u32) -> Result<Run> {
        let site = BrokerUnderTest::open(self, scenario).await?;
        match Session::begin(self, scenario, &site, repeat) {
            Ok(session) => {
                let (mut run, tidy) = session.carry_out().await;
                run.notes.extend(
                    site.close(tidy)
                        .await
                        .err()
                        .map(|error| format!("{error}; `queuecost clean` removes what is left")),
                );
                Ok(run)
            }
            Err(error) => site.close(Ok(())).await.and(Err(error)),
        }
    }

    fn shares(&self) -> u32 {
        self.leader.map_or(1, Leader::count)
    }

    async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.interrupt.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::interrupted()))
    }
}

/// The most that a scenario's load asks for. A backlog, a search and a flat-out load take all there is.
fn highest_rate(scenario: &Scenario) -> Option<f64> {
    Profile::of(scenario)?.highest_rate()
}

fn blank_run(topology: &Topology, repeat: u32) -> Run {
    let scenario = &topology.scenario;
    Run {
        scenario: scenario.full_name(),
        repeat,
        origin: scenario.origin.clone(),
        settings: scenario.settings(),
        shape: topology.needs().shape,
        queue_shares: topology.queue_shares(),
        thresholds: scenario.limits_on_metrics(),
        ..Run::default()
    }
}

/// The record of a scenario that was refused, or whose broker did not start.
pub fn never_started(scenario: &Scenario, repeat: u32, cause: &Error) -> Run {
    let mut run = blank_run(&Topology::new(scenario, None, 1), repeat);
    run.degrade(Status::Partial, format!("it did not start: {cause}"));
    run
}

impl<'a> Session<'a> {
    fn begin(runner: &'a Runner, scenario: &'a Scenario, site: &'a BrokerUnderTest, repeat: u32) -> Result<Self> {
        let (epoch, mut topology) = (Instant::now(), Topology::new(scenario, site.namespace(), runner.shares()));
        topology.bounds = site.in_force.bounds;
        let rate = highest_rate(scenario).filter(|_| runner.search.is_none());
        let generator = Generator::new(
            topology.clone(),
            site.access.amqp.clone(),
            Share { index: 0, count: runner.shares() },
            epoch,
            rate,
        )?;
        let run = Run { broker: site.describe(), notes: site.in_force.notes.clone(), ..blank_run(&topology, repeat) };
        let generators = Generators::new(generator, runner.leader);
        Ok(Self {
            runner,
            scenario,
            topology,
            site,
            generators,
            epoch,
            timeline: RefCell::default(),
            declared: Cell::new(None),
            discarded_before: Cell::new(None),
            queues_expired: Cell::new(false),
            run: run.into(),
        })
    }

    /// Also says whether the run's objects are gone from the broker.
    async fn carry_out(self) -> (Run, Result<()>) {
        let watched = async {
            tokio::select! {
                biased;
                error = self.generators.generator.trouble() => Err(error),
                never = self.broker.probe.follow() => match never {},
                never = self.keep_sampling() => match never {},
                outcome = Box::pin(self.phases()) => outcome,
            }
        };
        let tidy = match self.runner.unless_interrupted(watched).await {
            Ok(()) => Ok(()),
            Err(error) => self.wind_down(&error).await,
        };
        (self.conclude(), tidy)
    }
}
