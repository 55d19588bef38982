//! `resize`, with all the choices of ONNX's op.

use super::{
    Resizing,
    filter::{COORDINATES, Filter, Interpolation, ROUNDINGS, Span},
    resizing,
};
use crate::{
    families::lists::{if_determined, of_any_dtype, with_shape},
    prelude::*,
};

const SCALES: usize = 2;
const CROP: usize = 3;

fn axes(call: &Call<'_>) -> Result<Vec<usize>> {
    let rank = call.input(0).rank();
    let Some(given) = call.arg::<Option<Vec<i64>>>("axes")? else { return Ok((0..rank).collect()) };
    let axes = given.iter().map(|&axis| normalize_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
    ensure!(
        (0..axes.len()).all(|i| !axes[..i].contains(&axes[i])),
        Value,
        "`axes` {given:?} names an axis twice"
    );
    Ok(axes)
}

/// The `count` numbers of a host input. An empty one counts as absent, as it does in ONNX.
fn floats(call: &Call<'_>, position: usize, count: usize) -> Result<Option<Vec<f64>>> {
    if call.optional(position).is_none_or(|input| input.shape.element_count() == Dim::Known(0)) {
        return Ok(None);
    }
    let (name, values) =
        (call.input_name(position), try_collect(call.values(position)?.into_iter().map(Scalar::to_f64))?);
    let fits = values.len() == count && values.iter().all(|value| value.is_finite());
    ensure!(fits, Value, "`{name}` must be {count} finite numbers, not {values:?}");
    Ok(Some(values))
}

/// The extent that `scale` gives. As in ONNX Runtime, 10 × 0.7 is 7 although that float32 is below 0.7.
fn scaled(extent: usize, scale: f64) -> usize {
    let product = extent as f64 * scale;
    (if product < f64::from(1 << 24) { f64::from(product as f32) } else { product }) as usize
}

/// For each of `axes`, its new extent and any scale that differs from the ratio of the extents.
fn targets(call: &Call<'_>, axes: &[usize]) -> Result<Vec<(Dim, Option<f64>)>> {
    let inputs: Shape = axes.iter().map(|&axis| call.input(0).shape[axis]).collect();
    let sizes = call.ints("sizes")?.filter(|sizes| !sizes.is_empty() || axes.is_empty());
    let sizes = match (sizes, floats(call, SCALES, axes.len())?) {
        (Some(sizes), None) => sizes,
        (None, Some(scales)) => {
            ensure!(
                scales.iter().all(|&scale| scale > 0.0),
                Value,
                "`scales` must be positive, not {scales:?}"
            );
            let extent = |input: Dim, scale| {
                if scale == 1.0 { Ok(input) } else { input.try_map(|known| Ok(scaled(known, scale))) }
            };
            return inputs
                .iter()
                .zip(scales)
                .map(|(&input, scale)| Ok((extent(input, scale)?, Some(scale))))
                .collect();
        }
        _ => bail!(Value, "exactly one of `sizes` and `scales` is required"),
    };
    let fits = sizes.len() == axes.len() && sizes.iter().all(|&size| size >= 0);
    ensure!(fits, Value, "`sizes` must be {} extents, not {sizes:?}", axes.len());
    let choose = match call.arg("aspect_ratio")? {
        "not_larger" => f64::min,
        "not_smaller" => f64::max,
        _ => return Ok(sizes.iter().map(|&size| ((size as usize).into(), None)).collect()),
    };
    let inputs = inputs.extents()?;
    let ratios = sizes
        .iter()
        .zip(&inputs)
        .filter(|(_, input)| **input > 0)
        .map(|(&size, &input)| size as f64 / input as f64);
    let scale = ratios.reduce(choose).unwrap_or(1.0);
    Ok(inputs.iter().map(|&input| (((input as f64 * scale).round() as usize).into(), Some(scale))).collect())
}

fn result_type(call: &Call<'_>) -> Result<ArrayType> {
    let (axes, mut shape) = (axes(call)?, call.input(0).shape.clone());
    let targets = if_determined(targets(call, &axes))?;
    for (i, &axis) in axes.iter().enumerate() {
        shape[axis] = targets.as_ref().map_or(Dim::Unknown, |targets| targets[i].0);
    }
    Ok(with_shape(call, shape))
}

fn plan<'a>(call: &Call<'a>) -> Result<Resizing<'a>> {
    let interpolation = match call.arg("mode")? {
        "nearest" => Interpolation::Nearest(call.arg("rounding")?),
        "linear" => Interpolation::Linear,
        _ => Interpolation::Cubic(call.arg("cubic_coefficient")?),
    };
    let (coordinates, antialias) = (call.arg("coordinates")?, call.arg("antialias")?);
    let is_nearest = matches!(interpolation, Interpolation::Nearest(_));
    ensure!(!(antialias && is_nearest), Value, "`antialias` needs the mode \"linear\" or \"cubic\"");
    let (exclude_outside, fill) = (call.arg("exclude_outside")?, call.arg("fill")?);
    let (axes, input) = (axes(call)?, call.input(0).shape.extents()?);
    let crop = floats(call, CROP, 2 * axes.len())?;
    ensure!(
        crop.is_none() || coordinates == "tf_crop_and_resize",
        Value,
        "`crop` needs the coordinates \"tf_crop_and_resize\""
    );
    let span = |(i, (output, scale)): (usize, (Dim, Option<f64>))| {
        let crop = crop.as_ref().map_or([0.0, 1.0], |crop| [crop[i], crop[axes.len() + i]]);
        Ok(Span {
            axis: axes[i],
            input: input[axes[i]],
            output: Shape::from([output]).extents()?[0],
            scale,
            crop,
        })
    };
    let spans = targets(call, &axes)?.into_iter().enumerate().map(span).collect::<Result<_>>()?;
    Ok(Resizing {
        filter: Filter { antialias, exclude_outside, fill, ..Filter::new(interpolation, coordinates) },
        spans,
    })
}

