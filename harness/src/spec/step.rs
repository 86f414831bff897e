//! The verbs. Doc comments here become the descriptions in the JSON Schema.

use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Check, Partial};
use crate::expr::Expr;

const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);

/// A duration such as `500ms`, `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "String")]
pub struct Span(pub Duration);

impl std::str::FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(duration) if duration <= LONGEST => Ok(Self(duration)),
            Ok(_) => Err(format!("`{text}` is longer than the limit of a week")),
            Err(_) => Err(format!("`{text}` is not a duration; write it like 500ms, 90s or 1h30m")),
        }
    }
}

impl TryFrom<Value> for Span {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        crate::json::as_text(&value).parse()
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        humantime::format_duration(self.0).fmt(out)
    }
}

fn seconds<const N: u64>() -> Span {
    Span(Duration::from_secs(N))
}

fn yes() -> bool {
    true
}

/// Text. A number or a boolean is taken as written.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(extend("type" = ["string", "number", "boolean"]))]
pub struct Word(pub String);

impl TryFrom<Value> for Word {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::Null | Value::Array(_) | Value::Object(_) => Err(format!("expected text, found {value}")),
            scalar => Ok(Self(crate::json::as_text(&scalar))),
        }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// Creates or updates objects, by server-side apply.
    Apply(Apply),
    /// Merge-patches one object.
    Patch(Patch),
    /// Deletes objects.
    Delete(Delete),
    /// Runs a command on the host, beside the file, with KUBECONFIG set.
    Run(RunCommand),
    /// Installs a component of the stack.
    Install(Install),
    /// Joins a cluster to a hub.
    Import(Import),
    /// Undoes an import.
    Detach(Import),
    /// Joins virtual spokes to a hub.
    Fleet(Fleet),
    /// Removes a cluster with its data.
    Destroy(String),
    /// Boots a destroyed cluster: same address, empty storage, new certificate authorities.
    Create(String),
    /// Cuts a cluster's power.
    Stop(String),
    /// Starts a stopped cluster: same address, same data.
    Start(String),
    /// Cuts all traffic between two clusters.
    Partition([String; 2]),
    /// Ends a partition.
    Heal([String; 2]),
    /// Makes the API server unreachable while pods live on.
    Outage(String),
    /// Ends an outage.
    Restore(String),
    /// Replaces a certificate authority.
    Rotate(Rotate),
    /// Kills the processes of pods. The Pod objects stay.
    Kill(Kill),
    /// Reads a value from an object, for later steps.
    Save(Save),
    /// Runs steps several times.
    Repeat(Repeat),
    /// Waits until the check is true.
    Eventually(Eventually),
    /// The check is true the whole time.
    Holds(Throughout),
    /// The check is false the whole time.
    Never(Throughout),
    /// Records in the background each time the check turns true.
    Watch(Watch),
    /// Says whether the bug is there.
    Judge(Judge),
    /// Times objects through stages, and counts requests, from here to the end of the run.
    Measure(Measure),
    /// Loads images into a cluster whose own steps do not name them.
    Load(Load),
    /// Stores directories in a ConfigMap, as `files.tar.gz`.
    Upload(Upload),
    /// Installs or upgrades a Helm release.
    Helm(Helm),
    /// Makes a kubeconfig for a ServiceAccount, for later steps.
    Kubeconfig(Kubeconfig),
    /// Approves matching certificate signing requests, from here to the end of the run.
    Approve(Approve),
}

/// Declares the bodies of verbs, which all decode alike.
macro_rules! bodies {
    ($($body:item)*) => {$(
        #[derive(Clone, Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        $body
    )*};
}

