//! Where a group's clients connect.

use std::sync::Arc;

use crate::transport::Endpoint;

/// Each holds one endpoint for each node.
pub struct Listeners {
    pub amqp: Arc<[Endpoint]>,
    pub publishers: Arc<[Endpoint]>,
    /// With gateways, one for each of those instead.
    pub consumers: Arc<[Endpoint]>,
}
