//! `inspect`, on definitions files and on a real broker.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use lapin::BasicProperties;
use lapin::options::QueueDeclareOptions;
use queuecost::broker::admin;
use queuecost::scenario::{self, Group, Layout, Overrides, QueueType};
use serde_json::{Value, json};

use crate::fixture::{Broker, block_on, eventually};
use crate::saved_runs::{Workdir, assert_says};

const HASH: &str = "c2VjcmV0LWhhc2gtb2YtYS1wYXNzd29yZA";
const PASSWORD: &str = "opensesame";

fn client_queue(index: u32) -> String {
    format!("cliente.{}.comandos", 770_000 + 13 * index)
}

/// `clients` queues with no limits, 8 shards that a policy bounds, and `audit`; a binding for each.
fn export(clients: u32) -> Value {
    let shards = (0..8).map(|shard| format!("work.{shard}"));
    let names: Vec<_> = (0..clients).map(client_queue).chain(shards).chain(["audit".to_owned()]).collect();
    let queue = |name| json!({"name": name, "vhost": "/", "durable": true, "auto_delete": false, "arguments": {}});
    let binding = |name| json!({"source": "amq.direct", "vhost": "/", "destination": name, "routing_key": name});
    let bounded = json!({"max-length": 500, "dead-letter-exchange": "amq.fanout"});
    json!({
        "rabbit_version": "3.13.7",
        "users": [{"name": "admin", "password_hash": HASH, "tags": ["administrator"]}],
        "parameters": [{"component": "shovel", "vhost": "/", "name": "s", "value": {"src-uri": format!("amqp://u:{PASSWORD}@h")}}],
        "policies": [{"vhost": "/", "name": "bounded", "pattern": "^(?!cliente|audit)", "definition": bounded}],
        "queues": Vec::from_iter(names.iter().map(queue)),
        "bindings": Vec::from_iter(names.iter().map(binding)),
    })
}

fn workdir_with(definitions: impl ToString) -> Workdir {
    let workdir = Workdir::with(&[]);
    std::fs::write(workdir.path("d.json"), definitions.to_string()).unwrap();
    workdir
}

fn audit(workdir: &Workdir, arguments: &str) -> Value {
    let outcome = workdir.queuecost(&format!("inspect --json {arguments}"));
    serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{}", outcome.stderr))
}

#[track_caller]
fn figures<'a>(audit: &'a Value, kind: &str) -> &'a Value {
    let finding = audit["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == kind);
    &finding.unwrap_or_else(|| panic!("no {kind} in {audit:#}"))["figures"]
}

fn groups(workdir: &Workdir, name: &str) -> Vec<Group> {
    scenario::load(&[workdir.path(name).display().to_string()], &Overrides::default()).unwrap().remove(0).groups
}

fn written(workdir: &Workdir, name: &str) -> Group {
    groups(workdir, name).remove(0)
}

#[test]
fn definitions_show_the_growing_family_first_and_leave_shards_alone() {
    let workdir = workdir_with(export(1500));
    let outcome = workdir.queuecost("inspect --definitions d.json");
    assert_eq!(outcome.code, 0);
    assert_says(&outcome.stdout, "It has 1,509 queues and 1,509 bindings.");
    assert_says(&outcome.stdout, "cliente.{n}.comandos per-client 1,500 work.{n} shards 8 audit fixed 1");
    assert_says(&outcome.stdout, "1. high: queue-per-client `cliente.{n}.comandos` × 1,500");
    assert_says(&outcome.stdout, "Not seen: A definitions file holds no messages");
    let audit = audit(&workdir, "--definitions d.json");
    assert_eq!(figures(&audit, "unbounded-queues")["queues"], 1501);
    assert_eq!((&audit["totals"]["consumers"], &audit["totals"]["backlog"]), (&Value::Null, &Value::Null));
}

#[test]
fn operator_policies_and_a_vhosts_default_type_count() {
    let mut definitions = export(30);
    let limit = json!({"pattern": "^cli", "apply-to": "quorum_queues", "definition": [["max-length", 10]]});
    definitions["parameters"] = json!([{"component": "operator_policy", "vhost": "/", "value": limit}]);
    definitions["vhosts"] = json!([{"name": "/", "metadata": {"default_queue_type": "quorum"}}]);
    let workdir = workdir_with(definitions);
    let audit = audit(&workdir, "--definitions d.json --out o");
    assert_eq!(figures(&audit, "unbounded-queues")["queues"], 1);
    assert_eq!(figures(&audit, "no-dead-lettering")["queues"], 30);
    let current = written(&workdir, "o/current.toml");
    assert_eq!((current.queues.kind, current.own_bounds().max_length), (QueueType::Quorum, Some(10)));
}

