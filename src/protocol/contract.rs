//! What the engine asks of every protocol.

use super::output::Output;
use crate::client::{Command, Event};
use crate::error::{Error, Result};
use crate::transport::Endpoint;

/// One connection's side of a protocol.
pub trait Protocol: Send + 'static {
    /// What it must know of its client beyond the endpoint.
    type Session: Send + 'static;

    /// Begins to log in.
    fn new(endpoint: &Endpoint, session: &Self::Session) -> Self;
    fn encode(&mut self, command: Command);
    /// Answers the commands for which this protocol has nothing to ask the broker.
    fn take_answers(&mut self, _events: &mut Vec<Event>) {}
    /// Takes any part of the stream. After an error, the events that came before it still hold.
    fn decode(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> Result<()>;
    fn output(&mut self) -> &mut Output;
    fn waiting_bytes(&self) -> usize;
    /// Adds what it knows to the reason that the connection was lost.
    fn explain(&self, error: Error) -> Error;
}
