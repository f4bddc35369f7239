//! Measures the alternatives to a design: screens each, combines the best, and confirms the best two at full size.

mod models;

use std::collections::VecDeque;
use std::time::Duration;

use itertools::Itertools;

use super::measure::{Measurement, Method};
use super::record::Record;
use crate::analysis::advice::{Advice, Basis};
use crate::broker::Installation;
use crate::error::{Error, Result};
use crate::inspect::ASSUMED;
use crate::rabbitmq::{SERIES, Version};
use crate::report::format;
use crate::results::advice::{Alternative, Question, Stage};
use crate::results::{Folder, Origin};
use crate::run::{self, Runner};
use crate::scenario::alternatives::{Part, REMEDIES};
use crate::scenario::{Assignment, Overrides, SIZE_KEY, Source, Workload, expand};
use crate::topology::{Needs, Topology};

const CURRENT: &str = "current";
const CONFIRMED: usize = 2;
/// A confirmation can rule an alternative out, or move it down.
const MOST_CONFIRMATIONS: usize = 4;
/// A full run is made only if its steady memory is within this share of the machine's.
const MOST_OF_THE_MACHINE: f64 = 0.6;
/// What a run takes beyond its scenario's own waits and work.
const OVERHEAD: Duration = Duration::from_secs(5);

pub fn measurement(source: &Source, overrides: &Overrides) -> Result<Measurement> {
    let workloads = expand(source, overrides)?;
    if workloads.len() > 1 {
        let error = Error::input(format!(
            "{} stands for {} designs, and advice is for one",
            source.path.display(),
            workloads.len()
        ));
        return Err(error.help("keep one variant, and one value of each sweep"));
    }
    if workloads[0].groups.iter().any(|group| group.load.is_some() && group.mean_rate().is_none()) {
        let error = Error::input("alternatives are compared on the same traffic, and this load runs flat out");
        return Err(error.help("give it a rate with --set load.rate=500"));
    }
    Ok(Measurement { workloads, method: Method::Advise(assumptions(source, overrides)), ..Measurement::default() })
}

/// The lines that `inspect` has marked, and that no flag has set since.
fn assumptions(source: &Source, overrides: &Overrides) -> Vec<String> {
    let marked = source.text.lines().filter_map(|line| line.split_once(&format!("# {ASSUMED}")));
    let keyed = marked.map(|(setting, why)| (setting.split('=').next().unwrap_or_default().trim(), why));
    let open = keyed.filter(|(key, _)| !overrides.sets.iter().any(|set| set.key == *key)).unique();
    open.map(|(key, why)| if key.is_empty() { why.to_owned() } else { format!("{key}: {why}") }).collect()
}

/// An alternative, and the keys that make it of the design.
#[derive(Clone)]
struct Candidate {
    alternative: Alternative,
    parts: Vec<Part>,
    sets: Vec<Assignment>,
}

impl Candidate {
    fn of(&self, model: &Workload, stage: Stage) -> Result<Workload> {
        let mut workload = model.with(self.sets.clone())?;
        let clients = all_clients(&workload);
        let sweep =
            (stage == Stage::Screening).then(|| (SIZE_KEY.to_owned(), clients.to_string())).into_iter().collect();
        let (name, variant) = (self.alternative.name.clone(), stage.variant().map(str::to_owned));
        workload.change_origin(|origin| *origin = Origin { name, variant, sweep });
        Ok(workload)
    }

    fn is_redesign(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Layout | Part::Delivery))
    }

    fn and(mut self, other: Self) -> Self {
        let (own, theirs) = (&mut self.alternative, other.alternative);
        own.name = format!("{}+{}", own.name, theirs.name);
        own.effort = own.effort.max(theirs.effort);
        own.steps.extend(theirs.steps);
        own.gives_up.extend(theirs.gives_up);
        self.parts.extend(other.parts);
        self.sets.extend(other.sets);
        self
    }
}

struct Adviser<'a> {
    runner: &'a Runner<'a>,
    record: &'a mut Record,
    design: Workload,
    candidates: Vec<Candidate>,
    /// The runs that are next, and how many at full size are expected after them.
    queue: VecDeque<Workload>,
    full_runs_to_come: usize,
}

