//! `ndgraph bench`.

mod profile;
mod random;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Instant,
};

use ndgraph::{Device, Graph, Result};
use ndgraph_runtime::{
    cuda::Gpu,
    files::{check_can_replace, is_same_file},
};
use ndgraph_shape::ensure;
use serde_json::{Map, Value};

use super::{
    common::{Compilation, Compute, Feeds, Source, borrowed},
    console,
};

/// Batches are sized so that about this many fit in the time: enough for a median, and each long enough that
/// its one synchronisation hardly counts.
const BATCHES_WANTED: f64 = 100.0;
const FEWEST_BATCHES: usize = 3;
/// The first runs plan, compile kernels and fill pools.
const WARM_UP_RUNS: usize = 2;

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    feeds: Feeds,
    /// About how long to measure for
    #[arg(long, default_value = "2", value_parser = parse_seconds)]
    seconds: f64,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    /// Also time each node, and write a trace that Perfetto opens
    #[arg(long)]
    profile: bool,
    /// Where the trace goes; the default gets a number if another file has its name [default: trace.json]
    #[arg(long, value_name = "FILE", requires = "profile")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    compilation: Compilation,
    #[command(flatten)]
    compute: Compute,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        let context = self.compute.start()?;
        let device = context.device();
        let graph = self.source.load()?;
        let trace = self.profile.then(|| self.trace_file(&graph)).transpose()?;
        let mut feeds = self.feeds.load(&graph.inputs)?;
        random::add_missing(&mut feeds, &graph.inputs)?;
        let compiled = graph.compile_with(device, &self.compilation.options())?;
        // Frees the constants that compiling has folded or repacked.
        drop(graph);

        // The warm-up uploads the inputs, and nothing writes them afterwards.
        feeds.iter_mut().for_each(|(_, array)| *array = array.to_device(device));
        let feeds = borrowed(&feeds);
        let time_batch = |runs: usize| {
            let start = Instant::now();
            (0..runs).try_for_each(|_| compiled.run(&feeds).map(drop))?;
            context.synchronize().map(|()| start.elapsed().as_secs_f64())
        };
        time_batch(WARM_UP_RUNS)?;
        let mut batch = 1;
        while time_batch(batch)? < self.seconds / BATCHES_WANTED {
            batch *= 2;
        }
        take_peak_device_bytes(device)?;

        let (start, mut times_ms) = (Instant::now(), Vec::new());
        while times_ms.len() < FEWEST_BATCHES || start.elapsed().as_secs_f64() < self.seconds {
            times_ms.push(time_batch(batch)? * 1e3 / batch as f64);
        }
        let report = report(times_ms, batch, device)?;
        drop(compiled);
        let measure = |path: &Path| {
            profile::measure(&self.source.load()?, device, self.compilation.options(), &feeds, path)
        };
        self.print(report, trace.as_deref().map(measure).transpose()?, &trace.unwrap_or_default())
    }

    /// Fails now, and not after the work, if the trace cannot be written.
    fn trace_file(&self, graph: &Graph) -> Result<PathBuf> {
        let path = self.trace.clone().unwrap_or_else(profile::default_trace_file);
        graph.check_is_not_source(&path)?;
        let is_taken = self.feeds.files(&graph.inputs).any(|file| is_same_file(file, &path));
        ensure!(!is_taken, Io, "{}: this file holds inputs; give --trace another name", path.display());
        check_can_replace(&path)?;
        Ok(path)
    }

    fn print(&self, mut report: Map<String, Value>, nodes: Option<Vec<Value>>, trace: &Path) -> Result<()> {
        if self.json {
            report.extend(nodes.is_some().then(|| ("trace".into(), trace.to_string_lossy().into())));
            report.extend(nodes.map(|nodes| ("nodes".into(), nodes.into())));
            return console::print(Value::Object(report));
        }
        let row = |(key, value): (String, Value)| match value {
            Value::String(text) => vec![key, text],
            Value::Number(number) if number.is_f64() => {
                vec![key, format!("{:.4}", number.as_f64().unwrap_or(0.0))]
            }
            other => vec![key, other.to_string()],
        };
        console::print(console::table(&report.into_iter().map(row).collect::<Vec<_>>()))?;
        let Some(nodes) = nodes else { return Ok(()) };
        console::print(format_args!(
            "\n{}\n\ntrace: {}",
            console::table(&profile::rows(&nodes)),
            trace.display()
        ))
    }
}

fn parse_seconds(word: &str) -> Result<f64, &'static str> {
    let seconds = word.parse().ok().filter(|&seconds: &f64| seconds > 0.0 && seconds.is_finite());
    seconds.ok_or("it must be a number above 0")
}

fn report(mut times_ms: Vec<f64>, batch: usize, device: Device) -> Result<Map<String, Value>> {
    times_ms.sort_by(f64::total_cmp);
    let count = times_ms.len();
    let figures: [(&str, Value); 7] = [
        ("median_ms", times_ms[(count - 1) / 2].midpoint(times_ms[count / 2]).into()),
        ("min_ms", times_ms[0].into()),
        ("runs", (count * batch).into()),
        ("device", device.to_string().into()),
        ("threads", ndgraph_kernels::cpu::parallel::threads().into()),
        ("peak_host_bytes", peak_host_bytes().into()),
        ("peak_device_bytes", take_peak_device_bytes(device)?.into()),
    ];
    Ok(figures
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.into(), value))
        .collect())
}

/// The most memory that this process has had resident, where Linux tells.
fn peak_host_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? * 1024)
}

fn take_peak_device_bytes(device: Device) -> Result<Option<u64>> {
    let Device::Cuda(ordinal) = device else { return Ok(None) };
    Gpu::get(ordinal)?.take_peak_bytes().map(Some)
}
