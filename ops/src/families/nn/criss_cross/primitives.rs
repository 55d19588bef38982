//! The private kernels that the family is composed of. They work on the kernels' `[N, H, W, pitch]` vectors.

use std::{
    cell::OnceCell,
    sync::{Arc, LazyLock},
};

use ndgraph_kernels::nn::criss_cross::{Content, Map, SpreadDirection, cpu, cuda};

use crate::{prelude::*, record::BoundArgs, run::workspace_bytes, select::selector};

/// A planar array, and its vectors once a kernel has needed them.
pub struct Features<'a> {
    planar: &'a NDArray,
    vectors: OnceCell<NDArray>,
}

impl<'a> Features<'a> {
    pub fn new(planar: &'a NDArray) -> Self {
        Self { planar, vectors: OnceCell::new() }
    }

    fn vectors(&self, scope: &mut Scope<'_>) -> Result<&NDArray> {
        if let Some(vectors) = self.vectors.get() {
            return Ok(vectors);
        }
        let vectors = apply(scope, &TO_VECTORS, &[self.planar], Args::new().with("weights", false), None)?;
        Ok(self.vectors.get_or_init(|| vectors))
    }
}

/// A `[N, H + W - 1, H, W]` array as vectors.
pub fn weights(scope: &mut Scope<'_>, planar: &NDArray) -> Result<NDArray> {
    apply(scope, &TO_VECTORS, &[planar], Args::new().with("weights", true), None)
}

/// Writes weights to output `position` of `call`.
pub fn to_planes(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    position: usize,
    weights: &NDArray,
) -> Result<NDArray> {
    let args = Args::new().with("dtype", call.output(position)?.dtype);
    apply(scope, &WEIGHTS_TO_PLANES, &[weights], args, call.destination(position))
}

/// The dot product of each pixel of `a` with its neighbours in `b`, unrounded. Unused slots get `filler`.
pub fn dots(scope: &mut Scope<'_>, [a, b]: [&Features<'_>; 2], filler: f64) -> Result<NDArray> {
    let vectors = [a.vectors(scope)?, b.vectors(scope)?];
    apply(scope, &DOTS, &vectors, Args::new().with("filler", filler), None)
}

/// Gathers or scatters `features` along `weights`, into output `position` of `call`.
pub fn spread(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    position: usize,
    flow: SpreadDirection,
    (weights, features): (&NDArray, &Features<'_>),
) -> Result<NDArray> {
    let output = call.output(position)?;
    let args = Args::new()
        .with("scatter", flow == SpreadDirection::Scatter)
        .with("dtype", output.dtype)
        .with("channels", output.shape.extents()?[1]);
    let features =
        if scope.selector().spreads_planes() { features.planar } else { features.vectors(scope)? };
    apply(scope, &SPREAD, &[weights, features], args, call.destination(position))
}

/// The gradient of the energies whose softmax is `attention`, from that of the softmax.
pub fn energy_gradient(scope: &mut Scope<'_>, attention: &NDArray, gradient: &NDArray) -> Result<NDArray> {
    apply(scope, &ENERGY_GRADIENT, &[attention, gradient], Args::new(), None)
}

fn apply(
    scope: &mut Scope<'_>,
    op: &Arc<Op>,
    inputs: &[&NDArray],
    args: Args,
    out: Option<&NDArray>,
) -> Result<NDArray> {
    let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
    Ok(scope.apply(op, &inputs, &args, &[out])?.remove(0))
}

fn content(args: BoundArgs<'_>, planar: &[usize]) -> Result<Content> {
    Ok(if args.get("weights")? { Content::Weights } else { Content::Features { channels: planar[1] } })
}

fn map_of_vectors(call: &Call<'_>) -> Result<Map> {
    Ok(Map::of_vectors(&call.input(0).shape.extents()?))
}

static TO_VECTORS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("criss_cross_to_vectors", "")
        .input(Input::new("planar", DTypeSet::FLOAT))
        .arg(Param::bool("weights", ""))
        .shape(|call| {
            let (dtype, shape) = (call.input(0).dtype, call.input(0).shape.extents()?);
            let dtype = selector(call.device()).working_dtype(dtype);
            Ok(ArrayType::new(dtype, &Map::of_planar(&shape).vectors_shape(content(call.args(), &shape)?)[..]))
        })
        .cpu(|k| {
            let (map, content) = (Map::of_planar(k.input(0).shape()), content(k.args(), k.input(0).shape())?);
            dispatch!(k.input(0).dtype(), T in FLOAT => cpu::to_vectors::<T>(&map, content, k.read(0)?, k.write(0)?))
        })
        // SAFETY: kernels get dense operands, and the shape rule gave the output the input's map.
        .cuda(|k| unsafe { cuda::to_vectors(k.launcher(), content(k.args(), k.input(0).shape())?, k.input(0), k.outputs()[0]) })
        .into()
});

