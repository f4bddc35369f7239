//! Serves the latest sample in Prometheus's text format, for watching a long run.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::watch;

use super::terminal;
use crate::error::{Context, Result};
use crate::results::Row;

const CLIENT_DEADLINE: Duration = Duration::from_secs(2);
const LONGEST_REQUEST_BYTES: u64 = 16 << 10;

pub struct Exporter(watch::Sender<String>);

impl Exporter {
    pub fn start(address: SocketAddr) -> Result<Self> {
        let listen = format!("serve metrics on {address}");
        let listener = TcpListener::bind(address).cannot(&listen)?;
        terminal::say(format_args!("serving metrics at http://{}/metrics", listener.local_addr().cannot(&listen)?));
        let (page, latest) = watch::channel(String::new());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let page = latest.borrow().clone();
                let _ = answer(&client, &page);
            }
        });
        Ok(Self(page))
    }

    pub fn update(&self, scenario: &str, rows: &[Row]) {
        self.0.send_replace(page(scenario, rows));
    }
}

/// There is one page, so whatever is asked for gets it.
fn answer(mut client: &TcpStream, page: &str) -> std::io::Result<()> {
    client.set_read_timeout(Some(CLIENT_DEADLINE))?;
    client.set_write_timeout(Some(CLIENT_DEADLINE))?;
    BufReader::new(client.take(LONGEST_REQUEST_BYTES)).lines().map_while(std::io::Result::ok).find(String::is_empty);
    write!(client, "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n")?;
    write!(client, "Content-Length: {}\r\nConnection: close\r\n\r\n{page}", page.len())
}

fn page(scenario: &str, rows: &[Row]) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let mut families = IndexMap::<String, String>::new();
    let mut add = |name: String, labels: &str, value: f64| {
        let family = families.entry(name.clone()).or_insert_with(|| format!("# TYPE queuecost_{name} gauge\n"));
        *family += &format!("queuecost_{name}{{{labels}}} {value}\n");
    };
    for row in rows {
        let labels = format!("scenario=\"{}\",node=\"{}\"", escape(scenario), escape(&row.node));
        row.gauges.iter().for_each(|(gauge, value)| add(gauge.to_string(), &labels, *value));
        row.signals.iter().for_each(|(signal, value)| add(signal.to_string(), &labels, *value));
        add("phase".to_owned(), &format!("{labels},phase=\"{}\"", row.phase), 1.0);
    }
    families.into_values().collect()
}
