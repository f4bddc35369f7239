//! Finds what dead runs left on a broker, by their marks and never by a name alone, and removes it.

use std::fmt;
use std::time::Duration;

use serde_json::Value;

use super::admin::Admin;
use super::workspace::Claim;
use super::{Access, Http};
use crate::error::Result;
use crate::topology::OWNER_ARGUMENT;

/// A run that has only just created its vhost shows no sign of life yet.
const STARTING_GRACE: Duration = Duration::from_secs(2);
const NAMES_ONLY: (&str, &str) = ("disable_stats", "true");

pub struct Leftover {
    claim: Claim,
    queues: Vec<String>,
    exchanges: Vec<String>,
}

impl fmt::Display for Leftover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Claim { vhost, prefix, .. } = &self.claim;
        let (queues, exchanges) = (self.queues.len(), self.exchanges.len());
        match prefix {
            None => write!(f, "vhost {vhost}, with {queues} queues"),
            Some(prefix) => write!(f, "{prefix}* in vhost {vhost}: {queues} queues and {exchanges} exchanges"),
        }
    }
}

/// The runs that left their mark: on a vhost's description, or on an exchange in the URL's vhost.
async fn claims(management: &Http, vhost: &str) -> Result<Vec<Claim>> {
    let mut claims = Vec::new();
    for listed in management.json::<Vec<Value>>(&["api", "vhosts"], &[NAMES_ONLY]).await? {
        let name = listed["name"].as_str().unwrap_or_default();
        let id = name.rsplit('-').next().unwrap_or_default();
        if listed["description"] == Claim::description(id) {
            claims.push(Claim { vhost: name.to_owned(), id: id.to_owned(), prefix: None });
        }
    }
    let note_marker = |exchange: &Value| claims.extend(marked_by(exchange, vhost));
    management.each_item(&["api", "exchanges", vhost], &[NAMES_ONLY], note_marker).await?;
    Ok(claims)
}

/// The run whose marker this exchange is.
fn marked_by(exchange: &Value, vhost: &str) -> Option<Claim> {
    let (name, id) = (exchange["name"].as_str()?, exchange["arguments"][OWNER_ARGUMENT].as_str()?);
    let (stem, _) = name.split_once(&format!(".{id}."))?;
    let claim = Claim { vhost: vhost.to_owned(), id: id.to_owned(), prefix: Some(format!("{stem}.{id}.")) };
    (claim.marker() == name).then_some(claim)
}

async fn is_alive(management: &Http, claim: &Claim) -> Result<bool> {
    match management.get(&["api", "queues", &claim.vhost, &claim.life_sign()], &[NAMES_ONLY]).await {
        Err(failure) if failure.is_missing() => Ok(false),
        // A vhost that this user may not look into is not this user's to clean.
        Err(failure) if failure.is_denied() => Ok(true),
        answer => Ok(answer.map(|_| true)?),
    }
}

async fn owned(management: &Http, claim: &Claim, kind: &str) -> Result<Vec<String>> {
    let prefix = claim.prefix.as_deref();
    let mut names = Vec::new();
    let note = |object: &Value| {
        let name = object["name"].as_str().unwrap_or_default();
        if prefix.is_none_or(|prefix| name.starts_with(prefix) && object["arguments"][OWNER_ARGUMENT] == claim.id) {
            names.push(name.to_owned());
        }
    };
    let query = [NAMES_ONLY, ("name", prefix.unwrap_or_default())];
    management.each_item(&["api", kind, &claim.vhost], &query, note).await?;
    Ok(names)
}

/// What dead runs left, and how many runs are still alive.
pub async fn find(access: &Access) -> Result<(Vec<Leftover>, usize)> {
    let management = &access.require_management()?.with_deadline(Duration::from_secs(120));
    let claims = claims(management, &access.amqp[0].uri.vhost).await?;
    if !claims.is_empty() {
        tokio::time::sleep(STARTING_GRACE).await;
    }
    let (mut leftovers, mut alive) = (Vec::new(), 0);
    for claim in claims {
        if is_alive(management, &claim).await? {
            alive += 1;
        } else {
            let queues = owned(management, &claim, "queues").await?;
            let exchanges = owned(management, &claim, "exchanges").await?;
            leftovers.push(Leftover { claim, queues, exchanges });
        }
    }
    Ok((leftovers, alive))
}

impl Leftover {
    pub async fn remove(&self, access: &Access) -> Result<()> {
        let (management, claim) = (access.require_management()?, &self.claim);
        if claim.prefix.is_none() {
            return claim.delete_vhost(management).await;
        }
        // A user who may not read or delete policies cannot have created one.
        let policies: Vec<Value> = match management.json(&["api", "policies", &claim.vhost], &[]).await {
            Err(failure) if failure.is_denied() => Vec::new(),
            policies => policies?,
        };
        let names = policies.iter().filter_map(|policy| policy["name"].as_str());
        for name in names.filter(|name| name.starts_with(&claim.policy())) {
            match management.delete(&["api", "policies", &claim.vhost, name]).await {
                Err(failure) if !failure.is_denied() => return Err(failure.into()),
                _ => {}
            }
        }
        let admin = Admin::open(&access.amqp[..1]).await?;
        admin.delete_queues(self.queues.len() as u32, |index| self.queues[index as usize].clone()).await?;
        // The marker goes last, so that an interrupted clean can be run again.
        let others: Vec<_> = self.exchanges.iter().filter(|name| **name != claim.marker()).cloned().collect();
        admin.delete_exchanges(&others).await?;
        admin.delete_exchanges(&[claim.marker()]).await?;
        admin.close().await;
        Ok(())
    }
}
