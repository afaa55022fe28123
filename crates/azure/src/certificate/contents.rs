//! What a certificate file holds, in either format, and why one may be of no use.

/// For opening a whole file. OpenSSL's default takes about 6,000, and Java's about 30,000.
pub const MAX_ROUNDS: u32 = 4_000_000;

/// Each item is in DER.
#[derive(Default)]
pub struct Contents {
    pub keys: Vec<Vec<u8>>,
    pub certificates: Vec<Vec<u8>>,
}

/// Each completes a sentence that starts with the file's name, and quotes nothing of the file.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("cannot be read: {0}; check the path, and that the agent's container mounts it")]
    Unreadable(std::io::Error),
    #[error(
        "is neither PEM nor PKCS#12 in DER; put the certificate and its key in a file of either \
         kind, and decode one that is in base64"
    )]
    Malformed,
    #[error(
        "does not open with this password; correct AZURE_CLIENT_CERTIFICATE_PASSWORD, or \
         aadClientCertPassword in azure.json"
    )]
    WrongPassword,
    #[error("uses a cipher that azcni lacks; export it again with `openssl pkcs12 -export`")]
    UnknownCipher,
    #[error(
        "takes more than {MAX_ROUNDS} rounds of hashing to open, which is the limit; export it \
         again with `openssl pkcs12 -export`"
    )]
    TooManyRounds,
    #[error("has an encrypted PEM key; decrypt the key, or export both as PKCS#12")]
    EncryptedPem,
    #[error("holds {0} private keys; it needs exactly one, beside the certificate")]
    KeyCount(usize),
    #[error(
        "has a key that is not RSA of 2048, 3072 or 4096 bits; make one with `-newkey rsa:2048`"
    )]
    UnsupportedKey,
    #[error("holds no certificate for its private key; add that certificate to the file")]
    NoCertificate,
    #[error("has a damaged key, whose signatures are wrong; put a sound copy in its place")]
    CannotSign,
}

impl From<der::Error> for Unusable {
    fn from(_: der::Error) -> Self {
        Self::Malformed
    }
}
