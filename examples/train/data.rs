//! Made-up recordings of digits. Each digit is a pattern of features that lasts a few frames, under loud noise.

use ndgraph::{NDArray, Result};

pub const FRAMES: usize = 48;
pub const FEATURES: usize = 16;
/// The blank, and then the ten digits.
pub const CLASSES: usize = 11;
const MOST_LABELS: usize = 5;

/// SplitMix64, so that every machine makes the same data and weights.
pub struct Random(pub u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((bits ^ bits >> 31) % limit as u64) as usize
    }

    /// Values between -1 and 1.
    pub fn uniform(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.below(1 << 16) as f32 / 32768.0 - 1.0).collect()
    }
}

pub struct Batch {
    pub x: NDArray,
    labels: NDArray,
    label_lengths: NDArray,
    pub transcripts: Vec<Vec<i64>>,
}

impl Batch {
    /// It depends on `seed` alone, so training that resumes at some step sees the same data.
    pub fn new(seed: u64, size: usize) -> Result<Self> {
        let (patterns, mut random) = (Random(0).uniform(CLASSES * FEATURES), Random(seed));
        let (mut x, mut labels, mut transcripts) =
            (random.uniform(size * FRAMES * FEATURES), Vec::new(), Vec::new());
        for recording in x.chunks_mut(FRAMES * FEATURES) {
            let (mut frames, mut transcript) = (recording.chunks_mut(FEATURES), Vec::new());
            for _ in 0..=random.below(MOST_LABELS) {
                let (label, pause, duration) = (1 + random.below(CLASSES - 1), 3, 4 + random.below(3));
                for frame in frames.by_ref().skip(pause).take(duration) {
                    frame
                        .iter_mut()
                        .zip(&patterns[label * FEATURES..])
                        .for_each(|(value, own)| *value += own);
                }
                transcript.push(label as i64);
            }
            labels.extend(transcript.iter().copied().chain([0; MOST_LABELS]).take(MOST_LABELS));
            transcripts.push(transcript);
        }
        let lengths: Vec<_> = transcripts.iter().map(|transcript| transcript.len() as i64).collect();
        Ok(Self {
            x: NDArray::from_slice(&x, &[size, FRAMES, FEATURES])?,
            labels: NDArray::from_slice(&labels, &[size, MOST_LABELS])?,
            label_lengths: NDArray::from_slice(&lengths, &[size])?,
            transcripts,
        })
    }

    pub fn into_feeds(self) -> [(&'static str, NDArray); 3] {
        [("x", self.x), ("labels", self.labels), ("label_lengths", self.label_lengths)]
    }
}
