//! Turns bytes into methods and messages. Of a body it keeps only the head, so a large message costs no memory.

use amq_protocol::frame::{AMQPFrame, FRAME_HEADER_SIZE, FRAME_OVERHEAD, frame_len, parse_frame};
use amq_protocol::protocol::constants::{FRAME_BODY, FRAME_END, FRAME_HEADER, FRAME_METHOD};
use amq_protocol::protocol::{AMQPClass, basic};

use crate::client::{Delivery, HEAD_BYTES, Head};

/// No broker sends a larger frame, so whatever claims to be one is not AMQP.
const LARGEST_FRAME_BYTES: u64 = 16 << 20;

/// The class and method ids of `basic.deliver` and `basic.ack`.
const DELIVER: [u8; 4] = [0, 60, 0, 60];
const ACK: [u8; 4] = [0, 60, 0, 80];
/// The flag of `reply-to`, in the first byte of a header's properties.
const HAS_REPLY_TO: u8 = 0b10;

/// Reads `basic.deliver` in place. The library would allocate its three names for every message.
fn parse_delivery(arguments: &[u8]) -> Option<Delivery> {
    let (consumer, rest) = split_name(arguments)?;
    let (tag, rest) = rest.split_first_chunk()?;
    let (flags, rest) = rest.split_first()?;
    let (exchange, rest) = split_name(rest)?;
    let (key, _) = split_name(rest)?;
    Some(Delivery {
        tag: u64::from_be_bytes(*tag),
        consumer: number(consumer).unwrap_or(0),
        redelivered: flags & 1 == 1,
        by_default_exchange: exchange.is_empty(),
        key_number: number(key),
        reply_to: None,
    })
}

fn number<T: std::str::FromStr>(name: &[u8]) -> Option<T> {
    name.first().filter(|first| first.is_ascii_digit()).and_then(|_| str::from_utf8(name).ok()?.parse().ok())
}

/// A short string, and what follows it.
fn split_name(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first()?;
    rest.split_at_checked(usize::from(*length))
}

#[derive(Debug, Clone, PartialEq)]
pub enum Incoming {
    Method(u16, AMQPClass),
    Delivered(u16, Delivery, Head),
    Returned(Head),
}

#[derive(Debug, PartialEq)]
pub struct NotAmqp;

/// A message whose body has not all arrived.
struct Content {
    channel: u16,
    delivery: Option<Delivery>,
    head: Head,
    received: u64,
    size: Option<u64>,
}

#[derive(Default)]
pub struct Decoder {
    /// The start of a frame that a read cut short.
    partial: Vec<u8>,
    /// Bytes of the current body frame to pass over, its end marker included.
    skip: usize,
    contents: Vec<Content>,
}

/// How many bytes of the frame at the start of `bytes` must be seen to act on it.
fn wanted(bytes: &[u8]) -> Result<usize, NotAmqp> {
    match frame_len(bytes) {
        Err(_) => Ok(FRAME_HEADER_SIZE),
        Ok(length) if length > LARGEST_FRAME_BYTES => Err(NotAmqp),
        Ok(length) if bytes[0] == FRAME_BODY => Ok((length as usize - 1).min(FRAME_HEADER_SIZE + HEAD_BYTES)),
        Ok(length) => Ok(length as usize),
    }
}

impl Decoder {
    pub fn feed(&mut self, mut input: &[u8], emit: &mut impl FnMut(Incoming)) -> Result<(), NotAmqp> {
        while !input.is_empty() {
            let used = if self.skip > 0 {
                self.pass_over(input, emit)?
            } else if self.partial.is_empty() && wanted(input)? <= input.len() {
                let length = wanted(input)?;
                self.frame(&input[..length], emit)?;
                length
            } else {
                let length = (wanted(&self.partial)? - self.partial.len()).min(input.len());
                self.partial.extend(&input[..length]);
                if wanted(&self.partial)? == self.partial.len() {
                    let whole = std::mem::take(&mut self.partial);
                    self.frame(&whole, emit)?;
                }
                length
            };
            input = &input[used..];
        }
        Ok(())
    }

