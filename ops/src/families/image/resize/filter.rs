//! Which input elements make each element of a resized axis, and with what weights.

use std::f64::consts::PI;

use ndgraph_runtime::fallible::try_with_capacity;
use ndgraph_shape::Result;

use super::matrix::Matrix;

/// TensorFlow looks cubic weights up in a table, with this many entries to a pixel.
const TABLE_STEPS: f64 = 1024.0;

/// One axis that is resized.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub axis: usize,
    pub input: usize,
    pub output: usize,
    /// Where a scale sets the output's extent, it may differ from `output / input`.
    pub scale: Option<f64>,
    /// The part of the input that "tf_crop_and_resize" covers, from 0 to 1.
    pub crop: [f64; 2],
}

#[derive(Clone, Copy)]
pub(super) enum Interpolation<'a> {
    /// With one of [`ROUNDINGS`].
    Nearest(&'a str),
    Linear,
    /// With the kernel's coefficient.
    Cubic(f64),
    /// The mean over the part of the input that an output covers.
    Area,
    /// With a standard deviation of half an element.
    Gaussian,
    /// With the kernel's radius.
    Lanczos(f64),
    /// Mitchell and Netravali's cubic, with B = C = 1/3.
    Mitchell,
}

impl Interpolation<'_> {
    /// Whether it changes an axis that keeps its extent.
    pub fn blurs(self) -> bool {
        matches!(self, Self::Gaussian | Self::Mitchell)
    }

    /// The distance from which the kernel is 0.
    fn radius(self) -> f64 {
        match self {
            Self::Cubic(_) | Self::Mitchell => 2.0,
            Self::Gaussian => 1.5,
            Self::Lanczos(radius) => radius,
            _ => 1.0,
        }
    }

    /// The kernel at a distance `x` within its radius.
    fn weight(self, x: f64) -> f64 {
        match self {
            Self::Cubic(a) if x <= 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            Self::Cubic(a) => a * (x - 1.0) * (x - 2.0).powi(2),
            Self::Mitchell if x < 1.0 => ((21.0 * x - 36.0) * x * x + 16.0) / 18.0,
            Self::Mitchell => (8.0 - 7.0 * x) * (x - 2.0).powi(2) / 18.0,
            Self::Gaussian => (-2.0 * x * x).exp(),
            Self::Lanczos(_) if x.fract() == 0.0 => f64::from(x == 0.0),
            Self::Lanczos(radius) => radius * (PI * x).sin() * (PI * x / radius).sin() / (PI * x).powi(2),
            _ => 1.0 - x,
        }
    }
}

pub(super) const ROUNDINGS: &[&str] =
    &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "floor_unless_shrinking"];
pub(super) const COORDINATES: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

#[derive(Clone, Copy)]
pub(super) struct Filter<'a> {
    pub interpolation: Interpolation<'a>,
    /// One of [`COORDINATES`].
    pub coordinates: &'a str,
    pub antialias: bool,
    pub exclude_outside: bool,
    /// Whether positions are rounded to multiples of 1 / [`TABLE_STEPS`].
    pub snaps_positions: bool,
    /// The value outside a crop.
    pub fill: f64,
}

impl<'a> Filter<'a> {
    pub fn new(interpolation: Interpolation<'a>, coordinates: &'a str) -> Self {
        Self {
            interpolation,
            coordinates,
            antialias: false,
            exclude_outside: false,
            snaps_positions: false,
            fill: 0.0,
        }
    }

    /// Where output `at` lies along the input, unless it is outside a crop.
    fn position(&self, span: &Span, at: f64) -> Option<f64> {
        let (input, output, [start, end]) = (span.input as f64, span.output as f64, span.crop);
        // Multiplying first keeps whole positions whole.
        let unscaled = |at: f64| span.scale.map_or(at * input / output, |scale| at / scale);
        let centred = unscaled(at + 0.5) - 0.5;
        Some(match self.coordinates {
            "align_corners" | "pytorch_half_pixel" if span.output == 1 => 0.0,
            "align_corners" => at * (input - 1.0) / (output - 1.0),
            "asymmetric" => unscaled(at),
            "half_pixel_symmetric" => centred + (input - unscaled(output)) / 2.0,
            "tf_half_pixel_for_nn" => unscaled(at + 0.5),
            "tf_crop_and_resize" => {
                let (at, last) = if span.output == 1 { (1.0, 2.0) } else { (at, output - 1.0) };
                let position = start * (input - 1.0) + at * (end - start) * (input - 1.0) / last;
                return (0.0..=input - 1.0).contains(&position).then_some(position);
            }
            _ => centred,
        })
    }

