//! A certificate for loopback, and an authority that exists only to sign it.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};

/// All in PEM. The key is ECDSA P-256.
#[derive(Clone, Serialize, Deserialize)]
pub struct Certificates {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl std::fmt::Debug for Certificates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Certificates").finish_non_exhaustive()
    }
}

impl Certificates {
    pub fn for_loopback() -> Result<Self> {
        let make = || {
            let mut authority = CertificateParams::default();
            authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            authority.distinguished_name.push(DnType::CommonName, "queuecost");
            let (authority, key) =
                (CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?, KeyPair::generate()?);
            let names = CertificateParams::new(["127.0.0.1", "localhost"].map(str::to_owned))?;
            let certificate = names.signed_by(&key, &authority)?.pem();
            Ok::<_, rcgen::Error>(Self { authority: authority.pem(), certificate, key: key.serialize_pem() })
        };
        make().cannot("make a certificate")
    }
}
