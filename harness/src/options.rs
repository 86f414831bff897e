//! Defines [`Options`], the settings of a run that come from flags or from Rust rather than from the scenario file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::Ipv4Net;

use crate::error::{Error, Result};
use crate::spec::{Config, KubernetesVersion, Span};

/// The settings of a run. Most flags of `hubspoke run` have a method here; `--reuse`, `--from`, `--rewind`,
/// `--repeat`, `--jobs` and `--bisect` do not. `HUBSPOKE_OFFLINE=1` applies as it does on the command line.
///
/// ```
/// let options = hubspoke::Options::new().variant("fixed").set("klusterlet", "v0.10.0");
/// assert_eq!(hubspoke::variants("hub-reimport", &options)?, ["fixed"]);
/// # Ok::<(), hubspoke::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) variant: Option<String>,
    /// `NAME|DIR` for all clusters, or `CLUSTER=NAME|DIR` for one.
    pub(crate) stacks: Vec<String>,
    /// The `--config` file. Its params and images have been merged into `set` and `images`.
    pub(crate) config: Option<PathBuf>,
    /// The stacks chosen in the config file. `stacks` overrides them.
    pub(crate) config_stacks: Vec<String>,
    pub(crate) set: Vec<Assignment>,
    /// Each value is an image reference or a path.
    pub(crate) images: Vec<Assignment>,
    /// `VERSION` for all clusters, or `CLUSTER=VERSION` for one.
    pub(crate) kubernetes: Vec<String>,
    /// `IMAGE` for the clusters that name no version, or `VERSION=IMAGE` for one Kubernetes version.
    pub(crate) node_images: Vec<String>,
    pub(crate) offline: bool,
    /// The addresses that nodes may reach outside the run's network.
    pub(crate) pulls_from: Vec<Ipv4Net>,
    /// The clusters that get the proxy even if no step needs it.
    pub(crate) proxied: Vec<String>,
    pub(crate) timeout: Option<Span>,
    pub(crate) keep: Keep,
    pub(crate) reuse: Option<Reuse>,
    /// Whether checkpoints are saved and restored.
    pub(crate) checkpoints: bool,
    /// Whether a warning fails the run.
    pub(crate) strict: bool,
    pub(crate) evidence: EvidenceRule,
    pub(crate) out: Option<PathBuf>,
    pub(crate) quiet: bool,
}

/// The `NAME=VALUE` of `--set` and `--image`.
#[derive(Clone, Debug)]
pub(crate) struct Assignment {
    pub name: String,
    pub value: String,
    pub is_from_config: bool,
}

impl Assignment {
    pub fn flag(name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { name: name.into(), value: value.into(), is_from_config: false }
    }

    /// Names the source of this assignment for a message: `--config`, or else `flag`, which is `--set` or `--image`.
    pub fn origin<'a>(&self, flag: &'a str) -> &'a str {
        if self.is_from_config { "--config" } else { flag }
    }
}

impl std::fmt::Display for Assignment {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}={}", self.name, self.value)
    }
}

/// `--reuse`, `--from` and `--rewind`.
#[derive(Clone, Debug)]
pub(crate) struct Reuse {
    pub run: String,
    /// A step's name or number.
    pub from: String,
    pub rewind: bool,
}

/// When to leave the clusters running after the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keep {
    Never,
    IfPassed,
    Always,
}

impl Keep {
    pub fn applies(self, has_passed: bool) -> bool {
        match self {
            Self::Never => false,
            Self::IfPassed => has_passed,
            Self::Always => true,
        }
    }
}

