//! `ndgraph grad`.

use super::Folder;

#[test]
fn the_written_graph_gives_the_gradients() {
    let folder = Folder::new();
    folder.succeed("grad graph.json --of y --wrt b --wrt x -o gradients.json");
    folder.succeed("run gradients.json -i x=x.npy -o out.npz");
    let outputs: Vec<_> = folder
        .arrays("out.npz")
        .into_iter()
        .map(|(name, value)| (name, value.to_vec::<f32>().unwrap()))
        .collect();
    assert_eq!(outputs[0], ("y".into(), vec![1.5, 0.0, 3.5, 1.0]));
    assert_eq!(
        outputs[1..],
        [("b_grad".into(), vec![2.0, 1.0]), ("x_grad".into(), vec![1.0, 0.0, 1.0, 1.0])]
    );
}

#[test]
fn a_bad_name_writes_nothing() {
    let folder = Folder::new();
    folder.fail("grad graph.json --of y --wrt sun -o gradients.json", &["`sun`", "`sum`"]);
    assert_eq!(folder.outcome("grad graph.json --of y -o gradients.json").0, Some(2));
}

#[test]
fn ops_and_check_report_gradients() {
    let folder = Folder::new();
    assert!(folder.succeed("ops tanh").ends_with("gradient: yes\nsecond derivative: yes\n"));
    assert_eq!(folder.json("ops argmax --json")[0]["gradient"], "none flows");
    assert_eq!(folder.json("ops ctc_beam_decode --json")[0]["gradient"], "missing");
    let report = folder.json("check tanh --json --device cpu");
    assert_eq!(report["cells"].as_array().unwrap().iter().filter(|cell| cell["gradient"] == true).count(), 1);
}
