//! Runs a `measure` step in the background: when each subject reached each stage, and what that cost in requests, API
//! latency, CPU time and memory. A figure that cannot be read is reported as missing, with the cause.

mod arrivals;
mod budgets;
mod containers;
mod linear;
mod priority_levels;
mod profiler;
mod requests;
mod resources;
mod sampler;
mod summary;

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

pub use arrivals::StageArrivals;
pub use budgets::check_are_met;

use super::evidence::Evidence;
use crate::cluster::{Cluster, Node, SpeedReading};
use crate::error::{Context, Error, Result};
use crate::events::{Measurement, MissingFigure, Profile, ProfileKind, to_millis};
use crate::spec::{Budget, Profiles};
use priority_levels::WaitCounters;
use profiler::{Download, Profiler};
use sampler::{Sampler, Samples, in_time};

/// For the rates and the latencies in the report. Budgets see all rows.
const MAX_REQUEST_ROWS: usize = 100;

pub struct ActiveMeasurement {
    name: String,
    pub cluster: Arc<Cluster>,
    arrivals: Arc<StageArrivals>,
    finished_at_start: usize,
    pub(super) budgets: Vec<Budget>,
    speed_at_start: Result<SpeedReading>,
    waits_at_start: Result<WaitCounters>,
    sampler: Result<AbortOnDropHandle<Samples>>,
    profiler: Option<AbortOnDropHandle<Vec<Download>>>,
}

impl ActiveMeasurement {
    /// `arrivals` must already have the subjects that are there from the start.
    pub async fn start(
        name: &str,
        cluster: Arc<Cluster>,
        arrivals: Arc<StageArrivals>,
        budgets: Vec<Budget>,
        profiles: Option<Profiles>,
    ) -> Self {
        let speed_at_start = read_speed(&cluster).await;
        let waits_at_start = in_time(WaitCounters::read(&cluster.api)).await;
        let sampler = match control_plane(&cluster) {
            Ok(_) => Ok(spawn(Sampler::start(cluster.clone(), arrivals.clone()).await.sample_until_ended())),
            Err(error) => Err(error),
        };
        let profiler = profiles
            .map(|wanted| spawn(Profiler::new(cluster.api.clone(), wanted, arrivals.clone()).profile_until_ended()));
        let (name, finished_at_start) = (name.into(), arrivals.finished());
        Self { name, cluster, arrivals, finished_at_start, budgets, speed_at_start, waits_at_start, sampler, profiler }
    }

    /// Ends the measured period, and summarizes its stages. [`Self::complete`] adds the rest.
    pub(super) async fn end(&self) -> Measurement {
        let (name, cluster) = (self.name.clone(), self.cluster.name.clone());
        Measurement { name, cluster, finished_at_start: self.finished_at_start, ..self.arrivals.end().await }
    }

    pub(super) async fn complete(self, mut measurement: Measurement, run_id: &str, evidence: &Evidence) -> Measurement {
        let (cluster, mut missing) = (&self.cluster, Vec::new());
        let samples = async { self.sampler?.await.environment("the sampler ended") }.await;
        let samples = or_missing(samples, "resources", &mut missing);
        measurement.resources = samples.and_then(|samples| resources::summarize(&samples, &mut missing));
        // A container needs the same name on each night.
        for container in measurement.resources.iter_mut().flat_map(|resources| &mut resources.containers) {
            container.name = container.name.replace(run_id, "RUN");
        }

        let waits = async { self.waits_at_start?.until(&in_time(WaitCounters::read(&cluster.api)).await?) }.await;
        measurement.latency.priority_levels = or_missing(waits, "the waits in priority and fairness", &mut missing);
        let speed = async { Ok(self.speed_at_start?.until(read_speed(cluster).await?)) }.await;
        measurement.machine = or_missing(speed, "the machine's speed", &mut missing);

        if let Some(profiler) = self.profiler {
            let downloads = or_missing(profiler.await.environment("the profiler ended"), "profiles", &mut missing);
            measurement.profiles = save(downloads.unwrap_or_default(), &self.arrivals.stages, evidence, &mut missing);
        }
        let began = self.arrivals.began_at;
        let counted = async { requests::add_from_audit_log(control_plane(cluster)?, began, &mut measurement).await };
        or_missing(counted.await, Measurement::REQUESTS, &mut missing);

        measurement.missing = missing;
        measurement.budgets = budgets::evaluate(&self.budgets, &measurement);
        measurement.requests.truncate(MAX_REQUEST_ROWS);
        measurement.latency.requests.iter_mut().for_each(|rows| rows.truncate(MAX_REQUEST_ROWS));
        measurement
    }
}

fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(task))
}

fn control_plane(cluster: &Cluster) -> Result<&Node> {
    cluster.nodes().first().ok_or_else(|| Error::inconclusive("the nodes of an existing cluster cannot be read"))
}

async fn read_speed(cluster: &Cluster) -> Result<SpeedReading> {
    in_time(control_plane(cluster)?.read_speed()).await
}

fn or_missing<T>(read: Result<T>, figure: &str, missing: &mut Vec<MissingFigure>) -> Option<T> {
    read.map_err(|cause| missing.push(MissingFigure::new(figure, cause))).ok()
}

fn save(
    downloads: Vec<Download>,
    stages: &[String],
    evidence: &Evidence,
    missing: &mut Vec<MissingFigure>,
) -> Vec<Profile> {
    let mut profiles = Vec::new();
    for Download { stage, kind, seconds, program, content } in downloads {
        let moment = stage.map_or("end".into(), |index| format!("stage-{}", index + 1));
        let kind_name = if kind == ProfileKind::Cpu { "cpu" } else { "heap" };
        let name = format!("{moment}-{program}-{kind_name}");
        let saved = evidence.save_profile(&name, content.map_err(Error::inconclusive));
        let stage = stage.map(|index| stages[index].clone());
        if let Some(file) = or_missing(saved, &format!("the profile {name}"), missing) {
            profiles.push(Profile { program, kind, stage, seconds: to_millis(seconds), file });
        }
    }
    profiles
}
