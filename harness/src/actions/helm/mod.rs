//! `helm` installs or upgrades a Helm release, by running `helm upgrade --install`.

mod revision;

use std::path::{Path, PathBuf};
use std::time::Instant;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::process::Command;

use super::writes::{self, ManifestOrigin, RETRY_TIMEOUT};
use super::{Action, Changes, Effects, Output, PrepareContext, Role, Skip};
use crate::error::{Context, Error, Result};
use crate::host::sha256;
use crate::host_inputs::{HostCommand, HostInputs};
use crate::runtime::{HostProgram, ProgramError, ReadTarget, StepContext};
use crate::spec::{Located, PartialObject, ScalarText, Span};
use crate::time_limits::Limit;

const TIMEOUT: Limit = Limit::seconds(300);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Helm {
    cluster: String,
    release: String,
    namespace: String,
    /// The chart's directory. With `repo`, the chart's name.
    chart: String,
    /// The URL of a chart repository.
    repo: Option<String>,
    /// The chart's version in `repo`.
    pub version: Option<ScalarText>,
    /// Uses the chart's directory as it was at this git tag or commit.
    revision: Option<String>,
    #[serde(default)]
    #[schemars(!default)]
    pub values: Values,
    /// Applies the chart's `crds` directory first. Helm itself installs those CRDs once, and never upgrades them.
    #[serde(default)]
    upgrade_crds: bool,
    /// Set by `prepare`: where relative paths start, and the hash of the chart at `revision`.
    #[serde(skip)]
    step_dir: PathBuf,
    #[serde(skip)]
    revision_hash: Option<String>,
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
        let dir = self.step_dir.join(&self.chart);
        if self.repo.is_none() && !dir.exists() {
            return Err(context.body.error(format!("there is no chart at {}", self.chart)));
        }
        if let Some(revision) = self.revision() {
            if self.repo.is_some() {
                return Err(context.body.error("`revision` is for a directory; with `repo`, use `version`"));
            }
            let archive = revision::archive(&dir, revision).map_err(|cause| context.body.error(cause))?;
            self.revision_hash = Some(sha256(archive));
        }
        Ok(())
    }

    fn effects(&self) -> Effects {
        let has_exact_version = self.version.as_ref().is_some_and(|version| is_exact_version(&version.0));
        let skip = if self.repo.is_none() || has_exact_version {
            Skip::Allowed
        } else {
            Skip::Never { reason: "the repository may have a newer chart at any time; give an exact `version`" }
        };
        let reads_directory = self.repo.is_none() && self.revision().is_none();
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
            targets: vec![ReadTarget::Namespace(self.namespace.clone())],
            sent: self.values.0.iter().cloned().map(Value::Object).chain([self.repo.clone().into()]).collect(),
            installed: self.revision_hash.iter().cloned().map(Value::String).collect(),
            ..Effects::new(Role::Operation, Changes::Clusters, skip).on([&self.cluster])
        }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let work = tempfile::tempdir_in(&step.env().sandbox.dir).environment("cannot create a directory for helm")?;
        let chart = self.chart_arguments(step.dir(), work.path())?;
        if self.upgrade_crds {
            self.apply_crds(step, &chart, work.path()).await?;
        }
        let values = self.write_values(work.path())?;
        let deadline = Instant::now() + RETRY_TIMEOUT.get();
        loop {
            let command = self.command(&chart, &values).await;
            match HostProgram::start(step.env(), command, Some(&self.cluster), step.dir())?
                .finish(Span(TIMEOUT.get()))
                .await
            {
                Ok(_) => return Ok(Output::default()),
                Err(error) if crds_are_not_served_yet(&error) && Instant::now() < deadline => {}
                Err(error) => return Err(self.classify(error, step, &chart, &values).await),
            }
        }
    }
}

/// The command-line arguments that select the chart.
struct ChartArguments {
    flags: Vec<String>,
    name: PathBuf,
}

