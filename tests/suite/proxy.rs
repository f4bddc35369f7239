//! A TCP proxy on loopback that can misbehave in ways that a real broker cannot be made to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// What to do with an HTTP request.
#[derive(Clone)]
pub enum Behaviour {
    Forward,
    Delay(Duration),
    Answer(u16, &'static str),
    /// Answers the requests that start so, and forwards the rest.
    AnswerOnly(&'static str, u16),
    /// Forwards, and changes the body of the answer.
    Rewrite(fn(String) -> String),
}

pub struct HttpProxy {
    pub url: String,
    behaviour: Arc<Mutex<Behaviour>>,
    pub requests: Arc<Mutex<String>>,
}

impl HttpProxy {
    pub fn to(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            behaviour: Arc::new(Mutex::new(Behaviour::Forward)),
            requests: Arc::default(),
        };
        let (upstream, behaviour) = (upstream.trim_start_matches("http://").to_owned(), proxy.behaviour.clone());
        let requests = proxy.requests.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (upstream, behaviour) = (upstream.clone(), behaviour.lock().unwrap().clone());
                let requests = requests.clone();
                std::thread::spawn(move || serve(client, &upstream, &behaviour, &requests));
            }
        });
        proxy
    }

    pub fn behave(&self, behaviour: Behaviour) {
        *self.behaviour.lock().unwrap() = behaviour;
    }
}

/// One request on each connection, passed on as HTTP/1.0 so that the answer comes whole.
fn serve(
    mut client: TcpStream,
    upstream: &str,
    behaviour: &Behaviour,
    requests: &Mutex<String>,
) -> std::io::Result<()> {
    let mut request = String::new();
    let mut reader = BufReader::new(&client);
    while !request.ends_with("\r\n\r\n") && reader.read_line(&mut request)? > 0 {}
    let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut request)?;
    requests.lock().unwrap().push_str(&request);
    let forward = || {
        let (mut broker, mut answer) = (TcpStream::connect(upstream)?, String::new());
        broker.write_all(request.replacen("HTTP/1.1", "HTTP/1.0", 1).as_bytes())?;
        broker.read_to_string(&mut answer)?;
        let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
        std::io::Result::Ok((head.get(9..12).and_then(|status| status.parse().ok()).unwrap_or(502), body.to_owned()))
    };
    let (status, body) = match behaviour {
        Behaviour::AnswerOnly(start, status) if request.starts_with(start) => (*status, String::new()),
        Behaviour::Forward | Behaviour::AnswerOnly(..) => forward()?,
        Behaviour::Delay(delay) => forward().inspect(|_| std::thread::sleep(*delay))?,
        Behaviour::Answer(status, body) => (*status, (*body).to_owned()),
        Behaviour::Rewrite(rewrite) => forward().map(|(status, body)| (status, rewrite(body)))?,
    };
    write!(client, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len())?;
    client.shutdown(Shutdown::Write)
}
