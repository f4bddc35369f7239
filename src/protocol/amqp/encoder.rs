//! Turns methods and messages into frames. Those sent for every message are encoded once and patched.

use std::sync::LazyLock;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, FRAME_HEADER_SIZE, FRAME_OVERHEAD, gen_frame};
use amq_protocol::protocol::constants::{FRAME_BODY, FRAME_END};
use amq_protocol::protocol::{AMQPClass, BasicProperties, basic};

use crate::client::{HEAD_BYTES, Publish};
use crate::protocol::output::{LONGEST_PADDING, Output};

pub fn encoded(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(Vec::new().into()).expect("names were validated, and a Vec takes any write").write
}

fn basic_frame(channel: u16, method: basic::AMQPMethod) -> Vec<u8> {
    encoded(&AMQPFrame::Method(channel, AMQPClass::Basic(method)))
}

/// The frames that open every message to one exchange.
struct Publication {
    /// Whether they are persistent, are mandatory and have a priority.
    flags: (bool, bool, bool),
    exchange: String,
    reply_to: Option<String>,
    /// `basic.publish` with an empty key: it ends in the key's length, the flags and the end marker.
    method: Vec<u8>,
    header: Vec<u8>,
}

impl Publication {
    fn fits(&self, message: &Publish) -> bool {
        self.flags == (message.persistent, message.mandatory, message.priority.is_some())
            && (self.exchange.as_str(), self.reply_to.as_deref()) == (message.exchange, message.reply_to)
    }

    fn new(&Publish { channel, exchange, persistent, mandatory, priority, reply_to, .. }: &Publish) -> Self {
        let publish = basic::Publish { exchange: exchange.into(), routing_key: "".into(), mandatory, immediate: false };
        let properties = BasicProperties::default().with_delivery_mode(if persistent { 2 } else { 1 });
        let properties = priority.into_iter().fold(properties, BasicProperties::with_priority);
        let properties = reply_to.into_iter().fold(properties, |all, address| all.with_reply_to(address.into()));
        let header = AMQPContentHeader { class_id: basic::CLASS_ID, body_size: 0, properties };
        Self {
            flags: (persistent, mandatory, priority.is_some()),
            exchange: exchange.to_owned(),
            reply_to: reply_to.map(str::to_owned),
            method: basic_frame(channel, basic::AMQPMethod::Publish(publish)),
            header: encoded(&AMQPFrame::Header(channel, header)),
        }
    }
}

pub struct Encoder {
    pub output: Output,
    pub frame_bytes: u32,
    last_publication: Option<Box<Publication>>,
}

impl Default for Encoder {
    fn default() -> Self {
        Self { output: Output::default(), frame_bytes: Self::LARGEST_FRAME_BYTES, last_publication: None }
    }
}

/// Appends a frame, and gives it back to be patched.
fn copy<'a>(bytes: &'a mut Vec<u8>, parts: &[&[u8]]) -> &'a mut [u8] {
    let start = bytes.len();
    parts.iter().for_each(|part| bytes.extend_from_slice(part));
    &mut bytes[start..]
}

impl Encoder {
    /// RabbitMQ's default, and the most that we agree to.
    pub const LARGEST_FRAME_BYTES: u32 = LONGEST_PADDING as u32;

    pub fn frame(&mut self, frame: &AMQPFrame) {
        self.output.bytes.extend(encoded(frame));
    }

    pub fn method(&mut self, channel: u16, method: AMQPClass) {
        self.frame(&AMQPFrame::Method(channel, method));
    }

    pub fn basic(&mut self, channel: u16, method: basic::AMQPMethod) {
        self.method(channel, AMQPClass::Basic(method));
    }

