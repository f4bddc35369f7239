//! The smaller and shorter forms of a design in which `advise` screens it.

use crate::error::Result;
use crate::scenario::{Assignment, Group, Layout, Span, Workload};

/// A design with more clients of its own queue or connection than the last of these is screened at these sizes.
const SIZES: [u32; 2] = [300, 1200];
/// A group with fewer stays as it is.
const LEAST_REDUCED: u32 = 100;
const SHORT_SETTLE: Span = Span::seconds(1);
const SHORT_WARMUP: Span = Span::seconds(12);
const SHORT_WINDOW: Span = Span::seconds(4);
const BAD_DAY_CLIENTS: u32 = 200;

fn is_reduced(group: &Group) -> bool {
    (group.layout == Layout::PerClient || group.gateway.is_some()) && group.clients.count >= LEAST_REDUCED
}

/// `clients` gives each group's new size, or none to leave it.
fn resized(design: &Workload, clients: impl Fn(&Group) -> Option<u32>) -> Result<Workload> {
    let mut model = design.clone();
    for (group, clients) in design.groups.iter().filter_map(|group| Some((group, clients(group)?))) {
        model =
            model.resized(group.name.as_deref(), clients, clients.min(LEAST_REDUCED), group.clients.count.into())?;
    }
    Ok(model)
}

/// One at full size, or two smaller ones.
pub fn screening(design: &Workload) -> Result<Vec<Workload>> {
    let mut short = design.with(vec![Assignment::new("measure.settle", design.run.settle.min(SHORT_SETTLE))])?;
    if let Some(load) = design.groups[0].load.as_ref().filter(|load| load.most_messages.is_none())
        && !design.groups.iter().flat_map(|group| &group.load).any(|load| load.changes_rate())
    {
        let times =
            [("load.warmup", load.warmup.min(SHORT_WARMUP)), ("load.duration", load.duration.min(SHORT_WINDOW))];
        let sets = times.map(|(key, time)| Assignment::new(key, time)).into_iter();
        // A storm or an outage needs the load's whole length.
        short = short.with(sets.chain([Assignment::new("measure.plateau", "")]).collect()).unwrap_or(short);
    }
    let all: u64 = design.groups.iter().filter(|group| is_reduced(group)).map(|it| u64::from(it.clients.count)).sum();
    if all <= SIZES[1].into() {
        return Ok(vec![short]);
    }
    let part = |size: u32, group: &Group| (u64::from(group.clients.count) * u64::from(size) / all).max(2) as u32;
    SIZES.into_iter().map(|size| resized(&short, |group| is_reduced(group).then(|| part(size, group)))).collect()
}

/// A few clients, of whom one is slow, and of those that are remote one in ten is away.
pub fn bad_day(design: &Workload) -> Result<Workload> {
    let small = resized(design, |group| is_reduced(group).then_some(BAD_DAY_CLIENTS.min(group.clients.count)))?;
    let mut sets = Vec::new();
    for (group, full) in small.groups.iter().zip(&design.groups) {
        sets.extend(["storm", "churn", "backlog", "consumers.added"].map(|key| group.set(key, "")));
        if full.can_be_redesigned() {
            let trouble = [("load.rate", "100"), ("noisy.share", "0.02"), ("noisy.work", "250ms")];
            sets.extend(trouble.map(|(key, value)| group.set(key, value)));
            sets.extend(full.has_remote_clients().then(|| group.set("clients.online_share", 0.9)));
        }
    }
    let whole =
        [("load.warmup", "0s"), ("load.duration", "5s"), ("measure", ""), ("measure.settle", "0s"), ("outage", "")];
    sets.extend(whole.into_iter().chain([("operations", "")]).map(|(key, value)| Assignment::new(key, value)));
    small.with(sets)
}
