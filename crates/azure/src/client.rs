//! Authenticated requests to Resource Manager. Every token that is sent is sent from here.

use std::{env, sync::Arc, time::Duration};

use azcni_https::errors::clip_line;
use azcni_io::lock;
use azcni_scaler::{self as scaler, Fault, FaultKind};
use serde_json::Value;
use tokio::{sync::OnceCell, time::Instant};
use url::Url;

use crate::{
    azure_json::AzureJson,
    cloud::{self, Endpoints, Overrides},
    credential::Credential,
    error::SetupError,
    flags::Flags,
    gate::Admission,
    http::{self, Http, Response},
    imds,
    refusal::Attempt,
    resource::{Document, Resource, text},
    secret::Secret,
    single_flight::SingleFlight,
    token::Tokens,
    versions::ApiVersions,
};

/// A VM has at most eight NICs, so this allows for pages of one, and some empty ones.
const MAX_PAGES: usize = 16;
/// Compute does not promise how many VMs a page has.
const MAX_INVENTORY_PAGES: usize = 256;

/// One request to Resource Manager.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// `GET`, `PUT` or `POLL`.
    pub verb: &'static str,
    /// `ok`, `throttled`, `conflict`, `denied`, `refused` or `unavailable`.
    pub outcome: &'static str,
    pub duration: Duration,
}

pub type Observer = Box<dyn Fn(Call) + Send + Sync>;

pub struct Client {
    shared: Arc<Shared>,
    pub admission: Admission,
}

/// One set of connections and tokens, however many VMs are served.
struct Shared {
    http: Http,
    tokens: Tokens,
    overrides: Overrides,
    api_versions: ApiVersions,
    serves: Serves,
    endpoints: OnceCell<Endpoints>,
    discovery: SingleFlight,
    observer: Observer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Serves {
    OwnVm,
    /// Then we need not run on a VM at all.
    OtherVms,
}

#[derive(Clone, Copy)]
pub enum Method<'a> {
    Get,
    Put { body: &'a Value, etag: Option<&'a str> },
    Poll,
}

impl Method<'_> {
    fn ticket(self) -> scaler::Call {
        match self {
            Self::Get => scaler::Call::Read,
            Self::Put { .. } => scaler::Call::Write,
            Self::Poll => scaler::Call::Poll,
        }
    }
}

impl Client {
    /// An empty variable counts as unset.
    pub fn new(
        flags: &Flags,
        imds_url: &str,
        serves: Serves,
        observer: Observer,
    ) -> Result<Self, SetupError> {
        let variable = &|name: &str| {
            env::var(name).ok().map(|value| value.trim().to_owned()).filter(|it| !it.is_empty())
        };
        let file = AzureJson::load(flags.azure_json.as_deref())?;
        let credential = Credential::choose(variable, &file)?;
        credential.check_file()?;
        let shared = Shared {
            overrides: flags.overrides(imds_url, variable, &file)?,
            api_versions: flags.api_versions.clone(),
            http: Http::new(variable)?,
            tokens: Tokens::new(credential),
            serves,
            endpoints: OnceCell::new(),
            discovery: SingleFlight::default(),
            observer,
        };
        Ok(Self { shared: Arc::new(shared), admission: Admission::default() })
    }

    pub fn as_vm(&self) -> Self {
        let shared = Shared {
            http: self.shared.http.clone(),
            tokens: Tokens::new(Credential::Managed(None)),
            overrides: self.shared.overrides.clone(),
            api_versions: self.shared.api_versions.clone(),
            serves: self.shared.serves,
            endpoints: OnceCell::new(),
            discovery: SingleFlight::default(),
            observer: Box::new(drop),
        };
        Self { shared: Arc::new(shared), admission: Admission::default() }
    }

    pub fn with_admission(&self, admission: Admission) -> Self {
        Self { shared: self.shared.clone(), admission }
    }

    pub fn credential(&self) -> &Credential {
        &self.shared.tokens.credential
    }

    pub fn api_version(&self, resource: &Resource) -> &str {
        self.shared.api_versions.of(resource)
    }

    pub async fn token(&self) -> Result<Secret, Fault> {
        self.shared.tokens.get(&self.shared.http, self.endpoints().await?).await
    }

    pub async fn endpoints(&self) -> Result<&Endpoints, Fault> {
        let Shared { http, overrides, serves, endpoints, discovery, .. } = &*self.shared;
        let discover = || async {
            match (serves, overrides.cloud) {
                (Serves::OtherVms, Some(_)) => overrides.complete("", None),
                _ => imds::endpoints(http, overrides).await,
            }
        };
        discovery.run(endpoints.get_or_try_init(discover)).await
    }

    /// What IMDS says of this VM.
    pub async fn compute(&self) -> Result<Value, Fault> {
        imds::compute(&self.shared.http, &self.shared.overrides.imds).await
    }

    /// The one that the operator has named, or else that of the VM that we run on.
    pub async fn subscription(&self) -> Result<String, Fault> {
        let Shared { http, overrides, .. } = &*self.shared;
        if let Some(given) = &overrides.subscription {
            return Ok(given.clone());
        }
        let vm_id = match self.endpoints().await?.vm_id.clone() {
            unasked if unasked.is_empty() => imds::endpoints(http, overrides).await?.vm_id,
            known => known,
        };
        Ok(vm_id.split('/').nth(2).unwrap_or_default().to_owned())
    }

    pub async fn url(&self, resource: &Resource) -> Result<Url, Fault> {
        let mut url = cloud::below(&self.endpoints().await?.arm, &resource.path());
        url.query_pairs_mut().append_pair("api-version", self.api_version(resource));
        Ok(url)
    }

