//! The numbers by which ND4J names families, dtypes and ops.

use std::{fmt, str::FromStr, sync::LazyLock};

use ndgraph_shape::{DType, Error, Result, did_you_mean, error};

use crate::Registry;

macro_rules! families {
    ($($variant:ident $code:literal $name:literal,)+) => {
        /// A family of ND4J's legacy ops, within which each op has a number.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Family {
            $(#[doc = $name] $variant,)+
        }

        const FAMILIES: &[(Family, i64, &str)] = &[$((Family::$variant, $code, $name),)+];
    };
}

families! {
    TransformFloat 0 "TRANSFORM_FLOAT",
    TransformSame 1 "TRANSFORM_SAME",
    TransformBool 2 "TRANSFORM_BOOL",
    TransformStrict 3 "TRANSFORM_STRICT",
    TransformAny 4 "TRANSFORM_ANY",
    ReduceFloat 5 "REDUCE_FLOAT",
    ReduceSame 6 "REDUCE_SAME",
    ReduceLong 7 "REDUCE_LONG",
    ReduceBool 8 "REDUCE_BOOL",
    IndexReduce 9 "INDEX_REDUCE",
    Scalar 10 "SCALAR",
    ScalarBool 11 "SCALAR_BOOL",
    Broadcast 12 "BROADCAST",
    BroadcastBool 13 "BROADCAST_BOOL",
    Pairwise 14 "PAIRWISE",
    PairwiseBool 15 "PAIRWISE_BOOL",
    Reduce3 16 "REDUCE_3",
    SummaryStats 17 "SUMMARYSTATS",
    Random 20 "RANDOM",
}

impl Family {
    /// The family whose `opType` in a SameDiff file is `code`.
    #[doc(hidden)]
    pub fn from_code(code: impl Into<i64>) -> Result<Self> {
        let code = code.into();
        let found = FAMILIES.iter().find(|family| family.1 == code);
        found.map(|family| family.0).ok_or_else(|| error!(Unsupported, "op type {code} is not supported"))
    }
}

/// From ND4J's name for it, such as `TRANSFORM_SAME`.
impl FromStr for Family {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let hint = || did_you_mean(name, FAMILIES.iter().map(|family| family.2));
        let found = FAMILIES.iter().find(|family| family.2 == name);
        found.map(|family| family.0).ok_or_else(|| error!(Name, "unknown family `{name}`{}", hint()))
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(FAMILIES[*self as usize].2)
    }
}

/// The dtype that ND4J calls `code`.
pub fn dtype(code: i64) -> Result<DType> {
    Ok(match code {
        1 => DType::Bool,
        3 => DType::Float16,
        5 => DType::Float32,
        6 => DType::Float64,
        7 => DType::Int8,
        8 => DType::Int16,
        9 => DType::Int32,
        10 => DType::Int64,
        11 => DType::UInt8,
        12 => DType::UInt16,
        13 => DType::UInt32,
        14 => DType::UInt64,
        17 => DType::BFloat16,
        _ => return Err(error!(DType, "dtype code {code} is not that of a bool, an integer or a float")),
    })
}

/// ND4J's hash of an op's name.
pub fn hash_of(name: &str) -> i64 {
    static TABLE: LazyLock<[u64; 256]> = LazyLock::new(|| {
        let mut state: u64 = 0x544B_2FBA_CAAF_1684;
        std::array::from_fn(|_| {
            for _ in 0..31 {
                state ^= state >> 7;
                state ^= state << 11;
                state ^= state >> 10;
            }
            state
        })
    });
    let mix = |hash: u64, byte: u8| hash.wrapping_mul(7_664_345_821_815_920_749) ^ TABLE[usize::from(byte)];
    name.bytes().fold(0xBB40_E64D_A205_B064, |hash, byte| mix(mix(hash, byte), 0)) as i64
}

/// The registered name that a CUSTOM node's `opNum` is the hash of.
pub fn name_of_hash(hash: i64) -> Option<String> {
    let ops = Registry::global().ops().ok()?;
    let mut names = ops.iter().flat_map(|op| op.alias_names().chain([op.name()]));
    names.find(|name| hash_of(name) == hash).map(String::from)
}

/// The name of the condition with ND4J's number `code`.
pub(super) fn condition(code: i64) -> Result<&'static str> {
    let conditions = crate::families::indexing::choosing::CONDITIONS;
    let name = usize::try_from(code).ok().and_then(|code| conditions.get(code).copied());
    name.ok_or_else(|| error!(Value, "the condition must be from 0 to {}, not {code}", conditions.len() - 1))
}
