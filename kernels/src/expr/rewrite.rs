//! Making formulas from a finished one.

use ndgraph_shape::DType;

use super::{Binary, Combiner, Formula, Node, NodeId, Operation, Unary};

impl Node {
    /// Whether the least change of an operand can change its result by a whole step.
    fn is_step_function(&self) -> bool {
        match self.operation {
            Operation::Cast => !self.dtype.is_float(),
            Operation::Unary(unary) => matches!(unary, Unary::Floor | Unary::Ceil | Unary::Round),
            Operation::Binary(binary) => binary.is_comparison() || binary == Binary::Rem,
            Operation::Total(combiner) => combiner.finds_position(),
            _ => false,
        }
    }

    fn with_operands(&self, replace: impl Fn(usize) -> NodeId) -> Self {
        let mut operands = [0; 3];
        operands.iter_mut().zip(self.operands()).for_each(|(new, &old)| *new = replace(old.into()));
        Self { operands, ..*self }
    }
}

impl Formula {
    /// For each node, whether `roots` depend on it, without looking behind the nodes that are `given`.
    pub(crate) fn needed_by(&self, roots: &[NodeId], given: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut is_needed = vec![false; self.nodes.len()];
        roots.iter().for_each(|&root| is_needed[usize::from(root)] = true);
        for (position, node) in self.nodes.iter().enumerate().rev() {
            if is_needed[position] && !given(position) {
                node.operands().iter().for_each(|&operand| is_needed[usize::from(operand)] = true);
            }
        }
        is_needed
    }

    /// The inputs that `nodes` read other than through a total.
    pub(crate) fn inputs_of(&self, nodes: &[NodeId]) -> Vec<NodeId> {
        let is_needed = self.needed_by(nodes, |at| matches!(self.nodes[at].operation, Operation::Total(_)));
        (0..).zip(&is_needed[..self.input_count]).filter(|entry| *entry.1).map(|entry| entry.0).collect()
    }

    /// The part of this formula that leads from the nodes `inputs` to the nodes `outputs`.
    pub(crate) fn extract(&self, inputs: &[NodeId], outputs: &[NodeId]) -> Self {
        let mut part = Self { input_count: inputs.len(), ..Self::default() };
        let mut copies = vec![None; self.nodes.len()];
        for (position, &input) in (0..).zip(inputs) {
            let (operation, dtype) = (Operation::Input(position), self.nodes[usize::from(input)].dtype);
            copies[usize::from(input)] =
                Some(part.append(Node { operation, dtype, is_implicit: false, operands: [0; 3] }));
        }
        let is_needed = self.needed_by(outputs, |node| copies[node].is_some());
        for (position, node) in self.nodes.iter().enumerate() {
            if is_needed[position] && copies[position].is_none() {
                let mut copy = node.with_operands(|operand| copies[operand].unwrap_or(0));
                if let Operation::Constant(index) = &mut copy.operation {
                    part.constants.push(self.constants[usize::from(*index)]);
                    *index = part.constants.len() as u16 - 1;
                }
                copies[position] = Some(part.append(copy));
            }
        }
        part.outputs = outputs.iter().filter_map(|&output| copies[usize::from(output)]).collect();
        part
    }

    /// For each node, whether its values reach a maximum or a minimum with no arithmetic on the way.
    fn terms_of_extremes(&self) -> Vec<bool> {
        let mut reaches = vec![false; self.nodes.len()];
        for (id, node) in self.nodes.iter().enumerate().rev() {
            let passed = match node.operation {
                Operation::Total(Combiner::Max | Combiner::Min) => node.operands(),
                _ if !reaches[id] || node.is_implicit => &[],
                Operation::Cast | Operation::Unary(Unary::Neg | Unary::Abs) => node.operands(),
                Operation::Select => &node.operands()[1..],
                _ => &[],
            };
            passed.iter().for_each(|&operand| reaches[usize::from(operand)] = true);
        }
        reaches
    }

    /// The same formula with its intermediate halves left in float32, except where a cast was written.
    ///
    /// Comparisons and roundings to whole numbers still get the half, so that they agree with the same test of a stored
    /// value. A half whose maximum or minimum is taken stays rounded, so that one of its elements equals that total.
    pub fn kept_wide(&self) -> Self {
        let is_compared = self.terms_of_extremes();
        let mut new = Self { nodes: Default::default(), ..self.clone() };
        // By node: its copy, what a step function reads in its place, and for a half the float32 that it was rounded from.
        let (mut copies, mut rounded, mut wide) = (Vec::new(), Vec::new(), Vec::<Option<NodeId>>::new());
        for (node, is_compared) in self.nodes.iter().zip(is_compared) {
            let sources: &[NodeId] = if node.is_step_function() { &rounded } else { &copies };
            let copy = node.with_operands(|operand| sources[operand]);
            let (id, [first, second, third]) = (new.append(copy), node.operands.map(usize::from));
            let widening = Node { operation: Operation::Cast, dtype: DType::Float32, ..*node };
            let (unrounded, own_wide) = match node.operation {
                Operation::Cast if node.is_implicit => (None, Some(copies[first]).filter(|_| !is_compared)),
                Operation::Cast => (wide[first], None),
                Operation::Select if wide[second].or(wide[third]).is_some() => {
                    let [if_true, if_false] = [second, third].map(|side| {
                        let operands = [copies[side], 0, 0];
                        wide[side].unwrap_or_else(|| new.append(Node { operands, ..widening }))
                    });
                    let operands = [copies[first], if_true, if_false];
                    (None, Some(new.append(Node { dtype: DType::Float32, operands, ..*node })))
                }
                _ => (None, None),
            };
            copies.push(unrounded.unwrap_or(id));
            rounded.push(id);
            wide.push(own_wide);
        }
        new.outputs.iter_mut().for_each(|output| *output = copies[usize::from(*output)]);
        new.extract(&Vec::from_iter(0..new.input_count as NodeId), &new.outputs)
    }

    /// How many nodes are computed, if each is about as fast as a load and none rounds to a half unasked.
    pub fn cheap_operations(&self) -> Option<usize> {
        use {Binary::*, Unary::*};
        let cost = |node: &Node| match node.operation {
            Operation::Input(_) | Operation::Constant(_) => Some(0),
            Operation::Cast if node.is_implicit => None,
            Operation::Cast | Operation::Select | Operation::Unary(Neg | Abs) => Some(1),
            Operation::Binary(Div | Rem | Pow | Atan2) | Operation::Unary(_) | Operation::Total(_) => None,
            Operation::Binary(_) => Some(1),
        };
        self.nodes.iter().map(cost).sum()
    }

    fn append(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() as NodeId - 1
    }
}
