//! The flags that lead to an existing broker.

use std::net::IpAddr;
use std::path::PathBuf;

use crate::broker::Address;
use crate::transport::{Credentials, TlsFiles};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Existing broker")]
pub struct BrokerFlags {
    /// amqp://user:password@host:5672/vhost, or amqps://. Repeat it for each node of a cluster.
    /// QUEUECOST_USER and QUEUECOST_PASSWORD fill in what it leaves out
    #[arg(long, env = "QUEUECOST_URL", hide_env_values = true)]
    url: Vec<String>,

    /// The management API's base address. With neither this nor --prometheus-url, the usual ports are tried
    #[arg(long, value_name = "URL", env = "QUEUECOST_MANAGEMENT_URL", hide_env_values = true)]
    management_url: Option<String>,

    /// The Prometheus plugin's base address, one for each node
    #[arg(long, value_name = "URL", env = "QUEUECOST_PROMETHEUS_URL", hide_env_values = true)]
    prometheus_url: Vec<String>,

    /// Trust this certificate authority instead of the system's
    #[arg(long, value_name = "PEM", env = "QUEUECOST_TLS_CA")]
    tls_ca: Option<PathBuf>,

    /// A client certificate
    #[arg(long, value_name = "PEM", env = "QUEUECOST_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The client certificate's key
    #[arg(long, value_name = "PEM", env = "QUEUECOST_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// A local address to connect from. Each one adds about 28,000 ports (repeatable)
    #[arg(long, value_name = "IP")]
    source_address: Vec<IpAddr>,
}

/// One variable may hold several addresses, apart by spaces or commas. A password may hold those too.
pub fn each_address(values: &[String]) -> Vec<String> {
    let separator = regex::Regex::new(r"[\s,]+((amqp|http|mqtt|ws)s?://)").expect("the pattern is valid");
    let separated = values.iter().map(|value| separator.replace_all(value.trim(), "\n$1"));
    separated.flat_map(|text| text.lines().map(str::to_owned).collect::<Vec<_>>()).collect()
}

impl BrokerFlags {
    /// Absent if no address of any kind was given.
    pub fn address(&self) -> Option<Address> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let address = Address {
            urls: each_address(&self.url),
            management_url: self.management_url.clone().filter(|url| !url.is_empty()),
            prometheus_urls: each_address(&self.prometheus_url),
            credentials: Credentials { user: variable("QUEUECOST_USER"), password: variable("QUEUECOST_PASSWORD") },
            tls: TlsFiles { ca: self.tls_ca.clone(), identity: self.tls_cert.clone().zip(self.tls_key.clone()) },
            sources: self.source_address.clone(),
            ..Address::default()
        };
        (!address.urls.is_empty() || address.management_url.is_some() || !address.prometheus_urls.is_empty())
            .then_some(address)
    }
}
