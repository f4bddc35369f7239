//! Scenario files as users write them, right and wrong.

use serde_json::{Value, json};

use super::*;
use crate::error::{Exit, Result};
use crate::results::Threshold;

fn workloads(text: &str, sets: &[&str], sweeps: &[&str]) -> Result<Vec<Workload>> {
    let parse = |flags: &[&str]| flags.iter().map(|flag| flag.parse().unwrap()).collect();
    expand(
        &Source { path: "test.toml".into(), text: text.into() },
        &Overrides { sets: parse(sets), sweeps: parse(sweeps) },
    )
}

fn expand_with(text: &str, sets: &[&str], sweeps: &[&str]) -> Result<Vec<Group>> {
    Ok(workloads(text, sets, sweeps)?.into_iter().flat_map(|workload| workload.groups).collect())
}

/// The one group of a file.
pub fn scenario(text: &str) -> Group {
    expand_with(text, &[], &[]).unwrap().remove(0)
}

#[test]
fn unambiguous_spellings_give_the_same_settings() {
    let clean = scenario(
        "[clients]\ncount = 6000\n[queues]\ntype = 'quorum'\nlayout = 'per-client'\n[messages]\nsize = '1000B'\npersistent = false\n[load]\nduration = '1500ms'\nrate = 'max'",
    );
    for count in ["6_000", "'6000'", "' 6_000 '", "6000.0", "6e3"] {
        let typed = format!(
            "\u{feff}[clients]\r\ncount = {count}\r\n[queues]\r\ntype = 'Quorum'\r\nlayout = 'Per_Client'\r\n[messages]\r\nsize = '1 KB'\r\npersistent = 'False'\r\n[load]\r\nduration = '1.5s'\r\nrate = 'MAX'\r\n"
        );
        assert_eq!(scenario(&typed).settings(), clean.settings(), "{count}");
    }
}

#[test]
fn faults_name_the_line_the_cause_and_the_remedy() {
    for (text, line, words) in [
        ("seed = 1\n[consumers]\nprefech = 10", 3, "did you mean `prefetch`"),
        ("[load]\nprefetch = 10", 2, "did you mean `consumers.prefetch`"),
        ("[load]\nrate = 5\nduration = 20\nwarmup = '1s'", 3, "has no unit"),
        ("[clients]\ncount = 0", 2, "limit of 1 to 10000000"),
        ("[clients]\ncount = 1_000_000_000_000", 2, "limit of 1 to 10000000"),
        ("[clients]\ncount = 6.000", 2, "whole number"),
        ("[clients]\ncount = '6,000'", 2, "not a number"),
        ("[messages]\nsize = '1GiB'", 2, "limit of 512MiB"),
        ("[messages]\nsize = '31B'", 2, "limit of 32B"),
        ("[broker]\nversion = 3.10", 2, "write \"3.10\""),
        ("[broker.config]\n'listeners.tcp.2' = 5672", 2, "keep the broker private"),
        ("[broker.config]\nheartbeat = \"1\\nloopback_users = none\"", 2, "one line"),
        ("[load]\nsteps = [\n{ rate = 1 },\n{ rate = -1 },\n]", 4, "outside the limit"),
        ("[load]\nrate = 1\nrate_per_client = 1", 3, "together with `load.rate`"),
        ("[queues]\ntype = 'quorum'\ndurable = false", 3, "durable only"),
        ("[queues]\ntype = 'stream'\n[consumers]\nprefetch = 0", 4, "to read a stream"),
        ("[queues]\ntype = 'quorum'\nmax_length = 1\noverflow = 'reject-publish-dlx'", 4, "do not support"),
        ("[queues]\nrouting_key = 'a.{client}'", 2, "must hold {shard}"),
        ("[thresholds]\n'latency.p99' = { max = 5 }", 2, "did you mean `latency.p99_ms`"),
        (
            "[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'\nqueues.type = 'lazy'",
            5,
            "not one of classic, quorum, stream",
        ),
        ("[sweep]\n'consumers.prefetch' = [1, 70000]", 2, "outside the limit"),
        ("name = 'a'\nname = 'b'", 2, "duplicate"),
    ] {
        let error = expand_with(text, &[], &[]).unwrap_err();
        assert_eq!(error.exit, Exit::BadInput);
        assert!(
            error.message.starts_with(&format!("test.toml:{line}: ")) && error.to_string().contains(words),
            "{text}\n{error}"
        );
    }
}

#[test]
fn a_sweep_of_a_million_points_is_refused() {
    let values = (1..=100).map(|value| value.to_string()).collect::<Vec<_>>().join(",");
    let sweeps = ["seed", "clients.count", "queues.count"].map(|key| format!("{key}={values}"));
    let error = expand_with("", &[], &sweeps.each_ref().map(String::as_str)).unwrap_err();
    assert!(error.message.contains("1000000 scenarios, and the limit is 1000"), "{error}");
}

#[test]
fn the_later_layer_wins() {
    let file = "seed = 2\n[queues]\ncount = 2\n[publishers]\ncount = 2\n[load]\nrate_per_client = 2\n[sweep]\n'queues.count' = [4]\npublishers.count = [4, 5]\n[[variant]]\nname = 'v'\nseed = 3\nqueues.count = 3";
    let scenarios = expand_with(
        file,
        &["publishers.count=6", "consumers.prefetch=6", "load.rate=9"],
        &["consumers.prefetch=7,8", "broker.version=3.10"],
    )
    .unwrap();
    let names: Vec<_> = scenarios.iter().map(Group::full_name).collect();
    assert_eq!(
        names,
        [7, 8].map(|prefetch| format!("test[v,queues.count=4,consumers.prefetch={prefetch},broker.version=3.10]"))
    );
    let first = &scenarios[0];
    assert_eq!((first.seed, first.queue_count(), first.publishers.count, first.consumers.prefetch), (3, 4, 6, 7));
    assert_eq!((first.run.broker.version.as_deref(), first.mean_rate()), (Some("3.10"), Some(9.0)));
}

