//! Following extents through the small integer arrays that hold shapes, before a graph runs.

use ndgraph_runtime::{NDArray, Scalar};
use ndgraph_shape::{DTypeSet, Dim, MAX_RANK, Result, Shape};

use super::{ArrayType, Call, Op};

/// Longer arrays do not hold shapes.
pub const MOST_ENTRIES: usize = 2 * MAX_RANK;

/// One element of an integer array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Extent(Dim),
    Negative(i64),
}

impl Entry {
    pub fn number(self) -> Option<i64> {
        match self {
            Self::Extent(dim) => dim.known()?.try_into().ok(),
            Self::Negative(number) => Some(number),
        }
    }

    /// Whether the two are equal, if that is the same in every run. An unknown entry may be any integer.
    pub fn equals(self, other: Self) -> Option<bool> {
        match (self, other) {
            (Self::Extent(Dim::Unknown), _) | (_, Self::Extent(Dim::Unknown)) => None,
            (Self::Extent(Dim::Symbolic(_)), Self::Extent(_))
            | (Self::Extent(_), Self::Extent(Dim::Symbolic(_))) => (self == other).then_some(true),
            _ => Some(self == other),
        }
    }

    /// It as an extent, which is unknown for a negative number.
    pub(crate) fn extent(self) -> Dim {
        if let Self::Extent(dim) = self { dim } else { Dim::Unknown }
    }
}

impl From<i64> for Entry {
    fn from(number: i64) -> Self {
        usize::try_from(number).map_or(Self::Negative(number), |extent| Self::Extent(extent.into()))
    }
}

/// How an op's result follows from extents.
#[derive(Clone, Copy)]
pub(crate) enum EntryRule {
    /// It lists these extents of its inputs.
    Reports(fn(&Call<'_>) -> Result<Shape>),
    /// It only moves the elements of its first input, and of that input's repeats.
    Moves,
    /// It applies this to each pair of elements.
    Combines(fn(Dim, Dim) -> Dim),
    /// It gives 1 for each pair of elements that are equal, and else 0.
    Equates,
    /// It takes each element from its second input or its third, as its first says.
    Selects,
}

/// Runs the op on these inputs, and gives its first output.
pub type Evaluate<'a> = &'a dyn Fn(&[Option<&NDArray>]) -> Option<NDArray>;

impl Op {
    pub(crate) fn with_entries(self, rule: EntryRule) -> Self {
        Self { entry_rule: Some(rule), ..self }
    }

    /// The elements of the call's first `output` in c order, as far as they follow from extents.
    #[doc(hidden)]
    pub fn entries(&self, call: &Call<'_>, output: &ArrayType, evaluate: Evaluate<'_>) -> Option<Vec<Entry>> {
        let rule = self.entry_rule?;
        let count = if let EntryRule::Equates = rule { few_elements(output)? } else { entry_count(output)? };
        let has_entries = call.entries.iter().any(Option::is_some);
        match rule {
            EntryRule::Reports(extents) => {
                Some(extents(call).ok()?.iter().copied().map(Entry::Extent).collect())
            }
            EntryRule::Moves => moved(call, evaluate),
            _ if !has_entries || output.rank() > 1 => None,
            EntryRule::Combines(combine) => {
                let (a, b) = (call.entries_of(0)?, call.entries_of(1)?);
                let pair = |at: usize| combine(a[at % a.len()].extent(), b[at % b.len()].extent());
                Some((0..count).map(pair).map(Entry::Extent).collect())
            }
            EntryRule::Equates => {
                let (a, b) = (call.entries_of(0)?, call.entries_of(1)?);
                (0..count)
                    .map(|at| Some(i64::from(a[at % a.len()].equals(b[at % b.len()])?).into()))
                    .collect()
            }
            EntryRule::Selects => {
                let (flags, choices) = (
                    call.optional_array(0)?.to_vec::<bool>().ok()?,
                    [call.entries_of(2)?, call.entries_of(1)?],
                );
                let chosen = |at: usize| &choices[usize::from(flags[at % flags.len()])];
                Some((0..count).map(|at| chosen(at)[at % chosen(at).len()]).collect())
            }
        }
    }
}

fn few_elements(array: &ArrayType) -> Option<usize> {
    array.shape.element_count().known().filter(|&count| count <= MOST_ENTRIES)
}

fn entry_count(array: &ArrayType) -> Option<usize> {
    few_elements(array).filter(|_| DTypeSet::INDEXING.contains(array.dtype))
}

/// Runs the op on the positions of the elements, which shows where each one goes.
fn moved(call: &Call<'_>, evaluate: Evaluate<'_>) -> Option<Vec<Entry>> {
    let (op, mut table, mut inputs) = (call.args.op, Vec::new(), Vec::new());
    for (position, given) in call.types.iter().enumerate() {
        let declared = op.input_at(position)?;
        let is_moved = std::ptr::eq(declared, op.input_at(0)?);
        (!is_moved || !declared.is_read_on_host(call.args)).then_some(())?;
        inputs.push(match given {
            Some(ArrayType { dtype, shape }) if is_moved => {
                let start = table.len();
                table.extend(call.entries_of(position)?);
                let positions = (start..table.len()).map(|at| Scalar::Int(at as i128));
                Some(NDArray::from_scalars(*dtype, &shape.extents().ok()?, positions).ok()?)
            }
            Some(_) => Some(call.optional_array(position)?.clone()),
            None => None,
        });
    }
    table.iter().any(|&entry| entry != Entry::Extent(Dim::Unknown)).then_some(())?;
    let positions = evaluate(&Vec::from_iter(inputs.iter().map(Option::as_ref)))?.to_scalars().ok()?;
    positions.into_iter().map(|position| table.get(position.to_f64() as usize).copied()).collect()
}

impl Call<'_> {
    /// What is known of each element of the input at `position`, if it is a short array of int32 or int64.
    pub(crate) fn entries_of(&self, position: usize) -> Option<Vec<Entry>> {
        let count = entry_count(self.optional(position)?)?;
        if let Some(entries) = self.entries.get(position).copied().flatten() {
            return Some(entries.into());
        }
        let Some(array) = self.optional_array(position) else {
            return Some(vec![Entry::Extent(Dim::Unknown); count]);
        };
        let entry = |value| if let Scalar::Int(number) = value { Some((number as i64).into()) } else { None };
        array.to_scalars().ok()?.into_iter().map(entry).collect()
    }
}
