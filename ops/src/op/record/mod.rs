//! The op record: everything about an op, declared once.

mod body;
mod call;
mod describe;
mod dtypes;
mod entries;
mod input;
mod numbers;
mod param;
mod sample;
mod seed;
mod validate;

use std::{any::Any, sync::Arc};

pub(crate) use body::Body;
pub use body::InPlace;
pub use call::{ArrayType, BoundArgs, Call, Types};
pub use dtypes::PartialInput;
pub(crate) use entries::EntryRule;
pub use entries::{Entry, MOST_ENTRIES};
pub use input::{Holds, Input};
pub(crate) use input::{Presence, Tie};
pub use numbers::Typing;
pub use param::Param;
pub(crate) use param::ParamKind;
pub use sample::Sample;
pub(crate) use sample::{Fill, SampleInput};
pub(crate) use seed::Seeding;
pub(crate) use validate::Inferred;

use crate::{
    gradient::{Bp, Derived, Gradient},
    run::Arrays,
};
use ndgraph_shape::{DType, Result};

/// An op's name, inputs, args, shape rule, body and test samples.
///
/// Validation, `ndgraph ops`, the dtype matrix and graphs all read this one record. It needs exactly one body:
/// [`map`](Self::map), [`view`](Self::view), [`composite`](Self::composite), or a kernel given by
/// [`cpu`](Self::cpu), [`cuda_source`](Self::cuda_source) or both.
pub struct Op {
    pub(crate) name: String,
    pub(crate) doc: String,
    pub(crate) aliases: Vec<Alias>,
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<String>,
    pub(crate) params: Vec<Param>,
    pub(crate) body: Body,
    pub(crate) shape: Option<CallFn<Types>>,
    pub(crate) dtypes: Option<CallFn<Vec<DType>>>,
    pub(crate) entry_rule: Option<EntryRule>,
    pub(crate) seeding: Option<Seeding>,
    /// What the graph crate knows of an op that it defines.
    extension: Option<Arc<dyn Any + Send + Sync>>,
    pub(crate) overwrites: Option<usize>,
    pub(crate) is_sized_by_data: bool,
    pub(crate) samples: Vec<Sample>,
    pub(crate) tolerance: f64,
    pub(crate) reads_bits: bool,
    pub(crate) is_gradient_a_surrogate: bool,
    pub(crate) rounds_like_its_input: bool,
    pub(crate) gradient: Gradient,
    pub(crate) bp_forms: Vec<Bp>,
    /// For a derived `_bp` op, its forward.
    pub(crate) derived: Option<Arc<Derived>>,
    /// How many required inputs come last, however many of the optional ones before them a caller leaves out.
    pub(crate) trailing_inputs: usize,
    /// Whether it is a composite that calls an op which runs on the host.
    pub(crate) has_host_parts: bool,
    pub(crate) is_impure: bool,
    halves: Halves,
}

/// What an op is given when a float32 graph runs in a half precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halves {
    /// float32, as written.
    Widened,
    /// Halves, if that is what the ops before it gave. Its results must be about as small as its inputs.
    Accepted,
    /// Always halves, because it is much faster on them.
    Preferred,
}

