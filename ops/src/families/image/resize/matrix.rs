//! A sparse matrix that is worked out on the host, and applied along an axis on any device.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::{accumulate::LONGEST_CHAIN, image::resample::Resampling};

use crate::{prelude::*, select::apply_kernel};

/// How many terms of a long row are added at a time.
const PART_LEN: usize = 64;

fn resampling<I, W>(
    x: &[usize],
    y: &[usize],
    [starts, sources]: [I; 2],
    weights: W,
    fill: f64,
) -> Resampling<I, W> {
    Resampling { input: x[1], output: y[1], inner: x[2], starts, sources, weights, fill }
}

/// Resamples the middle one of three axes.
static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("resample_kernel", "")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::new("starts", DTypeSet::INTEGER))
        .input(Input::like("sources", 1))
        .input(Input::like_or_accumulator("weights", 0))
        .arg(Param::float("fill", ""))
        .shape(|call| {
            let [outer, _, inner] = call.dims(0)?;
            Ok(ArrayType::new(call.input(0).dtype, [outer, (call.input(1).shape.extents()?[0] - 1).into(), inner]))
        })
        .cpu(|k| {
            let (x, y, integers) = (k.input(0), k.outputs()[0], [k.read::<i32>(1)?, k.read(2)?]);
            dispatch!(x.dtype(), T in ACCUMULATOR => {
                resampling(x.shape(), y.shape(), integers, k.read::<T>(3)?, k.arg("fill")?).cpu(k.read(0)?, k.write(0)?)
            })
        })
        .cuda(|k| {
            let (x, y) = (k.input(0), k.outputs()[0]);
            let resampling = resampling(x.shape(), y.shape(), [k.input(1), k.input(2)], k.input(3), k.arg("fill")?);
            // SAFETY: kernels get dense operands, and a `Matrix` holds only positions within its input.
            unsafe { resampling.cuda(k.launcher(), x, y) }
        })
        .into()
});

/// Resamples the middle two of four axes, with no array between the passes.
static CPU_PAIR: LazyLock<Arc<Op>> = LazyLock::new(|| {
    let with_matrix = |op: Op, axis: &str| {
        op.input(Input::new(format!("{axis}_starts"), DTypeSet::INTEGER))
            .input(Input::like(format!("{axis}_sources"), 1))
            .input(Input::like_or_accumulator(format!("{axis}_weights"), 0))
    };
    ["row", "column"]
        .into_iter()
        .fold(Op::new("resample_pair_kernel", "").input(Input::new("x", DTypeSet::FLOAT)), with_matrix)
        .arg(Param::float("fill", ""))
        .shape(|call| {
            let ([outer, _, _, inner], [rows], [columns]) = (call.dims(0)?, call.dims(1)?, call.dims(4)?);
            let outputs = |starts: Dim| starts.try_map(|starts| Ok(starts - 1));
            Ok(ArrayType::new(call.input(0).dtype, [outer, outputs(rows)?, outputs(columns)?, inner]))
        })
        .cpu(|k| {
            let (x, y) = (k.input(0).info().shape(), k.outputs()[0].info().shape());
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => {
                let pass = |x: &[usize], y: &[usize], at: usize| -> Result<_> {
                    Ok(resampling(x, y, [k.read::<i32>(at)?, k.read(at + 1)?], k.read::<T>(at + 2)?, k.arg("fill")?))
                };
                pass(&[x[0], x[1], x[2] * x[3]], y, 1)?.cpu_then(&pass(&x[1..], &y[1..], 4)?, k.read(0)?, k.write(0)?)
            })
        })
        .into()
});

/// For each output, some input positions and their weights.
pub(super) struct Matrix {
    input: usize,
    starts: Vec<usize>,
    terms: Vec<(usize, f64)>,
}

impl Matrix {
    pub fn new(input: usize) -> Self {
        Self { input, starts: vec![0], terms: Vec::new() }
    }

    pub fn push_row(&mut self, terms: &[(usize, f64)]) -> Result<()> {
        assert!(terms.iter().all(|term| term.0 < self.input));
        try_reserve(&mut self.terms, terms.len())?;
        self.terms.extend(terms);
        try_push(&mut self.starts, self.terms.len())
    }

    fn rows(&self) -> impl ExactSizeIterator<Item = &[(usize, f64)]> {
        self.starts.windows(2).map(|bounds| &self.terms[bounds[0]..bounds[1]])
    }

    /// How often it repeats each input, if that is all that it does.
    pub fn repetitions(&self) -> Option<usize> {
        let factor = self.rows().len().checked_div(self.input).filter(|&factor| factor > 0)?;
        self.rows().enumerate().all(|(at, row)| row == [(at / factor, 1.0)]).then_some(factor)
    }

    pub fn shrinks(&self) -> bool {
        self.rows().len() < self.input
    }

    /// Whether a row has too many terms to add one after another.
    pub fn has_long_rows(&self) -> bool {
        self.rows().any(|row| row.len() > LONGEST_CHAIN)
    }

