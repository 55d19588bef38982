//! `ndgraph devices`.

use ndgraph::{Device, Result};
use ndgraph_kernels::cpu::simd;
use ndgraph_runtime::cuda::{Gpu, Library};

use super::console;

pub fn execute() -> Result<()> {
    let level = format!("{:?}", simd::level()).to_lowercase();
    let mut devices = vec![vec![
        "cpu".into(),
        format!("{} threads, {level} SIMD", ndgraph_kernels::cpu::parallel::threads()),
    ]];
    match Gpu::count() {
        Ok(count) => devices.extend((0..count).map(gpu_row)),
        Err(error) => devices.push(vec!["cuda".into(), format!("unavailable: {error}")]),
    }
    let libraries = [
        Library::DRIVER,
        Library::NVRTC,
        Library::CUBLAS_LT,
        Library::CUDNN,
        Library::CUSOLVER,
        Library::NCCL,
    ]
    .map(library_row);
    console::print(format_args!("{}\n\n{}", console::table(&devices), console::table(&libraries)))
}

fn gpu_row(ordinal: u16) -> Vec<String> {
    let description = match Gpu::get(ordinal).map(Gpu::properties) {
        Ok(gpu) => format!(
            "{}, compute capability {}.{}, {} multiprocessors, {:.1} GiB",
            gpu.name,
            gpu.architecture / 10,
            gpu.architecture % 10,
            gpu.multiprocessors,
            gpu.memory_bytes as f64 / f64::from(1 << 30)
        ),
        Err(error) => format!("unavailable: {error}"),
    };
    vec![Device::Cuda(ordinal).to_string(), description]
}

fn library_row(library: &'static Library) -> Vec<String> {
    let (version, place) = match library.load() {
        Ok(path) => (library.version().unwrap_or("unknown".into()), path.display().to_string()),
        Err(error) => ("missing".into(), error.to_string()),
    };
    vec![library.file_name().into(), version, place]
}
