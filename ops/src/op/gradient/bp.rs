//! ND4J's `_bp` and `_grad` ops, derived from the records of their forward ops.

use std::{ops::Range, sync::Arc};

use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, DTypeSet, Dim, ErrorKind, Result, Shape, bail, ensure};

use super::backward::{Forward, filled, missing};
use crate::{
    record::{Alias, ArrayType, Body, Call, Input, Op, Presence, Seeding, Tie},
    run::{Inputs, Scope, input_types},
};

/// How an op's `_bp` form departs from the usual one.
///
/// That takes the forward's inputs and args and then the gradient of its first output. It gives the gradient of each
/// input that is present, may be a float and is not read on the host. Halves are computed in float32.
#[derive(Clone, Debug)]
pub struct Bp {
    suffix: &'static str,
    name: Option<String>,
    aliases: Vec<String>,
    note: String,
    upstream_at: Option<usize>,
    upstream_count: usize,
    of: Option<Vec<usize>>,
    tolerance: f64,
    keeps_halves: bool,
}

impl Default for Bp {
    fn default() -> Self {
        Self::new()
    }
}

impl Bp {
    /// The usual form.
    pub fn new() -> Self {
        Self {
            suffix: "_bp",
            name: None,
            aliases: Vec::new(),
            note: String::new(),
            upstream_at: None,
            upstream_count: 1,
            of: None,
            tolerance: 1.0,
            keeps_halves: false,
        }
    }

    /// The form of a loss: it is named `_grad`, takes no gradient, and differentiates the sum of the first output.
    pub fn loss() -> Self {
        Self { suffix: "_grad", upstream_count: 0, ..Self::new() }
    }

    /// Gives it another name than the forward's with a suffix.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Adds other names.
    pub fn aliases<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.aliases.extend(names.into_iter().map(String::from));
        self
    }

    /// Adds to its doc.
    pub fn note(self, text: &str) -> Self {
        Self { note: format!(" {text}"), ..self }
    }

    /// Puts the outputs' gradients before the forward's input at `position`.
    pub fn upstream_at(self, position: usize) -> Self {
        Self { upstream_at: Some(position), ..self }
    }

    /// Takes the gradients of the first `count` outputs.
    pub fn upstreams(self, count: usize) -> Self {
        Self { upstream_count: count, ..self }
    }

    /// Gives the gradients of the inputs at these positions, and zeros for any that is not of floats.
    pub fn of(self, positions: impl IntoIterator<Item = usize>) -> Self {
        Self { of: Some(positions.into_iter().collect()), ..self }
    }

    /// Hands halves to the gradient as they are, because it has kernels for them.
    pub(crate) fn keeping_halves(self) -> Self {
        Self { keeps_halves: true, ..self }
    }

    /// Scales the dtype matrix's tolerance, which is otherwise four times the forward's.
    pub fn tolerance(self, factor: f64) -> Self {
        Self { tolerance: factor, ..self }
    }
}

impl Op {
    /// Also registers the op's gradient as the op `NAME_bp`. That takes this op's inputs and args and then the gradient of its
    /// first output, and gives the gradient of each float input that is present and is not read on the host.
    pub fn bp(self) -> Self {
        self.bp_with(Bp::new())
    }

    /// Like [`bp`](Self::bp), in another form.
    #[doc(hidden)]
    pub fn bp_with(mut self, form: Bp) -> Self {
        self.bp_forms.push(form);
        self
    }
}

/// What a `_bp` op knows of its forward.
pub(crate) struct Derived {
    pub(crate) forward: Arc<Op>,
    form: Bp,
}

impl Derived {
    /// Where the outputs' gradients are among `count` inputs.
    pub(crate) fn upstream(&self, count: usize) -> Range<usize> {
        let start = self.form.upstream_at.unwrap_or(count.saturating_sub(self.form.upstream_count));
        start..start + self.form.upstream_count
    }

    /// The forward's part of a call's inputs.
    fn forward_part<T: Clone>(&self, all: &[T]) -> Vec<T> {
        let upstream = self.upstream(all.len());
        all.iter()
            .enumerate()
            .filter(|(at, _)| !upstream.contains(at))
            .map(|(_, item)| item.clone())
            .collect()
    }

