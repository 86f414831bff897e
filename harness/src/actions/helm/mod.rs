//! `helm` installs or upgrades a Helm release, by running `helm upgrade --install`.

mod crds;
mod post_renderer;
mod remote;

use std::path::{Path, PathBuf};
use std::time::Instant;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::process::Command;

use super::writes::{self, ManifestOrigin, RETRY_TIMEOUT};
use super::{Action, Changes, Effects, ImageMap, Output, PrepareContext, Role, Skip, revision};
use crate::error::{Context, Error, Result};
use crate::host::sha256;
use crate::host_inputs::{HostCommand, HostInputs};
use crate::runtime::{HostProgram, ProgramError, ReadTarget, StepContext};
use crate::spec::{ScalarText, Span};
use crate::time_limits::Limit;
use remote::OCI_SCHEME;
pub use remote::{RemoteChart, RequiredCharts};

const TIMEOUT: Limit = Limit::seconds(300);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Helm {
    cluster: String,
    release: String,
    namespace: String,
    /// The chart's directory, or its `oci://` or `https://` URL. With `repo`, the chart's name.
    chart: String,
    /// The URL of a chart repository.
    repo: Option<String>,
    /// The chart's version in `repo`, or in an OCI registry.
    pub version: Option<ScalarText>,
    /// Uses the chart's directory as it was at this git tag or commit.
    revision: Option<String>,
    #[serde(default)]
    #[schemars(!default)]
    pub values: Values,
    /// Applies the chart's `crds` directory first. Helm itself installs those CRDs once, and never upgrades them.
    #[serde(default)]
    upgrade_crds: bool,
    #[serde(default)]
    #[schemars(!default)]
    images: ImageMap,
    /// Set by `prepare`: where relative paths start, and the hash of the chart at `revision`.
    #[serde(skip)]
    step_dir: PathBuf,
    #[serde(skip)]
    revision_hash: Option<String>,
    /// Set by `prepare`: whether the chart is named by a value that only the run knows.
    #[serde(skip)]
    is_chosen_at_run_time: bool,
}

/// The chart's values: a map, or a list of maps in which later maps override earlier ones.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(extend("type" = ["object", "array"]))]
pub struct Values(pub Vec<Map<String, Value>>);

#[derive(Debug, thiserror::Error)]
#[error("expected a map or a list of maps, found {0}")]
pub struct InvalidValues(Value);

impl TryFrom<Value> for Values {
    type Error = InvalidValues;

    fn try_from(value: Value) -> Result<Self, InvalidValues> {
        match value {
            Value::Object(layer) => Ok(Self(vec![layer])),
            Value::Array(items) => {
                let layers: Vec<Self> = items.into_iter().map(Self::try_from).collect::<Result<_, _>>()?;
                Ok(Self(layers.into_iter().flat_map(|values| values.0).collect()))
            }
            other => Err(InvalidValues(other)),
        }
    }
}

