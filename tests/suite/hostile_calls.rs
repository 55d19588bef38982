//! Whatever an op is given, it returns a result or an error, with no panic, hang or huge allocation.
//!
//! Each call is one of an op's samples with up to three things changed. `NDGRAPH_TEST_SEEDS=0..300` is the long run.

use std::cell::LazyCell;

use ndgraph::{Arg, Args, Caller, DType, NDArray, Order, Registry, op::Op};
use ndgraph_ops::matrix::example_calls;
use ndgraph_runtime::Scalar;

use crate::{supervisor::supervise, support::Random};

/// Larger outputs are no fault, but would take long.
const MOST_ELEMENTS: usize = 100_000;
const INTEGERS: [i64; 14] = [0, 0, 1, -1, -1, 2, -2, 3, 7, 33, i32::MAX as i64, 1 << 40, i64::MAX, i64::MIN];
const FLOATS: [f64; 8] = [0.0, -1.0, 0.5, 1.0, 1e30, -1e30, f64::INFINITY, f64::NAN];

/// A value of the arg's type, which need not make sense.
fn odd_arg(kind: &str, sound: Option<&Arg>, random: &mut Random) -> Option<Arg> {
    // A list of another length seldom gets past the first check.
    let sound = sound.and_then(|arg| arg.parse::<Vec<i64>>().ok());
    if let Some(mut list) = sound.filter(|list| list.len() > 1 && !random.chance(4)) {
        let position = random.below(list.len());
        list[position] = *random.pick(&INTEGERS);
        return Some(list.into());
    }
    let choices: Vec<_> = kind.split('"').skip(1).step_by(2).collect();
    Some(match kind {
        "bool" => random.chance(2).into(),
        "int" => (*random.pick(&INTEGERS)).into(),
        "float" | "number" => (*random.pick(&FLOATS)).into(),
        "list of int" => Vec::from_iter((0..random.below(5)).map(|_| *random.pick(&INTEGERS))).into(),
        _ if choices.is_empty() => return None,
        _ => (*random.pick(&choices)).into(),
    })
}

/// Like `array`, with another shape or an extreme element.
fn odd_array(array: &NDArray, random: &mut Random) -> NDArray {
    let (mut shape, mut values) = (array.shape().to_vec(), array.to_scalars().unwrap());
    let axis = random.below(shape.len() + 1);
    match random.below(4) {
        0 => shape.insert(axis, random.below(3)),
        1 if axis < shape.len() => drop(shape.remove(axis)),
        2 if axis < shape.len() => shape[axis] = random.below(4),
        _ if values.is_empty() => {}
        _ => {
            let value = if array.dtype().is_float() {
                Scalar::Float(*random.pick(&FLOATS))
            } else {
                Scalar::Int((*random.pick(&INTEGERS)).into())
            };
            let position = random.below(values.len());
            values[position] = value;
        }
    }
    filled(array.dtype(), &shape, values).unwrap_or_else(|| array.clone())
}

/// `None` if it would be large.
fn filled(dtype: DType, shape: &[usize], values: Vec<Scalar>) -> Option<NDArray> {
    let len =
        Some(shape.iter().copied().fold(1, usize::saturating_mul)).filter(|&len| len <= MOST_ELEMENTS)?;
    let array = NDArray::from_scalars(dtype, shape, values.into_iter().cycle().take(len));
    array.or_else(|_| NDArray::zeros(dtype, shape, Order::C)).ok()
}

/// Changes two extents wherever they appear, so that the inputs still fit each other. If one becomes 0, the other
/// can be huge.
fn odd_extents(inputs: &mut [Option<NDArray>], random: &mut Random) {
    let extents = Vec::from_iter(inputs.iter().flatten().flat_map(NDArray::shape).copied().chain([1]));
    let changes = [*random.pick(&[0, 0, 1]), *random.pick(&[0, 1, 33, 1 << 40])]
        .map(|new| (*random.pick(&extents), new));
    let change =
        |&extent: &usize| changes.iter().find(|change| change.0 == extent).map_or(extent, |change| change.1);
    for input in inputs.iter_mut().flatten() {
        let shape = Vec::from_iter(input.shape().iter().map(change));
        *input = filled(input.dtype(), &shape, input.to_scalars().unwrap()).unwrap_or_else(|| input.clone());
    }
}

