//! Graphs of formulas and reductions that mostly share their rows, with views between them and several readers of a value.

use ndgraph::{Args, DType, Device, Registry};

use super::{Case, FLOATS, MOST_ELEMENTS, random_array};
use crate::support::Random;

/// They factor in many ways, and the longest make rows that are cut into tiles and splits.
const EXTENTS: [usize; 16] = [1, 2, 2, 3, 4, 4, 6, 6, 8, 12, 16, 17, 64, 96, 260, 1100];

impl Case {
    pub fn of_row_formulas(seed: u64, device: Device) -> Self {
        let (random, mut case) =
            (&mut Random(seed), Self { is_for_gpu: device != Device::Cpu, ..Self::default() });
        let shape = loop {
            let shape = Vec::from_iter((0..1 + random.below(4)).map(|_| *random.pick(&EXTENTS)));
            if shape.iter().product::<usize>() <= MOST_ELEMENTS {
                break shape;
            }
        };
        let (float, axes) = (*random.pick(&FLOATS), some_axes(shape.len(), random));
        case.give(random_array(float, &shape, random), random);
        case.given[0].1 = true;
        for _ in 0..4 + random.below(20) {
            let mut growth = Growth { x: case.recent(random), case: &mut case, random };
            let axes = if growth.random.chance(5) {
                some_axes(growth.shape().len(), growth.random)
            } else {
                axes.clone()
            };
            match growth.random.below(10) {
                0..4 => growth.formula(),
                4..6 => growth.reduction(axes),
                6 => growth.normalization(axes),
                7 | 8 => growth.view(),
                _ => growth.concatenation(),
            };
        }
        let is_read = |name: &String| case.nodes.iter().any(|node| node.inputs.contains(&Some(name.clone())));
        let computed = case.nodes.iter().flat_map(|node| &node.outputs).cloned();
        case.outputs = computed.filter(|name| !is_read(name) || random.chance(8)).collect();
        case.outputs.extend(case.nodes.is_empty().then(|| "v0".into()));
        case
    }
}

/// Counted from the end, so that they name the same rows after a broadcast.
fn some_axes(rank: usize, random: &mut Random) -> Vec<i64> {
    let axes = Vec::from_iter((-(rank as i64)..0).filter(|_| random.chance(3)));
    if axes.is_empty() { vec![-1] } else { axes }
}

/// Adds nodes that read `x`. One that is refused is left out.
struct Growth<'a> {
    case: &'a mut Case,
    random: &'a mut Random,
    x: String,
}

