//! On somebody else's broker: do no harm, stay short of an alarm, and remove only what is ours.

use std::fs;
use std::net::TcpListener;

use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use queuecost::broker::{Address, Installation, PrivateBroker, PrivateSpec};
use queuecost::results::{Gauge, Phase, Status};
use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{Broker, block_on, eventually, queuecost, small};
use crate::proxy::HttpProxy;

const SHORT: &str = "load.rate=100 load.warmup=0s load.duration=1s";
const LONG: &str = "load.rate=10 load.warmup=0s load.duration=100s";

/// Queues with a message each. Two have the very names that the scenario gives its own.
fn add_bystanders(broker: &Broker, names: &[&str]) {
    broker.with_channel("/", async |channel| {
        for name in names {
            channel
                .queue_declare(
                    (*name).into(),
                    QueueDeclareOptions { durable: true, ..Default::default() },
                    Default::default(),
                )
                .await?;
            channel.basic_publish("".into(), (*name).into(), Default::default(), b"theirs", Default::default()).await?;
        }
        Ok(())
    });
}

fn assert_only_bystanders_remain(broker: &Broker, names: &[&str]) {
    let mut sorted = names.to_vec();
    sorted.sort_unstable();
    assert_eq!(broker.names(&["queues"]), sorted);
    assert!(
        broker.names(&["exchanges"]).iter().all(|name| name.is_empty() || name.starts_with("amq."))
            && broker.names(&["policies"]).is_empty()
    );
    for name in names {
        let message = broker
            .with_channel("/", async |channel| channel.basic_get((*name).into(), BasicGetOptions::default()).await)
            .unwrap();
        assert_eq!((message.data.as_slice(), message.message_count), (&b"theirs"[..], 0));
    }
}

#[test]
fn a_user_who_cannot_create_vhosts_works_beside_others_and_beside_another_run() {
    let (broker, bystanders) = (Broker::borrow_to_change(), ["shard.00", "shard.01", "queuecost.alive"]);
    add_bystanders(&broker, &bystanders);
    broker.add_user("planner", "p@ss", "monitoring,policymaker");
    let flags = broker.flags_for(&format!("amqp://{}", broker.access.amqp[0]));
    let changes = format!("{SHORT} retry.delay=10ms consumers.poison_share=1 queues.policy.message-ttl=60000");
    let start =
        || small("run", &changes, &flags).env("QUEUECOST_USER", "planner").env("QUEUECOST_PASSWORD", "p@ss").start();
    for running in [start(), start()] {
        let ended = running.ends_with(0);
        ended
            .said("under the prefix queuecost.")
            .summary()
            .has(&[("messages.dead_lettered", 100), ("messages.foreign", 0)]);
        assert!(!ended.run().broker.private);
    }
    assert_only_bystanders_remain(&broker, &bystanders);
}

#[test]
fn prometheus_alone_gives_fresh_figures_and_growth_leaves_others_out() {
    let broker = Broker::borrow_to_change();
    add_bystanders(&broker, &["theirs"]);
    let flags = format!(
        "--prometheus-url {} --source-address 127.0.0.2 --source-address 127.0.0.3",
        broker.access.prometheus[0]
    );
    let ended = small("run", "clients.count=100 queues.layout=per-client backlog.messages=200", &flags)
        .env("QUEUECOST_URL", broker.url())
        .ends_with(0);
    let summary = ended.summary();
    summary.has(&[
        ("baseline.queue_depth", 1),
        ("growth.queue_depth", 200),
        ("growth.connections", 100),
        ("messages.acked", 200),
    ]);
    assert!(summary["connected.file_descriptors"] >= summary["declared.file_descriptors"] + 100.0);
    assert_eq!(ended.run().broker.sources, ["Prometheus"]);
    assert!(!summary.0.contains_key("broker.idle_cpu_percent"), "without a proven pid there is no CPU time");
    assert_only_bystanders_remain(&broker, &["theirs"]);
}

#[test]
#[ignore = "needs a conda client: make test-all"]
fn the_same_design_twice_on_a_used_broker_costs_the_same() {
    let broker = Broker::with(Some("4.2"), "");
    let changes =
        "clients.count=700 queues.layout=per-client load.rate=700 load.warmup=0s load.duration=3s measure.settle=2s";
    let ended = small("run small.toml", changes, &format!("{} --json", broker.flags())).ends_with(0);
    let summary: serde_json::Value = serde_json::from_str(&ended.stdout).unwrap();
    let metrics = summary["scenarios"][1]["metrics"].as_object().unwrap().iter();
    let ratios: Vec<_> = metrics
        .filter(|(name, _)| name.contains("memory_"))
        .filter_map(|(name, it)| Some((name, it["ratio"]["value"].as_f64()?)))
        .collect();
    assert!(!ratios.is_empty() && ratios.iter().all(|(_, ratio)| (0.8..=1.25).contains(ratio)), "{ratios:?}");
}

