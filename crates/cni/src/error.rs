//! The error object that a failed call prints.

use azcni_io::text::short_line;
use serde::Deserialize;
use serde_json::{Value, json};

/// The `code` of an error object. Those from 100 up are each plugin's own.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(transparent)]
pub struct Code(pub u32);

#[expect(non_upper_case_globals, reason = "an open enumeration: a delegate may return any number")]
impl Code {
    pub const IncompatibleVersion: Self = Self(1);
    pub const UnsupportedField: Self = Self(2);
    pub const UnknownContainer: Self = Self(3);
    pub const InvalidEnvironment: Self = Self(4);
    pub const Io: Self = Self(5);
    pub const Undecodable: Self = Self(6);
    pub const InvalidConfig: Self = Self(7);
    pub const InvalidNamespace: Self = Self(8);
    pub const TryAgainLater: Self = Self(11);
    pub const NotAvailable: Self = Self(50);
    pub const Internal: Self = Self(999);
}

/// A CNI error object. `msg` holds both cause and remedy, as some runtimes show nothing else.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, thiserror::Error)]
#[error("{msg}")]
pub struct Error {
    pub code: Code,
    pub msg: String,
    #[serde(default)]
    pub details: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Messages quote their input, which may be a megabyte long, and end up in Kubernetes events.
const MAX_MESSAGE_CHARS: usize = 1000;

impl Error {
    pub fn new(code: Code, msg: impl Into<String>) -> Self {
        Self { code, msg: short_line(&msg.into(), MAX_MESSAGE_CHARS), details: String::new() }
    }

    pub fn to_json(&self, version: &str) -> Value {
        let mut object = json!({"cniVersion": version, "code": self.code.0, "msg": self.msg});
        if !self.details.is_empty()
            && let Some(object) = object.as_object_mut()
        {
            object.insert("details".into(), short_line(&self.details, MAX_MESSAGE_CHARS).into());
        }
        object
    }

    /// containerd takes a failed DEL for a success, and never retries it, if it says "not found".
    pub fn needing_retry(self) -> Self {
        let reword = |text: String| text.replace("not found", "missing");
        Self { code: self.code, msg: reword(self.msg), details: reword(self.details) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_its_cause_and_its_remedy() {
        let error = Error::new(Code::InvalidConfig, format!("cause {} remedy", "é".repeat(5000)));
        assert!(error.msg.starts_with("cause ") && error.msg.ends_with(" remedy"));
        assert_eq!(error.msg.chars().count(), MAX_MESSAGE_CHARS);
    }

    #[test]
    fn an_error_that_needs_a_retry_never_says_not_found() {
        let error = Error::new(Code::Io, "store not found").needing_retry();
        assert_eq!(error.msg, "store missing");
    }
}