    /// The input must not be empty.
    pub fn matrix(&self, span: &Span) -> Result<Matrix> {
        let last = (span.input - 1) as f64;
        let shrink = span.scale.unwrap_or(span.output as f64 / span.input as f64).min(1.0);
        let mut matrix = Matrix::new(span.input);
        let widens = self.antialias || matches!(self.interpolation, Interpolation::Area);
        let reach = (2.0 * self.interpolation.radius() / if widens { shrink } else { 1.0 }) as usize;
        let mut terms = try_with_capacity(span.input.min(reach.saturating_add(2)))?;
        for at in 0..span.output {
            terms.clear();
            match (self.position(span, at as f64), self.interpolation) {
                (None, _) => {}
                (Some(position), Interpolation::Nearest(rounding)) => {
                    terms.push((nearest(position, rounding, span, shrink).clamp(0.0, last) as usize, 1.0));
                }
                (_, Interpolation::Area) => self.cover(span, at as f64, &mut terms),
                (Some(mut position), _) => {
                    if self.snaps_positions {
                        position = (position * TABLE_STEPS).round_ties_even() / TABLE_STEPS;
                    }
                    self.weigh(position, last, if self.antialias { shrink } else { 1.0 }, &mut terms)
                }
            }
            matrix.push_row(&terms)?;
        }
        Ok(matrix)
    }

    /// The terms around `position`, of a kernel that is widened by `1 / shrink`.
    fn weigh(&self, position: f64, last: f64, shrink: f64, terms: &mut Vec<(usize, f64)>) {
        let radius = self.interpolation.radius() / shrink;
        for index in (position - radius).floor() as i64 + 1..(position + radius).ceil() as i64 {
            let (distance, source) =
                ((index as f64 - position).abs() * shrink, (index as f64).clamp(0.0, last));
            if !self.exclude_outside || source == index as f64 {
                add_term(terms, source as usize, self.interpolation.weight(distance));
            }
        }
        normalize(terms);
    }

    /// The terms that output `at` covers, each weighed by how much of it is covered.
    fn cover(&self, span: &Span, at: f64, terms: &mut Vec<(usize, f64)>) {
        let corner = usize::from(self.coordinates == "align_corners" && span.input.min(span.output) > 1);
        let [start, end] =
            [at, at + 1.0].map(|edge| edge * (span.input - corner) as f64 / (span.output - corner) as f64);
        for index in start as usize..end.ceil() as usize {
            add_term(terms, index.min(span.input - 1), end.min(index as f64 + 1.0) - start.max(index as f64));
        }
        normalize(terms);
    }
}

/// Sources come in order, and one at an edge may repeat.
fn add_term(terms: &mut Vec<(usize, f64)>, source: usize, weight: f64) {
    match terms.last_mut() {
        _ if weight == 0.0 => {}
        Some((previous, sum)) if *previous == source => *sum += weight,
        _ => terms.push((source, weight)),
    }
}

fn normalize(terms: &mut [(usize, f64)]) {
    let total: f64 = terms.iter().map(|term| term.1).sum();
    terms.iter_mut().for_each(|term| term.1 /= total);
}

fn nearest(position: f64, rounding: &str, span: &Span, shrink: f64) -> f64 {
    // Scales come rounded to float32, so 11 / 1.1 is whole only at that precision.
    let is_rounded = span.scale.is_some() && position < f64::from(1 << 16);
    let position = if is_rounded { f64::from(position as f32) } else { position };
    match rounding {
        "round_prefer_floor" => (position - 0.5).ceil(),
        "round_prefer_ceil" => (position + 0.5).floor(),
        "ceil" => position.ceil(),
        "floor_unless_shrinking" if shrink < 1.0 => position.ceil(),
        _ => position.floor(),
    }
}
