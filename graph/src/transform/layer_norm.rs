//! Recognising layer normalisation over the last axis, as exporters spell it out for ONNX opsets before 17.

use ndgraph_ops::Args;

use super::pattern::{Match, Walk};
use crate::ir::{Instruction, Value};

/// Matches `centred / sqrt(mean(centred²) + epsilon) * gain + bias`, where `centred` is `x - mean(x)`.
pub(super) fn recognize<'a>(walk: Walk<'a>, last: &'a Instruction) -> Match {
    let (ir, records) = (walk.ir, walk.records);
    last.either_way(&records.add).find_map(|[scaled, bias]| {
        walk.producer(scaled)?.either_way(&records.multiply).find_map(|[normalized, gain]| {
            let mut walk = walk.clone();
            walk.step(scaled, 1)?;
            let (x, epsilon) = walk.standardization(normalized)?;
            let (dtype, row) = (ir.fact(x).dtype(), ir.fact(x).shape().and_then(|shape| shape.last()));
            let spans_row = |&value: &Value| {
                row.is_some_and(|row| ir.fact(value).shape().is_some_and(|shape| **shape == [*row]))
            };
            let checks = [
                (dtype.is_some_and(|dtype| dtype.is_float()), "its input is not known to be of floats"),
                (
                    [gain, bias, epsilon].iter().all(|&value| ir.fact(value).dtype() == dtype),
                    "its dtypes differ",
                ),
                (
                    [gain, bias].iter().all(spans_row),
                    "its gain and bias are not known to span just the last axis",
                ),
            ];
            let args = Args::new().with("epsilon", walk.number(epsilon).filter(|&epsilon| epsilon >= 0.0)?);
            walk.fuse(&records.layer_norm, vec![Some(x), Some(gain), Some(bias)], args, &checks)
        })
    })
}

impl Walk<'_> {
    /// What `value` is the mean of, over the last axis.
    fn mean(&mut self, value: Value) -> Option<Value> {
        let mean = self.step(value, 1)?;
        let [of] = mean.call_of(&self.records.reduce_mean)?;
        let [axis] = mean.arg::<Option<Vec<i64>>>("axes").ok()??[..] else { return None };
        (self.is_last_axis(axis, of) && mean.arg("keep_dims") == Ok(true)).then_some(of)
    }

    pub(super) fn is_last_axis(&self, axis: i64, of: Value) -> bool {
        axis == -1 || self.ir.fact(of).rank().is_some_and(|rank| axis + 1 == rank as i64)
    }

    /// The input and the epsilon from which `normalized` is made.
    fn standardization(&mut self, normalized: Value) -> Option<(Value, Value)> {
        let records = self.records;
        let [centred, deviation] = self.call(normalized, &records.divide)?;
        let [padded_variance] = self.call(deviation, &records.sqrt)?;
        let mut sums = self.step(padded_variance, 1)?.either_way(&records.add);
        let [variance, epsilon] = sums.find(|&[_, second]| self.number(second).is_some())?;
        let squares = self.mean(variance)?;
        let [squared] = self.call(squares, &records.square)?;
        let [x, mean] = self.step(centred, 2)?.call_of(&records.subtract)?;
        (squared == centred && self.mean(mean)? == x).then_some((x, epsilon))
    }
}
