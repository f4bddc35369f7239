//! A plan in words: whether the clients fit, what to provision, what was assumed, and what to doubt.

use itertools::{Itertools, chain};

use super::{gibibytes, interval, roughly, watched};
use crate::analysis::capacity::{Caution, Limit, Plan, Provision, Sizing, TRUSTED_REACH, Traffic};
use crate::analysis::fit::Prediction;
use crate::report::format::{self, bytes, counted, list, rate};
use crate::report::memory;
use crate::results::{Phase, Unit};

/// What the plan rests on, a paragraph for each scenario, and last what to provision.
pub fn paragraphs(plan: &Plan) -> Vec<String> {
    let outage = plan.outage_s.map(format::duration);
    let mut grounds = shared(plan, |sizing| vec![basis(sizing)]);
    grounds.extend(outage.map(|length| format!("The runs held the backlog of a consumer outage of {length}.")));
    grounds.extend(shared(plan, |sizing| vec![headroom(sizing)]));
    let outlooks = plan.scenarios.iter().map(|sizing| {
        chain!([verdict(sizing, plan.clients)], steady(sizing), first_limit(sizing), unknown(sizing)).collect_vec()
    });
    let remedies = shared(plan, |sizing| memory::remedies(sizing.memory_by_cause.clone()).map_into().collect());
    let provisions = shared(plan, |sizing| Vec::from_iter(provision(sizing)));
    let paragraphs = chain!([grounds], outlooks, [remedies, provisions]);
    paragraphs.filter(|sentences| !sentences.is_empty()).map(|sentences| sentences.join(" ")).collect()
}

/// The reasons to doubt it.
pub fn cautions(plan: &Plan) -> Vec<String> {
    shared(plan, |sizing| sizing.cautions.iter().map(|it| caution(it, plan.clients)).collect())
}

/// Each scenario's sentences. One that is not true of them all names those that it is true of.
fn shared(plan: &Plan, sentences: impl Fn(&Sizing) -> Vec<String>) -> Vec<String> {
    let said = plan.scenarios.iter().map(|sizing| (sizing.scenario.as_str(), sentences(sizing)));
    format::attributed(&said.collect_vec(), |names| list(names))
}

fn verdict(sizing: &Sizing, clients: u64) -> String {
    let described = sizing.limits.iter().any(|limit| limit.described);
    let node = if described { "the node described" } else { "the broker measured" };
    let any = |holds: fn(&Limit) -> bool| sizing.limits.iter().any(holds);
    let verdict = if any(Limit::exceeded) {
        format!("does not fit on {node}")
    } else if let Some(reason) = sizing.unsteady {
        format!("has no steady memory figure: {}", memory::unsteady(reason))
    } else if any(Limit::within_interval) {
        format!("may not fit on {node}")
    } else if sizing.limits.iter().all(|limit| limit.limit.is_none()) {
        "cannot be held against any known limit".to_owned()
    } else if !sizing.trusts(clients) {
        format!("would fit on {node} if the line held that far")
    } else if any(|limit| limit.limit.is_none()) {
        format!("fits within the known limits of {node}")
    } else {
        format!("fits on {node}")
    };
    format!("With {}, {} {verdict}.", counted(clients, "client"), sizing.scenario)
}

fn steady(sizing: &Sizing) -> Option<String> {
    let predicted = |it: Prediction| format!("{} ({})", bytes(it.predicted), interval(it, Unit::Bytes));
    let watched = watched(sizing).map(|limit| {
        let node = if sizing.nodes > 1 { " on the busiest node" } else { "" };
        format!(", and what the alarm watches{node} {}", predicted(limit.peak.prediction))
    });
    let when = match sizing.worst_phase? {
        Phase::Declared => "declaring the queues",
        Phase::Backlog => "holding the backlog",
        Phase::Connected => "connecting the clients",
        Phase::Loaded if sizing.has_storm => "the load with its storm, after hours",
        Phase::Loaded => "the load, after hours",
        Phase::Drained => "draining the queues",
        _ => "deleting the queues",
    };
    let (memory, watched) = (predicted(sizing.steady()?.prediction), watched.unwrap_or_default());
    Some(format!("Its memory reaches about {memory}{watched}. The worst phase is {when}."))
}

fn first_limit(sizing: &Sizing) -> Option<String> {
    let first = sizing.limits.iter().find(|limit| limit.limit.is_some())?;
    let (Some(reached), Some(earliest)) = (first.reached_at_clients, first.earliest_at_clients) else {
        return Some("Its use does not measurably grow with the clients, so no limit is in sight.".to_owned());
    };
    let when = if reached == 0 {
        "even with no clients".to_owned()
    } else if !sizing.trusts(earliest) {
        format!("at roughly {} clients, which is too far out to trust", roughly(reached))
    } else if roughly(earliest) == roughly(reached) {
        format!("at about {} clients", roughly(reached))
    } else {
        format!("at about {} clients, and at {} at the earliest", roughly(reached), roughly(earliest))
    };
    let whose = if first.described { "" } else { "measured broker's " };
    let limit = format::value(first.limit?, first.resource.gauge().unit());
    Some(format!("The first limit reached is the {whose}{} of {limit}, {when}.", first.resource))
}

