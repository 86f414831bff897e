use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{Error, Result, unknown};
use crate::plan::{Choices, Plan};
use crate::runner::{Keep, Settings};
use crate::spec::{Scenario, Span};

/// The flags of `hubspoke run`, for Rust. `HUBSPOKE_OFFLINE=1` is honoured as it is there.
///
/// ```
/// let options = hubspoke::Options::new().variant("fixed").set("klusterlet", "v0.10.0");
/// assert_eq!(hubspoke::variants("hub-reimport", &options)?, ["fixed"]);
/// # Ok::<(), hubspoke::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) choices: Choices,
    pub(crate) settings: Settings,
    pub(crate) out: Option<PathBuf>,
    pub(crate) quiet: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// Every variant, on the scenario's own stack.
    pub fn new() -> Self {
        let offline =
            std::env::var("HUBSPOKE_OFFLINE").is_ok_and(|value| !["", "0", "false"].contains(&value.as_str()));
        Self {
            choices: Choices { offline, ..Default::default() },
            settings: Settings::default(),
            out: None,
            quiet: false,
        }
    }

    /// Only this variant.
    pub fn variant(mut self, name: impl Into<String>) -> Self {
        self.choices.variant = Some(name.into());
        self
    }

    /// A stack's name or directory, or `CLUSTER=STACK` for one cluster.
    pub fn stack(mut self, stack: impl Into<String>) -> Self {
        self.choices.stacks.push(stack.into());
        self
    }

    /// Overrides a param of the scenario or of the stack.
    pub fn set(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.choices.set.push((key.into(), value.to_string()));
        self
    }

    /// Replaces an image by a reference, an archive or a Linux binary.
    pub fn image(mut self, name: impl Into<String>, source: impl Into<String>) -> Self {
        self.settings.overrides.push((name.into(), source.into()));
        self
    }

    /// Boots nodes from this image.
    pub fn node_image(mut self, reference: impl Into<String>) -> Self {
        self.settings.node_image = Some(reference.into());
        self
    }

    /// Contacts no container registry.
    pub fn offline(mut self) -> Self {
        self.choices.offline = true;
        self
    }

    /// Fails a scenario that takes longer. It does not apply to [`Clusters`](crate::Clusters).
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.settings.timeout = Some(Span(limit));
        self
    }

    /// Leaves the clusters running; `hubspoke down` removes them.
    pub fn keep(mut self) -> Self {
        self.settings.keep = Keep::Always;
        self
    }

    /// Makes any warning fail: [`run`](crate::run()) and [`Clusters::finish`](crate::Clusters::finish) then return
    /// [`Error::Failed`].
    pub fn strict(mut self) -> Self {
        self.settings.strict = true;
        self
    }

    /// Where reports and evidence go. By default, a directory of its own under `hubspoke-out`.
    pub fn out(mut self, dir: impl Into<PathBuf>) -> Self {
        self.out = Some(dir.into());
        self
    }

    /// Prints no progress. Warnings are still printed.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// The plans of all `scenarios`. A `--set` or `--image` that none of them uses is a mistake.
    pub(crate) fn plans(&self, scenarios: &[Scenario]) -> Result<Vec<Plan>> {
        let plans =
            scenarios.iter().map(|scenario| Plan::all(scenario, &self.choices)).collect::<Result<Vec<_>>>()?.concat();
        self.check_names(&plans)?;
        let used = |name: &String| {
            plans.iter().any(|plan| plan.needs.images.values().flatten().any(|key| plan.image_is_named(key, name)))
        };
        match self.settings.overrides.iter().find(|(name, _)| !used(name)) {
            Some((name, _)) => {
                Err(Error::Input(format!("--image {name} is never used: no step of this run names that image")))
            }
            None => Ok(plans),
        }
    }

    pub(crate) fn check_names(&self, plans: &[Plan]) -> Result<()> {
        let params: indexmap::IndexSet<&String> =
            plans.iter().flat_map(|plan| plan.params.keys().chain(plan.stack_params.keys())).collect();
        if let Some((key, _)) = self.choices.set.iter().find(|(key, _)| !params.contains(key)) {
            return Err(Error::Input(format!("--set: {}", unknown("param", key, params))));
        }
        let images: indexmap::IndexSet<&String> = plans.iter().flat_map(|plan| plan.images.keys()).collect();
        match self.settings.overrides.iter().find(|(name, _)| !images.contains(name)) {
            Some((name, _)) => Err(Error::Input(format!("--image: {}", unknown("image", name, images)))),
            None => Ok(()),
        }
    }

    /// The command line that runs `plan` again.
    pub(crate) fn command(&self, plan: &Plan) -> Vec<String> {
        let file = plan.scenario.source.file();
        let built_in = crate::embedded::root().is_ok_and(|root| file.starts_with(root));
        let scenario = if built_in { Path::new(&plan.scenario.file.name) } else { file };
        let pairs = |pairs: &[(String, String)]| pairs.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let flags: [(&str, Vec<String>); 6] = [
            ("--variant", vec![plan.variant.clone()]),
            ("--stack", self.choices.stacks.clone()),
            ("--set", pairs(&self.choices.set)),
            ("--image", pairs(&self.settings.overrides)),
            ("--node-image", self.settings.node_image.iter().cloned().collect()),
            ("--timeout", self.settings.timeout.iter().map(ToString::to_string).collect()),
        ];
        let mut words = vec!["hubspoke".into(), "run".into(), scenario.display().to_string()];
        words.extend(
            flags.into_iter().flat_map(|(flag, values)| values.into_iter().flat_map(move |value| [flag.into(), value])),
        );
        words.extend(self.settings.strict.then(|| "--strict".into()));
        words.extend(plan.offline.then(|| "--offline".into()));
        words
    }
}
