//! Label looping (Bataev and others, 2024), in which each item of a batch is at a frame of its own.
//!
//! An iteration of the outer loop runs the predictor once and writes one label for each item that has frames left, so
//! the labels of iteration i are row i of the transcripts. Its inner loop moves each item past its blanks. Every shape is
//! fixed, so both are planned.
//!
//! An item's state is its last label and the predictor's states before that label, from which a chunk can start as an
//! utterance does.

use ndgraph_ops::Args;
use ndgraph_shape::{DType, Result};

use super::{Networks, State, TransducerDecoding, writer::Writer};
use crate::definition::{Extent, Graph};

const INT: DType = DType::Int64;

/// The names of the values that both loops read.
struct Decoder<'a> {
    w: &'a Writer,
    options: &'a TransducerDecoding,
    networks: &'a Networks<'a>,
    /// Vectors of one element each.
    batch: String,
    max_frames: String,
    /// The frames of all items, one after another.
    rows: String,
    f_len: String,
    blank: String,
}

/// What the search for each item's next label ends with.
struct Found {
    /// It is past the item's last if there is no label.
    frame: String,
    label: String,
    score: String,
    duration: String,
}

impl State {
    fn item(dtype: DType) -> Self {
        Self { dtype, extents: vec![1], batch_axis: 0 }
    }

    /// A vector with an element for each item, shaped to broadcast to this.
    fn by_item(&self, w: &Writer, vector: &str) -> String {
        let axes = Vec::from_iter((0..self.extents.len()).filter(|&axis| axis != self.batch_axis));
        if axes.is_empty() {
            vector.into()
        } else {
            w.call("expand_dims", &[vector], Args::new().with("axes", axes))
        }
    }
}

impl<'a> Decoder<'a> {
    fn new(w: &'a Writer, options: &'a TransducerDecoding, networks: &'a Networks<'a>) -> Result<Self> {
        let shape = [&["batch".into(), "time".into()], &networks.frame_shape[..]].concat();
        let f = w.input("f", networks.frame_dtype, shape, None);
        let f_len = w.input("f_len", INT, vec!["batch".into()], None);
        let extents = |start: usize, end: usize| {
            w.call("shape_of", &[&f], Args::new().with("start", start).with("end", end))
        };
        let (batch, max_frames, one) = (extents(0, 1), extents(1, 2), w.ints(&[1])?);
        let all = w
            .shape(&[&w.op("multiply", &[&batch, &max_frames]), &extents(2, 2 + networks.frame_shape.len())]);

        // The joint of zeros checks the lengths as the losses do, and is -1 in the padding.
        let [frames, step] =
            [&max_frames, &one].map(|len| w.filled(&w.shape(&[&batch, len, &one]), 0, DType::Float32));
        let sums = w.named(
            "valid_frames",
            "transducer_joint",
            &[&frames, &step, &f_len, &w.filled(&batch, 1, INT)],
            Args::new(),
        );
        let is_valid = w.op("equals", &[&sums, &w.int(0)?]);
        let f_len = w.call("reduce_sum", &[&is_valid], Args::new().with("axes", [1, 2, 3]));
        let (rows, blank) = (w.op("reshape", &[&f, &all]), w.int(networks.blank)?);
        Ok(Self { w, options, networks, batch, max_frames, rows, f_len, blank })
    }

    fn score_dtype(&self) -> DType {
        if self.networks.frame_dtype == DType::Float64 { DType::Float64 } else { DType::Float32 }
    }

    fn has_durations(&self) -> bool {
        !self.options.durations.is_empty()
    }

    fn per_item(&self, value: i64) -> String {
        self.w.filled(&self.batch, value, INT)
    }

    /// What `state` is when the run starts: `first` everywhere, or in a stream what the last run left in the input `name`.
    fn start(&self, name: &str, state: &State, first: i64) -> Result<String> {
        let (w, extents) = (self.w, Vec::from_iter(state.extents.iter().map(|&extent| extent as i64)));
        let (before, after) =
            (w.ints(&extents[..state.batch_axis])?, w.ints(&extents[state.batch_axis + 1..])?);
        let shape = w.shape(&[&before, &self.batch, &after]);
        if !self.options.is_streaming {
            return Ok(w.filled(&shape, first, state.dtype));
        }
        let fresh = w.constant(
            state.dtype,
            &state.extents,
            std::iter::repeat_n(first, state.extents.iter().product()),
        )?;
        let mut declared = Vec::from_iter(state.extents.iter().copied().map(Extent::Fixed));
        declared[state.batch_axis] = Extent::Any;
        let carried = w.input(name, state.dtype, declared, Some(fresh.clone()));
        let carried = w.named(&format!("{name}_of_batch"), "broadcast_to", &[&carried, &shape], Args::new());
        let restarts = state.by_item(w, &w.op("broadcast_to", &["restart", &self.batch]));
        Ok(w.op("select", &[&restarts, &fresh, &carried]))
    }

