//! What stands in for a graph's own repeat of grouped keys and values, once a transform has removed it.

use crate::prelude::*;

/// The shape that `array` has once each of its heads is repeated.
pub(super) fn repeated_shape(array: &ArrayType, repeats: usize) -> Shape {
    let mut shape = array.shape.clone();
    shape.iter_mut().nth_back(2).into_iter().for_each(|heads| *heads = *heads * Dim::Known(repeats));
    shape
}

/// `array` with each of its heads repeated.
pub(super) fn repeated(scope: &mut Scope<'_>, array: &NDArray, repeats: usize) -> Result<NDArray> {
    if repeats == 1 {
        return Ok(array.clone());
    }
    scope.call("repeat", &[array], &Args::new().with("repeats", repeats).with("axis", -3))
}

/// A view of `q` with which `attention` gives for grouped keys what it gave for the `heads` that they were repeated to.
/// That differs from `q` only if it has one head. It is not registered.
pub fn spread_heads() -> Op {
    Op::new("spread_heads", "")
        .input(Input::new("q", DTypeSet::FLOAT))
        .arg(Param::count("heads", "").required())
        .shape(|call| {
            let (mut q, heads) = (call.input(0).clone(), call.arg::<usize>("heads")?);
            let own =
                q.shape.iter_mut().nth_back(2).ok_or_else(|| error!(Shape, "`q` has no axis of heads"))?;
            *own = own.try_map(|own| {
                let fits = own == 1 || own.is_multiple_of(heads);
                ensure!(fits, Shape, "{own} heads cannot share {heads} heads of keys equally");
                Ok(if own == 1 { heads } else { own })
            })?;
            Ok(q)
        })
        .view(|_, call| call.array(0)?.broadcast_to(&call.output(0)?.shape.extents()?))
}
