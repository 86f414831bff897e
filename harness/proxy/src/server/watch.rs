//! Applies the rules to one watch. Events may be delayed, but the client gets them whole, in order and without gaps.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures::future::OptionFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use http::StatusCode;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::encoding::Encoding;
use super::request::RequestInfo;
use super::rules::{InjectedRule, Rules};
use crate::protocol::ProxyEffect;

pub struct ProxiedWatch {
    info: RequestInfo,
    encoding: Encoding,
    rules: Arc<Rules>,
    newest_rule: watch::Receiver<usize>,
    /// The serial of the newest rule that has been checked for expiring this watch.
    last_checked: usize,
    /// The API server's response body, or `None` once it has ended.
    server: Option<BoxStream<'static, Bytes>>,
    /// The bytes that the server has sent and the client has not received yet.
    backlog: BytesMut,
    hold: Option<Hold>,
    released: Released,
    /// True during the initial events of a streaming list, which are not changes. The server's first bookmark ends them.
    is_listing: bool,
}

struct Hold {
    rule: Arc<InjectedRule>,
    until: Option<Instant>,
}

/// The first bytes of the backlog, which the rule with this serial has released and must not hold again.
#[derive(Default)]
struct Released {
    serial: usize,
    bytes: usize,
}

impl Hold {
    fn new(rule: Arc<InjectedRule>) -> Self {
        Self { until: rule.hold().time.map(|time| Instant::now() + time), rule }
    }

    fn is_over(&self) -> bool {
        self.rule.lifted.is_cancelled() || self.until.is_some_and(|until| until <= Instant::now())
    }

    async fn end(&self) {
        match self.until {
            Some(until) => drop(self.rule.lifted.run_until_cancelled(sleep_until(until)).await),
            None => self.rule.lifted.cancelled().await,
        }
    }
}

impl ProxiedWatch {
    pub fn new(info: RequestInfo, encoding: Encoding, rules: Arc<Rules>, server: BoxStream<'static, Bytes>) -> Self {
        Self {
            newest_rule: rules.newest.subscribe(),
            last_checked: 0,
            server: Some(server),
            backlog: BytesMut::new(),
            hold: None,
            released: Released::default(),
            is_listing: info.target.is_streaming_list,
            info,
            encoding,
            rules,
        }
    }

    pub fn into_stream(self) -> impl Stream<Item = Bytes> {
        futures::stream::unfold(Some(self), |watch| async {
            let mut watch = watch?;
            match watch.next().await {
                WatchOutput::Event(event) => Some((event, Some(watch))),
                WatchOutput::Expiry => Some((watch.encoding.expiry().into(), None)),
                WatchOutput::End => None,
            }
        })
    }

    async fn next(&mut self) -> WatchOutput {
        loop {
            if self.is_expired() {
                return WatchOutput::Expiry;
            }
            if let Some(Hold { rule, .. }) = self.hold.take_if(|hold| hold.is_over()) {
                if rule.hold().expires {
                    return WatchOutput::Expiry;
                }
                self.released = Released { serial: rule.serial, bytes: self.backlog.len() };
            }
            if self.hold.is_none() {
                match self.encoding.event_length(&self.backlog) {
                    Some(length) => match self.holder_of(&self.backlog[..length]) {
                        Some(rule) => self.hold = Some(Hold::new(rule)),
                        None => return WatchOutput::Event(self.take_event(length)),
                    },
                    None if self.server.is_none() => return WatchOutput::End,
                    None => {}
                }
            }
            self.wait_for_change().await;
        }
    }

    /// Keeps reading during a hold, because the server drops a watch that is not read.
    async fn wait_for_change(&mut self) {
        let (server, hold) = (self.server.as_mut(), self.hold.as_ref());
        tokio::select! {
            Some(chunk) = OptionFuture::from(server.map(StreamExt::next)) => match chunk {
                Some(chunk) => self.backlog.extend_from_slice(&chunk),
                None => self.server = None,
            },
            Some(()) = OptionFuture::from(hold.map(Hold::end)) => {}
            _ = self.newest_rule.changed() => {}
        }
    }

    /// Each rule counts a watch once, whether the rule or the watch came first.
    fn is_expired(&mut self) -> bool {
        let newest = *self.newest_rule.borrow_and_update();
        let unchecked = std::mem::replace(&mut self.last_checked, newest) + 1..=newest;
        if unchecked.is_empty() {
            return false;
        }
        let applies =
            |rule: &InjectedRule| rule.effect() == ProxyEffect::ExpireWatch && unchecked.contains(&rule.serial);
        self.rules.first_to_fire(&self.info, applies).inspect(|rule| rule.record_firing(&self.info)).is_some()
    }

    /// The watch's request, with the name of the object in `event`. Returns `None` for a bookmark, an error or an initial event.
    fn info_for(&self, event: &[u8]) -> Option<RequestInfo> {
        let event = self.encoding.event(event)?;
        let object = event.changed().filter(|_| !self.is_listing)?;
        let mut info = self.info.clone();
        info.target.namespace.clone_from(&object.namespace);
        info.target.name.clone_from(&object.name);
        Some(info)
    }

    fn take_event(&mut self, length: usize) -> Bytes {
        self.released.bytes = self.released.bytes.saturating_sub(length);
        let event = self.backlog.split_to(length).freeze();
        if self.rules.journal.is_recording()
            && let Some(info) = self.info_for(&event)
        {
            self.rules.journal.record(&info, StatusCode::OK.as_u16(), false);
        }
        self.is_listing = self.is_listing && self.encoding.event(&event).is_none_or(|event| event.kind != "BOOKMARK");
        event
    }

