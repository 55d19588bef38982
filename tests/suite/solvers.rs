//! Factorisations: what their factors must satisfy at sizes that reach every path, and what bad matrices give.

use ndgraph::{Args, DType, Device, Graph, LaunchContext, NDArray, Node, Result, call};

use crate::{
    modes::InEveryMode,
    support::{Random, array, assert_close, assert_fails},
};

/// [count, size]: each size of a CUDA thread group, with and without shared memory, and then cuSOLVER.
const SIZES: [[usize; 2]; 6] = [[19, 1], [19, 7], [3, 29], [2, 50], [5, 150], [2, 141]];

fn random(device: Device, shape: &[usize]) -> NDArray {
    let mut random = Random(shape.iter().sum::<usize>() as u64);
    let values = (0..shape.iter().product()).map(|_: usize| random.below(2001) as f64 / 1000.0 - 1.0);
    array(device, &Vec::from_iter(values), shape)
}

fn run(op: &str, inputs: &[&NDArray], args: Args) -> Result<Vec<NDArray>> {
    let outputs = call(op, inputs, &args)?;
    LaunchContext::new(inputs[0].device())?.synchronize().map(|()| outputs)
}

#[track_caller]
fn all(op: &str, inputs: &[&NDArray]) -> Vec<NDArray> {
    run(op, inputs, Args::new()).unwrap()
}

#[track_caller]
fn one(op: &str, inputs: &[&NDArray]) -> NDArray {
    all(op, inputs).remove(0)
}

fn flipped(x: &NDArray) -> NDArray {
    x.permute(&[0, 2, 1]).unwrap()
}

fn times(a: &NDArray, b: &NDArray) -> NDArray {
    one("matmul", &[a, b])
}

fn identity(device: Device, count: usize, size: usize) -> NDArray {
    one("matrix_diag", &[&array(device, &vec![1f64; count * size], &[count, size])])
}

fn definite(device: Device, count: usize, size: usize) -> NDArray {
    let x = random(device, &[count, size, size]);
    one("add", &[&times(&x, &flipped(&x)), &identity(device, count, size)])
}

#[track_caller]
fn assert_orthonormal(columns: &NDArray) {
    let expected = identity(columns.device(), columns.shape()[0], columns.shape()[2]);
    assert_close(&times(&flipped(columns), columns), &expected, 1e-12);
}

fn solutions_satisfy_their_systems(device: Device) {
    for [count, size] in SIZES {
        let (a, b) = (random(device, &[count, size, size]), random(device, &[count, size, 3]));
        assert_close(&times(&a, &one("solve", &[&a, &b])), &b, 1e-10);
        assert_close(&times(&a, &one("matrix_inverse", &[&a])), &identity(device, count, size), 1e-10);
        let x = definite(device, count, size);
        let lower = one("cholesky", &[&x]);
        assert_close(&one("tril", &[&lower]), &lower, 0.0);
        assert_close(&times(&lower, &flipped(&lower)), &x, 1e-12);
        assert_close(&times(&lower, &one("triangular_solve", &[&lower, &b])), &b, 1e-12);
        assert_close(&one("logdet", &[&x]), &one("log_matrix_determinant", &[&x]), 1e-12);
    }
}

/// A full rank, a low one, equal singular values, and zeros.
fn matrices_of_each_rank(device: Device, [count, rows, columns]: [usize; 3]) -> [NDArray; 4] {
    let full = random(device, &[count, rows, columns]);
    let low = times(&random(device, &[count, rows, 2]), &random(device, &[count, 2, columns]));
    let orthonormal =
        if rows < columns { flipped(&one("qr", &[&flipped(&full)])) } else { one("qr", &[&full]) };
    [one("subtract", &[&full, &full]), full, low, orthonormal]
}

fn orthogonal_factors_rebuild_matrices_of_any_rank(device: Device) {
    for shape in [[9, 6, 6], [2, 9, 21], [2, 45, 40], [3, 70, 70], [1, 80, 101], [1, 141, 33]] {
        for x in matrices_of_each_rank(device, shape) {
            let (full, size) = (Args::new().with("full_matrices", true), shape[1].min(shape[2]));
            let [q, r] = &run("qr", &[&x], full.clone()).unwrap()[..] else { panic!() };
            assert_close(&times(q, &one("triu", &[r])), &x, 1e-12);
            let [s, u, v] = &run("svd", &[&x], full).unwrap()[..] else { panic!() };
            let [left, right] = [u, v].map(|vectors| vectors.slice(2, 0..size).unwrap());
            assert_close(&times(&times(&left, &one("matrix_diag", &[s])), &flipped(&right)), &x, 1e-11);
            assert_close(
                &run("svd", &[&x], Args::new().with("compute_vectors", false)).unwrap()[0],
                s,
                1e-12,
            );
            let gram = times(&x, &flipped(&x));
            let [w, vectors] = &all("eigh", &[&gram])[..] else { panic!() };
            assert_close(&times(&gram, vectors), &times(vectors, &one("matrix_diag", &[w])), 1e-11);
            [q, u, v, vectors].into_iter().for_each(assert_orthonormal);
            let root = one("sqrtm", &[&gram]);
            assert_close(&times(&root, &root), &gram, 1e-10);
        }
    }
}

