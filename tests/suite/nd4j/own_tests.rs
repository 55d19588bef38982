//! The calls of ND4J's own op tests, from `cases.jsonl` in the folder that `NDGRAPH_ND4J_CASES` names.

use std::{collections::HashMap, path::Path};

use ndgraph::{Arg, DType, Device, NDArray, Result, nd4j::Call};
use ndgraph_runtime::Scalar;
use serde::Deserialize;
use serde_json::Value;

/// Ops that ndgraph leaves out.
pub(super) const LEFT_OUT: &[&str] = &[
    "expose",
    "tear",
    "order",
    "knn_mindistance",
    "encode_bitmap",
    "decode_bitmap",
    "encode_threshold",
    "decode_threshold",
];

/// The cases that must fail, each with the reason that ndgraph gives another result.
const KNOWN_FAILURES: &[(&str, &str)] = &[
    ("DeclarableOpsTests15.Test_BitCast_7", "it expects the bits of 11.5 for an input of 11.3"),
    (
        "DeclarableOpsTests18.test_bitcast_1",
        "it expects the bits of a number 208 float64 values from its input",
    ),
    ("DeclarableOpsTests1.sru_bi_bp_1", "its dx leaves out what comes back through the weights"),
    ("DeclarableOpsTests10.Image_NonMaxSuppressingOverlap_2", "it expects one box to be kept three times"),
];

