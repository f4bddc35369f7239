//! Groups queues by the shape of their names, and tells what grows with the customer base from what is fixed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::mask::{Identifier, Masker, SLOT, is_separator};
use super::survey::Queue;

/// Nobody writes this many UUIDs, hashes or addresses by hand.
const LEAST_IDS: usize = 10;
/// Below this, scattered numbers may be years, delays or priorities, and words may be a system's own parts.
const LEAST_CLIENTS: usize = 20;
/// For words, and for vhosts, when nothing in the name speaks of clients.
const LEAST_NAMES: usize = 100;
const MOST_SHARDS: usize = 64;
/// For a power of two, and for a name that says what it is.
const MOST_ROUND_SHARDS: usize = 256;
const MOST_NAMED_SHARDS: usize = 1024;
/// A word that fewer than one in this many share belongs to the customer's name, not to the family's.
const SHARED_WORD: usize = 5;
/// AMQP's limit. A file can hold longer names, and `gather` goes one call deeper for each word.
const LONGEST_NAME_BYTES: usize = 255;

const CLIENT_WORDS: [&str; 14] = [
    "client", "customer", "tenant", "user", "usuario", "device", "account", "session", "merchant", "company",
    "empresa", "loja", "kunde", "org",
];
const SHARD_WORDS: [&str; 5] = ["shard", "partition", "bucket", "slot", "lane"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Growth {
    PerClient,
    /// Named by the broker, so one for each connection that asks.
    ServerNamed,
    /// The same queue in a vhost for each client.
    PerVhost,
    Shards,
    /// Too few to be taken for clients.
    Fixed,
}

impl Growth {
    pub fn grows(self) -> bool {
        !matches!(self, Self::Shards | Self::Fixed)
    }
}

#[derive(Debug, Serialize)]
pub struct Family<'a> {
    pub pattern: String,
    pub kind: Growth,
    pub queues: u64,
    pub vhosts: u64,
    /// Absent unless known for every queue.
    pub consumers: Option<u64>,
    pub backlog: Option<u64>,
    #[serde(skip)]
    pub members: Vec<&'a Queue>,
    /// Where the members stand among the survey's queues.
    #[serde(skip)]
    pub places: Vec<usize>,
}

impl<'a> Family<'a> {
    fn new(pattern: String, kind: Growth, places: Vec<usize>, queues: &'a [Queue]) -> Self {
        let members: Vec<_> = places.iter().map(|place| &queues[*place]).collect();
        let vhosts = members.iter().map(|queue| &queue.vhost).collect::<HashSet<_>>().len();
        Self {
            pattern,
            kind: if !kind.grows() && vhosts >= LEAST_NAMES { Growth::PerVhost } else { kind },
            queues: members.len() as u64,
            vhosts: vhosts as u64,
            consumers: members.iter().map(|queue| queue.consumers).sum(),
            backlog: members.iter().map(|queue| queue.backlog()).sum(),
            members,
            places,
        }
    }
}

/// The values that one slot of a shape takes.
#[derive(Default)]
struct Slot<'a> {
    values: HashSet<&'a str>,
    /// The least number-like: a hash can happen to be all digits.
    id: Option<Identifier>,
}

impl Slot<'_> {
    fn label(&self) -> String {
        match (self.values.iter().next(), self.id) {
            (Some(only), _) if self.values.len() == 1 => (*only).to_owned(),
            (_, id) => format!("{{{}}}", id.unwrap_or(Identifier::Number)),
        }
    }

    /// Whether it counts up from 0 or 1, with at most one in ten missing.
    fn is_dense(&self) -> bool {
        let highest = self.values.len() + self.values.len() / 10;
        let numbers = || self.values.iter().map(|value| value.parse::<usize>());
        numbers().all(|number| number.is_ok_and(|number| number <= highest)) && numbers().flatten().any(|it| it <= 1)
    }

    /// `before` is the text between the slot before and this one.
    fn growth(&self, before: &str) -> Growth {
        let count = self.values.len();
        let most_shards = match last_telling_word(before) {
            Some(Growth::Shards) => MOST_NAMED_SHARDS,
            Some(_) => LEAST_CLIENTS - 1,
            None if count.is_power_of_two() => MOST_ROUND_SHARDS,
            None => MOST_SHARDS,
        };
        match self.id {
            Some(Identifier::Number) if (2..=most_shards).contains(&count) && self.is_dense() => {
                if most_shards < LEAST_CLIENTS { Growth::Fixed } else { Growth::Shards }
            }
            Some(Identifier::Number) if count < LEAST_CLIENTS => Growth::Fixed,
            _ if count < LEAST_IDS => Growth::Fixed,
            Some(Identifier::Random) => Growth::ServerNamed,
            _ => Growth::PerClient,
        }
    }
}