/// Only some of the batch need an SVD. The last matrix is nearly singular, though none of its pivots is small.
fn least_squares_drop_the_same_directions_as_the_svd(device: Device) {
    for (rows, columns) in [(9, 6), (6, 9), (90, 70)] {
        let mut matrices = Vec::from(matrices_of_each_rank(device, [1, rows, columns]));
        let element = |at: usize| [-1e4, 1.0, 0.0][((at / columns).cmp(&(at % columns)) as i32 + 1) as usize];
        matrices.push(array(device, &Vec::from_iter((0..rows * columns).map(element)), &[1, rows, columns]));
        let a = run("concat", &Vec::from_iter(&matrices), Args::new().with("axis", 0)).unwrap().remove(0);
        let b = random(device, &[5, rows, 2]);
        let [s, u, v] = &all("svd", &[&a])[..] else { panic!() };
        let inverses = s.to_vec::<f64>().unwrap().into_iter().map(|s| if s > 1e-9 { 1.0 / s } else { 0.0 });
        let inverses = one("matrix_diag", &[&array(device, &Vec::from_iter(inverses), s.shape())]);
        assert_close(&one("lstsq", &[&a, &b]), &times(&times(v, &inverses), &times(&flipped(u), &b)), 1e-9);
    }
}

fn eigenvectors_are_stretched_by_their_values(device: Device) {
    for size in [2, 9, 90] {
        let x = random(device, &[2, size, size]);
        let [w, v] = &all("eig", &[&x])[..] else { panic!() };
        let part = |z: &NDArray, at| {
            z.slice(z.rank() - 1, at..at + 1).unwrap().reshape(&z.shape()[..z.rank() - 1]).unwrap()
        };
        let term = |of_v, of_w| times(&part(v, of_v), &one("matrix_diag", &[&part(w, of_w)]));
        assert_close(&times(&x, &part(v, 0)), &one("subtract", &[&term(0, 0), &term(1, 1)]), 1e-11);
        assert_close(&times(&x, &part(v, 1)), &one("add", &[&term(0, 1), &term(1, 0)]), 1e-11);
    }
}

/// Three identity matrices, of which the second has `corner` in its last two rows and columns.
fn with_corner(device: Device, size: usize, corner: [f64; 4]) -> NDArray {
    let mut elements = identity(Device::Cpu, 3, size).to_vec::<f64>().unwrap();
    for (offset, value) in [size + 2, size + 1, 2, 1].into_iter().zip(corner) {
        elements[2 * size * size - offset] = value;
    }
    array(device, &elements, &[3, size, size])
}

fn a_bad_matrix_is_named_by_its_place(device: Device) {
    for size in [2, 40, 100] {
        let fails = |op: &str, corner, reason: &str| {
            let x = with_corner(device, size, corner);
            let inputs = vec![&x; if op.ends_with("solve") { 2 } else { 1 }];
            assert_fails(run(op, &inputs, Args::new()), &[op, "matrix 1 of the batch", reason]);
        };
        fails("solve", [1.0, 2.0, 2.0, 4.0], "singular");
        fails("matrix_inverse", [0.0; 4], "singular");
        fails("triangular_solve", [1.0, 5.0, 1.0, 0.0], "singular");
        fails("cholesky", [1.0, 2.0, 2.0, 1.0], "not positive definite");
        fails("cholesky", [1.0, 0.0, 0.0, f64::NAN], "not positive definite");
        fails("logdet", [1.0, 1.0, 1.0, 1.0], "not positive definite");
        fails("cholesky", [2.0, 0.0, 1.0, 2.0], "not symmetric");
        fails("eigh", [2.0, 0.0, 1.0, 2.0], "not symmetric");
        fails("sqrtm", [1.0, 2.0, 2.0, 1.0], "no real principal square root");
        fails("sqrtm", [0.0, 1.0, 0.0, 0.0], "no real principal square root");
        let determinants = one("matrix_determinant", &[&with_corner(device, size, [0.0, 2.0, 0.0, 4.0])]);
        assert_eq!(determinants.to_vec::<f64>().unwrap(), [1.0, 0.0, 1.0]);
    }
    let (deficient, full_rank) =
        (with_corner(device, 4, [0.1, 0.2, 0.3, 0.6]), Args::new().with("full_rank", true));
    assert_fails(run("lstsq", &[&deficient, &deficient], full_rank), &["matrix 1 of the batch is singular"]);
    // Its last pivot is a rounding error, and not 0.
    let counting = array(device, &[1f64, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0], &[3, 3]);
    assert_fails(run("matrix_inverse", &[&counting], Args::new()), &["singular"]);
}

