//! Running out of device memory, and not leaking any. These tests use up or measure what all threads share, so
//! they are run by themselves: `cargo test --release --test suite stress::memory -- --ignored --test-threads 1`.

use std::thread;

use cudarc::driver::result as driver;
use ndgraph::{DType, Device, ErrorKind, LaunchContext, NDArray, Order, Result, Stream};
use ndgraph_runtime::cuda::CapturedGraph;

use super::{GPU, WIDTH, eager, network};
use crate::support::{Random, assert_close, assert_fails, wave};

const MIB: usize = 1 << 20;

fn allocate(stream: &Stream, bytes: usize) -> Result<NDArray> {
    let block = NDArray::zeros(DType::UInt8, &[bytes], Order::C)?;
    LaunchContext::from(stream.clone()).prepare_special_use(&[&block], &[])?.register_special_use();
    Ok(block)
}

fn free_bytes(stream: &Stream) -> usize {
    stream.gpu().bind().unwrap();
    driver::mem_get_info().unwrap().0
}

/// All that is left of the pool, and of the memory outside it, from which the driver makes graphs and streams.
struct Hoard {
    _arrays: Vec<NDArray>,
    outside: Vec<u64>,
}

impl Hoard {
    /// Leaves `spared` bytes in the pool.
    fn new(stream: &Stream, spared: usize) -> Self {
        let (_spared, mut arrays, mut outside) = (allocate(stream, spared).unwrap(), Vec::new(), Vec::new());
        for bytes in [32 * MIB, MIB, 1 << 15] {
            arrays.extend(std::iter::from_fn(|| allocate(stream, bytes).ok()));
        }
        // SAFETY: allocating has made the context current, and the memory is never read.
        outside.extend(std::iter::from_fn(|| unsafe { driver::malloc_sync(MIB) }.ok()));
        Self { _arrays: arrays, outside }
    }
}

impl Drop for Hoard {
    fn drop(&mut self) {
        // SAFETY: each address is freed once, and no work uses it.
        self.outside.iter().for_each(|&address| unsafe { driver::free_sync(address) }.unwrap());
    }
}

#[test]
#[ignore = "needs a GPU to itself"]
fn cuda_runs_succeed_again_after_memory_has_run_out() {
    let (graph, context) = (network(), LaunchContext::new(GPU).unwrap());
    let (stream, shape, gain) = (context.stream().unwrap(), [1, MIB / 4 / WIDTH, WIDTH], wave(&[WIDTH], 1.0));
    let xs = [0.0, 1.0].map(|phase| wave(&shape, phase).to_vec::<f32>().unwrap());
    let run = |graph: &ndgraph::CompiledGraph, turn: usize| -> Result<_> {
        let x = NDArray::from_slice(&xs[turn % 2], &shape)?;
        Ok((graph.run(&[("x", &x), ("gain", &gain)])?.remove(0).1, x))
    };
    let expected = [0, 1].map(|turn| run(&eager(&graph), turn).unwrap().0);
    // Loads the kernels and the libraries, and then takes most of the memory once for all the trials.
    assert_close(&run(&graph.compile(GPU).unwrap(), 0).unwrap().0, &expected[0], 1e-4);
    let _most = allocate(stream, free_bytes(stream) - 384 * MIB).unwrap();

    // The starved run is the first, the capture, the capture with staging, or a replay.
    for earlier_runs in 0..4 {
        let succeeds_with = |spared: usize| {
            let compiled = graph.compile(GPU).unwrap();
            // Keeping them makes each run's feed and output lie somewhere new.
            let mut runs =
                Vec::from_iter((0..earlier_runs).map(|turn| (turn, run(&compiled, turn).unwrap())));
            let hoard = Hoard::new(stream, spared * MIB);
            let starved = run(&compiled, earlier_runs);
            drop(hoard);
            let shortage = starved.map(|result| runs.push((earlier_runs, result))).err();
            assert!(shortage.as_ref().is_none_or(|error| error.kind() == ErrorKind::Memory), "{shortage:?}");
            runs.extend((0..3).map(|turn| (turn, run(&compiled, turn).unwrap())));
            runs.iter().for_each(|(turn, (y, _))| assert_close(y, &expected[turn % 2], 1e-4));
            shortage.is_none()
        };
        // The feed, the output and each staging copy take 1 MiB.
        let outcomes = [0, 1, 2, 3, 16, 200].map(succeeds_with);
        println!("after {earlier_runs} runs, these succeeded: {outcomes:?}");
        assert!(!outcomes[0], "memory never ran out");
    }
}

