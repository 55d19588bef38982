//! The labels that an equation gives each axis.

use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label {
    /// An axis that `...` stands for, counted from the last of them.
    Elided(usize),
    Letter(char),
}

pub(super) struct Equation {
    pub(super) inputs: Vec<Vec<Label>>,
    pub(super) output: Vec<Label>,
}

/// The labels of one term, where `elided` says how many axes `...` stands for given the number of letters.
fn parse_term(term: &str, elided: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let letters = |text: &str| {
        let letter = |letter: char| {
            ensure!(letter.is_ascii_alphabetic(), Value, "{term:?} may hold only letters and one `...`");
            Ok(Label::Letter(letter))
        };
        text.chars().map(letter).collect::<Result<Vec<_>>>()
    };
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    let (before, after) = (letters(before)?, letters(after)?);
    let between = (0..elided(before.len() + after.len())).rev().map(Label::Elided);
    Ok(before.into_iter().chain(between).chain(after).collect())
}

impl Equation {
    pub(super) fn parse(text: &str, shapes: &[&Shape]) -> Result<Self> {
        let text: String = text.split_whitespace().collect();
        let (terms, output) =
            text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
        let count = terms.split(',').count();
        ensure!(count == shapes.len(), Value, "{text:?} is for {count} inputs, not {}", shapes.len());
        let mut inputs = Vec::new();
        for (term, shape) in terms.split(',').zip(shapes) {
            let labels = parse_term(term, |letters| shape.len().saturating_sub(letters))?;
            ensure!(labels.len() == shape.len(), Shape, "{term:?} does not fit shape {shape}");
            inputs.push(labels);
        }

        let is_elided = |label: &&Label| matches!(label, Label::Elided(_));
        let elided = inputs.iter().map(|labels| labels.iter().filter(is_elided).count()).max().unwrap_or(0);
        let all = inputs.concat();
        let uses = |labels: &[Label], label: &Label| labels.iter().filter(|&other| other == label).count();
        let Some(term) = output else {
            let mut single: Vec<_> =
                all.iter().filter(|label| !is_elided(label) && uses(&all, label) == 1).collect();
            single.sort();
            let output = (0..elided).rev().map(Label::Elided).chain(single.into_iter().copied()).collect();
            return Ok(Self { inputs, output });
        };
        let output = parse_term(term, |_| elided)?;
        ensure!(
            output.iter().all(|label| all.contains(label) && uses(&output, label) == 1),
            Value,
            "the result of {text:?} must have distinct letters that the inputs have"
        );
        Ok(Self { inputs, output })
    }

    /// The extent that all the axes with `label` broadcast to. Within one input they must be equal.
    pub(super) fn extent(&self, label: Label, shapes: &[&Shape]) -> Result<Dim> {
        let what = match label {
            Label::Letter(letter) => format!("the extents of `{letter}`"),
            Label::Elided(_) => "the extents of `...`".into(),
        };
        let mut common = Shape::from([Dim::Known(1)]);
        for (labels, shape) in self.inputs.iter().zip(shapes) {
            let mut dims =
                labels.iter().zip(shape.iter()).filter(|(own, _)| **own == label).map(|(_, &dim)| dim);
            let Some(first) = dims.next() else { continue };
            let own = dims.try_fold(first, |a, b| a.unify(b, &what))?;
            common = common.broadcast(&[own].into()).map_err(|error| error.context(&what))?;
        }
        Ok(common[0])
    }
}
