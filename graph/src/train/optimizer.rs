//! The optimisers, their args and their schedules.
//!
//! A step that changes no weight still runs the updaters, with a gradient of zeros and their settings at the values
//! that keep each state as it is. So skipping needs no branch, and the states are updated in place.

use std::f64::consts::PI;

use ndgraph_ops::{Args, FromArg};
use ndgraph_shape::{DType, Result, did_you_mean, ensure, error};

use super::builder::{Builder, Term};

/// The numbers that an arg takes.
#[derive(Clone, Copy)]
struct Range(&'static str, fn(f64) -> bool);

const SHARE: Range = Range("at least 0 and below 1", |number| (0.0..1.0).contains(&number));
const POSITIVE: Range = Range("above 0 and finite", |number| number > 0.0 && number.is_finite());
const NOT_NEGATIVE: Range = Range("at least 0 and finite", |number| number >= 0.0 && number.is_finite());
const LIMIT: Range = Range("above 0", |number| number > 0.0);
const COUNT: Range = Range("a whole number of at least 0", |number| number >= 0.0 && number.fract() == 0.0);
const POSITIVE_COUNT: Range = Range("a whole number above 0", |number| number > 0.0 && number.fract() == 0.0);

/// An input of an updater.
#[derive(Clone, Copy)]
struct UpdaterInput {
    name: &'static str,
    default: f64,
    range: Range,
    /// What it must be in a step that keeps the states.
    idle: Option<f64>,
}

/// The share of a state that is kept.
const fn share(name: &'static str, default: f64) -> UpdaterInput {
    UpdaterInput { name, default, range: SHARE, idle: Some(1.0) }
}

const fn epsilon(default: f64) -> UpdaterInput {
    UpdaterInput { name: "epsilon", default, range: POSITIVE, idle: None }
}

struct OptimizerRule {
    name: &'static str,
    /// `None` for plain momentum, which ND4J has no updater for.
    updater: Option<&'static str>,
    states: &'static [&'static str],
    lr: f64,
    settings: &'static [UpdaterInput],
}

const ADAM: &[UpdaterInput] = &[share("beta1", 0.9), share("beta2", 0.999), epsilon(1e-8)];
/// For the variants that add epsilon to a state.
const ADAM_WITH_FLOOR: &[UpdaterInput] = &[ADAM[0], ADAM[1], UpdaterInput { idle: Some(0.0), ..ADAM[2] }];

const fn rule(
    name: &'static str,
    updater: &'static str,
    states: &'static [&'static str],
    lr: f64,
    settings: &'static [UpdaterInput],
) -> OptimizerRule {
    OptimizerRule { name, updater: Some(updater), states, lr, settings }
}

const RULES: &[OptimizerRule] = &[
    OptimizerRule {
        name: "sgd",
        updater: None,
        states: &["velocity"],
        lr: 1e-3,
        settings: &[share("momentum", 0.0)],
    },
    rule("nesterov", "nesterovs_updater", &["velocity"], 1e-3, &[share("momentum", 0.9)]),
    rule("adam", "adam_updater", &["u", "m"], 1e-3, ADAM),
    rule("adamw", "adam_updater", &["u", "m"], 1e-3, ADAM),
    rule("amsgrad", "ams_grad_updater", &["u", "m", "max_u"], 1e-3, ADAM),
    rule("adamax", "ada_max_updater", &["peak", "m"], 2e-3, ADAM_WITH_FLOOR),
    rule("nadam", "nadam_updater", &["u", "m"], 1e-3, ADAM),
    rule("adabelief", "adabelief_updater", &["belief", "m"], 1e-3, ADAM_WITH_FLOOR),
    rule("rmsprop", "rms_prop_updater", &["u"], 1e-2, &[share("decay", 0.99), epsilon(1e-8)]),
    rule("adagrad", "ada_grad_updater", &["squares"], 1e-2, &[epsilon(1e-10)]),
    rule("adadelta", "ada_delta_updater", &["u", "v"], 1.0, &[share("rho", 0.9), epsilon(1e-6)]),
];

#[derive(Clone, Copy)]
enum RateSchedule {
    Constant,
    Linear { total: f64 },
    Cosine { total: f64 },
    Exponential { steps: f64, rate: f64, is_stepped: bool },
}

/// Reads args, and remembers which were asked for.
struct OptimizerArgs<'a> {
    args: &'a Args,
    known: Vec<&'static str>,
}