fn a_matrix_that_is_not_finite_spoils_only_its_own_results(device: Device) {
    for (size, bad) in [(3, f64::NAN), (3, f64::INFINITY), (100, f64::NAN)] {
        let x = with_corner(device, size, [bad; 4]);
        for op in ["matrix_inverse", "matrix_determinant", "qr", "svd", "eigh", "eig", "sqrtm", "lstsq"] {
            let outputs = run(op, &vec![&x; if op == "lstsq" { 2 } else { 1 }], Args::new());
            for output in outputs.unwrap_or_else(|error| panic!("size {size} with {bad}: {error}")) {
                let values = output.to_vec::<f64>().unwrap();
                let has_nan =
                    values.chunks(values.len() / 3).map(|own| own.iter().any(|value| value.is_nan()));
                assert_eq!(Vec::from_iter(has_nan), [false, true, false], "{op} of size {size} with {bad}");
            }
        }
    }
}

/// The graph of `y = op(x)`, for float64 matrices of `shape`.
fn graph_of(op: &str, shape: &[usize], outputs: &[&str]) -> Graph {
    let graph = Graph::new().input("x", DType::Float64, shape.iter().map(|&extent| extent.into()));
    outputs.iter().copied().fold(graph.node(Node::new(op, &["x"], outputs)), Graph::output)
}

/// On CUDA some are captured, and those that wait for the stream decline to be.
fn large_factorisations_run_in_every_mode(device: Device) {
    let x = definite(device, 1, 70);
    for (op, count) in
        [("matrix_inverse", 1), ("logdet", 1), ("qr", 2), ("svd", 3), ("eigh", 2), ("eig", 2), ("sqrtm", 1)]
    {
        let graph = graph_of(op, x.shape(), &["y", "z", "w"][..count]).in_every_mode(device).unwrap();
        assert_close(&graph.run(&[("x", &x)]).unwrap()[0].1, &one(op, &[&x]), 1e-12);
    }
}

fn a_singular_matrix_has_the_gradient_of_its_determinant(device: Device) {
    let graph = graph_of("matrix_determinant", &[3, 3], &["y"]).gradients("y", &["x"]).unwrap();
    let graph = graph.compile(device).unwrap();
    for (x, cofactors) in [
        ([1f64, 2.0, 3.0, 2.0, 4.0, 6.0, 1.0, 2.0, 0.0], [-12f64, 6.0, 0.0, 6.0, -3.0, 0.0, 0.0, 0.0, 0.0]),
        ([0.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0]),
        ([1.0; 9], [0.0; 9]),
        ([0.0; 9], [0.0; 9]),
    ] {
        let outputs = graph.run(&[("x", &array(device, &x, &[3, 3]))]).unwrap();
        assert_close(&outputs.last().unwrap().1, &array(device, &cofactors, &[3, 3]), 1e-14);
    }
}

on_each_device!(
    solutions_satisfy_their_systems,
    orthogonal_factors_rebuild_matrices_of_any_rank,
    least_squares_drop_the_same_directions_as_the_svd,
    eigenvectors_are_stretched_by_their_values,
    a_bad_matrix_is_named_by_its_place,
    a_matrix_that_is_not_finite_spoils_only_its_own_results,
    large_factorisations_run_in_every_mode,
    a_singular_matrix_has_the_gradient_of_its_determinant,
);

#[test]
fn results_have_the_same_bits_with_any_number_of_threads() {
    let x = definite(Device::Cpu, 1, 300);
    let values_only = Args::new().with("compute_vectors", false);
    for (op, args) in [
        ("matrix_inverse", Args::new()),
        ("cholesky", Args::new()),
        ("qr", Args::new()),
        ("svd", values_only),
        ("eigh", Args::new()),
    ] {
        let [alone, shared] = [1, 5].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| run(op, &[&x], args.clone()).unwrap()[0].to_vec::<f64>().unwrap())
        });
        assert!(alone == shared, "{op}");
    }
}
