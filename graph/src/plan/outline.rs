//! A plan as `inspect` shows it.

use ndgraph_runtime::{Device, NDArray};
use ndgraph_shape::ShapeInfo;

use super::{Plan, Program, Step, Storage};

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
        reason: &'static str,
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
}

impl Plan {
    pub(crate) fn outline(&self, program: &Program, device: Device) -> Outline {
        let outline = |(step, slot): (&Step, &super::lanes::Slot)| {
            let mut nodes: Vec<_> = step
                .instructions
                .iter()
                .flat_map(|&id| program.ir[id].origin.labels())
                .map(String::from)
                .collect();
            nodes.dedup();
            StepOutline {
                work: step.work.name().into(),
                outputs: step.outputs.iter().map(|output| output.info.clone()).collect(),
                nodes,
                lane: slot.lane,
                waits: slot.waits.to_vec(),
            }
        };
        Outline::Planned {
            steps: self.steps.iter().zip(&self.slots).map(outline).collect(),
            lanes: self.lane_count(),
            arena_bytes: self.arena.bytes,
            is_replayed: device != Device::Cpu && self.may_replay(program),
        }
    }

    /// Stand-ins for what a run returns.
    pub(crate) fn placeholders(&self, device: Device) -> impl Iterator<Item = NDArray> {
        self.results.iter().filter_map(move |&storage| match &self.storages[storage] {
            Storage::Result(info) => Some(NDArray::placeholder(info.clone(), device)),
            Storage::Fixed(array) => Some(array.clone()),
            _ => None,
        })
    }
}
