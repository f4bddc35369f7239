//! What the operating system knows: of this machine, of the harness, and of nodes that run here.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use sysinfo::{CpuRefreshKind, Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::status::{NodeStatus, Reading, reported};
use crate::broker::PrivateBroker;
use crate::error::{Context, Result};
use crate::results::{Gauge, Gauges, Host};

pub const NAME: &str = "the operating system";
/// A reported uptime lags, and the VM starts a little before the broker does.
const UPTIME_SLACK_S: f64 = 30.0;
/// Linux's `PF_KTHREAD`.
const KERNEL_THREAD_FLAG: u64 = 0x0020_0000;

pub fn host() -> Result<Host> {
    let mut system = System::new().cannot("read the system")?;
    system.refresh_memory();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    Ok(Host {
        os: System::long_os_version().unwrap_or_default(),
        cpu: system.cpus().first().map(|cpu| cpu.brand().trim().to_owned()).unwrap_or_default(),
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        memory_bytes: system.total_memory(),
    })
}

fn refresh(system: &mut System, pids: &[Pid]) {
    let figures = ProcessRefreshKind::nothing().without_tasks().with_memory().with_cpu().with_disk_usage();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(pids), true, figures);
}

/// What some processes of the harness use together.
#[derive(Debug, Clone, Copy, Default, derive_more::Add)]
pub struct Usage {
    pub rss_bytes: u64,
    pub file_descriptors: u64,
    pub cpu: Duration,
}

/// Absent if none of them runs.
pub fn usage(pids: impl IntoIterator<Item = u32>) -> Option<Usage> {
    let pids: Vec<_> = pids.into_iter().map(Pid::from_u32).collect();
    let mut system = pids.first().and_then(|_| System::new().ok())?;
    refresh(&mut system, &pids);
    let usage = |process: &Process| Usage {
        rss_bytes: process.memory(),
        file_descriptors: open_files(process).unwrap_or(0) as u64,
        cpu: Duration::from_millis(process.accumulated_cpu_time()),
    };
    system.processes().values().map(usage).reduce(|all, one| all + one)
}

pub fn own_rss_bytes() -> Option<u64> {
    let (mut system, pid) = (System::new().ok()?, Pid::from_u32(std::process::id()));
    refresh(&mut system, &[pid]);
    system.process(pid).map(Process::memory)
}

pub fn own_cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// The CPU time of every other process in sight and of those that they have waited for, with the time that another
/// virtual machine took. Only Linux tells. Its totals for the machine are sampled, which a paced load throws far off.
pub fn foreign_cpu() -> Option<Duration> {
    let stolen = sum_of_fields(&fs::read_to_string("/proc/stat").ok()?, 8, 1)?;
    let pids = fs::read_dir("/proc").ok()?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let used = |pid: u32| program_ticks(&fs::read_to_string(format!("/proc/{pid}/stat")).ok()?);
    let used: u64 = pids.filter(|pid| *pid != std::process::id()).filter_map(used).sum();
    Some(Duration::from_secs(stolen + used) / rustix::param::clock_ticks_per_second() as u32)
}

/// From `/proc/PID/stat`. The kernel's threads have none here: they write the broker's files and carry its packets.
fn program_ticks(stat: &str) -> Option<u64> {
    let after_name = stat.rsplit_once(')')?.1;
    (sum_of_fields(after_name, 6, 1)? & KERNEL_THREAD_FLAG == 0).then(|| sum_of_fields(after_name, 11, 4))?
}

fn sum_of_fields(fields: &str, skipped: usize, count: usize) -> Option<u64> {
    fields.split_whitespace().skip(skipped).take(count).map(|field| field.parse::<u64>().ok()).sum()
}

/// The nodes whose process is known to be on this machine.
pub struct LocalNodes {
    system: System,
    pids: HashMap<String, Pid>,
    data_folders: HashMap<String, PathBuf>,
    /// Only a private broker's files are ever walked.
    private: bool,
}

impl LocalNodes {
    pub fn new() -> Result<Self> {
        let system = System::new().cannot("read the system")?;
        Ok(Self { system, pids: HashMap::new(), data_folders: HashMap::new(), private: false })
    }

    pub fn adopt(&mut self, broker: &PrivateBroker) {
        self.pids = broker.nodes().filter_map(|(name, pid, _)| Some((name.to_owned(), Pid::from_u32(pid?)))).collect();
        self.data_folders = broker.nodes().map(|(name, _, folder)| (name.to_owned(), folder)).collect();
        self.private = true;
    }

