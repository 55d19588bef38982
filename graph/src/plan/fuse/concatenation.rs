//! Seeing through a concatenation: its one reader is cut into pieces, and each joins the step that wrote its part.

use std::ops::Range;

use super::{
    Fuser, LARGEST_SMALL, Location, Place,
    align::Alignment,
    group::{Group, restrided},
    merge::Merge,
};

/// Each piece may be a kernel of its own to compile.
const MOST_PARTS: usize = 8;
/// With fewer neighbouring elements, each piece would fetch the others' elements too.
const SHORTEST_RUN: usize = 16;

impl Group {
    /// The group's work for `range` of a kept axis.
    fn slice(&self, axis: usize, range: &Range<usize>) -> Option<Self> {
        let mut piece = self.clone();
        piece.axes[axis].extent = range.len();
        for location in piece.inputs.iter_mut().chain(piece.outputs.iter_mut().map(|output| &mut output.0)) {
            let axes =
                piece.axes.iter().enumerate().map(|(own, axis)| (axis.extent, self.stride(location, own)));
            *location = restrided(location, range.start as isize * self.stride(location, axis), axes)?;
        }
        Some(piece)
    }
}

impl Fuser<'_> {
    pub(super) fn cut_at_concatenation(&mut self, position: usize) -> Option<()> {
        let consumer =
            self.group(position).filter(|group| !group.overwrites_input() && !self.feeds_update(group))?;
        let (sources, pieces) = consumer.inputs.iter().enumerate().find_map(|(input, read)| {
            let sources = Vec::from_iter(self.writers.all(read.storage).take(MOST_PARTS + 1));
            let is_candidate = (2..=MOST_PARTS).contains(&sources.len())
                && sources.iter().all(|&source| source < position)
                && self.is_private(read.storage, position)
                && consumer.spans(read)
                && !consumer.crosses(read);
            let axes =
                (0..consumer.axes.len()).filter(|&axis| is_candidate && !consumer.axes[axis].is_reduced);
            let pieces = axes.into_iter().find_map(|axis| self.pieces(&sources, position, input, axis))?;
            Some((sources, pieces))
        })?;
        for source in sources.into_iter().chain([position]) {
            self.take(source);
        }
        pieces.iter().for_each(|piece| self.note_accesses(position, piece));
        self.places[position] = Place::Pieces(pieces);
        Some(())
    }

    /// The pieces of the group at `position`, if the groups at `sources` write slices of its `input` that fill `axis`.
    fn pieces(&self, sources: &[usize], position: usize, input: usize, axis: usize) -> Option<Vec<Group>> {
        let consumer = self.group(position)?;
        let (read, extent) = (&consumer.inputs[input], consumer.axes[axis].extent);
        let stride = usize::try_from(consumer.stride(read, axis)).ok().filter(|&stride| stride > 0)?;
        let range_of = |part: &Location| {
            let start = usize::try_from(part.byte_offset - read.byte_offset).ok()?
                / (stride * read.info.dtype().size());
            Some(start..start + part.info.len() / (consumer.len() / extent))
        };
        let (mut pieces, mut end) = (Vec::new(), 0);
        for &source in sources {
            let producer = self.group(source)?;
            let [(part, _)] = &producer.outputs[..] else { return None };
            let range = range_of(part)
                .filter(|range| range.start == end && (end + 1..=extent).contains(&range.end))?;
            let is_allowed = (range.len() * stride >= SHORTEST_RUN || consumer.len() <= LARGEST_SMALL)
                && self.may_join(producer, consumer)
                && self.has_steady_inputs(producer, [source, position])
                && !producer.crosses(part);
            let piece = is_allowed.then(|| consumer.slice(axis, &range))??;
            let alignment = Alignment::new(producer, part, &piece, &piece.inputs[input])?;
            pieces.push(
                Merge::joining(producer, &piece, &alignment, &|_| true)?.apply(producer.clone(), piece),
            );
            end = range.end;
        }
        (end == extent).then_some(pieces)
    }
}
