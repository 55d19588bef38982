//! Arrays and graphs without op names. The expected values are NumPy's.

use ndgraph::{
    Args, Extent, Format, OpInput, Result,
    matrix::{Check, Layout},
    op::Sample,
    prelude::*,
};

use crate::support::assert_fails;

#[track_caller]
fn holds<T: ndgraph::Element>(array: Result<NDArray>, shape: &[usize], elements: &[T]) {
    let array = array.unwrap();
    assert_eq!((array.shape(), &array.to_vec::<T>().unwrap()[..]), (shape, elements));
}

fn grid() -> NDArray {
    NDArray::new([[1f32, -2.0, 3.0], [4.0, 5.0, -6.0]]).unwrap()
}

#[test]
fn constructors() {
    holds(NDArray::new(vec![[true], [false]]), &[2, 1], &[true, false]);
    holds(NDArray::new(Vec::<Vec<u8>>::new()), &[0, 0], &[0u8; 0]);
    holds(NDArray::full(7i8, &[1, 2]), &[1, 2], &[7i8, 7]);
    holds(NDArray::ones(DType::Float64, &[2]), &[2], &[1f64, 1.0]);
    holds(NDArray::eye(DType::Int32, 2), &[2, 2], &[1, 0, 0, 1]);
    holds(NDArray::arange(5, 0, -2), &[3], &[5, 3, 1]);
    holds(NDArray::linspace(0f64, 1.0, 3), &[3], &[0.0, 0.5, 1.0]);
    let spread = |draw: fn(DType, &[usize]) -> Result<NDArray>| {
        draw(DType::Float64, &[10_000]).and_then(|x| x.std(..)?.item::<f64>()).unwrap()
    };
    assert!((spread(NDArray::random_normal) - 1.0).abs() < 0.1);
    assert!((spread(NDArray::random_uniform) - 12f64.sqrt().recip()).abs() < 0.03);
    assert_fails(NDArray::new(vec![vec![1], vec![2, 3]]), &["ragged", "1 and 2"]);
    assert_fails(grid().item::<f32>(), &["float32[2, 3]"]);
}

#[test]
fn operators_and_methods() -> Result<()> {
    let x = grid();
    holds((1.0 - &x)? * 2, &[2, 3], &[0f32, 6.0, -4.0, -6.0, -8.0, 14.0]);
    holds((-&x)? / x.at(0)?, &[2, 3], &[-1f32, -1.0, -1.0, -4.0, 2.5, 2.0]);
    holds(7 / NDArray::new([2u8])?, &[1], &[3u8]);
    holds(NDArray::new([1i32])? + 0.5, &[1], &[1.5f64]);
    holds(x.matmul(x.t()?), &[2, 2], &[14f32, -24.0, -24.0, 77.0]);
    holds(x.sum(..), &[], &[5f32]);
    holds(x.mean(0), &[3], &[2.5f32, 1.5, -1.5]);
    holds(x.max(Axes::keep([-1])), &[2, 1], &[3f32, 5.0]);
    holds(x.argmin(1), &[2], &[1i64, 2]);
    holds(x.greater(0)?.all(0), &[3], &[true, false, false]);
    holds(x.less(0)?.select(0, &x), &[2, 3], &[1f32, 0.0, 3.0, 4.0, 5.0, 0.0]);
    holds(x.clip(0.0, 4.0)?.cast(DType::UInt8), &[2, 3], &[1u8, 0, 3, 4, 4, 0]);
    holds(x.t()?.to_shape(&[-1]), &[6], &[1f32, 4.0, -2.0, 5.0, 3.0, -6.0]);
    holds(x.cumsum(1)?.gather(NDArray::new([2, 0])?, 1), &[2, 2], &[2f32, 1.0, 3.0, 4.0]);
    holds(x.expand_dims(0)?.transpose(&[2, 0, 1])?.squeeze(1)?.at(2), &[2], &[3f32, -6.0]);
    holds(NDArray::stack(&[&x.at(1)?, &x.at(0)?], 1), &[3, 2], &[4f32, 1.0, 5.0, -2.0, -6.0, 3.0]);
    holds(NDArray::concat(&[&x.at((0, ..1))?, &x.at((1, 2..))?], 0), &[2], &[1f32, -6.0]);
    assert_fails(&x + x.t()?, &["add", "[2, 3]", "[3, 2]"]);
    assert_fails(NDArray::new([1u8])? + 300, &["300", "uint8"]);
    Ok(())
}

