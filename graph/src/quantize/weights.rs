//! Rounding weights to the nearest of their codes.

use ndgraph_ops::Args;
use ndgraph_runtime::{NDArray, fallible::try_vec};
use ndgraph_shape::{DType, Result, ensure};

/// Weights as `dequantize_linear` or `matmul_nbits` takes them. The scales have the dtype that the weights had.
#[derive(Clone)]
pub(super) struct Rounded {
    pub codes: NDArray,
    pub scales: NDArray,
    pub zero_points: NDArray,
}

pub(super) fn cast(array: &NDArray, dtype: DType) -> Result<NDArray> {
    Ok(ndgraph_ops::call("cast", &[array], &Args::new().with("dtype", dtype))?.remove(0))
}

/// The elements in c order.
fn numbers(array: &NDArray) -> Result<Vec<f32>> {
    let numbers = cast(array, DType::Float32)?.to_vec::<f32>()?;
    ensure!(numbers.iter().all(|number| number.is_finite()), Value, "its weights are not all finite");
    Ok(numbers)
}

/// The least and the most of `numbers` and 0.
fn range(numbers: &[f32]) -> [f32; 2] {
    numbers.iter().fold([0.0; 2], |[least, most], &number| [number.min(least), number.max(most)])
}

/// `steps` as scales of `dtype` that are not 0, and the values that those have after rounding.
pub(super) fn scales(mut steps: Vec<f32>, shape: &[usize], dtype: DType) -> Result<(NDArray, Vec<f32>)> {
    // The product of two scales must not vanish either.
    let smallest = if dtype == DType::Float16 { 2f32.powi(-24) } else { 2f32.powi(-60) };
    steps.iter_mut().for_each(|step| *step = step.max(smallest));
    let scales = cast(&NDArray::from_slice(&steps, shape)?, dtype)?;
    numbers(&scales).map(|steps| (scales, steps))
}

/// int8 from -127 to 127, with a scale for each position along `axis`.
pub(super) fn in_bytes(weights: &NDArray, axis: usize) -> Result<Rounded> {
    let (numbers, channels) = (numbers(weights)?, weights.shape()[axis]);
    let run = weights.shape()[axis + 1..].iter().product();
    let mut steps = vec![0f32; channels];
    for (numbers, channel) in numbers.chunks(run).zip((0..channels).cycle()) {
        let [least, most] = range(numbers);
        steps[channel] = steps[channel].max(most.max(-least) / 127.0);
    }
    let ((scales, steps), mut codes) =
        (scales(steps, &[channels], weights.dtype())?, try_vec(0i8, numbers.len())?);
    for ((codes, numbers), step) in codes.chunks_mut(run).zip(numbers.chunks(run)).zip(steps.iter().cycle()) {
        for (code, number) in codes.iter_mut().zip(numbers) {
            *code = (number / step).round_ties_even().clamp(-127.0, 127.0) as i8;
        }
    }
    let zero_points = NDArray::from_slice(&vec![0i8; channels], &[channels])?;
    Ok(Rounded { codes: NDArray::from_slice(&codes, weights.shape())?, scales, zero_points })
}

/// 4-bit codes that span the range of each block of `size` terms of a column.
pub(super) fn in_blocks(matrix: &NDArray, is_transposed: bool, size: usize) -> Result<Rounded> {
    let by_column = if is_transposed { matrix.clone() } else { matrix.permute(&[1, 0])? };
    let (numbers, columns, depth) = (numbers(&by_column)?, by_column.shape()[0], by_column.shape()[1]);
    let (blocks, all_blocks) =
        (depth.div_ceil(size), || numbers.chunks(depth).flat_map(|column| column.chunks(size)));
    let steps = all_blocks().map(range).map(|[least, most]| most / 15.0 - least / 15.0).collect();
    let (scales, steps) = scales(steps, &[columns, blocks], matrix.dtype())?;
    let zero_bytes = blocks.div_ceil(2);
    let (mut codes, mut zero_codes) =
        (try_vec(0u8, steps.len() * size / 2)?, try_vec(0u8, columns * zero_bytes)?);
    for (at, ((block, step), codes)) in all_blocks().zip(steps).zip(codes.chunks_mut(size / 2)).enumerate() {
        let zero = (-range(block)[0] / step).round_ties_even().min(15.0);
        zero_codes[at / blocks * zero_bytes + at % blocks / 2] |= (zero as u8) << (at % blocks % 2 * 4);
        for (term, number) in block.iter().enumerate() {
            let code = ((number / step).round_ties_even() + zero).clamp(0.0, 15.0) as u8;
            codes[term / 2] |= code << (term % 2 * 4);
        }
    }
    Ok(Rounded {
        codes: NDArray::from_slice(&codes, &[columns, blocks, size / 2])?,
        scales,
        zero_points: NDArray::from_slice(&zero_codes, &[columns, zero_bytes])?,
    })
}
