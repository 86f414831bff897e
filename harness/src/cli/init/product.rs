//! Renders a product's chart, kustomization or manifests, and finds its images, workloads and certificates.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use indexmap::IndexMap;
use serde_json::Value;

use crate::actions::ManifestObjects;
use crate::actions::manifest_source::{self, ManifestText};
use crate::error::{Error, Result};
use crate::json::{items, text};
use crate::spec::{Located, PartialObject, repository};

const WORKLOAD_KINDS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];
/// Programs that only start the product's own.
const LAUNCHERS: [&str; 6] = ["sh", "bash", "ash", "env", "tini", "dumb-init"];
/// Helm's limit for the name of a release.
const MAX_NAME_LENGTH: usize = 53;

#[derive(Clone, Copy, PartialEq)]
pub enum SourceKind {
    Chart,
    Kustomization,
    Manifests,
}

pub struct Product {
    pub name: String,
    pub source_kind: SourceKind,
    pub objects: Vec<PartialObject>,
    /// By their names in the stack.
    pub images: IndexMap<String, ProductImage>,
}

pub struct ProductImage {
    pub reference: String,
    /// The program that a container starts, which is where a binary has to go.
    pub path: Option<String>,
}

impl Product {
    pub fn read(source: &Path, name: Option<&str>) -> Result<Self> {
        let source_kind = match source {
            _ if source.join("Chart.yaml").is_file() => SourceKind::Chart,
            _ if manifest_source::is_kustomization(source) => SourceKind::Kustomization,
            _ => SourceKind::Manifests,
        };
        let name = match name {
            Some(name) if as_name(name) == name => name.to_owned(),
            Some(name) => {
                return Err(Error::input(format!("--name: `{name}` cannot name a namespace; try `{}`", as_name(name))));
            }
            None if source_kind == SourceKind::Chart => {
                as_name(text(&Located::read_one(&source.join("Chart.yaml"))?.value()["name"]))
            }
            None => {
                as_name(&std::env::current_dir().unwrap_or_default().file_name().unwrap_or_default().to_string_lossy())
            }
        };
        let mut manifests = ManifestObjects::new(None);
        for ManifestText { name, text } in render(source, source_kind, &name)? {
            for document in Located::parse_manifests(&name, text)? {
                manifests.add(document.value().clone(), &document)?;
            }
        }
        if manifests.objects.is_empty() {
            return Err(Error::input(format!(
                "{} has no Chart.yaml, no kustomization.yaml and no manifests; subdirectories are not searched",
                source.display()
            )));
        }
        let images = images_of(&manifests.objects)?;
        Ok(Self { name, source_kind, objects: manifests.objects, images })
    }

    pub fn namespace_of<'a>(&'a self, object: &'a PartialObject) -> &'a str {
        object.namespace().unwrap_or(if self.source_kind == SourceKind::Chart { &self.name } else { "default" })
    }

    /// The namespaces that objects name, and that nothing creates.
    pub fn missing_namespaces(&self) -> BTreeSet<&str> {
        let created = self.objects.iter().filter(|object| object.kind() == "Namespace").filter_map(PartialObject::name);
        let by_helm = (self.source_kind == SourceKind::Chart).then_some(self.name.as_str());
        let existing: Vec<&str> = created.chain(by_helm).chain(["default", "kube-system"]).collect();
        self.objects.iter().filter_map(PartialObject::namespace).filter(|name| !existing.contains(name)).collect()
    }

    /// The workloads that should have a pod.
    pub fn workloads(&self) -> impl Iterator<Item = &PartialObject> {
        let runs = |object: &&PartialObject| object.group() == "apps" && object.0["spec"]["replicas"] != 0;
        self.objects.iter().filter(|object| WORKLOAD_KINDS.contains(&object.kind())).filter(runs)
    }

    /// The objects for cert-manager, unless the product includes cert-manager.
    pub fn cert_manager_objects(&self) -> impl Iterator<Item = &PartialObject> {
        let is_included = self.objects.iter().any(|object| object.name() == Some("certificates.cert-manager.io"));
        self.objects.iter().filter(move |object| !is_included && object.group() == "cert-manager.io")
    }
}

fn render(source: &Path, kind: SourceKind, name: &str) -> Result<Vec<ManifestText>> {
    match kind {
        SourceKind::Manifests => manifest_source::read_files(source),
        SourceKind::Kustomization => Ok(vec![manifest_source::build_kustomization(source, None)?]),
        SourceKind::Chart => {
            let mut helm = Command::new("helm");
            helm.args(["template", "--skip-tests", "--include-crds", "--namespace", name, "--", name]).arg(source);
            Ok(vec![manifest_source::printed_by(&mut helm, format!("the output of chart {}", source.display()))?])
        }
    }
}

fn images_of(objects: &[PartialObject]) -> Result<IndexMap<String, ProductImage>> {
    let mut images: IndexMap<String, ProductImage> = IndexMap::new();
    for container in objects.iter().flat_map(|object| containers_in(&object.0)) {
        let reference = text(&container["image"]);
        match images.values().find(|known| repository(&known.reference) == repository(reference)) {
            Some(known) if known.reference == reference => continue,
            Some(known) => {
                let known = &known.reference;
                return Err(Error::input(format!(
                    "the manifests use both {known} and {reference}; use one version of that image"
                )));
            }
            None => {}
        }
        let base = as_name(repository(reference).rsplit('/').next().unwrap_or_default());
        let mut names = [base.clone()].into_iter().chain((2..).map(|number| format!("{base}-{number}")));
        let name = names.find(|name| !images.contains_key(name)).unwrap_or_default();
        let path = container["command"][0].as_str().filter(|program| is_path_of_a_product(program)).map(Into::into);
        images.insert(name, ProductImage { reference: reference.into(), path });
    }
    Ok(images)
}

fn is_path_of_a_product(program: &str) -> bool {
    program.starts_with('/')
        && !program.ends_with(".sh")
        && !LAUNCHERS.contains(&program.rsplit('/').next().unwrap_or_default())
}

fn containers_in(value: &Value) -> Vec<&Value> {
    let own = ["containers", "initContainers"].into_iter().flat_map(|key| items(&value[key]));
    let inner = value.as_object().into_iter().flat_map(|fields| fields.values()).flat_map(containers_in);
    own.filter(|container| container["image"].is_string()).chain(inner).collect()
}

/// Turns `text` into a name that is valid for a stack, an image, a namespace and a release.
fn as_name(text: &str) -> String {
    let mut name = text.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    name.truncate(MAX_NAME_LENGTH);
    Some(name.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("product").into()
}