#[test]
fn one_vhosts_export_and_a_file_saved_on_windows_read_the_same() {
    let clean = format!("{:#}", export(40));
    let expected = audit(&workdir_with(&clean), "--definitions d.json");
    let one_vhost = export(40).to_string().replace(r#""vhost":"/","#, "");
    for saved in [format!("\u{feff}{}", clean.replace('\n', "\r\n")), one_vhost] {
        assert_eq!(audit(&workdir_with(saved), "--definitions d.json"), expected);
    }
}

#[test]
fn a_budget_fails_above_its_limit_and_never_passes_unchecked() {
    let workdir = workdir_with(export(91));
    for (budgets, code, words) in [
        ("--max-queues 100 --max-bindings 100", 0, "queues 100 100 within"),
        ("--max-queues 99", 1, "queues 100 99 exceeded"),
        ("--max-queues 100 --max-bindings 99", 1, "bindings 100 99 exceeded"),
        ("--max-consumers 5", 3, "consumers – 5 could not be checked"),
        ("--max-connections 5", 3, "connections – 5 could not be checked"),
        ("--max-backlog 5", 3, "backlog – 5 could not be checked"),
    ] {
        let outcome = workdir.queuecost(&format!("inspect --definitions d.json {budgets}"));
        assert_eq!(outcome.code, code, "{budgets}");
        assert_says(&outcome.stdout, words);
    }
}

#[test]
fn written_scenarios_are_valid_name_nobody_and_overwrite_nothing() {
    let workdir = workdir_with(export(200));
    let text = workdir.queuecost("inspect --definitions d.json --out o");
    assert_says(&text.stderr, "queuecost run o/sharded.toml o/current.toml");
    let (current, sharded) = (written(&workdir, "o/current.toml"), written(&workdir, "o/sharded.toml"));
    assert_eq!((current.layout, current.queue_count()), (Layout::PerClient, 200));
    assert_eq!((sharded.clients.count, sharded.queue_count()), (200, 32));
    assert_eq!((&current.load, current.run.broker.version.as_deref()), (&sharded.load, Some("3.13")));
    let files = workdir.read("o/current.toml") + &workdir.read("o/sharded.toml");
    assert_says(&files, "per_queue = 1 # ASSUMED");
    assert!(!files.contains("cliente") && !files.contains("770"), "{files}");
    let all = [files, text.stdout, text.stderr, audit(&workdir, "--definitions d.json").to_string()].concat();
    assert!(!all.contains(HASH) && !all.contains(PASSWORD));

    std::fs::remove_file(workdir.path("o/current.toml")).unwrap();
    std::fs::write(workdir.path("o/sharded.toml"), "mine").unwrap();
    let again = workdir.queuecost("inspect --definitions d.json --out o");
    assert_eq!((again.code, workdir.read("o/sharded.toml").as_str()), (2, "mine"));
    assert!(!workdir.path("o/current.toml").exists());
}

#[test]
fn a_bad_file_is_refused_without_being_quoted() {
    for (text, words) in [
        (String::new(), "d.json: is not a JSON object"),
        ("{\"name\": \"a package\"}".into(), "holds no RabbitMQ definitions"),
        (format!("{{\"users\": [{{\"password_hash\": \"{HASH}"), "EOF while parsing"),
        (format!("{{\n\"queues\": \"{HASH}\"}}"), "d.json:2:46: a value is of the wrong type"),
        ("{\"queues\": [{}]}".into(), "missing field `name`"),
    ] {
        let outcome = workdir_with(text).queuecost("inspect --definitions d.json --max-queues 5");
        assert_eq!(outcome.code, 2);
        assert_says(&outcome.stderr, words);
        assert!(!outcome.stderr.contains(HASH));
    }
}

#[test]
fn a_queues_name_cannot_drive_the_terminal() {
    let workdir = workdir_with(json!({"queues": [{"name": "a\u{7}\nb"}]}));
    let outcome = workdir.queuecost("inspect --definitions d.json");
    assert!(outcome.stdout.contains("`a  b`") && !outcome.stdout.contains('\u{7}'), "{}", outcome.stdout);
}

/// Passes connections on to `target`, and keeps all that clients send.
fn recording_proxy(target: String) -> (String, Arc<Mutex<Vec<u8>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, record) = (listener.local_addr().unwrap().to_string(), Arc::<Mutex<Vec<u8>>>::default());
    let sent = record.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut broker = TcpStream::connect(&target).unwrap();
            let (mut replies, mut back, sent) =
                (broker.try_clone().unwrap(), client.try_clone().unwrap(), sent.clone());
            std::thread::spawn(move || std::io::copy(&mut replies, &mut back));
            std::thread::spawn(move || {
                let mut buffer = [0; 4096];
                while let Ok(length @ 1..) = client.read(&mut buffer) {
                    sent.lock().unwrap().extend(&buffer[..length]);
                    broker.write_all(&buffer[..length]).unwrap();
                }
                broker.shutdown(Shutdown::Both)
            });
        }
    });
    (address, record)
}

