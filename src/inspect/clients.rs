//! Lists a live broker's connections and consumers. The API pages no consumers, so few columns are asked for.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::listing::Listing;
use super::survey::{Connection, Consumer, Prefetch};
use crate::broker::{Http, HttpError};
use crate::rabbitmq::mqtt;

/// By name.
pub type Connections = IndexMap<String, Connection>;

/// The packets and bytes that each side sends before any message: a login and a subscription, or their answers.
const MQTT_GREETING: (f64, f64) = (2.0, 40.0);

pub async fn connections(http: &Http, listing: &Listing) -> Result<Connections, HttpError> {
    let columns = "name,vhost,protocol,ssl,channels,client_id,client_properties.client_id,send_oct,send_cnt,\
                   send_oct_details.rate,recv_oct,recv_cnt,recv_oct_details.rate";
    let rows: Vec<Value> = http.json(&["api", "connections"], &[("columns", columns)]).await?;
    let named = rows.iter().filter_map(|row| Some((row["name"].as_str()?.to_owned(), connection(row, listing))));
    let mut connections: Connections = named.collect();

    let columns = "confirm,connection_details.name,message_stats.publish_details.rate";
    for row in http.json::<Vec<Value>>(&["api", "channels"], &[("columns", columns)]).await? {
        let named = row["connection_details"]["name"].as_str().and_then(|name| connections.get_mut(name));
        if let Some(connection) = named.filter(|connection| connection.mqtt.is_none()) {
            connection.confirms |= row["confirm"] == true;
            connection.published_per_s += row["message_stats"]["publish_details"]["rate"].as_f64().unwrap_or(0.0);
        }
    }
    Ok(connections)
}

fn connection(row: &Value, listing: &Listing) -> Connection {
    let protocol = row["protocol"].as_str().unwrap_or_default();
    let mqtt = protocol.contains("MQTT").then_some(if protocol.contains('5') {
        mqtt::Version::V5
    } else {
        mqtt::Version::V311
    });
    let bytes_per_s = |way: &str| row[format!("{way}_oct_details")]["rate"].as_f64().unwrap_or(0.0);
    // The broker counts no messages for MQTT, and gives no rate of packets.
    let packets_per_s = |way: &str| {
        let [bytes, packets] = ["oct", "cnt"].map(|what| row[format!("{way}_{what}")].as_f64().unwrap_or(0.0));
        bytes_per_s(way) * (packets - MQTT_GREETING.0).max(0.0) / (bytes - MQTT_GREETING.1).max(1.0)
    };
    let client_id = row["client_id"].as_str().or(row["client_properties"]["client_id"].as_str());
    let queue = |qos| {
        listing.place_of(row["vhost"].as_str()?.to_owned(), format!("{}{}qos{qos}", mqtt::QUEUE_PREFIX, client_id?))
    };
    let subscription = queue(1).or_else(|| queue(0));
    Connection {
        mqtt,
        websocket: protocol.contains("Web"),
        tls: row["ssl"] == true,
        channels: row["channels"].as_u64().filter(|_| mqtt.is_none()).unwrap_or(0),
        confirms: mqtt.is_some(),
        published_per_s: if mqtt.is_some() && subscription.is_none() { packets_per_s("recv") } else { 0.0 },
        sent_bytes_per_s: bytes_per_s("send"),
        sent_packets_per_s: packets_per_s("send"),
        subscription,
    }
}

/// Adds to `connections` any that it lacks.
pub async fn consumers(
    http: &Http,
    listing: &Listing,
    connections: &mut Connections,
) -> Result<Vec<Consumer>, HttpError> {
    #[derive(Deserialize)]
    struct Row {
        queue: Place,
        prefetch_count: u64,
        ack_required: bool,
        /// Empty until the channel's own statistics arrive. Only an AMQP 0-9-1 channel has a number from 1 up.
        #[serde(default)]
        channel_details: Value,
    }
    #[derive(Deserialize)]
    struct Place {
        vhost: String,
        name: String,
    }

    let columns = "queue,prefetch_count,ack_required,channel_details.connection_name,channel_details.number";
    let rows: Vec<Row> = http.json(&["api", "consumers"], &[("columns", columns)]).await?;
    let consumer = |row: Row| {
        let connection = row.channel_details["connection_name"].as_str().filter(|name| *name != "unknown");
        let channel = row.channel_details["number"].as_u64().unwrap_or(0);
        Consumer {
            queue: listing.place_of(row.queue.vhost, row.queue.name),
            connection: connection.map(|name| connections.entry(name.to_owned())).map(|entry| {
                let index = entry.index();
                entry.or_default();
                index
            }),
            channel,
            prefetch: (row.prefetch_count > 0 || channel > 0)
                .then_some(Prefetch { count: row.prefetch_count, acknowledges: row.ack_required }),
        }
    };
    Ok(rows.into_iter().map(consumer).collect())
}
