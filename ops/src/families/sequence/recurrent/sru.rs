//! The simple recurrent unit. Its gates read only x, so one product serves all steps, and the time loop is the linear
//! recurrence c = f * c + (1 - f) * z.

use std::sync::{Arc, LazyLock};

use super::{
    cell::blend,
    entry, expect_shape,
    lstm_states::columns,
    sample,
    single_steps::with_inputs,
    time_loop::{History, TimeLoop},
};
use crate::{families::wide::Wide, prelude::*};

const EQUATIONS: &str = "With [z, f, r] = x * w, and the bias's halves added to f and r: \
    c = sigmoid(f) * c + (1 - sigmoid(f)) * z, and h = sigmoid(r) * tanh(c) + (1 - sigmoid(r)) * x.";

/// Runs `state = formula(state, factor, term)` over `[steps, batch, width]` factors and terms.
fn scan(
    scope: &mut Scope<'_>,
    [factors, terms]: [&NDArray; 2],
    initial: Option<&NDArray>,
    is_reversed: bool,
    formula: for<'e> fn([Expr<'e>; 3]) -> Expr<'e>,
) -> Result<History> {
    let shape @ [steps, batch, _] = std::array::from_fn(|axis| factors.shape()[axis]);
    let states = History::new(scope, factors.dtype(), shape, initial, is_reversed)?;
    let mut time_loop = TimeLoop::new(steps, batch, is_reversed);
    let inputs = [states.before()?, factors.clone(), terms.clone()];
    time_loop.map(&inputs, &[states.after()?], |at| vec![formula([at[0], at[1], at[2]])])?;
    time_loop.run(scope).map(|()| states)
}

/// The whole gradient of each step's c, and that of c0. `seeds` reach each c from outside the loop, and `d_last` the
/// last one.
fn unwind(
    scope: &mut Scope<'_>,
    [f, seeds]: [&NDArray; 2],
    d_last: Option<&NDArray>,
) -> Result<[NDArray; 2]> {
    let carried = scan(scope, [f, seeds], d_last, true, |[carried, f, seed]| (carried + seed) * f)?;
    Ok([scope.map([&carried.before()?, seeds], |[carried, seed]| carried + seed)?, carried.last()?])
}

/// c0 and then c at each step, from the activated f.
static STATES: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("sru_states", "")
        .input(Input::new("f", DTypeSet::FLOAT))
        .input(Input::like("z", 0))
        .input(Input::like("c0", 0))
        .shape(|call| {
            call.dims(0).map(|[steps, batch, width]| {
                ArrayType::new(call.input(0).dtype, [steps + 1.into(), batch, width])
            })
        })
        .composite(|scope, call| {
            let inputs = [call.array(0)?, call.array(1)?];
            Ok([scan(scope, inputs, call.optional_array(2), false, |[c, f, z]| blend(f, z, c))?.into_slots()])
        })
        .gradient(|scope, backward| {
            let (f, z, seeds) = (backward.array(0)?, backward.array(1)?, backward.upstream(0)?);
            let c_prev = History::over(backward.result(scope, 0)?, false).before()?;
            let [dc, dc0] = unwind(scope, [f, &History::over(seeds.clone(), false).after()?], None)?;
            let [df, dz] = scope
                .map_many([&dc, &c_prev, f, z], |[dc, c_prev, f, z]| [dc * (c_prev - z), dc - dc * f])?;
            Ok([df, dz, scope.map([&dc0, &entry(&seeds, 0)?], |[carried, seed]| carried + seed)?])
        })
        .into()
});

#[derive(Clone, Copy, PartialEq)]
enum SruForm {
    /// x is `[batch, width]`.
    Cell,
    /// x is `[batch, width, time]`, and w is transposed.
    Layer,
    /// x is `[time, batch, width]`, and the second half of the width runs backwards. The columns of w are z, f and r
    /// for each unit in turn.
    Bidirectional,
}

/// What each step reads, as `[steps, batch, width]` in running order.
struct Gates {
    x: NDArray,
    z: NDArray,
    f: NDArray,
    r: NDArray,
    /// The factor on tanh(c), which broadcasts.
    scale: NDArray,
}

impl SruForm {
    /// Checks x, and the weights, the bias and the first state at `positions`. Gives the shape of a state.
    fn state_shape(self, call: &Call<'_>, [w, bias, c0]: [usize; 3]) -> Result<[Dim; 2]> {
        let state @ [_, width] = match self {
            Self::Cell => call.dims(0)?,
            Self::Layer => call.dims(0).map(|[batch, width, _]| [batch, width])?,
            Self::Bidirectional => call.dims(0).map(|[_, batch, width]| [batch, width])?,
        };
        let is_odd = width.known().is_some_and(|width| width % 2 == 1);
        ensure!(
            self != Self::Bidirectional || !is_odd,
            Shape,
            "two directions cannot share {width} features"
        );
        let sums = width * 3.into();
        expect_shape(call, w, &if self == Self::Layer { [sums, width] } else { [width, sums] })?;
        let row = [1.into(), width * 2.into()];
        expect_shape(call, bias, if call.input(bias).rank() == 2 { &row } else { &row[1..] })?;
        expect_shape(call, c0, &state).map(|()| state)
    }

