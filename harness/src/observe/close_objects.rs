//! Searches outside an empty selection for the object that it was probably meant to select.
//!
//! The search reads only metadata. It keeps only a description of that one object, because the other objects do not
//! belong to the run.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use super::collection::ApiCollection;
use super::watcher::{Collection, Recovery, Watcher};
use super::{ClusterObserver, SharedCheckState};
use crate::host::lock;
use crate::json::text;
use crate::spec::Selection;
use crate::verdict::{Change, CloseObject, close_namespace, close_object};

/// How the objects in a change relate to a selection.
enum SelectionMatch {
    IsSelected,
    Close(CloseObject),
    Nothing,
}

impl SelectionMatch {
    fn of(selection: &Selection, change: &Change) -> Self {
        if change.objects().iter().any(|object| selection.selects(object)) {
            return Self::IsSelected;
        }
        change.objects().iter().find_map(|object| close_object(selection, object)).map_or(Self::Nothing, Self::Close)
    }
}

/// Describes an object that `selection` narrowly misses now, if it selects none.
pub async fn find_close_object(observer: &Arc<ClusterObserver>, selection: &Selection) -> Option<String> {
    match first_search(observer, selection).await {
        (SelectionMatch::Close(close), _) => Some(close.description),
        _ => None,
    }
}

/// Reports a close object to `check_state` if one exists now, or appears before the returned task is dropped.
pub async fn watch(
    observer: Arc<ClusterObserver>,
    selection: Selection,
    check_state: SharedCheckState,
) -> AbortOnDropHandle<()> {
    let (mut found, mut watcher) = first_search(&observer, &selection).await;
    let cluster = observer.cluster.name.clone();
    // Report it before the task starts, because a short window may end at once.
    if let SelectionMatch::Close(close) = &found {
        lock(&check_state).note_close_object(&cluster, &selection, close);
    }
    AbortOnDropHandle::new(tokio::spawn(async move {
        while matches!(found, SelectionMatch::Nothing) {
            found = match watcher.next().await {
                Change::Refused(_) | Change::Forbidden(_) => return,
                change => SelectionMatch::of(&selection, &change),
            };
        }
        if let SelectionMatch::Close(close) = &found {
            lock(&check_state).note_close_object(&cluster, &selection, close);
        }
    }))
}

async fn first_search(observer: &Arc<ClusterObserver>, selection: &Selection) -> (SelectionMatch, Watcher) {
    let whole_kind = Selection::all(&selection.api_version, &selection.kind);
    let (mut change, mut watcher) = first_response(observer, whole_kind.clone()).await;
    // The user may have RBAC rights in that one namespace only.
    if matches!(change, Change::Forbidden(_)) {
        (change, watcher) =
            first_response(observer, Selection { namespace: selection.namespace.clone(), ..whole_kind }).await;
    }
    match (SelectionMatch::of(selection, &change), &selection.namespace) {
        (SelectionMatch::Nothing, Some(namespace)) => (
            misspelt_namespace(observer, namespace).await.map_or(SelectionMatch::Nothing, SelectionMatch::Close),
            watcher,
        ),
        (found, _) => (found, watcher),
    }
}

async fn first_response(observer: &Arc<ClusterObserver>, selection: Selection) -> (Change, Watcher) {
    let mut watcher = Watcher::start(metadata_of(observer, selection), Recovery::Relist);
    loop {
        match watcher.next().await {
            Change::Served(_) => {}
            change => return (change, watcher),
        }
    }
}

async fn misspelt_namespace(observer: &Arc<ClusterObserver>, wanted: &str) -> Option<CloseObject> {
    let listing = metadata_of(observer, Selection::all("v1", "Namespace")).list().await.ok()?;
    close_namespace(wanted, &Vec::from_iter(listing.objects.iter().map(|object| text(&object["metadata"]["name"]))))
}

fn metadata_of(observer: &Arc<ClusterObserver>, selection: Selection) -> ApiCollection {
    ApiCollection { metadata_only: true, ..observer.collection(selection) }
}
