//! `transducer_joint_loss`: the joint, its output layer and the loss, with only a tile of logits in memory at a time.
//!
//! The forward pass keeps three numbers for each cell. The backward pass computes each tile's logits again.

use std::ops::Range;

use super::{
    edges::{Transcripts, check_lattices, with_small_transcripts, with_transcripts},
    lattice::amount,
};
use crate::{
    families::sequence::sequence_loss::check_per_item,
    prelude::*,
    select::joint_tiles::{Activation, CLASS_MULTIPLE, JointTile, TileMemory},
};

const WEIGHT: usize = 2;
const BIAS: usize = 3;
const LABELS: usize = 4;
/// How many inputs the forward op has.
const INPUTS: usize = 7;

/// The inputs as the tiles take them, in the device's working dtype.
struct Network<'a> {
    transcripts: Transcripts<'a>,
    activation: Activation,
    f: NDArray,
    g: NDArray,
    /// Both have further classes that are impossible, up to a multiple of [`CLASS_MULTIPLE`].
    weight: NDArray,
    bias: NDArray,
}

/// What the backward pass needs of the forward, for each cell.
struct Kept<'a> {
    normalizers: &'a NDArray,
    /// The loss's gradient by the log-probabilities of the blank and of the label.
    slopes: &'a NDArray,
}

fn pieces(len: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    // Equal pieces leave no small one at the end.
    let step = len.div_ceil(len.div_ceil(most).max(1)).max(1);
    (0..len).step_by(step).map(move |first| first..len.min(first + step))
}

fn part(array: &NDArray, items: &Range<usize>, frames: &Range<usize>) -> Result<NDArray> {
    array.slice(0, items.clone())?.slice(1, frames.clone())
}

/// Adds `term` to a float64 total.
fn accumulate(scope: &mut Scope<'_>, total: &mut Option<NDArray>, term: &NDArray) -> Result<()> {
    *total = Some(match total.take() {
        Some(total) => scope
            .map([&total, term], |[total, term]| total.cast(DType::Float64) + term.cast(DType::Float64))?,
        None => term.clone(),
    });
    Ok(())
}

/// Writes a total of no or more terms.
fn store(scope: &mut Scope<'_>, total: Option<NDArray>, destination: &NDArray) -> Result<()> {
    match total {
        Some(total) => scope.copy_into(&total.slice(0, 0..destination.shape()[0])?, destination),
        None => scope.fill(destination, Scalar::Int(0)),
    }
}

impl<'a> Network<'a> {
    fn new(scope: &mut Scope<'_>, call: &Call<'a>, dloss: Option<&NDArray>) -> Result<Self> {
        let (given, dtype) = (call.array(WEIGHT)?, scope.selector().working_dtype(call.input(0).dtype));
        let (classes, width) = (given.shape()[0], given.shape()[1]);
        let transcripts = Transcripts::read(scope, call, LABELS, classes)?;

        // Padding becomes zeros, so that what it holds cannot reach a product. So do the items whose `dloss` is 0. That also
        // keeps a plan from finding the two passes' tiles equal, and storing all of the first's for the second.
        let mut cleared = |x: &NDArray, valid: &NDArray| {
            let cleared = scope.allocate(dtype, x.shape())?;
            match dloss {
                Some(dloss) => scope.map_into(&cleared, [x, valid, dloss], |[x, valid, dloss]| {
                    (valid & dloss.ne(0.0)).select(x, 0.0)
                }),
                None => scope.map_into(&cleared, [x, valid], |[x, valid]| valid.select(x, 0.0)),
            }
            .map(|()| cleared)
        };
        let (f, g) = (
            cleared(call.array(0)?, &transcripts.valid_frames)?,
            cleared(call.array(1)?, &transcripts.valid_steps)?,
        );

        let padded = classes.next_multiple_of(CLASS_MULTIPLE);
        let (weight, bias) = (scope.allocate(dtype, &[padded, width])?, scope.allocate(dtype, &[padded])?);
        scope.copy_into(given, &weight.slice(0, 0..classes)?)?;
        scope.fill(&weight.slice(0, classes..padded)?, Scalar::Int(0))?;
        store(scope, call.optional_array(BIAS).cloned(), &bias.slice(0, 0..classes)?)?;
        scope.fill(&bias.slice(0, classes..padded)?, Scalar::Float(f64::NEG_INFINITY))?;

        let activation = match call.arg("activation")? {
            "relu" => Activation::Relu,
            "tanh" => Activation::Tanh,
            _ => Activation::None,
        };
        Ok(Self { transcripts, activation, f, g, weight, bias })
    }

