//! Formulas: per-element arithmetic that is written once and runs on every device.
//!
//! An op's formula builds a [`Formula`] by ordinary arithmetic on [`Expr`] handles. The CPU evaluates it over
//! tiles (`tiles`), and CUDA prints it into a kernel (`print`).

mod builder;
mod combiner;
mod derivative;
mod gates;
pub(crate) mod loops;
mod operators;
pub(crate) mod pairing;
pub(crate) mod print;
mod rewrite;
pub(crate) mod single_tile;
pub mod text;
pub(crate) mod tiles;

pub use builder::{Builder, Expr, IntoExpr};
use ndgraph_shape::{DType, DTypeSet};
use smallvec::SmallVec;

pub use self::combiner::Combiner;

/// The position of a node in its formula.
pub(crate) type NodeId = u16;

macro_rules! primitives {
    ($enum:ident { $($variant:ident $name:literal $dtypes:expr,)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $enum {
            $($variant,)+
        }

        impl $enum {
            const ALL: &[Self] = &[$(Self::$variant,)+];

            fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|known| known.name() == name)
            }

            /// Its name in messages, and of its function in `primitives.cuh`.
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            pub(crate) fn dtypes(self) -> DTypeSet {
                match self {
                    $(Self::$variant => $dtypes,)+
                }
            }
        }
    };
}

const BITS: DTypeSet = DTypeSet::INTEGER.union(DTypeSet::BOOL);

primitives!(Unary {
    Neg "neg" DTypeSet::NUMERIC,
    Abs "abs" DTypeSet::NUMERIC,
    Floor "floor" DTypeSet::FLOAT,
    Ceil "ceil" DTypeSet::FLOAT,
    Round "round" DTypeSet::FLOAT,
    Sqrt "sqrt" DTypeSet::FLOAT,
    Exp "exp" DTypeSet::FLOAT,
    Expm1 "expm1" DTypeSet::FLOAT,
    Log "log" DTypeSet::FLOAT,
    Log1p "log1p" DTypeSet::FLOAT,
    Sin "sin" DTypeSet::FLOAT,
    Cos "cos" DTypeSet::FLOAT,
    Tan "tan" DTypeSet::FLOAT,
    Asin "asin" DTypeSet::FLOAT,
    Acos "acos" DTypeSet::FLOAT,
    Atan "atan" DTypeSet::FLOAT,
    Sinh "sinh" DTypeSet::FLOAT,
    Cosh "cosh" DTypeSet::FLOAT,
    Tanh "tanh" DTypeSet::FLOAT,
    Asinh "asinh" DTypeSet::FLOAT,
    Acosh "acosh" DTypeSet::FLOAT,
    Atanh "atanh" DTypeSet::FLOAT,
    Erf "erf" DTypeSet::FLOAT,
    Erfc "erfc" DTypeSet::FLOAT,
    NormalCdf "normal_cdf" DTypeSet::FLOAT,
});

primitives!(Binary {
    Add "add" DTypeSet::NUMERIC,
    Sub "sub" DTypeSet::NUMERIC,
    Mul "mul" DTypeSet::NUMERIC,
    Div "div" DTypeSet::NUMERIC,
    Rem "rem" DTypeSet::NUMERIC,
    Pow "pow" DTypeSet::NUMERIC,
    Atan2 "atan2" DTypeSet::FLOAT,
    Max "max" DTypeSet::ALL,
    Min "min" DTypeSet::ALL,
    And "bit_and" BITS,
    Or "bit_or" BITS,
    Xor "bit_xor" BITS,
    ShiftLeft "shift_left" DTypeSet::INTEGER,
    ShiftRight "shift_right" DTypeSet::INTEGER,
    Equal "equal" DTypeSet::ALL,
    Less "less" DTypeSet::ALL,
    LessEqual "less_equal" DTypeSet::ALL,
});

