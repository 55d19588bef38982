//! Everything about the inputs of a segment or a piece that its steps depend on.

use ndgraph_kernels::cuda::PACK_BYTES;
use ndgraph_runtime::{Device, NDArray, Scalar};
use ndgraph_shape::{Extents, Order, Result, ShapeInfo, Strides, error};
use smallvec::SmallVec;

use super::{Program, Segment};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Signature(pub(super) Vec<InputSignature>);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum InputSignature {
    /// The layout, and how far the first element is from an aligned address.
    Layout(ShapeInfo, usize),
    /// The elements of shape arithmetic that was done earlier.
    Elements(ShapeInfo, SmallVec<[i128; 4]>),
}

impl Signature {
    pub(crate) fn of(program: &Program, segment: &Segment, inputs: &[&NDArray]) -> Result<Self> {
        // Collecting results would grow the vector again and again, which a decoder's many inputs make slow.
        let mut all = Vec::with_capacity(inputs.len());
        for (&value, array) in segment.inputs.iter().zip(inputs) {
            all.push(match program.is_shape_arithmetic(value) {
                true => InputSignature::elements(array)?,
                false => InputSignature::Layout(array.shape_info().clone(), misalignment(array)),
            });
        }
        Ok(Self(all))
    }

    /// The signature that is `count` steps beyond the last of these, if all their extents and strides move by equal steps.
    pub(crate) fn continued([first, second, third]: [&Self; 3], count: isize) -> Option<Self> {
        let onward = |[a, b, c]: [isize; 3]| {
            let step = c.checked_sub(b).filter(|&step| Some(step) == b.checked_sub(a))?;
            c.checked_add(step.checked_mul(count)?)
        };
        let input = |position: usize| {
            let [(a, _), (b, _), (c, misalignment)] =
                [first.0[position].layout()?, second.0[position].layout()?, third.0[position].layout()?];
            (a.rank() == c.rank() && b.rank() == c.rank()).then_some(())?;
            let extent = |axis| onward([a, b, c].map(|info| info.shape()[axis] as isize))?.try_into().ok();
            let stride = |axis| onward([a, b, c].map(|info| info.strides()[axis]));
            let shape = (0..c.rank()).map(extent).collect::<Option<Extents>>()?;
            let strides = (0..c.rank()).map(stride).collect::<Option<Strides>>()?;
            Some(InputSignature::Layout(ShapeInfo::strided(c.dtype(), &shape, &strides).ok()?, misalignment))
        };
        (0..third.0.len()).map(input).collect::<Option<_>>().map(Self)
    }

    /// The signatures from the shortest of `seen` to the longest, if those are dense and differ in just one length, which
    /// several axes may share.
    pub(crate) fn spanned(seen: &[&Self]) -> Option<impl ExactSizeIterator<Item = Option<Self>> + use<>> {
        let (first, last) = (Self::clone(seen.first()?), seen.last()?);
        let differing = |(own, other): (&InputSignature, &InputSignature)| {
            let (own, other) = (own.layout()?.0.shape(), other.layout()?.0.shape());
            let axes = (0..own.len()).filter(|&axis| own.get(axis) != other.get(axis));
            Some(axes.collect::<SmallVec<[usize; 2]>>())
        };
        let axes = first.0.iter().zip(&last.0).map(differing).collect::<Option<Vec<_>>>()?;
        let (input, axis) =
            axes.iter().enumerate().find_map(|(input, axes)| Some((input, *axes.first()?)))?;
        let length = |signature: &&Self| signature.0[input].layout()?.0.shape().get(axis).copied();
        let lengths = seen.iter().map(length).collect::<Option<Vec<_>>>()?;
        let origin = lengths[0];
        let with_length = move |length: usize| {
            let moved = |(input, axes): (&InputSignature, &SmallVec<[usize; 2]>)| {
                let (info, misalignment) = input.layout()?;
                let mut shape = Extents::from_slice(info.shape());
                for &axis in axes {
                    shape[axis] = shape[axis].checked_add(length)?.checked_sub(origin)?;
                }
                let dense = ShapeInfo::dense(info.dtype(), &shape, Order::C).ok()?;
                Some(InputSignature::Layout(if axes.is_empty() { info.clone() } else { dense }, misalignment))
            };
            first.0.iter().zip(&axes).map(moved).collect::<Option<_>>().map(Self)
        };
        let fit = seen.iter().zip(&lengths).all(|(&own, &length)| with_length(length).as_ref() == Some(own));
        let range = *lengths.iter().min()?..lengths.iter().max()?.checked_add(1)?;
        fit.then(|| range.map(with_length))
    }

