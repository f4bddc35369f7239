//! Every integration test, in one binary: one module for each area.

mod accounts;
mod as_written;
mod deploy;
mod existing;
mod failures;
mod fixture;
mod gate;
mod gateway;
mod groups;
mod html;
mod inspect;
mod main_job;
mod manual;
mod memory;
mod mqtt;
mod plan_report;
mod proxy;
mod replies;
mod report;
mod safety;
mod saved_runs;
mod shares;
mod statistics;
mod verdict;
mod wire;
mod workloads;
