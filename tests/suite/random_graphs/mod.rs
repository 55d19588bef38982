//! Random graphs give in every mode what their nodes give when they are called one by one, and each node gives
//! what it gives in float64. That holds inside branches and loops too. What is inferred of each value is true, and
//! the gradients are the slopes.
//!
//! `NDGRAPH_TEST_SEEDS=0..100000` is the long run.

mod control;
mod float64;
mod generate;
mod slopes;
mod twins;

use generate::{Case, Vocabulary};
use ndgraph::{CompileOptions, Device, Graph, LaunchContext, Pass, Result};
use ndgraph_ops::matrix::disagreement;

use crate::{
    facts::contradiction,
    modes,
    support::{Random, for_each_seed},
};

/// What the first mode to differ got wrong.
fn difference(case: &Case, device: Device, seed: u64) -> Result<Option<String>> {
    if let Some(fault) = case.nodes.iter().find_map(|node| float64::difference(case, node)) {
        return Ok(Some(fault));
    }
    let (mut random, graph) = (Random(seed), case.graph());
    let some_passes = Pass::ALL
        .iter()
        .filter(|_| random.chance(4))
        .fold(CompileOptions::new(), |options, &pass| options.without(pass));
    let mut runs: Vec<_> =
        modes::options(device).into_iter().map(|(mode, options)| (mode, options, graph.clone())).collect();
    runs.push(("some passes", some_passes, graph.clone()));
    let nested = control::nest(case, &mut random);
    for graph in [&graph, &nested] {
        let known = graph.validate()?;
        let mut values = case.nodes.iter().flat_map(|node| &node.outputs);
        if let Some(fault) = values.find_map(|name| contradiction(&known, name, case.value(name))) {
            return Ok(Some(fault));
        }
        if let Some(fault) = slopes::difference(case, graph, device, &mut random)? {
            return Ok(Some(fault));
        }
    }
    runs.push(("nested", CompileOptions::new(), nested));
    let (doubled, twin_feeds) = twins::doubled(case);
    if case.nodes.iter().filter(|node| ["matmul", "xw_plus_b", "conv2d"].contains(&&*node.op)).count() > 1 {
        runs.push(("doubled", CompileOptions::new(), doubled));
    }
    if seed.is_multiple_of(8) {
        let folder = tempfile::tempdir()?;
        graph.save(folder.path().join("graph.json"))?;
        runs.push(("reloaded", CompileOptions::new(), Graph::load(folder.path().join("graph.json"))?));
    }
    for (mode, options, graph) in runs {
        let compiled = graph.compile_with(device, &options).map_err(|error| error.context(mode))?;
        let (steering, mut feeds) = (control::feeds(), case.feeds());
        feeds.extend(steering.iter().filter(|_| mode == "nested").map(|(name, array)| (*name, array)));
        feeds.extend(
            twin_feeds.iter().filter(|_| mode == "doubled").map(|(name, array)| (name.as_str(), array)),
        );
        for _ in 0..modes::runs_to_settle(device) {
            for (name, got) in compiled.run(&feeds).map_err(|error| error.context(mode))? {
                let expected = case.value(name.trim_end_matches(twins::SUFFIX));
                let fault = disagreement(&got, expected, case.tolerance(expected.dtype()))?;
                if let Some(fault) =
                    fault.or((got.dtype() != expected.dtype()).then(|| got.dtype().to_string()))
                {
                    return Ok(Some(format!("{mode}: `{name}`: {fault}")));
                }
            }
        }
    }
    Ok(None)
}

fn fault(case: &Case, device: Device, seed: u64) -> Option<String> {
    let (found, _reported_by_now) =
        (difference(case, device, seed), LaunchContext::new(device).unwrap().synchronize());
    found.unwrap_or_else(|error| Some(error.to_string()))
}

/// The case with as few outputs and nodes as still fail.
fn shrink(mut case: Case, fails: impl Fn(&Case) -> bool) -> Case {
    loop {
        let smaller = case.simplifications().find(&fails);
        let Some(smaller) = smaller else { return case };
        case = smaller;
    }
}

fn report(case: Case, device: Device, seed: u64) -> Option<String> {
    fault(&case, device, seed)?;
    let case = shrink(case, |case| fault(case, device, seed).is_some());
    Some(format!("{}\n{case}", fault(&case, device, seed)?))
}

fn random_graphs_agree_with_their_nodes(device: Device) {
    let vocabulary = Vocabulary::new();
    for_each_seed("0..250", |seed| report(vocabulary.case(seed, device), device, seed));
    let compared = slopes::COMPARED.load(std::sync::atomic::Ordering::Relaxed);
    println!("{compared} gradients were compared with differences");
    assert!(compared > 0);
}

fn random_row_formulas_agree_with_their_nodes(device: Device) {
    for_each_seed("0..200", |seed| report(Case::of_row_formulas(seed, device), device, seed));
}

on_each_device!(random_graphs_agree_with_their_nodes, random_row_formulas_agree_with_their_nodes);