    /// The inner loop. An item stays where it is once its window has a label, so the last iteration sees every item's.
    fn search(&self, g: &str, first_frame: &str) -> Result<Found> {
        let (w, window) = (self.w, i64::from(self.networks.window));
        let column = |vector: &str| w.along("expand_dims", vector, 1);
        let flat = |matrix: &str| w.call("reshape", &[matrix], Args::new().with("shape", [-1]));
        let (zero, one, shape) = (w.int(0)?, w.int(1)?, w.shape(&[&self.batch, &w.ints(&[window])?]));
        let items = column(
            &w.op("range", &[&w.call("reshape", &[&self.batch], Args::new().with("shape", [0i64; 0]))]),
        );
        let g = if window == 1 {
            g.into()
        } else {
            w.op("gather", &[g, &flat(&w.op("broadcast_to", &[&items, &shape]))])
        };
        let offsets = w.call("range", &[], Args::new().with("limit", window));

        let has_frames = |frame: &str| w.op("less", &[frame, &self.f_len]);
        let (labels, scores) = (w.filled(&shape, 0, INT), w.filled(&shape, 0, self.score_dtype()));
        let mut first = vec![has_frames(first_frame), first_frame.into(), labels, scores];
        first.extend(self.has_durations().then(|| self.per_item(0)));
        let body = |variables: &[String]| {
            let (frame, like) = (&variables[1], &variables[2]);
            let last = w.op("subtract", &[&self.max_frames, &one]);
            let within = w.op("minimum", &[&w.op("add", &[&column(frame), &offsets]), &last]);
            let rows = w.op("add", &[&w.op("multiply", &[&items, &self.max_frames]), &within]);
            let scores = w
                .inline("joint", self.networks.joint, &[w.op("gather", &[&self.rows, &flat(&rows)]), g])?
                .remove(0);
            let mut scores =
                w.op("reshape", &[&scores, &w.shape(&[&w.op("shape_of", &[&flat(like)]), &w.ints(&[-1])?])]);

            let mut duration = None;
            if let Some(tokens) = self.networks.tokens.filter(|_| self.has_durations()) {
                let part = |begin: usize, size: usize| {
                    w.call(
                        "slice",
                        &[&scores],
                        Args::new().with("begin", [0, begin]).with("size", [-1, size as i64]),
                    )
                };
                let durations =
                    Vec::from_iter(self.options.durations.iter().map(|&duration| i64::from(duration)));
                let best = w.along("argmax", &part(tokens, durations.len()), 1);
                duration = Some(w.shaped_like(&w.op("gather", &[&w.ints(&durations)?, &best]), frame));
                scores = part(0, tokens);
            }
            let labels = w.shaped_like(&w.along("argmax", &scores, 1), like);
            let best = w.shaped_like(&w.cast(&w.along("reduce_max", &scores, 1), self.score_dtype()), like);
            let are_blanks = w.along("reduce_all", &w.op("equals", &[&labels, &self.blank]), 1);
            let moves = w.op("boolean_and", &[&are_blanks, &has_frames(frame)]);
            let stride = duration
                .as_ref()
                .map_or_else(|| w.int(window), |duration| Ok(w.op("maximum", &[duration, &one])))?;
            let next = w.op("add", &[frame, &w.op("select", &[&moves, &stride, &zero])]);
            let searches = w.op("boolean_and", &[&moves, &has_frames(&next)]);
            Ok([searches, next, labels, best].into_iter().chain(duration).collect())
        };
        let ends = w.while_any("search", first, |variables| variables[0].clone(), body)?;

        let offset = w.along("argmax", &w.op("not_equals", &[&ends[2], &self.blank]), 1);
        let pick = |all: &str| match window {
            1 => flat(all),
            _ => flat(&w.call("gather_elements", &[all, &column(&offset)], Args::new().with("axis", 1))),
        };
        Ok(Found {
            frame: if window == 1 { ends[1].clone() } else { w.op("add", &[&ends[1], &offset]) },
            label: w.shaped_like(&pick(&ends[2]), first_frame),
            score: w.shaped_like(&pick(&ends[3]), first_frame),
            duration: ends.get(4).cloned().unwrap_or(zero),
        })
    }

