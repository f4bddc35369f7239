//! One tool on one fresh broker, watched from outside: through the OS and the broker's own counters.

use std::fs::{self, File};
use std::process::Stdio;
use std::time::{Duration, Instant};

use prometheus_parse::{Scrape, Value};
use queuecost::broker::{Access, Installation, PrivateBroker, PrivateSpec};
use queuecost::error::{Context, Error, Result};
use queuecost::probe::Probe;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::tools::{Tool, output_of};
use crate::workload::{Design, Workload};

/// One round of the 6000 queues at 1000 messages a second.
const WINDOW: Duration = Duration::from_secs(6);
const START_DEADLINE: Duration = Duration::from_secs(600);
/// Runs inside the broker and returns at its first ack. It reads one counter, where polling
/// `/metrics` would walk every queue and slow the start that is being timed.
const AWAIT_FIRST_ACK: &str = r#"
io:format("watching~n"),
Wait = fun Again() ->
    Counters = maps:values(rabbit_global_counters:overview()),
    case lists:sum([maps:get(messages_acknowledged_total, Each, 0) || Each <- Counters]) of
        0 -> timer:sleep(20), Again();
        _ -> io:format("acked~n")
    end
end,
Wait()."#;

/// `mqttwrk` cannot log in, and such a client counts as `guest`.
const ADMIT_ANYONE: &str = r#"
ok = rabbit_auth_backend_internal:add_user(<<"guest">>, <<"guest">>, <<"benchmark">>),
ok = rabbit_auth_backend_internal:set_permissions(<<"guest">>, <<"/">>, <<".*">>, <<".*">>, <<".*">>, <<"benchmark">>)."#;

#[derive(Debug)]
pub struct Figures {
    pub cpu_us_per_msg: f64,
    pub acks_per_s: f64,
    pub peak_rss_mib: f64,
    pub first_message_s: f64,
}

/// A tool whose first message has been acked. Dropping it kills the tool, then the broker.
pub struct Trial {
    tool: Child,
    pub broker: PrivateBroker,
    pub access: Access,
    folder: TempDir,
    consumers: u32,
    first_message: Duration,
}

struct Reading {
    at: Instant,
    cpu: Duration,
    acks: f64,
    consumers: f64,
}

/// User and system time, over all of a process's threads.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let (mut system, pid) = (System::new().cannot("read the OS")?, Pid::from_u32(pid));
    let only_cpu = ProcessRefreshKind::nothing().without_tasks().with_cpu();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, only_cpu);
    let process = system.process(pid).ok_or_else(|| Error::run(format!("process {pid} has ended")))?;
    Ok(Duration::from_millis(process.accumulated_cpu_time()))
}

fn peak_rss_mib(pid: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).cannot("read the tool's memory")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());
    kib.map(|kib: f64| kib / 1024.0).ok_or_else(|| Error::run("the OS gives no peak memory for the tool"))
}

fn ended_early(folder: &TempDir) -> Error {
    Error::run(format!("it ended early:\n{}", fs::read_to_string(folder.path().join("log")).unwrap_or_default()))
}

impl Trial {
    pub async fn start(rabbitmq: &Installation, tool: &dyn Tool, workload: &Workload) -> Result<Self> {
        let mut spec = PrivateSpec::default();
        if rabbitmq.version().is_none_or(|version| !version.starts_with("3.")) {
            spec.config = "deprecated_features.permit.transient_nonexcl_queues = true".to_owned();
        }
        spec.offered.mqtt = workload.design == Design::Mqtt;
        let broker = PrivateBroker::start(rabbitmq, &spec).await?;
        let access = broker.access().await?;

        // Neither tool's start should include the rest of the broker's: its figures come some seconds after its ports.
        Probe::open(access.clone(), None, false).await?;

        if spec.offered.mqtt {
            output_of(broker.script("rabbitmqctl", 0).args(["eval", ADMIT_ANYONE]))?;
        }

        let mut watcher = Command::from(broker.script("rabbitmqctl", 0));
        watcher.args(["eval", AWAIT_FIRST_ACK]).stdout(Stdio::piped()).kill_on_drop(true);
        let mut watcher = watcher.spawn().cannot("start rabbitmqctl")?;
        let mut lines = BufReader::new(watcher.stdout.take().expect("it is piped")).lines();
        let mut hear = async |word: &str| match lines.next_line().await {
            Ok(Some(line)) if line == word => Ok(()),
            other => Err(Error::run(format!("cannot watch for the first message: rabbitmqctl gave {other:?}"))),
        };
        hear("watching").await?;

        let folder = TempDir::new().cannot("create a temporary folder")?;
        let log = File::create(folder.path().join("log")).cannot("create the tool's log")?;
        let mut command = Command::from(tool.command(workload, &broker.address(), folder.path())?);
        command.stdin(Stdio::null()).stdout(log.try_clone().cannot("share the tool's log")?).stderr(log);
        let started = Instant::now();
        let mut tool = command.kill_on_drop(true).spawn().cannot("start it")?;
        tokio::select! {
            heard = hear("acked") => heard?,
            _ = tool.wait() => return Err(ended_early(&folder)),
            () = sleep(START_DEADLINE) => return Err(Error::run("no message was acked in 10 minutes")),
        }
        let first_message = started.elapsed();
        watcher.wait().await.cannot("wait for rabbitmqctl")?;
        Ok(Self { first_message, tool, broker, access, folder, consumers: workload.queues })
    }

    /// The tool's process id, provided that it still runs.
    pub fn running_tool(&mut self) -> Result<u32> {
        self.tool.try_wait().cannot("ask after it")?;
        self.tool.id().ok_or_else(|| ended_early(&self.folder))
    }

    /// The broker reads its counters at some point of a scrape, so time and CPU are taken as its middle.
    async fn read(&mut self) -> Result<Reading> {
        let pid = self.running_tool()?;
        let (before, cpu_before) = (Instant::now(), cpu_time(pid)?);
        let text = self.access.prometheus[0].text(&["metrics"], &[]).await?;
        let (at, cpu) = (before + before.elapsed() / 2, (cpu_before + cpu_time(pid)?) / 2);
        let wanted = text.lines().filter(|line| line.starts_with("rabbitmq_global_"));
        let scrape = Scrape::parse(wanted.map(|line| Ok(line.to_owned()))).cannot("read /metrics")?;
        let sum = |metric: &str| {
            let series = scrape.samples.iter().filter(|sample| sample.metric == metric);
            series.filter_map(|sample| if let Value::Untyped(value) = sample.value { Some(value) } else { None }).sum()
        };
        let (acks, consumers) = (sum("rabbitmq_global_messages_acknowledged_total"), sum("rabbitmq_global_consumers"));
        Ok(Reading { at, cpu, acks, consumers })
    }

    pub async fn measure(mut self, warm_up: Duration) -> Result<Figures> {
        sleep(warm_up).await;
        let first = self.read().await?;
        sleep(WINDOW.saturating_sub(first.at.elapsed() * 2)).await;
        let last = self.read().await?;
        let acks = last.acks - first.acks;
        if acks == 0.0 || last.consumers != f64::from(self.consumers) {
            return Err(Error::run(format!(
                "the broker counted {acks} acks in the window, from {} of {} consumers",
                last.consumers, self.consumers
            )));
        }
        Ok(Figures {
            cpu_us_per_msg: (last.cpu - first.cpu).as_secs_f64() * 1e6 / acks,
            acks_per_s: acks / (last.at - first.at).as_secs_f64(),
            peak_rss_mib: peak_rss_mib(self.running_tool()?)?,
            first_message_s: self.first_message.as_secs_f64(),
        })
    }
}
