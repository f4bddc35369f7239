//! MQTT, WebSocket and TLS against real RabbitMQ, and against Mosquitto's clients.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use itertools::iproduct;
use rustix::process::Signal;

use crate::fixture::{Broker, Ended, queuecost, small};

const LOAD: &str = "queues.layout=per-client load.rate=100 load.warmup=0s load.duration=1s";
const BOTH: &str = "publishers.protocol=mqtt consumers.protocol=mqtt";

/// Runs the small scenario with each set of changes, side by side.
fn each<const N: usize>(broker: &Broker, changes: [String; N]) -> [Ended; N] {
    changes.map(|changes| small("run", &changes, &broker.mqtt_flags()).start()).map(|running| running.ends_with(0))
}

#[test]
fn every_message_arrives_in_each_version_qos_session_transport_and_crossing() {
    let broker = Broker::borrow();
    let websockets = "publishers.transport=websocket consumers.transport=websocket";
    let ways = [
        format!("{BOTH} mqtt.version=5 messages.size=300KiB"),
        format!("{BOTH} {websockets} mqtt.version=3.1.1 mqtt.session=clean messages.size=300KiB"),
        format!("{BOTH} {websockets} mqtt.qos=0 mqtt.session=clean"),
        format!("{BOTH} mqtt.version=3.1.1 mqtt.qos=0 queues.layout=sharded"),
        "publishers.protocol=mqtt queues.type=quorum queues.layout=sharded queues.routing=client-bindings".into(),
        "consumers.protocol=mqtt queues.layout=single".into(),
    ];
    // In turn: side by side, six generators hold each other up on 2 cores.
    for way in ways {
        let ended = small("run", &format!("{LOAD} {way}"), &broker.mqtt_flags()).ends_with(0);
        ended.summary().has(&[("messages.published", 100), ("messages.acked", 100), ("messages.duplicated", 0)]);
    }
}

#[test]
fn a_session_keeps_a_backlog_an_offline_clients_messages_and_what_a_crash_left() {
    let broker = Broker::borrow();
    let offline = format!("{LOAD} clients.online_share=0.75");
    let [backlog, crashed, amqp, kept, dropped] = each(
        &broker,
        [
            format!("queues.layout=fanout {BOTH} backlog.messages=100"),
            format!("{LOAD} consumers.protocol=mqtt consumers.crash_after=3 consumers.downtime=100ms"),
            offline.clone(),
            format!("{offline} {BOTH}"),
            format!("{offline} consumers.protocol=mqtt mqtt.session=clean"),
        ],
    );
    backlog.summary().has(&[("messages.acked", 200)]);
    crashed.summary().has(&[("messages.acked", 100), ("consumers.crashes", 20), ("messages.duplicated", 20)]);
    for (ended, waiting, words) in
        [(amqp, 25, "waited for them"), (kept, 25, "waited for"), (dropped, 0, "were dropped")]
    {
        let fates = [("offline.waiting", waiting), ("offline.dropped", 25 - waiting), ("messages.acked", 75)];
        ended.summary().has(&fates);
        assert!(ended.stdout.replace('\n', " ").contains(&format!("25 messages for offline clients {words}")));
    }
}

#[test]
fn groups_and_shares_keep_to_their_own_topics() {
    let broker = Broker::borrow();
    let scenario = "clients.count = 10\nmeasure.settle = '0s'\nqueues.layout = 'per-client'\nconsumers.protocol = 'mqtt'\n\
        load = { rate = 50, warmup = '0s', duration = '1s' }\n\
        [[group]]\nname = 'a'\npublishers.protocol = 'mqtt'\n[[group]]\nname = 'b'\nclients.online_share = 0.8";
    let share = |index: u32| {
        let command = format!("run it.toml --out out {} --shares 2 --run-id topics", broker.mqtt_flags());
        queuecost(&command).file("it.toml", scenario).env("JOB_COMPLETION_INDEX", index).start()
    };
    let [_, leader] = [1, 0].map(share).map(|running| running.ends_with(0));
    let counts = [("group.a.messages.acked", 50), ("group.b.messages.acked", 40), ("group.b.offline.waiting", 10)];
    leader.summary().has(&counts);
    leader.summary().has(&[("messages.foreign", 0)]);
}

