//! Trains a small recogniser until it transcribes recordings that it has never seen.
//!
//!     cargo run --release --example train -- [DEVICE] [CHECKPOINT.safetensors]
//!
//! With a checkpoint, it starts from that file if it exists, and writes it as it goes.

mod data;
mod model;

use std::{env, process::ExitCode};

use data::Batch;
use model::BATCH;
use ndgraph::{CompiledGraph, Device, Result, Trainer};

const MOST_STEPS: u64 = 2000;
const STEPS_PER_REPORT: u64 = 25;
const HELD_OUT_BATCHES: u64 = 16;
const GOAL: f64 = 0.97;

/// The share of the recordings whose every digit is right.
fn accuracy(decoder: &CompiledGraph, batches: &[Batch]) -> Result<f64> {
    let mut right = 0;
    for batch in batches {
        let tokens = decoder.run(&[("x", &batch.x)])?[0].1.to_vec::<i64>()?;
        for (row, transcript) in tokens.chunks(tokens.len() / BATCH).zip(&batch.transcripts) {
            right += usize::from(row.iter().take_while(|&&token| token >= 0).eq(transcript));
        }
    }
    Ok(right as f64 / (batches.len() * BATCH) as f64)
}

/// Returns whether it reached the goal.
fn train() -> Result<bool> {
    let device = env::args().nth(1).map_or(Ok(Device::Cpu), |name| name.parse())?;
    let mut training = model::training().progress(false);
    if let Some(path) = env::args_os().nth(2) {
        training = training.checkpoint(path, STEPS_PER_REPORT);
    }
    let trainer = Trainer::new(&model::network()?, device, &training)?;
    // Training's seeds are its steps, so these are not among them.
    let held_out = (1..=HELD_OUT_BATCHES).map(|seed| Batch::new(MOST_STEPS + seed, BATCH));
    let held_out = held_out.collect::<Result<Vec<_>>>()?;

    for step in (STEPS_PER_REPORT..=MOST_STEPS).step_by(STEPS_PER_REPORT as usize) {
        let seeds = step + 1 - STEPS_PER_REPORT..=step;
        let losses = trainer.fit(seeds.map(|seed| Batch::new(seed, BATCH).map(Batch::into_feeds)))?;
        // There are none if the checkpoint has seen these batches.
        let Some(loss) = losses.last() else { continue };
        let accuracy = accuracy(&trainer.model()?.compile(device)?, &held_out)?;
        println!("step {step:4}: loss {loss:7.4}, {:5.1}% of held-out recordings right", accuracy * 100.0);
        if accuracy >= GOAL {
            return Ok(true);
        }
    }
    Ok(false)
}

fn main() -> ExitCode {
    match train() {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => eprintln!("error: {MOST_STEPS} steps did not reach {}%", GOAL * 100.0),
        Err(error) => eprintln!("error: {error}"),
    }
    ExitCode::FAILURE
}