    /// Items, frames and steps.
    fn extents(&self) -> [usize; 3] {
        [self.f.shape()[0], self.f.shape()[1], self.g.shape()[1]]
    }

    /// The ranges of items and of frames that tiles have. One that has several items has all their frames.
    fn tiling(&self, scope: &Scope<'_>) -> [impl Iterator<Item = Range<usize>> + Clone + use<>; 2] {
        let ([batch, frames, steps], weight) = (self.extents(), self.weight.shape());
        let lines = (scope.selector().joint_tile_budget() / steps / (weight[0] + weight[1])).max(1);
        [pieces(batch, (lines / frames.max(1)).max(1)), pieces(frames, lines)]
    }

    /// Each cell's edges and its normaliser.
    fn cells(&self, scope: &mut Scope<'_>) -> Result<Vec<NDArray>> {
        let ([batch, frames, steps], wide) = (self.extents(), self.f.dtype().accumulator());
        let edges = scope.allocate(wide, &[batch, frames, steps, 2])?;
        let normalizers = scope.allocate(wide, &[batch, frames, steps])?;
        let ([of_items, of_frames], memory) = (self.tiling(scope), self.memory(scope)?);
        for items in of_items {
            for frames in of_frames.clone() {
                let destinations = [&part(&edges, &items, &frames)?, &part(&normalizers, &items, &frames)?];
                self.tile(&memory, &items, &frames)?.find_edges(scope, destinations)?;
            }
        }
        Ok(vec![edges, normalizers])
    }

    /// Room for the first tile, which is the largest.
    fn memory(&self, scope: &mut Scope<'_>) -> Result<TileMemory> {
        let [items, frames] =
            self.tiling(scope).map(|mut ranges| ranges.next().map_or(0, |first| first.len()));
        TileMemory::new(scope, items * frames * self.extents()[2], &self.weight)
    }

    fn tile<'t>(
        &'t self,
        memory: &'t TileMemory,
        items: &Range<usize>,
        frames: &Range<usize>,
    ) -> Result<JointTile<'t>> {
        Ok(JointTile {
            f: part(&self.f, items, frames)?,
            g: self.g.slice(0, items.clone())?,
            next: self.transcripts.next.slice(0, items.clone())?,
            weight: &self.weight,
            bias: &self.bias,
            activation: self.activation,
            blank: self.transcripts.blank,
            memory,
        })
    }
}

/// The losses, and if `keeps` the cells' normalisers and slopes. A plan computes the cells once for an op and its gradient.
fn forward(scope: &mut Scope<'_>, call: &Call<'_>, keeps: bool) -> Result<Vec<NDArray>> {
    let network = Network::new(scope, call, None)?;
    let recipe = format!("transducer joint, {:?}, blank {}", network.activation, network.transcripts.blank);
    let cells = scope.shared(recipe, &call.arrays[..INPUTS], |scope| network.cells(scope))?;
    let lambda = amount(call.args(), "fastemit_lambda")?;
    let mut results = network.transcripts.sum_paths(scope, &cells[0], keeps, lambda)?;
    results.splice(1..1, keeps.then(|| cells[1].clone()));
    Ok(results)
}

/// By `f`, `g`, `weight` and `bias`, which has one even if it is absent.
fn gradients(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    dloss: &NDArray,
    kept: Kept<'_>,
) -> Result<Vec<NDArray>> {
    let (dtype, weight) = (call.input(0).dtype, call.array(WEIGHT)?.shape());
    let dloss = scope.cast(dloss, dtype.accumulator())?;
    let dloss = scope.reshape(&dloss, &[dloss.len(), 1, 1])?;
    let network = Network::new(scope, call, Some(&dloss))?;
    let (df, dg) = (scope.allocate(dtype, network.f.shape())?, scope.allocate(dtype, network.g.shape())?);
    let ([of_items, of_frames], mut weight_total, mut bias_total) = (network.tiling(scope), None, None);
    let memory = network.memory(scope)?;
    for items in of_items {
        let mut g_total = None;
        for frames in of_frames.clone() {
            let of_cells = [&part(kept.normalizers, &items, &frames)?, &part(kept.slopes, &items, &frames)?];
            let [by_f, by_g, by_weight, by_bias] = network.tile(&memory, &items, &frames)?.gradients(
                scope,
                of_cells,
                &dloss.slice(0, items.clone())?,
            )?;
            scope.copy_into(&by_f, &part(&df, &items, &frames)?)?;
            accumulate(scope, &mut g_total, &by_g)?;
            accumulate(scope, &mut weight_total, &by_weight)?;
            accumulate(scope, &mut bias_total, &by_bias)?;
        }
        store(scope, g_total, &dg.slice(0, items)?)?;
    }
    let (dweight, dbias) = (scope.allocate(dtype, weight)?, scope.allocate(dtype, &weight[..1])?);
    store(scope, weight_total, &dweight)?;
    store(scope, bias_total, &dbias)?;
    Ok(vec![df, dg, dweight, dbias])
}

