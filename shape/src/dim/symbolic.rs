//! Extents that are expressions over a graph's symbols, such as `past + 1` or `batch * 12`.

use std::num::NonZeroU16;

use smallvec::{SmallVec, smallvec};

use crate::Dim;

/// Stands for one extent that a run decides.
pub type Symbol = NonZeroU16;

/// A product of at most two symbols, the larger first.
type Product = [Option<Symbol>; 2];

const ONE: Product = [None; 2];

/// `scale * (a + b) + offset`, where `a` and `b` are products of symbols and `b` may be absent.
///
/// That covers what exporters compute, and keeps a [`Dim`] two words long and `Copy`. Any other expression is
/// [`Dim::Unknown`]. Equal expressions have equal fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(Rust, packed(2))]
pub struct Symbolic {
    scale: u32,
    offset: u16,
    products: [Product; 2],
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Self::Symbolic(Symbolic { scale: 1, offset: 0, products: [[Some(symbol), None], ONE] })
    }
}

impl Symbolic {
    fn products(self) -> impl Iterator<Item = Product> {
        self.products.into_iter().filter(|&product| product != ONE)
    }

    /// Its value, if `extent` knows that of each of its symbols.
    pub fn evaluate(self, extent: impl Fn(Symbol) -> Option<usize>) -> Option<usize> {
        let value = |product: Product| product.into_iter().flatten().map(&extent).product::<Option<usize>>();
        Some(self.products().map(value).sum::<Option<usize>>()? * self.scale as usize + self.offset as usize)
    }

    /// Its text, if `name` knows the name of each of its symbols.
    pub fn describe<'a>(self, name: impl Fn(Symbol) -> Option<&'a str>) -> Option<String> {
        let Self { scale, offset, .. } = self;
        let term = |product: Product| {
            let names =
                product.into_iter().rev().flatten().map(&name).collect::<Option<Vec<_>>>()?.join(" * ");
            Some(if scale == 1 { names } else { format!("{names} * {scale}") })
        };
        let terms = self.products().map(term).chain((offset > 0).then(|| Some(offset.to_string())));
        Some(terms.collect::<Option<Vec<_>>>()?.join(" + "))
    }
}

/// An extent written out for arithmetic: each product with its coefficient, sorted and without zeros.
#[derive(PartialEq)]
pub(crate) struct Polynomial(SmallVec<[(Product, usize); 4]>);

impl Polynomial {
    pub(crate) fn of(dim: Dim) -> Option<Self> {
        match dim {
            Dim::Known(extent) => Self::sum([Some((ONE, extent))]),
            Dim::Symbolic(symbolic) => {
                let terms = symbolic.products().map(|product| (product, symbolic.scale as usize));
                Self::sum(terms.chain([(ONE, symbolic.offset.into())]).map(Some))
            }
            Dim::Unknown => None,
        }
    }

    fn sum(terms: impl IntoIterator<Item = Option<(Product, usize)>>) -> Option<Self> {
        let mut sum: SmallVec<[(Product, usize); 4]> = smallvec![];
        for term in terms {
            let (product, coefficient) = term?;
            match sum.binary_search_by_key(&product, |term| term.0) {
                Ok(at) => sum[at].1 = sum[at].1.checked_add(coefficient)?,
                Err(at) if coefficient > 0 => sum.insert(at, (product, coefficient)),
                Err(_) => {}
            }
        }
        Some(Self(sum))
    }

    pub(crate) fn plus(&self, other: &Self) -> Option<Self> {
        Self::sum(self.0.iter().chain(&other.0).copied().map(Some))
    }

    pub(crate) fn times(&self, other: &Self) -> Option<Self> {
        let term = |a: &(Product, usize), b: &(Product, usize)| {
            let mut symbols = [a.0[0], a.0[1], b.0[0], b.0[1]];
            symbols.sort_unstable_by(|a, b| b.cmp(a));
            symbols[2].is_none().then_some(([symbols[0], symbols[1]], a.1.checked_mul(b.1)?))
        };
        Self::sum(self.0.iter().flat_map(|a| other.0.iter().map(move |b| term(a, b))))
    }

    /// The quotient, if `divisor` is one term that divides each of these.
    pub(crate) fn over(&self, divisor: &Self) -> Option<Self> {
        let [(cancelled, by)] = divisor.0[..] else { return None };
        let term = |&(mut product, coefficient): &(Product, usize)| {
            for symbol in cancelled.into_iter().filter(Option::is_some) {
                *product.iter_mut().find(|own| **own == symbol)? = None;
            }
            product.sort_unstable_by(|a, b| b.cmp(a));
            coefficient.is_multiple_of(by).then_some((product, coefficient / by))
        };
        Self::sum(self.0.iter().map(term))
    }

    pub(crate) fn to_dim(&self) -> Option<Dim> {
        let (offset, terms) = match &self.0[..] {
            [(ONE, offset), terms @ ..] => (*offset, terms),
            terms => (0, terms),
        };
        let (scale, products) = match *terms {
            [] => return Some(Dim::Known(offset)),
            [(only, scale)] => (scale, [only, ONE]),
            [(a, scale), (b, same)] if scale == same => (scale, [a, b]),
            _ => return None,
        };
        Some(Dim::Symbolic(Symbolic {
            scale: scale.try_into().ok()?,
            offset: offset.try_into().ok()?,
            products,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 3] = ["batch", "past", "new"];
    const EXTENTS: [usize; 3] = [2, 5, 3];

    fn check(dim: Dim, text: &str, value: usize) {
        let Dim::Symbolic(symbolic) = dim else { panic!("{text} is {dim:?}") };
        let at = |symbol: Symbol| usize::from(symbol.get()) - 1;
        assert_eq!(symbolic.describe(|symbol| Some(NAMES[at(symbol)])).unwrap(), text);
        assert_eq!(symbolic.evaluate(|symbol| Some(EXTENTS[at(symbol)])), Some(value));
    }

    #[test]
    fn expressions_have_one_form_or_are_unknown() {
        let [batch, past, new] = [1, 2, 3].map(|number| Dim::from(Symbol::new(number).unwrap()));
        check(past + Dim::Known(1), "past + 1", 6);
        check((past + new) * batch * Dim::Known(12), "batch * past * 12 + batch * new * 12", 192);
        check((batch * new * Dim::Known(768)).divided_by(new * Dim::Known(64)), "batch * 12", 24);
        assert_eq!(past + new, new + past);
        assert_eq!((past + past).divided_by(past), Dim::Known(2));
        assert_eq!(
            [batch * past * new, past + past + new, past.divided_by(Dim::Known(2))],
            [Dim::Unknown; 3]
        );
        assert_eq!(size_of::<Dim>(), 16);
    }
}
