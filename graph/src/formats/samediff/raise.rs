//! Translating vertices in order, each inside the `if` and `while` subgraphs that its guards call for.

use ndgraph_ops::Args;
use ndgraph_shape::{Result, bail, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    calls,
    dataflow::{Callee, Port, Role},
    frames::{Guard, Guards, Join, Structure},
    lists::Lists,
};
use crate::{
    formats::import::Model,
    ir::{Ir, Origin, RegionBuilder, Value},
};

pub struct Raiser<'a> {
    structure: &'a Structure<'a>,
    pub model: Model,
    /// Indexed by place: the outputs, if the current subgraph can see them. A string is `None`.
    values: Vec<Option<Vec<Option<Value>>>>,
    /// The places that have values, in the order in which they got them.
    translated: Vec<usize>,
    /// The guards that hold in the current subgraph.
    holding: Guards,
    lists: Lists,
}

impl RegionBuilder for Raiser<'_> {
    fn with_ir<T>(&mut self, action: impl FnOnce(&mut Ir) -> T) -> T {
        action(&mut self.model)
    }
}

impl<'a> Raiser<'a> {
    /// Translates all that has no guards, and what that needs.
    pub fn run(structure: &'a Structure<'a>) -> Result<Self> {
        let count = structure.places.len();
        let (values, translated, holding) = (vec![None; count], Vec::new(), Guards::new());
        let mut raiser =
            Self { structure, model: Model::default(), values, translated, holding, lists: Lists::default() };
        raiser.translate_for((0..count).collect())?;
        Ok(raiser)
    }

    pub fn optional_value(&self, port: Port) -> Option<Value> {
        *self.values[port.vertex].as_ref()?.get(port.index)?
    }

    fn value(&self, port: Port) -> Result<Value> {
        let name = &self.structure.vertices[port.vertex].outputs[port.index].0;
        self.optional_value(port).ok_or_else(|| match self.values[port.vertex] {
            Some(_) => error!(
                Unsupported,
                "`{name}` has no stored array, or holds strings or another unsupported dtype"
            ),
            None => error!(Format, "`{name}` is read outside its branch or loop"),
        })
    }

    fn set(&mut self, at: usize, outputs: Vec<Option<Value>>) {
        self.values[at] = Some(outputs);
        self.translated.push(at);
    }

    /// Translates whatever `targets` need, as far as it belongs in the current subgraph.
    fn translate_for(&mut self, mut targets: Vec<usize>) -> Result<()> {
        let Structure { vertices, places, .. } = self.structure;
        let (mut seen, mut due) = (FxHashSet::default(), Vec::new());
        while let Some(at) = targets.pop() {
            if self.values[at].is_none() && seen.insert(at) {
                self.model.count_node()?;
                due.extend(places[at].guards.is_subset(&self.holding).then_some(at));
                // Within a branch or a body, a Switch on its predicate needs only its data.
                let is_decided = self.is_decided_switch(at);
                let needs = places[at]
                    .needs
                    .iter()
                    .enumerate()
                    .filter(|&(position, _)| !(is_decided && position == 1));
                targets.extend(needs.map(|(_, &need)| need));
            }
        }
        due.sort_unstable_by_key(|&at| places[at].turn);
        let mut joins = FxHashMap::<_, Vec<_>>::default();
        for &at in &due {
            let Some(join) = places[at].join else { continue };
            joins.entry((join.predicate, places[at].level)).or_default().push((at, join));
        }
        for at in due {
            match (vertices.get(at), places[at].join) {
                _ if self.values[at].is_some() => {}
                (None, _) => self.raise_loop(at)?,
                (Some(_), Some(join)) => self.raise_branch(&joins[&(join.predicate, places[at].level)])?,
                (Some(vertex), None) => self.translate(at).map_err(|error| error.context(&vertex.label))?,
            }
        }
        Ok(())
    }

    fn is_decided_switch(&self, at: usize) -> bool {
        self.structure.vertices.get(at).is_some_and(|vertex| {
            let holds =
                |side| self.holding.contains(&Guard::Is(self.structure.origin(vertex.inputs[1]), side));
            matches!(vertex.role, Role::Switch) && (holds(true) || holds(false))
        })
    }