bodies! {
    pub struct Apply {
        pub cluster: String,
        /// A file of objects, or a directory of such files.
        pub file: Option<PathBuf>,
        /// One object, or a List.
        #[schemars(with = "Option<Partial>")]
        pub manifest: Option<Map<String, Value>>,
        /// For each object that names none. An object that names another is a mistake.
        pub namespace: Option<String>,
        /// False applies the objects as they are, without replacing `${...}`.
        #[serde(default = "yes")]
        pub expand: bool,
    }

    pub struct Patch {
        pub cluster: String,
        pub object: Partial,
        pub subresource: Option<String>,
    }

    pub struct Delete {
        pub cluster: String,
        pub object: Partial,
        /// Wait until the objects are gone.
        #[serde(default = "yes")]
        pub wait: bool,
        #[serde(default = "seconds::<120>")]
        #[schemars(!default)]
        pub within: Span,
        /// Needed when the object has no name.
        #[serde(default)]
        pub all: bool,
        /// A named object that does not exist is no error.
        #[serde(default)]
        pub if_present: bool,
        pub propagation: Option<Propagation>,
    }

    pub struct RunCommand {
        pub cluster: Option<String>,
        pub command: Vec<Word>,
        #[serde(default)]
        #[schemars(!default)]
        pub env: IndexMap<String, Word>,
        #[serde(default = "seconds::<60>")]
        #[schemars(!default)]
        pub timeout: Span,
    }

    pub struct Install {
        pub cluster: String,
        pub component: String,
        #[serde(default)]
        pub with: Map<String, Value>,
    }

    pub struct Import {
        pub hub: String,
        pub cluster: String,
        /// The name on the hub. By default, the cluster's.
        #[serde(rename = "as")]
        pub alias: Option<String>,
        #[serde(default)]
        pub with: Map<String, Value>,
        /// Applies again until joined or out of time, and goes on either way.
        pub try_for: Option<Span>,
    }

    pub struct Fleet {
        pub hub: String,
        pub count: std::num::NonZeroU32,
        /// How many pods share the spokes.
        pub shards: Option<std::num::NonZeroU32>,
        #[serde(default)]
        pub with: Map<String, Value>,
    }

    pub struct Rotate {
        pub cluster: String,
        pub ca: RotatedAuthority,
    }

    pub struct Kill {
        pub cluster: String,
        pub namespace: String,
        pub selector: String,
    }

    pub struct Save {
        #[serde(rename = "as")]
        pub name: String,
        pub cluster: String,
        pub object: Partial,
        /// CEL over `object`.
        pub value: Expr,
        #[serde(default = "seconds::<60>")]
        #[schemars(!default)]
        pub within: Span,
    }

    pub struct Repeat {
        pub times: u32,
        /// A param that counts from 0.
        #[serde(rename = "as")]
        pub counter: Option<String>,
        #[schemars(with = "Vec<super::schema::WrittenStep>")]
        pub steps: Vec<Value>,
    }

    pub struct Eventually {
        #[schemars(flatten)]
        pub check: Check,
        #[serde(default = "seconds::<60>")]
        #[schemars(!default)]
        pub within: Span,
    }

    pub struct Throughout {
        #[schemars(flatten)]
        pub check: Check,
        #[serde(rename = "for")]
        pub span: Span,
    }

    pub struct Watch {
        #[schemars(flatten)]
        pub check: Check,
        #[serde(rename = "as")]
        pub name: String,
    }

    pub struct Judge {
        #[serde(default = "seconds::<60>")]
        #[schemars(!default)]
        pub within: Span,
        #[serde(rename = "for", default = "seconds::<5>")]
        #[schemars(!default)]
        pub span: Span,
        /// `healthy` is not given before this has passed.
        pub after: Option<Span>,
        pub symptom: Vec<Check>,
        pub healthy: Vec<Check>,
    }

    pub struct Measure {
        #[serde(rename = "as")]
        pub name: String,
        pub cluster: String,
        /// In the order in which a subject passes them.
        #[serde(default)]
        #[schemars(!default)]
        pub stages: Vec<Stage>,
    }

    pub struct Stage {
        pub name: String,
        pub object: Partial,
        /// CEL over `object`.
        #[serde(rename = "where")]
        pub filter: Option<Expr>,
        /// CEL over `object` that names the subject, such as `object.metadata.namespace`.
        pub by: Expr,
    }

    pub struct Load {
        pub cluster: String,
        /// Each is an `${images.NAME}`.
        #[expect(dead_code, reason = "naming an image is what loads it")]
        pub images: Vec<String>,
    }

    pub struct Upload {
        pub cluster: String,
        pub namespace: String,
        pub config_map: String,
        pub dirs: Vec<PathBuf>,
    }

    pub struct Helm {
        pub cluster: String,
        pub release: String,
        pub namespace: String,
        /// A directory; or with `repo`, a chart's name.
        pub chart: String,
        pub repo: Option<String>,
        pub version: Option<Word>,
        #[serde(default)]
        pub values: Map<String, Value>,
    }

    pub struct Kubeconfig {
        #[serde(rename = "as")]
        pub name: String,
        pub cluster: String,
        pub namespace: String,
        pub service_account: String,
        /// For a pod of the same cluster: the address is the `kubernetes` Service's.
        #[serde(default)]
        pub in_cluster: bool,
    }

    pub struct Approve {
        pub cluster: String,
        pub object: Partial,
        /// CEL over `object`.
        #[serde(rename = "where")]
        pub filter: Option<Expr>,
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, serde::Serialize)]
pub enum Propagation {
    Orphan,
    Background,
    Foreground,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RotatedAuthority {
    Serving,
    Client,
}

impl Import {
    pub fn name(&self) -> &str {
        self.alias.as_deref().unwrap_or(&self.cluster)
    }
}

impl Action {
    pub fn checks(&self) -> Vec<&Check> {
        match self {
            Self::Eventually(Eventually { check, .. })
            | Self::Holds(Throughout { check, .. })
            | Self::Never(Throughout { check, .. })
            | Self::Watch(Watch { check, .. }) => vec![check],
            Self::Judge(judge) => judge.symptom.iter().chain(&judge.healthy).collect(),
            _ => Vec::new(),
        }
    }

