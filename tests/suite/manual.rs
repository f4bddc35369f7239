//! The docs, the help and the published schemas say what the product does.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use queuecost::results::{Gauge, Timing, metric};
use queuecost::scenario::{bundled, schema};
use regex::Regex;
use serde_json::Value;
use strum::IntoEnumIterator;

use crate::fixture::queuecost;

const DEFINITIONS: &str = r#"{"queues":[{"name":"orders","vhost":"/","durable":true}],"exchanges":[],"bindings":[]}"#;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(path: &str) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

fn assert_published(path: &str, expected: &str) {
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        fs::write(root().join(path), expected).unwrap();
    }
    assert!(read(path) == expected, "{path} is out of date: run this test with UPDATE_SCHEMAS=1");
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .chain(["README.md", "results/README.md"].map(|page| root().join(page)))
        .filter(|path| path.extension().is_some_and(|end| end == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    Regex::new(&format!("(?s)```{language}\n(.*?)```"))
        .unwrap()
        .captures_iter(page)
        .map(|block| block.get(1).unwrap().as_str())
        .collect()
}

fn key_row(key: &str, schema: &Value) -> String {
    let default = match &schema["default"] {
        _ if schema["properties"].is_object() => {
            if schema["default"].is_null() {
                "off".to_owned()
            } else {
                String::new()
            }
        }
        Value::Null => "unset".to_owned(),
        value if [r#""""#, "{}", "[]"].contains(&value.to_string().as_str()) => "empty".to_owned(),
        value => format!("`{}`", value.to_string().trim_end_matches(".0")),
    };
    let limit = match (schema["enum"].as_array(), schema["minimum"].as_f64().zip(schema["maximum"].as_f64())) {
        (Some(choices), _) => {
            choices.iter().filter_map(Value::as_str).map(|choice| format!("`{choice}`")).collect::<Vec<_>>().join(", ")
        }
        (_, Some((min, max))) => format!("{min} to {max}"),
        _ if schema["format"] == "duration-with-unit" => "30 days".to_owned(),
        _ => String::new(),
    };
    let name = if schema["properties"].is_object() { format!("**`[{key}]`**") } else { format!("`{key}`") };
    format!(
        "| {name} | {default} | {limit} | {} |\n",
        schema["description"].as_str().unwrap_or_else(|| panic!("{key} has no description"))
    )
}

#[test]
fn the_key_table_and_the_schema_are_the_codes_own() {
    assert_published("docs/schemas/scenario.schema.json", &format!("{:#}\n", schema::json_schema()));
    let rows: String = schema::keys().iter().map(|(key, schema)| key_row(key, schema)).collect();
    let table =
        format!("<!-- keys -->\n| Key | Default | Limit | Meaning |\n|---|---|---|---|\n{rows}<!-- end of keys -->");
    assert_published(
        "docs/scenarios.md",
        &Regex::new("(?s)<!-- keys -->.*<!-- end of keys -->")
            .unwrap()
            .replace(&read("docs/scenarios.md"), regex::NoExpand(&table)),
    );
}

#[test]
fn every_scenario_and_metric_is_documented() {
    let (scenarios, method, listed) =
        (read("docs/scenarios.md"), read("docs/method.md"), queuecost("scenarios").ends_with(0).stdout);
    assert_eq!(fs::read_dir(root().join("scenarios")).unwrap().count(), bundled::ALL.len());
    assert!(bundled::ALL.iter().all(|(name, _)| scenarios.contains(&format!("`{name}`")) && listed.contains(name)));
    for metric in metric::all() {
        let name = metric.to_string();
        let (family, member) = name.split_once('.').unwrap();
        let named = if Timing::iter().any(|timing| timing.to_string() == family) {
            family
        } else if family == "messages" || Gauge::iter().any(|gauge| gauge.to_string() == member) {
            member
        } else {
            &name
        };
        assert!(method.contains(&format!("{named}`")), "{name} is not in docs/method.md");
    }
}

#[test]
fn every_link_and_every_scenario_in_the_docs_is_good() {
    let link = Regex::new(r"\]\(([^)#:]+)[)#]").unwrap();
    for (path, page) in pages() {
        for target in link.captures_iter(&page) {
            assert!(path.with_file_name(&target[1]).exists(), "{}: {}", path.display(), &target[1]);
        }
        blocks(&page, "toml")
            .into_iter()
            .for_each(|scenario| drop(queuecost("check it.toml").file("it.toml", scenario).ends_with(0)));
    }
}

/// Commands that need no broker run as shown. One that measures runs as far as needing a broker,
/// which shows that its flags and scenarios are right; the other modules take each verb further.
#[test]
fn the_commands_that_the_docs_and_the_help_show_are_accepted() {
    let verbs = [
        "",
        "advise",
        "run",
        "check",
        "scenarios",
        "report",
        "compare",
        "plan",
        "search",
        "inspect",
        "clean",
        "completions",
        "man",
    ];
    let helps = verbs.map(|verb| queuecost(&format!("{verb} --help")).ends_with(0).stdout);
    assert!(helps.iter().all(|help| help.contains("Examples:")));
    let pages = pages();
    let lines = pages
        .iter()
        .flat_map(|(_, page)| blocks(page, "sh"))
        .chain(helps.iter().map(String::as_str))
        .flat_map(str::lines);
    let commands: Vec<_> = lines
        .filter_map(|line| line.trim().strip_prefix("queuecost "))
        .map(|command| command.split(['>', '#']).next().unwrap())
        .collect();
    assert!(commands.len() > 30);
    let empty = tempfile::tempdir().unwrap();
    let (comparison, address) = (read("results/default-comparison/run.json"), Regex::new(r"://\S+").unwrap());
    let sizes = serde_json::to_string(&crate::plan_report::two_designs()).unwrap();
    let private_only = Regex::new(r"broker\.(version|memory)=").unwrap();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for command in commands {
        // Whatever host an example names, it is pointed at a closed port here.
        let mut local = address.replace_all(command, format!("://{closed}")).into_owned();
        let refits = command.starts_with("plan results/");
        let measures = !refits && ["run", "plan", "search"].iter().any(|verb| command.starts_with(verb));
        if measures && !local.contains("--url") {
            local = format!("{} --url amqp://{closed}", private_only.replace_all(&local, "description="));
        }
        if command.starts_with("advise") {
            local += " --set load.rate=max";
        }
        let saved = if command.starts_with("plan") { &sizes } else { &comparison };
        let mut invocation = queuecost(&local).env("XDG_CACHE_HOME", empty.path().display());
        for word in command.split_whitespace().skip(1) {
            let path = invocation.folder.path().join(word);
            let input = match word {
                _ if word.ends_with(".toml") => Some((path, bundled::text("ci-smoke").unwrap())),
                _ if word.ends_with(".json") => Some((path, DEFINITIONS)),
                _ if (word.starts_with("results/") || ["baseline", "candidate"].contains(&word))
                    && !command.contains(&format!("--out {word}")) =>
                {
                    Some((path.join("run.json"), saved.as_str()))
                }
                _ => None,
            };
            input.inspect(|(path, contents)| {
                fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, contents)).unwrap()
            });
        }
        invocation.command.stdin(Stdio::null());
        let ended = invocation.start().wait();
        let reached_its_input = ["refused", "open files", "budget", "does not fit", "add --mqtt-url", "runs flat out"]
            .iter()
            .any(|sign| (ended.stderr.clone() + &ended.stdout).contains(sign));
        assert!(ended.code == Some(0) || reached_its_input, "queuecost {command}\n{}", ended.stderr);
    }
}

