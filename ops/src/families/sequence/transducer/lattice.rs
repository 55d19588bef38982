//! From a call to the lattice kernels, for every op whose inputs start with `x`, `labels`, `f_len` and `y_len`.

use ndgraph_kernels::{
    cpu::Float,
    sequence::{
        sequence_loss::LossOptions,
        transducer::{
            DeviceItems, TransducerLayout, TransducerPacking,
            loss::{self, Arcs, MOST_DURATIONS, cpu, cuda},
        },
    },
};

use super::{check_lengths, cpu_items, cuda_items, lengths};
use crate::{prelude::*, record::BoundArgs, run::workspace_bytes};

pub(super) const STARTS: usize = 4;

pub(super) fn topology_arg() -> Param {
    let doc = "Whether a label stays on its frame, or moves on to the next as a blank does.";
    Param::choice("topology", &["regular", "modified"], doc).default("regular")
}

pub(super) fn fastemit_arg() -> Param {
    Param::float(
        "fastemit_lambda",
        "FastEmit: the gradient through labels is 1 + this times as large. The loss stays as it is.",
    )
    .default(0.0)
}

/// Adds the args that shape and weigh a lattice's arcs.
pub(super) fn with_arc_args(op: Op) -> Op {
    let penalty = "A label at frame t has this times ((f_len - 1) / 2 - t) added to its log-probability.";
    op.arg(topology_arg()).arg(fastemit_arg()).arg(Param::float("delay_penalty", penalty).default(0.0))
}

/// The arg `name`, which must be finite and not negative. It is 0 for an op that does not have it.
pub(super) fn amount(args: BoundArgs<'_>, name: &str) -> Result<f64> {
    let amount = args.raw(name).map_or(Ok(0.0), |_| args.get(name))?;
    ensure!(
        (0.0..f64::INFINITY).contains(&amount),
        Value,
        "`{name}` is {amount}, but must be finite and at least 0"
    );
    Ok(amount)
}

/// From those of the args that the op has.
pub(super) fn arcs(args: BoundArgs<'_>) -> Result<Arcs> {
    let mut arcs = Arcs {
        delay_penalty: amount(args, "delay_penalty")?,
        fastemit_lambda: amount(args, "fastemit_lambda")?,
        sigma: amount(args, "sigma")?,
        is_modified: args.raw("topology").is_some() && args.get::<&str>("topology")? == "modified",
        ..Arcs::default()
    };
    if args.raw("durations").is_some() {
        let given: Vec<i64> = args.get("durations")?;
        let count = given.len();
        ensure!(
            count <= MOST_DURATIONS,
            Value,
            "there are {count} `durations`, but at most {MOST_DURATIONS} are supported"
        );
        ensure!(
            given.is_sorted_by(|a, b| a < b) && given.contains(&1) && given[0] >= 0,
            Value,
            "`durations` is {given:?}, but must ascend from 0 or 1 and include 1"
        );
        // One that is longer than any item has no arcs, whatever its value.
        arcs.durations
            .iter_mut()
            .zip(given)
            .for_each(|(own, given)| *own = given.try_into().unwrap_or(u32::MAX));
        arcs.duration_count = count;
    }
    Ok(arcs)
}

/// How one op takes its lattices.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// Whether `x` has only a band of each frame's steps, which begins at input [`STARTS`].
    pub is_pruned: bool,
    /// Where its `batch_offset` is, if `x` may be packed.
    pub batch_offset: Option<usize>,
    /// Its options, given how many of the classes are tokens.
    pub options: fn(BoundArgs<'_>, usize) -> Result<LossOptions>,
}

/// What follows from the shapes of `x` and `labels`, and from the args.
struct Problem {
    layout: TransducerLayout,
    classes: usize,
    options: LossOptions,
    arcs: Arcs,
    pieces: [(DType, usize); 5],
}

impl Reading {
    /// Starts a record, with the inputs that give its lattices.
    pub fn op(self, name: &str, doc: &str) -> Op {
        let op = Op::new(name, doc)
            .input(Input::new("x", DTypeSet::FLOAT))
            .input(Input::new("labels", DTypeSet::INTEGER))
            .input(lengths("f_len"))
            .input(lengths("y_len"))
            .workspace(move |call| self.workspace(call))
            .runs_when_empty();
        if self.is_pruned { op.input(Input::new("starts", DTypeSet::INTEGER)) } else { op }
    }

