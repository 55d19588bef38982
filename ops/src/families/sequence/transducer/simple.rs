//! `simple_transducer_loss`, whose logits are `am[t] + lm[u]` (Kuang and others, "Pruned RNN-T", 2022).
//!
//! With A = exp(am) and G = exp(lm), the cells' normalisers are the product A·Gᵀ, and the gradients are two more products.

use super::{
    edges::{Transcripts, by_edge, check_lattices, with_small_transcripts, with_transcripts},
    lattice::amount,
};
use crate::{families::sequence::sequence_loss::check_per_item, prelude::*, record::BoundArgs};

const LABELS: usize = 2;

/// The shares of the joint's, the predictor's and the encoder's log-probabilities in an edge's weight.
#[derive(Clone, Copy)]
struct Scales {
    joint: f64,
    lm: f64,
    am: f64,
}

fn scales(args: BoundArgs<'_>) -> Result<Scales> {
    let (lm, am) = (amount(args, "lm_scale")?, amount(args, "am_scale")?);
    ensure!(
        lm + am <= 1.0,
        Value,
        "`lm_scale` is {lm} and `am_scale` is {am}, but their sum must be at most 1"
    );
    Ok(Scales { joint: 1.0 - (lm + am), lm, am })
}

fn sum(scope: &mut Scope<'_>, x: &NDArray, axes: &[usize]) -> Result<NDArray> {
    scope.call("reduce_sum", &[x], &Args::new().with("axes", axes).with("keep_dims", true))
}

/// Scores for each frame or each step, in the accumulator's dtype.
struct Side {
    /// Less the largest in each row, which changes no log-probability.
    shifted: NDArray,
    exps: NDArray,
}

impl Side {
    /// Rows that are not `valid` count as zeros, so that what padding holds cannot reach a product.
    fn new(scope: &mut Scope<'_>, x: &NDArray, valid: Option<&NDArray>) -> Result<Self> {
        let wide = x.dtype().accumulator();
        let x = match valid {
            Some(valid) => scope.map([x, valid], |[x, valid]| valid.select(x.cast(wide), 0.0))?,
            None => scope.cast(x, wide)?,
        };
        let largest =
            scope.call("reduce_max", &[&x], &Args::new().with("axes", [2]).with("keep_dims", true))?;
        let [shifted, exps] = scope.map_many([&x, &largest], |[x, largest]| {
            let shifted = x - largest.ne(f64::NEG_INFINITY).select(largest, 0.0);
            [shifted, shifted.exp()]
        })?;
        Ok(Self { shifted, exps })
    }
}

/// What both passes start from.
struct Simple<'a> {
    transcripts: Transcripts<'a>,
    scales: Scales,
    am: Side,
    lm: Side,
    /// `[B, T, U + 1]`: A·Gᵀ.
    products: NDArray,
    /// The least normal number, which keeps a sum that underflows from being 0.
    tiny: f64,
}

/// The encoder's own distribution weighs A by `prior`, the mean of the predictor's over all its rows.
struct Acoustic {
    lm_probs: NDArray,
    /// `[1, 1, V]`.
    prior: NDArray,
    /// `[B, T, 1]`: each frame's sum of A times the prior.
    totals: NDArray,
}

impl<'a> Simple<'a> {
    fn new(scope: &mut Scope<'_>, call: &Call<'a>) -> Result<Self> {
        let (am, lm, scales) = (call.array(0)?, call.array(1)?, scales(call.args())?);
        let transcripts = Transcripts::read(scope, call, LABELS, am.shape()[2])?;
        let am = Side::new(scope, am, Some(&transcripts.valid_frames))?;
        let lm = Side::new(scope, lm, (scales.am == 0.0).then_some(&transcripts.valid_steps))?;
        let products = scope.call("matmul", &[&am.exps, &lm.exps], &Args::new().with("transpose_y", true))?;
        let tiny =
            if products.dtype() == DType::Float64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
        Ok(Self { transcripts, scales, am, lm, products, tiny })
    }

    fn per_lm_row(&self) -> f64 {
        1.0 / (self.transcripts.next.len().max(1) as f64)
    }

