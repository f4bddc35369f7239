//! The least that a workload can cost: one thread that publishes, confirms and acks, and measures nothing.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use queuecost::broker::Address;
use queuecost::client::{Command, Event, Publish};
use queuecost::error::{Context, Result};
use queuecost::protocol::Protocol;
use queuecost::protocol::amqp::Amqp;
use queuecost::topology::Queue;
use queuecost::transport::Endpoint;

use crate::tools::{Tool, url_with_login};
use crate::workload::{Design, Workload};

const CHANNEL: u16 = 1;
const SLEEP: Duration = Duration::from_millis(1);

/// This benchmark's own program, started again with `--bare-loop`.
pub struct BareLoop;

impl Tool for BareLoop {
    fn command(&self, workload: &Workload, broker: &Address, _: &Path) -> Result<std::process::Command> {
        let mut command = std::process::Command::new(std::env::current_exe().cannot("find this program")?);
        command.args([workload.name, "--bare-loop", &url_with_login(broker)]);
        Ok(command)
    }
}

struct Client {
    socket: TcpStream,
    amqp: Amqp,
    published: u64,
    confirmed: u64,
}

impl Client {
    fn flush(&mut self) -> Result<()> {
        let output = self.amqp.output();
        while output.waiting_bytes() > 0 {
            let written = self.socket.write_vectored(&output.pieces()).cannot("write")?;
            output.advance(written);
        }
        Ok(())
    }

    /// Reads once, and answers all of that in one write.
    fn read(&mut self, buffer: &mut [u8], events: &mut Vec<Event>) -> Result<()> {
        let length = self.socket.read(buffer).cannot("read")?;
        (length > 0).ok_or(io::Error::from(io::ErrorKind::UnexpectedEof)).cannot("read")?;
        events.clear();
        self.amqp.decode(&buffer[..length], events)?;
        for event in &*events {
            match event {
                Event::Delivered(_, it, _) => {
                    self.amqp.encode(Command::Ack { channel: CHANNEL, tag: it.tag, multiple: false })
                }
                Event::Confirmed { tag, .. } => self.confirmed = self.confirmed.max(*tag),
                _ => {}
            }
        }
        self.flush()
    }

    /// Logs in, and gives each command once the last has been answered.
    fn start(endpoint: &Endpoint, commands: &[Command]) -> Result<Self> {
        let socket = TcpStream::connect(endpoint.to_string()).cannot("connect")?;
        socket.set_nodelay(true).cannot("set up a socket")?;
        let mut client = Self { socket, amqp: Amqp::new(endpoint, &()), published: 0, confirmed: 0 };
        for command in [None].into_iter().chain(commands.iter().map(Some)) {
            command.inspect(|command| client.amqp.encode(**command));
            client.flush()?;
            let mut events = Vec::new();
            while events.is_empty() {
                client.read(&mut [0; 4096], &mut events)?;
            }
        }
        Ok(client)
    }
}

pub fn run(workload: &Workload, url: &str) -> Result<()> {
    let endpoint = Endpoint::parse(&format!("{url}?heartbeat=0"), &Default::default(), &Default::default())?;
    let names = Vec::from_iter((0..workload.queues).map(|number| format!("queue-{number}")));
    let quorum = workload.design == Design::Quorum;
    let open = |prefetch, confirms| Command::Open { channel: CHANNEL, prefetch, confirms };
    let publishers = (0..workload.publishers).map(|_| Client::start(&endpoint, &[open(0, true)]));
    let consumers = names.iter().map(|name| {
        let arguments = quorum.then(|| ("x-queue-type".to_owned(), "quorum".into())).into_iter().collect();
        let queue = &Queue { name: name.clone(), durable: quorum, exclusive: false, auto_delete: false, arguments };
        let subscribe =
            Command::Subscribe { channel: CHANNEL, queue: name, auto_ack: false, from_start: false, number: None };
        Client::start(
            &endpoint,
            &[open(workload.prefetch as u16, false), Command::DeclareQueue { channel: CHANNEL, queue }, subscribe],
        )
    });
    let mut clients = publishers.chain(consumers).collect::<Result<Vec<_>>>()?;

    let (mut poll, mut ready) = (Poll::new().cannot("poll")?, Events::with_capacity(clients.len()));
    for (place, client) in clients.iter().enumerate() {
        poll.registry()
            .register(&mut SourceFd(&client.socket.as_raw_fd()), Token(place), Interest::READABLE)
            .cannot("poll")?;
    }
    let (mut buffer, mut events) = (vec![0; 16 << 20], Vec::new());
    let (started, mut sent, window) = (Instant::now(), 0, u64::from(workload.confirm_window));
    let publishers = workload.publishers as usize;
    let publish = |client: &mut Client, number: usize| {
        let (key, size) = (names[number % names.len()].as_bytes(), workload.body_bytes as usize);
        let (exchange, persistent, head) = ("", quorum, &Default::default());
        let message = Publish {
            channel: CHANNEL,
            exchange,
            key,
            persistent,
            mandatory: true,
            priority: None,
            reply_to: None,
            head,
            size,
        };
        client.amqp.encode(Command::Publish(message));
        client.published += 1;
    };
    loop {
        let first = sent;
        if let Some(rate) = workload.rate {
            while (sent as f64) < started.elapsed().as_secs_f64() * f64::from(rate) {
                publish(&mut clients[sent % publishers], sent);
                sent += 1;
            }
        } else {
            for client in clients[..publishers].iter_mut().filter(|it| it.published - it.confirmed <= window / 2) {
                while client.published - client.confirmed < window {
                    publish(client, sent);
                    sent += 1;
                }
            }
        }
        (first..sent).take(publishers).try_for_each(|number| clients[number % publishers].flush())?;
        std::thread::sleep(SLEEP);
        poll.poll(&mut ready, Some(Duration::ZERO)).cannot("poll")?;
        ready.iter().try_for_each(|event| clients[event.token().0].read(&mut buffer, &mut events))?;
    }
}
