//! Cuts a stream into packets. Of a message it keeps only the start, so a large one costs no memory.

use mqtt_proto::v5::Header;

use crate::error::{Error, Result};

/// A packet's first byte: its type, and the flags of a message.
pub const TYPE: u8 = 0xf0;
pub const PUBLISH: u8 = 0x30;
pub const PUBACK: u8 = 0x40;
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

/// Takes a length of up to four bytes off the front. Each has seven bits of it, the lowest first.
pub fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    let digits = bytes.split_off(..=bytes.iter().take(4).position(|byte| *byte < 0x80)?)?;
    Some(digits.iter().rfold(0, |length, byte| length << 7 | usize::from(byte & 0x7f)))
}

/// The length of the packet that starts here, and how much of it is kept. Absent if its header has not all come.
fn lengths(bytes: &[u8]) -> Result<Option<(usize, usize)>> {
    let Some((&first, mut rest)) = bytes.split_first() else { return Ok(None) };
    let length = take_length(&mut rest).map(|remaining| bytes.len() - rest.len() + remaining);
    match length {
        Some(length) if first & TYPE == PUBLISH => Ok(Some((length, length.min(KEPT_OF_A_MESSAGE)))),
        Some(length @ ..=LARGEST_ANSWER) if first == PUBACK => Ok(Some((length, length))),
        _ => match (Header::decode(bytes), length) {
            (Err(cause), _) if !cause.is_eof() => Err(malformed(cause)),
            (Ok(Header { typ, .. }), Some(length)) if length > LARGEST_ANSWER => {
                Err(malformed(format_args!("a {typ:?} packet of {length} bytes")))
            }
            _ => Ok(length.map(|length| (length, length))),
        },
    }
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