#[test]
fn each_method_calls_its_op() -> Result<()> {
    type Method = fn(&NDArray) -> Result<NDArray>;
    let (x, value) = (NDArray::new([0.5f64])?, 0.5f64);
    let cases: [(Method, f64); 21] = [
        (Math::abs, value),
        (Math::exp, value.exp()),
        (Math::log, value.ln()),
        (Math::sqrt, value.sqrt()),
        (Math::sin, value.sin()),
        (Math::cos, value.cos()),
        (Math::floor, 0.0),
        (Math::ceil, 1.0),
        (Math::tanh, value.tanh()),
        (Math::sigmoid, 1.0 / (1.0 + (-value).exp())),
        (Math::gelu, 0.345_731_230_637_006_56),
        (|x| x.pow(2), 0.25),
        (|x| x.maximum(2)?.minimum(1), 1.0),
        (|x| x.equals(0.5)?.any(..), 1.0),
        (|x| x.not_equals(0.5), 0.0),
        (|x| x.less_equal(0.5), 1.0),
        (|x| x.greater_equal(1), 0.0),
        (|x| x.prod(0)?.min(..), 0.5),
        (|x| x.var(0), 0.0),
        (|x| x.softmax(0), 1.0),
        (|x| x.log_softmax(0), 0.0),
    ];
    for (position, (method, expected)) in cases.into_iter().enumerate() {
        let got: f64 = method(&x)?.cast(DType::Float64)?.item()?;
        assert!((got - expected).abs() < 1e-12, "case {position} gave {got}");
    }
    Ok(())
}

#[test]
fn an_index_gives_a_view_that_can_be_assigned() -> Result<()> {
    let x = grid();
    holds(x.at((-1, -1)), &[], &[-6f32]);
    holds(x.at((.., -2..=-1)), &[2, 2], &[-2f32, 3.0, 5.0, -6.0]);
    holds(x.at((0usize, Slice::new(None, None, -2))), &[2], &[3f32, 1.0]);
    holds(x.at(1..9), &[1, 3], &[4f32, 5.0, -6.0]);
    assert_fails(x.at(2), &["2"]);
    assert_fails(x.at((0, 0, 0)), &["strided_slice"]);

    let before = x.copy()?;
    x.at((.., 0))?.assign(0)?;
    x.at((0, 1..))?.assign(x.at((1, 1..))?)?;
    holds(Ok(x), &[2, 3], &[0f32, 5.0, -6.0, 0.0, 5.0, -6.0]);
    holds(before.at(0), &[3], &[1f32, -2.0, 3.0]);
    Ok(())
}

#[test]
fn a_built_graph_runs_and_has_gradients() -> Result<()> {
    let builder = GraphBuilder::new();
    let x = builder.input("x", DType::Float32, ["batch".into(), 2.into()])?;
    let hidden = (x.matmul(builder.constant("w", &grid())?)? + NDArray::new([1f32, 0.0, 0.0])?)?.relu()?;
    assert_eq!(
        (hidden.dtype(), hidden.shape()),
        (Some(DType::Float32), Some(vec!["batch".into(), 3.into()]))
    );
    assert_fails(hidden.matmul(x.t()?), &["matmul"]);
    let halves = builder.call("split", &[x.into()], Args::new().with("axis", 1).with("count", 2))?;
    builder.output("y", (2 * hidden.at((.., ..2))?)?)?;
    builder.output("second", halves[1])?;
    assert_fails(GraphBuilder::new().call("neg", &[OpInput::Value(x)], Args::new()), &["another graph"]);
    let graph = builder.finish();

    let (compiled, x) = (graph.compile(Device::Cpu)?, NDArray::new([[1f32, 1.0]])?);
    assert_eq!(compiled.outputs()[0].shape, Some(vec![Extent::from("batch"), 2.into()]));
    let outputs = compiled.run(&[("x", &x)])?;
    holds(outputs.named("y"), &[1, 2], &[12f32, 6.0]);
    holds(outputs.named("second"), &[1, 1], &[1f32]);
    assert_fails(outputs.named("secnod"), &["`secnod`", "`second`"]);
    let gradients = graph.gradients("y", &["w"])?.compile(Device::Cpu)?.run(&[("x", &x)])?;
    holds(gradients.named("w_grad"), &[2, 3], &[2f32, 2.0, 0.0, 2.0, 2.0, 0.0]);
    Ok(())
}

