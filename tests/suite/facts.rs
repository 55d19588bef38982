//! What a graph knows of its values before a run is true of every run.

use ndgraph::{Args, Caller, DType, Dim, Extent, Graph, NDArray, Node, Registry};
use ndgraph_ops::matrix::example_calls;

/// One call, with every input fed and declared by `shape`.
fn graph_of(
    op: &str,
    (inputs, args): (&[Option<NDArray>], &Args),
    outputs: usize,
    shape: impl Fn(&NDArray) -> Option<Vec<Extent>>,
) -> Graph {
    let (mut graph, mut node) = (Graph::new(), Node::new(op, &[], &[]));
    for (position, input) in inputs.iter().enumerate() {
        node.inputs.push(input.as_ref().map(|_| format!("x{position}")));
        if let Some(array) = input {
            graph = graph.input(format!("x{position}"), array.dtype(), []);
            graph.inputs.last_mut().unwrap().shape = shape(array);
        }
    }
    (node.args, node.outputs) = (args.clone(), (0..outputs).map(|position| format!("y{position}")).collect());
    graph.outputs = node.outputs.clone();
    graph.node(node)
}

/// How what is known of `name` differs from its `value`.
pub fn contradiction(known: &ndgraph::Validated<'_>, name: &str, value: &NDArray) -> Option<String> {
    let text = known.describe(name);
    let dtype = text.split(|c: char| !c.is_alphanumeric()).next().and_then(|word| word.parse::<DType>().ok());
    let fits = |(dim, &extent): (&Dim, &usize)| dim.known().is_none_or(|known| known == extent);
    let shape_fits = known.value_type(name).is_none_or(|known| {
        known.shape.len() == value.rank() && known.shape.iter().zip(value.shape()).all(fits)
    });
    let is_true = shape_fits && dtype.is_none_or(|dtype| dtype == value.dtype());
    (!is_true).then(|| format!("`{name}` is {}, not {text}", value.shape_info()))
}

#[test]
fn no_op_guesses_a_dtype_or_an_extent() {
    type Declaration = fn(&NDArray) -> Option<Vec<Extent>>;
    let declarations: [(&str, Declaration); 4] = [
        ("no rank", |_| None),
        ("open extents", |array| Some(vec![Extent::Any; array.rank()])),
        ("named extents", |array| {
            Some(array.shape().iter().map(|n| Extent::Named(format!("n{n}"))).collect())
        }),
        ("fixed extents", |array| Some(array.shape().iter().map(|&extent| extent.into()).collect())),
    ];
    let (mut faults, mut checked) = (Vec::new(), 0);
    for op in Registry::global().ops().unwrap().iter().filter(|op| !op.name().starts_with("test_")) {
        for (inputs, args) in
            [DType::Float32, DType::Float16].iter().flat_map(|&float| example_calls(op, float))
        {
            let call = Caller::new(op.name()).inputs(inputs.iter().map(Option::as_ref)).args(args.clone());
            let Ok(values) = call.out(None).run() else { continue };
            for (kind, shape) in declarations {
                let graph = graph_of(op.name(), (&inputs, &args), values.len(), shape);
                let fault = match graph.validate() {
                    Ok(known) => graph
                        .outputs
                        .iter()
                        .zip(&values)
                        .find_map(|(name, value)| contradiction(&known, name, value)),
                    Err(error) => Some(error.to_string()),
                };
                faults.extend(fault.map(|fault| format!("{} with {kind}: {fault}", op.name())));
                checked += 1;
            }
        }
    }
    faults.dedup();
    assert!(faults.is_empty() && checked > 1000, "{}", faults.join("\n"));
}

#[test]
fn extents_are_expressions_of_the_named_dimensions() {
    let graph = Graph::new()
        .input("past", DType::Float32, ["batch".into(), "seen".into(), 8.into()])
        .input("new", DType::Float32, ["batch".into(), 1.into(), 8.into()])
        .node(Node::new("concat", &["past", "new"], &["present"]).arg("axis", 1))
        .output("present");
    assert_eq!(graph.validate().unwrap().describe("present"), "float32[batch, seen + 1, 8]");
}
