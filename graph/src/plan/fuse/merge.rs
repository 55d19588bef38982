//! Making one group of two that are aligned.

use smallvec::SmallVec;

use super::{
    Location,
    align::Alignment,
    group::{Axes, Group, Member, Source, is_same_view},
};

/// These bound a fused kernel's parameters, registers and time to compile.
const MOST_OPERANDS: usize = 14;
const MOST_NODES: usize = 128;
const MOST_TOTALS: usize = 8;

/// A merge that is known to be possible.
pub(super) struct Merge {
    axes: Axes,
    inputs: Vec<Location>,
    /// Where the inputs of the producer come from, and those of the consumer. The producer's members keep their numbers.
    sources: [SmallVec<[Source; 8]>; 2],
    /// The producer's outputs that stay, and the consumer's.
    kept: Vec<(Location, Source)>,
    written: Vec<Location>,
}

impl Merge {
    /// The consumer computes for itself the view that was aligned. It reads any other view as before.
    pub(super) fn inlining(producer: &Group, consumer: &Group, alignment: &Alignment) -> Option<Self> {
        let mut merge = Self::new(producer, consumer, alignment)?;
        merge.kept.clear();
        merge.sources[1].iter().any(|source| matches!(source, Source::Result { .. })).then_some(())?;
        merge.fits(producer, consumer).then_some(merge)
    }

    /// One group does all that both did, but does not store the storages that are private to the consumer.
    pub(super) fn joining(
        producer: &Group,
        consumer: &Group,
        alignment: &Alignment,
        is_private: &dyn Fn(usize) -> bool,
    ) -> Option<Self> {
        let mut merge = alignment.is_complete.then(|| Self::new(producer, consumer, alignment))??;
        merge.kept.retain(|output| !is_private(output.0.storage));
        let reads_own_output = producer.written().any(|output| merge.reads(output.storage));
        (!reads_own_output && merge.fits(producer, consumer)).then_some(merge)
    }

    fn new(producer: &Group, consumer: &Group, alignment: &Alignment) -> Option<Self> {
        let (axes, rank) = (alignment.axes.clone(), alignment.axes.len());
        let of_producer = |location| alignment.producer.apply(producer, location, &axes);
        let of_consumer = |location| alignment.consumer.apply(consumer, location, &axes);
        let kept = producer.outputs.iter().map(|(output, source)| Some((of_producer(output)?, *source)));
        let kept: Vec<_> = kept.collect::<Option<_>>()?;
        let mut inputs = Vec::with_capacity(producer.inputs.len() + consumer.inputs.len());
        let mut add = |input: Location| {
            Source::Input(inputs.iter().position(|known| is_same_view(known, &input, rank)).unwrap_or_else(
                || {
                    inputs.push(input);
                    inputs.len() - 1
                },
            ) as u16)
        };
        let first =
            producer.inputs.iter().map(|input| of_producer(input).map(&mut add)).collect::<Option<_>>()?;
        let second = consumer.inputs.iter().map(|input| {
            let input = of_consumer(input)?;
            let computed = kept.iter().find(|output| is_same_view(&output.0, &input, rank));
            Some(computed.map_or_else(|| add(input), |output| output.1))
        });
        let sources = [first, second.collect::<Option<_>>()?];
        let written = consumer.written().map(of_consumer).collect::<Option<_>>()?;
        Some(Self { axes, inputs, sources, kept, written })
    }

    pub(super) fn reads(&self, storage: usize) -> bool {
        self.inputs.iter().any(|input| input.storage == storage)
    }

    fn fits(&self, producer: &Group, consumer: &Group) -> bool {
        let (outputs, totals) = (self.kept.len() + self.written.len(), producer.totals + consumer.totals);
        let len: usize = self.axes.iter().map(|axis| axis.extent).product();
        // Only a plain reduction finds positions.
        let is_plain =
            || totals == 1 && outputs == 1 && self.written[0].info.len() < len && !self.inputs.is_empty();
        // A cut beside a total could store a half that overflows, so a lone reduction and what finishes it have room to spare.
        let is_beside_total = consumer.totals > 0 && consumer.is_one_step() || consumer.len() < len;
        let room = if is_beside_total { 2 } else { 1 };
        // An optimiser's settings take few registers.
        let scalars = self.inputs.iter().filter(|input| len > 1 && input.info.len() == 1).count();
        (!(producer.finds_position || consumer.finds_position) || is_plain())
            && self.inputs.len() - scalars / 2 + outputs <= room * MOST_OPERANDS
            && producer.nodes + consumer.nodes <= room * MOST_NODES
            && totals <= MOST_TOTALS
    }

    /// These must be the groups that the merge was made for.
    pub(super) fn apply(self, producer: Group, consumer: Group) -> Group {
        let (mut members, [first, second]) = (producer.members, &self.sources);
        for source in members.iter_mut().flat_map(|member| &mut member.sources) {
            if let Source::Input(input) = *source {
                *source = first[usize::from(input)];
            }
        }
        let mut numbers = SmallVec::<[u16; 8]>::new();
        let renumbered = |numbers: &[u16], source: Source| match source {
            Source::Input(input) => second[usize::from(input)],
            Source::Result { member, output } => {
                Source::Result { member: numbers[usize::from(member)], output }
            }
        };
        for Member { step, sources } in consumer.members {
            let member = Member {
                step,
                sources: sources.into_iter().map(|source| renumbered(&numbers, source)).collect(),
            };
            // Both may have inlined the same map.
            numbers.push(members.iter().position(|known| *known == member).unwrap_or_else(|| {
                members.push(member);
                members.len() - 1
            }) as u16);
        }
        let results = consumer.outputs.iter().map(|output| renumbered(&numbers, output.1));
        Group {
            axes: self.axes,
            inputs: self.inputs,
            outputs: self.written.into_iter().zip(results).chain(self.kept).collect(),
            members,
            totals: producer.totals + consumer.totals,
            nodes: producer.nodes + consumer.nodes,
            cheap_operations: producer.cheap_operations.zip(consumer.cheap_operations).map(|(a, b)| a + b),
            is_copy: producer.is_copy && consumer.is_copy,
            finds_position: producer.finds_position || consumer.finds_position,
            can_fault: consumer.can_fault,
        }
    }
}
