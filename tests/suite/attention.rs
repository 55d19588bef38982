//! Attention across the edges of its tiles, and the layout of its result.

use ndgraph::{Args, DType, Device, NDArray, call};

use crate::support::{array, assert_close, assert_fails, wave};

fn op(name: &str, inputs: &[&NDArray], args: Args) -> NDArray {
    call(name, inputs, &args).unwrap().remove(0)
}

fn cast(x: &NDArray, dtype: DType) -> NDArray {
    op("cast", &[x], Args::new().with("dtype", dtype))
}

fn many_tiles_give_what_whole_scores_do(device: Device) {
    for (dtype, tolerance, [queries, keys, depth, width], causal) in [
        (DType::Float32, 1e-5, [150, 290, 20, 70], false),
        (DType::Float64, 1e-12, [300, 270, 3, 5], true),
        (DType::Float16, 1e-3, [70, 203, 64, 64], false),
        (DType::Float16, 1e-3, [135, 150, 72, 40], true),
        (DType::BFloat16, 8e-3, [130, 65, 128, 128], true),
        (DType::Float16, 1e-3, [300, 328, 32, 16], true),
        (DType::Float16, 1e-3, [200, 24, 8, 72], false),
    ] {
        let heads = |tokens, size, phase| {
            cast(&wave(&[1, tokens, 2, size], phase), dtype).permute(&[0, 2, 1, 3]).unwrap()
        };
        let inputs = [heads(queries, depth, 0.0), heads(keys, depth, 1.0), heads(keys, width, 2.0)];
        let mask = cast(&wave(&[queries, keys], 3.0), dtype);
        let [q, k, v, addend] = [&inputs[0], &inputs[1], &inputs[2], &mask].map(|x| cast(x, DType::Float64));
        let hidden = |index| if causal && index % keys > index / keys { f64::NEG_INFINITY } else { 0.0 };
        let future =
            array(Device::Cpu, &(0..queries * keys).map(hidden).collect::<Vec<_>>(), &[queries, keys]);
        let scores = op("matmul", &[&q, &k], Args::new().with("transpose_y", true).with("alpha", 0.75));
        let scores = op("add", &[&op("add", &[&scores, &addend], Args::new()), &future], Args::new());
        let expected = op("matmul", &[&op("softmax", &[&scores], Args::new()), &v], Args::new());

        let [q, k, v, mask] = [&inputs[0], &inputs[1], &inputs[2], &mask].map(|x| x.to_device(device));
        let y = op("attention", &[&q, &k, &v, &mask], Args::new().with("scale", 0.75).with("causal", causal));
        assert_close(&cast(&y.to_device(Device::Cpu), DType::Float64), &expected, tolerance);
        assert!(
            y.permute(&[0, 2, 1, 3]).unwrap().reshape(&[queries, 2 * width]).is_ok(),
            "merging heads is a view"
        );
    }
}

fn no_keys_give_zeros(device: Device) {
    let (q, none) = (wave(&[2, 3], 0.0).to_device(device), wave(&[0, 3], 0.0).to_device(device));
    let y = op("attention", &[&q, &none, &none], Args::new().with("masked_rows", "nan"));
    assert_eq!(y.to_vec::<f32>().unwrap(), [0.0; 6]);
}

on_each_device!(many_tiles_give_what_whole_scores_do, no_keys_give_zeros);

#[test]
fn shapes_that_do_not_fit_are_named() {
    let refuses = |shapes: &[&[usize]], parts: &[&str]| {
        let inputs: Vec<_> = shapes.iter().map(|shape| wave(shape, 0.0)).collect();
        assert_fails(call("attention", &inputs.iter().collect::<Vec<_>>(), &Args::new()), parts);
    };
    refuses(&[&[4], &[3, 4], &[3, 4]], &["attention", "q [4]", "tokens"]);
    refuses(&[&[2, 4], &[3, 5], &[3, 4]], &["queries and keys", "4 and 5"]);
    refuses(&[&[2, 4], &[3, 4], &[5, 4]], &["keys and values", "3 and 5"]);
    refuses(&[&[4, 2, 4], &[3, 3, 4], &[3, 3, 4]], &["4 heads", "3 heads"]);
    refuses(&[&[2, 4], &[3, 4], &[3, 4], &[3, 2]], &["`mask`", "[3, 2]", "[2, 3]"]);
}