    /// An array that is shaped like x, as `[steps, batch, width]`.
    fn by_step(self, array: &NDArray) -> Result<NDArray> {
        match self {
            Self::Cell => array.reshape(&[&[1], array.shape()].concat()),
            Self::Layer => array.permute(&[2, 0, 1]),
            Self::Bidirectional => Ok(array.clone()),
        }
    }

    /// The inverse of [`by_step`](Self::by_step), but for a cell's axis of extent 1.
    fn like_x(self, array: NDArray) -> Result<NDArray> {
        if self == Self::Layer { array.permute(&[1, 2, 0]) } else { Ok(array) }
    }

    /// Reverses the steps of the columns that run backwards. It is its own inverse.
    fn reorder(self, scope: &mut Scope<'_>, array: &NDArray) -> Result<NDArray> {
        if self != Self::Bidirectional {
            return Ok(array.clone());
        }
        let halves = columns(array, 2)?;
        let reversed = halves[1].slice(0, Slice::new(None, None, -1))?;
        scope.call("concat", &[&halves[0], &reversed], &Args::new().with("axis", 2))
    }

    /// The columns of z, f and r in a product with the weights.
    fn split(self, sums: &NDArray) -> Result<Vec<NDArray>> {
        match self {
            Self::Bidirectional => (0..3).map(|gate| sums.slice(2, Slice::new(gate, None, 3))).collect(),
            _ => columns(sums, 3),
        }
    }

    /// The weights as `[width, 3 * width]`.
    fn weights(self, w: &NDArray) -> Result<NDArray> {
        w.permute(if self == Self::Layer { &[1, 0] } else { &[0, 1] })
    }

    /// Also gives the masked x, in the order of time.
    fn gates(
        self,
        scope: &mut Scope<'_>,
        [x, w, bias]: [&NDArray; 3],
        mask: Option<&NDArray>,
    ) -> Result<(Gates, NDArray)> {
        let (x, one) = (self.by_step(x)?, NDArray::from_scalars(x.dtype(), &[], [Scalar::Int(1)])?);
        let masked = scope.allocate(x.dtype(), x.shape())?;
        scope.map_into(&masked, [&x, mask.unwrap_or(&one)], |[x, mask]| x * mask)?;
        let sums = scope.call("matmul", &[&masked, &self.weights(w)?], &Args::new())?;
        let (sums, biases) = (self.split(&self.reorder(scope, &sums)?)?, columns(bias, 2)?);
        let [f, r] = scope
            .map_many([&sums[1], &sums[2], &biases[0], &biases[1]], |[f, r, bias_f, bias_r]| {
                [(f + bias_f).sigmoid(), (r + bias_r).sigmoid()]
            })?;
        let scale = mask.filter(|_| self == Self::Bidirectional).cloned().unwrap_or(one);
        Ok((Gates { x: self.reorder(scope, &masked)?, z: sums[0].clone(), f, r, scale }, masked))
    }

    fn run(
        self,
        scope: &mut Scope<'_>,
        [x, w, bias, c0]: [&NDArray; 4],
        mask: Option<&NDArray>,
    ) -> Result<[NDArray; 2]> {
        let Gates { x, z, f, r, scale } = self.gates(scope, [x, w, bias], mask)?.0;
        let c =
            History::over(scope.apply(&STATES, &[&f, &z, c0].map(Some), &Args::new(), &[])?.remove(0), false)
                .after()?;
        let h = scope.map([&r, &x, &c, &scale], |[r, x, c, scale]| blend(r, x, c.tanh() * scale))?;
        Ok([self.like_x(self.reorder(scope, &h)?)?, self.like_x(self.reorder(scope, &c)?)?])
    }

