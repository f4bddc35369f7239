//! Cuts a stream into packets. Of a message it keeps only the start, so a large one costs no memory.

use mqtt_proto::v5::{Header, PacketType};

use crate::error::{Error, Result};

/// Room for the longest topic, any properties that RabbitMQ adds, and the head of the body.
const KEPT_OF_A_MESSAGE: usize = 1024;
/// No answer to anything that we send is nearly as long.
const LARGEST_ANSWER: usize = 64 << 10;

pub fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::run(format!("the answer is not valid MQTT: {cause}"))
}

#[derive(Default)]
pub struct Framing {
    /// What has been kept of a packet that a read cut short, and how much of it has come.
    partial: Vec<u8>,
    received: usize,
}

/// The length of the packet that starts here, and how much of it is kept. Absent if its header has not all come.
fn lengths(bytes: &[u8]) -> Result<Option<(usize, usize)>> {
    let Header { typ, remaining_len, .. } = match Header::decode(bytes) {
        Err(cause) if cause.is_eof() => return Ok(None),
        header => header.map_err(malformed)?,
    };
    let length = header_bytes(bytes) + remaining_len as usize;
    match typ {
        PacketType::Publish => Ok(Some((length, length.min(KEPT_OF_A_MESSAGE)))),
        _ if length > LARGEST_ANSWER => Err(malformed(format_args!("a {typ:?} packet of {length} bytes"))),
        _ => Ok(Some((length, length))),
    }
}

/// Of a packet whose header is whole. The library's `total_len` is not what its name says.
pub fn header_bytes(packet: &[u8]) -> usize {
    2 + packet[1..].iter().take_while(|byte| **byte >= 0x80).count()
}

impl Framing {
    pub fn is_mid_packet(&self) -> bool {
        self.received > 0
    }

    /// Hands on what is kept of each packet, once all of it has come.
    pub fn feed(&mut self, mut input: &[u8], mut emit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        while !input.is_empty() {
            if self.received == 0
                && let Some((length, kept)) = lengths(input)?.filter(|(length, _)| *length <= input.len())
            {
                emit(&input[..kept])?;
                input = &input[length..];
                continue;
            }
            // Until the header is whole, a byte at a time.
            let (length, kept) = lengths(&self.partial)?.unwrap_or((self.received + 1, usize::MAX));
            let (taken, rest) = input.split_at(input.len().min(length - self.received));
            self.partial.extend(&taken[..taken.len().min(kept - self.partial.len())]);
            (self.received, input) = (self.received + taken.len(), rest);
            if lengths(&self.partial)?.is_some_and(|(length, _)| length == self.received) {
                emit(&std::mem::take(self).partial)?;
            }
        }
        Ok(())
    }
}
