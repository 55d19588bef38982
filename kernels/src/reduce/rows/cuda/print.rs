//! Prints a row formula as the function `evaluate`, in terms of `share.cuh`.
//!
//! Node 7 is `v7` within a loop. Outside, it is `row7` if it has one value for each row, and else `packs7`.

use super::super::{
    RowFormula,
    passes::{Pass, Passes},
};
use crate::{cuda::type_name, expr::Operation};

/// What one launch does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Coverage {
    /// Every pass, over elements that stay in registers.
    HeldRow,
    /// Every pass, each of which reads the row again.
    LongRow,
    /// One pass over a split, between partial totals in the workspace.
    Split { pass: usize },
}

impl Coverage {
    pub(super) fn key(self) -> u64 {
        match self {
            Self::HeldRow => 0,
            Self::LongRow => 1,
            Self::Split { pass } => 2 + pass as u64,
        }
    }
}

pub(super) struct Printer<'a> {
    pub(super) formula: &'a RowFormula,
    pub(super) passes: &'a Passes,
    /// A bit for each input whose packs repeat one element.
    pub(super) repeated: u64,
    pub(super) coverage: Coverage,
    /// How many a thread takes at a time.
    pub(super) packs: usize,
}

fn each<T>(items: impl IntoIterator<Item = T>, line: impl FnMut(T) -> String) -> String {
    items.into_iter().map(line).collect()
}

