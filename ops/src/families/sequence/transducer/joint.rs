//! `transducer_joint` and `transducer_joint_bp`.

use ndgraph_kernels::{
    cpu::Float,
    sequence::transducer::{
        DeviceItems, Item, TransducerLayout, TransducerPacking,
        joint::{JointActivation, cpu, cuda},
    },
};
use ndgraph_runtime::Operand;

use super::{batch_offset, check_lengths, cpu_items, cuda_items, lengths};
use crate::{prelude::*, record::BoundArgs, run::workspace_bytes};

/// Where an op has its optional inputs.
#[derive(Clone, Copy)]
struct Positions {
    batch_offset: usize,
    seed: usize,
}

const FORWARD: Positions = Positions { batch_offset: 4, seed: 5 };
const BACKWARD: Positions = Positions { batch_offset: 5, seed: 7 };
const DH: usize = 4;
const MASK: usize = 6;

fn packing(args: BoundArgs<'_>) -> Result<TransducerPacking> {
    Ok(match (args.get("pack_output")?, args.get::<usize>("packed_batch")?) {
        (false, _) => TransducerPacking::Padded,
        (true, 0) => TransducerPacking::Exact,
        (true, _) => TransducerPacking::Packed,
    })
}

/// From the shapes of `f` and `g`, and that of `h` if it is known.
fn layout(args: BoundArgs<'_>, f: &[usize], g: &[usize], h: Option<&[usize]>) -> Result<TransducerLayout> {
    let rows = h.map_or(usize::MAX, |h| h[..h.len() - 1].iter().copied().fold(1, usize::saturating_mul));
    let (batch, max_frames, max_steps) = (f[0], f[1], g[1]);
    Ok(TransducerLayout {
        batch,
        max_frames,
        max_steps,
        rows,
        max_length: max_steps,
        packing: packing(args)?,
        counts_labels: false,
    })
}

fn call_layout(call: &Call<'_>) -> Result<TransducerLayout> {
    layout(call.args(), &call.input(0).shape.extents()?, &call.input(1).shape.extents()?, None)
}

fn activation(args: BoundArgs<'_>) -> Result<JointActivation> {
    let dropout_prob: f64 = args.get("dropout_prob")?;
    ensure!(
        (0.0..=1.0).contains(&dropout_prob),
        Value,
        "`dropout_prob` is {dropout_prob}, but must be from 0 to 1"
    );
    Ok(JointActivation::new(args.get("relu")?, dropout_prob, args.get::<Option<u64>>("seed")?.unwrap_or(0)))
}

/// Checks what both ops take, and gives the shape of `h`. `exact_rows` finds its rows if the lengths decide them.
fn joined_shape(
    call: &Call<'_>,
    offset: Option<usize>,
    seed: usize,
    exact_rows: impl FnOnce() -> Result<Dim>,
) -> Result<Shape> {
    activation(call.args())?;
    if let Some(seed) = call.optional(seed) {
        ensure!(
            call.args().given().get("seed").is_none(),
            Value,
            "`seed` is given both as an input and as an arg"
        );
        seed.shape.element_count().unify(1, "`seed` must have exactly one element; its size and that")?;
    }
    let ([batch, frames, width], [g_batch, steps, g_width]) = (call.dims(0)?, call.dims(1)?);
    let (batch, packing) = (batch.unify(g_batch, "the batch sizes of `f` and `g`")?, packing(call.args())?);
    let batch = check_lengths(call, batch, offset.filter(|_| packing != TransducerPacking::Padded))?;
    let width = width.unify(g_width, "the last axes of `f` and `g`")?;
    Ok(match packing {
        TransducerPacking::Padded => [batch, frames, steps, width].into(),
        TransducerPacking::Packed => [call.arg::<usize>("packed_batch")?.into(), width].into(),
        TransducerPacking::Exact => [exact_rows()?, width].into(),
    })
}

fn count_cells(call: &Call<'_>) -> Result<Dim> {
    let whole = |value: Scalar| match value {
        Scalar::Int(value) => i64::try_from(value).unwrap_or(i64::MAX),
        other => other.to_f64() as i64,
    };
    let lengths = call.values(2)?.into_iter().map(whole).zip(call.values(3)?.into_iter().map(whole));
    Ok(call_layout(call)?.place(lengths)?.iter().map(Item::cells).fold(0, usize::saturating_add).into())
}

fn forward_types(call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let shape = joined_shape(call, Some(FORWARD.batch_offset), FORWARD.seed, || count_cells(call))?;
    let has_mask = call.arg("with_mask")? && (call.arg("relu")? || call.arg::<f64>("dropout_prob")? > 0.0);
    let dtypes = [call.input(0).dtype].into_iter().chain(has_mask.then_some(DType::UInt8));
    Ok(dtypes.map(|dtype| ArrayType::new(dtype, shape.clone())).collect())
}

