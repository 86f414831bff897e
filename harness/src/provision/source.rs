//! Decides where a run's clusters come from, and provides them.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::checkpoints::{self, Checkpoints, PrefetchedClusters};
use super::images::WorkloadImages;
use super::kept_state::KeptState;
use super::reuse::{PossibleStart, RewindPoints, SharedClusters};
use super::{RunImages, reuse};
use crate::cluster::Environment;
use crate::error::Result;
use crate::events::Emitter;
use crate::executor::StartPoint;
use crate::options::{Keep, Reuse};
use crate::plan::Plan;

pub enum ClusterSource {
    /// The run boots new clusters, and runs every step.
    New,
    /// The run restores the latest stored checkpoint, or boots new clusters if there is none. It saves later checkpoints.
    Snapshot {
        /// Clusters that were restored while the previous run was still going.
        prefetched: Option<Box<PrefetchedClusters>>,
        /// The run cancels this token once it is past its last checkpoint.
        passed: CancellationToken,
    },
    /// The run continues on the clusters of an earlier run.
    Kept(Reuse),
    /// The run rewinds the clusters of the previous run to one of `starts`, and leaves them to the next run.
    Shared { clusters: Arc<SharedClusters>, starts: Vec<PossibleStart> },
}

/// Clusters that may not have booted yet, with what earlier runs have left on them.
pub struct ProvidedClusters {
    pub(super) env: Arc<Environment>,
    pub(super) images: WorkloadImages,
    pub(super) checkpoints: Checkpoints,
    pub(super) kept: KeptState,
    pub(super) rewind_points: RewindPoints,
    pub(super) start: StartPoint,
    /// Whether an earlier run has used these nodes.
    pub(super) is_reused: bool,
    /// Whether they outlive the run, as [`SharedClusters`].
    pub(super) is_shared: bool,
}

impl ClusterSource {
    /// The source that the options of `plan` ask for.
    pub fn of(plan: &Plan) -> Self {
        match &plan.inputs.options.reuse {
            Some(reuse) => Self::Kept(reuse.clone()),
            None if checkpoints::are_used_by(plan) => {
                Self::Snapshot { prefetched: None, passed: CancellationToken::new() }
            }
            None => Self::New,
        }
    }

    pub async fn provide(self, plan: &Plan, events: &Emitter) -> Result<ProvidedClusters> {
        let mut clusters = match self {
            Self::New => {
                let images = RunImages::gather(plan, events).await?;
                ProvidedClusters::new(images.create_environment(plan, events).await?, images.workloads)
            }
            Self::Snapshot { prefetched, passed } => {
                let images = RunImages::gather(plan, events).await?;
                let mut checkpoints = Checkpoints::new(plan, &images, passed)?;
                let usable = match prefetched {
                    Some(prefetched) => prefetched.hand_over(&mut checkpoints).await?,
                    None => None,
                };
                let env = match usable {
                    Some(env) => env,
                    None => {
                        let env = images.create_environment(plan, events).await?;
                        checkpoints.fetch_latest(&env).await?;
                        env
                    }
                };
                let (start, kept) = checkpoints.start_point(events);
                ProvidedClusters { checkpoints, kept, start, ..ProvidedClusters::new(env, images.workloads) }
            }
            Self::Kept(reuse) => Box::pin(reuse::attach(plan, &reuse, events)).await?,
            Self::Shared { clusters, starts } => Box::pin(clusters.provide(plan, &starts, events)).await?,
        };
        // The Rust API adds its steps one at a time, so no later run could compare them with a file.
        let may_be_continued =
            plan.inputs.options.keep != Keep::Never || clusters.checkpoints.are_in_use() || clusters.is_shared;
        clusters.start.records_history = may_be_continued && !plan.steps.is_empty();
        Ok(clusters)
    }
}

impl ProvidedClusters {
    pub(super) fn new(env: Arc<Environment>, images: WorkloadImages) -> Self {
        let (checkpoints, kept, rewind_points, start) = Default::default();
        Self { env, images, checkpoints, kept, rewind_points, start, is_reused: false, is_shared: false }
    }

    /// Kept clusters for the Rust API, which skips no steps, and which needs the clusters before it can make a plan.
    pub fn attached(env: Arc<Environment>) -> Self {
        Self::new(env, WorkloadImages::default())
    }
}
