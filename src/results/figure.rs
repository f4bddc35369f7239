//! The metrics that the runner measures outright and saves under their names.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::unit::{Better, Unit};

macro_rules! figures {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $unit:ident, $better:ident $(, groups: $total:ident)?;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, EnumIter)]
        pub enum Figure {
            $($(#[$doc])* #[serde(rename = $name)] #[strum(to_string = $name)] $variant,)*
        }

        impl Figure {
            pub(super) fn unit(self) -> Unit {
                match self { $(Self::$variant => Unit::$unit,)* }
            }

            pub(super) fn better(self) -> Better {
                match self { $(Self::$variant => Better::$better,)* }
            }

            /// Absent for a figure that only a whole run has.
            pub fn over_groups(self) -> Option<Total> {
                match self { $($(Self::$variant => Some(Total::$total),)?)* _ => None }
            }
        }
    };
}

figures! {
    TargetRate = "rate.target_per_s", PerSecond, Neither, groups: Sum;
    PublishedRate = "rate.published_per_s", PerSecond, Higher, groups: Sum;
    AckedRate = "rate.acked_per_s", PerSecond, Higher, groups: Sum;
    DeclareTime = "time.declare_s", Seconds, Lower;
    FillTime = "time.fill_s", Seconds, Lower;
    ConnectTime = "time.connect_s", Seconds, Lower;
    /// The length of the measured window.
    LoadTime = "time.load_s", Seconds, Neither;
    /// From the last send, or from the start on a backlog, until the last message was processed.
    DrainTime = "time.drain_s", Seconds, Lower, groups: Most;
    DeleteTime = "time.delete_s", Seconds, Lower;
    RestartTime = "time.restart_s", Seconds, Lower;
    /// The longest that any one publisher was blocked by an alarm.
    BlockedTime = "time.blocked_s", Seconds, Lower, groups: Most;
    /// The longest that a consumer went without a delivery while a node was stopped.
    ServiceGap = "time.service_gap_s", Seconds, Lower, groups: Most;
    BrokerCpuPerMessage = "broker.cpu_us_per_msg", Microseconds, Lower;
    /// Erlang's count of the work that it has done, which other programs on the machine hardly move.
    BrokerReductionsPerMessage = "broker.reductions_per_msg", Count, Lower;
    /// To disk, over the measured window.
    BrokerWritten = "broker.written_bytes", Bytes, Lower;
    BrokerWrittenPerMessage = "broker.written_bytes_per_msg", Bytes, Lower;
    BrokerCpu = "broker.cpu_percent", Percent, Lower;
    BrokerIdleCpu = "broker.idle_cpu_percent", Percent, Lower;
    /// What programs that are no part of the run took meanwhile, of one core.
    OtherCpu = "machine.other_cpu_percent", Percent, Neither;
    GeneratorCpuPerMessage = "generator.cpu_us_per_msg", Microseconds, Lower;
    GeneratorPeakRss = "generator.peak_rss_bytes", Bytes, Lower;
    /// Summed over the gateways' processes, as the next two are.
    GatewayPeakRss = "gateway.peak_rss_bytes", Bytes, Lower;
    GatewayFileDescriptors = "gateway.file_descriptors", Count, Lower;
    GatewayCpu = "gateway.cpu_percent", Percent, Lower;
    OfflineMessages = "offline.messages", Count, Neither, groups: Sum;
    OfflineWaiting = "offline.waiting", Count, Neither, groups: Sum;
    OfflineDropped = "offline.dropped", Count, Neither, groups: Sum;
    /// From the end of a storm's time away until every connection was subscribed again.
    StormReconnect = "storm.reconnect_s", Seconds, Lower, groups: Most;
    /// From then too, until what had piled up was processed.
    StormRecovery = "storm.recovery_s", Seconds, Lower, groups: Most;
    StormFailedConnects = "storm.failed_connects", Count, Lower, groups: Sum;
    Replies = "reply.answered", Count, Neither, groups: Sum;
    ReplyTimeouts = "reply.timeouts", Count, Lower, groups: Sum;
    Bindings = "topology.bindings", Count, Lower;
    HottestQueue = "queues.hottest_over_mean", Ratio, Lower, groups: None;
    WorkerMinShare = "workers.min_share_percent", Percent, Higher, groups: None;
    WorkerMaxShare = "workers.max_share_percent", Percent, Lower, groups: None;
    WorkerIdle = "workers.idle_percent", Percent, Neither, groups: None;
    Crashes = "consumers.crashes", Count, Neither, groups: Sum;
    Timeouts = "consumers.timeouts", Count, Neither, groups: Sum;
    Reconnects = "clients.reconnects", Count, Lower, groups: Sum;
    ChurnedClients = "churn.clients", Count, Neither, groups: Sum;
    AbandonedQueues = "churn.abandoned_queues", Count, Neither, groups: Sum;
    MessagesBeforeRestart = "restart.messages_before", Count, Neither;
    MessagesSurvived = "restart.messages_survived", Count, Higher;
    PrometheusSeries = "probe.prometheus_series", Count, Lower;
    ScrapeTime = "probe.scrape_s", Seconds, Lower;
    ListQueuesTime = "probe.list_queues_s", Seconds, Lower;
}

/// How a whole run's figure follows from its groups'.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Total {
    Sum,
    Most,
    /// It means nothing over unlike queues.
    None,
}