    /// Whether there is an output for the forward's input at `position`.
    fn covers(&self, position: usize) -> bool {
        let (forward, position) = (&self.forward, position.min(self.forward.inputs.len() - 1));
        match &self.form.of {
            Some(positions) => positions.contains(&position),
            None => !forward.inputs[position].is_host_only() && !floats(forward, position).is_empty(),
        }
    }

    /// Whether halves are computed in float32. A map does that itself, and a view computes nothing.
    fn widens(&self) -> bool {
        !matches!(self.forward.body, Body::Map(_) | Body::View(_))
    }

    fn output_types(&self, call: &Call<'_>) -> Result<Vec<ArrayType>> {
        let (forward, types) = (&self.forward, self.forward_part(call.types));
        let arrays = self.forward_part(call.arrays);
        match forward.infer(&Call::new(forward.bind(call.args.given), call.device, &types, &arrays)) {
            Ok(outputs) => {
                for (position, (at, output)) in
                    self.upstream(call.types.len()).zip(outputs.iter()).enumerate()
                {
                    let name = forward.output_name(position, outputs.len());
                    call.optional(at).map_or(Ok(()), |given| check_upstream(given, output, &name, true))?;
                }
            }
            Err(error) if error.kind() == ErrorKind::Undetermined => {}
            Err(error) => return Err(error),
        }
        Ok(self.covered(call).collect())
    }

    /// The types of the inputs that there are outputs for.
    fn covered(&self, call: &Call<'_>) -> impl Iterator<Item = ArrayType> {
        self.forward_part(call.types)
            .into_iter()
            .enumerate()
            .filter_map(|(at, input)| input.filter(|_| self.covers(at)))
    }

    fn compute(&self, scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
        let (op, args) = (&self.forward, call.args.given);
        let mut wide = Vec::new();
        for (position, input) in self.forward_part(call.arrays).into_iter().enumerate() {
            let is_widened = self.widens()
                && !self.form.keeps_halves
                && op.input_at(position).is_some_and(|input| !input.is_host_only());
            let widen =
                |x: &NDArray| scope.cast(x, if is_widened { x.dtype().accumulator() } else { x.dtype() });
            wide.push(input.map(widen).transpose()?);
        }
        let inputs: Inputs<'_> = wide.iter().map(Option::as_ref).collect();
        let mut upstream: Vec<_> =
            self.upstream(call.arrays.len()).map(|at| call.optional_array(at).cloned()).collect();
        if upstream.is_empty() {
            let types = input_types(&inputs);
            let losses = op.infer(&Call::new(op.bind(args), call.device, &types, &inputs))?;
            upstream.push(Some(filled(losses[0].dtype, &losses[0].shape.extents()?, 1)?));
        }
        let wanted: Vec<_> = (0..inputs.len()).map(|at| inputs[at].is_some() && self.covers(at)).collect();
        let gradients =
            Forward { op, inputs: &inputs, args, results: &[] }.differentiate(scope, &upstream, &wanted)?;
        let mut outputs = Vec::<NDArray>::new();
        for (gradient, _) in gradients.into_iter().zip(wanted).filter(|entry| entry.1) {
            let dtype = call.output(outputs.len())?.dtype;
            let gradient = gradient.map_or_else(|| filled(dtype, &[], 0), Ok)?;
            // A caller may write to an output, so none is a view of anything else.
            let mut others = call.arrays.iter().flatten().copied().chain(&outputs);
            let is_own = ArrayType::from(gradient.shape_info()) == *call.output(outputs.len())?
                && !gradient.shape_info().may_overlap_itself()
                && !others.any(|other| other.shares_buffer(&gradient));
            let output = if is_own { gradient.clone() } else { scope.output(call, outputs.len())? };
            if !is_own {
                scope.copy_into(&gradient, &output)?;
            }
            outputs.push(output);
        }
        Ok(outputs)
    }
}

fn floats(op: &Op, position: usize) -> Vec<DType> {
    op.accepted_dtypes(position).iter().filter(|dtype| dtype.is_float()).collect()
}

