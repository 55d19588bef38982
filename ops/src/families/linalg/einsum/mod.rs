//! `einsum`, as views, sums and matrix products.

mod equation;

use ndgraph_shape::ShapeInfo;

use self::equation::{Equation, Label};
use crate::prelude::*;

/// An array whose axes have distinct labels.
struct LabelledArray {
    array: NDArray,
    labels: Vec<Label>,
}

impl LabelledArray {
    /// Takes the diagonal of axes that share a label. Axes of extent 1 are dropped, which is how they broadcast.
    fn new(array: &NDArray, given: &[Label]) -> Result<Self> {
        let (mut labels, mut shape, mut strides) = (Vec::new(), Vec::new(), Vec::<isize>::new());
        for ((&label, &extent), &stride) in given.iter().zip(array.shape()).zip(array.strides()) {
            if let Some(earlier) = labels.iter().position(|&other| other == label) {
                strides[earlier] += stride;
            } else if extent != 1 {
                labels.push(label);
                shape.push(extent);
                strides.push(stride);
            }
        }
        Ok(Self { array: array.view(ShapeInfo::strided(array.dtype(), &shape, &strides)?, 0)?, labels })
    }

    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn extents(&self, labels: &[Label]) -> Vec<usize> {
        self.axes(labels).into_iter().map(|axis| self.array.shape()[axis]).collect()
    }

    /// Sums over the axes whose labels are not `needed`.
    fn keeping(self, scope: &mut Scope<'_>, needed: &[Label]) -> Result<Self> {
        let (labels, summed): (Vec<_>, Vec<_>) = self.labels.iter().partition(|label| needed.contains(label));
        if summed.is_empty() {
            return Ok(self);
        }
        let args = Args::new().with("axes", self.axes(&summed)).with("keep_dtype", true);
        Ok(Self { array: scope.call("reduce_sum", &[&self.array], &args)?, labels })
    }

    /// The array with the axes of `batch` as they are, and then one axis for `rows` and one for `columns`.
    fn matrices(&self, scope: &mut Scope<'_>, [batch, rows, columns]: [&[Label]; 3]) -> Result<NDArray> {
        let mut shape = self.extents(batch);
        shape.extend([rows, columns].map(|labels| self.extents(labels).iter().product::<usize>()));
        scope.reshape(&self.array.permute(&self.axes(&[batch, rows, columns].concat()))?, &shape)
    }

    /// The product, summed over the labels that are not `needed`.
    fn times(self, scope: &mut Scope<'_>, other: Self, needed: &[Label]) -> Result<Self> {
        let left = self.keeping(scope, &[needed, &other.labels].concat())?;
        let right = other.keeping(scope, &[needed, &left.labels].concat())?;
        let (shared, rows): (Vec<_>, Vec<_>) =
            left.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, inner): (Vec<_>, Vec<_>) = shared.iter().partition(|label| needed.contains(label));
        let columns: Vec<_> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let (a, b) = (
            left.matrices(scope, [&batch, &rows, &inner])?,
            right.matrices(scope, [&batch, &inner, &columns])?,
        );
        let product =
            scope.call(if inner.is_empty() { "multiply" } else { "matmul" }, &[&a, &b], &Args::new())?;
        let shape = [left.extents(&batch), left.extents(&rows), right.extents(&columns)].concat();
        Ok(Self { array: scope.reshape(&product, &shape)?, labels: [batch, rows, columns].concat() })
    }
}

/// The labels that the output has, or a term that is not one of `pair`.
fn needed_after(terms: &[LabelledArray], pair: [usize; 2], output: &[Label]) -> Vec<Label> {
    let others = terms.iter().enumerate().filter(|(position, _)| !pair.contains(position));
    others.flat_map(|(_, term)| &term.labels).chain(output).copied().collect()
}

/// The two terms whose product is smallest, unless only one is left.
fn next_pair(terms: &[LabelledArray], output: &[Label]) -> Option<[usize; 2]> {
    let pairs = (0..terms.len()).flat_map(|second| (0..second).map(move |first| [first, second]));
    pairs.min_by_key(|&[first, second]| {
        let mut needed = needed_after(terms, [first, second], output);
        needed.sort();
        needed.dedup();
        let mut extents = terms[first].extents(&needed);
        needed.retain(|label| !terms[first].labels.contains(label));
        extents.extend(terms[second].extents(&needed));
        extents.into_iter().fold(1, usize::saturating_mul)
    })
}

fn parse<'a>(call: &Call<'a>) -> Result<(Equation, Vec<&'a Shape>)> {
    let shapes: Vec<_> = call.inputs().map(|input| &input.shape).collect();
    Ok((Equation::parse(call.arg("equation")?, &shapes)?, shapes))
}

fn result_type(call: &Call<'_>) -> Result<ArrayType> {
    let (equation, shapes) = parse(call)?;
    equation.inputs.iter().flatten().try_for_each(|&label| equation.extent(label, &shapes).map(drop))?;
    let shape = equation.output.iter().map(|&label| equation.extent(label, &shapes));
    Ok(ArrayType::new(call.input(0).dtype, shape.collect::<Result<Shape>>()?))
}

fn contract(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (Equation { inputs, output }, ArrayType { dtype, shape, .. }) = (parse(call)?.0, call.output(0)?);
    // Halves are rounded only once, so they are widened unless one sum or one matrix product does everything.
    let is_one_step = match &inputs[..] {
        [a, b] => {
            a.iter().chain(b).all(|label| output.contains(label) || (a.contains(label) && b.contains(label)))
        }
        _ => inputs.len() == 1,
    };
    let mut terms = Vec::new();
    for (position, labels) in inputs.iter().enumerate() {
        let mut term = LabelledArray::new(call.array(position)?, labels)?;
        if !is_one_step {
            term.array = scope.cast(&term.array, dtype.accumulator())?;
        }
        terms.push(term);
    }
    while let Some([first, second]) = next_pair(&terms, &output) {
        let needed = needed_after(&terms, [first, second], &output);
        let (right, left) = (terms.remove(second), terms.remove(first));
        terms.push(left.times(scope, right, &needed)?);
    }
    let last = terms.remove(0).keeping(scope, &output)?;
    let result = last.array.permute(&last.axes(&output))?.reshape(&shape.extents()?)?;
    if result.dtype() == *dtype && !result.shares_buffer(call.array(0)?) {
        return Ok([result]);
    }
    let copy = scope.output(call, 0)?;
    scope.copy_into(&result, &copy)?;
    Ok([copy])
}

fn sample(equation: &str, shapes: &[&[usize]]) -> Sample {
    shapes
        .iter()
        .fold(Sample::new().arg("equation", equation), |sample, shape| sample.uniform(shape, -2.0, 2.0))
}

declare_ops![
    Op::new("einsum", "Sums of products in Einstein's notation, as in NumPy.")
        .input(Input::new("x", DTypeSet::NUMERIC).repeated())
        .arg(
            Param::text("equation", "Such as \"bij,bjk->bik\"; `...` stands for axes that broadcast.")
                .required()
        )
        .shape(result_type)
        .composite(contract)
        .tolerance(4.0)
        .sample(sample("bij,bkj->bki", &[&[2, 3, 4], &[2, 5, 4]]))
        .sample(sample("...ii->i", &[&[2, 3, 3]]))
        .sample(sample("ij,jk,k", &[&[2, 3], &[3, 4], &[4]])),
];
