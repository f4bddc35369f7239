//! Plans from saved sizes whose costs are known by arithmetic.

use queuecost::analysis::capacity::{self, Caution, Resource, Sizing};
use queuecost::report::format;
use queuecost::results::metric::Unit;
use queuecost::results::{Figure, Gauge, NodeLimits, NodeReading, Phase, PlanRequest, Results, Run, Status};
use serde_json::json;

use crate::saved_runs::{MIB, Workdir, assert_says, design, results, scale, young};

/// A queue and a connection for each client: at its peak, 144 MiB, 400 processes and 40 descriptors, and for each
/// client 192 KiB, 11 processes and 1 descriptor. The node allows 2064 MiB and 20,040 descriptors.
fn per_client(clients: u64) -> Run {
    sized(design("per-client", "per-client", clients, clients), clients)
}

fn sized(mut run: Run, clients: u64) -> Run {
    run.origin.sweep.insert("clients.count".to_owned(), clients.to_string());
    run.scenario = run.origin.to_string();
    run.shape.clients = clients;
    run.settings["load"] = json!({ "rate": 500.0 });
    run.broker.nodes = vec![NodeLimits {
        name: "rabbit@localhost".to_owned(),
        memory_bytes: Some(2064.0 * MIB),
        file_descriptors: Some(20_040.0),
        erlang_processes: Some(1_048_576.0),
        ..NodeLimits::default()
    }];
    run
}

fn planned(clients: u64, change: impl Fn(&mut Run)) -> Results {
    planned_from([500, 1000, 2000], clients, change)
}

fn planned_from(sizes: [u64; 3], clients: u64, change: impl Fn(&mut Run)) -> Results {
    let mut runs = sizes.map(per_client);
    runs.iter_mut().for_each(change);
    let scaled_from = [("per-client".to_owned(), clients)].into();
    for run in &mut runs {
        run.figures.insert(Figure::TargetRate, 500.0 * run.shape.clients as f64 / clients as f64);
    }
    Results { plan: Some(PlanRequest { clients, scaled_from, ..PlanRequest::default() }), ..results(runs) }
}

pub fn two_designs() -> Results {
    let mut results = planned(12_000, |_| ());
    results.runs.extend([500, 1000, 2000].map(|clients| sized(design("shards", "sharded", 32, 32), clients)));
    results
}

fn described(mut results: Results, memory_mib: u64, descriptors: u64) -> Results {
    let request = results.plan.as_mut().unwrap();
    (request.node_memory_bytes, request.node_file_descriptors) = (Some(memory_mib << 20), Some(descriptors));
    results
}

fn sizing(results: &Results) -> Sizing {
    capacity::plan(results).unwrap().scenarios.remove(0)
}

fn printed(results: &Results) -> String {
    Workdir::with(&[("run", results)]).queuecost("report run").stdout
}

#[track_caller]
fn assert_first_limit(results: &Results, resource: Resource, clients: u64) {
    let first = sizing(results).limits.remove(0);
    assert_eq!(first.resource, resource);
    assert!(first.reached_at_clients.unwrap().abs_diff(clients) <= 1, "{:?}", first.reached_at_clients);
    assert!(first.earliest_at_clients < first.reached_at_clients);
}

#[test]
fn plan_csv_predicts_each_checkpoint_peak_and_growth() {
    let workdir = Workdir::with(&[("run", &planned(6000, |run| run.origin.name = "=1+1".to_owned()))]);
    assert_eq!(workdir.queuecost("report run").code, 0);
    let csv = workdir.read("run/plan.csv");
    assert!(csv.starts_with("scenario,clients,metric,predicted,low,high\n"));
    for (metric, expected, widest) in [
        ("baseline.erlang_processes", 400.0, 0.05),
        ("declared.erlang_processes", 12_400.0, 0.02),
        ("connected.file_descriptors", 6040.0, 0.02),
        ("loaded.memory_erlang_bytes", 634.5 * MIB, 0.3),
        ("peak.memory_rss_bytes", 1269.0 * MIB, 0.2),
        ("growth.memory_rss_bytes", 1141.0 * MIB, 0.2),
    ] {
        let row = csv.lines().find_map(|line| line.strip_prefix(&format!("'=1+1,6000,{metric},"))).expect(metric);
        let [predicted, low, high] = row.split(',').map(|cell| cell.parse().unwrap()).collect::<Vec<f64>>()[..] else {
            panic!("{row}")
        };
        assert_eq!(predicted, expected, "{metric}");
        assert!(low < expected && expected < high && high - low < 2.0 * widest * expected, "{metric}: {row}");
    }
    assert!(!csv.contains("backlog.") && !csv.contains("memory_used"), "what was not measured is not predicted");
}

