//! How many rounds to run, and which to keep. A round is one run of each scenario.

use std::time::Duration;

use super::Analysis;
use super::disturbance::is_spoilt;
use super::gate::{Gate, Looks};
use crate::results::{Results, Run};

/// How often one round is run again because the machine spoilt it.
const MOST_RERUNS: u32 = 2;
/// What the gate is decided on, if there is time. Two runs agree by chance too often to show the noise.
const FEWEST_ROUNDS: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    GoOn,
    Stop,
    /// The machine spoilt the round, and its runs were removed.
    RunAgain,
    /// The same, with no time to run it again.
    StopWithoutIt,
}

/// As many rounds as were asked for, and then more while the gate is undecided and there is time.
pub struct Rounds {
    scenarios: usize,
    asked_for: u32,
    time_limit: Duration,
    number: u32,
    reruns: u32,
    elapsed: Duration,
    longest: Duration,
    looks: Looks,
}

impl Rounds {
    pub fn new(scenarios: usize, asked_for: u32, time_limit: Duration) -> Self {
        let (elapsed, longest, looks) = Default::default();
        Self { scenarios, asked_for, time_limit, number: 1, reruns: 0, elapsed, longest, looks }
    }

    /// Of the round to run now, counted from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Decides what follows a round that took this long, and whose runs are the last of the results.
    pub fn finish(&mut self, took: Duration, results: &mut Results) -> Next {
        self.elapsed += took;
        self.longest = self.longest.max(took);
        // The next may take a little longer still.
        let has_time = self.elapsed + self.longest + self.longest / 10 <= self.time_limit;
        let (earlier, round) = results.runs.split_at(results.runs.len() - self.scenarios);
        let spoilt =
            self.reruns < MOST_RERUNS && earlier.iter().all(Run::is_complete) && is_spoilt(round, &results.host);
        if spoilt && has_time {
            results.runs.truncate(earlier.len());
            self.reruns += 1;
            return Next::RunAgain;
        }
        if spoilt && self.number > FEWEST_ROUNDS.max(self.asked_for) {
            results.runs.truncate(earlier.len());
            results.planned_runs -= self.scenarios;
            self.look(results, true);
            return Next::StopWithoutIt;
        }
        if self.number >= self.asked_for {
            let is_last = !(has_time && results.runs.iter().all(Run::is_complete));
            if (is_last || self.number >= FEWEST_ROUNDS) && self.look(results, is_last) {
                return Next::Stop;
            }
            results.planned_runs += self.scenarios;
        }
        (self.number, self.reruns) = (self.number + 1, 0);
        Next::GoOn
    }

    /// Gives the gate this look's part of the risk, and says whether its verdict is final.
    fn look(&mut self, results: &mut Results, is_last: bool) -> bool {
        // One round shows no noise, so there is no interval to look at.
        if let Some(settings) = results.gate.as_mut().filter(|_| self.number > 1) {
            settings.part_of_risk = Some(self.looks.spend(self.number, is_last));
        }
        is_last || Analysis::of(results).gate.as_ref().is_none_or(Gate::is_decided)
    }
}
