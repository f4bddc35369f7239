//! A group's gateways, as the run that starts them sees them.

use std::cell::RefCell;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::{select_all, try_join_all};
use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::orders::{Dropped, Order, Settings};
use crate::broker::{Address, random_id};
use crate::error::{Context, Error, Result};
use crate::topology::{Share, Topology};
use crate::transport::{Endpoint, loopback_sources};

const ANSWER_DEADLINE: Duration = Duration::from_secs(120);

struct Process {
    child: Child,
    pipes: Mutex<(ChildStdin, Lines<BufReader<ChildStdout>>)>,
    complaints: Mutex<ChildStderr>,
}

impl Process {
    /// This same program, in a process group of its own so that Ctrl-C reaches only the run.
    fn start() -> Result<Self> {
        let mut command = Command::new(std::env::current_exe().cannot("find this program")?);
        command.arg("gateway").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.process_group(0).kill_on_drop(true).spawn().cannot("start a gateway")?;
        let ((input, output), complaints) =
            child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take()).expect("all three are piped");
        Ok(Self { child, pipes: Mutex::new((input, BufReader::new(output).lines())), complaints: complaints.into() })
    }

    async fn ask<T: DeserializeOwned>(&self, question: &impl Serialize) -> Result<T> {
        let (input, output) = &mut *self.pipes.lock().await;
        let line = serde_json::to_string(question).cannot("write to a gateway")? + "\n";
        let _ = input.write_all(line.as_bytes()).await;
        let silent = |_| Error::run(format!("a gateway did not answer in {} s", ANSWER_DEADLINE.as_secs()));
        let answer = timeout(ANSWER_DEADLINE, output.next_line()).await.map_err(silent)?;
        match answer.ok().flatten().and_then(|answer| serde_json::from_str(&answer).ok()) {
            Some(answer) => Ok(answer),
            None => Err(self.ended().await),
        }
    }

    async fn ended(&self) -> Error {
        let mut said = String::new();
        let _ = self.complaints.lock().await.read_to_string(&mut said).await;
        match said.trim_start_matches("error: ").split_whitespace().join(" ") {
            said if said.is_empty() => Error::run("a gateway has died"),
            said => Error::run(format!("a gateway failed: {said}")),
        }
    }
}

/// None for a group without `[gateway]`. They end when this is dropped.
#[derive(Default)]
pub struct Gateways {
    processes: Vec<Process>,
    pub endpoints: Vec<Endpoint>,
    dropped: RefCell<Dropped>,
}

impl Gateways {
    /// They listen at once, and come to the broker when they are told.
    pub async fn start(topology: &Topology, broker: &Address, vhost: &str) -> Result<Self> {
        let (mut gateways, Some(gateway)) = (Self::default(), &topology.gateway) else { return Ok(Self::default()) };
        let (path, amqp) = (format!("/{}{}", random_id(), random_id()), broker.endpoints()?.remove(0));
        for index in 0..gateway.count {
            let queues = Share { index, count: gateway.count }.of(topology.queue_count());
            let queues = queues.map(|queue| topology.queue_name(queue)).collect_vec();
            let settings = Settings {
                broker: broker.clone(),
                vhost: vhost.to_owned(),
                connections: queues.chunks(topology.consumers.per_connection as usize).map(Vec::from).collect(),
                prefetch: topology.consumers.prefetch,
                offline: gateway.offline,
                path: path.clone(),
                certificates: broker.certificates.clone(),
            };
            let (process, scheme) = (Process::start()?, if broker.certificates.is_some() { "wss" } else { "ws" });
            let url = format!("{scheme}://client:none@127.0.0.1:{}{path}", process.ask::<u16>(&settings).await?);
            let mut endpoint = amqp.mqtt_at(&url, &broker.tls)?;
            endpoint.sources = loopback_sources(topology.gateway_clients());
            gateways.endpoints.push(endpoint);
            gateways.processes.push(process);
        }
        Ok(gateways)
    }

    async fn order(&self, order: Order) -> Result<()> {
        let each: Vec<Dropped> = try_join_all(self.processes.iter().map(|process| process.ask(&order))).await?;
        let unsent = each.iter().map(|dropped| dropped.unsent).sum();
        self.dropped
            .replace(Dropped { unsent, unacknowledged: each.into_iter().flat_map(|it| it.unacknowledged).collect() });
        Ok(())
    }

    pub async fn connect(&self) -> Result<()> {
        self.order(Order::Connect).await
    }

    pub async fn subscribe(&self) -> Result<()> {
        self.order(Order::Subscribe).await
    }

    pub async fn disconnect(&self) -> Result<()> {
        self.order(Order::Disconnect).await
    }

    /// The messages that they had dropped when they last answered.
    pub fn dropped(&self) -> Dropped {
        self.dropped.borrow().clone()
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.iter().filter_map(|process| process.child.id())
    }

    /// Waits for one of them to end.
    pub async fn trouble(&self) -> Error {
        if self.processes.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.processes.iter().map(|process| Box::pin(process.ended()))).await.0
    }
}