#[test]
fn scenarios_stand_side_by_side_each_with_its_verdict() {
    let text = printed(&two_designs());
    assert_says(&text, "Predicted at 12,000 clients per-client interval shards interval");
    assert_says(&text, "With 12,000 clients, per-client does not fit on the broker measured.");
    assert_says(&text, "memory watermark of 2,064 MiB, at about 10,200 clients");
    assert_says(&text, "With 12,000 clients, shards fits on the broker measured.");
    assert_says(&text, "Fitted on 500, 1,000 and 2,000 clients, with traffic fixed at 500/s");
    assert!(!text.contains("Comparison"));
}

#[test]
fn a_limit_inside_the_interval_is_not_called_a_fit() {
    assert_says(&printed(&planned(10_000, |_| ())), "per-client may not fit");
}

#[test]
fn a_described_node_has_the_watermark_of_its_version_or_of_the_scenario() {
    let on_2560_mib = |change: fn(&mut Run)| described(planned(6000, change), 2560, 65_536);
    let clients_in = |watermark_mib: u64| (watermark_mib - 144) * 1024 / 192;
    assert_first_limit(&on_2560_mib(|_| ()), Resource::MemoryWatermark, clients_in(1536));
    let old = on_2560_mib(|run| run.broker.rabbitmq_version = "3.13.7".to_owned());
    assert_first_limit(&old, Resource::MemoryWatermark, clients_in(1024));
    let own =
        on_2560_mib(|run| run.settings["broker"] = json!({ "config": { "vm_memory_high_watermark.relative": 0.5 } }));
    assert_first_limit(&own, Resource::MemoryWatermark, clients_in(1280));
    let absolute = on_2560_mib(|run| {
        run.settings["broker"] = json!({ "config": { "vm_memory_high_watermark": { "absolute": "2064MiB" } } })
    });
    assert_first_limit(&absolute, Resource::MemoryWatermark, clients_in(2064));
    assert_eq!(sizing(&absolute).cautions, [Caution::AbsoluteWatermark]);
}

#[test]
fn descriptors_run_out_on_4_and_sockets_before_them_on_3() {
    assert_first_limit(&described(planned(6000, |_| ()), 8192, 1024), Resource::FileDescriptors, 1024 - 40);
    let old = planned(6000, |run| {
        run.broker.rabbitmq_version = "3.10.8".to_owned();
        run.checkpoints[2].gauges.insert(Gauge::Connections, run.shape.connections as f64);
    });
    // What `rabbitmqctl status` shows on 3.x under a ulimit of 1024.
    assert_first_limit(&described(old, 8192, 1024), Resource::Sockets, 829);
}

#[test]
fn memory_is_sized_on_what_the_alarm_watches_not_on_rss() {
    let results = planned(6000, |run| {
        let rss = run.gauge(Phase::Loaded, Gauge::MemoryRssBytes).unwrap();
        run.checkpoints[3].gauges.insert(Gauge::MemoryUsedBytes, 2.0 * rss);
    });
    assert_first_limit(&results, Resource::MemoryWatermark, (2064 / 2 - 144) * 1024 / 192);
    let provision = sizing(&results).provision;
    let needed = 2.0 * 1269.0 * MIB * 1.25 / 0.6;
    assert!((needed..1.3 * needed).contains(&provision.memory_bytes.unwrap()));
    assert_eq!(provision.file_descriptors, Some(12.0 * 1024.0));
}

#[test]
fn a_cluster_is_limited_by_its_busiest_node() {
    let results = planned(6000, |run| {
        run.broker.nodes = vec![run.broker.nodes[0].clone(); 3];
        for checkpoint in &mut run.checkpoints {
            let node = |share: f64| NodeReading {
                name: share.to_string(),
                gauges: checkpoint.gauges.iter().map(|(gauge, total)| (*gauge, total * share)).collect(),
            };
            checkpoint.nodes = [0.2, 0.5, 0.3].map(node).into();
        }
    });
    assert_first_limit(&results, Resource::MemoryWatermark, (2064 * 2 - 144) * 1024 / 192);
    assert_says(&printed(&results), "for each of the 3 nodes");
}

#[test]
fn one_figure_is_the_answer_in_the_table_the_sentence_the_chart_and_the_csv_and_its_parts_add_up() {
    let results = planned(6000, |run| *run = young(run.clone(), run.shape.clients as f64 / 12.0));
    let (sizing, workdir) = (sizing(&results), Workdir::with(&[("run", &results)]));
    let steady = sizing.steady().unwrap().prediction;
    let at_full_size = young(per_client(6000), 500.0).steady().unwrap();
    assert!((steady.predicted / at_full_size.bytes - 1.0).abs() < 1e-6, "a plan and a run share one estimator");
    assert!(steady.low < at_full_size.low && at_full_size.high < steady.high);
    assert_eq!(sizing.memory_by_cause.values().sum::<f64>(), steady.predicted);
    assert_eq!(sizing.limit(Resource::MemoryWatermark).unwrap().peak.prediction, steady);

    let (text, figure) = (workdir.queuecost("report run").stdout, format::value(steady.predicted, Unit::Bytes));
    for place in ["Memory (RSS), steady", "In all", "Memory watermark 2,064 MiB", "Its memory reaches about"] {
        assert_says(&text, &format!("{place} {figure}"));
    }
    assert_says(&workdir.read("run/report.html"), &format!("6,000 clients: {figure} predicted"));
    assert_says(
        &workdir.read("run/plan.csv"),
        &format!("steady.memory_rss_bytes,{},{},{}", steady.predicted, steady.low, steady.high),
    );
    assert!((6.0..6.5).contains(&(steady.high * 1.25 / 0.6 / 1024.0 / MIB)));
    assert_says(
        &text,
        "Provision at least 6.5 GiB of RAM and ulimit -n 12288. That is with vm_memory_high_watermark.relative = 0.6 (3,994 MiB).",
    );
}

