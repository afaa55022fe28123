//! Reads ARM's documents into the scaler's [`Vm`], and keeps them for the next write.

use std::{sync::Arc, time::Duration};

use azcni_scaler::{Fault, IpConfiguration, State, Vm, VmNic, is_ours};
use serde_json::Value;

use crate::resource::{Document, Resource, list, text};

/// Twice what the largest sizes allow.
pub const MAX_NICS: usize = 16;
pub const PROVISIONING_STATE: &str = "/properties/provisioningState";
pub const CONFIGURATIONS: &str = "/properties/ipConfigurations";
pub const MODEL_NICS: &str =
    "/properties/networkProfileConfiguration/networkInterfaceConfigurations";

pub struct VmResource {
    pub nics: Vec<NicResource>,
    is_updating: bool,
}

/// A NIC, and what it takes to write it.
pub struct NicResource {
    pub nic: VmNic,
    pub name: String,
    pub subnet_id: String,
    /// What a write edits: the NIC itself, or the Uniform instance.
    pub(crate) document: Arc<Document>,
}

impl VmResource {
    pub fn vm(&self) -> Vm {
        Vm {
            uniform: self.nics.iter().any(NicResource::is_uniform),
            is_updating: self.is_updating,
            nics: self.nics.iter().map(|resource| resource.nic.clone()).collect(),
        }
    }

    pub fn of_nics(documents: Vec<Arc<Document>>) -> Result<Self, Fault> {
        let nics = documents.iter().map(|it| NicResource::parse(&it.body, it));
        Self::new(nics.collect::<Result<_, _>>()?, false)
    }

    /// The instance's model has no addresses, and its NICs cannot be written, so we join the two.
    pub fn of_instance(instance: Document, listed: &[Value]) -> Result<Self, Fault> {
        let instance = Arc::new(instance);
        let malformed = |cause| instance.resource.malformed(cause);
        let word = text(&instance.body, PROVISIONING_STATE)
            .ok_or_else(|| malformed("it has no provisioningState"))?;
        let (state, models) = (state_named(word), list(&instance.body, MODEL_NICS));
        let mut nics = Vec::new();
        for body in listed {
            let mut resource = NicResource::parse(body, &instance)?;
            let model = models.iter().find(|model| is_named(model, &resource.name));
            let model = model.ok_or_else(|| malformed("its model lacks a NIC"))?;
            resource.nic.primary |= is_primary(model);
            join(&mut resource.nic, list(model, CONFIGURATIONS), state);
            if word.eq_ignore_ascii_case("Deleting") {
                resource.nic.state = State::Busy;
            }
            nics.push(resource);
        }
        Self::new(nics, state == State::Busy)
    }

    fn new(mut nics: Vec<NicResource>, is_updating: bool) -> Result<Self, Fault> {
        match nics.as_mut_slice() {
            [] => return Err(Fault::unavailable("Azure lists no NIC for this VM")),
            [lone] => lone.nic.primary = true,
            _ => {}
        }
        Ok(Self { nics, is_updating })
    }
}

impl NicResource {
    /// Strict, since a configuration that we skipped would pass for one that was taken away.
    pub(crate) fn parse(body: &Value, document: &Arc<Document>) -> Result<Self, Fault> {
        let lacks = |what| document.resource.malformed(&format!("a NIC has no {what}"));
        let field = |value, at, what| text(value, at).map(str::to_owned).ok_or_else(|| lacks(what));
        let state = state_of(body).ok_or_else(|| lacks("provisioningState"))?;
        let entries = list(body, CONFIGURATIONS);
        let primary = primary_of(entries).ok_or_else(|| lacks("primary IP configuration"))?;
        let name = field(body, "/name", "name")?;
        let mac = text(body, "/properties/macAddress").and_then(|mac| mac.parse().ok());
        let mac = mac.ok_or_else(|| lacks("MAC address"))?;
        let subnet_id = field(primary, "/properties/subnet/id", "subnet")?;
        let mut configurations = Vec::new();
        for entry in entries {
            // IPv6 addresses and blocks are not for pods.
            let address = text(entry, "/properties/privateIPAddress")
                .filter(|address| !address.contains([':', '/']))
                .map(|address| address.parse().map_err(|_| lacks("readable address")));
            configurations.push(IpConfiguration {
                name: field(entry, "/name", "name for an IP configuration")?,
                primary: std::ptr::eq(entry, primary) || is_primary(entry),
                state: state_of(entry).unwrap_or(state),
                address: address.transpose()?,
            });
        }
        let nic = VmNic { mac, primary: is_primary(body), state, configurations };
        Ok(Self { nic, name, subnet_id, document: Arc::clone(document) })
    }

    /// How long ago Azure showed it so.
    pub fn age(&self) -> Duration {
        self.document.read_at.elapsed()
    }

    pub(crate) fn is_uniform(&self) -> bool {
        matches!(self.document.resource, Resource::Instance(_))
    }
}

/// An entry that only one side has is on its way in or out, or was left by a failed write. With no
/// such entry, an instance that is busy or Failed is so for reasons of its own, such as an extension.
fn join(nic: &mut VmNic, model: &[Value], instance: State) {
    let state = if instance == State::Failed { State::Failed } else { State::Busy };
    let mut differing = Vec::new();
    for known in &mut nic.configurations {
        if !known.primary && !model.iter().any(|entry| is_named(entry, &known.name)) {
            known.state = state;
            differing.push(known.name.clone());
        }
    }
    for entry in model {
        if let Some(name) = text(entry, "/name").map(str::to_owned)
            && !nic.configurations.iter().any(|known| is_named(entry, &known.name))
        {
            differing.push(name.clone());
            let primary = is_primary(entry);
            nic.configurations.push(IpConfiguration { name, primary, state, address: None });
        }
    }
    // No write of ours would end a failure that is about another's entry.
    if differing.iter().any(|name| instance == State::Busy || is_ours(name)) {
        nic.state = nic.state.max(instance);
    }
}

pub fn state_named(word: &str) -> State {
    match word.to_ascii_lowercase().as_str() {
        "succeeded" => State::Succeeded,
        "failed" | "canceled" => State::Failed,
        _ => State::Busy,
    }
}

fn state_of(body: &Value) -> Option<State> {
    text(body, PROVISIONING_STATE).map(state_named)
}

pub fn nic_ids(vm: &Document) -> Result<Vec<String>, Fault> {
    let entries = list(&vm.body, "/properties/networkProfile/networkInterfaces");
    let ids: Option<Vec<String>> =
        entries.iter().map(|nic| Some(text(nic, "/id")?.into())).collect();
    ids.filter(|ids| (1..=MAX_NICS).contains(&ids.len()))
        .ok_or_else(|| vm.resource.malformed("it has no usable list of NICs"))
}

/// A lone configuration need not say that it is primary.
pub fn primary_of(entries: &[Value]) -> Option<&Value> {
    match entries {
        [lone] => Some(lone),
        _ => entries.iter().find(|entry| is_primary(entry)),
    }
}

pub fn is_named(entry: &Value, name: &str) -> bool {
    text(entry, "/name").is_some_and(|own| own.eq_ignore_ascii_case(name))
}

fn is_primary(entry: &Value) -> bool {
    entry.pointer("/properties/primary") == Some(&Value::Bool(true))
}
