//! The transducer joint and loss: edge cases, errors, and sizes that the reference cases are too small for.

mod graphs;
mod joint;
mod loss;

use ndgraph::{Args, DType, Device, NDArray, Result, call};

use crate::{
    gradients::noise,
    support::{array, assert_close},
};

fn vector(device: Device, values: &[i64]) -> NDArray {
    array(device, values, &[values.len()])
}

fn values(array: &NDArray) -> Vec<f64> {
    array.to_scalars().unwrap().into_iter().map(|value| value.to_f64()).collect()
}

fn cast(array: &NDArray, dtype: DType) -> NDArray {
    call("cast", &[array], &Args::new().with("dtype", dtype)).unwrap().remove(0)
}

/// Calls an op and waits for it, since CUDA reports bad values late.
fn run(op: &str, inputs: &[&NDArray], args: &Args) -> Result<Vec<NDArray>> {
    let outputs = call(op, inputs, args)?;
    ndgraph::LaunchContext::new(inputs[0].device())?.synchronize()?;
    Ok(outputs)
}

/// The last item starts at element 2^31 of the joint's output, which then serves as the loss's scores. All four ops
/// must give it what they give it alone.
fn huge_outputs_are_addressed_in_64_bits(device: Device) {
    let (batch, side, width) = (33, 256, 1024);
    let [f, g] = [1, 2].map(|seed| cast(&noise(device, &[batch, side, width], seed), DType::Float16));
    let lengths = |all: i64, last: i64| vector(device, &[vec![all; batch - 1], vec![last]].concat());
    let (f_len, g_len, y_len) = (lengths(256, 250), lengths(256, 41), lengths(255, 40));
    let labels =
        array(device, &(0..batch * side).map(|at| 1 + at as i32 % 1000).collect::<Vec<_>>(), &[batch, side]);
    let last = |array: &NDArray| cast(&array.slice(0, 32..33).unwrap(), array.dtype());
    let compare = |op: &str, inputs: &[&NDArray], args: &Args| {
        let alone: Vec<_> = inputs.iter().map(|input| last(input)).collect();
        let alone = run(op, &alone.iter().collect::<Vec<_>>(), args).unwrap();
        let mut outputs = run(op, inputs, args).unwrap();
        for (output, alone) in outputs.iter().zip(&alone) {
            let differs = run("not_equals", &[&last(output), alone], &Args::new()).unwrap().remove(0);
            assert!(!differs.to_vec::<bool>().unwrap().contains(&true), "{op}");
        }
        outputs.swap_remove(0)
    };
    let relu = Args::new().with("relu", true);
    let h = compare("transducer_joint", &[&f, &g, &f_len, &g_len], &relu);
    assert!(h.len() > 1 << 31);
    compare("transducer_joint_bp", &[&f, &g, &f_len, &g_len, &h], &relu);
    let losses = compare("transducer_loss", &[&h, &labels, &f_len, &y_len], &Args::new());
    compare("transducer_loss_bp", &[&h, &labels, &f_len, &y_len, &losses], &Args::new());

    let scores = values(&last(&h).slice(1, 0..250).unwrap().slice(2, 0..41).unwrap());
    let classes: Vec<_> = values(&last(&labels))[..40].iter().map(|&label| label as usize).collect();
    let expected = loss::by_the_recurrence(&scores, &classes, width).0;
    assert_close(&last(&losses), &array(device, &[expected], &[1]), 1e-6);
}

#[test]
#[ignore = "needs 12 GB of memory"]
fn huge_outputs_on_the_cpu() {
    huge_outputs_are_addressed_in_64_bits(Device::Cpu);
}

#[test]
#[ignore = "needs a GPU with 12 GB of memory"]
fn huge_outputs_on_cuda() {
    huge_outputs_are_addressed_in_64_bits(Device::Cuda(0));
}
