//! What a private node listens on: its plugins, its lines of `rabbitmq.conf`, and its addresses.

use std::path::Path;

pub const AUTHORITY_FILE: &str = "authority.pem";
pub const CERTIFICATE_FILE: &str = "certificate.pem";
pub const KEY_FILE: &str = "key.pem";

/// What clients are offered beside AMQP over TCP.
#[derive(Debug, Clone, Copy, Default)]
pub struct Offered {
    pub mqtt: bool,
    pub websocket: bool,
    /// On every protocol, instead of plain TCP.
    pub tls: bool,
}

impl Offered {
    pub fn plugins(self) -> impl Iterator<Item = &'static str> {
        let all = [("rabbitmq_mqtt", self.mqtt), ("rabbitmq_web_mqtt", self.websocket)];
        let wanted = all.into_iter().filter(|(_, wanted)| *wanted).map(|(plugin, _)| plugin);
        ["rabbitmq_management", "rabbitmq_prometheus"].into_iter().chain(wanted)
    }
}

/// One node's ports, all on loopback.
pub struct Listeners {
    offered: Offered,
    pub management: u16,
    pub prometheus: u16,
    amqp: u16,
    mqtt: u16,
    websocket: u16,
    /// The plugin opens its plain listener in any case.
    secure_websocket: u16,
}

impl Listeners {
    pub fn new(offered: Offered, mut port: impl FnMut() -> u16) -> Self {
        let [management, prometheus, amqp, mqtt, websocket, secure_websocket] = std::array::from_fn(|_| port());
        Self { offered, management, prometheus, amqp, mqtt, websocket, secure_websocket }
    }

    /// `folder` holds the certificates.
    pub fn config(&self, folder: &Path) -> Vec<String> {
        let Offered { mqtt, websocket, tls } = self.offered;
        let web = |section: &str, port| format!("{section}.ip = 127.0.0.1\n{section}.port = {port}");
        let plain_or_secure = |section: &str, port| match tls {
            true => format!("{section}.tcp = none\n{section}.ssl.default = 127.0.0.1:{port}"),
            false => format!("{section}.tcp.default = 127.0.0.1:{port}"),
        };
        let files = |section: &str| {
            let files = [("cacertfile", AUTHORITY_FILE), ("certfile", CERTIFICATE_FILE), ("keyfile", KEY_FILE)];
            files.map(|(key, file)| format!("{section}.{key} = {}", folder.join(file).display())).join("\n")
        };
        let lines = [
            (true, plain_or_secure("listeners", self.amqp)),
            (true, web("management.tcp", self.management)),
            (true, web("prometheus.tcp", self.prometheus)),
            (mqtt, plain_or_secure("mqtt.listeners", self.mqtt)),
            (websocket, web("web_mqtt.tcp", self.websocket)),
            (websocket && tls, web("web_mqtt.ssl", self.secure_websocket)),
            (websocket && tls, files("web_mqtt.ssl")),
            (tls, files("ssl_options")),
            (tls, "ssl_options.verify = verify_none".to_owned()),
        ];
        lines.into_iter().filter(|(wanted, _)| *wanted).map(|(_, line)| line).collect()
    }

    fn url(&self, scheme: &str, port: u16) -> String {
        format!("{scheme}{}://127.0.0.1:{port}", if self.offered.tls { "s" } else { "" })
    }

    pub fn amqp_url(&self) -> String {
        self.url("amqp", self.amqp)
    }

    fn mqtt_ports(&self) -> impl Iterator<Item = (&'static str, u16)> {
        let Offered { mqtt, websocket, tls } = self.offered;
        let web = if tls { self.secure_websocket } else { self.websocket };
        mqtt.then_some(("mqtt", self.mqtt)).into_iter().chain(websocket.then_some(("ws", web)))
    }

    pub fn mqtt_urls(&self) -> impl Iterator<Item = String> {
        self.mqtt_ports().map(|(scheme, port)| self.url(scheme, port))
    }

    pub fn in_use(&self) -> Vec<u16> {
        self.mqtt_ports().map(|(_, port)| port).chain([self.management, self.prometheus, self.amqp]).collect()
    }
}