    fn pass_over(&mut self, input: &[u8], emit: &mut impl FnMut(Incoming)) -> Result<usize, NotAmqp> {
        let length = self.skip.min(input.len());
        self.skip -= length;
        if self.skip == 0 {
            if input[length - 1] != FRAME_END {
                return Err(NotAmqp);
            }
            self.emit_finished(emit);
        }
        Ok(length)
    }

    fn content(&mut self, channel: u16) -> Result<&mut Content, NotAmqp> {
        self.contents.iter_mut().find(|content| content.channel == channel).ok_or(NotAmqp)
    }

    /// A confirm and the three frames of a delivery are read in place. All others go through the library.
    fn frame(&mut self, bytes: &[u8], emit: &mut impl FnMut(Incoming)) -> Result<(), NotAmqp> {
        let (&[kind, high, low, ..], rest) = bytes.split_first_chunk::<FRAME_HEADER_SIZE>().ok_or(NotAmqp)?;
        let channel = u16::from_be_bytes([high, low]);
        match (kind, rest) {
            (FRAME_METHOD, [method @ .., FRAME_END]) if let Some(arguments) = method.strip_prefix(&DELIVER) => {
                self.begin(channel, Some(parse_delivery(arguments).ok_or(NotAmqp)?))
            }
            (FRAME_METHOD, [method @ .., flags, FRAME_END]) if let Some(tag) = method.strip_prefix(&ACK) => {
                let delivery_tag = u64::from_be_bytes(tag.try_into().map_err(|_| NotAmqp)?);
                let ack = basic::AMQPMethod::Ack(basic::Ack { delivery_tag, multiple: flags & 1 == 1 });
                emit(Incoming::Method(channel, AMQPClass::Basic(ack)));
            }
            // The class id and the weight come before the size, and the properties after it.
            (FRAME_HEADER, [_, _, _, _, size @ .., FRAME_END]) => {
                let (content, (size, properties)) = (self.content(channel)?, size.split_first_chunk().ok_or(NotAmqp)?);
                content.size = Some(u64::from_be_bytes(*size));
                if properties.first().is_some_and(|flags| flags & HAS_REPLY_TO != 0)
                    && let Some(delivery) = &mut content.delivery
                    && let (_, AMQPFrame::Header(_, header)) = parse_frame(bytes).map_err(|_| NotAmqp)?
                {
                    delivery.reply_to = header.properties.reply_to().as_ref().map(|address| address.as_str().into());
                }
                self.emit_finished(emit);
            }
            (FRAME_BODY, start) => {
                let length = frame_len(bytes).map_err(|_| NotAmqp)?;
                let content = self.content(channel)?;
                if let Some(room) = content.head.get_mut(content.received as usize..) {
                    let kept = room.len().min(start.len());
                    room[..kept].copy_from_slice(&start[..kept]);
                }
                content.received += length - FRAME_OVERHEAD as u64;
                self.skip = length as usize - bytes.len();
            }
            _ => match parse_frame(bytes).map_err(|_| NotAmqp)?.1 {
                AMQPFrame::Method(_, AMQPClass::Basic(basic::AMQPMethod::Return(_))) => self.begin(channel, None),
                AMQPFrame::Method(_, method) => emit(Incoming::Method(channel, method)),
                AMQPFrame::Heartbeat => {}
                _ => return Err(NotAmqp),
            },
        }
        Ok(())
    }

    fn begin(&mut self, channel: u16, delivery: Option<Delivery>) {
        // Nearly always there is one at a time, and 6000 connections should not hold room for four.
        self.contents.reserve_exact(1);
        self.contents.push(Content { channel, delivery, head: Head::default(), received: 0, size: None });
    }

    fn emit_finished(&mut self, emit: &mut impl FnMut(Incoming)) {
        if let Some(at) =
            self.contents.iter().position(|content| content.size.is_some_and(|size| content.received >= size))
        {
            let Content { channel, delivery, head, .. } = self.contents.swap_remove(at);
            emit(delivery.map_or(Incoming::Returned(head), |delivery| Incoming::Delivered(channel, delivery, head)));
        }
    }
}

#[cfg(test)]
mod tests {
    use amq_protocol::frame::AMQPContentHeader;
    use amq_protocol::protocol::BasicProperties;
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::amqp::encoder::encoded;

