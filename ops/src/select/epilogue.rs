//! Moving a map into the matmul or convolution whose result it reads. A plan does this to its recorded steps.
//!
//! The work that comes out takes the kernel's own inputs and then the formula's further ones. Its first output is the
//! kernel's result. The formula's outputs follow, unless there is one and it replaces that result.

use std::sync::Arc;

use ndgraph_kernels::{expr::Formula, linalg::epilogue::EpilogueMap};
use ndgraph_runtime::Operand;
use ndgraph_shape::ShapeInfo;
use smallvec::SmallVec;

use super::{
    convolution::ConvolutionParameters, cuda::quantized::NarrowParameters, matmul::MatmulParameters, selector,
};
use crate::{prelude::*, run::Work};

// The inputs of the kernel records that have an epilogue, after the two factors.
pub(super) const BIAS: usize = 2;
pub(super) const RESIDUAL: usize = 3;
const OWN_INPUTS: usize = 4;

/// A kernel that has no map yet.
#[derive(Clone, Copy)]
pub struct OpenKernel<'a> {
    op: &'a Arc<Op>,
    pub(super) parameters: OpenParameters<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum OpenParameters<'a> {
    Matmul(&'a MatmulParameters),
    Convolution(&'a ConvolutionParameters),
    Narrow(&'a NarrowParameters),
}

/// A map for a kernel to take in, as [`EpilogueMap`] describes it.
pub struct Offer<'a> {
    pub kernel: OpenKernel<'a>,
    pub device: Device,
    /// The layouts of the kernel's own inputs, and of its result.
    pub inputs: &'a [Option<&'a ShapeInfo>],
    pub result: &'a ShapeInfo,
    /// It cannot fault.
    pub formula: &'a Formula,
    pub further: &'a [&'a ShapeInfo],
    /// Whether the formula has one output, which replaces the result.
    pub is_in_place: bool,
}

impl<'a> OpenKernel<'a> {
    /// `None` unless `work` is a matmul or a convolution with no map.
    pub fn of(work: &'a Work) -> Option<Self> {
        let Work::Kernel(op, args) = work else { return None };
        let parameters = match (args.parameters(), args.parameters(), args.parameters()) {
            (Some(matmul @ MatmulParameters { map: None, .. }), ..) => OpenParameters::Matmul(matmul),
            (_, Some(conv @ ConvolutionParameters { map: None, .. }), _) => OpenParameters::Convolution(conv),
            (.., Some(narrow @ NarrowParameters { map: None, .. })) => OpenParameters::Narrow(narrow),
            _ => return None,
        };
        Some(Self { op, parameters })
    }

    /// Whether a map's output can replace the result even if it has another dtype.
    pub fn converts(&self) -> bool {
        matches!(self.parameters, OpenParameters::Narrow(narrow) if narrow.converts())
    }

    /// Whether it is a depthwise convolution, whose kernel takes a map on every device.
    pub fn is_depthwise(self) -> bool {
        matches!(self.parameters, OpenParameters::Convolution(parameters) if parameters.conv.is_depthwise())
    }

    /// The work for half of a large matmul's columns, and the shape of its result.
    pub fn halved(self) -> Option<(Work, Extents)> {
        /// A smaller half would not keep a GPU busy.
        const FEWEST_RESULTS: usize = 2 << 20;
        let OpenParameters::Matmul(whole @ MatmulParameters { is_packed: false, .. }) = self.parameters
        else {
            return None;
        };
        let mut shape = whole.shape.clone();
        *shape.last_mut().filter(|columns| columns.is_multiple_of(2))? /= 2;
        (shape.iter().product::<usize>() >= FEWEST_RESULTS).then(|| {
            let half = MatmulParameters { shape: shape.clone(), ..whole.clone() };
            (Work::Kernel(Arc::clone(self.op), Args::of(half)), shape)
        })
    }
}

impl Offer<'_> {
    /// The work that does both, if the kernel that the device runs takes the map.
    pub fn accepted(&self) -> Result<Option<Work>> {
        let fits =
            self.kernel.converts() || (self.inputs.len() == OWN_INPUTS && self.result.dtype().is_float());
        if !(fits && selector(self.device).takes_map(self)?) {
            return Ok(None);
        }
        let map = Some(self.formula.clone());
        let args = match self.kernel.parameters {
            OpenParameters::Matmul(open) => Args::of(MatmulParameters { map, ..open.clone() }),
            OpenParameters::Convolution(open) => Args::of(ConvolutionParameters { map, ..*open }),
            OpenParameters::Narrow(open) => Args::of(open.with_map(map)),
        };
        Ok(Some(Work::Kernel(Arc::clone(self.kernel.op), args)))
    }
}

/// Runs a kernel's `body` with its map, if it has a `formula`. `input` and `outputs` are the kernel's.
pub(super) fn with_map<'a>(
    formula: Option<&Formula>,
    input: impl Fn(usize) -> Option<Operand<'a>>,
    outputs: &[Operand<'a>],
    body: impl FnOnce(Option<&EpilogueMap<'_>>) -> Result<()>,
) -> Result<()> {
    with_map_after(OWN_INPUTS, formula, input, outputs, body)
}

/// Like [`with_map`], for a kernel with another number of inputs of its own.
pub(super) fn with_map_after<'a>(
    own_inputs: usize,
    formula: Option<&Formula>,
    input: impl Fn(usize) -> Option<Operand<'a>>,
    outputs: &[Operand<'a>],
    body: impl FnOnce(Option<&EpilogueMap<'_>>) -> Result<()>,
) -> Result<()> {
    let Some(formula) = formula else { return body(None) };
    let further: SmallVec<[_; 4]> = (own_inputs..).map_while(input).collect();
    body(Some(&EpilogueMap::new(formula, outputs[0].info(), &further, &outputs[1..])?))
}
