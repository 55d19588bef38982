//! `ndgraph check`.

mod grid;

use std::sync::Arc;

use indicatif::ProgressBar;
use ndgraph::{
    DType, Registry, Result,
    matrix::{self, Cell, Layout},
    op::Op,
};
use ndgraph_shape::ensure;
use serde_json::{Value, json};

use super::{common::Compute, console};

#[derive(clap::Args)]
pub struct Check {
    /// The ops to check [default: all]
    #[arg(value_name = "OP")]
    ops: Vec<String>,
    /// Only the cell of this dtype, or pair of dtypes
    #[arg(long, value_name = "DTYPE,...", value_delimiter = ',')]
    dtypes: Vec<DType>,
    /// Only the cases in this layout
    #[arg(long)]
    layout: Option<Layout>,
    /// Print a JSON object with every cell
    #[arg(long)]
    json: bool,
    /// Only launch each CUDA kernel, for `.ci/gpu` to watch with compute-sanitizer
    #[arg(long, hide = true)]
    launch_each_kernel: bool,
    #[command(flatten)]
    compute: Compute,
}

impl Check {
    pub fn execute(self) -> Result<()> {
        let device = self.compute.start()?.device();
        let ops = self.chosen_ops()?;
        if self.launch_each_kernel {
            let count = ndgraph_ops::matrix::launch_each_kernel(Registry::global(), &ops, device)?;
            return console::print(format_args!("launched {count} kernels"));
        }
        let mut check = matrix::Check::new().device(device).rerun_hint(rerun_hint);
        check = self.layout.into_iter().fold(check, matrix::Check::layout);
        if !self.dtypes.is_empty() {
            check = check.dtypes(self.dtypes.iter().copied());
        }
        let cells = run_with_progress(&check, &ops);
        check.check_some_ran(&cells)?;
        let failed = cells.iter().filter(|cell| !cell.failures.is_empty()).count();
        let passed = cells.len() - failed;
        if self.json {
            let on_host: Vec<_> = ops.iter().filter(|op| op.runs_on_host()).map(|op| op.name()).collect();
            let cells: Value = cells.iter().map(cell_to_json).collect();
            let device = device.to_string();
            console::print(
                json!({"device": device, "passed": passed, "failed": failed, "runs_on_host": on_host, "cells": cells}),
            )?;
        } else {
            let report = grid::report(&ops, &cells, !self.ops.is_empty());
            console::print(format_args!("{report}\n\n{passed} passed, {failed} failed"))?;
        }
        ensure!(failed == 0, Value, "{failed} cell(s) of the dtype matrix failed on {device}");
        Ok(())
    }

    fn chosen_ops(&self) -> Result<Vec<Arc<Op>>> {
        let registry = Registry::global();
        if self.ops.is_empty() {
            return registry.ops();
        }
        let mut ops = self.ops.iter().map(|name| registry.get(name)).collect::<Result<Vec<_>>>()?;
        ops.sort_by(|a, b| a.name().cmp(b.name()));
        ops.dedup_by(|a, b| Arc::ptr_eq(a, b));
        Ok(ops)
    }
}

fn rerun_hint(op: &str, dtypes: &[DType], layout: Layout) -> String {
    let names = Vec::from_iter(dtypes.iter().map(|dtype| dtype.name())).join(",");
    let dtypes = if names.is_empty() { names } else { format!(" --dtypes {names}") };
    format!("`check {op}{dtypes} --layout '{layout}'`")
}

/// A terminal gets a bar; a log gets a line for each tenth of the work.
fn run_with_progress(check: &matrix::Check<'_>, ops: &[Arc<Op>]) -> Vec<Cell> {
    let bar = ProgressBar::new(0);
    let cells = check.cells(ops, &|done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        if bar.is_hidden() && done * 10 / total > (done - 1) * 10 / total {
            console::note(format_args!("checked {done} of {total} cells"));
        }
    });
    bar.finish_and_clear();
    cells
}

fn cell_to_json(cell: &Cell) -> Value {
    json!({
        "op": cell.op,
        "dtypes": cell.dtypes.iter().map(|dtype| dtype.name()).collect::<Value>(),
        "declared": cell.is_declared,
        "gradient": cell.is_gradient,
        "layouts": cell.layouts.iter().map(ToString::to_string).collect::<Value>(),
        "failures": cell.failures,
    })
}