pub(super) async fn advise(
    runner: &Runner<'_>,
    record: &mut Record,
    design: &Workload,
    assumptions: &[String],
) -> Result<()> {
    let (installed, notes) = on_installable_version(runner, design).await?;
    let clients = all_clients(design);
    // A mirror is called `current`, as the design is among its alternatives.
    let design = Some(design.full_name()).filter(|name| name != CURRENT).unwrap_or_else(|| "your broker".to_owned());
    let assumptions = assumptions.to_vec();
    record.results.advice = Some(Question { design, clients, assumptions, notes, alternatives: Vec::new() });
    let (candidates, queue, full_runs_to_come) = (Vec::new(), VecDeque::new(), 2 + CONFIRMED);
    let mut adviser = Adviser { runner, record, design: installed, candidates, queue, full_runs_to_come };
    adviser.screen().await?;
    if adviser.advice().current.is_some() {
        adviser.combine().await?;
        adviser.confirm().await?;
    }
    record.results.planned_runs = record.results.runs.len();
    record.save()
}

/// A version that cannot be had gives way to the nearest that can.
async fn on_installable_version(runner: &Runner<'_>, design: &Workload) -> Result<(Workload, Vec<String>)> {
    let Some(wanted) = &design.run.broker.version else { return Ok((design.clone(), Vec::new())) };
    let place = SERIES.partition_point(|series| *series < Version::parse(wanted));
    let nearest =
        SERIES.iter().enumerate().sorted_by_key(|(index, _)| index.abs_diff(place)).map(|(_, it)| it.to_string());
    let mut first_refusal = None;
    for version in [wanted.clone()].into_iter().chain(nearest).unique() {
        let say = |line: &str| runner.observer.say(line);
        match runner.unless_interrupted(Installation::find(Some(&version), None, &say)).await {
            Err(error) if runner.interrupt.is_cancelled() => return Err(error),
            Err(error) => _ = first_refusal.get_or_insert(error),
            Ok(_) => {
                let note = first_refusal
                    .map(|_| format!("RabbitMQ {wanted} cannot be installed here, so {version} stands in for it."));
                return Ok((design.with(vec![Assignment::new("broker.version", version)])?, Vec::from_iter(note)));
            }
        }
    }
    Err(first_refusal.expect("a version was tried"))
}

fn all_clients(workload: &Workload) -> u64 {
    workload.groups.iter().map(|group| u64::from(group.clients.count)).sum()
}

fn length(workload: &Workload) -> Duration {
    Needs::duration(&Topology::of(workload, None, 1)) + OVERHEAD
}

