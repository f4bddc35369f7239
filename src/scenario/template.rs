//! Templates of queue names and routing keys, with `{client}` and `{shard}` in them.

use std::io::Write;

use itertools::Itertools;

pub const CLIENT: &str = "{client}";
pub const SHARD: &str = "{shard}";

#[derive(Debug, Clone, PartialEq)]
pub struct Template(pub String);

impl Template {
    pub fn has_client(&self) -> bool {
        self.0.contains(CLIENT)
    }

    pub fn has_shard(&self) -> bool {
        self.0.contains(SHARD)
    }

    /// Appends the filled-in template. An id cannot add a word or a wildcard to a key or an MQTT topic.
    pub fn write(&self, out: &mut Vec<u8>, client: &str, shard: &str) {
        for piece in self.0.split_inclusive('}') {
            if let Some(text) = piece.strip_suffix(CLIENT) {
                out.extend(text.as_bytes());
                client.bytes().for_each(|byte| match byte {
                    b'.' | b'/' | b'*' | b'+' | b'#' | b'%' => {
                        write!(out, "%{byte:02X}").expect("a Vec takes any write")
                    }
                    plain => out.push(plain),
                });
            } else if let Some(text) = piece.strip_suffix(SHARD) {
                out.extend(text.bytes().chain(shard.bytes()));
            } else {
                out.extend(piece.as_bytes());
            }
        }
    }

    pub fn render(&self, client: &str, shard: &str) -> String {
        let mut out = Vec::new();
        self.write(&mut out, client, shard);
        String::from_utf8(out).expect("only ASCII was replaced")
    }

    /// The topic pattern that takes every client's key for one shard: `command.07.#`.
    pub fn pattern(&self, shard: &str) -> String {
        let words: Vec<_> = self.0.split('.').collect();
        let fixed = words.iter().rposition(|word| word.contains(SHARD)).map_or(0, |last| last + 1);
        let matching = |word: &&str| if word.contains(CLIENT) { "*".to_owned() } else { word.replace(SHARD, shard) };
        words[..fixed].iter().map(matching).chain((fixed < words.len()).then(|| "#".to_owned())).join(".")
    }
}
