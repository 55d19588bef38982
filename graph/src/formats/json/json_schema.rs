//! The JSON Schema of a graph file: the serde types, with each op's args from the registry.

use std::sync::Arc;

use ndgraph_ops::{Registry, record::Op};
use ndgraph_shape::{DType, DTypeSet, Result};
use schemars::{Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Value, json};

use super::{FORMAT, schema::File};

/// A draft 7 schema, which is the newest that every editor reads, for graphs of the ops in `registry`.
pub fn json_schema(registry: &Registry) -> Result<Value> {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<File>().to_value();
    let ops = registry.ops()?;
    schema["title"] = "ndgraph".into();
    let definitions = &mut schema["definitions"];
    definitions["OpName"] = json!({"enum": Value::from_iter(ops.iter().flat_map(|op| names(op)))});
    // A function's node passes on its own arg as "$name".
    definitions["AnyArg"] = json!({"type": ["null", "string"], "pattern": "^\\$"});
    definitions["Node"]["properties"]["op"]["anyOf"] = json!([reference("OpName"), {"type": "string"}]);
    definitions["Node"]["allOf"] = ops.iter().map(rules).collect();

    // Only a file that defines no functions can be held to the registry's names.
    let known = json!({"properties": {"nodes": {"items": {"properties": {
        "op": {"anyOf": [reference("OpName"), {"pattern": "\\.gradient$"}]},
        "then": reference("OfKnownOps"),
        "else": reference("OfKnownOps"),
        "condition": reference("OfKnownOps"),
        "body": reference("OfKnownOps"),
    }}}}});
    definitions["OfKnownOps"] = known;
    (schema["if"], schema["else"]) = (json!({"required": ["functions"]}), reference("OfKnownOps"));
    Ok(schema)
}

fn reference(definition: &str) -> Value {
    json!({"$ref": format!("#/definitions/{definition}")})
}

fn names(op: &Op) -> impl Iterator<Item = &str> {
    [op.name()].into_iter().chain(op.alias_names())
}

/// What a node of `op` may hold.
fn rules(op: &Arc<Op>) -> Value {
    let args = op.args_schema(&reference("AnyArg"));
    let required = op.subgraph_names().iter().copied().chain(args.get("required").map(|_| "args"));
    let mut then = json!({"properties": {
        "op": {"description": format!("{}\n\n{}", op.signature(), op.summary())},
        "args": args,
    }});
    if required.clone().next().is_some() {
        then["required"] = required.collect();
    }
    json!({"if": {"properties": {"op": {"enum": Value::from_iter(names(op))}}, "required": ["op"]}, "then": then})
}

pub(super) fn format(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"enum": Value::from_iter((1..=FORMAT).rev())})
}

pub(super) fn dtype(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"enum": Value::from_iter(DTypeSet::ALL.iter().map(DType::name))})
}

pub(super) fn shape(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["array", "integer", "null"], "items": {"type": "integer", "minimum": 0}})
}

pub(super) fn extents(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["array", "null"], "items": {
        "type": ["integer", "string", "null", "object"],
        "minimum": -1,
        "properties": {"label": {"type": "string"}},
        "required": ["label"],
        "additionalProperties": false,
    }})
}
