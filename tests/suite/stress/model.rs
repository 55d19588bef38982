//! Random reads and writes, on the host and on several streams and threads, through views that overlap. A plain
//! vector undergoes the same, and every read must agree with it. `NDGRAPH_TEST_SEEDS=0..10000` is the long run.

use std::{ops::Range, thread};

use ndgraph::{
    Caller, CompiledGraph, DType, Device, Extent, Graph, LaunchContext, NDArray, Node, Order, ShapeInfo,
    Stream,
};

use super::delay;
use crate::support::{Random, for_each_seed};

const THREADS: usize = 3;
/// Of buffers that streams keep as spares, that come from the pool, and that are copied through pinned memory.
const LENS: [usize; 6] = [24, 24, 60, 60, 18_000, 66_000];
const BUFFERS: usize = 3;

/// The elements of a buffer that one thread uses for now, and what they must hold.
struct Part<'a> {
    buffer: NDArray,
    start: usize,
    model: &'a mut [i32],
}

/// A matrix within a part.
struct View {
    array: NDArray,
    part: usize,
    /// Where each element is in the part's model, in c order.
    positions: Vec<usize>,
}

struct Actor<'a> {
    parts: Vec<Part<'a>>,
    random: Random,
    /// The CPU, the thread's default stream and the streams that all threads share.
    places: Vec<LaunchContext>,
    graph: &'a CompiledGraph,
    /// Results that may still be queued, each with what it must be.
    unread: Vec<(NDArray, Vec<i32>)>,
}

/// Gives `a - 8 b`, in enough launches to be replayed: the scan along an axis of 1 keeps the steps from fusing.
fn graph() -> Graph {
    let matrix = || [Extent::Any, Extent::Any];
    let mut graph = Graph::new().input("a", DType::Int32, matrix()).input("b", DType::Int32, matrix());
    for (input, output) in [("a", "d0"), ("b", "step")] {
        graph = graph.node(Node::new("expand_dims", &[input], &[output]).arg("axis", 0));
    }
    for step in 0..8 {
        let [before, less, after] = [format!("d{step}"), format!("less{step}"), format!("d{}", step + 1)];
        graph = graph.node(Node::new("subtract", &[&before, "step"], &[&less]));
        graph = graph.node(Node::new("cumsum", &[&less], &[&after]).arg("axes", 0).arg("keep_dtype", true));
    }
    graph.output("d8")
}

impl Actor<'_> {
    fn view_at(&self, part: usize, first: usize, shape: [usize; 2], strides: [isize; 2]) -> View {
        let Part { buffer, start, .. } = &self.parts[part];
        let info = ShapeInfo::strided(DType::Int32, &shape, &strides).unwrap();
        let position = |at: usize| {
            let [row, column] = [at / shape[1], at % shape[1]].map(|index| index as isize);
            first.wrapping_add_signed(row * strides[0] + column * strides[1])
        };
        let positions = (0..info.len()).map(position).collect();
        View { array: buffer.view(info, (start + first) as isize).unwrap(), part, positions }
    }

    /// A view in any layout that fits; one that is only read may repeat elements.
    fn view(&mut self, shape: [usize; 2], is_written: bool) -> View {
        loop {
            let (part, random) = (self.random.below(BUFFERS), &mut self.random);
            let (step, inner) = (1 + random.below(2), random.below(2));
            let mut strides = [(shape[inner] * step + random.below(2)) as isize; 2];
            strides[inner] = step as isize;
            let factors: &[isize] = if is_written { &[1, 1, -1] } else { &[1, 1, 1, -1, 0] };
            let strides = strides.map(|stride| stride * random.pick(factors));
            let Range { start, end } = ShapeInfo::strided(DType::Int32, &shape, &strides).unwrap().reach();
            if let Some(room) = self.parts[part].model.len().checked_sub((end - start) as usize) {
                let first = random.below(room + 1) + start.unsigned_abs();
                return self.view_at(part, first, shape, strides);
            }
        }
    }

    /// Often a whole part, since a write that covers a buffer skips the copy that others need.
    fn target(&mut self) -> View {
        let part = self.random.below(BUFFERS);
        if self.random.chance(3) {
            return self.view_at(part, 0, [1, self.parts[part].model.len()], [0, 1]);
        }
        let shape = *self.random.pick(&[[1, 1], [2, 3], [2, 3], [1, 7], [4, 2]]);
        self.view(shape, true)
    }

    fn values(&self, view: &View) -> Vec<i32> {
        view.positions.iter().map(|&position| self.parts[view.part].model[position]).collect()
    }

    fn store(&mut self, view: &View, values: Vec<i32>) {
        view.positions.iter().zip(values).for_each(|(&at, value)| self.parts[view.part].model[at] = value);
    }

    fn write_under_a_guard(&mut self) {
        let part = self.random.below(BUFFERS);
        let (room, base) = (self.parts[part].model.len(), self.random.below(1 << 30) as i32);
        let len = if self.random.chance(2) { room } else { 1 + self.random.below(room) };
        let first = self.random.below(room - len + 1);
        let (view, values) =
            (self.view_at(part, first, [1, len], [0, 1]), Vec::from_iter((base..).take(len)));
        let mut guard = NDArray::prepare_primary_use(&[&view.array], &[]).unwrap();
        guard.slice_mut(&view.array).unwrap().copy_from_slice(&values);
        guard.register_primary_use();
        self.store(&view, values);
    }

    /// Takes one random step, and returns whether all that it read was right.
    fn step(&mut self) -> bool {
        let (place, target) = (self.random.pick(&self.places).clone(), self.target());
        let shape = target.array.shape().try_into().unwrap();
        let (a, b) = (self.view(shape, false), self.view(shape, false));
        let caller = |name| {
            let caller = Caller::new(name).device(place.device());
            place.stream().into_iter().fold(caller, Caller::stream)
        };
        let less = |a: &View, b: &View, times: i32| -> Vec<i32> {
            let pairs = self.values(a).into_iter().zip(self.values(b));
            pairs.map(|(a, b)| a.wrapping_sub(b.wrapping_mul(times))).collect()
        };
        let (difference, lessened, graph_result) = (less(&a, &b, 1), less(&target, &b, 1), less(&a, &b, 8));
        let subtract = caller("subtract").inputs([&a.array, &b.array]);
        match self.random.below(12) {
            0 => return target.array.to_vec::<i32>().unwrap() == self.values(&target),
            1 => self.write_under_a_guard(),
            2 | 3 => {
                subtract.out(&target.array).run().unwrap();
                self.store(&target, difference);
            }
            4 => {
                caller("subtract").inputs([&target.array, &b.array]).in_place().run().unwrap();
                self.store(&target, lessened);
            }
            5 => {
                let values = Vec::from_iter((self.random.below(1 << 30) as i32..).take(target.array.len()));
                let source = NDArray::from_slice(&values, &shape).unwrap();
                caller("identity").input(&source).out(&target.array).run().unwrap();
                self.store(&target, values);
            }
            6 | 7 => self.unread.push((subtract.run().unwrap().remove(0), difference)),
            8 if place.device() == self.graph.device() => {
                // The layout repeats while the address moves, as a replay needs.
                let [a, b] = [0, 1].map(|part| {
                    let first = 4 * self.random.below(self.parts[part].model.len() / 4 - 1);
                    self.view_at(part, first, [2, 4], [4, 1])
                });
                let pairs = self.values(&a).into_iter().zip(self.values(&b));
                let expected = pairs.map(|(a, b)| a.wrapping_sub(b.wrapping_mul(8))).collect();
                let mut outputs = self.graph.run_in(&place, &[("a", &a.array), ("b", &b.array)]).unwrap();
                self.unread.push((outputs.remove(0).1, expected));
            }
            9 if place.device() == self.graph.device() && self.random.chance(3) => {
                let mut outputs = self.graph.run_in(&place, &[("a", &a.array), ("b", &b.array)]).unwrap();
                self.unread.push((outputs.remove(0).1, graph_result));
            }
            _ => place.stream().into_iter().for_each(|stream| delay(stream, self.random.below(1500))),
        }
        true
    }
}

