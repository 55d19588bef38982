//! Dropping an integer product's zero points where they are 0, since a kernel pays for each that it is given.

use ndgraph_shape::Result;

use super::super::Compilation;
use crate::ir::{Ir, Value};

pub(super) fn drop_zeros(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    let records = compilation.records;
    ir.rewrite(&mut |ir, id| {
        if !(ir[id].calls(&records.matmul_integer) || ir[id].calls(&records.conv_integer)) {
            return Ok(None);
        }
        let is_zero = |value: &mut Value| {
            let numbers = ir.constant_of(*value).and_then(|array| array.to_scalars().ok());
            numbers.is_some_and(|numbers| numbers.iter().all(|number| number.to_f64() == 0.0))
        };
        let mut product = ir[id].clone();
        let dropped = product.inputs.iter_mut().skip(2).filter_map(|zero| zero.take_if(is_zero)).count();
        (dropped > 0).then(|| ir.add(product, 1)).transpose()
    })
}
