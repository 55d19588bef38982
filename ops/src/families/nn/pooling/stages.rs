//! Pooling of channels-last arrays, and its gradients, in stages of two spatial axes.
//!
//! Maxima and means are separable, so a volume is pooled within each plane and then across the planes.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::nn::{
    fold::Terms,
    pool::{self, Pooling, argmax},
    window::{Axis, Window},
};

use crate::{
    families::nn::{folding::fold, window::LARGEST_SIZE},
    prelude::*,
    select::{apply_kernel, widened},
};

#[derive(Debug, PartialEq)]
struct PoolParameters {
    window: Window,
    pooling: Pooling,
}

static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("pool_kernel", "")
        .input(Input::new("x", DTypeSet::FLOAT))
        .shape(|call| {
            let PoolParameters { window, .. } = call.args().parameters()?;
            Ok(ArrayType::new(call.input(0).dtype, &window.output_shape(window.channels)[..]))
        })
        .cpu(|k| {
            let PoolParameters { window, pooling } = k.args().parameters()?;
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => pool::cpu::pool::<T>(window, *pooling, k.read(0)?, k.write(0)?))
        })
        .cuda(|k| {
            let PoolParameters { window, pooling } = k.args().parameters()?;
            // SAFETY: kernels get dense operands, and the input was reshaped to the window's.
            unsafe { pool::cuda::pool(k.launcher(), window, *pooling, k.input(0), k.outputs()[0]) }
        })
        .into()
});

static ARGMAX: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("window_argmax_kernel", "")
        .input(Input::new("x", DTypeSet::FLOAT))
        .shape(|call| {
            let window: &Window = call.args().parameters()?;
            let pixels = window.y.input.saturating_mul(window.x.input);
            ensure!(pixels <= LARGEST_SIZE as usize, Shape, "an image has {pixels} pixels, but the limit is {LARGEST_SIZE}");
            Ok(ArrayType::new(DType::Int32, &window.output_shape(window.channels)[..]))
        })
        .cpu(|k| {
            let window = k.args().parameters()?;
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => argmax::cpu::<T>(window, k.read(0)?, k.write(0)?))
        })
        // SAFETY: kernels get dense operands, and the input was reshaped to the window's.
        .cuda(|k| unsafe { argmax::cuda(k.launcher(), k.args().parameters()?, k.input(0), k.outputs()[0]) })
        .into()
});

/// The gradient of max pooling if `x` is given, and else of average pooling, as one step. It is linear in `dy`, and its
/// own gradient is the pooling again, at the same maxima.
static UNPOOL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("unpool", "")
        .input(Input::new("dy", DTypeSet::FLOAT))
        .input(Input::like("x", 0).optional())
        .shape(|call| {
            let (stages, _) = call.args().parameters::<(Stages, bool)>()?;
            Ok(ArrayType::new(call.input(0).dtype, &stages.input[..]))
        })
        .composite(|scope, call| {
            let (stages, count_padding) = call.args().parameters::<(Stages, bool)>()?;
            Ok([match call.optional_array(1) {
                Some(x) => stages.max_gradient(scope, x, call.array(0)?)?,
                None => stages.average_gradient(scope, *count_padding, call.array(0)?)?,
            }])
        })
        .gradient(|scope, backward| {
            let (&(ref stages, count_padding), upstream) =
                (backward.args().parameters::<(Stages, bool)>()?, backward.upstream(0)?);
            Ok([match backward.optional_array(1) {
                Some(x) => stages.at_maxima(scope, x, &upstream)?,
                None => stages.pool(scope, Pooling::Average { count_padding }, &upstream, None)?,
            }])
        })
        .into()
});

/// One or two stages, each over the result of the one before.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Stages {
    windows: Vec<Window>,
    input: Extents,
    output: Extents,
}

fn input_of(scope: &mut Scope<'_>, window: &Window, x: &NDArray) -> Result<NDArray> {
    scope.reshape(x, &[window.batch, window.y.input, window.x.input, window.channels])
}

fn output_of(scope: &mut Scope<'_>, window: &Window, y: &NDArray) -> Result<NDArray> {
    scope.reshape(y, &window.output_shape(window.channels))
}

fn pool_stage(
    scope: &mut Scope<'_>,
    window: &Window,
    pooling: Pooling,
    x: &NDArray,
    destination: Option<&NDArray>,
) -> Result<NDArray> {
    let (x, args) = (input_of(scope, window, x)?, Args::of(PoolParameters { window: *window, pooling }));
    apply_kernel(scope, &KERNEL, &[Some(&x)], &args, destination)
}

impl Stages {
    /// For two or three `axes` over an array with the extents `input`.
    pub fn new(axes: &[Axis], input: &[usize]) -> Self {
        let (batch, channels) = (input[0], input[input.len() - 1]);
        let windows = match *axes {
            [depth, y, x] => vec![
                Window { batch: batch * depth.input, y, x, channels },
                Window {
                    batch,
                    y: Axis::UNIT,
                    x: depth,
                    channels: y.output.saturating_mul(x.output).saturating_mul(channels),
                },
            ],
            _ => vec![Window { batch, y: axes[0], x: axes[1], channels }],
        };
        let output =
            [batch].into_iter().chain(axes.iter().map(|axis| axis.output)).chain([channels]).collect();
        Self { windows, input: input.into(), output }
    }