/// Rounds in which one thread has whole buffers alternate with rounds in which several race on their own parts.
fn first_wrong_read(device: Device, graph: &CompiledGraph, seed: u64) -> Option<String> {
    let mut random = Random(seed);
    let streams =
        Vec::from_iter((0..3).filter(|_| device != Device::Cpu).map(|_| Stream::new(device).unwrap()));
    let fresh = |random: &mut Random| {
        let model =
            Vec::from_iter((0..*random.pick(&LENS) as i32).map(|at| at * i32::from(seed.is_multiple_of(2))));
        let buffer = match seed % 2 {
            0 => NDArray::from_slice(&model, &[model.len()]),
            _ => NDArray::zeros(DType::Int32, &[model.len()], Order::C),
        };
        (buffer.unwrap(), model)
    };
    let (mut buffers, mut unread) = ([(); BUFFERS].map(|()| fresh(&mut random)), Vec::new());
    for round in 0..6 {
        let mut shares = Vec::from_iter((0..[1, THREADS][round % 2]).map(|_| Vec::new()));
        for (buffer, model) in &mut buffers {
            let len = model.len() / shares.len();
            for (index, (share, model)) in shares.iter_mut().zip(model.chunks_mut(len)).enumerate() {
                share.push(Part { buffer: buffer.clone(), start: index * len, model });
            }
        }
        let act = |parts, random| {
            let mut places = vec![LaunchContext::CPU, LaunchContext::new(device).unwrap()];
            places.extend(streams.iter().cloned().map(LaunchContext::from));
            let mut actor = Actor { parts, random, places, graph, unread: Vec::new() };
            (0..25).find(|_| !actor.step()).map_or(Ok(actor.unread), Err)
        };
        let outcomes = thread::scope(|threads| {
            let start = |parts| {
                let (act, random) = (&act, Random(random.below(1 << 30) as u64));
                threads.spawn(move || act(parts, random))
            };
            let started = Vec::from_iter(shares.into_iter().map(start));
            Vec::from_iter(started.into_iter().map(|thread| thread.join().unwrap()))
        });
        for outcome in outcomes {
            match outcome {
                Ok(results) => unread.extend(results),
                Err(step) => {
                    return Some(format!("the host read wrong values at step {step} of round {round}"));
                }
            }
        }
        // A buffer is freed while its readers may still be queued.
        if random.chance(3) {
            buffers[round % BUFFERS] = fresh(&mut random);
        }
    }
    buffers.iter().chain(&unread).find_map(|(array, expected)| {
        let (at, (got, expected)) = (0..)
            .zip(array.to_vec::<i32>().unwrap().into_iter().zip(expected))
            .find(|(_, pair)| pair.0 != *pair.1)?;
        Some(format!("at the end, element {at} of {array:?} is {got}, not {expected}"))
    })
}

fn every_read_agrees_with_a_plain_vector(device: Device) {
    let graph = graph().compile(device).unwrap();
    for_each_seed("0..24", |seed| first_wrong_read(device, &graph, seed));
}

on_each_device!(every_read_agrees_with_a_plain_vector);
