//! Gets access tokens, and renews them before they expire.

use std::{
    sync::Mutex,
    time::{Duration, SystemTime},
};

use azcni_io::lock;
use azcni_scaler::{Fault, FaultKind};
use serde_json::Value;
use tokio::time::Instant;
use url::{Url, form_urlencoded};

use crate::{
    cloud::{self, Endpoints},
    credential::{ClientAuth, Credential, federated_token},
    http::{self, Http, Response},
    imds,
    resource::text,
    secret::{Scrubber, Secret},
    single_flight::SingleFlight,
};

const RENEWAL_MARGIN: Duration = Duration::from_secs(5 * 60);
const MAX_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_TOKEN: usize = 64 << 10;
const ASSERTION: &str = "client_assertion";

pub struct Tokens {
    pub credential: Credential,
    pub scrubber: Mutex<Scrubber>,
    current: Mutex<Option<Token>>,
    renewal: SingleFlight,
}

struct Token {
    secret: Secret,
    renew: Instant,
    expires: Instant,
}

impl Tokens {
    pub fn new(credential: Credential) -> Self {
        let (scrubber, current, renewal) = Default::default();
        Self { credential, scrubber, current, renewal }
    }

    /// Several calls may have been turned down with it, and the first may have renewed it by now.
    pub fn forget(&self, refused: &Secret) {
        lock(&self.current).take_if(|token| token.secret == *refused);
    }

    pub async fn get(&self, http: &Http, endpoints: &Endpoints) -> Result<Secret, Fault> {
        let held_until = |end: fn(&Token) -> Instant| {
            let current = lock(&self.current);
            current.as_ref().filter(|it| Instant::now() < end(it)).map(|it| it.secret.clone())
        };
        let renewed = self.renewal.run(async {
            if let Some(secret) = held_until(|token| token.renew) {
                return Ok(secret);
            }
            let token = self.fetch(http, endpoints).await?;
            Ok(lock(&self.current).insert(token).secret.clone())
        });
        // Renewing early is what lets us ride out a short outage of the issuer.
        let secret =
            renewed.await.or_else(|fault| held_until(|token| token.expires).ok_or(fault))?;
        lock(&self.scrubber).remember(&secret);
        Ok(secret)
    }

    async fn fetch(&self, http: &Http, endpoints: &Endpoints) -> Result<Token, Fault> {
        let (asked, cloud) = (Instant::now(), endpoints.cloud);
        let answer = match &self.credential {
            Credential::Managed(id) => imds::token(http, endpoints, id.as_deref()).await?,
            Credential::Application { tenant, client, auth } => {
                let path = format!("/{tenant}/oauth2/v2.0/token");
                let url = cloud::below(&endpoints.authority, &path);
                let form = self.form(client, auth, &url, cloud.arm)?;
                let request = http.remote(cloud).post(url);
                let request = request.header("Content-Type", "application/x-www-form-urlencoded");
                http::send("Entra ID", http::SMALL, request.body(form)).await?
            }
        };
        if !answer.status.is_success() {
            return Err(refusal(&self.credential, &answer));
        }
        let secret = text(&answer.body, "/access_token").filter(|token| {
            token.len() <= MAX_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic())
        });
        let malformed = || format!("the token for {} is malformed", self.credential);
        let life = life(&answer.body, SystemTime::now());
        let (secret, life) = secret.zip(life).ok_or_else(|| Fault::unavailable(malformed()))?;
        let renew = asked + life.saturating_sub(RENEWAL_MARGIN).max(life / 2);
        Ok(Token { secret: Secret(secret.into()), renew, expires: asked + life })
    }

    fn form(
        &self,
        client: &str,
        auth: &ClientAuth,
        to: &Url,
        audience: &str,
    ) -> Result<String, Fault> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials")
            .append_pair("client_id", client)
            .append_pair("scope", &format!("{audience}/.default"));
        let (field, secret) = match auth {
            ClientAuth::Secret(secret) => ("client_secret", Ok(secret.clone())),
            ClientAuth::Federated(path) => (ASSERTION, federated_token(path)),
            ClientAuth::Certificate(file) => (ASSERTION, file.assertion(client, to.as_str())),
        };
        let secret = secret.map_err(|cause| Fault::new(FaultKind::MissingIdentity, cause))?;
        if field == ASSERTION {
            let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
            form.append_pair("client_assertion_type", kind);
        }
        lock(&self.scrubber).remember(&secret);
        Ok(form.append_pair(field, &secret.0).finish())
    }
}

/// IMDS hands out cached tokens, whose `expires_in` can be stale, and writes numbers as strings.
fn life(body: &Value, now: SystemTime) -> Option<Duration> {
    let seconds = |key| {
        let value = body.get(key)?;
        value.as_u64().or_else(|| value.as_str()?.parse().ok()).map(Duration::from_secs)
    };
    let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let until_end = seconds("expires_on").map(|end| end.saturating_sub(now));
    Some(until_end.into_iter().chain(seconds("expires_in")).min()?.min(MAX_LIFE))
}

fn refusal(credential: &Credential, answer: &Response) -> Fault {
    let managed = credential.is_managed();
    let status = answer.status.as_u16();
    let kind = match status {
        // IMDS answers so while it is being updated, and its limit is this VM's alone.
        404 | 410 | 429 if managed => FaultKind::Unavailable,
        429 => FaultKind::Throttled(answer.retry_after()),
        408 => FaultKind::Unavailable,
        400..500 => FaultKind::MissingIdentity,
        _ => FaultKind::Unavailable,
    };
    let remedy = match credential {
        _ if kind != FaultKind::MissingIdentity => "",
        Credential::Managed(_) => {
            "; assign the VM a managed identity, and name a user-assigned one in AZURE_CLIENT_ID"
        }
        Credential::Application { auth: ClientAuth::Secret(_), .. } => {
            "; check the tenant, the client id and whether the secret has expired"
        }
        Credential::Application { auth: ClientAuth::Certificate(_), .. } => {
            "; check the tenant, the client id, and that the application has this certificate, unexpired"
        }
        Credential::Application { .. } => {
            "; check the tenant, the client id and the federated credential's issuer and subject"
        }
    };
    let issuer = if managed { "The instance metadata service" } else { "Entra ID" };
    let [code, said] =
        ["/error", "/error_description"].map(|key| text(&answer.body, key).unwrap_or(""));
    let message =
        format!("no token for {credential}{remedy}. {issuer} said: {status} {code} {said}");
    // IMDS gives the same code for no identity as for too many.
    Fault { identity_is_ambiguous: said.contains("Multiple"), ..Fault::new(kind, message) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cached_token_lives_only_until_its_end() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1000);
        let seconds = |body| life(&body, now).map(|life| life.as_secs());
        assert_eq!(seconds(json!({"expires_in": "3599", "expires_on": "1060"})), Some(60));
        assert_eq!(seconds(json!({"expires_in": 3599})), Some(3599));
        assert_eq!(seconds(json!({"expires_on": "5"})), Some(0));
        assert_eq!(seconds(json!({"expires_in": u64::MAX})), Some(MAX_LIFE.as_secs()));
        assert_eq!(seconds(json!({"expires_in": "soon"})), None);
    }

    #[test]
    fn an_updating_metadata_service_is_no_missing_identity() {
        let kind = |status: u16| {
            let answer = Response { status: status.try_into().unwrap(), ..Response::default() };
            refusal(&Credential::Managed(None), &answer).kind
        };
        assert_eq!(kind(400), FaultKind::MissingIdentity);
        assert_eq!([404, 410, 429, 500].map(kind), [FaultKind::Unavailable; 4]);
    }
}
