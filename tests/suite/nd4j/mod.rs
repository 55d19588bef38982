//! Calls as ND4J makes them. Their values are among the reference cases, in the files named `nd4j_*`.

mod own_tests;

use ndgraph::{
    Args, DType, Device, NDArray, Registry,
    nd4j::{Call, Family},
};

use crate::{
    reference::{Case, cases, first_fault},
    support::{array, assert_fails},
};

/// One op of ND4J's table.
struct Row<'a> {
    names: Vec<&'a str>,
    inputs: Vec<&'a str>,
    has_args: bool,
}

/// The rows of tiers 1 and 2, but those that belong to graphs or are left out.
fn working_set(table: &str) -> Vec<Row<'_>> {
    let lines = table.lines().map(|line| line.split('\t').collect::<Vec<_>>());
    let is_flow = |cells: &[&str]| cells[2] == "list" || ["Switch", "noop"].contains(&cells[0]);
    let ops = lines.filter(|cells| {
        ["1", "2"].contains(&cells[3]) && !is_flow(cells) && !own_tests::LEFT_OUT.contains(&cells[0])
    });
    ops.map(|cells| Row {
        names: cells[1].split(',').filter(|name| !name.is_empty()).chain([cells[0]]).rev().collect(),
        inputs: cells[4].split(", ").collect(),
        has_args: cells[5..9].iter().any(|cell| !cell.is_empty()),
    })
    .collect()
}

/// Runs a gradient op on a case of its forward op, with the forward's outputs standing for their gradients.
fn gradient_fault(row: &Row<'_>, name: &str, forward: &Case) -> ndgraph::Result<Option<String>> {
    let mut inputs: Vec<_> =
        forward.inputs.iter().flatten().map(|input| input.load()).collect::<Result<_, _>>()?;
    let differentiated = inputs.iter().find(|input| input.dtype().is_float()).unwrap().shape().to_vec();
    if row.names[0].ends_with("_bp") {
        let at = row.inputs.iter().position(|&input| input == "dOut");
        let at = at
            .filter(|&at| !row.inputs[..at].iter().any(|input| input.ends_with(['?', '.'])))
            .unwrap_or(inputs.len());
        inputs.splice(at..at, forward.outputs.iter().map(|output| output.load().unwrap()));
    }
    let call = Call::from_args(name, &forward.args()?).unwrap()?;
    let first = call.run(&inputs.iter().collect::<Vec<_>>())?.remove(0);
    Ok((first.shape() != differentiated).then(|| format!("its first output has shape {:?}", first.shape())))
}

#[test]
#[ignore = "needs ND4J's table of ops, as a TSV file named in NDGRAPH_ND4J_OPS"]
fn every_name_of_the_working_set_translates() {
    let table = std::fs::read_to_string(std::env::var("NDGRAPH_ND4J_OPS").unwrap()).unwrap();
    let (rows, cases) = (working_set(&table), cases());
    let cases_of = |op: &str| {
        Vec::from_iter(
            cases.iter().map(|entry| &entry.1).filter(|case| case.op == op && case.is_positional()),
        )
    };
    let has_floats =
        |case: &&Case| case.inputs.iter().flatten().any(|input| input.load().unwrap().dtype().is_float());
    let fault = |row: &Row<'_>, name: &str| {
        Registry::global().get(name)?;
        // A reference case would restart the stream under the tests that run beside it.
        if name == "set_seed" {
            Call::named(name).i_args(&[7]).run(&[])?;
            let seed = ndgraph::call("get_seed", &[], &Args::new())?[0].to_vec::<i64>()?;
            return Ok((seed != [7]).then(|| format!("the seed is {seed:?}")));
        }
        let forward = row.names[0].trim_end_matches("_bp").trim_end_matches("_grad");
        match (cases_of(row.names[0]).first(), cases_of(forward).into_iter().find(has_floats)) {
            (Some(case), _) => first_fault(name, case, Device::Cpu),
            (None, Some(case)) => gradient_fault(row, name, case),
            (None, None) => Ok(row.has_args.then(|| "no reference case passes it args by position".into())),
        }
    };
    let mut faults = Vec::new();
    for (row, name) in rows.iter().flat_map(|row| row.names.iter().map(move |name| (row, name))) {
        let found = fault(row, name).unwrap_or_else(|error| Some(error.to_string()));
        faults.extend(found.map(|found| format!("{name}: {found}")));
    }
    assert!(rows.len() > 420 && faults.is_empty(), "{} rows\n{}", rows.len(), faults.join("\n"));
}

