//! Adding nodes to a graph, under names that are made up.

use ndgraph_kernels::expr::{self, Expr};
use ndgraph_ops::Args;
use ndgraph_runtime::{NDArray, Scalar};
use ndgraph_shape::{DType, Result};

use crate::definition::{Graph, Node};

/// A value of the graph.
#[derive(Clone)]
pub(super) struct Term {
    pub(super) name: String,
    pub(super) dtype: DType,
}

impl Term {
    pub(super) fn new(name: impl Into<String>, dtype: DType) -> Self {
        Self { name: name.into(), dtype }
    }
}

pub(super) struct Builder {
    pub(super) graph: Graph,
    /// What each name starts with.
    stem: &'static str,
    count: usize,
}

impl Builder {
    pub(super) fn new(graph: Graph, stem: &'static str) -> Self {
        Self { graph, stem, count: 0 }
    }

    pub(super) fn fresh(&mut self, dtype: DType) -> Term {
        self.count += 1;
        Term::new(format!("{}%{}", self.stem, self.count), dtype)
    }

    pub(super) fn node(&mut self, op: &str, inputs: &[&Term], args: Args, outputs: &[&Term]) {
        let inputs = inputs.iter().map(|term| Some(term.name.clone())).collect();
        let outputs = outputs.iter().map(|term| term.name.clone()).collect();
        self.graph.nodes.push(Node { inputs, outputs, args, ..Node::new(op, &[], &[]) });
    }

    /// Adds a call of an op whose result has the dtype of its first input.
    pub(super) fn call(&mut self, op: &str, inputs: &[&Term], args: Args) -> Term {
        let output = self.fresh(inputs[0].dtype);
        self.node(op, inputs, args, &[&output]);
        output
    }

    pub(super) fn cast(&mut self, term: &Term, dtype: DType) -> Term {
        if term.dtype == dtype {
            return term.clone();
        }
        Term { dtype, ..self.call("cast", &[term], Args::new().with("dtype", dtype)) }
    }

    pub(super) fn reshape(&mut self, term: &Term, shape: &[usize]) -> Term {
        self.call("reshape", &[term], Args::new().with("shape", shape))
    }

    /// Adds a `formula` node. The last of `inputs` must be a float, and `compute` must make its result last.
    pub(super) fn formula<const N: usize>(
        &mut self,
        inputs: [&Term; N],
        compute: impl for<'e> FnOnce([Expr<'e>; N]) -> Expr<'e>,
    ) -> Result<Term> {
        let builder = expr::Builder::default();
        let result = compute(inputs.map(|term| builder.input(term.dtype)));
        let args = Args::new().with("text", builder.finish(&[result])?.to_text()?);
        Ok(Term { dtype: result.dtype(), ..self.call("formula", &inputs, args) })
    }

    pub(super) fn number(&mut self, number: f64, dtype: DType) -> Result<Term> {
        let term = self.fresh(dtype);
        self.graph.constants.push((term.name.clone(), scalar(number, dtype)?));
        Ok(term)
    }

    pub(super) fn variable(&mut self, name: impl Into<String>, initial: NDArray) -> Term {
        let term = Term::new(name, initial.dtype());
        self.graph.variables.push((term.name.clone(), initial));
        term
    }

    /// A variable that starts as `number` everywhere, and takes no memory until the graph is compiled.
    pub(super) fn filled(&mut self, name: &str, number: f64, dtype: DType, shape: &[usize]) -> Result<Term> {
        Ok(self.variable(name, scalar(number, dtype)?.broadcast_to(shape)?))
    }

    pub(super) fn update(&mut self, variable: &Term, next: &Term) {
        self.graph.updates.push((variable.name.clone(), next.name.clone()));
    }
}

fn scalar(number: f64, dtype: DType) -> Result<NDArray> {
    NDArray::from_scalars(dtype, &[], [Scalar::Float(number)])
}