#[test]
fn mosquittos_clients_read_our_messages_and_we_read_theirs() {
    let broker = Broker::borrow();
    let (login, address) = (&broker.access.amqp[0].uri.authority.userinfo, broker.node.address());
    let port = address.mqtt_urls[0].rsplit(':').next().unwrap();
    let start = |version| {
        let changes = format!("{LOAD} load.duration=6s {BOTH} mqtt.version={version} messages.size=200");
        small("run", &changes, &broker.mqtt_flags()).start()
    };
    let mut runs = [("3.1.1", "mqttv311"), ("5", "mqttv5")].map(|(ours, theirs)| (start(ours), theirs));
    for (running, version) in &mut runs {
        let user = format!("{}:{}", running.vhost(), login.username);
        running.await_line("loaded");
        let mosquitto = |program: &str, arguments: &[&str]| {
            let common = ["-h", "127.0.0.1", "-p", port, "-u", &user, "-P", &login.password, "-V", version, "-q", "1"];
            let output = Command::new(program).args(common).args(arguments).output().expect("mosquitto-clients");
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        mosquitto("mosquitto_pub", &["-t", "command/client/7", "-m", &"x".repeat(5000), "--repeat", "3"]);
        let seen = mosquitto("mosquitto_sub", &["-t", "command/+/3", "-C", "2", "-W", "20", "-F", "%t %q %l"]);
        assert_eq!(seen, "command/client/3 1 200\n".repeat(2));
    }
    for (running, _) in runs {
        running.ends_with(0).summary().has(&[("messages.foreign", 3), ("messages.acked", 600)]);
    }
}

#[test]
fn each_clients_processes_queue_and_descriptor_agree_with_rabbitmqctl_and_proc() {
    let broker = Broker::start();
    let processes = || broker.control(&["eval", "erlang:system_info(process_count)."]).trim().parse::<f64>().unwrap();
    for (session, processes_each) in [("mqtt.qos=1", 3.0), ("mqtt.qos=0 mqtt.session=clean", 1.0)] {
        let changes = format!("{LOAD} load.duration=100s clients.count=300 measure.settle=1s {BOTH} {session}");
        let mut running = small("run", &changes, &broker.mqtt_flags()).start();
        let vhost = running.vhost();
        running.await_line("loaded");
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap().count() as f64;
        let (live, queues) = (processes(), broker.control(&["list_queues", "-p", &vhost, "-s", "name"]));
        running.signal(Signal::INT);
        let (ended, ours) = (running.ends_with(130), format!("mqtt-subscription-{vhost}."));
        let summary = ended.summary();
        assert_eq!(queues.lines().filter(|name| name.starts_with(&ours)).count(), 300);
        summary.has(&[("connected.queues", 300), ("connected.connections", 302), ("connected.channels", 0)]);
        summary.within("connected.erlang_processes", live - 25.0..=live + 25.0);
        summary.within("connected.file_descriptors", descriptors - 10.0..=descriptors + 10.0);
        let each = |gauge| (summary[&format!("connected.{gauge}")] - summary[&format!("baseline.{gauge}")]) / 300.0;
        assert_eq!(["erlang_processes", "file_descriptors"].map(|gauge| each(gauge).round()), [processes_each, 1.0]);
    }
}

#[test]
fn a_private_broker_takes_every_protocol_over_tls() {
    let scenario = "clients.count = 10\nmeasure.settle = '0s'\nbroker.tls = true\n\
        load = { rate = 50, warmup = '0s', duration = '1s' }\n\
        [[group]]\nname = 'amqp'\n[[group]]\nname = 'gateway'\ngateway.count = 1\n\
        [[group]]\nname = 'mqtt'\npublishers.protocol = 'mqtt'\nconsumers = { protocol = 'mqtt', transport = 'websocket' }";
    let ended = queuecost("run it.toml --out out --set queues.count=2").file("it.toml", scenario).ends_with(0);
    ended.summary().has(&[("messages.acked", 150)]);
}

#[test]
#[ignore = "needs a conda client: make test-all"]
fn older_versions_take_what_they_can_and_refuse_the_rest() {
    let changes = format!("{LOAD} {BOTH} clients.online_share=0.75 consumers.transport=websocket");
    let old = format!("{changes} broker.version=3.10");
    small("run", &old, "").ends_with(2).said("MQTT 5 needs RabbitMQ 3.13");
    for changes in [format!("{old} mqtt.version=3.1.1"), format!("{changes} broker.version=3.13")] {
        small("run", &changes, "").ends_with(0).summary().has(&[("messages.acked", 75), ("offline.waiting", 25)]);
    }
}

#[test]
fn what_cannot_work_is_refused_with_the_reason() {
    for (changes, reason) in [
        ("consumers.transport=websocket", "no WebSocket for AMQP"),
        ("consumers.protocol=mqtt mqtt.qos=2", "does not support QoS 2"),
        ("consumers.protocol=mqtt messages.persistent=false", "delivers any other message at QoS 0"),
        ("consumers.protocol=mqtt consumers.per_queue=2", "cannot share"),
        ("consumers.protocol=mqtt mqtt.session=clean backlog.messages=5", "has no queue until"),
        ("clients.online_share=0.5", "a connection of its own"),
        ("gateway.count=3", "above the number of queues"),
        ("reply.via=direct queues.layout=fanout load.rate=1", "one consumer"),
    ] {
        small("run", changes, "").ends_with(2).said(reason);
    }
    let broker = Broker::borrow();
    small("run", BOTH, &broker.flags()).ends_with(2).said("--mqtt-url mqtt://");
    small("run", &format!("{BOTH} consumers.prefetch=50"), &broker.mqtt_flags()).ends_with(2).said("mqtt.prefetch");
    broker.add_user("tenant", "secret", "monitoring");
    let tenant = broker.mqtt_flags().replace(&broker.url(), &broker.url_as("tenant", "secret"));
    small("run", BOTH, &tenant).ends_with(3).said("a vhost of the run's own");
    let amqp_port = format!("{} --mqtt-url mqtt://{}", broker.flags(), broker.access.amqp[0]);
    small("run", BOTH, &amqp_port).ends_with(3).said("port of rabbitmq_mqtt");
}

#[test]
fn a_listener_that_sends_nonsense_or_stops_mid_packet_gives_a_clear_error() {
    let broker = Broker::borrow();
    let answers: [(&[u8], &str); 3] = [
        (&[0x20, 0xFF, 0xFF, 0xFF, 0x7F], "packet of 268435460 bytes"),
        (&[0x20, 2, 9, 0], "not valid MQTT"),
        (&[0x20, 2, 0], "in the middle of a packet"),
    ];
    for ((answer, reason), (scheme, transport)) in iproduct!(answers, [("mqtt", "tcp"), ("ws", "websocket")]) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let flags = format!("{} --mqtt-url {scheme}://{}", broker.flags(), listener.local_addr().unwrap());
        let running = small("run", &format!("consumers.protocol=mqtt consumers.transport={transport}"), &flags).start();
        let (mut client, _) = listener.accept().unwrap();
        assert!(client.read(&mut [0; 1000]).unwrap() > 0);
        client.write_all(answer).unwrap();
        drop(client);
        running.ends_with(3).said(if scheme == "ws" { "the WebSocket failed" } else { reason });
    }
}
