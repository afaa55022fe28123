//! Calls Azure: gets tokens, and reads and writes a VM's NICs through Resource Manager (ARM).
//!
//! It talks to IMDS, Entra ID and ARM, and reads `azure.json`. It never decides or backs off: it
//! carries out one request of `azcni-scaler`, and a failure says what kind it is, so that the scaler
//! can choose when to come back.
//!
//! Start with `arm.rs`. A read goes on in `read.rs`, and a write in `write.rs` and `edit.rs`. Every
//! request leaves through `client.rs`, and `refusal.rs` classifies what Azure answers.
//! `other_vms.rs` is the way in for the controller, which serves many VMs through one client.

mod arm;
mod authorization;
mod azure_json;
mod certificate;
mod client;
mod cloud;
mod credential;
mod edit;
mod error;
mod experiment;
mod flags;
mod gate;
mod http;
mod imds;
mod inventory;
mod operation;
mod other_vms;
mod read;
mod refusal;
mod resource;
mod rights;
mod secret;
mod single_flight;
mod token;
mod trust;
mod versions;
mod vm;
mod vm_id;
mod vm_page;
mod write;

pub use crate::{
    arm::{Arm, SubnetUsage},
    client::Call,
    edit::remainder,
    error::SetupError,
    experiment::{AcceptedWrite, VmProfile},
    flags::Flags,
    gate::{Gate, Ticket},
    read::VmHandle,
    rights::{Permissions, RequiredAction},
    vm::{NicResource, VmResource},
    vm_id::{ResourceGroup, VmId},
    write::PreparedWrite,
};

/// For the fuzz targets.
pub mod parsers {
    pub use crate::{
        azure_json::AzureJson,
        certificate::CertificateFile,
        credential::Credential,
        edit::apply,
        http::Response,
        refusal::Attempt,
        resource::{Document, Resource},
        secret::Secret,
        vm_page::parse as parse_vm_page,
    };
}