    /// Takes a reported pid only if the node is named for this host, and the process is an Erlang
    /// VM as old as the node. In a container or on another host the same pid is something else.
    pub fn prove(&mut self, nodes: &[NodeStatus]) {
        let this_host = System::host_name().unwrap_or_default();
        let first_label = |host: &str| host.split('.').next().unwrap_or_default().to_lowercase();
        let is_here = |host: &str| host == "localhost" || first_label(host) == first_label(&this_host);
        for NodeStatus { limits, os_pid, uptime_s, data_folder, .. } in nodes {
            let (Some(pid), Some(uptime_s)) = (os_pid.map(Pid::from_u32), uptime_s) else { continue };
            refresh(&mut self.system, &[pid]);
            let is_the_node = |process: &Process| {
                process.name().to_string_lossy().starts_with("beam")
                    && (process.run_time() as f64 - uptime_s).abs() < UPTIME_SLACK_S
            };
            let named_for_here = limits.name.split_once('@').is_some_and(|(_, host)| is_here(host));
            if named_for_here && self.system.process(pid).is_some_and(is_the_node) {
                self.pids.insert(limits.name.clone(), pid);
                self.data_folders.extend(data_folder.clone().map(|folder| (limits.name.clone(), folder)));
            }
        }
    }

    pub fn refresh(&mut self) {
        refresh(&mut self.system, &self.pids.values().copied().collect::<Vec<_>>());
    }

    fn process(&self, node: &str) -> Option<&Process> {
        let process = self.system.process(*self.pids.get(node)?)?;
        (process.status() != ProcessStatus::Zombie && process.memory() > 0).then_some(process)
    }

    /// Replaces what the node reported with what the OS says now.
    pub fn add_to(&self, reading: &mut Reading, alarm_watches_rss: bool) {
        let Some(process) = self.process(&reading.node) else { return };
        let rss = Some(process.memory() as f64);
        let disk = self.data_folders.get(&reading.node).and_then(|folder| rustix::fs::statvfs(folder).ok());
        reading.gauges.extend(reported([
            (Gauge::MemoryRssBytes, rss),
            (Gauge::MemoryUsedBytes, rss.filter(|_| alarm_watches_rss)),
            (Gauge::FileDescriptors, open_files(process).filter(|open| *open > 0).map(|open| open as f64)),
            (Gauge::DiskFreeBytes, disk.map(|disk| disk.f_bavail as f64 * disk.f_frsize as f64)),
        ]));
        reading.cpu = Some(Duration::from_millis(process.accumulated_cpu_time()));
        reading.written_bytes = Some(process.disk_usage().total_written_bytes);
        reading.limits.file_descriptors =
            process.open_files_limit().map(|limit| limit as f64).or(reading.limits.file_descriptors);
        if alarm_watches_rss {
            reading.memory_as_of = Some(Instant::now());
        }
    }

    /// The figures that take a walk over every descriptor or file.
    pub fn census(&self, node: &str) -> Gauges {
        let sockets = self.process(node).and_then(|process| sockets(process.pid()));
        let disk_used = self.data_folders.get(node).filter(|_| self.private).map(|folder| disk_used(folder) as f64);
        reported([(Gauge::Sockets, sockets), (Gauge::DiskUsedBytes, disk_used)])
    }
}

/// From Linux 6.2 the folder's size is the count, which spares a walk over thousands of entries each second.
fn open_files(process: &Process) -> Option<usize> {
    #[cfg(target_os = "linux")]
    if let Ok(size @ 1..) = fs::metadata(format!("/proc/{}/fd", process.pid())).map(|folder| folder.len()) {
        return Some(size as usize);
    }
    process.open_files()
}

#[cfg(target_os = "linux")]
fn sockets(pid: Pid) -> Option<f64> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
    let count = targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count();
    (count > 0).then_some(count as f64)
}

#[cfg(not(target_os = "linux"))]
fn sockets(_: Pid) -> Option<f64> {
    None
}

/// As `du` counts it. The broker may delete a file while it is being counted.
fn disk_used(folder: &Path) -> u64 {
    let used = |entry: fs::DirEntry| {
        let found = entry.metadata().ok()?;
        Some(found.blocks() * 512 + if found.is_dir() { disk_used(&entry.path()) } else { 0 })
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(used).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_charged_with_its_children_and_a_kernel_thread_with_nothing() {
        assert_eq!(program_ticks("77 (a (b) c) S 1 77 77 0 -1 4194560 900 0 3 0 1 20 300 4000 20 0 1 0"), Some(4321));
        assert_eq!(program_ticks("15 (ksoftirqd/0) S 2 0 0 0 -1 69238848 0 0 0 0 7 90 0 0 20 0 1 0"), None);
    }
}
