//! Lists that a loop only fills: each starts empty, gains an array in each iteration, and is then stacked or dropped.
//!
//! Such a loop needs no list, since it can write the rows of the result.

use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, Result, ensure, normalize_axis};
use rustc_hash::FxHashMap;

use crate::{
    flow,
    ir::{Instruction, InstructionId, Ir, Value},
    plan::Program,
};

/// The variables of one loop that are not arrays.
#[derive(Clone, Default)]
pub(super) struct FilledLists {
    /// Their positions.
    pub(super) variables: Vec<usize>,
    /// The instructions that create, fill and stack them.
    pub(super) ops: Vec<InstructionId>,
    /// Those that are stacked.
    pub(super) stacks: Vec<Stack>,
}

#[derive(Clone, Copy)]
pub(super) struct Stack {
    pub(super) variable: usize,
    create: InstructionId,
    join: InstructionId,
}

impl FilledLists {
    /// `None` if the loop has any other list. `joins` has the `stack_list` of each list that has one.
    pub(super) fn of(
        ir: &Ir,
        instruction: &Instruction,
        joins: &FxHashMap<Value, InstructionId>,
    ) -> Option<Self> {
        let ([condition, body], mut lists) =
            ([0, 1].map(|which| &instruction.regions[which]), Self::default());
        // The input at `position` of such an op, or the arg of its name, would say where or how many.
        let plain_writer = |list, op: &str, position, name| {
            let is_plain = |own: &Instruction| own.input(position).is_none() && own.args.get(name).is_none();
            ir.producer_id(list).filter(|&id| ir[id].op.name() == op && is_plain(&ir[id]))
        };
        for variable in (0..body.inputs.len()).filter(|&at| ir.fact(body.inputs[at]).as_array().is_none()) {
            let [first, old, next] =
                [instruction.input(variable)?, body.inputs[variable], body.outputs[variable]];
            let (create, append) = (
                plain_writer(first, "create_list", 0, "size")?,
                plain_writer(next, "write_list", 1, "index")?,
            );
            let last = *instruction.outputs.get(variable)?;
            let join = joins.get(&last).copied();
            let reads = [first, old, next, condition.inputs[variable], last].map(|list| ir.reads(list));
            (reads == [1, 1, 1, 0, join.is_some().into()] && ir[append].input(0)? == old).then_some(())?;
            ir.fact(ir[append].input(2)?).as_array()?;
            lists.variables.push(variable);
            lists.ops.extend([create, append].into_iter().chain(join));
            lists.stacks.extend(join.map(|join| Stack { variable, create, join }));
        }
        Some(lists)
    }
}

impl Stack {
    pub(super) fn without_items(&self, program: &Program) -> Result<NDArray> {
        let [create, join] = [self.create, self.join].map(|id| program.ir[id].op.bind(&program.ir[id].args));
        flow::stack_of_nothing(create, join).map_err(|error| error.context(program.ir[self.join].label()))
    }

    /// What `stack_list` gives for the items that are the `rows`.
    pub(super) fn joined(&self, program: &Program, rows: &NDArray) -> Result<NDArray> {
        let (create, join) = (&program.ir[self.create], &program.ir[self.join]);
        let declared = create.arg::<Option<DType>>("dtype")?.unwrap_or(rows.dtype());
        ensure!(declared == rows.dtype(), DType, "the list holds {declared}, not {}", rows.dtype());
        let axis =
            normalize_axis(join.arg("axis")?, rows.rank()).map_err(|error| error.context(join.label()))?;
        rows.permute(&Vec::from_iter((1..=axis).chain([0]).chain(axis + 1..rows.rank())))
    }
}