/// Whether the broker's statistics have caught up with `queues`, `consumers` and `messages`.
fn has_caught_up(broker: &Broker, queues: usize, consumers: usize, messages: u64) -> bool {
    let list = |name| broker.get(&[name]).as_array().unwrap().clone();
    let (listed, overview) = (list("queues"), broker.get(&["overview"]));
    let sum = |column| listed.iter().map(|queue| queue[column].as_u64()).sum::<Option<u64>>();
    let attached = list("consumers").iter().filter(|it| it["channel_details"]["connection_name"].is_string()).count();
    (listed.len(), attached, sum("messages")) == (queues, consumers, Some(messages))
        && sum("consumers") == Some(consumers as u64)
        && overview["queue_totals"]["messages"] == messages
        && ["connections", "channels"].iter().all(|total| overview["object_totals"][total] == consumers)
}

#[test]
fn a_live_broker_is_audited_by_get_alone_and_what_a_user_cannot_see_is_said() {
    let broker = Broker::start();

    // 529 queues, so two pages. 25 have a consumer, 20 of them with no prefetch; three hold messages.
    let definitions = export(520);
    broker.put(&["policies", "/", "bounded"], definitions["policies"][0].clone());
    broker.with_channel("/", async |channel| {
        for queue in definitions["queues"].as_array().unwrap() {
            let name = || queue["name"].as_str().unwrap().into();
            channel.queue_declare(name(), QueueDeclareOptions::durable(), Default::default()).await?;
            channel.queue_bind(name(), "amq.direct".into(), name(), Default::default(), Default::default()).await?;
        }
        for (queue, messages) in [(client_queue(100), 120), (client_queue(519), 30), ("work.3".into(), 7)] {
            for _ in 0..messages {
                let persistent = BasicProperties::default().with_delivery_mode(2);
                channel
                    .basic_publish("".into(), queue.as_str().into(), Default::default(), &[0; 300], persistent)
                    .await?;
            }
        }
        channel.close(200, "done".into()).await
    });
    let consume = async |index| {
        let connection = admin::connect(&broker.access.amqp[0]).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.basic_qos(if index < 20 { 0 } else { 10 }, Default::default()).await.unwrap();
        let consuming =
            channel.basic_consume(client_queue(index).into(), "".into(), Default::default(), Default::default());
        (consuming.await.unwrap(), channel, connection)
    };
    let _consumers: Vec<_> = (0..25).map(|index| block_on(consume(index))).collect();
    for (user, tag) in [("watcher", "monitoring"), ("outsider", "monitoring"), ("app", "management")] {
        broker.put(&["users", user], json!({"password": PASSWORD, "tags": tag}));
    }
    for user in ["watcher", "app"] {
        broker.put(&["permissions", "/", user], json!({"configure": "^$", "write": "^$", "read": "^$"}));
    }
    eventually("the statistics", || has_caught_up(&broker, 529, 25, 157).then_some(()));

    let (proxy, record) = recording_proxy(broker.management().to_string().replace("http://", ""));
    let as_user = |user: &str| format!("--management-url http://{user}:{PASSWORD}@{proxy}");
    let workdir = Workdir::with(&[]);
    let whole = audit(&workdir, &format!("{} --out o", as_user("watcher")));
    let totals = json!({"queues": 529, "bindings": 529, "consumers": 25, "connections": 25, "channels": 25, "backlog": 157, "lower_bounds": []});
    assert_eq!((&whole["totals"], &whole["not_seen"]), (&totals, &json!([])));
    assert_eq!(figures(&whole, "queue-per-client")["queues"], 520);
    assert_eq!(figures(&whole, "no-consumer")["queues"], 504);
    assert_eq!(figures(&whole, "unbounded-backlog")["backlog"], 150);
    assert_eq!(figures(&whole, "idle")["queues"], 526);
    assert_eq!(figures(&whole, "unlimited-prefetch")["consumers"], 20);
    assert_eq!(figures(&whole, "connection-per-consumer")["consumers_alone"], 25);
    let processes = whole["headroom"].as_array().unwrap().iter().find(|room| room["resource"] == "erlang_processes");
    assert_eq!(processes.unwrap()["limit"], 1_048_576.0);
    // The idle `audit` stands for the dead-letter queue that the last group declares.
    let [read, unread, work] = &groups(&workdir, "o/current.toml")[..] else {
        panic!("{}", workdir.read("o/current.toml"))
    };
    assert_eq!(
        [read, unread, work].map(|group| (group.queue_count(), group.consumers.per_queue)),
        [(25, 1), (495, 0), (8, 0)]
    );
    assert_eq!(
        (read.consumers.prefetch, unread.largest_message().0, unread.backlog, work.backlog),
        (0, 300, Some(150), Some(7))
    );
    let scraped = block_on(broker.access.prometheus[0].count_data_lines(&["metrics", "per-object"])).unwrap() as f64;
    assert!((whole["estimated_metric_series"].as_f64().unwrap() / scraped - 1.0).abs() < 0.1, "{scraped}");

    let sampled = audit(&workdir, &format!("{} --sample 500", as_user("watcher")));
    assert_eq!(sampled["totals"], totals);
    assert_eq!(figures(&sampled, "no-consumer")["queues"], 504);
    assert_eq!(figures(&sampled, "unbounded-backlog")["backlog"], 120);
    assert_eq!(figures(&sampled, "unbounded-queues")["queues"], 520);
    assert_says(&sampled["not_seen"].to_string(), "read for 500 of 529 queues");

    let amqp = broker.url_as("watcher", PASSWORD);
    for (arguments, code, words) in [
        (format!("--url {amqp} --management-url http://{proxy} --max-backlog 157"), 0, "backlog 157 157 within"),
        (as_user("watcher") + " --max-connections 24", 1, "connections 25 24 exceeded"),
        (as_user("outsider") + " --max-queues 528", 1, "no permissions in the vhosts of 529 queues"),
        (as_user("outsider") + " --max-bindings 5", 3, "bindings at least 0 5 could not be checked"),
        (as_user("app") + " --max-connections 5", 3, "lacks the monitoring tag"),
        (as_user("nobody"), 3, "check the password"),
    ] {
        let outcome = workdir.queuecost(&format!("inspect {arguments}"));
        let said = outcome.stdout + &outcome.stderr;
        assert_eq!(outcome.code, code, "{said}");
        assert_says(&said, words);
        assert!(!said.contains(PASSWORD));
    }

    let sent = String::from_utf8(record.lock().unwrap().clone()).unwrap();
    assert!(sent.contains("GET /api/queues?page=2&page_size=500"));
    for request in sent.split_terminator("\r\n\r\n") {
        assert!(request.starts_with("GET /api/") && !request.contains("enable_queue_totals"), "{request}");
    }
}