impl<'a> OptimizerArgs<'a> {
    fn get<T: FromArg<'a>>(&mut self, name: &'static str, default: Option<T>) -> Result<T> {
        self.known.push(name);
        match self.args.get(name) {
            Some(arg) => arg.parse().map_err(|error| error.context(format_args!("arg `{name}`"))),
            None => default.ok_or_else(|| error!(Value, "its schedule needs the arg `{name}`")),
        }
    }

    fn number(&mut self, name: &'static str, default: Option<f64>, Range(text, holds): Range) -> Result<f64> {
        let number = self.get(name, default)?;
        ensure!(holds(number), Value, "`{name}` must be {text}, not {number}");
        Ok(number)
    }

    fn schedule(&mut self, warmup: f64) -> Result<RateSchedule> {
        Ok(match self.get("schedule", Some("constant"))? {
            "constant" => RateSchedule::Constant,
            kind @ ("linear" | "cosine") => {
                let total = self.number("total_steps", None, POSITIVE_COUNT)?;
                ensure!(
                    total > warmup,
                    Value,
                    "`total_steps` is {total}, but includes {warmup} `warmup_steps`"
                );
                if kind == "linear" { RateSchedule::Linear { total } } else { RateSchedule::Cosine { total } }
            }
            kind @ ("exponential" | "step") => RateSchedule::Exponential {
                steps: self.number("decay_steps", None, POSITIVE_COUNT)?,
                rate: self.number("decay_rate", None, POSITIVE)?,
                is_stepped: kind == "step",
            },
            other => {
                let known = "constant, linear, cosine, exponential, step";
                return Err(error!(Name, "there is no schedule `{other}`, only {known}"));
            }
        })
    }
}

pub(super) struct Optimizer {
    rule: &'static OptimizerRule,
    /// One for each of the rule's settings.
    settings: Vec<f64>,
    lr: f64,
    weight_decay: f64,
    warmup: f64,
    schedule: RateSchedule,
    pub(super) clip_norm: f64,
    pub(super) accumulate: f64,
    pub(super) loss_scale: f64,
    pub(super) loss_scale_steps: f64,
}

/// The scalars that the updates of all weights of one dtype share.
pub(super) struct Shared {
    applies: Term,
    rate: Term,
    /// The updater's inputs after its states.
    settings: Vec<Term>,
}

impl Optimizer {
    pub(super) fn new(name: &str, args: &Args) -> Result<Self> {
        let names = || RULES.iter().map(|rule| rule.name);
        let rule = RULES.iter().find(|rule| rule.name == name).ok_or_else(|| {
            let (all, hint) = (Vec::from_iter(names()).join(", "), did_you_mean(name, names()));
            error!(Name, "there is no optimizer `{name}`, only {all}{hint}")
        })?;
        Self::read(rule, args).map_err(|error| error.context(name))
    }

    fn read(rule: &'static OptimizerRule, args: &Args) -> Result<Self> {
        let mut reader = OptimizerArgs { args, known: Vec::new() };
        let lr = reader.number("lr", Some(rule.lr), NOT_NEGATIVE)?;
        let settings = rule.settings.iter().map(|one| reader.number(one.name, Some(one.default), one.range));
        let settings = settings.collect::<Result<_>>()?;
        let (warmup, usual_decay) =
            (reader.number("warmup_steps", Some(0.0), COUNT)?, if rule.name == "adamw" { 0.01 } else { 0.0 });
        let optimizer = Self {
            rule,
            settings,
            lr,
            warmup,
            schedule: reader.schedule(warmup)?,
            weight_decay: reader.number("weight_decay", Some(usual_decay), NOT_NEGATIVE)?,
            clip_norm: reader.number("clip_norm", Some(f64::INFINITY), LIMIT)?,
            accumulate: reader.number("accumulate", Some(1.0), POSITIVE_COUNT)?,
            loss_scale: reader.number("loss_scale", Some(65536.0), POSITIVE)?,
            loss_scale_steps: reader.number("loss_scale_steps", Some(2000.0), POSITIVE_COUNT)?,
        };
        if let Some((name, _)) = args.iter().find(|(name, _)| reader.known.iter().all(|known| known != name))
        {
            let (all, hint) = (reader.known.join(", "), did_you_mean(name, reader.known));
            return Err(error!(Name, "there is no arg `{name}`, only {all}{hint}"));
        }
        Ok(optimizer)
    }

