//! Opens a stream of bytes to an endpoint, and explains a failure.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};

use super::endpoint::Endpoint;
use super::polled::{PolledSocket, Registration};
use super::slow_link::SlowLink;
use super::websocket;
use crate::error::Error;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// With no `registration`, or behind a slow link, the socket stays tokio's.
pub async fn dial(endpoint: Endpoint, registration: Option<Arc<Registration>>) -> io::Result<Box<dyn Socket>> {
    let tcp = endpoint.dial().await?;
    let tcp: Box<dyn Socket> = match registration {
        _ if endpoint.link != SlowLink::default() => Box::new(endpoint.link.over(tcp)),
        Some(registration) => Box::new(PolledSocket::new(tcp.into_std()?, registration)?),
        None => Box::new(tcp),
    };
    let socket: Box<dyn Socket> = match &endpoint.tls {
        Some(config) => {
            let name = endpoint.host().to_owned().try_into().map_err(io::Error::other)?;
            Box::new(tokio_rustls::TlsConnector::from(config.clone()).connect(name, tcp).await?)
        }
        None => tcp,
    };
    match &endpoint.websocket_path {
        Some(path) => Ok(Box::new(websocket::connect(format!("ws://{endpoint}{path}"), socket).await?)),
        None => Ok(socket),
    }
}

/// A socket's error, with what to do about it.
pub fn failure(cause: io::Error) -> Error {
    let error = Error::run(cause.to_string());
    match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => error.help(
            "give the broker's certificate authority with --tls-ca, and the host name that its certificate holds",
        ),
        Some(rustls::Error::AlertReceived(_)) => {
            error.help("if the broker wants a client certificate, give --tls-cert and --tls-key")
        }
        Some(_) => error.help("check that this is the broker's TLS port: usually 5671, or 8883 for MQTT"),
        None if cause.kind() == io::ErrorKind::ConnectionRefused => {
            error.help("check that the broker runs and listens on this port")
        }
        None if cause.kind() == io::ErrorKind::AddrNotAvailable => {
            error.help("give more local addresses with --source-address")
        }
        None => error,
    }
}