    fn lm_probs(&self, scope: &mut Scope<'_>) -> Result<NDArray> {
        let totals = sum(scope, &self.lm.exps, &[2])?;
        scope.map([&self.lm.exps, &totals], |[exp, total]| exp / (total + self.tiny))
    }

    fn acoustic(&self, scope: &mut Scope<'_>) -> Result<Acoustic> {
        let lm_probs = self.lm_probs(scope)?;
        let summed = sum(scope, &lm_probs, &[0, 1])?;
        let prior = scope.map([&summed], |[summed]| summed * self.per_lm_row() + self.tiny)?;
        let weighed = scope.map([&self.am.exps, &prior], |[exp, prior]| exp * prior)?;
        Ok(Acoustic { totals: sum(scope, &weighed, &[2])?, lm_probs, prior })
    }

    /// The parts of a class's weight that depend only on the frame, and only on the step.
    fn terms(&self, scope: &mut Scope<'_>) -> Result<[NDArray; 2]> {
        let (Scales { lm: lm_scale, am: am_scale, .. }, tiny) = (self.scales, self.tiny);
        let (mut by_frame, mut by_step) = (self.am.shifted.clone(), self.lm.shifted.clone());
        if lm_scale + am_scale > 0.0 {
            let totals = sum(scope, &self.lm.exps, &[2])?;
            by_step = scope.map([&by_step, &totals], |[lm, total]| {
                lm * (1.0 - am_scale) - (total + tiny).log() * lm_scale
            })?;
            by_frame = scope.map([&by_frame], |[am]| am * (1.0 - lm_scale))?;
        }
        if am_scale > 0.0 {
            let Acoustic { prior, totals, .. } = self.acoustic(scope)?;
            by_frame = scope.map([&by_frame, &prior, &totals], |[am, prior, total]| {
                am + (prior.log() - total.log()) * am_scale
            })?;
        }
        Ok([by_frame, by_step])
    }

    fn edges(&self, scope: &mut Scope<'_>) -> Result<NDArray> {
        let ([by_frame, by_step], Transcripts { next, blank, .. }) = (self.terms(scope)?, &self.transcripts);
        let [batch, frames, steps] = std::array::from_fn(|axis| self.products.shape()[axis]);
        let (row, last_axis) = ([batch, 1, steps], Args::new().with("axis", 2));
        let of_frames = next.reshape(&row)?.broadcast_to(self.products.shape())?;
        let labels = [
            scope.call("gather_elements", &[&by_frame, &of_frames], &last_axis)?,
            scope.call("gather_elements", &[&by_step, &next.reshape(&[batch, steps, 1])?], &last_axis)?,
        ];
        let blanks = [by_frame.slice(2, *blank..blank + 1)?, by_step.slice(2, *blank..blank + 1)?];
        let edges = scope.allocate(self.products.dtype(), &[batch, frames, steps, 2])?;
        for (edge, [by_frame, by_step]) in by_edge(&edges)?.iter().zip([blanks, labels]) {
            let by_step = scope.reshape(&by_step, &row)?;
            scope.map_into(edge, [&by_frame, &by_step, &self.products], |[by_frame, by_step, product]| {
                by_frame + by_step - (product + self.tiny).log() * self.scales.joint
            })?;
        }
        Ok(edges)
    }

    /// The losses, and if `with_occupancies` those of the blanks and of the labels.
    fn losses(&self, scope: &mut Scope<'_>, with_occupancies: bool) -> Result<Vec<NDArray>> {
        let edges = self.edges(scope)?;
        let mut outputs = self.transcripts.sum_paths(scope, &edges, with_occupancies, 0.0)?;
        if let Some(slopes) = outputs.split_off(1).pop() {
            let [blanks, labels] = by_edge(&slopes)?;
            outputs.extend(scope.map_many([&blanks, &labels], |slopes| slopes.map(|slope| slope.abs()))?);
        }
        Ok(outputs)
    }

