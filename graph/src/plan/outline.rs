//! A plan as `inspect` shows it.

use ndgraph_runtime::{Device, NDArray};
use ndgraph_shape::{Result, ShapeInfo};

use super::{Plan, Program, Step, Storage, control::Control};

/// How one segment of a graph runs.
pub enum Outline {
    Planned {
        steps: Vec<StepOutline>,
        lanes: usize,
        arena_bytes: usize,
        is_replayed: bool,
    },
    /// Its inputs' shapes depend on values, so it is planned during a run.
    Deferred {
        nodes: usize,
    },
    Direct {
        node: String,
        reason: String,
    },
}

pub struct StepOutline {
    pub work: String,
    pub outputs: Vec<ShapeInfo>,
    /// The nodes that it is part of.
    pub nodes: Vec<String>,
    pub lane: usize,
    /// The positions of the steps on other lanes that it waits for.
    pub waits: Vec<usize>,
    /// For a branch or a loop, the steps of each of its parts, by name.
    pub parts: Vec<(&'static str, Vec<StepOutline>)>,
}

impl Plan {
    fn step_outlines(&self, program: &Program) -> Vec<StepOutline> {
        let outline = |(step, slot): (&Step, &super::lanes::Slot)| {
            let mut nodes: Vec<_> = step
                .instructions
                .iter()
                .flat_map(|&id| program.ir[id].origin.labels())
                .map(String::from)
                .collect();
            nodes.dedup();
            let parts = step.control().into_iter().flat_map(Control::parts);
            StepOutline {
                work: step.work.name().into(),
                outputs: step.outputs.iter().map(|output| output.info.clone()).collect(),
                nodes,
                lane: slot.lane,
                waits: slot.waits.to_vec(),
                parts: parts.map(|(name, plan)| (name, plan.step_outlines(program))).collect(),
            }
        };
        self.steps.iter().zip(&self.slots).map(outline).collect()
    }

    pub(crate) fn outline(&self, program: &Program, device: Device) -> Outline {
        Outline::Planned {
            steps: self.step_outlines(program),
            lanes: self.lane_count(),
            arena_bytes: self.arena.bytes,
            is_replayed: device != Device::Cpu && self.may_replay(program),
        }
    }

    /// Stand-ins for what a run on `inputs` returns.
    pub(crate) fn placeholders(&self, inputs: &[&NDArray], device: Device) -> Result<Vec<NDArray>> {
        let array = |&storage: &usize| match &self.storages[storage] {
            Storage::Result(info) => Some(NDArray::placeholder(info.clone(), device)),
            Storage::Fixed(array) => Some(array.clone()),
            &(Storage::Input { position, .. } | Storage::Room { position }) => Some(inputs[position].clone()),
            Storage::Temporary(_) => None,
        };
        self.trimmed(self.results.iter().filter_map(array).collect())
    }
}
