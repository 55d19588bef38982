//! Work that is still queued while its arrays are dropped or changed, and replays of a plan whose inputs change.

use ndgraph::{Caller, DType, Device, LaunchContext, NDArray, Node, Stream};

use super::{GPU, WIDTH, delay, eager, network, weights};
use crate::support::{Random, array, assert_close, wave};

/// Rows of the network for a block that a stream keeps as a spare, and for one that is copied through pinned memory.
const ROWS: [usize; 2] = [32, 10_000];

fn copy_on(stream: &Stream, source: &NDArray) -> NDArray {
    Caller::new("identity").input(source).stream(stream).run().unwrap().remove(0)
}

/// Takes whatever memory of this size the host and each stream can get, and fills it with NaN.
fn poison(streams: &[Stream], shape: &[usize]) -> Vec<NDArray> {
    let on_host = || array(Device::Cpu, &vec![f32::NAN; shape.iter().product()], shape);
    let on_stream = |stream| {
        let caller = Caller::new("fill").arg("shape", shape).arg("value", f64::NAN);
        caller.arg("dtype", DType::Float32).stream(stream).run().unwrap().remove(0)
    };
    streams.iter().cycle().take(6 * streams.len()).map(on_stream).chain([on_host(), on_host()]).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn cuda_delayed_readers_never_see_freed_memory() {
    let streams = [(); 3].map(|()| Stream::new(GPU).unwrap());
    // Loading a kernel may wait for the device, so only later rounds are sure to overlap.
    for (round, rows) in (0..12).flat_map(|round| ROWS.map(|rows| (round, rows))) {
        let [writer, first, second] = [0, 1, 2].map(|role| &streams[(round + role) % 3]);
        let shape = [rows, WIDTH];
        let values = || wave(&shape, round as f32);
        let x = if round % 4 == 3 { values() } else { copy_on(writer, &values()) };
        // The slow reader is the first or the last to be noted, or the writer itself.
        delay([first, second, writer][round / 4], 20_000);
        let copies = [first, second, writer].map(|reader| copy_on(reader, &x));
        drop(x);
        let _poison = poison(&streams, &shape);
        copies.iter().for_each(|copy| assert_close(copy, &values(), 0.0));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn cuda_delayed_runs_outlive_their_feeds_and_their_graph() {
    let (graph, streams) = (network(), [(); 2].map(|()| Stream::new(GPU).unwrap()));
    let (reference, context) = (eager(&graph), LaunchContext::from(streams[0].clone()));
    // The delayed run is launched, captured, captured again with staging, or replayed.
    for (earlier_runs, rows) in [0, 0, 1, 2, 3].into_iter().flat_map(|runs| ROWS.map(|rows| (runs, rows))) {
        let (compiled, shape) = (graph.compile(GPU).unwrap(), [1, rows, WIDTH]);
        let feeds = |phase: usize| [&shape[..], &[WIDTH]].map(|shape| wave(shape, phase as f32));
        let run = |phase| {
            let [x, gain] = feeds(phase).map(|feed| copy_on(&streams[1], &feed));
            compiled.run_in(&context, &[("x", &x), ("gain", &gain)]).unwrap().remove(0).1
        };
        let mut outputs = Vec::from_iter((0..earlier_runs).map(run));
        delay(&streams[0], 40_000);
        outputs.push(run(earlier_runs));
        drop(compiled);
        let _poison = [&shape[..], &[WIDTH], &[WIDTH, WIDTH]].map(|shape| poison(&streams, shape));
        for (phase, y) in outputs.iter().enumerate() {
            let [x, gain] = feeds(phase);
            assert_close(y, &reference.run(&[("x", &x), ("gain", &gain)]).unwrap()[0].1, 1e-4);
        }
    }
}

fn replays_follow_changed_values_shapes_and_weights(device: Device) {
    let graph = network().node(Node::new("sin", &["w"], &["next"])).update("w", "next");
    let (compiled, reference, mut random) = (graph.compile(device).unwrap(), eager(&graph), Random(0));
    let context = LaunchContext::new(device).unwrap();
    let shapes = [[1, 5, WIDTH], [5, 1, WIDTH], [3, 7, WIDTH], [1, ROWS[1], WIDTH]];
    // Each feed has a twin that never leaves the host, so that the reference waits for nothing.
    let twins = |shape: &[usize], phase: f32| [wave(shape, phase), wave(shape, phase)];
    let (mut xs, mut gain) = (shapes.map(|shape| twins(&shape, 0.0)), twins(&[WIDTH], 0.0));
    let mut results = Vec::new();
    for run in 0..160 {
        // The first runs keep every address, so they are replayed with no staging.
        let (phase, may_move, x) = (run as f32, run >= 60, &mut xs[random.below(shapes.len())]);
        let feed = if random.chance(3) { &mut gain } else { &mut *x };
        match random.below(5) {
            0 if may_move => *feed = twins(feed[0].shape(), phase),
            1 if may_move => [&compiled, &reference]
                .iter()
                .for_each(|graph| graph.set_variables(&[("w".into(), weights(phase))]).unwrap()),
            2 => {}
            way => {
                let writers = [if way == 3 { Device::Cpu } else { device }, Device::Cpu];
                for (twin, writer) in feed.iter().zip(writers) {
                    let values = wave(twin.shape(), phase);
                    Caller::new("identity").input(&values).out(twin).device(writer).run().unwrap();
                }
            }
        }
        context.stream().filter(|_| random.chance(4)).inspect(|stream| delay(stream, 2000));
        let output = |graph: &ndgraph::CompiledGraph, twin: usize| {
            graph.run(&[("x", &x[twin]), ("gain", &gain[twin])]).unwrap().remove(0).1
        };
        results.push((output(&compiled, 0), output(&reference, 1)));
        if !may_move || random.chance(8) {
            results.drain(..).for_each(|(got, expected)| assert_close(&got, &expected, 1e-4));
        }
    }
    results.iter().for_each(|(got, expected)| assert_close(got, expected, 1e-4));
    assert_eq!(compiled.captured_plans(), if device == Device::Cpu { 0 } else { shapes.len() });
}

/// Each batch has the same layout, and another distance from the start of the buffer.
fn replays_follow_batches_that_are_cut_from_one_array(device: Device) {
    let (graph, data, gain) = (network(), wave(&[12, 3, WIDTH], 0.0), wave(&[WIDTH], 1.0));
    let (compiled, reference) = (graph.compile(device).unwrap(), eager(&graph));
    for batch in 0..12 {
        let x = data.slice(0, batch..batch + 1).unwrap();
        let [got, expected] =
            [&compiled, &reference].map(|graph| graph.run(&[("x", &x), ("gain", &gain)]).unwrap());
        assert_close(&got[0].1, &expected[0].1, 1e-4);
    }
    assert_eq!(compiled.captured_plans(), usize::from(device != Device::Cpu));
}

on_each_device!(
    replays_follow_changed_values_shapes_and_weights,
    replays_follow_batches_that_are_cut_from_one_array
);