/// What the text says that it counts: `clients.shard.` counts shards.
fn last_telling_word(text: &str) -> Option<Growth> {
    let text = text.to_lowercase();
    let word = text.rsplit(is_separator).find(|word| !word.is_empty())?;
    let singular = word.trim_end_matches(['e', 's']);
    let among = |words: &[&str]| words.iter().any(|known| word.ends_with(known) || singular.ends_with(known));
    among(&SHARD_WORDS).then_some(Growth::Shards).or(among(&CLIENT_WORDS).then_some(Growth::PerClient))
}

/// The families, growing ones first and then by size. Every queue is in exactly one.
pub fn group(queues: &[Queue]) -> Vec<Family<'_>> {
    let masker = Masker::for_names(queues.iter().map(|queue| queue.name.as_str()));
    let mut shapes = BTreeMap::<String, (Vec<usize>, Vec<Slot>)>::new();
    for (place, queue) in queues.iter().enumerate() {
        let masked = masker.mask(&queue.name);
        let (places, slots) = shapes.entry(masked.shape).or_default();
        places.push(place);
        slots.resize_with(masked.ids.len(), Slot::default);
        for (slot, (id, value)) in slots.iter_mut().zip(masked.ids) {
            slot.values.insert(value);
            slot.id = slot.id.max(Some(id));
        }
    }

    let (mut families, mut small) = (Vec::new(), BTreeMap::new());
    for (shape, (places, slots)) in shapes {
        let labels = slots.iter().map(Slot::label).chain([String::new()]);
        let pattern = shape.split(SLOT).zip(labels).map(|(text, label)| format!("{text}{label}")).collect();
        let growths: Vec<_> = slots.iter().zip(shape.split(SLOT)).map(|(slot, before)| slot.growth(before)).collect();
        let kind = growths.iter().find(|it| it.grows()).or(growths.iter().find(|it| **it == Growth::Shards));
        let family = Family::new(pattern, kind.copied().unwrap_or(Growth::Fixed), places, queues);
        if family.kind.grows() {
            families.push(family);
        } else {
            small.insert(shape, family);
        }
    }

    let shapes: Vec<String> = small.keys().filter(|shape| shape.len() <= LONGEST_NAME_BYTES).cloned().collect();
    let mut named = Vec::new();
    gather(shapes.iter().map(String::as_str).collect(), 0, 0, &mut named);
    for (pattern, shapes) in named {
        let places = shapes.iter().filter_map(|shape| small.remove(*shape)).flat_map(|family| family.places);
        families.push(Family::new(pattern, Growth::PerClient, places.collect(), queues));
    }
    families.extend(small.into_values());
    families.sort_by_key(|family| (!family.kind.grows(), Reverse(family.queues)));
    families
}