    pub async fn get(&self, resource: Resource) -> Result<Document, Fault> {
        self.fetch(Method::Get, resource).await
    }

    /// A read that is made to see whether a write has ended.
    pub async fn poll(&self, resource: Resource) -> Result<Document, Fault> {
        self.fetch(Method::Poll, resource).await
    }

    async fn fetch(&self, method: Method<'_>, resource: Resource) -> Result<Document, Fault> {
        let url = self.url(&resource).await?;
        let answer = self.call(method, &url, &resource).await?;
        let etag = text(&answer.body, "/etag").or(answer.header("etag")).map(str::to_owned);
        let (body, values) = (answer.body, answer.values);
        Ok(Document { resource, etag, body, values, read_at: Instant::now() })
    }

    pub async fn list(&self, resource: &Resource, most: usize) -> Result<Vec<Value>, Fault> {
        let mut url = self.url(resource).await?;
        let (mut entries, mut values) = (Vec::new(), 0);
        let max_pages = if resource.is_inventory() { MAX_INVENTORY_PAGES } else { MAX_PAGES };
        for _ in 0..max_pages {
            let mut page = self.call(Method::Get, &url, resource).await?;
            if !resource.is_inventory() {
                add_values(&mut values, page.values, resource)?;
            }
            let listed = page.body.get_mut("value").and_then(Value::as_array_mut);
            entries.append(listed.ok_or_else(|| resource.malformed("it is no list"))?);
            if entries.len() > most {
                return Err(resource.malformed("it has too many entries"));
            }
            let Some(link) = text(&page.body, "/nextLink") else { return Ok(entries) };
            url = cloud::link(&url, link)
                .ok_or_else(|| resource.malformed("its nextLink leads to another host"))?;
        }
        Err(resource.malformed(&format!("it has more than {max_pages} pages")))
    }

    /// A successful answer. A token that is turned down is renewed once.
    pub async fn call(
        &self,
        method: Method<'_>,
        url: &Url,
        resource: &Resource,
    ) -> Result<Response, Fault> {
        if url.origin() != self.endpoints().await?.arm.origin() {
            return Err(resource.malformed("it leads to another host"));
        }
        let attempt = || async {
            self.admission.wait(method.ticket()).await?;
            Ok::<_, Fault>(self.send(method, url, resource, &self.token().await?).await)
        };
        match attempt().await? {
            Err(fault) if fault.kind == FaultKind::MissingIdentity => attempt().await?,
            outcome => outcome,
        }
    }

    /// Sends at once, so the caller must hold a ticket.
    pub async fn send(
        &self,
        method: Method<'_>,
        url: &Url,
        resource: &Resource,
        token: &Secret,
    ) -> Result<Response, Fault> {
        let remote = self.shared.http.remote(self.endpoints().await?.cloud);
        let (verb, builder) = match method {
            Method::Get => ("GET", remote.get(url.clone())),
            Method::Poll => ("POLL", remote.get(url.clone())),
            Method::Put { body, etag } => {
                let mut put = remote.put(url.clone());
                if let Some(etag) = etag {
                    put = put.header("If-Match", etag);
                }
                ("PUT", put.header("Content-Type", "application/json").body(body.to_string()))
            }
        };
        let (start, request) = (Instant::now(), builder.bearer_auth(&token.0));
        let limit = if resource.is_inventory() { http::INVENTORY } else { http::RESOURCE };
        let result = match http::send("Azure Resource Manager", limit, request).await {
            Ok(response) if !response.status.is_success() => {
                Err(self.attempt(resource, matches!(method, Method::Put { .. })).refused(&response))
            }
            Ok(response) if matches!(method, Method::Get) && !response.body.is_object() => {
                Err(resource.malformed("it is no JSON object"))
            }
            other => other,
        };
        let outcome = result.as_ref().map_or_else(|fault| label(fault.kind), |_| "ok");
        (self.shared.observer)(Call { verb, outcome, duration: start.elapsed() });
        match result.as_ref().map_err(|fault| fault.kind) {
            Err(FaultKind::MissingIdentity) => self.shared.tokens.forget(token),
            Err(FaultKind::Throttled(wait)) => self.admission.on_throttled(method.ticket(), wait),
            _ => {}
        }
        result
    }

    pub fn attempt<'a>(&'a self, resource: &'a Resource, write: bool) -> Attempt<'a> {
        Attempt { credential: self.credential(), resource, write }
    }

    /// Makes a fault fit to leave the crate. Scrubbing comes first: a cut could split a secret.
    pub fn sanitize(&self, fault: Fault) -> Fault {
        let scrubber = lock(&self.shared.tokens.scrubber);
        let grant = fault.grant.filter(|grant| scrubber.scrub(&grant.command()) == grant.command());
        Fault { message: clip_line(&scrubber.scrub(&fault.message)), grant, ..fault }
    }
}

/// Answers that are held together share the limit of one.
pub fn add_values(total: &mut usize, more: usize, resource: &Resource) -> Result<(), Fault> {
    let most = http::RESOURCE.values;
    *total += more;
    if *total > most {
        let cause = format!("with those before it, it passes the limit of {most} JSON values");
        return Err(resource.malformed(&cause));
    }
    Ok(())
}

fn label(kind: FaultKind) -> &'static str {
    use FaultKind::*;
    match kind {
        Throttled(_) => "throttled",
        Conflict => "conflict",
        MissingIdentity | MissingRight => "denied",
        SubnetFull | NicFull | AddressTaken | Refused => "refused",
        Unavailable => "unavailable",
    }
}
