//! A lasting authority: a certificate and a key in PEM files, made by outgate or by anyone else.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rcgen::{Issuer, KeyPair};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{CertificateError, RootCertStore};

use super::{Authority, x509};
use crate::net::tls::{PemError, provider};
use crate::policy::{Host, Pattern};
use crate::util::sync::lock;
use crate::util::{dirs, pem};

const REPLACE: &str = "give another authority, or remove both files to have one made; clients \
                       must then trust that one";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{}: {}; give the authority's certificate in PEM", .0.display(), .1)]
    Certificate(PathBuf, PemError),
    #[error("{}: {}; give an unencrypted PKCS #8 key in PEM, as `openssl pkey` writes it", .0.display(), .1)]
    Key(PathBuf, PemError),
    #[error("{}: {}; {REPLACE}", .0.display(), .1)]
    Unfit(PathBuf, String),
    #[error("{} is missing, and no request rule or secret names a host to make an authority for; add one first", .0.display())]
    NoHosts(PathBuf),
    #[error("{} can't be created: {}", .0.display(), .1)]
    Create(PathBuf, io::Error),
}

/// Reads the certificates in an authority's file.
pub(crate) fn read_chain(file: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let failed = |why: PemError| Error::Certificate(file.into(), why);
    let chain: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|error| failed(error.into()))?;
    match chain.is_empty() {
        true => Err(failed(PemError::Missing)),
        false => Ok(chain),
    }
}

impl Authority {
    /// Reads an authority that can sign for all of `hosts`. If both files are missing, makes them.
    pub(crate) fn read_or_create(
        certificate: &Path,
        key: &Path,
        hosts: &[Pattern],
    ) -> Result<Self, Error> {
        let is_missing = |it: &&Path| it.symlink_metadata().is_err();
        if [certificate, key].iter().all(is_missing) {
            create(certificate, key, hosts)?;
        }
        let chain = read_chain(certificate)?;
        let pair = PrivatePkcs8KeyDer::from_pem_file(key)
            .map_err(|error| Error::Key(key.into(), error.into()))?;
        let pair = KeyPair::try_from(&pair).map_err(|_| {
            let why = "it is not a P-256, P-384, Ed25519 or RSA key";
            Error::Unfit(key.into(), why.into())
        })?;
        let unfit = |why: String| Error::Unfit(certificate.into(), why);
        let params = chain.first().and_then(|it| x509::issuer_params(it));
        let params = params.ok_or_else(|| unfit("it is not an X.509 v3 certificate".into()))?;
        if params.is_ca == rcgen::IsCa::NoCa {
            return Err(unfit("it is not a certificate authority's".into()));
        }
        if params.not_after < SystemTime::now() {
            return Err(unfit("it has expired".into()));
        }
        let authority = Self::new(Issuer::new(params, pair), chain);
        let authority = authority.map_err(|error| unfit(error.to_string()))?;
        for pattern in hosts {
            authority.try_signing(pattern).map_err(|error| {
                unfit(match error {
                    rustls::Error::InvalidCertificate(CertificateError::BadSignature) => {
                        format!("{} is not its key", key.display())
                    }
                    _ => format!("it can't sign for {pattern} ({error})"),
                })
            })?;
        }
        Ok(authority)
    }

    /// Checks a new certificate for one of the pattern's hosts as a client would, which finds a
    /// wrong key and a name constraint.
    fn try_signing(&self, pattern: &Pattern) -> Result<(), rustls::Error> {
        let general = |error: &dyn ToString| rustls::Error::General(error.to_string());
        let host = pattern.host().cloned().unwrap_or_else(|| {
            let base = pattern.base().map_or("invalid".into(), |it| it.to_string());
            Host::Name(format!("a.{base}").into())
        });
        let name = match &host {
            Host::Ip(address) => ServerName::from(*address),
            Host::Name(name) => ServerName::try_from(&**name).map_err(|it| general(&it))?,
        };
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate())?;
        let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider());
        let verifier = verifier.build().map_err(|it| general(&it))?;
        let signer = lock(&self.0);
        let leaf = signer.issue(&host, SystemTime::now());
        let leaf = leaf.map_err(|it| general(&it))?;
        let now = UnixTime::now();
        verifier.verify_server_cert(&leaf, &signer.chain, &name, &[], now)?;
        Ok(())
    }
}

fn create(certificate: &Path, key: &Path, hosts: &[Pattern]) -> Result<(), Error> {
    let failed = |file: &Path, error: io::Error| Error::Create(file.into(), error);
    if certificate == key {
        let why = io::Error::other("clients would read the key in it; name two files");
        return Err(failed(certificate, why));
    }
    let made = Authority::generate(hosts).map_err(|error| failed(key, error))?;
    let made = made.ok_or_else(|| Error::NoHosts(certificate.into()))?;
    let secret = lock(&made.0).issuer.key().serialize_pem();
    dirs::replace_private(key, secret.as_bytes()).map_err(|error| failed(key, error))?;
    dirs::replace_private(certificate, pem::encode(&made.certificate()).as_bytes())
        .and_then(|()| fs::set_permissions(certificate, Permissions::from_mode(0o644)))
        .inspect_err(|_| drop(fs::remove_file(key)))
        .map_err(|error| failed(certificate, error))
}