#[test]
fn a_builder_adds_control_flow_and_state_to_a_graph() -> Result<()> {
    let builder = GraphBuilder::from_graph(Graph::new().input("x", DType::Int32, []))?;
    let (x, total) = (builder.value("x")?, builder.variable("total", &NDArray::scalar(0)?)?);
    assert_fails(
        builder.while_loop([x], |[v]| v.less(9), |[v]| Ok([v.apply("nothing", &[], Args::new())?])),
        &["nothing"],
    );
    let [grown] = builder.while_loop([x], |[v]| v.less(100), |[v]| Ok([(v * 2)?]))?;
    let [y] = builder.cond(x.greater(1)?, || Ok([(grown + total)?]), || Ok([(-grown)?]))?;
    builder.update(total, y)?;
    builder.output("y", y)?;
    let compiled = builder.finish().compile(Device::Cpu)?;
    for (x, y) in [(1, -128), (3, 64)] {
        holds(compiled.run(&[("x", &NDArray::scalar(x)?)])?.named("y"), &[], &[y]);
    }
    Ok(())
}

#[test]
fn a_graph_loads_from_bytes() -> Result<()> {
    let path = "tests/reference/models/residual.onnx";
    let (from_path, from_bytes) =
        (Graph::load(path)?, Graph::from_bytes(std::fs::read(path)?, Format::Onnx)?);
    assert_eq!((from_bytes.nodes, from_bytes.outputs), (from_path.nodes, from_path.outputs));
    assert_fails(Graph::from_bytes("{}", Format::Json), &["not an ndgraph graph"]);
    Ok(())
}

#[test]
fn the_matrix_compares_an_op_with_a_callers_function() -> Result<()> {
    let against = |function: fn(f64) -> f64| {
        Check::new().sample(Sample::new().values(&[2, 2], [0.0, 0.0, 0.0, 2.0])).reference(
            move |inputs, _| {
                let values = Vec::from_iter(inputs[0].to_vec()?.into_iter().map(function));
                Ok(vec![NDArray::from_slice(&values, inputs[0].shape())?])
            },
        )
    };
    against(f64::tanh).run("tanh")?;
    let failures = against(f64::sin).dtypes([DType::Float32]).layout(Layout::Reversed).failures("tanh")?;
    assert_eq!(failures.len(), 1);
    let rerun = ".dtypes([DType::Float32]).layout(Layout::Reversed)";
    for part in ["[float32]", "reversed", "element [1, 1] is 0.964", "not 0.909", rerun] {
        assert!(failures[0].contains(part), "{} lacks {part}", failures[0]);
    }
    assert_fails(against(f64::sin).run("tanh"), &["more)"]);
    Ok(())
}

#[cfg(feature = "ndarray")]
#[test]
fn arrays_convert_to_and_from_ndarray() -> Result<()> {
    let theirs: ndarray::Array2<f32> = grid().t()?.to_ndarray()?;
    assert_eq!(theirs, ndarray::arr2(&[[1.0, 4.0], [-2.0, 5.0], [3.0, -6.0]]));
    holds(NDArray::from_ndarray(&theirs.t()), &[2, 3], &grid().to_vec::<f32>()?);
    holds(NDArray::from_ndarray(&theirs.row(1)), &[2], &[-2f32, 5.0]);
    assert_fails(grid().to_ndarray::<f32, ndarray::Ix3>(), &["float32[2, 3]", "rank 3"]);
    Ok(())
}