fn unknown(sizing: &Sizing) -> Option<String> {
    let names = list(sizing.limits.iter().filter(|limit| limit.limit.is_none()).map(|limit| limit.resource));
    (!names.is_empty()).then(|| format!("The broker did not report its {names}; --memory and --fds describe a node."))
}

fn provision(sizing: &Sizing) -> Option<String> {
    let Provision { memory_bytes, watermark_bytes, watermark, .. } = sizing.provision;
    let memory = memory_bytes.map(|bytes| format!("{} of RAM", gibibytes(bytes)));
    let alarm = watermark_bytes
        .map(|alarm| format!(" That is with vm_memory_high_watermark.relative = {watermark} ({}).", bytes(alarm)));
    let descriptors = sizing.provision.file_descriptors.map(|count| format!("ulimit -n {count}"));
    let cores = sizing.provision.cores.map(|cores| counted(cores as u64, "core"));
    let disk = sizing.provision.disk_bytes.map(|bytes| format!("{} of disk", gibibytes(bytes)));
    let needs = list(chain!(memory, descriptors, cores, disk));
    let each = if sizing.nodes > 1 { format!(" for each of the {} nodes", sizing.nodes) } else { String::new() };
    (!needs.is_empty()).then(|| format!("Provision at least {needs}{each}.{}", alarm.unwrap_or_default()))
}

fn basis(sizing: &Sizing) -> String {
    let traffic = match sizing.traffic {
        Traffic::None => "no traffic".to_owned(),
        Traffic::ByGroup { resized: None } => {
            "each group's own traffic, and the clients shared among the groups in proportion".to_owned()
        }
        Traffic::ByGroup { resized: Some(ref group) } => {
            format!("each group's own traffic. The clients are those of group {group}, and the others stay as written")
        }
        Traffic::Fixed { rate_per_s } => format!(
            "traffic fixed{}, however many the clients (load.rate_per_client makes it grow)",
            rate_per_s.map(|per_s| format!(" at {}", rate(per_s))).unwrap_or_default()
        ),
        Traffic::Scaled { rate_per_s, at_clients } => format!(
            "traffic fixed at {} for {}. Each size had its part of that, since a busier queue costs more, and a limit \
             at another size takes the same traffic for each client",
            rate(rate_per_s),
            counted(at_clients, "client")
        ),
        Traffic::Grows { rate_per_client_per_s: each } => {
            format!("traffic that grew with the clients, at {} for each", rate(each))
        }
    };
    format!("Fitted on {}, with {traffic}.", sizes(&sizing.measured_clients))
}

fn headroom(sizing: &Sizing) -> String {
    let Provision { memory_headroom, file_descriptor_headroom, cpu_headroom, disk_headroom, .. } = sizing.provision;
    let [memory, descriptors, cpu, disk] = [memory_headroom, file_descriptor_headroom, cpu_headroom, disk_headroom]
        .map(|share| format::value(share * 100.0, Unit::Percent));
    format!(
        "What to provision is the top of the interval plus headroom: {memory} below the memory watermark, \
         {descriptors} for descriptors, {cpu} for CPU and {disk} for disk, with the watermark's worth kept free."
    )
}

fn sizes<'a>(clients: impl IntoIterator<Item = &'a u64>) -> String {
    format!("{} clients", list(clients.into_iter().copied().map(format::count)))
}

fn caution(caution: &Caution, clients: u64) -> String {
    match caution {
        Caution::TooFarOut { largest_clients } => format!(
            "{} is too far out to trust: it is more than {TRUSTED_REACH} times the largest size measured, {}. \
             Measure {} or more.",
            counted(clients, "client"),
            format::count(*largest_clients),
            format::count(clients.div_ceil(TRUSTED_REACH)),
        ),
        Caution::OnlyTwoSizes => {
            "Only 2 sizes were usable, and any 2 points lie on a line. A third would show a curve.".to_owned()
        }
        Caution::NotOnALine { resources } => format!(
            "The points for {} do not lie on a line, so the interval is widened to cover the bend. \
             Measure nearer to {}.",
            list(resources.iter().map(|resource| resource.usage())),
            counted(clients, "client"),
        ),
        Caution::Vague => "Memory differs little between the sizes next to its noise, so its interval is wide. \
                           Larger sizes or --repeat narrow it."
            .to_owned(),
        Caution::Throttled { at_clients } => format!(
            "The broker held publishers back at {}, so the full traffic may need more than is predicted.",
            sizes(at_clients)
        ),
        Caution::BusierQueues => "Every size had the same traffic, so its queues were busier than they will be, and \
                                  memory under load may be predicted far too high. Planning from the scenario scales \
                                  the traffic."
            .to_owned(),
        Caution::SharedBroker => "The broker was not started afresh for each size, so totals include its other \
                                  users and memory left from the size before."
            .to_owned(),
        Caution::AbsoluteWatermark => "The scenario sets an absolute memory watermark, which more memory does not \
                                       move. Raise or remove it on the node that you provision."
            .to_owned(),
        Caution::StreamsGrow => {
            "A stream keeps all that it is sent, so its disk is its rate times its retention, and is not predicted."
                .to_owned()
        }
        Caution::ErlangPorts { limit } => format!(
            "Each connection takes an Erlang port, and a node has {} by default. Raise ERL_MAX_PORTS with the ulimit.",
            format::count(*limit)
        ),
    }
}
