//! The fast Fourier transform, as matrix products and maps in float64.
//!
//! A length that has factors is split in two by Cooley and Tukey's method until a matrix product can do each part.
//! A long prime length becomes a convolution of a convenient length, by Bluestein's method.

use std::f64::consts::TAU;

use crate::prelude::*;

/// Up to here, one matrix product is quicker than two and the passes between them.
const LONGEST_DIRECT: usize = 64;

/// Real parts, then imaginary ones.
type Parts = [NDArray; 2];

/// `exp(-2πi * turns / length)`.
fn root(turns: u128, length: usize) -> [f64; 2] {
    let (sin, cos) = (-TAU * (turns % length as u128) as f64 / length as f64).sin_cos();
    [cos, sin]
}

fn table(shape: &[usize], entry: impl Fn(usize) -> [f64; 2]) -> Result<Parts> {
    let len = shape.iter().product();
    let mut parts = (try_with_capacity(len)?, try_with_capacity(len)?);
    parts.extend((0..len).map(|at| <(_, _)>::from(entry(at))));
    let (real, imaginary) = parts;
    Ok([NDArray::from_slice(&real, shape)?, NDArray::from_slice(&imaginary, shape)?])
}

/// The parts of `signals`, which `axis` holds.
fn parts(signals: &NDArray, axis: usize) -> Result<Parts> {
    let mut shape = Extents::from_slice(signals.shape());
    shape.remove(axis);
    Ok([signals.slice(axis, 0..1)?.reshape(&shape)?, signals.slice(axis, 1..2)?.reshape(&shape)?])
}

fn multiply_into(scope: &mut Scope<'_>, product: &Parts, [a, b]: &Parts, [c, d]: &Parts) -> Result<()> {
    scope.map_into(&product[0], [a, b, c, d], |[a, b, c, d]| a * c - b * d)?;
    scope.map_into(&product[1], [a, b, c, d], |[a, b, c, d]| a * d + b * c)
}

fn swapped([real, imaginary]: Parts) -> Parts {
    [imaginary, real]
}

/// The forward transform of `signals`, which are float64 of shape [rows, 2, length]: real parts, then imaginary ones.
///
/// Swapping the parts before and after gives the inverse transform, times the length.
pub(super) fn transform(scope: &mut Scope<'_>, signals: &NDArray) -> Result<NDArray> {
    let length = signals.shape()[2];
    match (2..=length.isqrt()).rfind(|&factor| length.is_multiple_of(factor)) {
        _ if length <= LONGEST_DIRECT => directly(scope, signals),
        Some(factor) => in_two_passes(scope, signals, factor),
        None => by_convolution(scope, signals),
    }
}

fn directly(scope: &mut Scope<'_>, signals: &NDArray) -> Result<NDArray> {
    let (rows, length) = (signals.shape()[0], signals.shape()[2]);
    let roots: Vec<_> = (0..length).map(|turns| root(turns as u128, length)).collect();
    let entry = |at: usize| {
        let (from, to) = (at / (2 * length), at % (2 * length));
        let [cos, sin] = roots[from * to % length];
        [[cos, sin], [-sin, cos]][from / length][to / length]
    };
    let matrix = NDArray::from_slice(&Vec::from_iter((0..4 * length * length).map(entry)), &[2 * length; 2])?;
    let flat = scope.reshape(signals, &[rows, 2 * length])?;
    scope.call("matmul", &[&flat, &matrix], &Args::new())?.reshape(signals.shape())
}

/// Sees each signal as a matrix of `p` rows, and transforms its columns and then its rows.
fn in_two_passes(scope: &mut Scope<'_>, signals: &NDArray, p: usize) -> Result<NDArray> {
    let (rows, length) = (signals.shape()[0], signals.shape()[2]);
    let q = length / p;
    let columns = scope.reshape(signals, &[rows, 2, p, q])?.permute(&[0, 3, 1, 2])?;
    let columns = scope.reshape(&columns, &[rows * q, 2, p])?;
    let columns = transform(scope, &columns)?.reshape(&[rows, q, 2, p])?.permute(&[0, 3, 2, 1])?;
    let twiddles = table(&[p, q], |at| root((at / q * (at % q)) as u128, length))?;
    let turned = scope.allocate(DType::Float64, &[rows, p, 2, q])?;
    multiply_into(scope, &parts(&turned, 2)?, &parts(&columns, 2)?, &twiddles)?;
    let spectra = transform(scope, &turned.reshape(&[rows * p, 2, q])?)?;
    scope.reshape(&spectra.reshape(&[rows, p, 2, q])?.permute(&[0, 2, 3, 1])?, signals.shape())
}

/// Since `jk = (j² + k² - (k - j)²) / 2`, the transform is a convolution with a chirp, between two products with it.
fn by_convolution(scope: &mut Scope<'_>, signals: &NDArray) -> Result<NDArray> {
    let (rows, length) = (signals.shape()[0], signals.shape()[2]);
    let padded = (2 * length - 1).next_power_of_two();
    let chirp_at = |at: usize| root((at as u128).pow(2), 2 * length);
    let chirp = table(&[length], chirp_at)?;
    let filter = table(&[padded], |at| {
        let [cos, sin] = chirp_at(at.min(padded - at));
        [cos / padded as f64, -sin / padded as f64]
    })?;

    // The filter is transformed with the signals, as one more row.
    let factors = scope.allocate(DType::Float64, &[rows + 1, 2, padded])?;
    let own = factors.slice(0, 0..rows)?;
    multiply_into(scope, &parts(&own.slice(2, 0..length)?, 1)?, &parts(signals, 1)?, &chirp)?;
    scope.fill(&own.slice(2, length..padded)?, Scalar::Int(0))?;
    for (part, destination) in filter.iter().zip(parts(&factors.slice(0, rows..rows + 1)?, 1)?) {
        scope.copy_into(part, &destination)?;
    }
    let factors = transform(scope, &factors)?;
    let (own, filter) =
        (parts(&factors.slice(0, 0..rows)?, 1)?, parts(&factors.slice(0, rows..rows + 1)?, 1)?);
    let product = scope.allocate(DType::Float64, &[rows, 2, padded])?;
    multiply_into(scope, &swapped(parts(&product, 1)?), &own, &filter)?;
    let convolved = swapped(parts(&transform(scope, &product)?.slice(2, 0..length)?, 1)?);
    let spectra = scope.allocate(DType::Float64, signals.shape())?;
    multiply_into(scope, &parts(&spectra, 1)?, &convolved, &chirp)?;
    Ok(spectra)
}
