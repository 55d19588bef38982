//! Maps and reductions along the same rows run as one step, and give what plain loops give in float64.

mod halves;
mod views;

use ndgraph::{DType, Device, Graph, LaunchContext, NDArray, Node};
use ndgraph_ops::matrix::tolerance;
use ndgraph_runtime::Scalar;

use crate::support::{Random, array, assert_close, assert_fails};

/// Shapes with the axes of their rows: short, ordinary and odd rows, one that is too long for registers, one that is cut
/// into splits, and the same for rows that run across memory.
const ROWS: [(&[usize], &[usize]); 12] = [
    (&[300, 8], &[1]),
    (&[7, 768], &[1]),
    (&[3, 2051], &[1]),
    (&[1, 20_001], &[1]),
    (&[2, 70_000], &[1]),
    (&[5, 1], &[1]),
    (&[6, 1100], &[0]),
    (&[3, 40, 24], &[1]),
    (&[1000, 40], &[0]),
    (&[2600, 12], &[0]),
    (&[4, 5, 6, 8], &[0, 2, 3]),
    (&[4, 5, 6, 8], &[1, 2]),
];

fn node(op: &str, inputs: &[&str], output: &str) -> Node {
    Node::new(op, inputs, &[output])
}

fn reduce(op: &str, input: &str, output: &str, axes: &[usize]) -> Node {
    node(op, &[input], output).arg("axes", axes.to_vec()).arg("keep_dims", true)
}

