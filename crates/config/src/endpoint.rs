use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
};

use http::Uri;

use crate::Error;

/// The base URL of a metadata service, with no final slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(String);

/// The URLs to use where the conflist names none, as `AZCNI_WIRESERVER_URL` and `AZCNI_IMDS_URL`
/// give them. Empty means Azure's own.
#[derive(Clone, Debug, Default)]
pub struct Endpoints {
    pub wireserver: String,
    pub imds: String,
}

impl Endpoint {
    pub const WIRESERVER: &str = "http://168.63.129.16";
    pub const IMDS: &str = "http://169.254.169.254";

    /// `key` names the setting in the error.
    pub fn parse(key: &str, text: &str) -> Result<Self, Error> {
        let usable = |uri: &Uri| {
            let port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
            let plain = uri.host().is_some_and(|host| {
                !host.is_empty()
                    && uri
                        .authority()
                        .is_some_and(|authority| *authority == *format!("{host}{port}"))
            });
            uri.scheme_str() == Some("http") && plain && !text.contains(['?', '#'])
        };
        match text.parse() {
            Ok(uri) if usable(&uri) => Ok(Self(text.trim_end_matches('/').into())),
            _ => Err(Error::invalid(
                key,
                text,
                "give a plain HTTP base URL, such as http://127.0.0.1:8080",
            )),
        }
    }

    /// As [`Self::first`], as the address and port that the metadata guard keeps pods from.
    pub(crate) fn guarded(settings: [(&str, &str); 2], default: &str) -> Result<SocketAddr, Error> {
        let Self(url) = Self::first(settings, default)?;
        let socket = url.parse::<Uri>().ok().and_then(|uri| {
            let host = uri.host()?.trim_matches(['[', ']']);
            let address =
                if host == "localhost" { Ipv4Addr::LOCALHOST.into() } else { host.parse().ok()? };
            Some(SocketAddr::new(address, uri.port_u16().unwrap_or(80)))
        });
        let key = settings.into_iter().find(|(_, text)| !text.is_empty()).unwrap_or_default().0;
        socket.ok_or_else(|| {
            Error::invalid(
                key,
                url,
                "the metadata guard needs an IP address, so give one in place of the name",
            )
        })
    }

    /// The first of the named settings that is set, or else `default`.
    pub(crate) fn first(settings: [(&str, &str); 2], default: &str) -> Result<Self, Error> {
        let chosen = settings.into_iter().find(|(_, text)| !text.is_empty());
        chosen.map_or_else(|| Ok(Self(default.into())), |(key, text)| Self::parse(key, text))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
