//! `ndgraph call`.

mod inputs;

use std::ffi::OsString;

use ndgraph::{Caller, NDArray, Registry, Result, nd4j};
use ndgraph_shape::ensure;

use self::inputs::Given;
use super::common::{Compute, NamedArgs, Results};

#[derive(clap::Args)]
pub struct CallCommand {
    /// An op's name or alias, or FAMILY:NUMBER for one of ND4J's legacy ops
    op: String,
    /// A .npy file, a JSON literal such as 2.5 or [[1,2],[3,4]], or null to leave an input out
    #[arg(value_name = "INPUT")]
    inputs: Vec<String>,
    #[command(flatten)]
    args: NamedArgs,
    #[command(flatten)]
    results: Results,
    #[command(flatten)]
    compute: Compute,
}

impl CallCommand {
    pub fn execute(self) -> Result<()> {
        let context = self.compute.start()?;
        if let Some(call) = nd4j::Call::from_args(&self.op, &self.args.parse()?) {
            return self.results.deliver(&context, &self.by_position(call?.device(context.device()))?);
        }
        let (resolved, mut given) = (Registry::global().resolve(&self.op)?, self.given()?);
        resolved.reorder(&mut given);
        let op = &resolved.op;
        let inputs = inputs::to_arrays(op, &given)?;
        let caller = Caller::new(op.name())
            .inputs(inputs.iter().map(Option::as_ref))
            .args(self.args.parse()?)
            .device(context.device());

        let count = caller.infer()?.len();
        let names: Vec<_> = (0..count).map(|position| op.output_name(position, count)).collect();
        self.results.check(&names)?;
        self.results.deliver(&context, &names.into_iter().zip(caller.run()?).collect::<Vec<_>>())
    }

    fn by_position(&self, call: nd4j::Call) -> Result<Vec<(String, NDArray)>> {
        // A numbered op has no record, so its literals and its result are treated as those of a sum.
        let op = Registry::global().get(if self.op.contains(':') { "merge_add" } else { &self.op })?;
        let inputs = inputs::to_arrays(&op, &self.given()?)?;
        ensure!(inputs.iter().all(Option::is_some), Value, "{}: a call by position takes no null", self.op);
        let outputs = call.run(&inputs.iter().flatten().collect::<Vec<_>>())?;
        let names: Vec<_> =
            (0..outputs.len()).map(|position| op.output_name(position, outputs.len())).collect();
        self.results.check(&names)?;
        Ok(names.into_iter().zip(outputs).collect())
    }

    fn given(&self) -> Result<Vec<Given>> {
        self.inputs.iter().map(|word| Given::parse(word)).collect()
    }
}

/// Puts a space before each negative number among the words of a `call`. clap can let `-1` through, but would
/// take `-1e-3` and `-inf` for options.
pub fn protect_negative_literals(words: Vec<OsString>) -> Vec<OsString> {
    let is_call = words.get(1).is_some_and(|word| word == "call");
    let protect = |word: OsString| match word.to_str() {
        Some(text) if is_call && text.starts_with('-') && text.parse::<f64>().is_ok() => {
            format!(" {text}").into()
        }
        _ => word,
    };
    words.into_iter().map(protect).collect()
}
