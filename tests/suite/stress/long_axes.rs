//! Single axes of more than 2^31 elements, and indices that point past that.

use ndgraph::{Caller, DType, Device, NDArray, Order, Result, bf16};
use ndgraph_runtime::Scalar;
use serde_json::{Value, json};

use super::{GPU, for_each_case};
use crate::support::{array, json_args};

/// Each check gives a short result, and the values that it must have.
type Check<'a> = (&'static str, &'a dyn Fn() -> Result<(NDArray, Vec<f64>)>);

fn outputs(op: &str, inputs: &[&NDArray], args: Value, device: Device) -> Result<Vec<NDArray>> {
    Caller::new(op).inputs(inputs.iter().copied()).args(json_args(&args)).device(device).run()
}

fn long_axes_are_indexed_to_their_ends(device: Device, len: usize) {
    let run =
        |op, inputs: &[&NDArray], args| Ok::<_, ndgraph::Error>(outputs(op, inputs, args, device)?.remove(0));
    let tail = |of: NDArray| run("identity", &[&of.slice(0, of.shape()[0] - 4..of.shape()[0])?], json!({}));
    // Zeros, but for a 2 at the start and 0, 5, 0, 1 at the end.
    let x = NDArray::zeros(DType::Int8, &[len], Order::C).unwrap().to_device(device);
    for (at, value) in [(0, 2i8), (len - 3, 5), (len - 1, 1)] {
        let element = x.slice(0, at..at + 1).unwrap();
        Caller::new("identity").input(&array(device, &[value], &[1])).out(&element).run().unwrap();
    }
    let (end, places) = (len as f64, array(device, &[len as i64 - 3, 0, len as i64 - 2], &[3]));
    let cast = |dtype| run("cast", &[&x], json!({"dtype": dtype}));
    let checks: &[Check<'_>] = &[
        ("neg", &|| Ok((tail(run("neg", &[&x], json!({}))?)?, vec![0.0, -5.0, 0.0, -1.0]))),
        ("add of a reversed view", &|| {
            let reversed = x.slice(0, ndgraph::Slice::new(None, None, -1))?;
            Ok((tail(run("add", &[&x, &reversed], json!({}))?)?, vec![0.0, 5.0, 0.0, 3.0]))
        }),
        ("identity of a transposed view", &|| {
            let (rows, dense) = (x.reshape(&[64, len / 64])?, NDArray::zeros(DType::Int8, &[len], Order::C)?);
            Caller::new("identity")
                .input(&rows.permute(&[1, 0])?)
                .out(&dense.reshape(&[len / 64, 64])?)
                .run()?;
            let third_last_row = dense.slice(0, 0..len - 128)?;
            Ok((tail(third_last_row)?, vec![0.0, 0.0, 0.0, 5.0]))
        }),
        ("reduce_sum", &|| Ok((run("reduce_sum", &[&x], json!({}))?, vec![8.0]))),
        ("argmax", &|| Ok((run("argmax", &[&x], json!({}))?, vec![end - 3.0]))),
        ("cumsum", &|| {
            Ok((tail(run("cumsum", &[&x], json!({"keep_dtype": true}))?)?, vec![2.0, 7.0, 7.0, 8.0]))
        }),
        ("gather", &|| Ok((run("gather", &[&x, &places], json!({}))?, vec![5.0, 2.0, 0.0]))),
        ("scatter_add", &|| {
            let updates = array(device, &[10i8, 20, 30], &[3]);
            Ok((tail(run("scatter_add", &[&x, &places, &updates], json!({}))?)?, vec![0.0, 15.0, 30.0, 1.0]))
        }),
        ("where", &|| Ok((run("where", &[&x], json!({}))?, vec![0.0, end - 3.0, end - 1.0]))),
        ("top_k", &|| {
            Ok((outputs("top_k", &[&x], json!({"k": 3}), device)?.remove(1), vec![end - 3.0, 0.0, end - 1.0]))
        }),
        ("softmax", &|| {
            let steep =
                run("multiply", &[&cast("bfloat16")?, &NDArray::scalar(bf16::from_f32(100.0))?], json!({}))?;
            Ok((tail(run("softmax", &[&steep], json!({}))?)?, vec![0.0, 1.0, 0.0, 0.0]))
        }),
        ("matmul", &|| {
            let rows = cast("float16")?.reshape(&[len / 4, 4])?;
            let ones = array(device, &[ndgraph::f16::ONE; 4], &[4, 1]);
            Ok((tail(run("matmul", &[&rows, &ones], json!({}))?)?, vec![0.0, 0.0, 0.0, 6.0]))
        }),
        ("sequence_mask", &|| {
            let args = json!({"maxlen": len, "truncate": true, "dtype": "int8"});
            let mask = run("sequence_mask", &[&places.slice(0, 0..1)?], args)?;
            Ok((tail(mask.reshape(&[len])?)?, vec![1.0, 0.0, 0.0, 0.0]))
        }),
        ("assert", &|| {
            let below = run("less", &[&x, &NDArray::scalar(5i8)?], json!({}))?;
            let verdict = run("assert", &[&below], json!({})).and_then(|copy| tail(copy)?.to_scalars());
            Ok((
                NDArray::scalar(u8::from(
                    verdict.is_err_and(|error| error.kind() == ndgraph::ErrorKind::Value),
                ))?,
                vec![1.0],
            ))
        }),
        ("random_bernoulli", &|| {
            // The end is drawn, and is no copy of the start, which is where a wrapped counter would lead.
            let draws = run("random_bernoulli", &[], json!({"shape": [len], "dtype": "float16"}))?;
            let (last, first) = (draws.slice(0, len - 4096..len)?, draws.slice(0, 0..4096)?);
            let share = |of: &NDArray| {
                let count = run("reduce_sum", &[&run("cast", &[of], json!({"dtype": "int32"}))?], json!({}))?;
                Ok::<_, ndgraph::Error>((count.to_scalars()?[0].to_f64() / 409.6).round())
            };
            let shares = [share(&last)?, share(&run("equals", &[&last, &first], json!({}))?)?];
            Ok((NDArray::from_slice(&shares, &[2])?, vec![5.0, 5.0]))
        }),
        ("roi_align", &|| {
            let images = cast("float16")?.reshape(&[len / 4, 1, 2, 2])?;
            let whole = run("cast", &[&array(device, &[0, 0, 2, 2], &[1, 4])], json!({"dtype": "float16"}))?;
            let last = array(device, &[len as i64 / 4 - 1], &[1]);
            Ok((run("roi_align", &[&images, &whole, &last], json!({"size": 2}))?, vec![0.0, 5.0, 0.0, 1.0]))
        }),
        ("copies to the host and back", &|| {
            let there_and_back = run("neg", &[&x], json!({}))?.slice(0, len - 4..len)?;
            Caller::new("neg").input(&there_and_back).in_place().device(Device::Cpu).run()?;
            Ok((tail(there_and_back)?, vec![0.0, 5.0, 0.0, 1.0]))
        }),
    ];
    for_each_case(checks.iter().map(|(name, check)| (name.to_string(), check)), |check| {
        let (got, expected) = check()?;
        let got = Vec::from_iter(got.to_scalars()?.into_iter().map(Scalar::to_f64));
        Ok((got != expected).then(|| format!("{got:?} is not {expected:?}")))
    });
}

const HUGE: usize = (1 << 31) + 4096;

fn the_checks_hold_for_a_short_axis(device: Device) {
    long_axes_are_indexed_to_their_ends(device, 1 << 15);
}

on_each_device!(the_checks_hold_for_a_short_axis);

#[test]
#[ignore = "needs a GPU with 80 GB"]
fn huge_axes_on_cuda() {
    long_axes_are_indexed_to_their_ends(GPU, HUGE);
}

#[test]
#[ignore = "needs 80 GB of memory"]
fn huge_axes_on_the_cpu() {
    long_axes_are_indexed_to_their_ends(Device::Cpu, HUGE);
}
