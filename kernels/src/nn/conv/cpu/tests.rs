use super::{Conv, ConvOperands, Method};
use crate::nn::window::{Axis, Window, pixels};

fn axis([input, kernel, stride, dilation, pad_begin, pad_end]: [usize; 6]) -> Axis {
    let output = (input + pad_begin + pad_end - (kernel - 1) * dilation - 1) / stride + 1;
    Axis { input, output, kernel, stride, dilation, pad_begin, pad_end }
}

/// Small integers, for which every method is exact.
fn integers(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|i| ((i + seed) * 2_654_435_761 / 128 % 9) as f32 - 4.0).collect()
}

#[test]
fn every_method_matches_the_definition() {
    let unit = [1, 1, 1, 1, 0, 0];
    // Each axis is: input, kernel, stride, dilation, padding before and after.
    let cases = [
        (Method::Patches, [21, 7, 2, 1, 3, 3], [19, 7, 2, 1, 3, 2], [3, 20, 1]),
        (Method::Patches, [9, 3, 1, 2, 4, 0], [8, 2, 3, 2, 1, 5], [6, 9, 3]),
        (Method::Patches, [5, 3, 1, 1, 1, 1], [4, 3, 1, 1, 5, 1], [150, 33, 1]),
        (Method::Patches, [5, 1, 1, 1, 0, 0], [7, 1, 1, 1, 0, 0], [10, 34, 2]),
        (Method::Patches, [5, 1, 2, 1, 0, 0], [7, 1, 2, 1, 0, 0], [10, 16, 1]),
        (Method::Patches, unit, [503, 10, 5, 1, 0, 0], [1, 48, 1]),
        (Method::Patches, unit, [40, 16, 1, 1, 8, 8], [96, 96, 2]),
        (Method::Patches, unit, [4, 2, 1, 1, 0, 0], [0, 3, 1]),
        (Method::Depthwise, [11, 3, 2, 1, 1, 1], [12, 5, 1, 2, 3, 4], [43, 43, 43]),
        (Method::Depthwise, [5, 3, 1, 1, 1, 1], [13, 3, 1, 1, 1, 1], [119, 119, 119]),
        (Method::Depthwise, [4, 2, 2, 1, 1, 0], [12, 5, 1, 1, 2, 2], [53, 53, 53]),
        (Method::Depthwise, [7, 7, 1, 1, 3, 3], [15, 7, 1, 1, 3, 1], [48, 48, 48]),
        (Method::Winograd, [13, 3, 1, 1, 1, 1], [15, 3, 1, 1, 0, 2], [40, 128, 1]),
        (Method::Winograd, [14, 3, 1, 1, 0, 0], [12, 3, 1, 1, 3, 1], [32, 64, 1]),
    ];
    for (method, y, x, [channels, filters, groups]) in cases {
        let window = Window { batch: 2, y: axis(y), x: axis(x), channels };
        let conv = Conv { window, filters, groups };
        assert_eq!(Method::choose(&conv), method);
        let (input, weights) = (integers(window.input_len(), 1), integers(conv.filter_len() * filters, 2));
        let (bias, residual) = (integers(filters, 3), integers(window.output_pixels() * filters, 4));

        let mut expected = Vec::new();
        for pixel in pixels(0..window.output_pixels(), window.y.output, window.x.output) {
            for filter in 0..filters {
                let mut sum = bias[filter] + residual[expected.len()];
                let (count, group) = (conv.group_channels(), filter / conv.group_filters());
                window.for_each_tap(pixel, |tap, offset| {
                    for c in 0..count {
                        sum +=
                            input[offset + group * count + c] * weights[(tap * count + c) * filters + filter];
                    }
                });
                expected.push(sum.max(0.0));
            }
        }

        let mut packed = vec![f32::NAN; method.packed_len::<f32>(&conv)];
        method.pack(&conv, &weights, false, &mut packed).unwrap();
        let (bias, residual) = (Some(&bias[..]), Some(&residual[..]));
        let mut output = vec![f32::NAN; expected.len()];
        let operands =
            ConvOperands { input: &input, weights: &packed, bias, residual, relu: true, map: None };
        // SAFETY: there is no map.
        unsafe { method.run(&conv, &operands, &mut output) }.unwrap();
        assert!(output == expected, "{conv:?}");
    }
}