impl Binary {
    pub(crate) fn is_comparison(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessEqual)
    }

    /// Whether it can divide an integer by zero, which is an error.
    pub(crate) fn can_fault(self, dtype: DType) -> bool {
        dtype.is_integer() && matches!(self, Self::Div | Self::Rem | Self::Pow)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    /// The element of the input array at this position.
    Input(u16),
    /// The entry of [`Formula::constants`] at this position.
    Constant(u16),
    Cast,
    Unary(Unary),
    Binary(Binary),
    /// Condition, value if true, value if false.
    Select,
    /// Its operand combined along a row. Only a [`RowFormula`](crate::reduce::rows::RowFormula) runs these.
    Total(Combiner),
}

/// One value of a formula. Halves appear only in inputs, casts and selections; arithmetic is on wider types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub(crate) operation: Operation,
    pub(crate) dtype: DType,
    /// Whether it is a cast that nobody wrote, which only fits a float32 to the half that stores it.
    is_implicit: bool,
    /// Earlier nodes; entries past the operation's arity are 0.
    operands: [NodeId; 3],
}

impl Node {
    pub(crate) fn operands(&self) -> &[NodeId] {
        let arity = match self.operation {
            Operation::Input(_) | Operation::Constant(_) => 0,
            Operation::Cast | Operation::Unary(_) | Operation::Total(_) => 1,
            Operation::Binary(_) => 2,
            Operation::Select => 3,
        };
        &self.operands[..arity]
    }
}

/// A finished formula: nodes in the order of evaluation, the inputs first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Formula {
    pub(crate) nodes: SmallVec<[Node; 8]>,
    /// Each constant's bytes, in the low end of a word. They are kernel parameters, so a new value of an arg
    /// needs no new kernel.
    pub(crate) constants: SmallVec<[u64; 2]>,
    pub(crate) outputs: SmallVec<[NodeId; 4]>,
    pub(crate) input_count: usize,
}

impl Formula {
    pub fn output_dtypes(&self) -> impl Iterator<Item = DType> {
        self.outputs.iter().map(|&output| self.nodes[usize::from(output)].dtype)
    }

    pub fn input_dtypes(&self) -> impl Iterator<Item = DType> {
        self.nodes[..self.input_count].iter().map(|node| node.dtype)
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Whether it passes its one input through unchanged.
    pub fn is_copy(&self) -> bool {
        self.input_count == 1 && self.outputs[..] == [0]
    }

    /// Whether its outputs may take the places of its inputs. One that is an input itself is read only when it is stored.
    pub fn can_run_in_place(&self) -> bool {
        self.outputs.len() == 1 || self.outputs.iter().all(|&output| usize::from(output) >= self.input_count)
    }

    /// Whether it can divide an integer by zero.
    pub fn can_fault(&self) -> bool {
        self.nodes
            .iter()
            .any(|node| matches!(node.operation, Operation::Binary(binary) if binary.can_fault(node.dtype)))
    }

    fn is_one(&self, id: NodeId) -> bool {
        let node = &self.nodes[usize::from(id)];
        let Operation::Constant(at) = node.operation else { return false };
        let word = self.constants[usize::from(at)];
        match node.dtype {
            DType::Float32 => word.to_ne_bytes()[..4] == 1f32.to_ne_bytes(),
            dtype => dtype == DType::Float64 && word == 1f64.to_bits(),
        }
    }

    /// Appends words that determine the printed formula.
    pub(crate) fn extend_key(&self, key: &mut ndgraph_runtime::cuda::KernelKey) {
        key.push((self.nodes.len() << 32 | self.outputs.len()) as u64);
        self.outputs.iter().for_each(|&output| key.push(output.into()));
        for (position, node) in self.nodes.iter().enumerate() {
            // Inputs and constants are numbered in order, so their positions say nothing more.
            let operation = match node.operation {
                Operation::Input(_) => 0,
                Operation::Constant(_) => 1,
                Operation::Cast => 2,
                Operation::Select => 3,
                Operation::Binary(_) if self.sigmoid_for_halves(position).is_some() => 4,
                Operation::Total(combiner) => 0x10 | combiner as u64,
                Operation::Unary(unary) => 0x40 | unary as u64,
                Operation::Binary(binary) => 0x80 | binary as u64,
            };
            key.push(
                node.operands
                    .iter()
                    .fold(operation << 8 | node.dtype as u64, |word, &id| word << 16 | u64::from(id)),
            );
        }
    }
}