    /// The body of the outer loop, whose variables [`decoder`] lists.
    fn iteration(&self, variables: &[String], elapsed: &str) -> Result<Vec<String>> {
        let (w, networks) = (self.w, self.networks);
        let [frame, label, last_frame, repeats, total, count, transcripts] =
            std::array::from_fn(|at| &variables[at]);
        let (states, zero, one) = (&variables[FIRST_STATE..], w.int(0)?, w.int(1)?);
        let given = w.cast(label, networks.label_dtype);
        let given = if networks.takes_column { w.along("expand_dims", &given, 1) } else { given };
        let predicted = w.inline("predictor", networks.predictor, &[&[given], states].concat())?;

        let found = self.search(&predicted[0], frame)?;
        let is_found = w.op("less", &[&found.frame, &self.f_len]);
        let if_found = |value: &str, otherwise: &str| w.op("select", &[&is_found, value, otherwise]);
        let is_repeat = w.op("equals", &[&found.frame, last_frame]);
        let repeats = w.op("add", &[&w.op("select", &[&is_repeat, repeats, &zero]), &one]);
        let is_full = w.op("greater_equal", &[&repeats, &w.int(self.options.max_symbols.into())?]);
        let stride = w.op("maximum", &[&found.duration, &w.cast(&is_full, INT)]);

        let (padding, time) = (w.int(-1)?, w.op("add", &[&found.frame, elapsed]));
        let entries = [&found.label, &time, &found.duration].into_iter().take(self.entries());
        let entries = Vec::from_iter(entries.map(|entry| if_found(entry, &padding)));
        let row = w.op("stack", &Vec::from_iter(entries.iter().map(String::as_str)));
        let mut next = vec![
            w.op("add", &[&found.frame, &if_found(&stride, &zero)]),
            if_found(&found.label, label),
            found.frame.clone(),
            repeats,
            if_found(&w.op("add", &[total, &found.score]), total),
            w.op("add", &[count, &one]),
            w.op("scatter_nd_update", &[transcripts, count, &row]),
        ];
        for ((state, old), new) in networks.states.iter().zip(states).zip(&predicted[1..]) {
            next.push(w.op("select", &[&state.by_item(w, &is_found), &w.shaped_like(new, old), old]));
        }
        Ok(next)
    }

    /// How many of [`ENTRIES`] are written for a label.
    fn entries(&self) -> usize {
        2 + usize::from(self.has_durations())
    }
}

const ENTRIES: [&str; 3] = ["labels", "frames", "durations"];
/// The position of the predictor's states among the outer loop's variables.
const FIRST_STATE: usize = 7;

pub(super) fn decoder(options: &TransducerDecoding, networks: &Networks<'_>) -> Result<Graph> {
    let w = &Writer::default();
    let decoder = Decoder::new(w, options, networks)?;
    if options.is_streaming {
        w.input("restart", DType::Bool, vec![Extent::Any], Some(w.constant(DType::Bool, &[1], [0])?));
    }
    let (item, state_name) = (State::item(INT), |position: usize| format!("state{position}"));
    let mut elapsed = decoder.start("elapsed", &item, 0)?;
    if options.is_streaming {
        // The state of a batch of one would broadcast to a larger batch, as the defaults do.
        let is_same_batch = w.op("equals", &[&w.op("shape_of", &["elapsed"]), &decoder.batch]);
        let fits = w.op("boolean_or", &[&w.op("equals", &[&elapsed, &w.int(0)?]), &is_same_batch]);
        let message = "the stream's batch size has changed, but item {} does not restart";
        let fits = w.call("assert", &[&fits], Args::new().with("message", message));
        elapsed = w.op("multiply", &[&elapsed, &w.cast(&fits, INT)]);
    }
    let most_labels = w.op("multiply", &[&decoder.max_frames, &w.int(options.max_symbols.into())?]);
    let mut first = vec![
        decoder.start("first_frame", &item, 0)?,
        decoder.start("last_label", &item, networks.blank)?,
        // The last label's frame, and how many labels that has.
        decoder.per_item(-1),
        decoder.per_item(0),
        w.filled(&decoder.batch, 0, decoder.score_dtype()),
        // How many rows of the transcripts are written.
        w.ints(&[0])?,
        w.filled(&w.shape(&[&most_labels, &w.ints(&[decoder.entries() as i64])?, &decoder.batch]), -1, INT),
    ];
    for (position, state) in networks.states.iter().enumerate() {
        first.push(decoder.start(&state_name(position), state, 0)?);
    }
    let has_frames = |variables: &[String]| w.op("less", &[&variables[0], &decoder.f_len]);
    let ends =
        w.while_any("decode", first, has_frames, |variables| decoder.iteration(variables, &elapsed))?;

    let [frame, label, _, _, total, _, transcripts] = std::array::from_fn(|at| &ends[at]);
    let mut outputs = Vec::new();
    for (position, name) in ENTRIES.into_iter().take(decoder.entries()).enumerate() {
        let entries = w.call("gather", &[transcripts], Args::new().with("axis", 1).with("indices", position));
        outputs.push(w.named(name, "transpose", &[&entries], Args::new()));
    }
    let is_label = w.op("greater_equal", &[ENTRIES[0], &w.int(0)?]);
    outputs.push(w.named("lengths", "reduce_sum", &[&is_label], Args::new().with("axes", [1])));
    outputs.push(w.named("scores", "identity", &[total], Args::new()));

    let mut carries = Vec::new();
    if options.is_streaming {
        // Only a duration takes an item past its last frame. A window merely looks there.
        let ahead = if decoder.has_durations() {
            w.op("subtract", &[frame, &decoder.f_len])
        } else {
            decoder.per_item(0)
        };
        let values = [
            (ahead, "first_frame"),
            (label.clone(), "last_label"),
            (w.op("add", &[&elapsed, &decoder.f_len]), "elapsed"),
        ];
        carries.extend(values.map(|(value, input)| (value, input.to_owned())));
        carries.extend(ends[FIRST_STATE..].iter().cloned().zip((0..).map(state_name)));
    }
    Ok(Graph { outputs, carries, ..w.graph.take() })
}