    /// The `_bp` ops take c from their caller, so they are not derived from the forward.
    fn gradients(self, scope: &mut Scope<'_>, inputs: &Wide) -> Result<[NDArray; 4]> {
        let ([x, w, bias, c0, c, d_last, dh], mask) = (inputs.first()?, inputs.optional(7));
        let (Gates { x, z, f, r, scale }, masked) = self.gates(scope, [x, w, bias], mask)?;
        let (c, dh) = (self.reorder(scope, &self.by_step(c)?)?, self.reorder(scope, &self.by_step(dh)?)?);
        let [seeds, dr, d_highway] = scope.map_many([&dh, &c, &r, &x, &scale], |[dh, c, r, x, scale]| {
            let y = c.tanh();
            [dh * r * scale * (1.0 - y * y), dh * (y * scale - x) * (r - r * r), dh - dh * r]
        })?;
        let [dc, dc0] = unwind(scope, [&f, &seeds], Some(d_last))?;
        let slots = scope.call("concat", &[&Self::Cell.by_step(c0)?, &c], &Args::new().with("axis", 0))?;
        let [dz, df] = scope
            .map_many([&dc, &History::over(slots, false).before()?, &f, &z], |[dc, c_prev, f, z]| {
                [dc - dc * f, dc * (c_prev - z) * (f - f * f)]
            })?;

        let d_sums = scope.allocate(x.dtype(), &[x.shape()[0], x.shape()[1], 3 * x.shape()[2]])?;
        for (part, place) in [&dz, &df, &dr].into_iter().zip(self.split(&d_sums)?) {
            scope.copy_into(part, &place)?;
        }
        let (d_sums, d_highway) = (self.reorder(scope, &d_sums)?, self.reorder(scope, &d_highway)?);
        let through_w =
            scope.call("matmul", &[&d_sums, &self.weights(w)?], &Args::new().with("transpose_y", true))?;
        let dx =
            scope.map([&through_w, &d_highway, mask.unwrap_or(&scale)], |[a, b, mask]| (a + b) * mask)?;
        let factors = match self {
            Self::Layer => [d_sums.permute(&[1, 2, 0])?, masked.permute(&[1, 0, 2])?],
            _ => [masked.permute(&[0, 2, 1])?, d_sums],
        };
        let dw = scope.call("matmul", &factors.each_ref(), &Args::new())?;
        let d_gates = scope.call("concat", &[&df, &dr], &Args::new().with("axis", 2))?;
        Ok([
            self.like_x(dx)?,
            dw,
            scope.call("reduce_sum", &[&d_gates], &Args::new().with("axes", [0, 1]))?,
            dc0,
        ])
    }

    /// The shapes of x and w in a layer's samples, whose states are `[2, 4]`.
    fn sample_shapes(self) -> [&'static [usize]; 2] {
        if self == Self::Layer { [&[2, 4, 3], &[12, 4]] } else { [&[3, 2, 4], &[4, 12]] }
    }

    fn layer(self, name: &str, summary: &str) -> Op {
        let [x, w] = self.sample_shapes();
        let plain = sample(&[x, w, &[8], &[2, 4]]);
        with_inputs(Op::new(name, format!("{summary} {EQUATIONS}")), &["w", "bias", "c0"])
            .input(Input::like("mask", 0).optional())
            .outputs(["h", "c"])
            .shape(move |call| {
                expect_shape(call, 4, &self.state_shape(call, [1, 2, 3])?)?;
                Ok(vec![call.input(0).clone(); 2])
            })
            .wide_composite(move |scope, _, inputs| self.run(scope, inputs.first()?, inputs.optional(4)))
            .sample(plain.clone())
            .sample(plain.uniform(&[2, 4], 0.0, 2.0))
    }

    fn bp(self, name: &str, first_axis: &str) -> Op {
        let doc = format!(
            "The gradients of {name}, from its c and the gradients of its last c and of h. As in ND4J, dw has one matrix \
             for each {first_axis}, and their sum is the gradient of w."
        );
        let [x, w] = self.sample_shapes();
        with_inputs(Op::new(format!("{name}_bp"), doc), &["w", "bias", "c0", "c", "d_last_c", "dh"])
            .input(Input::like("mask", 0).optional())
            .outputs(["dx", "dw", "dbias", "dc0"])
            .shape(move |call| {
                let (x, state) = (call.input(0), self.state_shape(call, [1, 2, 3])?);
                let shapes: [&[Dim]; 4] = [&x.shape, &state, &x.shape, &state];
                (4..).zip(shapes).try_for_each(|(position, shape)| expect_shape(call, position, shape))?;
                let dw = ArrayType::new(x.dtype, &[&x.shape[..1], &call.input(1).shape[..]].concat()[..]);
                Ok([x.clone(), dw, call.input(2).clone(), call.input(3).clone()])
            })
            .wide_composite(move |scope, _, inputs| self.gradients(scope, inputs))
            .without_gradient()
            .sample(sample(&[x, w, &[8], &[2, 4], x, &[2, 4], x, &[2, 4]]))
    }
}

declare_ops![
    with_inputs(Op::new("sru_cell", format!("One step of a simple recurrent unit. {EQUATIONS}")), &["c_prev", "w", "bias"])
        .aliases(["sruCell"])
        .outputs(["h", "c"])
        .shape(|call| SruForm::Cell.state_shape(call, [2, 3, 1]).map(|_| vec![call.input(0).clone(); 2]))
        .wide_composite(|scope, _, inputs| inputs.first().and_then(|[x, c, w, bias]| SruForm::Cell.run(scope, [x, w, bias, c], None)))
        .sample(sample(&[&[2, 5], &[2, 5], &[5, 15], &[10]])),
    SruForm::Layer.layer(
        "sru",
        "A simple recurrent unit over x of shape [batch, features, time]. w is stored transposed, as \
         [3 * features, features], and `mask` scales x at every step.",
    ),
    SruForm::Layer.bp("sru", "sequence"),
    SruForm::Bidirectional.layer(
        "sru_bi",
        "A simple recurrent unit over x of shape [time, batch, features], in which the second half of the features \
         runs backwards. The columns of w are z, f and r for each feature in turn. `mask` scales x and tanh(c).",
    ),
    SruForm::Bidirectional.bp("sru_bi", "step"),
];
