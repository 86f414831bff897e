//! `helm`.

mod revision;

use std::path::{Path, PathBuf};
use std::time::Instant;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::process::Command;

use super::writes::{self, Origin, SETTLE};
use super::{Action, Verb};
use crate::error::{Context, Error, Result};
use crate::host::sha256;
use crate::pace::Limit;
use crate::plan::{HostCommand, Named, Planning};
use crate::runner::{Program, ProgramError, Turn};
use crate::spec::{Located, Partial, Span, Word};

const TIMEOUT: Limit = Limit::seconds(300);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Helm {
    cluster: String,
    release: String,
    namespace: String,
    /// A directory; or with `repo`, a chart's name.
    chart: String,
    repo: Option<String>,
    pub(super) version: Option<Word>,
    /// Takes the directory as it is at this git tag or commit.
    revision: Option<String>,
    #[serde(default)]
    #[schemars(!default)]
    pub(super) values: Values,
    /// Applies the chart's `crds` directory first. Helm itself installs those once, and never upgrades them.
    #[serde(default)]
    upgrade_crds: bool,
}

/// A map, or a list of maps of which the later ones win.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(extend("type" = ["object", "array"]))]
pub(super) struct Values(pub Vec<Map<String, Value>>);

impl TryFrom<Value> for Values {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::Object(layer) => Ok(Self(vec![layer])),
            Value::Array(items) => {
                let layers: Vec<Self> = items.into_iter().map(Self::try_from).collect::<Result<_, _>>()?;
                Ok(Self(layers.into_iter().flat_map(|values| values.0).collect()))
            }
            other => Err(format!("expected a map or a list of maps, found {other}")),
        }
    }
}

impl Verb for Helm {
    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn subject(&self) -> String {
        format!("{} on {}", self.release, self.cluster)
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        let dir = planning.body.dir().join(&self.chart);
        if self.repo.is_none() && !dir.exists() {
            return Err(planning.body.error(format!("there is no chart at {}", self.chart)));
        }
        if let Some(revision) = self.revision() {
            if self.repo.is_some() {
                return Err(planning.body.error("`revision` is for a directory; with `repo`, use `version`"));
            }
            let archive = revision::archive(&dir, revision).map_err(|cause| planning.body.error(cause))?;
            planning.installs(&sha256(archive).into());
        } else if self.repo.is_none() {
            planning.reads_path(dir);
        } else if !self.version.as_ref().is_some_and(|version| is_one_version(&version.0)) {
            planning.has_unknown_inputs("the repository may have a newer chart at any time; give an exact `version`");
        }
        planning.needs().programs.insert("helm");
        let dir = planning.body.dir().into();
        planning.runs_command(HostCommand {
            words: vec!["helm".into()],
            dir,
            search_path: None,
            variable_prefix: "HELM_",
        });
        planning.needs().objects.extend(self.values.0.iter().cloned().map(Value::Object));
        planning.needs().objects.insert(self.repo.clone().into());
        planning.names(&self.cluster, Named::Namespace(self.namespace.clone()));
        Ok(self)
    }
}

#[async_trait]
impl Action for Helm {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let work = tempfile::tempdir_in(&turn.env().sandbox.dir).environment("cannot make a directory for helm")?;
        let chart = self.chart_arguments(turn.dir(), work.path())?;
        if self.upgrade_crds {
            self.apply_definitions(turn, &chart, work.path()).await?;
        }
        let values = self.write_values(work.path())?;
        let deadline = Instant::now() + SETTLE.get();
        loop {
            let command = self.command(&chart, &values).await;
            match Program::start(turn.env(), command, Some(&self.cluster), turn.dir())?
                .finish(Span(TIMEOUT.get()))
                .await
            {
                Ok(_) => return Ok(String::new()),
                Err(error) if definitions_are_not_served_yet(&error) && Instant::now() < deadline => {}
                Err(error) => return Err(self.classify(error, turn, &chart, &values).await),
            }
        }
    }
}

/// How helm is told which chart is meant.
struct Chart {
    flags: Vec<String>,
    name: PathBuf,
}