#[async_trait]
impl Action for Helm {
    fn subject(&self) -> String {
        format!("{} on {}", self.release, self.cluster)
    }

    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        self.step_dir = context.body.dir().into();
        if self.remote().is_some() {
            return self.prepare_remote(context);
        }
        let dir = self.step_dir.join(&self.chart);
        if !dir.exists() {
            return Err(context.body.error(format!("there is no chart at {}", self.chart)));
        }
        if let Some(revision) = self.revision() {
            let archive = revision::archive(&dir, revision).map_err(|cause| context.body.error(cause))?;
            self.revision_hash = Some(sha256(archive));
        }
        Ok(())
    }

    fn effects(&self) -> Effects {
        let remote = self.remote();
        let skip = match remote.as_ref().and_then(RemoteChart::why_it_may_change) {
            Some(reason) => Skip::Never { reason },
            None => Skip::Allowed,
        };
        let reads_directory = remote.is_none() && self.revision().is_none();
        let addresses = [self.repo.clone().into(), self.chart.clone().into()];
        let helm = HostCommand {
            words: vec!["helm".into()],
            dir: self.step_dir.clone(),
            search_path: None,
            variable_prefix: "HELM_",
        };
        Effects {
            host: HostInputs {
                paths: reads_directory.then(|| self.step_dir.join(&self.chart)).into_iter().collect(),
                commands: [helm].into(),
            },
            programs: vec!["helm"],
            chart: remote.filter(|_| !self.is_chosen_at_run_time),
            targets: vec![ReadTarget::Namespace(self.namespace.clone())],
            sent: self.values.0.iter().cloned().map(Value::Object).chain(addresses).collect(),
            installed: self.revision_hash.iter().cloned().map(Value::String).collect(),
            ..Effects::new(Role::Operation, Changes::Clusters, skip).on([&self.cluster])
        }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let work = tempfile::tempdir_in(&step.env().sandbox.dir).environment("cannot create a directory for helm")?;
        let chart = self.local_chart(step, work.path()).await?;
        if self.upgrade_crds {
            self.apply_crds(step, &chart, work.path()).await?;
        }
        let values = self.write_values(work.path())?;
        let deadline = Instant::now() + RETRY_TIMEOUT.get();
        loop {
            let command = self.command(&chart, &values, work.path()).await?;
            match HostProgram::start(step.env(), command, Some(&self.cluster), step.dir())?
                .finish(Span(TIMEOUT.get()))
                .await
            {
                Ok(_) => break,
                Err(error) if crds_are_not_served_yet(&error) && Instant::now() < deadline => {}
                Err(error) => return Err(self.classify(error, step, &chart, &values).await),
            }
        }
        match post_renderer::unused_image(&self.images, work.path()) {
            Some(name) => Err(Error::input(format!("`images`: with these values, the chart names no image `{name}`"))),
            None => Ok(Output::default()),
        }
    }
}

impl Helm {
    /// An empty revision counts as none, so that a param can leave it out.
    fn revision(&self) -> Option<&str> {
        self.revision.as_deref().filter(|revision| !revision.is_empty())
    }

    fn remote(&self) -> Option<RemoteChart> {
        let version = self.version.as_ref().map(|version| version.0.clone());
        (self.repo.is_some() || self.chart_is_url()).then(|| RemoteChart {
            repo: self.repo.clone(),
            chart: self.chart.clone(),
            version,
        })
    }

    fn chart_is_url(&self) -> bool {
        [OCI_SCHEME, "https://", "http://"].iter().any(|scheme| self.chart.starts_with(scheme))
    }

    fn prepare_remote(&mut self, context: &mut PrepareContext) -> Result<()> {
        let body = context.body.clone();
        if self.revision().is_some() {
            return Err(body.error("`revision` is for a directory; with `repo` or a URL, use `version`"));
        }
        match &self.repo {
            Some(_) if self.chart_is_url() => return Err(body.error("`chart` is a URL, so remove `repo`")),
            Some(repo) if repo.starts_with(OCI_SCHEME) => {
                let url = format!("{}/{}", repo.trim_end_matches('/'), self.chart);
                return Err(body.error(format!("an OCI registry is not a `repo`; write `chart: {url}`")));
            }
            _ => {}
        }
        let parts = if body.value().is_object() {
            ["repo", "chart", "version"].map(|key| body.at(key)).into()
        } else {
            vec![body]
        };
        self.is_chosen_at_run_time = context.expand(|expander| {
            parts.iter().try_for_each(|part| expander.expand(part).map(drop))?;
            Ok(!expander.runtime_values.is_empty())
        })?;
        Ok(())
    }

    /// The chart's directory or archive. A remote chart is pulled once, so that the CRDs and the release have one version.
    async fn local_chart(&self, step: &StepContext<'_>, work: &Path) -> Result<PathBuf> {
        if let Some(remote) = self.remote() {
            return Ok(remote.pull(&new_directory(work, "pulled")?, step.options().offline).await?);
        }
        let Some(revision) = self.revision() else { return Ok(self.chart.clone().into()) };
        let archive = revision::archive(&step.dir().join(&self.chart), revision).map_err(Error::input)?;
        let dir = work.join("chart");
        tar::Archive::new(archive.as_slice()).unpack(&dir).environment("cannot unpack the chart")?;
        Ok(dir)
    }

