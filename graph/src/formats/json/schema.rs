//! The structure of a graph file, for serde. The comments on its keys are what an editor shows, through `json_schema`.

use std::{borrow::Cow, fmt, marker::PhantomData};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use super::json_schema::{dtype, extents, format, shape};

/// The one key that every format has. It is read first, so that a newer file is not blamed for its other keys.
#[derive(Deserialize)]
#[serde(expecting = "a graph, which is a JSON object")]
pub(super) struct Header {
    pub(super) ndgraph: Option<Value>,
}

/// A graph for ndgraph.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    /// Where an editor finds the output of `ndgraph schema`.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// The version of the graph format.
    #[serde(rename = "ndgraph")]
    #[schemars(schema_with = "format")]
    _format: de::IgnoredAny,
    /// The values that each run is given.
    #[serde(default)]
    pub(super) inputs: Entries<Input>,
    /// The values that are the same in every run.
    #[serde(default)]
    pub(super) constants: Entries<Constant>,
    /// The values that a compiled graph keeps between runs, with what they start as.
    #[serde(default)]
    pub(super) variables: Entries<Constant>,
    /// Ops that this file defines from other ops.
    #[serde(default)]
    pub(super) functions: Entries<super::functions::Written>,
    /// The calls of ops, in any order.
    pub(super) nodes: Vec<Node>,
    /// The names of the values that a run returns.
    pub(super) outputs: Vec<String>,
    /// For a variable, the value that it becomes when a run ends.
    #[serde(default)]
    pub(super) updates: Entries<String>,
    /// For an input, the value that the next run takes in its place.
    #[serde(default)]
    pub(super) carry: Entries<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an input, which has a \"dtype\" and a \"shape\"")]
pub(super) struct Input {
    #[schemars(schema_with = "dtype")]
    pub(super) dtype: String,
    /// For each axis a number, a name that means the same throughout, or null for any extent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "extents")]
    pub(super) shape: Option<Vec<Value>>,
    /// The name of a constant that serves when the input is not fed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) default: Option<String>,
}

/// Either a reference to a file, or the array itself.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a constant, which has a \"file\", or a \"dtype\", a \"shape\" and \"data\""
)]
#[schemars(extend("anyOf" = [{"required": ["file"]}, {"required": ["dtype", "data"]}]))]
pub(super) struct Constant {
    /// A .safetensors, .npz or .npy file, relative to the graph's folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) file: Option<String>,
    /// The array's name in that file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tensor: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "dtype")]
    pub(super) dtype: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "shape")]
    pub(super) shape: Option<Value>,
    /// A number, a flat list in c order, or nested lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) data: Option<Value>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a node, which has an \"op\", \"inputs\" and \"outputs\"")]
pub(super) struct Node {
    /// A name for messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) name: Option<String>,
    /// An op's name or alias, or one of the file's functions.
    pub(super) op: String,
    /// The names of the values that it reads. null leaves out an optional input.
    #[serde(default)]
    pub(super) inputs: Vec<Option<String>>,
    /// Names for the op's first outputs.
    pub(super) outputs: Vec<String>,
    #[serde(default, skip_serializing_if = "Entries::is_empty")]
    pub(super) args: Entries<Value>,
    // Subgraphs are written apart, so that each of their nodes has a line.
    /// What an `if` runs when its input is true.
    #[serde(skip_serializing)]
    pub(super) then: Option<Subgraph>,
    /// What an `if` runs when its input is false.
    #[serde(skip_serializing, rename = "else")]
    pub(super) otherwise: Option<Subgraph>,
    /// Gives whether a `while` goes on.
    #[serde(skip_serializing)]
    pub(super) condition: Option<Subgraph>,
    /// Gives the next values of a `while`'s variables.
    #[serde(skip_serializing)]
    pub(super) body: Option<Subgraph>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a subgraph, which has \"nodes\" and \"outputs\"")]
pub(super) struct Subgraph {
    /// Names for a loop's variables.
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

impl<T: JsonSchema> JsonSchema for Entries<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Entries of {}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "additionalProperties": generator.subschema_for::<T>()})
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