static WEIGHTS_TO_PLANES: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("criss_cross_weights_to_planes", "")
        .input(Input::new("weights", DTypeSet::FLOAT))
        .arg(Param::dtype("dtype", DTypeSet::FLOAT, ""))
        .shape(|call| Ok(ArrayType::new(call.arg("dtype")?, &map_of_vectors(call)?.planar_shape(Content::Weights)[..])))
        .cpu(|k| {
            let map = Map::of_vectors(k.input(0).shape());
            dispatch!(k.outputs()[0].dtype(), T in FLOAT => cpu::weights_to_planes::<T>(&map, k.read(0)?, k.write(0)?))
        })
        // SAFETY: kernels get dense operands, the input is from `DOTS`, and the shape rule gave the output its map.
        .cuda(|k| unsafe { cuda::weights_to_planes(k.launcher(), k.input(0), k.outputs()[0]) })
        .into()
});

static DOTS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("criss_cross_dots", "")
        .input(Input::new("a", DTypeSet::FLOAT))
        .input(Input::like("b", 0))
        .arg(Param::float("filler", ""))
        .shape(|call| {
            Ok(ArrayType::new(
                call.input(0).dtype.accumulator(),
                &map_of_vectors(call)?.vectors_shape(Content::Weights)[..],
            ))
        })
        .cpu(|k| {
            let (map, pitch, filler) =
                (Map::of_vectors(k.input(0).shape()), k.input(0).shape()[3], k.arg::<f64>("filler")?);
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => {
                cpu::dots::<T>(&map, [k.read(0)?, k.read(1)?], pitch, k.write(0)?, filler as T)
            })
        })
        // SAFETY: kernels get dense operands, and the public ops' shape rules give `a` and `b` one shape.
        .cuda(|k| unsafe {
            cuda::dots(k.launcher(), [k.input(0), k.input(1)], k.outputs()[0], k.arg::<f64>("filler")? as f32)
        })
        .into()
});

fn flow(args: BoundArgs<'_>) -> Result<SpreadDirection> {
    Ok(if args.get("scatter")? { SpreadDirection::Scatter } else { SpreadDirection::Gather })
}

fn spread_shape(call: &Call<'_>) -> Result<[usize; 4]> {
    Ok(map_of_vectors(call)?.planar_shape(Content::Features { channels: call.arg("channels")? }))
}

static SPREAD: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("criss_cross_spread", "")
        .input(Input::new("weights", DTypeSet::FLOAT))
        .input(Input::new("features", DTypeSet::FLOAT))
        .arg(Param::bool("scatter", ""))
        .arg(Param::dtype("dtype", DTypeSet::FLOAT, ""))
        .arg(Param::int("channels", ""))
        .shape(|call| Ok(ArrayType::new(call.arg("dtype")?, &spread_shape(call)?[..])))
        .workspace(|call| {
            let (dtype, shape): (DType, _) = (call.arg("dtype")?, spread_shape(call)?);
            Ok(match call.device() {
                Device::Cpu => {
                    workspace_bytes([(dtype.accumulator(), cpu::squares_len(&Map::of_planar(&shape)))])
                }
                _ => workspace_bytes(cuda::Spread::new(dtype, &shape).workspace()),
            })
        })
        .cpu(|k| {
            let out = k.outputs()[0];
            let (map, flow) = (Map::of_planar(out.shape()), flow(k.args())?);
            dispatch!(out.dtype(), T in FLOAT => {
                let squares = k.take_workspace(cpu::squares_len(&map))?;
                cpu::spread::<T>(&map, flow, k.read(0)?, k.read(1)?, k.write(0)?, squares)
            })
        })
        .cuda(|k| {
            let out = k.outputs()[0];
            let spread = cuda::Spread::new(out.dtype(), out.shape());
            let [parking, counters] = spread.workspace().map(|(dtype, len)| k.take_workspace(dtype, len));
            // SAFETY: kernels get dense operands, and the public ops' shape rules give all three one map.
            unsafe {
                spread.launch(
                    k.launcher(),
                    flow(k.args())?,
                    [k.input(0), k.input(1), out],
                    [parking?, counters?],
                )
            }
        })
        .into()
});

static ENERGY_GRADIENT: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("criss_cross_energy_gradient", "")
        .input(Input::new("attention", DTypeSet::FLOAT))
        .input(Input::like("gradient", 0))
        .shape(|call| Ok(call.input(0).clone()))
        .cpu(|k| {
            let map = Map::of_vectors(k.input(0).shape());
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => cpu::energy_gradient::<T>(&map, k.read(0)?, k.read(1)?, k.write(0)?))
        })
        // SAFETY: kernels get dense operands, and all three are weights of one map.
        .cuda(|k| unsafe { cuda::energy_gradient(k.launcher(), [k.input(0), k.input(1), k.outputs()[0]]) })
        .into()
});
