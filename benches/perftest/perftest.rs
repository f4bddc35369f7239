//! RabbitMQ PerfTest, the peer for AMQP, with the best settings found for it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anstream::adapter::strip_str;
use queuecost::broker::Address;
use queuecost::error::Result;

use crate::tools::{Tool, output_of, url_with_login};
use crate::workload::{Design, Workload};

pub struct PerfTest {
    classpath: PathBuf,
    /// Its own and Java's, as they give them.
    pub versions: String,
}

impl PerfTest {
    pub fn fetch(version: &str) -> Result<Self> {
        let jars = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("perftest-{version}"));
        let mut maven = Command::new("mvn");
        maven.args(["--batch-mode", "--quiet", "validate", "dependency:copy-dependencies"]);
        maven.args(["--file", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/perftest/pom.xml")]);
        maven.args([format!("-Dperftest.version={version}"), format!("-DoutputDirectory={}", jars.display())]);
        output_of(&mut maven).map_err(|error| {
            error.during(format!("cannot fetch PerfTest {version}")).help(
                "use Java 25 and Maven 3.10, and name a release that Maven serves: make bench PERFTEST_VERSION=X.Y.Z",
            )
        })?;
        let mut perftest = Self { classpath: jars.join("*"), versions: String::new() };
        let own = output_of(perftest.java(None).arg("--version"))?;
        let java = output_of(Command::new("java").arg("--version"))?;
        let first_line = |text: &str| strip_str(text.lines().next().unwrap_or_default()).to_string();
        perftest.versions = format!("{} on {}", first_line(&own), first_line(&java));
        Ok(perftest)
    }

    fn java(&self, heap: Option<&str>) -> Command {
        let mut command = Command::new("java");
        command.args(JVM_FLAGS).args(heap).arg("-cp").arg(&self.classpath).arg("com.rabbitmq.perf.PerfTest");
        command
    }
}

/// A collector with no threads of its own, and a JIT that finishes sooner.
const JVM_FLAGS: [&str; 2] = ["-XX:+UseSerialGC", "-XX:CompileThresholdScaling=0.1"];
const LEAST_INTERVAL_MS: u32 = 100;

/// PerfTest paces most cheaply from one scheduler thread, which takes only whole milliseconds from
/// 100 up. This gives it the fewest channels at which the rate comes out exact, and their interval.
fn schedule(senders: u32, rate: u32) -> (u32, Duration) {
    let fits = |channels: &u32| (channels * 1000).is_multiple_of(rate) && channels * 1000 / rate >= LEAST_INTERVAL_MS;
    let channels = (senders..).step_by(senders as usize).find(fits).expect("a multiple of the rate fits");
    (channels, Duration::from_secs(channels.into()) / rate)
}

impl Tool for PerfTest {
    fn command(&self, workload: &Workload, broker: &Address, _: &Path) -> Result<Command> {
        let schedule = workload.rate.map(|rate| schedule(workload.senders(), rate));
        let channels = schedule.map_or(workload.senders(), |(channels, _)| channels) / workload.publishers;
        // A heap that starts small saves memory and costs collections, so it is for where memory matters most.
        let mut command = self.java(workload.wide.then_some("-Xms16m"));
        command.env("URI", url_with_login(broker));
        let mut set = |flag: &str, value: &dyn ToString| {
            command.arg(flag).arg(value.to_string());
        };
        set("--type", if workload.is_sharded() { &"topic" } else { &"direct" });
        set("--exchange", &"commands");
        set("--queue-pattern", &"queue-%d");
        set("--queue-pattern-from", &1);
        set("--queue-pattern-to", &workload.queues);
        set("--auto-delete", &false);
        set("--producers", &workload.publishers);
        set("--producer-channel-count", &channels);
        // Its window is for each channel.
        set("--confirm", &workload.confirm_window.div_ceil(channels));
        set("--consumers", &workload.queues);
        set("--qos", &workload.prefetch);
        set("--size", &workload.body_bytes);
        set("--flag", &"mandatory");
        set("--heartbeat", &60);
        set("--heartbeat-sender-threads", &1);
        set("--consumers-thread-pools", &1);
        if let Some((_, interval)) = schedule {
            set("--publishing-interval", &interval.as_secs_f64());
            set("--producer-scheduler-threads", &1);
            // Spreads the sends over the interval, as queuecost's are.
            set("--producer-random-start-delay", &interval.as_secs_f64().ceil());
        } else {
            // It saves CPU flat out. At a fixed rate blocking sockets use less, above all with many connections.
            set("--nio-threads", &1);
        }
        if workload.design == Design::Quorum {
            command.args(["--quorum-queue", "--flag", "persistent"]);
        }
        // Otherwise it keeps a record of every queue and binding, to declare them again.
        command.arg("--disable-connection-recovery");
        Ok(command)
    }

    fn warm_up(&self, workload: &Workload) -> Duration {
        workload.jvm_warm_up
    }
}
