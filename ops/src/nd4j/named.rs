//! Translating a declarable op by its row.

use std::sync::Arc;

use ndgraph_shape::{Result, bail, ensure, error};

use super::{
    codes,
    rows::{FAMILIES, OpRow},
    translation::{ALL_AXES, ArgList, Emitted, Translation},
};
use crate::{
    Arg, Args, Registry,
    record::{Op, ParamKind, Presence},
};

/// The call of a registry op that is being put together.
pub(super) struct Binding<'s, 'a> {
    pub translation: &'s Translation<'a>,
    pub op: Arc<Op>,
    /// At first as ND4J lists them, with no gaps for those that are left out.
    pub inputs: Vec<Option<Emitted<'s, 'a>>>,
    pub args: Args,
    /// Args that count for more than an input of the same name.
    winners: Vec<&'static str>,
    /// Each input that was given another shape, and what it was before.
    reshaped: Vec<[Emitted<'s, 'a>; 2]>,
}

pub(super) fn translate(translation: &Translation<'_>, name: &str) -> Result<Vec<usize>> {
    let op = Registry::global().get(name)?;
    let inputs = (0..translation.inputs.len()).map(|position| translation.optional_input(position)).collect();
    let mut binding =
        Binding { translation, op, inputs, args: Args::new(), winners: Vec::new(), reshaped: Vec::new() };
    if let Some(seed) = translation.seed.filter(|_| binding.takes("seed")) {
        binding.set("seed", seed);
    }
    let Some(row) = find_row(name, &binding.op) else {
        let has_args =
            translation.i.len() + translation.t.len() + translation.b.len() + translation.d.len() > 0;
        ensure!(
            !has_args || binding.op.params.is_empty(),
            Unsupported,
            "its positional args are not supported"
        );
        return binding.emit();
    };
    binding.read(&translation.i, row.i)?;
    binding.read(&translation.t, row.t)?;
    binding.read(&translation.b, row.b)?;
    binding.read(&translation.d, if binding.takes("dtype") { "dtype" } else { "" })?;
    (row.finish)(binding)
}

/// The row under `name`, or another of the op's names, or the name of the op whose gradient it is.
fn find_row(name: &str, op: &Op) -> Option<&'static OpRow> {
    let under = |name: &str| {
        FAMILIES.iter().copied().flatten().find(|row| row.names.split(' ').any(|listed| listed == name))
    };
    let names = || [name, op.name()].into_iter().chain(op.alias_names());
    let forward = |name: &str| under(name.strip_suffix("_bp").or(name.strip_suffix("_grad"))?);
    names().find_map(under).or_else(|| names().find_map(forward))
}

impl<'s, 'a> Binding<'s, 'a> {
    pub fn takes(&self, name: &str) -> bool {
        self.op.params.iter().any(|param| param.name == name)
    }

    pub fn set(&mut self, name: &'static str, value: impl Into<Arg>) {
        self.args = std::mem::take(&mut self.args).with(name, value);
    }

    /// Sets an arg for which ND4J's default is not the op's.
    pub fn or(mut self, name: &'static str, value: impl Into<Arg>) -> Self {
        if self.args.get(name).is_none() {
            self.set(name, value);
        }
        self
    }

    pub fn input(&self, position: usize) -> Result<Emitted<'s, 'a>> {
        let input = self.inputs.get(position).copied().flatten();
        input.ok_or_else(|| error!(Value, "input {position} is missing"))
    }

    /// Turns the values of `list` into args, by an [`OpRow`]'s pattern. The list may stop after any field.
    pub fn read<T: Copy + Into<Arg>>(&mut self, list: &ArgList<'_, T>, pattern: &'static str) -> Result<()> {
        let mut position = 0;
        for field in pattern.split_whitespace() {
            let Some(first) = list.get(position) else { break };
            let place = format!("{}[{position}]", list.name);
            position +=
                self.read_field(list, position, first.into(), field).map_err(|error| error.context(place))?;
        }
        Ok(())
    }

    /// Returns how many values the field takes up.
    fn read_field<T: Copy + Into<Arg>>(
        &mut self,
        list: &ArgList<'_, T>,
        position: usize,
        first: Arg,
        field: &'static str,
    ) -> Result<usize> {
        let several = |name: &str, from: usize, count: usize| {
            let values: Option<Vec<T>> = (0..count).map(|offset| list.get(from + offset)).collect();
            let meaning = if name == "_" { "that start here".into() } else { format!("of `{name}`") };
            values.ok_or_else(|| error!(Value, "the list ends within the {count} values {meaning}"))
        };
        if let Some(names) = field.strip_suffix("...") {
            let (rest, parts) = (list.rest(position), names.split(',').count());
            let count = rest.len();
            ensure!(count.is_multiple_of(parts), Value, "{count} values do not divide evenly among {names}");
            for (name, part) in names.split(',').zip(rest.chunks(count / parts)) {
                self.assign(name, part.into())?;
            }
            Ok(count)
        } else if let Some(name) = field.strip_suffix('#') {
            let count = first.parse()?;
            self.assign(name, several(name, position + 1, count)?.into()).map(|()| count + 1)
        } else if let Some((name, count)) = field.split_once('*') {
            let count = count.parse().map_err(|_| error!(Value, "`{field}` has no count"))?;
            self.assign(name, several(name, position, count)?.into()).map(|()| count)
        } else if let Some((name, choices)) = field.split_once('=') {
            let chosen = first.parse::<usize>().ok().and_then(|index| choices.split('|').nth(index));
            let Some(choice) = chosen else {
                bail!(Value, "`{name}` must be from 0 to {}, not {first}", choices.matches('|').count());
            };
            self.assign(name, choice.into()).map(|()| 1)
        } else {
            self.assign(field, first).map(|()| 1)
        }
    }