    /// By `am` and by `lm`, in the accumulator's dtype.
    fn gradients(
        &self,
        scope: &mut Scope<'_>,
        call: &Call<'_>,
        dloss: &NDArray,
        [blanks, labels]: [&NDArray; 2],
    ) -> Result<[NDArray; 2]> {
        let (Self { am, lm, scales, transcripts, .. }, none) = (self, Args::new());
        let (wide, boost) = (self.products.dtype(), 1.0 + amount(call.args(), "fastemit_lambda")?);
        let [batch, steps, classes] = std::array::from_fn(|axis| lm.exps.shape()[axis]);
        let dloss = scope.reshape(dloss, &[batch, 1, 1])?;
        let [blanks, labels, shares] =
            scope.map_many([blanks, labels, &dloss, &self.products], |[blank, label, dloss, product]| {
                // Products with subnormal numbers are slow. Each frame's and step's occupancies sum to 1 or more, so one
                // this small is lost in rounding.
                let [blank, label] = [blank, label]
                    .map(|used| (!used.lt(self.tiny.sqrt())).select(used * dloss.cast(wide), 0.0));
                let label = label * boost;
                [blank, label, (blank + label) * scales.joint / (product + self.tiny)]
            })?;
        let is_next = scope.call(
            "onehot",
            &[&transcripts.next],
            &Args::new().with("depth", classes).with("dtype", wide),
        )?;
        // No label leads on from the last step.
        let is_blank = is_next.slice(1, steps - 1..steps)?;

        let frame_blanks = sum(scope, &blanks, &[2])?;
        let (spread, picked) = (
            scope.call("matmul", &[&shares, &lm.exps], &none)?,
            scope.call("matmul", &[&labels, &is_next], &none)?,
        );
        let mut dam = scope.map(
            [&am.exps, &spread, &picked, &frame_blanks, &is_blank],
            |[exp, spread, picked, blanks, is_blank]| {
                exp * spread - (picked + blanks * is_blank) * (1.0 - scales.lm)
            },
        )?;

        let mut by_step = |uses: &NDArray| sum(scope, uses, &[1])?.permute(&[0, 2, 1]);
        let (step_blanks, step_labels) = (by_step(&blanks)?, by_step(&labels)?);
        let spread = scope.call("matmul", &[&shares, &am.exps], &Args::new().with("transpose_x", true))?;
        let picked = scope.map(
            [&step_blanks, &is_blank, &step_labels, &is_next],
            |[blanks, is_blank, labels, is_next]| blanks * is_blank + labels * is_next,
        )?;
        let mut dlm = scope.map([&lm.exps, &spread, &picked], |[exp, spread, picked]| {
            exp * spread - picked * (1.0 - scales.am)
        })?;

        if scales.lm > 0.0 {
            let probs = self.lm_probs(scope)?;
            dlm = scope.map([&dlm, &probs, &step_blanks, &step_labels], |[dlm, prob, blanks, labels]| {
                dlm + prob * (blanks + labels) * scales.lm
            })?;
        }
        if scales.am > 0.0 {
            let (Acoustic { lm_probs, prior, totals }, frame_labels) =
                (self.acoustic(scope)?, sum(scope, &labels, &[2])?);
            let spread = scope.map(
                [&am.exps, &prior, &totals, &frame_blanks, &frame_labels],
                |[exp, prior, total, blanks, labels]| exp * prior / total * (blanks + labels),
            )?;
            dam = scope.map([&dam, &spread], |[dam, spread]| dam + spread * scales.am)?;
            // The gradient by the prior goes on through the softmax of every row of `lm`.
            let (spread, picked) = (sum(scope, &spread, &[0, 1])?, sum(scope, &picked, &[0, 1])?);
            let terms =
                scope.map([&spread, &picked, &lm_probs, &prior], |[spread, picked, prob, prior]| {
                    prob / prior * (spread - picked) * (scales.am * self.per_lm_row())
                })?;
            let totals = sum(scope, &terms, &[2])?;
            dlm = scope.map([&dlm, &terms, &lm_probs, &totals], |[dlm, term, prob, total]| {
                dlm + term - prob * total
            })?;
        }
        Ok([dam, dlm])
    }
}

