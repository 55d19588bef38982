//! A tile of a transducer's joint network, and the kernel records of the two passes over its logits.

use std::sync::{Arc, LazyLock};

pub(crate) use ndgraph_kernels::sequence::transducer::tiles::CLASS_MULTIPLE;
use ndgraph_kernels::sequence::transducer::tiles::{BLOCK_CELLS, Tile, cpu, cuda};

use crate::{Registry, prelude::*, record::BoundArgs};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activation {
    None,
    Relu,
    Tanh,
}

/// The arrays that all the tiles of a pass use in turn. Small arrays would settle in the gaps between each tile's own.
pub(crate) struct TileMemory {
    hidden: NDArray,
    /// Also for the gradient of the hidden values.
    logits: NDArray,
    dlogits: NDArray,
}

impl TileMemory {
    /// For tiles of up to `cells` cells. An array that a pass does not write takes no memory.
    pub fn new(scope: &mut Scope<'_>, cells: usize, weight: &NDArray) -> Result<Self> {
        let (classes, width) = (weight.shape()[0], weight.shape()[1]);
        let mut rows_of = |len: usize| scope.allocate(weight.dtype(), &[cells.saturating_mul(len)]);
        Ok(Self { hidden: rows_of(width)?, logits: rows_of(classes.max(width))?, dlogits: rows_of(classes)? })
    }
}

/// The start of `memory`, in a shape.
fn shaped(memory: &NDArray, shape: &[usize]) -> Result<NDArray> {
    memory.slice(0, 0..shape.iter().product::<usize>())?.reshape(shape)
}

/// Writes the result of a registered op to `destination`.
fn call_into(
    scope: &mut Scope<'_>,
    op: &str,
    inputs: &[Option<&NDArray>],
    args: &Args,
    destination: &NDArray,
) -> Result<()> {
    scope.apply(&Registry::global().get(op)?, inputs, args, &[Some(destination)]).map(drop)
}

/// Some frames of some items, with all their steps. Floats have the device's working dtype.
pub(crate) struct JointTile<'a> {
    pub f: NDArray,
    pub g: NDArray,
    /// The class of each item's label at each step.
    pub next: NDArray,
    /// `[classes, width]`, with a multiple of [`CLASS_MULTIPLE`] classes.
    pub weight: &'a NDArray,
    pub bias: &'a NDArray,
    pub activation: Activation,
    pub blank: usize,
    pub memory: &'a TileMemory,
}

impl JointTile<'_> {
    /// Items, frames, steps and `last`.
    fn shape(&self, last: usize) -> [usize; 4] {
        [self.f.shape()[0], self.f.shape()[1], self.g.shape()[1], last]
    }

    /// A row for each cell.
    fn hidden(&self, scope: &mut Scope<'_>) -> Result<NDArray> {
        let shape @ [items, frames, steps, width] = self.shape(self.f.shape()[2]);
        let (f, g) =
            (self.f.reshape(&[items, frames, 1, width])?, self.g.reshape(&[items, 1, steps, width])?);
        let hidden = shaped(&self.memory.hidden, &shape)?;
        scope.map_into(&hidden, [&f, &g], |[f, g]| {
            let sum = f.cast(f.dtype().accumulator()) + g.cast(g.dtype().accumulator());
            match self.activation {
                Activation::None => sum,
                Activation::Relu => sum.max(0.0),
                Activation::Tanh => sum.tanh(),
            }
        })?;
        hidden.reshape(&[items * frames * steps, width])
    }

    fn logits(&self, scope: &mut Scope<'_>, hidden: &NDArray) -> Result<NDArray> {
        let logits = shaped(&self.memory.logits, &[hidden.shape()[0], self.bias.len()])?;
        let (inputs, args) =
            ([hidden, self.weight, self.bias].map(Some), Args::new().with("transpose_w", true));
        call_into(scope, "xw_plus_b", &inputs, &args, &logits)?;
        logits.reshape(&self.shape(self.bias.len()))
    }

    /// Writes each cell's edges and its normaliser.
    pub fn find_edges(&self, scope: &mut Scope<'_>, destinations: [&NDArray; 2]) -> Result<()> {
        let hidden = self.hidden(scope)?;
        let logits = self.logits(scope, &hidden)?;
        scope
            .apply(&EDGES, &[Some(&logits), Some(&self.next)], &Args::of(self.blank), &destinations.map(Some))
            .map(drop)
    }

    /// The tile's terms of the gradients by `f`, `g`, `weight` and `bias`, from each cell's normaliser and its edges' slopes.
    pub fn gradients(
        &self,
        scope: &mut Scope<'_>,
        [normalizers, slopes]: [&NDArray; 2],
        dloss: &NDArray,
    ) -> Result<[NDArray; 4]> {
        let (hidden, none) = (self.hidden(scope)?, Args::new());
        let logits = self.logits(scope, &hidden)?;
        let dlogits = shaped(&self.memory.dlogits, logits.shape())?;
        let inputs = [&logits, &self.next, normalizers, slopes, dloss].map(Some);
        let outputs = scope.apply(&GRADIENT, &inputs, &Args::of(self.blank), &[Some(&dlogits)])?;
        let dlogits = dlogits.reshape(&[hidden.shape()[0], self.bias.len()])?;
        let dbias = scope.call("reduce_sum", &[&outputs[1]], &Args::new().with("axes", [0]))?;
        let dweight = scope.call("matmul", &[&dlogits, &hidden], &Args::new().with("transpose_x", true))?;
        let dsum = shaped(&self.memory.logits, hidden.shape())?;
        call_into(scope, "matmul", &[&dlogits, self.weight].map(Some), &none, &dsum)?;
        if self.activation == Activation::Tanh {
            scope.map_into(&dsum, [&dsum, &hidden], |[dy, y]| {
                let y = y.cast(y.dtype().accumulator());
                dy.cast(y.dtype()) * (-y * y + 1.0)
            })?;
        }

        let shape @ [items, frames, steps, _] = self.shape(self.f.shape()[2]);
        let [f_len, g_len] = [frames, steps].map(|len| {
            let lengths = scope.allocate(DType::Int64, &[items])?;
            scope.fill(&lengths, Scalar::Int(len as i128)).map(|()| lengths)
        });
        let inputs = [&self.f, &self.g, &f_len?, &g_len?, &scope.reshape(&dsum, &shape)?];
        let args = Args::new().with("relu", self.activation == Activation::Relu);
        let sums = scope.call_all("transducer_joint_bp", &inputs.map(Some), &args)?;
        Ok([sums[0].clone(), sums[1].clone(), dweight, dbias])
    }
}