/// A failed allocation waits for the whole device and trims its pool, and either would spoil a capture.
#[test]
#[ignore = "needs a GPU to itself"]
fn cuda_captures_survive_allocations_that_fail() {
    let (graph, stream) = (network(), Stream::new(GPU).unwrap());
    let allocate_everything = |stream: &Stream| allocate(stream, stream.gpu().properties().memory_bytes);
    let (x, gain) = (wave(&[2, 3, WIDTH], 0.0), wave(&[WIDTH], 1.0));
    let feeds = [("x", &x), ("gain", &gain)];
    let expected = eager(&graph).run(&feeds).unwrap().remove(0).1;
    let capture_and_check = || {
        let compiled = graph.compile(GPU).unwrap();
        (0..3).for_each(|_| assert_close(&compiled.run(&feeds).unwrap()[0].1, &expected, 1e-4));
        assert_eq!(compiled.captured_plans(), 1);
    };
    let _in_use = allocate(&stream, MIB).unwrap();
    let shortage = allocate_everything(&stream).unwrap_err();
    assert_fails(CapturedGraph::new(&stream, |_| Err(shortage)), &["too large to allocate"]);
    thread::scope(|threads| {
        let failing = threads.spawn(|| {
            (0..4)
                .for_each(|_| assert_eq!(allocate_everything(&stream).unwrap_err().kind(), ErrorKind::Memory))
        });
        while !failing.is_finished() {
            capture_and_check();
        }
    });
    capture_and_check();
}

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}

/// Nine runs in ten have one of a few shapes, which change slowly, so plans and captures keep being made and evicted.
fn memory_stays_flat_over_100_000_runs(device: Device) {
    const LONGEST: usize = 100;
    let (graph, context, mut random) = (network(), LaunchContext::new(device).unwrap(), Random(0));
    let (compiled, gain) = (graph.compile(device).unwrap(), wave(&[WIDTH], 1.0));
    let all = wave(&[1, LONGEST * 12, WIDTH], 0.0);
    let y = eager(&graph).run(&[("x", &all), ("gain", &gain)]).unwrap().remove(0).1;
    let [x, y] = [all, y].map(|array| array.to_vec::<f32>().unwrap());
    let prefix = |values: &[f32], shape: &[usize]| {
        NDArray::from_slice(&values[..shape.iter().product()], shape).unwrap()
    };
    let mut round = |round: usize| {
        for run in round * 10_000..(round + 1) * 10_000 {
            let is_usual = !random.chance(10);
            let mut choice = Random(if is_usual { run / 500 + random.below(16) } else { run + 1000 } as u64);
            let shape = [1 + choice.below(12), 1 + choice.below(LONGEST), WIDTH];
            let outputs = compiled.run(&[("x", &prefix(&x, &shape)), ("gain", &gain)]).unwrap();
            if random.chance(50) {
                assert_close(&outputs[0].1, &prefix(&y, &shape), 1e-4);
            }
        }
        context.synchronize().unwrap();
        let [pool, whole] = context.stream().map_or([0; 2], |stream| {
            let gpu = stream.gpu();
            [gpu.take_peak_bytes().unwrap() as usize, gpu.properties().memory_bytes - free_bytes(stream)]
        });
        let used = [resident_bytes(), pool, whole];
        println!("KiB on the host, at the pool's peak and on the GPU: {:?}", used.map(|bytes| bytes >> 10));
        used
    };
    let rounds = Vec::from_iter((0..10).map(&mut round));
    assert!(compiled.plan_count() > 1 && (device == Device::Cpu || compiled.captured_plans() > 0));
    // The caches are full after four rounds. 4 MiB is 70 bytes for each later run, and a pool grows by 32 MiB.
    for (kind, allowance) in [4 * MIB, 4 * MIB, 32 * MIB].into_iter().enumerate() {
        let settled = rounds[..4].iter().map(|used| used[kind]).max().unwrap();
        assert!(rounds[9][kind] <= settled + allowance, "measure {kind} grew: {rounds:?}");
    }
}

#[test]
#[ignore = "needs a process to itself"]
fn cpu_memory_stays_flat() {
    memory_stays_flat_over_100_000_runs(Device::Cpu);
}

#[test]
#[ignore = "needs a GPU to itself"]
fn cuda_memory_stays_flat() {
    memory_stays_flat_over_100_000_runs(GPU);
}
