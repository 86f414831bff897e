//! `commit` adds a commit to a git repository that is served in a cluster. The first commit starts the server.

mod repository;
mod server;

use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Action, Changes, Effects, Output, PrepareContext, Role, Skip, directory};
use crate::error::{Error, Result};
use crate::host::{blocking, sha256};
use crate::json::as_text;
use crate::params::{Expander, Validator};
use crate::runtime::StepContext;
use crate::spec::{Capability, GIT_SERVER_IMAGE, Located, names};
use repository::{DEFAULT_BRANCH, NewCommit, is_valid_path};
use server::GitServer;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Commit {
    cluster: String,
    /// The repository's name. Pods find it at `http://NAME.git.svc/NAME.git`.
    repository: String,
    /// A directory whose files are added at the root of the repository.
    dir: Option<PathBuf>,
    /// The content of files, by path: text, or an object.
    #[serde(default)]
    #[schemars(!default)]
    files: BTreeMap<String, Value>,
    /// Files and directories to delete.
    #[serde(default)]
    remove: Vec<String>,
    /// By default `main`. A new branch starts at `main`.
    branch: Option<String>,
    /// Creates or moves this tag.
    tag: Option<String>,
    message: Option<String>,
    /// The name of a param that gets the commit's ID.
    #[serde(rename = "as")]
    name: Option<String>,
    /// Set by `prepare`: all files to write, and the reference of the server's image.
    #[serde(skip)]
    contents: BTreeMap<String, Vec<u8>>,
    #[serde(skip)]
    image: String,
}

#[async_trait]
impl Action for Commit {
    fn validate(&mut self, validator: &mut Validator) -> Result<()> {
        let name = &self.repository;
        // A Service is named like a namespace, but cannot start with a digit.
        if names::namespace(name).is_err() || name.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(
                validator.error(format!("`{name}` cannot name a Service: use lower-case letters, digits and `-`"))
            );
        }
        let is_ref =
            |name: &str| is_valid_path(name) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./+".contains(c));
        match self.branch.iter().chain(&self.tag).find(|name| !is_ref(name)) {
            Some(name) => Err(validator.error(format!("`{name}` is not the name of a branch or a tag"))),
            None => Ok(()),
        }
    }

    fn subject(&self) -> String {
        format!("to {} on {}", self.repository, self.cluster)
    }

    fn prepare(&mut self, context: &mut PrepareContext) -> Result<()> {
        let body = context.body.clone();
        if let Some(dir) = self.dir.as_ref().map(|dir| body.dir().join(dir)) {
            context.reads(dir.clone());
            self.contents = context
                .expand(|expander| read_directory(&dir, expander))
                .map_err(|error| error.within(body.place()))?;
        }
        for (path, content) in &self.files {
            let text = match content {
                Value::Null => {
                    return Err(body
                        .at("files")
                        .at(path)
                        .error("this file has no content; to delete it, use `remove`"));
                }
                // JSON is also YAML.
                Value::Object(_) | Value::Array(_) => format!("{content:#}\n"),
                _ => scalar_text(content, &body.at("files").at(path)),
            };
            self.contents.insert(path.clone(), text.into());
        }
        if let Some(path) = self.contents.keys().chain(&self.remove).find(|path| !is_valid_path(path)) {
            return Err(body.error(format!("`{path}` is not a path in a repository; write it like `apps/web.yaml`")));
        }
        if self.contents.is_empty() && self.remove.is_empty() {
            return Err(body.error("the commit has no files; give `dir`, `files` or `remove`"));
        }
        let image = format!("${{images.{GIT_SERVER_IMAGE}}}");
        self.image = context.expand(|expander| expander.images_only(&image).map_err(Error::input))?;
        Ok(())
    }

    fn effects(&self) -> Effects {
        Effects {
            capability: Some(Capability::Pods),
            programs: vec!["git"],
            saves: self.name.clone(),
            sent: self.files.values().cloned().collect(),
            installed: self
                .contents
                .iter()
                .map(|(path, content)| format!("{path} {}", sha256(content)).into())
                .collect(),
            ..Effects::new(Role::Support, Changes::Clusters, Skip::Allowed).on([&self.cluster])
        }
    }

    async fn run(&self, step: &StepContext) -> Result<Output> {
        let server = GitServer { observer: step.cluster_observer(&self.cluster)?, repository: &self.repository };
        let commit = NewCommit {
            branch: self.branch.as_deref().unwrap_or(DEFAULT_BRANCH).into(),
            tag: self.tag.clone(),
            message: self.message.as_deref().unwrap_or("Change files").into(),
            files: self.contents.clone(),
            remove: self.remove.clone(),
        };
        let refs = Vec::from_iter(
            [format!("refs/heads/{}", commit.branch)]
                .into_iter()
                .chain(self.tag.iter().map(|tag| format!("refs/tags/{tag}"))),
        );
        let _lock = server.observer.committing.lock().await;
        let earlier = server.bundle().await?;
        let committed = blocking(move || commit.add_to(earlier.as_deref())).await?;
        server.serve(step, &committed.bundle, &committed.id, &refs, &self.image).await?;
        let message = format!("{} has commit {}", server.url(), committed.id);
        Ok(Output { saved: self.name.clone().map(|name| (name, committed.id.into())), ..message.into() })
    }
}

/// A number keeps the spelling that it has in the step.
fn scalar_text(expanded: &Value, source: &Located) -> String {
    if source.value() == expanded { source.spelled().text() } else { as_text(expanded) }
}

fn read_directory(dir: &std::path::Path, expander: &mut Expander) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut contents = BTreeMap::new();
    for file in directory::files_in(dir) {
        let file = file?;
        let path = file.strip_prefix(dir).unwrap_or(&file).to_string_lossy().into_owned();
        contents.insert(path, directory::content(&file, expander)?);
    }
    Ok(contents)
}
