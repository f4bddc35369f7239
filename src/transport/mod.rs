//! Reaching a broker: its address, our login, TCP, TLS and WebSocket.

mod certificates;
mod endpoint;
mod socket;
mod tls;
pub mod websocket;

pub use certificates::Certificates;
pub use endpoint::{Credentials, Endpoint, loopback_sources};
pub use socket::{Socket, dial, failure};
pub use tls::TlsFiles;