    /// The learning rate after `updates` updates, in float64.
    fn rate(&self, builder: &mut Builder, updates: &Term) -> Result<Term> {
        let &Self { lr, warmup, schedule, .. } = self;
        builder.formula([updates], |[updates]| {
            let (since, done) = (updates - warmup, |total| ((updates - warmup) / (total - warmup)).min(1.0));
            let factor = match schedule {
                RateSchedule::Constant => updates.constant(1.0),
                RateSchedule::Linear { total } => 1.0 - done(total),
                RateSchedule::Cosine { total } => ((done(total) * PI).cos() + 1.0) * 0.5,
                RateSchedule::Exponential { steps, rate, is_stepped } => updates
                    .constant(rate)
                    .pow(if is_stepped { (since / steps).floor() } else { since / steps }),
            };
            updates.lt(warmup).select(updates / warmup, factor) * lr
        })
    }

    /// `updates` counts the earlier updates, and `applies` says whether this step makes one.
    pub(super) fn shared(
        &self,
        builder: &mut Builder,
        updates: &Term,
        applies: &Term,
        dtype: DType,
    ) -> Result<Shared> {
        let (count, mut settings) = (builder.cast(updates, DType::Float64), Vec::new());
        // The updater leaves the rate to `update`, since AdaDelta's has none and Nesterov's would keep it in its state.
        if !matches!(self.rule.name, "sgd" | "adadelta") {
            settings.push(builder.number(1.0, dtype)?);
        }
        for (setting, &number) in self.rule.settings.iter().zip(&self.settings) {
            let usual = if setting.name == "epsilon" && matches!(self.rule.name, "adam" | "adamw" | "amsgrad")
            {
                // The updater adds epsilon before it corrects for bias, and PyTorch after.
                let beta2 = self.settings[1];
                builder.formula([&count], |[count]| {
                    (1.0 - count.constant(beta2).pow(count + 1.0)).sqrt() * number
                })?
            } else {
                builder.number(number, DType::Float64)?
            };
            let idle = setting.idle;
            let chosen = idle.map(|idle| {
                builder.formula([applies, &usual], |[applies, usual]| applies.select(usual, idle))
            });
            settings.push(builder.cast(&chosen.unwrap_or(Ok(usual))?, dtype));
        }
        settings.extend((self.rule.settings[0].name == "beta1").then(|| updates.clone()));
        let rate = self.rate(builder, &count)?;
        Ok(Shared { applies: applies.clone(), rate: builder.cast(&rate, dtype), settings })
    }

    /// Adds the states and the update of `weight`, whose gradient is `gradient` times the scalar `factor`.
    pub(super) fn update(
        &self,
        builder: &mut Builder,
        Shared { applies, rate, settings }: &Shared,
        (weight, shape): (&Term, &[usize]),
        [gradient, factor]: [&Term; 2],
    ) -> Result<()> {
        let (decay, is_decoupled) = (self.weight_decay, self.rule.name == "adamw");
        let gradient = if decay == 0.0 || is_decoupled {
            builder.formula([applies, factor, gradient], |[applies, factor, g]| {
                applies.select(g * factor, 0.0)
            })?
        } else {
            builder.formula([applies, factor, gradient, weight], |[applies, factor, g, w]| {
                applies.select(g * factor + w * decay, 0.0)
            })?
        };
        let has_states = self.rule.updater.is_some() || self.settings[0] != 0.0;
        let names =
            self.rule.states.iter().filter(|_| has_states).map(|state| format!("{}/{state}", weight.name));
        let states =
            names.map(|name| builder.filled(&name, 0.0, weight.dtype, shape)).collect::<Result<Vec<_>>>()?;
        let direction = match (self.rule.updater, &states[..]) {
            (Some(updater), _) => {
                let outputs = Vec::from_iter((0..=states.len()).map(|_| builder.fresh(weight.dtype)));
                let inputs = Vec::from_iter([&gradient].into_iter().chain(&states).chain(settings));
                builder.node(updater, &inputs, Args::new(), &Vec::from_iter(&outputs));
                states.iter().zip(&outputs[1..]).for_each(|(state, next)| builder.update(state, next));
                outputs[0].clone()
            }
            (None, [velocity]) => {
                let next = builder
                    .formula([velocity, &settings[0], &gradient], |[v, momentum, g]| v * momentum + g)?;
                builder.update(velocity, &next);
                next
            }
            (None, _) => gradient,
        };
        let next =
            builder.formula([applies, rate, &direction, weight], |[applies, rate, direction, w]| {
                applies.select(w - rate * if is_decoupled { direction + w * decay } else { direction }, w)
            })?;
        builder.update(weight, &next);
        Ok(())
    }
}
