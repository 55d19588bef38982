//! Putting a function's nodes in the place of each call, so that the other transforms see them.

use ndgraph_ops::Args;
use ndgraph_shape::Result;

use crate::{function::FunctionBody, ir::Ir};

pub(crate) fn inline(ir: &mut Ir) -> Result<bool> {
    let mut has_changed = false;
    // Each round leaves the calls that the last one's functions make.
    while ir.any(&ir.region, &|instruction| instruction.op.extension::<FunctionBody>().is_some()) {
        has_changed = ir.rewrite(&mut |ir, id| {
            let call = ir[id].clone();
            let Some(body) = call.op.extension::<FunctionBody>() else { return Ok(None) };
            let (inputs, first_new) =
                (Vec::from_iter(call.inputs.iter().flatten().copied()), ir.value_count());
            let dtypes: Vec<_> = call.outputs.iter().map(|&value| ir.fact(value).dtype()).collect();
            let outputs = body.expand(ir, Some(&call.origin), call.op.bind(&call.args), &inputs, &dtypes);
            let mut outputs = outputs.map_err(|error| error.context(call.label()))?;
            for position in 0..outputs.len() {
                // Each output has a name of its own.
                if outputs[position].index() < first_new || outputs[..position].contains(&outputs[position]) {
                    outputs[position] =
                        ir.call(&call.origin, "identity", &[outputs[position]], Args::new())?;
                }
            }
            Ok(Some(outputs))
        })?;
    }
    Ok(has_changed)
}
