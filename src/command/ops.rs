//! `ndgraph ops`.

use std::{collections::HashMap, sync::Arc};

use ndgraph::{Registry, Result, matrix::GradientStatus, op::Op};
use serde_json::Value;

use super::console;

const PREFACE: &str = "# Ops

`ndgraph ops --markdown > docs/ops.md` writes this page, and `ndgraph ops NAME` adds each input's dtypes.

A signature is `name(inputs; args) -> outputs`. `?` marks what may be left out, and `...` an input that repeats. Where an
input and an arg share a name, give either.
";

#[derive(clap::Args)]
pub struct Ops {
    /// An op's name or alias
    name: Option<String>,
    /// Print a JSON list of records
    #[arg(long)]
    json: bool,
    /// Print the op reference, as Markdown
    #[arg(long, hide = true, conflicts_with_all = ["name", "json"])]
    markdown: bool,
}

impl Ops {
    pub fn execute(self) -> Result<()> {
        let registry = Registry::global();
        let ops = match &self.name {
            Some(name) => vec![registry.get(name)?],
            None => registry.ops()?,
        };
        let gradient = |op: &Arc<Op>| GradientStatus::of(registry, op);
        let second = |op: &Arc<Op>| GradientStatus::of_second_order(registry, op);
        if self.json {
            let record = |op: &Arc<Op>| {
                let mut record = op.to_json();
                record["gradient"] = gradient(op).to_string().into();
                record["second_derivative"] = second(op).to_string().into();
                record
            };
            console::print(format_args!("{:#}", ops.iter().map(record).collect::<Value>()))
        } else if self.markdown {
            console::print(reference(&ops))
        } else if self.name.is_some() {
            console::print(format_args!(
                "{}\ngradient: {}\nsecond derivative: {}",
                ops[0],
                gradient(&ops[0]),
                second(&ops[0])
            ))
        } else {
            console::print(console::table(&ops.iter().map(|op| row(op)).collect::<Vec<_>>()))
        }
    }
}

fn row(op: &Op) -> Vec<String> {
    let place = if op.runs_on_host() { " (runs on the host)" } else { "" };
    vec![op.name().into(), format!("{}{place}", op.summary())]
}

/// Args that several ops share are explained for the first of them.
fn reference(ops: &[Arc<Op>]) -> String {
    let (mut page, mut explained) = (PREFACE.to_owned(), HashMap::new());
    for op in ops {
        let (entry, args) = op.to_markdown();
        page += &entry;
        match *explained.entry(args.clone()).or_insert(op.name()) {
            first if first != op.name() && !args.is_empty() => page += &format!(" Args as for `{first}`."),
            _ => page += &args,
        }
    }
    page
}