#[test]
fn free_form_keys_keep_their_dots_on_the_command_line() {
    let file = "[broker.config]\nvm_memory_high_watermark.absolute = '1GB'\n[thresholds]\n'latency.p99_ms' = { min = 1, max = 5 }";
    let sets = [
        "broker.config.vm_memory_high_watermark.absolute=2GB",
        "thresholds.\"latency.p99_ms\".max=7.5",
        "thresholds.peak.memory_rss_bytes.max=1MiB",
    ];
    let scenario = workloads(file, &sets, &[]).unwrap().remove(0);
    assert_eq!(scenario.run.broker.config()["vm_memory_high_watermark.absolute"], "2GB");
    let limits = scenario.thresholds();
    assert_eq!(limits["latency.p99_ms"], Threshold { min: Some(1.0), max: Some(7.5) });
    assert_eq!(limits["peak.memory_rss_bytes"].max, Some(1_048_576.0));
}

#[test]
fn a_faulty_flag_is_blamed_instead_of_the_file() {
    let error = expand_with("[load]\nduration = '5s'", &["load.duration=5"], &[]).unwrap_err();
    assert!(error.message.starts_with("--set load.duration=5: "), "{error}");
}

#[test]
fn every_bundled_scenario_loads_and_fits_the_published_schema() {
    let validator = jsonschema::validator_for(&schema::json_schema()).unwrap();
    for (name, text) in bundled::ALL {
        let scenarios = load(&[name.to_string()], &Overrides::default()).unwrap();
        assert!(scenarios.iter().all(|scenario| !scenario.run.description.is_empty()), "{name}");
        validator.validate(&toml::from_str::<Value>(text).unwrap()).unwrap_or_else(|error| panic!("{name}: {error}"));
    }
    assert!(!validator.is_valid(&json!({ "consumers": { "prefech": 1 } })));
}

#[test]
fn a_scenario_given_twice_gets_two_names() {
    let scenarios = load(&["ci-smoke".into(), "ci-smoke".into()], &Overrides::default()).unwrap();
    assert_eq!(scenarios.iter().map(Workload::full_name).collect::<Vec<_>>(), ["ci-smoke", "ci-smoke-2"]);
}

const GROUPS: &str = "clients.count = 30\nconsumers.prefetch = 7
[[group]]\nname = 'a'\nload.rate = 5\nthresholds.'latency.p99_ms'.max = 9
[[group]]\nname = 'b'\nclients.count = 10\nqueues.layout = 'per-client'\n";

#[test]
fn a_group_takes_the_files_keys_and_then_its_own_and_idles_without_a_load() {
    let sets = ["consumers.prefetch=3", "clients.count=40", "group.b.queues.arguments.x.y=1"];
    let workload = workloads(GROUPS, &sets, &["group.a.load.rate=6,8"]).unwrap().remove(1);
    let keys = |group: &Group| (group.clients.count, group.consumers.prefetch, group.mean_rate());
    assert_eq!(Vec::from_iter(workload.groups.iter().map(keys)), [(40, 3, Some(8.0)), (10, 3, Some(0.0))]);
    assert_eq!(workload.full_name(), "test[group.a.load.rate=8]");
    assert_eq!(Vec::from_iter(workload.thresholds().into_keys()), ["group.a.latency.p99_ms"]);
    let settings = workload.settings();
    assert_eq!(
        (&settings["group"]["b"]["queues"]["arguments"], &settings["load"]["duration"]),
        (&json!({"x.y": 1}), &json!("20s"))
    );
}

#[test]
fn a_key_that_a_group_cannot_have_or_that_no_group_would_take_is_refused() {
    for (more, set, cause) in [
        ("load.duration = '5s'", "seed=1", "test.toml:11: `load.duration`: belongs to the whole run"),
        ("", "group.b.broker.nodes=3", "belongs to the whole run"),
        ("", "group.c.load.rate=1", "no group is called c"),
        ("load.rate_per_client = 1", "load.rate=9", "every group sets its own"),
        ("load.steps = [{ rate = 1, duration = '5s' }]", "seed=1", "lasts 5s, and the first group's 20s"),
        ("[[group]]\nname = 'a'", "seed=1", "two groups are called a"),
        ("[[group]]\nname = 'a.b'", "seed=1", "a group needs a name"),
        ("queues.typo = 1", "seed=1", "in group b: test.toml:11: `queues.typo`: unknown key"),
        ("", "thresholds.group.c.latency.p99_ms.max=1", "has no group called c"),
        ("thresholds.'peak.memory_rss_bytes'.max = 1", "seed=1", "unknown metric"),
    ] {
        let error = workloads(&format!("{GROUPS}{more}"), &[set], &[]).unwrap_err();
        assert!(error.message.contains(cause), "{}", error.message);
    }
}

#[test]
fn a_plan_resizes_every_group_in_proportion_or_only_the_one_named() {
    let workload = workloads(GROUPS, &["group.b.load.rate=100"], &[]).unwrap().remove(0);
    let resized = |group| {
        let model = workload.resized(group, 200, 100, 2000).unwrap();
        Vec::from_iter(model.groups.iter().map(|group| (group.clients.count, group.mean_rate().unwrap())))
    };
    assert_eq!(resized(None), [(150, 5.0), (50, 10.0)]);
    assert_eq!(resized(Some("b")), [(30, 5.0), (200, 10.0)]);
}