/// Finds word-like names between a shared start and end, which are `head` and `tail` bytes long so far.
fn gather<'a>(mut shapes: Vec<&'a str>, head: usize, tail: usize, found: &mut Vec<(String, Vec<&'a str>)>) {
    let at_root = head + tail == 0;
    let least = if at_root { LEAST_CLIENTS } else { LEAST_CLIENTS.max(shapes.len() / SHARED_WORD) };
    for from_start in [true, false] {
        let mut by_word = BTreeMap::<&str, Vec<&str>>::new();
        for shape in shapes.drain(..) {
            let middle = &shape[head..shape.len() - tail];
            let word = if from_start {
                middle.split_inclusive(is_separator).next()
            } else {
                middle.rfind(is_separator).map(|at| &middle[at..])
            };
            by_word.entry(word.filter(|word| word.len() < middle.len()).unwrap_or("")).or_default().push(shape);
        }
        for (word, sharing) in by_word {
            match from_start {
                _ if word.is_empty() || sharing.len() < least => shapes.extend(sharing),
                true => gather(sharing, head + word.len(), tail, found),
                false => gather(sharing, head, tail + word.len(), found),
            }
        }
    }
    let Some(first) = shapes.first().filter(|_| !at_root) else { return };
    let (start, end) = (&first[..head], &first[first.len() - tail..]);
    let of_clients = last_telling_word(start) == Some(Growth::PerClient);
    if shapes.len() >= if of_clients { LEAST_CLIENTS } else { LEAST_NAMES } {
        found.push((format!("{start}{{name}}{end}").replace(SLOT, "{n}"), shapes));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::Growth::*;
    use super::*;

    fn grouped(names: impl IntoIterator<Item = String>) -> Vec<(String, Growth, u64)> {
        let queues: Vec<_> = names.into_iter().map(Queue::named).collect();
        group(&queues).into_iter().map(|family| (family.pattern, family.kind, family.queues)).collect()
    }

    /// Fills a template: `#` is a digit, `%` a hexadecimal digit, `~` a letter and `^` base 64.
    fn filled(template: &str, count: u64) -> Vec<String> {
        let mut random = StdRng::seed_from_u64(1);
        let mut fill = |character| {
            let choices: &[u8] = match character {
                '#' => b"0123456789",
                '%' => b"0123456789abcdef",
                '~' => b"ghijklmnopqrstuvwxyz",
                '^' => b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
                _ => return character,
            };
            choices[random.random_range(0..choices.len())].into()
        };
        (0..count).map(|_| template.chars().map(&mut fill).collect()).collect()
    }

    #[test]
    fn each_kind_of_identifier_makes_one_growing_family() {
        for (template, pattern, kind) in [
            ("cliente.######.comandos", "cliente.{n}.comandos", PerClient),
            ("v2.device######", "v2.device{n}", PerClient),
            ("ws-%%%%%%%%-%%%%-%%%%-%%%%-%%%%%%%%%%%%_in", "ws-{uuid}_in", PerClient),
            ("cache:%%%%%%%%%%%%", "cache:{hash}", PerClient),
            ("nfe.##.###.###/####-##.envio", "nfe.{tax_id}.envio", PerClient),
            ("pix_###.###.###-##", "pix_{tax_id}", PerClient),
            ("order.~#~~#~~#~#", "order.{id}", PerClient),
            ("amq.gen-^^^^^^^^^^^^^^^^^^^^^^", "amq.gen-{random}", ServerNamed),
            ("inbox.~~~~.~~~#@~~~~~.com.br.unread", "inbox.{email}.unread", PerClient),
            ("~~~~~~@~~~~.org", "{email}", PerClient),
            ("tenant.~~~~~~.orders", "tenant.{name}.orders", PerClient),
            ("~~~~~-~~~~ã.invoices", "{name}.invoices", PerClient),
        ] {
            assert_eq!(grouped(filled(template, 300)), [(pattern.to_owned(), kind, 300)], "{template}");
        }
    }

    #[test]
    fn a_small_dense_set_is_shards_unless_its_name_speaks_of_clients() {
        for (start, numbers, kind) in [
            ("commands.", 0..32, Shards),
            ("commands.", 1..49, Shards),
            ("commands.", 0..128, Shards),
            ("clients.shard-", 0..500, Shards),
            ("user.events.", 0..32, Shards),
            ("commands.", 1..201, PerClient),
            ("commands.", 5000..5032, PerClient),
            ("cliente.", 1..33, PerClient),
            ("cliente.", 1..6, Fixed),
            ("report.", 2019..2027, Fixed),
        ] {
            let count = numbers.len() as u64;
            let names = numbers.map(|number| format!("{start}{number:02}"));
            assert_eq!(grouped(names), [(format!("{start}{{n}}"), kind, count)], "{start}");
        }
    }

    #[test]
    fn each_of_a_customers_queues_has_a_family_and_the_systems_own_stay_apart() {
        let own = filled("billing.~~~~~~", 40);
        let names = [filled("tenant.~~~~~~.orders", 30), filled("tenant.~~~~~~.mail", 25), own].concat();
        let families = grouped(names);
        assert_eq!(families[0], ("tenant.{name}.orders".to_owned(), PerClient, 30));
        assert_eq!(families[1], ("tenant.{name}.mail".to_owned(), PerClient, 25));
        assert_eq!(families[2..].iter().filter(|(_, kind, queues)| (*kind, *queues) == (Fixed, 1)).count(), 40);
    }

    #[test]
    fn a_vhost_for_each_client_grows_and_shards_in_a_few_vhosts_do_not() {
        let in_vhost = |vhost: u32, name: String| Queue { vhost: vhost.to_string(), ..Queue::named(name) };
        let orders = (0..150).map(|vhost| in_vhost(vhost, "orders".into()));
        let shards = (0..320).map(|index| in_vhost(index / 32, format!("work.{}", index % 32)));
        let queues: Vec<_> = orders.chain(shards).collect();
        let kinds: Vec<_> = group(&queues).iter().map(|family| (family.kind, family.vhosts)).collect();
        assert_eq!(kinds, [(PerVhost, 150), (Shards, 10)]);
    }

    #[test]
    fn names_longer_than_amqp_allows_stay_apart() {
        assert_eq!(grouped(filled(&("x.".repeat(5000) + "~~~~~~"), 20)).len(), 20);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

        #[test]
        fn every_queue_is_in_one_family_whatever_the_order(
            mut names in prop::collection::vec("(user\\.|é·)?[ab1f@.é·\\x00-]{0,9}(\\.com|·x)?", 0..300),
        ) {
            let queues: Vec<_> = names.iter().map(Queue::named).collect();
            let mut places: Vec<_> = group(&queues).into_iter().flat_map(|family| family.places).collect();
            places.sort();
            prop_assert_eq!(places, Vec::from_iter(0..names.len()));
            let forwards = grouped(names.clone());
            names.reverse();
            prop_assert_eq!(grouped(names), forwards);
        }
    }
}
