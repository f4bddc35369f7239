//! Sorts a broker's queues and clients into the groups of its mirror.

use std::collections::HashSet;

use indexmap::IndexMap;
use itertools::Itertools;

use crate::inspect::families::{Family, Growth};
use crate::inspect::survey::{Connection, Consumer, Options, Queue, Survey};
use crate::scenario::QueueType;

/// With more groups than this, queues are taken together however their details differ.
const MOST_GROUPS: usize = 24;
/// Queues outside a family go together if their rates are within this factor.
const RATE_STEP: f64 = 4.0;
const DEAD_LETTER_WORDS: [&str; 5] = ["dead", "dlq", "dlx", "error", "poison"];

pub struct Group<'a> {
    pub survey: &'a Survey,
    pub growth: Growth,
    pub queues: Vec<&'a Queue>,
    pub consumers: Vec<&'a Consumer>,
    /// Its MQTT consumers.
    pub subscribers: Vec<&'a Connection>,
    pub publishers: Vec<&'a Connection>,
    /// One of the broker's own queues is left out, for the dead-letter queue that a scenario declares.
    pub has_dead_letter_queue: bool,
}

/// What the queues of a group have in common. The details are absent where there would be too many groups.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    kind: QueueType,
    mqtt_qos: Option<u8>,
    grows: bool,
    is_read: bool,
    details: Option<Details>,
}

#[derive(PartialEq, Eq, Hash)]
enum Details {
    Family(usize, bool, Options),
    Alone {
        durable: bool,
        options: Options,
        limits: [Option<u64>; 2],
        consumers: Option<u64>,
        broadcast: Option<usize>,
        pace: i32,
    },
}

pub fn rate_per_s(queue: &Queue) -> Option<f64> {
    // What MQTT clients publish is counted only when it is delivered.
    let traffic = queue.traffic.as_ref()?;
    traffic.published_per_s.map(|published| if published > 0.0 { published } else { traffic.delivered_per_s })
}

fn details(family: usize, growth: Growth, queue: &Queue) -> Details {
    let (durable, options, bounds) = (queue.durable, queue.options, queue.bounds.unwrap_or_default());
    if growth != Growth::Fixed {
        return Details::Family(family, durable, options);
    }
    Details::Alone {
        durable,
        options,
        limits: [bounds.message_ttl_ms, bounds.max_length],
        consumers: queue.consumers,
        broadcast: queue.routes.broadcast,
        pace: rate_per_s(queue).unwrap_or(0.0).max(1.0).log(RATE_STEP) as i32,
    }
}

/// Empty queues that nobody reads, which could be where dead letters go.
fn spare_queues<'a>(families: &'a [Family]) -> impl Iterator<Item = usize> + 'a {
    let is_spare = |(_, queue): &(&usize, &&Queue)| {
        let named_so = DEAD_LETTER_WORDS.iter().any(|word| queue.name.to_lowercase().contains(word));
        queue.consumers.map_or(named_so, |consumers| consumers == 0) && queue.backlog().unwrap_or(0) == 0
    };
    let fixed = families.iter().filter(|family| family.kind == Growth::Fixed);
    fixed.flat_map(|family| family.places.iter().zip(&family.members)).filter(is_spare).map(|(place, _)| *place)
}

