//! Prints formulas as CUDA source. Only dtypes, positions and primitives' names appear, never a user's text.

use ndgraph_shape::DType;

use super::{Binary, Formula, NodeId, Operation, Unary};
use crate::cuda::type_name;

/// The functions that printed formulas call.
pub(crate) const PRIMITIVES: &str = include_str!("primitives.cuh");

impl Formula {
    /// A struct `name` that holds the constants, with a method `apply(fault, inputs..., outputs...)`.
    pub(crate) fn print(&self, name: &str) -> String {
        let inputs = self
            .input_dtypes()
            .enumerate()
            .map(|(position, dtype)| format!(", {} v{position}", type_name(dtype)));
        let outputs = self
            .output_dtypes()
            .enumerate()
            .map(|(position, dtype)| format!(", {}& out{position}", type_name(dtype)));
        let parameters: String = inputs.chain(outputs).collect();
        let mut body: String = (0..self.nodes.len()).filter_map(|node| self.print_node(node)).collect();
        for (position, node) in self.outputs.iter().enumerate() {
            body += &format!("        out{position} = v{node};\n");
        }
        let constants = self.constant_words().len();
        format!(
            "struct {name} {{\n    u64 constants[{constants}];\n    template <class F>\n    \
             __forceinline__ void apply(const F& fault{parameters}) const {{\n{body}    }}\n}};\n"
        )
    }

    /// The statement that computes a node from its operands and the `constants`. Inputs and totals have none.
    pub(crate) fn print_node(&self, position: usize) -> Option<String> {
        let node = &self.nodes[position];
        let dtype = type_name(node.dtype);
        let operands =
            node.operands().iter().map(|operand| format!("v{operand}")).collect::<Vec<_>>().join(", ");
        let value = match node.operation {
            Operation::Input(_) | Operation::Total(_) => return None,
            Operation::Constant(index) => format!("from_low_bytes<{dtype}>(constants[{index}])"),
            Operation::Cast => format!("convert<{dtype}>({operands})"),
            Operation::Select => format!("primitive::select({operands})"),
            Operation::Unary(unary) => format!("primitive::{}({operands})", unary.name()),
            Operation::Binary(binary) if binary.can_fault(node.dtype) => {
                format!("primitive::{}({operands}, fault)", binary.name())
            }
            Operation::Binary(binary) => match self.sigmoid_for_halves(position) {
                Some(argument) => format!("sigmoid_for_halves(v{argument})"),
                None => format!("primitive::{}({operands})", binary.name()),
            },
        };
        // NVRTC tries to fold a `const` through all that it depends on, in time exponential in the formula's depth.
        Some(format!("        {dtype} v{position} = {value};\n"))
    }

    /// Whether a float32 is only multiplied and then rounded to a half, so that an error in its last bits cannot show.
    pub(crate) fn is_rounded_to_half(&self, position: usize) -> bool {
        let mut is_needed_whole = vec![false; self.nodes.len()];
        self.outputs.iter().for_each(|&output| is_needed_whole[usize::from(output)] = true);
        for (reader, node) in self.nodes.iter().enumerate().skip(position + 1).rev() {
            let needs_whole = match node.operation {
                Operation::Cast => node.dtype == node.dtype.accumulator() || !node.dtype.is_float(),
                Operation::Binary(Binary::Mul) => is_needed_whole[reader],
                _ => true,
            };
            node.operands().iter().for_each(|&operand| is_needed_whole[usize::from(operand)] |= needs_whole);
        }
        self.nodes[position].dtype == DType::Float32 && !is_needed_whole[position]
    }

    /// The argument of the sigmoid that ends at `position`, if one does and it is rounded to a half.
    pub(super) fn sigmoid_for_halves(&self, position: usize) -> Option<NodeId> {
        let operands =
            |id: usize, operation| (self.nodes[id].operation == operation).then_some(self.nodes[id].operands);
        let [one, sum, _] = operands(position, Operation::Binary(Binary::Div))?;
        let [power, other_one, _] = operands(sum.into(), Operation::Binary(Binary::Add))?;
        let [negated, ..] = operands(power.into(), Operation::Unary(Unary::Exp))?;
        let [argument, ..] = operands(negated.into(), Operation::Unary(Unary::Neg))?;
        (self.is_one(one) && self.is_one(other_one) && self.is_rounded_to_half(position)).then_some(argument)
    }

    /// The contents of the printed struct, which cannot be empty.
    pub(crate) fn constant_words(&self) -> &[u64] {
        if self.constants.is_empty() { &[0] } else { &self.constants }
    }

    /// Defines `Inputs<LANES>`, which holds a pack of each input, with `load` and with `INPUT_LANES(inputs, lane)`,
    /// which lists one lane of each as arguments. The packs of the inputs whose bits are in `repeated` repeat one element.
    pub(crate) fn print_inputs(&self, repeated: u64) -> String {
        let each = |line: &dyn Fn(usize, &str) -> String| -> String {
            self.input_dtypes()
                .enumerate()
                .map(|(position, dtype)| line(position, type_name(dtype)))
                .collect()
        };
        let fields = each(&|i, dtype| format!("    Pack<{dtype}, LANES> in{i};\n"));
        let loads = each(&|i, dtype| {
            let is_repeated = repeated.unbounded_shr(i as u32) & 1 == 1;
            format!(
                "        in{i} = load_or_repeat<LANES, {is_repeated}>((const {dtype}*)arrays[{i}] + at[{i}]);\n"
            )
        });
        let lanes = each(&|i, _| format!(", inputs.in{i}[lane]"));
        format!(
            "template <int LANES>\nstruct Inputs {{\n{fields}    template <class I>\n    \
             __forceinline__ void load(void* const* arrays, const I* at) {{\n{loads}    }}\n}};\n\
             #define INPUT_LANES(inputs, lane) {lanes}\n"
        )
    }
}
