//! Reaching a broker that somebody else runs, and making sure that its figures are its own.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use itertools::chain;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::access::Access;
use super::http::{Http, HttpError};
use super::id::random_id;
use crate::engine;
use crate::error::{Error, Result};
use crate::protocol::amqp::Amqp;
use crate::protocol::mqtt::{Mqtt, Session};
use crate::rabbitmq::Server;
use crate::secrets::split_url;
use crate::transport::{Certificates, Credentials, Endpoint, TlsFiles};

const FIRST_CONTACT_DEADLINE: Duration = Duration::from_secs(8);
const GUESS_DEADLINE: Duration = Duration::from_secs(4);

/// Where a broker is: as the user gave it, or as a private one was set up.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Address {
    pub urls: Vec<String>,
    pub mqtt_urls: Vec<String>,
    pub management_url: Option<String>,
    pub prometheus_urls: Vec<String>,
    /// For what the URLs leave out.
    pub credentials: Credentials,
    pub tls: TlsFiles,
    pub sources: Vec<IpAddr>,
    /// What a private broker with TLS shows its clients, and so do its gateways.
    pub certificates: Option<Certificates>,
}

/// A plugin's usual address, on the host that AMQP goes to.
fn beside(endpoint: &Endpoint, plain_port: u16) -> String {
    let (scheme, port) = if endpoint.tls.is_some() { ("https", plain_port - 1) } else { ("http", plain_port) };
    let host = endpoint.host();
    if host.contains(':') { format!("{scheme}://[{host}]:{port}") } else { format!("{scheme}://{host}:{port}") }
}

/// Logs in once at each.
pub(super) async fn greet(endpoints: &[Endpoint]) -> Result<Vec<Server>> {
    try_join_all(endpoints.iter().map(|endpoint| engine::greet::<Amqp>(endpoint, (), FIRST_CONTACT_DEADLINE))).await
}

/// The same by MQTT, each time with a client id that nobody has.
pub async fn greet_mqtt(endpoints: &[Endpoint]) -> Result<()> {
    let greet = |endpoint| {
        let session = Session::passing(format!("queuecost-{}", random_id()));
        engine::greet::<Mqtt>(endpoint, session.into(), FIRST_CONTACT_DEADLINE)
    };
    try_join_all(endpoints.iter().map(greet)).await.map(drop)
}

/// A broker that somebody else runs, and the terms of using it.
#[derive(Debug, Clone)]
pub struct Existing {
    pub address: Address,
    /// Opens the name of whatever is created there.
    pub prefix: String,
    pub allow_alarms: bool,
}

impl Address {
    pub fn endpoints(&self) -> Result<Vec<Endpoint>> {
        let parse = |url: &String| {
            let mut endpoint = Endpoint::parse(url, &self.credentials, &self.tls)?;
            endpoint.sources.clone_from(&self.sources);
            Ok(endpoint)
        };
        self.urls.iter().map(parse).collect()
    }

    /// The MQTT listeners with a WebSocket, or those without, in this vhost.
    pub fn mqtt_endpoints(&self, websocket: bool, vhost: &str) -> Result<Vec<Endpoint>> {
        let amqp = self.endpoints()?.remove(0).in_vhost(vhost);
        let mut listeners =
            self.mqtt_urls.iter().map(|url| amqp.mqtt_at(url, &self.tls)).collect::<Result<Vec<_>>>()?;
        listeners.retain(|listener| listener.websocket_path.is_some() == websocket);
        if listeners.is_empty() {
            let (kind, plugin, example) = match websocket {
                true => ("MQTT over WebSocket", "rabbitmq_web_mqtt", "ws://HOST:15675/ws"),
                false => ("MQTT", "rabbitmq_mqtt", "mqtt://HOST:1883"),
            };
            return Err(Error::input(format!("{kind} needs the address of the broker's {plugin} plugin"))
                .help(format!("enable the plugin, and add --mqtt-url {example}")));
        }
        Ok(listeners)
    }

