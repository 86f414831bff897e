//! `apply` creates or updates objects with server-side apply. They come from the step, from files, from a URL or from a
//! kustomization.

mod download;
mod manifest;
mod patches;
mod placeholders;
pub mod source;

use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::writes::{self, ManifestOrigin, Refusal};
use super::{Action, Changes, Effects, ImageMap, Output, PrepareContext, Role, Skip};
use crate::error::Result;
use crate::params::{Expander, Validator};
use crate::runtime::{ReadTarget, StepContext};
use crate::spec::{Located, PartialObject, ScalarText, Selection, yes};
pub use manifest::ManifestObjects;
use placeholders::Placeholders;
use source::ManifestText;

/// These are applied first, because other objects cannot be created without them.
const PREREQUISITES: [&str; 2] = ["Namespace", "CustomResourceDefinition"];

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Apply {
    cluster: String,
    /// A YAML or JSON file of objects, or a directory of such files.
    file: Option<PathBuf>,
    /// One object, or a List.
    #[schemars(with = "Option<PartialObject>")]
    manifest: Option<Map<String, Value>>,
    /// The address of a file of objects.
    url: Option<String>,
    /// A directory for `kubectl kustomize`.
    kustomization: Option<PathBuf>,
    /// Reads `file` or `kustomization` as it was at this git tag or commit.
    revision: Option<String>,
    /// The replacement for each text in the files' strings, such as `{{caBundle}}`.
    #[serde(default)]
    #[schemars(!default)]
    replace: BTreeMap<String, ScalarText>,
    #[serde(default)]
    #[schemars(!default)]
    images: ImageMap,
    /// Merge patches for the objects. Each has a `kind`, and may have a name.
    #[serde(default)]
    #[schemars(!default)]
    patches: Vec<Map<String, Value>>,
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

    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        let given = [self.file.is_some(), self.manifest.is_some(), self.url.is_some(), self.kustomization.is_some()];
        if given.into_iter().filter(|is_given| *is_given).count() != 1 {
            return Err(validator.error("`apply` needs exactly one of `file`, `manifest`, `url` and `kustomization`"));
        }
        if self.revision().is_some() && self.path().is_none() {
            return Err(validator.error("`revision` goes with `file` or `kustomization`"));
        }
        if !self.replace.is_empty() && self.manifest.is_some() {
            return Err(validator.error("`replace` is for files; in `manifest`, write `${name}`"));
        }
        Ok(())
    }

    fn subject(&self) -> String {
        let what = match (&self.manifest, &self.url, self.path()) {
            (Some(object), ..) => PartialObject(object.clone().into()).to_string(),
            (_, Some(url), _) => url.rsplit('/').next().unwrap_or_default().into(),
            (.., path) => path.and_then(|path| path.file_name()).unwrap_or_default().display().to_string(),
        };
        format!("{what} on {}", self.cluster)
    }

    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        let body = context.body.clone();
        // An empty namespace counts as none, so that a param can leave it out.
        let mut manifests = ManifestObjects::new(self.namespace.as_deref().filter(|namespace| !namespace.is_empty()));
        match &self.manifest {
            Some(manifest) => manifests.add(manifest.clone().into(), &body.at("manifest"))?,
            None => self.add_files(&mut manifests, context).map_err(|error| error.within(body.at("file").place()))?,
        }
        let mut objects = manifests.objects;
        for (index, patch) in self.patches.iter().enumerate() {
            patches::merge_into(&mut objects, patch, &body.at("patches").at(index))?;
        }
        if objects.is_empty() {
            let source = self.path().map(|path| body.dir().join(path).display().to_string()).or(self.url.clone());
            return Err(body.error(format!("{} holds no objects", source.as_deref().unwrap_or("`manifest`"))));
        }
        let replaced = self.images.replace_in(objects.iter_mut().map(|object| &mut object.0));
        replaced.map_err(|cause| body.at("images").error(cause))?;
        objects.sort_by_key(|object| !PREREQUISITES.contains(&object.kind()));
        self.objects = objects;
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
        let origin = if self.manifest.is_some() { ManifestOrigin::Inline } else { ManifestOrigin::File };
        Ok(Output::from(match &self.refused {
            Some(refusal) => writes::apply_refused(&observer, &self.objects, refusal).await?,
            None => writes::apply(&observer, step.events(), &self.objects, origin).await?,
        }))
    }
}

impl Apply {
    fn path(&self) -> Option<&PathBuf> {
        self.file.as_ref().or(self.kustomization.as_ref())
    }

    /// An empty revision counts as none, so that a param can leave it out.
    fn revision(&self) -> Option<&str> {
        self.revision.as_deref().filter(|revision| !revision.is_empty())
    }

    fn add_files(&self, manifests: &mut ManifestObjects, context: &mut PrepareContext) -> Result<()> {
        let mut placeholders = Placeholders::new(&self.replace);
        for ManifestText { name, text } in self.read(context)? {
            for source in context.parse_manifests(&name, placeholders.mark(text)?)? {
                let mut document = if self.expand {
                    context.expand(|expander| manifest::expand(&source, expander))?
                } else {
                    source.value().clone()
                };
                placeholders.fill(&mut document);
                manifests.add(document, &source)?;
            }
        }
        placeholders.check_all_used()
    }

    fn read(&self, context: &mut PrepareContext) -> Result<Vec<ManifestText>> {
        if let Some(url) = &self.url {
            return Ok(vec![ManifestText { name: url.into(), text: download::text_at(url, context.offline)? }]);
        }
        let path = context.body.dir().join(self.path().cloned().unwrap_or_default());
        match (&self.kustomization, self.revision()) {
            (None, Some(revision)) => source::read_files_at(&path, revision),
            (None, None) => source::read_files(&path)
                .inspect(|files| files.iter().for_each(|file| context.reads(file.name.clone()))),
            (Some(_), revision) => {
                if revision.is_none() {
                    context.reads(path.clone());
                }
                Ok(vec![source::build_kustomization(&path, revision)?])
            }
        }
    }
}
