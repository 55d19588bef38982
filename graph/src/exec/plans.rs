//! The plans of one segment.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use ndgraph_runtime::{Cache, NDArray};
use ndgraph_shape::Result;

use super::ahead::{Forecast, Forerunner, Trends};
use crate::plan::{Plan, Program, Segment, Signature};

/// Plans hold no working memory, so many can be kept.
const MOST_RECENT: usize = 64;
/// A range of lengths is planned ahead if it has at most this many plans, and this many steps in all.
const MOST_IN_RANGE: usize = 512;
const MOST_STEPS_IN_RANGE: usize = 1 << 16;

pub(super) struct Plans {
    pub(super) segment: Segment,
    pub(super) recent: Cache<Signature, Arc<Plan>>,
    /// Those made ahead for a range of lengths. They are kept apart so that a cache that grows, whose plans each run
    /// once, holds only a few.
    pub(super) in_range: Cache<Signature, Arc<Plan>>,
    trends: Trends,
    /// The address of the plan that ran last.
    last: AtomicUsize,
}

impl Plans {
    pub(super) fn new(segment: Segment) -> Self {
        Self {
            segment,
            recent: Cache::new(MOST_RECENT),
            in_range: Cache::new(MOST_IN_RANGE),
            trends: Trends::new(),
            last: AtomicUsize::new(0),
        }
    }

    pub(super) fn get(&self, program: &Program, inputs: &[&NDArray]) -> Result<Arc<Plan>> {
        self.recent.get_or_create(Signature::of(program, &self.segment, inputs)?, |signature| {
            let create = || Plan::new(program, &self.segment, inputs, program.device).map(Arc::new);
            self.in_range.get(signature).map_or_else(create, Ok)
        })
    }

    /// Notes that `plan` is about to run on a GPU, and gives whether it is the first time.
    pub(super) fn note_run(&self, plan: &Arc<Plan>) -> bool {
        let address = Arc::as_ptr(plan).addr();
        if self.last.swap(address, Ordering::Relaxed) == address && plan.has_run() {
            plan.mark_frequent();
        }
        !plan.has_run()
    }

    /// Prepares for the runs that are likely to follow the first one of `plan` on a GPU.
    pub(super) fn anticipate(
        self: &Arc<Self>,
        program: &Arc<Program>,
        forerunner: &Forerunner,
        plan: &Arc<Plan>,
        inputs: &[&NDArray],
    ) -> Result<()> {
        let Some(forecast) = self.trends.forecast(Signature::of(program, &self.segment, inputs)?) else {
            return Ok(());
        };
        let (own, program) = (Arc::clone(self), Arc::clone(program));
        let most_plans = MOST_IN_RANGE.min(MOST_STEPS_IN_RANGE / plan.step_count().max(1));
        // If planning ahead fails, the run that needs the plan says why.
        forerunner.offer(move |is_wanted| match forecast {
            Forecast::Next(signature) => _ = own.plan_ahead(&own.recent, &program, signature),
            Forecast::Among(seen) => {
                let seen = Vec::from_iter(seen.iter().map(Arc::as_ref));
                let range = Signature::spanned(&seen).filter(|range| range.len() <= most_plans);
                let lacking =
                    range.into_iter().flatten().flatten().filter(|one| own.in_range.get(one).is_none());
                let planned = lacking
                    .take_while(|_| is_wanted())
                    .filter_map(|signature| own.plan_ahead(&own.in_range, &program, signature).ok());
                // All are planned first, since one kernel takes as long as hundreds of plans.
                for (plan, inputs) in Vec::from_iter(planned).into_iter().take_while(|_| is_wanted()) {
                    _ = plan.precompile(&program, &Vec::from_iter(&inputs));
                }
            }
        });
        Ok(())
    }

    /// The plan, and placeholders for its inputs.
    fn plan_ahead(
        &self,
        cache: &Cache<Signature, Arc<Plan>>,
        program: &Program,
        signature: Signature,
    ) -> Result<(Arc<Plan>, Vec<NDArray>)> {
        let inputs = signature.stand_ins(program.device)?;
        let create =
            |_: &_| Plan::new(program, &self.segment, &Vec::from_iter(&inputs), program.device).map(Arc::new);
        Ok((cache.get_or_create(signature, create)?, inputs))
    }
}
