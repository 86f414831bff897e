//! Downloads CPU and heap profiles from Go programs at the end of each stage of a measurement.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use tokio::sync::Mutex;

use super::StageArrivals;
use crate::cluster::Api;
use crate::error::with_causes;
use crate::events::ProfileKind;
use crate::json::text;
use crate::observe::HttpClient;
use crate::spec::{HttpProbe, Profiles};

/// pprof's format is always compressed. A server without pprof may answer every path with a page and a 200.
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct Download {
    /// The index of the stage that had ended, or `None` at the end of the measurement.
    pub stage: Option<usize>,
    pub kind: ProfileKind,
    pub seconds: f64,
    pub program: String,
    pub content: Result<Bytes, String>,
}

pub struct Profiler {
    api: Api,
    wanted: Profiles,
    arrivals: Arc<StageArrivals>,
    /// A Go program records one CPU profile at a time.
    recording_cpu: Mutex<()>,
}

impl Profiler {
    pub fn new(api: Api, wanted: Profiles, arrivals: Arc<StageArrivals>) -> Self {
        Self { api, wanted, arrivals, recording_cpu: Mutex::default() }
    }

    /// If a stage never ends, or there is none, the programs are profiled at the end of the measurement.
    pub async fn profile_until_ended(self) -> Vec<Download> {
        let stages = join_all((0..self.arrivals.stages.len()).map(|stage| self.profile_after(stage))).await;
        let have_all_ended = !stages.is_empty() && stages.iter().all(Option::is_some);
        let mut downloads = Vec::from_iter(stages.into_iter().flatten().flatten());
        if !have_all_ended {
            self.arrivals.ended.cancelled().await;
            downloads.extend(self.profile(None).await);
        }
        downloads
    }

    async fn profile_after(&self, stage: usize) -> Option<Vec<Download>> {
        self.arrivals.wait_for(stage, self.wanted.subjects?.get()).await?;
        Some(self.profile(Some(stage)).await)
    }

    async fn profile(&self, stage: Option<usize>) -> Vec<Download> {
        let mut downloads = self.download(stage, ProfileKind::Heap).await;
        let _recording = self.recording_cpu.lock().await;
        downloads.extend(self.download(stage, ProfileKind::Cpu).await);
        downloads
    }

    async fn download(&self, stage: Option<usize>, kind: ProfileKind) -> Vec<Download> {
        let (seconds, cpu_for) = (self.arrivals.elapsed(), self.wanted.cpu_for.0);
        let (path, duration) = match kind {
            ProfileKind::Cpu => (format!("/debug/pprof/profile?seconds={}", cpu_for.as_secs()), cpu_for),
            ProfileKind::Heap => ("/debug/pprof/heap".into(), Duration::ZERO),
        };
        let pods = join_all(self.wanted.pods.iter().map(|pods| self.request_pods(pods.request(&path, duration))));
        let (api_server, pods) = tokio::join!(self.request_api_server(&path), pods);
        let download = |(program, response): ProgramResponse| Download {
            stage,
            kind,
            seconds,
            program,
            content: response.and_then(profile_in),
        };
        api_server.into_iter().chain(pods.into_iter().flatten()).map(download).collect()
    }

    async fn request_api_server(&self, path: &str) -> Option<ProgramResponse> {
        if !self.wanted.api_server {
            return None;
        }
        Some(("kube-apiserver".into(), self.api.get_bytes(path).await.map_err(|error| with_causes(&error))))
    }

    async fn request_pods(&self, request: HttpProbe) -> Vec<ProgramResponse> {
        let selected = format!("pods {} in {}", request.selector.as_deref().unwrap_or_default(), request.namespace);
        match HttpClient::new(request).raw_responses(&self.api).await {
            Err(error) => vec![(selected, Err(error.message()))],
            Ok(pods) if pods.is_empty() => vec![(selected, Err("no pod is selected".into()))],
            Ok(pods) => pods.into_iter().map(|one| (text(&one.pod["metadata"]["name"]).into(), one.response)).collect(),
        }
    }
}

/// A program's name, and its response or why it gave none.
type ProgramResponse = (String, Result<http::Response<Bytes>, String>);

fn profile_in(response: http::Response<Bytes>) -> Result<Bytes, String> {
    match response.status() {
        status if !status.is_success() => Err(format!("the response has the status {status}")),
        _ if !response.body().starts_with(&GZIP_MAGIC) => Err("the response is not a pprof profile".into()),
        _ => Ok(response.into_body()),
    }
}