#[test]
fn clean_removes_dead_runs_and_leaves_live_runs_and_look_alikes() {
    let broker = Broker::borrow_to_change();
    broker.add_user("planner", "secret", "monitoring");
    broker.put(&["vhosts", "queuecost-0123456789ab"], json!({}));
    let as_planner = broker.flags_for(&broker.url_as("planner", "secret"));
    let [mut own_vhost, mut prefixed, mut alive] =
        [broker.flags(), as_planner.clone(), as_planner].map(|flags| small("run", LONG, &flags).start());
    let dead_vhost = own_vhost.vhost();
    let prefix = prefixed.await_line("working in vhost /, under the prefix");
    let look_alike = format!("{prefix}mine");
    add_bystanders(&broker, &[&look_alike]);
    alive.await_line("loaded");
    for mut running in [own_vhost, prefixed] {
        running.await_line("loaded");
        running.signal(Signal::KILL);
    }

    let listed = queuecost(&format!("clean {}", broker.flags())).ends_with(0);
    assert!(
        listed.stdout.contains(&format!("vhost {dead_vhost}, with 2 queues"))
            && listed.stdout.contains(&format!("{prefix}* in vhost /: 2 queues")),
        "{}",
        listed.stdout
    );
    assert!(broker.names(&["vhosts"]).contains(&dead_vhost), "nothing goes without a yes");
    queuecost(&format!("clean --yes {}", broker.flags())).ends_with(0).said("leaving 1 live run alone");
    assert_eq!(broker.names(&["vhosts"]), ["/", "queuecost-0123456789ab"]);

    alive.signal(Signal::INT);
    assert_eq!(alive.ends_with(130).run().reasons, ["interrupted"]);
    assert_only_bystanders_remain(&broker, &[&look_alike]);
}

#[test]
fn a_run_stops_short_of_the_memory_alarm_unless_told_to_go_on() {
    let broker = Broker::start();
    let used = eventually("figures", || broker.get(&["nodes"])[0]["mem_used"].as_f64());
    let watermark = ((used + 50e6) / 0.85) as u64;
    broker.control(&["set_vm_memory_high_watermark", "absolute", &watermark.to_string()]);
    eventually("the new watermark", || (broker.get(&["nodes"])[0]["mem_limit"] == watermark).then_some(()));

    small("run", "clients.count=9000 queues.layout=per-client", &broker.flags())
        .ends_with(3)
        .said("of memory, and the broker has")
        .said("--allow-alarms");
    // Quorum queues hold what is written to them in memory until 512 MiB have gathered.
    let hungry = "queues.type=quorum consumers.per_queue=0 messages.size=64KiB";
    for traffic in ["backlog.messages=100000", "load.rate=max load.duration=100s"] {
        let run = small("run", &format!("{hungry} {traffic}"), &broker.flags()).ends_with(3).run();
        assert!(
            run.status == Status::Partial && run.reasons[0].contains("to keep the broker from its memory alarm"),
            "{:?}",
            run.reasons
        );
        assert!(run.peak(Gauge::MemoryUsedBytes).unwrap() < watermark as f64);
        assert_eq!(broker.names(&["vhosts"]), ["/"]);
        let used = eventually("figures", || broker.get(&["nodes"])[0]["mem_used"].as_f64());
        assert!(used < watermark as f64);
        broker.control(&["force_gc"]);
    }
    let (_, _, data) = broker.node.nodes().next().unwrap();
    let console = fs::read_to_string(data.with_file_name("console.log")).unwrap();
    let logs: String = fs::read_dir(data.with_file_name("log"))
        .unwrap()
        .flatten()
        .map(|log| fs::read_to_string(log.path()).unwrap_or_default())
        .collect();
    assert!(logs.contains("Server startup complete") && !(logs + &console).contains("resource limit alarm set"));

    broker.control(&["set_vm_memory_high_watermark", "absolute", "1000"]);
    eventually("the alarm", || (broker.get(&["nodes"])[0]["mem_alarm"] == true).then_some(()));
    small("run", "", &broker.flags()).ends_with(3).said("--allow-alarms");
    small("run", "", &format!("{} --allow-alarms", broker.flags()))
        .ends_with(0)
        .summary()
        .has(&[("connected.consumers", 2)]);
}

#[test]
fn limits_on_channels_and_on_the_vhost_are_met_before_anything_is_declared() {
    let broker = Broker::with(None, "channel_max = 10");
    small("run", "queues.layout=per-client consumers.per_connection=20", &broker.flags())
        .ends_with(3)
        .said("20 channels on a connection, and the broker's limit is 10");
    broker.add_user("planner", "secret", "monitoring");
    broker.put(&["vhost-limits", "/", "max-queues"], json!({ "value": 5 }));
    small("run", "queues.layout=per-client", &broker.flags_for(&broker.url_as("planner", "secret")))
        .ends_with(3)
        .said("the limit of vhost / is 5");
    assert_only_bystanders_remain(&broker, &[]);
}

