//! The cloud provider's file. It holds secrets, so errors name keys and never values.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde_json::{Map, Value};

use crate::SetupError;

const DEFAULT_PATH: &str = "/etc/kubernetes/azure.json";
const LARGEST_FILE: u64 = 4 << 20;

#[derive(Default)]
pub struct AzureJson {
    path: String,
    fields: Map<String, Value>,
}

impl AzureJson {
    pub fn load(given: Option<&Path>) -> Result<Self, SetupError> {
        let path = given.unwrap_or(Path::new(DEFAULT_PATH));
        match read_text(path) {
            Err(error) if given.is_none() && error.kind() == io::ErrorKind::NotFound => {
                Ok(Self::default())
            }
            // A hostPath volume leaves an empty file on a node that had none.
            Ok(text) if given.is_none() && text.is_empty() => Ok(Self::default()),
            Ok(text) => Self::parse(&path.display().to_string(), &text),
            Err(error) => Err(SetupError(format!("{} cannot be read: {error}", path.display()))),
        }
    }

    pub fn parse(path: &str, text: &str) -> Result<Self, SetupError> {
        // Errors from parsing into a `Value` give a position and quote nothing.
        match serde_json::from_str(text) {
            Ok(Value::Object(fields)) => Ok(Self { path: path.into(), fields }),
            Ok(_) => Err(SetupError(format!("{path} must hold a JSON object"))),
            Err(error) => Err(SetupError(format!("{path} is not valid JSON: {error}"))),
        }
    }

    pub fn text(&self, key: &str) -> Result<Option<String>, SetupError> {
        match self.field(key) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.trim().to_owned()).filter(|t| !t.is_empty())),
            Some(_) => Err(SetupError(format!("{} must be a string", self.name(key)))),
        }
    }

    pub fn flag(&self, key: &str) -> Result<bool, SetupError> {
        self.field(key).map_or(Some(false), Value::as_bool).ok_or_else(|| {
            SetupError(format!("{} must be true or false, without quotes", self.name(key)))
        })
    }

    pub fn name(&self, key: &str) -> String {
        format!("{key} in {}", self.path)
    }

    /// The file's other readers are written in Go, which ignores the case of keys.
    fn field(&self, key: &str) -> Option<&Value> {
        let (_, value) = self.fields.iter().rfind(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(value).filter(|value| !value.is_null())
    }
}

/// A small file, without its byte order mark and its trailing white space.
pub fn read_text(path: &Path) -> io::Result<String> {
    // Opening a pipe would wait for a writer without end.
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > LARGEST_FILE {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE).read_to_end(&mut bytes)?;
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| io::Error::other("it is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(bytes: &[u8]) -> Result<AzureJson, SetupError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        AzureJson::load(Some(file.path()))
    }

    #[test]
    fn a_file_saved_on_windows_is_read() {
        let file = load("\u{feff}{\r\n\"TenantID\": \"t\",\r\n\"cloud\": null}\r\n".as_bytes());
        let file = file.unwrap();
        assert_eq!(file.text("tenantId").unwrap().as_deref(), Some("t"));
        assert_eq!(file.text("cloud").unwrap(), None);
    }

    #[test]
    fn errors_give_the_cause_and_quote_nothing() {
        for (bytes, cause) in [
            (&br#"{"aadClientSecret": hunter2}"#[..], "line 1"),
            (br#""hunter2""#, "JSON object"),
            (br#"{"aadClientSecret": ["hunter2"]}"#, "must be a string"),
            (b"\xff\xfe{\0}\0", "UTF-8"),
            (b"", "not valid JSON"),
        ] {
            let error = load(bytes).and_then(|file| file.text("aadClientSecret")).unwrap_err().0;
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