/// Whether `opened` has all that `saved` has. It may have further keys.
fn holds(opened: &Value, saved: &Value) -> bool {
    match (opened, saved) {
        (Value::Object(opened), Value::Object(saved)) => {
            saved.iter().all(|(key, saved)| opened.get(key).is_some_and(|opened| holds(opened, saved)))
        }
        (Value::Array(opened), Value::Array(saved)) => {
            opened.len() == saved.len() && opened.iter().zip(saved).all(|(opened, saved)| holds(opened, saved))
        }
        _ => opened == saved,
    }
}

#[test]
fn the_saved_runs_of_the_first_format_still_open_whole() {
    for file in ["tests/saved/format-1/default-comparison.json", "tests/saved/format-1/backlog-54k.json"] {
        let saved: Value = serde_json::from_str(&read(file)).unwrap();
        assert_eq!(saved["format_version"], 1);
        let opened = serde_json::to_value(queuecost::results::open(&root().join(file)).unwrap()).unwrap();
        assert!(holds(&opened, &saved), "{file}");
        queuecost("report run.json --out rebuilt").file("run.json", read(file)).ends_with(0);
    }
}

/// The kubelet cuts a line into records of 16 KiB, and its `--tail` counts records.
#[test]
fn the_kubernetes_page_fetches_the_whole_of_the_last_line() {
    let page = read("docs/kubernetes.md");
    let command = page.lines().find(|line| line.starts_with("kubectl logs")).unwrap();
    assert!(command.contains("--tail=-1 ") && command.ends_with("| tail -n 1 > run.json"), "{command}");
}

#[test]
fn completions_and_the_man_page_know_every_flag() {
    assert!(queuecost("completions bash").ends_with(0).stdout.contains("--allow-alarms"));
    let page = queuecost("man").ends_with(0).stdout;
    assert!(page.contains(".TH queuecost 1") && page.contains(".SH PLAN") && page.contains(r"\-\-allow\-alarms"));
}

#[test]
fn colour_can_be_turned_off_and_a_closed_pipe_is_no_error() {
    let forced = || queuecost("check nothing").env("CLICOLOR_FORCE", 1);
    assert!(
        forced().ends_with(2).stderr.contains('\x1b')
            && !forced().env("NO_COLOR", 1).ends_with(2).stderr.contains('\x1b')
    );

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut invocation = queuecost("scenarios --schema");
    let output = invocation.command.stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