    /// Placeholders that have this signature.
    pub(crate) fn stand_ins(&self, device: Device) -> Result<Vec<NDArray>> {
        let placeholder = |input: &InputSignature| {
            let (info, misalignment) =
                input.layout().ok_or_else(|| error!(Value, "a placeholder cannot hold elements"))?;
            stand_in(info, misalignment, device)
        };
        self.0.iter().map(placeholder).collect()
    }
}

impl InputSignature {
    pub(super) fn layout(&self) -> Option<(&ShapeInfo, usize)> {
        if let Self::Layout(info, misalignment) = self { Some((info, *misalignment)) } else { None }
    }

    pub(super) fn elements(array: &NDArray) -> Result<Self> {
        let bits = |element| match element {
            Scalar::Bool(flag) => flag.into(),
            Scalar::Int(number) => number,
            Scalar::Float(number) => i128::from(number.to_bits()),
        };
        Ok(Self::Elements(array.shape_info().clone(), array.to_scalars()?.into_iter().map(bits).collect()))
    }
}

pub(super) fn misalignment(array: &NDArray) -> usize {
    array.byte_offset() % PACK_BYTES
}

/// A placeholder with a buffer of its own, and this layout and misalignment.
pub(super) fn stand_in(info: &ShapeInfo, misalignment: usize, device: Device) -> Result<NDArray> {
    let (reach, dtype) = (info.reach(), info.dtype());
    let first = reach.start.unsigned_abs().next_multiple_of(PACK_BYTES) + misalignment / dtype.size();
    let buffer = ShapeInfo::dense(dtype, &[first + reach.end as usize], Order::C)?;
    NDArray::placeholder(buffer, device).view(info.clone(), first as isize)
}

#[cfg(test)]
mod tests {
    use ndgraph_shape::DType;

    use super::*;

    /// A dense mask, and a cache in a room of 64.
    fn signature(length: usize) -> Signature {
        let mask = ShapeInfo::dense(DType::Int64, &[2, length], Order::C);
        let cache = ShapeInfo::strided(DType::Float16, &[2, length, 8], &[64 * 8, 8, 1]);
        Signature([mask, cache].map(|info| InputSignature::Layout(info.unwrap(), 0)).into())
    }

    #[test]
    fn only_one_dense_length_is_spanned() {
        let request = |[batch, length]: [usize; 2]| {
            let shapes = [[batch, length], [batch, length + 1], [3, 5]];
            let dense = |shape: [usize; 2]| ShapeInfo::dense(DType::Int64, &shape, Order::C).unwrap();
            Signature(shapes.map(|shape| InputSignature::Layout(dense(shape), 0)).into())
        };
        let spanned = |seen: &[Signature; 3]| {
            Signature::spanned(&seen.each_ref()).map(|all| Vec::from_iter(all.flatten()))
        };
        let expected = Vec::from_iter((4..=9).map(|length| request([2, length])));
        assert!(spanned(&[[2, 7], [2, 9], [2, 4]].map(request)) == Some(expected));
        assert!(spanned(&[[2, 7], [3, 9], [2, 4]].map(request)).is_none());
        assert!(spanned(&[7, 9, 4].map(signature)).is_none());
    }

    #[test]
    fn only_equal_steps_are_continued() {
        let two_beyond = |lengths: [usize; 3]| Signature::continued(lengths.map(signature).each_ref(), 2);
        assert!(two_beyond([5, 6, 7]) == Some(signature(9)));
        assert!(two_beyond([30, 25, 20]) == Some(signature(10)));
        assert!(two_beyond([5, 6, 8]).is_none() && two_beyond([9, 6, 3]).is_none());
    }
}