/// Checks that `given` has the shape of the output called `name`, if need be but for axes of extent 1.
pub(super) fn check_upstream(
    given: &ArrayType,
    output: &ArrayType,
    name: &str,
    ignores_ones: bool,
) -> Result<()> {
    let squeezed =
        |shape: &Shape| shape.iter().copied().filter(|&dim| dim != Dim::Known(1)).collect::<Shape>();
    // An extent that is still open may turn out to be 1.
    let is_open = given.shape.iter().chain(output.shape.iter()).any(|dim| dim.known().is_none());
    ensure!(
        given.shape.agrees_with(&output.shape)
            || (ignores_ones && (is_open || squeezed(&given.shape) == squeezed(&output.shape))),
        Shape,
        "output `{name}` has shape {}, but its gradient has shape {}",
        output.shape,
        given.shape
    );
    Ok(())
}

/// The forward's inputs, narrowed to floats of one dtype where they have gradients, and the outputs' gradients.
fn declare_inputs(derived: &Derived, leader: usize) -> Vec<Input> {
    let (forward, form) = (&derived.forward, &derived.form);
    let at = form.upstream_at.unwrap_or(forward.inputs.len());
    let moved = |position: usize| if position < at { position } else { position + form.upstream_count };
    let mut inputs = forward.inputs.clone();
    for (position, input) in inputs.iter_mut().enumerate() {
        let floats = floats(forward, position);
        let is_narrowed = derived.covers(position) && !floats.is_empty();
        input.tie = match input.tie {
            Tie::Free => Tie::Free,
            Tie::Promotes(other) if !is_narrowed => Tie::Promotes(moved(other)),
            Tie::Same(other) | Tie::Promotes(other) => Tie::Same(moved(other)),
            Tie::SameOrAccumulator(other) => Tie::SameOrAccumulator(moved(other)),
        };
        if is_narrowed && input.tie == Tie::Free {
            input.dtypes = DTypeSet::of(&floats);
        }
    }
    // After a repeated input, the gradients are its last repeats.
    if at < inputs.len() || inputs.last().is_some_and(|last| last.presence != Presence::Repeated) {
        let tied = if derived.widens() { Input::like_or_accumulator } else { Input::like };
        let name = |position| format!("d{}", forward.output_name(position, form.upstream_count));
        inputs.splice(at..at, (0..form.upstream_count).map(|position| tied(name(position), leader)));
    }
    inputs
}

pub(crate) fn derive_bp(forward: &Arc<Op>, form: &Bp) -> Result<Op> {
    if forward.lacks_gradient() {
        return Err(missing(forward));
    }
    let derived = Arc::new(Derived { forward: Arc::clone(forward), form: form.clone() });
    let covered: Vec<_> = (0..forward.inputs.len()).filter(|&position| derived.covers(position)).collect();
    let at = form.upstream_at.unwrap_or(forward.inputs.len());
    let leader = covered.iter().copied().find(|&position| !floats(forward, position).is_empty());
    let Some(leader) = leader.filter(|&leader| leader < at && at <= forward.inputs.len()) else {
        bail!(Value, "its `_bp` form needs a float input before the gradients of the outputs");
    };
    let names: Vec<_> = covered.iter().map(|&position| forward.inputs[position].name.as_str()).collect();
    let subject = if form.upstream_count == 0 { "the sum of " } else { "" };
    let mut op = Op::new(
        form.name.clone().unwrap_or_else(|| format!("{}{}", forward.name, form.suffix)),
        format!("The gradient of {subject}{} by {}.{}", forward.name, names.join(", "), form.note),
    );
    op.aliases = form.aliases.iter().map(|name| Alias { name: name.clone(), leading_input: None }).collect();
    op.inputs = declare_inputs(&derived, leader);
    op.trailing_inputs = if at == forward.inputs.len() { op.inputs.len() - at } else { 0 };
    op.outputs = names.iter().map(|name| format!("d{name}")).collect();
    op.params.clone_from(&forward.params);
    op.has_host_parts = forward.runs_on_host();
    op.derived = Some(Arc::clone(&derived));
    op.seeding = Seeding::of_gradient(forward);
    let [rule, for_dtypes] = [(); 2].map(|()| Arc::clone(&derived));
    Ok(op
        .tolerance(4.0 * forward.tolerance * form.tolerance)
        .shape(move |call| rule.output_types(call))
        .dtypes(move |call| Ok(for_dtypes.covered(call).map(|input| input.dtype).collect()))
        .without_gradient()
        .composite(move |scope, call| derived.compute(scope, call)))
}
