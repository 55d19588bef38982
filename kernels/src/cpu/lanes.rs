//! Folds over a fixed number of lanes. They vectorise, and give the same bits on every instruction set.

use super::Real;

/// Enough independent chains to hide the latency of an addition.
const LANES: usize = 32;

/// Combines `term(value)` over `values`, starting each lane from `identity`.
#[inline(always)]
pub fn fold<T: Copy>(values: &[T], identity: T, term: impl Fn(T) -> T, combine: impl Fn(T, T) -> T) -> T {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut total = identity;
    if !groups.is_empty() {
        let mut lanes = [identity; LANES];
        for group in groups {
            for lane in 0..LANES {
                lanes[lane] = combine(lanes[lane], term(group[lane]));
            }
        }
        // Seeing the narrow end of the tree below, the compiler would give the loop vectors of two lanes.
        let lanes = std::hint::black_box(lanes);
        let quarter = |lane| {
            combine(combine(lanes[lane], lanes[lane + 8]), combine(lanes[lane + 16], lanes[lane + 24]))
        };
        let eight: [T; 8] = std::array::from_fn(quarter);
        let four: [T; 4] = std::array::from_fn(|lane| combine(eight[lane], eight[lane + 4]));
        total = combine(combine(four[0], four[2]), combine(four[1], four[3]));
    }
    for &value in rest {
        total = combine(total, term(value));
    }
    total
}

/// The sum of `term(value)` over `values`. Blocks are added in float64, so that long rows stay accurate.
#[inline(always)]
pub fn sum_of<T: Real>(values: &[T], term: impl Fn(T) -> T + Copy) -> T {
    let mut total = 0.0;
    for block in values.chunks(128 * LANES) {
        total += fold(block, T::zero(), term, |a, b| a + b).as_f64();
    }
    T::of(total)
}

/// The largest value that is not NaN, or -inf.
#[inline(always)]
pub fn max_ignoring_nan<T: Real>(values: &[T]) -> T {
    fold(values, T::neg_infinity(), |value| value, |best, value| if value > best { value } else { best })
}

/// `std::array::from_fn` for hot loops. That one is not always inlined, and then is not vectorised.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "an iterator would be one more thing to inline")]
pub fn each<T: Copy + Default, const N: usize>(element: impl Fn(usize) -> T) -> [T; N] {
    let mut all = [T::default(); N];
    for lane in 0..N {
        all[lane] = element(lane);
    }
    all
}
