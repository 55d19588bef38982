//! `sequence_mask`.

use ndgraph_kernels::indexing::sequence_mask;

use crate::prelude::*;

fn width(call: &Call<'_>) -> Result<usize> {
    let maxlen = match call.optional(1) {
        Some(input) => {
            ensure!(
                call.arg::<Option<i64>>("maxlen")?.is_none(),
                Value,
                "`maxlen` is given both as an input and as an arg"
            );
            input
                .shape
                .element_count()
                .unify(1, "`maxlen` must have exactly one element; its size and that")?;
            call.values(1)?.pop()
        }
        None => call.arg("maxlen")?,
    };
    let whole = |value: Scalar| if let Scalar::Int(value) = value { value } else { value.to_f64() as i128 };
    let width = match maxlen.map(whole) {
        maxlen if !call.arg::<bool>("truncate")? => {
            call.values(0)?.into_iter().map(whole).chain(maxlen).fold(0, i128::max)
        }
        Some(maxlen @ 0..) => maxlen,
        Some(negative) => {
            bail!(Value, "`truncate` needs a `maxlen` that is not negative, but it is {negative}")
        }
        None => bail!(Value, "`truncate` needs a `maxlen`"),
    };
    Ok(usize::try_from(width).unwrap_or(usize::MAX))
}

declare_ops![
    Op::new(
        "sequence_mask",
        "mask[..., j] is 1 where j < lengths[...], else 0. The last axis is as long as maxlen or the longest length, \
         whichever is more, unless truncate is set.",
    )
    .input(Input::new("lengths", DTypeSet::INTEGER).sizes_output_if(|args| args.get("truncate") != Ok(true)))
    .input(Input::new("maxlen", DTypeSet::INTEGER).optional().host())
    .outputs(["mask"])
    .arg(Param::int("maxlen", "The least width of the mask."))
    .arg(Param::dtype("dtype", DTypeSet::ALL, "The dtype of the mask.").default(DType::Bool))
    .arg(Param::bool("truncate", "Whether the width is exactly maxlen, so that lengths need not be read on the host.").default(false))
    .shape(|call| {
        let mut shape = call.input(0).shape.clone();
        shape.push(width(call)?);
        Ok(ArrayType::new(call.arg("dtype")?, shape))
    })
    .cpu(|k| {
        dispatch2!(k.input(0).dtype(), L in INTEGER, k.outputs()[0].dtype(), M in ALL => sequence_mask::cpu::<L, M>(k.read(0)?, k.write(0)?))
    })
    // SAFETY: kernels get dense operands, and the shape rule gives the mask a row for each length.
    .cuda(|k| unsafe { sequence_mask::cuda(k.launcher(), k.input(0), k.outputs()[0]) })
    .sample(Sample::new().uniform(&[3, 5], -2.0, 7.0))
    .sample(Sample::new().uniform(&[4], 0.0, 120.0).arg("maxlen", 300))
    .sample(Sample::new().uniform(&[2, 3], 0.0, 60.0).values(&[], [48]).arg("truncate", true))
];