    /// Returns the batch size.
    pub fn check(self, call: &Call<'_>) -> Result<Dim> {
        let (x, [batch, _]) = (&call.input(0).shape, call.dims(1)?);
        let batch = match **x {
            [_, _] if self.batch_offset.is_some() => check_lengths(call, batch, self.batch_offset)?,
            [x_batch, frames, steps, _] => {
                let mut batch = x_batch.unify(batch, "the batch sizes of `x` and `labels`")?;
                if self.is_pruned {
                    let [items, own_frames] = call.dims(STARTS)?;
                    batch = batch.unify(items, "the batch sizes of `x` and `starts`")?;
                    frames.unify(own_frames, "the frames of `x` and of `starts`")?;
                    ensure!(
                        steps != Dim::Known(0),
                        Shape,
                        "`x` has shape {x}, but each frame must keep a step on axis 2"
                    );
                }
                let batch = check_lengths(call, batch, None)?;
                let has_steps = steps != Dim::Known(0) || batch.known().is_none_or(|batch| batch == 0);
                ensure!(
                    has_steps,
                    Shape,
                    "`x` has shape {x}, but each item needs `y_len` + 1 steps on axis 2"
                );
                batch
            }
            _ if self.batch_offset.is_none() => bail!(Shape, "input `x` must have rank 4, but has shape {x}"),
            _ => bail!(Shape, "input `x` must have rank 4, or rank 2 if it is packed, but has shape {x}"),
        };
        // Any blank fits an extent that is still open.
        self.options_for(call.args(), x[x.len() - 1].known().unwrap_or(usize::MAX))?;
        Ok(batch)
    }

    fn options_for(self, args: BoundArgs<'_>, classes: usize) -> Result<(LossOptions, Arcs)> {
        let arcs @ Arcs { duration_count, .. } = arcs(args)?;
        ensure!(
            duration_count == 0 || classes > duration_count,
            Shape,
            "`x` has {classes} scores for each cell, which leaves no tokens beside {duration_count} durations"
        );
        Ok(((self.options)(args, classes - duration_count)?, arcs))
    }

    fn problem(self, args: BoundArgs<'_>, dtype: DType, x: &[usize], labels: &[usize]) -> Result<Problem> {
        let (batch, max_labels, classes) = (labels[0], labels[1], x[x.len() - 1]);
        let all_steps = max_labels.saturating_add(1);
        let layout = match *x {
            [_, frames, steps, _] => TransducerLayout::padded(
                batch,
                frames,
                if self.is_pruned { all_steps } else { steps },
                max_labels,
            ),
            _ => TransducerLayout {
                rows: x[0],
                packing: TransducerPacking::Packed,
                ..TransducerLayout::padded(batch, x[0], all_steps, max_labels)
            },
        };
        let (options, arcs) = self.options_for(args, classes)?;
        let pieces = loss::workspace(&layout, x[..x.len() - 1].iter().product(), &arcs, dtype);
        Ok(Problem { layout, classes, options, arcs, pieces })
    }

    fn workspace(self, call: &Call<'_>) -> Result<usize> {
        let (x, labels) = (call.input(0), call.input(1).shape.extents()?);
        let Problem { layout, pieces, .. } =
            self.problem(call.args(), x.dtype, &x.shape.extents()?, &labels)?;
        Ok(workspace_bytes(pieces.into_iter().chain([DeviceItems::workspace(&layout)])))
    }

    pub fn on_cpu<T: Float>(
        self,
        k: &CpuKernel<'_>,
        run: impl FnOnce(cpu::Loss<'_, T>, cpu::Lattices<'_, T::Wide>) -> Result<()>,
    ) -> Result<()> {
        let Problem { layout, classes, options, arcs, pieces } =
            self.problem(k.args(), T::DTYPE, k.input(0).shape(), k.input(1).shape())?;
        let items = cpu_items(k, &layout, self.batch_offset)?;
        let starts = self.is_pruned.then(|| k.integers(STARTS)).transpose()?;
        let band = starts.map(|starts| cpu::Band { starts, width: k.input(0).shape()[2] });
        let [normalizers, edges, paths, log_likelihoods, durations] = pieces.map(|(_, len)| len);
        let cells = cpu::Cells { items: &items, arcs: &arcs, band };
        run(
            cpu::Loss { x: k.read(0)?, classes, labels: k.integers(1)?, cells, options },
            cpu::Lattices {
                normalizers: k.take_workspace(normalizers)?.as_chunks_mut().0,
                edges: k.take_workspace(edges)?.as_chunks_mut().0,
                paths: k.take_workspace(paths)?,
                log_likelihoods: k.take_workspace(log_likelihoods)?,
                durations: k.take_workspace(durations)?,
            },
        )
    }

    pub fn on_cuda<'a>(self, k: &CudaKernel<'a>) -> Result<cuda::Loss<'a>> {
        let (x, labels) = (k.input(0), k.input(1));
        let Problem { layout, options, arcs, pieces, .. } =
            self.problem(k.args(), x.dtype(), x.shape(), labels.shape())?;
        let items = cuda_items(k, layout, self.batch_offset, false)?;
        let [a, b, c, d, e] = pieces.map(|(dtype, len)| k.take_workspace(dtype, len));
        let starts = k.optional(STARTS).filter(|_| self.is_pruned);
        Ok(cuda::Loss::new([x, labels], starts, items, options, arcs, [a?, b?, c?, d?, e?]))
    }
}
