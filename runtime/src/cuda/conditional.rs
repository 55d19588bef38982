//! Conditional nodes: parts of a captured graph that the GPU itself chooses between, or repeats.

use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUgraphConditionalNodeType as NodeType};
use ndgraph_shape::{Result, ensure};

use super::{Stream, capture::Capturing, driver};

/// The condition of a node that is yet to be added to a stream's capture. A kernel before the node must set it.
pub struct Condition<'a> {
    stream: &'a Stream,
    graph: sys::CUgraph,
    handle: u64,
}

impl<'a> Condition<'a> {
    /// `stream` must be capturing.
    pub fn new(stream: &'a Stream) -> Result<Self> {
        let (graph, mut handle) = (CapturePoint::of(stream)?.graph, 0);
        // SAFETY: the graph is the one being captured, or null, which is refused.
        unsafe { driver!(cuGraphConditionalHandleCreate(&mut handle, graph, stream.gpu().context, 0, 0))? };
        Ok(Self { stream, graph, handle })
    }

    /// What kernels pass to `cudaGraphSetConditional`.
    pub fn handle(&self) -> u64 {
        self.handle
    }

    /// Adds a node that runs what `launch` queues for 0 if the condition holds, and else what it queues for 1.
    pub fn branch(self, launch: impl FnMut(usize, &Stream) -> Result<()>) -> Result<()> {
        self.add_node(NodeType::CU_GRAPH_COND_TYPE_IF, 2, launch)
    }

    /// Adds a node that repeats what `launch` queues, which must set the condition again, for as long as that holds.
    pub fn repeat(self, mut launch: impl FnMut(&Stream) -> Result<()>) -> Result<()> {
        self.add_node(NodeType::CU_GRAPH_COND_TYPE_WHILE, 1, |_, stream| launch(stream))
    }

    fn add_node(
        self,
        kind: NodeType,
        bodies: usize,
        mut launch: impl FnMut(usize, &Stream) -> Result<()>,
    ) -> Result<()> {
        let (recorder, point) = (self.stream.for_bodies()?, CapturePoint::of(self.stream)?);
        // SAFETY: all zeros is a valid value of the parameters. The driver fills in the address of the bodies' graphs,
        // which live as long as the node, and `point` is current because nothing has been queued since.
        let graphs = unsafe {
            let (mut parameters, mut node) = (std::mem::zeroed::<sys::CUgraphNodeParams>(), null_mut());
            parameters.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            parameters.__bindgen_anon_1.conditional = sys::CUDA_CONDITIONAL_NODE_PARAMS {
                handle: self.handle,
                type_: kind,
                size: bodies as u32,
                phGraph_out: null_mut(),
                ctx: self.stream.gpu().context,
            };
            driver!(cuGraphAddNode_v2(
                &mut node,
                self.graph,
                point.after,
                null(),
                point.count,
                &mut parameters
            ))?;
            let replace =
                sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
            driver!(cuStreamUpdateCaptureDependencies_v2(
                self.stream.as_raw().cast(),
                &mut node,
                null(),
                1,
                replace
            ))?;
            std::slice::from_raw_parts(parameters.__bindgen_anon_1.conditional.phGraph_out, bodies).to_vec()
        };
        for (which, mut graph) in graphs.into_iter().enumerate() {
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            // SAFETY: the graph is an empty body, and the stream serves only the bodies of this stream's nodes.
            unsafe {
                driver!(cuStreamBeginCaptureToGraph(
                    recorder.as_raw().cast(),
                    graph,
                    null(),
                    null(),
                    0,
                    mode
                ))?
            };
            let capturing = Capturing(&recorder, &mut graph);
            launch(which, &recorder)?;
            drop(capturing);
            ensure!(!graph.is_null(), Device, "the capture of a branch or a loop was spoilt");
        }
        Ok(())
    }
}

/// Where a capturing stream's next node goes: in which graph, and after which nodes.
struct CapturePoint {
    graph: sys::CUgraph,
    after: *const sys::CUgraphNode,
    count: usize,
}

impl CapturePoint {
    fn of(stream: &Stream) -> Result<Self> {
        stream.gpu().bind()?;
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (mut graph, mut after, mut count, raw) = (null_mut(), null(), 0, stream.as_raw().cast());
        // SAFETY: the context is current, and each pointer is to a live local or may be null.
        unsafe {
            driver!(cuStreamGetCaptureInfo_v3(
                raw,
                &mut status,
                null_mut(),
                &mut graph,
                &mut after,
                null_mut(),
                &mut count
            ))?;
        }
        Ok(Self { graph, after, count })
    }
}