    /// Two matrices whose product it is: one gives the sums of parts of each row, and the other adds those.
    fn in_parts(&self) -> Result<[Self; 2]> {
        let count: usize = self.rows().map(|row| row.len().div_ceil(PART_LEN)).sum();
        let (mut parts, mut totals) = (Self::new(self.input), Self::new(count));
        for row in self.rows() {
            let first = parts.rows().len();
            row.chunks(PART_LEN).try_for_each(|part| parts.push_row(part))?;
            let terms: Vec<(usize, f64)> = try_collect((first..parts.rows().len()).map(|part| (part, 1.0)))?;
            totals.push_row(&terms)?;
        }
        Ok([parts, totals])
    }

    pub fn transposed(&self) -> Result<Self> {
        let mut starts = try_vec(0, self.input + 1)?;
        self.terms.iter().for_each(|term| starts[term.0 + 1] += 1);
        (0..self.input).for_each(|source| starts[source + 1] += starts[source]);
        let (mut ends, mut terms) =
            (try_collect(starts.iter().copied())?, try_vec((0, 0.0), self.terms.len())?);
        for (output, row) in self.rows().enumerate() {
            for &(source, weight) in row {
                terms[ends[source]] = (output, weight);
                ends[source] += 1;
            }
        }
        Ok(Self { input: self.rows().len(), starts, terms })
    }

    /// An output with no terms becomes `fill`. Unless `x` holds floats, a row must be a copy of one element.
    pub fn apply(&self, scope: &mut Scope<'_>, x: &NDArray, axis: usize, fill: f64) -> Result<NDArray> {
        let (before, after) = (&x.shape()[..axis], &x.shape()[axis + 1..]);
        let runs = scope.reshape(x, &[before.iter().product(), self.input, after.iter().product()])?;
        let result = if x.dtype().is_float() {
            self.weigh(scope, &runs, fill)?
        } else {
            self.pick(scope, &runs, fill)?
        };
        scope.reshape(&result, &[before, &[self.rows().len()], after].concat())
    }

    /// On the CPU, applies this to `axis` of floats and `next` to the axis after it.
    pub fn apply_with(
        &self,
        next: &Self,
        scope: &mut Scope<'_>,
        x: &NDArray,
        axis: usize,
        fill: f64,
    ) -> Result<NDArray> {
        let (before, after) = (&x.shape()[..axis], &x.shape()[axis + 2..]);
        let runs =
            scope.reshape(x, &[before.iter().product(), self.input, next.input, after.iter().product()])?;
        let arrays = [self.arrays(x.dtype())?, next.arrays(x.dtype())?];
        let inputs: Vec<_> = [&runs].into_iter().chain(arrays.as_flattened()).map(Some).collect();
        let result = apply_kernel(scope, &CPU_PAIR, &inputs, &Args::new().with("fill", fill), None)?;
        scope.reshape(&result, &[before, &[self.rows().len(), next.rows().len()], after].concat())
    }

    /// The starts, sources and weights, as a kernel on `dtype` reads them.
    fn arrays(&self, dtype: DType) -> Result<[NDArray; 3]> {
        let weights = self.terms.iter().map(|term| Scalar::Float(term.1));
        Ok([
            positions(self.starts.iter().copied())?,
            positions(self.terms.iter().map(|term| term.0))?,
            NDArray::from_scalars(dtype.accumulator(), &[self.terms.len()], weights)?,
        ])
    }

    fn weigh(&self, scope: &mut Scope<'_>, runs: &NDArray, fill: f64) -> Result<NDArray> {
        if self.has_long_rows() {
            let [parts, totals] = self.in_parts()?;
            let sums = parts.weigh(scope, runs, 0.0)?;
            return totals.weigh(scope, &sums, fill);
        }
        let [starts, sources, weights] = self.arrays(runs.dtype())?;
        apply_kernel(
            scope,
            &KERNEL,
            &[runs, &starts, &sources, &weights].map(Some),
            &Args::new().with("fill", fill),
            None,
        )
    }

    fn pick(&self, scope: &mut Scope<'_>, runs: &NDArray, fill: f64) -> Result<NDArray> {
        let sources = positions(self.rows().map(|row| row.first().map_or(0, |term| term.0)))?;
        let picked = scope.call("gather", &[runs, &sources], &Args::new().with("axis", 1))?;
        if self.terms.len() == sources.len() {
            return Ok(picked);
        }
        let counts = positions(self.rows().map(<[_]>::len))?.reshape(&[sources.len(), 1])?;
        let fill = NDArray::from_scalars(runs.dtype(), &[], [Scalar::Float(fill)])?;
        scope.map([&picked, &counts, &fill], |[value, count, fill]| count.gt(0.0).select(value, fill))
    }
}

/// The limit on a resized extent keeps these within int32.
fn positions(values: impl Iterator<Item = usize>) -> Result<NDArray> {
    let values = try_collect(values.map(|value| value as i32))?;
    NDArray::from_slice(&values, &[values.len()])
}
