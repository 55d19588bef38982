//! The structure of a graph file, for serde.

use std::{fmt, marker::PhantomData};

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

/// The one key that every format has. It is read first, so that a newer file is not blamed for its other keys.
#[derive(Deserialize)]
#[serde(expecting = "a graph, which is a JSON object")]
pub(super) struct Header {
    pub(super) ndgraph: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(rename = "ndgraph")]
    _format: de::IgnoredAny,
    #[serde(default)]
    pub(super) inputs: Entries<Input>,
    #[serde(default)]
    pub(super) constants: Entries<Constant>,
    #[serde(default)]
    pub(super) variables: Entries<Constant>,
    #[serde(default)]
    pub(super) functions: Entries<super::functions::Written>,
    pub(super) nodes: Vec<Node>,
    pub(super) outputs: Vec<String>,
    #[serde(default)]
    pub(super) updates: Entries<String>,
    /// By input.
    #[serde(default)]
    pub(super) carry: Entries<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "an input, which has a \"dtype\" and a \"shape\"")]
pub(super) struct Input {
    pub(super) dtype: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) shape: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) default: Option<String>,
}

/// Either a reference to a file, or the array itself.
#[derive(Default, Deserialize, Serialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a constant, which has a \"file\", or a \"dtype\", a \"shape\" and \"data\""
)]
pub(super) struct Constant {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tensor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) dtype: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) shape: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) data: Option<Value>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a node, which has an \"op\", \"inputs\" and \"outputs\"")]
pub(super) struct Node {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) name: Option<String>,
    pub(super) op: String,
    #[serde(default)]
    pub(super) inputs: Vec<Option<String>>,
    pub(super) outputs: Vec<String>,
    #[serde(default, skip_serializing_if = "Entries::is_empty")]
    pub(super) args: Entries<Value>,
    // Subgraphs are written apart, so that each of their nodes has a line.
    #[serde(skip_serializing)]
    pub(super) then: Option<Subgraph>,
    #[serde(skip_serializing, rename = "else")]
    pub(super) otherwise: Option<Subgraph>,
    #[serde(skip_serializing)]
    pub(super) condition: Option<Subgraph>,
    #[serde(skip_serializing)]
    pub(super) body: Option<Subgraph>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a subgraph, which has \"nodes\" and \"outputs\"")]
pub(super) struct Subgraph {
    #[serde(default)]
    pub(super) inputs: Vec<String>,
    #[serde(default)]
    pub(super) nodes: Vec<Node>,
    pub(super) outputs: Vec<String>,
}

/// An object's entries in their written order. A key that appears twice is an error, where a map would keep the last.
pub(super) struct Entries<T>(pub(super) Vec<(String, T)>);

impl<T> Entries<T> {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Serialize> Serialize for Entries<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = Entries<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object with names as its keys")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Entries<T>, A::Error> {
                let (mut entries, mut seen) = (Vec::new(), std::collections::HashSet::new());
                while let Some(key) = map.next_key::<String>()? {
                    if !seen.insert(key.clone()) {
                        return Err(de::Error::custom(format_args!("`{key}` is written twice")));
                    }
                    entries.push((key, map.next_value()?));
                }
                Ok(Entries(entries))
            }
        }
        deserializer.deserialize_map(Visitor(PhantomData))
    }
}
