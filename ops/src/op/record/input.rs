//! Declarations of inputs.

use ndgraph_shape::DTypeSet;

use super::BoundArgs;

/// One input of an op: its name, the dtypes that it accepts and how it is used.
#[derive(Clone, Debug)]
pub struct Input {
    pub(crate) name: String,
    pub(crate) dtypes: DTypeSet,
    pub(crate) tie: Tie,
    pub(crate) presence: Presence,
    usage: InputUsage,
    pub(crate) strided: bool,
    pub(crate) has_any_dtypes: bool,
    pub(crate) is_reparameterized: bool,
    pub(crate) holds: Holds,
}

/// What kind of value an input takes. Only graphs have lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holds {
    Array,
    List,
    Either,
}

/// How an input's dtype relates to the dtype of an earlier input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tie {
    Free,
    Same(usize),
    SameOrAccumulator(usize),
    Promotes(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Required,
    Optional,
    /// One or more, all of one dtype.
    Repeated,
    /// Any number, of any dtypes, and any of them absent.
    Rest,
}

#[derive(Clone, Copy, Debug)]
enum InputUsage {
    Data,
    ShapeOnly,
    Host,
    /// Data, and read on the host too when the function says so.
    DataAndHostIf(fn(BoundArgs<'_>) -> bool),
}

impl Input {
    /// A required input that takes any dtype of `dtypes`.
    pub fn new(name: impl Into<String>, dtypes: DTypeSet) -> Self {
        Self {
            name: name.into(),
            dtypes,
            tie: Tie::Free,
            presence: Presence::Required,
            usage: InputUsage::Data,
            strided: false,
            has_any_dtypes: false,
            is_reparameterized: false,
            holds: Holds::Array,
        }
    }

    /// A required input with the dtype of the earlier input at `position`.
    pub fn like(name: impl Into<String>, position: usize) -> Self {
        Self { tie: Tie::Same(position), ..Self::new(name, DTypeSet::ALL) }
    }

    /// Like [`like`](Self::like), but float32 is also accepted if that input is float16 or bfloat16.
    #[doc(hidden)]
    pub fn like_or_accumulator(name: impl Into<String>, position: usize) -> Self {
        Self { tie: Tie::SameOrAccumulator(position), ..Self::new(name, DTypeSet::ALL) }
    }

    /// Says that the dtype is promoted with that of the earlier input at `position`.
    pub fn promotes_with(self, position: usize) -> Self {
        Self { tie: Tie::Promotes(position), ..self }
    }

    /// Lets callers leave it out.
    pub fn optional(self) -> Self {
        Self { presence: Presence::Optional, ..self }
    }

    /// Lets callers pass one or more arrays of one dtype. It must be the last input.
    pub fn repeated(self) -> Self {
        Self { presence: Presence::Repeated, ..self }
    }

    /// Lets callers pass any number of arrays, each of its own dtype. It must be the last input.
    #[doc(hidden)]
    pub fn any_number(self) -> Self {
        Self { presence: Presence::Rest, ..self }
    }

    /// Like [`repeated`](Self::repeated), but the declared dtypes bind only the last array, and the shape rule checks
    /// the others.
    #[doc(hidden)]
    pub fn repeated_with_any_dtypes(self) -> Self {
        Self { has_any_dtypes: true, ..self.repeated() }
    }

    /// Says that its values are read on the host, like an arg, and are not passed to a kernel.
    pub fn host(self) -> Self {
        Self { usage: InputUsage::Host, ..self }
    }

    /// Says that the shape rule reads its values when `condition` holds. A kernel gets it either way.
    #[doc(hidden)]
    pub fn sizes_output_if(self, condition: fn(BoundArgs<'_>) -> bool) -> Self {
        Self { usage: InputUsage::DataAndHostIf(condition), ..self }
    }

    /// Says that its gradient is that of a random result which keeps its quantile. Finite differences under one seed
    /// give another slope, so the dtype matrix does not compare them.
    pub(crate) fn reparameterized(self) -> Self {
        Self { is_reparameterized: true, ..self }
    }

    /// Says that only its dtype and shape matter.
    pub fn shape_only(self) -> Self {
        Self { usage: InputUsage::ShapeOnly, ..self }
    }

    /// Says that a kernel takes any strides here. Otherwise it is given a dense, aligned array in c order.
    #[doc(hidden)]
    pub fn strided(self) -> Self {
        Self { strided: true, ..self }
    }

    #[doc(hidden)]
    pub fn holding(self, holds: Holds) -> Self {
        Self { holds, ..self }
    }

    #[doc(hidden)]
    pub fn holds(&self) -> Holds {
        self.holds
    }

    #[doc(hidden)]
    pub fn name(&self) -> &str {
        &self.name
    }

    #[doc(hidden)]
    pub fn dtypes(&self) -> DTypeSet {
        self.dtypes
    }

    /// Whether a call with `args` reads the values on the host.
    #[doc(hidden)]
    pub fn is_read_on_host(&self, args: BoundArgs<'_>) -> bool {
        match self.usage {
            InputUsage::Data | InputUsage::ShapeOnly => false,
            InputUsage::Host => true,
            InputUsage::DataAndHostIf(condition) => condition(args),
        }
    }

    #[doc(hidden)]
    pub fn is_shape_only(&self) -> bool {
        matches!(self.usage, InputUsage::ShapeOnly)
    }

    /// Whether its dtype must be that of another input, or of an output that it stands for.
    #[doc(hidden)]
    pub fn is_tied(&self) -> bool {
        matches!(self.tie, Tie::Same(_) | Tie::Promotes(_)) || self.presence == Presence::Rest
    }

    pub(crate) fn is_host_only(&self) -> bool {
        matches!(self.usage, InputUsage::Host)
    }

    pub(crate) fn is_passed_to_kernel(&self) -> bool {
        !matches!(self.usage, InputUsage::Host | InputUsage::ShapeOnly)
    }

    pub(crate) fn may_be_read_on_host(&self) -> bool {
        !matches!(self.usage, InputUsage::Data | InputUsage::ShapeOnly)
    }
}