fn resize() -> Op {
    let doc = "Resamples axes of x to new sizes, or by scales, as ONNX's Resize does. `crop` lists the starts and then the \
               ends of the part to resample, from 0 to 1. Interpolated integers are rounded.";
    let choice =
        |name, choices: &'static [&'static str], doc| Param::choice(name, choices, doc).default(choices[0]);
    let op = of_any_dtype("resize", doc)
        .list("sizes", "The new extent of each of the axes.")
        .input(Input::new("scales", DTypeSet::FLOAT).optional().host())
        .input(Input::new("crop", DTypeSet::FLOAT).optional().host())
        .arg(Param::ints("axes", "The axes that sizes, scales and crop are for; all if it is left out."))
        .arg(choice("mode", &["nearest", "linear", "cubic"], "How values are interpolated."))
        .arg(choice("coordinates", COORDINATES, "Where an output lies in the input, as ONNX defines it."))
        .arg(choice("rounding", ROUNDINGS, "Which element is nearest."))
        .arg(choice(
            "aspect_ratio",
            &["stretch", "not_larger", "not_smaller"],
            "The last two use one scale, so that the extents are at most, or at least, the sizes.",
        ))
        .arg(Param::bool("antialias", "Widens the filter along an axis that shrinks.").default(false))
        .arg(
            Param::bool("exclude_outside", "Leaves out elements past the edge, which otherwise repeat it.")
                .default(false),
        )
        .arg(
            Param::float("cubic_coefficient", "The slope of the cubic filter at a distance of 1.")
                .default(-0.75),
        )
        .arg(Param::float("fill", "The value where a crop leaves the input.").default(0.0))
        .shape(result_type)
        .sample(Sample::new().random(&[3, 3, 5]).arg("sizes", [3, 7, 2]))
        .sample(
            Sample::new()
                .random(&[3, 4, 8])
                .absent()
                .values(&[2], [1.5, 0.5])
                .arg("axes", [0, 1])
                .arg("mode", "cubic"),
        );
    resizing(op, plan)
}

declare_ops![resize()];