fn from_values(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> NDArray {
    NDArray::from_scalars(dtype, shape, Vec::from_iter(values.into_iter().map(Scalar::Float))).unwrap()
}

/// Values in `-scale..scale`.
fn random(dtype: DType, shape: &[usize], scale: f64, seed: u64) -> NDArray {
    let mut random = Random(seed);
    from_values(
        dtype,
        shape,
        (0..shape.iter().product()).map(|_: usize| (random.below(2001) as f64 / 1000.0 - 1.0) * scale),
    )
}

/// The outputs, and how many steps give them.
fn run(
    device: Device,
    feeds: &[(&str, &NDArray)],
    nodes: &[Node],
    outputs: &[&str],
) -> ndgraph::Result<(Vec<NDArray>, usize)> {
    let input = |graph: Graph, (name, array): &(&str, &NDArray)| {
        graph.input(*name, array.dtype(), array.shape().iter().map(|&extent| extent.into()))
    };
    let mut graph = feeds.iter().fold(Graph::new(), input);
    (graph.nodes, graph.outputs) = (nodes.into(), outputs.iter().map(|&name| name.into()).collect());
    let compiled = graph.compile(device)?;
    let results = compiled.run(feeds)?;
    LaunchContext::new(device)?.synchronize()?;
    Ok((results.into_iter().map(|result| result.1).collect(), compiled.planned_steps()))
}

type Combine = fn(f64, f64) -> f64;

/// Arithmetic in float64 on the elements of one shape, in c order.
struct Reference {
    shape: &'static [usize],
    /// The shape with the axes of a row set to 1, and the shape with the others so.
    kept: Vec<usize>,
    row: Vec<usize>,
    /// By element.
    row_numbers: Vec<usize>,
}

impl Reference {
    fn new(shape: &'static [usize], axes: &[usize]) -> Self {
        let part = |is_row| {
            Vec::from_iter(
                (0..shape.len()).map(|axis| if axes.contains(&axis) == is_row { shape[axis] } else { 1 }),
            )
        };
        let mut reference = Self { shape, kept: part(false), row: part(true), row_numbers: Vec::new() };
        let rows = reference.kept.iter().product();
        let numbers = from_values(DType::Float64, &reference.kept, (0..rows).map(|row: usize| row as f64));
        reference.row_numbers =
            reference.values(&numbers).into_iter().map(|number| number as usize).collect();
        reference
    }

    fn values(&self, array: &NDArray) -> Vec<f64> {
        array
            .broadcast_to(self.shape)
            .unwrap()
            .to_scalars()
            .unwrap()
            .into_iter()
            .map(Scalar::to_f64)
            .collect()
    }

    fn map(&self, value: impl Fn(usize) -> f64) -> Vec<f64> {
        (0..self.row_numbers.len()).map(value).collect()
    }

    /// For each element, the total of its row.
    fn total(&self, start: f64, combine: Combine, term: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut totals = vec![start; self.kept.iter().product()];
        self.row_numbers
            .iter()
            .enumerate()
            .for_each(|(at, &row)| totals[row] = combine(totals[row], term(at)));
        self.map(|at| totals[self.row_numbers[at]])
    }

    fn mean(&self, term: impl Fn(usize) -> f64) -> Vec<f64> {
        let count = self.row.iter().product::<usize>() as f64;
        self.total(0.0, |a, b| a + b, |at| term(at) / count)
    }

    /// `got` may have one value for each row.
    #[track_caller]
    fn check(&self, got: &NDArray, expected: Vec<f64>) {
        let [got_wide, expected] =
            [self.values(got), expected].map(|values| from_values(DType::Float64, self.shape, values));
        assert_close(&got_wide, &expected, 4.0 * tolerance(got.dtype()));
    }
}

/// Each kind of row, with the floats taking turns from `first` on.
fn cases(first: usize) -> impl Iterator<Item = (Reference, &'static [usize], DType)> {
    let floats =
        [DType::Float32, DType::Float16, DType::Float64, DType::BFloat16].into_iter().cycle().skip(first);
    ROWS.into_iter().zip(floats).map(|((shape, axes), dtype)| (Reference::new(shape, axes), axes, dtype))
}

fn rms_norm(input: &str, axes: &[usize]) -> Vec<Node> {
    vec![
        node("square", &[input], "squares"),
        reduce("reduce_mean", "squares", "mean", axes),
        node("add", &["mean", "epsilon"], "padded"),
        node("sqrt", &["padded"], "rms"),
        node("divide", &[input, "rms"], "scaled"),
        node("multiply", &["scaled", "gain"], "y"),
    ]
}

fn a_sum_and_its_norm_are_one_step_with_several_outputs(device: Device) {
    for (rows, axes, dtype) in cases(0) {
        let [x, r, gain] = [(rows.shape, 0), (rows.shape, 1), (&rows.row, 2)]
            .map(|(shape, seed)| random(dtype, shape, 1.0, seed));
        let epsilon = from_values(dtype, &[], [0.25]);
        let nodes = [vec![node("add", &["x", "r"], "h")], rms_norm("h", axes)].concat();
        let feeds = [("x", &x), ("r", &r), ("gain", &gain), ("epsilon", &epsilon)];
        let (got, steps) = run(device, &feeds, &nodes, &["h", "rms", "y"]).unwrap();
        assert_eq!(steps, 1, "{:?}", rows.shape);

        let [x, r, gain] = [x, r, gain].map(|array| rows.values(&array));
        let h = rows.map(|at| x[at] + r[at]);
        let mean = rows.mean(|at| h[at] * h[at]);
        let rms = rows.map(|at| (mean[at] + 0.25).sqrt());
        let y = rows.map(|at| h[at] / rms[at] * gain[at]);
        got.iter().zip([h, rms, y]).for_each(|(got, expected)| rows.check(got, expected));
    }
}

fn a_softmax_joins_its_neighbours(device: Device) {
    for (rows, axes, dtype) in cases(1).filter(|case| case.1.len() == 1 && case.0.shape[case.1[0]] > 1) {
        let [x, r, w] = [(rows.shape, 0), (rows.shape, 1), (&rows.row, 2)]
            .map(|(shape, seed)| random(dtype, shape, 3.0, seed));
        let nodes = [
            node("multiply", &["x", "w"], "scaled"),
            node("add", &["scaled", "r"], "scores"),
            node("softmax", &["scores"], "weights").arg("axis", axes[0]),
            node("multiply", &["weights", "r"], "y"),
            node("log_softmax", &["scores"], "logs").arg("axis", axes[0]),
        ];
        let (got, steps) = run(device, &[("x", &x), ("r", &r), ("w", &w)], &nodes, &["y", "logs"]).unwrap();
        assert_eq!(steps, 1, "{:?}", rows.shape);

        let [x, r, w] = [x, r, w].map(|array| rows.values(&array));
        let scores = rows.map(|at| x[at] * w[at] + r[at]);
        let sum = rows.total(0.0, |a, b| a + b, |at| scores[at].exp());
        rows.check(&got[0], rows.map(|at| scores[at].exp() / sum[at] * r[at]));
        rows.check(&got[1], rows.map(|at| scores[at] - sum[at].ln()));
    }
}

fn the_gradient_of_a_layer_norm_by_its_input_is_one_step(device: Device) {
    for (rows, axes, dtype) in cases(2) {
        let [x, dy, gain] = [(rows.shape, 0), (rows.shape, 1), (&rows.row, 2)]
            .map(|(shape, seed)| random(dtype, shape, 1.0, seed));
        let flat_gain = gain.reshape(&Vec::from_iter(axes.iter().map(|&axis| rows.shape[axis]))).unwrap();
        let gradient = Node::new("layer_norm_bp", &["x", "gain", "gain", "dy"], &["dx", "dgain", "dbias"]);
        let nodes =
            [gradient.arg("axes", axes.to_vec()).arg("epsilon", 0.25), node("add", &["dx", "dy"], "sum")];
        let (got, steps) =
            run(device, &[("x", &x), ("dy", &dy), ("gain", &flat_gain)], &nodes, &["sum"]).unwrap();
        // On CUDA, blocks share a long column, so what follows its totals is another launch, and may be another step.
        let is_shared = device != Device::Cpu && axes == [0] && rows.shape[0] > 1024;
        assert!(steps <= 1 + usize::from(is_shared), "{steps} steps for {:?}", rows.shape);

        let [x, dy, gain] = [x, dy, gain].map(|array| rows.values(&array));
        let mean = rows.mean(|at| x[at]);
        let variance = rows.mean(|at| (x[at] - mean[at]).powi(2));
        let normal = rows.map(|at| (x[at] - mean[at]) / (variance[at] + 0.25).sqrt());
        let (shift, tilt) =
            (rows.mean(|at| dy[at] * gain[at]), rows.mean(|at| dy[at] * gain[at] * normal[at]));
        let dx = |at: usize| {
            (dy[at] * gain[at] - shift[at] - normal[at] * tilt[at]) / (variance[at] + 0.25).sqrt()
        };
        rows.check(&got[0], rows.map(|at| dx(at) + dy[at]));
    }
}

fn reductions_of_every_kind_share_one_pass_over_their_input(device: Device) {
    for (rows, axes, dtype) in cases(3).filter(|case| case.0.row.iter().product::<usize>() > 1) {
        // Powers of two, so that the product neither drifts nor leaves its range.
        let x = rows.map(|at| [2.0, -1.0, 0.5].get(at % 5003 % 1009).copied().unwrap_or(1.0));
        let kinds = ["reduce_sum", "reduce_prod", "reduce_max", "reduce_min"];
        let nodes = kinds.map(|op| reduce(op, "x", op, axes));
        let (got, steps) =
            run(device, &[("x", &from_values(dtype, rows.shape, x.clone()))], &nodes, &kinds).unwrap();
        assert_eq!(steps, 1, "{:?}", rows.shape);
        let folds: [(f64, Combine); 4] =
            [(0.0, |a, b| a + b), (1.0, |a, b| a * b), (-9.0, f64::max), (9.0, f64::min)];
        for (got, (start, combine)) in got.iter().zip(folds) {
            rows.check(got, rows.total(start, combine, |at| x[at]));
        }
    }
}

fn a_fault_in_a_fused_step_names_its_node(device: Device) {
    let nodes = [
        reduce("reduce_min", "x", "least", &[1]),
        node("divide", &["x", "least"], "ratios"),
        reduce("reduce_max", "ratios", "most", &[1]),
        node("divide", &["ratios", "most"], "y"),
    ];
    let result = |values: [i32; 6]| run(device, &[("x", &array(device, &values, &[3, 2]))], &nodes, &["y"]);
    let (got, steps) = result([2, 4, 9, 3, 5, 5]).unwrap();
    assert_eq!((got[0].to_vec::<i32>().unwrap(), steps), (vec![0, 1, 1, 0, 1, 1], 2));
    assert_fails(result([2, 4, 0, 3, 5, 5]), &["integer division by zero", "ratios"]);
}

#[test]
fn results_have_the_same_bits_with_any_number_of_threads() {
    for (shape, axis) in [([300, 500], 1), ([300, 500], 0), ([3, 100_000], 1), ([3000, 50], 0)] {
        let (x, one) = (random(DType::Float32, &shape, 1.0, 0), from_values(DType::Float32, &[], [1.0]));
        let bits = |threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let feeds = [("x", &x), ("gain", &one), ("epsilon", &one)];
            let got = pool.install(|| run(Device::Cpu, &feeds, &rms_norm("x", &[axis]), &["y"])).unwrap().0;
            Vec::from_iter(got[0].to_vec::<f32>().unwrap().into_iter().map(f32::to_bits))
        };
        assert!(bits(1) == bits(3) && bits(1) == bits(8));
    }
}

on_each_device!(
    a_sum_and_its_norm_are_one_step_with_several_outputs,
    a_softmax_joins_its_neighbours,
    the_gradient_of_a_layer_norm_by_its_input_is_one_step,
    reductions_of_every_kind_share_one_pass_over_their_input,
    a_fault_in_a_fused_step_names_its_node,
);
