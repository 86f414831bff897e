//! Generates a cluster's keys and certificates. They use ECDSA, which takes microseconds where kubeadm's RSA takes
//! seconds.
//!
//! The control plane and the harness trust the root CA. External clients trust the `serving` CA, which the root signs,
//! and get their certificates from the `signer` CA. A scenario can therefore rotate either of those two while the
//! cluster keeps running.

use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

use crate::error::{Context, Result};

const CANNOT: &str = "cannot make a certificate";

pub struct CertificateAuthority {
    pub pair: CertificateAndKey,
    issuer: Issuer<'static, KeyPair>,
}

/// A certificate and its private key, both in PEM.
#[derive(Clone, Deserialize, Serialize)]
pub struct CertificateAndKey {
    pub certificate: String,
    pub key: String,
}

impl CertificateAndKey {
    /// Both in one file, so that a server that reloads it never reads a new certificate with an old key.
    pub fn bundle(&self) -> String {
        format!("{}{}", self.certificate, self.key)
    }
}

fn params(common_name: &str, organization: Option<&str>, hosts: &[&str]) -> Result<CertificateParams> {
    let hosts: Vec<String> = hosts.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(hosts).environment(CANNOT)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    if let Some(organization) = organization {
        params.distinguished_name.push(DnType::OrganizationName, organization);
    }
    params.not_before = OffsetDateTime::now_utc() - Duration::hours(1);
    params.not_after = OffsetDateTime::now_utc() + Duration::days(3650);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

pub fn new_key() -> Result<KeyPair> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).environment(CANNOT)
}

impl CertificateAuthority {
    pub fn new(role: &str, parent: Option<&Self>) -> Result<Self> {
        // With a unique name, a client that has an old CA reports "unknown authority" and not "bad signature".
        let mut params = params(&format!("{role}-{}", hex::encode(rand::random::<[u8; 4]>())), None, &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = new_key()?;
        let certificate = match parent {
            Some(parent) => params.signed_by(&key, &parent.issuer),
            None => params.self_signed(&key),
        };
        let pair = CertificateAndKey { certificate: certificate.environment(CANNOT)?.pem(), key: key.serialize_pem() };
        Ok(Self { pair, issuer: Issuer::new(params, key) })
    }

    pub fn restore(pair: CertificateAndKey) -> Result<Self> {
        let cannot = "cannot read a saved CA";
        let key = KeyPair::from_pem(&pair.key).environment(cannot)?;
        Ok(Self { issuer: Issuer::from_ca_cert_pem(&pair.certificate, key).environment(cannot)?, pair })
    }

    pub fn client(&self, user: &str, group: Option<&str>) -> Result<CertificateAndKey> {
        self.issue(params(user, group, &[])?, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// Issues a serving certificate. The chain includes this CA's certificate, for clients that trust only the root.
    pub fn server(&self, hosts: &[&str]) -> Result<CertificateAndKey> {
        let mut pair = self.issue(params("server", None, hosts)?, ExtendedKeyUsagePurpose::ServerAuth)?;
        pair.certificate += &self.pair.certificate;
        Ok(pair)
    }

    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<CertificateAndKey> {
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer).environment(CANNOT)?;
        Ok(CertificateAndKey { certificate: certificate.pem(), key: key.serialize_pem() })
    }
}

pub fn pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}
