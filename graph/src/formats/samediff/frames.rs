//! Finding the branches and loops that Switch, Merge, Enter and Exit spell out.
//!
//! Each vertex has guards: the frames that it is in, and the predicates that must hold for it to be live. A Switch or
//! an Enter adds one, a Merge or an Exit takes one away, and any other vertex has those of all that it depends on.

use std::collections::BTreeSet;

use ndgraph_shape::{Result, bail, ensure, error};

use super::dataflow::{Port, Role, Vertex};
use crate::{flow::MOST_NESTED, order::running_order};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Guard {
    Frame(usize),
    /// The predicate has this value.
    Is(Port, bool),
}

pub type Guards = BTreeSet<Guard>;

pub struct LoopVariable {
    pub merge: usize,
    pub enter: usize,
    /// Its NextIteration.
    pub next: Port,
}

#[derive(Default)]
pub struct Frame {
    pub variables: Vec<LoopVariable>,
    pub predicate: Option<Port>,
    /// Each Exit, with the position of its variable.
    pub exits: Vec<(usize, usize)>,
}

/// A Merge that joins two branches.
#[derive(Clone, Copy)]
pub struct Join {
    pub predicate: Port,
    pub if_true: Port,
    pub if_false: Port,
}

/// What is known about a vertex, or about a loop as a whole.
#[derive(Clone, Default)]
pub struct FramePosition {
    pub guards: Guards,
    /// All that must be translated before it.
    pub needs: Vec<usize>,
    /// The most joins and loops on any path to it. Joins of one level cannot depend on each other, so one `if`
    /// can serve them all.
    pub level: usize,
    /// Its turn: by level, with a level's joins and loops first.
    pub turn: (usize, bool, usize),
    pub join: Option<Join>,
    /// Whether an Assert is among what it depends on.
    pub has_effect: bool,
    /// The value that it passes on unchanged.
    origin: Option<Port>,
}

pub struct Structure<'a> {
    pub vertices: &'a [Vertex<'a>],
    pub frames: Vec<Frame>,
    /// For each vertex, and then for each frame.
    pub places: Vec<FramePosition>,
}