    /// Sets an arg, converted from the way that ND4J spells its kind.
    fn assign(&mut self, name: &'static str, value: Arg) -> Result<()> {
        let name = name.strip_suffix('!').inspect(|&name| self.winners.push(name)).unwrap_or(name);
        let kind = self.op.params.iter().find(|param| param.name == name).map(|param| param.kind);
        let value = match (kind, value) {
            _ if name == "_" => return Ok(()),
            (Some(ParamKind::DType(_)), code @ (Arg::Int(_) | Arg::Float(_))) => {
                codes::dtype(code.parse()?)?.into()
            }
            (Some(ParamKind::Bool), flag @ (Arg::Int(_) | Arg::Float(_))) => {
                (flag.parse::<f64>()? != 0.0).into()
            }
            (_, axes) if name == "axes" && axes == [ALL_AXES].into() => Arg::List(Vec::new()),
            (_, value) => value,
        };
        self.set(name, value);
        Ok(())
    }

    /// Leaves gaps for the optional inputs that are not given, where a required one follows them.
    pub fn spread_inputs(&mut self) {
        let declared = &self.op.inputs;
        let optional = |position: &usize| declared[*position].presence == Presence::Optional;
        let left_out = declared.len().saturating_sub(self.inputs.len());
        let mut gaps: Vec<_> = (0..declared.len()).rev().filter(optional).take(left_out).collect();
        while let Some(gap) = gaps.pop() {
            self.inputs.insert(gap.min(self.inputs.len()), None);
        }
    }

    /// Where an input and an arg say the same thing, keeps the one that ND4J reads.
    fn drop_duplicates(&mut self) {
        for (input, declared) in self.inputs.iter_mut().zip(&self.op.inputs) {
            let (name, Some(value)) = (declared.name.as_str(), *input) else { continue };
            if self.winners.contains(&name) || name == "axes" && value.means_all_axes() {
                *input = None;
            } else {
                self.args = std::mem::take(&mut self.args).without(name);
            }
        }
    }

    /// Whether the op is a `_bp` or `_grad` form.
    pub fn is_gradient(&self) -> bool {
        self.op.derived.is_some()
    }

    /// Replaces an input by its elements in another shape. Its gradient keeps the caller's shape.
    pub fn reshape_input(&mut self, position: usize, reshaped: Emitted<'s, 'a>) {
        let Some(given) = self.inputs[position].replace(reshaped) else { return };
        let first = self.reshaped.iter().find(|[earlier, _]| earlier.is(given)).map_or(given, |pair| pair[1]);
        self.reshaped.push([reshaped, first]);
    }

    /// For each output of a gradient op, the caller's input if that was reshaped.
    fn gradient_models(&self) -> Vec<Option<Emitted<'s, 'a>>> {
        let has_gradient =
            |name: &str| self.op.outputs.iter().any(|output| output.strip_prefix('d') == Some(name));
        let inputs =
            self.inputs.iter().zip(&self.op.inputs).filter(|(_, declared)| has_gradient(&declared.name));
        let model =
            |input: Emitted<'s, 'a>| self.reshaped.iter().find(|pair| pair[0].is(input)).map(|pair| pair[1]);
        inputs.filter_map(|(&input, _)| input.map(model)).collect()
    }

    pub fn emit(self) -> Result<Vec<usize>> {
        self.emit_then(|_, output| output)
    }

    /// Emits the call, and gives what `adjust` makes of each output and its position.
    pub fn emit_then(
        mut self,
        adjust: impl Fn(usize, Emitted<'s, 'a>) -> Emitted<'s, 'a>,
    ) -> Result<Vec<usize>> {
        self.spread_inputs();
        self.convert_shapes();
        let models = self.gradient_models();
        self.convert_dtypes()?;
        self.drop_duplicates();
        let translation = self.translation;
        let outputs = translation.emit(self.op.name(), &self.inputs, self.args, translation.output_count)?;
        let finish = |(position, output): (usize, usize)| {
            let (output, model) = (translation.emitted(Ok(output)), models.get(position).copied().flatten());
            adjust(position, model.map_or(output, |model| output.binary("reshapeas", model)))
        };
        Emitted::finish_all(outputs.into_iter().enumerate().map(finish))
    }
}