/// The mask may come alone in the place of `batch_offset`, whose rank it never has.
fn mask_position(rank_at: impl Fn(usize) -> Option<usize>) -> usize {
    let comes_alone = rank_at(MASK).is_none() && rank_at(BACKWARD.batch_offset).is_some_and(|rank| rank != 1);
    if comes_alone { BACKWARD.batch_offset } else { MASK }
}

fn backward_types(call: &Call<'_>) -> Result<[ArrayType; 2]> {
    let mask = mask_position(|position| call.optional(position).map(ArrayType::rank));
    let has_seed = call.optional(BACKWARD.seed).is_some() || call.args().given().get("seed").is_some();
    ensure!(
        has_seed || call.optional(mask).is_some() || !has_dropout(call.args()),
        Value,
        "with dropout it needs the `mask` or the `seed` of `transducer_joint`"
    );
    let offset = (mask == MASK).then_some(BACKWARD.batch_offset);
    let h = joined_shape(call, offset, BACKWARD.seed, || Ok(call.dims::<2>(DH)?[0]))?;
    for (name, given) in [("dh", call.optional(DH)), ("mask", call.optional(mask))] {
        let Some(ArrayType { shape, .. }) = given else { continue };
        ensure!(shape.agrees_with(&h), Shape, "`{name}` has shape {shape}, but `h` has {h}");
    }
    let mask_dtype = call.optional(mask).map_or(DType::UInt8, |mask| mask.dtype);
    ensure!(mask_dtype == DType::UInt8, DType, "`mask` must be uint8, not {mask_dtype}");
    Ok([call.input(0).clone(), call.input(1).clone()])
}

fn on_cpu<T: Float>(
    k: &CpuKernel<'_>,
    h: Operand<'_>,
    positions: Positions,
    run: impl FnOnce(cpu::Joint<'_, T>) -> Result<()>,
) -> Result<()> {
    let layout = layout(k.args(), k.input(0).shape(), k.input(1).shape(), Some(h.shape()))?;
    let (items, mut activation) =
        (cpu_items(k, &layout, Some(positions.batch_offset))?, activation(k.args())?);
    activation.seed = k.read_optional(positions.seed)?.map_or(activation.seed, |seed| seed[0]);
    run(cpu::Joint {
        f: k.read(0)?,
        g: k.read(1)?,
        width: k.input(0).shape()[2],
        layout,
        items: &items,
        activation,
    })
}

fn on_cuda<'a>(
    k: &CudaKernel<'a>,
    h: Operand<'_>,
    positions: Positions,
) -> Result<(cuda::Joint<'a>, TransducerLayout)> {
    let (f, g) = (k.input(0), k.input(1));
    let layout = layout(k.args(), f.shape(), g.shape(), Some(h.shape()))?;
    let items = cuda_items(k, layout, Some(positions.batch_offset), h.is_empty())?;
    Ok((
        cuda::Joint { f, g, items, activation: activation(k.args())?, seed: k.optional(positions.seed) },
        layout,
    ))
}

fn cuda_backward(k: &CudaKernel<'_>) -> Result<()> {
    let (dh, mask) = (k.input(DH), k.optional(mask_position(|at| k.optional(at).map(|input| input.rank()))));
    let (joint, layout) = on_cuda(k, dh, BACKWARD)?;
    let (dtype, len) = cuda::backward_workspace(&layout, joint.f.shape()[2], dh.dtype());
    // SAFETY: kernels get dense operands, and the shape rule checked theirs.
    unsafe {
        joint.backward(
            k.launcher(),
            [dh, k.outputs()[0], k.outputs()[1]],
            mask,
            k.take_workspace(dtype, len)?,
        )
    }
}

fn gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<Vec<NDArray>> {
    let dh = backward.upstream(0)?;
    let [f, g, f_len, g_len, offset, seed] =
        std::array::from_fn(|position| backward.optional_array(position));
    let inputs = [f, g, f_len, g_len, Some(&dh), offset, backward.optional_result(1), seed];
    scope.call_all("transducer_joint_bp", &inputs, backward.args().given())
}

fn workspace(call: &Call<'_>, is_backward: bool) -> Result<usize> {
    if call.device() == Device::Cpu {
        return Ok(0);
    }
    let (layout, f) = (call_layout(call)?, call.input(0));
    let parts = cuda::backward_workspace(&layout, f.shape.extents()?[2], f.dtype);
    Ok(workspace_bytes([DeviceItems::workspace(&layout)].into_iter().chain(is_backward.then_some(parts))))
}

