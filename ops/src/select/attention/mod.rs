//! From attention's inputs to views with the same leading axes, and the kernels that take those.

mod kernels;

use ndgraph_kernels::nn::attention::Zeros;

pub(super) use self::kernels::SPANS;
use self::kernels::{AttentionParameters, FORWARD, GRADIENT, KEPT, KeptParameters};
use super::Exact;
use crate::prelude::*;

/// The dtypes that a mask may have.
pub(crate) const MASKS: DTypeSet = DTypeSet::FLOAT.union(DTypeSet::BOOL);

/// What attention is given, once its shapes have been checked.
#[derive(Clone, Copy)]
pub(crate) struct Problem<'a> {
    pub q: &'a NDArray,
    pub k: &'a NDArray,
    pub v: &'a NDArray,
    pub mask: Option<&'a NDArray>,
    pub scale: f64,
    pub causal: bool,
    pub zeros: Zeros,
    /// It is there if dropout applies to the weights.
    pub seed: Option<&'a NDArray>,
    pub keep_probability: f64,
    /// Whether each query's heads are adjacent in a new result, so that merging them is a view.
    pub joins_heads: bool,
}

impl Problem<'_> {
    /// How many groups of heads a result of `shape` has, unless its keys and values simply broadcast.
    pub(crate) fn groups(&self, shape: &[usize]) -> Option<usize> {
        [self.k, self.v]
            .map(|array| heads(array.shape()))
            .into_iter()
            .find(|&own| own != 1 && own != heads(shape))
    }

    pub(crate) fn scores_shape(&self, shape: &[usize]) -> Vec<usize> {
        [&shape[..shape.len() - 1], &[self.k.shape()[self.k.rank() - 2]]].concat()
    }

    /// Computes output 0 of `call`.
    pub(crate) fn attend(self, scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
        let result = match call.destination(0) {
            Some(destination) => destination.clone(),
            None => self.allocate_result(scope, self.q.dtype(), &call.output(0)?.shape.extents()?)?,
        };
        if !result.is_empty() {
            scope.selector().attention(scope, self, &result)?;
        }
        Ok([result])
    }

    pub(super) fn allocate_result(
        &self,
        scope: &mut Scope<'_>,
        dtype: DType,
        shape: &[usize],
    ) -> Result<NDArray> {
        let mut axes: Extents = (0..shape.len()).collect();
        if self.joins_heads && shape.len() >= 4 {
            axes.swap(shape.len() - 3, shape.len() - 2);
        }
        scope.allocate(dtype, &axes.iter().map(|&axis| shape[axis]).collect::<Extents>())?.permute(&axes)
    }

    /// The mask with the shape of the scores, and a dtype that the kernel which writes `y` can read.
    pub(super) fn readable_mask(&self, scope: &mut Scope<'_>, y: &NDArray) -> Result<Option<NDArray>> {
        let Some(mask) = self.mask else { return Ok(None) };
        let is_readable = [DType::Bool, y.dtype()].contains(&mask.dtype());
        let mask = if is_readable { mask.clone() } else { scope.cast(mask, y.dtype().accumulator())? };
        mask.broadcast_to(&self.scores_shape(y.shape())).map(Some)
    }

    /// q, k, v and the mask with the leading axes of a result of `shape`. If the heads along the last of those share their
    /// keys and values, these have an extent of 1 there.
    pub(super) fn spread_inputs(&self, shape: &[usize]) -> Result<([NDArray; 3], Option<NDArray>)> {
        let groups = self.groups(shape);
        let spread = |array| spread(array, shape, groups);
        let (q, mut k, mut v) = (spread(self.q)?, spread(self.k)?, spread(self.v)?);
        let is_shared =
            |&axis: &usize| q.shape()[axis] > 1 && [&k, &v].iter().all(|array| array.strides()[axis] == 0);
        if let Some(axis) = q.rank().checked_sub(3).filter(is_shared) {
            (k, v) = (k.slice(axis, 0..1)?, v.slice(axis, 0..1)?);
        }
        Ok(([q, k, v], self.mask.map(spread).transpose()?))
    }

    fn parameters(&self) -> Args {
        let &Self { scale, causal, zeros, keep_probability, .. } = self;
        Args::of(AttentionParameters {
            scale: Exact(scale),
            causal,
            zeros,
            keep_probability: Exact(keep_probability),
        })
    }

    /// Runs the kernel on the arrays as they are, and writes `y`. `spans` are those of the spread mask.
    pub(super) fn apply(self, scope: &mut Scope<'_>, spans: Option<&NDArray>, y: &NDArray) -> Result<()> {
        let ([q, k, v], mask) = self.spread_inputs(y.shape())?;
        let inputs = [Some(&q), Some(&k), Some(&v), mask.as_ref(), self.seed, spans];
        let y = spread(y, y.shape(), self.groups(y.shape()))?;
        scope.apply(&FORWARD, &inputs, &self.parameters(), &[Some(&y)]).map(drop)
    }

    /// Runs the gradient's kernel on the arrays as they are. The results have the leading axes of `dy`.
    pub(super) fn apply_gradient(
        self,
        scope: &mut Scope<'_>,
        spans: Option<&NDArray>,
        [y, dy]: [&NDArray; 2],
    ) -> Result<[NDArray; 3]> {
        let (shape, groups) = (dy.shape(), self.groups(dy.shape()));
        let spread = |array| spread(array, shape, groups);
        let mut allocate = |input: &NDArray| {
            let own = [&shape[..shape.len() - 2], &input.shape()[input.rank() - 2..]].concat();
            self.allocate_result(scope, dy.dtype(), &own)
        };
        let gradients = [allocate(self.q)?, allocate(self.k)?, allocate(self.v)?];
        let outputs = [spread(&gradients[0])?, spread(&gradients[1])?, spread(&gradients[2])?];
        let (([q, k, v], mask), y, dy) = (self.spread_inputs(shape)?, spread(y)?, spread(dy)?);
        let inputs = [Some(&q), Some(&k), Some(&v), mask.as_ref(), self.seed, spans, Some(&y), Some(&dy)];
        scope.apply(&GRADIENT, &inputs, &self.parameters(), &outputs.each_ref().map(Some))?;
        Ok(gradients)
    }

    /// Which weights dropout keeps, if there is any. They have `shape`, and are for the queries from `first_query` on.
    pub(crate) fn kept(
        &self,
        scope: &mut Scope<'_>,
        shape: &[usize],
        first_query: usize,
    ) -> Result<Option<NDArray>> {
        let Some(seed) = self.seed else { return Ok(None) };
        let parameters = KeptParameters {
            shape: shape.into(),
            first_query,
            keep_probability: Exact(self.keep_probability),
        };
        Ok(scope.apply(&KEPT, &[Some(seed)], &Args::of(parameters), &[])?.pop())
    }
}

/// The number of heads: the extent of the third axis from the end, if there is one.
fn heads(shape: &[usize]) -> usize {
    shape.iter().nth_back(2).copied().unwrap_or(1)
}

/// `array` with the leading axes of a result of `shape`. If `groups` is given, its heads are cut into that many
/// groups, each of which has either all its heads or one that they share.
pub(crate) fn spread(array: &NDArray, shape: &[usize], groups: Option<usize>) -> Result<NDArray> {
    let (leading, matrix) = (&shape[..shape.len() - 2], &array.shape()[array.rank() - 2..]);
    let Some(groups) = groups else { return array.broadcast_to(&[leading, matrix].concat()) };
    let (batch, own) = (&leading[..leading.len() - 1], heads(array.shape()).max(groups));
    array
        .broadcast_to(&[batch, &[own], matrix].concat())?
        .reshape(&[batch, &[groups, own / groups], matrix].concat())?
        .broadcast_to(&[batch, &[groups, heads(shape) / groups], matrix].concat())
}
