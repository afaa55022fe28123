//! A client certificate as a credential: reads the file, and signs what Entra ID takes as proof.
//!
//! Like the cloud provider, we take one file that holds both the certificate and its RSA key, in
//! PEM or in PKCS#12. The proof is a short-lived JWT, called a client assertion. The key itself is
//! never sent.

mod asn1;
mod contents;
mod password;
mod pkcs12;

use std::{
    iter,
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use ring::{
    digest::{SHA256, digest},
    rand::SystemRandom,
    signature::{RSA_PSS_SHA256, RsaKeyPair},
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};

use self::contents::{Contents, Unusable};
use crate::secret::Secret;

/// A certificate with its key and a chain of three takes about 8 KiB.
const MAX_FILE: u64 = 256 << 10;
/// The longest that Entra ID's documentation advises.
const LIFE_SECONDS: u64 = 10 * 60;

/// The file is read for each use, so a certificate can be replaced while the agent runs.
#[derive(Debug, PartialEq, Eq)]
pub struct CertificateFile {
    pub path: PathBuf,
    /// Only PKCS#12 needs one.
    pub password: Option<Secret>,
}

struct Signer {
    key: RsaKeyPair,
    certificate: Vec<u8>,
    /// The file's other certificates.
    issuers: Vec<Vec<u8>>,
}

impl CertificateFile {
    /// Some damage to a key shows only when it signs.
    pub fn check(&self) -> Result<(), String> {
        self.assertion("", "").map(drop)
    }

    /// Proves to the token endpoint at `audience` that we are `client`.
    pub fn assertion(&self, client: &str, audience: &str) -> Result<Secret, String> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let claims = json!({
            "aud": audience, "iss": client, "sub": client,
            "jti": format!("{:032x}", fastrand::u128(..)),
            "nbf": now, "exp": now + LIFE_SECONDS,
        });
        self.load().and_then(|signer| signer.sign(&claims)).map_err(|cause| self.explain(&cause))
    }

    fn load(&self) -> Result<Signer, Unusable> {
        let bytes = azcni_io::read_file(&self.path, MAX_FILE).map_err(Unusable::Unreadable)?;
        let password = self.password.as_ref().map_or("", |password| &password.0);
        let is_pem = contains(&bytes, b"-----BEGIN ");
        Signer::new(if is_pem { read_pem(&bytes) } else { pkcs12::read(&bytes, password) }?)
    }

    fn explain(&self, cause: &Unusable) -> String {
        format!("the client certificate {} {cause}", self.path.display())
    }
}

impl Signer {
    fn new(Contents { keys, mut certificates }: Contents) -> Result<Self, Unusable> {
        let [key] = &keys[..] else { return Err(Unusable::KeyCount(keys.len())) };
        let key = RsaKeyPair::from_pkcs8(key).or_else(|_| RsaKeyPair::from_der(key));
        let key = key.map_err(|_| Unusable::UnsupportedKey)?;
        // A chain may be in any order. A certificate holds its public key in this very encoding.
        let own = certificates.iter().position(|it| contains(it, key.public().as_ref()));
        let certificate = certificates.remove(own.ok_or(Unusable::NoCertificate)?);
        Ok(Self { key, certificate, issuers: certificates })
    }

    fn sign(&self, claims: &Value) -> Result<Secret, Unusable> {
        let thumbprint = URL_SAFE_NO_PAD.encode(digest(&SHA256, &self.certificate));
        // The chain serves an application that trusts a subject and its issuer, and no thumbprint.
        let chain = iter::once(&self.certificate).chain(&self.issuers);
        let chain = Vec::from_iter(chain.map(|certificate| STANDARD.encode(certificate)));
        let header = json!({"alg": "PS256", "typ": "JWT", "x5t#S256": thumbprint, "x5c": chain});
        let text = [&header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        self.key
            .sign(&RSA_PSS_SHA256, &SystemRandom::new(), text.as_bytes(), &mut signature)
            .map_err(|_| Unusable::CannotSign)?;
        Ok(Secret(format!("{text}.{}", URL_SAFE_NO_PAD.encode(signature))))
    }
}

fn read_pem(bytes: &[u8]) -> Result<Contents, Unusable> {
    if contains(bytes, b"BEGIN ENCRYPTED PRIVATE KEY") || contains(bytes, b"Proc-Type: 4,ENCRYPTED")
    {
        return Err(Unusable::EncryptedPem);
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let keys = PrivateKeyDer::pem_slice_iter(bytes).map(|it| it.map(|it| it.secret_der().to_vec()));
    let certificates = CertificateDer::pem_slice_iter(bytes).map(|it| it.map(|it| it.to_vec()));
    Ok(Contents {
        keys: keys.collect::<Result<_, _>>().map_err(|_| Unusable::Malformed)?,
        certificates: certificates.collect::<Result<_, _>>().map_err(|_| Unusable::Malformed)?,
    })
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len().max(1)).any(|window| window == part)
}