fn joint_op(name: &str, doc: &str, lengths: fn(&str) -> Input) -> Op {
    Op::new(name, doc)
        .input(Input::new("f", DTypeSet::FLOAT))
        .input(Input::like("g", 0))
        .input(lengths("f_len"))
        .input(lengths("g_len"))
        .arg(
            Param::bool("pack_output", "Whether h is [P, H], with valid cells alone, and not [B, T, U, H].")
                .default(false),
        )
        .arg(
            Param::count(
                "packed_batch",
                "P. If it is 0, P is the number of valid cells, and the lengths are read on the host.",
            )
            .default(0),
        )
        .arg(Param::bool("relu", "Whether sums that are not positive become 0.").default(false))
        .arg(
            Param::float(
                "dropout_prob",
                "The chance that an element becomes 0. The others are divided by 1 - dropout_prob.",
            )
            .default(0.0),
        )
        .arg(
            Param::bool("with_mask", "Whether the mask is an output, when there is ReLU or dropout.")
                .default(true),
        )
        .runs_when_empty()
}

fn sizing_lengths(name: &str) -> Input {
    lengths(name).sizes_output_if(|args| packing(args) == Ok(TransducerPacking::Exact))
}

fn has_dropout(args: BoundArgs<'_>) -> bool {
    args.get::<f64>("dropout_prob").is_ok_and(|probability| probability > 0.0)
}

/// Three items with 15, 0 and 4 valid cells.
fn small(width: usize) -> Sample {
    Sample::new()
        .random(&[3, 5, width])
        .random(&[3, 4, width])
        .values(&[3], [5, 0, 2])
        .values(&[3], [3, 4, 2])
}

fn packed(width: usize) -> Sample {
    small(width).arg("pack_output", true).arg("dropout_prob", 0.25)
}

/// Several tiles of frames, and several bands of columns.
fn long() -> Sample {
    Sample::new()
        .random(&[2, 67, 72])
        .random(&[2, 3, 72])
        .values(&[2], [66, 9])
        .values(&[2], [3, 2])
        .arg("relu", true)
}

declare_ops![
    joint_op(
        "transducer_joint",
        "h[b, t, u] = f[b, t] + g[b, u], with optional ReLU and dropout, where t < f_len[b] and \
         u < g_len[b]. Padding is -1.",
        sizing_lengths,
    )
    .aliases(["transducer_joint_forward"])
    .input(batch_offset())
    .seeded_if(|args, _| has_dropout(args))
    .outputs(["h", "mask"])
    .shape(forward_types)
    .workspace(|call| workspace(call, false))
    .cpu(|k| {
        let mask = k.outputs().get(1).map(|_| k.write(1)).transpose()?;
        dispatch!(k.input(0).dtype(), T in FLOAT => {
            on_cpu::<T>(k, k.outputs()[0], FORWARD, |joint| joint.forward(k.write(0)?, mask))
        })
    })
    .cuda(|k| {
        let (h, mask) = (k.outputs()[0], k.outputs().get(1).copied());
        // SAFETY: kernels get dense operands, and the shape rule checked theirs.
        unsafe { on_cuda(k, h, FORWARD)?.0.forward(k.launcher(), h, mask) }
    })
    .gradient(gradient)
    .sample(small(7))
    .sample(packed(8).values(&[3], [15, 15, 19]).arg("relu", true))
    .sample(packed(7).absent().values(&[], [9]).arg("packed_batch", 21))
    .sample(long().arg("with_mask", false)),
    joint_op(
        "transducer_joint_bp",
        "The gradients of transducer_joint. Without a mask, it is computed again from f, g and the args. A mask may \
         also come in the place of batch_offset.",
        lengths,
    )
    .aliases(["transducer_joint_backward"])
    .input(Input::like("dh", 0))
    .input(batch_offset())
    .input(Input::new("mask", DTypeSet::of(&[DType::UInt8])).optional())
    .seeded_if(|args, is_present| has_dropout(args) && !is_present(MASK) && !is_present(BACKWARD.batch_offset))
    .repeating_draws_of("transducer_joint")
    .outputs(["df", "dg"])
    .shape(backward_types)
    .workspace(|call| workspace(call, true))
    .cpu(|k| {
        let mask = k.read_optional(mask_position(|at| k.optional(at).map(|input| input.rank())))?;
        dispatch!(k.input(0).dtype(), T in FLOAT => {
            on_cpu::<T>(k, k.input(DH), BACKWARD, |joint| joint.backward(k.read(DH)?, mask, k.write(0)?, k.write(1)?))
        })
    })
    .cuda(cuda_backward)
    .sample(small(7).random(&[3, 5, 4, 7]).absent().uniform(&[3, 5, 4, 7], 0.0, 1.0))
    .sample(packed(8).random(&[19, 8]).values(&[3], [15, 15, 19]).absent().values(&[], [9]))
    .sample(long().random(&[2, 67, 3, 72])),
];
