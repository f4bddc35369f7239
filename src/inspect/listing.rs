//! Lists a live broker's queues in work that grows no faster than their number.
//!
//! The broker lists and sorts all its queues for every page, so reading every page is quadratic.

use std::collections::BTreeSet;
use std::time::Instant;

use indexmap::IndexMap;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use super::families;
use super::survey::{Options, Queue, Traffic, queue_type};
use crate::broker::{Http, HttpError};
use crate::error::Result;
use crate::rabbitmq::{Bounds, Policies, Version};
use crate::report::format::counted;

/// The most that the management API gives in one page.
const PAGE_SIZE: usize = 500;
const DECLARED: &str = "name,vhost,type,durable,exclusive,auto_delete,state,arguments";
/// These come from the statistics that queues have already sent, so no queue is woken.
const MEASURED: &str = "effective_policy_definition,consumers,messages,message_bytes,messages_persistent,idle_since,\
                        message_stats.publish_details.rate,message_stats.deliver_get_details.rate";

#[derive(Deserialize)]
struct Page {
    items: Vec<Row>,
    page_count: usize,
}

#[derive(Deserialize)]
struct Row {
    name: String,
    vhost: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    durable: Option<bool>,
    exclusive: Option<bool>,
    auto_delete: Option<bool>,
    state: Option<String>,
    #[serde(deserialize_with = "known_arguments", default)]
    arguments: (Bounds, Options),
    /// A queue that is down has an empty text in place of each figure.
    #[serde(flatten)]
    measured: Value,
}

fn known_arguments<'de, D: serde::Deserializer<'de>>(reader: D) -> Result<(Bounds, Options), D::Error> {
    Value::deserialize(reader).map(|arguments| (Bounds::of_arguments(&arguments), Options::of_arguments(&arguments)))
}

struct Entry {
    queue: Queue,
    /// Whether its bounds still lack what policies add.
    lacks_policy: bool,
}

#[derive(Default)]
pub struct Listing {
    /// By vhost and name, since a queue moves to another page when others come and go.
    entries: IndexMap<(String, String), Entry>,
    has_rates: bool,
    /// How many queues were on the pages that were read, and of those how many had no figures.
    pub read: u64,
    pub unreported: u64,
    pub down: u64,
    pub sampled: bool,
}

impl Listing {
    /// Reads the figures of at most `most_queues`, and the declarations of all.
    pub async fn read(http: &Http, has_rates: bool, most_queues: usize, say: &dyn Fn(&str)) -> Result<Self> {
        let mut listing = Self { has_rates, ..Self::default() };
        let pages = listing.read_page(http, 0).await?;
        let most_pages = most_queues.div_ceil(PAGE_SIZE);
        let mut wanted = BTreeSet::from_iter(0..pages);
        if pages > most_pages {
            let query = [("disable_stats", "true"), ("columns", DECLARED)];
            let rows: Vec<Row> = http.json(&["api", "queues"], &query).await?;
            let queues: Vec<_> = rows.into_iter().map(|row| listing.entry(row).queue).collect();
            wanted = telling_pages(&queues, most_pages);
            for queue in queues {
                let key = (queue.vhost.clone(), queue.name.clone());
                listing.entries.entry(key).or_insert(Entry { queue, lacks_policy: true });
            }
            listing.sampled = true;
        }
        if wanted.len() > 2 {
            say(&format!("Reading {} of queues, with a rest after each", counted(wanted.len() as u64, "page")));
        }
        for page in wanted.into_iter().filter(|page| *page > 0) {
            let began = Instant::now();
            match listing.read_page(http, page).await {
                // Queues were deleted meanwhile, and the list ends sooner.
                Err(failure) if failure.status == Some(StatusCode::BAD_REQUEST) => break,
                read => read?,
            };
            // So the broker gives us half of one core at most, and less the busier it is.
            tokio::time::sleep(began.elapsed()).await;
        }
        Ok(listing)
    }

    /// Pages count from 0 here. Gives the number of pages.
    async fn read_page(&mut self, http: &Http, page: usize) -> Result<usize, HttpError> {
        let (number, size, columns) = ((page + 1).to_string(), PAGE_SIZE.to_string(), [DECLARED, MEASURED].join(","));
        let query = [("page", number.as_str()), ("page_size", &size), ("columns", &columns)];
        let reply: Page = http.json(&["api", "queues"], &query).await?;
        for row in reply.items {
            let down = matches!(row.state.as_deref(), Some("down" | "crashed" | "stopped"));
            let entry = self.entry(row);
            self.read += 1;
            self.down += u64::from(down);
            self.unreported += u64::from(entry.queue.traffic.is_none());
            self.entries.insert((entry.queue.vhost.clone(), entry.queue.name.clone()), entry);
        }
        Ok(reply.page_count)
    }