    pub fn ack(&mut self, channel: u16, tag: u64, multiple: bool) {
        static ACK: LazyLock<Vec<u8>> = LazyLock::new(|| basic_frame(1, basic::AMQPMethod::Ack(basic::Ack::default())));
        let frame = copy(&mut self.output.bytes, &[&ACK]);
        frame[1..3].copy_from_slice(&channel.to_be_bytes());
        // The class and method ids come first.
        frame[FRAME_HEADER_SIZE + 4..][..8].copy_from_slice(&tag.to_be_bytes());
        frame[FRAME_HEADER_SIZE + 12] = multiple.into();
    }

    pub fn publish(&mut self, message: &Publish) {
        let Publish { channel, key, head, size, priority, .. } = *message;
        self.last_publication.take_if(|last| !last.fits(message));
        let publication = self.last_publication.get_or_insert_with(|| Publication::new(message).into());
        let output = &mut self.output;

        let (before_key, after_key) = publication.method.split_at(publication.method.len() - 2);
        let frame = copy(&mut output.bytes, &[before_key, key, after_key]);
        let payload = (frame.len() - FRAME_OVERHEAD) as u32;
        frame[before_key.len() - 1] = key.len() as u8;
        frame[1..3].copy_from_slice(&channel.to_be_bytes());
        frame[3..FRAME_HEADER_SIZE].copy_from_slice(&payload.to_be_bytes());
        // The class id and the weight come first.
        let header = copy(&mut output.bytes, &[&publication.header]);
        header[FRAME_HEADER_SIZE + 4..][..8].copy_from_slice(&(size as u64).to_be_bytes());
        header[1..3].copy_from_slice(&channel.to_be_bytes());
        if let Some(priority) = priority {
            // After the size come the flags and the delivery mode.
            header[FRAME_HEADER_SIZE + 15] = priority;
        }

        let (mut left, mut head) = (size.max(HEAD_BYTES), &head[..]);
        while left > 0 {
            let payload = left.min(self.frame_bytes as usize - FRAME_OVERHEAD);
            copy(&mut output.bytes, &[&[FRAME_BODY], &channel.to_be_bytes(), &(payload as u32).to_be_bytes(), head]);
            output.pad(payload - head.len());
            output.bytes.push(FRAME_END);
            (left, head) = (left - payload, &[]);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::client::Head;

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 40, ..crate::seeded() })]

        #[test]
        fn patched_frames_equal_the_librarys_own_however_the_socket_takes_them(
            messages in prop::collection::vec(("[a-z.]{0,180}", 32..100_000usize, any::<Head>(), any::<u64>()), 1..4),
            channel in 1..=u16::MAX,
            frame_bytes in 4096..20_000u32,
            socket_bytes in 100..30_000usize,
        ) {
            let (mut encoder, mut expected) = (Encoder { frame_bytes, ..Encoder::default() }, Vec::new());
            for (key, size, head, tag) in messages {
                let (mandatory, reply_to) = (tag % 3 == 0, (tag % 5 < 2).then_some("caller"));
                encoder.publish(&Publish { channel, exchange: "out", key: key.as_bytes(), persistent: true, mandatory, priority: None, reply_to, head: &head, size });
                encoder.ack(channel, tag, tag % 2 == 0);

                let publish = basic::Publish { exchange: "out".into(), routing_key: key.into(), mandatory, immediate: false };
                expected.extend(basic_frame(channel, basic::AMQPMethod::Publish(publish)));
                let properties = BasicProperties::default().with_delivery_mode(2);
                let properties = if reply_to.is_some() { properties.with_reply_to("caller".into()) } else { properties };
                expected.extend(encoded(&AMQPFrame::Header(channel, AMQPContentHeader { class_id: 60, body_size: size as u64, properties })));
                let mut body = head.to_vec();
                body.resize(size, 0);
                expected.extend(body.chunks(frame_bytes as usize - 8).flat_map(|chunk| encoded(&AMQPFrame::Body(channel, chunk.to_vec()))));
                expected.extend(basic_frame(channel, basic::AMQPMethod::Ack(basic::Ack { delivery_tag: tag, multiple: tag % 2 == 0 })));
            }
            prop_assert!(encoder.output.written_by(socket_bytes) == expected);
        }
    }
}
