//! The reasons to trust a plan less than its intervals say.

use itertools::{Itertools, chain};
use schemars::JsonSchema;
use serde::Serialize;

use super::limits::watermark_setting;
use super::provision::streams_grow;
use super::{Resource, Sizing, Traffic};
use crate::results::{Figure, MIB, Run};

/// A prediction is not trusted beyond this many times the largest size measured.
pub const TRUSTED_REACH: u64 = 10;
/// An interval that reaches this many times the prediction is mostly noise.
const VAGUE: f64 = 1.5;
/// An interval that reaches no further than this above the prediction changes no purchase.
const TRIFLING_BYTES: f64 = 256.0 * MIB;
/// The Erlang runtime's default, which no broker reports as a limit. Every connection takes a port.
const ERLANG_PORTS: u64 = 65_536;

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Caution {
    TooFarOut {
        largest_clients: u64,
    },
    OnlyTwoSizes,
    NotOnALine {
        resources: Vec<Resource>,
    },
    /// Memory rose too little between the sizes to tell its slope.
    Vague,
    /// The broker held publishers back, so the run did not carry its full traffic.
    Throttled {
        at_clients: Vec<u64>,
    },
    /// The same traffic over fewer queues keeps each one from hibernating, which is where most of the cost is.
    BusierQueues,
    SharedBroker,
    AbsoluteWatermark,
    StreamsGrow,
    ErlangPorts {
        limit: u64,
    },
}

pub(super) fn about(sizing: &Sizing, runs: &[&Run], clients: u64) -> Vec<Caution> {
    let throttled = runs.iter().filter(|run| {
        run.figure_or_0(Figure::BlockedTime) > 0.0 || run.accounts.is_some_and(|accounts| accounts.unsent > 0)
    });
    let throttled = throttled.map(|run| run.shape.clients).sorted().dedup().collect_vec();
    let bent: Vec<_> = sizing.limits.iter().filter(|limit| limit.peak.bent).map(|limit| limit.resource).collect();
    let peak = |resource| sizing.limit(resource).map(|limit| &limit.peak);
    let straight = peak(Resource::MemoryWatermark).filter(|peak| !peak.bent).map(|peak| peak.prediction);
    let vague = straight.is_some_and(|peak| peak.high > (VAGUE * peak.predicted).max(peak.predicted + TRIFLING_BYTES));
    let ports = peak(Resource::FileDescriptors).is_some_and(|peak| peak.prediction.high > ERLANG_PORTS as f64);
    let fixed_traffic = matches!(sizing.traffic, Traffic::Fixed { .. });
    chain!(
        (!sizing.trusts(clients)).then_some(Caution::TooFarOut { largest_clients: sizing.largest_measured() }),
        (sizing.measured_clients.len() == 2).then_some(Caution::OnlyTwoSizes),
        (!bent.is_empty()).then_some(Caution::NotOnALine { resources: bent }),
        (vague && sizing.trusts(clients)).then_some(Caution::Vague),
        (!throttled.is_empty()).then_some(Caution::Throttled { at_clients: throttled }),
        (fixed_traffic && runs[0].layout() == Some("per-client")).then_some(Caution::BusierQueues),
        runs.iter().any(|run| !run.broker.private).then_some(Caution::SharedBroker),
        watermark_setting(runs[0], "absolute").map(|_| Caution::AbsoluteWatermark),
        streams_grow(runs[0]).then_some(Caution::StreamsGrow),
        ports.then_some(Caution::ErlangPorts { limit: ERLANG_PORTS }),
    )
    .collect()
}
