//! Saving the rows that a scatter in place is about to change, and putting them back.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use super::{scatter::Scatter, word};
use crate::{
    cuda::{Grid, Launcher, Module},
    launch,
};

static SAVED_ROWS: Module = Module(&[include_str!("saved_rows.cu")]);

/// The rows of `table` that `scatter` sends to `targets`, and a buffer as large as its updates.
pub struct SavedRows<'a> {
    pub scatter: Scatter,
    pub table: Operand<'a>,
    pub targets: Operand<'a>,
    pub saved: Operand<'a>,
    /// Whether the rows go from `saved` to `table`.
    pub restores: bool,
    /// One bool. If it is false, nothing moves.
    pub condition: Option<Operand<'a>>,
}

impl SavedRows<'_> {
    /// # Safety
    /// The operands must be dense host arrays, arranged as `scatter` says. Nothing else may use the one that is written.
    pub unsafe fn cpu(&self) -> Result<()> {
        let Scatter { batches, count, rows, row_len, .. } = self.scatter;
        let row_bytes = row_len * self.table.dtype().size();
        // SAFETY: the caller's contract, and only targets within the table are followed.
        unsafe {
            if self.condition.map_or(Ok(false), |holds| holds.as_slice::<bool>().map(|holds| !holds[0]))? {
                return Ok(());
            }
            for (item, &target) in
                self.targets.as_slice::<i64>()?.iter().cycle().take(batches * count).enumerate()
            {
                if (target as usize) < rows {
                    let row = self.table.address().add((item / count * rows + target as usize) * row_bytes);
                    let copy = self.saved.address().add(item * row_bytes);
                    if self.restores {
                        row.copy_from(copy, row_bytes)
                    } else {
                        copy.copy_from(row, row_bytes)
                    }
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`cpu`](Self::cpu), with arrays that are prepared for the launcher's stream.
    pub unsafe fn cuda(&self, launcher: &Launcher<'_>) -> Result<()> {
        let Self {
            scatter: Scatter { batches, count, rows, row_len, .. },
            table,
            targets,
            saved,
            restores,
            condition,
        } = *self;
        let len = batches * count * row_len;
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                SAVED_ROWS.move_rows[word(table.dtype().size()), restores],
                Grid::covering(len, 256),
                (table, saved, targets, condition, len, count, rows, row_len)
            )
        }
    }
}
