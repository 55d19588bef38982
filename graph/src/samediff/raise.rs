//! Translating vertices in order, each inside the `if` and `while` subgraphs that its guards call for.

use ndgraph_shape::{Result, bail, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    calls,
    dataflow::{Callee, Port, Role},
    frames::{Guard, Guards, Join, Structure},
    lists::Lists,
};
use crate::draft::{Block, Draft, Facts, Step, Value};

pub struct Raiser<'a> {
    structure: &'a Structure<'a>,
    pub draft: Draft,
    /// By place: its outputs, if the current subgraph can see them. A string is `None`.
    values: Vec<Option<Vec<Option<Value>>>>,
    /// The places that have values, in the order in which they got them.
    translated: Vec<usize>,
    /// The guards that hold in the current subgraph.
    holding: Guards,
    lists: Lists,
}

impl<'a> Raiser<'a> {
    /// Translates all that has no guards, and what that needs.
    pub fn run(structure: &'a Structure<'a>) -> Result<Self> {
        let count = structure.places.len();
        let (values, translated, holding) = (vec![None; count], Vec::new(), Guards::new());
        let mut raiser =
            Self { structure, draft: Draft::default(), values, translated, holding, lists: Lists::default() };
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
                self.draft.count_node()?;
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
            Role::Source(variable) => vec![calls::source(&mut self.draft, variable)?],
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
                    Callee::Flow(op) if op != "noop" => {
                        self.lists.translate(&mut self.draft, vertex, node, op, &inputs)?
                    }
                    _ => calls::translate(&mut self.draft, vertex, node, callee, &inputs)?,
                };
                outputs.into_iter().map(Some).collect()
            }
            Role::Merge | Role::Exit => bail!(Format, "it is outside its loop"),
            _ => vec![self.optional_value(vertex.inputs[0]); vertex.outputs.len()],
        };
        self.finish(at, outputs);
        Ok(())
    }

    fn finish(&mut self, at: usize, outputs: Vec<Option<Value>>) {
        let outputs: Vec<_> =
            outputs.into_iter().map(|output| Some(self.after_controls(at, output?))).collect();
        for (value, (name, _)) in outputs.iter().zip(&self.structure.vertices[at].outputs) {
            value.inspect(|&value| self.draft.name_locally(value, name));
        }
        self.set(at, outputs);
    }

    /// `value`, made to wait for the checks among the controls of vertex `at`. Its other controls only guard it.
    fn after_controls(&mut self, at: usize, value: Value) -> Value {
        let vertex = &self.structure.vertices[at];
        let checks = vertex.controls.iter().filter(|port| self.structure.places[port.vertex].has_effect);
        let inputs: Vec<_> =
            [value].into_iter().chain(checks.filter_map(|&port| self.optional_value(port))).collect();
        if inputs.len() == 1 {
            return value;
        }
        let facts = self.draft.facts(value);
        let facts = facts.with_shape(facts.shape.clone());
        self.draft.push(Step::new(vertex.name, "after", &inputs), vec![facts])[0]
    }

    /// The subgraph that computes `outputs` where `guards` hold too. Its inputs stand for the Merges in `variables`.
    fn block(&mut self, guards: &[Guard], variables: &[(usize, Facts)], outputs: &[Port]) -> Result<Block> {
        let (holding, translated, versions) =
            (self.holding.clone(), self.translated.len(), self.lists.latest.clone());
        self.holding.extend(guards);
        let facts: Vec<_> = variables.iter().map(|variable| variable.1.clone()).collect();
        for (&(merge, _), value) in variables.iter().zip(self.draft.open_block(&facts)?) {
            self.draft.name_locally(value, self.structure.vertices[merge].name);
            self.set(merge, vec![Some(value)]);
        }
        self.translate_for(outputs.iter().map(|port| port.vertex).collect())?;
        let outputs = outputs.iter().map(|&port| self.value(port)).collect::<Result<_>>()?;
        self.translated.drain(translated..).for_each(|at| self.values[at] = None);
        (self.holding, self.lists.latest) = (holding, versions);
        Ok(self.draft.close_block(outputs))
    }

    fn raise_branch(&mut self, joins: &[(usize, Join)]) -> Result<()> {
        let (first, predicate) = (&self.structure.vertices[joins[0].0], joins[0].1.predicate);
        let (if_true, if_false): (Vec<_>, Vec<_>) =
            joins.iter().map(|(_, join)| (join.if_true, join.if_false)).unzip();
        let then = self.block(&[Guard::Is(predicate, true)], &[], &if_true)?;
        let otherwise = self.block(&[Guard::Is(predicate, false)], &[], &if_false)?;
        let condition = self.value(predicate)?;
        let outputs = self.draft.branch(first.name, condition, then, otherwise)?;
        joins.iter().zip(outputs).for_each(|(&(merge, _), value)| self.finish(merge, vec![Some(value)]));
        Ok(())
    }

    fn raise_loop(&mut self, at: usize) -> Result<()> {
        let Structure { vertices, frames, .. } = self.structure;
        let (number, frame) = (at - vertices.len(), &frames[at - vertices.len()]);
        // Nothing comes of a loop without Exits.
        let Some(predicate) = frame.predicate else { return Ok(()) };
        let (mut initial, mut variables) = (Vec::new(), Vec::new());
        for variable in &frame.variables {
            let value = self.value(vertices[variable.enter].inputs[0])?;
            initial.push(self.after_controls(variable.enter, value));
            variables.push((variable.merge, self.draft.facts(value).with_rank_only()));
        }
        let guards = [Guard::Frame(number), Guard::Is(self.structure.origin(predicate), true)];
        let next: Vec<_> = frame.variables.iter().map(|variable| variable.next).collect();
        let mut body = self.block(&guards, &variables, &next)?;
        if self.draft.changes_rank(&body) {
            variables.iter_mut().for_each(|(_, facts)| facts.shape = None);
            body = self.block(&guards, &variables, &next)?;
        }
        let condition = self.block(&guards[..1], &variables, &[predicate])?;
        let results = self.draft.repeat(vertices[frame.exits[0].0].name, &initial, condition, body);
        frame.exits.iter().for_each(|&(exit, variable)| self.set(exit, vec![Some(results[variable])]));
        self.set(at, Vec::new());
        Ok(())
    }
}
