//! `azure.json`, and a client certificate in PEM or PKCS#12. The seeds' key belongs to nothing.

use std::{fs, path::PathBuf};

use azcni_azure::parsers::{AzureJson, CertificateFile, Credential, Secret};

/// The seeds have this as their secret, or their password.
const SECRET: &str = "hunter2";

pub fn check_azure_json(input: &[u8]) {
    let credential =
        AzureJson::parse("azure.json", input).and_then(|file| Credential::choose(&|_| None, &file));
    match credential {
        // It becomes part of a path.
        Ok(Credential::Application { tenant, .. }) => {
            assert!(!tenant.is_empty() && !tenant.starts_with('.') && !tenant.contains(['/', '?']));
        }
        Ok(Credential::Managed(_)) => {}
        Err(error) => assert!(!error.to_string().contains(SECRET), "{error}"),
    }
}

pub fn certificate(path: PathBuf) -> CertificateFile {
    CertificateFile { path, password: Some(Secret(SECRET.into())) }
}

pub fn check_certificate(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let file = certificate(folder.path().join("file"));
    fs::write(&file.path, input).unwrap();
    if file.check().is_ok() {
        let assertion = file.assertion("client", "audience").expect("a file that passes can sign");
        assert_eq!(assertion.claim("aud").as_deref(), Some("audience"));
    }
}
