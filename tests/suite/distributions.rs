//! Random ops against the distribution functions in SciPy, and what they and the counting ops refuse.

use std::collections::HashMap;

use ndgraph::{Args, Caller, Device, NDArray, Result, call};

use crate::support::{array, assert_fails};

const DRAWS: usize = 100_000;

/// Asserts that `count` of `trials` is within 4.5 standard deviations of a share `probability`.
#[track_caller]
fn assert_share(count: usize, trials: usize, probability: f64, what: impl std::fmt::Debug) {
    let (share, deviation) =
        (count as f64 / trials as f64, (probability * (1.0 - probability) / trials as f64).sqrt());
    assert!((share - probability).abs() <= 4.5 * deviation, "{what:?}: {share}, not {probability}");
}

/// Asserts, for each pair, the share of the op's draws that are at most a bound.
#[track_caller]
fn assert_distributed(device: Device, op: &str, parameter: f64, bounds_and_shares: &[(f64, f64)]) {
    let inputs = [&array(device, &[DRAWS as i64], &[1]), &array(device, &[parameter], &[])];
    let draws = call(op, &inputs, &Args::new().with("seed", 1)).unwrap()[0].to_vec::<f64>().unwrap();
    for &(bound, share) in bounds_and_shares {
        assert_share(
            draws.iter().filter(|&&draw| draw <= bound).count(),
            DRAWS,
            share,
            (op, parameter, bound),
        );
    }
}

fn gamma_variates_have_their_quantiles(device: Device) {
    for (alpha, quantiles) in [
        (0.2, [6.52548084e-11, 0.00158779072, 0.121037586, 2.20230487]),
        (1.0, [0.0100503359, 0.356674944, 1.2039728, 4.60517019]),
        (7.5, [2.61467444, 5.86058449, 8.66084725, 15.2889571]),
        (1000000.0, [997675.123, 999475.358, 1000524.16, 1002327.82]),
    ] {
        let pairs = Vec::from_iter(quantiles.into_iter().zip([0.01, 0.3, 0.7, 0.99]));
        assert_distributed(device, "random_gamma", alpha, &pairs);
    }
}

fn poisson_variates_have_their_distribution(device: Device) {
    let cases: [(f64, &[(f64, f64)]); 5] = [
        (0.5, &[(0.0, 0.60653), (1.0, 0.9098), (3.0, 0.99825)]),
        (9.0, &[(3.0, 0.02123), (7.0, 0.3239), (10.0, 0.70599), (17.0, 0.99468)]),
        (10.0, &[(3.0, 0.01034), (8.0, 0.33282), (12.0, 0.79156), (18.0, 0.99281)]),
        (150.0, &[(122.0, 0.01056), (143.0, 0.30122), (156.0, 0.70557), (179.0, 0.99058)]),
        (
            1000000000000.0,
            &[
                (999998000000.0, 0.02275),
                (999999500000.0, 0.30854),
                (1000000500000.0, 0.69146),
                (1000002000000.0, 0.97725),
            ],
        ),
    ];
    cases.into_iter().for_each(|(rate, pairs)| assert_distributed(device, "random_poisson", rate, pairs));
}

fn shuffled(device: Device, len: usize, seed: usize) -> Vec<i32> {
    let x = array(device, &Vec::from_iter(0..len as i32), &[len]);
    call("random_shuffle", &[&x], &Args::new().with("seed", seed)).unwrap()[0].to_vec().unwrap()
}

fn every_order_is_as_likely(device: Device) {
    let (trials, mut counts) = (2400, HashMap::<_, usize>::new());
    (0..trials).for_each(|seed| *counts.entry(shuffled(device, 4, seed)).or_default() += 1);
    assert_eq!(counts.len(), 24);
    counts.into_iter().for_each(|(order, count)| assert_share(count, trials, 1.0 / 24.0, order));
}

fn a_long_shuffle_is_a_permutation_with_no_pattern(device: Device) {
    let mut order = shuffled(device, DRAWS + 3, 1);
    assert!(order == shuffled(Device::Cpu, DRAWS + 3, 1));
    for lag in [1, 2, 256, 512] {
        let pairs = || order.iter().zip(&order[lag..]);
        assert_share(pairs().filter(|(a, b)| a < b).count(), pairs().len(), 0.5, ("rises", lag));
        assert_share(
            pairs().filter(|&(a, b)| (a - b) % 256 == 0).count(),
            pairs().len(),
            1.0 / 256.0,
            ("low bits", lag),
        );
    }
    order.sort_unstable();
    assert!(order.into_iter().eq(0..DRAWS as i32 + 3));
}

fn many_values_are_counted_exactly(device: Device) {
    for bins in [7, 5000] {
        let values = Vec::from_iter((0..40 * 5000 * 7).map(|at| at % bins));
        let counts = call("bincount", &[&array(device, &values, &[values.len()])], &Args::new()).unwrap();
        assert!(
            counts[0].to_vec::<i64>().unwrap() == vec![values.len() as i64 / i64::from(bins); bins as usize]
        );
    }
}

fn bad_values_are_refused(device: Device) {
    let run = |op: &str, inputs: &[Option<&NDArray>], args: Args| -> Result<_> {
        Caller::new(op).inputs(inputs.iter().copied()).args(args).run()?[0].to_scalars()
    };
    let refuses =
        |op, inputs: &[Option<&NDArray>], args, message| assert_fails(run(op, inputs, args), &[message]);
    let (floats, ids) = (array(device, &[1.0, f32::NAN], &[2]), array(device, &[0, -1], &[2]));
    let (floats, ids, count) = (Some(&floats), Some(&ids), || Args::new().with("count", 2));
    refuses("random_gamma", &[None, floats], Args::new(), "element 1 of `alpha`");
    refuses("random_poisson", &[None, floats], Args::new(), "element 1 of `rate`");
    refuses("random_multinomial", &[floats], Args::new(), "distribution 0 of `logits`");
    refuses("random_crop", &[floats], Args::new().with("shape", [3]), "does not fit");
    refuses("histogram", &[floats], Args::new(), "not finite");
    refuses("histogram_fixed_width", &[floats, ids], Args::new(), "`range` must");
    refuses("bincount", &[ids], Args::new(), "must not be negative");
    refuses("bincount", &[Some(&array(device, &[i64::MAX], &[1]))], Args::new(), "must be less than");
    refuses("confusion_matrix", &[ids, ids], count(), "-1 is out of the range");
    refuses("dynamic_partition", &[floats, ids], count(), "-1 is out of the range");
    refuses("dynamic_stitch", &[ids, floats], Args::new(), "must not be negative");
    refuses("nth_element", &[floats], Args::new().with("n", 2), "extent 2, not 2");
    refuses("percentile", &[floats], Args::new().with("q", 101), "from 0 to 100");
    let (zeros, one) = (array(device, &[0, 0], &[2]), array(device, &[1f32], &[1]));
    refuses(
        "dynamic_partition_bp",
        &[floats, Some(&zeros), Some(&one), Some(&one)],
        count(),
        "differ in length",
    );
}

on_each_device!(
    gamma_variates_have_their_quantiles,
    poisson_variates_have_their_distribution,
    every_order_is_as_likely,
    a_long_shuffle_is_a_permutation_with_no_pattern,
    many_values_are_counted_exactly,
    bad_values_are_refused,
);
