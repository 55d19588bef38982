//! The kinds of body that an op can have.

use std::sync::Arc;

use ndgraph_kernels::{
    expr::{Builder, Expr, Formula},
    reduce::Reduction,
};
use ndgraph_runtime::NDArray;
use ndgraph_shape::{Result, ShapeInfo, error};
use smallvec::{SmallVec, smallvec};

use super::{Call, CallFn, ComposeFn, EntryRule, Halves, Op};
use crate::run::{Arrays, CpuKernel, CudaKernel, Scope};

pub(crate) enum Body {
    Map(CallFn<Formula>),
    /// The reduction of the first input, and whether reduced axes stay with extent 1.
    Reduce(CallFn<(Reduction, bool)>),
    View(ComposeFn),
    Composite(ComposeFn),
    Kernel(KernelBody),
    /// Control flow or a list op, which only a graph can run. It has subgraphs of these names.
    Graph(&'static [&'static str]),
}

type CpuFn = Box<dyn Fn(&CpuKernel<'_>) -> Result<()> + Send + Sync>;
type CudaFn = Box<dyn Fn(&CudaKernel<'_>) -> Result<()> + Send + Sync>;

#[derive(Default)]
pub(crate) struct KernelBody {
    pub(crate) cpu: Option<CpuFn>,
    pub(crate) cuda: Option<CudaFn>,
    pub(crate) workspace: Option<CallFn<usize>>,
    pub(crate) strided_outputs: bool,
    pub(crate) runs_when_empty: bool,
    pub(crate) in_place: Option<InPlace>,
}

/// How a kernel that changes a small part of its first input is taken back, once it has written over that input.
pub struct InPlace {
    /// A kernel with the same inputs and args, which writes what is about to change to a vector of bytes.
    pub save: Arc<Op>,
    /// A kernel that also takes those bytes and then an optional bool. Unless that is false, it puts them back.
    pub restore: Arc<Op>,
    /// How many bytes, given the inputs.
    pub saved_bytes: fn(&[&ShapeInfo]) -> usize,
}

/// Apart, so that it is compiled once for each `T` and not for each op.
#[inline(never)]
fn collected<T: IntoIterator<Item = NDArray>>(outputs: Result<T>) -> Result<Arrays> {
    Ok(outputs?.into_iter().collect())
}

impl Op {
    /// A formula for each element of the `N` inputs, which broadcast together. The output's dtype is the
    /// formula's. The op then runs on every device and layout.
    pub fn map<const N: usize>(
        self,
        formula: impl for<'e> Fn([Expr<'e>; N], &Call<'_>) -> Result<Expr<'e>> + Send + Sync + 'static,
    ) -> Self {
        self.map_all(move |inputs, call| {
            let inputs = inputs
                .try_into()
                .map_err(|_| error!(Value, "the formula takes {N} inputs, not {}", inputs.len()))?;
            formula(inputs, call)
        })
    }

    /// Like [`map`](Self::map), over however many inputs are present.
    pub fn map_all(
        mut self,
        formula: impl for<'e> Fn(&[Expr<'e>], &Call<'_>) -> Result<Expr<'e>> + Send + Sync + 'static,
    ) -> Self {
        self.body = Body::Map(Box::new(move |call| {
            let builder = Builder::default();
            let inputs: SmallVec<[_; 4]> = call.inputs().map(|input| builder.input(input.dtype)).collect();
            builder.finish(&[formula(&inputs, call)?])
        }));
        self
    }

    /// A reduction of the first input. `plan` also says whether the reduced axes stay, with extent 1.
    #[doc(hidden)]
    pub fn reduce(
        mut self,
        plan: impl Fn(&Call<'_>) -> Result<(Reduction, bool)> + Send + Sync + 'static,
    ) -> Self {
        self.body = Body::Reduce(Box::new(plan));
        self
    }

    /// A view of the first input, which shares its buffer whenever strides allow.
    pub fn view(
        mut self,
        view: impl Fn(&mut Scope<'_>, &Call<'_>) -> Result<NDArray> + Send + Sync + 'static,
    ) -> Self {
        self.body = Body::View(Box::new(move |scope, call| Ok(smallvec![view(scope, call)?])));
        self.with_halves(Halves::Accepted).with_entries(EntryRule::Moves)
    }

    /// A body made of views and other ops. It sees concrete shapes, but may not read values, other than those
    /// of inputs that are declared [`host`](super::Input::host): a graph runs it once and replays the result.
    pub fn composite<T: IntoIterator<Item = NDArray>>(
        self,
        compose: impl Fn(&mut Scope<'_>, &Call<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        self.with_body(Body::Composite(Box::new(move |scope, call| collected(compose(scope, call)))))
    }

    fn with_body(self, body: Body) -> Self {
        Self { body, ..self }
    }

    /// A kernel's CPU code. It must write every element of every output. It is not called if all are empty.
    pub fn cpu(mut self, kernel: impl Fn(&CpuKernel<'_>) -> Result<()> + Send + Sync + 'static) -> Self {
        self.kernel_mut().cpu = Some(Box::new(kernel));
        self
    }

    /// A kernel's CUDA code. Without it the op runs on the host even for device arrays, and its record says so.
    #[doc(hidden)]
    pub fn cuda(mut self, kernel: impl Fn(&CudaKernel<'_>) -> Result<()> + Send + Sync + 'static) -> Self {
        self.kernel_mut().cuda = Some(Box::new(kernel));
        self
    }

    /// How many bytes of scratch memory a kernel needs, from shapes, dtypes, args and the device alone.
    pub fn workspace(mut self, bytes: impl Fn(&Call<'_>) -> Result<usize> + Send + Sync + 'static) -> Self {
        self.kernel_mut().workspace = Some(Box::new(bytes));
        self
    }

    /// Says that a kernel writes outputs of any strides, so a caller's need not be staged through dense ones.
    #[doc(hidden)]
    pub fn strided_outputs(mut self) -> Self {
        self.kernel_mut().strided_outputs = true;
        self
    }

    /// Has a kernel called even if all its outputs are empty, because it also checks its inputs' values.
    #[doc(hidden)]
    pub fn runs_when_empty(mut self) -> Self {
        self.kernel_mut().runs_when_empty = true;
        self
    }

    /// Says that a kernel's output may be its first input, and that it then writes only what changes.
    pub(crate) fn updates_in_place(mut self, in_place: InPlace) -> Self {
        self.kernel_mut().in_place = Some(in_place);
        self
    }

    #[doc(hidden)]
    pub fn in_place(&self) -> Option<&InPlace> {
        self.kernel()?.in_place.as_ref()
    }

    /// Makes it an op that only a graph can run, with subgraphs of these names.
    #[doc(hidden)]
    pub fn graph_only(self, subgraphs: &'static [&'static str]) -> Self {
        Self { body: Body::Graph(subgraphs), ..self }
    }

    /// Whether it is control flow or a list op, which a direct call cannot run.
    pub fn is_graph_only(&self) -> bool {
        matches!(self.body, Body::Graph(_))
    }

    #[doc(hidden)]
    pub fn subgraph_names(&self) -> &'static [&'static str] {
        if let Body::Graph(names) = self.body { names } else { &[] }
    }

    pub(crate) fn kernel(&self) -> Option<&KernelBody> {
        if let Body::Kernel(kernel) = &self.body { Some(kernel) } else { None }
    }

    /// Makes the body a kernel, if it is not one yet.
    fn kernel_mut(&mut self) -> &mut KernelBody {
        if self.kernel().is_none() {
            self.body = Body::Kernel(KernelBody::default());
        }
        let Body::Kernel(kernel) = &mut self.body else { unreachable!("it was just made one") };
        kernel
    }

    /// Says whether a composite calls an op that runs on the host.
    #[doc(hidden)]
    pub fn with_host_parts(self, has_host_parts: bool) -> Self {
        Self { has_host_parts, ..self }
    }

    /// Says that it reads or changes something besides its inputs, such as other processes or the random stream.
    #[doc(hidden)]
    pub fn impure(self) -> Self {
        Self { is_impure: true, has_host_parts: true, ..self }
    }

    /// If so, equal inputs need not give equal results.
    #[doc(hidden)]
    pub fn is_impure(&self) -> bool {
        self.is_impure
    }

    #[doc(hidden)]
    pub fn is_elementwise(&self) -> bool {
        matches!(self.body, Body::Map(_))
    }

    /// Whether it has a CUDA kernel and none for the CPU.
    #[doc(hidden)]
    pub fn needs_gpu(&self) -> bool {
        self.kernel().is_some_and(|kernel| kernel.cpu.is_none())
    }

    /// Whether the op runs on the host even when its arrays are on a GPU.
    pub fn runs_on_host(&self) -> bool {
        self.has_host_parts || self.kernel().is_some_and(|kernel| kernel.cuda.is_none())
    }
}
