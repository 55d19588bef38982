//! Attention and its gradient across the edges of tiles and splits, and the layout of its result.

use ndgraph::{Args, Caller, DType, Device, NDArray, call};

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

#[derive(Clone, Copy, Debug)]
enum Mask {
    None,
    Bias,
    /// Bools that hide the last keys of each item of the batch.
    Padding,
    /// Adds the lowest float16 to later keys, and to all the keys of the first query.
    Triangle,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    dtype: DType,
    /// Those of q, and those of k and v.
    heads: [usize; 2],
    /// Queries, keys, depth and width.
    sizes: [usize; 4],
    mask: Mask,
    causal: bool,
    keep: f64,
    scale: f64,
}

const BATCH: usize = 2;

/// Values from -1 to 1.
fn noise(device: Device, dtype: DType, shape: &[usize], seed: usize) -> NDArray {
    let value = |index: usize| {
        let mixed = ((index + (seed << 40)) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        ((mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    cast(&array(device, &(0..shape.iter().product()).map(value).collect::<Vec<_>>(), shape), dtype)
}

fn matrix(device: Device, [rows, columns]: [usize; 2], element: impl Fn(usize, usize) -> f64) -> NDArray {
    let elements: Vec<_> =
        (0..rows * columns).map(|index| element(index / columns, index % columns)).collect();
    array(device, &elements, &[rows, columns])
}

impl Case {
    fn new(dtype: DType, heads: [usize; 2], sizes: [usize; 4], mask: Mask) -> Self {
        Self { dtype, heads, sizes, mask, causal: false, keep: 1.0, scale: 6.0 / (sizes[2] as f64).sqrt() }
    }

    fn causal(self) -> Self {
        Self { causal: true, ..self }
    }

    /// q as a projection gives it, and k and v as the start of a longer cache.
    fn operands(&self, device: Device) -> [NDArray; 3] {
        let ([heads, groups], [queries, keys, depth, width]) = (self.heads, self.sizes);
        let q = noise(device, self.dtype, &[BATCH, queries, heads, depth], 0).permute(&[0, 2, 1, 3]).unwrap();
        let cache = |features, seed| {
            noise(device, self.dtype, &[BATCH, groups, keys + 3, features], seed).slice(2, 0..keys).unwrap()
        };
        [q, cache(depth, 1), cache(width, 2)]
    }

    /// The mask, and what it adds in float64.
    fn masks(&self, device: Device) -> (Option<NDArray>, NDArray) {
        let [queries, keys, ..] = self.sizes;
        let floats = |addend: NDArray| {
            (Some(cast(&addend, self.dtype)), cast(&cast(&addend, self.dtype), DType::Float64))
        };
        match self.mask {
            Mask::None => (None, matrix(device, [1, 1], |_, _| 0.0)),
            Mask::Bias => floats(noise(device, self.dtype, &[self.heads[0], queries, keys], 3)),
            Mask::Padding => {
                let kept = matrix(device, [BATCH, keys], |item, key| f64::from(key <= keys * (item + 1) / 3));
                let kept = kept.reshape(&[BATCH, 1, 1, keys]).unwrap();
                (Some(cast(&kept, DType::Bool)), op("log", &[&kept], Args::new()))
            }
            Mask::Triangle => floats(matrix(device, [queries, keys], |query, key| {
                if query == 0 || key + queries > query + keys { -65504.0 } else { 0.0 }
            })),
        }
    }

    fn op(&self) -> (&'static str, Args) {
        let args = Args::new().with("scale", self.scale).with("causal", self.causal);
        match self.keep {
            1.0 => ("attention", args),
            keep => ("dropout_attention", args.with("keep_probability", keep).with("seed", 11)),
        }
    }

    /// With whole scores in float64. With dropout it is the CPU's op, whose choices have reference cases.
    fn expected(&self, [q, k, v]: &[NDArray; 3], addend: &NDArray) -> NDArray {
        let ([heads, groups], [queries, keys, ..], (name, args)) = (self.heads, self.sizes, self.op());
        if self.keep < 1.0 {
            return op(name, &[q, k, v, addend].map(|x| x.to_device(Device::Cpu)).each_ref(), args);
        }
        let by_group = |x: &NDArray| {
            op(
                "reshape",
                &[x],
                Args::new().with("shape", [BATCH, groups, heads / groups * queries, x.shape()[3]]),
            )
        };
        let scores =
            op("matmul", &[&by_group(q), k], Args::new().with("transpose_y", true).with("alpha", self.scale));
        let future = matrix(q.device(), [queries, keys], |query, key| {
            if self.causal && key > query { f64::NEG_INFINITY } else { 0.0 }
        });
        let scores =
            op("add", &[&scores.reshape(&[BATCH, heads, queries, keys]).unwrap(), addend], Args::new());
        let weights = op("softmax", &[&op("add", &[&scores, &future], Args::new())], Args::new());
        op("matmul", &[&by_group(&weights), v], Args::new())
    }

    /// The gradients of the first `count` inputs. That of a mask makes them all come from whole scores.
    fn gradients(
        &self,
        [q, k, v]: &[NDArray; 3],
        mask: Option<&NDArray>,
        dy: &NDArray,
        count: usize,
    ) -> Vec<NDArray> {
        let ((name, args), mut inputs) = (self.op(), vec![Some(q), Some(k), Some(v), mask, None]);
        inputs.extend((self.keep < 1.0).then_some(None).into_iter().chain([Some(dy)]));
        let wrt: Vec<_> = (0..count).collect();
        Caller::new(&format!("{name}.gradient")).inputs(inputs).args(args.with("wrt", wrt)).run().unwrap()
    }

    /// Compares the largest error with the largest value. Returns the bits, to compare with those of another run.
    fn compare(&self, what: &str, got: &NDArray, expected: &NDArray) -> Vec<f64> {
        let tolerance = match (self.dtype, self.mask) {
            (DType::Float64, _) => 1e-10,
            (DType::BFloat16, _) => 2e-2,
            // In float32, a score that is added to -65,504 keeps eight bits of its fraction.
            (_, Mask::Triangle) | (DType::Float16, _) => 3e-3,
            _ => 1e-5,
        };
        let [got, expected] = [got, expected].map(|x| cast(x, DType::Float64).to_vec::<f64>().unwrap());
        let allowed = tolerance * expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
        assert_eq!(got.len(), expected.len());
        for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
            assert!(
                (got - expected).abs() <= allowed,
                "{what}[{index}] is {got}, not {expected}, in {self:?}"
            );
        }
        got
    }

    fn check_result(&self, device: Device) {
        let (operands, (mask, addend), (name, args)) = (self.operands(device), self.masks(device), self.op());
        let expected = self.expected(&operands.each_ref().map(|x| cast(x, DType::Float64)), &addend);
        let inputs: Vec<_> = operands.iter().chain(&mask).collect();
        let run = || self.compare("y", &op(name, &inputs, args.clone()), &expected);
        assert!(run() == run(), "two runs differ in {self:?}");
    }

    fn check_gradients(&self, device: Device) {
        let (operands, (mask, addend)) = (self.operands(device), self.masks(device));
        let dy = noise(device, self.dtype, &[BATCH, self.heads[0], self.sizes[0], self.sizes[3]], 4);
        let wide = |x: &NDArray| cast(x, DType::Float64);
        let expected = self.gradients(&operands.each_ref().map(wide), Some(&addend), &wide(&dy), 4);
        let run = || {
            let got = self.gradients(&operands, mask.as_ref(), &dy, 3);
            [(0, "dq"), (1, "dk"), (2, "dv")].map(|(at, name)| self.compare(name, &got[at], &expected[at]))
        };
        assert!(run() == run(), "two runs differ in {self:?}");
    }
}

fn few_queries_share_a_long_cache(device: Device) {
    for case in [
        Case::new(DType::Float16, [8, 2], [1, 577, 64, 64], Mask::Bias),
        Case::new(DType::BFloat16, [6, 2], [1, 9001, 24, 40], Mask::Padding),
        Case::new(DType::Float16, [12, 1], [1, 3, 128, 128], Mask::None),
        Case::new(DType::Float16, [3, 1], [7, 1100, 256, 200], Mask::Triangle),
        Case::new(DType::Float16, [40, 40], [1, 130, 8, 8], Mask::None),
        Case::new(DType::Float32, [9, 3], [1, 700, 64, 64], Mask::Padding),
        Case::new(DType::Float64, [4, 2], [37, 600, 5, 70], Mask::Bias).causal(),
        Case { keep: 0.5, ..Case::new(DType::Float32, [4, 2], [11, 600, 6, 6], Mask::None) },
    ] {
        case.check_result(device);
    }
}

/// A GPU needs many heads before it takes its kernels for long sequences.
fn long_cases(device: Device) -> [Case; 11] {
    let heads = if device == Device::Cpu { [2, 1] } else { [48, 16] };
    let dropping = |case| Case { keep: 0.8, ..case };
    [
        Case::new(DType::Float16, heads, [197, 197, 64, 64], Mask::None),
        Case::new(DType::BFloat16, heads, [301, 270, 128, 128], Mask::None).causal(),
        Case::new(DType::Float16, heads, [260, 330, 64, 64], Mask::Triangle),
        Case::new(DType::Float16, heads, [130, 403, 80, 24], Mask::Padding).causal(),
        Case::new(DType::Float16, heads, [150, 170, 256, 256], Mask::None).causal(),
        Case::new(DType::BFloat16, heads, [100, 200, 192, 128], Mask::Bias),
        Case { scale: -1.0, ..Case::new(DType::Float16, heads, [140, 136, 32, 32], Mask::Bias).causal() },
        dropping(Case::new(DType::Float16, [4, 2], [150, 283, 64, 64], Mask::Padding)),
        dropping(Case::new(DType::BFloat16, [2, 2], [140, 140, 104, 104], Mask::None).causal()),
        dropping(Case::new(DType::Float32, heads, [450, 410, 4, 3], Mask::Padding).causal()),
        Case::new(DType::Float16, heads, [130, 310, 96, 96], Mask::None),
    ]
}

fn long_sequences_give_what_whole_scores_do(device: Device) {
    long_cases(device).iter().for_each(|case| case.check_result(device));
}

fn gradients_are_those_of_whole_scores(device: Device) {
    // One kernel serves every dtype and head on the CPU.
    let cases =
        long_cases(device).into_iter().enumerate().filter(|(at, _)| device != Device::Cpu || at % 3 == 2);
    cases.for_each(|(_, case)| case.check_gradients(device));
}

fn the_fused_form_adds_up_the_gradients_of_repeated_keys(device: Device) {
    for groups in [1, 2] {
        let case = Case::new(DType::Float64, [3 * groups, groups], [5, 7, 4, 6], Mask::None);
        let (operands, dy) =
            (case.operands(device), noise(device, case.dtype, &[BATCH, 3 * groups, 5, 6], 4));
        let expected = case.gradients(&operands, Some(&case.masks(device).1), &dy, 4);
        let swapped = |x: &NDArray| x.permute(&[0, 1, 3, 2]).unwrap();
        let keys = swapped(&operands[1]);
        let mut inputs = vec![Some(&operands[0]), Some(&keys), Some(&operands[2])];
        inputs.extend([None; 6].into_iter().chain([Some(&dy)]));
        let args = Args::new().with("scale", case.scale).with("repeats", 3).with("wrt", [0, 1, 2]);
        let got = Caller::new("fused_attention.gradient").inputs(inputs).args(args).run().unwrap();
        case.compare("dq", &got[0], &expected[0]);
        case.compare("dk", &swapped(&got[1]), &expected[1]);
        case.compare("dv", &got[2], &expected[2]);
    }
}

fn dropout_keeps_its_share_of_each_row_and_column(device: Device) {
    const SIDE: usize = 256;
    let (zeros, identity) = (
        matrix(device, [SIDE, 1], |_, _| 0.0),
        matrix(device, [SIDE; 2], |row, column| f64::from(row == column)),
    );
    let args = Args::new().with("keep_probability", 0.75).with("seed", 3);
    let weights = op("dropout_attention", &[&zeros, &zeros, &identity], args).to_vec::<f64>().unwrap();
    let is_kept = |index: usize| weights[index % weights.len()] != 0.0;
    for line in 0..SIDE {
        for (start, step) in [(line * SIDE, 1), (line, SIDE)] {
            // Five standard deviations.
            assert!((0..SIDE).filter(|at| is_kept(start + at * step)).count().abs_diff(192) < 35);
        }
    }
    // Neighbours, and weights that share a draw, are independent.
    for distance in [1, 8, 16, SIDE, 8 * SIDE, 8 * SIDE + 8] {
        let both = (0..weights.len()).filter(|&index| is_kept(index) && is_kept(index + distance)).count();
        assert!(
            (both as f64 / weights.len() as f64 - 0.75 * 0.75).abs() < 0.012,
            "at a distance of {distance}"
        );
    }
}

on_each_device!(
    many_tiles_give_what_whole_scores_do,
    no_keys_give_zeros,
    few_queries_share_a_long_cache,
    long_sequences_give_what_whole_scores_do,
    gradients_are_those_of_whole_scores,
    the_fused_form_adds_up_the_gradients_of_repeated_keys,
    dropout_keeps_its_share_of_each_row_and_column
);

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
    let (x, args) = (wave(&[2, 4], 0.0), Args::new().with("keep_probability", 1.5));
    assert_fails(call("dropout_attention", &[&x, &x, &x], &args), &["`keep_probability`", "1.5"]);
}