const DEFAULT_TOLERANCE: f64 = 1e-5;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RecordedCall {
    id: String,
    op: String,
    inputs: Vec<RecordedArray>,
    i_args: Vec<i64>,
    t_args: Vec<f64>,
    b_args: Vec<bool>,
    d_args: Vec<String>,
    /// `None` for an output that is not checked.
    expected: Vec<Option<RecordedArray>>,
    atol: Option<f64>,
    rtol: Option<f64>,
    /// Why ndgraph need not give this result.
    disputed: Option<String>,
    /// For each list that is too long, how many of its values ND4J reads.
    #[serde(default)]
    superfluous: HashMap<String, usize>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RecordedArray {
    dtype: Option<String>,
    shape: Vec<usize>,
    data: Option<Value>,
    fill: Option<Value>,
    linspace: Option<[f64; 2]>,
    /// The test allocated this output, so its dtype does not bind.
    supplied: bool,
    /// With either of these two, only the number of elements binds.
    loose_shape: bool,
    rank0_empty: bool,
}

impl RecordedArray {
    fn elements(&self) -> Result<Option<Vec<Scalar>>> {
        let count = self.shape.iter().product();
        Ok(match (&self.data, &self.fill, self.linspace) {
            (Some(data), ..) => Some(Arg::from_json(data)?.parse()?),
            (_, Some(fill), _) => Some(vec![Arg::from_json(fill)?.parse()?; count]),
            (.., Some([start, step])) => {
                Some((0..count).map(|index| Scalar::Float(start + index as f64 * step)).collect())
            }
            _ => None,
        })
    }

    fn load(&self) -> Result<NDArray> {
        let dtype = self.dtype.as_ref().expect("an input has a dtype").parse()?;
        NDArray::from_scalars(dtype, &self.shape, self.elements()?.expect("an input has values"))
    }

    fn mismatch(&self, output: &NDArray, [atol, rtol]: [f64; 2]) -> Result<Option<String>> {
        let dtype = self.dtype.as_deref().map(str::parse::<DType>).transpose()?;
        if let Some(dtype) = dtype.filter(|&dtype| dtype != output.dtype() && !self.supplied) {
            return Ok(Some(format!("is {}, not {dtype}", output.dtype())));
        }
        let count = |shape: &[usize]| shape.iter().product::<usize>();
        let is_loose = self.loose_shape || self.rank0_empty;
        if output.shape() != self.shape && !(is_loose && count(output.shape()) == count(&self.shape)) {
            return Ok(Some(format!("has shape {:?}, not {:?}", output.shape(), self.shape)));
        }
        let Some(elements) = self.elements()? else { return Ok(None) };
        // The test compared with its literals as rounded to their dtype.
        let dtype = dtype.unwrap_or(output.dtype());
        let expected = NDArray::from_scalars(dtype, &self.shape, elements)?.to_scalars()?;
        let matches = |got: Scalar, expected: Scalar| match (got.to_f64(), expected.to_f64()) {
            _ if !dtype.is_float() && dtype == output.dtype() => got == expected,
            (got, expected) if !expected.is_finite() => got == expected || got.is_nan() && expected.is_nan(),
            (got, expected) => (got - expected).abs() <= atol.max(rtol * expected.abs()),
        };
        let mut pairs = output.to_scalars()?.into_iter().zip(expected).enumerate();
        let wrong = pairs.find(|&(_, (got, expected))| !matches(got, expected));
        Ok(wrong.map(|(index, (got, expected))| format!("has {got} at {index}, not {expected}")))
    }
}

impl RecordedCall {
    fn run(&self, device: Device) -> Result<Vec<NDArray>> {
        let inputs = self.inputs.iter().map(RecordedArray::load).collect::<Result<Vec<_>>>()?;
        let dtypes = self.d_args.iter().map(|name| name.parse()).collect::<Result<Vec<DType>>>()?;
        let call = Call::named(&self.op).i_args(&self.i_args).t_args(&self.t_args).b_args(&self.b_args);
        call.d_args(&dtypes).device(device).run(&Vec::from_iter(&inputs))
    }

    fn without_superfluous(&self) -> Self {
        let mut call = self.clone();
        for (list, &count) in &self.superfluous {
            match list.as_str() {
                "inputs" => call.inputs.truncate(count),
                "iArgs" => call.i_args.truncate(count),
                "tArgs" => call.t_args.truncate(count),
                "bArgs" => call.b_args.truncate(count),
                "dArgs" => call.d_args.truncate(count),
                _ => panic!("{}: there is no list `{list}`", self.id),
            }
        }
        call
    }

    fn mismatch(&self, outputs: &[NDArray]) -> Result<Option<String>> {
        let tolerances = [self.atol, self.rtol].map(|tolerance| tolerance.unwrap_or(DEFAULT_TOLERANCE));
        for (position, expected) in self.expected.iter().enumerate() {
            let mismatch = match (expected, outputs.get(position)) {
                (None, _) => None,
                (Some(_), None) => Some("is missing".into()),
                (Some(expected), Some(output)) => expected.mismatch(output, tolerances)?,
            };
            if let Some(mismatch) = mismatch {
                return Ok(Some(format!("output {position} {mismatch}")));
            }
        }
        Ok(None)
    }

    fn fault(&self, device: Device) -> Result<Option<String>> {
        // With superfluous args the call may be refused, but must not give another result.
        if !self.superfluous.is_empty()
            && let Ok(outputs) = self.run(device)
            && let Some(mismatch) = self.mismatch(&outputs)?
        {
            return Ok(Some(mismatch));
        }
        self.mismatch(&self.without_superfluous().run(device)?)
    }
}

/// `NDGRAPH_TEST_OPS` narrows it to the ops whose names contain that text.
fn calls_give_the_expected_values(device: Device) {
    let folder = std::env::var("NDGRAPH_ND4J_CASES").expect("NDGRAPH_ND4J_CASES names a folder");
    let text = std::fs::read_to_string(Path::new(&folder).join("cases.jsonl")).unwrap();
    let filter = std::env::var("NDGRAPH_TEST_OPS").unwrap_or_default();
    let calls = text.lines().map(|line| serde_json::from_str::<RecordedCall>(line).unwrap());
    let (skipped, calls): (Vec<_>, Vec<_>) = calls
        .filter(|call| call.op.contains(&filter))
        .partition(|call| call.disputed.is_some() || LEFT_OUT.contains(&call.op.as_str()));
    let (mut passed, mut surprises) = (0, 0);
    for call @ RecordedCall { id, op, .. } in &calls {
        let fault = call.fault(device).unwrap_or_else(|error| Some(format!("refused: {error}")));
        let known = KNOWN_FAILURES.iter().find(|known| known.0 == id);
        passed += usize::from(fault.is_none());
        surprises += usize::from(fault.is_some() != known.is_some());
        match (fault, known) {
            (Some(fault), None) => println!("FAILED {op} {id}: {fault}"),
            (Some(fault), Some((_, reason))) => println!("known {op} {id}: {fault} ({reason})"),
            (None, Some(_)) => println!("FAILED {op} {id}: it passes, but is listed as a known failure"),
            (None, None) => {}
        }
    }
    println!("{passed} of {} cases pass; {} more are disputed or left out", calls.len(), skipped.len());
    assert!(!calls.is_empty() && surprises == 0, "{surprises} cases FAILED");
}

#[test]
#[ignore = "needs the cases of ND4J's tests, in the folder named in NDGRAPH_ND4J_CASES"]
fn cpu() {
    calls_give_the_expected_values(Device::Cpu);
}

#[test]
#[ignore = "needs a GPU, and the cases of ND4J's tests in the folder named in NDGRAPH_ND4J_CASES"]
fn cuda() {
    calls_give_the_expected_values(Device::Cuda(0));
}
