//! Vectors of int64 positions, which composites make on the device and index with.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::indexing::positions::{self, Meaning, Tuples};

use crate::{prelude::*, record::BoundArgs};

static COUNTING: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("counting", "")
        .arg(Param::count("count", ""))
        .shape(|call| Ok(ArrayType::new(DType::Int64, [Dim::Known(call.arg("count")?)])))
        .cpu(|k| positions::count_up_cpu(k.write(0)?))
        // SAFETY: kernels get dense operands, and the output is int64.
        .cuda(|k| unsafe { positions::count_up_cuda(k.launcher(), k.outputs()[0]) })
        .into()
});

/// The int64 vector of 0 up to `count`.
pub(crate) fn counting(scope: &mut Scope<'_>, count: usize) -> Result<NDArray> {
    Ok(scope.apply(&COUNTING, &[], &Args::new().with("count", count), &[])?.remove(0))
}

/// Like [`counting`], shaped to run along `axis` when it is broadcast to `shape`.
pub(crate) fn counting_along(scope: &mut Scope<'_>, shape: &[usize], axis: usize) -> Result<NDArray> {
    let mut own = Extents::from_elem(1, shape.len() - axis);
    own[0] = shape[axis];
    counting(scope, shape[axis])?.reshape(&own)
}

/// An extent or a stride, to stand in a formula.
pub(crate) fn whole(number: usize) -> Scalar {
    Scalar::Int(number as i128)
}

fn tuples(args: BoundArgs<'_>) -> Result<Tuples> {
    let meaning = [Meaning::Index, Meaning::SegmentId, Meaning::Length][args.get::<usize>("meaning")?];
    Ok(Tuples { extents: args.get("extents")?, meaning })
}

static LOCATE: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("locate", "")
        .input(Input::new("indices", DTypeSet::INTEGER))
        .arg(Param::ints("extents", ""))
        .arg(Param::count("meaning", ""))
        .shape(|call| Ok(ArrayType::new(DType::Int64, [call.input(0).shape[0]])))
        .cpu(|k| tuples(k.args())?.cpu(k.integers(0)?, k.write(0)?))
        // SAFETY: kernels get dense operands, and `locate` gives the input a row for each tuple.
        .cuda(|k| unsafe { tuples(k.args())?.cuda(k.launcher(), k.integers(0), k.outputs()[0]) })
        .into()
});

/// Where each of `count` tuples in `indices` lies, in c order, among the elements of axes of `extents`. One out of
/// range is an error; until CUDA reports it, its position is -1.
pub(crate) fn locate(
    scope: &mut Scope<'_>,
    indices: &NDArray,
    count: usize,
    extents: &[usize],
    meaning: Meaning,
) -> Result<NDArray> {
    let indices = scope.reshape(indices, &[count, extents.len()])?;
    let args = Args::new().with("extents", extents).with("meaning", meaning as usize);
    Ok(scope.apply(&LOCATE, &[Some(&indices)], &args, &[])?.remove(0))
}

static LIST_RISES: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("list_rises", "")
        .input(Input::new("counts", DTypeSet::of(&[DType::Int64])))
        .shape(|call| Ok(call.input(0).clone()))
        .cpu(|k| {
            positions::list_rises_cpu(k.read(0)?, k.write(0)?);
            Ok(())
        })
        // SAFETY: kernels get dense operands, the output is like the input, and that is a mask's running count.
        .cuda(|k| unsafe { positions::list_rises_cuda(k.launcher(), k.input(0), k.outputs()[0]) })
        .into()
});

/// How many elements of `mask` are not zero, up to and including each in c order.
pub(crate) struct RunningCounts(pub(crate) NDArray);

impl RunningCounts {
    pub(crate) fn of(scope: &mut Scope<'_>, mask: &NDArray) -> Result<Self> {
        let ones = scope.allocate(DType::Int64, mask.shape())?;
        scope.map_into(&ones, [mask], |[mask]| mask.cast(DType::Bool))?;
        scope.call("cumsum", &[&ones.reshape(&[mask.len()])?], &Args::new()).map(Self)
    }

    /// The positions of those elements. The op must be [sized by data](Op::sized_by_data).
    pub(crate) fn positions(&self, scope: &mut Scope<'_>) -> Result<NDArray> {
        let (bounded, bound) =
            (scope.apply(&LIST_RISES, &[Some(&self.0)], &Args::new(), &[])?.remove(0), self.0.len());
        if bound == 0 {
            return Ok(bounded);
        }
        bounded.slice(0, 0..scope.read_extent(&self.0.slice(0, bound - 1..bound)?, bound)?)
    }
}