pub fn of<'a>(survey: &'a Survey, families: &[Family]) -> Vec<Group<'a>> {
    let connections = survey.connections.as_deref().unwrap_or_default();
    let subscribers = connections.iter().filter_map(|it| Some((it.subscription?, it))).into_group_map();
    let consumers = survey.consumers.iter().flatten().filter_map(|it| Some((it.queue?, it))).into_group_map();
    let sorted = |detailed: bool| {
        let mut groups = IndexMap::<Likeness, (Growth, Vec<usize>)>::new();
        for (index, family) in families.iter().enumerate() {
            for &place in &family.places {
                let queue = &survey.queues[place];
                let is_read = subscribers.contains_key(&place) || queue.consumers != Some(0);
                let details = detailed.then(|| details(index, family.kind, queue));
                let likeness = Likeness {
                    kind: queue.kind,
                    mqtt_qos: queue.mqtt_qos(),
                    grows: family.kind.grows(),
                    is_read,
                    details,
                };
                groups.entry(likeness).or_insert((family.kind, Vec::new())).1.push(place);
            }
        }
        groups
    };
    let sorted = Some(sorted(true)).filter(|groups| groups.len() <= MOST_GROUPS).unwrap_or_else(|| sorted(false));

    let dead_letters = |place: &usize| {
        let queue = &survey.queues[*place];
        queue.bounds.is_some_and(|it| it.dead_letters) && queue.kind != QueueType::Stream && queue.mqtt_qos().is_none()
    };
    let mut spare = spare_queues(families).filter(|place| !dead_letters(place));
    let stand_ins = sorted.values().map(|(_, places)| places.iter().all(dead_letters).then(|| spare.next()).flatten());
    let stand_ins = stand_ins.collect_vec();
    let group = |((growth, mut places), stand_in): ((Growth, Vec<usize>), &Option<usize>)| {
        places.retain(|place| !stand_ins.contains(&Some(*place)));
        Group {
            survey,
            growth,
            queues: places.iter().map(|place| &survey.queues[*place]).collect(),
            consumers: places.iter().filter_map(|place| consumers.get(place)).flatten().copied().collect(),
            subscribers: places.iter().filter_map(|place| subscribers.get(place)).flatten().copied().collect(),
            publishers: Vec::new(),
            has_dead_letter_queue: stand_in.is_some(),
        }
    };
    let mut groups = sorted.into_values().zip(&stand_ins).map(group).filter(|it| !it.queues.is_empty()).collect_vec();
    add_publishers(&mut groups, survey);
    groups
}

/// A broker does not say where a connection publishes. So each that consumes nothing, the busiest first, goes to the
/// group with the most traffic that no other explains.
fn add_publishers<'a>(groups: &mut [Group<'a>], survey: &'a Survey) {
    let consuming: HashSet<_> = survey.consumers.iter().flatten().filter_map(|consumer| consumer.connection).collect();
    let connections = survey.connections.iter().flatten().enumerate();
    let others = connections.filter(|(index, it)| !consuming.contains(index) && it.subscription.is_none());
    let mut unexplained = groups.iter().map(|group| group.rate_per_s().unwrap_or(0.0)).collect_vec();
    for (_, publisher) in others.sorted_by(|a, b| b.1.published_per_s.total_cmp(&a.1.published_per_s)) {
        let claim = |index: usize| {
            let group = &groups[index];
            let has_room = !group.is_per_client() || group.publishers.len() < group.queues.len();
            let alike = group.publishers.first().is_none_or(|first| first.mqtt.is_some() == publisher.mqtt.is_some());
            (
                has_room,
                alike,
                if publisher.published_per_s > 0.0 { unexplained[index] } else { group.queues.len() as f64 },
            )
        };
        let best =
            (0..groups.len()).max_by(|a, b| claim(*a).partial_cmp(&claim(*b)).unwrap_or(std::cmp::Ordering::Equal));
        if let Some(best) = best {
            unexplained[best] -= publisher.published_per_s;
            groups[best].publishers.push(publisher);
        }
    }
}

impl Group<'_> {
    pub fn count(&self) -> u64 {
        self.queues.len() as u64
    }

    pub fn mqtt_qos(&self) -> Option<u8> {
        self.queues[0].mqtt_qos()
    }

    pub fn is_fanout(&self) -> bool {
        let broadcast = self.queues.iter().map(|queue| queue.routes.broadcast).all_equal_value();
        self.count() > 1 && broadcast.is_ok_and(|broadcast| broadcast.is_some())
    }

    pub fn is_per_client(&self) -> bool {
        (self.growth.grows() || self.mqtt_qos().is_some()) && !self.is_fanout()
    }

    /// A figure summed over the queues, scaled up from those that reported it. A copy counts as its one message.
    pub fn total(&self, figure: impl Fn(&Queue) -> Option<f64>) -> Option<f64> {
        let known = self.queues.iter().filter_map(|queue| figure(queue)).collect_vec();
        let queues = if self.is_fanout() { 1.0 } else { self.count() as f64 };
        (!known.is_empty()).then(|| known.iter().sum::<f64>() / known.len() as f64 * queues)
    }

    /// What the broker sends to its MQTT consumers in a second.
    pub fn packets_per_s(&self) -> f64 {
        self.subscribers.iter().map(|subscriber| subscriber.sent_packets_per_s).sum()
    }

    /// The messages published a second. Absent if the broker keeps no rates.
    pub fn rate_per_s(&self) -> Option<f64> {
        let by_packets = self.packets_per_s() / if self.is_fanout() { self.count() as f64 } else { 1.0 };
        let counted = self.total(rate_per_s);
        counted.filter(|rate| *rate > 0.0).or((by_packets > 0.0).then_some(by_packets)).or(counted)
    }
}
