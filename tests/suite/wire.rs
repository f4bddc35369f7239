//! The simulated clients' AMQP, crossed with lapin in both directions.

use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use queuecost::client::{Command, Event, Link, Publish};
use queuecost::engine::Connection;
use queuecost::protocol::amqp::Amqp;

use crate::fixture::{Broker, block_on, eventually, small};

/// Up to three frames, and on both sides of one frame's end.
const SIZES: [usize; 5] = [32, 5000, 131_064, 131_065, 300_000];

fn body(size: usize) -> Vec<u8> {
    (0..size).map(|at| if at < 32 { (size + at) as u8 } else { 0 }).collect()
}

/// Hands on each event until `is_last` says that it has had enough.
async fn hear_until(link: &mut Connection<Amqp>, mut is_last: impl FnMut(Event, &mut Connection<Amqp>) -> bool) {
    let mut done = false;
    while !done {
        for event in link.events().await {
            assert!(!matches!(event, Event::Lost(_) | Event::Closed { .. }), "{event:?}");
            done |= is_last(event, link);
        }
    }
}

#[test]
fn lapin_reads_what_we_write_and_we_read_what_lapin_writes() {
    let (broker, channel) = (Broker::borrow_to_change(), 7);
    broker.with_channel("/", async |lapin| {
        lapin.queue_declare("q".into(), QueueDeclareOptions::durable(), Default::default()).await
    });
    let mut link = Connection::<Amqp>::new(broker.access.amqp.clone().into(), (), None);
    block_on(async {
        link.connect(0);
        hear_until(&mut link, |event, _| matches!(event, Event::LoggedIn(_))).await;
        link.send(Command::Open { channel, prefetch: 0, confirms: true });
        for size in SIZES {
            let head = *body(size).first_chunk().unwrap();
            let (persistent, mandatory, reply_to, head) = (true, true, None, &head);
            link.send(Command::Publish(Publish {
                channel,
                exchange: "",
                key: b"q",
                priority: None,
                persistent,
                mandatory,
                reply_to,
                head,
                size,
            }));
        }
        hear_until(&mut link, |event, _| matches!(event, Event::Confirmed { tag: 5, taken: true, .. })).await;
    });
    for size in SIZES {
        let get = async |lapin: &lapin::Channel| lapin.basic_get("q".into(), BasicGetOptions { no_ack: true }).await;
        let got = eventually("a message", || broker.with_channel("/", get));
        assert!(got.data == body(size) && *got.properties.delivery_mode() == Some(2), "{size}");
    }

    let mut heads = Vec::new();
    broker.with_channel("/", async |lapin| {
        link.send(Command::Subscribe { channel, queue: "q", auto_ack: false, from_start: false, number: None });
        for size in SIZES {
            lapin.basic_publish("".into(), "q".into(), Default::default(), &body(size), Default::default()).await?;
        }
        let acknowledge = |event, link: &mut Connection<Amqp>| {
            if let Event::Delivered(channel, delivery, head) = event {
                link.send(Command::Ack { channel, tag: delivery.tag, multiple: false });
                heads.push(head.to_vec());
            }
            heads.len() == SIZES.len()
        };
        hear_until(&mut link, acknowledge).await;
        link.send(Command::LogOut);
        hear_until(&mut link, |event, _| event == Event::LoggedOut).await;
        Ok(())
    });
    assert_eq!(heads, SIZES.map(|size| body(size)[..32].to_vec()));
    assert_eq!(
        broker.control(&["list_queues", "--silent", "messages"]).trim(),
        "0",
        "the patched acks were understood"
    );

    // Silent for longer than the broker allows, but for heartbeats.
    let flags = broker.flags_for(&format!("{}?heartbeat=1", broker.url()));
    let idle = "load.steps=[{rate=0,duration='4s'},{rate=10,duration='1s'}] load.warmup=0s";
    small("run", idle, &flags).ends_with(0).summary().has(&[("messages.acked", 10)]);
}
