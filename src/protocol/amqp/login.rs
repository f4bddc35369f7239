//! The handshake.

use amq_protocol::frame::{AMQPFrame, ProtocolVersion};
use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::connection::{self, AMQPMethod};
use amq_protocol::types::{AMQPValue, FieldTable};
use amq_protocol::uri::{AMQPUri, SASLMechanism};

use super::arguments::field_table;
use super::encoder::Encoder;
use crate::error::{Error, Result};
use crate::rabbitmq::Server;
use crate::transport::Endpoint;

pub const WRONG_PORT: &str = "check that this is the AMQP port, usually 5672, or 5671 with amqps://";

pub struct Login {
    uri: AMQPUri,
    server: Option<Server>,
}

impl Login {
    pub fn begin(endpoint: &Endpoint, encoder: &mut Encoder) -> Self {
        encoder.frame(&AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1()));
        Self { uri: endpoint.uri.clone(), server: None }
    }

    pub fn was_greeted(&self) -> bool {
        self.server.is_some()
    }

    /// Gives the broker's description once it has let us in.
    pub fn hear(&mut self, method: AMQPClass, encoder: &mut Encoder) -> Result<Option<Server>> {
        let mut say = |method| encoder.method(0, AMQPClass::Connection(method));
        match (method, &mut self.server) {
            (AMQPClass::Connection(AMQPMethod::Start(start)), None) => {
                self.server = Some(describe(&start.server_properties));
                say(AMQPMethod::StartOk(self.introduction()));
            }
            (AMQPClass::Connection(AMQPMethod::Tune(tune)), Some(server)) => {
                let connection::Tune { channel_max, frame_max, heartbeat } = tune;
                let frame_max = if frame_max == 0 { u32::MAX } else { frame_max }.min(Encoder::LARGEST_FRAME_BYTES);
                server.heartbeat_s = self.uri.query.heartbeat.unwrap_or(heartbeat);
                server.channel_max = if channel_max == 0 { u16::MAX } else { channel_max };
                say(AMQPMethod::TuneOk(connection::TuneOk { channel_max, frame_max, heartbeat: server.heartbeat_s }));
                say(AMQPMethod::Open(connection::Open { virtual_host: self.uri.vhost.as_str().into() }));
                encoder.frame_bytes = frame_max;
            }
            (AMQPClass::Connection(AMQPMethod::OpenOk(_)), Some(_)) => return Ok(self.server.take()),
            _ => return Err(Error::run("the answer is not an AMQP 0-9-1 handshake").help(WRONG_PORT)),
        }
        Ok(None)
    }

    fn introduction(&self) -> connection::StartOk {
        let capabilities = [
            "publisher_confirms",
            "basic.nack",
            "consumer_cancel_notify",
            "connection.blocked",
            "authentication_failure_close",
        ];
        let mut client_properties = FieldTable::default();
        client_properties.insert("product".into(), AMQPValue::LongString("queuecost".into()));
        let capabilities = capabilities.into_iter().map(|name| (name.to_owned(), true.into())).collect();
        client_properties.insert("capabilities".into(), AMQPValue::FieldTable(field_table(&capabilities)));
        let login = &self.uri.authority.userinfo;
        let (mechanism, response) = match self.uri.query.auth_mechanism {
            Some(SASLMechanism::External) => ("EXTERNAL", String::new()),
            _ => ("PLAIN", format!("\0{}\0{}", login.username, login.password)),
        };
        let (mechanism, response) = (mechanism.into(), response.into());
        connection::StartOk { client_properties, mechanism, response, locale: "en_US".into() }
    }
}

fn describe(properties: &FieldTable) -> Server {
    let property = |name: &str| {
        properties.inner().get(name).and_then(AMQPValue::as_long_string).map(ToString::to_string).unwrap_or_default()
    };
    Server {
        version: property("version"),
        erlang_version: property("platform").trim_start_matches("Erlang/OTP ").to_owned(),
        cluster_name: property("cluster_name"),
        ..Server::default()
    }
}