    /// An HTTP address logs in as AMQP does, except that a login kept under TLS never goes out in the clear. An
    /// address that names a user of its own asks for that.
    pub fn http(&self, address: &str, amqp: &[Endpoint]) -> Result<Http> {
        let or_guest = |part: &Option<String>| part.clone().or(Some("guest".into()));
        let given =
            Credentials { user: or_guest(&self.credentials.user), password: or_guest(&self.credentials.password) };
        let (scheme, user, _) = split_url(address.trim());
        let weaker = amqp.iter().any(|endpoint| endpoint.tls.is_some()) && !scheme.eq_ignore_ascii_case("https://");
        let fallback = match amqp.first() {
            Some(_) if weaker && user.is_none() => Credentials::default(),
            Some(endpoint) if !weaker => endpoint.credentials(),
            _ => given,
        };
        Http::new(address, &fallback, &self.tls)
    }

    /// Whether any connection would use the TLS files.
    pub fn uses_tls(&self) -> bool {
        let addresses = chain!(&self.urls, &self.mqtt_urls, &self.management_url, &self.prometheus_urls);
        addresses.map(|url| split_url(url.trim()).0.to_lowercase()).any(|scheme| scheme.ends_with("s://"))
    }

    /// Connects once to every address. With no HTTP address given, the usual ports are tried.
    pub async fn reach(&self) -> Result<Access> {
        let amqp = self.endpoints()?;
        let servers = greet(&amqp).await?;
        let server = servers[0].clone();
        let cluster = &server.cluster_name;
        if let Some(other) = servers.iter().map(|other| &other.cluster_name).find(|other| *other != cluster) {
            return Err(Error::run(format!("the URLs lead to two clusters, {cluster} and {other}")));
        }

        let guessed = self.management_url.is_none() && self.prometheus_urls.is_empty();
        let (management, prometheus) = if guessed {
            (Some(beside(&amqp[0], 15672)), amqp.iter().map(|endpoint| beside(endpoint, 15692)).collect())
        } else {
            (self.management_url.clone(), self.prometheus_urls.clone())
        };
        let open = |address: &String| self.http(address, &amqp);
        let management = management.iter().map(open).collect::<Result<Vec<_>>>()?;
        let prometheus = prometheus.iter().map(open).collect::<Result<Vec<_>>>()?;
        let brief = |http: &Http| if guessed { http.with_deadline(GUESS_DEADLINE) } else { http.clone() };
        let (managed, scraped) = tokio::join!(
            join_all(management.iter().map(|http| cluster_of_management(brief(http)))),
            join_all(prometheus.iter().map(|http| cluster_of_prometheus(brief(http)))),
        );

        let mut notes = Vec::new();
        let mut keep = |sources: Vec<Http>, answers: Vec<Membership>| {
            let mut kept = Vec::new();
            for (http, answer) in sources.into_iter().zip(answers) {
                match check_membership(&http, answer, cluster, guessed) {
                    Ok(()) => kept.push(http),
                    Err(failure) if failure.misconfigured && !guessed => return Err(failure.error),
                    Err(failure) => notes.push(failure.error.to_string()),
                }
            }
            Ok(kept)
        };
        let management = keep(management, managed)?.pop();
        let prometheus = keep(prometheus, scraped)?;
        Ok(Access { amqp, management, prometheus, server, notes })
    }
}

/// The cluster that a source of figures belongs to, if it says.
type Membership = Result<Option<String>, HttpError>;

fn check_membership(http: &Http, answer: Membership, cluster: &str, guessed: bool) -> Result<(), HttpError> {
    let message = match answer? {
        Some(other) if other != cluster => format!("{http} belongs to {other}, not to {cluster}"),
        None if guessed => format!("{http} does not say which broker it belongs to"),
        _ => return Ok(()),
    };
    Err(HttpError { status: None, misconfigured: true, error: Error::run(message) })
}

async fn cluster_of_management(http: Http) -> Membership {
    let overview: Value = http.json(&["api", "overview"], &[("disable_stats", "true")]).await?;
    Ok(overview["cluster_name"].as_str().map(str::to_owned))
}

async fn cluster_of_prometheus(http: Http) -> Membership {
    let text = http.text(&["metrics", "detailed"], &[("family", "node_metrics")]).await?;
    let scrape = prometheus_parse::Scrape::parse(text.lines().map(|line| Ok(line.to_owned())));
    let mut samples = scrape.iter().flat_map(|scrape| &scrape.samples);
    Ok(samples.find_map(|sample| sample.labels.get("rabbitmq_cluster")).map(str::to_owned))
}