fn numbered_random_ops_have_their_distributions(device: Device) {
    const COUNT: usize = 20_000;
    let twos = array(device, &[2f32; COUNT], &[COUNT]);
    let (source, chances) =
        (array(device, &[1f32, 5.0, 3.0], &[3]), array(device, &[0.25f32, 0.0, 0.75], &[3]));
    let spread = 0.25f64.exp();
    // The number, tArgs and inputs, then the mean, the variance and the range.
    type Distribution<'a> = (i64, &'a [f64], &'a [&'a NDArray], [f64; 4]);
    let distributions: [Distribution<'_>; 11] = [
        (0, &[1.0, 4.0], &[], [2.5, 0.75, 1.0, 4.0]),
        (1, &[0.75], &[&twos], [1.5, 0.75, 0.0, 2.0]),
        (2, &[0.5], &[&twos], [2.0, 4.0, 0.0, 4.0]),
        (5, &[], &[&source, &chances], [2.5, 0.75, 1.0, 3.0]),
        (6, &[1.0, 2.0], &[], [1.0, 4.0, -11.0, 13.0]),
        (7, &[0.2], &[], [0.2, 0.16, 0.0, 1.0]),
        (8, &[10.0, 0.3], &[], [3.0, 2.1, 0.0, 10.0]),
        (10, &[0.0, 0.5], &[], [spread.sqrt(), (spread - 1.0) * spread, 0.0, 19.0]),
        (11, &[1.0, 2.0], &[], [1.0, 4.0 * 0.773_741, -3.0, 5.0]),
        (12, &[0.5, 3.0, 1.0, -1.0], &[&twos], [2.5, 20.25, -2.0, 7.0]),
        (13, &[2.0], &[], [0.5, 0.25, 0.0, 12.0]),
    ];
    for (number, t_args, inputs, [mean, variance, least, most]) in distributions {
        let shape: &[i64] = if inputs.len() == 1 { &[] } else { &[COUNT as i64] };
        let call = Call::numbered(Family::Random, number).i_args(shape).t_args(t_args).device(device);
        let draw = |seed| call.clone().seed(seed).run(inputs).unwrap()[0].to_vec::<f32>().unwrap();
        let values: Vec<f64> = draw(1).into_iter().map(f64::from).collect();
        let average = |term: &dyn Fn(&f64) -> f64| values.iter().map(term).sum::<f64>() / COUNT as f64;
        let (bias, ratio) = (average(&|x| x - mean), average(&|x| (x - mean).powi(2)) / variance);
        assert!(bias.abs() < 4.0 * (variance / COUNT as f64).sqrt(), "{number}: the mean is off by {bias}");
        assert!((ratio - 1.0).abs() < 0.08, "{number}: the variance is {ratio} times too large");
        assert!(values.iter().all(|x| (least..=most).contains(x)), "{number} leaves its range");
        assert!(draw(1) != draw(2), "{number} ignores its seed");
    }
}

fn uniform_halves_stay_below_their_bound(device: Device) {
    for (dtype, bounds) in [(DType::BFloat16, [0.0, 1.0]), (DType::Float16, [-2.0, -1.0])] {
        let call = Call::named("randomuniform").t_args(&bounds).d_args(&[dtype]).device(device);
        let values = call.run(&[&array(device, &[9000], &[1])]).unwrap()[0].to_scalars().unwrap();
        assert!(values.iter().all(|value| (bounds[0]..bounds[1]).contains(&value.to_f64())), "{dtype}");
    }
}