impl<'a> Structure<'a> {
    pub fn new(vertices: &'a [Vertex<'a>]) -> Result<Self> {
        let frame_of = |vertex: &Vertex<'_>| if let Role::Enter(frame) = vertex.role { frame + 1 } else { 0 };
        let frames: Vec<_> =
            (0..vertices.iter().map(frame_of).max().unwrap_or(0)).map(|_| Frame::default()).collect();
        let places = vec![FramePosition::default(); vertices.len() + frames.len()];
        let mut structure = Self { vertices, frames, places };
        let needs = structure.find_loops()?;
        let label = |at: usize| vertices.get(at).map_or("a loop".into(), |vertex| vertex.label.clone());
        for (turn, at) in running_order(&needs, label)?.into_iter().enumerate() {
            structure.places[at] =
                structure.place(at, &needs[at], turn).map_err(|error| error.context(label(at)))?;
        }
        Ok(structure)
    }

    /// Fills in the frames, and gives what each place needs. In place of the back edges, Exits need the whole loop.
    fn find_loops(&mut self) -> Result<Vec<Vec<usize>>> {
        let (vertices, mut needs) = (self.vertices, vec![Vec::new(); self.places.len()]);
        let role = |port: Port| &vertices[port.vertex].role;
        let mut variable_of = vec![None; vertices.len()];
        for (at, vertex) in vertices.iter().enumerate() {
            needs[at] = vertex.inputs.iter().chain(&vertex.controls).map(|port| port.vertex).collect();
            if let Role::Enter(frame) = vertex.role {
                needs[vertices.len() + frame].push(at);
            }
            let (Role::Merge, &[a, b]) = (&vertex.role, &vertex.inputs[..]) else { continue };
            for (enter, next) in [(a, b), (b, a)] {
                if let (&Role::Enter(frame), Role::NextIteration) = (role(enter), role(next)) {
                    let variables = &mut self.frames[frame].variables;
                    variable_of[at] = Some((frame, variables.len()));
                    variables.push(LoopVariable { merge: at, enter: enter.vertex, next });
                    needs[at] = vec![enter.vertex];
                    needs[vertices.len() + frame].push(next.vertex);
                }
            }
        }
        for (at, exit) in vertices.iter().enumerate().filter(|(_, vertex)| matches!(vertex.role, Role::Exit))
        {
            let switch = &vertices[exit.inputs[0].vertex];
            let is_from_switch = matches!(switch.role, Role::Switch) && exit.inputs[0].index == 0;
            let Some((frame, variable)) =
                is_from_switch.then(|| variable_of[switch.inputs[0].vertex]).flatten()
            else {
                bail!(Format, "{} must read output 0 of the Switch of a loop's variable", exit.label);
            };
            self.frames[frame].exits.push((at, variable));
            self.frames[frame].predicate = Some(switch.inputs[1]);
            needs[vertices.len() + frame].push(switch.inputs[1].vertex);
            needs[at] = vec![vertices.len() + frame];
        }
        Ok(needs)
    }

    /// The first value of those that `port` passes on, so that one predicate is known under all its names.
    pub fn origin(&self, port: Port) -> Port {
        self.places[port.vertex].origin.unwrap_or(port)
    }

    pub fn guards_of(&self, port: Port) -> Guards {
        let (vertex, mut guards) = (&self.vertices[port.vertex], self.places[port.vertex].guards.clone());
        if let Role::Switch = vertex.role {
            guards.insert(Guard::Is(self.origin(vertex.inputs[1]), port.index == 1));
        }
        guards
    }

    fn place(&self, at: usize, needs: &[usize], turn: usize) -> Result<FramePosition> {
        let earlier = || needs.iter().map(|&need| &self.places[need]);
        let mut place = FramePosition {
            needs: needs.into(),
            level: earlier().map(|place| place.level).max().unwrap_or(0),
            has_effect: earlier().any(|place| place.has_effect),
            ..FramePosition::default()
        };
        match self.vertices.get(at) {
            Some(vertex) => self.guard_vertex(vertex, &mut place)?,
            None => {
                let frame = at - self.vertices.len();
                let enters = needs
                    .iter()
                    .filter(|&&need| matches!(self.vertices[need].role, Role::Enter(f) if f == frame));
                place.guards = enters.flat_map(|&enter| self.places[enter].guards.iter().copied()).collect();
                place.guards.remove(&Guard::Frame(frame));
            }
        }
        // A loop adds two guards.
        let is_shallow = place.guards.len() <= 2 * MOST_NESTED;
        ensure!(is_shallow, Unsupported, "branches and loops nest deeper than the limit of {MOST_NESTED}");
        let starts_level = place.join.is_some() || at >= self.vertices.len();
        place.level += usize::from(starts_level);
        place.turn = (place.level, !starts_level, turn);
        Ok(place)
    }

    fn guard_vertex(&self, vertex: &Vertex<'_>, place: &mut FramePosition) -> Result<()> {
        let all = |ports: &[Port]| ports.iter().flat_map(|&port| self.guards_of(port)).collect::<Guards>();
        place.has_effect |= vertex.calls("assert");
        place.guards = match vertex.role {
            // Each needs just one place: its Enter, or its loop.
            Role::Merge | Role::Exit if place.needs.len() == 1 => self.places[place.needs[0]].guards.clone(),
            Role::Merge => {
                let join = self.join(vertex.inputs[0], vertex.inputs[1])?;
                let mut sides = [join.if_true, join.if_false].map(|port| self.guards_of(port));
                sides[0].remove(&Guard::Is(join.predicate, true));
                sides[1].remove(&Guard::Is(join.predicate, false));
                place.needs.push(join.predicate.vertex);
                place.join = Some(join);
                sides.into_iter().flatten().chain(all(&vertex.controls)).collect()
            }
            _ => &all(&vertex.inputs) | &all(&vertex.controls),
        };
        if let Role::Enter(frame) = vertex.role {
            place.guards.insert(Guard::Frame(frame));
        }
        if let Role::Identity | Role::Switch | Role::Enter(_) = vertex.role {
            place.origin = Some(self.origin(vertex.inputs[0]));
        }
        Ok(())
    }

    /// Finds the predicate that chooses between `a` and `b`. SameDiff's own `ifCond` does not guard a constant that a
    /// branch makes, so one side may have no guard of its own.
    fn join(&self, a: Port, b: Port) -> Result<Join> {
        let (of_a, of_b) = (self.guards_of(a), self.guards_of(b));
        let choices: Vec<_> = of_a
            .symmetric_difference(&of_b)
            .filter_map(|guard| match *guard {
                Guard::Is(predicate, value) => Some((predicate, value == of_a.contains(guard))),
                Guard::Frame(_) => None,
            })
            .collect();
        let is_two_sided = |&&(predicate, for_a): &&(Port, bool)| {
            of_a.contains(&Guard::Is(predicate, for_a)) && of_b.contains(&Guard::Is(predicate, !for_a))
        };
        let chosen = choices.iter().find(is_two_sided).or(choices.first().filter(|_| choices.len() == 1));
        let &(predicate, for_a) =
            chosen.ok_or_else(|| error!(Unsupported, "its inputs are not the two sides of one predicate"))?;
        Ok(if for_a {
            Join { predicate, if_true: a, if_false: b }
        } else {
            Join { predicate, if_true: b, if_false: a }
        })
    }
}
