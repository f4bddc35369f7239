//! Finds the parts of a queue's name that identify somebody: numbers, UUIDs, hashes, tax ids, addresses.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// Stands for an identifier in a shape. No name that people choose holds it.
pub const SLOT: char = '\0';
/// A start is a family's, not a person's, if one in this many addresses has it.
const SHARED_START: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Identifier {
    #[strum(to_string = "n")]
    Number,
    TaxId,
    Hash,
    #[strum(to_string = "id")]
    Mixed,
    Uuid,
    Email,
    /// Chosen by the broker or a client library.
    Random,
}

/// A name with each identifier replaced by `SLOT`, and those identifiers.
#[derive(Debug, Default)]
pub struct Masked<'a> {
    pub shape: String,
    pub ids: Vec<(Identifier, &'a str)>,
}

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is fixed")
}

static GENERATED: LazyLock<Regex> =
    LazyLock::new(|| compile(r"(?:^amq\.gen-|^spring\.gen-|\.anonymous\.)([A-Za-z0-9_-]{16,})$"));
static DOMAIN: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"^(?i-u)@(?:(?:[a-z0-9-]+\.)+?(?:com|org|net|edu|gov|info|[a-z]{2})(?:\.[a-z]{2})?|[a-z0-9-]+\.[a-z]+)(?u:$|([^a-zA-Z0-9]))",
    )
});
/// A UUID, a CNPJ or a CPF with their punctuation, or else any word.
static PART: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?x-u)
        ([[:xdigit:]]{8}(?:[-_][[:xdigit:]]{4}){3}[-_][[:xdigit:]]{12})
        | (\d{2}\.\d{3}\.\d{3}[/._-]\d{4}-\d{2} | \d{3}\.\d{3}\.\d{3}-\d{2})
        | [[:alnum:]]+",
    )
});

pub fn is_separator(character: char) -> bool {
    !character.is_alphanumeric() && character != SLOT
}

/// Where each word but the first starts.
fn word_starts(text: &str) -> impl DoubleEndedIterator<Item = usize> {
    text.match_indices(is_separator).map(|(at, separator)| at + separator.len())
}

/// An address's local part has dots of its own, so only the other names tell where it starts.
pub struct Masker<'a> {
    starts: HashMap<&'a str, usize>,
    addresses: usize,
}

impl<'a> Masker<'a> {
    pub fn for_names(names: impl Iterator<Item = &'a str>) -> Self {
        let mut masker = Self { starts: HashMap::new(), addresses: 0 };
        for (before, _) in names.filter_map(|name| name.split_once('@')) {
            masker.addresses += 1;
            word_starts(before).for_each(|at| *masker.starts.entry(&before[..at]).or_default() += 1);
        }
        masker
    }

    fn address(&self, name: &str) -> Option<Range<usize>> {
        let at = name.find('@')?;
        let domain = DOMAIN.captures(&name[at..])?;
        let shared = |start: &usize| self.starts[&name[..*start]] >= (self.addresses / SHARED_START).max(2);
        let start = word_starts(&name[..at]).rfind(shared).unwrap_or(0);
        Some(start..at + domain.get(1).map_or(domain[0].len(), |next| next.start()))
    }

    pub fn mask(&self, name: &'a str) -> Masked<'a> {
        let generated = GENERATED.captures(name).and_then(|found| Some((Identifier::Random, found.get(1)?.range())));
        let mut masked = Masked::default();
        let mut rest = name;
        if let Some((id, span)) = generated.or_else(|| Some((Identifier::Email, self.address(name)?))) {
            rest = &name[span.end..];
            masked.push_words(&name[..span.start]);
            masked.push_id(id, &name[span]);
        }
        masked.push_words(rest);
        masked
    }
}

impl<'a> Masked<'a> {
    fn push_id(&mut self, id: Identifier, text: &'a str) {
        self.shape.push(SLOT);
        self.ids.push((id, text));
    }

    fn push_text(&mut self, text: &str) {
        self.shape.extend(text.chars().map(|character| if character == SLOT { ' ' } else { character }));
    }

    fn push_words(&mut self, text: &'a str) {
        let mut done = 0;
        for found in PART.captures_iter(text) {
            let part = found.get_match();
            self.push_text(&text[done..part.start()]);
            done = part.end();
            match (found.get(1), found.get(2)) {
                (Some(_), _) => self.push_id(Identifier::Uuid, part.as_str()),
                (_, Some(_)) => self.push_id(Identifier::TaxId, part.as_str()),
                _ => self.push_word(part.as_str()),
            }
        }
        self.push_text(&text[done..]);
    }

    fn push_word(&mut self, word: &'a str) {
        let runs = || word.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let (changes, hexadecimal) = (runs().count() - 1, word.bytes().all(|byte| byte.is_ascii_hexdigit()));
        if hexadecimal && changes > 0 && word.len() >= 8 {
            return self.push_id(Identifier::Hash, word);
        }
        if changes >= 3 && word.len() >= 8 {
            return self.push_id(Identifier::Mixed, word);
        }
        let mut rest = word;
        for run in runs() {
            let (text, after) = rest.split_at(run.len());
            if run[0].is_ascii_digit() {
                self.push_id(Identifier::Number, text)
            } else {
                self.push_text(text)
            }
            rest = after;
        }
    }
}
