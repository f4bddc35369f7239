//! The ways in to a broker.

use super::Http;
use crate::error::{Error, Result};
use crate::rabbitmq::Server;
use crate::transport::Endpoint;

#[derive(Clone)]
pub struct Access {
    /// One for each node that clients connect to.
    pub amqp: Vec<Endpoint>,
    pub management: Option<Http>,
    /// One for each node, or none.
    pub prometheus: Vec<Http>,
    pub server: Server,
    /// Why a source of figures is not in use.
    pub notes: Vec<String>,
}

impl Access {
    /// The management API, for a job that cannot do without it.
    pub fn require_management(&self) -> Result<&Http> {
        let help = "enable rabbitmq_management, and give its address with --management-url";
        self.management.as_ref().ok_or_else(|| self.unobservable("this needs the management API", help))
    }

    pub fn unobservable(&self, message: &str, help: &str) -> Error {
        let causes: String = self.notes.iter().map(|note| format!(" ({note})")).collect();
        Error::run(format!("{message}{causes}")).help(help)
    }
}
