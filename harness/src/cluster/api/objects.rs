//! Reads and writes the objects of one kind as plain JSON.
//!
//! kube builds the requests. Responses are not parsed as `DynamicObject`, because its typed `metadata` would hide from
//! a check what the server really sent.

use futures::{Stream, TryStreamExt};
use http::header::{CONTENT_TYPE, HeaderValue};
use kube::Resource as _;
use kube::api::{DeleteParams, GetParams, ListParams, LogParams, Patch, PatchParams, PostParams, WatchParams};
use kube::core::{DynamicObject, Request};
use serde_json::Value;
use tokio::io::AsyncBufReadExt;
use tokio_stream::wrappers::SplitStream;
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::{Api, ApiResult, Resource, Unreachable};
use crate::json::{take_items, text};

/// The manager of the fields that hubspoke writes.
pub const FIELD_MANAGER: &str = "hubspoke";

const PAGE_SIZE: u32 = 500;

type BuiltRequest = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// How the server reads a patch. The names are those of `kubectl patch --type`.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PatchType {
    Merge,
    Strategic,
    Json,
}

impl PatchType {
    fn content_type(self) -> &'static str {
        match self {
            Self::Merge => "application/merge-patch+json",
            Self::Strategic => "application/strategic-merge-patch+json",
            Self::Json => "application/json-patch+json",
        }
    }
}

/// A client for the objects of one kind, in one namespace or in all of them.
pub struct ObjectClient {
    api: Api,
    requests: Request,
    /// Whether lists and watches return only `metadata`.
    metadata_only: bool,
}

impl Api {
    /// A client for one namespace, or for all if `namespace` is `None`. A cluster-scoped kind ignores `namespace`.
    pub fn objects(&self, resource: &Resource, namespace: Option<&str>) -> ObjectClient {
        let namespace = namespace.filter(|_| resource.namespaced);
        ObjectClient {
            api: self.clone(),
            requests: Request::new(DynamicObject::url_path(&resource.names, namespace)),
            metadata_only: false,
        }
    }

    /// A client for the namespace of `object`, or for the [default namespace](Self::default_namespace) if it has none.
    pub fn objects_in_namespace_of(&self, resource: &Resource, object: &Value) -> ObjectClient {
        self.objects(resource, Some(object["metadata"]["namespace"].as_str().unwrap_or(&self.default_namespace())))
    }
}

impl ObjectClient {
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    pub async fn get(&self, name: &str) -> ApiResult<Value> {
        self.json(|| self.requests.get(name, &GetParams::default())).await
    }

    /// The whole list, with its resource version.
    pub async fn list(&self, params: &ListParams) -> ApiResult<Value> {
        let list = if self.metadata_only { Request::list_metadata } else { Request::list };
        self.json(|| list(&self.requests, params)).await
    }

    /// Calls `each` for every object, and holds only one page of objects in memory at a time.
    pub async fn each(&self, params: &ListParams, mut each: impl FnMut(Value)) -> ApiResult<()> {
        let mut params = params.clone().limit(PAGE_SIZE);
        loop {
            let mut page = self.list(&params).await?;
            take_items(&mut page).into_iter().for_each(&mut each);
            match text(&page["metadata"]["continue"]) {
                "" => return Ok(()),
                token => params = params.continue_token(token),
            }
        }
    }

    /// Creates an object with strict field validation, so that an unknown field is an error.
    pub async fn create_strictly(&self, object: &Value) -> ApiResult<Value> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        let request = || {
            let mut request = self.requests.create(&params, object.to_string().into_bytes())?;
            // kube has this option for patches only.
            let strict = format!("{}&fieldValidation=Strict", request.uri()).parse::<http::Uri>();
            *request.uri_mut() = strict.map_err(|error| kube::core::request::Error::BuildRequest(error.into()))?;
            Ok(request)
        };
        self.json(request).await
    }

    /// Server-side apply, which takes over the fields of other managers.
    pub async fn apply(&self, name: &str, object: &Value) -> ApiResult<Value> {
        self.json(|| self.requests.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(object))).await
    }

    pub async fn merge(
        &self,
        name: &str,
        subresource: Option<&str>,
        params: &PatchParams,
        patch: &Value,
    ) -> ApiResult<Value> {
        self.patch(name, subresource, params, PatchType::Merge, patch).await
    }

    pub async fn patch(
        &self,
        name: &str,
        subresource: Option<&str>,
        params: &PatchParams,
        patch_type: PatchType,
        patch: &Value,
    ) -> ApiResult<Value> {
        let request = || {
            let body = Patch::Merge(patch);
            let mut request = match subresource {
                Some(subresource) => self.requests.patch_subresource(&super::escape(subresource), name, params, &body),
                None => self.requests.patch(name, params, &body),
            }?;
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(patch_type.content_type()));
            Ok(request)
        };
        self.json(request).await
    }

    pub async fn replace_subresource(&self, name: &str, subresource: &str, object: &Value) -> ApiResult<Value> {
        let body = || object.to_string().into_bytes();
        self.json(|| self.requests.replace_subresource(subresource, name, &PostParams::default(), body())).await
    }

    pub async fn delete(&self, name: &str, params: &DeleteParams) -> ApiResult<()> {
        self.json(|| self.requests.delete(name, params)).await?;
        Ok(())
    }

    /// Streams one line of JSON for each event after the resource version `version`.
    pub async fn watch(
        &self,
        params: &WatchParams,
        version: &str,
    ) -> ApiResult<impl Stream<Item = ApiResult<String>> + use<>> {
        let watch = if self.metadata_only { Request::watch_metadata } else { Request::watch };
        self.lines(&|| watch(&self.requests, params, version)).await
    }

    /// The lines of a pod's log.
    pub async fn log(&self, pod: &str, params: &LogParams) -> ApiResult<impl Stream<Item = ApiResult<String>> + use<>> {
        self.lines(&|| self.requests.logs(pod, params)).await
    }

    async fn json(&self, request: impl Fn() -> BuiltRequest) -> ApiResult<Value> {
        let request = &request;
        let send = |client: kube::Client| async move { client.request_text(logged(request())?).await };
        let text = self.api.call(send).await?;
        Ok(serde_json::from_str(&text).map_err(Unreachable::InvalidJson)?)
    }

    async fn lines(
        &self,
        request: &(dyn Fn() -> BuiltRequest + Sync),
    ) -> ApiResult<impl Stream<Item = ApiResult<String>> + use<>> {
        let open = |client: kube::Client| async move { client.request_stream(logged(request())?).await };
        let body = self.api.call(open).await?;
        // Not `lines()`, which ends at the first byte of a log that is not UTF-8.
        let lines = SplitStream::new(body.compat().split(b'\n'));
        Ok(lines
            .map_ok(|line| String::from_utf8_lossy(&line).trim_end_matches('\r').to_owned())
            .map_err(|error| Unreachable::BrokenStream(error).into()))
    }
}

/// Logs a request with its Accept header, which kube's own log omits. Only that header distinguishes a metadata request
/// from a request for whole objects.
fn logged(request: BuiltRequest) -> kube::Result<http::Request<Vec<u8>>> {
    let request = request.map_err(kube::Error::BuildRequest)?;
    tracing::trace!(uri = %request.uri(), accept = ?request.headers().get(http::header::ACCEPT), "requesting");
    Ok(request)
}
