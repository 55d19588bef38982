//! An op's record, for people and for programs.

use std::fmt;

use ndgraph_shape::{DType, DTypeSet};
use serde_json::{Value, json};

use super::{Body, Holds, Input, Op, Presence, Tie};

impl Op {
    /// How it is called: `softmax(x; axis=-1) -> y`.
    #[doc(hidden)]
    pub fn signature(&self) -> String {
        let suffix = |input: &Input| match input.presence {
            Presence::Required => "",
            Presence::Optional => "?",
            Presence::Repeated | Presence::Rest => "...",
        };
        let inputs: Vec<_> =
            self.inputs.iter().map(|input| format!("{}{}", input.name, suffix(input))).collect();
        let params = self.params.iter().map(|param| match &param.default {
            Some(default) => format!("{}={default}", param.name),
            None => format!("{}{}", param.name, if param.required { "" } else { "?" }),
        });
        let separator = if self.params.is_empty() { "" } else { "; " };
        let params = params.collect::<Vec<_>>().join(", ");
        format!("{}({}{separator}{params}) -> {}", self.name, inputs.join(", "), self.outputs.join(", "))
    }

    /// The first sentence of its doc.
    #[doc(hidden)]
    pub fn summary(&self) -> &str {
        self.doc.split_inclusive(". ").next().unwrap_or_default().trim_end()
    }

    /// The dtypes that input `position` can have in some valid call.
    #[doc(hidden)]
    pub fn accepted_dtypes(&self, position: usize) -> DTypeSet {
        match self.input_at(position) {
            Some(Input { tie: Tie::Same(other) | Tie::SameOrAccumulator(other), .. }) => {
                self.accepted_dtypes(*other)
            }
            Some(input) => input.dtypes,
            None => DTypeSet::of(&[]),
        }
    }

    /// The record as `ndgraph ops --json` prints it.
    #[doc(hidden)]
    pub fn to_json(&self) -> Value {
        let inputs = self.inputs.iter().enumerate().map(|(position, input)| {
            json!({
                "name": input.name,
                "dtypes": self.accepted_dtypes(position).iter().map(DType::name).collect::<Vec<_>>(),
                "optional": input.presence == Presence::Optional,
                "repeated": input.presence == Presence::Repeated,
                "read_on_host": input.may_be_read_on_host(),
            })
        });
        let params = self.params.iter().map(|param| {
            let default = param.default.as_ref().map(crate::Arg::to_json);
            json!({"name": param.name, "type": param.type_name(), "default": default, "required": param.required, "doc": param.doc})
        });
        json!({
            "name": self.name,
            "aliases": self.alias_names().collect::<Vec<_>>(),
            "doc": self.doc,
            "kind": self.kind(),
            "inputs": inputs.collect::<Value>(),
            "args": params.collect::<Value>(),
            "subgraphs": self.subgraph_names(),
            "outputs": self.outputs,
            "runs_on_host": self.runs_on_host(),
            "sized_by_data": self.is_sized_by_data(),
        })
    }

    /// The JSON Schema of its args, each of which may also be what the schema `any_arg` allows.
    #[doc(hidden)]
    pub fn args_schema(&self, any_arg: &Value) -> Value {
        let described = |param: &super::Param| {
            let mut schema = json!({"description": param.doc, "anyOf": [param.json_schema(), any_arg]});
            if let Some(default) = &param.default {
                schema["default"] = default.to_json();
            }
            (param.name.clone(), schema)
        };
        let properties = Value::from_iter(self.params.iter().map(described));
        let mut schema = json!({"properties": properties, "additionalProperties": false});
        if self.params.iter().any(|param| param.required) {
            let required = self.params.iter().filter(|param| param.required);
            schema["required"] = required.map(|param| param.name.as_str()).collect();
        }
        schema
    }

    /// Its entry in the op reference, and the lines on its args. Each line starts with a line break.
    #[doc(hidden)]
    pub fn to_markdown(&self) -> (String, String) {
        let plain = |text: &str| text.replace('*', "\\*").replace('<', "\\<");
        let mut entry = format!("\n- `{}`", self.signature());
        if !self.aliases.is_empty() {
            entry += &format!(", also `{}`", self.alias_names().collect::<Vec<_>>().join("`, `"));
        }
        entry += &format!(
            ". {}{}",
            plain(&self.doc),
            if self.runs_on_host() { " It runs on the host." } else { "" }
        );
        // A derived gradient op has the args of its forward, whose entry explains them.
        let params = self.params.iter().filter(|_| self.derived.is_none());
        let line = |param: &super::Param| {
            format!("\n  - `{}` ({}): {}", param.name, param.type_name(), plain(&param.doc))
        };
        (entry, params.map(line).collect())
    }

    fn kind(&self) -> &'static str {
        match self.body {
            Body::Map(_) => "map",
            Body::Reduce(_) => "reduce",
            Body::View(_) => "view",
            Body::Composite(_) => "composite",
            Body::Kernel(_) => "kernel",
            Body::Graph(_) => "graph only",
        }
    }
}

/// The op's reference page.
impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\n{}\n", self.signature(), self.doc)?;
        for input in &self.inputs {
            let name = |other: usize| &self.inputs[other].name;
            let dtypes = match input.tie {
                _ if input.holds == Holds::List => "a list".into(),
                _ if input.holds == Holds::Either => "an array or a list".into(),
                Tie::Free => input.dtypes.to_string(),
                Tie::Same(other) => format!("the dtype of {}", name(other)),
                Tie::SameOrAccumulator(other) => {
                    format!("the dtype of {}, or float32 if that is half precision", name(other))
                }
                Tie::Promotes(other) => format!("{}, promoted with {}", input.dtypes, name(other)),
            };
            writeln!(
                f,
                "input {}: {dtypes}{}",
                input.name,
                if input.may_be_read_on_host() { "; read on the host" } else { "" }
            )?;
        }
        for name in self.subgraph_names() {
            writeln!(f, "subgraph {name}")?;
        }
        for param in &self.params {
            writeln!(f, "arg {} ({}): {}", param.name, param.type_name(), param.doc)?;
        }
        for alias in &self.aliases {
            let leading = alias.leading_input.and_then(|position| self.inputs.get(position));
            writeln!(
                f,
                "alias {}{}",
                alias.name,
                leading.map_or(String::new(), |input| format!(", which takes {} first", input.name))
            )?;
        }
        write!(
            f,
            "kind: {}{}",
            self.kind(),
            if self.runs_on_host() { "; runs on the host, even for device arrays" } else { "" }
        )
    }
}
