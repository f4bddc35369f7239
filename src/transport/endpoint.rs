//! Where a broker listens, and who we are to it.

use std::fmt;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use amq_protocol::uri::{AMQPScheme, AMQPUri, AMQPUserInfo};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use rustls::ClientConfig;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::OnceCell;

use super::slow_link::SlowLink;
use super::tls::TlsFiles;
use crate::error::{Error, Result};
use crate::secrets::{split_url, without_password};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Credentials {
    pub user: Option<String>,
    pub password: Option<String>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

/// Whether what stands before the last `@` can be read as a host, with that `@` in the vhost or the query.
fn is_ambiguous(user: &str) -> bool {
    user.split_once(['/', '?', '#']).is_some_and(|(authority, _)| {
        let port = authority.split_once(':').map(|(_, port)| port);
        authority.contains(['@', '[']) || port.is_none_or(|port| port.bytes().all(|digit| digit.is_ascii_digit()))
    })
}

impl Credentials {
    /// Takes the credentials out of a URL, filling in from `self` what it leaves out.
    pub fn take_from(&self, url: &str) -> Result<(Self, String)> {
        let (scheme, user, rest) = split_url(url.trim());
        if user.is_some_and(is_ambiguous) {
            // Any part of it may be the password, so none is shown.
            return Err(Error::input(
                "a URL has an `@` after a `/`, `?` or `#`, so there is no telling which host it names",
            )
            .help("write `@` as %40 in the vhost, and `/`, `?` and `#` as %2F, %3F and %23 in the password"));
        }
        let mut parts = user
            .into_iter()
            .flat_map(|user| user.splitn(2, ':'))
            .map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
        let found = Self { user: parts.next().or(self.user.clone()), password: parts.next().or(self.password.clone()) };
        Ok((found, format!("{scheme}{rest}")))
    }
}

/// Refuses what a URL asks for and would not get.
fn check_query(bare: &str) -> Result<()> {
    let taken = |pair: &&str| {
        pair.starts_with("heartbeat=")
            || ["", "auth_mechanism=plain", "auth_mechanism=external"].contains(&pair.to_lowercase().as_str())
    };
    match bare.split_once('?').and_then(|(_, query)| query.split('&').find(|pair| !taken(pair))) {
        Some(pair) => Err(Error::input(format!(
            "the URL's parameter `{}` is not supported",
            pair.split('=').next().unwrap_or(pair)
        ))
        .help(
            "a URL takes heartbeat, and auth_mechanism as plain or external; give certificates with the --tls flags",
        )),
        None if bare.contains('#') => Err(Error::input("an AMQP URL cannot hold a `#`").help("write it as %23")),
        None => Ok(()),
    }
}

/// Past half of an address's ports, Linux searches long for each free one. There all of 127.0.0.0/8 is loopback.
pub fn loopback_sources(connections: u64) -> Vec<IpAddr> {
    const CONNECTIONS_PER_SOURCE: u64 = 12_000;
    let needed = cfg!(target_os = "linux") && connections > CONNECTIONS_PER_SOURCE;
    let hosts = 1..=if needed { connections.div_ceil(CONNECTIONS_PER_SOURCE) as u8 } else { 0 };
    hosts.map(|host| IpAddr::from([127, 0, 0, host])).collect()
}

#[derive(Clone)]
pub struct Endpoint {
    /// The host, the port, the login and the vhost, whatever the protocol.
    pub uri: AMQPUri,
    pub tls: Option<Arc<ClientConfig>>,
    pub websocket_path: Option<String>,
    pub link: SlowLink,
    /// Local addresses to connect from, in turn. Each has its own range of ports.
    pub sources: Vec<IpAddr>,
    next_source: Arc<AtomicUsize>,
    addresses: Arc<OnceCell<Vec<SocketAddr>>>,
}

impl Endpoint {
    pub fn parse(url: &str, fallback: &Credentials, tls: &TlsFiles) -> Result<Self> {
        let (credentials, bare) = fallback.take_from(url)?;
        check_query(&bare)?;
        let mut uri: AMQPUri = bare.parse().map_err(|cause| {
            Error::input(format!("`{}` is not an AMQP URL: {cause}", without_password(url)))
                .help("write amqp://user:password@host:5672/vhost")
        })?;
        let or_guest = |part: Option<String>| part.unwrap_or_else(|| "guest".into());
        uri.authority.userinfo =
            AMQPUserInfo { username: or_guest(credentials.user), password: or_guest(credentials.password) };
        // To the letter a lone slash names the empty vhost, which nobody means.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        if uri.vhost.len() > 255 {
            return Err(Error::input("the vhost's name is above the limit of 255 bytes"));
        }
        let tls = (uri.scheme == AMQPScheme::AMQPS).then(|| tls.config(true)).transpose()?;
        let (link, next_source, addresses) = Default::default();
        Ok(Self { uri, tls, websocket_path: None, link, sources: Vec::new(), next_source, addresses })
    }

    /// An MQTT listener of the same broker. It has this endpoint's vhost, and its login unless the URL has one.
    pub fn mqtt_at(&self, url: &str, tls: &TlsFiles) -> Result<Self> {
        let (credentials, bare) = self.credentials().take_from(url)?;
        let refusal = |fault: &str| Error::input(format!("`{}` {fault}", without_password(url)));
        let not_mqtt = || refusal("is not an MQTT address").help("write mqtt://host:1883, mqtts://, ws:// or wss://");
        let parsed = Url::parse(&bare).map_err(|_| not_mqtt())?;
        let (usual_port, secure, websocket) = match parsed.scheme() {
            "mqtt" => (1883, false, false),
            "mqtts" => (8883, true, false),
            "ws" => (80, false, true),
            "wss" => (443, true, true),
            _ => return Err(not_mqtt()),
        };
        let path = Some(parsed.path()).filter(|path| !["", "/"].contains(path));
        if parsed.query().or(parsed.fragment()).or(path.filter(|_| !websocket)).is_some() {
            return Err(refusal("cannot take a vhost or a query").help("the run uses a vhost of its own"));
        }
        if self.tls.is_some() && !secure && split_url(url).1.is_none() {
            let help = "use mqtts:// or wss://, or put a login in this URL";
            return Err(refusal("would send the login of amqps:// in the clear").help(help));
        }
        let (scheme, host) = (if secure { "amqps" } else { "amqp" }, parsed.host_str().ok_or_else(not_mqtt)?);
        let place = format!("{scheme}://{host}:{}", parsed.port().unwrap_or(usual_port));
        let websocket_path = websocket.then(|| path.unwrap_or("/ws").to_owned());
        let listener = Self::parse(&place, &credentials, tls)?.in_vhost(&self.uri.vhost);
        Ok(Self { websocket_path, sources: self.sources.clone(), ..listener })
    }

    pub fn in_vhost(&self, vhost: &str) -> Self {
        let mut moved = self.clone();
        vhost.clone_into(&mut moved.uri.vhost);
        moved
    }

    pub fn behind(&self, link: SlowLink) -> Self {
        Self { link, ..self.clone() }
    }

    /// Without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.uri.authority.host.trim_matches(['[', ']'])
    }

    pub fn credentials(&self) -> Credentials {
        let AMQPUserInfo { username, password } = self.uri.authority.userinfo.clone();
        Credentials { user: Some(username), password: Some(password) }
    }

    pub(super) async fn dial(&self) -> io::Result<TcpStream> {
        let lookup = || async {
            io::Result::Ok(tokio::net::lookup_host((self.host(), self.uri.authority.port)).await?.collect())
        };
        let source = self.sources.get(self.next_source.fetch_add(1, Ordering::Relaxed) % self.sources.len().max(1));
        let mut outcome = Err(io::Error::other("the host has no address of the source address's family"));
        for address in self.addresses.get_or_try_init(lookup).await? {
            if source.is_some_and(|source| source.is_ipv4() != address.is_ipv4()) {
                continue;
            }
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_nodelay(true)?;
            if self.link.bytes_per_s.is_some() {
                socket.set_recv_buffer_size(SlowLink::RECEIVE_BUFFER_BYTES)?;
            }
            if let Some(source) = source {
                socket.bind(SocketAddr::new(*source, 0))?;
            }
            outcome = socket.connect(*address).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, port) = (self.host(), self.uri.authority.port);
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_passwords_are_read_whole_and_never_shown() {
        for (typed, meant) in [("p@ss", "p@ss"), ("100%", "100%"), ("p%40ss%25", "p@ss%"), ("x2/a#b?c:d", "x2/a#b?c:d")]
        {
            let url = format!("amqp://me:{typed}@broker:5673/");
            let endpoint = Endpoint::parse(&url, &Credentials::default(), &TlsFiles::default()).unwrap();
            assert_eq!(endpoint.uri.authority.userinfo.password, meant);
            assert_eq!((endpoint.to_string().as_str(), endpoint.uri.vhost.as_str()), ("broker:5673", "/"));
            assert_eq!(without_password(&url), "amqp://me@broker:5673/");
        }
    }

    #[test]
    fn a_url_is_followed_to_the_letter_or_refused() {
        let parse = |url| Endpoint::parse(url, &Credentials::default(), &TlsFiles::default());
        for (url, cause) in [
            ("amqp://me:s3cret@broker/team@prod", "which host"),
            ("amqp://broker/team@prod", "which host"),
            ("amqp://broker:5672/team@prod", "which host"),
            ("amqp://broker/v?password=s3cret", "`password` is not supported"),
            ("amqp://broker/v?heartbeat=5&cacertfile=ca.pem", "`cacertfile` is not supported"),
            ("amqp://broker/v?auth_mechanism=amqplain", "`auth_mechanism` is not supported"),
            ("amqp://broker/v#1", "cannot hold"),
        ] {
            let error = parse(url).err().expect(url).to_string();
            assert!(error.contains(cause) && !error.contains("s3cret"), "{url}: {error}");
        }
        let followed = parse("amqp://me:p@broker/team%40prod?heartbeat=5").unwrap();
        assert_eq!(
            (followed.host(), followed.uri.vhost.as_str(), followed.uri.query.heartbeat),
            ("broker", "team@prod", Some(5))
        );
    }

    #[test]
    fn an_mqtt_address_borrows_the_login_and_never_weakens_it() {
        let amqp = |url| Endpoint::parse(url, &Credentials::default(), &TlsFiles::default()).unwrap();
        let (plain, files) = (amqp("amqp://me:s3cret@broker/v"), TlsFiles::default());
        let tcp = plain.mqtt_at("mqtt://[::1]", &files).unwrap();
        assert_eq!((tcp.to_string().as_str(), tcp.credentials()), ("[::1]:1883", plain.credentials()));
        let web = plain.mqtt_at("ws://you:p%40ss@web:15675", &files).unwrap();
        assert_eq!((web.websocket_path.as_deref(), web.credentials().password.as_deref()), (Some("/ws"), Some("p@ss")));
        for (from, url, cause) in [
            (&plain, "amqp://me:s3cret@broker", "not an MQTT address"),
            (&plain, "mqtt://broker/vhost", "cannot take a vhost"),
            (&Endpoint { tls: files.config(false).ok(), ..plain.clone() }, "mqtt://broker", "in the clear"),
        ] {
            let error = from.mqtt_at(url, &files).err().expect(url).to_string();
            assert!(error.contains(cause) && !error.contains("s3cret"), "{error}");
        }
    }

    #[test]
    fn the_environment_fills_in_what_the_url_leaves_out() {
        let environment = Credentials { user: Some("env".into()), password: Some("secret".into()) };
        let (found, bare) = environment.take_from("amqp://me@broker/v").unwrap();
        assert_eq!(
            (found.user.as_deref(), found.password.as_deref(), bare.as_str()),
            (Some("me"), Some("secret"), "amqp://broker/v")
        );
    }
}
