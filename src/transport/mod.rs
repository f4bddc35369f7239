//! Reaching a broker: its address, our login, TCP, TLS and WebSocket.

mod arrival;
mod certificates;
mod endpoint;
mod polled;
mod slow_link;
mod socket;
mod tls;
pub mod websocket;

pub use arrival::{ARRIVALS_ARE_STAMPED, take_arrival};
pub use certificates::Certificates;
pub use endpoint::{Credentials, Endpoint, loopback_sources};
pub use polled::Registration;
pub use slow_link::SlowLink;
pub use socket::{Socket, dial, failure};
pub use tls::TlsFiles;
