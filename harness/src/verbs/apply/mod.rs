//! `apply`.

mod manifest;

use std::path::PathBuf;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::writes::{self, Origin, Refusal};
use super::{Action, Verb};
use crate::error::Result;
use crate::plan::{Expander, Named, Planning};
use crate::runner::Turn;
use crate::spec::{Located, Partial, Selection, yes};
use manifest::Batch;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Apply {
    cluster: String,
    /// A file of objects, or a directory of such files.
    file: Option<PathBuf>,
    /// One object, or a List.
    #[schemars(with = "Option<Partial>")]
    manifest: Option<Map<String, Value>>,
    /// For each object that names none. An object that names another is a mistake.
    namespace: Option<String>,
    /// False applies the objects as they are, without replacing `${...}`.
    #[serde(default = "yes")]
    expand: bool,
    refused: Option<Refusal>,
}

impl Verb for Apply {
    fn expand(body: &Located, expander: &mut Expander) -> Result<Value> {
        let mut fields = expander.body(body, Some("manifest"))?;
        if let Some(written) = body.value().get("manifest") {
            let as_it_is = fields["expand"] == false;
            fields["manifest"] =
                if as_it_is { written.clone() } else { manifest::expand(&body.at("manifest"), expander)? };
        }
        Ok(fields)
    }

    fn clusters(&self) -> Vec<&str> {
        vec![&self.cluster]
    }

    fn subject(&self) -> String {
        match (&self.file, &self.manifest) {
            (Some(file), _) => format!("{} on {}", file.file_name().unwrap_or_default().display(), self.cluster),
            (None, Some(object)) => format!("{} on {}", Partial(object.clone().into()), self.cluster),
            (None, None) => self.cluster.clone(),
        }
    }

    fn plan(self: Box<Self>, planning: &mut Planning) -> Result<Box<dyn Action>> {
        let body = planning.body.clone();
        // Empty means none, so that a param can choose.
        let mut batch = Batch::new(self.namespace.as_deref().filter(|namespace| !namespace.is_empty()));
        let (origin, source) = match (self.manifest, &self.file) {
            (Some(manifest), None) => {
                batch.add(manifest.into(), &body.at("manifest"))?;
                (Origin::Inline, "`manifest`".into())
            }
            (None, Some(file)) => {
                let path = body.dir().join(file);
                batch.add_files(&path, self.expand, planning).map_err(|error| error.within(body.at("file").place()))?;
                (Origin::File, path.display().to_string())
            }
            _ => return Err(body.error("`apply` needs exactly one of `file` and `manifest`")),
        };
        if batch.objects.is_empty() {
            return Err(body.error(format!("{source} holds no objects")));
        }
        planning.needs().objects.extend(batch.objects.iter().map(|object| object.0.clone()));
        planning.writes(&batch.objects);
        for object in &batch.objects {
            planning.names(&self.cluster, Named::Objects(Selection::of(object)));
            if let ("Namespace", Some(name)) = (object.kind(), object.name()) {
                planning.names(&self.cluster, Named::Namespace(name.into()));
            }
        }
        if self.refused.is_some() {
            planning.decides();
        }
        Ok(Box::new(Applying { cluster: self.cluster, objects: batch.objects, origin, refused: self.refused }))
    }
}

pub struct Applying {
    pub cluster: String,
    pub objects: Vec<Partial>,
    pub origin: Origin,
    pub refused: Option<Refusal>,
}

#[async_trait]
impl Action for Applying {
    async fn run(&self, turn: &Turn) -> Result<String> {
        let vantage = turn.vantage(&self.cluster)?;
        match &self.refused {
            Some(refusal) => writes::apply_refused(&vantage, &self.objects, refusal).await,
            None => writes::apply(&vantage, &turn.events, &self.objects, self.origin).await,
        }
    }
}
