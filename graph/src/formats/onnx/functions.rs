//! Model-local functions, whose bodies are written out at each call.

use ndgraph_shape::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::{
    namespace::Namespace,
    proto::{AttributeProto, FunctionProto, NodeProto},
    standard_opset,
};

/// By domain, name and overload.
pub struct Functions<'m>(FxHashMap<(&'m str, &'m str, &'m str), &'m FunctionProto>);

impl<'m> Functions<'m> {
    pub fn new(functions: &'m [FunctionProto]) -> Self {
        Self(
            functions
                .iter()
                .map(|function| ((&*function.domain, &*function.name, &*function.overload), function))
                .collect(),
        )
    }

    /// The function that `node` calls.
    pub fn get<'a>(&'a self, node: &'a NodeProto) -> Option<&'a FunctionProto> {
        let functions: &'a FxHashMap<(&'a str, &'a str, &'a str), &'a FunctionProto> = &self.0;
        functions.get(&(&*node.domain, &*node.op_type, &*node.overload)).copied()
    }
}

/// One call of a function, while its body is translated.
pub struct Invocation<'a> {
    function: &'a FunctionProto,
    attributes: &'a [AttributeProto],
    caller: Option<&'a Invocation<'a>>,
}

impl Invocation<'_> {
    /// `node` with the call's attributes, or their defaults, in place of its references to them. A reference to
    /// one that has neither is left out.
    pub fn resolve(&self, node: &NodeProto) -> Result<NodeProto> {
        let mut resolved = node.clone();
        for attribute in std::mem::take(&mut resolved.attribute) {
            let wanted = &attribute.ref_attr_name;
            if wanted.is_empty() {
                resolved.attribute.push(attribute);
            } else if let Some(given) =
                self.attributes.iter().chain(&self.function.defaults).find(|given| given.name == *wanted)
            {
                // It would read names of the caller's, which the body cannot see.
                ensure!(
                    given.g.is_none(),
                    Unsupported,
                    "a graph as the attribute `{wanted}` of a function is not supported"
                );
                resolved.attribute.push(AttributeProto { name: attribute.name, ..given.clone() });
            }
        }
        Ok(resolved)
    }
}

impl Namespace<'_> {
    /// Translates `node`, which calls `function`.
    pub fn call(&self, function: &FunctionProto, node: &NodeProto) -> Result<()> {
        let mut callers = std::iter::successors(self.invocation, |invocation| invocation.caller);
        let is_recursive = callers.any(|caller| std::ptr::eq(caller.function, function));
        ensure!(!is_recursive, Format, "the function calls itself, which ONNX does not allow");
        for (kind, given, declared) in
            [("inputs", &node.input, &function.input), ("outputs", &node.output, &function.output)]
        {
            ensure!(
                given.len() <= declared.len(),
                Format,
                "it has {} {kind}, but the function has {}",
                given.len(),
                declared.len()
            );
        }
        let declared =
            || function.attribute.iter().chain(function.defaults.iter().map(|default| &default.name));
        if let Some(unknown) = node.attribute.iter().find(|given| declared().all(|name| *name != given.name))
        {
            bail!(Format, "the function has no attribute `{}`", unknown.name);
        }

        let invocation = Invocation { function, attributes: &node.attribute, caller: self.invocation };
        let body =
            self.of_call(&invocation, standard_opset(&function.opset_import)?.unwrap_or(self.opset))?;
        for (position, name) in function.input.iter().enumerate() {
            body.bind(name, self.find(node.input.get(position).map_or("", String::as_str))?)?;
        }
        body.translate(&function.node, &[])?;
        for (name, result) in node.output.iter().zip(&function.output).filter(|(name, _)| !name.is_empty()) {
            self.name(body.find_required(result)?, name)?;
        }
        Ok(())
    }
}