/// Checks a call, and gives the types of the results of [`forward`].
fn types(call: &Call<'_>) -> Result<[ArrayType; 3]> {
    let [mut classes, width] = call.dims(WEIGHT)?;
    let own = call.dims::<3>(0)?[2].unify(call.dims::<3>(1)?[2], "the last axes of `f` and `g`")?;
    own.unify(width, "the last axes of `f` and `weight`")?;
    if call.optional(BIAS).is_some() {
        classes = classes.unify(call.dims::<1>(BIAS)?[0], "the classes of `weight` and of `bias`")?;
    }
    let ([batch, frames, steps], wide) =
        (check_lattices(call, LABELS, classes)?, call.input(0).dtype.accumulator());
    Ok([
        ArrayType::new(wide, [batch]),
        ArrayType::new(wide, [batch, frames, steps]),
        ArrayType::new(wide, [batch, frames, steps, 2.into()]),
    ])
}

fn joint_op(name: &str, doc: &str) -> Op {
    let op = Op::new(name, doc)
        .input(Input::new("f", DTypeSet::FLOAT))
        .input(Input::like("g", 0))
        .input(Input::like("weight", 0))
        .input(Input::like("bias", 0).optional());
    with_transcripts(op)
        .arg(Param::choice("activation", &["relu", "tanh", "none"], "The function of f + g.").default("relu"))
}

/// The loss with what it keeps of each cell as outputs, and the gradient from those.
pub(super) fn split() -> [Op; 2] {
    let forward = joint_op("transducer_joint_loss_and_cells", "")
        .outputs(["losses", "normalizers", "slopes"])
        .shape(types)
        .composite(|scope, call| forward(scope, call, true));
    let backward = ["dloss", "normalizers", "slopes"]
        .into_iter()
        .fold(joint_op("transducer_joint_loss_bp_from_cells", ""), |op, name| {
            op.input(Input::like_or_accumulator(name, 0))
        })
        .outputs(["df", "dg", "dweight", "dbias"])
        .shape(|call| {
            let ([losses, normalizers, slopes], weight) = (types(call)?, call.input(WEIGHT));
            check_per_item(call, losses.shape[0], &[INPUTS])?;
            let fit = *call.input(INPUTS + 1) == normalizers && *call.input(INPUTS + 2) == slopes;
            ensure!(fit, Shape, "`normalizers` and `slopes` must be {normalizers} and {slopes}");
            Ok([
                call.input(0).clone(),
                call.input(1).clone(),
                weight.clone(),
                ArrayType::new(weight.dtype, [weight.shape[0]]),
            ])
        })
        .composite(|scope, call| {
            let kept = Kept { normalizers: call.array(INPUTS + 1)?, slopes: call.array(INPUTS + 2)? };
            gradients(scope, call, call.array(INPUTS)?, kept)
        });
    [forward, backward]
}

/// Inputs are small, since halves round each hidden value and each gradient of a logit.
fn small(width: usize) -> Sample {
    Sample::new().uniform(&[3, 5, width], -0.25, 0.25).uniform(&[3, 4, width], -0.25, 0.25).uniform(
        &[6, width],
        -0.25,
        0.25,
    )
}

declare_ops![
    joint_op(
        "transducer_joint_loss",
        "The RNN-T loss of each item for the logits weight * activation(f[b, t] + g[b, u]) + bias, which are never all \
         stored. f is [B, T, H], g is [B, U, H] and weight is [C, H].",
    )
    .arg(Param::bool("with_grad", "Whether it also finds what its gradient in the same graph will need.").default(true))
    .outputs(["losses"])
    .shape(|call| Ok(types(call)?[0].clone()))
    .composite(|scope, call| Ok(forward(scope, call, call.arg("with_grad")?)?.into_iter().take(1)))
    .gradient(|scope, backward| {
        let results = forward(scope, backward, true)?;
        gradients(scope, backward, &backward.upstream(0)?, Kept { normalizers: &results[1], slopes: &results[2] })
    })
    .rounding_like_its_input()
    .bp_with(Bp::new().keeping_halves())
    .sample(with_small_transcripts(small(8).uniform(&[6], -0.5, 0.5)))
    .sample(with_small_transcripts(small(9).absent()).arg("activation", "tanh").arg("delay_penalty", 0.125))
    .sample(with_small_transcripts(small(2).absent()).arg("activation", "none").arg("topology", "modified").arg("with_grad", false))
];
