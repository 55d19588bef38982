//! Plain numbers as inputs: the command's literals, Python's numbers and a function's constants.

use ndgraph_runtime::{NDArray, OpInput, Scalar};
use ndgraph_shape::{DType, DTypeKind, Result, ensure};

use super::{Op, Tie};

/// One input of a call, as far as the dtypes of the call's plain numbers depend on it.
#[derive(Clone, Copy, Debug)]
pub enum Typing {
    Absent,
    Array(DType),
    Number(DTypeKind),
}

impl From<Scalar> for Typing {
    fn from(number: Scalar) -> Self {
        Self::Number(match number {
            Scalar::Bool(_) => DTypeKind::Bool,
            Scalar::Int(_) => DTypeKind::Integer,
            Scalar::Float(_) => DTypeKind::Float,
        })
    }
}

impl Op {
    /// The dtype of the plain number at `position` of `inputs`. As in NumPy, it is that of an array that the number is
    /// combined with, unless one of the numbers among them is of a higher kind. Otherwise it is the first of bool, int64,
    /// int32 and `float` that holds their kind and that the op accepts.
    #[doc(hidden)]
    pub fn number_dtype(&self, position: usize, inputs: &[Typing], float: DType) -> DType {
        let leader = self.dtype_leader(position);
        let combined =
            || (0..inputs.len()).filter(|&other| self.dtype_leader(other) == leader).map(|at| inputs[at]);
        let kind = combined().fold(DTypeKind::Bool, |highest, input| match input {
            Typing::Number(kind) => highest.max(kind),
            _ => highest,
        });
        let partner = combined().find_map(|input| match input {
            Typing::Array(dtype) if dtype.kind() >= kind => Some(dtype),
            _ => None,
        });
        let defaults: &[DType] = match kind {
            DTypeKind::Bool => &[DType::Bool, float],
            DTypeKind::Integer => &[DType::Int64, DType::Int32, float],
            DTypeKind::Float => &[float],
        };
        let accepted =
            || defaults.iter().copied().find(|&dtype| self.accepted_dtypes(position).contains(dtype));
        partner.or_else(accepted).unwrap_or(defaults[0])
    }

    /// `number`, which is at `position` of `inputs`, as an array of rank 0. A float with no partner stays float64.
    #[doc(hidden)]
    pub fn adapt_number(&self, position: usize, number: Scalar, inputs: &[Typing]) -> Result<NDArray> {
        let dtype = self.number_dtype(position, inputs, DType::Float64);
        let array = NDArray::from_scalars(dtype, &[], [number])?;
        let fits =
            !(dtype.is_integer() && matches!(number, Scalar::Int(_))) || array.to_scalars()? == [number];
        ensure!(fits, Value, "{number} is out of range for {dtype}");
        Ok(array)
    }

    /// `inputs`, with an array of rank 0 in the place of each number. `dtype` gives that of a value, if it is known.
    #[doc(hidden)]
    pub fn adapt_numbers<V: Clone>(
        &self,
        inputs: &[OpInput<V>],
        dtype: impl Fn(&V) -> Option<DType>,
    ) -> Result<Vec<OpInput<V>>> {
        let typings = Vec::from_iter(inputs.iter().map(|input| match input {
            OpInput::Value(value) => dtype(value).map_or(Typing::Absent, Typing::Array),
            OpInput::Array(array) => Typing::Array(array.dtype()),
            OpInput::Number(number) => (*number).into(),
            OpInput::Absent => Typing::Absent,
        }));
        let adapt = |(position, input): (usize, &OpInput<V>)| match input {
            OpInput::Number(number) => self.adapt_number(position, *number, &typings).map(OpInput::Array),
            other => Ok(other.clone()),
        };
        inputs.iter().enumerate().map(adapt).collect::<Result<_>>().map_err(|error| error.context(&self.name))
    }

    /// The first of the inputs whose dtypes are tied or promoted with that of input `position`, itself included.
    fn dtype_leader(&self, position: usize) -> usize {
        match self.input_at(position).map(|input| input.tie) {
            Some(Tie::Same(other) | Tie::SameOrAccumulator(other) | Tie::Promotes(other)) => {
                self.dtype_leader(other)
            }
            Some(Tie::Free) => position.min(self.inputs.len() - 1),
            None => position,
        }
    }
}
