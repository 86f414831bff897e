//! `apply` creates or updates objects with server-side apply, from an inline manifest or from files.

mod manifest;

use std::path::PathBuf;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::writes::{self, ManifestOrigin, Refusal};
use super::{Action, Changes, Effects, Output, PrepareContext, Role, Skip};
use crate::error::Result;
use crate::params::Expander;
use crate::runtime::{ReadTarget, StepContext};
use crate::spec::{Located, PartialObject, Selection, yes};
use manifest::ManifestObjects;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Apply {
    cluster: String,
    /// A YAML or JSON file of objects, or a directory of such files.
    file: Option<PathBuf>,
    /// One object, or a List.
    #[schemars(with = "Option<PartialObject>")]
    manifest: Option<Map<String, Value>>,
    /// The namespace for objects that have none. An object with a different namespace is an error.
    namespace: Option<String>,
    /// Set it to false to apply the objects unchanged, without replacing `${...}`.
    #[serde(default = "yes")]
    expand: bool,
    refused: Option<Refusal>,
    /// Set by `prepare`.
    #[serde(skip)]
    pub objects: Vec<PartialObject>,
}

#[async_trait]
impl Action for Apply {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        let mut fields = expander.body(body, Some("manifest"))?;
        if let Some(written) = body.value().get("manifest") {
            let is_verbatim = fields["expand"] == false;
            fields["manifest"] =
                if is_verbatim { written.clone() } else { manifest::expand(&body.at("manifest"), expander)? };
        }
        Ok(fields)
    }

    fn subject(&self) -> String {
        match (&self.file, &self.manifest) {
            (Some(file), _) => format!("{} on {}", file.file_name().unwrap_or_default().display(), self.cluster),
            (None, Some(object)) => format!("{} on {}", PartialObject(object.clone().into()), self.cluster),
            (None, None) => self.cluster.clone(),
        }
    }

    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        let body = context.body.clone();
        // An empty namespace counts as none, so that a param can leave it out.
        let mut manifests = ManifestObjects::new(self.namespace.as_deref().filter(|namespace| !namespace.is_empty()));
        let source = match (&self.manifest, &self.file) {
            (Some(manifest), None) => {
                manifests.add(manifest.clone().into(), &body.at("manifest"))?;
                "`manifest`".into()
            }
            (None, Some(file)) => {
                let path = body.dir().join(file);
                manifests
                    .add_files(&path, self.expand, context)
                    .map_err(|error| error.within(body.at("file").place()))?;
                path.display().to_string()
            }
            _ => return Err(body.error("`apply` needs exactly one of `file` and `manifest`")),
        };
        if manifests.objects.is_empty() {
            return Err(body.error(format!("{source} holds no objects")));
        }
        self.objects = manifests.objects;
        Ok(())
    }

    fn effects(&self) -> Effects {
        let mut effects = Effects::new(Role::of_write(self.refused.is_some()), Changes::Clusters, Skip::Allowed);
        for object in &self.objects {
            effects.sent.push(object.0.clone());
            effects.installed.push(object.0.clone());
            effects.targets.push(ReadTarget::Objects(Selection::of(object)));
            if let ("Namespace", Some(name)) = (object.kind(), object.name()) {
                effects.targets.push(ReadTarget::Namespace(name.into()));
            }
        }
        effects.on([&self.cluster])
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let observer = step.cluster_observer(&self.cluster)?;
        let origin = if self.file.is_some() { ManifestOrigin::File } else { ManifestOrigin::Inline };
        Ok(Output::from(match &self.refused {
            Some(refusal) => writes::apply_refused(&observer, &self.objects, refusal).await?,
            None => writes::apply(&observer, step.events(), &self.objects, origin).await?,
        }))
    }
}
