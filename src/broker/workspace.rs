//! A run's place on somebody else's broker: a vhost of its own, or else a prefix in the URL's vhost.
//!
//! What it creates carries its id, which proves whose it is. An exclusive queue, which the broker
//! deletes with the run's connection, shows that the run still lives.

use std::time::Duration;

use serde_json::{Map, json};
use tokio::time::timeout;

use super::{Access, Http, admin, random_id};
use crate::error::Result;
use crate::topology::{Namespace, OWNER_ARGUMENT};
use crate::transport::Endpoint;

/// The broker deletes a vhost's queues one at a time, inside the request.
const VHOST_DEADLINE: Duration = Duration::from_secs(600);
const LIFE_SIGN_DEADLINE: Duration = Duration::from_secs(5);

/// The names that follow from a run's id.
#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    pub vhost: String,
    pub id: String,
    /// Absent when the whole vhost is the run's.
    pub prefix: Option<String>,
}

impl Claim {
    pub fn description(id: &str) -> String {
        format!("created by queuecost run {id}")
    }

    fn name(&self, last: &str) -> String {
        format!("{}queuecost.{last}", self.prefix.as_deref().unwrap_or_default())
    }

    /// An exchange that stands from before the run's first object until after its last.
    pub fn marker(&self) -> String {
        self.name("marker")
    }

    pub fn life_sign(&self) -> String {
        self.name("alive")
    }

    pub fn policy(&self) -> String {
        self.name("policy")
    }

    pub async fn delete_vhost(&self, management: &Http) -> Result<()> {
        Ok(management.with_deadline(VHOST_DEADLINE).delete(&["api", "vhosts", &self.vhost]).await?)
    }
}

pub struct Workspace {
    pub claim: Claim,
    endpoint: Endpoint,
    management: Option<Http>,
    life: Option<lapin::Connection>,
}

impl Workspace {
    /// Takes a place. `stem` opens the name of the vhost, or of every object.
    pub async fn take(access: &Access, stem: &str) -> Result<Self> {
        let (id, given) = (random_id(), &access.amqp[0]);
        let own = Claim { vhost: format!("{stem}-{id}"), id: id.clone(), prefix: None };
        let claim = match &access.management {
            Some(management) if create_vhost(management, &own, &given.uri.authority.userinfo.username).await? => own,
            _ => Claim { vhost: given.uri.vhost.clone(), prefix: Some(format!("{stem}.{id}.")), id },
        };
        let endpoint = given.in_vhost(&claim.vhost);
        let mut workspace = Self { claim, endpoint, management: access.management.clone(), life: None };
        if let Err(error) = workspace.move_in().await {
            let _ = workspace.release().await;
            return Err(error);
        }
        Ok(workspace)
    }

    async fn move_in(&mut self) -> Result<()> {
        let channel = admin::open_channel(self.life.insert(admin::connect(&self.endpoint).await?)).await?;
        admin::declare_exclusive(&channel, &self.claim.life_sign(), self.namespace().as_ref()).await?;
        let mark = Map::from_iter([(OWNER_ARGUMENT.to_owned(), json!(self.claim.id))]);
        admin::declare_exchange(&channel, &self.claim.marker(), "fanout", &mark).await?;
        admin::close_channel(&channel).await
    }

    pub fn namespace(&self) -> Option<Namespace> {
        Some(Namespace { prefix: self.claim.prefix.clone()?, owner: self.claim.id.clone() })
    }

    /// Gives the place up. Under a prefix, the run's own objects must be gone already.
    pub async fn release(self) -> Result<()> {
        if let Some(life) = &self.life {
            // Closing deletes it too, but only some time after the broker has said goodbye.
            let remove =
                async { admin::delete_queue(&admin::open_channel(life).await?, &self.claim.life_sign()).await };
            let _ = timeout(LIFE_SIGN_DEADLINE, remove).await;
            admin::close(life).await;
        }
        if let (None, Some(management)) = (&self.claim.prefix, &self.management) {
            return self.claim.delete_vhost(management).await;
        }
        let connection = admin::connect(&self.endpoint).await?;
        let deleted = admin::delete_exchange(&admin::open_channel(&connection).await?, &self.claim.marker()).await;
        admin::close(&connection).await;
        deleted
    }
}

/// False if this user or this broker allows no new vhost, or the user cannot be given permissions in one, as when it
/// logs in through another backend. Any other failure is a fault.
async fn create_vhost(management: &Http, claim: &Claim, user: &str) -> Result<bool> {
    let management = management.with_deadline(Duration::from_secs(60));
    let body = json!({ "description": Claim::description(&claim.id) });
    let everything = json!({ "configure": ".*", "write": ".*", "read": ".*" });
    let permitted = match management.put(&["api", "vhosts", &claim.vhost], &body).await {
        Ok(()) => management.put(&["api", "permissions", &claim.vhost, user], &everything).await,
        Err(failure) if failure.is_refusal() => return Ok(false),
        failed => failed,
    };
    let Err(failure) = permitted else { return Ok(true) };
    // A request that failed may still have been carried out.
    let deleted = claim.delete_vhost(&management).await;
    if failure.is_refusal() { deleted.map(|()| false) } else { Err(failure.error.during("cannot create a vhost")) }
}