impl Adviser<'_> {
    fn question(&mut self) -> &mut Question {
        self.record.results.advice.get_or_insert_default()
    }

    fn advice(&self) -> Advice<'_> {
        let results = &self.record.results;
        Advice::of(results.advice.as_ref().expect("it is set first"), &results.runs)
    }

    fn candidate(&self, name: &str) -> Candidate {
        self.candidates.iter().find(|it| it.alternative.name == name).expect("each alternative has one").clone()
    }

    /// Saves it as a scenario, and plans its screening.
    fn add(&mut self, candidate: Candidate) -> Result<()> {
        let Alternative { name, steps, .. } = &candidate.alternative;
        let mut full = candidate.of(&self.design, Stage::Full)?;
        if !steps.is_empty() {
            let description = format!("{}, changed: {}", self.design.full_name(), steps.join("; "));
            full = full.with(vec![Assignment::new("description", toml::Value::from(description))])?;
        }
        let models = models::screening(&self.design)?;
        let screening: Vec<_> = models.iter().map(|model| candidate.of(model, Stage::Screening)).try_collect()?;
        Folder::create(&self.record.folder.path().join("alternatives"))?
            .write(&format!("{name}.toml"), full.to_toml()?)?;
        self.queue.extend(screening);
        self.question().alternatives.push(candidate.alternative.clone());
        self.candidates.push(candidate);
        Ok(())
    }

    async fn run_queue(&mut self) -> Result<()> {
        self.run_next(self.queue.len()).await
    }

    async fn run_next(&mut self, runs: usize) -> Result<()> {
        for _ in 0..runs {
            let workload = self.queue.pop_front().expect("it has that many");
            let results = &mut self.record.results;
            results.planned_runs = results.runs.len() + 1 + self.queue.len() + self.full_runs_to_come;
            self.runner.observer.begin(&workload.full_name(), results.runs.len() + 1, results.planned_runs);
            let queued: Duration = self.queue.iter().chain([&workload]).map(length).sum();
            let left = queued + length(&self.design) * self.full_runs_to_come as u32;
            self.runner.observer.say(&format!("about {} left", format::duration(left.as_secs_f64())));
            let measured = async {
                run::check_before_starting(self.runner, std::slice::from_ref(&workload), 1).await?;
                run::measure(self.runner, &workload, 1).await
            };
            let measured = Box::pin(measured).await;
            self.record.add(self.runner, &workload, 1, measured)?;
        }
        Ok(())
    }

    async fn is_on_the_newest_version(&self) -> Result<bool> {
        let Some(own) = &self.design.run.broker.version else { return Ok(true) };
        let say = |line: &str| self.runner.observer.say(line);
        let newest = self.runner.unless_interrupted(Installation::find(None, None, &say)).await?.version();
        Ok(newest.is_none_or(|newest| Version::parse(&newest) <= Version::parse(own)))
    }

    async fn screen(&mut self) -> Result<()> {
        let alternative = Alternative { name: CURRENT.to_owned(), ..Alternative::default() };
        self.add(Candidate { alternative, parts: Vec::new(), sets: Vec::new() })?;
        let of_the_design = self.queue.len();
        let newest = self.is_on_the_newest_version().await?;
        for remedy in REMEDIES.iter().filter(|remedy| !(remedy.part == Part::Version && newest)) {
            match remedy.on(&self.design) {
                Ok((alternative, sets)) => self.add(Candidate { alternative, parts: vec![remedy.part], sets })?,
                Err(why) => {
                    self.question().notes.extend(why.map(|why| format!("{} does not apply: {why}.", remedy.name)))
                }
            }
        }
        if let (Ok(model), true) = (models::bad_day(&self.design), self.candidates.iter().any(Candidate::is_redesign)) {
            let tried = self.candidates.iter().filter(|it| it.is_redesign() || it.parts.is_empty());
            self.queue.extend(tried.flat_map(|candidate| candidate.of(&model, Stage::BadDay)));
        }
        self.run_next(of_the_design).await?;
        if self.advice().current.is_none() {
            self.queue.clear();
        }
        self.run_queue().await
    }

    /// The best remedy for each part, of those that clearly save anything.
    async fn combine(&mut self) -> Result<()> {
        let advice = self.advice();
        let saving = advice
            .alternatives
            .iter()
            .filter(|it| !it.is_ruled_out() && advice.current.iter().all(|now| it.is_clearly_below(now)));
        let best = saving.map(|it| self.candidate(&it.alternative.name)).unique_by(|it| it.parts.clone());
        let fits = |all: &Candidate| self.design.with(all.sets.clone()).is_ok();
        let combined = best.reduce(|all, next| Some(all.clone().and(next)).filter(fits).unwrap_or(all));
        if let Some(combined) = combined.filter(|combined| combined.parts.len() > 1) {
            self.add(combined)?;
        }
        self.run_queue().await
    }

    async fn confirm(&mut self) -> Result<()> {
        let mut tried = Vec::new();
        while tried.len() <= MOST_CONFIRMATIONS {
            let advice = self.advice();
            let best = advice.current.iter().chain(advice.candidates().take(CONFIRMED)).chain(advice.best_setting());
            let open = best.filter(|it| it.basis != Basis::FullRun && !tried.contains(&it.alternative.name));
            let open =
                open.map(|it| (it.alternative.name.clone(), it.memory())).unique_by(|it| it.0.clone()).collect_vec();
            let Some((name, memory)) = open.first().cloned() else { break };
            self.full_runs_to_come = open.len() - 1;
            let workload = self.candidate(&name).of(&self.design, Stage::Full)?;
            let room = MOST_OF_THE_MACHINE * self.record.results.host.memory_bytes as f64;
            let refusal = match run::check_before_starting(self.runner, std::slice::from_ref(&workload), 1).await {
                Ok(()) => (memory > room).then(|| format!("it needs about {}", format::bytes(memory))),
                Err(error) => Some(error.message),
            };
            match refusal {
                Some(why) => self
                    .question()
                    .notes
                    .push(format!("{name} is too big for this machine, so it is only predicted: {why}.")),
                None => self.queue.push_back(workload),
            }
            tried.push(name);
            self.run_queue().await?;
        }
        Ok(())
    }
}