fn call_oddly(
    op: &Op,
    (mut inputs, mut args): (Vec<Option<NDArray>>, Args),
    random: &mut Random,
) -> &'static str {
    let record = op.to_json();
    let params = record["args"].as_array().unwrap();
    let changes = random.below(4);
    if changes == 0 || random.chance(8) {
        odd_extents(&mut inputs, random);
    }
    for _ in 0..changes {
        let target = random.below((inputs.len() + params.len()).max(1));
        if let Some(input) = inputs.get_mut(target) {
            *input = input.as_ref().filter(|_| !random.chance(8)).map(|input| odd_array(input, random));
        } else if let Some(param) = params.get(target - inputs.len())
            && let Some(name) = param["name"].as_str()
            && let Some(value) = odd_arg(param["type"].as_str().unwrap(), args.get(name), random)
        {
            args = args.with(name.to_owned(), value);
        }
    }
    let caller = Caller::new(op.name()).inputs(inputs.iter().map(Option::as_ref)).args(args.clone());
    let shapes: Vec<_> =
        inputs.iter().map(|input| input.as_ref().map(|input| input.shape_info().to_string())).collect();
    eprintln!("trying {} of {shapes:?} with {args:?}", op.name());
    let is_large = |output: &ndgraph::ArrayType| {
        output.shape.iter().map(|dim| dim.known().unwrap_or(1)).fold(1, usize::saturating_mul) > MOST_ELEMENTS
    };
    if caller.infer().is_ok_and(|outputs| outputs.iter().any(is_large)) {
        return "large";
    }
    caller.run().map_or("refused", |_| "used")
}

#[test]
fn no_op_panics() {
    let ops = LazyCell::new(|| {
        let ops = Registry::global()
            .ops()
            .unwrap()
            .into_iter()
            .filter(|op| !op.name().starts_with("test_") && !op.is_graph_only());
        Vec::from_iter(
            ops.map(|op| (example_calls(&op, DType::Float32), op)).filter(|entry| !entry.0.is_empty()),
        )
    });
    supervise("hostile_calls::no_op_panics", 20_000, &["refused", "used"], |case, _| {
        let (turn, (examples, op)) = (case / ops.len() as u64, &ops[case as usize % ops.len()]);
        // Each op has a sequence of its own, so that adding an op changes no other's calls.
        let random = &mut Random(
            op.name().bytes().fold(turn, |hash, byte| hash.wrapping_mul(257).wrapping_add(byte.into())),
        );
        call_oddly(op, random.pick(examples).clone(), random)
    });
}

#[test]
fn an_empty_result_takes_no_time_however_long_its_other_axes() {
    const LONG: usize = 1 << 40;
    let check = |op: &str, shapes: &[&[usize]], args: Args, expected: &[usize]| {
        let inputs = Vec::from_iter(
            shapes.iter().map(|shape| NDArray::zeros(DType::Float32, shape, Order::C).unwrap()),
        );
        assert_eq!(ndgraph::call(op, &Vec::from_iter(&inputs), &args).unwrap()[0].shape(), expected);
    };
    check("exact_matmul", &[&[0, LONG], &[LONG, 0]], Args::new(), &[0, 0]);
    check("linear_attention", &[&[0, LONG, 1, 5][..]; 3], Args::new(), &[0, LONG, 1, 5]);
    check("affine_grid", &[&[4, 2, 3]], Args::new().with("size", [4, 1, LONG as i64, 0]), &[4, LONG, 0, 2]);
}