    fn holder_of(&self, event: &[u8]) -> Option<Arc<InjectedRule>> {
        if !self.rules.any_is_active() {
            return None;
        }
        let info = self.info_for(event)?;
        let has_released = |rule: &InjectedRule| self.released.bytes > 0 && self.released.serial == rule.serial;
        let applies = |rule: &InjectedRule| rule.effect() == ProxyEffect::HoldWatch && !has_released(rule);
        self.rules.first_to_fire(&info, applies).inspect(|rule| rule.record_firing(&info))
    }
}

enum WatchOutput {
    Event(Bytes),
    Expiry,
    End,
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::channel::mpsc::{UnboundedSender, unbounded};
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use crate::server::rules::tests::{inject, request_info};

    struct WatchFixture {
        encoding: Encoding,
        server: UnboundedSender<Bytes>,
        client: BoxStream<'static, Bytes>,
    }

    impl WatchFixture {
        fn new(encoding: Encoding, rules: &Arc<Rules>) -> Self {
            Self::with_query("watch=1", encoding, rules)
        }

        fn with_query(query: &str, encoding: Encoding, rules: &Arc<Rules>) -> Self {
            let (server, chunks) = unbounded();
            let watch = ProxiedWatch::new(
                request_info("a", &format!("GET /api/v1/configmaps?{query}")),
                encoding,
                rules.clone(),
                chunks.boxed(),
            );
            Self { encoding, server, client: watch.into_stream().fuse().boxed() }
        }

        /// Sends the events in chunks that do not line up with their boundaries.
        fn send(&self, events: &[(&str, &str)]) {
            let stream: Vec<u8> =
                events.iter().flat_map(|(kind, name)| self.encoding.sample_event(kind, name)).collect();
            stream.chunks(3).for_each(|chunk| self.server.unbounded_send(chunk.to_vec().into()).unwrap());
        }

        /// The names of the objects that have arrived since this was last called.
        fn received(&mut self) -> String {
            let mut names = Vec::new();
            while let Some(next) = self.client.next().now_or_never() {
                let Some(event) = next else { return format!("{}.", names.join(" ")) };
                let event = self.encoding.event(&event).unwrap();
                names.push(event.changed().map_or(event.kind.clone(), |object| object.name.clone()));
            }
            names.join(" ")
        }
    }

    #[rstest]
    fn a_hold_delays_all_later_events_and_the_end_of_the_watch(
        #[values(Encoding::Json, Encoding::Protobuf)] encoding: Encoding,
    ) {
        let rules = Arc::default();
        let mut fixture = WatchFixture::new(encoding, &rules);
        let rule = inject(&rules, "hold", json!({"client": "a", "name": "y", "first": 1, "effect": "hold-watch"}));
        fixture.send(&[("ADDED", "x"), ("BOOKMARK", "y"), ("ADDED", "y"), ("DELETED", "x"), ("MODIFIED", "y")]);
        fixture.server.close_channel();
        assert_eq!(fixture.received(), "x BOOKMARK");
        assert_eq!(rule.stats.borrow().firings.len(), 1);
        rule.lifted.cancel();
        assert_eq!(fixture.received(), "y x y.");
    }

    #[rstest]
    #[case(false, "x y")]
    #[case(true, "ERROR.")]
    #[tokio::test(start_paused = true)]
    async fn a_hold_with_a_time_ends_by_itself(#[case] expires: bool, #[case] received: &str) {
        let (rules, time) = (Arc::default(), std::time::Duration::from_secs(5));
        let mut fixture = WatchFixture::new(Encoding::Json, &rules);
        let hold = json!({"time": time, "expires": expires});
        inject(&rules, "hold", json!({"client": "a", "first": 1, "effect": "hold-watch", "hold": hold}));
        fixture.send(&[("ADDED", "x"), ("ADDED", "y")]);
        assert_eq!(fixture.received(), "");
        tokio::time::advance(time).await;
        assert_eq!(fixture.received(), received);
        if !expires {
            fixture.send(&[("ADDED", "z")]);
            assert_eq!(fixture.received(), "", "the next event is held again");
        }
    }

    #[rstest]
    fn the_initial_events_of_a_streaming_list_are_not_held(
        #[values(Encoding::Json, Encoding::Protobuf)] encoding: Encoding,
    ) {
        let rules = Arc::default();
        let mut fixture = WatchFixture::with_query("watch=1&sendInitialEvents=true", encoding, &rules);
        let rule = inject(&rules, "hold", json!({"client": "a", "first": 1, "effect": "hold-watch"}));
        fixture.send(&[("ADDED", "x"), ("ADDED", "y"), ("BOOKMARK", ""), ("ADDED", "z")]);
        assert_eq!(fixture.received(), "x y BOOKMARK");
        assert_eq!(rule.stats.borrow().matches, 1);
    }

    #[rstest]
    fn an_expiry_drops_what_is_held(#[values(Encoding::Json, Encoding::Protobuf)] encoding: Encoding) {
        let rules = Arc::default();
        let mut first = WatchFixture::new(encoding, &rules);
        inject(&rules, "hold", json!({"client": "a", "first": 2, "last": 2, "effect": "hold-watch"}));
        first.send(&[("ADDED", "x"), ("ADDED", "y")]);
        assert_eq!(first.received(), "x");
        inject(&rules, "expire", json!({"client": "a", "first": 1, "last": 2, "effect": "expire-watch"}));
        assert_eq!(first.received(), "ERROR.");
        assert_eq!(WatchFixture::new(encoding, &rules).received(), "ERROR.");

        let mut third = WatchFixture::new(encoding, &rules);
        third.send(&[("ADDED", "x"), ("ADDED", "y")]);
        assert_eq!(third.received(), "x y");
        assert_eq!(rules.named("expire").unwrap().stats.borrow().matches, 3);
    }
}