#[test]
fn tls_is_verified_and_takes_a_custom_authority_and_a_client_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    let authority = rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
    fs::write(path("ca.pem"), authority.pem()).unwrap();
    for holder in ["server", "client"] {
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate =
            rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
        fs::write(path(&format!("{holder}.pem")), certificate.pem()).unwrap();
        fs::write(path(&format!("{holder}.key")), key.serialize_pem()).unwrap();
    }
    let [amqps, https] = [(); 2]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|listener| listener.local_addr().unwrap().port());
    let files = |section: &str| {
        format!(
            "{section}.cacertfile = {}\n{section}.certfile = {}\n{section}.keyfile = {}\n",
            path("ca.pem"),
            path("server.pem"),
            path("server.key")
        )
    };
    let config = format!(
        "listeners.ssl.default = 127.0.0.1:{amqps}\nssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true\n{}\
         management.ssl.ip = 127.0.0.1\nmanagement.ssl.port = {https}\n{}",
        files("ssl_options"),
        files("management.ssl"),
    );
    let broker = Broker::with(None, &config);
    let login = broker.url().replace("amqp://", "amqps://").replace(&broker.access.amqp[0].to_string(), "");
    let flags = |host: &str, tls: &str| {
        format!(
            "--url {login}{host}:{amqps} --management-url https://localhost:{https} --prometheus-url {} {tls}",
            broker.access.prometheus[0]
        )
    };
    let (trust, identity) = (
        format!("--tls-ca {}", path("ca.pem")),
        format!("--tls-cert {} --tls-key {}", path("client.pem"), path("client.key")),
    );

    small("run", "", &flags("localhost", &identity)).ends_with(3).said("UnknownIssuer").said("--tls-ca");
    small("run", "", &flags("127.0.0.1", &format!("{trust} {identity}"))).ends_with(3).said("not valid for name");
    small("run", "", &flags("localhost", &trust)).ends_with(3).said("--tls-cert");
    let ended =
        small("run", &format!("{SHORT} messages.size=200KiB"), &flags("localhost", &format!("{trust} {identity}")))
            .ends_with(0);
    ended.said("working in the new vhost").summary().has(&[("messages.acked", 100)]);

    let plain = HttpProxy::to(&broker.access.prometheus[0].to_string());
    small("run", "", &format!("--url {login}localhost:{amqps} --prometheus-url {} {trust} {identity}", plain.url))
        .ends_with(0);
    let requests = plain.requests.lock().unwrap();
    assert!(
        requests.contains("GET /metrics") && !requests.to_lowercase().contains("authorization"),
        "the login went out in the clear"
    );
}

#[test]
fn a_management_api_under_a_path_prefix_is_followed() {
    let spec = PrivateSpec {
        config: "collect_statistics_interval = 500\nmanagement.path_prefix = /rabbit/mq".into(),
        ..Default::default()
    };
    let node =
        block_on(async { PrivateBroker::start(&Installation::find(None, None, &|_| {}).await?, &spec).await }).unwrap();
    let Address { urls, management_url, prometheus_urls, credentials, .. } = node.address();
    let flags = format!(
        "--url {} --management-url {}/rabbit/mq/ --prometheus-url {}",
        urls[0],
        management_url.unwrap(),
        prometheus_urls[0]
    );
    let invocation = small("run", "", &flags)
        .env("QUEUECOST_USER", credentials.user.unwrap())
        .env("QUEUECOST_PASSWORD", credentials.password.unwrap());
    assert!(
        invocation.ends_with(0).said("working in the new vhost").run().checkpoints[0].memory_by_category["code"] > 0.0
    );
}

#[test]
#[ignore = "takes long: make test-all"]
fn clients_are_spread_over_a_clusters_urls_and_every_node_must_be_read() {
    let broker = Broker::of(
        None,
        &PrivateSpec { nodes: 2, config: "collect_statistics_interval = 500".into(), ..Default::default() },
    );
    small("run", SHORT, &format!("--url {} --prometheus-url {}", broker.url(), broker.access.prometheus[0]))
        .ends_with(3)
        .said("the broker is a cluster, and there is no way to read node2");
    let second = broker.url().replace(&broker.access.amqp[0].to_string(), &broker.access.amqp[1].to_string());
    let ended = small(
        "run",
        SHORT,
        &format!("{} --url {second} --prometheus-url {}", broker.flags(), broker.access.prometheus[1]),
    )
    .ends_with(0);
    ended.summary().has(&[("messages.acked", 100), ("connected.connections", 4)]);
    let connected = ended.run().checkpoint(Phase::Connected).unwrap().clone();
    assert_eq!(connected.nodes.iter().map(|node| node.gauges[&Gauge::Consumers]).collect::<Vec<_>>(), [1.0, 1.0]);
}