pub(crate) type CallFn<T> = Box<dyn Fn(&Call<'_>) -> Result<T> + Send + Sync>;
pub(crate) type ComposeFn =
    Box<dyn Fn(&mut crate::run::Scope<'_>, &Call<'_>) -> Result<Arrays> + Send + Sync>;

pub(crate) struct Alias {
    pub(crate) name: String,
    /// The input that callers of this alias pass first.
    pub(crate) leading_input: Option<usize>,
}

impl Op {
    /// An op with no inputs or body yet, and one output named `y`. The first sentence of `doc` is its summary.
    pub fn new(name: impl Into<String>, doc: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            doc: doc.into(),
            aliases: Vec::new(),
            inputs: Vec::new(),
            outputs: vec!["y".into()],
            params: Vec::new(),
            body: Body::Kernel(Default::default()),
            shape: None,
            dtypes: None,
            entry_rule: None,
            seeding: None,
            extension: None,
            overwrites: None,
            is_sized_by_data: false,
            samples: Vec::new(),
            tolerance: 1.0,
            reads_bits: false,
            is_gradient_a_surrogate: false,
            rounds_like_its_input: false,
            gradient: Gradient::OfBody,
            bp_forms: Vec::new(),
            derived: None,
            trailing_inputs: 0,
            has_host_parts: false,
            is_impure: false,
            halves: Halves::Widened,
        }
    }

    /// Adds other names.
    pub fn aliases<const N: usize>(mut self, names: [&str; N]) -> Self {
        self.aliases.extend(names.map(|name| Alias { name: name.into(), leading_input: None }));
        self
    }

    /// Adds a name whose callers pass input `position` first, and the others after it in their order.
    pub(crate) fn alias_leading_with(mut self, name: &str, position: usize) -> Self {
        self.aliases.push(Alias { name: name.into(), leading_input: Some(position) });
        self
    }

    /// Adds the next input.
    pub fn input(mut self, input: Input) -> Self {
        self.inputs.push(input);
        self
    }

    /// Names the outputs. The shape rule may give fewer; if it gives more, the last name is numbered.
    pub fn outputs<const N: usize>(mut self, names: [&str; N]) -> Self {
        self.outputs = names.map(String::from).into();
        self
    }

    #[doc(hidden)]
    pub fn output_names(self, outputs: Vec<String>) -> Self {
        Self { outputs, ..self }
    }

    /// Adds a named arg.
    pub fn arg(mut self, param: Param) -> Self {
        self.params.push(param);
        self
    }

    /// The shape rule: it checks the inputs' shapes and gives each output's dtype and shape. Extents may be
    /// symbolic. A map needs none.
    pub fn shape<T: Into<Types>>(
        mut self,
        rule: impl Fn(&Call<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        self.shape = Some(Box::new(move |call| rule(call).map(Into::into)));
        self
    }

    /// Has a direct call write its first output over input `position`. In a graph the op is still pure.
    #[doc(hidden)]
    pub fn overwrites(mut self, position: usize) -> Self {
        self.overwrites = Some(position);
        self
    }

    /// Says that a composite finds some of its outputs' extents as it runs, with
    /// [`Scope::read_extent`](crate::run::Scope::read_extent). The shape rule gives those as unknown.
    pub fn sized_by_data(mut self) -> Self {
        self.is_sized_by_data = true;
        self
    }

    /// Whether a call waits for the device, to learn its outputs' extents.
    #[doc(hidden)]
    pub fn is_sized_by_data(&self) -> bool {
        self.is_sized_by_data
    }

    /// Adds a case for the dtype matrix, which derives the empty and rank-0 cases from it.
    pub fn sample(mut self, sample: Sample) -> Self {
        self.samples.push(sample);
        self
    }

    /// Scales the dtype matrix's tolerance, for an op whose results gather many roundings.
    pub fn tolerance(mut self, factor: f64) -> Self {
        self.tolerance = factor;
        self
    }

    /// Says what it is given when a float32 graph runs in a half precision.
    #[doc(hidden)]
    pub fn with_halves(self, halves: Halves) -> Self {
        Self { halves, ..self }
    }

    #[doc(hidden)]
    pub fn halves(&self) -> Halves {
        self.halves
    }

    #[doc(hidden)]
    pub fn with_extension(self, extension: Arc<dyn Any + Send + Sync>) -> Self {
        Self { extension: Some(extension), ..self }
    }

    #[doc(hidden)]
    pub fn extension<T: Any>(&self) -> Option<&T> {
        self.extension.as_ref()?.downcast_ref()
    }

    /// Says that the result depends on how values are stored. The dtype matrix then compares it with the CPU's in
    /// the same dtypes, and each pair of dtypes needs only some of the samples to fit.
    pub(crate) fn reads_bits(mut self) -> Self {
        self.reads_bits = true;
        self
    }

    /// Says that it stands for layers that pass values in its first input's dtype. A float32 result of halves then has
    /// the precision of those halves, by which the dtype matrix judges it.
    pub(crate) fn rounding_like_its_input(self) -> Self {
        Self { rounds_like_its_input: true, ..self }
    }

    /// Says that its gradient is not its derivative, so the dtype matrix does not compare the two.
    pub(crate) fn surrogate_gradient(self) -> Self {
        Self { is_gradient_a_surrogate: true, ..self }
    }

    /// The op's own name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it does.
    pub fn doc(&self) -> &str {
        &self.doc
    }

    /// Its other names.
    pub fn alias_names(&self) -> impl Iterator<Item = &str> {
        self.aliases.iter().map(|alias| alias.name.as_str())
    }

    /// The name of output `position`, in a call that has `count` outputs.
    #[doc(hidden)]
    pub fn output_name(&self, position: usize, count: usize) -> String {
        let last = self.outputs.len().saturating_sub(1);
        let name = self.outputs.get(position.min(last)).map_or("y", String::as_str);
        if count > self.outputs.len() && position >= last {
            format!("{name}{}", position - last)
        } else {
            name.into()
        }
    }

    pub(crate) fn required_input_count(&self) -> usize {
        self.inputs.iter().filter(|input| input.presence == Presence::Required).count()
    }

    /// The declaration that covers the input at `position`.
    #[doc(hidden)]
    pub fn input_at(&self, position: usize) -> Option<&Input> {
        self.inputs.get(position).or_else(|| {
            self.inputs.last().filter(|last| matches!(last.presence, Presence::Repeated | Presence::Rest))
        })
    }
}

impl std::fmt::Debug for Op {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Op({})", self.name)
    }
}