/// From the shape of its logits. The parameter of both records is the blank.
fn tile(args: BoundArgs<'_>, x: &[usize]) -> Result<Tile> {
    Ok(Tile::new(std::array::from_fn(|axis| x[axis]), *args.parameters()?))
}

fn on_logits(name: &str) -> Op {
    Op::new(name, "")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::new("next", DTypeSet::of(&[DType::Int64])))
}

fn logits<'a, W: ndgraph_runtime::Element>(k: &CpuKernel<'a>) -> Result<cpu::Logits<'a, W>> {
    Ok(cpu::Logits { tile: tile(k.args(), k.input(0).shape())?, x: k.read(0)?, next: k.read(1)? })
}

static EDGES: LazyLock<Arc<Op>> = LazyLock::new(|| {
    on_logits("joint_tile_edges")
        .shape(|call| {
            let ([items, frames, steps, _], wide) = (call.dims(0)?, call.input(0).dtype.accumulator());
            Ok([ArrayType::new(wide, [items, frames, steps, 2.into()]), ArrayType::new(wide, [items, frames, steps])])
        })
        .cpu(|k| dispatch!(k.input(0).dtype(), W in ACCUMULATOR => logits::<W>(k)?.edges(k.write(0)?.as_chunks_mut().0, k.write(1)?)))
        .cuda(|k| {
            let operands = [k.input(0), k.input(1), k.outputs()[0], k.outputs()[1]];
            // SAFETY: kernels get dense operands, which are parts of one tile, and `next` has been checked.
            unsafe { cuda::edges(k.launcher(), tile(k.args(), k.input(0).shape())?, operands) }
        })
        .into()
});

static GRADIENT: LazyLock<Arc<Op>> = LazyLock::new(|| {
    ["normalizers", "slopes", "dloss"]
        .into_iter()
        .fold(on_logits("joint_tile_gradient"), |op, name| op.input(Input::like_or_accumulator(name, 0)))
        .shape(|call| {
            let (x, Tile { cells, classes, .. }) = (call.input(0), tile(call.args(), call.array(0)?.shape())?);
            Ok([x.clone(), ArrayType::new(x.dtype.accumulator(), &[cells.div_ceil(BLOCK_CELLS), classes][..])])
        })
        .cpu(|k| {
            dispatch!(k.input(0).dtype(), W in ACCUMULATOR => {
                logits::<W>(k)?.gradient(k.read(2)?, k.read(3)?.as_chunks().0, k.read(4)?, k.write(0)?, k.write(1)?)
            })
        })
        .cuda(|k| {
            let operands = std::array::from_fn(|at| if at < 5 { k.input(at) } else { k.outputs()[at - 5] });
            // SAFETY: as for the edges.
            unsafe { cuda::gradient(k.launcher(), tile(k.args(), k.input(0).shape())?, operands) }
        })
        .into()
});