impl Helm {
    /// An empty revision counts as none, so that a param can leave it out.
    fn revision(&self) -> Option<&str> {
        self.revision.as_deref().filter(|revision| !revision.is_empty())
    }

    fn chart_arguments(&self, step_dir: &Path, work: &Path) -> Result<ChartArguments> {
        let mut chart = ChartArguments { flags: Vec::new(), name: self.chart.clone().into() };
        if let Some(repo) = &self.repo {
            chart.flags.extend(["--repo".into(), repo.clone()]);
        }
        if let Some(version) = &self.version {
            chart.flags.extend(["--version".into(), version.0.clone()]);
        }
        if let Some(revision) = self.revision() {
            let archive = revision::archive(&step_dir.join(&self.chart), revision).map_err(Error::input)?;
            chart.name = work.join("chart");
            tar::Archive::new(archive.as_slice()).unpack(&chart.name).environment("cannot unpack the chart")?;
        }
        Ok(chart)
    }

    async fn apply_crds(&self, step: &StepContext<'_>, chart: &ChartArguments, work: &Path) -> Result<()> {
        let file = work.join("crds.yaml");
        let mut show = Command::new("sh");
        show.args(["-c", r#"helm show crds "$@" >"$0""#]).arg(&file).args(&chart.flags).arg("--").arg(&chart.name);
        let shown = HostProgram::start(step.env(), show, None, step.dir())?.finish(Span(TIMEOUT.get())).await;
        shown.map_err(|error| Error::inconclusive(error.to_string()))?;
        let crds: Vec<PartialObject> =
            Located::read_manifests(&file)?.iter().map(|crd| PartialObject(crd.value().clone())).collect();
        writes::apply(&step.cluster_observer(&self.cluster)?, step.events(), &crds, ManifestOrigin::File).await?;
        Ok(())
    }

    /// Helm exits with the same status for every failure. A failure is a symptom only if the chart renders without a
    /// cluster.
    async fn classify(
        &self,
        error: ProgramError,
        step: &StepContext<'_>,
        chart: &ChartArguments,
        values: &[PathBuf],
    ) -> Error {
        let mut render = Command::new("helm");
        render.args(["template", "--namespace", &self.namespace]);
        self.add_release(&mut render, chart, values);
        let renders = match HostProgram::start(step.env(), render, None, step.dir()) {
            Ok(mut program) => program.finish(Span(TIMEOUT.get())).await.is_ok(),
            Err(cannot_start) => return cannot_start,
        };
        match (renders && !writes::is_malformed(&error.printed), &self.repo) {
            (true, _) => step.unless_unreachable(error.into(), Some(&self.cluster)).await,
            // The repository may be down.
            (false, Some(_)) => Error::inconclusive(error.to_string()),
            (false, None) => Error::input(error.to_string()),
        }
    }

    fn add_release(&self, command: &mut Command, chart: &ChartArguments, values: &[PathBuf]) {
        for file in values {
            command.arg("--values").arg(file);
        }
        command.args(&chart.flags).args(["--", &self.release]).arg(&chart.name);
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

    async fn command(&self, chart: &ChartArguments, values: &[PathBuf]) -> Command {
        let mut command = Command::new("helm");
        command.args(["upgrade", "--install", "--create-namespace", "--namespace", &self.namespace]);
        // Helm 4 uses server-side apply, which fails with a conflict on a field that a scenario has patched.
        if major_version().await >= Some(4) {
            command.arg("--server-side=false");
        }
        self.add_release(&mut command, chart, values);
        command
    }
}

/// False for a range, such as `1.3`, `1.3.x` or `^1.3.0`.
fn is_exact_version(version: &str) -> bool {
    let release = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    let numbers: Vec<&str> = release.split('.').collect();
    numbers.len() == 3
        && numbers.iter().all(|number| number.parse::<u64>().is_ok())
        && !version.contains([' ', ',', '|'])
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