    /// The clusters that it acts on or looks at. Images that the step names are loaded into the first.
    pub fn clusters(&self) -> Vec<&String> {
        match self {
            Self::Apply(Apply { cluster, .. })
            | Self::Patch(Patch { cluster, .. })
            | Self::Delete(Delete { cluster, .. })
            | Self::Install(Install { cluster, .. })
            | Self::Fleet(Fleet { hub: cluster, .. })
            | Self::Rotate(Rotate { cluster, .. })
            | Self::Kill(Kill { cluster, .. })
            | Self::Save(Save { cluster, .. })
            | Self::Measure(Measure { cluster, .. })
            | Self::Load(Load { cluster, .. })
            | Self::Upload(Upload { cluster, .. })
            | Self::Helm(Helm { cluster, .. })
            | Self::Kubeconfig(Kubeconfig { cluster, .. })
            | Self::Approve(Approve { cluster, .. })
            | Self::Destroy(cluster)
            | Self::Create(cluster)
            | Self::Stop(cluster)
            | Self::Start(cluster)
            | Self::Outage(cluster)
            | Self::Restore(cluster) => vec![cluster],
            Self::Run(run) => run.cluster.iter().collect(),
            Self::Import(import) | Self::Detach(import) => vec![&import.cluster, &import.hub],
            Self::Partition(pair) | Self::Heal(pair) => pair.iter().collect(),
            Self::Repeat(_)
            | Self::Eventually(_)
            | Self::Holds(_)
            | Self::Never(_)
            | Self::Watch(_)
            | Self::Judge(_) => (self.checks().into_iter().flat_map(Check::leaves))
                .filter_map(|leaf| if let Check::On { cluster, .. } = leaf { Some(cluster) } else { None })
                .collect(),
        }
    }

    /// Faults and their inverses: the verbs that need a node of ours.
    pub fn is_fault(&self) -> bool {
        use Action::*;
        matches!(
            self,
            Destroy(_)
                | Create(_)
                | Stop(_)
                | Start(_)
                | Partition(_)
                | Heal(_)
                | Outage(_)
                | Restore(_)
                | Rotate(_)
                | Kill(_)
        )
    }

    /// What follows the verb in the name of a step that has none.
    pub fn subject(&self) -> String {
        let on = |what: &dyn std::fmt::Display, cluster: &str| format!("{what} on {cluster}");
        match self {
            Self::Apply(Apply { cluster, file: Some(file), .. }) => {
                on(&file.file_name().unwrap_or_default().display(), cluster)
            }
            Self::Apply(Apply { cluster, manifest: Some(object), .. }) => on(&Partial(object.clone().into()), cluster),
            Self::Patch(Patch { cluster, object, .. }) | Self::Delete(Delete { cluster, object, .. }) => {
                on(object, cluster)
            }
            Self::Install(Install { cluster, component: name, .. })
            | Self::Helm(Helm { cluster, release: name, .. })
            | Self::Kill(Kill { cluster, selector: name, .. }) => on(name, cluster),
            Self::Run(run) => run.command.first().map(|program| program.0.clone()).unwrap_or_default(),
            Self::Import(import) | Self::Detach(import) => on(&import.name(), &import.hub),
            Self::Fleet(fleet) => on(&format!("of {}", fleet.count), &fleet.hub),
            Self::Save(Save { name, .. }) | Self::Watch(Watch { name, .. }) | Self::Measure(Measure { name, .. }) => {
                name.clone()
            }
            Self::Repeat(repeat) => format!("{} times", repeat.times),
            Self::Eventually(Eventually { check, .. })
            | Self::Holds(Throughout { check, .. })
            | Self::Never(Throughout { check, .. }) => check.to_string(),
            Self::Judge(_) => String::new(),
            _ => self.clusters().into_iter().map(String::as_str).collect::<Vec<_>>().join(" and "),
        }
    }
}