impl Helm {
    /// Empty means none, so that a param can choose.
    fn revision(&self) -> Option<&str> {
        self.revision.as_deref().filter(|revision| !revision.is_empty())
    }

    fn chart_arguments(&self, step_dir: &Path, work: &Path) -> Result<Chart> {
        let mut chart = Chart { flags: Vec::new(), name: self.chart.clone().into() };
        if let Some(repo) = &self.repo {
            chart.flags.extend(["--repo".into(), repo.clone()]);
        }
        if let Some(version) = &self.version {
            chart.flags.extend(["--version".into(), version.0.clone()]);
        }
        if let Some(revision) = self.revision() {
            let archive = revision::archive(&step_dir.join(&self.chart), revision).map_err(Error::Input)?;
            chart.name = work.join("chart");
            tar::Archive::new(archive.as_slice()).unpack(&chart.name).environment("cannot unpack the chart")?;
        }
        Ok(chart)
    }

    async fn apply_definitions(&self, turn: &Turn<'_>, chart: &Chart, work: &Path) -> Result<()> {
        let file = work.join("crds.yaml");
        let mut show = Command::new("sh");
        show.args(["-c", r#"helm show crds "$@" >"$0""#]).arg(&file).args(&chart.flags).arg("--").arg(&chart.name);
        let shown = Program::start(turn.env(), show, None, turn.dir())?.finish(Span(TIMEOUT.get())).await;
        shown.map_err(|error| Error::Inconclusive(error.to_string()))?;
        let definitions: Vec<Partial> =
            Located::read_manifests(&file)?.iter().map(|definition| Partial(definition.value().clone())).collect();
        writes::apply(&turn.vantage(&self.cluster)?, &turn.events, &definitions, Origin::File).await?;
        Ok(())
    }

    /// Every failure of Helm's has the same status. It is a symptom only if the chart renders without the cluster.
    async fn classify(&self, error: ProgramError, turn: &Turn<'_>, chart: &Chart, values: &[PathBuf]) -> Error {
        let mut render = Command::new("helm");
        render.args(["template", "--namespace", &self.namespace]);
        self.add_release(&mut render, chart, values);
        let renders = match Program::start(turn.env(), render, None, turn.dir()) {
            Ok(mut program) => program.finish(Span(TIMEOUT.get())).await.is_ok(),
            Err(cannot_start) => return cannot_start,
        };
        match (renders && !writes::is_malformed(&error.printed), &self.repo) {
            (true, _) => turn.unless_unreachable(error.into(), Some(&self.cluster)).await,
            // The repository may be down.
            (false, Some(_)) => Error::Inconclusive(error.to_string()),
            (false, None) => Error::Input(error.to_string()),
        }
    }

    fn add_release(&self, command: &mut Command, chart: &Chart, values: &[PathBuf]) {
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

    async fn command(&self, chart: &Chart, values: &[PathBuf]) -> Command {
        let mut command = Command::new("helm");
        command.args(["upgrade", "--install", "--create-namespace", "--namespace", &self.namespace]);
        // Helm 4 applies on the server and stops at a field that a scenario has patched since.
        if major_version().await >= Some(4) {
            command.arg("--server-side=false");
        }
        self.add_release(&mut command, chart, values);
        command
    }
}

/// As opposed to a range, such as `1.3`, `1.3.x` or `^1.3.0`.
fn is_one_version(version: &str) -> bool {
    let release = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    let numbers: Vec<&str> = release.split('.').collect();
    numbers.len() == 3
        && numbers.iter().all(|number| number.parse::<u64>().is_ok())
        && !version.contains([' ', ',', '|'])
}

/// Helm has made the chart's definitions and nothing else, and discovery does not list them yet. Every failure of
/// Helm's has the same status, so only its words tell.
fn definitions_are_not_served_yet(error: &ProgramError) -> bool {
    error.printed.contains("ensure CRDs are installed first")
}

async fn major_version() -> Option<u32> {
    let printed = Command::new("helm").args(["version", "--short"]).output().await.ok()?.stdout;
    String::from_utf8_lossy(&printed).trim_start_matches('v').split('.').next()?.parse().ok()
}
