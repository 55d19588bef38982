//! A map that a matmul or a convolution applies to its own result, before that leaves the cache or the registers.

pub(crate) mod cpu;
pub(crate) mod cuda;

use ndgraph_runtime::Operand;
use ndgraph_shape::{LoopNest, Order, Result, ShapeInfo, ensure};
use smallvec::SmallVec;

use crate::expr::Formula;

/// A formula whose first input is a kernel's result. It follows the kernel's own bias, residual and ReLU.
///
/// The result is dense in c order. The formula's further inputs all have one shape with as many elements as the
/// result, and any strides. In c order, their elements meet the result's one for one.
pub struct EpilogueMap<'a> {
    formula: &'a Formula,
    /// The result, in the shape of the further inputs.
    result: ShapeInfo,
    further: &'a [Operand<'a>],
    outputs: &'a [Operand<'a>],
    /// Over the formula's inputs. Iteration `i` is the result's element `i`.
    nest: LoopNest,
}

impl<'a> EpilogueMap<'a> {
    /// `outputs` are dense in c order, like the result. If there are none, the formula's one output replaces the result.
    pub fn new(
        formula: &'a Formula,
        result: &ShapeInfo,
        further: &'a [Operand<'a>],
        outputs: &'a [Operand<'a>],
    ) -> Result<Self> {
        let shape = further.first().map_or(result.shape(), |input| input.info().shape());
        // An output that replaces the result may have another dtype than the kernel's own.
        let own_dtype = formula.input_dtypes().next().filter(|_| outputs.is_empty());
        let dense = ShapeInfo::dense(own_dtype.unwrap_or(result.dtype()), shape, Order::C)?;
        let mut inputs = SmallVec::<[_; 4]>::from_slice(&[&dense]);
        inputs.extend(further.iter().map(|input| input.info()));
        let mut written: SmallVec<[_; 4]> = outputs.iter().map(|output| output.info()).collect();
        written.extend(outputs.is_empty().then_some(result));
        let fits = formula.input_dtypes().eq(inputs.iter().map(|input| input.dtype()))
            && formula.output_dtypes().eq(written.iter().map(|output| output.dtype()))
            && further.iter().all(|input| input.shape() == shape)
            && written
                .iter()
                .chain([&result])
                .all(|info| info.is_dense(Order::C) && info.len() == dense.len());
        ensure!(fits && !formula.can_fault(), Value, "the epilogue does not fit a result of {result}");
        let nest = LoopNest::new(shape, 0..shape.len(), &inputs);
        drop(inputs);
        Ok(Self { formula, result: dense, further, outputs, nest })
    }

    /// The formula's inputs, for a result that starts at `address`.
    fn inputs(&self, address: *mut u8) -> SmallVec<[Operand<'_>; 4]> {
        [Operand::new(address, &self.result)].into_iter().chain(self.further.iter().copied()).collect()
    }
}
