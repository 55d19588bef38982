//! Deformable convolution: each tap is interpolated at an offset of its own.

use super::{groups, groups_arg, with_bias};
use crate::{
    families::{
        image::sampling::{Border, Interpolation, Sampler},
        lists::{output_extents, with_shape},
        nn::window::{Sliding, with_steps},
    },
    prelude::*,
};

const OFFSETS: usize = 2;
const BIAS: usize = 3;
const MASK: usize = 4;

fn sliding(call: &Call<'_>) -> Result<Sliding> {
    let w = &call.input(1).shape;
    ensure!(
        (3..=5).contains(&w.len()),
        Shape,
        "input `w` must have 1 to 3 spatial axes after O and I, but has shape {w}"
    );
    Sliding::new(call, &w[2..], false)
}

fn result_type(call: &Call<'_>) -> Result<ArrayType> {
    let (sliding, w, offset_groups) =
        (sliding(call)?, &call.input(1).shape, call.arg::<usize>("offset_groups")?);
    let channels = sliding
        .channels
        .unify(w[1] * groups(call, w[0])?.into(), "the channels of `x` and of all groups of `w`")?;
    let divides =
        offset_groups > 0 && channels.known().is_none_or(|channels| channels.is_multiple_of(offset_groups));
    ensure!(divides, Shape, "{channels} channels do not divide into {offset_groups} offset groups");
    let taps = Shape::from(&w[2..]).element_count() * offset_groups.into();
    for (position, channels) in [(OFFSETS, taps * (w.len() - 2).into()), (MASK, taps)] {
        let Some(given) = call.optional(position).map(|input| &input.shape) else { continue };
        let wanted = sliding.output_shape(channels);
        ensure!(
            wanted.agrees_with(given),
            Shape,
            "`{}` must have shape {wanted}, not {given}",
            call.input_name(position)
        );
    }
    Ok(with_shape(call, sliding.output_shape(with_bias(call, BIAS, w[0])?)))
}

fn convolve(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, w, shape) = (
        call.array(0)?,
        scope.cast(call.array(1)?, call.input(1).dtype.accumulator())?,
        output_extents(call)?,
    );
    let (rank, groups, offset_groups) =
        (x.rank() - 2, call.arg::<usize>("groups")?, call.arg::<usize>("offset_groups")?);
    let (batch, filters, channels) = (shape[0], shape[1], x.shape()[1] / offset_groups);
    let (kernel, windows) = (&w.shape()[2..], &shape[2..]);
    let (images, taps, pixels) =
        (batch * offset_groups, kernel.iter().product::<usize>(), windows.iter().product::<usize>());

    // Points have the axes: images, taps..., windows...
    let points = [&[images], kernel, windows].concat();
    let offsets = scope.reshape(call.array(OFFSETS)?, &[images, taps, rank, pixels])?;
    let mut coordinates = Vec::new();
    for (i, axis) in sliding(call)?.axes()?.iter().rev().take(rank).rev().enumerate() {
        let place = |at: usize| {
            (at / axis.output * axis.dilation + at % axis.output * axis.stride) as f64 - axis.pad_begin as f64
        };
        let mut extents = vec![1; points.len()];
        (extents[1 + i], extents[1 + rank + i]) = (axis.kernel, axis.output);
        let regular = (0..axis.kernel * axis.output).map(|at| Scalar::Float(place(at)));
        let regular = NDArray::from_scalars(w.dtype(), &extents, regular)?;
        let offsets = scope.reshape(&offsets.slice(2, i..i + 1)?, &points)?;
        coordinates.push(
            scope.map([&regular, &offsets], |[regular, offset]| regular + offset.cast(regular.dtype()))?,
        );
    }
    let x = scope.reshape(x, &[&[images, channels], &x.shape()[2..]].concat())?;
    let sampler = Sampler { interpolation: Interpolation::Linear, border: Border::Zeros };
    let mut samples = sampler.sample(scope, &x, &coordinates)?;
    if let Some(mask) = call.optional_array(MASK) {
        let mask = scope.reshape(mask, &[&points[..], &[1]].concat())?;
        samples = scope.map([&samples, &mask], |[sample, mask]| sample * mask.cast(sample.dtype()))?;
    }

    let by_channel = scope.reshape(&samples, &[images, taps * pixels, channels])?.permute(&[0, 2, 1])?;
    let columns = scope.reshape(&by_channel, &[batch, groups, w.shape()[1] * taps, pixels])?;
    let matrices = scope.reshape(&w, &[groups, filters / groups, w.shape()[1] * taps])?;
    let mut y =
        scope.call("matmul", &[&matrices, &columns], &Args::new())?.reshape(&[batch, filters, pixels])?;
    if let Some(bias) = call.optional_array(BIAS) {
        let bias = scope.reshape(bias, &[filters, 1])?;
        y = scope.map([&y, &bias], |[sum, bias]| sum + bias.cast(sum.dtype()))?;
    }
    Ok([scope.cast(&y, x.dtype())?.reshape(&shape)?])
}

fn deform_conv() -> Op {
    let doc = "Convolution of channels-first x with OI… weights, where each tap is moved by an offset, interpolated \
               linearly and scaled by a mask. The channels of offsets run over offset groups, taps, then spatial axes.";
    let op = Op::new("deform_conv", doc)
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("w", 0))
        .input(Input::like("offsets", 0))
        .input(Input::like("bias", 0).optional())
        .input(Input::like("mask", 0).optional());
    with_steps(op)
        .arg(groups_arg())
        .arg(
            Param::count(
                "offset_groups",
                "Into how many groups with their own offsets the channels are cut.",
            )
            .default(1),
        )
        .shape(result_type)
        .composite(convolve)
        .tolerance(4.0)
        .sample(
            super::sample(&[&[2, 4, 3, 4], &[3, 4, 2, 1], &[2, 8, 2, 4], &[3], &[2, 4, 2, 4]])
                .arg("offset_groups", 2),
        )
}

declare_ops![deform_conv()];
