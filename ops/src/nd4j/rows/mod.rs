//! What each position of a declarable op's iArgs, tArgs and bArgs means, with a file of rows for each family.
//!
//! A pattern names one of the op's args for each field of a list:
//!
//! | Field | Takes |
//! |---|---|
//! | `name` | One value; `_` passes over it |
//! | `name*2` | Two values |
//! | `name#` | A count, then that many values |
//! | `name...` | The rest; `a,b...` shares it evenly |
//! | `name=x\|y` | One value: 0 for "x", 1 for "y" |
//!
//! A later list overrides an earlier one, and an input overrides the arg of its name unless that ends in `!`.
//! dArgs give `dtype`. Synonyms and gradient ops share the op's row, and an op without args needs none.

mod creation;
mod ctc;
mod distributions;
mod elementwise;
mod image;
mod indexing;
mod linalg;
mod nn;
mod random;
mod recurrent;
mod reduce;
mod shape;
mod solvers;
mod statistics;
mod training;
mod windows;

use ndgraph_shape::Result;

use super::named::Binding;

type Outputs = Result<Vec<usize>>;

pub(super) struct OpRow {
    pub names: &'static str,
    pub i: &'static str,
    pub t: &'static str,
    pub b: &'static str,
    /// Does what patterns cannot say, and emits the binding.
    pub finish: fn(Binding<'_, '_>) -> Outputs,
}

const fn row(names: &'static str) -> OpRow {
    OpRow { names, i: "", t: "", b: "", finish: |binding| binding.emit() }
}

impl OpRow {
    const fn i(self, i: &'static str) -> Self {
        Self { i, ..self }
    }

    const fn t(self, t: &'static str) -> Self {
        Self { t, ..self }
    }

    const fn b(self, b: &'static str) -> Self {
        Self { b, ..self }
    }

    const fn then(self, finish: fn(Binding<'_, '_>) -> Outputs) -> Self {
        Self { finish, ..self }
    }
}

/// Input `POSITION` is a vector, which may come as a scalar, a row or a column.
fn with_vector<const POSITION: usize>(mut binding: Binding<'_, '_>) -> Outputs {
    let input = binding.input(POSITION)?;
    if input.rank() == Some(0) || input.is_row_or_column() {
        binding.reshape_input(POSITION, input.reshape(&[-1]));
    }
    binding.emit()
}

pub(super) static FAMILIES: &[&[OpRow]] = &[
    creation::ROWS,
    ctc::ROWS,
    distributions::ROWS,
    elementwise::ROWS,
    image::ROWS,
    indexing::ROWS,
    linalg::ROWS,
    nn::ROWS,
    random::ROWS,
    recurrent::ROWS,
    reduce::ROWS,
    shape::ROWS,
    solvers::ROWS,
    statistics::ROWS,
    training::ROWS,
    windows::ROWS,
];