impl Printer<'_> {
    pub(super) fn print(&self) -> String {
        let (formula, passes) = (&self.formula.formula, &self.passes.passes);
        let mut body = each(0..formula.nodes.len(), |node| match self.is_per_row(node) {
            true => format!("    Pack<{}, S::ROWS> row{node};\n", self.dtype(node)),
            false if self.passes.is_held[node] || self.is_loaded_early(node) => {
                format!("    Pack<{}, S::LANES> packs{node}[S::PACKS];\n", self.dtype(node))
            }
            false => String::new(),
        });
        if self.coverage == Coverage::HeldRow {
            body += "    const auto start = share.first;\n";
            body += &self.early_loads(passes.iter().flat_map(|pass| &pass.nodes));
        }
        for (position, pass) in passes.iter().enumerate() {
            body += &match self.coverage {
                Coverage::Split { pass: own } if position > own => break,
                Coverage::Split { pass: own } if position < own => {
                    self.row_nodes(pass, &[]) + &self.for_totals(pass, "merge_splits")
                }
                coverage => {
                    let finish =
                        if let Coverage::Split { .. } = coverage { "finish_split" } else { "finish" };
                    self.row_nodes(pass, &pass.row_outputs)
                        + &self.for_totals(pass, "start")
                        + &self.elements(pass, position % 2 == 1)
                        + &self.for_totals(pass, finish)
                }
            };
        }
        let (operands, constants) =
            (formula.input_count + formula.outputs.len(), formula.constant_words().len());
        let fault = if formula.can_fault() { "Fault" } else { "NoFault" };
        format!(
            "constexpr int OPERANDS = {operands}, CONSTANTS = {constants};\ntypedef {fault} FormulaFault;\n\
             template <class S>\n\
             __forceinline__ void evaluate(const S& share, const u64* constants, const FormulaFault& fault) {{\n{body}}}\n"
        )
    }

    fn statement(&self, node: usize) -> Option<String> {
        let formula = &self.formula.formula;
        let gives_halves = formula.output_dtypes().all(|dtype| dtype != dtype.accumulator());
        let mut statement = formula.print_node(node)?;
        if statement.contains("primitive::div(") && formula.is_rounded_to_half(node) {
            statement = statement.replace("primitive::div(", "div_for_halves(");
        }
        Some(if gives_halves { statement.replace("primitive::exp(", "exp_for_halves(") } else { statement })
    }

    fn dtype(&self, node: usize) -> &'static str {
        type_name(self.formula.formula.nodes[node].dtype)
    }

    fn is_per_row(&self, node: usize) -> bool {
        !self.passes.variations[node].within_row
    }

    /// Large inputs are all asked for before any is used. One that all rows share is in cache, and waits for its
    /// use unless there are registers to spare.
    fn is_loaded_early(&self, node: usize) -> bool {
        let variation = self.passes.variations[node];
        node < self.formula.formula.input_count
            && variation.within_row
            && (variation.between_rows || self.packs == 1)
    }

    fn load(&self, input: usize, method: &str, place: &str) -> String {
        let is_repeated = self.repeated >> input & 1 == 1;
        format!("share.template {method}<{}, {is_repeated}>({input}{place})", self.dtype(input))
    }

    /// The operand that `output` is, and its node.
    fn output(&self, output: usize) -> (usize, usize) {
        let formula = &self.formula.formula;
        (formula.input_count + output, formula.outputs[output].into())
    }

    /// Names the values for each row that `nodes` read, or that are among `also`, unless `nodes` compute them.
    fn read_rows(&self, nodes: &[usize], also: impl Iterator<Item = usize>) -> String {
        let operands = nodes.iter().flat_map(|&node| self.formula.formula.nodes[node].operands());
        let mut read: Vec<_> = operands.map(|&operand| usize::from(operand)).chain(also).collect();
        read.retain(|node| self.is_per_row(*node) && !nodes.contains(node));
        read.sort_unstable();
        read.dedup();
        each(read, |node| format!("        const auto v{node} = row{node}[row];\n"))
    }

    fn row_nodes(&self, pass: &Pass, outputs: &[usize]) -> String {
        let formula = &self.formula.formula;
        let (inputs, computed): (Vec<_>, Vec<_>) =
            pass.row_nodes.iter().partition(|&&node| node < formula.input_count);
        let loads =
            each(inputs, |input| format!("        row{input} = {};\n", self.load(input, "load_row", "")));
        let reads = self.read_rows(&computed, std::iter::empty());
        let statements = each(computed, |node| {
            formula.print_node(node).unwrap_or_default() + &format!("        row{node}[row] = v{node};\n")
        });
        let stores = each(outputs, |&output| {
            let (operand, node) = self.output(output);
            format!("        share.store_row({operand}, row{node});\n")
        });
        format!(
            "    if (share.has_row) {{\n{loads}        FOR_ROWS {{\n{reads}{statements}        }}\n{stores}    }}\n"
        )
    }

    fn combiner(&self, total: usize) -> String {
        match self.formula.formula.nodes[total].operation {
            Operation::Total(combiner) => format!("{combiner:?}()"),
            _ => String::new(),
        }
    }

    fn for_totals(&self, pass: &Pass, method: &str) -> String {
        each(&pass.totals, |&total| {
            let position = self.formula.workspace_position(total, 1);
            format!("    share.{method}(row{total}, {}, {position});\n", self.combiner(total))
        })
    }

    fn early_loads<'a>(&self, nodes: impl Iterator<Item = &'a usize>) -> String {
        let loads = each(nodes.filter(|&&node| self.is_loaded_early(node)), |&input| {
            format!("        packs{input}[pack] = {};\n", self.load(input, "load_pack", ", at"))
        });
        format!("    share.prepare_packs(start, [&](int pack, const auto* at) {{\n{loads}    }});\n")
    }

    /// A pass that `goes_back` starts on what the one before it has left in the cache.
    fn elements(&self, pass: &Pass, goes_back: bool) -> String {
        if !pass.visits_elements() {
            return String::new();
        }
        let formula = &self.formula.formula;
        let term = |total: usize| usize::from(formula.nodes[total].operands()[0]);
        let outputs = || pass.outputs.iter().map(|&output| self.output(output));
        let is_loaded_late = |node: usize| node < formula.input_count && !self.is_loaded_early(node);

        let mut for_pack = each(pass.nodes.iter().filter(|&&node| is_loaded_late(node)), |&input| {
            format!("        const auto late{input} = {};\n", self.load(input, "load_pack", ", at"))
        });
        for_pack += &each(outputs(), |(operand, node)| {
            format!("        Pack<{}, S::LANES> out{operand};\n", self.dtype(node))
        });
        let results = pass.totals.iter().map(|&total| term(total)).chain(outputs().map(|output| output.1));
        let mut for_lane = self.read_rows(&pass.nodes, results);
        let recall = |node: usize| format!("        const auto v{node} = packs{node}[pack][lane];\n");
        for_lane += &each(pass.recalled.iter().copied(), recall);
        for &node in &pass.nodes {
            if self.is_loaded_early(node) {
                for_lane += &recall(node);
                continue;
            }
            let statement = self.statement(node);
            for_lane +=
                &statement.unwrap_or_else(|| format!("        const auto v{node} = late{node}[lane];\n"));
            if self.passes.is_held[node] {
                for_lane += &format!("        packs{node}[pack][lane] = v{node};\n");
            }
        }
        for_lane += &each(&pass.totals, |&total| {
            format!(
                "        row{total}[row] = {}(row{total}[row], v{});\n",
                self.combiner(total),
                term(total)
            )
        });
        for_lane += &each(outputs(), |(operand, node)| format!("        out{operand}[lane] = v{node};\n"));
        let stores = each(outputs(), |(operand, _)| {
            format!("        share.store_pack({operand}, at, out{operand});\n")
        });
        let visit = format!(
            "    share.visit_packs(start, [&](int pack, const auto* at) {{\n{for_pack}        \
             FOR_LANES {{\n        const int row = lane % S::ROWS;\n{for_lane}        }}\n{stores}    }});\n"
        );
        match self.coverage {
            Coverage::HeldRow => visit,
            _ => format!(
                "    share.for_each_start({goes_back}, [&](auto start) {{\n{}{visit}    }});\n",
                self.early_loads(pass.nodes.iter())
            ),
        }
    }
}