fn a_false_assertion_is_an_error(device: Device) {
    let conditions = array(device, &[true, false], &[2]);
    let result = Call::named("Assert").run(&[&conditions]).and_then(|copy| copy[0].to_vec::<bool>());
    assert_fails(result, &["element 1 of `cond` is false"]);
}

fn bad_values_are_errors(device: Device) {
    let run = |op: &str, inputs: &[&NDArray]| {
        Call::named(op).run(inputs).and_then(|outputs| outputs[0].to_scalars())
    };
    let x = array(device, &[1f32, 2.0, f32::INFINITY], &[3]);
    assert_fails(run("check_numerics", &[&x]), &["element 2 of `x` is infinite or NaN"]);
    assert_fails(
        run("invert_permutation", &[&array(device, &[2, 0, 2], &[3])]),
        &["no permutation", "lacks 1"],
    );
    let (min, max) = (array(device, &[0f32, 3.0, 0.0], &[3]), array(device, &[1f32; 3], &[3]));
    assert_fails(run("fake_quant_with_min_max_vars_per_channel", &[&x, &min, &max]), &["element 1 of `min`"]);
}

on_each_device!(
    bad_values_are_errors,
    numbered_random_ops_have_their_distributions,
    uniform_halves_stay_below_their_bound,
    a_false_assertion_is_an_error
);

#[test]
fn bad_calls_name_the_op_and_the_position() {
    let x = array(Device::Cpu, &[1f32, 2.0], &[1, 2]);
    let refusals: [(Call, &[&str]); 11] = [
        (Call::named("sofmax"), &["sofmax", "softmax"]),
        (Call::named("softmax").i_args(&[0, 1]), &["softmax", "at most 1 iArgs, not 2"]),
        (Call::named("tanh").t_args(&[1.0]), &["tanh", "at most 0 tArgs"]),
        (Call::named("gelu").i_args(&[1]), &["gelu", "positional args are not supported"]),
        (Call::named("cast").i_args(&[50]), &["cast", "iArgs[0]", "code 50"]),
        (Call::named("pad").i_args(&[3]), &["pad", "iArgs[0]", "from 0 to 2, not 3"]),
        (Call::named("maxpool2d").i_args(&[2, 2, 1]), &["maxpool2d", "iArgs[2]", "`strides`"]),
        (Call::named("tensormmul").i_args(&[i64::MAX, 0]), &["tensormmul", "`axes_a`"]),
        (Call::numbered(Family::TransformStrict, 25), &["TRANSFORM_STRICT op 25", "no such op"]),
        (Call::numbered(Family::Scalar, 0), &["SCALAR op 0", "scalar is missing"]),
        (Call::numbered(Family::ReduceSame, 0).dimensions(&[2]), &["REDUCE_SAME op 0", "axis 2"]),
    ];
    for (call, parts) in refusals {
        assert_fails(call.run(&[&x]), parts);
    }
}

#[test]
fn only_calls_by_position_convert_their_inputs() {
    let x = array(Device::Cpu, &[1f32, 2.0], &[1, 2]);
    let tile = |repeats: &NDArray| ndgraph::call("tile", &[&x, repeats], &Args::new());
    assert_fails(tile(&array(Device::Cpu, &[2f32, 1.0], &[2])), &["`repeats`", "integer dtype"]);
    assert_fails(tile(&array(Device::Cpu, &[2, 1], &[1, 2])), &["`repeats`", "[1, 2]"]);
    let fraction = array(Device::Cpu, &[2.5f32, 1.0], &[2]);
    assert_fails(Call::named("tile").run(&[&x, &fraction]), &["tile", "`repeats`", "whole numbers, not 2.5"]);
    assert_fails(Call::named("bitwise_and").run(&[&x, &x]), &["bitwise_and", "integer dtype"]);
}

#[test]
fn hashes_lead_back_to_names() {
    let name = ndgraph_ops::nd4j::name_of_hash;
    assert_eq!(name(-5_176_033_361_941_572_836).as_deref(), Some("add"));
    assert_eq!(name(7_325_441_780_195_652_299).as_deref(), Some("conv2d"));
    assert_eq!(name(1), None);
}