    fn encode(bytes: &mut Vec<u8>, frame: &AMQPFrame) {
        bytes.extend(encoded(frame));
    }

    /// A stream of confirms and deliveries as the library writes it, and each event with the offset at which it is whole.
    fn stream(bodies: &[Vec<u8>], frame_bytes: usize) -> (Vec<u8>, Vec<(usize, Incoming)>) {
        let (mut bytes, mut events) = (Vec::new(), Vec::new());
        for (index, body) in bodies.iter().enumerate() {
            let channel = 1 + index as u16 % 3;
            let delivery = Delivery {
                consumer: 0,
                tag: u64::MAX - index as u64,
                redelivered: body.len() % 2 == 0,
                by_default_exchange: body.len() % 3 == 0,
                key_number: (body.len() % 5 < 2).then_some(index as u32),
                reply_to: (body.len() % 7 < 3).then(|| "caller".into()),
            };
            let deliver = basic::Deliver {
                consumer_tag: "c".repeat(body.len()).into(),
                delivery_tag: delivery.tag,
                redelivered: delivery.redelivered,
                exchange: if delivery.by_default_exchange { "" } else { "commands" }.into(),
                routing_key: delivery.key_number.map_or("client.7".to_owned(), |number| number.to_string()).into(),
            };
            let ack = basic::Ack { delivery_tag: delivery.tag, multiple: delivery.redelivered };
            let ack = AMQPClass::Basic(basic::AMQPMethod::Ack(ack));
            encode(&mut bytes, &AMQPFrame::Method(channel, ack.clone()));
            events.push((bytes.len(), Incoming::Method(channel, ack)));
            encode(&mut bytes, &AMQPFrame::Method(channel, AMQPClass::Basic(basic::AMQPMethod::Deliver(deliver))));
            encode(&mut bytes, &AMQPFrame::Heartbeat);
            let header = AMQPContentHeader {
                class_id: basic::CLASS_ID,
                body_size: body.len() as u64,
                properties: delivery
                    .reply_to
                    .iter()
                    .fold(BasicProperties::default().with_delivery_mode(2), |all, to| all.with_reply_to((**to).into())),
            };
            encode(&mut bytes, &AMQPFrame::Header(channel, header));
            body.chunks(frame_bytes).for_each(|chunk| encode(&mut bytes, &AMQPFrame::Body(channel, chunk.to_vec())));
            let head = std::array::from_fn(|at| body.get(at).copied().unwrap_or(0));
            events.push((bytes.len(), Incoming::Delivered(channel, delivery, head)));
        }
        (bytes, events)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn split_joined_and_truncated_input_gives_exactly_the_whole_messages(
            bodies in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..200), 1..6),
            frame_bytes in 1..120usize,
            read_bytes in 1..400usize,
            kept in prop::option::of(any::<prop::sample::Index>()),
        ) {
            let (bytes, events) = stream(&bodies, frame_bytes);
            let kept = kept.map_or(bytes.len(), |kept| kept.index(bytes.len()));
            let (mut decoder, mut seen) = (Decoder::default(), Vec::new());
            for read in bytes[..kept].chunks(read_bytes) {
                prop_assert_eq!(decoder.feed(read, &mut |event| seen.push(event)), Ok(()));
            }
            let whole: Vec<_> = events.into_iter().filter(|(end, _)| *end <= kept).map(|(_, event)| event).collect();
            prop_assert_eq!(seen, whole);
        }

        #[test]
        fn a_damaged_stream_never_yields_more_messages_than_were_sent(at in any::<prop::sample::Index>(), byte in any::<u8>()) {
            let (mut bytes, events) = stream(&[vec![7; 50], vec![], vec![9; 10]], 40);
            *at.get_mut(&mut bytes) = byte;
            let mut seen = 0;
            let _ = Decoder::default().feed(&bytes, &mut |_| seen += 1);
            prop_assert!(seen <= events.len());
        }
    }

    #[test]
    fn an_http_reply_is_not_amqp() {
        assert_eq!(Decoder::default().feed(b"HTTP/1.1 400 Bad Request\r\n", &mut drop), Err(NotAmqp));
    }
}
