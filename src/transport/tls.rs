//! TLS settings, shared by the simulated clients, lapin and HTTPS.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use rustls_platform_verifier::BuilderVerifierExt;
use serde::{Deserialize, Serialize};

use super::certificates::Certificates;
use crate::error::{Context, Error, Result};

/// PEM files. Without a CA, the system's roots are trusted.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TlsFiles {
    pub ca: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot use {}: {cause}", path.display())).help("give a PEM file that is not encrypted")
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|cause| unusable(path, cause))?;
    if found.is_empty() { Err(unusable(path, "it holds no certificate")) } else { Ok(found) }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere with only a C compiler")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

impl Certificates {
    pub fn server_config(&self) -> Result<Arc<ServerConfig>> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).cannot("read a certificate")?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).cannot("read a key")?;
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![certificate], key));
        let mut config = config.cannot("set up TLS")?;
        // The simulated clients would resume one another's sessions, which real ones cannot.
        config.send_tls13_tickets = 0;
        Ok(config.into())
    }
}

impl TlsFiles {
    /// A configuration for a connection that is `secure`. One that is not trusts nobody, and reads no file.
    pub fn config(&self, secure: bool) -> Result<Arc<ClientConfig>> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .cannot("set up TLS")?;
        let mut roots = RootCertStore::empty();
        let builder = match &self.ca {
            _ if !secure => return Ok(builder.with_root_certificates(roots).with_no_client_auth().into()),
            None => builder.with_platform_verifier().cannot("load the system's certificate authorities")?,
            Some(path) => {
                certificates(path)?
                    .into_iter()
                    .try_for_each(|root| roots.add(root))
                    .map_err(|cause| unusable(path, cause))?;
                builder.with_root_certificates(roots)
            }
        };
        let Some((certificate, key_path)) = &self.identity else {
            return Ok(builder.with_no_client_auth().into());
        };
        let key = PrivateKeyDer::from_pem_file(key_path).map_err(|cause| unusable(key_path, cause))?;
        Ok(builder
            .with_client_auth_cert(certificates(certificate)?, key)
            .map_err(|cause| unusable(key_path, cause))?
            .into())
    }
}
