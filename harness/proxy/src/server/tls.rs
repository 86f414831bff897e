//! Sets up both TLS sessions of a connection: from the client to the proxy, and from the proxy to the API server.
//!
//! The proxy does not have the client's private key, so it presents a copy of the client's certificate with a new key.
//! The API server therefore still rejects a certificate that has expired, or whose CA has been replaced.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use rustls::client::WantsClientCert;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use x509_parser::prelude::X509Certificate;

use super::user::User;

const HTTP2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

/// What the handshake revealed about a client.
pub struct TlsClient {
    /// `None` if the client presented no certificate.
    pub user: Option<User>,
    pub speaks_http2: bool,
    /// The configuration for connecting to the API server on the client's behalf.
    pub upstream: ClientConfig,
}

/// A certificate with its chain, and its key.
struct CertificateAndKey {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl CertificateAndKey {
    fn read(path: &Path) -> Result<Self> {
        let read = || {
            let text = std::fs::read(path)?;
            let chain = CertificateDer::pem_slice_iter(&text).collect::<Result<_, _>>()?;
            anyhow::Ok(Self { chain, key: PrivateKeyDer::from_pem_slice(&text)? })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn has_signed(&self, certificate: &X509Certificate) -> bool {
        let own = self.chain.first().and_then(|own| x509_parser::parse_x509_certificate(own).ok());
        own.is_some_and(|(_, own)| certificate.verify_signature(Some(own.public_key())).is_ok())
    }
}

/// The node's serving certificate, and the two CAs that sign client certificates.
pub struct Keys {
    serving: CertificateAndKey,
    root: CertificateAndKey,
    signer: CertificateAndKey,
}

impl Keys {
    pub fn read(dir: &Path) -> Result<Self> {
        let read = |name: &str| CertificateAndKey::read(&dir.join(name));
        Ok(Self { serving: read("serving.pem")?, root: read("root.pem")?, signer: read("signer.pem")? })
    }

    pub async fn accept(self, socket: TcpStream) -> Result<(TlsStream<TcpStream>, TlsClient)> {
        let provider = provider();
        let algorithms = provider.signature_verification_algorithms;
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(AnyCertificate(algorithms)))
            .with_single_cert(self.serving.chain, self.serving.key)?;
        server.alpn_protocols = vec![HTTP2.into(), HTTP1.into()];
        // Each connection gets a new configuration, so no later connection could use a session ticket.
        server.send_tls13_tickets = 0;
        let stream = TlsAcceptor::from(Arc::new(server)).accept(socket).await?;
        let (_, session) = stream.get_ref();

        let builder = client_that_trusts(&self.root)?;
        let (user, mut upstream) = match session.peer_certificates().and_then(<[_]>::first) {
            None => (None, builder.with_no_client_auth()),
            Some(presented) => {
                let (_, presented) = x509_parser::parse_x509_certificate(presented)?;
                let issuer = [&self.signer, &self.root].into_iter().find(|issuer| issuer.has_signed(&presented));
                let CertificateAndKey { chain, key } = copy_with_new_key(&presented, issuer)?;
                (Some(User::of_certificate(&presented)), builder.with_client_auth_cert(chain, key)?)
            }
        };
        let speaks_http2 = session.alpn_protocol() == Some(HTTP2);
        upstream.alpn_protocols = vec![if speaks_http2 { HTTP2 } else { HTTP1 }.into()];
        upstream.resumption = rustls::client::Resumption::disabled();
        Ok((stream, TlsClient { user, speaks_http2, upstream }))
    }
}

fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "kube is built on ring, so the workspace has no other provider")]
    Arc::new(rustls::crypto::ring::default_provider())
}

fn client_that_trusts(root: &CertificateAndKey) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(root.chain.clone());
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots))
}

/// The configuration for the proxy's own requests. The API server's client certificate is in `system:masters`.
pub fn administrator(dir: &Path) -> Result<ClientConfig> {
    let CertificateAndKey { chain, key } = CertificateAndKey::read(&dir.join("kubelet-client.pem"))?;
    Ok(client_that_trusts(&Keys::read(dir)?.root)?.with_client_auth_cert(chain, key)?)
}

pub fn connector(config: ClientConfig) -> HttpsConnector<HttpConnector> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    HttpsConnector::from((tcp, config))
}

/// Copies a certificate with a new key. Without an `issuer`, the copy keeps the old signature, which is then invalid.
fn copy_with_new_key(original: &X509Certificate, issuer: Option<&CertificateAndKey>) -> Result<CertificateAndKey> {
    let key = KeyPair::generate()?;
    let mut fields = split(original.tbs_certificate.as_ref())?;
    for field in fields.iter_mut().filter(|field| *field == original.public_key().raw) {
        *field = key.subject_public_key_info();
    }
    let mut parts = split(original.as_raw())?;
    let [content, _algorithm, signature] = &mut parts[..] else { anyhow::bail!("a certificate has three parts") };
    *content = join(&fields);
    if let Some(issuer) = issuer {
        let new = KeyPair::try_from(&issuer.key)?.sign(content)?;
        *signature = yasna::construct_der(|writer| writer.write_bitvec_bytes(&new, 8 * new.len()));
    }
    Ok(CertificateAndKey { chain: vec![join(&parts).into()], key: PrivateKeyDer::Pkcs8(key.serialize_der().into()) })
}

/// The elements of a DER sequence.
fn split(sequence: &[u8]) -> Result<Vec<Vec<u8>>> {
    let elements = yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|element| element.read_der()));
    elements.map_err(|error| anyhow::anyhow!("cannot read a certificate: {error}"))
}

fn join(elements: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|sequence| elements.iter().for_each(|element| sequence.next().write_der(element)));
    })
}

/// Checks only that the client has the certificate's key, which is all that the API server checks in a handshake.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for AnyCertificate {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, Issuer};
    use x509_parser::parse_x509_certificate;

    use super::*;

    fn new_ca() -> (CertificateAndKey, Issuer<'static, KeyPair>) {
        let (params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        let chain = vec![params.self_signed(&key).unwrap().into()];
        (CertificateAndKey { chain, key: PrivateKeyDer::Pkcs8(key.serialize_der().into()) }, Issuer::new(params, key))
    }

    #[test]
    fn a_copy_differs_only_in_its_key_and_gains_no_trust() {
        let ((signer, issuer), (other_ca, _)) = (new_ca(), new_ca());
        let mut params = CertificateParams::new(["agent".to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        let original = params.signed_by(&KeyPair::generate().unwrap(), &issuer).unwrap();
        let (_, original) = parse_x509_certificate(original.der()).unwrap();
        assert!(signer.has_signed(&original) && !other_ca.has_signed(&original));

        for issuer in [Some(&signer), None] {
            let CertificateAndKey { chain, key } = copy_with_new_key(&original, issuer).unwrap();
            let (_, copy) = parse_x509_certificate(&chain[0]).unwrap();
            assert_eq!(copy.public_key().raw, KeyPair::try_from(&key).unwrap().subject_public_key_info());
            assert_eq!((copy.subject(), copy.issuer()), (original.subject(), original.issuer()));
            assert_eq!((copy.validity(), copy.extensions()), (original.validity(), original.extensions()));
            assert_eq!(signer.has_signed(&copy), issuer.is_some());
        }
    }
}
