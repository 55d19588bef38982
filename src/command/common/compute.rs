//! `--device`, `--threads` and `--seed`.

use std::str::FromStr;

use ndgraph::{Device, Error, LaunchContext, Result};
use ndgraph_runtime::cuda::Library;

use super::console;

#[derive(clap::Args)]
pub struct Compute {
    /// Where to compute: auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: Choice,
    /// How many CPU threads to use [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Seed the random ops, to make a run reproducible [default: seeded by the operating system]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Clone, Copy)]
enum Choice {
    Auto,
    Fixed(Device),
}

impl FromStr for Choice {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if name == "auto" { Ok(Self::Auto) } else { name.parse().map(Self::Fixed) }
    }
}

impl Compute {
    /// Starts the threads and opens the device.
    pub fn start(&self) -> Result<LaunchContext> {
        self.threads.map_or(Ok(()), |count| ndgraph::set_threads(count.into()))?;
        self.seed.into_iter().for_each(ndgraph::set_seed);
        match self.device {
            Choice::Fixed(device) => LaunchContext::new(device),
            Choice::Auto => Ok(best_device()),
        }
    }
}

fn best_device() -> LaunchContext {
    match LaunchContext::new(Device::Cuda(0)) {
        Ok(gpu) => {
            console::note(format_args!("device: {}", gpu.device()));
            gpu
        }
        Err(_) => {
            let has_driver = Library::DRIVER.load().is_ok();
            let reason = if has_driver { " (CUDA cannot be used; `ndgraph devices` says why)" } else { "" };
            console::note(format_args!("device: cpu{reason}"));
            LaunchContext::CPU
        }
    }
}
