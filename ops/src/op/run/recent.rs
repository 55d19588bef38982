//! The maps that this thread lowered last. For a tiny array, checking a call and building its formula cost more
//! than running it, and calls in a loop repeat.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use ndgraph_runtime::{Device, NDArray};
use ndgraph_shape::ShapeInfo;

use super::{Request, Work};
use crate::{Args, record::Op};

const CAPACITY: usize = 16;

thread_local! {
    /// The newest first.
    static RECENT: RefCell<Vec<Rc<LoweredMap>>> = const { RefCell::new(Vec::new()) };
}

/// A call, by all that its lowering depends on, and what it lowers to.
pub(super) struct LoweredMap {
    op: Arc<Op>,
    args: Args,
    device: Device,
    inputs: Vec<Option<ShapeInfo>>,
    pub(super) work: Work,
    pub(super) output: ShapeInfo,
}

pub(super) fn find(request: &Request<'_>, device: Device) -> Option<Rc<LoweredMap>> {
    let matches = |known: &&Rc<LoweredMap>| {
        Arc::ptr_eq(&known.op, request.op)
            && known.device == device
            && known.args == *request.args
            && known.inputs.len() == request.inputs.len()
            && known
                .inputs
                .iter()
                .zip(request.inputs)
                .all(|(known, input)| known.as_ref() == input.map(NDArray::shape_info))
    };
    RECENT.with_borrow(|recent| recent.iter().find(matches).cloned())
}

pub(super) fn remember(request: &Request<'_>, device: Device, work: Work, output: &ShapeInfo) {
    // A formula may depend on the values of such an input.
    if request.op.inputs.iter().any(|input| input.may_be_read_on_host()) {
        return;
    }
    let inputs = request.inputs.iter().map(|input| input.map(|input| input.shape_info().clone())).collect();
    let (op, args) = (Arc::clone(request.op), request.args.clone());
    let lowered = Rc::new(LoweredMap { op, args, device, inputs, work, output: output.clone() });
    RECENT.with_borrow_mut(|recent| {
        recent.truncate(CAPACITY - 1);
        recent.insert(0, lowered);
    });
}
