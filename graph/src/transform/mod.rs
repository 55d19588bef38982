//! What is done once to a graph's IR, whatever its inputs.
//!
//! A pattern matches on records and facts. Where it is there but cannot be rewritten, it declines with a reason.

mod attention;
mod batch_norm;
mod channel_gates;
mod constants;
mod epilogue;
pub(crate) mod functions;
mod gelu;
mod grouped_keys;
mod identities;
mod layer_norm;
mod learned_batch_norm;
mod pattern;
mod precision;
mod quantized;
mod rotary;
pub(crate) mod seeds;
mod siblings;
mod views;

use std::sync::Arc;

use ndgraph_ops::{Registry, record::Op};
use ndgraph_runtime::LaunchContext;
use ndgraph_shape::{Result, bail, did_you_mean};

use crate::{
    ir::Ir,
    options::{CompileOptions, Pass},
};

/// Returns whether it changed anything.
type Transform = fn(&mut Ir, &mut Compilation<'_>) -> Result<bool>;

/// One that gives a graph its meaning has a name of its own, and one for speed is a pass.
enum Stage {
    Required(&'static str),
    Optional(Pass),
}

/// In order. Precision must see which ops the patterns find, and epilogues must see the dtypes that it chooses.
const TRANSFORMS: &[(Stage, Transform)] = &[
    (Stage::Required("linking"), |_, _| Ok(false)),
    (Stage::Required("functions"), |ir, _| functions::inline(ir)),
    (Stage::Required("identities"), |ir, _| identities::remove(ir)),
    (Stage::Required("seeds"), |ir, _| seeds::assign(ir)),
    (Stage::Optional(Pass::DeadCode), |_, _| Ok(true)),
    (Stage::Optional(Pass::ConstantFolding), constants::fold),
    (Stage::Optional(Pass::IntegerProducts), quantized::recognize),
    (Stage::Optional(Pass::Views), views::replace_copies),
    (Stage::Optional(Pass::BatchNormFolding), batch_norm::fold),
    (Stage::Optional(Pass::ChannelGates), channel_gates::fold),
    (Stage::Optional(Pass::LayerNorm), |ir, own| pattern::replace(ir, own, layer_norm::recognize)),
    (Stage::Optional(Pass::Gelu), |ir, own| pattern::replace(ir, own, gelu::recognize)),
    (Stage::Optional(Pass::Rotary), rotary::fuse),
    (Stage::Optional(Pass::Attention), |ir, own| pattern::replace(ir, own, attention::recognize)),
    (Stage::Optional(Pass::GroupedKeys), grouped_keys::share),
    (Stage::Required("precision"), precision::lower),
    (Stage::Optional(Pass::Epilogues), |ir, own| pattern::replace(ir, own, epilogue::absorb)),
    (Stage::Optional(Pass::SiblingProducts), siblings::join),
];

impl Stage {
    fn name(&self) -> &'static str {
        match self {
            Self::Required(name) => name,
            Self::Optional(pass) => pass.name(),
        }
    }
}

/// A rewrite that did not apply.
pub struct Declined {
    pub transform: &'static str,
    pub node: String,
    pub reason: &'static str,
}

/// What the transforms share.
struct Compilation<'a> {
    options: &'a CompileOptions,
    context: &'a LaunchContext,
    records: &'a Records,
    transform: &'static str,
    declined: Vec<Declined>,
}

impl Compilation<'_> {
    fn decline(&mut self, node: &str, reason: &'static str) {
        self.declined.push(Declined { transform: self.transform, node: node.into(), reason });
    }
}

/// Runs the transforms, up to the one called `last` if there is one.
pub(crate) fn run(
    ir: &mut Ir,
    options: &CompileOptions,
    context: &LaunchContext,
    last: Option<&str>,
) -> Result<Vec<Declined>> {
    let names = || TRANSFORMS.iter().map(|entry| entry.0.name());
    let count = match last.map(|last| (last, names().position(|name| name == last))) {
        Some((last, None)) => {
            let all = Vec::from_iter(names()).join(", ");
            bail!(Name, "there is no transform `{last}`, only {all}{}", did_you_mean(last, names()))
        }
        Some((_, Some(position))) => position + 1,
        None => TRANSFORMS.len(),
    };
    let records = &Records::of(&ir.registry)?;
    let mut compilation = Compilation { options, context, records, transform: "", declined: Vec::new() };
    for (stage, transform) in &TRANSFORMS[..count] {
        compilation.transform = stage.name();
        let is_on = !matches!(stage, Stage::Optional(pass) if !options.has(*pass));
        if is_on && transform(ir, &mut compilation)? && options.has(Pass::DeadCode) {
            ir.drop_dead_code();
        }
    }
    Ok(compilation.declined)
}

/// Runs the transforms that make a graph's gradient quicker, and whose results can be exported.
pub(crate) fn run_for_gradient(ir: &mut Ir, options: &CompileOptions) -> Result<()> {
    use Pass::{Attention, ConstantFolding, DeadCode, Gelu, GroupedKeys, LayerNorm, ShapeArithmetic, Views};
    let wanted = [DeadCode, ConstantFolding, ShapeArithmetic, Views, LayerNorm, Gelu, Attention, GroupedKeys];
    let mut own = Pass::ALL
        .iter()
        .copied()
        .filter(|pass| !wanted.contains(pass))
        .fold(options.clone(), CompileOptions::without);
    own.is_for_export = true;
    run(ir, &own, &LaunchContext::CPU, Some(GroupedKeys.name()))?;
    if options.has(Pass::BatchNormFolding) && learned_batch_norm::fold(ir, &Records::of(&ir.registry)?)? {
        ir.drop_dead_code();
    }
    Ok(())
}

macro_rules! records {
    ($($name:ident)+) => {
        /// The built-in ops that patterns look for.
        pub(crate) struct Records {
            $(pub(crate) $name: Arc<Op>,)+
        }

        impl Records {
            pub(crate) fn of(registry: &Registry) -> Result<Self> {
                Ok(Self { $($name: registry.get(stringify!($name))?,)+ })
            }
        }
    };
}

records! {
    add batchnorm cast conv1d conv2d conv3d cube divide dropout erf gather gelu isnan layer_norm matmul multiply permute
    reduce_mean relu reshape select softmax sqrt square subtract tanh xw_plus_b
    attention broadcast_to concat expand expand_dims neg slice_axes split split_v
    conv_integer decode_minifloat dequantize_linear matmul_integer maxpool2d quantize_linear
    batchnorm_training fused_attention global_norm unbroadcast
}

impl Records {
    pub(crate) fn is_convolution(&self, op: &Arc<Op>) -> bool {
        [&self.conv1d, &self.conv2d, &self.conv3d].into_iter().any(|own| Arc::ptr_eq(own, op))
    }
}
