//! ND4J's calls, translated into calls of registry ops.
//!
//! ND4J names an op by a string, or by a family and a number, and passes its args in positional lists. `rows` says
//! what each position means for the named ops, and `numbered` what each number computes. Direct calls and the
//! SameDiff importer both come through here.

mod codes;
mod conversion;
mod direct;
mod named;
mod numbered;
mod random;
mod rows;
mod translation;

pub use codes::{Family, dtype, hash_of, name_of_hash};
use ndgraph_runtime::{Device, NDArray, Scalar};
use ndgraph_shape::{DType, Result, Shape, bail, error};

use self::translation::Translation;
use crate::{Arg, Args, FromArg};

const FIELDS: [&str; 7] = ["iArgs", "tArgs", "bArgs", "dArgs", "dimensions", "scalar", "seed"];

/// A call as ND4J makes it: an op, and args by position.
#[derive(Clone, Debug)]
pub struct Call {
    op: OpId,
    i_args: Vec<i64>,
    t_args: Vec<f64>,
    b_args: Vec<bool>,
    d_args: Vec<DType>,
    dimensions: Vec<i64>,
    scalar: Option<Scalar>,
    seed: Option<u64>,
    device: Option<Device>,
}

#[derive(Clone, Debug)]
enum OpId {
    Named(String),
    Numbered(Family, i64),
}

/// Where the registry calls of a translation go. Values are handles of the emitter's own.
pub trait Emitter {
    fn dtype(&self, value: usize) -> DType;

    /// `None` if even the rank is open.
    fn shape(&self, value: usize) -> Option<Shape>;

    fn constant_of(&self, value: usize) -> Option<NDArray>;

    fn constant(&mut self, array: NDArray) -> usize;

    /// Calls the op whose own name is `op`. `count` is how many of its outputs are wanted, if not simply all.
    fn call(
        &mut self,
        op: &str,
        inputs: &[Option<usize>],
        args: Args,
        count: Option<usize>,
    ) -> Result<Vec<usize>>;
}

impl Call {
    /// A call of the declarable op with this name or synonym.
    pub fn named(name: impl Into<String>) -> Self {
        Self::new(OpId::Named(name.into()))
    }

    /// A call of a legacy op.
    pub fn numbered(family: Family, number: i64) -> Self {
        Self::new(OpId::Numbered(family, number))
    }

    fn new(op: OpId) -> Self {
        Self {
            op,
            i_args: Vec::new(),
            t_args: Vec::new(),
            b_args: Vec::new(),
            d_args: Vec::new(),
            dimensions: Vec::new(),
            scalar: None,
            seed: None,
            device: None,
        }
    }

    /// Sets the iArgs.
    pub fn i_args(self, values: &[i64]) -> Self {
        Self { i_args: values.into(), ..self }
    }

    /// Sets the tArgs, which are a legacy op's extra params.
    pub fn t_args(self, values: &[f64]) -> Self {
        Self { t_args: values.into(), ..self }
    }

    /// Sets the bArgs. A legacy reduction's first is keepDims.
    pub fn b_args(self, values: &[bool]) -> Self {
        Self { b_args: values.into(), ..self }
    }

    /// Sets the dArgs.
    pub fn d_args(self, dtypes: &[DType]) -> Self {
        Self { d_args: dtypes.into(), ..self }
    }

    /// Sets the axes of a legacy reduction or broadcast.
    pub fn dimensions(self, axes: &[i64]) -> Self {
        Self { dimensions: axes.into(), ..self }
    }

    /// Sets the operand of a legacy scalar op. It may be the second input instead.
    pub fn scalar(self, value: impl Into<Arg>) -> Self {
        Self { scalar: Scalar::from_arg(&value.into()), ..self }
    }

    /// Fixes a random op's numbers. Without a seed, each call draws fresh ones.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Runs on `device`, wherever the inputs are.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// The call that `op` and `args` spell, if `op` is `FAMILY:NUMBER` or one of the args is a positional list.
    #[doc(hidden)]
    pub fn from_args(op: &str, args: &Args) -> Option<Result<Self>> {
        let call = match op.split_once(':') {
            Some((family, number)) => {
                let number = number.parse().map_err(|_| error!(Name, "`{op}` must end in an op's number"));
                family.parse().and_then(|family| Ok(Self::numbered(family, number?)))
            }
            None if FIELDS[..4].iter().any(|list| args.get(list).is_some()) => Ok(Self::named(op)),
            None => return None,
        };
        let add = |call: Self, (name, value)| {
            call.with_field(name, value).map_err(|error| error.context(format_args!("{op}: arg `{name}`")))
        };
        Some(call.and_then(|call| args.iter().try_fold(call, add)))
    }

    fn with_field(self, name: &str, value: &Arg) -> Result<Self> {
        Ok(match name {
            "iArgs" => Self { i_args: value.parse()?, ..self },
            "tArgs" => Self { t_args: value.parse()?, ..self },
            "bArgs" => Self { b_args: value.parse()?, ..self },
            "dArgs" => Self { d_args: value.parse()?, ..self },
            "dimensions" => Self { dimensions: value.parse()?, ..self },
            "scalar" => Self { scalar: Some(value.parse()?), ..self },
            "seed" => self.seed(value.parse()?),
            _ => bail!(Name, "a call by position takes only {}", FIELDS.join(", ")),
        })
    }

    /// Runs it on the device of its inputs, and returns its outputs. An arg that the op does not read is an error.
    pub fn run(&self, inputs: &[&NDArray]) -> Result<Vec<NDArray>> {
        direct::run(self, inputs)
    }

    /// Gives `emitter` the registry calls that it stands for, and returns its first `count` outputs, or all.
    /// Files hold args that nothing reads, which are passed over here as they are in ND4J.
    #[doc(hidden)]
    pub fn translate(
        &self,
        emitter: &mut dyn Emitter,
        inputs: &[Option<usize>],
        count: impl Into<Option<usize>>,
    ) -> Result<Vec<usize>> {
        self.translate_at(&Translation::new(self, emitter, inputs, count.into()))
    }

    fn translate_at(&self, translation: &Translation<'_>) -> Result<Vec<usize>> {
        let outputs = match &self.op {
            OpId::Named(name) => named::translate(translation, name),
            OpId::Numbered(family, number) => numbered::translate(translation, *family, *number),
        };
        translation.first_failure().and(outputs).map_err(|error| self.named_in(error))
    }

    /// `error`, with the op in front unless it starts with that already.
    fn named_in(&self, error: ndgraph_shape::Error) -> ndgraph_shape::Error {
        match &self.op {
            OpId::Named(name) if error.to_string().starts_with(&format!("{name}: ")) => error,
            OpId::Named(name) => error.context(name),
            OpId::Numbered(family, number) => error.context(format_args!("{family} op {number}")),
        }
    }
}
