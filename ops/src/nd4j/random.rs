//! ND4J's legacy random ops. Their distributions are ND4J's, but the numbers drawn are not.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use ndgraph_shape::{DType, Result, ensure};

use super::{
    numbered::unknown_number,
    translation::{Emitted, IntoEmitted, Translation},
};
use crate::Args;

/// The share of a normal distribution that is within two standard deviations of its mean.
const WITHIN_TWO_DEVIATIONS: f64 = 0.954_499_736_103_641_6;

/// The shape and dtype of a result.
struct ResultType<'s, 'a> {
    shape: Emitted<'s, 'a>,
    dtype: DType,
}

impl<'s, 'a> ResultType<'s, 'a> {
    fn like(array: Emitted<'s, 'a>) -> Self {
        Self { shape: array.apply("shape_of"), dtype: array.dtype() }
    }

    /// The first input is the shape if it has integers, and else an array of that shape. Without it, the iArgs are.
    fn of_call(translation: &'s Translation<'a>) -> Self {
        let model = match translation.optional_input(0) {
            Some(array) if !array.dtype().is_integer() => Self::like(array),
            shape => Self {
                shape: shape.unwrap_or_else(|| translation.vector(translation.i.rest(0))),
                dtype: DType::Float32,
            },
        };
        Self { dtype: translation.d.get(0).unwrap_or(model.dtype), ..model }
    }

    fn sample(&self, op: &str, args: Args) -> Emitted<'s, 'a> {
        let translation = self.shape.translation;
        translation.call(
            op,
            &[Some(self.shape)],
            translation
                .seed
                .into_iter()
                .fold(args.with("dtype", self.dtype), |args, seed| args.with("seed", seed)),
        )
    }

    /// From 0 to 1, in float64 so that what is computed from it is rounded once.
    fn uniform(&self) -> Emitted<'s, 'a> {
        Self { dtype: DType::Float64, ..*self }.sample("random_uniform", Args::new())
    }

    fn normal(&self) -> Emitted<'s, 'a> {
        Self { dtype: DType::Float64, ..*self }.sample("random_normal", Args::new())
    }

    /// The same with a further axis in front.
    fn stacked(&self, extent: i64) -> Self {
        let extents = [self.shape.translation.vector(&[extent]), self.shape.cast(DType::Int64)];
        Self { shape: self.shape.translation.call("concat", &extents.map(Some), Args::new()), ..*self }
    }
}

pub(super) fn draw<'s, 'a>(translation: &'s Translation<'a>, number: i64) -> Result<Emitted<'s, 'a>> {
    let t = |position, default| translation.t.get(position).unwrap_or(default);
    let probability = |position| translation.t.required(position, "the probability");
    let kept =
        |x| Ok::<_, ndgraph_shape::Error>(ResultType::like(x).uniform().binary("less", probability(0)?));
    match number {
        1 => translation.input(0).and_then(|x| Ok(kept(x)?.select(x, 0.0))),
        2 => translation.input(0).and_then(|x| Ok(kept(x)?.select(x / probability(0)?, 0.0))),
        12 => translation.input(0).and_then(|x| Ok(kept(x)?.select(x, t(3, 0.0)) * t(1, 1.0) + t(2, 0.0))),
        5 => choice(translation),
        _ => {
            let model = ResultType::of_call(translation);
            let scaled = |standard: Emitted<'s, 'a>| standard * t(1, 1.0) + t(0, 0.0);
            let drawn = match number {
                0 => {
                    model.sample("random_uniform", Args::new().with("min", t(0, 0.0)).with("max", t(1, 1.0)))
                }
                4 => evenly_spaced(&model, [t(0, 0.0), t(1, 1.0), t(2, 0.0)]),
                6 => scaled(model.normal()),
                // Without the tArg, the input holds a probability for each element.
                7 if translation.t.len() == 0 => model.uniform().binary("less", translation.input(0)?),
                7 => model.uniform().binary("less", probability(0)?),
                8 => {
                    let trials =
                        model.stacked(translation.t.required(0, "the number of trials")? as i64).uniform();
                    trials.binary("less", probability(1)?).cast(DType::Int32).apply_with(
                        "reduce_sum",
                        "axes",
                        0,
                    )
                }
                10 => scaled(model.normal()).apply("exp"),
                11 => scaled(inverse_erf((model.uniform() * 2.0 - 1.0) * WITHIN_TWO_DEVIATIONS) * SQRT_2),
                13 => model.uniform().apply("neg").apply("log1p") / -t(0, 1.0),
                _ => return Err(unknown_number()),
            };
            Ok(drawn.cast(model.dtype))
        }
    }
}

/// By Newton's method, which these steps bring to float64's precision for results up to the square root of 2.
fn inverse_erf<'s, 'a>(y: Emitted<'s, 'a>) -> Emitted<'s, 'a> {
    (0..7).fold(y / FRAC_2_SQRT_PI, |x, _| x + (y - x.apply("erf")) * (x * x).apply("exp") / FRAC_2_SQRT_PI)
}

/// A step of 0 stands for the one that ends at `last`.
fn evenly_spaced<'s, 'a>(model: &ResultType<'s, 'a>, [first, last, step]: [f64; 3]) -> Emitted<'s, 'a> {
    let count = model.shape.apply("reduce_prod").cast(DType::Float64);
    let step = match step {
        0.0 => (last - first).beside(count) / (count - 1.0).binary("maximum", 1.0),
        step => step.beside(count),
    };
    (count.apply("range") * step + first).binary("reshape", model.shape)
}

/// Elements of the first input, with the probabilities in the second. The iArgs are the result's shape.
fn choice<'s, 'a>(translation: &'s Translation<'a>) -> Result<Emitted<'s, 'a>> {
    let [source, weights] =
        [translation.input(0)?, translation.input(1)?].map(|input| input.apply_with("reshape", "shape", -1));
    ensure!(
        source.shape() == weights.shape(),
        Shape,
        "the source and the probabilities must be equally long"
    );
    let model = ResultType { shape: translation.vector(translation.i.rest(0)), dtype: source.dtype() };
    let ends = weights.cast(DType::Float64).apply("cumsum");
    let points = model.uniform().apply_with("expand_dims", "axes", -1) * ends.apply("reduce_max");
    let indices = ends.binary("less_equal", points).cast(DType::Int32).apply_with("reduce_sum", "axes", -1);
    Ok(source.binary("gather", indices))
}