    async fn apply_crds(&self, step: &StepContext<'_>, chart: &Path, work: &Path) -> Result<()> {
        let mut archive = step.dir().join(chart);
        if archive.is_dir() {
            // Packaging applies the chart's `.helmignore`.
            let dir = new_directory(work, "packaged")?;
            let mut package = Command::new("helm");
            package.args(["package", "--destination"]).arg(&dir).arg("--").arg(chart);
            let packaged = HostProgram::start(step.env(), package, None, step.dir())?.finish(Span(TIMEOUT.get())).await;
            packaged.input("cannot read the chart's CRDs")?;
            archive = only_file_in(&dir).ok_or_else(|| Error::environment("`helm package` wrote no archive"))?;
        }
        let crds = crds::read(&archive, &new_directory(work, "crds")?)?;
        writes::apply(&step.cluster_observer(&self.cluster)?, step.events(), &crds, ManifestOrigin::File).await?;
        Ok(())
    }

    /// Helm exits with the same status for every failure. A failure is a symptom only if the chart renders without a
    /// cluster.
    async fn classify(&self, error: ProgramError, step: &StepContext<'_>, chart: &Path, values: &[PathBuf]) -> Error {
        let mut render = Command::new("helm");
        render.args(["template", "--namespace", &self.namespace]);
        self.add_release(&mut render, chart, values);
        let renders = match HostProgram::start(step.env(), render, None, step.dir()) {
            Ok(mut program) => program.finish(Span(TIMEOUT.get())).await.is_ok(),
            Err(cannot_start) => return cannot_start,
        };
        if renders && !writes::is_malformed(&error.printed) {
            step.unless_unreachable(error.into(), Some(&self.cluster)).await
        } else {
            Error::input(error.to_string())
        }
    }

    fn add_release(&self, command: &mut Command, chart: &Path, values: &[PathBuf]) {
        for file in values {
            command.arg("--values").arg(file);
        }
        command.args(["--", &self.release]).arg(chart);
    }

    fn write_values(&self, work: &Path) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for layer in &self.values.0 {
            let file = work.join(format!("values-{}.json", files.len()));
            std::fs::write(&file, Value::from(layer.clone()).to_string())
                .environment("cannot write a chart's values")?;
            files.push(file);
        }
        Ok(files)
    }

    async fn command(&self, chart: &Path, values: &[PathBuf], work: &Path) -> Result<Command> {
        let mut command = Command::new("helm");
        command.args(["upgrade", "--install", "--create-namespace", "--namespace", &self.namespace]);
        let is_helm_4 = major_version().await >= Some(4);
        // Helm 4 uses server-side apply, which fails with a conflict on a field that a scenario has patched.
        if is_helm_4 {
            command.arg("--server-side=false");
        }
        if !self.images.is_empty() {
            post_renderer::add(&mut command, &self.images, is_helm_4, work)
                .environment("cannot write Helm's post-renderer")?;
        }
        self.add_release(&mut command, chart, values);
        Ok(command)
    }
}

fn new_directory(parent: &Path, name: &str) -> Result<PathBuf> {
    let dir = parent.join(name);
    std::fs::create_dir(&dir).environment("cannot create a directory for helm")?;
    Ok(dir)
}

/// Helm chooses the name of an archive that it writes.
fn only_file_in(dir: &Path) -> Option<PathBuf> {
    Some(std::fs::read_dir(dir).ok()?.next()?.ok()?.path())
}

/// Whether Helm has created the chart's CRDs, but discovery did not list them in time. Only Helm's output shows this,
/// because its exit status is the same for every failure.
fn crds_are_not_served_yet(error: &ProgramError) -> bool {
    error.printed.contains("ensure CRDs are installed first")
}

async fn major_version() -> Option<u32> {
    let printed = Command::new("helm").args(["version", "--short"]).output().await.ok()?.stdout;
    String::from_utf8_lossy(&printed).trim_start_matches('v').split('.').next()?.parse().ok()
}
