//! The CNI protocol, versions 0.1.0 to 1.1.0. Knows nothing of Azure or of the kernel.

mod call;
mod delegate;
mod error;
pub mod json;
mod request;
mod result;
mod version;

pub use call::{Args, Call, Target, Verb, is_identifier, is_interface_name};
pub use delegate::Delegate;
pub use error::{Code, Error};
pub use request::{Request, ValidAttachment};
pub use result::{AddResult, Dns, Interface, IpConfig, Route};
pub use version::Version;