#[test]
fn a_design_with_no_steady_state_gets_no_memory_to_provision() {
    let results = planned(6000, |run| _ = run.figures.insert(Figure::AbandonedQueues, 50.0));
    assert_eq!(sizing(&results).provision.memory_bytes, None);
    assert_says(&printed(&results), "Failed: per-client reaches no steady state");
}

#[test]
fn an_unknown_limit_is_never_said_to_hold() {
    let text = printed(&planned(6000, |run| run.broker.nodes[0].file_descriptors = None));
    assert_says(&text, "fits within the known limits");
    assert_says(&text, "did not report its file descriptor limit");
}

#[test]
fn growing_traffic_and_an_outage_are_stated() {
    let mut results = planned(6000, |run| run.settings["load"]["rate_per_client"] = json!(0.1));
    results.plan = Some(PlanRequest { clients: 6000, outage_s: Some(600.0), ..PlanRequest::default() });
    let text = printed(&results);
    assert_says(&text, "traffic that grew with the clients, at 0.1/s for each");
    assert_says(&text, "a consumer outage of 10 min");
}

#[test]
fn each_reason_for_doubt_is_given_and_a_sound_plan_has_none() {
    assert_eq!(sizing(&planned(20_000, |_| ())).cautions, []);
    assert_says(&printed(&planned(20_001, |_| ())), "20,001 clients is too far out to trust");
    let says = |change: fn(&mut Run), words| assert_says(&printed(&planned(6000, change)), words);
    says(
        |run| scale(run, Gauge::MemoryRssBytes, run.shape.clients as f64 / 500.0),
        "The points for memory do not lie on a line",
    );
    says(|run| run.figures.extend([(Figure::BlockedTime, 3.0)]), "held publishers back");
    assert_eq!(sizing(&planned_from([1900, 1950, 2000], 20_000, |_| ())).cautions, [Caution::Vague]);
    says(|run| run.broker.private = false, "not started afresh");
    let mut unscaled = planned(6000, |_| ());
    unscaled.plan.as_mut().unwrap().scaled_from.clear();
    assert_eq!(sizing(&unscaled).cautions, [Caution::BusierQueues]);
}

#[test]
fn an_incomplete_size_is_left_out_and_two_sizes_are_called_few() {
    let mut results = planned(6000, |_| ());
    scale(&mut results.runs[2], Gauge::ErlangProcesses, 3.0);
    results.runs[2].degrade(Status::Invalid, "the generator fell behind");
    let sizing = sizing(&results);
    assert_eq!(
        sizing.forecasts[&queuecost::results::metric::named("loaded.erlang_processes").unwrap()].prediction.predicted,
        66_400.0
    );
    assert!(sizing.cautions.contains(&Caution::OnlyTwoSizes));

    results.runs[1].degrade(Status::Partial, "the broker stopped");
    let error = capacity::plan(&results).unwrap_err();
    assert_eq!(error.exit.code(), 3);
    assert_says(&error.to_string(), "per-client[clients.count=1000] is partial: the broker stopped");
    assert_says(&printed(&results), "Cannot plan per-client");
}

#[test]
fn one_size_is_bad_input_and_does_not_cost_another_scenario_its_plan() {
    let mut results = two_designs();
    results.runs.truncate(4);
    let plan = capacity::plan(&results).unwrap();
    assert_eq!((plan.scenarios.len(), plan.left_out.len()), (1, 1));
    results.runs.truncate(1);
    assert_eq!(capacity::plan(&results).unwrap_err().exit.code(), 2);
}

#[test]
fn json_holds_the_plan_and_follows_the_schema() {
    let stdout = Workdir::with(&[("run", &two_designs())]).queuecost("report run --json").stdout;
    let summary: serde_json::Value = serde_json::from_str(&stdout).unwrap();
    let schema = serde_json::from_str(&queuecost::report::json::schema()).unwrap();
    jsonschema::validate(&schema, &summary).unwrap();
    let scenario = &summary["plan"]["scenarios"][0];
    assert_eq!(scenario["forecasts"]["peak.file_descriptors"]["predicted"], 12_040.0);
    assert_eq!(scenario["limits"][0]["resource"], "memory_watermark");
}
