//! `--arg`.

use ndgraph::{Arg, Args, Result};
use ndgraph_shape::ensure;
use serde_json::Value;

#[derive(clap::Args)]
pub struct NamedArgs {
    /// An arg of the op or the optimiser; VALUE is JSON, or else a bare string
    #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = split_arg)]
    args: Vec<(String, Value)>,
}

impl NamedArgs {
    pub fn parse(&self) -> Result<Args> {
        self.args.iter().try_fold(Args::new(), |args, (name, value)| {
            ensure!(args.get(name).is_none(), Name, "arg `{name}` is given twice");
            let value = Arg::from_json(value).map_err(|error| error.context(format_args!("arg `{name}`")))?;
            Ok(args.with(name.clone(), value))
        })
    }
}

fn split_arg(word: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = word.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}
