//! Describes a request as RBAC does, by verb, resource, namespace and name. These all come from the method and the URL.

use std::net::SocketAddr;

use http::{Method, Uri};
use percent_encoding::percent_decode_str;

use super::user::User;

/// Who sent a request, and what it asks for.
#[derive(Clone)]
pub struct RequestInfo {
    pub user: User,
    pub agent: String,
    pub peer: SocketAddr,
    pub target: Target,
}

impl RequestInfo {
    pub fn program(&self) -> &str {
        crate::protocol::program_of(&self.agent)
    }

    pub fn client(&self) -> Client {
        Client { user: self.user.name.clone(), program: self.program().into() }
    }

    pub fn has_client_of(&self, other: &Self) -> bool {
        self.user.name == other.user.name && self.program() == other.program()
    }
}

/// One program of one user.
#[derive(PartialEq, Eq, Hash)]
pub struct Client {
    user: String,
    program: String,
}

/// What a request asks for. A field that does not apply is empty.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub verb: String,
    /// Includes the subresource, as in `pods/status`. A discovery request has no resource, and its path goes into `name`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    /// Whether this is a watch that replaces a list, by starting with an event for each existing object.
    pub is_streaming_list: bool,
    /// The `resourceVersion` parameter of a list or a watch.
    pub from_version: Option<u64>,
    /// Whether the body names the resource version that the object must have.
    pub has_precondition: bool,
}

impl Target {
    pub fn of(method: &Method, uri: &Uri) -> Self {
        let path = percent_decode_str(uri.path()).decode_utf8_lossy();
        let segments: Vec<&str> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = &segments[..] else {
            return Self::without_resource(method, &path);
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            _ => ("", rest),
        };
        let (resource, name) = match rest {
            [] => return Self::without_resource(method, &path),
            [resource] => ((*resource).to_owned(), None),
            [resource, name] => ((*resource).to_owned(), Some((*name).to_owned())),
            [resource, name, subresource, ..] => (format!("{resource}/{subresource}"), Some((*name).to_owned())),
        };
        let is_set = |flag: &str| parameter(uri, flag).is_some_and(|value| !["false", "0"].contains(&value.as_str()));
        let verb = match (method.as_str(), &name) {
            ("POST", _) => "create",
            ("PUT", _) => "update",
            ("PATCH", _) => "patch",
            ("DELETE", Some(_)) => "delete",
            ("DELETE", None) => "deletecollection",
            (_, Some(_)) => "get",
            (_, None) if is_set("watch") => "watch",
            (_, None) => "list",
        };
        let name = name.or_else(|| selected_name(uri)).unwrap_or_default();
        Self {
            verb: verb.into(),
            resource,
            namespace: namespace.into(),
            name,
            is_streaming_list: is_set("sendInitialEvents"),
            from_version: parameter(uri, "resourceVersion").and_then(|version| version.parse().ok()),
            has_precondition: false,
        }
    }

    fn without_resource(method: &Method, path: &str) -> Self {
        Self { verb: method.as_str().to_lowercase(), name: path.into(), ..Self::default() }
    }

    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str())
    }

    pub fn has_name_in_body(&self) -> bool {
        self.verb == "create" && self.name.is_empty()
    }

    pub fn is_update(&self) -> bool {
        ["update", "patch"].contains(&self.verb.as_str())
    }

    /// Only such a list may be answered from the cache of an API server that has fallen behind.
    pub fn accepts_a_stale_list(&self) -> bool {
        self.verb == "list" && self.from_version == Some(0)
    }

    /// The resource without its subresource.
    pub fn plural(&self) -> &str {
        self.resource.split('/').next().unwrap_or_default()
    }

    pub fn has_object_of(&self, other: &Self) -> bool {
        (self.plural(), &self.namespace, &self.name) == (other.plural(), &other.namespace, &other.name)
    }
}

/// The same list, but of the objects as they were at `version`.
pub fn list_at_version(uri: &Uri, version: u64) -> Result<Uri, http::uri::InvalidUri> {
    let others = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
        .filter(|(key, _)| !key.starts_with("resourceVersion"));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
    format!("{}?{query}&resourceVersion={version}&resourceVersionMatch=Exact", uri.path()).parse()
}

fn parameter(uri: &Uri, name: &str) -> Option<String> {
    let (_, value) = form_urlencoded::parse(uri.query()?.as_bytes()).find(|(key, _)| key == name)?;
    Some(value.into())
}

fn selected_name(uri: &Uri) -> Option<String> {
    let selector = parameter(uri, "fieldSelector")?;
    let name = selector.split(',').find_map(|term| term.strip_prefix("metadata.name="))?;
    Some(name.trim_start_matches('=').into())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[test]
    fn a_stale_list_keeps_its_selectors() {
        let uri = "/api/v1/pods?labelSelector=a%3Db&resourceVersion=0&resourceVersionMatch=NotOlderThan";
        assert_eq!(
            list_at_version(&uri.parse().unwrap(), 7).unwrap(),
            "/api/v1/pods?labelSelector=a%3Db&resourceVersion=7&resourceVersionMatch=Exact"
        );
    }

    #[rstest]
    #[case("GET /api/v1/namespaces/a/pods/b", "get pods a b")]
    #[case("GET /api/v1/namespaces/a/pods/b/proxy/c/d", "get pods/proxy a b")]
    #[case("GET /api/v1/namespaces/a", "get namespaces  a")]
    #[case("PUT /api/v1/namespaces/a/finalize", "update namespaces/finalize  a")]
    #[case("GET /api/v1/namespaces?watch=false", "list namespaces  ")]
    #[case("GET /apis/g/v1/things?&watch=1&fieldSelector=a%3Db%2Cmetadata.name%3D%3Dc", "watch things  c")]
    #[case("PATCH /apis/g/v1/roles/system%3Aa/status", "patch roles/status  system:a")]
    #[case("POST /apis/g/v1/namespaces/a/things/", "create things a ")]
    #[case("DELETE /apis/g/v1/namespaces/a/things", "deletecollection things a ")]
    #[case("GET /apis/g/v1", "get   /apis/g/v1")]
    #[case("GET /", "get   /")]
    fn the_url_gives_verb_resource_namespace_and_name(#[case] request: &str, #[case] expected: &str) {
        let (method, uri) = request.split_once(' ').unwrap();
        let Target { verb, resource, namespace, name, .. } =
            Target::of(&method.parse().unwrap(), &uri.parse().unwrap());
        assert_eq!([verb, resource, namespace, name].join(" "), expected);
    }
}
