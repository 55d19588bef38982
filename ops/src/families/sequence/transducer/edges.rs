//! What the losses share that find their edges themselves, from a value for each frame and one for each step. Those are
//! their inputs 0 and 1, and `labels`, `f_len` and `y_len` come later in a row.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::sequence::{
    sequence_loss::{LossGradient, LossOptions},
    transducer::{DeviceItems, TransducerLayout, transcripts},
};

use super::{
    lattice::{arcs, with_arc_args},
    lengths,
    loss::full_loss,
};
use crate::{
    families::sequence::sequence_loss::{blank, blank_arg, check_per_item, zero_infinity_arg},
    prelude::*,
    record::BoundArgs,
};

/// Adds `labels`, `f_len` and `y_len`, and the lattice's args.
pub(super) fn with_transcripts(op: Op) -> Op {
    let op =
        op.input(Input::new("labels", DTypeSet::INTEGER)).input(lengths("f_len")).input(lengths("y_len"));
    with_arc_args(op.arg(blank_arg()).arg(zero_infinity_arg()))
}

/// Checks all that, where `labels` is at `position`. Returns the extents of the lattices: items, frames and steps.
pub(super) fn check_lattices(call: &Call<'_>, position: usize, classes: Dim) -> Result<[Dim; 3]> {
    let ([batch, frames, _], [items, steps, _], [label_items, _]) =
        (call.dims(0)?, call.dims(1)?, call.dims(position)?);
    let (first, second) = (call.input_name(0), call.input_name(1));
    let batch = batch.unify(items, &format!("the batch sizes of `{first}` and `{second}`"))?;
    let batch = batch.unify(label_items, &format!("the batch sizes of `{first}` and `labels`"))?;
    ensure!(
        steps != Dim::Known(0),
        Shape,
        "`{second}` has no steps, but each item needs `y_len` + 1 on axis 1"
    );
    classes.known().map(|classes| blank(call.args(), classes)).transpose()?;
    arcs(call.args())?;
    Ok([check_per_item(call, batch, &[position + 1, position + 2])?, frames, steps])
}

#[derive(Debug, PartialEq)]
struct Sizes {
    frames: usize,
    steps: usize,
    classes: usize,
    blank: usize,
}

/// From the shape of the labels.
fn layout(args: BoundArgs<'_>, labels: &[usize]) -> Result<(TransducerLayout, (LossOptions, usize))> {
    let &Sizes { frames, steps, classes, blank } = args.parameters()?;
    let options =
        LossOptions { blank, gradient: LossGradient::Logits, apply_softmax: true, zero_infinity: false };
    Ok((TransducerLayout::padded(labels[0], frames, steps, labels[1]), (options, classes)))
}

static READ: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("transducer_transcripts", "")
        .input(Input::new("labels", DTypeSet::INTEGER))
        .input(lengths("f_len"))
        .input(lengths("y_len"))
        .shape(|call| {
            let ([batch, _], &Sizes { frames, steps, .. }) = (call.dims(0)?, call.args().parameters()?);
            let mask = |len: usize| ArrayType::new(DType::Bool, [batch, len.into(), 1.into()]);
            Ok([ArrayType::new(DType::Int64, [batch, steps.into()]), mask(frames), mask(steps)])
        })
        .cpu(|k| {
            let (layout, classes) = layout(k.args(), k.input(0).shape())?;
            let items = layout.items([k.integers(1)?, k.integers(2)?], None)?;
            transcripts::cpu(&items, k.integers(0)?, classes, k.write(0)?, [k.write(1)?, k.write(2)?])
        })
        .cuda(|k| {
            let (layout, classes) = layout(k.args(), k.input(0).shape())?;
            let items = DeviceItems::padded(k.launcher(), layout, [k.integers(1), k.integers(2)]);
            // SAFETY: kernels get dense operands, and `check_lattices` checked the inputs' shapes.
            unsafe {
                transcripts::cuda(
                    k.launcher(),
                    items,
                    k.input(0),
                    classes,
                    [0, 1, 2].map(|at| k.outputs()[at]),
                )
            }
        })
        .stops_gradient()
        .into()
});

/// A call's labels and lengths, once their values are checked.
pub(super) struct Transcripts<'a> {
    args: BoundArgs<'a>,
    lengths: [&'a NDArray; 2],
    pub blank: usize,
    /// `[B, U + 1]`: the class that leads on from each step, and the blank where none does.
    pub next: NDArray,
    /// `[B, T, 1]`.
    pub valid_frames: NDArray,
    /// `[B, U + 1, 1]`.
    pub valid_steps: NDArray,
}

impl<'a> Transcripts<'a> {
    /// `labels` is at `position`.
    pub fn read(scope: &mut Scope<'_>, call: &Call<'a>, position: usize, classes: usize) -> Result<Self> {
        let (frames, steps, blank) =
            (call.array(0)?.shape()[1], call.array(1)?.shape()[1], blank(call.args(), classes)?);
        let (inputs, args) =
            (&call.arrays[position..position + 3], Args::of(Sizes { frames, steps, classes, blank }));
        let outputs = scope.apply(&READ, inputs, &args, &[])?;
        let [next, valid_frames, valid_steps] = [0, 1, 2].map(|at| outputs[at].clone());
        let lengths = [call.array(position + 1)?, call.array(position + 2)?];
        Ok(Self { args: call.args(), lengths, blank, next, valid_frames, valid_steps })
    }

    /// Sums over the paths through `edges`, which is `[B, T, U + 1, 2]`: the weights of each cell's blank and label. Gives
    /// the losses and, if `with_slopes`, their gradient by `edges` under FastEmit's `lambda`.
    pub fn sum_paths(
        &self,
        scope: &mut Scope<'_>,
        edges: &NDArray,
        with_slopes: bool,
        lambda: f64,
    ) -> Result<Vec<NDArray>> {
        static LOSS: LazyLock<Arc<Op>> = LazyLock::new(|| full_loss().into());
        let args = Args::new()
            .with("apply_softmax", false)
            .with("with_grad", with_slopes)
            .with("fastemit_lambda", lambda)
            .with("zero_infinity", self.args.get::<bool>("zero_infinity")?)
            .with("topology", self.args.get::<&str>("topology")?)
            .with("delay_penalty", self.args.get::<f64>("delay_penalty")?);
        let [f_len, y_len] = self.lengths;
        scope.shared(format!("transducer paths {args:?}"), &[edges, f_len, y_len].map(Some), |scope| {
            // The edges are the log-probabilities of two classes, of which every label is the second.
            let labels = scope.allocate(DType::UInt8, self.next.shape())?;
            scope.fill(&labels, Scalar::Int(1))?;
            Ok(scope.apply(&LOSS, &[edges, &labels, f_len, y_len].map(Some), &args, &[])?.into_vec())
        })
    }
}

/// The blanks' and the labels' part of an array whose last axis has both.
pub(super) fn by_edge(pairs: &NDArray) -> Result<[NDArray; 2]> {
    let part = |edge: usize| pairs.slice(3, edge..edge + 1)?.reshape(&pairs.shape()[..3]);
    Ok([part(0)?, part(1)?])
}

/// Three items of up to 5 frames and 3 labels, with 6 classes. The last has more labels than frames.
pub(super) fn with_small_transcripts(sample: Sample) -> Sample {
    sample.uniform(&[3, 7], 1.0, 5.0).values(&[3], [5, 0, 2]).values(&[3], [2, 0, 3])
}