fn gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<[NDArray; 2]> {
    let is_unused = backward.optional_upstream(1).is_none() && backward.optional_upstream(2).is_none();
    ensure!(is_unused, Unsupported, "the occupancies have no gradient of their own");
    ensure!(!scope.is_taping(), Unsupported, "it has no second derivative");
    let (simple, dloss) = (Simple::new(scope, backward)?, backward.upstream(0)?);
    if let Some(occupancies) = backward.optional_result(1).zip(backward.optional_result(2)) {
        return simple.gradients(scope, backward, &dloss, occupancies.into());
    }
    let results = simple.losses(scope, true)?;
    simple.gradients(scope, backward, &dloss, [&results[1], &results[2]])
}

fn simple_op(name: &str, doc: &str) -> Op {
    with_transcripts(Op::new(name, doc).input(Input::new("am", DTypeSet::FLOAT)).input(Input::like("lm", 0)))
        .arg(Param::float("lm_scale", "Smoothing: the share of the log-probabilities that lm gives alone.").default(0.0))
        .arg(
            Param::float(
                "am_scale",
                "Smoothing: the share of those that am gives with a prior, the mean distribution of all rows of lm.",
            )
            .default(0.0),
        )
}

/// Checks a call, and gives the type of an occupancy.
fn occupancy_type(call: &Call<'_>) -> Result<ArrayType> {
    let classes = call.dims::<3>(0)?[2].unify(call.dims::<3>(1)?[2], "the classes of `am` and of `lm`")?;
    scales(call.args())?;
    Ok(ArrayType::new(call.input(0).dtype.accumulator(), check_lattices(call, LABELS, classes)?))
}

/// The gradient, from the occupancies that the forward op gave.
pub(super) fn from_occupancies() -> Op {
    simple_op("simple_transducer_loss_bp_from_occupancies", "")
        .input(Input::like_or_accumulator("dloss", 0))
        .input(Input::like_or_accumulator("blank_occupancy", 0))
        .input(Input::like_or_accumulator("label_occupancy", 0))
        .outputs(["dam", "dlm"])
        .shape(|call| {
            let wanted = occupancy_type(call)?;
            check_per_item(call, wanted.shape[0], &[5])?;
            ensure!(
                *call.input(6) == wanted && *call.input(7) == wanted,
                Shape,
                "the occupancies must be {wanted}"
            );
            Ok([call.input(0).clone(), call.input(1).clone()])
        })
        .composite(|scope, call| {
            let [dam, dlm] = Simple::new(scope, call)?.gradients(
                scope,
                call,
                call.array(5)?,
                [call.array(6)?, call.array(7)?],
            )?;
            Ok([scope.cast(&dam, call.input(0).dtype)?, scope.cast(&dlm, call.input(0).dtype)?])
        })
}

fn small() -> Sample {
    with_small_transcripts(Sample::new().random(&[3, 5, 6]).random(&[3, 4, 6]))
}

declare_ops![
    simple_op(
        "simple_transducer_loss",
        "The RNN-T loss of each item for the logits am[b, t] + lm[b, u], which are never stored. am is [B, T, C] and lm is \
         [B, U, C]. An occupancy, [B, T, U], is the probability that a path takes a cell's blank or its label.",
    )
    .arg(Param::bool("with_grad", "Whether the occupancies are outputs too.").default(true))
    .outputs(["losses", "blank_occupancy", "label_occupancy"])
    .shape(|call| {
        let occupancy = occupancy_type(call)?;
        let losses = ArrayType::new(occupancy.dtype, [occupancy.shape[0]]);
        Ok(if call.arg("with_grad")? { vec![losses, occupancy.clone(), occupancy] } else { vec![losses] })
    })
    .composite(|scope, call| Simple::new(scope, call)?.losses(scope, call.arg("with_grad")?))
    .gradient(gradient)
    .bp_with(Bp::new().keeping_halves())
    .sample(small())
    .sample(small().arg("lm_scale", 0.25).arg("am_scale", 0.125).arg("delay_penalty", 0.125))
    .sample(small().arg("lm_scale", 0.25).arg("topology", "modified").arg("with_grad", false))
];
