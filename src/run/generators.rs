//! One share's generators, one for each group, and the steps that a run takes them through.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{select_all, try_join_all};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::broker::Address;
use crate::client::{Counters, Report};
use crate::engine::{Generator, Listeners};
use crate::error::{Error, Result};
use crate::gateway::{Dropped, Gateways};
use crate::numerals::counted;
use crate::probe::{self, Usage};
use crate::rabbitmq::mqtt;
use crate::scenario::Load;
use crate::topology::{Share, Topology};
use crate::transport::{Endpoint, SlowLink};

const GATEWAY_HEAD_START: Duration = Duration::from_millis(500);

/// A step that names a group is for that one alone, and says which part of its whole to reach.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Step {
    ConnectPublishers(usize, f64),
    ConnectConsumers(usize, f64),
    Fill(usize, f64),
    ClosePublishers,
    /// One for each group.
    Load(Vec<Load>),
    Drain,
    ReadDeadLetters,
    /// Closes every connection. The answer to it holds the share's results.
    Close,
}

pub struct Generators {
    generators: Vec<Generator>,
    gateways: Vec<Gateways>,
}

fn listeners(group: &Topology, gateways: &Gateways, broker: &Address, vhost: &str) -> Result<Listeners> {
    let amqp: Arc<[_]> = broker.endpoints()?.iter().map(|endpoint| endpoint.in_vhost(vhost)).collect();
    let of = |mqtt: Option<mqtt::Options>| match mqtt {
        Some(mqtt) => broker.mqtt_endpoints(mqtt.websocket, vhost).map(Arc::from),
        None => Ok(amqp.clone()),
    };
    let consumers = match group.gateway {
        Some(_) => gateways.endpoints[..].into(),
        None => on_node(of(group.mqtt_consumers)?, group.consumers.node, "consumers.node")?,
    };
    let bytes_per_s = group.consumers.bandwidth.map(|bandwidth| bandwidth.0);
    let link = SlowLink { round_trip: group.consumers.round_trip.0, bytes_per_s };
    let consumers = consumers.iter().map(|endpoint: &Endpoint| endpoint.behind(link)).collect();
    let publishers = on_node(of(group.mqtt_publishers)?, group.publishers.node, "publishers.node")?;
    Ok(Listeners { publishers, consumers, amqp })
}

fn on_node(all: Arc<[Endpoint]>, node: Option<u32>, key: &str) -> Result<Arc<[Endpoint]>> {
    let Some(node) = node else { return Ok(all) };
    let missing = || {
        Error::input(format!("`{key}` is {node}, and the broker has {}", counted(all.len() as u64, "node")))
            .help("raise broker.nodes, or give an address for each node")
    };
    all.get(node as usize - 1).map(|endpoint| [endpoint.clone()].into()).ok_or_else(missing)
}

impl Generators {
    pub async fn start(
        groups: &[Topology],
        broker: &Address,
        vhost: &str,
        share: Share,
        epoch: Instant,
        search: bool,
    ) -> Result<Self> {
        let gateways = try_join_all(groups.iter().map(|group| Gateways::start(group, broker, vhost))).await?;
        let start = |(group, gateways): (&Topology, _)| {
            Generator::new(group.clone(), listeners(group, gateways, broker, vhost)?, share, epoch, search)
        };
        Ok(Self { generators: groups.iter().zip(&gateways).map(start).collect::<Result<_>>()?, gateways })
    }

    pub async fn perform(&self, step: &Step) -> Result<()> {
        let perform = async |(index, (generator, gateways)): (usize, (&Generator, &Gateways))| {
            match step {
                Step::ConnectPublishers(group, part) if *group == index => generator.connect_publishers(*part).await?,
                Step::ConnectConsumers(group, part) if *group == index => {
                    gateways.connect().await?;
                    generator.connect_consumers(*part).await?;
                    if generator.is_subscribed() {
                        gateways.subscribe().await?;
                    }
                }
                Step::Fill(group, part) if *group == index => generator.fill(*part).await,
                Step::ConnectPublishers(..) | Step::ConnectConsumers(..) | Step::Fill(..) => {}
                Step::ClosePublishers => generator.close_publishers().await,
                Step::Load(loads) => {
                    _ = tokio::try_join!(generator.load(&loads[index], self.lead()), gateways.subscribe())?
                }
                Step::Drain => _ = tokio::try_join!(generator.drain(), gateways.subscribe())?,
                Step::ReadDeadLetters => generator.read_dead_letters().await?,
                Step::Close => {
                    // First, or they would drop what is left for clients that have gone.
                    let disconnected = gateways.disconnect().await;
                    generator.close().await;
                    disconnected?;
                }
            }
            Ok(())
        };
        try_join_all(self.generators.iter().zip(&self.gateways).enumerate().map(perform)).await.map(drop)
    }

    pub fn each(&self) -> &[Generator] {
        &self.generators
    }

    /// Absent without gateways.
    pub fn gateway_usage(&self) -> Option<Usage> {
        probe::usage(self.gateways.iter().flat_map(Gateways::pids))
    }

    /// The time from asking for a load until its warm-up starts.
    pub fn lead(&self) -> Duration {
        self.generators.iter().map(Generator::lead).max().unwrap_or_default()
    }

    /// Waits for the first thing to go wrong that the scenario did not ask for.
    pub async fn trouble(&self) -> Error {
        let clients = async {
            let (error, ..) = select_all(self.generators.iter().map(|generator| Box::pin(generator.trouble()))).await;
            // If a gateway has died, its clients may notice before we do, and its own account is the better one.
            if self.gateways.iter().any(|gateways| !gateways.endpoints.is_empty()) {
                sleep(GATEWAY_HEAD_START).await;
            }
            error
        };
        tokio::select! {
            biased;
            (error, ..) = select_all(self.gateways.iter().map(|gateways| Box::pin(gateways.trouble()))) => error,
            error = clients => error,
        }
    }

    pub fn cut_short(&self) {
        self.generators.iter().for_each(Generator::cut_short);
    }

    pub fn counters(&self) -> Vec<Counters> {
        self.generators.iter().map(Generator::counters).collect()
    }

    /// Over all groups, starting `oldest_ns` afresh.
    pub fn sample(&self) -> Counters {
        self.generators.iter().map(Generator::sample).sum()
    }

    pub fn reports(&self) -> Vec<Report> {
        let report = |(generator, gateways): (&Generator, &Gateways)| {
            let mut report = generator.report();
            let Dropped { unsent, unacknowledged } = gateways.dropped();
            let unprocessed = unacknowledged.iter().filter(|head| generator.awaits(head)).count();
            report.tally.counters.dropped_by_gateway = unsent + unprocessed as u64;
            report
        };
        self.generators.iter().zip(&self.gateways).map(report).collect()
    }
}
