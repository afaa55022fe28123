//! The versions of Resource Manager's APIs that we ask for. A national cloud or a region can lag
//! behind the public cloud, so each is a setting.

use crate::resource::Resource;

/// The defaults are recent, since a field that a version hides from a GET is missing from our PUT.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "api-versions")]
pub struct ApiVersions {
    /// Resource Manager's API version for NICs and virtual networks
    #[arg(long, global = true, default_value = "2025-05-01", value_parser = version)]
    network_api_version: String,
    /// Its API version for VMs and scale set instances
    #[arg(long, global = true, default_value = "2025-04-01", value_parser = version)]
    compute_api_version: String,
    // Microsoft's SDKs keep to this old version for this list.
    /// Its API version for the list of a Uniform instance's NICs
    #[arg(long, global = true, default_value = "2018-10-01", value_parser = version)]
    instance_nics_api_version: String,
    /// Its API version for an identity's permissions
    #[arg(long, global = true, default_value = "2022-04-01", value_parser = version)]
    authorization_api_version: String,
}

impl ApiVersions {
    pub(crate) fn of(&self, resource: &Resource) -> &str {
        match resource {
            Resource::Nic(_) | Resource::Usages(_) => &self.network_api_version,
            Resource::Vm(_)
            | Resource::Vms(_)
            | Resource::ScaleSets(_)
            | Resource::Instance(_)
            | Resource::Instances(_) => &self.compute_api_version,
            Resource::InstanceNics(_) => &self.instance_nics_api_version,
            Resource::Permissions(_) => &self.authorization_api_version,
        }
    }
}

/// What to do when Azure does not serve the version that we asked for.
pub(crate) fn remedy(resource: &Resource) -> String {
    let (flag, value, provider) = match resource {
        Resource::Nic(_) | Resource::Usages(_) => ("network", "network", "Network"),
        Resource::Vm(_)
        | Resource::Vms(_)
        | Resource::ScaleSets(_)
        | Resource::Instance(_)
        | Resource::Instances(_) => ("compute", "compute", "Compute"),
        Resource::InstanceNics(_) => ("instance-nics", "instanceNics", "Compute"),
        Resource::Permissions(_) => ("authorization", "authorization", "Authorization"),
    };
    format!(
        "Azure does not serve this API version here; set --{flag}-api-version \
         (agent.{value}ApiVersion in the chart) to the newest that \
         `az provider show --namespace Microsoft.{provider}` lists. "
    )
}

/// A date, and perhaps a word such as `preview`.
fn version(text: &str) -> Result<String, String> {
    let text = text.trim();
    let (date, word) = text.split_at_checked(10).unwrap_or_default();
    let is_date = date.replace(|c: char| c.is_ascii_digit(), "0") == "0000-00-00";
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphabetic());
    match is_date && (word.is_empty() || word.strip_prefix('-').is_some_and(is_word)) {
        true => Ok(text.into()),
        false => Err("give an API version, such as 2024-07-01".into()),
    }
}
