//! The joint: `f[b, t] + g[b, u]` in each cell, with ReLU and dropout.

pub mod cpu;
pub mod cuda;

/// What is applied to the sums. `activation.cuh` declares it too.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct JointActivation {
    /// An element is dropped if its random word is below this.
    pub threshold: u64,
    /// What the others are multiplied by.
    pub scale: f64,
    pub seed: u64,
    pub relu: bool,
}

impl JointActivation {
    /// `dropout_prob` must be from 0 to 1.
    pub fn new(relu: bool, dropout_prob: f64, seed: u64) -> Self {
        let scale = if dropout_prob < 1.0 { 1.0 / (1.0 - dropout_prob) } else { 0.0 };
        Self { threshold: (dropout_prob * 2f64.powi(32)) as u64, scale, seed, relu }
    }

    fn drops(&self) -> bool {
        self.threshold > 0
    }
}
