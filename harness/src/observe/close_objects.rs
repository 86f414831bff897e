//! Looks beyond an empty selection for the object that it was probably meant to select.
//!
//! It reads only metadata, and keeps nothing but a description of that one object: the others are not the run's.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use super::collection::Selected;
use super::feed::{Collection, Feed, Recovery};
use super::{ClusterObserver, SharedCheckState};
use crate::host::lock;
use crate::json::text;
use crate::spec::Selection;
use crate::verdict::{Change, CloseObject, close_namespace, close_object};

/// What the objects of a change show about a selection.
enum Finding {
    Selected,
    Close(CloseObject),
    Nothing,
}

impl Finding {
    fn of(selection: &Selection, change: &Change) -> Self {
        if change.objects().iter().any(|object| selection.selects(object)) {
            return Self::Selected;
        }
        change.objects().iter().find_map(|object| close_object(selection, object)).map_or(Self::Nothing, Self::Close)
    }
}

/// Describes an object that `selection` just misses now, if it selects none.
pub async fn find_close_object(cluster_observer: &Arc<ClusterObserver>, selection: &Selection) -> Option<String> {
    match first_look(cluster_observer, selection).await {
        (Finding::Close(close), _) => Some(close.description),
        _ => None,
    }
}

/// Tells `check_state` of a close object that exists now, or at any time until the returned task is dropped.
pub async fn watch(
    cluster_observer: Arc<ClusterObserver>,
    selection: Selection,
    check_state: SharedCheckState,
) -> AbortOnDropHandle<()> {
    let (mut finding, mut feed) = first_look(&cluster_observer, &selection).await;
    let cluster = cluster_observer.cluster.name.clone();
    // Before the task starts, because a short window may end at once.
    if let Finding::Close(close) = &finding {
        lock(&check_state).note_close_object(&cluster, &selection, close);
    }
    AbortOnDropHandle::new(tokio::spawn(async move {
        while matches!(finding, Finding::Nothing) {
            finding = match feed.next().await {
                Change::Refused(_) | Change::Forbidden(_) => return,
                change => Finding::of(&selection, &change),
            };
        }
        if let Finding::Close(close) = &finding {
            lock(&check_state).note_close_object(&cluster, &selection, close);
        }
    }))
}

async fn first_look(cluster_observer: &Arc<ClusterObserver>, selection: &Selection) -> (Finding, Feed) {
    let whole_kind = Selection::all(&selection.api_version, &selection.kind);
    let (mut change, mut feed) = first_answer(cluster_observer, whole_kind.clone()).await;
    // The user may have rights in the one namespace only.
    if matches!(change, Change::Forbidden(_)) {
        (change, feed) =
            first_answer(cluster_observer, Selection { namespace: selection.namespace.clone(), ..whole_kind }).await;
    }
    match (Finding::of(selection, &change), &selection.namespace) {
        (Finding::Nothing, Some(namespace)) => {
            (misspelt_namespace(cluster_observer, namespace).await.map_or(Finding::Nothing, Finding::Close), feed)
        }
        (finding, _) => (finding, feed),
    }
}

async fn first_answer(cluster_observer: &Arc<ClusterObserver>, selection: Selection) -> (Change, Feed) {
    let mut feed = Feed::start(metadata_of(cluster_observer, selection), Recovery::Relist);
    loop {
        match feed.next().await {
            Change::Served(_) => {}
            change => return (change, feed),
        }
    }
}

async fn misspelt_namespace(cluster_observer: &Arc<ClusterObserver>, wanted: &str) -> Option<CloseObject> {
    let listing = metadata_of(cluster_observer, Selection::all("v1", "Namespace")).list().await.ok()?;
    close_namespace(wanted, &Vec::from_iter(listing.objects.iter().map(|object| text(&object["metadata"]["name"]))))
}

fn metadata_of(cluster_observer: &Arc<ClusterObserver>, selection: Selection) -> Selected {
    Selected { metadata_only: true, ..cluster_observer.selected(selection) }
}
