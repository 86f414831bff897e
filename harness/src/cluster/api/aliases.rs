//! Resolves a short name or a plural, as kubectl takes it, to a kind, through the cluster's API discovery.

use serde_json::Value;

use super::{Api, ApiResult, Unreachable};
use crate::error::nearest;
use crate::host::lock;
use crate::json::{items, text};
use crate::spec::{KindAliases, KindName};

/// Aggregated discovery lists every group in one response. Kubernetes 1.29 has only its beta version.
const ACCEPT: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                      application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

pub enum KindLookup {
    Found(KindName),
    /// The full names of the kinds that have this name.
    Ambiguous(Vec<String>),
    /// The served name that is closest to it, if any is close.
    NotServed(Option<String>),
}

impl Api {
    /// Also finds a kind that the cluster served earlier in this run.
    pub async fn kind_named(&self, written: &str) -> ApiResult<KindLookup> {
        if let Some(name) = lock(&self.aliases).get(written) {
            return Ok(KindLookup::Found(name.clone()));
        }
        let mut kinds = self.discover_aliases("/api").await?;
        kinds.extend(self.discover_aliases("/apis").await?);
        let lookup = match look_up(written, &kinds) {
            KindLookup::NotServed(close) => match look_up(written, &self.remembered_kinds()) {
                KindLookup::NotServed(_) => KindLookup::NotServed(close),
                removed => removed,
            },
            served => served,
        };
        if let KindLookup::Found(name) = &lookup {
            lock(&self.aliases).insert(written.into(), name.clone());
        }
        Ok(lookup)
    }

    /// Makes the next lookup ask the cluster again, which may serve the kind in another version by then.
    pub fn forget_kind_named(&self, written: &str) {
        lock(&self.aliases).remove(written);
    }

    async fn discover_aliases(&self, path: &str) -> ApiResult<Vec<KindAliases>> {
        let request = || http::Request::get(path).header(http::header::ACCEPT, ACCEPT).body(Vec::new());
        let send =
            |client: kube::Client| async move { client.request_text(request().map_err(kube::Error::HttpError)?).await };
        let groups: Value = serde_json::from_str(&self.call(send).await?).map_err(Unreachable::InvalidJson)?;
        Ok(items(&groups["items"]).iter().flat_map(kinds_in).collect())
    }

    fn remembered_kinds(&self) -> Vec<KindAliases> {
        let served = lock(&self.served);
        let aliases = served.values().map(|resource| KindAliases {
            name: KindName { api_version: resource.names.api_version.clone(), kind: resource.names.kind.clone() },
            plural: resource.names.plural.clone(),
            others: Vec::new(),
        });
        aliases.collect()
    }
}

/// The kinds of an API group, with the versions in the server's order of preference.
fn kinds_in(group: &Value) -> Vec<KindAliases> {
    let mut kinds = Vec::new();
    for version in items(&group["versions"]) {
        let api_version = format!("{}/{}", text(&group["metadata"]["name"]), text(&version["version"]));
        for resource in items(&version["resources"]) {
            let others = items(&resource["shortNames"]).iter().chain([&resource["singularResource"]]);
            kinds.push(KindAliases {
                name: KindName {
                    api_version: api_version.trim_start_matches('/').into(),
                    kind: text(&resource["responseKind"]["kind"]).into(),
                },
                plural: text(&resource["resource"]).into(),
                others: others.map(|name| text(name).into()).collect(),
            });
        }
    }
    kinds
}

fn look_up(written: &str, kinds: &[KindAliases]) -> KindLookup {
    let named: Vec<&KindAliases> = kinds.iter().filter(|kind| kind.is_named(written)).collect();
    let full_names: indexmap::IndexSet<String> = named.iter().map(|kind| kind.full_name()).collect();
    match named.first() {
        Some(first) if full_names.len() == 1 => KindLookup::Found(first.name.clone()),
        Some(_) => KindLookup::Ambiguous(full_names.into_iter().collect()),
        None => {
            let names = kinds.iter().flat_map(|kind| kind.names().chain([kind.full_name()]));
            KindLookup::NotServed(nearest(written, names))
        }
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case("wg", "a.io/v2")]
    #[case("widget.v1.a.io", "a.io/v1")]
    #[case("widgets.b", "b.io/v1")]
    #[case("Widget", "widgets.a.io or widgets.b.io")]
    #[case("widgte", "not served, near widget")]
    fn a_name_resolves_to_the_preferred_version_of_one_group(#[case] written: &str, #[case] expected: &str) {
        let version = |version: &str, short_names: Value| {
            let resource =
                json!({"resource": "widgets", "responseKind": {"kind": "Widget"}, "shortNames": short_names});
            json!({"version": version, "resources": [resource]})
        };
        let groups = [
            json!({"metadata": {"name": "a.io"}, "versions": [version("v2", json!(["wg"])), version("v1", json!(["wg"]))]}),
            json!({"metadata": {"name": "b.io"}, "versions": [version("v1", json!([]))]}),
        ];
        let found = match look_up(written, &Vec::from_iter(groups.iter().flat_map(kinds_in))) {
            KindLookup::Found(name) => name.api_version,
            KindLookup::Ambiguous(names) => names.join(" or "),
            KindLookup::NotServed(close) => format!("not served, near {}", close.unwrap()),
        };
        assert_eq!(found, expected);
    }
}