/// When a run collects evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub(crate) enum EvidenceRule {
    /// Only after a failure, or when the bug was reproduced
    Auto,
    /// After every run
    Always,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// Creates options that run every variant on the scenario's own stack.
    pub fn new() -> Self {
        let offline =
            std::env::var("HUBSPOKE_OFFLINE").is_ok_and(|value| !["", "0", "false"].contains(&value.as_str()));
        Self {
            variant: None,
            stacks: Vec::new(),
            config: None,
            config_stacks: Vec::new(),
            set: Vec::new(),
            images: Vec::new(),
            kubernetes: Vec::new(),
            node_images: Vec::new(),
            offline,
            pulls_from: Vec::new(),
            proxied: Vec::new(),
            timeout: None,
            keep: Keep::Never,
            reuse: None,
            checkpoints: false,
            strict: false,
            evidence: EvidenceRule::Auto,
            out: None,
            quiet: false,
        }
    }

    /// Runs only this variant.
    pub fn variant(mut self, name: impl Into<String>) -> Self {
        self.variant = Some(name.into());
        self
    }

    /// Chooses the stack by name or directory. `CLUSTER=STACK` chooses it for one cluster.
    pub fn stack(mut self, stack: impl Into<String>) -> Self {
        self.stacks.push(stack.into());
        self
    }

    /// Reads the stack, params and images from a file. A variant overrides the file, and the other methods override
    /// both.
    pub fn config(mut self, file: impl AsRef<Path>) -> Result<Self> {
        if let Some(first) = &self.config {
            return Err(Error::input(format!(
                "only one config file can be used, and there is already {}",
                first.display()
            )));
        }
        let Config { stacks, params, images } = Config::read(file.as_ref())?;
        let assignment = |(name, value)| Assignment { name, value, is_from_config: true };
        // Insert at the front, because the last assignment to a name wins.
        self.set.splice(..0, params.into_iter().map(assignment));
        self.images.splice(..0, images.into_iter().map(assignment));
        self.config_stacks = stacks;
        self.config = Some(file.as_ref().into());
        Ok(self)
    }

    /// Overrides a param of the scenario or of the stack.
    pub fn set(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.set.push(Assignment::flag(key, value.to_string()));
        self
    }

    /// Replaces an image with an image reference, an archive or a Linux binary.
    pub fn image(mut self, name: impl Into<String>, source: impl Into<String>) -> Self {
        self.images.push(Assignment::flag(name, source));
        self
    }

    /// Sets the Kubernetes version of every cluster, such as `1.33`, overriding the scenario. `CLUSTER=VERSION`
    /// sets it for one cluster.
    pub fn kubernetes(mut self, version: impl Into<String>) -> Self {
        self.kubernetes.push(version.into());
        self
    }

    /// Sets the kind node image for the clusters that do not specify a Kubernetes version. `VERSION=IMAGE` sets the
    /// image of one version, which is also used to upgrade to that version.
    pub fn node_image(mut self, reference: impl Into<String>) -> Self {
        self.node_images.push(reference.into());
        self
    }

    /// Prevents all access to container registries.
    pub fn offline(mut self) -> Self {
        self.offline = true;
        self
    }

    /// Lets nodes reach any address, so that they can pull images. Pods still cannot reach anything outside the run's
    /// network.
    pub fn allow_pulls(mut self) -> Self {
        // The default range is 0.0.0.0/0.
        self.pulls_from = vec![Ipv4Net::default()];
        self
    }

    /// Boots a cluster with the proxy that [`Clusters::inject`](crate::Clusters::inject) needs. A scenario file that
    /// uses `inject` gets the proxy automatically.
    pub fn proxy(mut self, cluster: impl Into<String>) -> Self {
        self.proxied.push(cluster.into());
        self
    }

    /// Fails a scenario that takes longer than `limit`. Does not apply to [`Clusters`](crate::Clusters).
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = Some(Span(limit));
        self
    }

    /// Leaves the clusters running; `hubspoke down` removes them.
    pub fn keep(mut self) -> Self {
        self.keep = Keep::Always;
        self
    }

    /// Saves the clusters at each `checkpoint` step, and starts from the last saved checkpoint. A run that starts from
    /// one is [partial](crate::Outcome::partial).
    pub fn checkpoints(mut self) -> Self {
        self.checkpoints = true;
        self
    }

    /// Runs every step on new clusters. This is the default, so it only undoes [`checkpoints`](Self::checkpoints).
    pub fn fresh(mut self) -> Self {
        self.checkpoints = false;
        self
    }

    /// Treats any warning as a failure: [`run`](crate::run()) and [`Clusters::finish`](crate::Clusters::finish) then
    /// return [`Error::Failed`].
    pub fn strict(mut self) -> Self {
        self.strict = true;
        self
    }

    /// Collects evidence after every run, not only after a failure or a reproduced bug.
    pub fn evidence_always(mut self) -> Self {
        self.evidence = EvidenceRule::Always;
        self
    }

    /// Sets the directory for reports and evidence. The default is a new directory under `hubspoke-out`.
    pub fn out(mut self, dir: impl Into<PathBuf>) -> Self {
        self.out = Some(dir.into());
        self
    }

    /// Prints no progress. Warnings are still printed.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Returns the config's stack choices followed by the flags'. A flag that chooses the stack of all clusters
    /// discards the config's choices.
    pub(crate) fn stack_choices(&self) -> Vec<&String> {
        let is_for_all = |choice: &String| crate::spec::stack::split_choice(choice).0.is_none();
        let from_config = if self.stacks.iter().any(is_for_all) { &[][..] } else { &self.config_stacks };
        from_config.iter().chain(&self.stacks).collect()
    }

    /// Returns the image overrides that this run must use. A config is shared by many scenarios, so its images are
    /// optional unless they name a cluster.
    pub(crate) fn demanded_images(&self) -> impl Iterator<Item = &Assignment> {
        self.images.iter().filter(|image| !image.is_from_config || image.name.contains('/'))
    }

    /// The version of a cluster that names the version `named`, or none. `None` if only its node image tells.
    pub(crate) fn version_of(&self, named: Option<KubernetesVersion>) -> Option<KubernetesVersion> {
        let has_default_image = self.node_images.iter().all(|flag| flag.contains('='));
        named.or(has_default_image.then_some(KubernetesVersion::DEFAULT))
    }

    /// The node image that the user has chosen for a cluster with the version `named`, or for one that names none.
    pub(crate) fn chosen_node_image(&self, named: Option<KubernetesVersion>) -> Option<&str> {
        let mut newest_first = self.node_images.iter().rev();
        let Some(version) = named else {
            let unversioned = newest_first.find(|flag| !flag.contains('='));
            return unversioned
                .map(String::as_str)
                .or_else(|| self.chosen_node_image(Some(KubernetesVersion::DEFAULT)));
        };
        let mut versioned = newest_first.filter_map(|flag| flag.split_once('='));
        versioned.find(|(written, _)| written.parse().ok() == Some(version)).map(|(_, image)| image)
    }

    /// Returns the command-line flags that reproduce these options, except for `--variant` and `--out`. It also leaves out
    /// `--reuse`, because nobody else has those clusters.
    pub(crate) fn flags(&self) -> Vec<String> {
        let mut words = Vec::new();
        let mut add = |flag: &str, value: &dyn ToString| words.extend([flag.to_owned(), value.to_string()]);
        if let Some(file) = &self.config {
            add("--config", &file.display());
        }
        for stack in &self.stacks {
            add("--stack", stack);
        }
        for param in self.set.iter().filter(|param| !param.is_from_config) {
            add("--set", param);
        }
        for image in self.images.iter().filter(|image| !image.is_from_config) {
            add("--image", image);
        }
        for version in &self.kubernetes {
            add("--kubernetes", version);
        }
        for image in &self.node_images {
            add("--node-image", image);
        }
        for cluster in &self.proxied {
            add("--proxy", cluster);
        }
        if let Some(timeout) = &self.timeout {
            add("--timeout", timeout);
        }
        if self.evidence == EvidenceRule::Always {
            add("--evidence", &"always");
        }
        words.extend(self.pulls_from.iter().map(|range| format!("--allow-pulls={range}")));
        if self.checkpoints {
            words.push("--checkpoints".into());
        }
        if self.strict {
            words.push("--strict".into());
        }
        if self.offline {
            words.push("--offline".into());
        }
        words
    }
}
