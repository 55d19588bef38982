//! Passes that replace several of a program's instructions with one.
//!
//! They match on structure alone. Whether the shapes and dtypes suit the fused op is for its own record to say
//! when a plan is made; if they do not, the instructions that it replaced run instead.

mod attention;
pub(crate) mod batch_norm;
mod epilogue;
mod gelu;
mod layer_norm;
pub(crate) mod siblings;
mod walk;

use std::sync::Arc;

use ndgraph_ops::{Args, record::Op};
use ndgraph_runtime::NDArray;

use crate::{Pass, compile::Program, instruction::Instruction, validate::ValueId};

/// What a pass puts in place of the instruction that it is shown.
struct Fusion {
    op: Arc<Op>,
    args: Args,
    inputs: Vec<Option<ValueId>>,
    /// The positions of the earlier instructions that it takes over.
    absorbed: Vec<usize>,
}

/// A program in the middle of being rewritten.
struct Matcher<'a> {
    program: &'a Program,
    /// `None` where an instruction has been absorbed.
    instructions: Vec<Option<Instruction>>,
    /// By value.
    producers: Vec<Option<usize>>,
    /// By value: how many inputs and graph outputs name it.
    reads: Vec<usize>,
}

type Rewrite = fn(&Matcher<'_>, &Instruction) -> Option<Fusion>;

/// In order: epilogues would break up the other patterns, and take the GELUs that are found.
const PASSES: &[(Pass, Rewrite)] = &[
    (Pass::LayerNorm, layer_norm::recognize),
    (Pass::Gelu, gelu::recognize),
    (Pass::Attention, attention::recognize),
    (Pass::Epilogues, epilogue::absorb),
];

/// By value: how many inputs and graph outputs name it.
fn count_reads(program: &Program) -> Vec<usize> {
    let mut reads = vec![0; program.constants.len()];
    let inputs = program.instructions.iter().flat_map(|instruction| instruction.inputs.iter().flatten());
    inputs.chain(&program.outputs).for_each(|&value| reads[value] += 1);
    reads
}

pub(crate) fn run(program: &mut Program) {
    for &(pass, rewrite) in PASSES {
        if program.options.has(pass) {
            sweep(program, rewrite);
        }
    }
}

fn sweep(program: &mut Program, rewrite: Rewrite) {
    let (reads, instructions) = (count_reads(program), std::mem::take(&mut program.instructions));
    let mut matcher =
        Matcher { program, instructions: Vec::new(), producers: vec![None; reads.len()], reads };
    for instruction in instructions {
        matcher.producers[instruction.outputs.clone()].fill(Some(matcher.instructions.len()));
        let rewritten = match rewrite(&matcher, &instruction) {
            Some(fusion) => matcher.fuse(fusion, instruction),
            None => instruction,
        };
        matcher.instructions.push(Some(rewritten));
    }
    program.instructions = matcher.instructions.into_iter().flatten().collect();
}

impl Matcher<'_> {
    /// The instruction that produces `value`, with its position, if `value` is read exactly `reads` times.
    fn producer(&self, value: ValueId, reads: usize) -> Option<(usize, &Instruction)> {
        let position = self.producers[value].filter(|_| self.reads[value] == reads)?;
        Some((position, self.instructions[position].as_ref()?))
    }

    fn constant(&self, value: ValueId) -> Option<&NDArray> {
        self.program.constants[value].as_ref()
    }

    fn fuse(&mut self, mut fusion: Fusion, last: Instruction) -> Instruction {
        fusion.absorbed.sort_unstable();
        let outputs = last.outputs.clone();
        let parts: Vec<_> = fusion
            .absorbed
            .iter()
            .filter_map(|&position| self.instructions[position].take())
            .chain([last])
            .collect();
        Instruction {
            label: parts[0].label.clone(),
            op: fusion.op,
            args: fusion.args,
            inputs: fusion.inputs,
            outputs,
            parts,
            flow: None,
        }
    }
}

impl Instruction {
    /// The inputs, if this calls the op `name` on exactly `N` of them.
    fn call_of<const N: usize>(&self, name: &str) -> Option<[ValueId; N]> {
        if self.op.name() != name {
            return None;
        }
        self.inputs.iter().flatten().copied().collect::<Vec<_>>().try_into().ok()
    }

    /// The inputs of the commutative op `name`, in both orders.
    fn either_way(&self, name: &str) -> impl Iterator<Item = [ValueId; 2]> + use<> {
        self.call_of(name).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }
}
