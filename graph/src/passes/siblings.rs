//! Joining the products of one value with several constant matrices, such as attention's three projections.
//!
//! A small product fills a GPU for about as long as a wide one does, so streams cannot run them together. The joined
//! one goes before the first of them, and each becomes a view of its columns.

use ndgraph_ops::{
    Args,
    run::{Eager, Scope},
};
use ndgraph_runtime::{LaunchContext, NDArray};
use ndgraph_shape::Result;
use rustc_hash::FxHashMap;

use crate::{compile::Program, instruction::Instruction, validate::ValueId};

const WEIGHTS: usize = 1;
const BIAS: usize = 2;

/// The joined result lives until its last part is read, which for the layers of a decoder would be long.
const MOST_JOINED: usize = 4;
/// Each part then starts on a pack, even in halves.
const COLUMNS_PER_PACK: usize = 8;

/// An instruction that can be joined with others.
struct Sibling {
    position: usize,
    /// `[depth, columns]`, whichever way the instruction takes it.
    weights: NDArray,
    bias: Option<NDArray>,
}

pub(crate) fn join(program: &mut Program) -> Result<()> {
    let reads = super::count_reads(program);
    let mut families = FxHashMap::<(ValueId, String), Vec<Sibling>>::default();
    for (position, instruction) in program.instructions.iter().enumerate() {
        if let Some((x, sibling)) = as_sibling(program, &reads, position) {
            let Sibling { weights, bias, .. } = &sibling;
            let form = (
                instruction.op.name(),
                &instruction.args,
                weights.dtype(),
                weights.shape()[0],
                bias.is_some(),
            );
            families.entry((x, format!("{form:?}"))).or_default().push(sibling);
        }
    }
    let mut products = FxHashMap::default();
    for siblings in
        families.values().flat_map(|family| family.chunks(MOST_JOINED)).filter(|group| group.len() > 1)
    {
        products.insert(siblings[0].position, replace_with_views(program, siblings)?);
    }
    for (position, instruction) in std::mem::take(&mut program.instructions).into_iter().enumerate() {
        program.instructions.extend(products.remove(&position).into_iter().chain([instruction]));
    }
    Ok(())
}

/// The instruction at `position` with its left factor, if it is a product with constants of its own and no residual.
fn as_sibling(program: &Program, reads: &[usize], position: usize) -> Option<(ValueId, Sibling)> {
    let instruction = &program.instructions[position];
    let is_product = match instruction.op.name() {
        "matmul" => instruction.args.iter().next().is_none(),
        name => matches!(name, "xw_plus_b" | "fused_xw_plus_b"),
    };
    let [Some(x), Some(weights), ref addends @ ..] = instruction.inputs[..] else { return None };
    if !is_product
        || reads[weights] > 1
        || program.is_static[x]
        || addends.iter().skip(1).any(Option::is_some)
    {
        return None;
    }
    let weights = program.constants[weights].as_ref().filter(|weights| weights.rank() == 2)?;
    let weights = as_taken(instruction, weights).ok()?;
    let bias = match addends.first().copied().flatten() {
        Some(bias) => Some(program.constants[bias].clone()?),
        None => None,
    };
    let columns = weights.shape()[1];
    let is_row = |bias: &NDArray| bias.shape() == [columns] && bias.dtype() == weights.dtype();
    (columns.is_multiple_of(COLUMNS_PER_PACK) && bias.as_ref().is_none_or(is_row))
        .then_some((x, Sibling { position, weights, bias }))
}

/// `weights`, transposed if `product` transposes them.
fn as_taken(product: &Instruction, weights: &NDArray) -> Result<NDArray> {
    let is_transposed = product.op.name() != "matmul" && product.op.bind(&product.args).get("transpose_w")?;
    weights.permute(if is_transposed { &[1, 0] } else { &[0, 1] })
}

/// Returns the product that the views are of.
fn replace_with_views(program: &mut Program, siblings: &[Sibling]) -> Result<Instruction> {
    let weights = side_by_side(program, siblings.iter().map(|sibling| &sibling.weights))?;
    let biases = siblings.iter().filter_map(|sibling| sibling.bias.as_ref());
    let bias = siblings[0].bias.is_some().then(|| side_by_side(program, biases)).transpose()?;

    let first = &program.instructions[siblings[0].position];
    let (op, args, mut inputs) = (first.op.clone(), first.args.clone(), first.inputs.clone());
    let (weights, result) = (as_taken(first, &weights)?, program.dtypes[first.outputs.start]);
    let result = program.add_value(result);
    inputs[WEIGHTS] = Some(program.add_constant(weights));
    if let Some(bias) = bias {
        inputs[BIAS] = Some(program.add_constant(bias));
    }

    let (slice, mut labels, mut end) = (program.registry.get("strided_slice")?, Vec::new(), 0);
    for Sibling { position, weights, .. } in siblings {
        let (view, begin) = (&mut program.instructions[*position], end);
        end += weights.shape()[1];
        // Nothing else reads them.
        view.inputs[WEIGHTS].into_iter().for_each(|value| program.constants[value] = None);
        view.args = Args::new().with("begin", [0, begin]).with("end", [0, end]).with("ellipsis_mask", 1);
        (view.op, view.inputs, view.parts) = (slice.clone(), vec![Some(result)], Vec::new());
        labels.push(view.label.clone());
    }
    let (label, outputs) = (labels.join(" beside "), result..result + 1);
    Ok(Instruction { label, op, args, inputs, outputs, parts: Vec::new(), flow: None })
}

/// On the host, so that the parts never take up device memory.
fn side_by_side<'a>(program: &Program, parts: impl Iterator<Item = &'a NDArray>) -> Result<NDArray> {
    let (parts, mut backend) = (Vec::from_iter(parts), Eager::new(&LaunchContext::CPU, ""));
    let joined =
        Scope::new(&program.registry, &mut backend).call("concat", &parts, &Args::new().with("axis", -1));
    parts.iter().for_each(|part| part.leave_to_file());
    joined
}