    fn entry(&self, row: Row) -> Entry {
        let measured = &row.measured;
        let policy = Some(&measured["effective_policy_definition"]).filter(|it| it.is_object() || it.is_array());
        let traffic = measured["messages"].as_u64().map(|messages| Traffic {
            messages,
            message_bytes: measured["message_bytes"].as_u64(),
            persistent_messages: measured["messages_persistent"].as_u64(),
            // A queue that nothing was ever published to has no rate at all.
            published_per_s: (self.has_rates)
                .then(|| measured["message_stats"]["publish_details"]["rate"].as_f64().unwrap_or(0.0)),
            delivered_per_s: measured["message_stats"]["deliver_get_details"]["rate"].as_f64().unwrap_or(0.0),
            idle_since: measured["idle_since"].as_str().map(str::to_owned),
        });
        let kind = queue_type(row.kind.as_deref());
        let bounds = Some(row.arguments.0.under(policy.map(Bounds::of_policy).unwrap_or_default(), kind));
        let durable = row.durable.unwrap_or(true);
        let consumers = measured["consumers"].as_u64();
        let (exclusive, auto_delete) = (row.exclusive == Some(true), row.auto_delete == Some(true));
        let (options, routes) = (Options { exclusive, auto_delete, ..row.arguments.1 }, Default::default());
        let queue =
            Queue { vhost: row.vhost, name: row.name, kind, durable, options, routes, bounds, consumers, traffic };
        Entry { queue, lacks_policy: policy.is_none() }
    }

    pub fn place_of(&self, vhost: String, name: String) -> Option<usize> {
        self.entries.get_index_of(&(vhost, name))
    }

    /// Works out the policies of the queues for which the broker did not state them.
    pub async fn into_queues(mut self, http: &Http, version: Version) -> Vec<Queue> {
        if self.entries.values().any(|entry| entry.lacks_policy) {
            let listed = async |set| http.json::<Vec<Value>>(&["api", set], &[]).await.ok();
            let sets = [listed("policies").await, listed("operator-policies").await];
            let [user, operator] = sets.map(|set| Some(Policies::listed(&set?, version)));
            let added = |it: &Queue| user.as_ref()?.bounds(operator.as_ref()?, &it.vhost, &it.name, it.kind);
            for Entry { queue, .. } in self.entries.values_mut().filter(|entry| entry.lacks_policy) {
                queue.bounds = queue.bounds.zip(added(queue)).map(|(own, added)| own.under(added, queue.kind));
            }
        }
        self.entries.into_values().map(|entry| entry.queue).collect()
    }
}

/// The first page; then pages with queues unlike the rest, for half of the choice; then an even spread.
fn telling_pages(queues: &[Queue], most: usize) -> BTreeSet<usize> {
    let pages = queues.len().div_ceil(PAGE_SIZE);
    let mut chosen = BTreeSet::from([0]);
    let mut fill = |limit: usize, candidates: &mut dyn Iterator<Item = usize>| {
        while let Some(page) = candidates.next().filter(|_| chosen.len() < limit) {
            chosen.insert(page);
        }
        limit.saturating_sub(chosen.len())
    };
    let fixed = families::group(queues).into_iter().filter(|family| !family.kind.grows());
    let left = fill(most.div_ceil(2), &mut fixed.flat_map(|family| family.places).map(|place| place / PAGE_SIZE));
    let spread = left + most / 2;
    fill(most, &mut (0..spread).map(|step| (2 * step + 1) * pages / (2 * spread)).chain(0..pages));
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_takes_in_the_lone_queue_and_spreads_over_the_rest() {
        let mut queues: Vec<_> = (0..30_000).map(|client| Queue::named(format!("client.{client}"))).collect();
        queues[12_345] = Queue::named("orders");
        let pages = Vec::from_iter(telling_pages(&queues, 10));
        assert_eq!(pages.len(), 10);
        assert!(pages.contains(&24));
        assert!(pages.windows(2).all(|pair| pair[1] - pair[0] <= 8) && (52..60).contains(&pages[9]), "{pages:?}");
    }
}
