//! What a composite op's body works with.

use std::sync::Arc;

use ndgraph_kernels::{
    cuda::PACK_BYTES,
    expr::{Builder, Expr, Formula},
};
use ndgraph_runtime::{Device, NDArray, Scalar};
use ndgraph_shape::{DType, Order, Result, Shape, ShapeInfo, ensure, error};

use super::{Arrays, Backend, Inputs, Job, Recipe, Request, Work};
use crate::{
    Args, Registry,
    gradient::Tape,
    record::{Call, Op},
};

/// Runs the parts of a composite op: at once in a direct call, and in each later run when it is in a graph.
pub struct Scope<'a> {
    registry: &'a Registry,
    pub(super) backend: &'a mut dyn Backend,
    /// The caller's workspace, which the parts use in turn.
    pub(super) workspace: Option<&'a NDArray>,
    /// Where the parts are noted while a composite is differentiated: one tape for each order, the innermost last.
    tapes: Vec<&'a mut Tape>,
}

impl<'a> Scope<'a> {
    #[doc(hidden)]
    pub fn new(registry: &'a Registry, backend: &'a mut dyn Backend) -> Self {
        Self { registry, backend, workspace: None, tapes: Vec::new() }
    }

    pub(super) fn with_workspace<T>(
        &mut self,
        workspace: Option<&NDArray>,
        action: impl FnOnce(&mut Scope<'_>) -> T,
    ) -> T {
        action(&mut Scope {
            registry: self.registry,
            backend: self.backend,
            workspace: workspace.or(self.workspace),
            tapes: self.tapes.iter_mut().map(|tape| &mut **tape).collect(),
        })
    }

    pub(crate) fn with_tape<'b>(&'b mut self, tape: &'b mut Tape) -> Scope<'b> {
        let tapes = self.tapes.iter_mut().map(|outer| &mut **outer).chain([tape]).collect();
        Scope { registry: self.registry, backend: self.backend, workspace: self.workspace, tapes }
    }

    /// Whether the parts that it runs will be differentiated.
    pub(crate) fn is_taping(&self) -> bool {
        !self.tapes.is_empty()
    }

    /// If there is a tape, runs `action` with the innermost, and with this scope noting only on the others.
    pub(super) fn on_tape<T>(
        &mut self,
        action: impl FnOnce(&mut Tape, &mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(tape) = self.tapes.pop() else { return Ok(None) };
        let result = action(tape, self);
        self.tapes.push(tape);
        result.map(Some)
    }

    /// The device that the parts run on.
    pub fn device(&self) -> Device {
        self.backend.device()
    }

    /// Calls a registered op and returns its first output.
    pub fn call(&mut self, name: &str, inputs: &[&NDArray], args: &Args) -> Result<NDArray> {
        let inputs: Inputs<'_> = inputs.iter().copied().map(Some).collect();
        first(self.call_all(name, &inputs, args)?.into())
    }

    /// Calls a registered op, with `None` for absent inputs, and returns all its outputs.
    pub fn call_all(&mut self, name: &str, inputs: &[Option<&NDArray>], args: &Args) -> Result<Vec<NDArray>> {
        let (resolved, mut inputs) = (self.registry.resolve(name)?, Inputs::from_slice(inputs));
        resolved.reorder(&mut inputs);
        Ok(self
            .run(&Request::new(&resolved.op, &inputs, args))
            .map_err(|error| error.context(name))?
            .into_vec())
    }

    /// Runs an op that is private to its family, writing its first outputs to `destinations`.
    #[doc(hidden)]
    pub fn apply(
        &mut self,
        op: &Arc<Op>,
        inputs: &[Option<&NDArray>],
        args: &Args,
        destinations: &[Option<&NDArray>],
    ) -> Result<Arrays> {
        self.run(&Request { destinations, ..Request::new(op, inputs, args) })
    }

    /// Whether `array` is a graph's constant, for which [`prepack`](Self::prepack) costs nothing in a run.
    #[doc(hidden)]
    pub fn is_constant(&self, array: &NDArray) -> bool {
        // What is derived once and remembered would be missing from a tape.
        !self.is_taping() && self.backend.is_constant(array)
    }

    /// The output of `op` on `source`. For a constant, it is computed once and shared by all of a graph's plans.
    #[doc(hidden)]
    pub fn prepack(&mut self, op: &Arc<Op>, source: &NDArray, args: &Args) -> Result<NDArray> {
        match self.is_constant(source) {
            true => self.backend.derive(self.registry, source, Recipe::call(op, args)),
            false => first(self.apply(op, &[Some(source)], args, &[])?),
        }
    }

    /// What `compute` derives from `sources`. A plan computes it once for each `recipe`, so that an op's gradient finds
    /// the values that the op itself worked with. Nothing may write to them afterwards.
    pub(crate) fn shared(
        &mut self,
        recipe: String,
        sources: &[Option<&NDArray>],
        compute: impl FnOnce(&mut Self) -> Result<Vec<NDArray>>,
    ) -> Result<Vec<NDArray>> {
        if self.is_taping() {
            return compute(self);
        }
        if let Some(results) = self.backend.find_shared(&recipe, sources) {
            return Ok(results);
        }
        let results = compute(self)?;
        self.backend.share(recipe, sources, &results);
        Ok(results)
    }

    /// A new array in c order, every element of which the body must write.
    pub fn allocate(&mut self, dtype: DType, shape: &[usize]) -> Result<NDArray> {
        Ok(self.backend.allocate(ShapeInfo::dense(dtype, shape, Order::C)?))
    }

    /// A new array whose axes nest as those of the full-sized `inputs` do, so that a map runs straight through memory.
    pub(crate) fn allocate_like<'i>(
        &mut self,
        dtype: DType,
        shape: &[usize],
        inputs: impl Iterator<Item = &'i NDArray> + Clone,
    ) -> Result<NDArray> {
        let mut models = inputs.map(NDArray::shape_info).filter(|info| info.shape() == shape);
        if models.clone().any(|info| info.is_dense(Order::C)) {
            return self.allocate(dtype, shape);
        }
        match models.find(|info| !info.may_overlap_itself()) {
            Some(model) => Ok(self.backend.allocate(ShapeInfo::dense_along(
                dtype,
                shape,
                model.axes_by_stride().into_iter(),
            )?)),
            None => self.allocate(dtype, shape),
        }
    }

    /// The array to write output `position` of `call` to: the caller's own if that is safe, and else a new one.
    pub fn output(&mut self, call: &Call<'_>, position: usize) -> Result<NDArray> {
        match call.destination(position) {
            Some(destination) => Ok(destination.clone()),
            None => self.allocate(call.output(position)?.dtype, &call.output(position)?.shape.extents()?),
        }
    }

    /// Applies a formula to inputs that broadcast together.
    pub fn map<const N: usize>(
        &mut self,
        inputs: [&NDArray; N],
        formula: impl for<'e> Fn([Expr<'e>; N]) -> Expr<'e>,
    ) -> Result<NDArray> {
        first(self.map_dyn(inputs, &|inputs| [formula(inputs)])?)
    }

    /// Like [`map`](Self::map), for a formula with several results, which one pass computes.
    pub fn map_many<const N: usize, const M: usize>(
        &mut self,
        inputs: [&NDArray; N],
        formula: impl for<'e> Fn([Expr<'e>; N]) -> [Expr<'e>; M],
    ) -> Result<[NDArray; M]> {
        self.map_dyn(inputs, &formula).map(leading)
    }

    #[inline(never)]
    fn map_dyn<const N: usize, const M: usize>(
        &mut self,
        inputs: [&NDArray; N],
        formula: DynFormula<'_, N, M>,
    ) -> Result<Arrays> {
        self.map_formula(build(inputs, formula)?, &inputs)
    }

    /// Like [`map_many`](Self::map_many), for a formula that is already built.
    #[doc(hidden)]
    pub fn map_formula(&mut self, formula: Formula, inputs: &[&NDArray]) -> Result<Arrays> {
        ensure!(
            formula.input_dtypes().eq(inputs.iter().map(|input| input.dtype())),
            DType,
            "the formula was built for inputs of other dtypes"
        );
        let shape = inputs
            .iter()
            .try_fold(Shape::default(), |shape, input| shape.broadcast(&input.shape().into()))?
            .extents()?;
        let outputs =
            formula.output_dtypes().map(|dtype| self.allocate_like(dtype, &shape, inputs.iter().copied()));
        let outputs = outputs.collect::<Result<Arrays>>()?;
        if outputs.iter().any(|output| !output.is_empty()) {
            self.submit_formula(formula, inputs, &outputs)?;
        }
        Ok(outputs)
    }

    /// Applies a formula to inputs that broadcast to `destination`, and writes the result there.
    pub fn map_into<const N: usize>(
        &mut self,
        destination: &NDArray,
        inputs: [&NDArray; N],
        formula: impl for<'e> Fn([Expr<'e>; N]) -> Expr<'e>,
    ) -> Result<()> {
        self.submit_map(
            build(inputs, &|inputs| [formula(inputs).stored_as(destination.dtype())])?,
            &inputs,
            destination,
        )
    }

    /// Writes `source` to `destination`, broadcasting it and converting its dtype.
    pub fn copy_into(&mut self, source: &NDArray, destination: &NDArray) -> Result<()> {
        self.map_into(destination, [source], |[value]| value)
    }

    /// Sets every element of `destination` to `value`, converted as a cast would.
    #[doc(hidden)]
    pub fn fill(&mut self, destination: &NDArray, value: Scalar) -> Result<()> {
        let builder = Builder::default();
        self.submit_map(builder.finish(&[builder.constant(value, destination.dtype())])?, &[], destination)
    }

    fn submit_map(&mut self, formula: Formula, inputs: &[&NDArray], destination: &NDArray) -> Result<()> {
        inputs.iter().try_for_each(|input| input.shape_info().broadcast_to(destination.shape()).map(drop))?;
        ensure!(
            !destination.shape_info().may_overlap_itself(),
            Value,
            "cannot write to an array whose elements overlap"
        );
        if destination.is_empty() {
            return Ok(());
        }
        if inputs.iter().any(|input| input.may_overlap(destination) && !input.is_same_view(destination)) {
            let staged = self.allocate(destination.dtype(), destination.shape())?;
            self.submit_map(formula, inputs, &staged)?;
            return self.copy_into(&staged, destination);
        }
        self.submit_formula(formula, inputs, std::slice::from_ref(destination))
    }

    fn submit_formula(&mut self, formula: Formula, inputs: &[&NDArray], outputs: &[NDArray]) -> Result<()> {
        let inputs: Inputs<'_> = inputs.iter().copied().map(Some).collect();
        self.note_formula(&formula, &inputs, outputs)?;
        self.backend.submit(Job { work: &Work::Map(formula), inputs: &inputs, outputs, workspace: None })
    }

    fn note_formula(
        &mut self,
        formula: &Formula,
        inputs: &[Option<&NDArray>],
        outputs: &[NDArray],
    ) -> Result<()> {
        let note = |tape: &mut Tape, scope: &mut Self| {
            tape.note_formula(scope, formula, inputs, outputs)?;
            scope.note_formula(formula, inputs, outputs)
        };
        self.on_tape(note).map(drop)
    }

    /// Waits for the one integer in `extent`, which says how much of an axis of `bound` the work so far has filled.
    /// The op must be [sized by data](Op::sized_by_data).
    pub fn read_extent(&mut self, extent: &NDArray, bound: usize) -> Result<usize> {
        self.backend.read_extent(extent, bound)
    }

    /// Submits a kernel that was made for these very arrays, with no checks and no copies.
    #[doc(hidden)]
    pub fn submit_kernel(
        &mut self,
        op: Op,
        inputs: &[NDArray],
        outputs: &[NDArray],
        workspace_bytes: usize,
    ) -> Result<()> {
        ensure!(!self.is_taping(), Unsupported, "op `{}` has no gradient", op.name);
        let (op, inputs): (_, Inputs<'_>) = (Arc::new(op), inputs.iter().map(Some).collect());
        let args = Args::new();
        let request = Request::new(&op, &inputs, &args);
        self.submit(&Work::Kernel(Arc::clone(&op), Args::new()), &inputs, outputs, workspace_bytes, &request)
    }

    /// Whether a kernel that wants dense operands can take `array` as it is.
    pub(super) fn is_dense(&self, array: &NDArray) -> bool {
        array.shape_info().is_dense(Order::C)
            && (self.device() == Device::Cpu || array.byte_offset().is_multiple_of(PACK_BYTES))
    }

    /// `array` itself if it is dense in c order and aligned, and else such a copy.
    pub fn dense(&mut self, array: &NDArray) -> Result<NDArray> {
        if self.is_dense(array) {
            return Ok(array.clone());
        }
        match self.is_constant(array) {
            true => self.backend.derive(self.registry, array, Recipe::dense_copy()),
            false => Recipe::dense_copy().apply(self, array),
        }
    }

    /// `array` under another shape: a view if its strides allow one, and else a copy.
    pub fn reshape(&mut self, array: &NDArray, shape: &[usize]) -> Result<NDArray> {
        match array.shape_info().reshape(shape)? {
            Some(info) => array.view(info, 0),
            None => self.dense(array)?.reshape(shape),
        }
    }
}

/// There are hundreds of formulas. Behind `dyn`, the code around them is compiled once for each `N` and `M`.
type DynFormula<'f, const N: usize, const M: usize> = &'f dyn for<'e> Fn([Expr<'e>; N]) -> [Expr<'e>; M];

#[inline(never)]
fn build<const N: usize, const M: usize>(
    inputs: [&NDArray; N],
    formula: DynFormula<'_, N, M>,
) -> Result<Formula> {
    let builder = Builder::default();
    builder.finish(&formula(inputs.map(|input| builder.input(input.dtype()))))
}

fn leading<const M: usize>(outputs: Arrays) -> [NDArray; M] {
    std::array::from_fn(|position| outputs[position].clone())
}

fn first(outputs: Arrays) -> Result<NDArray> {
    outputs.into_iter().next().ok_or_else(|| error!(Value, "the op has no outputs"))
}