    /// It may leave `destination` alone.
    pub fn pool(
        &self,
        scope: &mut Scope<'_>,
        pooling: Pooling,
        x: &NDArray,
        destination: Option<&NDArray>,
    ) -> Result<NDArray> {
        if let [window] = &self.windows[..] {
            return pool_stage(scope, window, pooling, x, destination);
        }
        let wide = widened(scope, x)?;
        let pooled =
            self.windows.iter().try_fold(wide, |x, window| pool_stage(scope, window, pooling, &x, None))?;
        scope.cast(&pooled.reshape(&self.output)?, x.dtype())
    }

    /// For each stage, where its windows' maxima are.
    fn positions(&self, scope: &mut Scope<'_>, x: &NDArray) -> Result<Vec<NDArray>> {
        let is_taken_as_it_is = scope.selector().working_dtype(x.dtype()) == x.dtype();
        let mut x = if is_taken_as_it_is { x.clone() } else { widened(scope, x)? };
        let mut positions = Vec::new();
        for (stage, window) in self.windows.iter().enumerate() {
            if stage > 0 {
                x = pool_stage(scope, &self.windows[stage - 1], Pooling::Max, &x, None)?;
            }
            x = input_of(scope, window, &x)?;
            positions.extend(scope.apply(&ARGMAX, &[Some(&x)], &Args::of(*window), &[])?);
        }
        Ok(positions)
    }

    /// Each maximum's position among the pixels of its image in c order, as int64, or -1 for an empty window.
    pub fn argmax(&self, scope: &mut Scope<'_>, x: &NDArray) -> Result<NDArray> {
        let positions = self.positions(scope, x)?;
        let [within, planes] = &positions[..] else { return scope.cast(&positions[0], DType::Int64) };
        let within = input_of(scope, &self.windows[1], within)?;
        let within = scope.call("gather_elements", &[&within, planes], &Args::new().with("axis", 2))?;
        let plane_len = (self.windows[0].y.input * self.windows[0].x.input) as f64;
        let position = scope.map([planes, &within], |[plane, within]| {
            let position = plane.cast(DType::Int64) * plane_len + within.cast(DType::Int64);
            plane.min(within).ge(0.0).select(position, -1.0)
        })?;
        position.reshape(&self.output)
    }

    /// For each window, the element of `values` where `x` has its maximum, or 0 if the window is empty.
    fn at_maxima(&self, scope: &mut Scope<'_>, x: &NDArray, values: &NDArray) -> Result<NDArray> {
        let by_pixel =
            |shape: &[usize]| [shape[0], shape[1..shape.len() - 1].iter().product(), shape[shape.len() - 1]];
        let positions = self.argmax(scope, x)?;
        let positions = scope.reshape(&positions, &by_pixel(&self.output))?;
        let (values, inside) =
            (scope.reshape(values, &by_pixel(&self.input))?, scope.map([&positions], |[at]| at.max(0.0))?);
        let picked = scope.call("gather_elements", &[&values, &inside], &Args::new().with("axis", 1))?;
        let picked = scope.map([&picked, &positions], |[value, at]| at.ge(0.0).select(value, 0.0))?;
        scope.reshape(&picked, &self.output)
    }

    /// Has `stage` take a gradient back through each window, the last first.
    fn backward(
        &self,
        scope: &mut Scope<'_>,
        dy: &NDArray,
        stage: impl Fn(&mut Scope<'_>, usize, &NDArray) -> Result<NDArray>,
    ) -> Result<NDArray> {
        let mut gradient = widened(scope, dy)?;
        for (number, window) in self.windows.iter().enumerate().rev() {
            let dy = output_of(scope, window, &gradient)?;
            gradient = stage(scope, number, &dy)?;
        }
        scope.cast(&gradient.reshape(&self.input)?, dy.dtype())
    }

    pub fn max_gradient(&self, scope: &mut Scope<'_>, x: &NDArray, dy: &NDArray) -> Result<NDArray> {
        if scope.is_taping() {
            return Ok(scope
                .apply(&UNPOOL, &[Some(dy), Some(x)], &Args::of((self.clone(), false)), &[])?
                .remove(0));
        }
        let positions = self.positions(scope, x)?;
        // With one stage, no sum passes through memory.
        if let [window] = &self.windows[..] {
            let dy = output_of(scope, window, dy)?;
            return fold(scope, [window.y, window.x], Terms::Selected(&dy, &positions[0]), None)?
                .reshape(&self.input);
        }
        self.backward(scope, dy, |scope, number, dy| {
            let Window { y, x, .. } = self.windows[number];
            fold(scope, [y, x], Terms::Selected(dy, &positions[number]), None)
        })
    }

    pub fn average_gradient(
        &self,
        scope: &mut Scope<'_>,
        count_padding: bool,
        dy: &NDArray,
    ) -> Result<NDArray> {
        if scope.is_taping() {
            return Ok(scope
                .apply(&UNPOOL, &[Some(dy)], &Args::of((self.clone(), count_padding)), &[])?
                .remove(0));
        }
        self.backward(scope, dy, |scope, number, dy| {
            let Window { y, x, .. } = self.windows[number];
            let counts = |axis: Axis, shape: &[usize]| {
                let count = |at| Scalar::Float(axis.counted_taps(at, count_padding).max(1) as f64);
                NDArray::from_scalars(dy.dtype(), shape, (0..axis.output).map(count))
            };
            let (rows, columns) = (counts(y, &[y.output, 1, 1])?, counts(x, &[x.output, 1])?);
            let shares = scope.map([dy, &rows, &columns], |[dy, rows, columns]| dy / (rows * columns))?;
            fold(scope, [y, x], Terms::Shared(&shares), None)
        })
    }
}
