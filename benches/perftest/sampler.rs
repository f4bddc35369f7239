//! What the sampler's one request a second costs a broker with 6000 queues and connections.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use queuecost::broker::{Address, Installation};
use queuecost::error::Result;
use tokio::time::{Instant, sleep, sleep_until};

use crate::table::{Row, Target};
use crate::tools::{Queuecost, Tool};
use crate::trial::{Trial, cpu_time};
use crate::workload::{WIDE, Workload};

pub const NAME: &str = "sampler";
const SECOND: Duration = Duration::from_secs(1);
/// A round is a second with no request and a second with each kind. In ten rounds every kind
/// meets each phase of the broker's 5 s statistics timer twice, and its 30 s heartbeats once.
const ROUNDS: u32 = 10;
const NODE_FAMILIES: [(&str, &str); 2] = [("family", "node_coarse_metrics"), ("family", "node_metrics")];

/// Holds the queues and connections open, with its own sampler out of the way.
struct Unsampled<'a>(&'a Queuecost);

impl Tool for Unsampled<'_> {
    fn command(&self, workload: &Workload, broker: &Address, folder: &Path) -> Result<Command> {
        let mut command = self.0.command(workload, broker, folder)?;
        command.args(["--set", "measure.interval=1h"]);
        Ok(command)
    }

    fn warm_up(&self, _: &Workload) -> Duration {
        // New queues and connections go on reporting statistics until they hibernate.
        Duration::from_secs(10)
    }
}

pub async fn measure(rabbitmq: &Installation, queuecost: &Queuecost, repeat: u32) -> Result<Vec<Row>> {
    // Traffic would only add noise to the difference.
    let (tool, nearly_idle) = (Unsampled(queuecost), Workload { rate: Some(1), ..WIDE });
    let mut trial = Trial::start(rabbitmq, &tool, &nearly_idle).await?;
    sleep(tool.warm_up(&nearly_idle)).await;
    let node = trial.broker.nodes().find_map(|(_, pid, _)| pid).expect("the node was started");
    let (prometheus, management) = (&trial.access.prometheus[0], trial.access.require_management()?);

    let mut percents = [Vec::new(), Vec::new(), Vec::new()];
    let mut due = Instant::now();
    for _ in 0..repeat {
        let mut spent = [Duration::ZERO; 3];
        for kind in (0..3).cycle().take(3 * ROUNDS as usize) {
            let before = cpu_time(node)?;
            match kind {
                0 => {}
                1 => drop(prometheus.text(&["metrics", "detailed"], &NODE_FAMILIES).await?),
                _ => drop(management.text(&["api", "nodes"], &[]).await?),
            }
            due += SECOND;
            sleep_until(due).await;
            spent[kind] += cpu_time(node)? - before;
        }
        for (runs, spent) in percents.iter_mut().zip(spent) {
            runs.push(spent.div_duration_f64(SECOND * ROUNDS) * 100.0);
        }
    }
    trial.running_tool()?;

    let [unsampled, by_prometheus, by_management] = percents;
    let row = |measure, queuecost, target| Row { workload: NAME, measure, queuecost, peer: Vec::new(), target };
    let added = |sampled: Vec<f64>| sampled.iter().zip(&unsampled).map(|(with, without)| with - without).collect();
    Ok(vec![
        row("Broker CPU unsampled, % of a core", unsampled.clone(), None),
        row("Added through Prometheus, % of a core", added(by_prometheus), Some(Target::Under(3.0))),
        row("Added through the management API, % of a core", added(by_management), Some(Target::Under(3.0))),
    ])
}