#[test]
#[ignore = "needs a conda client: make test-all"]
fn a_consumer_that_grants_credit_has_no_unlimited_prefetch() {
    let broker = Broker::with(Some("4.2"), "");
    broker.put(&["queues", "/", "orders"], json!({ "durable": true }));
    let (endpoint, login) = (&broker.access.amqp[0], &broker.access.amqp[0].uri.authority.userinfo);
    // RabbitMQ carries an AMQP 1.0 client of its own.
    let attach = format!(
        r#"{{ok, _}} = application:ensure_all_started(amqp10_client),
        spawn(fun() ->
            Login = {{plain, <<"{}">>, <<"{}">>}},
            {{ok, Connection}} = amqp10_client:open_connection(#{{address => "127.0.0.1", port => {}, sasl => Login}}),
            {{ok, Session}} = amqp10_client:begin_session_sync(Connection),
            {{ok, Link}} = amqp10_client:attach_receiver_link(Session, <<"link">>, <<"/queues/orders">>, unsettled),
            ok = amqp10_client:flow_link_credit(Link, 5, never),
            timer:sleep(infinity)
        end)."#,
        login.username, login.password, endpoint.uri.authority.port
    );
    broker.control(&["eval", &attach]);
    eventually("the consumer", || (broker.get(&["consumers"])[0]["prefetch_count"] == 0).then_some(()));
    let audit = audit(&Workdir::with(&[]), &format!("--url {} --management-url {}", broker.url(), broker.management()));
    assert_eq!(audit["totals"]["consumers"], 1);
    assert!(!audit["findings"].to_string().contains("unlimited-prefetch"), "{audit:#}");
}
