//! How a graph is compiled.

use std::{fmt, str::FromStr, sync::Arc};

use ndgraph_shape::{DType, Error, Result, did_you_mean, error};

use crate::profile::Profile;

/// Declares an enum whose variants have names that people type.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident, $noun:literal { $($(#[$variant_doc:meta])* $variant:ident $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)+
        }

        impl $name {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Self::ALL.iter().copied().find(|known| known.name() == text).ok_or_else(|| {
                    let (names, noun) = ([$($text),+], $noun);
                    error!(Name, "there is no {noun} `{text}`, only {}{}", names.join(", "), did_you_mean(text, names))
                })
            }
        }
    };
}

pub(crate) use named;

named! {
    /// Something that compiling does for speed. Switching one off changes results by roundings at most.
    Pass, "pass" {
        /// Drops work that no output depends on.
        DeadCode "dead-code",
        /// Computes nodes that read only constants, once.
        ConstantFolding "constant-folding",
        /// Computes what follows from shapes alone on the host, while planning.
        ShapeArithmetic "shape-arithmetic",
        /// Multiplies and convolves dequantised values as integers, and requantises them in the kernel.
        IntegerProducts "integer-products",
        /// Replaces copies that only rearrange an array with views.
        Views "views",
        /// Moves a constant scale and shift of each channel into the convolution before them.
        BatchNormFolding "batch-norm-folding",
        /// On the CPU, moves a factor for each channel of large images into the pointwise convolution after it.
        ChannelGates "channel-gates",
        /// Replaces a decomposed layer norm with one op.
        LayerNorm "layer-norm",
        /// Replaces a decomposed GELU with one op.
        Gelu "gelu",
        /// Replaces a decomposed rotary embedding with one op.
        Rotary "rotary",
        /// Replaces decomposed attention with one op.
        Attention "attention",
        /// Lets attention read grouped keys and values without their repeat.
        GroupedKeys "grouped-keys",
        /// Moves a bias, a residual and any formula into the matmul or convolution before them.
        Epilogues "epilogues",
        /// On CUDA, merges the matmuls of one value with several constant matrices.
        SiblingProducts "sibling-products",
        /// Records the work for each set of input shapes. Without it each node is called in turn, and the passes
        /// from here on do nothing.
        Planning "planning",
        /// Plans a graph in pieces, so that repeated layers, and parts that a new shape leaves alone, are planned once.
        Pieces "pieces",
        /// Leaves each value in the layout that suits its op, such as channels-last, and not in c order.
        Layout "layout",
        /// Repacks constant weights once.
        Prepacking "prepacking",
        /// Eliminates common subexpressions.
        CommonCode "common-code",
        /// Joins chains of elementwise ops.
        MapFusion "map-fusion",
        /// Joins a reduction with the elementwise ops before and after it.
        ReductionFusion "reduction-fusion",
        /// Computes an activation again for the backward pass, if its input is kept anyway.
        Recomputation "recomputation",
        /// On CUDA, fuses a norm or an elementwise op into the one-row matmul that reads it.
        Prologues "prologues",
        /// On CUDA, launches small elementwise steps together if they do not depend on each other.
        MapBatches "map-batches",
        /// Lets temporaries that are not live together share memory.
        MemoryReuse "memory-reuse",
        /// Runs independent branches on separate CUDA streams.
        Streams "streams",
        /// Replays a repeated run as a CUDA graph.
        Replay "replay",
    }
}

named! {
    /// The precision in which a graph's float32 matmuls and convolutions run.
    Precision, "precision" {
        /// As written.
        Float32 "f32",
        /// On CUDA, tensor cores may round the factors to 11 bits. The CPU keeps float32.
        Tf32 "tf32",
        /// In float16.
        Float16 "f16",
        /// In bfloat16.
        BFloat16 "bf16",
    }
}

impl Precision {
    pub(crate) fn half(self) -> Option<DType> {
        match self {
            Self::Float16 => Some(DType::Float16),
            Self::BFloat16 => Some(DType::BFloat16),
            Self::Float32 | Self::Tf32 => None,
        }
    }
}

/// The choices that [`Graph::compile_with`](crate::Graph::compile_with) takes.
#[derive(Clone)]
pub struct CompileOptions {
    pub(crate) registry: ndgraph_ops::Registry,
    pub(crate) precision: Precision,
    pub(crate) profile: Option<Arc<Profile>>,
    /// Whether `all_reduce` is a step of a plan, for a caller that has checked that the group allows it.
    pub(crate) plans_sums_over_ranks: bool,
    /// Whether the transforms' result becomes a graph again, so that they may use only registered ops.
    pub(crate) is_for_export: bool,
    /// A bit for each pass.
    switched_off: u64,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self {
            registry: ndgraph_ops::Registry::global().clone(),
            precision: Precision::Float32,
            profile: None,
            plans_sums_over_ranks: false,
            is_for_export: false,
            switched_off: 0,
        }
    }
}

impl CompileOptions {
    /// The global registry, every pass, and the precision that the graph is written in.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the ops from `registry`.
    pub fn registry(self, registry: &ndgraph_ops::Registry) -> Self {
        Self { registry: registry.clone(), ..self }
    }

    /// Lowers the precision of float32 work. Inputs and outputs keep their dtypes.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Switches a pass off.
    pub fn without(self, pass: Pass) -> Self {
        Self { switched_off: self.switched_off | 1 << pass as u32, ..self }
    }

    /// Has runs time each step into `profile`. They are then not replayed.
    #[doc(hidden)]
    pub fn profile(self, profile: &Arc<Profile>) -> Self {
        Self { profile: Some(Arc::clone(profile)), ..self }
    }

    pub(crate) fn has(&self, pass: Pass) -> bool {
        self.switched_off >> pass as u32 & 1 == 0
    }
}
