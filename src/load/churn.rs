//! A client that connects, declares a queue of its own, stays a while and leaves.

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, basic, queue};
use amq_protocol::types::ShortString;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::lane::Lane;
use super::setting::{OPEN_CHANNEL, Setting};
use crate::error::{Error, Result};
use crate::results::Timing;
use crate::scenario::Churn;
use crate::wire::field_table;

const CHANNEL: u16 = 1;
const REPLIES_DEADLINE: Duration = Duration::from_secs(60);

/// It leaves early once the load has `ended`.
pub async fn visit(setting: Arc<Setting>, lane: Arc<Lane>, churn: Churn, arrival: u32, ended: CancellationToken) {
    let longest = churn.lifetime.0.min(setting.topology.scenario.longest_window().0) + REPLIES_DEADLINE;
    let stay = timeout(longest, stay(&setting, &lane, &churn, arrival, &ended)).await;
    let outcome = stay.unwrap_or_else(|_| Err(Error::run("the broker did not answer in 60 s")));
    if let Err(error) = outcome.or_else(|lost| setting.forgive(lost, "churning client", &lane)) {
        setting.raise(error);
    }
}

async fn stay(setting: &Setting, lane: &Lane, churn: &Churn, arrival: u32, ended: &CancellationToken) -> Result<()> {
    let own = setting.topology.churn_queue(arrival);
    let name = || ShortString::from(own.name.as_str());
    let mut link = setting.connect(arrival as usize).await?;
    link.request(CHANNEL, OPEN_CHANNEL).await?;

    let asked_ns = setting.clock.now_ns();
    let declare = queue::Declare {
        queue: name(),
        durable: own.durable,
        arguments: field_table(&own.arguments),
        ..Default::default()
    };
    link.request(CHANNEL, AMQPClass::Queue(queue::AMQPMethod::Declare(declare))).await?;
    lane.tally().time(Timing::Declare, setting.clock.now_ns() - asked_ns);

    link.request(CHANNEL, AMQPClass::Basic(basic::AMQPMethod::Qos(basic::Qos { prefetch_count: 1, global: false })))
        .await?;
    link.request(
        CHANNEL,
        AMQPClass::Basic(basic::AMQPMethod::Consume(basic::Consume { queue: name(), ..Default::default() })),
    )
    .await?;
    let idle = async {
        loop {
            if let Err(lost) = link.exchange(|_, _| {}).await {
                return lost;
            }
        }
    };
    if let Some(Ok(lost)) = ended.run_until_cancelled(timeout(churn.lifetime.0, idle)).await {
        return Err(lost);
    }

    // Spread evenly, so that exactly the asked share of the arrivals abandon their queue.
    let abandoned_by = |arrivals: u32| (f64::from(arrivals) * churn.abandon_share + 1e-9).floor();
    let abandons = abandoned_by(arrival + 1) > abandoned_by(arrival);
    if !abandons {
        link.request(
            CHANNEL,
            AMQPClass::Queue(queue::AMQPMethod::Delete(queue::Delete { queue: name(), ..Default::default() })),
        )
        .await?;
    }
    link.close(drop).await;
    let counters = &mut lane.tally().counters;
    counters.churned += 1;
    counters.abandoned += u64::from(abandons);
    Ok(())
}