impl Growth<'_> {
    fn shape(&self) -> Vec<usize> {
        self.case.value(&self.x).shape().into()
    }

    /// Gives the name of the node's first result.
    fn add(&mut self, op: &str, inputs: &[&String], args: Args) -> Option<String> {
        let inputs = inputs.iter().map(|&name| Some(name.clone())).collect();
        self.case.try_add(&Registry::global().get(op).unwrap(), inputs, args, self.random)?;
        self.case.nodes.last().map(|node| node.outputs[0].clone())
    }

    fn apply(&mut self, op: &str, args: Args) -> Option<String> {
        self.add(op, &[&self.x.clone()], args)
    }

    fn fresh(&mut self, shape: &[usize]) -> String {
        let array = random_array(self.case.value(&self.x).dtype(), shape, self.random);
        self.case.give(array, self.random)
    }

    /// An earlier value, or a new one that broadcasts to `x`.
    fn partner(&mut self) -> String {
        if !self.random.chance(3) {
            return self.case.recent(self.random);
        }
        let shape = Vec::from_iter(
            self.shape().into_iter().map(|extent| if self.random.chance(3) { 1 } else { extent }),
        );
        self.fresh(&shape)
    }

    fn formula(&mut self) -> Option<String> {
        let x = self.x.clone();
        match *self
            .random
            .pick(&["add", "subtract", "multiply", "maximum", "greater", "cast", "tanh", "abs", "square"])
        {
            "cast" => {
                let dtype = *self.random.pick(&[&FLOATS[..], &[DType::Int32]].concat());
                self.apply("cast", Args::new().with("dtype", dtype))
            }
            op @ ("tanh" | "abs" | "square") => self.apply(op, Args::new()),
            op => {
                let other = self.partner();
                let result = self.add(op, &[&other, &x], Args::new())?;
                if op == "greater" {
                    self.add("select", &[&result, &x, &other], Args::new())
                } else {
                    Some(result)
                }
            }
        }
    }

    fn reduction(&mut self, axes: Vec<i64>) -> Option<String> {
        let kinds = ["sum", "mean", "mean", "max", "min", "prod", "variance", "logsumexp", "norm2", "any"];
        let op = if self.random.chance(12) {
            "argmax".into()
        } else {
            format!("reduce_{}", self.random.pick(&kinds))
        };
        let args = Args::new().with("axes", axes).with("keep_dims", !self.random.chance(5));
        // Whether a sum that cancels is exactly zero depends on its order, which no disturbed copy shows.
        let values = self.case.value(&self.x).to_scalars().unwrap();
        let may_have_cancelled = self.case.value(&self.x).dtype().is_float()
            && values.iter().any(|value| value.to_f64().abs() < 1e-4);
        let total = (op != "reduce_any" || !may_have_cancelled).then(|| self.apply(&op, args))??;
        let op = *self.random.pick(&["subtract", "multiply"]);
        self.random.chance(2).then(|| self.add(op, &[&self.x.clone(), &total], Args::new()))?
    }

    fn normalization(&mut self, axes: Vec<i64>) -> Option<String> {
        let (x, shape) = (self.x.clone(), self.shape());
        let op = *self.random.pick(&["softmax", "log_softmax", "softmax_bp", "layer_norm", "layer_norm_bp"]);
        let mut inputs = vec![x];
        let mut args = Args::new().with("axis", axes[0]);
        if op.starts_with("layer_norm") {
            let row = axes.iter().map(|&axis| Some(shape[shape.len().checked_add_signed(axis as isize)?]));
            let row: Vec<_> = row.collect::<Option<_>>()?;
            inputs.extend([self.fresh(&row), self.fresh(&row)]);
            args = Args::new().with("axes", axes).with("epsilon", 0.1);
        }
        inputs.extend(op.ends_with("_bp").then(|| self.fresh(&shape)));
        self.add(op, &Vec::from_iter(&inputs), args)
    }

    fn view(&mut self) -> Option<String> {
        let shape = Some(self.shape()).filter(|shape| !shape.is_empty())?;
        let (rank, axis) = (shape.len(), self.random.below(shape.len()));
        match self.random.below(6) {
            0 => {
                let mut order = Vec::from_iter(0..rank);
                order.swap(axis, self.random.below(rank));
                self.apply("permute", Args::new().with("permutation", order))
            }
            1 | 2 => {
                let (mut rest, mut extents) = (shape.iter().product::<usize>(), Vec::new());
                for _ in 0..self.random.below(4) {
                    let divisors = Vec::from_iter((1..=rest).filter(|&divisor| rest.is_multiple_of(divisor)));
                    extents.push(*self.random.pick(&divisors));
                    rest /= extents[extents.len() - 1];
                }
                extents.insert(0, rest);
                self.apply("reshape", Args::new().with("shape", extents))
            }
            3 => {
                let (mut begin, mut steps) = (vec![0; rank], vec![1; rank]);
                (begin[axis], steps[axis]) = (self.random.below(shape[axis]), 1 + self.random.below(2));
                self.apply(
                    "strided_slice",
                    Args::new().with("begin", begin).with("end", shape).with("strides", steps),
                )
            }
            4 => self.apply("split", Args::new().with("axis", axis).with("count", 2)),
            _ => self.apply("reverse", Args::new().with("axes", axis)),
        }
    }

    fn concatenation(&mut self) -> Option<String> {
        let (axis, op) = (self.random.below(self.shape().len().max(1)), *self.random.pick(&["neg", "tanh"]));
        let other =
            if self.random.chance(2) { self.case.recent(self.random) } else { self.apply(op, Args::new())? };
        self.add("concat", &[&other, &self.x.clone()], Args::new().with("axis", axis))
    }
}
