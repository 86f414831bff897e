//! Names a chart that is on a server, and downloads it with `helm pull`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::Command;

use crate::error::{Error, ErrorKind};
use crate::host::is_on_loopback;
use crate::host_inputs::HostInputs;
use crate::time_limits::Limit;

pub const OCI_SCHEME: &str = "oci://";
const PULL_TIMEOUT: Limit = Limit::seconds(300);
/// How Helm says that the server has no such chart or version. Its exit status is the same for every failure.
const NOT_FOUND: [&str; 4] = ["not found", "name unknown", "could not locate a version", "unable to locate any tags"];

/// A chart in a repository, in an OCI registry, or at the URL of its archive.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RemoteChart {
    pub repo: Option<String>,
    /// The chart's name in `repo`, or else its URL.
    pub chart: String,
    pub version: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum PullError {
    #[error(
        "there is no chart {chart}; choose a name and a version that are published, or use a chart directory\n{printed}"
    )]
    NotFound { chart: RemoteChart, printed: String },
    #[error("cannot pull the chart {chart}; check its address, and that `helm pull` works for this user\n{printed}")]
    Failed { chart: RemoteChart, printed: String },
    #[error("cannot pull the chart {0}: helm did not finish within {PULL_TIMEOUT}")]
    TimedOut(RemoteChart),
    #[error("the chart {0} is in a container registry, and offline it is not pulled; use a chart directory")]
    Offline(RemoteChart),
    #[error("cannot run helm; install it")]
    NoHelm(#[source] std::io::Error),
}

impl From<PullError> for Error {
    fn from(error: PullError) -> Self {
        let is_mistake = matches!(error, PullError::NotFound { .. } | PullError::NoHelm(_));
        Self::caused_by(if is_mistake { ErrorKind::Input } else { ErrorKind::Environment }, error)
    }
}

impl RemoteChart {
    /// Why the chart's content may differ in a later run, if it may.
    pub fn why_it_may_change(&self) -> Option<&'static str> {
        let mut versions = Vec::from_iter(self.version.as_deref());
        if self.chart.starts_with(OCI_SCHEME) {
            let name = self.chart.rsplit('/').next().unwrap_or_default();
            if name.contains("@sha256:") {
                return None;
            }
            versions.extend(name.split_once(':').map(|(_, tag)| tag));
        } else if self.repo.is_none() {
            return Some("the URL may have another chart at any time; give `repo` and an exact `version`");
        }
        let is_exact = versions.into_iter().any(is_exact_version);
        (!is_exact).then_some("the repository may have a newer chart at any time; give an exact `version`")
    }

    /// Downloads the chart into the empty directory `dir`, and returns the path of its archive.
    pub async fn pull(&self, dir: &Path, offline: bool) -> Result<PathBuf, PullError> {
        if offline && self.chart.starts_with(OCI_SCHEME) && !is_on_loopback(&self.chart) {
            return Err(PullError::Offline(self.clone()));
        }
        match self.pull_with(&[], dir).await {
            // Docker and Helm 3 accept a registry without TLS on loopback. Helm 4 has to be told.
            Err(PullError::Failed { printed, .. })
                if is_on_loopback(&self.chart) && printed.contains("HTTP response to HTTPS client") =>
            {
                self.pull_with(&["--plain-http"], dir).await
            }
            other => other,
        }
    }

    async fn pull_with(&self, flags: &[&str], dir: &Path) -> Result<PathBuf, PullError> {
        let mut helm = Command::new("helm");
        helm.arg("pull").args(flags).arg("--destination").arg(dir);
        helm.args(self.repo.iter().flat_map(|repo| ["--repo", repo]));
        helm.args(self.version.iter().flat_map(|version| ["--version", version]));
        helm.args(["--", &self.chart]).env("KUBECONFIG", "/dev/null").stdin(Stdio::null()).kill_on_drop(true);
        let output = tokio::time::timeout(PULL_TIMEOUT.get(), helm.output()).await;
        let output = output.map_err(|_| PullError::TimedOut(self.clone()))?.map_err(PullError::NoHelm)?;
        if let (true, Some(archive)) = (output.status.success(), super::only_file_in(dir)) {
            return Ok(archive);
        }
        let (chart, printed) = (self.clone(), String::from_utf8_lossy(&output.stderr).trim().to_owned());
        // A missing credential helper is "not found" too.
        let message = printed.to_lowercase().replace("executable file not found", "");
        if NOT_FOUND.iter().any(|phrase| message.contains(phrase)) {
            return Err(PullError::NotFound { chart, printed });
        }
        Err(PullError::Failed { chart, printed })
    }
}

impl std::fmt::Display for RemoteChart {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}", self.chart)?;
        if let Some(version) = &self.version {
            write!(out, " {version}")?;
        }
        self.repo.iter().try_for_each(|repo| write!(out, " in {repo}"))
    }
}

/// The remote charts that have to exist before a run starts.
#[derive(Clone, Default)]
pub struct RequiredCharts {
    /// Each chart, with the place of the first step that names it.
    pub to_check: BTreeMap<RemoteChart, String>,
    /// A `run` step may publish or serve the charts of the steps after it.
    is_after_a_command: bool,
}

impl RequiredCharts {
    /// Call it for each step in order.
    pub fn record(&mut self, chart: Option<RemoteChart>, host: &HostInputs, place: impl FnOnce() -> String) {
        self.is_after_a_command |= host.commands.iter().any(|command| command.words != ["helm"]);
        if let Some(chart) = chart.filter(|_| !self.is_after_a_command) {
            self.to_check.entry(chart).or_insert_with(place);
        }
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

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::RemoteChart;

    #[rstest]
    #[case(Some("https://charts.test"), "c", Some("v1.2.3"), true)]
    #[case(Some("https://charts.test"), "c", Some("1.2"), false)]
    #[case(None, "oci://r.test:5000/c", Some("1.2.3"), true)]
    #[case(None, "oci://r.test:5000/c:1.2.3", None, true)]
    #[case(None, "oci://r.test:5000/c@sha256:0a", None, true)]
    #[case(None, "oci://r.test:5000/c", Some("^1.2.3"), false)]
    #[case(None, "oci://r.test:5000/c:latest", None, false)]
    #[case(None, "oci://r.test:5000/c", None, false)]
    #[case(None, "https://charts.test/c.tgz", Some("1.2.3"), false)]
    fn only_an_exact_version_fixes_a_chart(
        #[case] repo: Option<&str>,
        #[case] chart: &str,
        #[case] version: Option<&str>,
        #[case] is_fixed: bool,
    ) {
        let chart = RemoteChart { repo: repo.map(Into::into), chart: chart.into(), version: version.map(Into::into) };
        assert_eq!(chart.why_it_may_change().is_none(), is_fixed);
    }
}