    fn translate(&mut self, at: usize) -> Result<()> {
        let vertex = &self.structure.vertices[at];
        let outputs = match &vertex.role {
            Role::Source(variable) => vec![calls::source(&mut self.model, variable)?],
            Role::Call(node, callee) => {
                // The other inputs of these, which are often strings, are only for a message.
                let count = if vertex.calls("assert") || vertex.calls("check_numerics") {
                    1
                } else {
                    vertex.inputs.len()
                };
                let inputs = vertex
                    .inputs
                    .iter()
                    .take(count)
                    .map(|&port| self.value(port))
                    .collect::<Result<Vec<_>>>()?;
                let outputs = match *callee {
                    Callee::Flow(ref op) if op != "noop" => {
                        self.lists.translate(&mut self.model, vertex, node, op, &inputs)?
                    }
                    _ => calls::translate(&mut self.model, vertex, node, callee, &inputs)?,
                };
                outputs.into_iter().map(Some).collect()
            }
            Role::Merge | Role::Exit => bail!(Format, "it is outside its loop"),
            _ => vec![self.optional_value(vertex.inputs[0]); vertex.outputs.len()],
        };
        self.finish(at, outputs)
    }

    fn finish(&mut self, at: usize, mut outputs: Vec<Option<Value>>) -> Result<()> {
        for (output, (name, _)) in outputs.iter_mut().zip(&self.structure.vertices[at].outputs) {
            let Some(value) = output else { continue };
            *value = self.after_controls(at, *value)?;
            self.model.suggest_name(*value, name.as_str());
        }
        self.set(at, outputs);
        Ok(())
    }

    /// `value`, made to wait for the checks among the controls of vertex `at`. Its other controls only guard it.
    fn after_controls(&mut self, at: usize, value: Value) -> Result<Value> {
        let vertex = &self.structure.vertices[at];
        let checks = vertex.controls.iter().filter(|port| self.structure.places[port.vertex].has_effect);
        match &Vec::from_iter([value].into_iter().chain(checks.filter_map(|&port| self.optional_value(port))))
            [..]
        {
            [_] => Ok(value),
            inputs => self.model.call(&Origin::new(vertex.name, "after"), "after", inputs, Args::new()),
        }
    }

    /// Fills a subgraph that computes `outputs` where `guards` hold too. Its `inputs` stand for the Merges at `merges`.
    fn fill(
        &mut self,
        guards: &[Guard],
        (merges, inputs): (&[usize], &[Value]),
        outputs: &[Port],
    ) -> Result<Vec<Value>> {
        let (holding, translated, lists) = (self.holding.clone(), self.translated.len(), self.lists.clone());
        self.holding.extend(guards);
        for (&merge, &value) in merges.iter().zip(inputs) {
            self.model.suggest_name(value, self.structure.vertices[merge].name);
            self.set(merge, vec![Some(value)]);
        }
        self.translate_for(outputs.iter().map(|port| port.vertex).collect())?;
        let outputs = outputs.iter().map(|&port| self.value(port)).collect();
        self.translated.drain(translated..).for_each(|at| self.values[at] = None);
        (self.holding, self.lists) = (holding, lists);
        outputs
    }

    fn raise_branch(&mut self, joins: &[(usize, Join)]) -> Result<()> {
        let (first, predicate) = (&self.structure.vertices[joins[0].0], joins[0].1.predicate);
        let fill = |own: &mut Self, which: usize| {
            let outputs: Vec<_> =
                joins.iter().map(|(_, join)| [join.if_true, join.if_false][which]).collect();
            own.fill(&[Guard::Is(predicate, which == 0)], (&[], &[]), &outputs)
        };
        let outputs = self.add_branch(&Origin::new(first.name, "if"), self.value(predicate)?, fill)?;
        joins.iter().zip(outputs).try_for_each(|(&(merge, _), value)| self.finish(merge, vec![Some(value)]))
    }

    fn raise_loop(&mut self, at: usize) -> Result<()> {
        let Structure { vertices, frames, .. } = self.structure;
        let (number, frame) = (at - vertices.len(), &frames[at - vertices.len()]);
        // Nothing comes of a loop without Exits.
        let Some(predicate) = frame.predicate else { return Ok(()) };
        let mut initial = Vec::new();
        for variable in &frame.variables {
            initial
                .push(self.after_controls(variable.enter, self.value(vertices[variable.enter].inputs[0])?)?);
        }
        let guards = [Guard::Frame(number), Guard::Is(self.structure.origin(predicate), true)];
        let (merges, next): (Vec<_>, Vec<_>) =
            frame.variables.iter().map(|variable| (variable.merge, variable.next)).unzip();
        let results = self.add_loop(
            &Origin::new(vertices[frame.exits[0].0].name, "while"),
            &initial,
            Args::new(),
            |own, inputs| Ok(own.fill(&guards[..1], (&merges, inputs), &[predicate])?[0]),
            |own, inputs| own.fill(&guards, (&merges, inputs), &next),
        )?;
        frame.exits.iter().for_each(|&(exit, variable)| self.set(exit, vec![Some(results[variable])]));
        self.set(at, Vec::new());
        Ok(())
    }
}
