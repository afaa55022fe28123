//! Reads JSON as Go's `encoding/json` does, since every runtime and conflist was written against
//! that: keys match in any letter case, the last spelling wins, and `null` means absent.

use serde::{
    Deserialize, Deserializer,
    de::{
        IntoDeserializer, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};
use serde_json::{Map, Value};

/// A value of the wrong type or form, with the path of keys that leads to it.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {cause}")]
pub struct Mismatch {
    pub path: String,
    pub cause: serde_json::Error,
}

pub fn decode<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T, Mismatch> {
    serde_path_to_error::deserialize(AnyCase(value))
        .map_err(|error| Mismatch { path: error.path().to_string(), cause: error.into_inner() })
}

/// The value under `key` in any letter case, unless it is `null`.
pub fn member<'a>(object: &'a Map<String, Value>, key: &str) -> Option<&'a Value> {
    let spellings = object.iter().filter(|(name, _)| name.eq_ignore_ascii_case(key));
    spellings.map(|(_, value)| value).rfind(|value| !value.is_null())
}

struct AnyCase<'a>(&'a Value);

impl<'de> IntoDeserializer<'de, serde_json::Error> for AnyCase<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for AnyCase<'de> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        match self.0 {
            Value::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(AnyCase)))
            }
            other => other.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        let Value::Object(object) = self.0 else {
            return Err(serde::de::Error::custom("expected an object"));
        };
        let present =
            fields.iter().filter_map(|&field| Some((field, AnyCase(member(object, field)?))));
        visitor.visit_map(MapDeserializer::new(present))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default, rename_all = "camelCase")]
    struct Mapping {
        host_port: u16,
        inner: Vec<Mapping>,
    }

    #[test]
    fn keys_match_in_any_case_at_any_depth_and_the_last_wins() {
        let value = json!({"hostport": 1, "HOSTPORT": 2, "Inner": [{"HostPort": 3, "other": 4}]});
        let inner = vec![Mapping { host_port: 3, inner: vec![] }];
        assert_eq!(decode::<Mapping>(&value).unwrap(), Mapping { host_port: 2, inner });
    }

    #[test]
    fn null_means_absent() {
        let value = json!({"hostPort": 1, "HostPort": null, "inner": null});
        assert_eq!(decode::<Mapping>(&value).unwrap(), Mapping { host_port: 1, inner: vec![] });
    }

    #[test]
    fn a_mismatch_names_its_key() {
        let error = decode::<Mapping>(&json!({"INNER": [{"hostport": "x"}]})).unwrap_err();
        assert_eq!(error.path, "inner[0].hostPort");
    }
}
