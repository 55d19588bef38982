//! The SameDiff importer, and ND4J's array files.

mod arrays;
mod calls;
pub mod file;
mod samples;

use ndgraph::{Device, Graph, NDArray, Result};

use self::file::{FLOAT, File, INT, UTF8, load};
use crate::support::assert_fails;

/// A file with the placeholder `n`, and the constants `zero` and `one`.
fn counting() -> File {
    let mut file = File::default();
    file.placeholder("n", INT, &[]).int("zero", 0).int("one", 1);
    file
}

/// Sound files for the fuzzer to start from.
pub fn files() -> [File; 4] {
    [nested(), squares(), branches(), numbered()]
}

fn run(graph: &Graph, device: Device, n: i32) -> Result<Vec<i32>> {
    let graph = &mut graph.clone();
    graph.outputs = vec!["y".into()];
    graph.compile(device)?.run(&[("n", &NDArray::scalar(n)?)])?[0].1.to_vec()
}

fn count(graph: &Graph, op: &str) -> usize {
    graph.nodes.iter().filter(|node| node.op == op).count()
}

/// The nodes of a loop in `frame` that counts `{frame}i` up to `limit`, and takes `{frame}v` from `initial` to
/// `{frame}next` in each iteration. The result is `{frame}out`.
fn counted_loop(frame: u8, start: &str, limit: &str, initial: &str) -> String {
    format!(
        "#i0 = enter {start} #
        #v0 = enter {initial} #
        #limit = enter {limit} #
        #one = enter one #
        #im = merge #i0 #i1
        #vm = merge #v1 #v0
        #less = less #im #limit
        #go = loop_cond #less
        #is = switch #im #go
        #vs = switch #vm #go
        #i = identity #is:1
        #v = identity #vs:1
        #step = add #i #one
        #i1 = next_iteration #step
        #v1 = next_iteration #next
        #out = exit #vs"
    )
    .replace('#', &frame.to_string())
}

/// For i below n and j below i, adds j if it is below 2, and otherwise 100.
fn nested() -> File {
    let mut file = counting();
    file.int("1zero", 0)
        .guarded_by("1i")
        .int("two", 2)
        .guarded_by("2i")
        .int("hundred", 100)
        .guarded_by("large");
    file.nodes(&counted_loop(1, "zero", "n", "zero")).nodes(&counted_loop(2, "1zero", "1i", "1v")).nodes(
        "is_small = less 2i two
        side = switch 2i is_small
        large = identity side
        term = merge hundred side:1
        2next = add 2v term
        1next = identity 2out
        y = identity 1out",
    );
    file
}

fn frames_nest(device: Device) {
    let graph = nested().load().unwrap();
    assert_eq!((graph.outputs.as_slice(), count(&graph, "while")), (&["y".to_owned()][..], 1));
    assert_eq!([0, 3, 5].map(|n| run(&graph, device, n).unwrap()[0]), [0, 1, 303]);
}

fn squares() -> File {
    let mut file = counting();
    file.nodes("array = tensorarrayv3 one").nodes(&counted_loop(1, "zero", "n", "array:1")).nodes(
        "handle = enter array 1
        square = multiply 1i 1i
        1next = tensorarraywritev3 handle 1i square 1v
        size = tensorarraysizev3 array 1out
        indices = range one size one
        y = tensorarraygatherv3 array indices 1out",
    );
    file
}

fn a_loop_fills_a_tensor_array(device: Device) {
    let file = squares();
    assert_eq!(run(&file.load().unwrap(), device, 4).unwrap(), [1, 4, 9]);
}

on_each_device!(frames_nest, a_loop_fills_a_tensor_array);

fn branches() -> File {
    let mut file = counting();
    file.nodes(
        "p = less n one
        s = switch n p
        double = add s:1 s:1
        a = merge s double
        b = merge double s
        same = identity p
        t = switch a same
        square = multiply t t
        c = merge square one
        y = add b c",
    );
    file
}

#[test]
fn merges_share_a_branch_unless_one_needs_the_other() {
    let file = branches();
    let graph = file.load().unwrap();
    assert_eq!(count(&graph, "if"), 2);
    assert_eq!([3, -4].map(|n| run(&graph, Device::Cpu, n).unwrap()[0]), [12, -7]);
}

#[test]
fn an_assert_runs_if_a_result_depends_on_it() {
    let mut file = counting();
    file.stored("message", UTF8, &[0, 1 << 20, 1, 99], vec![0; 16]).nodes(
        "fine = less zero n
        s = switch fine fine
        check = Assert s message",
    );
    file.nodes("failed = identity s").after("check").nodes("guard = merge failed s:1");
    file.nodes("y = add n one");
    assert_eq!(run(&file.load().unwrap(), Device::Cpu, 0).unwrap(), [1]);
    let graph = file.after("guard").load().unwrap();
    assert_eq!(run(&graph, Device::Cpu, 1).unwrap(), [2]);
    assert_fails(run(&graph, Device::Cpu, 0), &["node `check`"]);
}

fn numbered() -> File {
    let mut file = counting();
    let columns = [1.5f32, -2.5, 3.5, -4.5].into_iter().flat_map(f32::to_be_bytes);
    file.stored("matrix", FLOAT, &[2, 2, 2, 1, 2, 8192, 1, 102], columns.collect());
    file.typed("size = absolute matrix", 1, 0, &[FLOAT]).typed(
        "y = plus n size",
        21,
        -5176033361941572836,
        &[INT],
    );
    file
}

#[test]
fn ops_are_found_by_hash_and_number_and_keep_their_declared_dtypes() {
    let file = numbered();
    assert_eq!(run(&file.load().unwrap(), Device::Cpu, 10).unwrap(), [11, 13, 12, 14]);
}

#[test]
fn refusals_name_the_cause() {
    let refusal = |lines: &str, parts: &[&str]| assert_fails(counting().nodes(lines).load(), parts);
    refusal("a = fancy n\ny = other a", &["unknown ops: fancy (node `a`), other (node `y`)"]);
    refusal("y = add n absent", &["corrupt", "node `y` (add)"]);
    refusal("y = add n y", &["cycle"]);
    refusal("y = merge n one", &["node `y` (merge)", "two sides"]);
    refusal("y = exit n", &["node `y` (exit)", "Switch"]);
    assert_fails(
        counting().typed("y = odd n", 3, 999, &[FLOAT]).load(),
        &["node `y`", "TRANSFORM_STRICT", "999"],
    );
    let huge = [1, 1 << 40, 1, 8192, 1, 99];
    assert_fails(
        counting().stored("w", FLOAT, &huge, vec![0; 8]).load(),
        &["variable `w`", "corrupt", "but 8 are there"],
    );
    assert_fails(load("model.sdz", b"PK\x03\x04"), &["model.sdz", "newer .sdz"]);
    assert_fails(load("model.fb", b"SDNB\0\0\0\x01"), &["newer .sdnb"]);
    assert_fails(load("model.fb", b"just some text"), &["not a SameDiff graph"]);
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let bytes = nested().encode();
    (1..bytes.len()).step_by(97).for_each(|len| assert_fails(load("graph.fb", &bytes[..len]), &["cut off"]));
}
