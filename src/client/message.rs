//! The header that travels in every body, by which a message describes and verifies itself. Pure.

pub const HEAD_BYTES: usize = 32;
const CHECKED_BYTES: usize = HEAD_BYTES - 4;

/// The first bytes of a body, padded with zeros.
pub type Head = [u8; HEAD_BYTES];

/// Whose message it is, unverified.
pub fn client_of(head: &Head) -> u32 {
    u32::from_be_bytes([head[8], head[9], head[10], head[11]])
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message {
    pub client: u32,
    /// Counts each client's messages from 0.
    pub sequence: u64,
    /// When it was due to be sent, on the clock of the process that sent it.
    pub planned_ns: u64,
}

impl Message {
    pub fn encode(self, run: u64) -> Head {
        let mut head = Head::default();
        head[..8].copy_from_slice(&run.to_be_bytes());
        head[8..12].copy_from_slice(&self.client.to_be_bytes());
        head[12..20].copy_from_slice(&self.sequence.to_be_bytes());
        head[20..CHECKED_BYTES].copy_from_slice(&self.planned_ns.to_be_bytes());
        let checksum = crc32fast::hash(&head[..CHECKED_BYTES]);
        head[CHECKED_BYTES..].copy_from_slice(&checksum.to_be_bytes());
        head
    }

    /// Absent for anything that this run did not send.
    pub fn decode(head: &Head, run: u64) -> Option<Self> {
        let message = Self {
            client: client_of(head),
            sequence: u64::from_be_bytes(*head[12..].first_chunk()?),
            planned_ns: u64::from_be_bytes(*head[20..].first_chunk()?),
        };
        (message.encode(run) == *head).then_some(message)
    }

    /// A number from 0 up to 1 that only the seed, this message and the purpose decide.
    pub fn draw(self, seed: u64, purpose: Purpose) -> f64 {
        let mixed = [self.client.into(), self.sequence, purpose as u64]
            .into_iter()
            .fold(scramble(seed), |state, word| scramble(state ^ word));
        (mixed >> 11) as f64 / (1u64 << 53) as f64
    }
}

/// Each random choice about a message is independent of the others.
#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    Size,
    Work,
    Slow,
    Poison,
    Failure,
    Priority,
}

/// The SplitMix64 finaliser.
fn scramble(word: u64) -> u64 {
    let word = word.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let word = (word ^ (word >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    word ^ (word >> 31)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_the_whole_header_of_this_run_is_recognised(client: u32, sequence: u64, planned_ns: u64, run: u64, bit in 0..8 * HEAD_BYTES, kept in 0..HEAD_BYTES) {
            let message = Message { client, sequence, planned_ns };
            let head = message.encode(run);
            prop_assert_eq!(Message::decode(&head, run), Some(message));
            prop_assert_eq!(Message::decode(&head, run ^ 1), None);
            let (mut flipped, mut truncated) = (head, head);
            flipped[bit / 8] ^= 1 << (bit % 8);
            truncated[kept..].fill(0);
            prop_assert_eq!(Message::decode(&flipped, run), None);
            prop_assert!(truncated == head || Message::decode(&truncated, run).is_none());
        }
    }
}
